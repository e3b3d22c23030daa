"""An entity's beliefs and readings over time, rebuilt from its rewind window while somebody looks.

Filter states never change, so once the window's readings are copied, stepping through them touches no entity.
"""

import heapq
import math
import time
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracker.base.packing import pack, unpack
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Timeline
from tracker.estimators.protocol import Beliefs, Value
from tracker.estimators.stepper import ENDS, FilterState, Observation
from tracker.web.pacing import Work
from tracker.web.summary import published_beliefs

MOST_CACHED = 16
MOST_POINTS = 600
MOST_STATES = 6
MOST_INPUTS = 24
STORED_POINTS = 240
LONGEST_TEXT = 80
WORK_PER_POLL = 0.04
"""Seconds after which rebuilding stops at the next checkpoint. The next poll goes on from there."""
UNWATCHED = 10.0
"""Seconds between two polls, past which moments that left the window meanwhile leave a gap in the chart."""

Shown = float | str | list[float]
CompactBeliefs = dict[str, Any]
"""Variable → its mean and 90% interval, or the chances of its likeliest states."""


class Point(NamedTuple):
    """One time on the charts: the beliefs then, and the readings that led to them."""

    ts: float
    beliefs: CompactBeliefs
    readings: list[tuple[str, Shown]]
    digest: int = 0
    """Of its readings in full, to tell when one is corrected."""
    after_gap: bool = False


@dataclass
class RecentHistory:
    """The points that have been rebuilt for one entity, under these facts."""

    timeline: Timeline
    """A reset replaces an entity's timeline, and so ends its history."""
    points: list[Point] = field(default_factory=list)
    facts: dict[str, Value] = field(default_factory=dict)
    polled_at: float = -math.inf


class HistoryCache:
    """The histories that were looked at last. They outgrow the window for as long as the looking lasts."""

    def __init__(self) -> None:
        self._histories: dict[tuple[str, str, tuple[str, ...]], RecentHistory] = {}

    def update(
        self, runtime: ModelRuntime, name: str, entity: Entity, variables: tuple[str, ...]
    ) -> Work[list[Point]]:
        timeline, key = entity.timeline, (runtime.model, name, variables)
        recent = self._histories.pop(key, None)
        if recent is None or recent.timeline is not timeline:
            recent = RecentHistory(timeline)
        self._histories[key] = recent
        if len(self._histories) > MOST_CACHED:
            del self._histories[next(iter(self._histories))]
        checkpoints, moments = _window(timeline)
        oldest, facts = checkpoints[0], facts_of(checkpoints[0])
        digests = {ts: hash(pack(observations)) for ts, observations in moments}
        known = {point.ts: point.digest for point in recent.points if point.ts > oldest.ts}
        changes = (
            digests.keys() if facts != recent.facts else {ts for ts, _ in known.items() ^ digests.items()}
        )
        unwatched = time.monotonic() - recent.polled_at > UNWATCHED
        recent.facts, recent.polled_at = facts, time.monotonic()
        if not changes:
            return recent.points
        estimate = next(each for each in reversed(checkpoints) if each.ts < min(changes))
        gaps = {point.ts for point in recent.points if point.after_gap}
        recent.points = points = [point for point in recent.points if point.ts <= estimate.ts]
        if moments and unwatched and points and points[-1].ts < oldest.ts:
            gaps.add(moments[0][0])
        stops, spent = {each.ts for each in checkpoints}, 0.0
        for ts, observations in moments:
            if ts <= estimate.ts:
                continue
            began = time.thread_time()
            estimate = runtime.stepper.advance(estimate, ts, observations, timeline.key)[0]
            beliefs = published_beliefs(runtime, estimate)
            readings = shown_readings(observations)
            points.append(Point(ts, compact_beliefs(beliefs, variables), readings, digests[ts], ts in gaps))
            spent += time.thread_time() - began
            if spent > WORK_PER_POLL and ts in stops:
                break
            yield None
        del points[:-MOST_POINTS]
        return points


def stored_points(
    runtime: ModelRuntime, name: str, variables: tuple[str, ...], start: float, end: float, spacing: float
) -> Work[list[Point]]:
    """Posteriors that are kept for labels, from `start` to before `end`: the last of each `spacing`."""
    points: list[Point] = []
    until = math.nextafter(end, -math.inf)
    while True:
        found = runtime.scorer.history.latest(name, until)
        if not found or found[0] < start or len(points) > STORED_POINTS:
            break
        yield None
        ts, packed = found
        points.append(Point(ts, compact_beliefs(unpack(packed), variables), []))
        # On a fixed grid, the same posteriors are chosen at every poll.
        until = math.nextafter(min(ts, ts // spacing * spacing), -math.inf)
    return points[::-1]


def compact_beliefs(beliefs: Beliefs, variables: tuple[str, ...]) -> CompactBeliefs:
    """As much of these variables' beliefs as a chart shows."""
    return {name: _compact(beliefs[name]) for name in variables if name in beliefs}


def _compact(belief: dict[str, Any]) -> Any:
    if probs := belief.get("probs"):
        likeliest = heapq.nlargest(MOST_STATES, probs, key=probs.__getitem__)
        return {state: probs[state] for state in likeliest}
    return belief["mean"], belief["quantiles"]["0.05"], belief["quantiles"]["0.95"]


def _window(timeline: Timeline) -> tuple[list[FilterState], list[tuple[float, list[Observation]]]]:
    """The checkpoints that are not too far back, and the moments after the first of them.

    While a model works through a long list of readings, even the last may be far back.
    """
    times = timeline.times
    checkpoints = [
        each for each in timeline.checkpoints if len(times) - bisect_right(times, each.ts) <= MOST_POINTS
    ] or timeline.checkpoints[-1:]
    start = bisect_right(times, checkpoints[0].ts)
    return checkpoints, [(ts, timeline.observations_at(ts)) for ts in times[start : start + MOST_POINTS]]


def facts_of(estimate: FilterState) -> dict[str, Value]:
    """The lasting findings, such as an age, which bear on every point."""
    return estimate.findings.facts if estimate.findings else {}


def shown_readings(observations: list[Observation]) -> list[tuple[str, Shown]]:
    """As much of one time's readings as the charts show."""
    return [(key, _shown(value)) for key, value in observations[:MOST_INPUTS] if key != ENDS]


def _shown(value: Value) -> Shown:
    """The value, or a few words in place of something as large as a scan."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return value[:LONGEST_TEXT]
    if isinstance(value, list | tuple):
        if 0 < len(value) <= 4 and all(isinstance(item, int | float) for item in value):
            return list(value)
        return "received" if value else "nothing"
    return "received"
