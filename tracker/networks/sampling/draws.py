"""Samples from a posterior, and the estimates and standard errors that follow from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.networks.summaries import LEVELS
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

FEWEST_EFFECTIVE = 100
"""With a smaller effective sample size, the standard errors are themselves unreliable."""
CHAINS, BATCHES = 8, 4
"""Gibbs draws come chain after chain. Each chain is cut into batches, whose means give the standard error."""


class UnreliableSamples(TrackerError):
    """The weights are degenerate or the chains have not mixed, so there is no answer to trust."""


@dataclass(frozen=True, eq=False)
class Draws:
    """Weighted samples from a posterior: independent ones, or those of Markov chains."""

    columns: dict[str, NDArray[Any]]
    """For each variable, shape (samples,): positions of states, or numbers."""
    weights: Floats
    """They sum to 1."""
    method: str
    log_evidence: float | None
    ess: float
    """Effective sample size: Kish's for weighted draws, and the least over all variables for chains."""
    r_hat: float | None = None
    """The largest split R-hat of any variable. None unless the draws come from chains."""

    @cached_property
    def log_evidence_error(self) -> float | None:
        """The standard error of `log_evidence`."""
        return None if self.r_hat is not None else math.sqrt(max(1 / self.ess - 1 / len(self.weights), 0.0))

    def frequencies(self, codes: NDArray[Any], size: int) -> tuple[Floats, Floats]:
        """The probability of each code below `size`, and its standard error. `codes` has shape (samples,)."""
        codes = codes.astype(np.int32, copy=False)
        if self.r_hat is None:
            p, squares = _tally(codes, self.weights, size)
            variance = squares * (1 - p) ** 2 + (squares.sum() - squares) * p**2
        else:
            means = batch_frequencies(codes, size)
            p, variance = means.mean(axis=0), means.var(axis=0, ddof=1) / len(means)
        # A state that was never drawn may still have a probability of about 1 / ess.
        return p / p.sum(), np.sqrt(variance + self.ess**-2)

    def mean(self, values: NDArray[Any]) -> tuple[float, float]:
        """The expectation of `values`, shape (samples,), and its standard error."""
        mean = float(self.weights @ values)
        if self.r_hat is None:
            return mean, float(np.linalg.norm(self.weights * (values - mean)))
        means = values.reshape(CHAINS * BATCHES, -1).mean(axis=1)
        return mean, float(means.std(ddof=1) / math.sqrt(len(means)))

    def summary(self, values: Floats) -> tuple[dict[str, Any], dict[str, Any]]:
        """Mean, sd and quantiles, then the standard error of each in the same shape."""
        mean, mean_error = self.mean(values)
        variance, variance_error = self.mean((values - mean) ** 2)
        order = np.argsort(values)
        order = order[self.weights[order] > 0]
        below, ordered = self.weights[order].cumsum() - self.weights[order] / 2, values[order]
        quantiles, errors = {}, {}
        for level in LEVELS:
            quantile = quantiles[str(level)] = float(np.interp(level, below, ordered))
            # Woodruff's method: an interval for the probability, mapped back through the distribution.
            reach = 2 * self.mean(values <= quantile)[1]
            low, high = np.interp([level - reach, level + reach], below, ordered)
            errors[str(level)] = float(high - low) / 4
        sd = math.sqrt(variance)
        return (
            {"mean": mean, "sd": sd, "quantiles": quantiles},
            {"mean": mean_error, "sd": variance_error / (2 * sd) if sd else 0.0, "quantiles": errors},
        )


def batch_frequencies(codes: NDArray[Any], size: int) -> Floats:
    """Shape (CHAINS * BATCHES, size)."""
    batches = codes.reshape(CHAINS * BATCHES, -1)
    return np.array([np.bincount(batch, minlength=size) / len(batch) for batch in batches])


@kernel()
def _tally(codes: NDArray[np.int32], weights: Floats, size: int) -> tuple[Floats, Floats]:
    sums, squares = np.zeros(size), np.zeros(size)
    for j in range(len(codes)):
        sums[codes[j]] += weights[j]
        squares[codes[j]] += weights[j] ** 2
    return sums, squares
