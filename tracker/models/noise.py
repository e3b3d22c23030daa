"""The error of a sensor that reads one number: a mixture of Gaussians plus flat outliers, perhaps censored.

Student's t is a Gaussian whose precision is gamma-distributed. The trapezoid rule over the logarithm of
that precision makes it a finite mixture, so a filter can weigh every component exactly and never has to
draw a rare wide one by luck.
"""

import math
from dataclasses import dataclass

import numpy as np

from tracker.models.censoring import CensoredNumber, NumericInput
from tracker.models.continuous import Controls, Observation, Readout, wrapped
from tracker.numerics.gaussian import LOG_ROOT_TAU, STANDARD, mixture_quantile, upper_tail
from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import exp, f32, log, stage, strict, vectorised
from tracker.numerics.types import Floats, Singles
from tracker.values import Value

OUTLIER_WIDTH = 20.0
"""How many standard deviations of its readings a sensor's outliers spread over at most."""
CENSORED_OUTLIERS = 0.05
"""The share of outliers that fall beyond each end of a censored sensor's range."""
NEVER = -1e30
"""Stands for the logarithm of 0."""
LEAST_SD = 1e-12


def student_mixture(dof: float | None) -> tuple[Floats, Floats]:
    """The variances and shares of Gaussians that add up to a standard Student's t, or with None a normal."""
    if dof is None:
        return np.ones(1), np.ones(1)
    shape = dof / 2
    log_precisions = np.arange(-16, 4, min(0.8, 1 / math.sqrt(shape + 0.5)))
    log_shares = shape * (log_precisions - np.exp(log_precisions) + 1)
    kept = log_shares > -25
    shares = np.exp(log_shares[kept])
    return np.exp(-log_precisions[kept]), shares / shares.sum()


class SensorNoise:
    """All about a sensor's error but its scale, `sd`, which may be a number or one for each point.

    `spread` is the standard deviation of the sensor's readings in the long run. A reading at or beyond one of
    `bounds` says only that it would have been there or further.
    """

    def __init__(
        self,
        source: NumericInput,
        spread: float,
        *,
        outliers: float = 0.0,
        dof: float | None = None,
        angle: bool = False,
        bounds: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.parse = CensoredNumber(source)
        self.spread, self.outliers, self.angle, self.bounds = spread, outliers, angle, bounds
        variances, shares = student_mixture(dof)
        self.mixture = np.array([variances, shares, np.log(shares) + math.log1p(-outliers)])
        """(3, components): each one's variance over sd², share of good readings, and log share of all."""
        self.cost = 1 + len(shares)
        """About the nanoseconds that a reading takes for each point."""
        self._valid = (
            -math.inf if source.min is None else source.min,
            math.inf if source.max is None else source.max,
        )
        self._width = math.tau if angle else min(OUTLIER_WIDTH * spread, self._valid[1] - self._valid[0])
        log_outliers = math.log(outliers) if outliers else NEVER
        self.log_outlier = log_outliers - math.log(self._width), log_outliers + math.log(CENSORED_OUTLIERS)
        """The log density of an outlier, and the log probability of a censored one."""

    def interpret(self, value: float) -> tuple[float, int]:
        """A parsed reading or its limit, and the side on which it is censored, or 0."""
        side, (low, high) = self.parse.side(value), self.bounds
        if low < value < high:
            return value, side
        return (high, side or 1) if value >= high else (low, side or -1)

    def normal_sd(self, sd: float) -> float:
        """That of the normal noise with the same 90% interval, outliers aside."""
        variances, shares, _ = self.mixture
        parts = np.column_stack((shares, np.zeros(len(shares)), sd * np.sqrt(variances)))
        return mixture_quantile(parts, 0.95) / STANDARD.inv_cdf(0.95)

    def errors(self, expected: Floats, value: float) -> tuple[Floats, int]:
        """How far each perfect reading (count,) lies above a parsed one, and the side that is censored."""
        reading, side = self.interpret(value)
        return wrapped(expected - reading) if self.angle else expected - reading, side

    def log_likelihood(self, errors: Floats, sd: float | Floats, side: int, outliers: bool = True) -> Floats:
        """(count,) for these `errors`. Without `outliers`, it is of the reading and of its being good."""
        log_outlier = self.log_outlier[abs(side)] if outliers else NEVER
        if self.angle and (widest := float(np.max(sd))) > 0.5:
            # So wide an error may have gone round. Beyond a turn it is uniform in any case.
            turns, sd = math.ceil(min(widest, math.tau)), np.minimum(sd, math.tau)
            each = [self._weigh(errors + k * math.tau, sd, side, NEVER) for k in range(-turns, turns + 1)]
            return np.asarray(np.logaddexp(np.logaddexp.reduce(each), log_outlier))
        return self._weigh(errors, sd, side, log_outlier)

    def _weigh(self, errors: Floats, sd: float | Floats, side: int, log_outlier: float) -> Floats:
        if isinstance(sd, np.ndarray) and log_outlier > NEVER / 2:
            return np.logaddexp(self._weigh(errors, sd, side, NEVER), log_outlier)
        log_sd = 0.0 if side else np.log(sd)
        if log_outlier > NEVER / 2:
            log_outlier += float(log_sd)
        found, count = np.empty(len(errors)), len(errors)
        run_parallel(
            _weigh_scores,
            blocks(count),
            self.cost * count,
            errors / sd,
            side,
            self.mixture,
            log_outlier,
            found,
        )
        return found - log_sd

    def draw(self, expected: Floats, sd: float | Floats, random: np.random.Generator) -> Floats:
        """(count,) readings, as they are once parsed."""
        count, (variances, shares, _), parse = len(expected), self.mixture, self.parse
        scales = np.sqrt(random.choice(variances, count, p=shares)) if len(shares) > 1 else 1.0
        readings = expected + sd * scales * random.standard_normal(count)
        if self.outliers:
            least = np.clip(expected - self._width / 2, self._valid[0], self._valid[1] - self._width)
            strays = least + self._width * random.random(count)
            readings = np.where(random.random(count) < self.outliers, strays, readings)
        if self.angle:
            start = self._valid[0] if self._valid[0] > -math.inf else min(-math.pi, self._valid[1] - math.tau)
            return (readings - start) % math.tau + start
        return np.asarray(readings.clip(*self.bounds).clip(parse.beyond(-1), parse.beyond(1)))


@dataclass(frozen=True)
class NoisyReadout(Observation):
    """A sensor that reads `mean`, with noise of the scale `sd`."""

    mean: Readout
    sd: float | Readout
    noise: SensorNoise

    def scale(self, points: Floats, controls: Controls) -> float | Floats:
        """The noise's `sd` at these points."""
        return np.maximum(np.abs(self.sd(points, controls)), LEAST_SD) if callable(self.sd) else self.sd

    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        errors, side = self.noise.errors(self.mean(points, controls), value)
        return self.noise.log_likelihood(errors, self.scale(points, controls), side)

    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> Floats:
        return self.noise.draw(self.mean(points, controls), self.scale(points, controls), random)


@stage
def explain(
    means: Singles, variances: Singles, reading: float, side: int, mixture: Floats, log_outlier: float
) -> Singles:
    """How each of n Gaussians accounts for a reading, which is a limit if `side` is -1 or 1.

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


@vectorised
def _weigh_scores(
    first: int, last: int, scores: Floats, side: int, mixture: Floats, log_outlier: float, found: Floats
) -> None:
    """Fills `found` with the log-likelihoods of errors that are in units of the noise's scale."""
    exact = np.zeros(BLOCK, np.float32)
    for block in range(first, last):
        given, own = scores[block * BLOCK : (block + 1) * BLOCK], found[block * BLOCK : (block + 1) * BLOCK]
        errors = np.empty(len(given), np.float32)
        for i in range(len(given)):
            errors[i] = min(max(given[i], -1e15), 1e15)
        table = explain(errors, exact, 0.0, side, mixture, log_outlier)
        for i in range(len(own)):
            own[i] = table[-1, i]
