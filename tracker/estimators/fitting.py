"""What a family's fit is given, what it returns, and how the family declares it."""

import io
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from tracker.base.documents import named_file
from tracker.base.files import write_texts
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.tables import DataTable

CONTINUOUS_OPTIONS = ("inputs", "start", "label", "fixed", "horizon")
"""What the fitter of continuous models reads of a `Request`."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user asks of a fit. Each family reads the options that its `Fitter` lists."""

    label: str | None = None
    """The column of true states."""
    variable: str | None = None
    """The belief's name; by default the label's."""
    states: Sequence[str] | None = None
    inputs: Sequence[str] | None = None
    start: Mapping[str, Any] | None = None
    """One model's section of a config, to start from."""
    fixed: Sequence[str] = ()
    """Patterns for the paths in `start` that keep their numbers."""
    horizon: float | None = None
    """Seconds ahead at which forecasts count too."""
    sensors: Mapping[str, str] | None = None
    """Column → its sensor model, where the one chosen from its values is wrong."""
    ngrams: int | None = None
    min_count: int | None = None
    max_terms: int | None = None
    restarts: int | None = None
    network: Path | str | None = None
    """A network file, whose arcs and kinds of node are kept."""
    require: Sequence[str] = ()
    """Arcs, each as `PARENT:CHILD`; so is `forbid`."""
    forbid: Sequence[str] = ()
    max_parents: int | None = None
    score: str | None = None
    bins: int | None = None
    prior: float | None = None
    """Pseudo-counts for each of a network's distributions."""
    missing: Mapping[str, Sequence[float]] | None = None
    """Column → all the numbers in it that stand for no reading, in place of those that the fit would find."""
    keep_weak: bool = False
    """Whether a model that does no better than the base rate is returned, with a caution."""
    seed: int = 0
    progress: Callable[[str], None] = lambda message: None

    def need_label(self, family: str) -> str:
        """The label's column. Raises `TrackerError` if none was named."""
        if self.label is None:
            raise TrackerError(
                f"the family {family!r} learns from true states; name their column with --label"
            )
        return self.label

    def given(self, option: str) -> bool:
        """Whether an option has a value, which may be 0."""
        return getattr(self, option) not in (None, (), [], {})

    def refuse(self, fit: str, *options: str) -> None:
        """Raises if one of these options was given, so that none is silently ignored."""
        for option in options:
            if self.given(option):
                flag = {"start": "from", "sensors": "sensor"}.get(option, option).replace("_", "-")
                raise TrackerError(f"--{flag} has no use in {fit}")


@dataclass(frozen=True)
class Fitted:
    """The result of a fit: a model's config, its held-out scores, and the files that hold them."""

    config: dict[str, Any]
    """One model's section of a config."""
    summary: Sequence[str] = ()
    """Lines for people, which also head the config file."""
    scores: Mapping[str, Any] | None = None
    """On rows that the parameters were not fitted to. With None, `tracker.learning.fit` works them out."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Name → text of each file that `config` refers to. They are written beside it."""
    name: str = "model"
    """The model's name, unless the user gives one."""
    around: Mapping[str, Any] = field(default_factory=dict)
    """The whole config that the fit started from. Its routes, other models and so on are written too."""

    def to_yaml(self, name: str | None = None, **table: object) -> str:
        """A whole config file with this model in it. `table` adds to that section, as `time_unit` does."""
        return self._yaml(name, Path(), table)

    def _yaml(self, name: str | None, folder: Path, table: Mapping[str, object]) -> str:
        config = dict(self.config)
        if given := {key: value for key, value in table.items() if value is not None}:
            config["table"] = config.get("table", {}) | given
        if not config.get("table"):
            config.pop("table", None)
        models = {**self.around.get("models", {}), name or self.name: config}
        text = as_yaml(_moved({**self.around, "models": models}, folder))
        return "".join(f"# {line}\n" for line in "\n".join(self.summary).splitlines()) + text

    def write(
        self, path: Path | str, name: str | None = None, *, force: bool = False, **table: object
    ) -> None:
        """Writes the config and, beside it, its other files. Only `force` replaces any."""
        path = Path(path)
        texts = {path.parent / file: text for file, text in self.files.items()}
        learned = dict(self.config.get("learned", {}))
        for sensor, settings in learned.items():
            if str(settings.get("trees")).startswith("{"):
                file = re.sub(
                    r"[^\w.-]+", "-", f"{path.stem}-{name or self.name}-{sensor}.json"
                ).removeprefix("tracker-")
                texts[path.parent / file], learned[sensor] = settings["trees"], settings | {"trees": file}
        whole = replace(self, config=self.config | {"learned": learned}) if learned else self
        texts[path] = whole._yaml(name, path.parent, table)
        for target in texts:
            if target.is_file() and not force:
                raise TrackerError(f"{target} exists; add --force to replace it")
        write_texts(texts)


@dataclass(frozen=True)
class Fitter:
    """How a family is fitted. `tracker.learning.fit` runs it."""

    function: "Callable[[DataTable, Request], Fitted] | str"
    """Or its name as `module:function`, so that a service never imports what only a fit needs."""
    options: Collection[str] = ()
    """The fields of `Request` that it reads. Others are refused, bar those that every fit has."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """For an option that is refused, what to do instead."""

    def load(self) -> "Callable[[DataTable, Request], Fitted]":
        """The function, imported if need be."""
        return resolve_name(self.function) if isinstance(self.function, str) else self.function

    def unused(self, request: Request) -> list[str]:
        """The options that were given, and that it would ignore."""
        accepted = {*self.options, "variable", "missing", "keep_weak", "seed", "progress"}
        return [
            each.name for each in fields(request) if each.name not in accepted and request.given(each.name)
        ]


def table_section(
    table: "DataTable", labels: Mapping[str, str] | None = None, config: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A model's `table` key, by which `replay` reads such a table as the fit did. It adds to `config`'s."""
    section = {**table.settings, "labels": dict(labels or {})}
    return {**(config or {}).get("table", {}), **{key: value for key, value in section.items() if value}}


def _moved(value: Any, folder: Path) -> Any:
    """The same data, with the files that it names as seen from another folder."""
    if isinstance(value, dict):
        return {key: _moved(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, folder) for item in value]
    if (file := named_file(value)) and file.suffix and not Path(value).is_absolute():
        return os.path.relpath(file.resolve(), folder.resolve())
    return value


def as_yaml(data: Mapping[str, Any], width: int = 110) -> str:
    """A config's text, laid out for people to read."""
    writer, text = YAML(), io.StringIO()
    writer.width = width
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(_styled(data), text)
    return text.getvalue()


def _styled(value: Any) -> Any:
    """The same data, marked so that each innermost list or mapping takes one line, bar long text."""
    marked: CommentedMap | CommentedSeq
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        marked, items = (
            CommentedMap({str(key): _styled(item) for key, item in value.items()}),
            list(value.values()),
        )
    elif isinstance(value, list | tuple):
        marked, items = CommentedSeq(map(_styled, value)), list(value)
    elif isinstance(value, str) and type(value) is not str:
        # Text from a config file, which is read back as it was written whether or not it is quoted.
        is_plain = re.fullmatch(r"true|false|-?(0|[1-9]\d{0,8})(\.\d{1,10})?", value)
        return json.loads(value) if is_plain and json.dumps(json.loads(value)) == value else str(value)
    else:
        return value
    has_expression = isinstance(value, dict) and any(
        isinstance(item, str) and len(item) > 36 for item in items
    )
    if not (has_expression or any(isinstance(item, dict | list) for item in items)):
        marked.fa.set_flow_style()
    return marked
