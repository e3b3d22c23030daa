"""Turns a message's payload into readings: a time, an id and the values of known fields."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from pydantic_core import from_json

from tracker.engine.messages import Rejected
from tracker.errors import excerpt
from tracker.estimators.protocol import Value
from tracker.times import parse_time
from tracker.values import is_missing

MAX_ID_LENGTH = 256

Parsers = Mapping[str, Callable[[object], Value | None]]


class Reading(msgspec.Struct, gc=False):
    ts: float | None
    id: str | None
    values: dict[str, Value]
    """Missing values are left out."""


def parse_json(payload: bytes) -> Any:
    """JSON as devices write it, which includes bare NaN and Infinity."""
    try:
        return from_json(payload)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Rejected("limit", "the payload passes the limit of 200 levels of nesting") from None
        raise Rejected("not_json", f"the payload is not JSON: {error}") from None


def parse_readings(payload: object, parsers: Parsers, most: int) -> list[Reading]:
    """One object or a list of them. Any fault refuses the whole payload."""
    if not isinstance(payload, list):
        return [_parse(payload, parsers)]
    if len(payload) > most:
        raise Rejected("limit", f"the list has {len(payload):,} items; limits.list_length is {most:,}")
    readings: list[Reading] = []
    try:
        for item in payload:
            readings.append(_parse(item, parsers))
    except Rejected as error:
        raise Rejected(error.cause, f"item {len(readings) + 1}: {error}") from None
    return readings


def _parse(item: object, parsers: Parsers) -> Reading:
    if not isinstance(item, dict):
        example = f'{{"{next(iter(parsers), "name")}": …}}'
        raise Rejected("bad_shape", f"expected an object such as {example}, not {excerpt(item)}")
    values = {}
    for name, raw in item.items():
        if name in parsers:
            try:
                value = parsers[name](raw)
            except ValueError as error:
                raise Rejected("bad_value", f"{name}: {error}") from None
            if value is not None:
                values[name] = value
    try:
        ts = parse_time(item["ts"]) if "ts" in item else None
    except ValueError as error:
        raise Rejected("bad_time", f"ts: {error}") from None
    return Reading(ts, _parse_id(item["id"]) if "id" in item else None, values)


def _parse_id(raw: object) -> str | None:
    if is_missing(raw):
        return None
    if not isinstance(raw, str | int | float) or len(str(raw)) > MAX_ID_LENGTH:
        raise Rejected("bad_value", f"id: expected a number, or text of at most {MAX_ID_LENGTH} characters")
    return str(raw)
