"""The method `particle`: the equations in the particle filter's core."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Invalid
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.particle.core import CloudFilter
from tracker.estimators.particle.model import Cloud
from tracker.estimators.particle.points import CALM, PointParticles
from tracker.estimators.protocol import Beliefs, Condition, Estimator, Gauge, Smoothed, Span, Step
from tracker.estimators.state_space.config import StateSpaceConfig
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.inputs import SET_ASIDE, UNKNOWN
from tracker.estimators.state_space.passage import EquationPassages
from tracker.estimators.state_space.predict import ADRIFT_WORDS
from tracker.estimators.state_space.process import InDegrees, continuous_model
from tracker.estimators.state_space.transition import EquationsTransition
from tracker.models.conditioning import MISSES
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import PATHS, Trace
from tracker.models.zones.positions import Pair
from tracker.models.zones.zone import Zone
from tracker.numerics.types import Floats

_FEW = 0.05
"""The share of particles that may be lost on their way without a word."""

DrawPoints = Callable[[Floats, int, np.random.Generator], Floats]


class _EquationPoints(PointParticles):
    """Readings in degrees are weighed in radians, and none is used while a control in it is unknown."""

    _transition: EquationsTransition

    def __init__(self, equations: Equations, gaussians: Estimator[Floats], draw: DrawPoints) -> None:
        model, inputs = continuous_model(equations), equations.config.inputs
        self._gaussians, self._draw = gaussians, draw
        self._degrees = {n: it.radians for n, it in model.observations.items() if isinstance(it, InDegrees)}
        self._needed = [name for name in equations.controls if inputs[name].default is None]
        self._reads = {
            name: {equations.controls[i - equations.size] for i in equations.controls_in(it.value, it.spread)}
            for name, it in equations.sensors.items()
        }
        super().__init__(
            replace(model, observations={**model.observations, **self._degrees}),
            gaussians.inputs,
            gaussians.variables,
            {name: formula.value for name, formula in equations.sensors.items()},
            declared=True,
            gates={name: gate for name in equations.sensors if (gate := inputs[name].gate)},
        )

    def prior(self, count: int, random: np.random.Generator, beliefs: Beliefs) -> Floats:
        """A variable may be any expression, which the Gaussian filter can solve for the states."""
        if not beliefs:
            return super().prior(count, random, beliefs)
        return self._draw(self._gaussians.start(0, beliefs), count, random)

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        super().move(cloud, step, key)
        if self._transition.lost.share > _FEW:
            cloud["memory"] |= {"wary": CALM, "reason": ADRIFT_WORDS}

    def weigh(self, cloud: Cloud, step: Step, key: int) -> float | None:
        unknown = set(self._needed) - step.after.keys()
        fresh = [
            (name, math.radians(value) if name in self._degrees else value)
            for name, value in step.fresh
            if unknown.isdisjoint(self._reads[name])
        ]
        found = super().weigh(cloud, msgspec.structs.replace(step, fresh=fresh), key)
        slopes = sum(name in self._degrees for name, _ in fresh) * math.log(math.radians(1))
        return None if found is None else found + slopes

    def summarise(self, cloud: Cloud) -> dict[str, Any]:
        summary, given = super().summarise(cloud), cloud["memory"].get("controls", {})
        doubts = {name: UNKNOWN for name in self._needed if name not in given}
        notes = zip(cloud["memory"].get("inputs", ()), cloud["memory"].get("notes", ()), strict=False)
        doubts |= {name: SET_ASIDE for name, own in notes if own[MISSES] and name in self.inputs}
        if doubts:
            summary["health"]["suspect"] = doubts | summary["health"].get("suspect", {})
        return summary

    def example(self) -> Step:
        given = dict.fromkeys(self._needed, 0.0)
        return msgspec.structs.replace(super().example(), during=given, after=given)


class StateSpaceParticles(CloudFilter):
    """What does not depend on the belief is answered by `gaussians`, a filter of the same equations.

    `draw` gives points from one of that filter's states.
    """

    renewable = frozenset({"variables"})
    config: StateSpaceConfig
    model: _EquationPoints

    def __init__(
        self, config: StateSpaceConfig, equations: Equations, gaussians: Estimator[Floats], draw: DrawPoints
    ) -> None:
        super().__init__(config, _EquationPoints(equations, gaussians, draw), config.particles)
        self._equations, self._gaussians, self._passages = equations, gaussians, EquationPassages(equations)
        self.fitter = gaussians.fitter  # type: ignore[misc]

    def probability(self, state: Cloud, variable: str, low: float, high: float) -> float:
        return super().probability(state, *self._with_bounds(variable, low, high))

    def smooth_between(
        self, steps: Sequence[Step], start: Cloud, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        spans = [span if isinstance(span, Zone) else self._with_bounds(*span) for span in spans]
        return super().smooth_between(steps, start, spans)

    def _with_bounds(self, variable: str, low: float, high: float) -> Span:
        """What sits at a bound counts as beyond it, so that an empty tank is `below: 0`."""
        if (row := self._equations.state_of(self._equations.variables[variable].value)) >= 0:
            least, most = list(self.config.states.values())[row].bounds
            low = math.nextafter(low, -math.inf) if low == most else low
            high = math.nextafter(high, math.inf) if high == least else high
        return variable, low, high

    def first_passage(self, state: Cloud, event: EventConfig, steps: Sequence[Step]) -> Passage:
        if event.states:
            shares = self.summarise(state)["beliefs"][event.variable]["probs"]
            return self._passages.of_modes(np.array(list(shares.values())), event, steps)
        now = self.probability(state, event.variable, *event.interval)
        return self._passages.of_points(
            self.points(state, PATHS, np.random.default_rng(0)), now, event, steps
        )

    def position_paths(self, state: Cloud, pair: Pair, steps: Sequence[Step]) -> Trace:
        return self._passages.paths(self.points(state, PATHS, np.random.default_rng(0)), pair, steps)

    def passage_bytes(self, event: EventConfig) -> int:
        return self._passages.work_bytes(event, 0) + 32 * self.config.particles

    def warnings(self) -> Iterable[Invalid]:
        return self._passages.warnings()

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return self._gaussians.sample(steps, random)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return self._gaussians.bears_on(name, variable)

    def gauges(self) -> dict[str, Gauge]:
        return self._gaussians.gauges()

    def lacks(self) -> dict[Capability, str]:
        return self._gaussians.lacks() | {"rank": "with the method 'particle'"}

    def choices(self) -> Iterable[str]:
        return [
            f"runs a particle filter of {self.config.particles:,} particles (particle), since it is set so"
        ]

    def layout(self) -> dict[str, str]:
        same = self._gaussians.layout()
        return super().layout() | {"states": same["states"], "modes": same["modes"], "belief": "particles"}

    def rebase(self, state: Cloud, stored: Mapping[str, str], beliefs: Beliefs | None) -> Cloud:
        """Bounds may have moved."""
        return self.model.bounded(state)
