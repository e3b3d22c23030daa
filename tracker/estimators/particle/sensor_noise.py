"""The error of a sensor that reads one number, as a mixture of Gaussians plus flat outliers.

Student's t is a Gaussian whose precision is gamma-distributed. The trapezoid rule over the logarithm of
that precision makes it a finite mixture, so each particle can weigh every component exactly and none
has to draw a rare wide one by luck.
"""

import math

import numpy as np

from tracker.estimators import health
from tracker.estimators.particle.config import ParticleInput
from tracker.estimators.particle.noise import uniform_pair
from tracker.models.censoring import CensoredNumber
from tracker.numerics.gaussian import LOG_ROOT_TAU, STANDARD, cdf, mixture_quantile, upper_tail
from tracker.numerics.kernels import kernel
from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import exp, f32, log, stage, strict, vectorised
from tracker.numerics.types import Floats, Singles

OUTLIER_WIDTH = 20.0
"""How many standard deviations of its readings a sensor's outliers spread over at most."""
CENSORED_OUTLIERS = 0.05
"""The share of outliers that fall beyond each end of a censored sensor's range."""
NEVER = -1e30
"""Stands for the logarithm of 0."""

_EDGE = cdf(-2 * health.MISS)


class SensorNoise:
    """`spread` is the standard deviation of the sensor's readings in the long run."""

    def __init__(self, source: ParticleInput, sd: float, spread: float) -> None:
        self.parse = CensoredNumber(source)
        self.sd, self.spread = sd, spread
        scales, shares = _student(source.dof) if source.dof else (np.ones(1), np.ones(1))
        self.mixture = np.array([sd**2 * scales, shares, np.log(shares) + math.log1p(-source.outliers)])
        """(3, components): each one's variance, share of good readings, and log share of all readings."""
        self.cost = 1 + len(shares)
        """About the nanoseconds that a reading takes for each particle."""
        log_outliers = math.log(source.outliers) if source.outliers else NEVER
        width = OUTLIER_WIDTH * spread
        if source.min is not None and source.max is not None:
            width = min(width, source.max - source.min)
        self.log_outlier = log_outliers - math.log(width), log_outliers + math.log(CENSORED_OUTLIERS)
        """The log density of an outlier, and the log probability of a censored one."""

    def normal_sd(self) -> float:
        """That of the normal noise with the same 90% interval, outliers aside."""
        variances, shares, _ = self.mixture
        parts = np.column_stack((shares, np.zeros(len(shares)), np.sqrt(variances)))
        return mixture_quantile(parts, 0.95) / STANDARD.inv_cdf(0.95)

    def weigh(self, errors: Singles, log_weights: Singles, side: int) -> tuple[Singles, Floats]:
        """The log-likelihoods (n,) and `moments` of points that expect a reading `errors` higher."""
        added, sums = np.empty(len(errors), np.float32), np.empty((blocks(len(errors)), 4))
        work, log_outlier = self.cost * len(errors), self.log_outlier[abs(side)]
        run_parallel(
            _weigh_points, len(sums), work, errors, log_weights, side, self.mixture, log_outlier, added, sums
        )
        return added, sums

    def surprise(self, sums: Floats, side: int, key: int, place: int) -> tuple[float, float]:
        """A reading's normal score and its prediction's standard deviation, from each block's `moments`."""
        below, variance = _predict(sums, self.mixture)
        sd = math.sqrt(variance + self.sd**2)
        if side:
            # A censored reading is anywhere in its tail, and a random place there keeps the score normal.
            beyond = (below if side < 0 else 1 - below) * float(uniform_pair(key, -1 - place)[0])
            below = beyond if side < 0 else 1 - beyond
        if not _EDGE < below < 1 - _EDGE:
            return math.copysign(2 * health.MISS, below - 0.5), sd
        return STANDARD.inv_cdf(below), sd


def _student(dof: float) -> tuple[Floats, Floats]:
    """The variances and shares of Gaussians that add up to a standard Student's t."""
    shape = dof / 2
    log_precisions = np.arange(-16, 4, min(0.8, 1 / math.sqrt(shape + 0.5)))
    log_shares = shape * (log_precisions - np.exp(log_precisions) + 1)
    kept = log_shares > -25
    shares = np.exp(log_shares[kept])
    return np.exp(-log_precisions[kept]), shares / shares.sum()


@stage
def explain(
    means: Singles, variances: Singles, reading: float, side: int, mixture: Floats, log_outlier: float
) -> Singles:
    """How each Gaussian particle accounts for a reading, which is a limit if `side` is -1 or 1.

    Returns (components + 2, n): the cumulative odds of each component and of an outlier, then the
    log-likelihood.
    """
    parts, count, z = mixture.shape[1], len(means), f32(reading)
    table = np.empty((parts + 2, count), np.float32)
    totals, tops = table[parts], table[parts + 1]
    for i in range(count):
        totals[i], tops[i] = f32(0), f32(log_outlier)
    for k in range(parts):
        row, r, constant = table[k], f32(mixture[0, k]), f32(mixture[2, k] - LOG_ROOT_TAU)
        if side:
            _log_tails(row, means, variances, reading, side, mixture[0, k], mixture[2, k])
        else:
            for i in range(count):
                error, s = z - means[i], variances[i] + r
                row[i] = constant - f32(0.5) * (log(s) + min(error * error / s, f32(1e20)))
        for i in range(count):
            tops[i] = max(tops[i], row[i])
    for k in range(parts):
        row = table[k]
        for i in range(count):
            row[i] = totals[i] = totals[i] + exp(row[i] - tops[i])
    for i in range(count):
        total = totals[i] + exp(f32(log_outlier) - tops[i])
        totals[i], tops[i] = total, tops[i] + log(total)
    return table


@strict
def _log_tails(
    row: Singles, means: Singles, variances: Singles, limit: float, side: int, noise: float, log_share: float
) -> None:
    for i in range(len(means)):
        a = min(side * (limit - means[i]) / math.sqrt(variances[i] + noise), 1e10)
        row[i] = log_share + upper_tail(a)[0]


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


@vectorised
def _weigh_points(
    first: int,
    last: int,
    errors: Singles,
    log_weights: Singles,
    side: int,
    mixture: Floats,
    log_outlier: float,
    added: Singles,
    sums: Floats,
) -> None:
    exact = np.zeros(BLOCK, np.float32)
    for block in range(first, last):
        part = slice(block * BLOCK, (block + 1) * BLOCK)
        moments(errors[part], exact, log_weights[part], 0.0, sums[block])
        table, found = explain(errors[part], exact, 0.0, side, mixture, log_outlier), added[part]
        for i in range(len(found)):
            found[i] = table[-1, i]


@kernel()
def _predict(sums: Floats, mixture: Floats) -> tuple[float, float]:
    """The chance of a smaller reading, and the variance, of the Gaussian with the particles' moments."""
    total = errors = squares = spreads = below = 0.0
    for block in range(len(sums)):
        total, errors = total + sums[block, 0], errors + sums[block, 1]
        squares, spreads = squares + sums[block, 2], spreads + sums[block, 3]
    error = errors / total
    variance = spreads / total + max(squares / total - error * error, 0.0)
    for k in range(mixture.shape[1]):
        below += mixture[1, k] * cdf(-error / math.sqrt(variance + mixture[0, k]))
    return below, variance
