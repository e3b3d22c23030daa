"""One node's likelihood and estimate, from weighted rows of its family: its parents and then itself."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tracker.learning.networks.cases import States
from tracker.learning.networks.counting import FLOOR, fit_tables
from tracker.learning.rounding import rounded
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Regression, Table
from tracker.numerics import gaussian
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

Columns = Sequence[Floats]

_NOISY_STEPS = 1000
_RIDGE = 0.16
"""For each unit of prior: a normal with sd 2.5 on each standardised weight."""


def family(node: Node) -> tuple[str, ...]:
    """The names of a node's parents, and last its own."""
    return (*node.parents, node.name)


def fit_node(node: Node, states: States, columns: Columns, weights: Floats, prior: float) -> Node:
    """A node of the same kind and parents. Rows with a missing value are left out."""
    if isinstance(node, Table):
        named = dict(zip(family(node), columns, strict=True))
        return node if node.deterministic else fit_tables([node], named, weights, prior)[node.name]
    kept = (weights > 0) & ~np.isnan(columns).any(axis=0)
    if not kept.any():
        return node
    columns, weights = [column[kept] for column in columns], weights[kept]
    if isinstance(node, NoisyMax):
        rows, inverse = np.unique(columns, axis=1, return_inverse=True)
        return _noisy_max(node, list(rows), np.bincount(inverse.ravel(), weights).astype(float), prior)
    if isinstance(node, Gaussian):
        return _gaussian(node, states, columns, weights, prior)
    return _regression(node, states, columns, weights, prior)


def log_density(node: Node, states: States, columns: Columns) -> Floats:
    """log P(node | parents) in each row. A row with a missing value says nothing."""
    kept = ~np.isnan(columns).any(axis=0)
    logs = np.full(len(columns[-1]), -math.log(len(node.states) or 1))
    columns = [column[kept] for column in columns]
    if isinstance(node, Table):
        chances = node.probabilities[tuple(column.astype(np.intp) for column in columns)]
        logs[kept] = log(chances if node.deterministic else np.maximum(chances, FLOOR))
    elif isinstance(node, NoisyMax):
        _, at_most, below = _draws(node, columns)
        logs[kept] = np.log(np.maximum(at_most.prod(axis=0) - below.prod(axis=0), FLOOR))
    elif isinstance(node, Gaussian):
        cell, design = _linear_design(node, states, columns)
        slopes = node.slopes.reshape(node.sd.size, -1)[cell]
        mean, sd = node.intercept.ravel()[cell] + (slopes * design).sum(axis=1), node.sd.ravel()[cell]
        logs[kept] = gaussian.log_density((columns[-1] - mean) / sd, sd)
    else:
        score = node.intercept + _regression_design(node, states, columns) @ np.concatenate([[], *node.terms])
        logs[kept] = _log_link(node, (2 * columns[-1] - 1) * score)[0]
    return logs


def readable(node: Node) -> Node:
    """A table to four figures, for people to read. Each row's largest entry takes up the difference."""
    if not isinstance(node, Table):
        return node
    rows = np.array(list(map(rounded, node.probabilities.flat))).reshape(-1, len(node.states))
    largest = np.arange(len(rows)), rows.argmax(axis=1)
    rows[largest] = (rows[largest] + 1 - rows.sum(axis=1)).round(14)
    return replace(node, probabilities=rows.reshape(node.probabilities.shape))


def _draws(node: NoisyMax, columns: Columns) -> tuple[Floats, Floats, Floats]:
    """For the leak and each parent: P(draw), P(draw ≤ outcome) and P(draw < outcome), by severity.

    The shapes are (causes, rows, states), and (causes, rows) twice.
    """
    rank = np.argsort(node.severity)[columns[-1].astype(np.intp)]
    rows = np.arange(len(rank))
    drawn = [effect[column.astype(np.intp)] for effect, column in zip(node.effects, columns, strict=False)]
    chances = np.stack([np.tile(node.leak, (len(rank), 1)), *drawn])[..., list(node.severity)]
    at_most = chances.cumsum(axis=-1)[:, rows, rank]
    return chances, at_most, at_most - chances[:, rows, rank]


def _noisy_max(node: NoisyMax, columns: Columns, weights: Floats, prior: float) -> NoisyMax:
    """EM over the causes' unseen draws. A parent's state that causes nothing stays so."""
    size, unranked = len(node.states), np.argsort(node.severity)
    rank = unranked[columns[-1].astype(np.intp)][:, None]
    causes = [np.zeros(len(weights), dtype=np.intp), *(column.astype(np.intp) for column in columns[:-1])]
    active = [np.ones((1, 1), dtype=bool), *(effect[:, [node.severity[0]]] < 1 for effect in node.effects)]

    def holding(tables: Sequence[Floats]) -> NoisyMax:
        old = (node.leak, *node.effects)
        leak, *effects = map(np.where, active, tables, old)
        return replace(node, leak=leak[0], effects=tuple(effects))

    # EM never moves a chance away from 0.
    fitted = holding([(t + 1e-6) / (1 + size * 1e-6) for t in (node.leak[None], *node.effects)])
    before = -math.inf
    for _ in range(_NOISY_STEPS):
        chances, at_most, below = _draws(fitted, columns)
        outcome = np.maximum(at_most.prod(axis=0) - below.prod(axis=0), FLOOR)
        if abs((now := weights @ np.log(outcome)) - before) < 1e-10 * weights.sum():
            break
        before = now
        others_at_most = (at_most.prod(axis=0) / np.maximum(at_most, FLOOR))[..., None]
        others_below = (below.prod(axis=0) / np.maximum(below, FLOOR))[..., None]
        draw = np.arange(size)
        given_draw = others_at_most * (draw <= rank) - others_below * (draw < rank)
        expected = chances * given_draw.clip(min=0) * (weights / outcome)[:, None]
        tables = []
        for cause, mask, shares in zip(causes, active, expected, strict=True):
            tallies = np.stack([np.bincount(cause, share, len(mask)) for share in shares.T], axis=1)
            counts = tallies[:, unranked] + (prior / size or FLOOR)
            tables.append(counts / counts.sum(axis=1, keepdims=True))
        fitted = holding(tables)
    return fitted


def _linear_design(node: Gaussian, states: States, columns: Columns) -> tuple[NDArray[np.intp], Floats]:
    """Each row's combination of the discrete parents, and the continuous ones as (rows, parents)."""
    cell = np.zeros(len(columns[-1]), dtype=np.intp)
    numbers = [np.empty((len(cell), 0))]
    for parent, column in zip(node.parents, columns, strict=False):
        if states[parent]:
            cell = cell * len(states[parent]) + column.astype(np.intp)
        else:
            numbers.append(column[:, None])
    return cell, np.hstack(numbers)


def _least_squares(design: Floats, target: Floats, weights: Floats) -> tuple[float, Floats, float]:
    """The intercept, slopes and mean squared residual."""
    share = weights / weights.sum()
    centre, level, root = share @ design, share @ target, np.sqrt(share)
    slopes = np.linalg.lstsq((design - centre) * root[:, None], (target - level) * root)[0]
    intercept = float(level - centre @ slopes)
    return intercept, slopes, float(share @ (target - intercept - design @ slopes) ** 2)


def _gaussian(node: Gaussian, states: States, columns: Columns, weights: Floats, prior: float) -> Gaussian:
    """A regression for each combination. One with too few rows for its own takes that of all rows."""
    (cell, design), target = _linear_design(node, states, columns), columns[-1]
    pooled = _least_squares(design, target, weights)
    least = 1e-8 * float(target.var()) or 1e-12
    fits = []
    for index in range(node.sd.size):
        rows = np.flatnonzero(cell == index)
        if len(rows) <= design.shape[1] + 1:
            fits.append(pooled)
            continue
        intercept, slopes, variance = _least_squares(design[rows], target[rows], weights[rows])
        total = weights[rows].sum()
        # The prior's rows have the combination's own variance at most tenfold, lest far means widen it.
        guess = min(pooled[2], 10 * variance) if variance > least else pooled[2]
        fits.append((intercept, slopes, (total * variance + prior * guess) / (total + prior)))
    intercepts, all_slopes, variances = map(np.array, zip(*fits, strict=True))
    return replace(
        node,
        intercept=intercepts.reshape(node.sd.shape),
        slopes=all_slopes.reshape(node.slopes.shape),
        sd=np.sqrt(variances.clip(min=least)).reshape(node.sd.shape),
    )


def _regression_design(node: Regression, states: States, columns: Columns) -> Floats:
    """Shape (rows, terms): an indicator for each state of a discrete parent, or a continuous one's value."""
    blocks = [
        column[:, None] == np.arange(len(states[parent])) if states[parent] else column[:, None]
        for parent, column in zip(node.parents, columns, strict=False)
    ]
    return np.hstack([np.empty((len(columns[-1]), 0)), *blocks])


def _log_link(node: Regression, score: Floats) -> tuple[Floats, Floats]:
    """log link(score), and its derivative."""
    from scipy.special import expit, log_expit, log_ndtr

    if node.link == "logit":
        return log_expit(score), expit(-score)
    logs = log_ndtr(score)
    return logs, np.exp(gaussian.log_density(score, 1.0) - logs)


def _regression(
    node: Regression, states: States, columns: Columns, weights: Floats, prior: float
) -> Regression:
    """Penalised maximum likelihood. A discrete parent's first state is the baseline, with the term 0."""
    from scipy.optimize import minimize

    design, sign, total = _regression_design(node, states, columns), 2 * columns[-1] - 1, weights.sum()
    centre = weights @ design / total
    numeric = np.array([not states[p] for p in node.parents for _ in states[p] or " "], dtype=bool)
    spread = np.sqrt(weights @ (design - centre) ** 2 / total)
    scale = np.where(numeric & (np.ptp(design, axis=0) > 0), spread, 1.0)
    design = np.column_stack([np.ones(len(sign)), (design - centre) / scale]) * sign[:, None]
    ridge = _RIDGE * prior * np.array([0.01, *np.ones(len(scale))])

    def loss(beta: Floats) -> tuple[float, Floats]:
        logs, slopes = _log_link(node, design @ beta)
        gradient = ridge * beta - (weights * slopes) @ design
        return (0.5 * ridge @ beta**2 - weights @ logs) / total, gradient / total

    options = {"ftol": 1e-14, "gtol": 1e-9}
    beta = minimize(loss, np.zeros(len(ridge)), jac=True, method="L-BFGS-B", options=options).x
    flat = beta[1:] / scale
    intercept, terms = float(beta[0] - centre @ flat), []
    for parent, term in zip(
        node.parents, np.split(flat, np.cumsum([*map(len, node.terms)], dtype=int)), strict=False
    ):
        baseline = float(term[0]) if states[parent] else 0.0
        intercept += baseline
        terms.append(term - baseline)
    return replace(node, intercept=intercept, terms=tuple(terms))
