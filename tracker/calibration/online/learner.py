"""One variable's live revision, and the challengers that are scored beside it.

A shift calls for forgetting, and a rare event for a long memory. So there is a challenger for each of several
spans of labels, and the trials show which suits the stream. Invariants:
- A challenger never changes. It is scored on no label that it learnt from, nor on one that only follows
  those of the same entity: the posterior must have been issued after the challenger was frozen.
- Everything depends on the labels and their order alone.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracker.calibration.drift_blocks import Blocks
from tracker.calibration.online.cases import CaseStore, LabelledCases
from tracker.calibration.online.features import FeatureRow
from tracker.calibration.online.responses import OfStates, Response
from tracker.calibration.online.revision import LearntRevision
from tracker.calibration.online.trial import LabelOutcome, Trial
from tracker.numerics.types import Floats

SPANS = (512, 2048, 8192, 32768, 131072)
"""How many labels each challenger learns from."""
FALSE_TAKEOVERS = 0.05
"""For each span, and shared among all its trials between two takeovers."""
_WITHDRAWAL = math.log(20)
_MISSES, _WIDENING_RATE = 0.125, 0.025
"""A little over one in ten, so that chance alone widens little."""
_MOST_CASES, _FEWEST_CASES, _CELLS = 4096, 512, 2**20

Train = Callable[[LabelledCases, Floats, Floats], LearntRevision]
"""Takes what `CaseStore.recent` gives."""


class Lesson(NamedTuple):
    """A label, and what was known at its posterior."""

    entity: str
    row: FeatureRow
    own: list[float]
    base: list[float]
    """What would be published with no revision: the model's own belief, or that recalibrated."""
    truth: float
    generation: int
    """The learner's, when the posterior was issued."""


class Challenger(msgspec.Struct):
    """A revision on trial."""

    revision: LearntRevision
    generation: int
    learnt_from: int
    entities: Any
    """The hashes of those that it learnt from."""
    trial: Trial = msgspec.field(default_factory=Trial)
    """Against the live beliefs."""

    def unseen(self, cases: LabelledCases, generations: Any) -> Any:
        return (generations >= self.generation) | ~np.isin(cases.entity, self.entities)


class Learner(msgspec.Struct):
    """In a partition that keeps no scores, it holds only the first three fields."""

    live: LearntRevision | None = None
    generation: int = 0
    """How many challengers have been frozen."""
    widening: float = 1.0
    """Of the live revision's intervals, while they miss too often. A successor takes longer to prove.

    Trials leave it out, or it would shield a revision that has gone bad.
    """
    store: CaseStore = msgspec.field(default_factory=CaseStore)
    challengers: dict[int, Challenger] = {}
    attempts: dict[int, int] = {}
    """By span: the trials that have begun since the last takeover."""
    takeovers: int = 0
    record: Trial = msgspec.field(default_factory=Trial)
    """The live revision against the base, since it took over."""
    comeback: Trial = msgspec.field(default_factory=Trial)
    """The base against the live revision. As in a CUSUM test, it starts again whenever it falls behind."""
    runs: Blocks = msgspec.field(default_factory=Blocks)
    usual_error: float | None = None
    """None for a variable with states."""

    @property
    def _of_states(self) -> bool:
        return self.usual_error is None

    @property
    def run(self) -> float:
        """1 / (1 − ρ), for the correlation ρ of an entity's consecutive labels."""
        run = max(1.0, self.runs.expected_changes / (self.runs.changes + 1))
        # Normal errors with that correlation change sign with the chance acos(ρ) / π.
        return run if self._of_states else 0.5 / math.sin(math.pi / (4 * run)) ** 2

    def learn(self, response: Response, lessons: Sequence[Lesson], train: Train) -> bool:
        """Scores a batch, then keeps it. True if the live revision changed."""
        cases = LabelledCases(
            np.array([it.row.numbers for it in lessons]),
            [it.row.words.tobytes() for it in lessons],
            np.array([it.own for it in lessons]),
            np.array([it.truth for it in lessons], float),
            np.array([zlib.crc32(it.entity.encode(errors="replace")) for it in lessons], np.uint32),
        )
        states = cases.truth.astype(np.intp).tolist() if isinstance(response, OfStates) else []
        capacity = _CELLS // ((cases.numbers.shape[1] + 32) * response.effects)
        self.store.add(cases, states or [0] * len(cases), min(max(capacity, _FEWEST_CASES), _MOST_CASES))
        self._score(response, lessons, cases, self._outcomes(lessons, cases, states))
        changed = self._decide()
        self._renew(train)
        return changed

    def report(self, response: Response) -> dict[str, Any]:
        return {
            "count": self.store.count,
            "takeovers": self.takeovers,
            "score": response.score,
            "live": self.live
            and {"revision": self.live.id, "widening": self.widening, **self.record.report("base", self.run)},
            "challengers": [
                {
                    "revision": it.revision.id,
                    "learnt_from": it.learnt_from,
                    **it.trial.report("live", self.run),
                    "progress": max(0.0, self._evidence(it.trial) / self._needed(span)),
                }
                for span, it in sorted(self.challengers.items())
            ],
        }

    def _outcomes(
        self, lessons: Sequence[Lesson], cases: LabelledCases, states: list[int]
    ) -> list[LabelOutcome]:
        """The states, or for a number whether the model's error was above its usual one."""
        if states:
            common = 1 - sum((total / self.store.count) ** 2 for total in self.store.totals.values())
            chances = np.maximum(common, 1 - (cases.own**2).sum(axis=1)).tolist()
        else:
            errors = cases.truth - cases.own[:, 0]
            share = len(cases) / min(self.store.count, SPANS[0])
            self.usual_error = (1 - share) * (self.usual_error or 0.0) + share * float(np.median(errors))
            states, chances = (errors > self.usual_error).tolist(), [0.5] * len(cases)
        outcomes = [
            LabelOutcome(it.entity, *rest) for it, *rest in zip(lessons, states, chances, strict=True)
        ]
        for entity, outcome, chance in outcomes:
            self.runs.add(entity, 0.0, outcome, chance)
        return outcomes

    def _score(
        self,
        response: Response,
        lessons: Sequence[Lesson],
        cases: LabelledCases,
        outcomes: list[LabelOutcome],
    ) -> None:
        def compare(trial: Trial, new: Floats, old: Floats, chosen: Any) -> None:
            new, old, truth = new[chosen], old[chosen], cases.truth[chosen]
            losses = response.loss(new, truth), response.loss(old, truth)
            trial.add([outcomes[i] for i in np.flatnonzero(chosen)], response.gain(new, old, truth), *losses)

        live = base = np.array([it.base for it in lessons])
        generations, every = np.array([it.generation for it in lessons]), np.ones(len(cases), bool)
        if self.live:
            live = self.live.revise(response, cases.numbers, cases.words, cases.own)
            published = response.widened(live, self.widening)
            excess = response.misses(published, cases.truth) - _MISSES * len(cases)
            self.widening = min(max(self.widening * math.exp(_WIDENING_RATE * excess), 1.0), 1e6)
            compare(self.record, published, base, every)
            compare(self.comeback, base, live, every)
        for it in self.challengers.values():
            if (unseen := it.unseen(cases, generations)).any():
                compare(
                    it.trial,
                    it.revision.revise(response, cases.numbers, cases.words, cases.own),
                    live,
                    unseen,
                )

    def _evidence(self, trial: Trial) -> float:
        return trial.evidence(self.run, of_states=self._of_states)

    def _needed(self, span: int) -> float:
        """The n-th trial gets the share 1 / n(n + 1) of the error rate, and those add up to 1."""
        attempt = self.attempts[span]
        return math.log(attempt * (attempt + 1) / FALSE_TAKEOVERS)

    def _decide(self) -> bool:
        won = [
            span for span, it in self.challengers.items() if self._evidence(it.trial) >= self._needed(span)
        ]
        if self.live and self._evidence(self.comeback) >= _WITHDRAWAL:
            # Beating a revision that has gone bad is no proof of beating the base.
            self.live = None
        elif won:
            best = max(won, key=lambda span: (trial := self.challengers[span].trial).gain / trial.count)
            self.live = self.challengers.pop(best).revision
            self.takeovers += 1
        else:
            if self.comeback.gain <= 0:
                self.comeback = Trial()
            return False
        self.record, self.comeback = Trial(), Trial()
        self.widening = 1.0
        self.challengers, self.attempts = {}, {}
        return True

    def _length(self, span: int, challenger: Challenger) -> int:
        """Of a trial, in labels. It is short while much is left to learn, and long while it goes well."""
        trial, usual = challenger.trial, max(SPANS[0], min(span, 2 * challenger.learnt_from)) // 4
        return usual * (16 if self._evidence(trial) > 1 else 4 if trial.lead(self.run) > 1 else 1)

    def _renew(self, train: Train) -> None:
        """Replaces at most one challenger, so that no batch takes long."""
        for span in SPANS:
            if self.store.count < span // 4:
                return
            if (old := self.challengers.get(span)) and old.trial.count < self._length(span, old):
                continue
            cases, weights, order = self.store.recent(span)
            if self._of_states and np.ptp(cases.truth) == 0:
                # These could only teach it to ignore the model, which would silence a detector of faults.
                self.challengers.pop(span, None)
                continue
            revision = train(cases, weights, order)
            self.generation += 1
            self.attempts[span] = self.attempts.get(span, 0) + 1
            count = min(span, self.store.count)
            self.challengers[span] = Challenger(revision, self.generation, count, np.unique(cases.entity))
            return


def leading(report: dict[str, Any]) -> dict[str, Any] | None:
    """From a learner's report: of the challengers that have been scored, the nearest to taking over."""
    scored = [it for it in report["challengers"] if it["count"]]
    return max(scored, key=lambda it: (it["progress"], it["lead"]), default=None)
