"""YAML files validated by pydantic, with errors that give the file, the line and the cause.

Every scalar is read as text and converted by the field that receives it, so states such as
`on`, `no` and `01` stay as typed while `1e-3` is still a number where a number belongs.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tracker.base.bundle import locate, not_bundled
from tracker.base.files import file_errors
from tracker.base.times import parse_duration
from tracker.errors import Invalid, TrackerError, excerpt, require_known, suggest

MAX_VALUES = 5_000_000
MAX_DEPTH = 50
FREE_REPEATS, REPEATS_A_VALUE = 100_000, 50
"""Aliases and includes may repeat this many values, and this many more for each that is written."""


class Section(BaseModel):
    """A part of a config: immutable, with finite numbers and no unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise Invalid(f"unknown key; {suggest(key, known)}", key)
        return data


class _Text(str):
    """A scalar that remembers the folder of its file."""

    folder: Path


def find_file(raw: object) -> Path:
    """The file that a setting names. Raises ValueError if there is none."""
    if not isinstance(raw, str | Path):
        raise ValueError("expected the name of a file")
    path = locate(raw.folder, raw) if isinstance(raw, _Text) else Path(raw)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def named_file(value: object) -> Path | None:
    """The file that a document's scalar would name, if there is one."""
    with suppress(OSError, ValueError):  # Any text may be asked about, however long.
        if isinstance(value, _Text) and (value.folder / value).is_file():
            return value.folder / value
    return None


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0)]
"""Seconds, written as a number or with a unit."""

PositiveDuration = Annotated[Duration, Field(gt=0)]
"""The type of a setting in seconds, above 0, that may be written with a unit, as `2h` is."""

Probability = Annotated[float, Field(ge=0, le=1)]

File = Annotated[Path, BeforeValidator(find_file), PlainSerializer(_digest, when_used="json")]
"""A file, relative to the YAML file that names it. As JSON it is a digest of its content."""

CodeFile = Annotated[File, AfterValidator(not_bundled)]
"""A `File` that is run. A config that has one is never stored, nor sent to other nodes."""


def listed(raw: object) -> object:
    """For a `BeforeValidator` that lets one item stand for a list of it."""
    return raw if isinstance(raw, list | tuple) else [raw]


def normalised(probabilities: Mapping[str, float], *path: str | int) -> dict[str, float]:
    """Rescales a distribution whose sum is off by no more than rounding, as in 0.33, 0.33, 0.33."""
    total = sum(probabilities.values())
    if abs(total - 1) > min(0.05, 0.005 * len(probabilities)) + 1e-9:
        raise Invalid(f"these probabilities sum to {total:.6g}; make them sum to 1", *path)
    return {name: value / total for name, value in probabilities.items()}


def require_keys(given: Iterable[str], expected: Iterable[str], what: str, *path: str | int) -> None:
    """Checks that a mapping has exactly the expected keys, such as one for each state."""
    given, expected = dict.fromkeys(given), dict.fromkeys(expected)
    for key in given:
        require_known(what, key, expected, *path, key)
    for key in expected:
        if key not in given:
            raise Invalid(f"{what} {key!r} is missing", *path)


Parsed = TypeVar("Parsed", bound=BaseModel)
Location = tuple[str | int, ...]


class Document:
    """The plain data of a YAML file, and the place that each part came from.

    A mapping with `include: other.yaml` starts from that file's content and overrides it key by key.
    """

    def __init__(self, path: Path, read: Callable[[Path], bytes] = Path.read_bytes) -> None:
        """`read` gives the content of this file, and of each that it includes."""
        self._read_bytes = read
        self._places: dict[Location, tuple[Path, int]] = {(): (path, 1)}
        self._roots: dict[Path, Node] = {}
        self._written: set[Node] = set()
        self._values = self._repeats = self._depth = 0
        self.data = self._read(path, (), ())
        del self._roots, self._written

    def validate(self, schema: type[Parsed]) -> Parsed:
        try:
            return schema.model_validate(self.data)
        except ValidationError as error:
            problems = dict.fromkeys(self.describe(*explain(item)) for item in error.errors())
            raise TrackerError("\n".join(problems)) from None

    def describe(self, message: str, location: Location) -> str:
        """`file:line: key.key: message`. Steps that the file lacks, such as a union's tag, are skipped."""
        found: Location = ()
        for part in location:
            if (*found, part) in self._places:
                found = (*found, part)
        path, line = self._places[found]
        keys = ".".join(map(str, found))
        return f"{path}:{line}: {keys + ': ' if keys else ''}{message}"

    def _read(self, path: Path, location: Location, including: tuple[Path, ...]) -> Any:
        if (file := path.resolve()) in including:
            raise TrackerError(f"{path}: this file includes itself")
        if file in self._roots:
            self._repeats += 20  # Finding a file takes as long as that many values.
        else:
            self._roots[file] = self._compose(path)
        return self._convert(self._roots[file], path, location, (*including, file))

    def _compose(self, path: Path) -> Node:
        try:
            with file_errors(path):
                root: Node | None = YAML(typ="safe").compose(self._read_bytes(path))
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            begun = (
                f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            )
            raise TrackerError(f"{path}:{mark.line + 1}: not valid YAML: {error.problem}{begun}") from None
        except RecursionError:
            raise TrackerError(f"{path}: more than {MAX_DEPTH} levels") from None
        except YAMLError as error:
            raise TrackerError(f"{path}: not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None
        if root is None:
            raise TrackerError(f"{path}:1: the file is empty")
        return root

    def _convert(self, node: Node, path: Path, location: Location, including: tuple[Path, ...]) -> Any:
        self._values += 1
        # Merges and includes nest without lengthening the location.
        if self._values > MAX_VALUES or len(location) > MAX_DEPTH or self._depth > 2 * MAX_DEPTH:
            raise _error(path, node, f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if node in self._written:
            keys = [key.value for key, _ in node.value] if isinstance(node, MappingNode) else []
            self._repeats += 1 + sum(map(len, (node.value, *keys))) // 100
            if self._repeats > (most := FREE_REPEATS + REPEATS_A_VALUE * len(self._written)):
                raise _error(path, node, f"aliases and includes repeat more than {most:,} values")
        self._written.add(node)
        self._depth += 1
        converted = self._convert_node(node, path, location, including)
        self._depth -= 1
        return converted

    def _convert_node(self, node: Node, path: Path, location: Location, including: tuple[Path, ...]) -> Any:
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, path, location, including)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._places[*location, index] = (path, item.start_mark.line + 1)
            return [self._convert(item, path, (*location, i), including) for i, item in enumerate(node.value)]
        if str(node.tag).endswith(":null"):
            return None
        text = _Text(node.value)
        text.folder = path.parent
        return text

    def _convert_mapping(
        self, node: MappingNode, path: Path, location: Location, including: tuple[Path, ...]
    ) -> dict[str, Any]:
        bases, own = [], {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _error(path, key, "a key must be plain text")
            if key.value in own:
                raise _error(path, key, f"{key.value!r} appears twice")
            if key.value == "<<":
                merged = reversed(value.value) if isinstance(value, SequenceNode) else [value]
                bases += [self._convert(item, path, location, including) for item in merged]
            elif key.value == "include" and _names_yaml(value):
                if not (included := locate(path.parent, value.value)).is_file():
                    raise _error(path, key, f"there is no file {included}")
                bases.append(self._read(included, location, including))
            else:
                own[key.value] = (key, value)
        if not all(isinstance(base, dict) for base in bases):
            raise _error(path, node, "only a mapping of keys to values can be included or merged")
        result = {key: value for base in bases for key, value in base.items()}
        deep = not any(key.value == "<<" for key, _ in node.value)
        for name, (key, value) in own.items():
            self._places[*location, name] = (path, key.start_mark.line + 1)
            converted = self._convert(value, path, (*location, name), including)
            result[name] = _overlay(result.get(name), converted) if deep else converted
        return result


def _names_yaml(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value.lower().endswith((".yaml", ".yml"))


def _overlay(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _overlay(base.get(key), value) for key, value in override.items()}
    return override


def _error(path: Path, node: Node, message: str) -> TrackerError:
    return TrackerError(f"{path}:{node.start_mark.line + 1}: {message}")


def explain(item: ErrorDetails) -> tuple[str, Location]:
    """One of pydantic's errors in plain words, and where it lies."""
    location, cause = item["loc"], item.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return str(cause), (*location, *getattr(cause, "path", ()))
    if item["type"] == "missing":
        return f"{location[-1]!r} is missing", location[:-1]
    if item["type"] in ("dict_type", "model_type", "model_attributes_type"):
        return f"expected keys and values, not {excerpt(item['input'])}", location
    message = item["msg"].removeprefix("Input ")
    if not isinstance(item["input"], dict | list):
        message += f" (got {excerpt(item['input'])})"
    return message[0].lower() + message[1:], location
