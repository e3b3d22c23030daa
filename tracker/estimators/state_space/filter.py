"""The `state_space` family: a belief about any system of equations, as a sum of Gaussians."""

import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Invalid
from tracker.estimators import health
from tracker.estimators.capabilities import Sample
from tracker.estimators.fitting import Fitter
from tracker.estimators.lazy import in_order
from tracker.estimators.protocol import (
    Beliefs,
    Condition,
    Estimator,
    Gauge,
    Input,
    Prediction,
    Smoothed,
    Step,
    Variable,
)
from tracker.estimators.sampling import sample_continuous
from tracker.estimators.state_space.beliefs import Summariser
from tracker.estimators.state_space.config import StateSpaceConfig
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.gaussians import merge, tame
from tracker.estimators.state_space.inputs import SET_ASIDE, UNKNOWN, declared_inputs, gauges_of
from tracker.estimators.state_space.machine import (
    ADRIFT,
    COUNT,
    INPUTS,
    LOG_WEIGHT,
    MEAN,
    MODE,
    NAMES,
    NOTES,
    Machine,
    assemble,
)
from tracker.estimators.state_space.particles import StateSpaceParticles
from tracker.estimators.state_space.passage import EquationPassages
from tracker.estimators.state_space.predict import ADRIFT_WORDS
from tracker.estimators.state_space.prior import prior_gaussians
from tracker.estimators.state_space.process import continuous_model
from tracker.estimators.state_space.smoothing import smoothed
from tracker.estimators.state_space.stepping import stepping
from tracker.models.conditioning import MISSES
from tracker.models.continuous import ContinuousModel
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import Trace
from tracker.models.zones.positions import Pair, Positions
from tracker.numerics.types import Floats

_METHODS = {
    "kalman": "the exact Kalman filter",
    "ekf": "an extended Kalman filter",
    "ukf": "an unscented Kalman filter",
}


class StateSpace(Estimator[Floats]):
    """The Kalman, extended and unscented filters, their Gaussian sum and their interacting multiple models.

    `machine` lays out its state.
    """

    Config = StateSpaceConfig
    temporal = True
    fitter = Fitter("tracker.learning.continuous:fit_state_space_model", ("start", "label", "fixed"))
    renewable = frozenset({"sensors", "controls", "gaussians", "variables"})
    config: StateSpaceConfig

    def __new__(cls, config: StateSpaceConfig) -> Any:
        """Particles have a state of another kind, and so an estimator of their own."""
        if config.method != "particle":
            return super().__new__(cls)
        gaussians = cls(config.model_copy(update={"method": "ekf"}))
        return StateSpaceParticles(config, gaussians.equations, gaussians, gaussians.points)

    def __init__(self, config: StateSpaceConfig) -> None:
        super().__init__(config)
        equations = self.equations = Equations(config)
        self.method, self._gaussians, self._reason = equations.choose()
        m = self.machine = assemble(equations, self.method == "ukf", self._gaussians)
        self._summariser = Summariser(equations, m)
        self._passages = EquationPassages(equations)
        self.variables = {
            name: Variable(axis=axis, stops=equations.stops(name), unit=equations.unit(name))
            for name, axis in equations.axes.items()
        }
        self.variables |= (
            {config.modes.variable: Variable(tuple(config.modes.states))} if config.modes else {}
        )

        table = health.start([formula.value for formula in equations.sensors.values()])
        inputs, names = (
            [math.nan] * (2 * m.controls + m.readings),
            zlib.crc32(repr(equations.controls).encode()),
        )
        self._header = np.concatenate([[0, 0, names], inputs, np.zeros(NOTES * m.readings), table.ravel()])
        self._health_at, self._sensors = m.begin - table.size, list(equations.sensors)
        self._needed = [name for name in equations.controls if config.inputs[name].default is None]

    @cached_property
    def _prior(self) -> Floats:
        return self._state(prior_gaussians(self.equations, {}))

    @cached_property
    def inputs(self) -> Mapping[str, Input]:  # type: ignore[override]
        return declared_inputs(self.equations, self.model)

    @cached_property
    def model(self) -> ContinuousModel:
        """The same system, apart from this filter."""
        return continuous_model(self.equations)

    def _state(self, gaussians: Floats) -> Floats:
        state = np.append(self._header, gaussians)
        state[COUNT] = len(gaussians)
        for gaussian in self._summariser.gaussians(state):
            tame(self.machine, gaussian)
        return state

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        return self._state(prior_gaussians(self.equations, beliefs)) if beliefs else self._prior.copy()

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        # The first call makes the function that takes this one's place.
        take = vars(self)["step"] = stepping(self.equations, self.machine)
        return take(state, step)

    def summarise(self, state: Floats) -> dict[str, Any]:
        notes = NOTES * len(self._sensors)
        cells = state[self._health_at - notes : self.machine.begin].tolist()
        report = health.report_from(cells, notes, self._sensors)
        given = self._summariser.controls(state) if self._needed else {}
        doubts = {name: UNKNOWN for name in self._needed if name not in given}
        doubts |= {name: SET_ASIDE for i, name in enumerate(self._sensors) if cells[NOTES * i + MISSES]}
        if state.item(ADRIFT):
            doubts["filter"] = ADRIFT_WORDS
        if doubts:
            report["suspect"] = doubts | report.get("suspect", {})
        return {"beliefs": self._summariser.beliefs(state), "health": report}

    def probability(self, state: Floats, variable: str, low: float, high: float) -> float:
        return self._summariser.probability(state, variable, low, high)

    def first_passage(self, state: Floats, event: EventConfig, steps: Sequence[Step]) -> Passage:
        gaussians, n = self._summariser.gaussians(state), self.machine.own
        weights = np.exp(gaussians[:, LOG_WEIGHT]) / np.exp(gaussians[:, LOG_WEIGHT]).sum()
        if event.states:
            shares = np.bincount(gaussians[:, MODE].astype(int), weights, len(self.equations.modes))
            return self._passages.of_modes(shares.astype(float), event, steps)
        parts = weights, gaussians[:, MEAN : MEAN + n], gaussians[:, MEAN + n :].reshape(-1, n, n)
        if curve := self._passages.of_gaussians(list(zip(*parts, strict=True)), event, steps):
            return curve
        now = self.probability(state, event.variable, *event.interval)
        return self._passages.of_points(self._summariser.even_points(state), now, event, steps)

    def passage_bytes(self, event: EventConfig) -> int:
        return self._passages.work_bytes(event, self.machine.keep)

    def positions(self, state: Floats, pair: Pair) -> Positions:
        return self._summariser.positions(state, pair)

    def position_paths(self, state: Floats, pair: Pair, steps: Sequence[Step]) -> Trace:
        return self._passages.paths(self._summariser.even_points(state), pair, steps)

    def moments(self, state: Floats) -> tuple[Floats, Floats, Floats]:
        """Each Gaussian's weight (k,), mean (k, states) and covariance (k, states, states)."""
        gaussians, n = self._summariser.gaussians(state), self.machine.own
        roots = gaussians[:, MEAN + n :].reshape(-1, n, n)
        return np.exp(gaussians[:, LOG_WEIGHT]), gaussians[:, MEAN : MEAN + n].copy(), roots @ roots.mT

    def points(self, state: Floats, count: int, random: np.random.Generator) -> Floats:
        """Points of `model`, drawn from a belief."""
        return self._summariser.points(
            state, random.random(count), random.standard_normal((self.machine.own, count))
        )

    def smooth(self, steps: Sequence[Step], start: Floats | None = None) -> Sequence[Beliefs]:
        return in_order(beliefs for beliefs, _ in self._backwards(steps, start, ()))

    def smooth_between(
        self, steps: Sequence[Step], start: Floats, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        return iter(in_order(self._backwards(steps, start, spans)))

    def _backwards(
        self, steps: Sequence[Step], start: Floats | None, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        start = self._prior if start is None else start
        for state in smoothed(self.equations, self.machine, self._with_passengers, start, steps):
            yield self._summariser.beliefs(state), [self.chance(state, span) for span in spans]

    @cached_property
    def _with_passengers(self) -> Machine:
        return assemble(self.equations, self.method == "ukf", self._gaussians, passengers=True)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return sample_continuous(self._world, self.variables, steps, random)

    @cached_property
    def _world(self) -> ContinuousModel:
        return continuous_model(self.equations, restarts=False)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return self.equations.bears_on(name, variable)

    def gauges(self) -> dict[str, Gauge]:
        return gauges_of(self.equations)

    def predict_readings(
        self, state: Floats, inputs: Sequence[str], variables: Sequence[str]
    ) -> dict[str, Prediction]:
        gauges = self.gauges()
        return {name: gauges.get(name, "it does not read one variable directly") for name in inputs}

    def scratch_bytes(self) -> int:
        m = self.machine
        each = m.work.nbytes + m.registers.nbytes + m.own * m.squares.nbytes // len(m.squares)
        return m.keep * each + m.joints.nbytes

    def choices(self) -> Iterable[str]:
        method = _METHODS[self.method]
        if self.machine.splits:
            method += f" that splits into up to {self.machine.keep} Gaussians"
        if self.equations.modes:
            method += ", in each of the interacting modes"
        return [f"runs {method} ({self.method}), since {self._reason}"]

    def warnings(self) -> Iterable[Invalid]:
        yield from self._passages.warnings()
        for name, state in self.config.states.items():
            if state.angle and state.sd > 1 and not self.machine.splits and self.method != "kalman":
                yield Invalid(
                    "one Gaussian cannot follow so wide an angle; use 'method: auto'", "states", name
                )

    def layout(self) -> dict[str, str]:
        states = [f"{name} (angle)" if state.angle else name for name, state in self.config.states.items()]
        own = {"states": states, "modes": self.equations.modes, "controls": self.equations.controls}
        own |= {"sensors": self._sensors, "gaussians": [str(self.machine.keep)], "belief": ["Gaussians"]}
        return super().layout() | {key: ", ".join(names) for key, names in own.items()}

    def renew(self, state: Floats) -> Floats:
        """Where fewer Gaussians are now kept, the lightest join the heaviest of their modes."""
        m = self.machine
        stored = state[len(state) - int(state[COUNT]) * m.length :].reshape(-1, m.length)
        kept = list(
            stored[np.argsort(-stored[:, LOG_WEIGHT], kind="stable")] if len(stored) > m.keep else stored
        )
        for index in reversed(range(len(kept))):
            heaviest = next(g for g in kept if g[MODE] == kept[index][MODE])
            if len(kept) > m.keep and heaviest is not kept[index]:
                merge(m, heaviest, lightest := kept.pop(index), lightest[LOG_WEIGHT])
        renewed = self._state(np.array(kept))
        same = slice(ADRIFT, INPUTS + 2 * m.controls if state[NAMES] == renewed[NAMES] else NAMES)
        renewed[same] = state[same]
        return renewed
