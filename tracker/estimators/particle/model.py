"""What the particle filter asks of a model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from tracker.config.model import EventConfig
from tracker.estimators import health
from tracker.estimators.capabilities import Sample
from tracker.estimators.particle.paths import cloud_trace
from tracker.estimators.particle.summary import describe
from tracker.estimators.particle.weights import resample, weights_of
from tracker.estimators.protocol import QUANTILES, Beliefs, Gauge, Input, Step, Variable
from tracker.estimators.sampling import sample_continuous
from tracker.models.axes import Axis
from tracker.models.continuous import ContinuousModel, Controls, wrapped
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import PATHS, sampled_bytes, sampled_passage
from tracker.models.undefined import finite
from tracker.models.zones.positions import Pair, Positions
from tracker.numerics.types import Floats, Mask, Singles

_LOW, _MEDIAN, _HIGH = QUANTILES


class Cloud(TypedDict):
    """An entity's state. Its values are replaced, and never changed in place."""

    particles: Singles
    """(rows, n). The model decides what the rows mean."""
    log_weights: Singles
    """(n,). Between steps the weights sum to 1."""
    ess: float
    """The effective sample size of those weights."""
    origin: Floats
    """(variables,). What the particles are measured from, so that float32 is enough anywhere."""
    memory: dict[str, Any]
    """Whatever the model keeps for the entity as a whole."""


def even_cloud(particles: Singles, origin: Floats, memory: dict[str, Any]) -> Cloud:
    """A cloud of `particles`, (rows, n), with equal weights."""
    count = particles.shape[1]
    log_weights = np.full(count, -math.log(count), np.float32)
    return Cloud(particles=particles, log_weights=log_weights, ess=float(count), origin=origin, memory=memory)


class Model(ABC):
    """Dynamics and sensors. The filter normalises, resamples and summarises.

    `move` and `weigh` get the step's own shallow copy of the cloud, and replace its values.
    Each `key` is hashed, and is the call's only source of randomness.
    """

    rows: str
    """What the particles' rows mean, in words. Stored states fit a model with the same."""

    angles: Sequence[int] = ()
    """The rows of `points` that are angles."""

    continuous: ContinuousModel | None = None
    """The system apart from this filter, if it can be written so."""

    inputs: Mapping[str, Input]
    variables: Mapping[str, Variable]
    watched: Mapping[str, Hashable]
    """For `health_table`: a label for each sensor, and what it measures."""

    @abstractmethod
    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        """`count` particles from the prior, with `beliefs` in place of the variables it names."""

    @abstractmethod
    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        """Carries the particles through `step.elapsed`, which is positive."""

    @abstractmethod
    def weigh(self, cloud: Cloud, step: Step, key: int) -> float | None:
        """Adds the finite log-likelihood of `step.fresh` to the log weights, or raises `Conflict`.

        It may return a part that is common to all particles, and leave that out.
        """

    @abstractmethod
    def example(self) -> Step:
        """A step with time and evidence, which compiles the model's kernels."""

    def warm_up(self) -> None:  # noqa: B027
        """Compiles the kernels that `example` may not reach."""

    def scratch_bytes(self, count: int) -> int:
        """As `Estimator.scratch_bytes`, with `count` particles."""
        return 0

    def resample(self, cloud: Cloud, count: int, key: int) -> None:
        """Leaves `count` equally weighted particles."""
        cloud["particles"], cloud["log_weights"] = resample(
            cloud["particles"], cloud["log_weights"], count, key
        )

    def follow(self, cloud: Cloud, step: Step, key: int) -> None:
        """`move` for particles that will not be weighed, so that each follows a path of its own."""
        self.move(cloud, step, key)

    def changed(self, cloud: Cloud, step: Step) -> bool:
        """Whether `weigh` must run although the step has no fresh reading."""
        return False

    def values(self, cloud: Cloud) -> Singles:
        """An array whose leading rows hold each particle's variables, less the origin."""
        return cloud["particles"]

    def points(self, cloud: Cloud) -> Floats:
        """(elements, n): a state for each particle, which its weight belongs to."""
        return self.values(cloud)[: len(self.variables)] + cloud["origin"][:, None]

    def variable(self, cloud: Cloud, name: str) -> Floats:
        """(n,): each particle's value of a variable."""
        row = list(self.variables).index(name)
        return np.asarray(self.values(cloud)[row].astype(float) + cloud["origin"][row])

    def onward(self, cloud: Cloud, step: Step, key: int) -> Floats:
        """For the smoother: where a step takes `points`."""
        assert self.continuous
        points, random = self.points(cloud), np.random.default_rng(key)
        return (
            self.continuous.transition.draw(points, step.elapsed, step.during, random)
            if step.elapsed
            else points
        )

    def independent(self, size: int) -> list[list[int]]:
        """For the smoother: the rows of `points`, in sets that say nothing about each other."""
        return [list(range(size))]

    def exact(self, cloud: Cloud, points: Floats) -> Mask:
        """For the smoother: which values of these points are discrete."""
        return np.zeros(points.shape, bool)

    def confine(self, cloud: Cloud, points: Floats) -> Floats:
        """For the smoother: the nearest points that the model allows."""
        return points

    def summarise(self, cloud: Cloud) -> dict[str, Any]:
        """As `Estimator.summarise`."""
        values = self.values(cloud)
        beliefs = _describe(self.variables, values, cloud["log_weights"], cloud["origin"])
        summary = {"beliefs": beliefs, "health": {"ess": cloud["ess"]}}
        self.annotate(cloud, summary)
        return summary

    def read(self, points: Floats, name: str, controls: Controls) -> Floats:
        """(n,): a variable's value at each of some `points`."""
        readouts = self.continuous.variables if self.continuous else {}
        return readouts[name](points, controls) if readouts else points[list(self.variables).index(name)]

    def beliefs(self, points: Floats, log_weights: Singles, controls: Controls) -> Beliefs:
        """What some weighted `points` say of each variable."""
        weights, beliefs, numeric = weights_of(log_weights), Beliefs(), {}
        for name, variable in self.variables.items():
            values = self.read(points, name, controls)
            if variable.states:
                probs = np.bincount(values.astype(np.intp), weights, len(variable.states)).clip(max=1.0)
                beliefs[name] = {"probs": dict(zip(variable.states, probs.tolist(), strict=True))}
            else:
                turn, values = variable.axis.turn, finite(values)
                numeric[name] = wrapped(values * (math.tau / turn)) if turn else values
        variables, table = {name: self.variables[name] for name in numeric}, np.array(list(numeric.values()))
        origin = (table * weights).sum(axis=1) * [not each.circular for each in variables.values()]
        offsets = (table - origin[:, None]).astype(np.float32)
        for name, belief in _describe(variables, offsets, log_weights, origin).items():
            beliefs[name] = belief
            if variables[name].circular:
                _from_radians(belief, variables[name].axis)
            else:
                clip_belief(belief, float(numeric[name].min()), float(numeric[name].max()))
        return {name: beliefs[name] for name in self.variables}

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:  # noqa: B027
        """Adds to or amends the filter's summary of the cloud, in place."""

    def health_table(self, cloud: Cloud) -> health.Health:
        """A copy of the cloud's table of `health`, which starts anew if the watched sensors have changed."""
        if cloud["memory"].get("inputs") == list(self.watched):
            return np.array(cloud["memory"]["health"])
        return health.start(list(self.watched.values()))

    def bears_on(self, name: str, variable: str) -> bool:
        """As `Estimator.bears_on`."""
        return True

    def gauges(self) -> dict[str, Gauge]:
        """As `Estimator.gauges`."""
        return {}

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """As `Estimator.sample`."""
        assert self.continuous
        return sample_continuous(self.continuous, self.variables, steps, random)

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        """P(low < variable < high): the weight of the particles there. Angles lie on their own turn."""
        values = self.variable(cloud, variable)
        if self.variables[variable].circular:
            values = self.variables[variable].axis.value(values)
        return weight_between(values, cloud["log_weights"], low, high)

    def positions(self, cloud: Cloud, pair: Pair) -> Positions:
        """As `Estimator.positions`."""
        points, controls = self.points(cloud), cloud["memory"].get("controls", {})
        values = np.array([finite(self.read(points, name, controls)) for name in pair])
        return Positions(weights_of(cloud["log_weights"]), values)

    def first_passage(self, cloud: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        """As `Estimator.first_passage`, from the paths along which `move` takes some of the particles."""
        now = self.probability(cloud, event.variable, *event.interval)
        return sampled_passage(cloud_trace(self, cloud, event.variable, steps), steps, now, event.interval)

    def passage_bytes(self, event: EventConfig) -> int:
        """As `Estimator.passage_bytes`."""
        cloud, steps = self.start(PATHS, 0, {}), [Step(event.horizon, ts=event.horizon)]
        return sampled_bytes(cloud_trace(self, cloud, event.variable, steps), steps, len(self.points(cloud)))


def _describe(
    variables: Mapping[str, Variable], values: Singles, log_weights: Singles, origin: Floats
) -> Beliefs:
    table = describe(
        values, log_weights, origin, np.array([variable.circular for variable in variables.values()])
    )
    return {
        name: {"mean": mean, "sd": sd, "quantiles": {_LOW: low, _MEDIAN: median, _HIGH: high}}
        for name, (mean, sd, low, median, high) in zip(variables, table.tolist(), strict=True)
    }


def weight_between(values: Floats, log_weights: Singles, low: float, high: float) -> float:
    """The share of the weight on those of (n,) `values` that lie strictly between the bounds."""
    return float(np.average((low < values) & (values < high), weights=np.exp(log_weights, dtype=float)))


def clip_belief(belief: dict[str, Any], low: float, high: float) -> None:
    """Keeps a summary within bounds, which a histogram's bins and rounding may reach a little past."""
    belief["mean"] = min(max(belief["mean"], low), high)
    belief["quantiles"] = {at: min(max(q, low), high) for at, q in belief["quantiles"].items()}


def _from_radians(belief: dict[str, Any], axis: Axis) -> None:
    """Puts a belief about an angle in the units of its axis, and on its turn."""
    factor = axis.turn / math.tau
    mean, before = axis.value(factor * belief["mean"]), belief["mean"]
    quantiles = {level: mean + factor * (at - before) for level, at in belief["quantiles"].items()}
    belief |= {"mean": mean, "sd": factor * belief["sd"], "quantiles": quantiles}
