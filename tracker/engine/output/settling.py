"""Decides when an entity rewinds: at once for each late message, or once for many.

A long rewind runs up a debt, which arrival time and further readings pay off. Past an allowance, messages are
filed and no posterior is made until the debt is paid or a timer ends the wait. So a backlog in any order
costs time in proportion to its length. Invariants:
- Only sizes and arrival times decide, so a replay settles at the same points.
- Nothing is published from an entity that waits. Whatever would read its belief calls `settle` first, and its
  wait ends no later than any of its other timers.
"""

import math
from dataclasses import dataclass
from operator import itemgetter

from tracker.engine.alarms.evaluator import Alarms
from tracker.engine.ingest.budget import WorkBudget
from tracker.engine.ingest.readings import Placed
from tracker.engine.output.idle import IdleTimers
from tracker.engine.output.pipeline import PosteriorPipeline
from tracker.engine.state.entity import Entity
from tracker.engine.state.rewinds import Rewinds, Waiting
from tracker.engine.state.timeline import Passing, Update
from tracker.engine.state.timers import AddTimer
from tracker.engine.state.window import Window

SHORT = 100
"""The readings that a rewind may repeat for free."""
ALLOWANCE = 0.1
"""The seconds of debt up to which even a long rewind is done at once."""
SHARE_OF_TIME, STEPS_A_READING = 0.05, 16
"""What pays the debt: this share of arrival time, and for each new reading the work of so many steps."""
LONGEST_WAIT = 1.0
"""Seconds, unless the last rewind took over half as long."""


@dataclass(frozen=True, slots=True)
class Settler:
    """Brings one model's entities up to date with the readings that their timelines have filed."""

    window: Window
    budget: WorkBudget
    alarms: Alarms
    idle: IdleTimers
    output: PosteriorPipeline
    add_timer: AddTimer

    def rewind_or_wait(
        self,
        entity: Entity,
        accepted: Placed,
        update: Update,
        passing: Passing | None,
        clock: float,
        at: float | None,
    ) -> None:
        """Rewinds for a message's readings, or leaves the entity waiting. `clock` is its own before them."""
        timeline, rewinds = entity.timeline, entity.rewinds
        if rewinds:
            self._pay(rewinds, len(accepted), at)
            owing = rewinds.debt > ALLOWANCE and not rewinds.waiting and entity.ts == clock
            if owing and timeline.would_repeat_over(SHORT):
                rewinds.waiting = Waiting(clock)
            if rewinds.waiting:
                timeline.run_ahead([ts for ts, _ in accepted], self.window)
                return
        self._rewind(entity, update, passing, len(accepted), at)

    def hold(
        self, entity: Entity, accepted: Placed, update: Update, at: float | None, *, moved: bool
    ) -> None:
        """Keeps what a message leaves for a waiting entity's next posterior, and makes that if it is time."""
        rewinds, waiting = entity.rewinds, entity.waiting
        assert rewinds and waiting
        waiting.inputs = sorted(update.inputs.union(waiting.inputs))
        waiting.unusable |= update.unusable
        if entity.awaits_readings:
            waiting.readings += accepted
        excess, due = rewinds.debt - ALLOWANCE, self._next_timer(entity)
        if at is not None:
            due = min(due, at + min(excess / SHARE_OF_TIME, max(LONGEST_WAIT, 2 * excess)))
        # With no arrival time there is no timer, so a reading about the present cannot be kept waiting.
        if excess <= 0 or (moved and at is None):
            self.settle(entity, at)
        elif due < waiting.due:
            waiting.due = due
            self.add_timer(entity.name, due)

    def settle(self, entity: Entity, at: float | None) -> bool:
        """Rewinds once for all that waits, and publishes the posterior. False if nothing does."""
        if not ((rewinds := entity.rewinds) and (waiting := rewinds.waiting)):
            return False
        rewinds.waiting, clock = None, entity.ts
        if at is not None:  # Another timer may have been overdue before the last message came.
            at = max(at, rewinds.at)
        update = Update(set(waiting.inputs), unusable=waiting.unusable)
        self._pay(rewinds, 0, at)
        self._rewind(entity, update, self.alarms.passing(entity, update, waiting.since), 0, at)
        update.inputs.difference_update(*(fault.inputs for fault in update.conflicts.values()))
        if entity.ts != clock:  # Its newest reading was moved back by a correction.
            self.idle.heard(entity, at, alive=False, moved=True)
        if entity.awaits_readings:
            self.output.recorder.score_forecasts(entity, sorted(waiting.readings, key=itemgetter(0)), at)
        self.output.publish_update(entity, update, at)
        return True

    def adopt(self, entity: Entity) -> None:
        """Takes on a stored entity, whose other timers may fall earlier by now."""
        if waiting := entity.waiting:
            waiting.due = min(waiting.due, self._next_timer(entity))
            if waiting.due < math.inf:
                self.add_timer(entity.name, waiting.due)

    def _rewind(
        self, entity: Entity, update: Update, passing: Passing | None, new: int, at: float | None
    ) -> None:
        repeated, rewinds = entity.timeline.settle(self.window, update, passing) - new, entity.rewinds
        if repeated > SHORT:
            rewinds = entity.rewinds = rewinds or Rewinds(at=-math.inf if at is None else at)
            rewinds.debt = min(rewinds.debt, ALLOWANCE) + repeated * self.budget.step_seconds
        elif rewinds and not rewinds.debt:
            entity.rewinds = None

    def _pay(self, rewinds: Rewinds, readings: int, at: float | None) -> None:
        paid = readings * STEPS_A_READING * self.budget.step_seconds
        if at is not None and at > rewinds.at:
            paid, rewinds.at = paid + SHARE_OF_TIME * (at - rewinds.at), at
        rewinds.debt = max(0.0, rewinds.debt - paid)

    def _next_timer(self, entity: Entity) -> float:
        alarms = self.alarms.due(entity, entity.alarm_state) if entity.alarm_state else math.inf
        return min(
            self.idle.due(entity),
            alarms,
            *(it.due for it in (entity.throttled, entity.early) if it),
            math.inf,
        )
