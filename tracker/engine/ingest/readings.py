"""Turns a message's payload into readings: a time, an id and the values of known fields."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from pydantic_core import from_json

from tracker.base.quantities import CARRIERS, WantedUnit, unit_key
from tracker.base.times import parse_time
from tracker.base.units import same_unit
from tracker.engine.messages import Rejected
from tracker.errors import excerpt
from tracker.estimators.protocol import Value
from tracker.values import UnknownState, is_missing

MAX_ID_LENGTH = 256
ID_FORM = f"a number, or text of at most {MAX_ID_LENGTH} characters"
MOST_HINTS = 10
"""Past so many faults in one message, a fix for an unknown state is no longer looked for."""

Parsers = Mapping[str, Callable[[object], Value | None]]
Wanted = Mapping[str, WantedUnit]
_NO_UNITS: Wanted = {}


NOTES = ("notes",)
"""The key of a payload's `Notes`. JSON has only text for keys, so no message can have it."""


class Notes(msgspec.Struct, gc=False):
    """What is known of a reading's inputs beyond their usable values. Each dict is keyed by input."""

    unusable: dict[str, str] = {}
    """Why a value that was given cannot be used."""
    repeats: dict[str, Value] = {}
    """Values that a bridge sent again from its cache, and that are no new evidence."""
    doubts: dict[str, str] = {}
    """Why the model that gave a value cannot vouch for it."""
    rejected: list[str] = []
    """Those of the unusable whose refusal has been reported."""
    sporadic: list[str] = []
    """Those that report what people do, and so have no usual interval."""
    units: dict[str, str] = {}
    """The unit that a value came in, where its input declares none."""


class Reading(msgspec.Struct, gc=False):
    """The values that a device gave for one time. Under one `id`, a new version replaces the old."""

    ts: float | None
    id: str | None
    values: dict[str, Value]
    """Missing and unusable values are left out."""
    notes: Notes | None = None
    former: bool = False
    """Whether its device has been bound to another entity since, so that it cannot be about the present."""

    def refuse(self, name: str, reason: str, *, rejected: bool = True) -> None:
        self.values.pop(name, None)
        self.notes = self.notes or Notes()
        self.notes.unusable[name] = reason[:200]
        self.notes.rejected += [name] * rejected
        if not self.values:
            self.id = None  # Otherwise it would withdraw an earlier version.


Placed = list[tuple[float, Reading]]
"""Readings with their times on the entity's clock, ascending."""


def parse_json(payload: bytes) -> Any:
    """JSON as devices write it, which includes bare NaN and Infinity."""
    try:
        return from_json(payload)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Rejected("limit", "the payload passes the limit of 200 levels of nesting") from None
        raise Rejected("not_json", f"the payload is not JSON: {error}") from None


def parse_readings(
    payload: object,
    parsers: Parsers,
    most: int,
    rejections: list[Rejected] | None = None,
    units: Wanted = _NO_UNITS,
) -> list[Reading]:
    """One object or a list of them. The fields in `units` are put into theirs before they are parsed.

    A bad field or item is left out and added to `rejections`. Without that, it refuses the whole payload.
    """
    found = [] if rejections is None else rejections
    if not isinstance(payload, list):
        readings = _parse(payload, parsers, units, found)
    else:
        require_short(payload, most)
        readings, known = [], len(found)
        for number, item in enumerate(payload, 1):
            readings += _parse(item, parsers, units, found)
            if len(found) > known:
                found[known:] = [
                    Rejected(it.cause, f"item {number}: {it}", it.inputs) for it in found[known:]
                ]
                known = len(found)
    if rejections is None and found:
        raise found[0]
    return readings


def _parse(item: object, parsers: Parsers, units: Wanted, rejections: list[Rejected]) -> list[Reading]:
    """The item's reading, or none if it cannot be placed in time."""
    if not isinstance(item, dict):
        example = f'{{"{next(iter(parsers), "name")}": …}}'
        rejections.append(Rejected("bad_shape", f"expected an object such as {example}, not {excerpt(item)}"))
        return []
    try:
        ts = parse_time(item["ts"]) if "ts" in item else None
    except ValueError as error:
        rejections.append(Rejected("bad_time", f"ts: {error}", (name for name in item if name in parsers)))
        return []
    values: dict[str, Value] = {}
    reading, unusable = Reading(ts, None, values, item.get(NOTES)), []
    labelled = (key := unit_key(item)) and key not in parsers
    for name, raw in item.items():
        if name in parsers:
            try:
                if (type(raw) in CARRIERS or labelled) and name in units:
                    beside = units[name].unit_beside(item, name, units) if labelled else None
                    raw, unit = units[name].read(raw, beside)
                    if unit:
                        reading.notes = reading.notes or Notes()
                        reading.notes.units[name] = unit
                if (value := parsers[name](raw)) is not None:
                    values[name] = value
                elif not is_missing(raw):
                    unusable.append((name, f"{excerpt(raw)} is an error code, or in another unit", False))
            except ValueError as error:
                brief = isinstance(error, UnknownState) and len(rejections) >= MOST_HINTS and error.problem
                unusable.append((name, reason := brief or str(error), True))
                rejections.append(Rejected("bad_value", f"{name}: {reason}", [name]))
    if "id" in item and not is_missing(item["id"]):
        if is_id(item["id"]):
            reading.id = str(item["id"])
        else:
            rejections.append(Rejected("bad_value", f"id: expected {ID_FORM}"))
    for name, reason, rejected in unusable:
        reading.refuse(name, reason, rejected=rejected)
    return [reading]


def refuse_mixed_units(reading: Reading, seen: dict[str, str], prefix: str = "") -> list[Rejected]:
    """Takes out each value whose unit is not the first that was `seen` under its name. Notes new ones."""
    rejections = []
    for name, unit in reading.notes.units.items() if reading.notes else ():
        if name in reading.values and not same_unit(unit, first := seen.setdefault(prefix + name, unit)):
            reason = (
                f"the unit {unit!r} is not that of earlier values, {first!r}; declare a 'unit' to convert to"
            )
            rejections.append(Rejected("bad_value", f"{name}: {reason}", [name]))
            reading.refuse(name, reason)
    return rejections


def is_id(raw: object) -> bool:
    """Whether a value can name a reading or a query."""
    return isinstance(raw, str | int | float) and len(str(raw)) <= MAX_ID_LENGTH


def require_short(items: list[Any], most: int) -> None:
    """Refuses a list that is longer than `limits.list_length`."""
    if len(items) > most:
        raise Rejected("limit", f"the list has {len(items):,} items; limits.list_length is {most:,}")


def require_id(name: str, what: str = "an entity's id") -> None:
    """Refuses a name that can be no entity's or device's."""
    if not 0 < len(name) <= MAX_ID_LENGTH:
        raise Rejected("limit", f"{what} needs 1 to {MAX_ID_LENGTH} characters")
