"""What the kernels know of a model, and how a belief is laid out for them.

A state is one flat array: `COUNT`, `ADRIFT` and `NAMES`; the step's inputs, which are the controls during it,
those after it and a reading for each sensor, with NaN for none; the notes of `is_jump` for each sensor; the
table of `health`; and then the Gaussians. Each of those is `LOG_WEIGHT`, `MODE` and `PENDING`, a mean, and a
lower triangular root of the covariance.

A smoother's Gaussians have passengers: a second, constant copy of the states, which holds them as they were
a step before. They end with the share that each Gaussian of that step has in them. Passengers sway no choice.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from tracker.estimators import health
from tracker.estimators.state_space.equations import FIRST, LAST, Equations
from tracker.models.censoring import CensoredNumber
from tracker.models.linear import SQUARES
from tracker.models.noise import student_mixture
from tracker.numerics.bundles import Bundle
from tracker.numerics.types import Floats

COUNT, ADRIFT, NAMES, INPUTS = range(4)
"""`ADRIFT` counts down the readings after a gap that could not be followed. `NAMES` hashes the controls'."""
NOTES = 2
LOG_WEIGHT, MODE, PENDING, MEAN = range(4)
"""`PENDING` is the time that a Gaussian has yet to be moved by, and is 0 between steps."""

START, START_SD, LOW, HIGH, PERIOD, WIDEST, MOVES, WALLED, TANGLED, UNIT = range(10)
SD, TOLERANCE, NEXT, CURVATURE = range(10, 14)
"""The rows of `Machine.states`. A state is `WALLED` if it moves and has a bound, and `TANGLED` if anything in
its motion is not linear. Its `UNIT` is the size of its prior. From `SD` on is scratch."""
GATE, BELOW, ABOVE, STATE, TURN, ERROR, ERROR_SD, DRIVERS = range(8)
"""The columns of `Machine.sensors`. `STATE` is the one that a variable is, or -1, and `TURN` is an angle's
period. The next two are left by each reading: how far it was from its forecast, and that forecast's sd. Then
comes a 1 for each state that can have caused a jump, and for each control that the sensor depends on."""
POINTS, RATES, KICKS, DIPS, MOVED, ERRORS, BENDS, HALF, WHOLE, STAGE, MIDWAY, FINAL, SLOTS = range(13)
"""The arrays of `Machine.work`."""
JACOBIAN = SQUARES
"""`Machine.squares` has this after those of `discretise`."""
SCORE, SHIFT, WIDTH, VARIANCE, URGENCY, COLUMN, NOISES = range(7)
"""The columns of `Machine.tally`, which end with the noise of each reading."""

UNIFORM = 2.4
"""An angle with this sd is as good as unknown."""
_OPERATIONS = 1e8
"""About the most that one Gaussian's move takes."""


@dataclass(frozen=True, eq=False)
class Machine(Bundle):
    """Its scratch is shared by all entities, since a step is one kernel, which holds the GIL."""

    code: Annotated[NDArray[np.uint32], "u4", 2]
    table: Annotated[NDArray[np.uint32], "u4", 2]
    curves: Annotated[Floats, "f8", 2]
    registers: Annotated[Floats, "f8", 2]
    """(nodes, lanes)"""
    switches: Annotated[NDArray[np.uint32], "u4", 1]
    passed: Annotated[Floats, "f8", 3]
    """(2, switches + 1, lanes), for one lane alone and for the others. It has each switch's last value, and
    then the most that they moved together in half of a substep."""
    defaults: Annotated[Floats, "f8", 1]
    """Of each control, or NaN."""
    states: Annotated[Floats, "f8", 2]
    """(rows, size)"""
    sensors: Annotated[Floats, "f8", 2]
    """A row for each sensor, then for each variable."""
    tails: Annotated[Floats, "f8", 3]
    """(sensors, 2, parts), for `score_mixture`."""
    squares: Annotated[Floats, "f8", 4]
    """(banks, slots, own, own). Bank 0 is for a point that moves alone, and each mode has one after it."""
    diffusion: Annotated[Floats, "f8", 2]
    """(banks, own + 1): what a bank's squares were made for. The last is the time."""
    work: Annotated[Floats, "f8", 3]
    """(SLOTS, own, lanes)"""
    alone: Annotated[Floats, "f8", 3]
    """The same for one lane."""
    wide: Annotated[Floats, "f8", 2]
    """Scratch for a root with more columns than rows, and then two rows for vectors."""
    joints: Annotated[Floats, "f8", 2]
    """Scratch for each Gaussian, over the state and what some sensors read."""
    tally: Annotated[Floats, "f8", 2]
    chain: Annotated[Floats, "f8", 3]
    """(SQUARES + 2, modes, modes): `discretise`'s matrices, the generator of the modes, and zeros."""
    costs: Annotated[Floats, "f8", 2]
    """(room + 1, room + own²): scratch for what each merge would lose, and for each Gaussian's covariance."""
    own: int
    """The number of states."""
    size: int
    """With passengers."""
    controls: int
    modes: int
    """0 if the model names none."""
    readings: int
    """The number of sensors."""
    keep: int
    room: int
    """The most Gaussians between steps, and within one."""
    begin: int
    """Where a state's Gaussians begin."""
    length: int
    """Of one Gaussian."""
    sigma: bool
    """Whether what is not linear is followed by sigma points, and not by its derivative."""
    splits: bool
    """Whether Gaussians may split. Sigma points then also probe the noise, the tails and pairs of axes."""
    budget: int
    """The most attempts at a substep in one move."""


def assemble(
    equations: Equations, sigma: bool, gaussians: int, passengers: bool = False, lanes: int = 0
) -> Machine:
    """`lanes` is the number of points that it moves at once, where they are not a Gaussian's."""
    config, own, modes = equations.config, equations.size, max(len(equations.modes), 1)
    size, keep, readings = own * (1 + passengers), max(gaussians, modes), len(equations.sensors)
    splits = sigma and gaussians > 1
    room, batch = keep * max(modes, 4 if splits else 1), 1 if splits else readings
    width = 1 + (4 * own + own * (own - 1) // 2 if splits else 2 * own if sigma else own)
    lanes, operations = lanes or width, equations.table[0, LAST] - equations.table[0, FIRST]
    cost = 500 + 60 * own**3 + (12 * own**2 + 6 * operations) * width
    return Machine(
        equations.code,
        equations.table.astype(np.uint32),
        equations.graph.curves,
        np.repeat(equations.constants[:, None], lanes, axis=1),
        np.array(equations.switches, np.uint32),
        np.zeros((2, len(equations.switches) + 1, lanes)),
        np.array([config.inputs[name].default for name in equations.controls], float),
        np.tile(_states(equations), 1 + passengers),
        _sensors(equations),
        _tails([config.inputs[name].dof for name in equations.sensors]),
        np.full((1 + modes, JACOBIAN + 1, own, own), np.nan),
        np.full((1 + modes, own + 1), np.nan),
        np.zeros((SLOTS, own, lanes)),
        np.zeros((SLOTS, own, 1)),
        np.zeros((size + 2, size + max(width, 2 * own + 1, batch))),
        np.zeros((room, (size + batch) * (size + own + 2))),
        np.zeros((room, NOISES + batch)),
        np.array([*np.zeros((SQUARES, modes, modes)), generator(equations), np.zeros((modes, modes))]),
        np.zeros((room + 1, room + own * own)),
        own,
        size,
        len(equations.controls),
        len(equations.modes),
        readings,
        keep,
        room,
        INPUTS + 2 * len(equations.controls) + (1 + NOTES) * readings + health.COLUMNS * (readings + 1),
        MEAN + size + size * size + keep * passengers,
        sigma,
        splits,
        int(np.clip(_OPERATIONS / cost, 200, 10_000)),
    )


def generator(equations: Equations) -> Floats:
    """(from, to): the modes' rates per second, with rows that sum to 0."""
    if (modes := equations.config.modes) is None:
        return np.zeros((1, 1))
    rates = np.array([[modes.rates.get(a, {}).get(b, 0.0) for b in modes.states] for a in modes.states])
    return np.asarray((rates - np.diag(rates.sum(axis=1))) / modes.rates_per)


def _states(equations: Equations) -> Floats:
    rows, zero = np.zeros((CURVATURE + 1, equations.size)), equations.graph.zero
    for column, state, rate in zip(rows.T, equations.config.states.values(), equations.rates, strict=True):
        (low, high), moves = state.bounds, (rate.value, rate.spread) != (zero, zero)
        widest = UNIFORM if state.angle else (high - low) / 2
        column[:MOVES] = state.mean, min(state.sd, widest), low, high, math.tau * state.angle, widest
        column[MOVES:TANGLED] = moves, moves and (state.min, state.max) != (None, None)
    for i, node in enumerate(equations.bounded):
        rows[TANGLED, i] = bool(equations.bent([equations.rates[k] for k in equations.drivers(node)]))
    sizes = np.where(rows[START_SD] > 0, rows[START_SD], abs(rows[START]))
    rows[UNIT] = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=1.0))
    return rows


def _sensors(equations: Equations) -> Floats:
    symbols = equations.size + len(equations.controls)
    rows = np.zeros((len(equations.sensors) + len(equations.variables), DRIVERS + symbols))
    for row, (name, formula) in zip(rows, equations.sensors.items(), strict=False):
        sensor = equations.config.inputs[name]
        limits, gate = CensoredNumber(sensor), sensor.gate or math.inf
        # Heavy tails explain far readings, and two of those in a row must not pass for a jump.
        gate = max(gate, stdtrit(sensor.dof, 0.999)) if sensor.dof else gate
        row[:ERROR] = gate, limits.below, limits.above, -1, equations.sensor_axes[name].turn
        row[DRIVERS:][equations.drivers(formula.value)] = 1.0
        row[DRIVERS:][equations.controls_in(formula.value, formula.spread)] = 1.0
    rows[len(equations.sensors) :, TURN] = [axis.turn for axis in equations.axes.values()]
    rows[len(equations.sensors) :, STATE] = [
        equations.state_of(f.value) for f in equations.variables.values()
    ]
    return rows


def _tails(dofs: list[float | None]) -> Floats:
    mixtures = [np.array(student_mixture(dof)) if dof else np.zeros((2, 1)) for dof in dofs]
    tails = np.zeros((len(dofs), 2, max((each.shape[1] for each in mixtures), default=1)))
    for row, mixture in zip(tails, mixtures, strict=True):
        row[:, : mixture.shape[1]] = mixture
    return tails
