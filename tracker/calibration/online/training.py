"""Fits a revision to labelled cases: a penalised additive model with some interactions.

Groups of terms join in turn: straight lines, words, bends, and products of two inputs. Each gets the ridge
penalty that does best on held-out cases, and stays out if none helps. The folds and the fit to all cases are
solved side by side, as an axis of every array.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from tracker.base.packing import pack
from tracker.calibration.online.cases import LabelledCases
from tracker.calibration.online.responses import Response
from tracker.calibration.online.revision import LearntRevision, Ramps, buckets, columns_of
from tracker.numerics.types import Floats

_FOLDS = 3
_FEWEST_ENTITIES = 12
_PIECES = 8
_MOST_BENT, _MOST_PRODUCTS, _MOST_FACTORS = 6, 6, 128
_WORD_WEIGHTS = 16384
_ITERATIONS = 30
_PENALTY_STEP, _MOST_PENALTIES, _WEAKEST = 8.0, 6, 0.02
_WORTHWHILE = 2.0
"""Nats that a group of terms must gain on held-out cases, since chance alone gives some."""
_LOOSE = 0.1
"""The penalty of the intercept and the doubt, which keeps them finite when all labels agree."""


class _Group(NamedTuple):
    terms: Any
    """(cases, terms), dense or sparse."""
    allowed: Floats
    """(fits, terms): 1 for those that a fit may use. A fold chooses without the cases that it holds out."""
    penalty: float


def train(
    response: Response, cases: LabelledCases, weights: Floats, order: Floats, ages: Any, stale: float
) -> LearntRevision:
    """`order` numbers the cases among all labels. `ages` is as in `KnownInputs`.

    A sample lapses after `stale` seconds, or twice the longest that one has been seen to stand.
    """
    aged = np.stack([np.flatnonzero(ages >= 0), ages[ages >= 0]])
    oldest = np.maximum(np.fmax.reduce(cases.numbers[:, aged[1]], initial=0) + math.log(2), math.log1p(stale))
    columns = columns_of(response, cases.numbers, cases.own, aged, oldest)
    fit = _Fit(response, cases, weights, _folds(cases.entity, order))

    lines, knots = _lines(columns)
    straight = _ramps(columns, *lines)
    linear = straight(columns)
    has_lines = fit.extend(linear)
    words, used = _words(cases.words, _WORD_WEIGHTS // response.effects)
    has_words = fit.extend(words, strongest=_PENALTY_STEP)
    pieces, allowed = _bends(fit, columns, straight.column, knots)
    has_bends = fit.extend(_ramps(columns, *pieces)(columns), allowed)
    pairs, allowed = _products(fit, linear)
    has_products = fit.extend(linear[:, pairs[0]] * linear[:, pairs[1]], allowed)

    doubt, (intercept, *found) = fit.result()
    on_lines = found.pop(0) if has_lines else np.zeros((response.effects, linear.shape[1]))
    word_weights = None
    if has_words:
        word_weights = np.zeros((response.effects, _WORD_WEIGHTS // response.effects), np.float32)
        word_weights[:, used] = found.pop(0)
    ramps = _ramps(columns, *map(np.append, lines, pieces)) if has_bends else straight
    margin = response.reach * (straight.high - straight.low)
    ramps.low[: len(margin)] -= margin
    ramps.high[: len(margin)] += margin
    parts = ramps, pairs if has_products else pairs[:, :0], np.hstack([on_lines, *found])
    intercept = intercept[:, 0] - doubt * fit.usual_tilt + fit.allowance()
    revision = LearntRevision("", *parts, intercept, doubt, word_weights, aged, oldest)
    revision.id = hashlib.sha256(pack(revision)).hexdigest()[:6]
    return revision


class _Fit:
    """Coefficients are (effects, fits, terms). The last fit holds nothing out."""

    def __init__(self, response: Response, cases: LabelledCases, weights: Floats, folds: Any) -> None:
        self._response, self._cases = response, cases
        self._folds = folds.astype(np.intp)
        held_out = folds == np.arange(_FOLDS + 1)[:, None]
        self.weights, self._held_out = weights * ~held_out, weights * held_out
        self._units, guess, self._information = response.start(cases.own, cases.truth)
        tilt = response.tilt(cases.own)
        self.usual_tilt = tilt.mean(axis=1)
        self._tilt = (tilt - self.usual_tilt[:, None])[:, None]
        self._groups = [_Group(np.ones((len(cases), 1)), np.ones((_FOLDS + 1, 1)), _LOOSE)]
        self._guess = guess[:, None, None]
        start = [np.zeros(_FOLDS + 1), np.zeros((response.effects, _FOLDS + 1, 1))]
        self._found, self._loss, self.residuals = self._solve(self._groups, start)

    def extend(self, terms: Any, allowed: Floats | None = None, strongest: float = math.inf) -> bool:
        """Weakens these terms' penalty while that helps. False, with nothing changed, if they gain little."""
        if not terms.shape[1]:
            return False
        before, unchanged = self._groups, (self._groups, self._found, self._loss, self.residuals)
        allowed = np.ones((_FOLDS + 1, terms.shape[1])) if allowed is None else allowed
        penalty = min(strongest, self._information * self.weights[-1].sum())
        start = [*self._found, np.zeros((self._response.effects, *allowed.shape))]
        for _ in range(_MOST_PENALTIES):
            groups = [*before, _Group(terms, allowed, penalty)]
            start, loss, residuals = self._solve(groups, start)
            if not loss < self._loss:
                break
            self._groups, self._found, self._loss, self.residuals = groups, start, loss, residuals
            if (penalty := penalty / _PENALTY_STEP) < _WEAKEST:
                break
        if unchanged[2] - self._loss < _WORTHWHILE * self.weights[-1].mean():
            self._groups, self._found, self._loss, self.residuals = unchanged
        return self._groups is not before

    def result(self) -> tuple[float, list[Floats]]:
        """The doubt, and each group's coefficients (effects, terms), of the fit to all cases."""
        doubt, intercept, *rest = self._found
        return float(doubt[-1]), [self._units[:, None] * it[:, -1] for it in (intercept + self._guess, *rest)]

    def allowance(self) -> Floats:
        """The response's, from each case's belief under the fold that held it out."""
        cases, response = self._cases, self._response
        effects = self._effects(self._groups, self._found)[:, self._folds, np.arange(len(cases))]
        return response.allowance(response.revise(effects, cases.own), cases.truth, self.weights[-1])

    def _effects(self, groups: list[_Group], found: list[Floats]) -> Floats:
        doubt, *coefficients = found
        each = zip(groups, coefficients, strict=True)
        sums = np.transpose(sum(group.terms @ it.reshape(-1, it.shape[2]).T for group, it in each))
        scaled = self._units[:, None, None] * (sums.reshape(len(self._units), _FOLDS + 1, -1) + self._guess)
        return np.asarray(scaled + doubt[:, None] * self._tilt)

    def _solve(self, groups: list[_Group], start: list[Floats]) -> tuple[list[Floats], float, Floats]:
        """By L-BFGS: the doubt and the coefficients, the held-out loss, and the gradient of each case."""
        cases, units, weights = self._cases, self._units[:, None, None], self.weights
        # Dividing by the root of each curvature puts rare words and common inputs on one footing.
        steps = [(_LOOSE + self._information * weights @ (self._tilt[:, 0] ** 2).sum(axis=0)) ** -0.5]
        for terms, allowed, penalty in groups:
            step = allowed / np.sqrt(penalty + self._information * (weights @ (terms * terms)))
            steps.append(np.broadcast_to(step, (len(units), *step.shape)))
        scale, ends = np.concatenate([it.ravel() for it in steps]), np.cumsum([0, *(it.size for it in steps)])
        penalties = np.repeat([_LOOSE, *(group.penalty for group in groups)], np.diff(ends))
        transposed = [group.terms.T for group in groups]

        def split(flat: Floats) -> list[Floats]:
            return [flat[ends[i] : ends[i + 1]].reshape(step.shape) for i, step in enumerate(steps)]

        def judge(flat: Floats) -> tuple[Floats, Floats]:
            return self._response.objective(self._effects(groups, split(flat)), cases.own, cases.truth)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            flat = scaled * scale
            losses, slopes = judge(flat)
            slopes *= weights
            by_case = (units * slopes).reshape(-1, len(cases)).T
            parts = [(slopes * self._tilt).sum(axis=(0, 2)), *((it @ by_case).T.ravel() for it in transposed)]
            total = float((weights * losses).sum() + penalties @ flat**2 / 2)
            return total, (np.concatenate(parts) + penalties * flat) * scale

        first = np.concatenate([it.ravel() for it in start]) / np.where(scale > 0, scale, 1)
        found = _minimise(objective, first) * scale
        losses, slopes = judge(found)
        return split(found), float((self._held_out * losses).sum()), units * slopes * weights


def _minimise(objective: Callable[[Floats], tuple[float, Floats]], start: Floats) -> Floats:
    options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "gtol": 0.05, "ftol": 1e-5}
    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)


def _folds(entity: Any, order: Floats) -> Any:
    """Labels of one entity are alike, so whole entities are held out; with few, stretches of time are."""
    _, place, counts = np.unique(entity, return_inverse=True, return_counts=True)
    if counts.max() * _FEWEST_ENTITIES <= len(entity):
        return place % _FOLDS
    return (order - order[0]) * _FOLDS // (order[-1] - order[0] + 1)


def _lines(columns: Floats) -> tuple[tuple[Any, Floats, Floats], Floats]:
    """The columns that vary with their ranges, less wild values, and (pieces + 1, those) quantiles."""
    ordered, counts = np.sort(columns, axis=0), (~np.isnan(columns)).sum(axis=0)
    levels = np.array([0, 0.004, *np.arange(1, _PIECES) / _PIECES, 0.996, 1])
    places = np.rint(levels[:, None] * np.maximum(counts - 1, 0)).astype(np.intp)
    least, *inner, most = np.take_along_axis(ordered, places, axis=0)
    knots = np.array(inner)
    rare = knots[0] == knots[-1]
    knots[0, rare], knots[-1, rare] = least[rare], most[rare]
    # A filter that has settled still varies in its last digits.
    varied = np.flatnonzero(knots[-1] - knots[0] > 1e-9 * np.maximum(abs(least), abs(most)))
    # Inputs that are read together have one age, which would count many times over.
    distinct = {columns[:, column].tobytes(): column for column in varied[::-1]}
    kept = np.array(sorted(distinct.values()), np.intp)
    return (kept, knots[0, kept], knots[-1, kept]), knots[:, kept]


def _ramps(columns: Floats, column: Any, low: Floats, high: Floats) -> Ramps:
    held = columns[:, column].clip(low, high)
    # A ramp that is seldom climbed would otherwise be scaled up, and so escape its penalty.
    scale = np.maximum(np.nanstd(held, axis=0), (high - low) / 6)
    return Ramps(column, low, high, np.nanmean(held, axis=0), scale)


def _words(words: list[bytes], count: int) -> tuple[Any, Any]:
    """(cases, used) counts, for the buckets that more than one case has, and those buckets."""
    found = buckets(b"".join(words), count)
    starts = np.cumsum([0, *(len(each) // 2 for each in words)])
    used = np.flatnonzero(np.bincount(found, minlength=count) > 1)
    return csr_array((np.ones(len(found)), found, starts), shape=(len(words), count))[:, used], used


def _bends(
    fit: _Fit, columns: Floats, column: Any, knots: Floats
) -> tuple[tuple[Any, Floats, Floats], Floats]:
    """Ramps between the quantiles of the columns whose pieces explain the most of what is left."""
    rising = knots[1:] > knots[:-1]
    piece, line = np.nonzero(rising & (rising.sum(axis=0) > 1))
    pieces = column[line], knots[piece, line], knots[piece + 1, line]
    scores = np.zeros((len(column), _FOLDS + 1))
    np.add.at(scores, line, ((fit.residuals @ _ramps(columns, *pieces)(columns)) ** 2).sum(axis=0).T)
    allowed = _best(scores.T, _MOST_BENT)[:, line]
    used = allowed.any(axis=0)
    return (pieces[0][used], pieces[1][used], pieces[2][used]), allowed[:, used]


def _products(fit: _Fit, linear: Floats) -> tuple[Any, Floats]:
    """The pairs of lines whose product explains the most of what is left, by the score test."""
    # The model's own belief comes last, and is always among the factors.
    factors = np.arange(linear.shape[1])[-_MOST_FACTORS:]
    lines, upper = linear[:, factors], np.triu_indices(len(factors), 1)
    scores = np.zeros((_FOLDS + 1, len(upper[0])))
    for residuals in fit.residuals:
        scores += [((lines.T * each) @ lines)[upper] ** 2 for each in residuals]
    sizes = ((lines.T**2 * fit.weights[-1]) @ lines**2)[upper]
    allowed = _best(scores / (sizes + 1), _MOST_PRODUCTS)
    used = allowed.any(axis=0)
    return factors[np.array(upper)[:, used]], allowed[:, used]


def _best(scores: Floats, count: int) -> Floats:
    """1 for the highest of each row."""
    chosen = np.zeros_like(scores)
    np.put_along_axis(chosen, np.argsort(-scores, axis=1, kind="stable")[:, :count], 1.0, axis=1)
    return chosen
