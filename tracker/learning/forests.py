"""Chooses and grows a learned sensor's trees, by their loss on groups of rows that were left out.

The trees also see rows in which some sensors are missing, and rows in which one reads as at another time. So
they learn what to believe with any of the inputs, and that one sensor against all the others may be wrong.
"""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tracker.learning.boosting import Binning, Growth, Loss, boost
from tracker.learning.labelled import Labelled
from tracker.learning.stacking import Blend, Member, Standardised, blend
from tracker.learning.window_features import FeatureRows
from tracker.models.trees import CompleteTree, Line
from tracker.numerics.parallel import most_threads
from tracker.numerics.types import Floats, Indices

FOLDS = 5
_ROUNDS = 360
_MOST_CELLS, _MOST_ROWS = 9_000_000, 60_000
_WITH_GAPS, _WITH_A_FAULT = 0.12, 0.05
"""Rows that are added, as shares of the real ones."""
_BUDGET = 40.0
"""Roughly the seconds of one core after which no further design is tried. It is reckoned, and not timed."""


@dataclass(frozen=True)
class Design:
    """Some of the features, and each fold's trees and then lines over them."""

    columns: Indices
    growth: Growth
    members: dict[int, list[Member]]
    blend: Blend


class Training:
    """A sample of the labelled rows, and after them the rows that are made from those."""

    def __init__(
        self,
        data: Labelled,
        rows: FeatureRows,
        truth: Floats,
        known: Indices,
        folds: Indices,
        random: np.random.Generator,
    ) -> None:
        self._classes, self._candidates = len(data.states), rows.candidates
        self._seed = int(random.integers(2**31))
        self._outputs = self._classes if self._classes > 2 else 1
        room = min(_MOST_ROWS, _MOST_CELLS // len(rows.candidates)) // max(1, self._outputs // 2)
        chosen, self._counts = _sample(truth[known] * bool(self._classes), room, random)
        self.real = real = rows.features(known[chosen])
        origins, made = _made_up(real, rows, random)
        # A row with no reading for each state, so that no fold is without one.
        blanks = np.tile(rows.unread, (self._classes, 1))
        self._rows = np.vstack([real, made, blanks])
        origins = known[chosen][np.append(np.arange(len(real)), origins)]
        self._truth = np.append(truth[origins], np.arange(self._classes)).astype(np.float64)
        self._folds = np.append(folds[origins], np.full(self._classes, -1))
        self._binning = Binning(real)
        self._codes, self._standardised = self._binning.codes(self._rows), Standardised(self._rows)
        changes = np.count_nonzero(np.diff(truth[known]) if self._classes else np.diff(data.groups[known]))
        penalty = float(np.clip(len(real) / (1 + changes + data.entities.max()), 1.0, 1000.0))
        self._penalties = [penalty] if self._classes else [penalty, penalty / 1000]
        """The lines'. It grows with the rows that repeat one case, but a number may follow a line exactly."""

    def _growth(self, fine: bool) -> Growth:
        """Coarse trees suit noisy labels. `fine` ones can follow a label that the inputs determine."""
        many = self._classes > 2
        leaf = max(3 if fine else 5, len(self.real) // (1500 if fine else 300 if many else 100))
        share = float(np.clip((40 if fine else 20) / len(self._candidates), 0.1, 0.6))
        rounds = _ROUNDS * 5 // 18 if many else _ROUNDS
        rate = min(0.3, (10 if many else 16) * (1.5 if fine else 1) / rounds)
        return Growth(
            rounds,
            rate,
            6 if fine else 4,
            leaf,
            share,
            len(self.real) / 1200 / self._outputs / (1 + 4 * fine),
        )

    def choose(self, progress: Callable[[str], None]) -> Design:
        """Tries all the features, and as time allows fewer, then finer trees. Ties go to the simpler."""
        coarse, fine, spent = self._growth(False), self._growth(True), 0.0

        def affords(columns: Indices, growth: Growth) -> bool:
            nonlocal spent
            trees = FOLDS * growth.rounds * self._outputs
            spent += trees * growth.depth * (3e-4 + 3e-10 * len(self._rows) * len(columns))
            return spent <= _BUDGET

        best: Design | None = None
        for name, columns in self._subsets():
            if affords(columns, coarse) or best is None:
                design = self._validate(columns, coarse, f"Trees on {name}", progress)
                best = best if best and best.blend.beats(design.blend) else design
        assert best is not None
        if best.growth.rounds > coarse.rounds / 2 and affords(best.columns, fine):
            design = self._validate(best.columns, fine, "Finer trees", progress)
            best = design if design.blend.beats(best.blend) else best
        return best

    def _subsets(self) -> Iterator[tuple[str, Indices]]:
        size = len(self._candidates) + 1
        for words, kept in (
            ("", [True for _ in self._candidates]),
            (", with no clock", [not each.is_clock for each in self._candidates]),
            (", with no windows", [each.rank <= 1 and not each.is_clock for each in self._candidates]),
        ):
            if sum(kept) < size:
                size = sum(kept)
                yield f"{size} features{words}", np.flatnonzero(kept)

    def _validate(
        self, columns: Indices, growth: Growth, name: str, progress: Callable[[str], None]
    ) -> Design:
        real = len(self.real)
        stages = [round(share * growth.rounds) for share in (0.1, 0.25, 0.5, 0.75, 1.0)]
        outputs, members = np.empty((len(stages) + len(self._penalties), real, self._outputs)), {}
        folds = np.unique(self._folds[:real]).tolist()
        progress(f"{name}: growing {len(folds)} folds")
        grown = _side_by_side(lambda fold: self._trees(columns, fold, growth), folds)
        for number, (fold, trees) in enumerate(zip(folds, grown, strict=True), 1):
            progress(f"{name}: fold {number} of {len(folds)} is done")
            members[fold] = [trees, *self._lines(columns, fold)]
            own = np.flatnonzero(self._folds[:real] == fold)
            ends = [self._outputs * stage for stage in (0, *stages)]
            parts = [
                Member(0 * trees.base, trees.trees[a:b]).predict(self.real[own]) for a, b in pairwise(ends)
            ]
            outputs[: len(stages), own] = trees.base + np.cumsum(parts, axis=0)
            outputs[len(stages) :, own] = [line.predict(self.real[own]) for line in members[fold][1:]]
        prior = np.mean([own[0].base for own in members.values()], axis=0)
        blends = [
            blend(
                outputs[[stage, *range(len(stages), len(outputs))]],
                self._truth[:real],
                self._counts,
                prior,
                self._classes,
            )
            for stage in range(len(stages))
        ]
        lowest = min(each.loss for each in blends)
        stage = next(place for place, each in enumerate(blends) if each.loss <= 1.001 * lowest)
        return Design(columns, replace(growth, rounds=stages[stage]), members, blends[stage])

    def _boost(self, rows: Indices, columns: Indices, truth: Floats, loss: Loss, growth: Growth) -> Member:
        base, rounds = boost(self._codes[rows], columns, truth, self._binning, loss, growth, self._seed)
        return Member(np.array(base), [tree for trees in rounds for tree in trees])

    def _trees(self, columns: Indices, fold: int | None, growth: Growth) -> Member:
        rows = np.flatnonzero(self._folds != fold)
        loss: Loss = "log_loss" if self._classes else "squared_error"
        return self._boost(rows, columns, self._truth[rows], loss, growth)

    def _lines(self, columns: Indices, fold: int | None) -> list[Member]:
        rows, fit = np.flatnonzero(self._folds != fold), self._standardised.fit
        return [fit(rows, columns, self._truth[rows], self._classes, each) for each in self._penalties]

    def member(self, design: Design, fold: int | None) -> Member:
        """The blend that was fitted without a fold, or to all the rows."""
        if fold is None:
            trees, lines = self._trees(design.columns, None, design.growth), self._lines(design.columns, None)
        else:
            trees, *lines = design.members[fold]
        return design.blend.of(
            [replace(trees, trees=trees.trees[: design.growth.rounds * self._outputs]), *lines]
        )

    def with_spreads(self, design: Design, members: list[Member]) -> list[Member]:
        """Adds trees for the logarithm of each one's sd, from the errors on rows that were left out."""
        errors = np.empty(len(self._rows))
        for fold, member in zip(design.members, members, strict=False):
            own = self._folds == fold
            errors[own] = np.abs(member.predict(self._rows[own])[:, 0] - self._truth[own])
        errors = np.sqrt(np.pi / 2) * errors + 0.05 * np.median(errors) + 1e-9 * (1e-9 + np.ptp(self._truth))
        growth = Growth(60, 0.08, 3, max(20, len(self.real) // 75), design.growth.feature_share)
        wider = []
        for left_out, member in zip((*design.members, None), members, strict=True):
            rows = np.flatnonzero(self._folds != left_out)
            spread = self._boost(rows, design.columns, errors[rows], "gamma", growth)
            trees = [CompleteTree(1, each.features, each.thresholds, each.leaves) for each in spread.trees]
            lines = [Line(s.feature, s.low, s.high, s.centre, [*s.slopes, 0.0]) for s in member.lines]
            wider.append(Member(np.append(member.base, spread.base), [*member.trees, *trees], lines))
        return wider


def _side_by_side(grow: Callable[[int], Member], folds: list[int]) -> Iterator[Member]:
    pool = ThreadPoolExecutor(most_threads())
    try:
        # scikit-learn saves and restores the warning filters, and warns when threads have mixed them up.
        with warnings.catch_warnings(record=True):
            yield from pool.map(grow, folds)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _sample(classes: Floats, room: int, random: np.random.Generator) -> tuple[Indices, Floats]:
    """Up to `room` ascending rows, of which rare states keep all of theirs; and how many each stands for."""
    _, which, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    counts = np.zeros(len(classes))
    for left, state in zip(range(len(sizes), 0, -1), np.argsort(sizes), strict=True):
        rows = random.permutation(np.flatnonzero(which == state))[: max(1, room // left)]
        counts[rows], room = sizes[state] / len(rows), room - len(rows)
    return np.flatnonzero(counts), counts[counts > 0]


def _made_up(real: Floats, rows: FeatureRows, random: np.random.Generator) -> tuple[Indices, Floats]:
    """The rows that each was made from; and rows with sensors missing, and then with one that is wrong."""
    count = len(rows.sources)
    gaps, faults = (round(share * len(real)) * (count > 1) for share in (_WITH_GAPS, _WITH_A_FAULT))
    origins = random.integers(len(real), size=gaps + faults)
    made, others = real[origins], real[random.integers(len(real), size=faults)]
    # Half of the first kind lose one sensor, and the rest any share of them.
    lost, one = random.random(gaps) * (random.random(gaps) < 0.5), random.integers(count, size=gaps + faults)
    for place, source in enumerate(rows.sources):
        columns = rows.columns(source.name)
        missing = np.flatnonzero((random.random(gaps) < lost) | (one[:gaps] == place))
        wrong = np.flatnonzero(one[gaps:] == place)
        made[np.ix_(missing, columns)] = rows.unread[columns]
        made[np.ix_(gaps + wrong, columns)] = others[np.ix_(wrong, columns)]
    return origins, made
