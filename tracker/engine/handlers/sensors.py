"""Files readings on their entity's timeline."""

import logging
import math
from operator import itemgetter

from tracker.engine.entity import MAX_JUMP, Entity, Feed, require_near, require_not_ahead
from tracker.engine.fleet import Fleet
from tracker.engine.messages import Event, Rejected
from tracker.engine.readings import Reading, parse_readings
from tracker.errors import excerpt, suggest
from tracker.times import DAY

log = logging.getLogger(__name__)


class Sensors:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._settings = fleet.estimator.config
        self._most = fleet.config.limits.list_length
        self._parsers = {name: source.parse for name, source in fleet.estimator.inputs.items()}
        self._pass_on = fleet.post.to_holder("readings", self._file_share)
        self._warned = False

    def handle(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        if name in self._fleet.bindings.devices:
            return self.handle_device(name, payload, at, retained, out)
        return self._file(name, self._parse(payload), at, retained, out)

    def handle_entity(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        return self._file(name, self._parse(payload), at, retained, out)

    def handle_device(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        """Each reading goes to the entity that the device was bound to at the reading's own time."""
        shares: dict[str, list[Reading]] = {}
        rejections = []
        now = math.inf if at is None else at
        for reading in self._parse(payload):
            try:
                entity = self._fleet.bindings.require(name, now if reading.ts is None else reading.ts)
                shares.setdefault(entity, []).append(reading)
            except Rejected as rejection:
                rejections.append(rejection)
        for entity, readings in shares.items():
            rejections += self._pass_on(entity, readings, at, retained, out) or ()
        return [] if retained else rejections

    def _file_share(
        self, name: str, readings: list[Reading], at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        try:
            return self._file(name, readings, at, retained, out)
        except Rejected as rejection:
            return [] if retained else [rejection] * len(readings)

    def _parse(self, payload: object) -> list[Reading]:
        readings = parse_readings(payload, self._parsers, self._most)
        if len(readings) > 1:
            self._fleet.budget.afford_steps(len(readings))
        elif readings and not readings[0].values and not self._warned and isinstance(payload, dict):
            self._warn_of_strange_keys(payload.keys() - {"ts", "id"})
        return readings

    def _warn_of_strange_keys(self, keys: set[str]) -> None:
        """Other keys are ignored by design, but a misspelt input would otherwise go unnoticed."""
        if keys and keys.isdisjoint(self._parsers):
            self._warned, key = True, min(map(str, keys))
            hint = suggest(key[:100], self._parsers)
            log.warning("%s got a reading with %s but no input; %s", self._fleet.model, excerpt(key), hint)

    def _file(
        self, name: str, readings: list[Reading], at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        fleet = self._fleet
        entity = fleet.entities.get(name) or fleet.create(name)
        timeline = entity.timeline
        clock, last_stamp = timeline.frame.ts, entity.last_arrival_stamp
        if retained:
            readings = self._seeds(entity, readings)

        log_likelihood = 0.0
        conflicts: list[float] = []
        changed: set[float] = set()
        accepted: list[tuple[float, Reading]] = []
        placed, rejections = self._place(entity, readings, at)
        passing = fleet.alarms.passing(name, entity, out) if self._settings.alarms else None
        for ts, reading in placed:
            if ts > timeline.frame.ts and reading.id is None and not changed:
                if (result := timeline.extend(ts, reading.values, fleet.evidence, passing)) is None:
                    conflicts.append(ts)
                else:
                    log_likelihood += result
                accepted.append((ts, reading))
                continue
            try:
                times = timeline.insert(ts, reading.id, reading.values, fleet.evidence)
            except Rejected as rejection:
                rejections.append(rejection)
                continue
            changed.update(times)
            if times:
                accepted.append((ts, reading))
            fleet.counts["duplicates"] += not times
            fleet.changed.add(name)
        if changed:
            result, late_conflicts = timeline.settle(changed, fleet.evidence, passing)
            log_likelihood += result
            conflicts += late_conflicts

        if accepted:
            fleet.counts["readings"] += len(accepted)
            fleet.keep(name, entity)
            alive = not retained and (not entity.feeds or _revive(entity.feeds, accepted))
            fleet.silence.heard(name, entity, at, alive=alive, moved=timeline.frame.ts != clock, out=out)
            if entity.forecasts:
                fleet.scoring.score_forecasts(name, entity, accepted, at, out)
            fleet.issue(name, entity, at, log_likelihood, conflicts, out)
        else:
            entity.last_arrival_stamp = last_stamp
        return [] if retained else rejections

    def _seeds(self, entity: Entity, readings: list[Reading]) -> list[Reading]:
        """What a retained message may add: held values that are stamped, or of an input never heard from."""
        findings = entity.timeline.frame.findings
        heard = findings.last if findings else ()
        offline = [feed for feed in (entity.feeds or {}).values() if not feed.online]
        lasting = self._fleet.evidence.lasting.difference(*(feed.inputs for feed in offline))
        for reading in readings:
            reading.id = None
            reading.values = {
                name: value
                for name, value in reading.values.items()
                if name in lasting and (reading.ts is not None or name not in heard)
            }
        return [reading for reading in readings if reading.values]

    def _place(
        self, entity: Entity, readings: list[Reading], at: float | None
    ) -> tuple[list[tuple[float, Reading]], list[Rejected]]:
        """Gives each reading its time, sorts them, and sets aside those whose time cannot be right."""
        latest = math.inf if at is None else at + self._settings.max_ahead
        reference = entity.reference(readings, latest)
        placed, rejections = [], []
        for reading in readings:
            ts = entity.stamp(reading, at) if reading.ts is None else reading.ts
            if ts > latest or reference is None or abs(ts - reference) > MAX_JUMP:
                try:
                    if reading.ts is not None:
                        require_not_ahead(ts, at, self._settings.max_ahead)
                    current = reading.ts is not None and (at is None or at - ts < DAY)
                    require_near(ts, reference, may_set_clock=current)
                except Rejected as rejection:
                    rejections.append(rejection)
                    continue
            placed.append((ts, reading))
        if len(placed) > 1:
            # Of several versions under one id, the last in the list stands, whatever their stamps.
            final = {reading.id: reading for _, reading in placed}
            placed = [item for item in placed if item[1].id is None or final[item[1].id] is item[1]]
            placed.sort(key=itemgetter(0))
        return placed, rejections


def _revive(feeds: dict[str, Feed], accepted: list[tuple[float, Reading]]) -> bool:
    """Whether readings are a sign of life. Those that a device took before it went offline are not."""
    alive = False
    for ts, reading in accepted:
        offline = [
            feed for feed in feeds.values() if not feed.online and reading.values.keys() & set(feed.inputs)
        ]
        over = [feed for feed in offline if ts >= feed.since]
        alive |= bool(over) or not offline
        for feed in over:
            del feeds[feed.key]
    return alive
