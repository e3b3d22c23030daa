"""One reading's update of weighted points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracker.estimators.particle.cells import Whitening, effective, enough, moments, product
from tracker.estimators.particle.rejuvenation import SignalRegression, bandwidth, labelled, settled
from tracker.estimators.particle.support import Support
from tracker.estimators.particle.tempering import temper
from tracker.estimators.particle.weights import parents_of, weights_of
from tracker.models.continuous import wrapped
from tracker.models.noise import NEVER
from tracker.numerics.types import Floats, Indices

FEWEST = 100
"""A reading that would leave fewer effective particles, and under a quarter of them all, is tempered."""
CURVE, CURVE_ERROR = 8, 0.2
"""A belief of so many cells follows a curve. They fit it unequally well, which is counted as this error."""
PROBES = 16
"""The points at which a likelihood's gradient is taken."""

Measure = Callable[[Floats], Floats]


class Likelihood(NamedTuple):
    """A reading, as it bears on any points."""

    good: Measure
    """The log-likelihood (n,) of the reading and of its being no outlier."""
    log_outlier: float = NEVER
    signal: Measure | None = None
    """(k, n): all that `good` depends on, where that is known."""
    plausible: bool = True
    """Whether it may be good although no particle is near it."""


class Updated(NamedTuple):
    """The belief after a reading."""

    points: Floats
    weights: Floats
    log_likelihood: float
    stray: float
    """The chance that the reading was an outlier."""
    error: float
    """The variance that sampling has added to a mean, as a share of the belief's own."""
    rivals: list[int]
    """The elements with distinct alternatives, whose shares that error moves unchecked."""
    trusted: bool


def update(
    support: Support,
    points: Floats,
    weights: Floats,
    reading: Likelihood,
    stirred: bool,
    random: np.random.Generator,
) -> Updated:
    """Weighs the points, or tempers them if that would leave too few. The weights sum to 1.

    Unless the model is `stirred`, the result is corrected for chance correlations.
    """
    count, scores = len(weights), np.log(weights) + reading.good(points)
    if (top := scores.max()) <= NEVER / 2 and reading.log_outlier <= NEVER / 2:
        return Updated(points, weights, -math.inf, 0.0, 0.0, [], False)
    good, fewest = weights_of(scores), min(FEWEST, count / 4)
    log_good = float(top - math.log(good.max()))
    tempered = reading.plausible and effective(good) < fewest and not support.exact(points).all()
    if stirred and not tempered:
        log_likelihood, stray = _either(log_good, reading.log_outlier)
        return Updated(points, (1 - stray) * good + stray * weights, log_likelihood, stray, 0.0, [], True)
    flat, exact, cells = support.cells(points, weights)
    moved, parents, trusted = flat, np.arange(count), True
    signal = reading.signal or _slopes(support, points, flat, weights, reading.good, random)
    signals = signal(points)
    ample = enough(len(signals) + len(points))
    regressions = {
        label: SignalRegression(signals.take(cell, 1), flat.take(cell, 1), weights[cell], exact.take(cell, 1))
        for label, cell in enumerate(cells)
        if effective(weights[cell]) >= ample
    }

    def valid(at: Floats) -> Floats:
        return support.rewrapped(at.copy(), points.take(parents, axis=1))

    if tempered:
        curved = {label for label, regression in regressions.items() if not regression.linear}
        widths = [bandwidth(len(flat), weights[cell]) if i in curved else 1.0 for i, cell in enumerate(cells)]
        moved, parents, log_good, trusted = temper(
            support, flat, weights, exact, cells, widths, lambda at: reading.good(valid(at)), random
        )
    log_likelihood, stray = _either(log_good, reading.log_outlier)
    if tempered:
        moved, parents, after = _with_strays(moved, parents, flat, weights, stray, random)
        signals = signal(valid(moved))
    else:
        after = (1 - stray) * good + stray * weights

    labels, moved = labelled(cells)[parents], moved.copy()
    for label, regression in regressions.items():
        children = np.flatnonzero(labels == label)
        if effective(now := after[children]) >= ample:
            own, error = moved.take(children, axis=1), _error(weights[cells[label]], now, tempered)
            # A tempered cell may have fallen into narrow modes, which widening would push off their places.
            own += regression.correction(signals.take(children, axis=1), own, now, error, not tempered)
            moved[:, children] = support.confined(own, now)
    moved = settled(support, moved, points.take(parents, axis=1), exact.take(parents, axis=1))
    rivals, error = _rivals(flat, weights, cells), _error(weights, after, tempered)
    if len(cells) >= CURVE and not exact[rivals].all():
        error = max(error, CURVE_ERROR)
    return Updated(moved, after, log_likelihood, stray, error, rivals, trusted or stray > 0.5)


def _either(log_good: float, log_outlier: float) -> tuple[float, float]:
    """A reading's log-likelihood, and the chance that it is an outlier."""
    log_likelihood = float(np.logaddexp(log_good, log_outlier))
    return log_likelihood, math.exp(log_outlier - log_likelihood)


def _rivals(points: Floats, weights: Floats, cells: list[Indices]) -> list[int]:
    """The elements whose variance lies mostly between cells, unless one cell has nearly all the weight."""
    masses = np.array([weights[cell].sum() for cell in cells])
    if masses.max() > 0.99:
        return []
    within = masses @ [moments(points.take(cell, axis=1), weights[cell])[1].diagonal() for cell in cells]
    rows: list[int] = np.flatnonzero(within < 0.1 * moments(points, weights)[1].diagonal()).tolist()
    return rows


def _error(before: Floats, after: Floats, tempered: bool) -> float:
    if tempered:
        return 1 / effective(before) + 8 / effective(after)
    return float(((after / after.sum() - before / before.sum()) ** 2).sum())


def _with_strays(
    tempered: Floats,
    parents: Indices,
    points: Floats,
    weights: Floats,
    stray: float,
    random: np.random.Generator,
) -> tuple[Floats, Indices, Floats]:
    """Gives some of the tempered points' places to those from before, in case the reading was an outlier."""
    count = len(weights)
    after = np.full(count, 1 / count)
    if stray > 1e-12:
        kept = max(round(min(max(stray, 0.1), 0.9) * count), 1)
        places, old = random.permutation(count)[:kept], parents_of(weights, kept, random)
        after[:] = max(1 - stray, 1e-80) / (count - kept)
        tempered[:, places], parents[places], after[places] = points.take(old, axis=1), old, stray / kept
    return tempered, parents, after


def _slopes(
    support: Support,
    points: Floats,
    flat: Floats,
    weights: Floats,
    good: Measure,
    random: np.random.Generator,
) -> Measure:
    """The directions in which a log-likelihood varies: its active subspace (Constantine 2015)."""
    size, whitening = len(points), Whitening(flat, weights)
    probes = points.take(parents_of(weights, PROBES, random), axis=1)
    steps = 1e-5 * np.sqrt(whitening.covariance.diagonal())
    nudged = probes[:, None, :] + np.hstack([np.zeros((size, 1)), np.diag(steps)])[:, :, None]
    nudged = np.where(support.exact(probes)[:, None, :], probes[:, None, :], nudged).reshape(size, -1)
    scores = good(support.rewrapped(support.folded(nudged), np.tile(probes, size + 1))).reshape(size + 1, -1)
    changes = np.where((scores > NEVER / 2).all(axis=0), scores[1:] - scores[0], 0.0)
    gradients = whitening.root.T @ (changes / np.where(steps > 0, steps, 1.0)[:, None])
    directions, strengths, _ = np.linalg.svd(gradients, full_matrices=False)
    # A likelihood that only steps shows no direction, and may then depend on any.
    active = directions.T[strengths > 1e-3 * strengths[0]] if strengths[0] > 0 else np.eye(size)

    def signal(at: Floats) -> Floats:
        offsets = at - whitening.mean[:, None]
        for row in support.transition.angles:
            offsets[row] = wrapped(offsets[row])
        return product(active @ whitening.inverse, offsets)

    return signal
