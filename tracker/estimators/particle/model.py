"""What the particle filter asks of a model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypedDict

import numpy as np

from tracker.config.model import EventConfig
from tracker.estimators import health
from tracker.estimators.capabilities import Sample, SiteMap, Unsupported, Whereabouts
from tracker.estimators.particle.paths import cloud_trace
from tracker.estimators.protocol import Beliefs, Gauge, Input, Step, Variable
from tracker.estimators.sampling import sample_continuous
from tracker.models.continuous import ContinuousModel, wrapped
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import PATHS, sampled_bytes, sampled_passage
from tracker.numerics.types import Floats, Singles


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
    joint: ClassVar[int] = 0
    """How many leading variables form a pose, whose `mean` is that of its heaviest mode."""

    continuous: ContinuousModel | None = None
    """The system apart from this filter, if it can be written so."""

    fewest: int | None = None
    """If set, resampling keeps as many particles as are `needed`, from this up to the configured count."""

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
    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        """Adds the finite log-likelihood of `step.fresh` to the log weights, or raises `Conflict`."""

    @abstractmethod
    def example(self) -> Step:
        """A step with time and evidence, which compiles the model's kernels."""

    def scratch_bytes(self, count: int) -> int:
        """As `Estimator.scratch_bytes`, with `count` particles."""
        return 0

    def needed(self, cloud: Cloud) -> int:
        """How many particles the belief needs."""
        return len(cloud["log_weights"])

    def changed(self, cloud: Cloud, step: Step) -> bool:
        """Whether `weigh` must run although the step has no fresh reading."""
        return False

    def values(self, cloud: Cloud) -> Singles:
        """An array whose leading rows hold each particle's variables, less the origin."""
        return cloud["particles"]

    def points(self, cloud: Cloud) -> Floats:
        """(elements, n): a state for each particle, which its weight belongs to."""
        return self.values(cloud)[: len(self.variables)] + cloud["origin"][:, None]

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

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        """As `Estimator.site_maps`."""
        return {}

    def locate(self, cloud: Cloud) -> Whereabouts:
        """As `Estimator.locate`."""
        raise Unsupported("particle", "draw", "unless it models a 'robot'")

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        """P(low < variable < high): the weight of the particles there. Angles lie between -π and π."""
        row = list(self.variables).index(variable)
        values = self.values(cloud)[row].astype(float) + cloud["origin"][row]
        if self.variables[variable].circular:
            values = wrapped(values)
        return weight_between(values, cloud["log_weights"], low, high)

    def first_passage(self, cloud: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        """As `Estimator.first_passage`, from the paths along which `move` takes some of the particles."""
        now = self.probability(cloud, event.variable, *event.interval)
        return sampled_passage(cloud_trace(self, cloud, event.variable, steps), steps, now, event.interval)

    def passage_bytes(self, event: EventConfig) -> int:
        """As `Estimator.passage_bytes`."""
        cloud, steps = self.start(PATHS, 0, {}), [Step(event.horizon, ts=event.horizon)]
        return sampled_bytes(cloud_trace(self, cloud, event.variable, steps), steps, len(self.points(cloud)))


def weight_between(values: Floats, log_weights: Singles, low: float, high: float) -> float:
    """The share of the weight on those of (n,) `values` that lie strictly between the bounds."""
    return float(np.average((low < values) & (values < high), weights=np.exp(log_weights, dtype=float)))


def clip_belief(belief: dict[str, Any], low: float, high: float) -> None:
    """Keeps a summary within bounds, which a histogram's bins and rounding may reach a little past."""
    belief["mean"] = min(max(belief["mean"], low), high)
    belief["quantiles"] = {at: min(max(q, low), high) for at, q in belief["quantiles"].items()}
