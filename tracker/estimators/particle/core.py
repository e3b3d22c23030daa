"""The filter core: sequential importance sampling, with resampling when the weights grow uneven."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tracker.config.model import EventConfig, ModelConfig
from tracker.errors import Conflict
from tracker.estimators.capabilities import Sample
from tracker.estimators.lazy import in_order
from tracker.estimators.particle.model import Cloud, Model
from tracker.estimators.particle.noise import branch
from tracker.estimators.particle.smoother import smooth
from tracker.estimators.particle.weights import normalise, parents_of, weights_of
from tracker.estimators.protocol import Beliefs, Condition, Estimator, Gauge, Smoothed, Step
from tracker.models.continuous import stacked
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import PATHS, Trace, trace_of
from tracker.models.zones.positions import Pair, Positions
from tracker.numerics.parallel import most_threads
from tracker.numerics.types import Floats

_START, _RESAMPLE, _MOVE, _WEIGH = range(4)


class CloudFilter(Estimator[Cloud]):
    """Filters a `Model` with so many particles, and resamples below this share of them."""

    temporal = True

    def __init__(
        self, config: ModelConfig, model: Model, particles: int, resample_below: float = 0.5
    ) -> None:
        super().__init__(config)
        most_threads()  # A bad setting shows now, and not at the first large step.
        self.model, self.continuous = model, model.continuous
        self.inputs, self.variables = model.inputs, model.variables
        self._particles, self._resample_below = particles, resample_below

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Cloud:
        return self.model.start(self._particles, branch(key, _START), beliefs or {})

    def step(self, state: Cloud, step: Step) -> tuple[Cloud, float]:
        cloud, count, log_likelihood = state.copy(), self._particles, 0.0
        # Resampling adds noise, so it waits until the weighted cloud has been summarised.
        held = len(cloud["log_weights"])
        if cloud["ess"] < self._resample_below * held or held != count:
            self.model.resample(cloud, count, branch(step.key, _RESAMPLE))
            cloud["ess"] = float(count)
        if step.elapsed > 0:
            self.model.move(cloud, step, branch(step.key, _MOVE))
        if step.fresh or self.model.changed(cloud, step):
            before = cloud["log_weights"]
            apart = self.model.weigh(cloud, step, branch(step.key, _WEIGH)) or 0.0
            if cloud["log_weights"] is not before:
                cloud["log_weights"], log_likelihood, cloud["ess"] = normalise(cloud["log_weights"])
                if not math.isfinite(log_likelihood := log_likelihood + apart):
                    raise Conflict("no particle can explain the readings")
        return cloud, log_likelihood

    def summarise(self, state: Cloud) -> dict[str, Any]:
        return self.model.summarise(state)

    def smooth(self, steps: Sequence[Step], start: Cloud | None = None) -> Sequence[Beliefs]:
        return in_order(beliefs for beliefs, _ in self._backwards(steps, start or self.start(), ()))

    def smooth_between(
        self, steps: Sequence[Step], start: Cloud, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        return iter(in_order(self._backwards(steps, start, spans)))

    def _backwards(
        self, steps: Sequence[Step], start: Cloud, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        return smooth(self.model, lambda cloud, step: self.step(cloud, step)[0], start, steps, spans)

    def probability(self, state: Cloud, variable: str, low: float, high: float) -> float:
        return self.model.probability(state, variable, low, high)

    def first_passage(self, state: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        return self.model.first_passage(state, event, steps)

    def passage_bytes(self, event: EventConfig) -> int:
        return self.model.passage_bytes(event) + 32 * self._particles

    def positions(self, state: Cloud, pair: Pair) -> Positions:
        return self.model.positions(state, pair)

    def position_paths(self, state: Cloud, pair: Pair, steps: Sequence[Step]) -> Trace:
        if not self.continuous:
            return super().position_paths(state, pair, steps)
        read = stacked([self.continuous.variables[name] for name in pair])
        points = self.points(state, PATHS, np.random.default_rng(1))
        return trace_of(self.continuous.transition, read, points, steps)

    def points(self, state: Cloud, count: int, random: np.random.Generator) -> Floats:
        """(elements, count): states of `continuous` drawn from a belief, in no order."""
        chosen = parents_of(weights_of(state["log_weights"]), count, random)
        return self.model.points(state).take(random.permutation(chosen), axis=1)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return self.model.sample(steps, random)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return self.model.bears_on(name, variable)

    def gauges(self) -> dict[str, Gauge]:
        return self.model.gauges()

    def scratch_bytes(self) -> int:
        return self.model.scratch_bytes(self._particles)

    def warm_up(self) -> None:
        cloud = self.start()
        for _ in range(2):
            cloud = self.step(cloud, self.model.example())[0]
            cloud["ess"] = -1.0
        self.model.warm_up()
        self.summarise(cloud)

    def layout(self) -> dict[str, str]:
        return super().layout() | {"particles": self.model.rows}
