"""Applies one model's live revisions to its beliefs, and gives its labels to the learners."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from tracker.calibration.drift import Pair
from tracker.calibration.history import Known
from tracker.calibration.online.features import KnownInputs
from tracker.calibration.online.learner import Learner, Lesson
from tracker.calibration.online.responses import Belief, response_of
from tracker.calibration.recalibration import raw_belief
from tracker.errors import Invalid
from tracker.estimators.protocol import Beliefs, Estimator
from tracker.estimators.stepper import FilterState

MOST_STATES = 32


class Learnt(msgspec.Struct, array_like=True):
    """What is stored, or sent to other partitions."""

    layout: str
    learners: dict[str, Learner]


class Reviser:
    """Raises `Invalid` for a model that cannot learn. `around` wraps the training, as `Observers` does."""

    def __init__(self, estimator: Estimator[Any], around: Callable[[Any], Any] | None = None) -> None:
        from tracker.calibration.online.training import train  # Loads SciPy, which most models never need.

        config = estimator.config
        self._unstopped = estimator.unstopped
        self._features = KnownInputs(estimator)
        self._responses = {name: response_of(estimator.variables[name]) for name in _learnable(estimator)}
        fit = partial(train, ages=self._features.ages, stale=config.stale_after or math.inf)
        self._train = around(fit) if around else fit
        self._learners = {name: Learner() for name in self._responses}

    def revise(self, beliefs: Beliefs, estimate: FilterState) -> Beliefs:
        """Those of the model's own beliefs that have a live revision, before they are `stopped`."""
        if not any(learner.live for learner in self._learners.values()):
            return {}
        revised, row, unstopped = {}, self._features.of(estimate), beliefs | self._unstopped(estimate.state)
        for name, learner in self._learners.items():
            response, live = self._responses[name], learner.live
            if live and (own := response.encode(unstopped[name])):
                new = live.revise(response, row.numbers[None], [row.words.tobytes()], np.array([own]))
                new = response.widened(new, learner.widening)
                marks = {"raw": beliefs[name].get("probs", beliefs[name]), "revision": live.id}
                revised[name] = beliefs[name] | response.decode(new[0].tolist(), unstopped[name]) | marks
        return revised

    def known(self, beliefs: Beliefs, estimate: FilterState) -> Known:
        """For the labels to come, given the beliefs that were issued for an estimate."""
        own = {name: raw_belief(it) for name, it in beliefs.items()} | self._unstopped(estimate.state)
        return self._features.of(estimate).pack(), {
            name: (learner.generation, self._responses[name].encode(own[name]))
            for name, learner in self._learners.items()
            if name in beliefs
        }

    def learn(
        self, name: str, pairs: Sequence[Pair], base: Callable[[Belief], Belief]
    ) -> dict[str, Any] | None:
        """Takes a batch, and returns any news of the live revision. `base` recalibrates a model's belief."""
        if (learner := self._learners.get(name)) is None:
            return None
        response, lessons = self._responses[name], []
        for entity, belief, truth in pairs:
            packed, generation, own = belief.get("known") or (b"", 0, [])
            if own:
                rival = response.encode(base(response.decode(own))) or own
                row, observed = self._features.unpack(packed), response.observe(own, truth)
                # A later one is from before `learn` was last turned off.
                generation = generation if generation <= learner.generation else 0
                lessons.append(Lesson(entity, row, own, rival, observed, generation))
        before = learner.live and learner.live.id
        if not (lessons and learner.learn(response, lessons, partial(self._train, response))):
            return None
        now = learner.live and learner.live.id
        old, new = (f"revision {it}" if it else "the base model" for it in (before, now))
        message = f"{name} now comes from {new}, which scored better than {old} on new labels"
        return {"revision": now, "replaces": before, "message": message}

    def report(self, name: str) -> dict[str, Any]:
        learner = self._learners.get(name)
        return {"learning": learner.report(self._responses[name])} if learner else {}

    def dump(self, *, bare: bool = False) -> Learnt:
        """With `bare`, only what a partition needs that does not learn."""
        learners = {
            name: Learner(it.live, it.generation, it.widening) if bare else it
            for name, it in sorted(self._learners.items())
        }
        return Learnt(self._features.layout, learners)

    def load(self, stored: Learnt) -> None:
        if stored.layout == self._features.layout:
            self._learners = {name: stored.learners.get(name) or Learner() for name in self._learners}


def _learnable(estimator: Estimator[Any]) -> list[str]:
    """The scored variables, but for those of zones, whose chances rest on a joint belief."""
    scored = estimator.config.calibration.variables
    placed = {name for zone in estimator.zones.values() for name in zone.pair}
    names = [name for name in (estimator.variables if scored is None else scored) if name not in placed]
    for name in names:
        if (count := len(estimator.variables[name].states)) > MOST_STATES:
            problem = f"{name} has {count:,} states, and at most {MOST_STATES} are learnt"
            raise Invalid(f"{problem}; leave it out of `calibration.variables`", "calibration", "learn")
    names = [name for name in names if len(estimator.variables[name].states) != 1]
    if not names:
        problem = "no variable is scored, other than the position of a zone, so there is nothing to learn"
        raise Invalid(problem, "calibration", "learn")
    return names
