"""Limits on products, such as readings times particles, where each factor alone is within its own."""

from functools import cached_property

from tracker.config.limits import Limits
from tracker.engine.messages import Rejected
from tracker.engine.output.passages import passage_bytes
from tracker.engine.partition.ownership import Partition
from tracker.engine.state.window import Window

SECONDS_A_STEP, SECONDS_A_BYTE = 1e-5, 2e-9


class WorkBudget:
    """Goes by the size of a model's state, and not by the clock, so that a replay refuses the same."""

    def __init__(self, limits: Limits, partition: Partition | None, window: Window) -> None:
        self._estimator, self._limits, self._window = window.stepper.estimator, limits, window
        self._partition = partition or Partition(0, 1)
        self.most_ids = self._partition.room(self._estimator.config.max_entities)
        """Entities, and apart from them devices."""

    @cached_property
    def step_bytes(self) -> int:
        """What one step of the model works through."""
        return self._window.state_bytes + self._estimator.scratch_bytes()

    @cached_property
    def step_seconds(self) -> float:
        """Roughly what one takes on a present-day core."""
        return SECONDS_A_STEP + SECONDS_A_BYTE * self.step_bytes

    @cached_property
    def _passage_bytes(self) -> int:
        return passage_bytes(self._estimator)

    def afford_steps(self, steps: int, posteriors: int | None = None) -> None:
        """By default they lead to one posterior, but alarm rules see the belief after each."""
        posteriors = posteriors or (steps if self._estimator.config.alarms else 1)
        each, passages = self.step_bytes, posteriors * self._passage_bytes
        if steps * each + passages > (most := self._limits.work_bytes):
            events = f", and {passages:,} for events with 'within'," if passages else ""
            raise Rejected(
                "limit",
                f"{steps:,} steps of {each:,} bytes each{events} pass limits.work_bytes, "
                f"{most:,}; one message may take {most * steps // (steps * each + passages):,}",
            )

    def afford_query(self, steps: int, posteriors: int = 1) -> None:
        if steps > (most := self._limits.query_steps):
            raise Rejected(
                "limit",
                f"this takes {steps:,} steps of the model, and limits.query_steps is {most:,}; "
                "raise that, or lower the model's `window` or its inputs' `lateness`",
            )
        self.afford_steps(steps, posteriors)

    def afford_ranking(self) -> None:
        if self._ranking_bytes > (most := self._limits.work_bytes):
            raise Rejected(
                "limit",
                f"ranking what to measure next takes {self._ranking_bytes:,} bytes of work, and "
                f"limits.work_bytes is {most:,}; raise that, or give the model fewer inputs or beliefs",
            )

    @cached_property
    def _ranking_bytes(self) -> int:
        return self._estimator.ranking_bytes()

    def afford_entities(self, count: int) -> None:
        part = "this partition's share of " if self._partition.count > 1 else ""
        if count > self.most_ids:
            most = self._estimator.config.max_entities
            raise Rejected("limit", f"the model has {part}its max_entities of {most:,}")
        each = (1 + self._window.checkpoints) * self._window.state_bytes
        if count > self._partition.room((most := self._limits.memory_bytes) // each):
            raise Rejected(
                "limit",
                f"{count:,} entities of up to {each:,} bytes each would pass {part}limits.memory_bytes, "
                f"{most:,}",
            )
