"""The first passage of a Gaussian process, from its mean and covariance at evenly spaced times.

Paths come from fixed quasi-random numbers, so the answer is a continuous function of the belief.

- A path is mean + z·u + rest, where u is the direction that matters most. The values of z at which it stays
  clear of the barrier are an interval, so z is integrated exactly (line sampling).
- Between two times it is a Brownian bridge. With clearances d₀ and d₁ and a variance v at its middle, that
  crosses with the chance exp(−d₀d₁/2v), so where d₀d₁ < 2v·E for an exponential E.
- Where few paths carry the answer, each is pulled towards the barrier at some time, and weighed by the whole
  mixture of such pulls (multiple importance sampling).
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tracker.models.passage.curve import Passage
from tracker.numerics.gaussian import cdf, normal_between
from tracker.numerics.kernels import kernel
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

FEWEST_STEPS, MOST_STEPS = 8, 256
"""The number of steps is a power of two."""
_ENOUGH = 48.0
"""With fewer effective paths than this, pulled ones take over, and wholly so at half as many."""
_SCORES = np.linspace(-5, 5, 81)


def gaussian_passage(
    mean: Floats, covariance: Floats, bridge: float, span: tuple[float, float], horizon: float, timed: bool
) -> Passage:
    """When the process first lies inside `span`. The mean is (steps + 1,), from now to the horizon.

    `bridge` is the variance at the middle of a step, given its ends. Unless `timed`, only the first and the
    last point of the curve are worked out.
    """
    steps = len(mean) - 1
    order, normals, exponentials = _numbers(steps)
    chances = _enter(
        mean, covariance, bridge, float(span[0]), float(span[1]), timed, order, normals, exponentials
    )
    if not timed or np.isinf(span).all():
        return Passage(np.array([0.0, horizon]), chances[::steps])
    places, chances = _sharpened(chances, mean, np.sqrt(covariance.diagonal().clip(0)), span)
    return Passage(places * (horizon / steps), chances)


def gaussian_bytes(steps: int) -> int:
    """Roughly what `gaussian_passage` costs, in bytes of a step's work. Its paths stay in the cache."""
    return 8192 + _paths(steps) * steps * (2 + steps // 16)


def _paths(steps: int) -> int:
    return min(max(256, 16 * steps), 1024)


@cache
def _numbers(steps: int) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The times from coarse to fine; normals for each in that order; and exponentials for each step."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    count = _paths(steps)
    uniform = qmc.Sobol(2 * steps + 1, seed=steps).random(count).T
    uniform = (uniform.argsort().argsort() + 0.5) / count
    normals, exponentials = ndtri(uniform[: steps + 1]), -np.log(uniform[steps + 1 :])
    order = sorted(range(steps + 1), key=lambda time: -(time & -time or 2 * steps))
    normals, exponentials = normals / normals[0].std(), exponentials / exponentials[0].mean()
    return np.array(order), np.ascontiguousarray(normals), np.ascontiguousarray(exponentials)


def _sharpened(chances: Floats, mean: Floats, sd: Floats, span: tuple[float, float]) -> tuple[Floats, Floats]:
    """Adds points inside each step in which a narrow belief sweeps over a bound. Gives all their places."""
    places, values = [np.arange(len(chances), dtype=float)], [chances]
    bound = span[0] if abs(mean[0] - span[0]) < abs(mean[0] - span[1]) else span[1]
    past = (mean - bound) * (1 if bound == span[0] else -1)
    sd = np.maximum(sd, 1e-9 * np.abs(past).max() + 1e-150)
    scores = past / sd
    for step in np.flatnonzero((np.diff(scores) > 0.5) & (np.diff(chances) > 1e-3)):
        first, last = scores[step : step + 2]
        inner = _SCORES[(first < _SCORES) & (last > _SCORES)]
        before, after = inner * sd[step] - past[step], past[step + 1] - inner * sd[step + 1]
        shares = np.array([(cdf(score) - cdf(first)) for score in inner]) / max(
            cdf(last) - cdf(first), 1e-300
        )
        places.append(step + before / (before + after))
        values.append(chances[step] + shares * (chances[step + 1] - chances[step]))
    return np.sort(np.concatenate(places)), np.sort(np.concatenate(values))


@kernel(nogil=True)
def _enter(
    mean: Floats,
    covariance: Floats,
    bridge: float,
    low: float,
    high: float,
    timed: bool,
    order: NDArray[np.int64],
    normals: Floats,
    exponentials: Floats,
) -> Floats:
    """The chance by each time. A path that starts outside the span can enter only by its nearer bound."""
    size = len(mean)
    sd, clearance, chances = np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        sd[k] = math.sqrt(max(covariance[k, k], 0.0))
    for k in range(size):
        chances[k] = normal_between(mean[0], sd[0], low, high)
    for side, bound in ((-1.0, low), (1.0, high)):
        if math.isfinite(bound):
            for k in range(size):
                clearance[k] = side * (mean[k] - bound)
            outside = cdf(clearance[0] / sd[0]) if sd[0] else 1.0 if clearance[0] >= 0 else 0.0
            crossed = _cross(clearance, sd, covariance, bridge, timed, order, normals, exponentials)
            for k in range(size):
                chances[k] += outside * crossed[k]
    # The chance at any one time is known exactly, and the paths cannot show that none stays clear.
    least = 0.0
    for k in range(size):
        least = max(least, normal_between(mean[k], sd[k], low, high))
        most = 1 - (1 - least) / (8 * normals.shape[1]) if sd[k] else 1.0
        chances[k] = max(least, min(chances[k], most), chances[k - 1] if k else 0.0)
    return chances


@kernel(no_cpython_wrapper=True)
def _cross(
    clearance: Floats,
    sd: Floats,
    covariance: Floats,
    bridge: float,
    timed: bool,
    order: NDArray[np.int64],
    normals: Floats,
    exponentials: Floats,
) -> Floats:
    """P(the clearance has fallen to 0 by each time | it starts above 0)."""
    size, count = normals.shape
    spread, nearest = 0.0, math.inf
    for k in range(size):
        spread = max(spread, sd[k], 1e-15 * abs(clearance[k]), 1e-100)
    near = np.empty(size)
    for k in range(size):
        near[k] = (clearance[k] / max(sd[k], 1e-12 * spread)) ** 2 / 2
        nearest = min(nearest, near[k])
    total = 0.0
    for k in range(size):
        near[k] = math.exp(nearest - near[k])
        total += near[k]

    # u is the covariance with a sum of the times at which the barrier is nearest, scaled to unit variance.
    scaled, u = np.empty(size), np.empty(size)
    for k in range(size):
        near[k] /= total
        scaled[k] = near[k] / max(sd[k], 1e-12 * spread)
    for k in range(size):
        u[k] = dot(covariance, k * size, scaled, 0, size)
    length = math.sqrt(max(dot(u, 0, scaled, 0, size), 1e-6))
    for k in range(size):
        u[k] = math.copysign(max(abs(u[k]) / length, 1e-12 * spread), u[k])

    # The rest, by a Cholesky factor that gives the first numbers, which are the most even, the most say.
    root, rest = np.zeros((size, size)), np.zeros((size, count))
    for i in range(size):
        k = order[i]
        for j in range(i + 1):
            left = covariance[k, order[j]] - u[k] * u[order[j]] - dot(root, i * size, root, j * size, j)
            if j == i:
                root[i, i] = math.sqrt(left) if left > 1e-10 * covariance[k, k] else 0.0
            elif root[j, j]:
                root[i, j] = left / root[j, j]
            add_multiple(rest, k * count, normals, j * count, count, root[i, j])

    weights = np.ones(count)
    crossed, effective = _sweep(clearance, u, rest, bridge, exponentials, weights, timed)
    if effective < _ENOUGH and nearest < 200:
        _pull(clearance, covariance, u, bridge, near, rest, weights)
        pulled = _sweep(clearance, u, rest, bridge, exponentials, weights, timed)[0]
        share = min(1.0, 2 - 2 * effective / _ENOUGH)
        for k in range(size):
            crossed[k] += share * (pulled[k] - crossed[k])
    start = crossed[0]
    for k in range(size):
        crossed[k] = max(crossed[k] - start, 0.0) / max(1 - start, 1e-12)
    return crossed


@kernel(no_cpython_wrapper=True)
def _sweep(
    clearance: Floats,
    u: Floats,
    rest: Floats,
    bridge: float,
    exponentials: Floats,
    weights: Floats,
    timed: bool,
) -> tuple[Floats, float]:
    """The chance of a crossing by each time, and how many paths carry the last of them."""
    size, count = rest.shape
    crossed, each = np.zeros(size), np.zeros(count)
    lowest, highest, roots, known = np.empty(count), np.empty(count), np.empty(count), np.zeros(count)
    for j in range(count):
        roots[j] = (clearance[0] - rest[0, j]) / u[0]
        lowest[j], highest[j] = (-math.inf, roots[j]) if u[0] > 0 else (roots[j], math.inf)
    for k in range(size):
        if k:
            # d₀d₁ = 2v·E is a quadratic in z. Its roots lie `inward` of those of d₀ and of d₁.
            inverse, reach = 1 / u[k], 2 * bridge / (u[k - 1] * u[k])
            sign, ends = (1.0, highest) if u[k] > 0 else (-1.0, lowest)
            others = lowest if u[k] > 0 else highest
            if (u[k] > 0) == (u[k - 1] > 0):
                for j in range(count):
                    before, roots[j] = roots[j], (clearance[k] - rest[k, j]) * inverse
                    half, g = abs(roots[j] - before) / 2, reach * exponentials[k - 1, j]
                    inward = g / (half + math.sqrt(half * half + g) + 1e-300)
                    ends[j] = sign * min(sign * ends[j], min(sign * before, sign * roots[j]) - inward)
            else:
                for j in range(count):
                    before, roots[j] = roots[j], (clearance[k] - rest[k, j]) * inverse
                    half, g = sign * (roots[j] - before) / 2, -reach * exponentials[k - 1, j]
                    inward = g / (abs(half) + math.sqrt(max(half * half - g, 0.0)) + 1e-300)
                    ends[j] = sign * min(sign * ends[j], sign * roots[j] - inward)
                    others[j] = sign * max(sign * others[j], sign * before + inward)
        if timed or k == 0 or k == size - 1:
            for j in range(count):
                mark = max(lowest[j], -40.0) - min(highest[j], 40.0)
                if k == 0 or known[j] != mark:
                    known[j] = mark
                    tails = cdf(-highest[j]) + (cdf(lowest[j]) if lowest[j] > -40 else 0.0)
                    each[j] = weights[j] * min(tails, 1.0)
                crossed[k] += each[j] / count
    squares = 0.0
    for j in range(count):
        squares += each[j] * each[j]
    return crossed, (count * crossed[size - 1]) ** 2 / max(squares, 1e-300)


@kernel(no_cpython_wrapper=True)
def _pull(
    clearance: Floats,
    covariance: Floats,
    u: Floats,
    bridge: float,
    shares: Floats,
    rest: Floats,
    weights: Floats,
) -> None:
    """Moves these shares of the paths towards the barrier at each time, and sets their weights."""
    size, count = rest.shape
    tilts, first, reached = np.empty(size), 0, 0.0
    for k in range(size):
        tilts[k] = max(clearance[k], 0.0) / (max(covariance[k, k], 0.0) + bridge + 1e-200)
        reached += shares[k] * count
        last = min(count, round(reached))
        for time in range(size):
            shift = tilts[k] * (covariance[k, time] - u[k] * u[time])
            for j in range(first, last):
                rest[time, j] += shift
        shares[k], first = (last - first) / count, last
    for j in range(count):
        weights[j] = 0.0
    for k in range(size):
        if shares[k]:
            middle = tilts[k] * (covariance[k, k] - u[k] * u[k]) / 2
            for j in range(count):
                weights[j] += shares[k] * math.exp(tilts[k] * (rest[k, j] - middle))
    for j in range(count):
        weights[j] = 1 / weights[j]
