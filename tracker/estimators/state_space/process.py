"""The equations as a `ContinuousModel`, from which particles, simulations and first passages draw."""

import math
import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from tracker.estimators.state_space import flow
from tracker.estimators.state_space.equations import BENT, SPREAD, Equations
from tracker.estimators.state_space.machine import (
    BENDS,
    DIPS,
    ERRORS,
    HIGH,
    KICKS,
    LOW,
    MOVED,
    MOVES,
    POINTS,
    START,
    START_SD,
    TOLERANCE,
    WALLED,
    Machine,
    assemble,
    generator,
)
from tracker.estimators.state_space.update import legs
from tracker.models.axes import Circle
from tracker.models.censoring import NumericInput
from tracker.models.continuous import (
    ContinuousModel,
    Controls,
    Observation,
    Readout,
    Transition,
    element,
    wrapped,
)
from tracker.models.linear import CHANGE, NOISE, ROOT, exact_step
from tracker.models.noise import NoisyReadout, SensorNoise
from tracker.numerics.types import Floats
from tracker.values import Value

_FEWEST, _MOST = 16, 2048
"""Points that move together. Among a few, the choice of substep would depend on each one's own noise."""
_TOGETHER, _LEGS_ALONE = 400, 8
"""After so many attempts at a shared substep, each point goes on by itself, in so many legs."""


class EquationsTransition(Transition):
    """The states, and then the index of the mode if there are modes."""

    def __init__(self, equations: Equations, restarts: bool = True) -> None:
        config, n, self._restarts = equations.config, equations.size, restarts
        self._equations, self._generator = equations, generator(equations)
        self._machines = {_FEWEST: assemble(equations, False, 1, lanes=_FEWEST)}
        self._lock = threading.Lock()
        self._states = self._machines[_FEWEST].states[:TOLERANCE].copy()
        self.names = [*config.states, *([config.modes.variable] if config.modes else [])]
        self.angles = [i for i, state in enumerate(config.states.values()) if state.angle]
        self.discrete = list(range(n, len(self.names)))
        self.bounds = np.hstack([self._states[LOW : HIGH + 1], [[0], [len(equations.modes) - 1]]])
        self.bounds = self.bounds[:, : len(self.names)]
        self._curved = bool(equations.table[0, BENT] or self._states[WALLED].any())
        self._varies = [i for i, rate in enumerate(equations.rates) if equations.states_in(rate.spread)]
        """The states whose wander depends on the state."""

    def start(self, count: int, random: np.random.Generator) -> Floats:
        """The prior of a state with bounds is the part of its normal between them."""
        from scipy.special import ndtr, ndtri

        config, (means, _, low, high) = self._equations.config, self._states[: HIGH + 1, :, None]
        sds = np.array([[state.sd] for state in config.states.values()])
        least, most = (ndtr((bound - means) / np.maximum(sds, 1e-290)) for bound in (low, high))
        shares = (least + (most - least) * random.random((len(means), count))).clip(1e-17, 1 - 1e-16)
        points = (means + sds * ndtri(shares)).clip(low, high)
        if config.modes:
            points = np.vstack([points, random.choice(len(config.modes.states), count, p=config.modes.start)])
        points[self.angles] = wrapped(points[self.angles])
        return np.asarray(points)

    def draw(self, points: Floats, elapsed: float, controls: Controls, random: np.random.Generator) -> Floats:
        points, n, modes = points.copy(), self._equations.size, len(self._generator)
        if not elapsed:
            return points
        given, stretches = self._equations.given(controls), legs(-self._generator.min(), elapsed)
        if modes > 1:
            chances = exact_step(self._generator, np.zeros(modes), elapsed / stretches)[0].cumsum(axis=1)[
                :, :-1
            ]
        for _ in range(stretches):
            if modes > 1:
                points[n] = (random.random((points.shape[1], 1)) > chances[points[n].astype(int)]).sum(axis=1)
            for mode in range(modes):
                own = np.flatnonzero(points[n] == mode) if modes > 1 else np.arange(points.shape[1])
                for first in range(0, len(own), _MOST):
                    block = own[first : first + _MOST]
                    padded = points[:n].take(
                        block if len(block) >= _FEWEST else np.resize(block, _FEWEST), axis=1
                    )
                    with self._lock, np.errstate(all="ignore"):
                        machine = self._machine(padded.shape[1], mode, given)
                        moved = self._move(machine, 1 + mode, padded, len(block), elapsed / stretches, random)
                        points[:n, block] = moved[:, : len(block)]
        points[self.angles] = wrapped(points[self.angles])
        return points

    def _machine(self, count: int, mode: int, controls: list[float]) -> Machine:
        lanes = 1 << (count - 1).bit_length()
        if lanes not in self._machines:
            self._machines[lanes] = assemble(self._equations, False, 1, lanes=lanes)
        machine = self._machines[lanes]
        for register, value in enumerate([*controls, *(np.arange(machine.modes) == mode)], machine.own):
            machine.registers[register] = value
        return machine

    def _move(
        self, m: Machine, bank: int, points: Floats, wanted: int, elapsed: float, random: np.random.Generator
    ) -> Floats:
        """All the points take substeps together, as long as that goes well. The first `wanted` matter."""
        count, h = points.shape[1], elapsed
        work, squares = m.work[:, :, :count], m.squares[bank]
        work[POINTS] = points
        for _ in range(_TOGETHER):
            flow.linearise(
                m,
                bank,
                count,
                _FEWEST if m.table[0, BENT] else 1,
                count - 1 if self._varies else 0,
                1 / count,
            )
            flow.prepare(m, bank, h)
            before = self._kick(m, bank, count, h, random)
            flow.attempt(m, bank, count, 0)
            error = 0.0
            if self._curved:
                sds = np.sqrt(squares[NOISE].diagonal())[:, None]
                allowed = 0.03 * sds + 1e-3 * abs(work[MOVED]) + 1e-13 * abs(work[POINTS]) + 1e-12
                errors = np.maximum(abs(work[ERRORS]), abs(work[BENDS]) / 300) / allowed
                error = math.sqrt(np.square(errors.max(axis=0)).mean())
                if m.table[0, BENT]:
                    error = max(error, squares[CHANGE].diagonal().max() / 2)
                for i, variances in zip(self._varies, before, strict=True):
                    after = np.square(m.registers[m.table[i, SPREAD], :count])
                    error = max(
                        error, 5 * (after - variances).std() / (after.mean() + variances.mean() + 1e-300)
                    )
            if error <= 1:
                flow.arrive(m, bank, count, 1)
                if (elapsed := elapsed - h) <= 0:
                    return self._sane(m, work[POINTS].copy(), random)
            h = min(h * flow.resized(error) if 0 < error < math.inf else h * (0.1 if error else 8), elapsed)
        return self._sane(m, self._move_alone(m, work[POINTS, :, :wanted].copy(), elapsed, random), random)

    def _kick(self, m: Machine, bank: int, count: int, h: float, random: np.random.Generator) -> Floats:
        """Draws a prepared substep's noise. Returns each lane's variance for the wanders that vary."""
        work, noise = (m.work if bank else m.alone)[:, :, :count], m.squares[bank, NOISE]
        kicks = m.squares[bank, ROOT] @ random.standard_normal((m.own, count))
        ratios, own = (
            np.ones((m.own, count if self._varies else 1)),
            np.square(m.registers[m.table[self._varies, SPREAD], :count]),
        )
        for i, variances in zip(self._varies, own, strict=True):
            if noise[i, i] > 0 and m.diffusion[bank, i] > 0:
                ratios[i] = variances / m.diffusion[bank, i]
                kicks += np.outer(noise[i] / noise[i, i], (np.sqrt(ratios[i]) - 1) * kicks[i])
        work[KICKS] = kicks
        for i in np.flatnonzero(self._states[WALLED]).tolist():
            variance = min(noise[i, i], m.diffusion[bank, i] * h) * ratios[i]
            work[DIPS, i] = 2 * variance * random.standard_exponential(count)
        return own

    def _move_alone(self, m: Machine, points: Floats, elapsed: float, random: np.random.Generator) -> Floats:
        """Each leg follows the equations with no noise, and then adds what they would where it ends."""
        h, work, failures = elapsed / _LEGS_ALONE, m.alone[:, :, 0], 0
        m.states[TOLERANCE] = 1e-6 * m.states[START_SD]
        for done, point in enumerate(points.T):
            budget, work[POINTS] = max(20 * m.budget // points.shape[1], 400), point
            for _ in range(_LEGS_ALONE):
                work[KICKS] = work[DIPS] = 0.0
                if (budget := flow.follow(m, h, budget)) < 0:
                    break
                flow.linearise(m, 0, 1, 1, 0, 0.0)
                flow.prepare(m, 0, h)
                self._kick(m, 0, 1, h, random)
                work[MOVED] = work[KICKS]
                flow.arrive(m, 0, 1, 1)
            failures += budget < 0
            point[self._states[MOVES] > 0] = np.nan if budget < 0 else work[POINTS, self._states[MOVES] > 0]
            if failures > _FEWEST + done / 2:
                points[self._states[MOVES] > 0, done:] = np.nan
                break
        return points

    def _sane(self, m: Machine, points: Floats, random: np.random.Generator) -> Floats:
        """A point that ran away, or could not be followed, starts again. Without `restarts` it is NaN."""
        limits = flow.RUNAWAY * (1 + abs(self._states[START]) + self._states[START_SD])
        if (lost := ~(abs(points) < limits[:, None])).any():
            if not self._restarts:
                return np.where(lost, np.nan, points)
            lost[self._states[MOVES] > 0] |= lost.any(axis=0)
            points[lost] = self.start(points.shape[1], random)[: m.own][lost]
        return points


@dataclass(frozen=True)
class InDegrees(Observation):
    """A sensor whose readings are in degrees, from `low` on."""

    radians: Observation
    low: float

    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        return self.radians.log_likelihood(points, controls, math.radians(value)) + math.log(math.radians(1))

    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> Floats | None:
        drawn = self.radians.draw(points, controls, random)
        return None if drawn is None else (np.degrees(drawn) - self.low) % 360 + self.low


def continuous_model(equations: Equations, restarts: bool = True) -> ContinuousModel:
    """A sensor's `gate` is no part of it."""
    config, observations = equations.config, {}

    def readout(node: int, factor: float = 1.0) -> Readout:
        plain: Readout = partial(equations.evaluate, node)
        return plain if factor == 1 else lambda points, controls: factor * plain(points, controls)

    for name, formula in equations.sensors.items():
        sensor, axis = config.inputs[name], equations.sensor_axes[name]
        factor = math.tau / axis.turn if axis.turn else 1.0
        steady = not equations.graph.reads[formula.spread]
        sd = (
            factor * float(equations.constants[formula.spread]) if steady else readout(formula.spread, factor)
        )
        noise = SensorNoise(
            sensor if factor == 1 else NumericInput(), 1.0, dof=sensor.dof, angle=bool(axis.turn)
        )
        observation: Observation = NoisyReadout(readout(formula.value, factor), sd, noise)
        if isinstance(axis, Circle) and factor != 1:
            observation = InDegrees(observation, axis.low if sensor.min is None else sensor.min)
        observations[name] = observation

    def on_axis(name: str) -> Readout:
        plain, axis = readout(equations.variables[name].value), equations.axes[name]
        return (lambda points, controls: axis.value(plain(points, controls))) if axis.turn else plain

    variables = {name: on_axis(name) for name in equations.variables}
    variables |= {config.modes.variable: element(equations.size)} if config.modes else {}
    return ContinuousModel(EquationsTransition(equations, restarts), observations, variables)
