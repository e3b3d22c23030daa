"""When an entity that gets no readings is next refreshed, misses an input, goes stale or is forgotten.

All of it runs on arrival time, and none of it touches the entity's state or clock.
"""

import math
from typing import Any

from tracker.base.times import format_duration
from tracker.engine.ingest.monitoring.monitor import Monitor
from tracker.engine.output.events import EventWriter
from tracker.engine.state.entity import Entity
from tracker.engine.state.timers import AddTimer
from tracker.estimators import Estimator


class IdleTimers:
    """One model's deadlines. In a partition a message may come `out_of_order`, and must undo no later one."""

    def __init__(
        self,
        estimator: Estimator[Any],
        monitor: Monitor,
        events: EventWriter,
        add_timer: AddTimer,
        out_of_order: bool,
    ) -> None:
        settings = estimator.config
        self._monitor, self._events, self._add_timer = monitor, events, add_timer
        self._out_of_order = out_of_order
        self.refresh = (estimator.temporal and settings.refresh) or math.inf
        self._stale_after = settings.stale_after or math.inf
        self._forget_after = settings.forget_after or math.inf
        self._soonest = min(self.refresh, self._stale_after, self._forget_after)
        self.stale_count = 0

    def heard(
        self, entity: Entity, at: float | None, *, alive: bool, moved: bool, waited: bool = False
    ) -> None:
        """Notes an accepted reading, which may be a sign of life, and may have moved the entity's clock.

        If it `waited` out an outage, its arrival shows no silence.
        """
        if self._out_of_order and at is not None and at < entity.seen < math.inf:
            at = entity.seen
        if moved or at is None:
            entity.predicted = 0.0
        elif entity.predicted and not waited:
            entity.predicted = max(entity.predicted, entity.idle_for(at))
        if alive and entity.stale:
            self.set_stale(entity, False)
            self._events.notice(entity, entity.ts, "stale", "readings are back", active=False)
        if at is None:
            if not (alive or entity.stale):
                self._check_without_timers(entity)
            return
        if moved or entity.anchor == math.inf:
            entity.anchor = at
        elif not waited:
            self.expire(entity, at)
        entity.refresh_wait, entity.refresh_at = self.refresh, at + self.refresh
        if not alive:
            self.schedule(entity, at)
            return
        entity.seen = at
        if at + self._soonest < entity.scheduled or self._overdue_at(entity) < entity.scheduled:
            self.schedule(entity)

    def schedule(self, entity: Entity, at: float | None = None) -> None:
        """Sets the entity's timer. With `at`, a message that is no sign of life starts it if none has."""
        if at is not None and entity.seen == math.inf:
            entity.seen = at
        if (due := self.due(entity)) < entity.scheduled:
            entity.scheduled = due
            self._add_timer(entity.name, due)

    def adopt(self, entity: Entity) -> None:
        """Takes on a stored entity, whose model may have other settings by now."""
        self.stale_count += entity.stale
        entity.scheduled = math.inf
        if math.inf in (entity.refresh_at, self.refresh):
            entity.refresh_wait, entity.refresh_at = self.refresh, entity.anchor + self.refresh
        self.schedule(entity)

    def set_stale(self, entity: Entity, stale: bool) -> None:
        self.stale_count += stale - entity.stale
        entity.stale = stale

    def announce_stale(self, entity: Entity, ts: float, seconds: float) -> None:
        message = f"no reading for {format_duration(seconds)}"
        self._events.notice(entity, ts, "stale", message, active=True)

    def expire(self, entity: Entity, now: float) -> bool:
        """Notes the inputs that are overdue at an arrival time. True if any is new."""
        missing = False
        while self._overdue_at(entity) <= now:
            missing |= self._monitor.expire(entity.inputs, entity.inputs.due)
        return missing

    def due(self, entity: Entity) -> float:
        return min(entity.refresh_at, self._overdue_at(entity), self.stale_at(entity), self.forget_at(entity))

    def stale_at(self, entity: Entity) -> float:
        """Never while a device is known to be online, since it may report only changes."""
        return math.inf if entity.stale or entity.online else entity.seen + self._stale_after

    def forget_at(self, entity: Entity) -> float:
        """Never while an alarm is raised, which a lack of readings must not clear."""
        raised = entity.alarm_state and entity.alarm_state.raised
        return math.inf if raised else entity.seen + self._forget_after

    def _overdue_at(self, entity: Entity) -> float:
        """When an input may next be missed, with time for a batch to come. A stale entity misses them all."""
        if entity.stale or entity.inputs.due == math.inf:
            return math.inf
        return entity.arrival_of(entity.inputs.due) + 1.5 * entity.clock.batching

    def _check_without_timers(self, entity: Entity) -> None:
        """With no arrival times, as in a table, only rows that have no values make an entity stale."""
        last = max((record.ts for record in entity.inputs.records.values()), default=-math.inf)
        if math.inf > entity.ts - last >= self._stale_after:
            self.set_stale(entity, True)
            self.announce_stale(entity, entity.ts, entity.ts - last)
