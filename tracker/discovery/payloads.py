"""Takes a payload apart into records of single values, and writes the path by which a route finds each."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

from tracker.config.routes.paths import is_plain_key
from tracker.discovery import vocabulary
from tracker.discovery.vocabulary import is_quantity, names_device, names_time
from tracker.engine.ingest.readings import parse_json
from tracker.engine.messages import Rejected

DEEPEST = 12
MOST_VALUES = 400
"""In one record."""
LONGEST_LIST = 8
"""Of a longer list, the positions are taken to mean nothing."""
MOST_ITEMS = 1_000
LONGEST_TEXT = 100

_PREFIXED_VALUE = re.compile(r"\w{1,30}(?:Value|_value)")
_STAMP = re.compile(r"\d{10}|\d{4}-\d\d-\d\d")


class Mark(Enum):
    """Steps of a path that are no keys, and values that stand for what is not kept."""

    ROOT = "from an item, back to the whole payload"
    PARSE = "into the JSON that a text holds"
    BULK = "a long list, or nested too deep"


class Pick(NamedTuple):
    """The step to an object whose `key` has this `name`, as in `{"name": "temp", "value": 20}`."""

    key: "Steps"
    name: str | int
    listed: bool
    """Whether it is one of a list."""
    label: str
    """What to call it."""


Steps = tuple[str | int | Pick | Mark, ...]
Record = dict[Steps, Any]


class Pairing(NamedTuple):
    """Where a format's objects have a quantity's name, its value, its unit, and a name for people."""

    name: Steps
    value: Steps
    unit: Steps
    label: Steps = ()


def follow(value: Any, steps: Steps) -> Any:
    """What plain keys and positions lead to, or None."""
    try:
        for step in steps:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


class Walk:
    """One payload's records: itself, and the items of each list that a route reads with `each`."""

    def __init__(self, pairing: Pairing | None = None, *, items: bool = True) -> None:
        self._pairing, self._lists = pairing, list[tuple[Steps, list[Any]]]() if items else None
        self._record: Record = {}

    def record(self, value: Any, within: tuple[Steps, ...] = ((),)) -> Record:
        self._record = {}
        for steps in within:
            if not steps or follow(value, steps) is not None:
                self._visit(follow(value, steps), steps)
        return self._record

    def items(self, outer: Record) -> Iterator[tuple[Steps, Record]]:
        """Each has the outer values too that may say whose it is, or when."""
        shared = {
            (Mark.ROOT, *steps): value
            for steps, value in (outer.items() if self._lists else ())
            if steps and isinstance(key := steps[-1], str)
            if names_device(key) or names_time(key) or _STAMP.match(str(value))
        }
        inner = Walk(self._pairing, items=False)
        for steps, items in self._lists or ():
            for item in items[:MOST_ITEMS]:
                if isinstance(item, dict):
                    yield steps, inner.record(item) | shared

    def _visit(self, value: Any, steps: Steps) -> None:
        kind = type(value)
        if len(self._record) >= MOST_VALUES:
            self._record["…",] = Mark.BULK
        elif kind is str:
            if value.startswith('{"') and Mark.PARSE not in steps and steps:
                with suppress(Rejected):
                    self._visit(parse_json(value.encode()), (*steps, Mark.PARSE))
                    return
            self._record[steps] = value[:LONGEST_TEXT]
        elif kind is not dict and kind is not list:
            self._record[steps] = value
        elif len(steps) >= DEEPEST:
            self._record[steps] = Mark.BULK
        elif kind is list:
            self._visit_list(value, steps)
        elif len(value) == 2 and (value.keys() == {"sec", "nanosec"} or value.keys() == {"secs", "nsecs"}):
            self._record[steps] = value
        else:
            used = self._visit_pair(value, steps, listed=False)
            for key, child in value.items():
                if key not in used and len(key) <= LONGEST_TEXT:
                    self._visit(child, (*steps, key))

    def _visit_list(self, items: list[Any], steps: Steps) -> None:
        if items and isinstance(first := items[0], dict):
            pair = self._pair(first, listed=True)
            used = (pair.name[0], pair.value[0]) if pair else ()
            keys = [key for key, it in first.items() if key not in used and not isinstance(it, dict | list)]
            own = any(
                names_time(key) or names_device(key) or _STAMP.match(str(first[key])[:10]) for key in keys
            )
            if self._lists is not None and own:
                self._lists.append((steps, items))
                return
            if self._pairing or any(
                self._pair(it, listed=True) for it in items[:LONGEST_LIST] if isinstance(it, dict)
            ):
                for item in items[:MOST_VALUES]:
                    if isinstance(item, dict):
                        self._visit_pair(item, steps, listed=True)
                return
        if len(items) > LONGEST_LIST:
            self._record[steps] = Mark.BULK
        else:
            for position, item in enumerate(items):
                self._visit(item, (*steps, position))

    def _visit_pair(self, item: dict[str, Any], steps: Steps, *, listed: bool) -> tuple[Any, ...]:
        """Gives the keys that it used, which are none if the object is no pair of a name and a value."""
        if (pair := self._pair(item, listed=listed)) is None:
            return ()
        name, label = follow(item, pair.name), follow(item, pair.label or pair.name)
        label = label if isinstance(label, str) else str(name)
        # A bare code would make a poor name for a model.
        label = label if any(map(str.isalpha, label)) else f"{pair.name[-1]} {label}"
        pick = Pick(pair.name, name, listed, label[:LONGEST_TEXT])
        for part in (pair.value, pair.unit):
            if part and (value := follow(item, part)) is not None:
                self._visit(value, (*steps, pick, *part))
        return pair.name[0], pair.value[0], *pair.unit[:1]

    def _pair(self, item: dict[str, Any], *, listed: bool) -> Pairing | None:
        def named(name: object) -> bool:
            return isinstance(name, str) and 0 < len(name) <= LONGEST_TEXT

        if self._pairing:
            return self._pairing if named(follow(item, self._pairing.name)) else None
        if not (value := next((key for key in vocabulary.VALUES if key in item), None)):
            return _prefixed_pair(item) if listed else None
        keys = [key for key in vocabulary.PAIR_NAMES if named(item.get(key))]
        keys = [key for key in keys if item[key].casefold() not in vocabulary.DATA_TYPES]
        # These keys name a device as often as a quantity.
        for key in ("name", "sensor", "id"):
            if named(item.get(key)) and (
                is_quantity(name := item[key]) or "." in name or not re.search(r"\d", name)
            ):
                keys.append(key)
        unit = tuple(key for key in vocabulary.UNITS if key in item)[:1]
        return Pairing((keys[0],), (value,), unit) if keys else None


def _prefixed_pair(item: dict[str, Any]) -> Pairing | None:
    """As in `{"measurementId": 4097, "measurementValue": 13.3, "type": "Air Temperature"}`."""
    for value in filter(_PREFIXED_VALUE.fullmatch, item):
        for key, name in item.items():
            ending = key.removeprefix(value[: -len("value")]).casefold()
            if (
                key.startswith(value[: -len("value")])
                and ending in ("id", "name", "type")
                and type(name) in (str, int)
                and not names_device(key)
            ):
                label = [
                    own for own, it in item.items() if type(it) is str and is_quantity(it[:LONGEST_TEXT])
                ]
                unit = [own for own in vocabulary.UNITS if own in item]
                return Pairing((key,), (value,), (*unit[:1],), (*label[:1],))
    return None


def names_of(steps: Steps) -> tuple[str, ...]:
    """What the steps are called. After a quantity's name, the way to its value says no more."""
    names: list[str] = []
    for position, step in enumerate(steps):
        if isinstance(step, Pick):
            rest = names_of(steps[position + 1 :])
            last = rest[-1] if rest else "value"
            return (
                *names,
                step.label,
                *(() if last in vocabulary.VALUES or _PREFIXED_VALUE.fullmatch(last) else [last]),
            )
        if not isinstance(step, Mark):
            names.append(str(step))
    return tuple(names)


def path_of(steps: Steps, *, dotted: bool = True) -> str:
    """Dotted keys where those will do, and otherwise JMESPath."""
    if steps and steps[0] is Mark.ROOT:
        return f"$.{path_of(steps[1:])}"
    steps = tuple(step for step in steps if not isinstance(step, Pick) or step.listed)
    dotted &= all(type(it) is int or (isinstance(it, str) and is_plain_key(it)) for it in steps)
    return _spell(steps, dotted=dotted) or "$"


def conditions_of(steps: Steps) -> dict[str, Any]:
    """The `when` under which the path's value is the quantity that is meant."""
    return {
        path_of((*steps[:position], *step.key)): step.name
        for position, step in enumerate(steps)
        if isinstance(step, Pick) and not step.listed
    }


def _spell(steps: Steps, *, dotted: bool) -> str:
    text = ""
    for step in steps:
        if isinstance(step, Pick):
            literal = json.dumps(step.name, ensure_ascii=False).replace("`", "\\u0060")
            plain = isinstance(step.name, str) and re.fullmatch(r"[\w .:/-]+", step.name)
            literal = f"'{step.name}'" if plain else f"`{literal}`"
            text += f"[?{_spell(step.key, dotted=False)}=={literal}] | [0]"
        elif step is Mark.PARSE:
            text = f"from_json({text})"
        elif isinstance(step, str):
            bare = dotted or re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", step)
            # A brace would end the placeholder of an entity's id.
            quoted = json.dumps(step, ensure_ascii=False).replace("{", "\\u007b").replace("}", "\\u007d")
            text += "." * bool(text) + (step if bare else quoted)
        else:
            text += f"[{step}]"
    return text
