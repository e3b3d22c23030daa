"""Moves points along the equations, each with noise of its own."""

import math
import threading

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
    RATES,
    START,
    START_SD,
    TANGLED,
    TOLERANCE,
    UNIT,
    WALLED,
    Machine,
    assemble,
    generator,
)
from tracker.estimators.state_space.update import legs
from tracker.models.continuous import (
    Controls,
    Transition,
    wrapped,
)
from tracker.models.linear import CHANGE, NOISE, PHI_1, ROOT, exact_step
from tracker.numerics.types import Floats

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
        self._lock, self.lost = threading.Lock(), threading.local()
        """`lost.share` is that of the points which this thread's last `draw` had to start again."""
        self._states = self._machines[_FEWEST].states[:TOLERANCE].copy()
        self.names = [*config.states, *([config.modes.variable] if config.modes else [])]
        self.angles = [i for i, state in enumerate(config.states.values()) if state.angle]
        self.discrete = list(range(n, len(self.names)))
        self.bounds = np.hstack([self._states[LOW : HIGH + 1], [[0], [len(equations.modes) - 1]]])
        self.bounds = self.bounds[:, : len(self.names)]
        self._farthest = flow.RUNAWAY * (1 + abs(self._states[START]) + self._states[START_SD])[:, None]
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
        self.lost.share = 0.0
        if not elapsed:
            return points
        given, stretches = self._equations.given(controls), legs(-self._generator.min(), elapsed)
        if modes > 1:
            switching = exact_step(self._generator, np.zeros(modes), elapsed / stretches)[0]
            chances = switching[:, :-1].cumsum(axis=1)
        for _ in range(stretches):
            if modes > 1:
                points[n] = (random.random((points.shape[1], 1)) > chances[points[n].astype(int)]).sum(axis=1)
            for mode in range(modes):
                own = np.flatnonzero(points[n] == mode) if modes > 1 else np.arange(points.shape[1])
                for first in range(0, len(own), _MOST):
                    block = own[first : first + _MOST]
                    padded = points[:n].take(np.resize(block, max(len(block), _FEWEST)), axis=1)
                    with self._lock, np.errstate(all="ignore"):
                        m, h = self._machine(padded.shape[1], mode, given), elapsed / stretches
                        moved = self._move(m, 1 + mode, padded, len(block), h, random)
                        if (lost := ~(abs(moved) < self._farthest).all(axis=0)).any():
                            self.lost.share += lost.sum() / points.shape[1]
                            moved[:, lost] = self._restart(
                                m, 1 + mode, padded[:, : len(block)][:, lost], h, random
                            )
                    points[:n, block] = moved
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
        count, h, whole = points.shape[1], elapsed, elapsed
        work, sample, probes = m.work[:, :, :count], _FEWEST if m.table[0, BENT] else 1, count - 1
        work[POINTS] = points
        for _ in range(_TOGETHER):
            flow.linearise(m, bank, count, sample, probes if self._varies else 0, 1 / count)
            flow.prepare(m, bank, h)
            before = self._kick(m, bank, count, h, random)
            flow.attempt(m, bank, count, 0)
            error = self._error(m, bank, before, h / whole) if self._curved else 0.0
            if error <= 1:
                flow.arrive(m, bank, count, 1)
                if (elapsed := elapsed - h) <= 0:
                    return work[POINTS, :, :wanted].copy()
            h = min(h * flow.resized(error) if 0 < error < math.inf else h * (0.1 if error else 8), elapsed)
        return self._move_alone(m, work[POINTS, :, :wanted].copy(), elapsed, random)

    def _error(self, m: Machine, bank: int, variances: Floats, share: float) -> float:
        """Of an attempt, over what is allowed. It began with `variances` for the wanders that vary."""
        count, squares = variances.shape[1], m.squares[bank]
        work, least = (
            m.work[:, :, :count],
            0.03 * np.sqrt(squares[NOISE].diagonal()) + 1e-12 * self._states[UNIT],
        )
        allowed = least[:, None] + 1e-3 * abs(work[MOVED]) + 1e-13 * abs(work[POINTS])
        worst = (np.maximum(abs(work[ERRORS]), abs(work[BENDS]) / 300) / allowed).max(axis=0)
        errors = [math.sqrt(np.square(worst).mean())]
        if m.table[0, BENT]:
            passed = min(math.sqrt(np.square(m.passed[1, -1, :count]).mean()), 1e9)
            errors += [squares[CHANGE].diagonal().max() / 2, flow.skipped(passed, share)]
        for i, before in zip(self._varies, variances, strict=True):
            after = np.square(m.registers[m.table[i, SPREAD], :count])
            errors.append(5 * (after - before).std() / (after.mean() + before.mean() + 1e-300))
        return float(np.max(errors))

    def _kick(self, m: Machine, bank: int, count: int, h: float, random: np.random.Generator) -> Floats:
        """Draws a prepared substep's noise. Returns each lane's variance for the wanders that vary."""
        work, noise = (m.work if bank else m.alone)[:, :, :count], m.squares[bank, NOISE]
        kicks = m.squares[bank, ROOT] @ random.standard_normal((m.own, count))
        own = np.square(m.registers[m.table[self._varies, SPREAD], :count])
        ratios = np.ones((m.own, count if self._varies else 1))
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

    def _restart(
        self, m: Machine, bank: int, points: Floats, h: float, random: np.random.Generator
    ) -> Floats:
        """For points that ran away or could not be followed. What is linear, such as a clock, is moved.

        Each other state is drawn from its prior, widened by how far the points had got from it. Without
        `restarts` it is NaN.
        """
        count, moves = points.shape[1], self._states[MOVES, :, None] > 0
        work = m.work[:, :, :count]
        work[POINTS] = points
        flow.linearise(m, bank, count, 1, 0, 0.0)
        flow.straighten(m, bank, h)
        self._kick(m, bank, count, h, random)
        work[MOVED] = work[KICKS] + m.squares[bank, PHI_1] @ np.where(
            self._states[TANGLED, :, None], 0, work[RATES]
        )
        flow.arrive(m, bank, count, 1)
        lost = moves & ((self._states[TANGLED, :, None] > 0) | ~(abs(work[POINTS]) < self._farthest))
        fresh = self.start(count, random)[: m.own]
        fresh += (points - self._states[START, :, None]) * random.standard_normal(points.shape)
        fresh = fresh.clip(*self._states[LOW : HIGH + 1, :, None]) if self._restarts else fresh * np.nan
        return np.where(lost, fresh, np.where(moves, work[POINTS], points))
