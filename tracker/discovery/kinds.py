"""Tells from some of its values whether a field is a number or a state, or why it is no measurement."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, Literal, NamedTuple

from tracker.base.units import are_names, is_unit, split_quantity
from tracker.discovery.payloads import Mark
from tracker.discovery.vocabulary import SWITCHES, TWO_STATES, is_measured, is_quantity
from tracker.learning.screening.names import says
from tracker.values import LARGEST, fold

MOST_STATES = 12
_LONGEST_STATE = 32
_BOUND = re.compile(
    r"(?:(?P<below>[<≤]|low?$)|[>≥]|hi(?:gh)?$)=?\s*(?P<limit>-?\d{1,12}(?:\.\d+)?)?(?<![<>=≤≥])"
)
_COUNTS = frozenset(["count", "counter", "pulses", "total", "people", "steps", "cycles", "parts", "produced"])


class Kind(NamedTuple):
    """What a field's values are."""

    type: Literal["number", "state"]
    states: tuple[str, ...] = ()
    unit: str | None = None


def as_number(value: Any) -> tuple[float, str | None] | None:
    """A number, perhaps in text, with the unit that follows it."""
    if type(value) in (int, float):
        return (float(value), None) if abs(value) <= LARGEST else None
    if type(value) is not str or re.match(r"\s*0[\dx]|.*_", value):
        return None
    try:
        return as_number(float(value))
    except ValueError:
        found = split_quantity(value)
        return (found.number, found.unit) if found and not found.sign and is_unit(found.unit) else None


def is_word(text: str) -> bool:
    """Whether text could name a state."""
    return (
        0 < len(text) <= _LONGEST_STATE
        and text.count(" ") <= 2
        and text.isprintable()
        and text[0] not in "[{"
    )


def find_kind(name: str, values: Sequence[Any], states: Sequence[str] = ()) -> Kind | str:
    """The kind, or why there is none. `values` has no missing ones, and `states` are those announced."""
    if any(value is Mark.BULK or isinstance(value, dict) for value in values):
        return "too long or too deep"
    numbers = [found for found in map(as_number, values) if found]
    if len(numbers) > len(values) / 2 and not are_names(values):
        distinct = {number for number, _ in numbers}
        # A filter's prior is some times as wide as its readings are large, and has the same limit.
        if median(map(abs, distinct)) > LARGEST / 100:
            return "too large for a measurement"
        if says(name, {"signal"}) and all(-140 < it < -20 for it in distinct):
            return "link quality"
        whole = distinct <= {0, 1} and not any(type(it) is float or "." in str(it) for it in values)
        unnamed = (
            len(distinct) == 2 and len(values) >= 10 and not is_quantity(name) and not says(name, _COUNTS)
        )
        if whole and (says(name, SWITCHES | {"input"}) or unnamed or set(states) == {"0", "1"}):
            return Kind("state", ("0", "1"))
        units = Counter(unit for _, unit in numbers if unit)
        return Kind("number", unit=units.most_common(1)[0][0] if units else None)
    heard = Counter(fold(str(value)) for value in values)
    for pair in (tuple(map(fold, states)), *TWO_STATES):
        if pair and heard.keys() <= set(pair):
            return Kind("state", pair)
    wordy = not all(map(is_word, heard))
    if len(heard) == 1 and not wordy:
        return "text that never changed"
    if wordy or len(heard) > MOST_STATES or 2 * len(heard) > len(values):
        return "free text"
    return Kind("state", tuple(sorted(heard)))


def find_limits(values: Iterable[Any]) -> dict[str, Any]:
    """An input's `censored`, if a sensor wrote `<2.2` or `High`. A word stands past all numbers heard."""
    numbers, ends = [], dict[str, float | None]()
    for value in values:
        if found := as_number(value):
            numbers.append(found[0])
        elif isinstance(value, str) and (bound := _BOUND.fullmatch(value.strip().casefold())):
            side = "below" if bound["below"] else "above"
            ends[side] = float(bound["limit"]) if bound["limit"] else ends.get(side)
    utmost = {"below": min(numbers, default=0.0), "above": max(numbers, default=0.0)}
    limits = {side: utmost[side] if limit is None else limit for side, limit in ends.items()}
    sound = limits and limits.get("below", -math.inf) < limits.get("above", math.inf)
    return {"censored": limits} if sound else {}


def why_counted(name: str, runs: Sequence[Sequence[tuple[float | None, Any]]]) -> str | None:
    """Whether numbers count messages or seconds. `runs` are each device's consecutive arrivals and values."""
    if is_measured(name) or says(name, _COUNTS - {"count", "counter"}):
        return None
    steps = []
    for run in runs:
        numbers = [(at, found[0]) for at, value in run if (found := as_number(value))]
        steps += [
            (b - a, (t - s) if s is not None and t is not None else 0.0)
            for (s, a), (t, b) in pairwise(numbers)
        ]
    if len(steps) < 4:
        return None
    if sum(rise == 1 for rise, _ in steps) >= 0.9 * len(steps):
        return "a sequence number"
    paces = [rise / gap for rise, gap in steps if gap > 0]
    for pace in (1, 1000) if len(paces) >= 4 else ():
        if median(abs(it / pace - 1) for it in paces) < 0.01:
            return "a time"
    return None
