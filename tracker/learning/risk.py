"""Fits the `logit` family to a labelled table, with any derived inputs that its starting config has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from tracker.config.derived import DerivedConfig
from tracker.errors import TrackerError
from tracker.estimators.derived import Derivation
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.logit.model import LogitConfig
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Feature, Labelled, in_order, label_table
from tracker.learning.risk_curves import Curves, CurveSolver
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable

_STRENGTHS = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
_FOLDS = 5
_MOST_ROWS = 40_000
"""Of each state. Beyond it a random sample stands for them all."""
_LEARNED = ("at", "states", "adds", "unseen")


def fit_risk_model(table: DataTable, request: Request) -> Fitted:
    """The penalty's strength is chosen by log loss on left-out groups of rows."""
    start = dict(request.start or {"family": "logit", "variable": ""})
    config = LogitConfig.model_validate(start)
    data, features = _read(table, request, config)
    curves = Curves(features)

    rows, counts = _sample(data, request.seed)
    design, truth, folds = curves.design(rows), data.labels[rows] == 1, data.groups[rows] % _FOLDS
    solver = CurveSolver(curves, design, truth, counts)
    fits = dict.fromkeys(np.unique(folds).tolist(), solver.flat)
    if any(len(np.unique(truth[folds != fold])) < 2 for fold in fits):
        raise TrackerError(f"{table.path}: to validate the fit, each state must occur in more {data.unit}")
    best = (np.inf, _STRENGTHS[0], fits)
    for strength in _STRENGTHS:
        fits = {fold: solver.solve(folds != fold, strength, weights) for fold, weights in fits.items()}
        odds = sum((design @ weights) * (folds == fold) for fold, weights in fits.items())
        loss = float(np.average(np.logaddexp(0, odds) - truth * odds, weights=counts))
        request.progress(f"Penalty {strength:g}: held-out log loss {loss:.5f}")
        if loss >= best[0]:
            break
        best = (loss, strength, fits)
    _, strength, fits = best
    weights = solver.solve(np.ones(len(rows), bool), strength, np.mean(list(fits.values()), axis=0))
    intercept, terms, sizes = curves.describe(weights)

    for name, term in terms.items():
        given = (start.get("inputs") or {}).get(name) or {}
        terms[name] = {key: value for key, value in given.items() if key not in _LEARNED} | term
    scores, lines = _held_out(data, curves, fits)
    learned = {"variable": data.variable, "states": list(data.states), "intercept": intercept}
    section = table_section(table, {data.variable: data.label}, start)
    kept = {key: value for key, value in start.items() if key != "inputs"}
    summary = [*lines, f"Most telling: {', '.join(sorted(sizes, key=lambda name: -sizes[name])[:8])}."]
    model = kept | learned | {"table": section, "inputs": terms}
    return Fitted(model, summary, scores, name=data.label)


def _read(table: DataTable, request: Request, config: LogitConfig) -> tuple[Labelled, list[Feature]]:
    """The labels, and each input's value at each row as the stream would hold it."""
    variable = request.variable or config.variable or None
    label = request.label or config.table.labels.get(config.variable) or request.need_label("logit")
    named = list(request.inputs or (name for name in config.inputs if name not in config.derived))
    sources = Derivation(config.derived).sources
    columns = {name: table.column(name) for name in (*named, *sources)}
    # The time may be an input here, and a named input that never varies stays, with a flat curve.
    plain = {
        name: column
        for name, column in columns.items()
        if column.name == table.time_column or column.drop_nulls().n_unique() < 2
    }
    usual = [column.name for name, column in columns.items() if name not in plain]
    if named and not usual:
        raise TrackerError(f"{table.path}: no input other than the time ever varies")
    states = request.states or (config.states if "states" in config.model_fields_set else None)
    data = label_table(
        table, label, replace(request, variable=variable, states=states, inputs=usual if named else None)
    )
    if len(data.states) != 2:
        raise TrackerError(f"{table.path}: a logit needs two states, and {label!r} has {len(data.states)}")

    found = {feature.name: feature for feature in data.features}
    read = {name: found[column.name] for name, column in columns.items() if column.name in found}
    order = in_order(table)[0]
    for name in columns.keys() - read.keys():
        if columns[name].count() and not columns[name].dtype.is_numeric():
            raise TrackerError(f"{table.path}: {name!r} cannot be an input: it holds no numbers")
        read[name] = Feature(name, columns[name].cast(float).to_numpy()[order])
    read |= {} if named else found

    counted = {
        s
        for item in config.derived.values()
        if item.operation not in ("since", "count")
        for s in item.sources
    }
    choices = {name: feature.choices for name, feature in read.items() if feature.choices}
    for name in counted & choices.keys():
        if not columns[name].dtype.is_numeric():
            raise TrackerError(
                f"{table.path}: {name!r} holds states, so only `since` and `count` apply to it"
            )
        del choices[name]
    # A source that names states must be an input too, or the stream would take it for a number.
    names = [*(named or found), *choices]
    wanted = {name: _latest(name, config) for name in names} | config.derived
    values = Derivation(wanted).table({name: f.values for name, f in read.items()}, data.times, data.entities)
    return data, [
        Feature(name, column, () if name in config.derived else choices.get(name, ()))
        for name, column in values.items()
    ]


def _latest(name: str, config: LogitConfig) -> DerivedConfig:
    """A held finding is still in force at the instant it expires, whereas a window's far end is open."""
    expires = config.inputs[name].expires if name in config.inputs else None
    return DerivedConfig(latest=name, over=expires and expires * (1 + 1e-6))


def _sample(data: Labelled, seed: int) -> tuple[Indices, Floats]:
    """Labelled rows, and how many each stands for."""
    random, counts = np.random.default_rng(seed), np.zeros(len(data.labels))
    for state in (0, 1):
        rows = np.flatnonzero(data.labels == state)
        counts[random.permutation(rows)[:_MOST_ROWS]] = max(1.0, len(rows) / _MOST_ROWS)
    return np.flatnonzero(counts), counts[counts > 0]


def _held_out(data: Labelled, curves: Curves, fits: Mapping[int, Floats]) -> tuple[dict[str, Any], list[str]]:
    """Scores every labelled row by the weights that were fitted without its fold."""
    chance = np.full(len(data.labels), np.nan)
    for fold, weights in fits.items():
        rows = np.flatnonzero((data.groups % _FOLDS == fold) & (data.labels >= 0))
        chance[rows] = special.expit(curves.design(rows) @ weights)
    known = np.flatnonzero(data.labels >= 0)
    return score_folds(data, known, np.column_stack([1 - chance, chance])[known])
