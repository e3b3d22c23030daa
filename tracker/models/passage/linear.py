"""The first passage of a weighted sum of a linear system's state."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tracker.base.times import format_duration
from tracker.errors import Invalid
from tracker.models.passage.curve import TIMED_STEPS, TOO_FAST, Passage, mixture
from tracker.models.passage.gaussian import FEWEST_STEPS, MOST_STEPS, gaussian_bytes, gaussian_passage
from tracker.numerics.types import Floats

Move = Callable[[float], Floats]
"""Seconds → (3, n, n): the transition, then roots of the noise that a volatility scales and of the rest."""

_AIM, _TOLERATED = 0.01, 0.1
"""How far a step may be from a Brownian bridge, in standard deviations of the whole horizon's noise."""
_HALVINGS = 24
_POOLS = np.array([-5, -3, -2, -1, -0.4, -1e-9, 1e-9, 0.4, 1, 2, 3, 5])
"""The edges of pools, in standard deviations from the span."""


class LinearPassage:
    """All that does not depend on the belief, for one sum and one horizon.

    It takes the fewest steps between which the sum is close to a Brownian bridge.
    """

    def __init__(self, move: Move, weights: Floats, prior_root: Floats, horizon: float, timed: bool) -> None:
        self._horizon, self._timed = horizon, timed
        self._errors = _bridge_errors(move, weights, prior_root, horizon)
        steps = TIMED_STEPS if timed else FEWEST_STEPS
        while steps < MOST_STEPS and self._errors[steps.bit_length() - 1] > _AIM:
            steps *= 2
        self.steps = steps
        transition, *roots = move(horizon / steps)
        rows = [weights]
        for _ in range(steps):
            rows.append(rows[-1] @ transition)
        self._rows = np.array(rows)
        """(steps + 1, n): what the sum is expected to be at each time, given the state now."""
        self._noises = [_accumulated(self._rows[:-1] @ root) for root in roots]
        half, *roots = move(horizon / steps / 2)
        self._bridges = [_bridge_variance(weights, half, root) for root in roots]

    def __call__(
        self,
        mean: Floats,
        root: Floats,
        scale: float,
        span: tuple[float, float],
        forced: Floats | float = 0.0,
    ) -> Passage:
        """From a belief with this mean (n,) and root (n, m), and this factor on the volatile variance.

        `forced` (steps + 1,) is what controls add to the sum at each time.
        """
        spread = self._rows @ root
        covariance = spread @ spread.T + scale * self._noises[0] + self._noises[1]
        bridge = scale * self._bridges[0] + self._bridges[1]
        return gaussian_passage(
            self._rows @ mean + forced, covariance, bridge, span, self._horizon, self._timed
        )

    def moments(self, mean: Floats, root: Floats) -> tuple[Floats, Floats]:
        """The sum's mean and sd (steps + 1,), with no controls and a factor of 1."""
        variances = np.square(self._rows @ root).sum(axis=1) + sum(each.diagonal() for each in self._noises)
        return self._rows @ mean, np.sqrt(variances)

    def of_mixture(
        self, weights: Floats, means: Floats, variances: Floats, span: tuple[float, float]
    ) -> Passage:
        """From many normals (count,) over a state of one element. Those as far from the span are pooled."""
        spread = np.sqrt(variances + self._noises[0][-1, -1] + self._noises[1][-1, -1])
        groups = _POOLS.searchsorted((means - means.clip(*span)) / np.maximum(spread, 1e-150))
        centre = weights @ means / weights.sum()
        sums = [
            np.bincount(groups, weights * each)
            for each in (1, means - centre, (means - centre) ** 2 + variances)
        ]
        shares, parts = [], []
        for share, first, second in zip(*sums, strict=True):
            if share > 1e-12 * weights.sum():
                root = math.sqrt(max(second / share - (first / share) ** 2, 0.0))
                shares.append(share)
                parts.append(self(np.array([centre + first / share]), np.array([[root]]), 1.0, span))
        return mixture([share / sum(shares) for share in shares], parts)

    def work_bytes(self) -> int:
        """Raises `Invalid` if the sum changes too fast to be followed so far."""
        if self._errors[MOST_STEPS.bit_length() - 1] > _TOLERATED:
            halvings = int((self._errors > _TOLERATED).sum())
            longest = format_duration(float(f"{self._horizon * MOST_STEPS / 2**halvings:.1g}"))
            raise Invalid(TOO_FAST.format(f"{longest} or less"))
        return gaussian_bytes(self.steps) * (3 if self._timed else 1)


class LinearPassages:
    """The plans for a system's variables, each of which is `weights` (n,) on its state."""

    def __init__(self, move: Move, weights: Mapping[str, Floats], prior_root: Floats) -> None:
        self._plan = lru_cache(2048)(
            lambda name, horizon, timed: LinearPassage(move, weights[name], prior_root, horizon, timed)
        )

    def plan(self, event: Any, steps: Sequence[Any] = ()) -> LinearPassage:
        """For an `EventConfig`, over the steps of a forecast or else its whole horizon."""
        horizon = sum(step.elapsed for step in steps) if steps else event.horizon
        # Steps are differences of timestamps, so their last digits vary.
        return self._plan(event.variable, float(f"{horizon:.6g}"), event.time_until)


def _accumulated(responses: Floats) -> Floats:
    """The covariance that noise adds at each two times, from (steps, n) responses to one step's noise."""
    products = responses @ responses.T
    covariance = np.zeros((len(products) + 1,) * 2)
    for time, row in enumerate(products):
        covariance[time + 1, 1:] = covariance[time, :-1] + row
    return covariance


def _bridge_variance(weights: Floats, half: Floats, root: Floats) -> float:
    """Of the middle of a step less the mean of its ends, from the noise of its two halves."""
    return float(np.square((weights - weights @ half / 2) @ root).sum() + np.square(weights @ root).sum() / 4)


def _bridge_errors(move: Move, weights: Floats, prior_root: Floats, horizon: float) -> Floats:
    """For each halving of the horizon, how far such a step, or any shorter one, is from a Brownian bridge.

    A bridge's middle has half the variance in half the time, and does not lean on the mean of its ends.
    """
    noise = np.hstack(list(move(horizon)[1:]))
    variances, leanings = np.empty(_HALVINGS + 1), np.empty(_HALVINGS + 1)
    for halvings in range(_HALVINGS + 1):
        half, *roots = move(horizon / 2 ** (halvings + 1))
        ends = (weights + weights @ half @ half) / 2
        bend = weights @ half - ends
        variances[halvings] = _bridge_variance(weights, half, root := np.hstack(roots))
        variances[halvings] += np.square(bend @ prior_root).sum() + np.square(bend @ noise).sum()
        early, late = weights @ half @ root / 2, weights @ root / 2
        leanings[halvings] = (bend @ noise) @ (ends @ noise) + (2 * late - early) @ early - late @ late
    whole = max(np.square(weights @ noise).sum(), variances.max() / 10, 1e-24 * np.square(prior_root).sum())
    whole = max(whole, 1e-300)
    bends = np.abs(np.sqrt(variances[:-1]) - np.sqrt(2 * variances[1:])) / math.sqrt(whole)
    errors: Floats = np.maximum.accumulate(np.maximum(bends, np.abs(leanings[:-1]) / whole)[::-1])[::-1]
    return errors
