"""A bounded sample of labelled cases: all recent ones, fewer old ones, and rare outcomes for longest."""

from typing import Any

import msgspec
import numpy as np

from tracker.numerics.types import Floats


class LabelledCases(msgspec.Struct):
    """Arrays with a row for each case, in the order that their labels came."""

    numbers: Any
    """(cases, width), as in `FeatureRow`."""
    words: list[bytes]
    own: Any
    """The model's own beliefs, encoded."""
    truth: Any
    entity: Any
    """A hash of its id."""

    def __len__(self) -> int:
        return len(self.words)

    def take(self, chosen: Any) -> "LabelledCases":
        """Those that a mask chooses."""
        words = [self.words[row] for row in np.flatnonzero(chosen)]
        return LabelledCases(
            self.numbers[chosen], words, self.own[chosen], self.truth[chosen], self.entity[chosen]
        )

    def __add__(self, later: "LabelledCases") -> "LabelledCases":
        numbers, own, truth, entity = (
            np.concatenate((getattr(self, name), getattr(later, name)))
            for name in ("numbers", "own", "truth", "entity")
        )
        return LabelledCases(numbers, self.words + later.words, own, truth, entity)


class CaseStore(msgspec.Struct):
    """A case stays with a chance inversely proportional to the number of later ones with its outcome.

    Weighing it by the inverse of that chance keeps sums unbiased (priority sampling: Duffield, Lund and
    Thorup 2007), so that a model learnt from the sample has the right base rate.
    """

    count: int = 0
    """Of all the cases that it was given."""
    cases: LabelledCases | None = None
    totals: dict[int, int] = {}
    """By outcome."""
    notes: Any = None
    """(cases, 5): its number, its outcome, its number within that outcome, its random draw, its chance."""

    def add(self, cases: LabelledCases, outcomes: list[int], capacity: int) -> None:
        draws = np.random.default_rng(self.count).random(len(cases)).tolist()
        notes = []
        for outcome, draw in zip(outcomes, draws, strict=True):
            self.count += 1
            self.totals[outcome] = self.totals.get(outcome, 0) + 1
            notes.append([self.count, outcome, self.totals[outcome], 1 - draw, 1.0])
        if self.cases is None:
            self.cases, self.notes = cases, np.array(notes)
        else:
            self.cases, self.notes = self.cases + cases, np.concatenate((self.notes, notes))
        if len(self.cases) > capacity:
            _, outcome, number, draw, chance = self.notes.T
            totals = np.array([self.totals.get(each, 0) for each in range(max(self.totals) + 1)])
            ages = totals[outcome.astype(np.intp)] - number + 1
            bar = np.sort(ages * draw)[capacity * 7 // 8]
            chance[:] = np.minimum(chance, bar / ages)
            kept = ages * draw < bar
            self.cases, self.notes = self.cases.take(kept), self.notes[kept]

    def recent(self, span: int) -> tuple[LabelledCases, Floats, Floats]:
        """Those among the last `span` labels, their weights, which fall to 0 with age, and their numbers."""
        assert self.cases is not None
        ages = self.count - self.notes[:, 0]
        chosen = ages < span
        weights = (1 - ages[chosen] / span) / self.notes[chosen, 4]
        return self.cases.take(chosen), weights, self.notes[chosen, 0]
