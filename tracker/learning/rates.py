"""Jump rates of a Markov chain whose state was noted at irregular times, and how a config states them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.learning.rounding import rounded
from tracker.numerics.types import Floats, Indices

MAX_STATES = 16
_PRIOR_JUMPS = 0.5
"""Pseudo-counts of jumps out of each state, so that one that was never seen stays possible."""
_BOUNDS = (np.log(1e-12), np.log(10.0))
"""On the log of a rate per typical gap. Rows say nothing of jumps that are much faster than they are."""


def fit_rates(before: Indices, after: Indices, gaps: Floats, size: int) -> Floats:
    """The generator, (from, to) per second, for pairs of states noted `gaps` > 0 seconds apart.

    Counting changes would miss jumps that are undone between two rows, so this maximises
    Σ log expm(Q·gap)[before, after]. The gradient is a block of the exponential of [[Qᵀ, W], [0, Qᵀ]]·gap,
    where W is each pair's count over its probability.
    """
    typical = float(np.median(gaps))
    # Gaps within a tenth of each other share an exponential.
    _, bucket = np.unique(np.round(10 * np.log(gaps / typical)), return_inverse=True)
    lengths = (np.bincount(bucket, gaps / typical) / np.bincount(bucket))[:, None, None]
    pairs = np.zeros((len(lengths), size, size))
    np.add.at(pairs, (bucket, before, after), 1.0)
    jumps, pseudo_count = ~np.eye(size, dtype=bool), _PRIOR_JUMPS / (size - 1)

    def generator(log_rates: Floats) -> Floats:
        rates = np.zeros((size, size))
        rates[jumps] = np.exp(log_rates)
        np.fill_diagonal(rates, -rates.sum(axis=1))
        return rates

    def cost(log_rates: Floats) -> tuple[float, Floats]:
        rates = generator(log_rates)
        moves = np.maximum(expm(rates * lengths), 1e-30)
        block = np.zeros((len(lengths), 2 * size, 2 * size))
        block[:, :size, :size] = block[:, size:, size:] = rates.T
        weights = pairs / moves
        scale = weights.max(axis=(1, 2), keepdims=True)  # The exponential is most accurate on like sizes.
        block[:, :size, size:] = weights / scale
        slopes = (scale * expm(block * lengths)[:, :size, size:]).sum(axis=0)
        value = (pairs * np.log(moves)).sum() + (pseudo_count * log_rates - rates[jumps]).sum()
        gradient = (rates * (slopes - np.diag(slopes)[:, None] - 1))[jumps] + pseudo_count
        return -value, -gradient

    counted = (pairs.sum(axis=0) + pseudo_count) / (pairs.sum(axis=(0, 2))[:, None] + 1)
    best = minimize(cost, np.log(counted[jumps]), jac=True, bounds=[_BOUNDS] * jumps.sum(), method="L-BFGS-B")
    return generator(best.x) / typical


def rate_settings(states: Sequence[str], generator: Floats) -> dict[str, Any]:
    """`rates` and `rates_per` for a generator per second, in a unit that keeps them readable."""
    units = (("1s", 1.0), ("1min", MINUTE), ("1h", HOUR), ("1d", DAY))
    unit, seconds = next((pair for pair in units if generator.max() * pair[1] >= 0.1), units[-1])
    rates = {
        source: {
            target: rounded(rate * seconds) for target, rate in zip(states, row, strict=True) if rate > 0
        }
        for source, row in zip(states, generator, strict=True)
    }
    return {"rates": rates, "rates_per": unit}
