"""The times that labels speak of, for scoring and for learning."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tracker.base.times import DAY, format_duration

MAX_INTERVAL_ROWS = 400_000

Span = tuple[str, float, float | None]
"""A label's entity, its `ts`, and its `until` if it has one."""


def grid_steps(ts: float, until: float, every: float) -> range:
    """Which multiples of `every` lie in an interval. Its end is open."""
    return range(math.ceil(ts / every), math.ceil(until / every))


def label_times(
    spans: Sequence[Span],
    readings: Mapping[str, Sequence[float]],
    every: float,
    notify: Callable[[str], None],
) -> list[Sequence[float]]:
    """For each label, the times at which the engine would score it, given each entity's times of readings.

    So time weighs a state, and the number of messages does not. There are two exceptions, which lose nothing
    by it. Readings that come steadily, and at least once in `every`, sample time evenly themselves, so an
    interval labels those. And an entity with one reading and one label is a case, so they share a row.
    """
    owned: dict[str, list[tuple[float, float | None]]] = defaultdict(list)
    spans = [(entity, *_within_reach(ts, until, readings.get(entity))) for entity, ts, until in spans]
    for entity, ts, until in spans:
        owned[entity].append((ts, until))
    cases = {e for e, own in owned.items() if len(readings.get(e, ())) == len({ts for ts, _ in own}) == 1}
    grids = {
        entity: [grid_steps(ts, until, every) for ts, until in own if until is not None]
        for entity, own in owned.items()
        if entity in readings and entity not in cases
    }
    steady = {entity for entity, own in grids.items() if own and _is_steady(readings[entity], own, every)}
    count = sum(len(steps) for entity, own in grids.items() if entity not in steady for steps in own)
    if (stride := max(1, math.ceil(count / MAX_INTERVAL_ROWS))) > 1:
        notify(f"The labels cover {count:,} times, so one is used each {format_duration(stride * every)}")

    def times(entity: str, ts: float, until: float | None) -> Sequence[float]:
        if ts == math.inf:
            return ()
        own = readings[entity]
        if entity in cases:
            return own
        if until is None:
            return [ts]
        if entity in steady:
            return own[bisect_left(own, ts) : bisect_left(own, until)] or [ts]
        steps = grid_steps(ts, until, every)
        return [step * every for step in steps[-steps.start % stride :: stride]] if steps else [ts]

    return [times(*span) for span in spans]


def _within_reach(ts: float, until: float | None, own: Sequence[float] | None) -> tuple[float, float | None]:
    """Nothing is believed before the first reading. An infinite `ts` marks a label that covers nothing."""
    if not own or (until is not None and until < ts):
        return math.inf, None
    if until is None or until == ts:
        return (ts if ts >= own[0] else math.inf), None
    # An interval that is left open, by an `until` far in the future, must not outweigh the recording.
    ts, until = max(ts, own[0]), min(until, own[-1] + max(DAY, own[-1] - own[0]))
    return (ts, until) if ts < until else (math.inf, None)


def _is_steady(own: Sequence[float], grids: Sequence[range], every: float) -> bool:
    """Whether nearly all labelled cells of the grid hold readings, and about equally many."""
    stride = 1 + sum(map(len, grids)) // 2000
    partial = (own[0] // every, own[-1] // every)
    counts = sorted(
        bisect_left(own, (step + 1) * every) - bisect_left(own, step * every)
        for steps in grids
        for step in steps[::stride]
        if step not in partial
    )
    return not counts or counts[len(counts) // 10] >= max(1, counts[-1 - len(counts) // 10] / 2)
