"""An additive logistic model with a smooth, piecewise-linear curve for each input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse, special

from tracker.learning.labelled import Feature
from tracker.numerics.types import Floats, Indices, Mask

_LEVELS = (0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995)
_SLOPE_COST, _BEND_COST = 2.0, 4.0
"""Penalties on neighbouring weights' first and second differences, beside 1 on the weights themselves."""
_UNSEEN_COST = 10.0
"""Which readings are missing depends on a site's practice, so it is trusted less than their values."""
_REWEIGHTINGS = 2
_GRAM_ROWS = 15_000


class Curves:
    """The weights are the intercept and then, for each feature, one for each point and one for `unseen`."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._points = [_points(feature) for feature in features]
        self._starts = np.cumsum([1, *(len(points) + 1 for points in self._points)])
        blocks = [np.zeros((1, 1))]
        for feature, points in zip(features, self._points, strict=True):
            block = np.diag([*np.ones(len(points)), _UNSEEN_COST])
            if not feature.choices:
                slopes, bends = (np.diff(block[:-1], order, axis=0) for order in (1, 2))
                block = block + _SLOPE_COST * slopes.T @ slopes + _BEND_COST * bends.T @ bends
            blocks.append(block)
        self.penalty: Floats = linalg.block_diag(*blocks)

    def reweighted(self, weights: Floats) -> Floats:
        """The penalty, eased on large curves and tightened on small ones, as in a group lasso."""
        sizes = np.sqrt(np.add.reduceat(weights * (self.penalty @ weights), self._starts[:-1]))
        scale = np.r_[1, np.repeat((sizes / (sizes.mean() or 1) + 0.05) ** -0.5, np.diff(self._starts))]
        return np.asarray(self.penalty * scale * scale[:, None])

    def design(self, rows: Indices) -> sparse.csr_array:
        """(rows, weights). A value is shared between the two points around it."""
        width = 1 + 2 * len(self._features)
        columns, shares = np.zeros((width, len(rows)), np.int32), np.ones((width, len(rows)))
        for index, (feature, points) in enumerate(zip(self._features, self._points, strict=True)):
            values = feature.values[rows]
            place = np.where(np.isnan(values), len(points), np.interp(values, points, np.arange(len(points))))
            low = place.astype(np.int32)
            pair = slice(1 + 2 * index, 3 + 2 * index)
            columns[pair] = self._starts[index] + np.array([low, np.minimum(low + 1, len(points))])
            shares[pair] = 1 - (place - low), place - low
        parts = shares.T.ravel(), columns.T.ravel(), np.arange(len(rows) + 1, dtype=np.int32) * width
        design = sparse.csr_array(parts, shape=(len(rows), self._starts[-1]))
        design.eliminate_zeros()
        return design

    def contribution(self, index: int, weights: Floats) -> Floats:
        """What one feature adds to each row's log-odds."""
        own, values = weights[self._starts[index] : self._starts[index + 1]], self._features[index].values
        return np.where(np.isnan(values), own[-1], np.interp(values, self._points[index], own[:-1]))

    def describe(self, weights: Floats) -> tuple[float, dict[str, dict[str, Any]], dict[str, float]]:
        """The intercept, each input's config, and the sd of what it adds.

        Each curve averages 0 over the rows, and an input that was never missing adds that when it is.
        """
        intercept, terms, sizes = float(weights[0]), {}, {}
        for index, feature in enumerate(self._features):
            added = self.contribution(index, weights)
            own = weights[self._starts[index] : self._starts[index + 1]] - added.mean()
            *adds, unseen = (own.round(3) + 0.0).tolist()
            where = (
                {"states": list(feature.choices)} if feature.choices else {"at": self._points[index].tolist()}
            )
            gaps = np.isnan(feature.values).any()
            terms[feature.name] = where | {"adds": adds} | ({"unseen": unseen} if gaps else {})
            intercept, sizes[feature.name] = intercept + float(added.mean()), float(added.std())
        return round(intercept, 3), terms, sizes


def _points(feature: Feature) -> Floats:
    if feature.choices:
        return np.arange(len(feature.choices), dtype=float)
    seen = feature.values[~np.isnan(feature.values)]
    if not len(seen):
        return np.zeros(1)
    quantiles = np.unique(np.quantile(seen[:: 1 + len(seen) // 50_000], _LEVELS, method="nearest"))
    closest = np.diff(quantiles).min(initial=np.inf)
    decimals = 1 - int(np.floor(np.log10(closest))) if len(quantiles) > 1 else 6
    return np.unique([round(point, decimals) for point in quantiles.tolist()])


class CurveSolver:
    """Minimises weighted log loss + strength · wᵀ penalty w / 2 on subsets of one design's rows."""

    def __init__(self, curves: Curves, design: sparse.csr_array, truth: Mask, counts: Floats) -> None:
        self._curves, self._design, self._truth, self._counts = curves, design, truth, counts
        rate = float(np.average(truth, weights=counts))
        self.flat: Floats = np.r_[special.logit(rate), np.zeros(design.shape[1] - 1)]
        some = design[:: 1 + design.shape[0] // _GRAM_ROWS].astype(np.float32).toarray()
        self._curvature = (some.T @ some).astype(float) * (counts.sum() * rate * (1 - rate) / len(some))

    def solve(self, rows: Mask, strength: float, start: Floats) -> Floats:
        counts = self._counts * rows
        weights = self._minimise(counts, strength * self._curves.penalty, start)
        for _ in range(_REWEIGHTINGS):
            weights = self._minimise(counts, strength * self._curves.reweighted(weights), weights)
        return weights

    def _minimise(self, counts: Floats, penalty: Floats, start: Floats) -> Floats:
        """L-BFGS, in coordinates where the Hessian at the base rate is the identity."""
        hessian = self._curvature + penalty
        factor = linalg.cholesky(hessian + 1e-5 * np.diag(hessian.diagonal()))

        def weights_at(point: Floats) -> Floats:
            return np.asarray(start + linalg.solve_triangular(factor, point, check_finite=False))

        def loss(point: Floats) -> tuple[float, Floats]:
            weights = weights_at(point)
            odds, pull = self._design @ weights, penalty @ weights
            value = counts @ (np.logaddexp(0, odds) - self._truth * odds) + weights @ pull / 2
            slope = self._design.T @ (counts * (special.expit(odds) - self._truth)) + pull
            return value, linalg.solve_triangular(factor, slope, trans="T", check_finite=False)

        found = optimize.minimize(
            loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options={"gtol": 0.01, "maxiter": 300}
        )
        return weights_at(found.x)
