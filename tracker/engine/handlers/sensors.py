"""Takes a message's readings from its payload to their entity's timeline, and publishes what follows."""

import logging
import math

from tracker.base.times import SYNCED_FROM
from tracker.engine.ingest.clocks import Clocks
from tracker.engine.ingest.identities import strip_addresses
from tracker.engine.ingest.readings import NOTES, Notes, Placed, Reading, parse_readings
from tracker.engine.messages import Rejected
from tracker.engine.partition.forwards import DeviceReadings
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, Feed
from tracker.engine.state.timeline import Update
from tracker.errors import excerpt, suggest
from tracker.values import skipping

log = logging.getLogger(__name__)


class Sensors:
    """One model's handlers of readings. A retained message is no news, so it is never reported as late."""

    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._clocks = Clocks(runtime.estimator, runtime.events, runtime.window.observer)
        self._max_ahead = runtime.estimator.config.max_ahead
        self._most = runtime.config.limits.list_length
        self._intake = runtime.output.observers.intake
        # Not `input_parsers`, which would cost each plain number another call.
        inputs, codes = runtime.estimator.inputs, runtime.estimator.config.missing
        self._parsers = {name: skipping(codes.get(name, ()), each.parse) for name, each in inputs.items()}
        self._units = runtime.estimator.units.inputs
        self._warned = False

    def handle(self, name: str, payload: object, at: float | None, retained: bool) -> list[Rejected]:
        """Takes an id as a device's if it has ever been bound, and otherwise as an entity's."""
        handle = self.handle_device if name in self._runtime.bindings.devices else self.handle_entity
        return handle(name, payload, at, retained)

    def handle_entity(self, name: str, payload: object, at: float | None, retained: bool) -> list[Rejected]:
        rejections: list[Rejected] = []
        readings = self._parse(payload, rejections)
        try:
            self._apply(name, readings, at, retained, [] if retained else rejections)
        except Exception as error:
            raise self._refusal(name, error, at) from None
        return rejections

    def handle_device(self, name: str, payload: object, at: float | None, retained: bool) -> list[Rejected]:
        """Each reading goes to the entity that the device was bound to at the reading's own time."""
        bindings, now = self._runtime.bindings, math.inf if at is None else at
        by_entity: dict[str, list[Reading]] = {}
        rejections: list[Rejected] = []
        for reading in self._parse(payload, rejections):
            # A clock that has not been set says nothing of when a reading was taken.
            if (ts := reading.ts) is None or (ts < SYNCED_FROM <= now and not bindings.entity_at(name, ts)):
                ts = now
            try:
                entity = bindings.require(name, ts)
                reading.former = entity != bindings.entity_at(name, now)
                by_entity.setdefault(entity, []).append(reading)
            except Rejected as rejection:
                rejections.append(rejection)
        for entity, readings in by_entity.items():
            rejections += self.receive(DeviceReadings(entity, readings, at, retained))
        return [] if retained else rejections

    def receive(self, message: DeviceReadings) -> list[Rejected]:
        """Applies a device's readings, or forwards them to the partition that has their entity."""
        rejections: list[Rejected] = []
        if not self._runtime.channel.forward_to_owner(message):
            try:
                self._apply(message.entity, message.readings, message.at, message.retained, rejections)
            except Exception as error:
                rejections = [self._refusal(message.entity, error, message.at)] * len(message.readings)
        return [] if message.retained else rejections

    def _parse(self, payload: object, rejections: list[Rejected]) -> list[Reading]:
        readings = parse_readings(payload, self._parsers, self._most, rejections, self._units)
        if len(readings) > 1:
            self._runtime.budget.afford_steps(len(readings))
        elif readings and not readings[0].values and not self._warned and isinstance(payload, dict):
            # Other keys are ignored by design, but a misspelt input would otherwise go unnoticed.
            keys = payload.keys() - {"ts", "id", NOTES}
            if keys and keys.isdisjoint(self._parsers):
                self._warned, key = True, min(map(str, keys))
                model, hint = self._runtime.model, suggest(key[:100], self._parsers)
                log.warning("%s got a reading with %s but no input; %s", model, excerpt(key), hint)
        return readings

    def _refusal(self, name: str, error: Exception, at: float | None) -> Rejected:
        if isinstance(error, Rejected):
            return error
        return Rejected("internal", f"the model failed: {self._runtime.failed(name, error, at)}")

    def _apply(
        self, name: str, readings: list[Reading], at: float | None, retained: bool, rejections: list[Rejected]
    ) -> None:
        """Places readings in time, screens them, steps the filter, notes inputs' health, and publishes."""
        runtime, monitor = self._runtime, self._runtime.monitor
        known = runtime.entities.get(name)
        entity = known or runtime.create(name)
        timeline, health = entity.timeline, entity.inputs
        suspects, last_stamp = len(health.problems), entity.last_arrival_stamp
        first = readings[0] if len(readings) == 1 and not retained else None
        if first and first.ts and first.id is None and entity.is_next(first.ts, at, self._max_ahead):
            placed = [(first.ts, first)]
        else:
            placed = self._place(entity, readings, at, retained, rejections)
        for ts, reading in placed:
            monitor.screen(health, ts, reading, rejections)
        if known is None and not any(reading.values for _, reading in placed):
            rejections += _error_codes(placed)
            if self._intake:
                self._intake.read(runtime.model, readings, [], rejections)
            return

        clock, update = timeline.estimate.ts, Update()
        accepted = self._step(entity, placed, update, at, rejections)
        if self._intake:
            self._intake.read(runtime.model, readings, accepted, rejections)
        refused = rejections and [each for each in rejections if each.cause != "bad_value"]
        for rejection in refused:
            monitor.refuse(health, rejection.inputs, str(rejection), timely=False)
        runtime.entities[name] = entity
        runtime.changed.add(name)
        if known is None:
            runtime.bindings.release(name)
        if accepted:
            runtime.counts["readings"] += len(accepted)
            alive = self._note_health(entity, accepted, clock, update) and not retained
            if at is not None and not retained:
                entity.note_arrival(accepted, clock, at)
            alive = alive and (not entity.feeds or _revive(entity.feeds, accepted))
            moved = timeline.estimate.ts != clock
            runtime.idle.heard(entity, at, waited=runtime.lane.waited, alive=alive, moved=moved)
            if entity.rewinds and entity.waiting:
                runtime.settler.hold(entity, accepted, update, at, moved=moved)
            else:
                if entity.awaits_readings:
                    runtime.recorder.score_forecasts(entity, accepted, at)
                runtime.output.publish_update(entity, update, at)
        else:
            entity.last_arrival_stamp = last_stamp
            if len(health.problems) > suspects and not runtime.settler.settle(entity, at):
                runtime.refresher.republish(entity, at)
        if refused:
            runtime.refused(name, refused)
        else:
            health.rejections = 0

    def _place(
        self,
        entity: Entity,
        readings: list[Reading],
        at: float | None,
        retained: bool,
        rejections: list[Rejected],
    ) -> Placed:
        runtime = self._runtime
        if runtime.lane.untimed and runtime.estimator.temporal and any(each.ts is None for each in readings):
            raise Rejected(
                "bad_time",
                "this model needs each reading's time, and the log has none; take it from the payload with "
                "a route's `time`, or log with mosquitto_sub -F '%U %t %p'",
            )
        readings = self._seeds(entity, readings) if retained else strip_addresses(entity, readings, at)
        placed = self._clocks.place(entity, readings, at, not retained, rejections)
        if at is not None or not entity.timeline.times:
            return placed
        kept = []
        for ts, reading in placed:
            # Bad values with neither a stamp nor an arrival time do not even say that time has passed.
            if reading.ts is None and reading.notes and not (reading.values or reading.notes.repeats):
                self._runtime.monitor.note(entity.inputs, ts, reading, ts, None)
            else:
                kept.append((ts, reading))
        return kept

    def _step(
        self, entity: Entity, placed: Placed, update: Update, at: float | None, rejections: list[Rejected]
    ) -> Placed:
        """Runs the filter through the readings, or files them for a rewind. Returns those that were news."""
        runtime, timeline, window = self._runtime, entity.timeline, self._runtime.window
        clock, last = timeline.estimate.ts, len(placed) - 1
        accepted: Placed = []
        overtaken = at is not None and at < entity.seen < math.inf
        # One reading in order passes no belief, and an entity with no alarm has no dwell that could end.
        # Nor does a dwell end before a reading that waited with no stamp, which may be of any time since.
        undated = runtime.lane.waited and not last and placed[0][1].ts is None
        direct = not last and placed[0][0] > clock and (undated or not entity.alarm_state)
        passing = None if direct else runtime.alarms.passing(entity, update)
        for index, (ts, reading) in enumerate(placed):
            newest = ts > timeline.estimate.ts and (index == last or ts < placed[index + 1][0])
            new = reading.id is None or not (last or reading.id in timeline.ids)
            if newest and new and timeline.unsettled == math.inf:
                timeline.extend(ts, reading.id, reading.values, window, update, passing)
            else:
                old = None if reading.id is None else timeline.version(reading.id)
                try:
                    if not timeline.insert(ts, reading.id, reading.values, window, overtaken):
                        runtime.counts["duplicates"] += 1
                        continue
                except Rejected as rejection:
                    rejections.append(rejection)
                    continue
                update.inputs.update(old[1] if old else ())
            accepted.append((ts, reading))
            update.inputs.update(reading.values)
        if accepted and timeline.unsettled < math.inf:
            runtime.settler.rewind_or_wait(entity, accepted, update, passing, clock, at)
        if timeline.reserve:
            timeline.reserve.expire(timeline.estimate.ts, timeline.estimate.ts if at is None else at, window)
        return accepted

    def _note_health(self, entity: Entity, accepted: Placed, clock: float, update: Update) -> bool:
        """Brings the inputs' health up to date. True if any reading is a sign of life."""
        monitor, health, timeline = self._runtime.monitor, entity.inputs, entity.timeline
        alive = False
        for ts, reading in accepted:
            fault = timeline.conflicts.get(ts)
            alive |= monitor.note(health, ts, reading, clock, fault)
            if health.problems and (observer := self._runtime.window.observer):
                observer.doubted(timeline, ts, tuple(health.problems))
            if reading.notes:
                update.unusable |= reading.notes.unusable
            if fault:
                update.inputs.difference_update(fault.inputs)
        if health.due < timeline.estimate.ts:
            monitor.expire(health, timeline.estimate.ts)
        if entity.clock.stall:
            for source in self._clocks.stalled(entity):
                health.problems[source] = f"clock: the stamps of {source} have stopped or gone back"
        return alive

    def _seeds(self, entity: Entity, readings: list[Reading]) -> list[Reading]:
        """What a retained message may add: held values that are stamped, or of an input never heard from."""
        heard = entity.timeline.estimate.held.last
        offline = [feed for feed in (entity.feeds or {}).values() if not feed.online]
        lasting = self._runtime.stepper.lasting.difference(*(feed.inputs for feed in offline))
        for reading in readings:
            units = reading.notes and reading.notes.units
            reading.id, reading.notes = None, Notes(units=units) if units else None
            reading.values = {
                name: value
                for name, value in reading.values.items()
                if name in lasting and (reading.ts is not None or name not in heard)
            }
        return [reading for reading in readings if reading.values]


def _error_codes(placed: Placed) -> list[Rejected]:
    """With no entity to show them on, these are reported like bad values."""
    return [
        Rejected("bad_value", f"{name}: {reason}; no entity is tracked until a value can be used", [name])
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
