"""What happens to an entity while nothing arrives: its prediction moves, and it is missed, then forgotten.

All of it runs on arrival time, and none of it touches the entity's state or clock.
"""

import math
from typing import Any, Literal

from tracker.base.times import format_duration
from tracker.engine.ingest.monitoring.monitor import Monitor
from tracker.engine.messages import Event
from tracker.engine.output.events import EventFactory
from tracker.engine.state.entity import Entity
from tracker.engine.state.stepper import FilterState, ModelError, Stepper
from tracker.engine.state.timers import Timers, differ_noticeably
from tracker.estimators import Estimator


class IdleTimers:
    def __init__(
        self,
        model: str,
        estimator: Estimator[Any],
        stepper: Stepper,
        monitor: Monitor,
        publisher: EventFactory,
        timers: Timers,
    ) -> None:
        settings = estimator.config
        self._model = model
        self._estimator = estimator
        self._stepper = stepper
        self._monitor = monitor
        self._publisher = publisher
        self._timers = timers
        self._refresh = (estimator.temporal and settings.refresh) or math.inf
        self._stale_after = settings.stale_after or math.inf
        self._forget_after = settings.forget_after or math.inf
        self._soonest = min(self._refresh, self._stale_after, self._forget_after)
        self.stale_count = 0

    def heard(
        self, name: str, entity: Entity, at: float | None, *, alive: bool, moved: bool, out: list[Event]
    ) -> None:
        """Notes an accepted reading."""
        if moved or at is None:
            entity.predicted = 0.0
        elif entity.predicted:
            entity.predicted = max(entity.predicted, at - entity.anchor)
        if alive and entity.stale:
            entity.stale = False
            self.stale_count -= 1
            ts = entity.timeline.estimate.ts
            out.append(self._publisher.notice(name, entity, ts, "stale", "readings are back", active=False))
        if at is None:
            if not (alive or entity.stale):
                self._check_without_timers(name, entity, out)
            return
        if moved or entity.anchor == math.inf:
            entity.anchor = at
        else:
            self._expire(entity, at)
        entity.refresh_wait = self._refresh
        entity.refresh_at = at + self._refresh
        if not alive:
            self.mentioned(name, entity, at)
            return
        entity.seen = at
        if at + self._soonest < entity.scheduled or self._overdue_at(entity) < entity.scheduled:
            self._schedule(name, entity)

    def mentioned(self, name: str, entity: Entity, at: float | None) -> None:
        """Notes a message that is no sign of life. An entity that it created still has to expire."""
        if at is not None and entity.seen == math.inf:
            entity.seen = at
        self._schedule(name, entity)

    def adopt(self, name: str, entity: Entity) -> None:
        """Takes on a stored entity, whose model may have other settings by now."""
        self.stale_count += entity.stale
        entity.scheduled = math.inf
        if math.inf in (entity.refresh_at, self._refresh):
            entity.refresh_wait = self._refresh
            entity.refresh_at = entity.anchor + self._refresh
        self._schedule(name, entity)

    def make_stale(self, entity: Entity) -> None:
        self.stale_count += not entity.stale
        entity.stale = True

    def forget(self, entity: Entity) -> None:
        self.stale_count -= entity.stale

    def wake(
        self, name: str, entity: Entity, due: float, now: float, out: list[Event]
    ) -> Literal["same", "changed", "gone"]:
        """Does what fell due. The outcome depends on `now` only where whole intervals were slept through."""
        entity.scheduled = math.inf
        if self._due(entity) > due:
            self._schedule(name, entity)
            return "same"
        if self._forget_at(entity) <= now:
            return "gone"
        going_stale = self._stale_at(entity) <= due
        missing = self._expire(entity, due)
        if going_stale:
            self.make_stale(entity)
        if not entity.timeline.times:
            entity.refresh_at = math.inf if entity.refresh_at <= due else entity.refresh_at
        elif going_stale or missing or entity.refresh_at <= due:
            if now - due >= self._refresh:
                due += (now - due) // self._refresh * self._refresh
            self._predict(name, entity, due, out, always=going_stale or missing)
            if going_stale:
                out.append(self._stale_notice(name, entity, due - entity.seen))
        self._schedule(name, entity)
        return "changed"

    def republish(self, name: str, entity: Entity, at: float | None, out: list[Event]) -> None:
        """Brings the retained posterior up to date, even if its belief has not moved."""
        estimate = entity.timeline.estimate
        if not entity.timeline.times:
            self._publisher.posterior(name, entity, estimate, entity.now, out, at=at)
        elif at is None:
            self._publisher.posterior(name, entity, estimate, estimate.ts, out)
        else:
            self._predict(name, entity, at, out, always=True)
            self._schedule(name, entity)

    def project(self, entity: Entity, estimate: FilterState, ts: float) -> FilterState:
        """What would be shown at `ts` on the entity's clock, had nothing come after `estimate`."""
        if self._refresh == math.inf or ts <= estimate.ts:
            return estimate
        present, _, fault = self._stepper.advance(estimate, ts, (), entity.timeline.key)
        if fault and fault.error:
            raise ModelError(fault.error)
        return present

    def _expire(self, entity: Entity, now: float) -> bool:
        """Notes the inputs that are overdue at an arrival time. True if any is new."""
        missing = False
        while self._overdue_at(entity) <= now:
            missing |= self._monitor.expire(entity.inputs, entity.inputs.due)
        return missing

    def _check_without_timers(self, name: str, entity: Entity, out: list[Event]) -> None:
        """With no arrival times, as in a table, rows that have no values are the only silence."""
        ts = entity.timeline.estimate.ts
        last = max((record.ts for record in entity.inputs.records.values()), default=-math.inf)
        if math.inf > ts - last >= self._stale_after:
            self.make_stale(entity)
            out.append(self._stale_notice(name, entity, ts - last))

    def _stale_notice(self, name: str, entity: Entity, silence: float) -> Event:
        message = f"no reading for {format_duration(silence)}"
        return self._publisher.notice(
            name, entity, entity.timeline.estimate.ts, "stale", message, active=True
        )

    def _predict(self, name: str, entity: Entity, due: float, out: list[Event], *, always: bool) -> None:
        estimate = entity.timeline.estimate
        ahead = max(0.0, due - entity.anchor) if self._refresh < math.inf else 0.0
        shown, present = self._estimate(entity, entity.predicted), self._estimate(entity, ahead)
        summarise = self._estimator.summarise
        if always or differ_noticeably(
            summarise(shown.state)["beliefs"], summarise(present.state)["beliefs"]
        ):
            self._publisher.posterior(name, entity, present, estimate.ts, out, at=due, predicted=True)
            entity.predicted = ahead
            entity.refresh_wait = self._refresh
        else:
            # A settled belief is looked at ever more rarely, so a quiet fleet costs next to nothing.
            entity.refresh_wait *= 2
        ends = estimate.findings.expiry.values() if estimate.findings else ()
        until_expiry = min(
            (end - estimate.ts - ahead for end in ends if end > estimate.ts + ahead), default=math.inf
        )
        if until_expiry + self._refresh < entity.refresh_wait:
            entity.refresh_wait = until_expiry + self._refresh
        entity.refresh_at = due + entity.refresh_wait

    def _estimate(self, entity: Entity, ahead: float) -> FilterState:
        estimate = entity.timeline.estimate
        return self.project(entity, estimate, estimate.ts + ahead)

    def _due(self, entity: Entity) -> float:
        return min(
            entity.refresh_at, self._overdue_at(entity), self._stale_at(entity), self._forget_at(entity)
        )

    def _overdue_at(self, entity: Entity) -> float:
        """When an input may next be missed, with time for a batch to come. A stale entity misses them all."""
        if entity.stale or entity.inputs.due == math.inf:
            return math.inf
        return entity.anchor + (entity.inputs.due - entity.timeline.estimate.ts) + 1.5 * entity.clock.batching

    def _stale_at(self, entity: Entity) -> float:
        """Never while a device is known to be online, since it may report only changes."""
        if entity.stale or (entity.feeds and any(feed.online for feed in entity.feeds.values())):
            return math.inf
        return entity.seen + self._stale_after

    def _forget_at(self, entity: Entity) -> float:
        """Never while an alarm is raised, which silence must not clear."""
        return (
            math.inf if entity.alarm_state and entity.alarm_state.raised else entity.seen + self._forget_after
        )

    def _schedule(self, name: str, entity: Entity) -> None:
        self._timers.schedule(self._model, name, entity, self._due(entity))


class OutOfOrderIdleTimers(IdleTimers):
    """For a partition, where a message may come after one that arrived later, and must not undo it."""

    def heard(
        self, name: str, entity: Entity, at: float | None, *, alive: bool, moved: bool, out: list[Event]
    ) -> None:
        if at is not None and at < entity.seen < math.inf:
            at = entity.seen
        super().heard(name, entity, at, alive=alive, moved=moved, out=out)
