"""The filter core: sequential importance sampling, with resampling when the weights grow uneven."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Conflict
from tracker.estimators.capabilities import Capability, Sample, SiteMap, Whereabouts
from tracker.estimators.fitting import CONTINUOUS_OPTIONS, Fitter
from tracker.estimators.particle.config import ParticleConfig
from tracker.estimators.particle.custom import custom_particles
from tracker.estimators.particle.localisation.robot import Robot
from tracker.estimators.particle.model import Cloud, Model
from tracker.estimators.particle.noise import branch
from tracker.estimators.particle.summary import describe
from tracker.estimators.particle.vitals import Vitals
from tracker.estimators.particle.weights import normalise, resample
from tracker.estimators.protocol import QUANTILES, Beliefs, Estimator, Gauge, Step
from tracker.models.passage.curve import Passage
from tracker.numerics.parallel import most_threads
from tracker.numerics.types import Floats

_START, _RESAMPLE, _MOVE, _WEIGH = range(4)
_LOW, _MEDIAN, _HIGH = QUANTILES


class ParticleFilter(Estimator[Cloud]):
    """Filters the model that the config describes, or `model` in its place."""

    Config = ParticleConfig
    temporal = True
    fitter = Fitter("tracker.learning.continuous:fit_particle_model", CONTINUOUS_OPTIONS)
    config: ParticleConfig

    def __init__(self, config: ParticleConfig, model: Model | None = None) -> None:
        super().__init__(config)
        most_threads()  # A bad setting shows now, and not at the first large step.
        self.model = model or _build(config)
        self.continuous = self.model.continuous
        self.inputs = self.model.inputs
        self.variables = self.model.variables
        self._fewest = min(self.model.fewest or config.particles, config.particles)
        self._circular = np.array([variable.circular for variable in self.variables.values()])

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Cloud:
        return self.model.start(self.config.particles, branch(key, _START), beliefs or {})

    def step(self, state: Cloud, step: Step) -> tuple[Cloud, float]:
        cloud, count, fewest, log_likelihood = state.copy(), self.config.particles, self._fewest, 0.0
        # Resampling adds noise, so it waits until the weighted cloud has been summarised.
        held = len(cloud["log_weights"])
        if cloud["ess"] < self.config.resample_below * held or not fewest <= held <= count:
            if fewest < count:
                count = min(max(self.model.needed(cloud), fewest), count)
            cloud["particles"], cloud["log_weights"] = resample(
                cloud["particles"], cloud["log_weights"], count, branch(step.key, _RESAMPLE)
            )
            cloud["ess"] = float(count)
        if step.elapsed > 0:
            self.model.move(cloud, step, branch(step.key, _MOVE))
        if step.fresh or self.model.changed(cloud, step):
            before = cloud["log_weights"]
            self.model.weigh(cloud, step, branch(step.key, _WEIGH))
            if cloud["log_weights"] is not before:
                cloud["log_weights"], log_likelihood, cloud["ess"] = normalise(cloud["log_weights"])
                if not math.isfinite(log_likelihood):
                    raise Conflict("no particle can explain the readings")
        return cloud, log_likelihood

    def summarise(self, state: Cloud) -> dict[str, Any]:
        table, found = describe(
            self.model.values(state), state["log_weights"], state["origin"], self._circular, self.model.joint
        )
        beliefs: Beliefs = {
            name: {"mean": mean, "sd": sd, "quantiles": {_LOW: low, _MEDIAN: median, _HIGH: high}}
            for name, (mean, sd, low, median, high) in zip(self.variables, table.tolist(), strict=True)
        }
        summary: dict[str, Any] = {"beliefs": beliefs, "health": {"ess": state["ess"]}}
        if len(found):
            modes = [dict(zip(("weight", *beliefs), mode, strict=False)) for mode in found.tolist()]
            for name, mean in list(modes[0].items())[1:]:
                _move_mean(beliefs[name], mean, self.variables[name].circular)
            if len(modes) > 1:
                summary["modes"] = modes
        self.model.annotate(state, summary)
        return summary

    def probability(self, state: Cloud, variable: str, low: float, high: float) -> float:
        return self.model.probability(state, variable, low, high)

    def first_passage(self, state: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        return self.model.first_passage(state, event, steps)

    def passage_bytes(self, event: EventConfig) -> int:
        return self.model.passage_bytes(event) + 32 * self.config.particles

    def points(self, state: Cloud, count: int, random: np.random.Generator) -> Floats:
        """(elements, count): states of `continuous` drawn from a belief, in no order."""
        columns = np.arange(len(state["log_weights"]), dtype=np.float32)[None]
        chosen = resample(columns, state["log_weights"], count, int(random.integers(2**63)))[0][0]
        return self.model.points(state).take(random.permutation(chosen.astype(np.intp)), axis=1)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return self.model.sample(steps, random)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return self.model.bears_on(name, variable)

    def gauges(self) -> dict[str, Gauge]:
        return self.model.gauges()

    def scratch_bytes(self) -> int:
        return self.model.scratch_bytes(self.config.particles)

    def lacks(self) -> dict[Capability, str]:
        lacking = super().lacks()
        if self.config.robot:
            lacking["fit"] = "if it models a 'robot'"
        if not self.site_maps():
            lacking["draw"] = "unless it models a 'robot'"
        return lacking

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        return self.model.site_maps()

    def locate(self, state: Cloud) -> Whereabouts:
        return self.model.locate(state)

    def warm_up(self) -> None:
        cloud = self.start()
        for _ in range(2):
            cloud = self.step(cloud, self.model.example())[0]
            cloud["ess"] = -1.0
        self.summarise(cloud)

    def layout(self) -> dict[str, str]:
        return super().layout() | {"particles": self.model.rows}


def _build(config: ParticleConfig) -> Model:
    if config.robot:
        return Robot(config.robot, config.inputs, config.particles)
    if config.custom:
        return custom_particles(config.custom, config.inputs)
    return Vitals(config.vitals or {}, config.inputs)


def _move_mean(belief: dict[str, Any], mean: float, circular: bool) -> None:
    """Replaces a belief's mean, and keeps an angle's quantiles on the same turn as it."""
    if circular and (turns := round((mean - belief["mean"]) / math.tau)):
        belief["quantiles"] = {level: at + turns * math.tau for level, at in belief["quantiles"].items()}
    belief["mean"] = mean
