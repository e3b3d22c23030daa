"""Vital signs: independent mean-reverting variables, read by sensors that sometimes spike.

A reading is good, an artefact, or the sign of a real jump. Given which, the model is linear, so a
particle draws only that history and carries the exact Gaussian that follows from it: the mixture
Kalman filter of Chen and Liu (2000). Unlike point particles, these cannot all miss a sharp reading.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from tracker.errors import Invalid, suggest
from tracker.estimators.particle.config import ParticleInput, VitalConfig
from tracker.estimators.particle.model import Cloud, Model, even_cloud
from tracker.estimators.particle.noise import branch, uniform_pair
from tracker.estimators.particle.vector import Doubles, Floats, exp, f32, log, vectorised
from tracker.estimators.protocol import Beliefs, Conflict, Input, Step, Variable
from tracker.values import Number

JUMPS = 0.005
"""The share of outliers that are real: the variable has jumped to where the reading says."""
TRIED_JUMPS = 0.1
"""The share of outliers that particles try as jumps, so that some always do. Weights make up for it."""
ABSURD = 30.0
"""A reading this many standard deviations from the usual, and from the belief, is a conflict."""
OUTLIER_WIDTH = 20.0
"""How many standard deviations outliers spread over at most."""


@dataclass(frozen=True, slots=True)
class _Sensor:
    index: int
    variance: float
    spread: float
    """The standard deviation of its readings in the long run."""
    log_good: float
    """The log probability of a good reading."""
    log_outlier: float
    """The log of an outlier's probability times its density."""


class Vitals(Model):
    rows = "the mean and variance of each vital"

    def __init__(self, vitals: Mapping[str, VitalConfig], inputs: Mapping[str, ParticleInput]) -> None:
        if not inputs:
            raise Invalid("vitals need 'inputs', each with the vital it 'measures' and its 'sd'")
        self._vitals = vitals
        self._dynamics = np.array([(vital.mean, vital.sd**2, vital.timescale) for vital in vitals.values()])
        self._sensors = {name: self._sensor(name, source) for name, source in inputs.items()}
        self.variables = {name: Variable() for name in vitals}
        self.inputs = {name: Input(source, Number(source.min, source.max)) for name, source in inputs.items()}

    def _sensor(self, name: str, source: ParticleInput) -> _Sensor:
        measured = source.measures or name
        if measured not in self._vitals:
            hint = suggest(measured, self._vitals)
            raise Invalid(f"'measures' must name a vital; {hint}", "inputs", name, "measures")
        if source.sd is None:
            raise Invalid("'sd', the sensor's noise, is missing", "inputs", name)
        if source.kind not in ("sample", "event"):
            raise Invalid("a vital's input must be a sample or an event", "inputs", name, "kind")
        spread = math.hypot(self._vitals[measured].sd, source.sd)
        width = OUTLIER_WIDTH * spread
        if source.min is not None and source.max is not None:
            width = min(width, source.max - source.min)
        log_outlier = math.log(source.outliers) - math.log(width) if source.outliers else -1e30
        index = list(self._vitals).index(measured)
        return _Sensor(index, source.sd**2, spread, math.log1p(-source.outliers), log_outlier)

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        priors = [beliefs.get(name) or vital.model_dump() for name, vital in self._vitals.items()]
        particles = np.zeros((2 * len(priors), count), np.float32)
        particles[1::2] = [[prior["sd"] ** 2] for prior in priors]
        particles[::2] = [[prior["mean"]] for prior in priors] - self._dynamics[:, :1]
        return even_cloud(particles, self._dynamics[:, 0].copy(), {})

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        cloud["particles"] = _revert(cloud["particles"], cloud["origin"], self._dynamics, step.elapsed)

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        particles = cloud["particles"] = cloud["particles"].copy()
        log_weights = cloud["log_weights"] = cloud["log_weights"].copy()
        for place, (name, value) in enumerate(step.fresh):
            sensor = self._sensors[name]
            row, reading = 2 * sensor.index, value - cloud["origin"][sensor.index]
            limit = ABSURD * sensor.spread
            if abs(reading) > limit and np.abs(particles[row] - reading).min() > limit:
                raise Conflict(f"{name} = {value:g} is over {ABSURD:g} standard deviations from the usual")
            _update(
                particles[row],
                particles[row + 1],
                log_weights,
                reading,
                sensor.variance,
                sensor.log_good,
                sensor.log_outlier,
                branch(key, place),
            )

    def values(self, cloud: Cloud) -> Floats:
        return _spread(cloud["particles"], _scores(len(cloud["log_weights"])))

    def example(self) -> Step:
        name, sensor = next(iter(self._sensors.items()))
        return Step(elapsed=1.0, fresh=[(name, float(self._dynamics[sensor.index, 0]))])


@lru_cache(maxsize=8)
def _scores(count: int) -> Floats:
    """Evenly spaced normal quantiles, in an order that spreads any run of neighbours over them all."""
    scores = np.array([NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    ranks = np.argsort(np.argsort(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1))
    return np.asarray(scores[ranks] / scores.std(), np.float32)


@vectorised
def _spread(particles: Floats, scores: Floats) -> Floats:
    """One point from each particle's Gaussians: (vitals, n)."""
    values = np.empty((len(particles) // 2, len(scores)), np.float32)
    for vital in range(len(values)):
        for i in range(len(scores)):
            values[vital, i] = particles[2 * vital, i] + np.sqrt(particles[2 * vital + 1, i]) * scores[i]
    return values


@vectorised
def _revert(particles: Floats, origin: Doubles, dynamics: Doubles, elapsed: float) -> Floats:
    """The exact Ornstein-Uhlenbeck prediction. `dynamics` is (vitals, 3): mean, variance, timescale."""
    moved = np.empty(particles.shape, np.float32)
    for vital in range(len(dynamics)):
        forgotten = -math.expm1(-elapsed / dynamics[vital, 2])
        pull, renewal = f32(forgotten), f32(forgotten * (2 - forgotten))
        mean, variance = f32(dynamics[vital, 0] - origin[vital]), f32(dynamics[vital, 1])
        for row, target, share in ((2 * vital, mean, pull), (2 * vital + 1, variance, renewal)):
            for i in range(particles.shape[1]):
                moved[row, i] = particles[row, i] + share * (target - particles[row, i])
    return moved


@vectorised
def _update(
    means: Floats,
    variances: Floats,
    log_weights: Floats,
    reading: float,
    noise: float,
    log_good: float,
    log_outlier: float,
    key: int,
) -> None:
    """Draws each particle's explanation of a reading, and conditions on it, in place."""
    z, r, outlier = f32(reading), f32(noise), f32(log_outlier)
    constant = f32(log_good - 0.5 * math.log(math.tau))
    for i in range(len(means)):
        m, p = means[i], variances[i]
        gain = p / (p + r)
        good = constant - f32(0.5) * (log(p + r) + min((z - m) * (z - m) / (p + r), f32(1e20)))
        odds = exp(-abs(good - outlier))
        u, v = uniform_pair(key, i)
        is_good = u * (f32(1) + odds) < (f32(1) if good > outlier else odds)
        jumped = v < f32(TRIED_JUMPS)
        correction = f32(
            math.log(JUMPS / TRIED_JUMPS) if jumped else math.log((1 - JUMPS) / (1 - TRIED_JUMPS))
        )
        means[i] = m + gain * (z - m) if is_good else (z if jumped else m)
        variances[i] = gain * r if is_good else (r if jumped else p)
        log_weights[i] += max(good, outlier) + log(f32(1) + odds) + (f32(0) if is_good else correction)
