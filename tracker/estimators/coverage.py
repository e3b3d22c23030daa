"""Whether beliefs come true as often as they say, on independent cases whose truth is known."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import tee
from typing import Any, NamedTuple

from tracker.estimators.protocol import QUANTILES, Estimator, Variable
from tracker.estimators.sampling import Moment, Values
from tracker.estimators.stepper import steps_of

ALLOWANCE = 1 / 15
"""The error that an approximate filter may make, in units of √(p(1 − p)). That is 2 points at 90%."""
_BINS = (0.6, 0.8, 0.95, 1.0)


def track_draws(model: Estimator[Any], moments: Iterable[Moment], seed: int) -> Iterator[tuple[Values, Any]]:
    """Filters one drawn entity. Gives the truth and the state, wherever there is a truth."""
    (moments, copy), key = tee(moments), seed << 32
    state = model.start(key)
    for moment, steps in zip(moments, steps_of(model, (each[:2] for each in copy), key + 1), strict=True):
        for step in steps:
            state = model.step(state, step)[0]
        if moment.truth:
            yield moment.truth, state


class BeliefClaim(NamedTuple):
    """Something to which a belief gives at least this `chance`. Overconfidence makes `bold` ones fail."""

    what: str
    chance: float
    held: bool
    bold: bool


def claims(variable: Variable, belief: Mapping[str, Any], truth: Any) -> Iterator[BeliefClaim]:
    """What a belief claims. Every side of a quantile includes it, so a bound that holds mass is no fault."""
    if probs := belief.get("probs"):
        likeliest = max(probs, key=probs.get)
        chance, right = probs[likeliest], truth == likeliest
        edge = next((edge for edge in _BINS if chance <= edge), 1.0)
        for where in ("", f", in the bin of chances up to {edge:g},"):
            yield BeliefClaim(f"in its likeliest state{where}", chance, right, bold=True)
            yield BeliefClaim(f"in a less likely state{where}", 1 - chance, not right, bold=False)
        for state, chance in probs.items():
            yield BeliefClaim(f"in the state {state}", chance, truth == state, bold=False)
        return
    low, median, high = quantiles = [belief["quantiles"][level] for level in QUANTILES]
    truth = variable.axis.near(truth, (low + high) / 2)
    rounding = 1e-6 * (high - low) + 1e-7 * abs(median)
    yield BeliefClaim("in its 90% interval", 0.9, low - rounding <= truth <= high + rounding, bold=True)
    yield BeliefClaim(
        "outside its 90% interval", 0.1, not low + rounding < truth < high - rounding, bold=False
    )
    for level, value in zip(map(float, QUANTILES), quantiles, strict=True):
        yield BeliefClaim(f"below its {level:.0%} quantile", level, truth <= value + rounding, level > 0.5)
        yield BeliefClaim(
            f"above its {level:.0%} quantile", 1 - level, truth >= value - rounding, level < 0.5
        )


@dataclass
class ClaimCount:
    """One claim, over many cases."""

    cases: int = 0
    expected: float = 0.0
    held: int = 0

    def add(self, claim: BeliefClaim) -> None:
        self.cases += 1
        self.expected += claim.chance
        self.held += claim.held

    def chance(self) -> float:
        """At most the chance that a claim which is true, within the allowance, holds this seldom.

        With unequal chances, that tail is thinner than the binomial's at their mean (Hoeffding 1956).
        """
        from scipy.special import bdtr

        share = min(max(self.expected / self.cases, 0.0), 1.0)
        share -= ALLOWANCE * math.sqrt(share * (1 - share))
        return float(bdtr(self.held, self.cases, share)) if self.held <= share * self.cases - 1 else 1.0

    def __str__(self) -> str:
        return f"{self.held:,} of {self.cases:,} entities, where it expected {self.expected:,.0f}"
