"""An entity's beliefs and readings over time, rebuilt from its rewind window while somebody looks.

Frames are never changed, so once the window's readings are copied, stepping through them touches no entity.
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
from tracker.engine.state.stepper import ENDS, FilterState, Observation
from tracker.engine.state.timeline import Timeline
from tracker.estimators.protocol import Beliefs, Value
from tracker.service.threads import WouldBlock
from tracker.web.pacing import Work

MOST_TRAILS = 16
MOST_POINTS = 600
MOST_STATES = 6
MOST_INPUTS = 24
STORED_POINTS = 240
LONGEST_TEXT = 80
WORK_PER_LOOK = 0.04
"""Seconds after which rebuilding stops at the next checkpoint. The next look goes on from there."""
UNWATCHED = 10.0
"""Seconds between two looks, past which moments that left the window meanwhile leave a gap in the chart."""

Shown = float | str | list[float]
Marks = dict[str, Any]
"""Variable → its mean and 90% interval, or the chances of its likeliest states."""


class Point(NamedTuple):
    ts: float
    marks: Marks
    readings: list[tuple[str, Shown]]
    digest: int = 0
    """Of its readings in full, to tell when one is corrected."""
    after_gap: bool = False


@dataclass
class Trail:
    timeline: Timeline
    """A reset replaces an entity's timeline, and so ends its trail."""
    points: list[Point] = field(default_factory=list)
    facts: dict[str, Value] = field(default_factory=dict)
    looked_at: float = -math.inf


class Trails:
    """Keeps the trails that were looked at last. They outgrow the window for as long as the looking lasts."""

    def __init__(self) -> None:
        self._trails: dict[tuple[str, str, tuple[str, ...]], Trail] = {}

    def follow(
        self, runtime: ModelRuntime, name: str, entity: Entity, variables: tuple[str, ...]
    ) -> Work[list[Point]]:
        timeline, key = entity.timeline, (runtime.model, name, variables)
        trail = self._trails.pop(key, None)
        if trail is None or trail.timeline is not timeline:
            trail = Trail(timeline)
        self._trails[key] = trail
        if len(self._trails) > MOST_TRAILS:
            del self._trails[next(iter(self._trails))]
        checkpoints, moments = _window(timeline)
        oldest, facts = checkpoints[0], _facts(checkpoints[0])
        digests = {ts: hash(pack(atoms)) for ts, atoms in moments}
        known = {point.ts: point.digest for point in trail.points if point.ts > oldest.ts}
        changes = (
            digests.keys() if facts != trail.facts else {ts for ts, _ in known.items() ^ digests.items()}
        )
        unwatched = time.monotonic() - trail.looked_at > UNWATCHED
        trail.facts, trail.looked_at = facts, time.monotonic()
        if not changes:
            return trail.points
        frame = next(each for each in reversed(checkpoints) if each.ts < min(changes))
        gaps = {point.ts for point in trail.points if point.after_gap}
        trail.points = points = [point for point in trail.points if point.ts <= frame.ts]
        if moments and unwatched and points and points[-1].ts < oldest.ts:
            gaps.add(moments[0][0])
        stops, spent = {each.ts for each in checkpoints}, 0.0
        for ts, atoms in moments:
            if ts <= frame.ts:
                continue
            began = time.thread_time()
            frame = runtime.stepper.advance(frame, ts, atoms, timeline.key)[0]
            beliefs = runtime.scorer.recalibrator.correct(runtime.estimator.summarise(frame.state)["beliefs"])
            readings = [(source, _shown(value)) for source, value in atoms[:MOST_INPUTS] if source != ENDS]
            points.append(Point(ts, marks_of(beliefs, variables), readings, digests[ts], ts in gaps))
            spent += time.thread_time() - began
            if spent > WORK_PER_LOOK and ts in stops:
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
    for _ in range(4 * STORED_POINTS):  # Each point may need several reads of a cluster's archive.
        try:
            found = runtime.scorer.history.latest(name, until)
        except WouldBlock as missing:
            yield missing.load
            continue
        if not found or found[0] < start or len(points) > STORED_POINTS:
            break
        yield None
        ts, packed = found
        points.append(Point(ts, marks_of(unpack(packed), variables), []))
        # On a fixed grid, the same posteriors are chosen at every look.
        until = math.nextafter(min(ts, ts // spacing * spacing), -math.inf)
    return points[::-1]


def marks_of(beliefs: Beliefs, variables: tuple[str, ...]) -> Marks:
    return {name: _mark(beliefs[name]) for name in variables if name in beliefs}


def _mark(belief: dict[str, Any]) -> Any:
    if probs := belief.get("probs"):
        likeliest = heapq.nlargest(MOST_STATES, probs, key=probs.__getitem__)
        return {state: probs[state] for state in likeliest}
    return belief["mean"], belief["quantiles"]["0.05"], belief["quantiles"]["0.95"]


def _window(timeline: Timeline) -> tuple[list[FilterState], list[tuple[float, list[Observation]]]]:
    """The checkpoints that are not too far back, and the moments after the first of them.

    While a heavy model works through a long list of readings, even the last may be far back.
    """
    times = timeline.times
    checkpoints = [
        each for each in timeline.checkpoints if len(times) - bisect_right(times, each.ts) <= MOST_POINTS
    ] or timeline.checkpoints[-1:]
    start = bisect_right(times, checkpoints[0].ts)
    return checkpoints, [(ts, timeline.observations_at(ts)) for ts in times[start : start + MOST_POINTS]]


def _facts(frame: FilterState) -> dict[str, Value]:
    return frame.findings.facts if frame.findings else {}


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
