"""Publishes an entity's prediction while no readings come."""

import math
from dataclasses import dataclass

from tracker.engine.output.idle import IdleTimers
from tracker.engine.output.pipeline import PosteriorPipeline
from tracker.engine.output.throttle import differ_noticeably
from tracker.engine.state.entity import Entity


@dataclass(frozen=True, slots=True)
class Refresher:
    """Acts on the deadlines that one model's `IdleTimers` keep."""

    idle: IdleTimers
    output: PosteriorPipeline

    def wake(self, entity: Entity, due: float, now: float) -> None:
        """Does what fell due. The outcome depends on `now` only where whole intervals were slept through."""
        idle = self.idle
        going_stale = idle.stale_at(entity) <= due
        missing = idle.expire(entity, due)
        if going_stale:
            idle.set_stale(entity, True)
        if not entity.timeline.times:
            entity.refresh_at = math.inf if entity.refresh_at <= due else entity.refresh_at
            if going_stale and entity.inherited and entity.published:
                idle.announce_stale(entity, self.output.restate(entity)["ts"], due - entity.seen)
        elif going_stale or missing or entity.refresh_at <= due:
            if now - due >= idle.refresh:
                due += (now - due) // idle.refresh * idle.refresh
            self._predict(entity, due, always=going_stale or missing)
            if going_stale:
                idle.announce_stale(entity, entity.ts, due - entity.seen)
        idle.schedule(entity)

    def republish(self, entity: Entity, at: float | None) -> None:
        """Brings the retained posterior up to date, even if its belief has not moved."""
        started = bool(entity.timeline.times)
        if started and at is not None:
            self._predict(entity, at, always=True)
            self.idle.schedule(entity)
        elif entity.inherited and entity.published and not (started or entity.inputs.problems):
            self.output.restate(entity)  # Its own state is only the prior.
        else:
            ts = entity.ts if started else entity.now
            self.output.publish(entity, entity.timeline.estimate, ts, at, urgent=True)

    def _predict(self, entity: Entity, due: float, *, always: bool) -> None:
        refresh, stepper, estimate = self.idle.refresh, self.output.stepper, entity.timeline.estimate
        ahead = entity.idle_for(due) if refresh < math.inf else 0.0
        shown, present = (entity.predict(stepper, each) for each in (entity.predicted, ahead))
        builder = self.output.builder
        # A revision moves with the inputs' ages, even where the model's own belief has settled.
        beliefs = (
            builder.beliefs(each) if builder.learns else builder.raw_summary(each.state)["beliefs"]
            for each in (shown, present)
        )
        if always or differ_noticeably(*beliefs):
            self.output.publish(entity, present, estimate.ts, due, predicted=True)
            entity.predicted, wait = ahead, refresh
        else:
            # A settled belief is looked at ever more rarely, so quiet entities cost next to nothing.
            wait = 2 * entity.refresh_wait
        ends = estimate.held.expiry.values()
        expiries = [end - estimate.ts - ahead + refresh for end in ends if end > estimate.ts + ahead]
        entity.refresh_wait = min([wait, *expiries])
        entity.refresh_at = due + entity.refresh_wait
