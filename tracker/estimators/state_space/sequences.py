"""One compiled pass over a whole sequence, for a fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracker.estimators.protocol import Step
from tracker.estimators.state_space.beliefs import describe
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.gaussians import gaussian
from tracker.estimators.state_space.machine import (
    COUNT,
    ERROR,
    ERROR_SD,
    INPUTS,
    LOG_WEIGHT,
    MODE,
    Machine,
)
from tracker.estimators.state_space.update import advance
from tracker.numerics.kernels import in_place
from tracker.numerics.types import Floats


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
