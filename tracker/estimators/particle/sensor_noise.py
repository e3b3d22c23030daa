"""The error of a sensor that reads one number, as a mixture of Gaussians plus flat outliers.

Student's t is a Gaussian whose precision is gamma-distributed. The trapezoid rule over the logarithm of
that precision makes it a finite mixture, so each particle can weigh every component exactly and none
has to draw a rare wide one by luck.
"""

import math
from statistics import NormalDist

import numpy as np

from tracker.estimators import health
from tracker.estimators.censoring import CensoredNumber
from tracker.estimators.particle.config import ParticleInput
from tracker.estimators.particle.noise import uniform_pair
from tracker.estimators.particle.vector import Doubles, Floats, exp, f32, log, vectorised
from tracker.estimators.particle.weights import exponentiate
from tracker.kernels import kernel

OUTLIER_WIDTH = 20.0
"""How many standard deviations of its readings a sensor's outliers spread over at most."""
CENSORED_OUTLIERS = 0.05
"""The share of outliers that fall beyond each end of a censored sensor's range."""
NEVER = -1e30
"""Stands for the logarithm of 0."""

_NORMAL = NormalDist()


class SensorNoise:
    """`spread` is the standard deviation of the sensor's readings in the long run."""

    def __init__(self, source: ParticleInput, sd: float, spread: float) -> None:
        self.parse = CensoredNumber(source)
        self.sd, self.spread = sd, spread
        scales, self._shares = _student(source.dof) if source.dof else (np.ones(1), np.ones(1))
        self.variances: Doubles = sd**2 * scales
        self._log_shares = np.log(self._shares) + math.log1p(-source.outliers)
        self._log_outliers = math.log(source.outliers) if source.outliers else NEVER
        self._width = OUTLIER_WIDTH * spread
        if source.min is not None and source.max is not None:
            self._width = min(self._width, source.max - source.min)

    def normal_sd(self) -> float:
        """That of the normal noise with the same 90% interval, outliers aside."""
        parts = list(zip(self._shares.tolist(), np.sqrt(self.variances).tolist(), strict=True))
        low, high = 0.0, 10 * self.sd
        for _ in range(40):
            middle = (low + high) / 2
            below = sum(share * _NORMAL.cdf(middle / sd) for share, sd in parts)
            low, high = (middle, high) if below < 0.95 else (low, middle)
        return high / _NORMAL.inv_cdf(0.95)

    def explain(self, means: Floats, variances: Floats, reading: float, side: int) -> tuple[Floats, Floats]:
        """How each Gaussian particle accounts for a reading, which is a limit if `side` is -1 or 1.

        Returns (components + 1, n), the cumulative probabilities of each component and lastly of an
        outlier, and (n,), the log-likelihoods.
        """
        if side:
            table = _log_tails(means, variances, reading, side, self.variances, self._log_shares)
            return _accumulate(table, self._log_outliers + math.log(CENSORED_OUTLIERS))
        table = _log_densities(means, variances, reading, self.variances, self._log_shares)
        return _accumulate(table, self._log_outliers - math.log(self._width))

    def surprise(
        self, means: Floats, variances: Floats, log_weights: Floats, reading: float, side: int, key: int
    ) -> tuple[float, float]:
        """The reading's normal score under its prediction, and the prediction's standard deviation."""
        below, variance = _predict(means, variances, log_weights, reading, self.variances, self._shares)
        if side:
            # A censored reading is anywhere in its tail, and a random place there keeps the score normal.
            beyond = (below if side < 0 else 1 - below) * float(uniform_pair(key, 0)[0])
            below = beyond if side < 0 else 1 - beyond
        edge = _NORMAL.cdf(-2 * health.MISS)
        return _NORMAL.inv_cdf(min(max(below, edge), 1 - edge)), math.sqrt(variance + self.sd**2)


def _student(dof: float) -> tuple[Doubles, Doubles]:
    """The variances and shares of Gaussians that add up to a standard Student's t."""
    shape = dof / 2
    log_precisions = np.arange(-16, 4, min(0.8, 1 / math.sqrt(shape + 0.5)))
    log_shares = shape * (log_precisions - np.exp(log_precisions) + 1)
    kept = log_shares > -25
    shares = np.exp(log_shares[kept])
    return np.exp(-log_precisions[kept]), shares / shares.sum()


@vectorised
def _log_densities(
    means: Floats, variances: Floats, reading: float, noises: Doubles, log_shares: Doubles
) -> Floats:
    table = np.empty((len(noises) + 1, len(means)), np.float32)
    z = f32(reading)
    for k in range(len(noises)):
        r, constant = f32(noises[k]), f32(log_shares[k] - 0.5 * math.log(math.tau))
        for i in range(len(means)):
            error, s = z - means[i], variances[i] + r
            table[k, i] = constant - f32(0.5) * (log(s) + min(error * error / s, f32(1e20)))
    return table


@kernel()
def _log_tails(
    means: Floats, variances: Floats, limit: float, side: int, noises: Doubles, log_shares: Doubles
) -> Floats:
    table = np.empty((len(noises) + 1, len(means)), np.float32)
    for k in range(len(noises)):
        for i in range(len(means)):
            a = min(side * (limit - means[i]) / math.sqrt(variances[i] + noises[k]), 1e10)
            if a < 30:
                table[k, i] = log_shares[k] + math.log(math.erfc(a / math.sqrt(2.0)) / 2)
            else:
                table[k, i] = log_shares[k] - a * a / 2 - math.log(a * math.sqrt(math.tau))
    return table


@vectorised
def _accumulate(table: Floats, log_outlier: float) -> tuple[Floats, Floats]:
    """Turns log probabilities, less their last row, into cumulative shares in place, and their log sums."""
    rows, count = table.shape
    tops, totals = np.empty(count, np.float32), np.zeros(count, np.float32)
    for i in range(count):
        tops[i] = table[rows - 1, i] = log_outlier
    for k in range(rows - 1):
        for i in range(count):
            tops[i] = max(tops[i], table[k, i])
    for k in range(rows):
        for i in range(count):
            table[k, i] = totals[i] = totals[i] + exp(table[k, i] - tops[i])
    for k in range(rows):
        for i in range(count):
            table[k, i] /= totals[i]
    for i in range(count):
        tops[i] += log(totals[i])
    return table, tops


@vectorised
def _predict(
    means: Floats, variances: Floats, log_weights: Floats, reading: float, noises: Doubles, shares: Doubles
) -> tuple[float, float]:
    """The chance of a smaller reading, and the variance, of the Gaussian with the particles' moments."""
    weights = exponentiate(log_weights)
    total = mean = variance = below = 0.0
    for i in range(len(means)):
        total += weights[i]
        mean += np.float64(weights[i]) * means[i]
    mean /= total
    for i in range(len(means)):
        variance += weights[i] * (variances[i] + (means[i] - mean) ** 2)
    variance /= total
    for k in range(len(noises)):
        below += shares[k] * math.erfc((mean - reading) / math.sqrt(2 * (variance + noises[k]))) / 2
    return below, variance
