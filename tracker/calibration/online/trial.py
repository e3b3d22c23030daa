"""Whether one set of beliefs is better than another, on labels that neither has learnt from.

The evidence is the mean over stakes λ of exp(λS − λ²V/2), where S sums the gains in nats and V is its
variance between blocks of each entity's labels. That may be looked at after every batch (the method of
mixtures: de la Peña, Klass and Lai 2004). V is estimated, so the error rate is approximate, and
benchmarks/online.py measures it.

A challenger that only calls a rare event rarer gains a little at every label, with no variance, until the
event comes. So no stake exceeds that of the likelihood ratio, with each run of labels counted as one.

That test asks much of beliefs that fail badly but seldom, since a few large gains are their own variance. So
for states the mixture also holds the likelihood ratio itself, which needs no estimate of V: if the rival is
right, its mean is 1 for independent labels. For others it is tempered, as a composite likelihood is.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracker.calibration.drift_blocks import SHORTEST_BLOCK, Blocks
from tracker.numerics.types import Floats

_STAKES = 3.0 ** -np.arange(5)


class LabelOutcome(NamedTuple):
    """What shows how long an entity's labels stay alike, as `Blocks` takes it."""

    entity: str
    outcome: int
    chance_of_change: float


class Trial(msgspec.Struct):
    """Sums over the labels that a contender and the beliefs that it would replace were both scored on."""

    gain: float = 0.0
    loss: float = 0.0
    rival_loss: float = 0.0
    spread: Blocks = msgspec.field(default_factory=Blocks)
    """Of the gains, less their mean so far."""

    @property
    def count(self) -> int:
        return self.spread.count

    def lead(self, run: float) -> float:
        """The gain in standard errors, where so many of an entity's labels in a row are worth one."""
        return self.gain / math.sqrt(variance) if (variance := self._variance(run)) else 0.0

    def add(
        self, outcomes: Sequence[LabelOutcome], gains: Floats, losses: Floats, rival_losses: Floats
    ) -> None:
        if not outcomes:
            return
        self.gain += float(gains.sum())
        self.loss += float(losses.sum())
        self.rival_loss += float(rival_losses.sum())
        centred = gains - self.gain / (self.count + len(gains))
        for (entity, outcome, chance), term in zip(outcomes, centred.tolist(), strict=True):
            self.spread.add(entity, term, outcome, chance)

    def evidence(self, run: float, *, of_states: bool) -> float:
        """The log of the e-value. Only for states is the gain the log of a likelihood ratio."""
        per_entity = max(1.0, self.count / max(1, len(self.spread.open)))
        stakes = _STAKES / min(run, per_entity)
        each = stakes * self.gain - stakes**2 * self._variance(run) / 2
        if of_states:
            # A correlation of ρ multiplies the variance of a sum by (1 + ρ) / (1 − ρ).
            each = np.append(each, self.gain / min(2 * run - 1, per_entity))
        return float(np.logaddexp.reduce(each)) - math.log(len(each))

    def report(self, rival: str, run: float) -> dict[str, Any]:
        means = [total / self.count if self.count else None for total in (self.loss, self.rival_loss)]
        return {"count": self.count, "loss": means[0], f"{rival}_loss": means[1], "lead": self.lead(run)}

    def _variance(self, run: float) -> float:
        """Were the beliefs equally good, the steady part of the gain would be chance too, once for each run.

        And a few blocks may agree by chance, so one more is imagined that gained nothing.
        """
        entities = max(1, len(self.spread.open))
        runs, blocks = (max(entities, self.count / max(least, run)) for least in (1, SHORTEST_BLOCK))
        return max(self.spread.variance, self.spread.squares) + self.gain**2 * (1 / runs + 1 / blocks**2)
