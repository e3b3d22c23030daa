"""A weighted sum of Gaussians: their sigma points, and how they are split, merged and kept in range.

A Gaussian `g` is a view of the state, which `machine` lays out.
"""

import math

from tracker.estimators.state_space.machine import (
    COUNT,
    CURVATURE,
    HIGH,
    LOG_WEIGHT,
    LOW,
    MEAN,
    MODE,
    PERIOD,
    START_SD,
    WIDEST,
    Machine,
)
from tracker.models.conditioning import shortest
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.roots import NEGLIGIBLE, eliminate
from tracker.numerics.simd import dot
from tracker.numerics.types import Floats

REACH = math.sqrt(3.0)
"""Of sigma points, in standard deviations: van der Merwe's with α = 1, β = 1 and κ = 3 − n."""
_NARROWED = 0.65
"""A split leaves three Gaussians of this width, at the nodes of a Gauss–Hermite rule for the rest."""
_WIDE_ANGLE = 0.7
_SLIGHT = 0.002
"""In nats. A merge that loses less is made even when there is room."""
_FAINT = 25.0
"""A Gaussian whose log weight is this far below the best of its mode is dropped."""


@in_place(inline="always")
def gaussian(m: Machine, state: Floats, index: int) -> Floats:
    """A view of one of a state's Gaussians."""
    at = m.begin + index * m.length
    return state[at : at + m.length]


@jitable
def variance_of(m: Machine, g: Floats, i: int) -> float:
    """Of one state."""
    at = MEAN + m.size * (1 + i)
    return float(dot(g, at, g, at, i + 1))


@routine
def scatter(m: Machine, g: Floats, axes: int, outer: float) -> int:
    """Sets the states' registers to the sigma points along the root's first columns. Returns the lanes.

    They are the mean, then a point up each axis, and one down each. Where Gaussians split, the same follow at
    `outer` standard deviations, and then a point for each pair of axes.
    """
    into, lanes = m.registers, 1
    for i in range(m.own):
        mean, row = g[MEAN + i], MEAN + m.size * (1 + i)
        into[i, 0], lanes = mean, 1
        for ring in range(2 if m.splits else 1):
            for j in range(axes):
                step = (outer if ring else REACH) * g[row + j]
                into[i, lanes + j], into[i, lanes + axes + j] = mean + step, mean - step
            lanes += 2 * axes
        for j in range(axes if m.splits else 0):
            for k in range(j):
                into[i, lanes] = mean + REACH * (g[row + j] + g[row + k])
                lanes += 1
    return lanes


@jitable
def differences(up: float, down: float) -> tuple[float, float]:
    """A function's slope along an axis, and what the axis adds to its mean, from two changes off centre.

    The unscented covariance is the sum of the slopes' squares, and three times that of the others'.
    """
    return (up - down) / (2 * REACH), (up + down) / 6


@routine
def widest_axis(m: Machine, g: Floats, states: int) -> tuple[int, bool]:
    """The axis with the most `CURVATURE`, unless one of the first states is too wide an angle; and whether.

    Sigma points that go round a circle can miss all its curvature.
    """
    best = 0
    for i in range(states):
        if m.states[PERIOD, i] and variance_of(m, g, i) > _WIDE_ANGLE**2:
            row = MEAN + m.size * (1 + i)
            for j in range(i + 1):
                best = j if abs(g[row + j]) > abs(g[row + best]) else best
            return best, True
    for j in range(m.own):
        best = j if m.states[CURVATURE, j] > m.states[CURVATURE, best] else best
    return best, False


@routine
def split(m: Machine, state: Floats, index: int, axis: int) -> None:
    """Narrows a Gaussian along an axis, and appends two beside it. Moments up to the fifth are kept."""
    g, count, size = gaussian(m, state, index), int(state[COUNT]), m.size
    for side in range(3):
        part = gaussian(m, state, count + side) if side < 2 else g
        for at in range(m.length):
            part[at] = g[at]
        part[LOG_WEIGHT] += math.log(1 / 6 if side < 2 else 2 / 3)
        for i in range(size):
            at = MEAN + size * (1 + i) + axis
            part[MEAN + i] += (1, -1, 0)[side] * REACH * math.sqrt(1 - _NARROWED**2) * part[at]
            part[at] *= _NARROWED
    state[COUNT] = count + 2


@routine
def widen(m: Machine, g: Floats, width: int) -> None:
    """Adds W Wᵀ to the covariance, for the first columns of `wide`."""
    eliminate(m.wide, m.size, m.size, width, g[MEAN + m.size :], NEGLIGIBLE)


@routine
def loosen(m: Machine, g: Floats, i: int, sd: float, kept: float) -> None:
    """Gives a state this sd, and multiplies its correlations by `kept`."""
    factor = kept * sd / math.sqrt(variance_of(m, g, i))
    for k in range(m.size):
        g[MEAN + m.size * (1 + i) + k] *= factor
        m.wide[k, 0] = sd * math.sqrt(1 - kept * kept) if k == i else 0.0
    widen(m, g, 1)


@routine
def tame(m: Machine, g: Floats) -> None:
    """Wraps angles, and brings the mean within bounds by the least change that the covariance allows.

    The spread is only capped. Cutting off a tail at every step would count one bound as fresh evidence.
    """
    size = m.size
    for i in range(m.own):
        excess = g[MEAN + i] - min(max(g[MEAN + i], m.states[LOW, i]), m.states[HIGH, i])
        variance, row = variance_of(m, g, i), MEAN + size * (1 + i)
        for k in range(size if excess and variance > 0 else 0):
            g[MEAN + k] -= excess / variance * dot(g, row, g, MEAN + size * (1 + k), i + 1)
        if variance > m.states[WIDEST, i] ** 2:
            # What has gone round, or far past its bounds, no longer moves in step with anything.
            loosen(m, g, i, m.states[WIDEST, i], m.states[WIDEST, i] ** 2 / variance)
    for i in range(m.own):
        g[MEAN + i] = shortest(
            min(max(g[MEAN + i], m.states[LOW, i]), m.states[HIGH, i]), m.states[PERIOD, i]
        )


@routine
def merge(m: Machine, g: Floats, other: Floats, log_weight: float) -> None:
    """Makes `g` the Gaussian with the moments of both, where the other has this weight."""
    size, top = m.size, max(g[LOG_WEIGHT], log_weight)
    p, q = math.exp(g[LOG_WEIGHT] - top), math.exp(log_weight - top)
    g[LOG_WEIGHT], p, q = top + math.log(p + q), p / (p + q), q / (p + q)
    own, others = math.sqrt(p), math.sqrt(q)
    for i in range(size):
        gap, row = shortest(other[MEAN + i] - g[MEAN + i], m.states[PERIOD, i]), MEAN + size * (1 + i)
        g[MEAN + i] += q * gap
        m.wide[i, size] = own * others * gap
        for j in range(size):
            g[row + j], m.wide[i, j] = own * g[row + j], others * other[row + j]
    widen(m, g, size + 1)
    for at in range(MEAN + size * (1 + size), m.length):
        g[at] = p * g[at] + q * other[at]


@routine
def _pooled(m: Machine, state: Floats, a: int, b: int) -> float:
    """The weight of two Gaussians times the log determinant of their merged covariance, halved."""
    n, first, second = m.own, gaussian(m, state, a), gaussian(m, state, b)
    square, gap, total = m.costs[m.room, m.room :], m.wide[m.size], 0.0
    p, q = m.tally[a, 0], m.tally[b, 0]
    weight, p, q = p + q, p / (p + q), q / (p + q)
    for i in range(n):
        gap[i] = shortest(first[MEAN + i] - second[MEAN + i], m.states[PERIOD, i])
        for j in range(i + 1):
            at = m.room + i * n + j
            whole = rest = p * m.costs[a, at] + q * m.costs[b, at] + p * q * gap[i] * gap[j]
            for k in range(j):
                rest -= square[i * n + k] * square[j * n + k]
            if j < i:
                square[i * n + j] = rest * square[j * n + j]
            else:
                rest = max(rest, 1e-12 * whole, (1e-12 * m.states[START_SD, i]) ** 2, 1e-200)
                square[i * n + i] = 1 / math.sqrt(rest)
                total += math.log(rest)
    return float(weight * total / 2)


@routine
def reduce(m: Machine, state: Floats) -> None:
    """Merges Gaussians of one mode, least loss first (Runnalls 2007), until few enough are left."""
    count, n, costs, weights = int(state[COUNT]), m.own, m.costs, m.tally[:, 0]
    left = count
    for a in range(count):
        g = gaussian(m, state, a)
        weights[a] = math.exp(max(g[LOG_WEIGHT], -300.0))
        for b in range(count):
            other = gaussian(m, state, b)
            if weights[a] and other[MODE] == g[MODE] and other[LOG_WEIGHT] > g[LOG_WEIGHT] + _FAINT:
                weights[a], left = 0.0, left - 1
    first, last = 0, count
    while True:
        # The diagonal of `costs` has each Gaussian's own term, and below it is the loss of each pair.
        for a in range(first, last):
            g = gaussian(m, state, a)
            for i in range(n):
                for j in range(i + 1):
                    rows = MEAN + m.size * (1 + i), MEAN + m.size * (1 + j)
                    costs[a, m.room + i * n + j] = dot(g, rows[0], g, rows[1], j + 1)
            costs[a, a] = _pooled(m, state, a, a) / 2
            for b in range(a if last - first > 1 else count):
                if a != b:
                    alike = weights[a] > 0 and weights[b] > 0 and gaussian(m, state, b)[MODE] == g[MODE]
                    loss = _pooled(m, state, a, b) - costs[a, a] - costs[b, b] if alike else math.inf
                    costs[max(a, b), min(a, b)] = min(loss, 1e300) if loss < math.inf else 1e300 * (2 - alike)
        least, into, gone = 1.5e300, 0, 0
        for a in range(count):
            for b in range(a if weights[a] else 0):
                if costs[a, b] < least and weights[b]:
                    least, into, gone = costs[a, b], b, a
        if not gone or (least > _SLIGHT and left <= m.keep):
            break
        other = gaussian(m, state, gone)
        merge(m, gaussian(m, state, into), other, other[LOG_WEIGHT])
        weights[into], weights[gone], left = weights[into] + weights[gone], 0.0, left - 1
        first, last = into, into + 1
    kept = 0
    for a in range(count):
        if weights[a]:
            for at in range(m.length if kept < a else 0):
                state[m.begin + kept * m.length + at] = state[m.begin + a * m.length + at]
            kept += 1
    state[COUNT] = kept


@routine
def normalise(m: Machine, state: Floats) -> float:
    """Makes the weights add up to 1, and returns the logarithm of their sum."""
    count, top, total = int(state[COUNT]), -math.inf, 0.0
    for index in range(count):
        top = max(top, state[m.begin + index * m.length])
    for index in range(count if count > 1 else 0):
        total += math.exp(state[m.begin + index * m.length] - top)
    top += math.log(total) if count > 1 else 0.0
    for index in range(count):
        state[m.begin + index * m.length] -= top
    return top
