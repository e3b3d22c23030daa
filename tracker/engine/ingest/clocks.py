"""Gives each reading its time on the entity's clock, which never goes back, whatever a device's does.

A late reading, a backlog and a clock that has stepped back all have old stamps. Only the last keeps pace
with its arrivals, with no newer stamp of the same input between.
"""

import math
import zlib
from operator import itemgetter
from statistics import median_low
from typing import Any

from tracker.base.times import DAY, MINUTE, SYNCED_FROM, YEAR_2100, format_duration, format_time
from tracker.engine.ingest.readings import Placed, Reading
from tracker.engine.messages import Rejected
from tracker.engine.observers import TimelineObserver
from tracker.engine.output.events import EventWriter
from tracker.engine.state.clocks import Correction, DoubtfulReading, Stall
from tracker.engine.state.entity import MAX_JUMP, Entity, require_near, require_not_ahead
from tracker.estimators import Estimator

CONFIRMATIONS, SLIGHT_CONFIRMATIONS = 3, 8
"""The messages in a row that show a fault of the clock, and a step that a busy network could mimic."""
UNEXPLAINED = 6
"""Those after which stamps that do not advance are suspect, where no arrival times can explain them."""
JITTER = 1.0
"""The seconds by which arrivals may always stray from the pace of their stamps."""
SMALLEST_STEP = 5.0
FIRST_TICK = 90.0
"""How long a stamp may stand before its clock has shown how finely it counts."""
MOST_CORRECTIONS, MOST_DOUBTFUL = 8, 16

_time = itemgetter(0)


class Clocks:
    """One model's rules for stamps that do not simply move a sound clock on."""

    def __init__(
        self, estimator: Estimator[Any], events: EventWriter, observer: TimelineObserver | None
    ) -> None:
        self._events, self._observer = events, observer
        self._max_ahead = estimator.config.max_ahead
        self._lateness = {name: source.config.lateness for name, source in estimator.inputs.items()}

    def place(
        self,
        entity: Entity,
        readings: list[Reading],
        at: float | None,
        news: bool,
        rejections: list[Rejected],
    ) -> Placed:
        """Sorts readings by time, and sets aside those whose time cannot be right.

        Unless they are `news`, they teach nothing about the clock.
        """
        latest = math.inf if at is None else at + self._max_ahead
        timeline, clock = entity.timeline, entity.clock
        restamped: list[Reading] = []
        # In a cluster, a message may be handled after one that arrived later. That says nothing of clocks.
        if news and timeline.times and not (at is not None and at < entity.anchor < math.inf):
            self._follow_setting(entity, readings, at, latest)
            restamped = self._detect_fault(entity, readings, at, latest)
        if clock.corrections:
            readings = [each for each in readings if self._correct(entity, each, at, news)]
        readings = restamped + readings
        reference = _reference(entity, readings, latest)
        placed = []
        for reading in readings:
            ts = entity.stamp(reading, at) if reading.ts is None else reading.ts
            try:
                if reading.ts is not None:
                    require_not_ahead(ts, at, self._max_ahead)
                    require_near(ts, reference)
                placed.append((ts, reading))
            except Rejected as rejection:
                rejections.append(Rejected(rejection.cause, str(rejection), reading.values))
        if len(placed) > 1:
            # Of several versions under one id, the last in the list stands, whatever their stamps.
            final = {reading.id: reading for _, reading in placed}
            placed = [item for item in placed if item[1].id is None or final[item[1].id] is item[1]]
            placed.sort(key=_time)
        return placed

    def stalled(self, entity: Entity) -> list[str]:
        """The inputs whose stamps keep failing to advance, for no known reason."""
        stall = entity.clock.stall
        if stall is None or stall.began is not None or stall.count < UNEXPLAINED:
            return []
        return [] if stall.first == stall.last and entity.clock.coarse else stall.inputs

    def _follow_setting(
        self, entity: Entity, readings: list[Reading], at: float | None, latest: float
    ) -> None:
        """When a clock learns the date, the past moves with it, since those years did not pass."""
        before = entity.ts
        if before < SYNCED_FROM:
            earliest = max(before + MAX_JUMP, SYNCED_FROM)
        else:
            earliest = math.inf if at is None else max(before + MAX_JUMP, at - DAY)
        dated = [each for each in readings if earliest < (each.ts or 0.0) <= min(latest, YEAR_2100)]
        if dated:
            ts = min(each.ts or 0.0 for each in dated)
            passed = _usual_gap(entity, dated[0]) if at is None else at - entity.anchor
            entity.shift(seconds := ts - max(passed, 1e-3) - before)
            if self._observer:
                self._observer.shifted(entity.timeline, seconds)
            message = f"the clock was set from {format_time(before)} to {format_time(ts)}"
            self._notify(entity, message, sorted(dated[0].values))

    def _detect_fault(
        self, entity: Entity, readings: list[Reading], at: float | None, latest: float
    ) -> list[Reading]:
        """Judges a message by its newest stamp, and starts a correction once a fault is plain.

        Then it returns the readings that showed the fault, with their right times.
        """
        clock, timeline = entity.clock, entity.timeline
        stamped = [
            it
            for it in readings
            if it.ts is not None and it.values and not (it.former or it.id in timeline.ids)
        ]
        if not stamped:
            return []
        reading = max(stamped, key=lambda each: each.ts or 0.0)
        stamp, correction = reading.ts or 0.0, _correction(entity, reading, at)
        if correction and correction.offset is None:
            return []
        ts = correction.apply(stamp) if correction else stamp
        unset = ts < SYNCED_FROM and timeline.estimate.ts - ts > MAX_JUMP
        if not (unset or ts > latest or _is_behind(entity, reading, ts)):
            if clock.stall and not reading.values.keys().isdisjoint(clock.stall.inputs):
                clock.stall = None
            return []
        if not (stall := _extend_stall(entity, reading, ts, at, paced=not unset)):
            return []
        if stall.first == stall.last:
            self._judge_standstill(entity, stall, _usual_gap(entity, reading), at)
        else:
            self._judge_step(entity, stall, reading, ts, at, unset=unset)
        if clock.corrections and not clock.stall:
            return [
                Reading(_right_time(entity, clock.corrections[0], it), it.id, it.values)
                for it in stall.readings
            ]
        if reading.id is None and len(stall.readings) < MOST_DOUBTFUL:
            reading.id = f"\0{stamp!r}:{stall.digest}"
            stall.readings.append(DoubtfulReading(reading.id, stamp, at, dict(reading.values)))
        return []

    def _allowed(self, stall: Stall) -> float:
        """How late all its inputs are declared to come."""
        return min(self._lateness.get(name, 0.0) for name in stall.inputs)

    def _judge_standstill(self, entity: Entity, stall: Stall, gap: float, at: float | None) -> None:
        entity.clock.coarse |= not gap and stall.count > 1
        patience = max(1.5 * gap, SMALLEST_STEP) if gap else FIRST_TICK
        if stall.count >= CONFIRMATIONS and _waited(stall, at) >= max(patience, self._allowed(stall)):
            _begin(entity, Correction(stall.inputs, stall.last, None))
            message = f"the clock is stuck at {format_time(stall.last)}, so arrival times stand in"
            self._notify(entity, message, stall.inputs)

    def _judge_step(
        self, entity: Entity, stall: Stall, reading: Reading, ts: float, at: float | None, *, unset: bool
    ) -> None:
        """A date before 2001 is no backlog's, so it needs no arrival times to show the fault."""
        present = entity.present(at) + (_usual_gap(entity, reading) * stall.count if at is None else 0.0)
        behind = present - ts
        if -SMALLEST_STEP <= behind <= max(SMALLEST_STEP, self._allowed(stall)):
            return
        needed = CONFIRMATIONS if abs(behind) > MINUTE else SLIGHT_CONFIRMATIONS
        if stall.count >= needed and (unset or _waited(stall, at) >= 2 * JITTER):
            step = present - stall.last
            slews = at is not None and step > 0 and abs(at - stall.last) < abs(at - present)
            _begin(entity, Correction(stall.inputs, stall.last, step, slews))
            moved = f"{'back' if behind > 0 else 'ahead'} by {format_duration(abs(behind))}"
            self._notify(entity, f"the clock has stepped {moved}, so its stamps are corrected", stall.inputs)

    def _correct(self, entity: Entity, reading: Reading, at: float | None, news: bool) -> bool:
        """Changes a reading's stamp in place. False for a prompt repeat under a stuck one."""
        clock, stamp = entity.clock, reading.ts
        if stamp is None:
            return True
        if correction := _correction(entity, reading, at):
            if correction.offset is None:
                known, correction.digest, reading.ts = correction.digest, _digest(reading), None
                due = at is not None and at - entity.anchor > max(_usual_gap(entity, reading) / 2, JITTER)
                return due or known != correction.digest
            reading.ts = correction.apply(stamp)
            return True
        for old in list(clock.corrections or ()):
            records = [entity.inputs.records.get(name) for name in old.inputs if name in reading.values]
            moved_on = (
                stamp > old.stamp if old.offset is None else any(each and stamp > each.ts for each in records)
            )
            if news and records and moved_on and not reading.former:
                clock.corrections = [each for each in clock.corrections or () if each is not old] or None
                self._notify(entity, "the clock's own stamps are used again", old.inputs)
        return True

    def _notify(self, entity: Entity, message: str, inputs: list[str]) -> None:
        self._events.notice(entity, entity.ts, "clock", message, inputs=inputs)


def _is_behind(entity: Entity, reading: Reading, ts: float) -> bool:
    """Whether one of a reading's inputs has had a stamp as new as this."""
    return any(record and ts <= record.ts for record in map(entity.inputs.records.get, reading.values))


def _extend_stall(
    entity: Entity, reading: Reading, ts: float, at: float | None, *, paced: bool
) -> Stall | None:
    """The stall that a reading goes on with, or else starts. None for a repeat."""
    stall, stamp, digest = entity.clock.stall, reading.ts or 0.0, _digest(reading)
    if entity.timeline.is_repeat(ts, reading.values):
        return None  # It may add inputs, as a lab panel does while its results come in.
    if stall and (stamp, digest) == (stall.last, stall.digest):
        return None
    if stall and stamp >= stall.last and not (stall.count > 1 and stall.first == stall.last != stamp):
        advance = stamp - stall.first
        if not (paced and advance and abs(advance - _waited(stall, at)) > max(advance / 4, JITTER)):
            stall.inputs = sorted({*stall.inputs, *reading.values})
            stall.last, stall.digest, stall.count = stamp, digest, stall.count + 1
            return stall
    entity.clock.stall = Stall(sorted(reading.values), stamp, at, stamp, digest)
    return entity.clock.stall


def _right_time(entity: Entity, correction: Correction, reading: DoubtfulReading) -> float:
    return entity.present(reading.at) if correction.offset is None else correction.apply(reading.stamp)


def _waited(stall: Stall, at: float | None) -> float:
    """NaN without arrival times, which neither confirms nor refutes anything."""
    return math.nan if at is None or stall.began is None else at - stall.began


def _reference(entity: Entity, readings: list[Reading], latest: float) -> float | None:
    """The time that stamps must be near: the entity's clock, or else that of most of the readings."""
    if entity.timeline.times:
        return entity.ts
    stamps = [reading.ts for reading in readings if reading.ts is not None and reading.ts <= latest]
    if not stamps:
        return None
    middle = median_low(stamps)
    dated = [ts for ts in stamps if max(middle + MAX_JUMP, SYNCED_FROM) < ts < YEAR_2100]
    return median_low(dated) if dated and middle < SYNCED_FROM else middle


def _correction(entity: Entity, reading: Reading, at: float | None) -> Correction | None:
    """The one that brings a stamp nearer to the present: its inputs' own, or another's that plainly fits."""
    if (stamp := reading.ts) is None or reading.former or not entity.clock.corrections:
        return None
    present = entity.present(at)
    for correction in entity.clock.corrections:
        if correction.offset is None:
            if stamp == correction.stamp:
                return correction
        else:
            own = not reading.values.keys().isdisjoint(correction.inputs)
            if abs(correction.apply(stamp) - present) < abs(stamp - present) / (1 if own else 10):
                return correction
    return None


def _begin(entity: Entity, correction: Correction) -> None:
    others = [
        each for each in entity.clock.corrections or () if set(each.inputs).isdisjoint(correction.inputs)
    ]
    entity.clock.corrections, entity.clock.stall = [correction, *others][:MOST_CORRECTIONS], None


def _usual_gap(entity: Entity, reading: Reading) -> float:
    """The shortest of the reading's inputs, or 0 if none is known."""
    records = map(entity.inputs.records.get, reading.values)
    return min((record.gap for record in records if record and record.gap), default=0.0)


def _digest(reading: Reading) -> int:
    return zlib.crc32(repr(sorted(reading.values.items())).encode())
