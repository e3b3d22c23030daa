"""The entities of one model: their readings, labels and commands."""

import hashlib
import math
from bisect import insort
from collections import Counter
from operator import itemgetter
from typing import Any

from tracker.calibration import History, Ledger
from tracker.engine.commands import Command, Facts, Remove, Reset, parse_command
from tracker.engine.config import Config
from tracker.engine.entity import MAX_JUMP, Entity, require_near, require_not_ahead
from tracker.engine.evidence import Evidence
from tracker.engine.messages import Event, Rejected
from tracker.engine.publisher import Publisher
from tracker.engine.readings import MAX_ID_LENGTH, Reading, parse_readings
from tracker.engine.silence import Silence
from tracker.engine.timeline import Timeline
from tracker.engine.timers import Timers
from tracker.errors import suggest
from tracker.estimators import Conflict
from tracker.packing import pack, unpacker
from tracker.times import DAY, format_duration, format_time

MAX_AWAITED_LABELS = 100_000

_unpack_entity = unpacker(Entity).decode


class Fleet:
    """Each handler appends its events to `out`.

    It raises `Rejected`, having changed nothing, for a malformed payload. It returns the rejections of
    single items, such as one late reading in a list.
    """

    def __init__(self, model: str, config: Config, timers: Timers, history: History) -> None:
        self.model = model
        self.estimator = estimator = config.models[model]
        self.entities: dict[str, Entity] = {}
        self.changed: set[str] = set()
        """The entities that changed or went since the last snapshot."""
        self.counts: Counter[str] = Counter()
        self.ledger = Ledger(estimator, history)
        self._config = config
        self._settings = estimator.config
        self._most = config.limits.list_length
        self._parsers = {name: source.parse for name, source in estimator.inputs.items()}
        self._evidence = Evidence(estimator)
        self._publisher = Publisher(model, estimator, config.topics)
        self.silence = Silence(model, estimator, self._evidence, self._publisher, timers)

    def read(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        readings = parse_readings(payload, self._parsers, self._most)
        entity = self.entities.get(name) or self._create(name)
        timeline = entity.timeline
        clock, last_stamp = timeline.frame.ts, entity.last_arrival_stamp
        if retained:
            readings = self._seeds(entity, readings)

        log_likelihood = 0.0
        conflicts: list[float] = []
        changed: set[float] = set()
        accepted = 0
        placed, rejections = self._place(entity, readings, at)
        for ts, reading in placed:
            if ts > timeline.frame.ts and reading.id is None and not changed:
                if (result := timeline.extend(ts, reading.values, self._evidence)) is None:
                    conflicts.append(ts)
                else:
                    log_likelihood += result
                accepted += 1
                continue
            try:
                times = timeline.insert(ts, reading.id, reading.values, self._evidence)
            except Rejected as rejection:
                rejections.append(rejection)
                continue
            changed.update(times)
            accepted += bool(times)
            self.counts["duplicates"] += not times
            self.changed.add(name)
        if changed:
            result, late_conflicts = timeline.settle(changed, self._evidence)
            log_likelihood += result
            conflicts += late_conflicts

        if accepted:
            self.counts["readings"] += accepted
            self.entities[name] = entity
            self.changed.add(name)
            self.silence.heard(
                name, entity, at, alive=not retained, moved=timeline.frame.ts != clock, out=out
            )
            self._issue(name, entity, log_likelihood, conflicts, out)
        else:
            entity.last_arrival_stamp = last_stamp
        return [] if retained else rejections

    def label(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        labels = parse_readings(payload, self.ledger.parsers, self._most)
        self._require_scored_variable(payload)
        entity = self.entities.get(name) or self._create(name)
        clock = entity.timeline.frame.ts
        rejections, scored = [], False
        for label in labels:
            if not label.values or (retained and label.ts is None):
                continue
            try:
                ts = self._label_time(entity, label, at)
            except Rejected as rejection:
                rejections.append(rejection)
                continue
            if self.ledger.score(name, ts, label.values):
                scored = True
                self.counts["labels"] += 1
                if ts > clock:
                    insort(entity.awaited, ts)
        if scored:
            self.entities[name] = entity
            self.changed.add(name)
            self.silence.mentioned(name, entity, at)
            out.append(self.calibration_event())
        return [] if retained else rejections

    def command(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        if retained:
            raise Rejected("bad_command", "a retained command would run again at every reconnection")
        command = parse_command(payload)
        if command.ts is not None:
            require_not_ahead(command.ts, at, self._settings.max_ahead)
        match command:
            case Reset():
                self._reset(name, command, at, out)
            case Facts():
                self._set_facts(name, command, at, out)
            case Remove():
                self.remove(name, out)
        self.counts["commands"] += 1
        return []

    def remove(self, name: str, out: list[Event]) -> None:
        if entity := self.entities.pop(name, None):
            self.changed.add(name)
            self.silence.forget(entity)
            self.ledger.history.forget(name)
        out.append(Event(self._config.topics.of("posterior", self.model, name), None, True))

    def wake(self, name: str, due: float, now: float, out: list[Event]) -> None:
        """Acts on one entry of the timers."""
        entity = self.entities.get(name)
        if entity is not None and entity.scheduled == due:
            outcome = self.silence.wake(name, entity, due, now, out)
            if outcome == "gone":
                self.counts["evictions"] += 1
                self.remove(name, out)
            elif outcome == "changed":
                self.changed.add(name)

    def calibration_event(self) -> Event:
        return self._publisher.calibration(self.ledger.report())

    def dump(self, name: str) -> bytes:
        """An entity as it is stored."""
        return pack(self.entities[name])

    def load(self, name: str, packed: bytes) -> None:
        self.entities[name] = entity = _unpack_entity(packed)
        entity.topic = self._config.topics.of("posterior", self.model, name)
        self.silence.adopt(name, entity)

    def _create(self, name: str) -> Entity:
        """A new entity, which joins the fleet only once something is accepted for it."""
        if not 0 < len(name) <= MAX_ID_LENGTH:
            raise Rejected("limit", f"an entity's id needs 1 to {MAX_ID_LENGTH} characters")
        if len(self.entities) >= self._settings.max_entities:
            raise Rejected("limit", f"the model has its max_entities of {self._settings.max_entities:,}")
        digest = hashlib.blake2b(f"{self._config.seed}/{name}".encode(), digest_size=8).digest()
        key = int.from_bytes(digest) >> 2
        timeline = Timeline.begin(key + 1, self.estimator.start(key))
        return Entity(timeline, self._config.topics.of("posterior", self.model, name))

    def _seeds(self, entity: Entity, readings: list[Reading]) -> list[Reading]:
        """What a retained message may add: held values that are stamped, or of an input never heard from."""
        findings = entity.timeline.frame.findings
        heard = findings.last if findings else ()
        for reading in readings:
            reading.id = None
            reading.values = {
                name: value
                for name, value in reading.values.items()
                if name in self._evidence.lasting and (reading.ts is not None or name not in heard)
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

    def _issue(
        self, name: str, entity: Entity, log_likelihood: float, conflicts: list[float], out: list[Event]
    ) -> None:
        frame = entity.timeline.frame
        summary = self.estimator.summarise(frame.state)
        status = "conflict" if conflicts else "stale" if entity.stale else "ok"
        payload = self._publisher.posterior(name, entity, frame.ts, status, summary, out)
        payload["evidence"] = {"log_likelihood": log_likelihood}
        self.ledger.record(name, frame.ts, summary["beliefs"])
        if conflicts:
            self.counts["conflicts"] += len(conflicts)
            inputs = sorted({source for ts in conflicts for source in entity.timeline.inputs_at(ts)})
            message = (
                f"{', '.join(inputs) or 'a reading'} at {format_time(conflicts[0])} is impossible under "
                "the model, so it was left out"
            )
            out.append(self._publisher.notice(name, entity, frame.ts, "conflict", message, inputs=inputs))
        if entity.awaited and entity.awaited[0] <= frame.ts:
            rescored = False
            while entity.awaited and entity.awaited[0] <= frame.ts:
                rescored |= self.ledger.rejoin(name, entity.awaited.pop(0))
            if rescored:
                out.append(self.calibration_event())

    def _require_scored_variable(self, payload: Any) -> None:
        items = payload if isinstance(payload, list) else [payload]
        keys = {key for item in items for key in item}
        if items and keys.isdisjoint(self.ledger.parsers):
            hint = suggest(min(keys - {"ts", "id"}, default=""), self.ledger.parsers)
            raise Rejected("bad_shape", f"the label names no scored variable; {hint}")

    def _label_time(self, entity: Entity, label: Reading, at: float | None) -> float:
        clock = entity.timeline.frame.ts if entity.timeline.times else None
        ts = next((ts for ts in (label.ts, at, clock) if ts is not None), None)
        if ts is None:
            raise Rejected("bad_time", "the label has no ts, and the entity has no reading yet")
        require_not_ahead(ts, at, self._settings.max_ahead)
        require_near(ts, clock, may_set_clock=False)
        keep = self._settings.calibration.keep
        if clock is not None and clock - ts > keep:
            raise Rejected(
                "too_late",
                f"too late: the label is for {format_time(ts)}, and calibration.keep holds posteriors "
                f"for {format_duration(keep)}",
            )
        if len(entity.awaited) >= MAX_AWAITED_LABELS:
            raise Rejected("limit", f"{MAX_AWAITED_LABELS:,} labels already wait for this entity's readings")
        return ts

    def _reset(self, name: str, command: Reset, at: float | None, out: list[Event]) -> None:
        entity = self.entities.get(name) or self._create(name)
        old = entity.timeline
        try:
            state = self.estimator.start(old.key - 1, command.starting_beliefs(self.estimator.variables))
        except (ValueError, Conflict) as error:
            raise Rejected("bad_command", f"reset.beliefs: {error}") from None
        after = -math.inf if command.ts is None else math.nextafter(command.ts, -math.inf)
        entity.timeline = Timeline.begin(old.key, state, after)
        entity.last_arrival_stamp = -math.inf
        self._confirm(name, entity, command, old.frame.ts, at, [], out)

    def _set_facts(self, name: str, command: Facts, at: float | None, out: list[Event]) -> None:
        entity = self.entities.get(name) or self._create(name)
        try:
            conflicts = entity.timeline.pin(command.parsed(self.estimator.inputs), self._evidence)
        except ValueError as error:
            raise Rejected("bad_command", f"facts: {error}") from None
        except Conflict as error:
            raise Rejected("bad_command", f"these facts are impossible under the model: {error}") from None
        self._confirm(name, entity, command, entity.timeline.frame.ts, at, conflicts, out)

    def _confirm(
        self,
        name: str,
        entity: Entity,
        command: Command,
        clock: float,
        at: float | None,
        conflicts: list[float],
        out: list[Event],
    ) -> None:
        """Publishes the belief that a command leaves."""
        self.entities[name] = entity
        self.changed.add(name)
        self.silence.mentioned(name, entity, at)
        entity.predicted = 0.0
        if entity.timeline.times:
            self._issue(name, entity, 0.0, conflicts, out)
            return
        ts = next(ts for ts in (command.ts, clock, at, 0.0) if ts is not None and ts > -math.inf)
        summary = self.estimator.summarise(entity.timeline.frame.state)
        payload = self._publisher.posterior(name, entity, ts, "stale" if entity.stale else "ok", summary, out)
        payload["evidence"] = {"log_likelihood": 0.0}
