"""Vital signs: independent mean-reverting variables, read by sensors that spike and saturate.

A reading is good, an artefact, or the sign of a real jump. Given which, how wide its noise was and what a
censored reading would have been, the model is linear. So a particle draws only that history and carries
the exact Gaussian that follows from it: the mixture Kalman filter of Chen and Liu (2000). Unlike point
particles, these cannot all miss a sharp reading.

A bounded vital is its process clipped to the bounds, so the process stays Gaussian.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Invalid, suggest
from tracker.estimators import health
from tracker.estimators.particle.config import ParticleInput, VitalConfig
from tracker.estimators.particle.gaussians import between, observe, revert, spread
from tracker.estimators.particle.model import Cloud, Model, clip_belief, even_cloud
from tracker.estimators.particle.surprise import surprise
from tracker.estimators.protocol import Beliefs, Gauge, Input, Step, Variable
from tracker.models.continuous import ContinuousModel, Readout, element
from tracker.models.noise import NoisyReadout, SensorNoise
from tracker.models.observations import ABSURD_JUMP, absurd_reading
from tracker.models.passage.curve import Passage, never, require_reach
from tracker.models.passage.linear import LinearPassages
from tracker.models.reverting import Reverting, forgetting
from tracker.models.scale import Scale
from tracker.numerics.gaussian import STANDARD
from tracker.numerics.parallel import blocks, run_parallel
from tracker.numerics.types import Floats, Singles


@dataclass(frozen=True, slots=True)
class _Sensor:
    index: int
    vital: int
    sd: float
    noise: SensorNoise
    """Its bounds are the vital's."""
    mixture: Floats
    """The noise's, with variances in the vital's own units."""


def _clipped(row: int, low: float, high: float) -> Readout:
    return lambda points, controls: points[row].clip(low, high)


def _passages(name: str, vital: VitalConfig) -> LinearPassages:
    def move(elapsed: float) -> Floats:
        pull, renewed = forgetting(elapsed, vital.timescale)
        return np.array([1 - pull, 0.0, vital.sd * math.sqrt(renewed)]).reshape(3, 1, 1)

    return LinearPassages(move, {name: np.ones(1)}, np.array([[vital.sd]]))


class Vitals(Model):
    """Ornstein-Uhlenbeck processes, in a Rao-Blackwellised particle filter."""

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
        self.variables = {name: Variable(stops=it.bounds, unit=it.unit) for name, it in vitals.items()}
        self.inputs = {
            name: Input(inputs[name], sensor.noise.parse, self._scale(sensor))
            for name, sensor in self._sensors.items()
        }
        self.watched = {f"{n} of {inputs[n].measures or n}": each.vital for n, each in self._sensors.items()}
        self.continuous = ContinuousModel(
            Reverting(list(vitals), self._dynamics),
            {n: NoisyReadout(element(each.vital), each.sd, each.noise) for n, each in self._sensors.items()},
            {name: _clipped(row, *bounds) for row, (name, bounds) in enumerate(self._bounds.items())},
        )

        self._passages = {name: _passages(name, vital) for name, vital in vitals.items()}

    def _sensor(self, index: int, name: str, source: ParticleInput) -> _Sensor:
        measured = source.measures or name
        if measured not in self._vitals:
            hint = suggest(measured, self._vitals)
            raise Invalid(f"'measures' must name a vital; {hint}", "inputs", name, "measures")
        if source.sd is None:
            raise Invalid("'sd', the sensor's noise, is missing", "inputs", name)
        if source.kind not in ("sample", "event"):
            raise Invalid("a vital's input must be a sample or an event", "inputs", name, "kind")
        vital = self._vitals[measured]
        noise = source.noise(math.hypot(vital.sd, source.sd), vital.bounds)
        mixture = noise.mixture * [[source.sd**2], [1], [1]]
        return _Sensor(index, list(self._vitals).index(measured), source.sd, noise, mixture)

    def _scale(self, sensor: _Sensor) -> Scale:
        bounds = tuple(filter(math.isfinite, sensor.noise.bounds))
        return Scale.normal(
            self._dynamics.item(sensor.vital, 0), sensor.noise.spread, bounds, noise=sensor.sd
        )

    def bears_on(self, name: str, variable: str) -> bool:
        return list(self._vitals)[self._sensors[name].vital] == variable

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        priors = [beliefs.get(name) or vital.model_dump() for name, vital in self._vitals.items()]
        particles = np.zeros((2 * len(priors), count), np.float32)
        particles[1::2] = [[prior["sd"] ** 2] for prior in priors]
        particles[::2] = [[prior["mean"]] for prior in priors] - self._dynamics[:, :1]
        return even_cloud(particles, self._dynamics[:, 0].copy(), {})

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        particles = cloud["particles"]
        moved = cloud["particles"] = np.empty(particles.shape, np.float32)
        run_parallel(
            revert,
            len(moved),
            particles.size / 4,
            particles,
            cloud["origin"],
            self._dynamics,
            step.elapsed,
            moved,
        )

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        if not step.elapsed > 0:
            # Otherwise `move` has just made them.
            cloud["particles"] = cloud["particles"].copy()
        particles, count = cloud["particles"], len(cloud["log_weights"])
        table = self.health_table(cloud)
        cloud["memory"] = {"inputs": list(self.watched), "health": table}
        for place, (name, value) in enumerate(step.fresh):
            sensor = self._sensors[name]
            noise, vital = sensor.noise, sensor.vital
            reading, side = noise.interpret(value)
            reading -= cloud["origin"].item(vital)
            limit = ABSURD_JUMP * noise.spread
            if not side and abs(reading) > limit and np.abs(particles[2 * vital] - reading).min() > limit:
                raise absurd_reading(name, value, ABSURD_JUMP)

            weighed, sums = np.empty(count, np.float32), np.empty((blocks(count), 4))
            run_parallel(
                observe,
                len(sums),
                count * noise.cost * (10 if side else 1),
                particles,
                cloud["log_weights"],
                vital,
                reading,
                side,
                sensor.mixture,
                noise.log_outlier[abs(side)],
                sensor.sd**2,
                key,
                place,
                weighed,
                sums,
            )
            cloud["log_weights"] = weighed

            z, sd = surprise(sums, noise.mixture, sensor.sd, side, key, place)
            health.observe(table, sensor.index, z, sd, not side)

    def values(self, cloud: Cloud) -> Singles:
        values = spread(cloud["particles"], _scores(len(cloud["log_weights"])))
        for row, _, low, high in self._bounded:
            values[row] = values[row].clip(low - cloud["origin"][row], high - cloud["origin"][row])
        return values

    def points(self, cloud: Cloud) -> Floats:
        means, variances = cloud["particles"][::2], cloud["particles"][1::2]
        return np.asarray(cloud["origin"][:, None] + means + np.sqrt(variances) * _shuffled(*means.shape))

    def independent(self, size: int) -> list[list[int]]:
        return [[row] for row in range(size)]

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:
        summary["health"] |= health.report(self.health_table(cloud), list(self._sensors))
        for _, name, low, high in self._bounded:
            clip_belief(summary["beliefs"][name], low, high)

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        if not (span := self._unclipped(variable, low, high)):
            return 0.0
        row = list(self._vitals).index(variable)
        low, high = (end - cloud["origin"][row] for end in span)
        means, variances = cloud["particles"][2 * row : 2 * row + 2]
        sums = np.empty((blocks(len(means)), 2))
        run_parallel(
            between, len(sums), 15 * len(means), means, variances, cloud["log_weights"], low, high, sums
        )
        mass, total = sums.sum(axis=0).tolist()
        return float(min(max(mass / total, 5e-324), 1.0))

    def _unclipped(self, variable: str, low: float, high: float) -> tuple[float, float] | None:
        """Where the process is when the vital is between these, if it can be."""
        least, most = self._bounds[variable]
        if low >= most or high <= least:
            return None
        return low if low >= least else -math.inf, high if high <= most else math.inf

    def first_passage(self, cloud: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        if not (span := self._unclipped(event.variable, *event.interval)):
            return never(steps)
        row, usual = list(self._vitals).index(event.variable), self._vitals[event.variable].mean
        means, variances = cloud["particles"][2 * row : 2 * row + 2].astype(float)
        means += cloud["origin"][row] - usual
        weights, plan = (
            np.exp(cloud["log_weights"], dtype=float),
            self._passages[event.variable].plan(event, steps),
        )
        return plan.of_mixture(weights, means, variances, (span[0] - usual, span[1] - usual))

    def passage_bytes(self, event: EventConfig) -> int:
        """A belief seldom fills more than three pools."""
        require_reach(event.variable, event.interval, self._bounds[event.variable])
        return 3 * self._passages[event.variable].plan(event).work_bytes()

    def scratch_bytes(self, count: int) -> int:
        """One reading's likelihood under each component of the noise, for the sensor that has most."""
        return 4 * count * max(len(sensor.noise.mixture[0]) for sensor in self._sensors.values())

    def gauges(self) -> dict[str, Gauge]:
        return {
            name: Gauge(
                list(self._vitals)[sensor.vital],
                sensor.noise.normal_sd(sensor.sd),
                max(sensor.noise.parse.below, math.nextafter(sensor.noise.bounds[0], math.inf)),
                min(sensor.noise.parse.above, math.nextafter(sensor.noise.bounds[1], -math.inf)),
            )
            for name, sensor in self._sensors.items()
        }

    def example(self) -> Step:
        fresh = []
        for name, sensor in self._sensors.items():
            usual, parse = float(self._dynamics[sensor.vital, 0]), sensor.noise.parse
            ends = (parse.below - sensor.sd, parse.above + sensor.sd, *sensor.noise.bounds)
            fresh += [(name, value) for value in (usual, *ends) if math.isfinite(value)]
        return Step(elapsed=1.0, fresh=fresh)


@lru_cache(maxsize=8)
def _scores(count: int) -> Singles:
    """Evenly spaced normal quantiles, in an order that spreads any run of neighbours over them all."""
    scores = np.array([STANDARD.inv_cdf((i + 0.5) / count) for i in range(count)])
    ranks = np.argsort(np.argsort(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1))
    return np.asarray(scores[ranks] / scores.std(), np.float32)


@lru_cache(maxsize=2)
def _shuffled(rows: int, count: int) -> Singles:
    """`_scores` for each vital in its own order, which keeps them independent."""
    return np.array([np.random.default_rng(row).permutation(_scores(count)) for row in range(rows)])
