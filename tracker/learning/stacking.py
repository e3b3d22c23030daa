"""Blends boosted trees with a linear model, by how each did on rows that it had not seen.

Trees find thresholds and interactions. A line needs far fewer cases, and goes on a little way beyond them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from tracker.models.trees import CompleteTree, Forest, Line
from tracker.numerics.types import Floats

_NOTICEABLE = 0.02
_TAIL, _REACH = 0.002, 0.5
"""A line is followed beyond all but this share of its feature's values, by this share of their range."""


@dataclass(frozen=True)
class Member:
    """A `Forest`'s parts, which can be scaled and added."""

    base: Floats
    trees: Sequence[CompleteTree] = ()
    lines: Sequence[Line] = ()

    def forest(self, width: int) -> Forest:
        return Forest(width, self.base.tolist(), self.trees, self.lines)

    def predict(self, rows: Floats) -> Floats:
        return self.forest(rows.shape[1]).predict(rows)

    def times(self, weight: float) -> "Member":
        trees = [
            CompleteTree(t.output, t.features, t.thresholds, [weight * v for v in t.leaves])
            for t in self.trees
        ]
        lines = [Line(s.feature, s.low, s.high, s.centre, [weight * v for v in s.slopes]) for s in self.lines]
        return Member(weight * self.base, trees, lines) if weight else Member(0 * self.base)

    def plus(self, other: "Member") -> "Member":
        return Member(self.base + other.base, [*self.trees, *other.trees], [*self.lines, *other.lines])


class Standardised:
    """Features as a linear model takes them, in standard deviations and with 0 where they are missing."""

    def __init__(self, rows: Floats) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A feature may have no value at all.
            low, high = np.nan_to_num(
                np.nanquantile(rows[:: 1 + len(rows) // 5000], (_TAIL, 1 - _TAIL), axis=0)
            )
        self._low, self._high = low - _REACH * (high - low), high + _REACH * (high - low)
        held, counts = rows.clip(self._low, self._high), np.maximum(1, (~np.isnan(rows)).sum(axis=0))
        self._centre = np.nansum(held, axis=0) / counts
        held = np.nan_to_num(held - self._centre, copy=False)
        self._sd = np.where(high > low, np.sqrt(np.square(held).sum(axis=0) / counts), np.inf)
        self.rows = (held / self._sd).astype(np.float32)

    def fit(
        self, rows: np.ndarray, columns: np.ndarray, truth: Floats, classes: int, penalty: float
    ) -> Member:
        """Of some rows and columns. With `classes`, the truth is a position among that many."""
        model = LogisticRegression(C=1 / penalty, max_iter=60, tol=1e-3) if classes else Ridge(penalty)
        level = 0.0 if classes else truth.mean()  # Single precision would lose small changes on a large one.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Stopping early only adds to the penalty.
            model.fit(self.rows[np.ix_(rows, columns)], truth - level)
        slopes = np.atleast_2d(model.coef_).T / self._sd[columns, None]
        lines = [
            Line(
                int(column),
                self._low.item(column),
                self._high.item(column),
                self._centre.item(column),
                own.tolist(),
            )
            for column, own in zip(columns, slopes, strict=True)
            if own.any()
        ]
        return Member(np.atleast_1d(model.intercept_).astype(np.float64) + level, (), lines)


@dataclass(frozen=True)
class Blend:
    """outputs = Σ weights · members' outputs + offset."""

    loss: float
    gain: float
    """By which the loss is below that of ignoring the members."""
    weights: Floats
    offset: Floats

    def beats(self, other: "Blend") -> bool:
        """By a share of its loss or, where little can be predicted at all, of what it gains."""
        return other.loss - self.loss > _NOTICEABLE * min(self.loss, self.gain)

    def of(self, members: Sequence[Member]) -> Member:
        total = Member(self.offset)
        for weight, member in zip(self.weights.tolist(), members, strict=True):
            total = total.plus(member.times(weight if weight > 0.02 else 0.0))
        return total


def blend(outputs: Floats, truth: Floats, counts: Floats, prior: Floats, classes: int) -> Blend:
    """For (members, rows, outputs) on rows that each stand for `counts` others.

    `prior` is what a member that knew nothing would give. The loss is the log loss, or the mean square.
    """
    stack, shares, members = outputs - prior, counts / counts.sum(), len(outputs)
    scale = 1.0 if classes else max(float(np.sqrt(shares @ (truth - shares @ truth) ** 2)), 1e-300)
    if classes:
        wanted = np.eye(classes)[truth.astype(np.intp)]
        start = np.log(shares @ wanted + 1e-9)
        start = start[1:] - start[0] if classes == 2 else start
    else:
        start = np.array([shares @ truth])

    def cost(x: Floats) -> tuple[float, Floats]:
        total = np.tensordot(x[:members], stack, 1) + start + scale * x[members:]
        if classes:
            logs = log_softmax(total * (0.0, 1.0) if classes == 2 else total, axis=1)
            loss, errors = -shares @ (logs * wanted).sum(axis=1), (np.exp(logs) - wanted)[:, -len(start) :]
        else:
            errors = (total - truth[:, None]) / scale
            loss = shares @ errors[:, 0] ** 2 / 2
        errors = errors * shares[:, None]
        return float(loss), np.append(np.tensordot(stack, errors) / scale, errors.sum(axis=0))

    bounds = [(0.0, 1.3)] * members + [(-1.5, 1.5) if classes else (0.0, 0.0)] * len(start)
    best = minimize(cost, np.repeat([1 / members, 0.0], [members, len(start)]), jac=True, bounds=bounds)
    weights = np.where(best.x[:members] > 0.02, best.x[:members], 0.0)
    return Blend(
        float(best.fun),
        cost(0 * best.x)[0] - float(best.fun),
        weights,
        start + scale * best.x[members:] - weights.sum() * prior,
    )
