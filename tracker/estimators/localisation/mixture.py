"""Kernels that condition, branch and merge hypotheses. A hypothesis `h` is a row of the pool."""

import math

from tracker.estimators.localisation.layout import (
    AGITATION,
    COUNT,
    FAMILY,
    GYRO,
    LOG_WEIGHT,
    MEAN,
    MOVING,
    SCATTER,
    THETA,
    UNIFORM,
    Workspace,
    X,
    Y,
)
from tracker.models.conditioning import shortest
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats

FAINTEST = math.log(1e-12)
"""A lighter hypothesis is dropped. A rival must outlast the readings that chance sets against it."""
_FARTHEST, _WIDEST = 1e9, 1e14
_ZEROED, _ZEROED_VARIANCE = 0.7, 0.05**2
_WIDE_HEADING, _HEADINGS, _HEADING_SD = 0.6**2, 12, 0.3


@jitable
def at(m: Workspace, i: int, j: int) -> int:
    """Where a covariance lies in a hypothesis."""
    return MEAN + m.size * (1 + i) + j


@jitable
def spread(m: Workspace, h: Floats) -> float:
    """The position's standard deviation along its widest axis."""
    xx, xy, yy = h[at(m, X, X)], h[at(m, X, Y)], h[at(m, Y, Y)]
    return math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy))


@jitable
def has_room(m: Workspace, more: int) -> bool:
    """Whether the pool can take so many more."""
    return bool(m.track[COUNT] + more <= len(m.pool))


@routine
def heaviest(m: Workspace) -> int:
    """The place of the likeliest hypothesis."""
    best = 0
    for index in range(int(m.track[COUNT])):
        best = index if m.pool[index, LOG_WEIGHT] > m.pool[best, LOG_WEIGHT] else best
    return best


@routine
def branch(m: Workspace, h: Floats, log_weight: float, tag: int) -> int:
    """Appends a copy, and returns its place. With a `tag` it starts a family, the same for each level."""
    index = int(m.track[COUNT])
    child, m.track[COUNT] = m.pool[index], index + 1
    for i in range(len(h)):
        child[i] = h[i]
    child[LOG_WEIGHT] = log_weight
    if tag:
        child[FAMILY] = (997 * h[FAMILY] + 0.6180339887 * tag) % 1
    return index


@routine
def renew(m: Workspace, h: Floats, i: int, mean: float, variance: float) -> None:
    """Makes one state independent of the others."""
    for j in range(m.size):
        h[at(m, i, j)] = h[at(m, j, i)] = 0.0
    h[MEAN + i], h[at(m, i, i)] = mean, variance


@routine
def tame(m: Workspace, h: Floats) -> None:
    """Wraps the heading, and keeps numbers within what arithmetic can bear."""
    h[MEAN + THETA] = shortest(h[MEAN + THETA], math.tau)
    if h[at(m, THETA, THETA)] > 4:
        renew(m, h, THETA, h[MEAN + THETA], UNIFORM)
    if (
        not h[at(m, X, X)] + h[at(m, Y, Y)] <= 2 * _WIDEST
        or abs(h[MEAN + X]) + abs(h[MEAN + Y]) > 2 * _FARTHEST
    ):
        for i in (X, Y):
            renew(m, h, i, min(max(h[MEAN + i], -_FARTHEST), _FARTHEST), _WIDEST)


@routine
def clear(m: Workspace, rows: int) -> None:
    """Empties so many rows of `slopes` and `noise`."""
    for a in range(rows):
        for i in range(m.own):
            m.slopes[a, i] = 0.0
        for b in range(MOVING):
            m.noise[a, b] = 0.0


@routine
def project(m: Workspace, h: Floats, rows: int) -> None:
    """Sets `crossed` from `slopes`."""
    size = m.size
    for a in range(rows):
        crossed = m.crossed[a]
        for j in range(size):
            crossed[j] = 0.0
        for i in range(m.own):
            slope = m.slopes[a, i]
            if slope != 0:
                row = h[at(m, i, 0) :]
                for j in range(size):
                    crossed[j] += slope * row[j]


@routine
def factor(m: Workspace, rows: int, inflation: float) -> tuple[float, float, float]:
    """After `project`, sets `root` for S = H P Hᵀ + inflation · R.

    Returns the squared Mahalanobis distance of the errors, the log of the normal's peak, and R's share of S.
    """
    root, square, log_peak, share = m.root, 0.0, 0.0, 0.0
    for a in range(rows):
        for b in range(a + 1):
            whole = inflation * m.noise[a, b]
            for i in range(m.own):
                whole += m.crossed[a, i] * m.slopes[b, i]
            rest = whole
            for k in range(b):
                rest -= root[a, k] * root[b, k]
            root[a, b] = rest / root[b, b] if b < a else math.sqrt(max(rest, 1e-12 * abs(whole), 1e-30))
        white = m.errors[a]
        for k in range(a):
            white -= root[a, k] * root[3, k]
        root[3, a] = white / root[a, a]
        square, log_peak = square + root[3, a] ** 2, log_peak - math.log(root[a, a] * math.sqrt(math.tau))
        share += min(inflation * m.noise[a, a] / root[a, a] ** 2, 1.0) / rows
    return square, log_peak, share


@routine
def condition(m: Workspace, h: Floats, rows: int) -> None:
    """After `factor`, the Kalman update: with U = L⁻¹ H P, the mean gains Uᵀ L⁻¹ e and P loses Uᵀ U."""
    size = m.size
    for a in range(rows):
        u, scale = m.crossed[a], 1 / m.root[a, a]
        for k in range(a):
            for j in range(size):
                u[j] -= m.root[a, k] * m.crossed[k, j]
        for j in range(size):
            u[j] *= scale
        for i in range(size):
            own = u[i]
            if own != 0:
                row = h[at(m, i, 0) :]
                h[MEAN + i], least = h[MEAN + i] + own * m.root[3, a], 1e-12 * row[i]
                for j in range(size):
                    row[j] -= own * u[j]
                row[i] = max(row[i], least)
    h[MEAN + THETA] = shortest(h[MEAN + THETA], math.tau)


@routine
def merge(m: Workspace, h: Floats, other: Floats) -> None:
    """Makes `h` the Gaussian with the moments of both, in the family of the heavier."""
    size, gap, top = m.size, m.spare, max(h[LOG_WEIGHT], other[LOG_WEIGHT])
    p, q = math.exp(h[LOG_WEIGHT] - top), math.exp(other[LOG_WEIGHT] - top)
    h[LOG_WEIGHT], p, q = top + math.log(p + q), p / (p + q), q / (p + q)
    for i in range(FAMILY, MEAN if q > p else 0):
        h[i] = other[i]
    for i in range(size):
        gap[i] = other[MEAN + i] - h[MEAN + i]
        if i == THETA or i == THETA + m.own:
            gap[i] = shortest(gap[i], math.tau)
        h[MEAN + i] += q * gap[i]
    for i in range(size):
        row, others, scaled = h[at(m, i, 0) :], other[at(m, i, 0) :], p * q * gap[i]
        for j in range(size):
            row[j] = p * row[j] + q * others[j] + scaled * gap[j]
    tame(m, h)


@routine
def _alike(m: Workspace, h: Floats, other: Floats, tolerance: float) -> bool:
    """Whether they are about as wide, and within √tolerance standard deviations, in pose and velocity."""
    first, second = h[at(m, GYRO, GYRO)], other[at(m, GYRO, GYRO)]
    if abs(first - second) > 2 * tolerance * min(first, second):
        return False
    for i in range(MOVING):
        first, second, gap = h[at(m, i, i)], other[at(m, i, i)], h[MEAN + i] - other[MEAN + i]
        if i == THETA:
            gap = 0.0 if min(first, second) >= UNIFORM else shortest(gap, math.tau)
        least = tolerance * (min(first, second) + 1e-12)
        if gap * gap > least or abs(first - second) > 2 * least:
            return False
    return True


@routine
def reduce(m: Workspace) -> float:
    """Normalises, merges those that are alike and drops the faint. Returns the log of the former total."""
    pool, count, total = m.pool, int(m.track[COUNT]), 0.0
    top = pool[heaviest(m), LOG_WEIGHT]
    for index in range(count):
        total += math.exp(pool[index, LOG_WEIGHT] - top)
    log_total, tolerance, faintest = top + math.log(total), 1.0, FAINTEST
    for index in range(count):
        pool[index, LOG_WEIGHT] -= log_total
    while count > 1 and (tolerance == 1 or count > m.keep):
        kept = 0
        for index in range(count):
            h, into = pool[index], -1
            if not h[LOG_WEIGHT] >= faintest:
                continue
            for earlier in range(kept):
                other = pool[earlier]
                if (h[AGITATION] == other[AGITATION] and h[SCATTER] == other[SCATTER]) or tolerance > 8:
                    if h[FAMILY] == other[FAMILY]:
                        into = earlier
                        break
                    if into < 0 and (tolerance > 1e30 or _alike(m, h, other, tolerance)):
                        into = earlier
            if into >= 0:
                merge(m, pool[into], h)
                continue
            for i in range(len(h) if kept < index else 0):
                pool[kept, i] = h[i]
            kept += 1
        count, tolerance, faintest = kept, 2 * tolerance, min(faintest + 4, -12.0)
    m.track[COUNT] = count
    return float(log_total)


@routine
def switch(m: Workspace, column: int, chance: float, leap: float, low: int, high: int) -> None:
    """Lets each hypothesis change its level of noise, as in the interacting multiple model.

    With one chance it goes to a neighbouring level. With the other it leaps to any, though seldom far up.
    """
    for index in range(int(m.track[COUNT])):
        h, gone = m.pool[index], 0.0
        own = h[column] = min(max(h[column], low), high)
        weight = math.exp(h[LOG_WEIGHT])
        for level in range(low, high + 1):
            share = chance / 3 * (abs(level - own) == 1) * (1 - leap)
            if weight > 0.03 or leap > 0.5:
                share += leap / (high - low + 1) * 0.2 ** max(level - max(own, 0.0), 0.0)
            if level != own and share * weight > (1e-5 if leap < 0.5 else 0) and has_room(m, 1):
                m.pool[branch(m, h, h[LOG_WEIGHT] + math.log(share), 0), column] = level
                gone += share
        h[LOG_WEIGHT] += math.log1p(-gone)
    reduce(m)


@routine
def split_gyros(m: Workspace) -> None:
    """Most gyros have been zeroed, and some have not. One Gaussian for both would learn a bias from noise."""
    for index in range(int(m.track[COUNT])):
        h = m.pool[index]
        if h[at(m, GYRO, GYRO)] > 0.9 and h[LOG_WEIGHT] > -10 and has_room(m, 1):
            renew(m, m.pool[branch(m, h, h[LOG_WEIGHT] + math.log(_ZEROED), 6)], GYRO, 0.0, _ZEROED_VARIANCE)
            h[LOG_WEIGHT] += math.log1p(-_ZEROED)


@routine
def split_headings(m: Workspace) -> None:
    """Cuts each wide heading into narrow ones, since a drive along it would trace a curve and no line.

    Windows that add up to a constant are laid around the circle, and each piece is conditioned on one.
    """
    count = int(m.track[COUNT])
    for index in range(count):
        h = m.pool[index]
        variance, whole = h[at(m, THETA, THETA)], h[LOG_WEIGHT]
        needed = variance >= UNIFORM or (variance > _WIDE_HEADING and whole > -3 and count < m.keep // 4)
        if not (needed and m.track[COUNT] + _HEADINGS <= 1.5 * m.keep):
            continue
        first, total = int(m.track[COUNT]), 0.0
        for piece in range(_HEADINGS):
            offset = math.tau * (piece / _HEADINGS - 0.5)
            share = 0.0
            for turns in (-1, 0, 1):
                share += math.exp(-((offset + turns * math.tau) ** 2) / (2 * (variance + _HEADING_SD**2)))
            share = 1.0 if variance >= UNIFORM else share
            if share > 1e-4:
                child, total = m.pool[branch(m, h, whole + math.log(share), 100 + piece)], total + share
                if variance >= UNIFORM:
                    renew(m, child, THETA, shortest(h[MEAN + THETA] + offset, math.tau), _HEADING_SD**2)
                else:
                    clear(m, 1)
                    m.slopes[0, THETA], m.noise[0, 0], m.errors[0] = 1.0, _HEADING_SD**2, offset
                    project(m, child, 1)
                    factor(m, 1, 1.0)
                    condition(m, child, 1)
        for piece in range(first, int(m.track[COUNT])):
            m.pool[piece, LOG_WEIGHT] -= math.log(total)
        h[LOG_WEIGHT] = -math.inf
    if m.track[COUNT] > count:
        reduce(m)
