"""Carries out commands."""

import math

from tracker.engine.alarms.state import Testimony
from tracker.engine.handlers.devices import Devices
from tracker.engine.handlers.queries import Queries
from tracker.engine.ingest.commands import Bind, Command, Facts, Remove, Reset, Snooze, Unbind, parse_command
from tracker.engine.ingest.monitoring.state import InputHealth
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.clocks import Clock
from tracker.engine.state.entity import Entity, require_not_ahead
from tracker.engine.state.stepper import Fault
from tracker.engine.state.timeline import Timeline
from tracker.errors import suggest
from tracker.estimators import Conflict


class Commands:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._queries = Queries(runtime)
        self._devices = Devices(runtime)
        self._settings = runtime.estimator.config

    def handle(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        if retained:
            raise Rejected("bad_command", "a retained command would run again at every reconnection")
        if isinstance(payload, dict) and payload.get("command") == "query":
            self._queries.handle(name, payload, at, out)
            self._runtime.counts["commands"] += 1
            return []
        command = parse_command(payload)
        if command.ts is not None:
            require_not_ahead(command.ts, at, self._settings.max_ahead)
        match command:
            case Reset():
                self._reset(name, command, at, out)
            case Facts():
                self._set_facts(name, command, at, out)
            case Snooze():
                self._snooze(name, command, at, out)
            case Bind() | Unbind():
                self._devices.rebind(name, command, at, out)
            case Remove():
                self._runtime.remove(name, out)
        self._runtime.counts["commands"] += 1
        return []

    def _reset(self, name: str, command: Reset, at: float | None, out: list[Event]) -> None:
        runtime = self._runtime
        entity = runtime.entities.get(name) or runtime.create(name)
        old = entity.timeline
        try:
            state = runtime.estimator.start(
                old.key - 1, command.starting_beliefs(runtime.estimator.variables)
            )
        except (ValueError, Conflict) as error:
            raise Rejected("bad_command", f"reset.beliefs: {error}") from None
        after = -math.inf if command.ts is None else math.nextafter(command.ts, -math.inf)
        runtime.alarms.drop(name, entity, "the entity was reset", out)
        entity.timeline = Timeline.begin(old.key, state, after)
        entity.last_arrival_stamp, entity.clock, entity.revisions = -math.inf, Clock(), None
        entity.inputs, entity.error, entity.predicted = InputHealth(), "", 0.0
        for feed in (entity.feeds or {}).values():
            feed.since = -math.inf
        self._confirm(name, entity, command, old.estimate.ts, at, {}, set(), out)

    def _set_facts(self, name: str, command: Facts, at: float | None, out: list[Event]) -> None:
        runtime = self._runtime
        entity = runtime.entities.get(name) or runtime.create(name)
        try:
            facts = command.parsed(runtime.estimator.inputs)
            conflicts = entity.timeline.pin(facts, runtime.window)
        except ValueError as error:
            raise Rejected("bad_command", f"facts: {error}") from None
        except Conflict as error:
            raise Rejected("bad_command", f"these facts are impossible under the model: {error}") from None
        self._confirm(name, entity, command, entity.timeline.estimate.ts, at, conflicts, set(facts), out)

    def _snooze(self, name: str, command: Snooze, at: float | None, out: list[Event]) -> None:
        runtime, rules = self._runtime, self._settings.alarms
        if command.rule not in rules:
            hint = suggest(command.rule, rules) if rules else "the model has no alarms"
            raise Rejected("bad_command", f"snooze.rule: unknown rule; {hint}")
        if (entity := runtime.entities.get(name)) is None:
            raise Rejected("bad_command", "snooze: no such entity is being tracked")
        runtime.keep(name, entity)
        runtime.alarms.snooze(name, entity, command.rule, command.seconds, at, out)

    def _confirm(
        self,
        name: str,
        entity: Entity,
        command: Command,
        clock: float,
        at: float | None,
        conflicts: dict[float, Fault],
        facts: set[str],
        out: list[Event],
    ) -> None:
        """Publishes the belief that a command leaves."""
        runtime = self._runtime
        runtime.keep(name, entity)
        runtime.idle.mentioned(name, entity, at)
        testimony = Testimony(facts, decreed=True)
        if entity.timeline.times:
            runtime.issue(name, entity, at, 0.0, conflicts, testimony, out)
            return
        ts = next(ts for ts in (command.ts, clock, at, 0.0) if ts is not None and ts > -math.inf)
        runtime.publisher.posterior(
            name, entity, entity.timeline.estimate, ts, out, testimony=testimony, at=at
        )
