"""Vital signs: independent mean-reverting variables, read by sensors that spike and saturate.

A reading is good, an artefact, or the sign of a real jump. Given which, how wide its noise was and what a
censored reading would have been, the model is linear. So a particle draws only that history and carries
the exact Gaussian that follows from it: the mixture Kalman filter of Chen and Liu (2000). Unlike point
particles, these cannot all miss a sharp reading.

A bounded vital is its process clipped to the bounds, so the process stays Gaussian.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np

from tracker.errors import Invalid, suggest
from tracker.estimators import health
from tracker.estimators.particle.config import ParticleInput, VitalConfig
from tracker.estimators.particle.model import Cloud, Model, even_cloud
from tracker.estimators.particle.noise import branch, normal_pair, uniform_pair
from tracker.estimators.particle.sensor_noise import SensorNoise
from tracker.estimators.particle.vector import Doubles, Floats, f32, vectorised
from tracker.estimators.particle.weights import exponentiate
from tracker.estimators.protocol import Beliefs, Conflict, Gauge, Input, Step, Variable
from tracker.kernels import kernel

JUMPS = 0.005
"""The share of outliers that are real: the variable has jumped to where the reading says."""
TRIED_JUMPS = 0.1
"""The share of outliers that particles try as jumps, so that some always do. Weights make up for it."""
ABSURD = 30.0
"""A reading this many standard deviations from the usual, and from the belief, is a conflict."""


@dataclass(frozen=True, slots=True)
class _Sensor:
    index: int
    vital: int
    noise: SensorNoise
    low: float
    high: float
    """The vital's bounds. A reading at or beyond one says only that the process is there or further."""

    def interpret(self, value: float) -> tuple[float, int]:
        """The reading or its limit, and the side on which it is censored, or 0."""
        side = self.noise.parse.side(value) or int(value >= self.high) - int(value <= self.low)
        return min(max(value, self.low), self.high), side


class Vitals(Model):
    rows = "the mean and variance of each vital"

    def __init__(self, vitals: Mapping[str, VitalConfig], inputs: Mapping[str, ParticleInput]) -> None:
        if not inputs:
            raise Invalid("vitals need 'inputs', each with the vital it 'measures' and its 'sd'")
        self._vitals = vitals
        self._dynamics = np.array([(vital.mean, vital.sd**2, vital.timescale) for vital in vitals.values()])
        self._bounds = {name: vital.bounds for name, vital in vitals.items()}
        self._bounded = [
            (row, name, *bounds)
            for row, (name, bounds) in enumerate(self._bounds.items())
            if bounds != (-math.inf, math.inf)
        ]
        self._sensors = {name: self._sensor(i, name, inputs[name]) for i, name in enumerate(inputs)}
        self.variables = {name: Variable() for name in vitals}
        self.inputs = {name: Input(inputs[name], self._sensors[name].noise.parse) for name in inputs}
        self._watched = [f"{name} of {source.measures or name}" for name, source in inputs.items()]

    def _sensor(self, index: int, name: str, source: ParticleInput) -> _Sensor:
        measured = source.measures or name
        if measured not in self._vitals:
            hint = suggest(measured, self._vitals)
            raise Invalid(f"'measures' must name a vital; {hint}", "inputs", name, "measures")
        if source.sd is None:
            raise Invalid("'sd', the sensor's noise, is missing", "inputs", name)
        if source.kind not in ("sample", "event"):
            raise Invalid("a vital's input must be a sample or an event", "inputs", name, "kind")
        noise = SensorNoise(source, source.sd, math.hypot(self._vitals[measured].sd, source.sd))
        return _Sensor(index, list(self._vitals).index(measured), noise, *self._bounds[measured])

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
        table, stamps = self._history(cloud)
        cloud["memory"] = {"inputs": self._watched, "health": table, "stamps": stamps}
        for place, (name, value) in enumerate(step.fresh):
            sensor = self._sensors[name]
            noise, means, variances = sensor.noise, *particles[2 * sensor.vital : 2 * sensor.vital + 2]
            reading, side = sensor.interpret(value)
            reading -= cloud["origin"][sensor.vital]
            limit = ABSURD * noise.spread
            if not side and abs(reading) > limit and np.abs(means - reading).min() > limit:
                raise Conflict(f"{name} = {value:g} is over {ABSURD:g} standard deviations from the usual")

            z, sd = noise.surprise(means, variances, log_weights, reading, side, branch(key, 3 * place))
            _, variance, timescale = self._dynamics[sensor.vital]
            wander = 2 * variance * max(step.ts - stamps[sensor.index], 0.0) / timescale
            health.observe(table, sensor.index, math.nan if side else value, z, sd, wander)
            stamps[sensor.index] = step.ts

            shares, log_likelihoods = noise.explain(means, variances, reading, side)
            log_weights += log_likelihoods
            noises = _choose(shares, noise.variances, log_weights, branch(key, 3 * place + 1))
            readings = np.full(len(means), reading, np.float32)
            if side:
                _uncensor(readings, means, variances, noises, side, branch(key, 3 * place + 2))
            _condition(means, variances, readings, noises, noise.sd**2)

    def _history(self, cloud: Cloud) -> tuple[health.Health, Doubles]:
        """Copies of the health table and each input's last stamp, which start anew if the inputs change."""
        memory = cloud["memory"]
        if memory.get("inputs") == self._watched:
            return memory["health"].copy(), memory["stamps"].copy()
        measured = [sensor.vital for sensor in self._sensors.values()]
        return health.start(measured), np.full(len(measured), -math.inf)

    def values(self, cloud: Cloud) -> Floats:
        values = _spread(cloud["particles"], _scores(len(cloud["log_weights"])))
        for row, _, low, high in self._bounded:
            values[row] = values[row].clip(low - cloud["origin"][row], high - cloud["origin"][row])
        return values

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:
        summary["health"] |= health.report(self._history(cloud)[0], list(self._sensors))
        # A histogram's bins, and rounding, may reach a little past a bound.
        for _, name, low, high in self._bounded:
            belief = summary["beliefs"][name]
            belief["mean"] = min(max(belief["mean"], low), high)
            belief["quantiles"] = {at: min(max(q, low), high) for at, q in belief["quantiles"].items()}

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        least, most = self._bounds[variable]
        if low >= most or high <= least:
            return 0.0
        row = list(self._vitals).index(variable)
        low = low - cloud["origin"][row] if low >= least else -math.inf
        high = high - cloud["origin"][row] if high <= most else math.inf
        means, variances = cloud["particles"][2 * row : 2 * row + 2]
        return _between(means, variances, exponentiate(cloud["log_weights"]), low, high)

    def gauges(self) -> dict[str, Gauge]:
        return {
            name: Gauge(
                list(self._vitals)[sensor.vital],
                sensor.noise.normal_sd(),
                max(sensor.noise.parse.below, math.nextafter(sensor.low, math.inf)),
                min(sensor.noise.parse.above, math.nextafter(sensor.high, -math.inf)),
            )
            for name, sensor in self._sensors.items()
        }

    def example(self) -> Step:
        fresh = []
        for name, sensor in self._sensors.items():
            usual, parse = float(self._dynamics[sensor.vital, 0]), sensor.noise.parse
            ends = (parse.below - sensor.noise.sd, parse.above + sensor.noise.sd, sensor.low, sensor.high)
            fresh += [(name, value) for value in (usual, *ends) if math.isfinite(value)]
        return Step(elapsed=1.0, fresh=fresh)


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


_IGNORED, _JUMPED = -1.0, -2.0
"""What stands in place of a particle's noise variance where it takes the reading for an outlier."""


@vectorised
def _choose(shares: Floats, variances: Doubles, log_weights: Floats, key: int) -> Floats:
    """Draws each particle's noise variance from cumulative `shares`, and corrects its weight for jumps."""
    count = len(log_weights)
    draws, noises = np.empty(count, np.float32), np.empty(count, np.float32)
    for i in range(count):
        draws[i], v = uniform_pair(key, i)
        jumped = v < f32(TRIED_JUMPS)
        noises[i] = f32(_JUMPED) if jumped else f32(_IGNORED)
        correction = f32(
            math.log(JUMPS / TRIED_JUMPS) if jumped else math.log((1 - JUMPS) / (1 - TRIED_JUMPS))
        )
        log_weights[i] += f32(0) if draws[i] * shares[-1, i] < shares[-2, i] else correction
    for k in range(len(variances) - 1, -1, -1):
        for i in range(count):
            noises[i] = f32(variances[k]) if draws[i] * shares[-1, i] < shares[k, i] else noises[i]
    return noises


@kernel()
def _uncensor(
    readings: Floats, means: Floats, variances: Floats, noises: Floats, side: int, key: int
) -> None:
    """Replaces each limit by a draw from the particle's prediction beyond it (Robert 1995)."""
    place = 0
    for i in range(len(means)):
        if noises[i] < 0:
            continue
        sd = math.sqrt(np.float64(variances[i]) + noises[i])
        a = side * (np.float64(readings[i]) - means[i]) / sd
        rate, excess = (a + math.sqrt(a * a + 4)) / 2, 0.0
        for _ in range(100):
            place += 1
            if a < 0:
                tried = normal_pair(key, place)[0] - a
                accepted = tried > 0
            else:
                u, v = uniform_pair(key, place)
                tried = -math.log(u) / rate
                accepted = v < math.exp(-((a + tried - rate) ** 2) / 2)
            if accepted:
                excess = tried
                break
        readings[i] += side * sd * excess


@vectorised
def _condition(means: Floats, variances: Floats, readings: Floats, noises: Floats, usual: float) -> None:
    """Each particle's Kalman update, in place. A jump lands on the reading, with the `usual` variance."""
    for i in range(len(means)):
        m, p, z, r = means[i], variances[i], readings[i], noises[i]
        gain, jumped = p / (p + abs(r)), r == f32(_JUMPED)
        means[i] = m + gain * (z - m) if r > 0 else (z if jumped else m)
        variances[i] = gain * r if r > 0 else (f32(usual) if jumped else p)


@kernel()
def _between(means: Floats, variances: Floats, weights: Floats, low: float, high: float) -> float:
    """The mixture's mass between two values. Each part is taken from its nearer tail, to keep small ones."""
    mass = total = 0.0
    for i in range(len(means)):
        scale = max(math.sqrt(2.0 * variances[i]), 1e-300)
        a, b = (low - means[i]) / scale, (high - means[i]) / scale
        if a > -b:
            a, b = -b, -a
        mass += weights[i] * (math.erfc(-b) - math.erfc(-a)) / 2
        total += weights[i]
    return min(max(mass / total, 5e-324), 1.0)
