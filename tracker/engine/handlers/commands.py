"""Carries out commands."""

import math

from tracker.engine.handlers.devices import rebind
from tracker.engine.handlers.queries import handle_query, is_query
from tracker.engine.ingest.commands import (
    Accept,
    Bind,
    Command,
    Facts,
    Remove,
    Reset,
    Snooze,
    Unbind,
    parse_command,
)
from tracker.engine.ingest.monitoring.monitor import InputHealth
from tracker.engine.messages import Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.clocks import Clock
from tracker.engine.state.entity import Entity, require_not_ahead
from tracker.engine.state.timeline import Timeline, Update
from tracker.errors import suggest
from tracker.estimators import Conflict, Unsupported

FEWEST_TO_SWEEP = 1024
"""The commands between two sweeps of the timers. A large fleet waits for as many as it has entities."""


def handle_command(
    runtime: ModelRuntime, name: str, payload: object, at: float | None, retained: bool
) -> list[Rejected]:
    """Carries out one command whole, or raises `Rejected`."""
    if retained:
        raise Rejected("bad_command", "a retained command would run again at every reconnection")
    runtime.settle(name, at)
    if is_query(payload):
        handle_query(runtime, name, payload, at, runtime.events.out)
    else:
        command = parse_command(payload)
        if command.ts is not None:
            require_not_ahead(command.ts, at, runtime.estimator.config.max_ahead)
        match command:
            case Reset():
                _reset(runtime, runtime.find(name), command, at)
            case Accept():
                _accept(runtime, name, command, at)
            case Facts():
                _set_facts(runtime, runtime.find(name), command, at)
            case Snooze():
                _snooze(runtime, name, command, at)
            case Bind() | Unbind():
                rebind(runtime, name, command, at)
            case Remove():
                runtime.remove(name)
    runtime.counts["commands"] += 1
    if not runtime.counts["commands"] % max(FEWEST_TO_SWEEP, 1 << len(runtime.entities).bit_length()):
        _sweep_timers(runtime)
    return []


def _sweep_timers(runtime: ModelRuntime) -> None:
    """A removal, a reset or a snooze leaves a timer behind, which may not fall due for days."""

    def is_live(name: str, due: float) -> bool:
        if (entity := runtime.entities.get(name)) is None:
            return not name
        alarms, others = entity.alarm_state, (entity.throttled, entity.early, entity.waiting)
        return due in (entity.scheduled, alarms and alarms.scheduled, *(it.due for it in others if it))

    runtime.lane.timers.sweep(runtime.model, is_live)


def _reset(runtime: ModelRuntime, entity: Entity, command: Reset, at: float | None) -> None:
    estimator, key, clock = runtime.estimator, entity.timeline.key, entity.ts
    try:
        state = estimator.start(key - 1, beliefs := command.starting_beliefs(estimator.variables))
    except (ValueError, Conflict) as error:
        raise Rejected("bad_command", f"reset.beliefs: {error}") from None
    after = -math.inf if command.ts is None else math.nextafter(command.ts, -math.inf)
    runtime.alarms.drop(entity, "the entity was reset")
    entity.timeline, entity.started_from = Timeline.begin(key, state, after), beliefs or None
    entity.last_arrival_stamp, entity.clock, entity.revisions = -math.inf, Clock(), None
    entity.inputs, entity.error, entity.predicted = InputHealth(), "", 0.0
    for feed in (entity.feeds or {}).values():
        feed.since = -math.inf
    _confirm(runtime, entity, command, clock, at, Update(by_command=True))


def _accept(runtime: ModelRuntime, name: str, command: Accept, at: float | None) -> None:
    estimator = runtime.estimator
    try:
        estimator.require("accept")
    except Unsupported as error:
        raise Rejected("bad_command", f"accept: {error}") from None
    if (entity := runtime.entities.get(name)) is None or not entity.timeline.times:
        raise Rejected("bad_command", "accept: this entity has no readings")
    entity.timeline.replace_state(
        estimator.accept(entity.timeline.estimate.state, command.also), runtime.window
    )
    _confirm(runtime, entity, command, entity.ts, at, Update(set(estimator.inputs), by_command=True))


def _set_facts(runtime: ModelRuntime, entity: Entity, command: Facts, at: float | None) -> None:
    update = Update(set(command.facts), by_command=True)
    try:
        entity.timeline.pin(command.parsed(runtime.estimator), runtime.window, update)
    except ValueError as error:
        raise Rejected("bad_command", f"facts: {error}") from None
    except Conflict as error:
        raise Rejected("bad_command", f"these facts are impossible under the model: {error}") from None
    _confirm(runtime, entity, command, entity.ts, at, update)


def _snooze(runtime: ModelRuntime, name: str, command: Snooze, at: float | None) -> None:
    if command.rule not in (rules := runtime.alarms.rules):
        hint = suggest(command.rule, rules) if rules else "the model has no alarms"
        raise Rejected("bad_command", f"snooze.rule: unknown rule; {hint}")
    if (entity := runtime.entities.get(name)) is None:
        raise Rejected("bad_command", "snooze: no such entity is being tracked")
    runtime.keep(entity)
    runtime.alarms.snooze(entity, command.rule, command.seconds, at)
    runtime.refresher.republish(entity, at)


def _confirm(
    runtime: ModelRuntime, entity: Entity, command: Command, clock: float, at: float | None, update: Update
) -> None:
    """Publishes the belief that a command leaves. `clock` is the entity's before it."""
    entity.inherited &= not isinstance(command, Reset)
    runtime.keep(entity)
    runtime.idle.schedule(entity, at)
    if entity.timeline.times:
        runtime.output.publish_update(entity, update, at)
    else:
        ts = next(ts for ts in (command.ts, clock, at, 0.0) if ts is not None and ts > -math.inf)
        runtime.output.publish(entity, entity.timeline.estimate, ts, at, update, urgent=True)
