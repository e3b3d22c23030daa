"""Finds values in a message: dotted keys directly, and anything more with JMESPath."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tracker.errors import excerpt
from tracker.values import is_missing

ABSENT: Any = object()
"""A key that the message lacks. A device that sends null has at least tried to measure."""

_KEY, _INDEX = r"[\w:/-]+(?: [\w:/-]+)*", r"\[-?[0-9]+\]"
_DOTTED = re.compile(rf"(?:{_KEY}|{_INDEX})(?:\.{_KEY}|{_INDEX})*")
_STEP = re.compile(rf"({_KEY})|\[(-?[0-9]+)\]")
_BRACES = re.compile(r"\{([^{}]+)\}")


def is_plain_key(key: str) -> bool:
    """Whether a path can have the key without quotes."""
    return re.fullmatch(_KEY, key) is not None


class Scope(NamedTuple):
    """All that a path can start from."""

    item: Any
    """One item of the route's list, or else the payload."""
    payload: Any
    levels: Mapping[str, str]
    """The topic's placeholders."""
    shared: Mapping["Path", Any] = {}
    """What paths that start outside the item have found, for all items."""


class Path:
    """`a.b[0]` starts at the item, `$` at the whole payload, and `$name` is a placeholder of the topic."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or not text.strip():
            raise ValueError("expected a path such as sensor.temperature, or $ for the whole payload")
        self.text = text = text.strip()
        self.level = text[1:] if re.fullmatch(r"\$\w+", text) else None
        self.needs_json = not self.level and text != "$"
        self.from_payload = text.startswith("$")
        self._steps: list[str | int] = []
        self._search = None
        rest = text.removeprefix("$").removeprefix(".")
        if self.needs_json and _DOTTED.fullmatch(rest):
            self._steps = [key or int(index) for key, index in _STEP.findall(rest)]
        elif self.needs_json:
            from tracker.config.routes.expressions import compile_expression

            self._search = compile_expression(rest)

    def find(self, scope: Scope) -> Any:
        if self.level:
            return scope.levels[self.level]
        if self.from_payload and self in scope.shared:
            if isinstance(value := scope.shared[self], ValueError):
                raise ValueError(*value.args)
            return value
        value = scope.payload if self.from_payload else scope.item
        if self._search:
            return ABSENT if (found := self._search(value)) is None else found
        for step in self._steps:
            if isinstance(step, str) and isinstance(value, dict):
                value = value.get(step, ABSENT)
            elif isinstance(step, int) and isinstance(value, list) and -len(value) <= step < len(value):
                value = value[step]
            else:
                return None if value is None else ABSENT
        return value

    def place(self, scope: Scope) -> tuple[dict[str, Any], str] | None:
        """The object that holds the value, and its key there, if a plain path leads to one."""
        holder = scope.payload if self.from_payload else scope.item
        if not self._steps or not isinstance(key := self._steps[-1], str):
            return None
        try:
            for step in self._steps[:-1]:
                holder = holder[step]
        except (LookupError, TypeError):
            return None
        return (holder, key) if isinstance(holder, dict) else None

    def matches(self, scope: Scope) -> bool:
        """Whether it finds anything. An expression that finds nothing may still build a list or an object."""
        found = self.find(scope)
        if self._search and isinstance(found, dict | list):
            return any(part is not None for part in (found.values() if isinstance(found, dict) else found))
        return found is not ABSENT


class Template:
    """Text in which `{name}` is a placeholder of the topic if there is one, and otherwise a path."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str | int) or text == "":
            raise ValueError('expected text such as study or "{serial}"; braces need quotes around them')
        self.text = str(text)
        parts = _BRACES.split(self.text)
        self._literals = parts[::2]
        if any("{" in part or "}" in part for part in self._literals):
            raise ValueError("the braces do not pair up")
        self.paths = [Path(part) for part in parts[1::2]]

    def fill(self, scope: Scope) -> str:
        text = self._literals[0]
        for path, literal in zip(self.paths, self._literals[1:], strict=True):
            value = scope.levels.get(path.text) or path.find(scope)
            if value is ABSENT or value == "" or (not isinstance(value, str) and is_missing(value)):
                raise ValueError(f"the message has no {path.text}")
            if isinstance(value, bool | list | dict):
                raise ValueError(f"{path.text} is {excerpt(value)}, and not text or a number")
            text += f"{value}{literal}"
        return text
