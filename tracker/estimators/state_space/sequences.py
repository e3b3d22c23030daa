"""Whole sequences: one compiled pass for a fit, and the smoother."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tracker.estimators.protocol import Step
from tracker.estimators.state_space.beliefs import describe
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.gaussians import gaussian, merge, tame, widen
from tracker.estimators.state_space.machine import (
    COUNT,
    ERROR,
    ERROR_SD,
    INPUTS,
    LOG_WEIGHT,
    MEAN,
    MODE,
    PERIOD,
    Machine,
)
from tracker.estimators.state_space.stepping import stepping
from tracker.estimators.state_space.update import advance
from tracker.models.conditioning import shortest
from tracker.numerics.kernels import in_place
from tracker.numerics.simd import dot
from tracker.numerics.types import Floats

_DEPENDENT = 1e-9
"""A state of which the others leave this share of the standard deviation unexplained tells nothing."""
_FARTHEST = 5.0
"""A Gaussian takes no more than this many of its sds from a hindsight that it shares with others."""


@dataclass(frozen=True)
class Pass:
    """What the filter made of a sequence, with a row for each step."""

    log_likelihood: Floats
    """NaN where the model could not forecast a reading."""
    errors: Floats
    """(steps, sensors, 2): each reading less its forecast, or NaN, and that forecast's sd."""
    moments: Floats
    """(steps, variables, 2): means and sds. Those of a variable that is not linear are the filter's own."""
    modes: Floats
    """(steps, modes)"""


def step_table(equations: Equations, steps: Sequence[Step]) -> Floats:
    """A row for each step: the elapsed time, and then its inputs as a state holds them.

    No step may have two readings of one sensor.
    """
    rows = []
    for step in steps:
        controls = [given.get(name) for given in (step.during, step.after) for name in equations.controls]
        rows.append([step.elapsed, *controls, *map(dict(step.fresh).get, equations.sensors)])
    return np.array(rows, float).reshape(len(steps), 1 + 2 * len(equations.controls) + len(equations.sensors))


def forward(m: Machine, start: Floats, table: Floats, beliefs: bool = True) -> Pass:
    """Filters a `step_table` as the engine would. Without `beliefs`, the pass has no variables."""
    steps, variables = len(table), (len(m.sensors) - m.readings) * beliefs
    shapes = (steps,), (steps, m.readings, 2), (steps, variables, 2), (steps, m.modes)
    found, state = Pass(*map(np.zeros, shapes)), np.resize(start, m.begin + m.room * m.length)
    _run(m, state, table, np.empty((variables, m.keep, 3)), *vars(found).values())
    return found


@in_place()
def _run(
    m: Machine,
    state: Floats,
    table: Floats,
    parts: Floats,
    scores: Floats,
    errors: Floats,
    moments: Floats,
    modes: Floats,
) -> None:
    for t in range(len(table)):
        for i in range(1, table.shape[1]):
            state[INPUTS + i - 1] = table[t, i]
        for sensor in range(m.readings):
            m.sensors[sensor, ERROR] = m.sensors[sensor, ERROR_SD] = math.nan
        scores[t] = advance(m, state, table[t, 0])
        for sensor in range(m.readings):
            errors[t, sensor, 0], errors[t, sensor, 1] = m.sensors[sensor, ERROR], m.sensors[sensor, ERROR_SD]
        describe(m, state, parts, moments[t])
        for index in range(int(state[COUNT]) if m.modes else 0):
            g = gaussian(m, state, index)
            modes[t, int(g[MODE])] += math.exp(g[LOG_WEIGHT])


def smoothed(
    equations: Equations, plain: Machine, m: Machine, start: Floats, steps: Sequence[Step]
) -> Iterator[Floats]:
    """The state after each step given all of them, from the last back. `m` is `plain` with passengers.

    For one Gaussian this is the Rauch–Tung–Striebel smoother of the filter's own linearisation, and for
    several it is Kim's (1994). Outliers and jumps stay as the filter judged them.
    """
    take, state, kept = stepping(equations, m), start, []
    for step in steps:
        boarded = np.zeros(m.begin + int(state[COUNT]) * m.length)
        _board(m, plain, state, boarded)
        kept.append(take(boarded, step)[0])
        state = _without_passengers(m, plain, kept[-1])
    while kept:
        yield state
        later, filtered = state, kept.pop()
        if kept:
            state = _without_passengers(m, plain, kept[-1])
            _look_back(m, plain, filtered, later, state)


def _without_passengers(m: Machine, plain: Machine, laden: Floats) -> Floats:
    state = np.empty(m.begin + int(laden[COUNT]) * plain.length)
    _alight(m, plain, laden, state)
    return state


@in_place()
def _board(m: Machine, plain: Machine, state: Floats, laden: Floats) -> None:
    for at in range(m.begin):
        laden[at] = state[at]
    for index in range(int(state[COUNT])):
        g, into, n = gaussian(plain, state, index), gaussian(m, laden, index), m.own
        into[LOG_WEIGHT], into[MODE], into[m.length - m.keep + index] = g[LOG_WEIGHT], g[MODE], 1.0
        for i in range(m.size):
            into[MEAN + i] = g[MEAN + i % n]
            for j in range(n):
                into[MEAN + m.size * (1 + i) + j] = g[MEAN + n * (1 + i % n) + j]


@in_place()
def _alight(m: Machine, plain: Machine, laden: Floats, state: Floats) -> None:
    for at in range(m.begin):
        state[at] = laden[at]
    for index in range(int(laden[COUNT])):
        g, into, n = gaussian(m, laden, index), gaussian(plain, state, index), m.own
        for at in range(MEAN + n):
            into[at] = g[at]
        for i in range(n):
            for j in range(n):
                into[MEAN + n * (1 + i) + j] = g[MEAN + m.size * (1 + i) + j]


@in_place()
def _look_back(m: Machine, plain: Machine, filtered: Floats, later: Floats, earlier: Floats) -> None:
    """Gives `earlier` the hindsight of `later`, which `filtered` links to it. That is destroyed.

    Its root is [A 0; B C], so the passengers are their mean, plus B A⁻¹ of the states' departure, plus C.
    """
    n, size, whitened, wide = m.own, m.size, m.wide, plain.wide
    for index in range(int(earlier[COUNT])):
        gaussian(plain, earlier, index)[LOG_WEIGHT] = -1e300
    for index in range(int(filtered[COUNT])):
        g, hindsight = gaussian(m, filtered, index), gaussian(plain, later, index)
        for i in range(n):
            row = MEAN + size * (1 + i)
            telling = g[row + i] > _DEPENDENT * math.sqrt(dot(g, row, g, row, n)) + 1e-14 * abs(g[MEAN + i])
            gap = shortest(hindsight[MEAN + i] - g[MEAN + i], m.states[PERIOD, i])
            for j in range(n + 1):
                rest = hindsight[MEAN + n * (1 + i) + j] if j < n else gap
                for k in range(i):
                    rest -= g[row + k] * whitened[k, j]
                whitened[i, j] = rest / g[row + i] if telling else 0.0
            whitened[i, n + 1] = not telling
        for i in range(n if m.keep > 1 else 0):
            at = i * whitened.shape[1]
            reach = math.sqrt(dot(whitened, at, whitened, at, n + 1))
            for j in range(n + 1 if reach > _FARTHEST else 0):
                whitened[i, j] *= _FARTHEST / reach
        # `filtered` is done with, so the passengers' belief is put together over the front of it.
        for i in range(n):
            row = MEAN + size * (1 + n + i)
            for j in range(n + 1):
                total = 0.0
                for k in range(n):
                    total += g[row + k] * whitened[k, j]
                wide[i, j if j < n else 2 * n] = total
            for j in range(n):
                wide[i, n + j] = g[row + j] * whitened[j, n + 1]
            g[MEAN + i] = g[MEAN + n + i] + wide[i, 2 * n]
        for i in range(n):
            for j in range(n):
                g[MEAN + n * (1 + i) + j] = g[MEAN + size * (1 + n + i) + n + j]
        widen(plain, g, 2 * n)
        for parent in range(int(earlier[COUNT])):
            share = g[m.length - m.keep + parent]
            if share > 0:
                merge(plain, gaussian(plain, earlier, parent), g, hindsight[LOG_WEIGHT] + math.log(share))
    for index in range(int(earlier[COUNT])):
        tame(plain, gaussian(plain, earlier, index))
