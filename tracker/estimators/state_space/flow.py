"""Moves points along the equations, by an exponential Runge–Kutta method (Cox and Matthews 2002, ETD3RK).

The points of `work` share one Jacobian J, whose part of the motion is solved exactly. So a linear model takes
one substep for any time, and a stiff one takes long substeps. Only the remainder is sampled, which is
f(x + δ) − f(x) − Jδ. With `tangent`, the lanes after the first are directions, moved by the derivative.
"""

import math
from typing import Annotated

import numpy as np

from tracker.estimators.state_space.equations import BENT, FIRST, GRADIENT, LAST, MIDDLE, SPREAD, VALUE
from tracker.estimators.state_space.machine import (
    BENDS,
    DIPS,
    ERRORS,
    FINAL,
    HALF,
    HIGH,
    JACOBIAN,
    KICKS,
    LOW,
    MIDWAY,
    MOVED,
    POINTS,
    RATES,
    STAGE,
    START,
    START_SD,
    TANGLED,
    TOLERANCE,
    UNIT,
    WALLED,
    WHOLE,
    Machine,
)
from tracker.models.expressions import tape
from tracker.models.linear import HALFWAY, PHI_1, PHI_2, PHI_3, add_product, discretise
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import jitable
from tracker.numerics.simd import add_multiple
from tracker.numerics.types import Floats

RELATIVE = 3e-4
"""Of a substep's change, for the error of second order. The result is of third order, and much closer."""
RUNAWAY = 1e12


@jitable
def impose(m: Machine, register: int, value: float) -> None:
    """Sets a control or a mode in every lane."""
    if m.registers[register, 0] != value:
        for lane in range(m.registers.shape[1]):
            m.registers[register, lane] = value


@routine
def enter(m: Machine, mode: int) -> None:
    """Puts a mode in force."""
    for each in range(m.modes):
        impose(m, m.own + m.controls + each, 1.0 if each == mode else 0.0)


@routine
def evaluate(m: Machine, row: int, first: int, last: int, lanes: int) -> None:
    """Runs the tape between two columns of a row of the table."""
    begin, end = np.intp(m.table[row, first]), np.intp(m.table[row, last])
    tape.run(m.code, begin, end, m.curves, m.registers, lanes)


@jitable
def slope(m: Machine, row: int, state: int, lane: int) -> float:
    """A derivative that the tape has left. Where there is none, as for a root at 0, the function is level."""
    found = m.registers[m.table[row, GRADIENT + state], lane]
    return float(found) if abs(found) < 1e150 else 0.0


@jitable
def mean_square(m: Machine, row: int, probes: int, share: float) -> float:
    """The variance of a row's noise: that in lane 0, moved by `share` towards each of the next lanes."""
    spreads = m.registers[m.table[row, SPREAD]]
    centre = total = spreads[0] * spreads[0]
    for lane in range(1, 1 + probes):
        total += share * (spreads[lane] * spreads[lane] - centre)
    return float(max(total, centre / 4))


@jitable
def allowance(m: Machine, work: Floats, i: int, lane: int) -> float:
    """The error that a state may have in a substep."""
    least = 1e-13 * abs(work[POINTS, i, lane]) + 1e-12 * m.states[UNIT, i]
    return float(m.states[TOLERANCE, i] + RELATIVE * abs(work[MOVED, i, lane]) + least)


@jitable
def worse(error: float, other: float) -> float:
    """The larger error. One that is not a number is the worst."""
    return max(error, other) if other < math.inf else math.inf


@jitable
def skipped(passed: float, share: float) -> float:
    """The error of a substep whose samples may have missed a pulse or a wave between them.

    It takes this `share` of the whole time, and is let off once it is tiny, since switches may flip as one.
    """
    if not share > 1e-6:
        return 0.0
    return (passed / 1.9) ** 3 if passed <= 1.9 else max((passed / 1.9) ** 3, 30.0)


@jitable
def resized(error: float) -> float:
    """What to multiply a substep by, after it had this share of its allowance."""
    return float(min(max(0.8 * error ** (-1 / 3), 0.1), 8.0))


@jitable
def farthest(m: Machine, i: int) -> float:
    """Beyond this, a state has run away, and rounding would swamp a reading of it."""
    return float(RUNAWAY * (1 + abs(m.states[START, i]) + m.states[START_SD, i]))


@routine
def linearise(m: Machine, bank: int, lanes: int, sample: int, probes: int, share: float) -> None:
    """Sets `RATES` at `POINTS`, J as the mean of the first `sample` lanes, and the noise by `mean_square`."""
    work, J, diffusion = m.work if bank else m.alone, m.squares[bank, JACOBIAN], m.diffusion[bank]
    n, registers, same, each = m.own, m.registers, True, 1 / sample
    for i in range(n):
        for lane in range(lanes):
            registers[i, lane] = work[POINTS, i, lane]
    evaluate(m, 0, FIRST, LAST if sample == lanes else MIDDLE, lanes)
    if sample != lanes:
        evaluate(m, 0, MIDDLE, LAST, sample)
    for j in range(n):
        for lane in range(lanes):
            work[RATES, j, lane] = registers[m.table[j, VALUE], lane]
        # A state that presses against its bound stays there, and so moves no other.
        rate, point = work[RATES, j, 0], work[POINTS, j, 0]
        held = point <= m.states[LOW, j] if rate < 0 else rate > 0 and point >= m.states[HIGH, j]
        for i in range(n):
            total = 0.0 if held else slope(m, i, j, 0) * each
            for lane in range(1, 0 if held else sample):
                total += slope(m, i, j, lane) * each
            same &= J[i, j] == total
            J[i, j] = total
        variance = mean_square(m, j, probes, share)
        same &= diffusion[j] == variance
        diffusion[j] = variance
    for k in range(len(m.switches)):
        for lane in range(lanes):
            m.passed[min(bank, 1), k, lane] = registers[m.switches[k], lane]
    if not same:
        diffusion[n] = math.nan


@routine
def solve(
    m: Machine, squares: Annotated[Floats, "f8", 3], diffusion: Floats, h: float, precision: float
) -> None:
    """`discretise` for the matrix that follows its squares."""
    discretise(squares[JACOBIAN], diffusion, h, precision, squares)


@routine
def prepare(m: Machine, bank: int, h: float) -> None:
    """Solves the linear part for a substep, unless the bank still holds that solution."""
    if m.diffusion[bank, m.own] != h:
        m.diffusion[bank, m.own] = h
        precision = 1e-7 if m.table[0, BENT] else 1e-16
        solve(m, m.squares[bank], m.diffusion[bank], h, precision)


@routine
def straighten(m: Machine, bank: int, h: float) -> None:
    """Like `prepare`, for all but the states that are `TANGLED`. The others are right after any time."""
    for i in range(m.own):
        for j in range(m.own if m.states[TANGLED, i] else 0):
            m.squares[bank, JACOBIAN, i, j] = m.diffusion[bank, i] = 0.0
    m.diffusion[bank, m.own] = math.nan
    prepare(m, bank, h)


@routine
def attempt(m: Machine, bank: int, lanes: int, tangent: int) -> None:
    """Sets `MOVED` to each lane's change in a prepared substep, in which noise adds its `KICKS`.

    `BENDS` is the part of that change that is not linear, and `ERRORS` how far it may be off.
    """
    work, squares, registers = m.work if bank else m.alone, m.squares[bank], m.registers
    n, stride, width = m.own, work.shape[2], 1 if tangent else lanes
    flat, size = work.flat, n * stride
    for at in range(size):
        flat[MOVED * size + at] = flat[KICKS * size + at]
        flat[HALF * size + at] = flat[KICKS * size + at] / 2
        flat[BENDS * size + at] = flat[ERRORS * size + at] = 0.0
    add_product(work[MOVED], squares[PHI_1], work[RATES], lanes, 1.0)
    add_product(work[HALF], squares[HALFWAY], work[RATES], lanes, 1.0)
    for stage in range(2):
        delta, remainder = HALF + stage, MIDWAY + stage
        for at in range(size):
            flat[STAGE * size + at] = flat[POINTS * size + at] + flat[delta * size + at]
            flat[remainder * size + at] = -flat[RATES * size + at]
            flat[WHOLE * size + at] = flat[MOVED * size + at] if not stage else flat[WHOLE * size + at]
        for i in range(n):
            for lane in range(width):
                registers[i, lane] = work[STAGE, i, lane]
        evaluate(m, 0, FIRST, LAST if tangent else MIDDLE, width)
        passed, switches = m.passed[min(bank, 1)], len(m.switches)
        for lane in range(width if switches else 0):
            total = 0.0
            for k in range(switches):
                total += abs(registers[m.switches[k], lane] - passed[k, lane])
                passed[k, lane] = registers[m.switches[k], lane]
            passed[switches, lane] = max(total, passed[switches, lane]) if stage else total
        for i in range(n):
            at = remainder * size + i * stride
            add_multiple(work, at, registers, m.table[i, VALUE] * registers.shape[1], width, 1.0)
            for j in range(n if tangent else 0):
                factor = slope(m, i, j, 0)
                if factor:
                    add_multiple(work, at + 1, work, STAGE * size + j * stride + 1, lanes - 1, factor)
        add_product(work[remainder], squares[JACOBIAN], work[delta], lanes, -1.0)
        if not stage:
            add_product(work[WHOLE], squares[PHI_1], work[MIDWAY], lanes, 2.0)
    add_multiple(work, FINAL * size, work, MIDWAY * size, size, -2.0)
    for term in range(3):
        into, phi = work[ERRORS if term else BENDS], squares[PHI_3 if term == 1 else PHI_2]
        add_product(into, phi, work[FINAL if term else MIDWAY], lanes, (2.0, 4.0, -1.0)[term])
    for at in range(size):
        flat[MOVED * size + at] += flat[BENDS * size + at] + flat[ERRORS * size + at]

    for i in range(n):
        for lane in range(width if m.states[WALLED, i] else 0):
            # A path that passed a bound and has turned back would have waited there.
            first, last, kick = work[RATES, i, lane], registers[m.table[i, VALUE], lane], work[KICKS, i, lane]
            turning = squares[PHI_1, i, i] * first * first / (first - last) / 2 if first * last < 0 else 0.0
            for moved in (turning, work[HALF, i, lane] - kick / 2, work[MOVED, i, lane] - kick):
                reached = work[POINTS, i, lane] + moved
                beyond = m.states[LOW, i] - reached if last > 0 else reached - m.states[HIGH, i]
                if last and beyond > abs(work[ERRORS, i, lane]):
                    work[ERRORS, i, lane] = beyond


@routine
def arrive(m: Machine, bank: int, lanes: int, fold: int) -> None:
    """Moves `POINTS` by `MOVED`, and keeps them within their bounds.

    A path that wanders is pushed back by as much as it went beyond a bound on its way. For a Brownian bridge
    that is known (Lépingle 1995), given `DIPS`: twice its variance, times an exponential draw. One that
    is pushed across the whole range either does `fold` back and forth, or else ends in the middle.
    """
    work = m.work if bank else m.alone
    for i in range(m.own):
        low, high, walled = m.states[LOW, i], m.states[HIGH, i], m.states[WALLED, i]
        span = high - low
        for lane in range(lanes):
            moved = work[MOVED, i, lane]
            end = work[POINTS, i, lane] + moved
            if walled:
                side, wall = (1.0, low) if end - low < high - end else (-1.0, high)
                push = (side * moved + math.sqrt(moved * moved + work[DIPS, i, lane])) / 2
                if not fold:
                    push = min(push, span / 2)
                elif push > span:
                    push = span - abs(push % (2 * span) - span)
                end = wall + side * push if push > side * (end - wall) else end
            work[POINTS, i, lane] = end


@routine
def follow(m: Machine, elapsed: float, budget: int) -> int:
    """Moves the point of `alone` with no noise. Returns the attempts that are left, or -1 if it ran out."""
    work, h, whole = m.alone, elapsed, elapsed
    while elapsed > 0:
        if budget <= 0:
            return -1
        budget -= 1
        linearise(m, 0, 1, 1, 0, 0.0)
        prepare(m, 0, h)
        attempt(m, 0, 1, 0)
        error = skipped(m.passed[0, -1, 0], h / whole)
        for i in range(m.own):
            allowed = allowance(m, work, i, 0)
            error = worse(error, abs(work[ERRORS, i, 0]) / allowed)
            error = worse(error, abs(work[BENDS, i, 0]) / (1000 * allowed))
        if error <= 1:
            arrive(m, 0, 1, 0)
            elapsed -= h
        h = min(h * resized(error), elapsed)
    return budget
