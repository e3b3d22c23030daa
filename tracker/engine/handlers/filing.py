"""Files one message's readings on their entity's timeline, and publishes what follows."""

from functools import partial

from tracker.engine.alarms.state import Testimony
from tracker.engine.ingest.clocks import Clocks, Placed
from tracker.engine.ingest.identities import strip_addresses
from tracker.engine.ingest.readings import Reading
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, Feed
from tracker.engine.state.stepper import Fault


class Filing:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._clocks = Clocks(runtime.estimator)

    def file(
        self,
        name: str,
        readings: list[Reading],
        at: float | None,
        retained: bool,
        rejections: list[Rejected],
        out: list[Event],
    ) -> None:
        """Adds what it refuses to `rejections`, unless the message was retained, and so is no news."""
        try:
            self._file(name, readings, at, retained, [] if retained else rejections, out)
        except Rejected:
            raise
        except Exception as error:
            failure = self._runtime.failed(name, error, at, out)
            raise Rejected("internal", f"the model failed: {failure}") from None

    def _file(
        self,
        name: str,
        readings: list[Reading],
        at: float | None,
        retained: bool,
        rejections: list[Rejected],
        out: list[Event],
    ) -> None:
        runtime, monitor = self._runtime, self._runtime.monitor
        known = runtime.entities.get(name)
        entity = known or runtime.create(name)
        timeline, health = entity.timeline, entity.inputs
        suspects, last_stamp = len(health.problems), entity.last_arrival_stamp
        first = readings[0] if len(readings) == 1 and not retained else None
        if first and first.ts and first.id is None and self._clocks.is_next(entity, first.ts, at):
            placed = [(first.ts, first)]
        else:
            placed = self._place(name, entity, readings, at, retained, rejections, out)
        for ts, reading in placed:
            monitor.screen(health, ts, reading, rejections)
        if known is None and not any(reading.values for _, reading in placed):
            rejections += _error_codes(placed)
            return

        clock, testimony = timeline.estimate.ts, Testimony()
        accepted, log_likelihood, conflicts = self._apply(name, entity, placed, testimony, rejections, out)
        refused = rejections and [each for each in rejections if each.cause != "bad_value"]
        for rejection in refused:
            monitor.refuse(health, rejection.inputs, str(rejection), timely=False)
        runtime.keep(name, entity)
        if accepted:
            runtime.counts["readings"] += len(accepted)
            alive = self._note(entity, accepted, clock, testimony) and not retained
            if at is not None and not retained:
                self._clocks.learn(entity, accepted, clock, at)
            alive = alive and (not entity.feeds or _revive(entity.feeds, accepted))
            runtime.idle.heard(name, entity, at, alive=alive, moved=timeline.estimate.ts != clock, out=out)
            if entity.forecasts:
                runtime.scoring.score_forecasts(name, entity, accepted, at, out)
            runtime.issue(name, entity, at, log_likelihood, conflicts, testimony, out)
        else:
            entity.last_arrival_stamp = last_stamp
            if len(health.problems) > suspects:
                runtime.idle.republish(name, entity, at, out)
        if refused:
            runtime.refused(name, refused, out)
        else:
            health.rejections = 0

    def _place(
        self,
        name: str,
        entity: Entity,
        readings: list[Reading],
        at: float | None,
        retained: bool,
        rejections: list[Rejected],
        out: list[Event],
    ) -> Placed:
        if retained:
            return self._clocks.place(entity, self._seeds(entity, readings), at, None, rejections)
        readings = strip_addresses(name, entity, readings, at)
        placed = self._clocks.place(
            entity, readings, at, partial(self._note_clock, name, entity, out), rejections
        )
        return self._without_timeless(entity, placed) if at is None and entity.timeline.times else placed

    def _without_timeless(self, entity: Entity, placed: Placed) -> Placed:
        """Bad values with neither a stamp nor an arrival time do not even say that time has passed."""
        kept = []
        for ts, reading in placed:
            notes = reading.notes
            if reading.ts is None and notes and not (reading.values or notes.repeats):
                self._runtime.monitor.note(entity.inputs, ts, reading, ts, None)
            else:
                kept.append((ts, reading))
        return kept

    def _apply(
        self,
        name: str,
        entity: Entity,
        placed: Placed,
        testimony: Testimony,
        rejections: list[Rejected],
        out: list[Event],
    ) -> tuple[Placed, float, dict[float, Fault]]:
        """The readings that were news, their log-likelihood, and the conflicts that they made."""
        runtime, timeline = self._runtime, entity.timeline
        log_likelihood = 0.0
        conflicts: dict[float, Fault] = {}
        changed: set[float] = set()
        accepted: Placed = []
        passing = runtime.alarms.passing(name, entity, testimony, out) if runtime.alarms.rules else None
        for ts, reading in placed:
            if ts > timeline.estimate.ts and reading.id is None and not changed:
                log_likelihood += timeline.extend(ts, reading.values, runtime.window, passing)
                if ts in timeline.conflicts:
                    conflicts[ts] = timeline.conflicts[ts]
            else:
                old = None if reading.id is None else timeline.version(reading.id)
                try:
                    times = timeline.insert(ts, reading.id, reading.values, runtime.window)
                except Rejected as rejection:
                    rejections.append(rejection)
                    continue
                if not times:
                    runtime.counts["duplicates"] += 1
                    continue
                changed.update(times)
                testimony.inputs.update(old[1] if old else ())
            accepted.append((ts, reading))
            testimony.inputs.update(reading.values)
        if changed:
            result, late_conflicts = timeline.settle(changed, runtime.window, passing)
            log_likelihood += result
            conflicts |= late_conflicts
        return accepted, log_likelihood, conflicts

    def _note(self, entity: Entity, accepted: Placed, clock: float, testimony: Testimony) -> bool:
        """Brings the inputs' health up to date. True if any reading is a sign of life."""
        monitor, health, timeline = self._runtime.monitor, entity.inputs, entity.timeline
        alive = False
        for ts, reading in accepted:
            fault = timeline.conflicts.get(ts)
            alive |= monitor.note(health, ts, reading, clock, fault)
            if reading.notes:
                testimony.unusable |= reading.notes.unusable
            if fault:
                testimony.inputs.difference_update(fault.inputs)
        if health.due < timeline.estimate.ts:
            monitor.expire(health, timeline.estimate.ts)
        if entity.clock.stall:
            for source in self._clocks.stalled(entity):
                health.problems[source] = f"clock: the stamps of {source} have stopped or gone back"
        return alive

    def _note_clock(
        self, name: str, entity: Entity, out: list[Event], message: str, inputs: list[str]
    ) -> None:
        ts = entity.timeline.estimate.ts
        out.append(self._runtime.publisher.notice(name, entity, ts, "clock", message, inputs=inputs))

    def _seeds(self, entity: Entity, readings: list[Reading]) -> list[Reading]:
        """What a retained message may add: held values that are stamped, or of an input never heard from."""
        findings = entity.timeline.estimate.findings
        heard = findings.last if findings else ()
        offline = [feed for feed in (entity.feeds or {}).values() if not feed.online]
        lasting = self._runtime.stepper.lasting.difference(*(feed.inputs for feed in offline))
        for reading in readings:
            reading.id = reading.notes = None
            reading.values = {
                name: value
                for name, value in reading.values.items()
                if name in lasting and (reading.ts is not None or name not in heard)
            }
        return [reading for reading in readings if reading.values]


def _error_codes(placed: Placed) -> list[Rejected]:
    """With no entity to show them on, these are reported like bad values."""
    return [
        Rejected("bad_value", f"{name}: {reason}; no entity is tracked until a value can be used")
        for _, reading in placed
        if reading.notes
        for name, reason in reading.notes.unusable.items()
        if name not in reading.notes.rejected
    ]


def _revive(feeds: dict[str, Feed], accepted: Placed) -> bool:
    """Whether readings are a sign of life. Those that a device took before it went offline are not."""
    alive = False
    for ts, reading in accepted:
        given = {*reading.values, *(reading.notes.repeats if reading.notes else ())}
        offline = [feed for feed in feeds.values() if not feed.online and given.intersection(feed.inputs)]
        over = [feed for feed in offline if ts >= feed.since]
        alive |= bool(over) or not offline
        for feed in over:
            del feeds[feed.key]
    return alive
