"""Keeps sampling error from piling up in what the model never stirs, such as a constant.

Resampling alone leaves ever fewer distinct values of such an element. Kernel moves keep them distinct, but
chance correlations still pass for evidence, and over thousands of readings wear the spread down to nothing.
So the correlations that are known to be chance are taken out, both in a move and in an update.
"""

import numpy as np

from tracker.estimators.particle.cells import (
    Whitening,
    effective,
    enough,
    factor,
    lendable,
    moments,
    product,
    unwrapped,
)
from tracker.estimators.particle.support import Support
from tracker.models.continuous import wrapped
from tracker.numerics.simd import vectorised
from tracker.numerics.types import Floats, Indices, Mask

STIRRED = 0.05
"""The share of the variance that a move must renew."""
SIGNIFICANT = 5.5
"""The standard errors by which a dependence must stand out to be taken for real."""
BLATANT = 8.0
"""The same for one that shows only after the reading. Judging by that would be biased if it were common."""
LARGE = 0.25
"""A squared change in scores that is never put down to chance. Few particles could prove no dependence."""


def kernel_move(
    support: Support, points: Floats, weights: Floats, parents: Indices, random: np.random.Generator
) -> Floats:
    """The resampled points, moved apart by a kernel that shrinks as much as it spreads (Liu and West 2001).

    Each cell is left with exactly the mean and covariance that its weighted points had.
    """
    flat, exact, cells = support.cells(points, weights)
    moved, labels = flat.take(parents, axis=1), labelled(cells)[parents]
    lent = lendable(flat, weights, cells)
    for label, cell in enumerate(cells):
        order, fixed = _fixed_first(exact.take(cell, axis=1))
        free, children = len(order) - fixed, np.flatnonzero(labels == label)
        if not (free and len(children)):
            continue
        moves = np.arange(len(order)) >= fixed
        borrowed = None if lent is None else lent[order][:, order] * np.outer(moves, moves)
        whitening = Whitening(flat[order].take(cell, axis=1), weights[cell], borrowed)
        own, even = moved[order].take(children, axis=1), np.ones(len(children))
        before = whitening(own)
        width = bandwidth(free, weights[cell])
        scores = before.copy()
        scores[fixed:] *= np.sqrt(1 - width**2)
        scores[fixed:] += width * random.standard_normal((free, len(children)))
        if len(children) >= enough(len(order)):
            scores[fixed:] = Whitening(scores, even)(scores)[fixed:]
        own += product(whitening.root, scores - before)
        moved[:, children] = support.confined(own[np.argsort(order)], even)
    return settled(support, moved, points.take(parents, axis=1), exact.take(parents, axis=1))


def bandwidth(size: int, weights: Floats) -> float:
    """A normal kernel's sd over that of the points, for so many elements (Silverman 1986)."""
    return float((4 / (size + 2) / max(effective(weights), 2.0)) ** (1 / (size + 4)))


def is_stirred(support: Support, weights: Floats, moved: Floats, noise: Floats) -> bool:
    """Whether a move has renewed every direction, so that sampling error is forgotten before it adds up.

    The arguments are as for `decorrelate`.
    """
    angles = support.transition.angles
    whole, added = (Whitening(unwrapped(each, weights, angles), weights) for each in (moved, noise))
    inverse = whole.inverse[whole.inverse.any(axis=1)]
    return bool((np.linalg.eigvalsh(inverse @ added.covariance @ inverse.T) > STIRRED).all())


def decorrelate(
    support: Support, points: Floats, weights: Floats, moved: Floats, noise: Floats, still: list[int]
) -> tuple[Floats, float]:
    """`moved`, less the chance correlation of its noise with the `points` that it came from.

    `noise` is where the same random numbers took copies of one point, so it is independent of the points: a
    control variate. Where the code spends its random numbers otherwise on those, it has no effect. So this
    also gives the share of their variance that the `still` elements will lose to what is left. The weights
    sum to 1.
    """
    size, angles = len(points), support.transition.angles
    if (count := effective(weights)) < 4 * enough(size):
        return moved, 0.0
    stack = np.vstack([points, noise, moved])
    for row in angles:
        stack[row::size] = _steps_round(points[row], noise[row], moved[row], weights)
    mean, covariance = moments(stack, weights)
    scores, variances = (whitening := Whitening(stack[:size], weights))(stack[:size]), covariance.diagonal()
    chance, whole = (covariance[size:, :size] @ whitening.inverse.T).reshape(2, size, size)
    left = variances[size : 2 * size] - (chance**2).sum(axis=1)
    shared = covariance[2 * size :, size : 2 * size].diagonal() - (chance * whole).sum(axis=1)
    # The correction reaches every point, so it would swamp the many that rare jumps leave alone.
    typical = np.einsum("in,n", np.abs(stack[size : 2 * size] - mean[size : 2 * size, None]), weights)
    usable = (left > 0) & (typical**2 > 0.3 * variances[size : 2 * size])
    share = np.where(usable, shared / np.where(usable, left, 1.0), 0.0).clip(0.0, 1.0)
    leftover = variances[2 * size :] - (whole**2).sum(axis=1) - share * shared
    tied = covariance[2 * size :, still] @ factor(np.ascontiguousarray(covariance[still][:, still]))[1].T
    own = np.maximum(variances[2 * size :] - (tied**2).sum(axis=1), 1e-9 * variances[2 * size :] + 1e-280)
    loss = float((leftover / own).clip(0.0, 1.0).sum() / count)
    if not usable.any():
        return moved, loss
    corrected = support.folded(moved - product(share[:, None] * chance, scores))
    return settled(support, corrected, moved, support.exact(moved)), loss


def forget(
    support: Support, points: Floats, weights: Floats, rows: list[int], prior: Floats, share: float
) -> Floats:
    """Trades a small share of what is known of some elements for that share of a normal `prior`.

    This is stabilised forgetting (Kulhavý and Zarrop 1993), to first order. `prior` has a row of means, and
    then the covariance, of all elements. The others go along as far as they depend on those in `rows`.
    """
    flat = unwrapped(points, weights, support.transition.angles)
    (mean, covariance), whitening = moments(flat, weights), Whitening(flat[rows], weights)
    away = prior[0] - mean
    away[list(support.transition.angles)] = wrapped(away[list(support.transition.angles)])
    inverse = factor(np.ascontiguousarray(prior[1:][rows][:, rows]))[1]
    ratio = inverse @ whitening.root
    # However much wider than the prior the belief is, it must not be pulled past it.
    share /= 1 + share * (ratio**2).sum()
    slopes = share * covariance[:, rows] @ whitening.inverse.T
    change = product(slopes @ (np.eye(len(rows)) - ratio.T @ ratio) / 2, whitening(flat[rows]))
    change += (slopes @ ratio.T @ inverse @ away[rows])[:, None]
    return settled(support, support.folded(flat + change), points, support.exact(points))


def _steps_round(points: Floats, noise: Floats, moved: Floats, weights: Floats) -> Floats:
    """An angle's three rows without the cut at ±π."""
    rows = unwrapped(np.array([points, noise, moved - points]), weights, (0, 1, 2))
    rows[2] += rows[0]
    return rows


class SignalRegression:
    """How one cell's elements depend on all that a reading does, which is the `signal` (k, n).

    What the signal leaves unexplained of each element has the mean 0 and the variance 1. If it is independent
    of the signal too, as in a linear model, the reading cannot change that. This is judged before the reading
    is seen, so the little that is lost where the judgement is wrong favours no side.
    """

    def __init__(self, signal: Floats, points: Floats, weights: Floats, exact: Mask) -> None:
        self._order, fixed = _fixed_first(exact)
        self._signals, self._given = len(signal), len(signal) + fixed
        stack = np.vstack([signal, points[self._order]])
        self._whitening = Whitening(stack, weights)
        self._real = _dependence(self._whitening(stack), weights, self._given) > SIGNIFICANT
        self.linear = not self._real.any()

    def correction(
        self, signal: Floats, points: Floats, weights: Floats, error: float, widen: bool
    ) -> Floats:
        """What to add to the points after the reading, so that they learn only what it can say.

        `error` is the variance that sampling has added to a mean, as a share of the belief's. With `widen`,
        the elements that cannot be corrected allow for it.
        """
        scores = self._whitening(np.vstack([signal, points[self._order]]))
        found = Whitening(scores, weights)
        sds, unexplained = found.root.diagonal(), found(scores)
        departure = found.mean**2 + (np.tril(found.root, -1) ** 2).sum(axis=1) + (sds - 1) ** 2
        real = self._real | (departure > np.minimum(error * (BLATANT + np.sqrt(range(len(sds)))) ** 2, LARGE))
        widening = widen * (np.sqrt(1 + min(3 * error, 0.1)) - 1) * sds
        change = np.where(real[:, None], widening[:, None] * unexplained, unexplained - scores)
        change[: self._given] = 0.0
        return product(self._whitening.root[self._signals :][np.argsort(self._order)], change)


@vectorised
def _dependence(scores: Floats, weights: Floats, given: int) -> Floats:
    """For each row, the most standard errors by which its mean or its spread varies with a `given` one."""
    size, count = scores.shape
    found = np.empty(size)
    for i in range(size):
        own, most = scores[i], 0.0
        for j in range(given if i >= given else 0):
            other, a, b, c, aa, bb, cc, seen = scores[j], 0.0, 0.0, 0.0, 1e-300, 1e-300, 1e-300, 0.0
            for k in range(count):
                spread, bend = own[k] * own[k] - 1, other[k] * other[k] - 1
                u, v, w = (
                    weights[k] * own[k] * bend,
                    weights[k] * spread * other[k],
                    weights[k] * spread * bend,
                )
                a, b, c, aa, bb, cc = a + u, b + v, c + w, aa + u * u, bb + v * v, cc + w * w
                seen += abs(other[k])
            if seen > 0:
                most = max(most, a * a / aa, b * b / bb, c * c / cc)
        found[i] = np.sqrt(most)
    return found


def labelled(cells: list[Indices]) -> Indices:
    """Each column's cell."""
    labels = np.empty(sum(map(len, cells)), np.intp)
    for label, cell in enumerate(cells):
        labels[cell] = label
    return labels


def settled(support: Support, changed: Floats, original: Floats, exact: Mask) -> Floats:
    """Changed points with the original's exact values, and with angles on its turn."""
    return np.where(exact, original, support.rewrapped(changed, original))


def _fixed_first(exact: Mask) -> tuple[Indices, int]:
    """An order of the elements with those that are exact throughout first, and how many those are."""
    fixed = exact.all(axis=1)
    return np.argsort(~fixed, kind="stable"), int(fixed.sum())
