"""Cuts weighted points into cells that are each about normal, so that modes and curves keep their shape.

Points are (elements, n), and weights (n,) are positive. No sum here goes through BLAS, whose threads would
make results depend on the number of cores.
"""

import math
from collections.abc import Sequence

import numpy as np

from tracker.models.continuous import wrapped
from tracker.numerics.roots import cholesky
from tracker.numerics.simd import strict, vectorised
from tracker.numerics.types import Floats, Indices, Mask
from tracker.values import LARGEST

MOST_CELLS = 16
GAIN = 0.09
"""What a cut must add to the mean log density, beyond its standard error. Halving a normal adds −0.19, a
uniform 0, and a ring 0.14."""
SEARCHED = 6
"""The most elements in which a cut is sought."""


@vectorised
def moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance. An element with only one value has a variance of exactly 0."""
    size, count = points.shape
    mean, covariance, offsets = np.empty(size), np.empty((size, size)), np.empty((size, count))
    total = 0.0
    for k in range(count):
        total += weights[k]
    for i in range(size):
        given, own, first, shift = points[i], offsets[i], points[i, 0], 0.0
        for k in range(count):
            own[k] = given[k] - first
        for k in range(count):
            shift += weights[k] * own[k]
        shift /= total
        for k in range(count):
            own[k] -= shift
        mean[i] = first + shift
        for j in range(i + 1):
            other, product = offsets[j], 0.0
            for k in range(count):
                product += weights[k] * own[k] * other[k]
            covariance[i, j] = covariance[j, i] = product / total
    return mean, covariance


@strict
def factor(covariance: Floats) -> tuple[Floats, Floats]:
    """A lower triangular root, and its inverse. Both are 0 for an element that those before it determine."""
    size = len(covariance)
    root, inverse = np.empty((size, size)), np.empty((size, size))
    cholesky(covariance, root)
    for i in range(size):
        for j in range(size):
            rest = 1.0 if i == j else 0.0
            for k in range(j, i):
                rest -= root[i, k] * inverse[k, j]
            inverse[i, j] = rest / root[i, i] if root[i, i] > 1e-140 else 0.0
    return root, inverse


def product(matrix: Floats, points: Floats) -> Floats:
    """`matrix @ points`."""
    found: Floats = np.einsum("ij,jn->in", matrix, points)
    return found


class Whitening:
    """The map that gives some weighted points the mean 0 and the covariance I.

    It is triangular: each score is what the elements before it leave unexplained. Points that are too few to
    show their own spread, as just after a rare switch, add some of a `lent` covariance to it.
    """

    def __init__(self, points: Floats, weights: Floats, lent: Floats | None = None) -> None:
        self.mean, self.covariance = moments(points, weights)
        if lent is not None and (count := effective(weights)) < enough(len(points)):
            self.covariance += min((len(points) + 1) / count, 1.0) * lent
        self.root, self.inverse = factor(self.covariance)

    def __call__(self, points: Floats) -> Floats:
        return product(self.inverse, points - self.mean[:, None])


@vectorised
def effective(weights: Floats) -> float:
    """The effective sample size."""
    total = squares = 0.0
    for weight in weights:
        total, squares = total + weight, squares + weight * weight
    return total * total / squares if squares > 0 else 0.0


def enough(size: int) -> int:
    """How many effective points it takes to tell the covariance of so many elements."""
    return 6 * (size + 1)


def lendable(points: Floats, weights: Floats, cells: list[Indices]) -> Floats | None:
    """The covariance of the cell with the most effective points, if any other has too few."""
    counts = [effective(weights[cell]) for cell in cells]
    if not min(counts) < enough(len(points)) <= max(counts):
        return None
    cell = cells[counts.index(max(counts))]
    return moments(points.take(cell, axis=1), weights[cell])[1]


def defined(values: Floats) -> Floats:
    """(n,) values, with the median of the others wherever an expression gave no usable number."""
    if (usable := np.abs(values) <= LARGEST).all():
        return values
    return np.where(usable, values, np.median(values[usable]) if usable.any() else 0.0)


def unwrapped(points: Floats, weights: Floats, angles: Sequence[int]) -> Floats:
    """The points, with each angle within half a turn of its circular mean."""
    points = points.copy() if angles else points
    for row in angles:
        centre = math.atan2((weights * np.sin(points[row])).sum(), (weights * np.cos(points[row])).sum())
        points[row] = centre + wrapped(points[row] - centre)
    return points


def partition(points: Floats, weights: Floats, apart: list[Indices]) -> list[Indices]:
    """The columns in each cell, starting from these `groups`."""
    waiting, cells = apart.copy(), list[Indices]()
    while waiting:
        cell = waiting.pop(0)
        if len(waiting) + len(cells) + 1 < MOST_CELLS:
            own = points.take(cell, axis=1)
            if (below := _cut(own, weights[cell])) is not None:
                waiting += [cell[below], cell[~below]]
                continue
        cells.append(cell)
    return cells


def groups(points: Floats, exact: Mask) -> list[Indices]:
    """The columns that agree in their exact values, leaving out elements that would make too many groups."""
    labels, count = np.zeros(points.shape[1], np.intp), 1
    for row in np.flatnonzero(exact.any(axis=1)):
        values = np.where(exact[row], points[row], np.inf)
        if values.min() < values.max():
            kinds, own = np.unique(values, return_inverse=True)
            if len(kinds) <= MOST_CELLS:
                pairs, finer = np.unique(labels * len(kinds) + own, return_inverse=True)
                labels, count = (finer, len(pairs)) if len(pairs) <= 4 * MOST_CELLS else (labels, count)
    return [np.flatnonzero(labels == label) for label in range(count)]


def _cut(points: Floats, weights: Floats) -> Mask | None:
    """One side of the best cut, if any is worth it."""
    if len(points) > SEARCHED:
        mean, covariance = moments(points, weights)
        squares = (points - mean[:, None]) ** 2 / (covariance.diagonal()[:, None] + 1e-300)
        kurtosis = np.average(np.minimum(squares, 1e100) ** 2, axis=1, weights=weights)
        oddness = np.abs(np.log(np.where(kurtosis > 0.5, kurtosis, 3.0) / 3))
        points = points[np.argsort(-oddness, kind="stable")[:SEARCHED]]
    row, at = _best_cut(points, weights, enough(len(points)))
    return None if row < 0 else points[row] < at


@strict
def _best_cut(points: Floats, weights: Floats, fewest: int) -> tuple[int, float]:
    """Tries each element's mean, which parts equal modes, and the middle of its range, which parts off a few.

    Two normals are scored against one as by Kittler and Illingworth (1986). A side with too few points to
    judge is taken to be as wide as the whole.
    """
    size, count = points.shape
    mean, whole = moments(points, weights)
    volume, side, total = _log_volume(whole, whole), np.empty(count), 0.0
    for k in range(count):
        total += weights[k]
    best, best_row, best_at = GAIN + 1.5 / math.sqrt(effective(weights)), -1, 0.0
    for row in range(size):
        values, low, high = points[row], math.inf, -math.inf
        for k in range(count):
            if weights[k] > 1e-9 * total / count:
                low, high = min(low, values[k]), max(high, values[k])
        middle = (low + high) / 2
        for trial in range(2 if (middle - mean[row]) ** 2 > whole[row, row] / 2 else 1):
            at, gain = middle if trial else mean[row], 0.0
            for upper in range(2):
                for k in range(count):
                    side[k] = weights[k] if (values[k] >= at) == upper else 0.0
                share = side.sum() / total
                if not share > 0:
                    gain = -math.inf
                    break
                gain += share * math.log(share)
                if effective(side) >= fewest:
                    gain += share * (volume - _log_volume(moments(points, side)[1], whole))
            if gain > best:
                best, best_row, best_at = gain, row, at
    return best_row, best_at


@strict
def _log_volume(covariance: Floats, whole: Floats) -> float:
    """Half the log determinant, with a floor that is relative to the `whole` covariance."""
    size = len(covariance)
    floored, root, volume = covariance.copy(), np.empty((size, size)), 0.0
    for i in range(size):
        floored[i, i] += 1e-10 * whole[i, i] + 1e-280
    cholesky(floored, root)
    for i in range(size):
        volume += math.log(max(root[i, i], 1e-140))
    return volume
