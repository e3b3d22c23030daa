"""How far a reading falls from what the particles predict, for `health`."""

import math

import numpy as np

from tracker.estimators import health
from tracker.estimators.particle.noise import uniform_pair
from tracker.numerics.gaussian import STANDARD, cdf
from tracker.numerics.kernels import kernel
from tracker.numerics.simd import exp, stage
from tracker.numerics.types import Floats, Singles

_EDGE = cdf(-2 * health.MISS)


def surprise(
    sums: Floats, mixture: Floats, sd: float, side: int, key: int, place: int
) -> tuple[float, float]:
    """A reading's normal score and its prediction's standard deviation, from each block's `moments`.

    `mixture` and `sd` are those of the sensor's noise.
    """
    below, variance = _predict(sums, mixture, sd * sd)
    sd = math.sqrt(variance + sd * sd)
    if side:
        # A censored reading is anywhere in its tail, and a random place there keeps the score normal.
        beyond = (below if side < 0 else 1 - below) * float(uniform_pair(key, -1 - place)[0])
        below = beyond if side < 0 else 1 - beyond
    if not _EDGE < below < 1 - _EDGE:
        return math.copysign(2 * health.MISS, below - 0.5), sd
    return STANDARD.inv_cdf(below), sd


@stage
def moments(means: Singles, variances: Singles, log_weights: Singles, reading: float, sums: Floats) -> None:
    """Fills `sums` (4,) with the weighted sums of 1, a mean's error, its square, and the variance."""
    total = errors = squares = spreads = 0.0
    for i in range(len(means)):
        weight, error = np.float64(exp(log_weights[i])), means[i] - reading
        total += weight
        errors += weight * error
        squares += weight * error * error
        spreads += weight * variances[i]
    sums[0], sums[1], sums[2], sums[3] = total, errors, squares, spreads


@kernel()
def _predict(sums: Floats, mixture: Floats, noise: float) -> tuple[float, float]:
    """The chance of a smaller reading, and the variance, of the Gaussian with the particles' moments."""
    total = errors = squares = spreads = below = 0.0
    for block in range(len(sums)):
        total, errors = total + sums[block, 0], errors + sums[block, 1]
        squares, spreads = squares + sums[block, 2], spreads + sums[block, 3]
    error = errors / total
    variance = spreads / total + max(squares / total - error * error, 0.0)
    for k in range(mixture.shape[1]):
        below += mixture[1, k] * cdf(-error / math.sqrt(variance + noise * mixture[0, k]))
    return below, variance
