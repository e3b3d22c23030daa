"""Moves a belief through time, in substeps over which the Jacobian and the noise hold."""

import math

from tracker.estimators.state_space.equations import BENT
from tracker.estimators.state_space.flow import (
    allowance,
    arrive,
    attempt,
    enter,
    farthest,
    follow,
    linearise,
    mean_square,
    prepare,
    resized,
    skipped,
    solve,
    straighten,
    worse,
)
from tracker.estimators.state_space.gaussians import (
    REACH,
    differences,
    gaussian,
    scatter,
    split,
    tame,
    variance_of,
    widen,
    widest_axis,
)
from tracker.estimators.state_space.machine import (
    ADRIFT,
    BENDS,
    COUNT,
    CURVATURE,
    DIPS,
    ERRORS,
    HIGH,
    JACOBIAN,
    KICKS,
    LOG_WEIGHT,
    LOW,
    MEAN,
    MODE,
    MOVED,
    MOVES,
    NEXT,
    PENDING,
    POINTS,
    RATES,
    SD,
    START,
    START_SD,
    TANGLED,
    TOLERANCE,
    WALLED,
    Machine,
)
from tracker.models.linear import CHANGE, NOISE, PHI_1, ROOT, SQUARES
from tracker.numerics.bundles import routine
from tracker.numerics.gaussian import cdf
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

ADRIFT_WORDS = "adrift: the equations could not be followed through a gap, so the belief was widened"
RECOVERY = 5
"""The steps with readings for which a belief is suspect, after a gap that could not be followed."""
_ACCURACY = 0.01
"""The error of a substep, in standard deviations."""
_SETTLING = 100
"""After so many substeps, a Gaussian that has stopped changing is taken to stay as it is."""
_CURVED = 0.02
"""A Gaussian is split when curvature along one axis makes this share of the variance after a substep."""


@routine
def switch(m: Machine, state: Floats, elapsed: float) -> None:
    """Gives each Gaussian a copy in each mode that it may switch to in this time."""
    solve(m, m.chain, m.chain[SQUARES + 1, 0], elapsed, 1e-16)
    for index in range(int(state[COUNT])):
        g = gaussian(m, state, index)
        source = int(g[MODE])
        for mode in range(m.modes):
            if mode != source and m.chain[CHANGE, source, mode] > 0:
                branch = gaussian(m, state, int(state[COUNT]))
                for at in range(m.length):
                    branch[at] = g[at]
                branch[MODE] = mode
                branch[LOG_WEIGHT] += math.log(m.chain[CHANGE, source, mode])
                state[COUNT] += 1
        g[LOG_WEIGHT] += math.log(max(1 + m.chain[CHANGE, source, source], 1e-300))


@routine
def carry(m: Machine, state: Floats, index: int, budget: int) -> int:
    """Moves a Gaussian by its `PENDING` time. Those split off it are appended, with the time they lack.

    Returns what is left of its `budget` of attempts.
    """
    g, n, work = gaussian(m, state, index), m.own, m.work
    whole = g[PENDING]
    bank, h, curved, taken = 1 + int(g[MODE]), g[PENDING], m.table[0, BENT] > 0, 0
    enter(m, bank - 1)
    while g[PENDING] > 0 and budget > 0:
        budget -= 1
        lanes = _place(m, g, bank, curved)
        points = lanes if m.sigma else 1
        linearise(m, bank, points, 1, min(points - 1, 4 * n), 1 / 6)
        prepare(m, bank, h)
        error, near_a_bound = _foresee(m, g, bank)
        if not curved and (near_a_bound or error > 1):
            curved, budget = near_a_bound, budget if near_a_bound else 0
            continue
        width, axis = m.size, -1
        if curved and error <= 1:
            _stir(m, bank, lanes, h)
            attempt(m, bank, lanes, 1 - m.sigma)
            # A long gap is crossed coarsely, which widens the belief, rather than not at all.
            error = _judge(m, bank, lanes, min(0.1 + taken / 200, 0.5), h / g[PENDING])
            error = worse(error, skipped(m.passed[1, -1, 0], h / whole))
        if error > 1:
            h *= resized(error)
            continue
        if curved:
            for lane in range(1, points):
                if m.splits and 2 * n < lane <= 4 * n:
                    continue
                missed = skipped(m.passed[1, -1, lane], h / whole) > 1
                for i in range(n):
                    missed |= not abs(work[ERRORS, i, lane]) <= allowance(m, work, i, lane)
                if missed and budget >= 0:
                    for i in range(n):
                        m.alone[POINTS, i, 0] = work[POINTS, i, lane]
                    budget = follow(m, h, budget)
                    for i in range(n):
                        work[MOVED, i, lane] = m.alone[POINTS, i, 0] - work[POINTS, i, lane]
            if budget < 0:
                break
            arrive(m, bank, points, 0)
            width, axis = _gather(m, g, lanes)
        if axis >= 0 and state[COUNT] + 2 <= m.room:
            split(m, state, index, axis)
            continue
        taken += 1
        for i in range(n if taken > _SETTLING else 0):
            m.states[SD, i] = math.sqrt(variance_of(m, g, i))
            m.states[TOLERANCE, i] = abs(m.states[NEXT, i] - g[MEAN + i])
        _commit(m, g, bank, width, curved)
        tame(m, g)
        g[PENDING] -= h
        settled = taken > _SETTLING
        for i in range(n if settled else 0):
            sd = math.sqrt(variance_of(m, g, i))
            change = m.states[TOLERANCE, i] + abs(sd - m.states[SD, i]) + 1e-14 * sd
            settled &= change * g[PENDING] <= _ACCURACY * sd * h
        if settled:
            g[PENDING] = 0.0
        h = min(h * resized(error), g[PENDING]) if g[PENDING] else 0.0
    if g[PENDING] > 0:
        _abandon(m, g, bank)
        tame(m, g)
        state[ADRIFT] = RECOVERY
    return max(budget, 0)


@routine
def _place(m: Machine, g: Floats, bank: int, curved: bool) -> int:
    """Sets `POINTS` to the mean and, if the motion is curved, its sigma points or axes. Returns the lanes."""
    n, work = m.own, m.work
    lanes = scatter(m, g, n if curved and m.sigma else 0, 0.0)
    for i in range(n):
        for lane in range(lanes):
            point = m.registers[i, lane]
            within = min(max(point, m.states[LOW, i]), m.states[HIGH, i])
            work[POINTS, i, lane] = within if m.states[WALLED, i] else point
        for j in range(n if curved and not m.sigma else 0):
            work[POINTS, i, 1 + j] = g[MEAN + m.size * (1 + i) + j]
    return 1 + n if curved and not m.sigma else lanes


@routine
def _foresee(m: Machine, g: Floats, bank: int) -> tuple[float, bool]:
    """The linear part's substep: sets `NEXT`, `SD`, and `wide` to A L.

    Returns an error above 1 if that runs away, and whether a bound is within reach.
    """
    size, squares, wide, states = m.size, m.squares[bank], m.wide, m.states
    error, near_a_bound = 0.0, False
    for i in range(size):
        for j in range(size):
            wide[i, j] = g[MEAN + size * (1 + i) + j]
    for i in range(m.own):
        mean, at = g[MEAN + i], i * wide.shape[1]
        for k in range(m.own):
            mean += squares[PHI_1, i, k] * m.work[RATES, k, 0]
            if squares[CHANGE, i, k]:
                add_multiple(wide, at, g, MEAN + size * (1 + k), k + 1, squares[CHANGE, i, k])
        sd = math.sqrt(dot(wide, at, wide, at, m.own) + squares[NOISE, i, i])
        states[NEXT, i], states[SD, i], states[TOLERANCE, i] = mean, sd, _ACCURACY * sd
        if not abs(mean) + sd < farthest(m, i):
            error = math.inf
        if m.table[0, BENT] and squares[CHANGE, i, i] > 2:
            error = max(error, squares[CHANGE, i, i])
        if states[WALLED, i]:
            reach = 4 * math.sqrt(max(variance_of(m, g, i), sd * sd)) + abs(mean - g[MEAN + i])
            reach += abs(m.work[RATES, i, 0]) * m.diffusion[bank, m.own]
            near_a_bound |= not states[LOW, i] + reach < g[MEAN + i] < states[HIGH, i] - reach
    return error, near_a_bound


@routine
def _stir(m: Machine, bank: int, lanes: int, h: float) -> None:
    """Gives the axes of a tangent their rates, or the sigma points that probe the noise their kicks."""
    n, work, squares = m.own, m.work, m.squares[bank]
    if not m.sigma:
        for i in range(n):
            for lane in range(1, lanes):
                work[RATES, i, lane] = 0.0
            for k in range(n):
                factor = squares[JACOBIAN, i, k]
                if factor:
                    add_multiple(work, (RATES * n + i) * lanes + 1, work, k * lanes + 1, n, factor)
    for i in range(n if m.splits else 0):
        for j in range(n):
            work[KICKS, i, 1 + 2 * n + j] = REACH * squares[ROOT, i, j]
            work[KICKS, i, 1 + 3 * n + j] = -REACH * squares[ROOT, i, j]
        for lane in range(lanes):
            work[DIPS, i, lane] = 2 * min(squares[NOISE, i, i], m.diffusion[bank, i] * h)


@routine
def _judge(m: Machine, bank: int, lanes: int, leeway: float, share: float) -> float:
    """The worst error of an attempt, over what is allowed. It takes this `share` of the time that is left.

    Noise may bend a path by `leeway` standard deviations. But bends add up, so however wide the belief is,
    they must also be small beside what the substep itself does.
    """
    n, work, error = m.own, m.work, 0.0
    for i in range(n):
        sd, allowed = m.states[SD, i], allowance(m, work, i, 0)
        error = worse(error, abs(work[BENDS, i, 0]) / (sd + 1000 * allowed))
        largest = 0.0
        for lane in range(1 if m.sigma else lanes):
            largest = worse(largest, abs(work[ERRORS, i, lane]))
        error = worse(error, largest / allowed)
        stride = math.sqrt(m.squares[bank, NOISE, i, i]) if m.splits else 0.0
        stride += sd * share + abs(work[MOVED, i, 0])
        for lane in range(1, 1 + 2 * n if m.splits else 0):
            stride = max(stride, abs(work[MOVED, i, lane]))
        for lane in range(1 + 2 * n, 1 + 4 * n if m.splits else 0):
            bend = work[MOVED, i, lane] - work[KICKS, i, lane] - work[MOVED, i, 0]
            error = worse(error, abs(bend) / (leeway * min(sd, stride) + allowed - m.states[TOLERANCE, i]))
        shift = mean_square(m, i, min(lanes - 1, 4 * n) if m.sigma else 0, 1 / 6) - m.diffusion[bank, i]
        error = worse(error, abs(shift * m.squares[bank, PHI_1, i, i]) / (leeway * sd * sd / 2 + allowed**2))
    return error


@routine
def _gather(m: Machine, g: Floats, lanes: int) -> tuple[int, int]:
    """Sets `NEXT` and `wide` from the lanes. Returns its width, and an axis to split along or -1."""
    n, size, wide, states = m.own, m.size, m.wide, m.states
    width = size + (lanes - 1 - n if m.sigma else 0)
    for i in range(size):
        states[CURVATURE, i] = 0.0
        for j in range(size, width):
            wide[i, j] = 0.0
    for i in range(n):
        y, row = m.work[POINTS, i], wide[i]
        states[NEXT, i], at = y[0], size
        for j in range(0 if m.sigma else n):
            row[j] = y[1 + j] + m.work[MOVED, i, 1 + j]
        if states[WALLED, i] and not m.sigma and (y[0] <= states[LOW, i] or y[0] >= states[HIGH, i]):
            # The bound has stopped part of the belief, and that part tells nothing of what drove it there.
            pressed, sd = abs(g[MEAN + i] + m.work[MOVED, i, 0] - y[0]), math.sqrt(dot(row, 0, row, 0, n))
            for j in range(n if pressed else 0):
                row[j] *= 2 * cdf(-pressed / sd)
        for j in range(n * (m.sigma + m.splits)):
            up = 1 + j if j < n else 1 + j + n
            slope, shift = differences(y[up] - y[0], y[up + n] - y[0])
            states[NEXT, i] += shift
            row[size + j] = REACH * shift
            if j < n and states[WALLED, i]:
                # Bounds that cut both sides alike shift no mean, yet leave the state no line in this axis.
                free = differences(m.work[MOVED, i, up], m.work[MOVED, i, up + n])[0]
                odd = min(abs(g[MEAN + size * (1 + i) + j] + free - slope), abs(slope))
                row[size + j] = math.copysign(math.sqrt(max(3 * shift * shift, 2 / 3 * odd * odd)), shift)
            row[j if j < n else size + n + j] = slope
        if m.splits:
            at, lane = size + 3 * n, 1 + 4 * n
            for j in range(n):
                for k in range(j):
                    row[at] = (y[lane] - y[1 + j] - y[1 + k] + y[0]) / 3
                    at, lane = at + 1, lane + 1
            variance = dot(row, 0, row, 0, width) + (1e-6 * states[START_SD, i]) ** 2 + 1e-200
            at = size + 3 * n
            for j in range(n):
                states[CURVATURE, j] += row[size + j] ** 2 / variance
                for k in range(j):
                    states[CURVATURE, j] += row[at] ** 2 / variance / 2
                    states[CURVATURE, k] += row[at] ** 2 / variance / 2
                    at += 1
        states[NEXT, i] = min(max(states[NEXT, i], states[LOW, i]), states[HIGH, i])
    if not m.splits:
        return width, -1
    axis, is_angle = widest_axis(m, g, m.table[0, BENT])
    worthwhile = g[LOG_WEIGHT] > -7 if is_angle else g[LOG_WEIGHT] > -4 and states[CURVATURE, axis] > _CURVED
    return width, axis if worthwhile else -1


@routine
def _commit(m: Machine, g: Floats, bank: int, width: int, curved: bool) -> None:
    """Makes `NEXT` and `wide` the Gaussian, with the noise."""
    n, size, states = m.own, m.size, m.states
    probed = curved and m.splits > 0
    for i in range(size):
        for j in range(i + 1):
            g[MEAN + size * (1 + i) + j] = m.squares[bank, ROOT, i, j] if i < n and not probed else 0.0
        if i < n and probed and states[WALLED, i]:
            # Points that a bound has gathered still wander off it.
            moved, at = abs(m.work[MOVED, i, 0]), i * m.wide.shape[1]
            least = (math.sqrt(moved * moved + m.work[DIPS, i, 0]) - moved) / 2
            least = min(least, (states[HIGH, i] - states[LOW, i]) / math.sqrt(12.0))
            lacking = least * least - dot(m.wide, at, m.wide, at, width)
            g[MEAN + size * (1 + i) + i] = math.sqrt(max(lacking, 0.0))
    widen(m, g, width)
    for i in range(n):
        g[MEAN + i] = states[NEXT, i]


@routine
def _abandon(m: Machine, g: Floats, bank: int) -> None:
    """Moves what is linear, such as a clock. Each other state that moves starts again.

    It is then as wide as its prior, the distance that it got to, and its wander together.
    """
    size, states, variances = m.size, m.states, m.states[CURVATURE]
    linearise(m, bank, _place(m, g, bank, False), 1, 0, 0.0)
    for i in range(m.own):
        variances[i] = states[START_SD, i] ** 2 + variance_of(m, g, i) + (g[MEAN + i] - states[START, i]) ** 2
        if not m.squares[bank, JACOBIAN, i, i] < 0:
            variances[i] += m.diffusion[bank, i] * g[PENDING]
        if states[TANGLED, i]:
            m.work[RATES, i, 0] = 0.0
    straighten(m, bank, g[PENDING])
    followed = _foresee(m, g, bank)[0] < math.inf
    if followed:
        _commit(m, g, bank, size, False)
    for i in range(size):
        row, lost = MEAN + size * (1 + i), i < m.own and states[MOVES, i] > 0
        lost &= states[TANGLED, i] > 0 or not followed
        for j in range(size):
            m.wide[i, j], g[row + j] = 0.0 if lost else g[row + j], 0.0
        if lost:
            sd, widest = math.sqrt(variances[i]), farthest(m, i) / 1000
            g[MEAN + i], g[row + i] = states[START, i], sd if sd < widest else widest
    widen(m, g, size)
    g[PENDING] = 0.0
