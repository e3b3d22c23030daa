"""Takes in a reading that is far sharper than the belief, which would leave too few particles any weight.

The likelihood comes in by rising powers (Del Moral, Doucet and Jasra 2006). After each, the points are
resampled and take Metropolis steps. For those, the prior is a kernel about the point's ancestor.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracker.estimators.particle.cells import (
    Whitening,
    effective,
    factor,
    groups,
    lendable,
    partition,
    product,
)
from tracker.estimators.particle.rejuvenation import labelled
from tracker.estimators.particle.support import Support
from tracker.estimators.particle.weights import parents_of
from tracker.numerics.types import Floats, Indices, Mask

MOST_STAGES = 40
MOST_SWEEPS = 8
KEPT = 0.4
"""The share of the effective particles that a stage keeps."""
STIRRED = 1.0
"""A stage's sweeps end once the points have taken this many steps on average."""


class Tempered(NamedTuple):
    """Equally weighted points after the reading."""

    points: Floats
    parents: Indices
    """The column that each descends from."""
    log_likelihood: float
    complete: bool
    """Whether the whole reading was taken in, and left the points distinct."""


def temper(
    support: Support,
    points: Floats,
    weights: Floats,
    exact: Mask,
    cells: list[Indices],
    widths: list[float],
    log_likelihood: Callable[[Floats], Floats],
    random: np.random.Generator,
) -> Tempered:
    """The arguments are as `Support.cells` gives them, with weights that sum to 1.

    `widths` are each cell's kernel, as in `kernel_move`. At 1, the cell's own normal is the prior.
    """
    count, labels = len(weights), labelled(cells)
    lent = lendable(points, weights, cells)
    priors = [Whitening(points.take(cell, axis=1), weights[cell], lent) for cell in cells]
    first, reach = points, np.array(widths)[labels]
    ancestors, scores, left, total = np.arange(count), log_likelihood(points), 1.0, 0.0

    def log_prior(at: Floats) -> Floats:
        found, own = np.empty(count), labels[ancestors]
        for label, prior in enumerate(priors):
            members = np.flatnonzero(own == label)
            offsets, width = prior(at.take(members, axis=1)), widths[label]
            if width < 1:
                offsets -= math.sqrt(1 - width**2) * prior(first.take(ancestors[members], axis=1))
            found[members] = -0.5 * (offsets**2).sum(axis=0) / width**2
        return found

    for _ in range(MOST_STAGES):
        power = _next_power(weights, scores - (top := scores.max()), left)
        weights = weights * np.exp(power * (scores - top))
        total, left = total + power * top + math.log(weights.sum()), left - power
        chosen = parents_of(weights, count, random)
        points, scores, ancestors = points.take(chosen, axis=1), scores[chosen], ancestors[chosen]
        weights, fixed = np.full(count, 1 / count), exact.take(ancestors, axis=1)
        if fixed.all():
            continue
        neighbours = partition(points, weights, groups(points, fixed))
        densities, steps = log_prior(points), 0.0
        for sweep in range(MOST_SWEEPS):
            strides = reach[ancestors] * _strides(points, neighbours, random)
            if lent is not None and not sweep:
                # The copies of one point have no differences to go by.
                strides += 0.5 * product(factor(lent)[0], random.standard_normal(points.shape))
            tried = np.where(fixed, points, points + strides)
            tried = np.where(support.holds(tried), tried, points)
            new_scores, new_densities = log_likelihood(tried), log_prior(tried)
            gain = (1 - left) * (new_scores - scores) + new_densities - densities
            taken = gain > -random.standard_exponential(count)
            points, scores = np.where(taken, tried, points), np.where(taken, new_scores, scores)
            densities, steps = np.where(taken, new_densities, densities), steps + taken.mean()
            if steps >= STIRRED:
                break
        if left <= 0:
            break
    distinct = max(len(np.unique(row)) for row in points[~fixed.all(axis=1)]) if not fixed.all() else count
    return Tempered(points, ancestors, total + left * scores.max(), left <= 0 and distinct > count / 10)


def _next_power(weights: Floats, scores: Floats, left: float) -> float:
    """The most of what is `left` that keeps enough particles, by bisection of its logarithm."""
    wanted, low, high = KEPT * effective(weights), -80.0, 0.0
    if effective(weights * np.exp(left * scores)) >= wanted:
        return left
    for _ in range(10):
        middle = (low + high) / 2
        enough = effective(weights * np.exp(np.maximum(left * math.exp(middle) * scores, -300))) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return left * math.exp(low)


def _strides(points: Floats, cells: list[Indices], random: np.random.Generator) -> Floats:
    """Differences of two points in each one's cell, which follow a ridge however thin (ter Braak 2006).

    Some are cut short, for a ridge that bends.
    """
    size, count = points.shape
    pairs = np.empty((2, count), np.intp)
    for cell in cells:
        pairs[:, cell] = cell[random.integers(len(cell), size=(2, len(cell)))]
    scale = 2.38 / math.sqrt(2 * size) * 10 ** np.minimum(random.uniform(-2, 4, count), 0)
    return np.asarray(scale * (points.take(pairs[0], axis=1) - points.take(pairs[1], axis=1)))
