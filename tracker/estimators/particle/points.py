"""The particle model of any `ContinuousModel`, in which each particle is one point.

The points are float64 and live in the cloud's memory, so counters and small increments stay exact.
The filter resamples only each particle's column number among them.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tracker.errors import Conflict, excerpt
from tracker.estimators import health
from tracker.estimators.particle.model import Cloud, Model, clip_belief, even_cloud, weight_between
from tracker.estimators.particle.surprise import surprise
from tracker.estimators.protocol import Beliefs, Input, Step, Variable
from tracker.models.continuous import ContinuousModel
from tracker.models.noise import NEVER, NoisyReadout
from tracker.numerics.types import Floats, Singles


class PointParticles(Model):
    """A bootstrap filter's model (Gordon, Salmond and Smith 1993).

    `watched` has a label for each `NoisyReadout`, in their order, and what it measures.
    """

    continuous: ContinuousModel

    def __init__(
        self,
        continuous: ContinuousModel,
        inputs: Mapping[str, Input],
        variables: Mapping[str, Variable],
        watched: Mapping[str, Hashable],
    ) -> None:
        self.continuous, self.inputs, self.variables, self.watched = continuous, inputs, variables, watched
        self._transition = continuous.transition
        self._noisy = {
            name: sensor
            for name, sensor in continuous.observations.items()
            if isinstance(sensor, NoisyReadout)
        }
        self.rows = "columns of " + ", ".join(self._transition.names)

    def _keep(self, cloud: Cloud, points: Floats) -> None:
        cloud["particles"] = np.arange(points.shape[1], dtype=np.float32)[None]
        cloud["origin"] = points[: len(self.variables)].mean(axis=1)
        cloud["memory"] = cloud["memory"] | {"state": points}

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        random = np.random.default_rng(key)
        points = self._transition.start(count, random)
        for name, belief in beliefs.items():
            points[self._transition.names.index(name)] = random.normal(belief["mean"], belief["sd"], count)
        cloud = even_cloud(np.empty((1, count), np.float32), np.empty(0), {})
        self._keep(cloud, points)
        return cloud

    def points(self, cloud: Cloud) -> Floats:
        points: Floats = cloud["memory"]["state"].take(cloud["particles"][0].astype(np.intp), axis=1)
        return points

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        random = np.random.default_rng(key)
        self._keep(cloud, self._transition.draw(self.points(cloud), step.elapsed, step.during, random))

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        log_weights, table = cloud["log_weights"].astype(float), self.health_table(cloud)
        cloud["memory"] = cloud["memory"] | {"inputs": list(self.watched), "health": table}
        points = self.points(cloud)
        for place, (name, value) in enumerate(step.fresh):
            if (sensor := self._noisy.get(name)) is None:
                log_weights += self.continuous.observations[name].log_likelihood(points, step.after, value)
            else:
                errors, side = sensor.noise.errors(sensor.mean(points, step.after), value)
                sd, weights = sensor.scale(points, step.after), np.exp(log_weights - log_weights.max())
                sums = np.array([[weights.sum(), weights @ errors, weights @ errors**2, 0.0]])
                z, width = surprise(sums, sensor.noise.mixture, float(np.mean(sd)), side, key, place)
                health.observe(table, list(self._noisy).index(name), z, width, not side)
                log_weights += sensor.noise.log_likelihood(errors, sd, side)
            if log_weights.max() <= NEVER / 2:
                raise Conflict(f"no particle can explain {name} = {excerpt(value)}")
        cloud["log_weights"] = log_weights.astype(np.float32)

    def values(self, cloud: Cloud) -> Singles:
        values = self.points(cloud)[: len(self.variables)]
        return (values - cloud["origin"][:, None]).astype(np.float32, order="C")

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:
        if self._noisy:
            summary["health"] |= health.report(self.health_table(cloud), list(self._noisy))
        for (name, variable), values in zip(self.variables.items(), self.points(cloud), strict=False):
            if not variable.circular:
                clip_belief(summary["beliefs"][name], float(values.min()), float(values.max()))

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        if self.variables[variable].circular:
            return super().probability(cloud, variable, low, high)
        values = self.continuous.variables[variable](self.points(cloud), {})
        return weight_between(values, cloud["log_weights"], low, high)

    def scratch_bytes(self, count: int) -> int:
        """The points are copied for each function. What the functions themselves do is unknown."""
        copies = 8 * len(self._transition.names) * (1 + len(self.continuous.observations))
        parts = max((len(sensor.noise.mixture[0]) for sensor in self._noisy.values()), default=0)
        return count * (copies + 4 * parts)

    def example(self) -> Step:
        points, fresh = self._transition.start(257, np.random.default_rng(0)), []
        for name, sensor in self._noisy.items():
            usual, parse = float(sensor.mean(points, {})[0]), sensor.noise.parse
            ends = (parse.beyond(-1), parse.beyond(1))
            fresh += [(name, value) for value in (usual, *ends) if math.isfinite(value)]
        return Step(elapsed=1.0, fresh=fresh)
