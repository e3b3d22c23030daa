"""Fits the `regression` family: a belief about a numeric label, with quantiles from held-out errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.regression.model import LEVELS, RegressionConfig, RegressionEstimator
from tracker.learning.changes import latest_rows
from tracker.learning.held_out import beats, describe_amounts
from tracker.learning.labelled import Labelled, fold_groups, in_order, parse_column, read_features
from tracker.learning.rounding import duration, rounded
from tracker.learning.trees import grow_sensor
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable
from tracker.values import Number

ESTIMATE = "estimate"
_CAPPED = 0.02
"""A label that has its least or its greatest value this often stops there."""
_BEYOND = 3.0
"""The sds by which a truth that has stopped at a bound is taken to have been on its way further."""
_WORTH_CORRECTING = 0.9
"""The share of the squared error that a correction must get below."""
_MOST_CORRECTIONS = 3
"""The best memory and the best correction each depend on the other."""
_MOST_KNOTS, _ROWS_A_KNOT = 8, 400


def label_amounts(table: DataTable, label: str, request: Request) -> tuple[Labelled, Floats]:
    """The table with no states, in which a labelled row has the label 0; and each row's number or NaN."""
    label = table.column(label).name
    order, times, entities = in_order(table)
    truth = parse_column(table, table.column(label), Number())[order]
    if len(np.unique(truth[known := ~np.isnan(truth)])) < 2:
        raise TrackerError(f"{table.path}: {label!r} needs at least two different numbers")
    features = read_features(table, label, order, request, table.times is None)
    groups, unit = fold_groups(times, entities, known)
    if table.times is None and table.entities is None:
        dealt = np.random.default_rng(request.seed).permutation(len(order))
        entities, groups, unit = np.arange(len(order)), dealt, "rows"
    labels = np.where(known, 0, -1)
    return Labelled(
        table, label, request.variable or label, (), labels, features, times, entities, groups, unit
    ), truth


def fit_regression(table: DataTable, request: Request) -> Fitted:
    """Grows a learned sensor or, from a config that has none, takes the estimates from their column."""
    if request.start is None:
        data, truth = label_amounts(table, request.need_label("regression"), request)
        name = unused_name(ESTIMATE, table)
        grown = grow_sensor(data, truth, request.seed, request.progress)
        fitted = fit_estimates(data, truth, name, np.where(grown.read[:, None], grown.answers, np.nan), {})
        learned = {"learned": {name: {"trees": grown.trees, "inputs": grown.inputs}}}
        return replace(fitted, config=fitted.config | learned, summary=[*fitted.summary, *grown.notes])
    config = RegressionConfig.model_validate(request.start)
    label = request.label or config.table.labels.get(config.variable) or config.variable
    (name,) = config.inputs
    if config.derived:
        raise TrackerError(f"--from needs {name!r} to be a column of the table, or a learned sensor")
    own = replace(request, variable=request.variable or config.variable, inputs=[name])
    own = replace(own, sensors={name: "gaussian"})
    data, truth = label_amounts(table, label, own)
    estimates = np.column_stack([data.features[0].values, np.zeros(len(truth))])
    return fit_estimates(data, truth, name, estimates, dict(request.start))


def unused_name(name: str, table: DataTable) -> str:
    """A name for a learned input that is no column's."""
    return unused_name(f"learned_{name}", table) if table.find(name) else name


def fit_estimates(
    data: Labelled, truth: Floats, name: str, estimates: Floats, start: dict[str, Any]
) -> Fitted:
    """`estimates` has each row's mean and sd, from a model that had not seen it. An sd of 0 is none."""
    known = ~np.isnan(truth)
    prior = {"mean": float(f"{truth[known].mean():.9g}"), "sd": rounded(truth[known].std())}
    config: dict[str, Any] = {"family": "regression", "variable": data.variable, "prior": prior}
    config |= _bounds(truth[known]) | ({} if start else {"calibration": {"recalibrate": True}})
    kept = {
        key: it
        for key, it in start.items()
        if key not in ("prior", "memory", "independent", "errors", "changes", "variable")
    }
    given = start.get("inputs", {}).get(name) or {}
    source = {key: it for key, it in given.items() if key not in ("gain", "offset")}
    config |= kept | {"inputs": {name: source}}
    if data.table.times is not None and (changes := _changes(data, truth)):
        config["changes"] = changes

    read = np.flatnonzero(~np.isnan(estimates[:, 0]))
    latest = latest_rows(~np.isnan(estimates[:, 0]), data.entities)
    rows = np.flatnonzero(known & (latest >= 0))
    rows = rows[data.groups[rows] == data.groups[latest[rows]]]
    if len(rows) < 20:
        raise TrackerError(
            f"{data.table.path}: only {len(rows)} labels follow an estimate, and 20 are needed"
        )
    taken, ages = np.searchsorted(read, latest[rows]), data.times[rows] - data.times[latest[rows]]
    joined = np.diff(data.entities[read], prepend=-1) == 0
    gaps = np.where(joined, np.diff(data.times[read], prepend=0.0), np.inf)

    def model(**changed: Any) -> RegressionEstimator:
        return RegressionEstimator(RegressionConfig.model_validate({**config, "learned": {}, **changed}))

    def averaged(memory: float) -> Floats:
        return np.asarray(model(memory=memory).average(gaps, estimates[read, 0])[taken])

    def error(memory: float) -> float:
        return float(np.square(averaged(memory)[:, 0] - truth[rows]).mean())

    typical = float(np.median(gaps[joined])) if "changes" in config and joined.any() else 0.0
    for _ in range(_MOST_CORRECTIONS):
        memory = min((typical * each for each in (0.5, 1, 2, 4, 8, 16, 32, 64)), key=error)
        memory = memory if error(memory) < 0.99 * error(0.0) else 0.0
        if not (line := _correction(averaged(memory)[:, 0], truth[rows], data.groups[rows])):
            break
        source["gain"] = float(f"{line[0] * source.get('gain', 1.0):.9g}")
        source["offset"] = float(f"{line[0] * source.get('offset', 0.0) + line[1]:.9g}")
    if memory:
        config["memory"] = duration(memory)
    means, noises = averaged(model().config.memory).T
    if error(memory) < _WORTH_CORRECTING * error(0.0):
        config["independent"] = min(rounded((1 - error(memory) / error(0.0)) / (1 - noises.mean())), 1.0)
    narrowing = model().narrowing(noises)
    sds = abs(source.get("gain", 1.0)) * estimates[read, 1][taken]
    if not sds.all():
        usual = rounded(
            float(np.sqrt(np.square((means - truth[rows]) / narrowing).mean())) or 1e-6 * prior["sd"]
        )
        source["sd"], sds = usual, np.where(sds > 0, sds, usual)
    sds *= narrowing
    fresh = ages <= np.quantile(ages, 0.5)
    config["errors"] = _errors(
        means[fresh], sds[fresh], truth[rows][fresh], data.groups[rows][fresh], config, data.unit
    )
    beliefs = model().describe(means, sds, ages)
    scores, lines = describe_amounts(beliefs, truth[rows], data.groups[rows])
    summary = [
        f"Fitted to {known.sum():,} labelled rows of {data.table.path.name!r}.",
        f"Settings were chosen and scored on {len(rows):,} rows, leaving out {data.unit} in turn.",
        *lines,
        f"The mean alone: RMSE {prior['sd']:.4g}.",
    ]
    config["table"] = table_section(data.table, {data.variable: data.label}, start)
    return Fitted(config, summary, scores, name=data.label)


def _correction(means: Floats, truth: Floats, groups: Indices) -> tuple[float, float] | None:
    """The least-squares gain and offset, if the means are clearly biased or on another scale."""
    centred = means - means.mean()
    gain = float(centred @ (truth - truth.mean()) / (centred @ centred or 1.0))
    offset = float(truth.mean() - gain * means.mean())
    before, after = np.square(means - truth), np.square(gain * means + offset - truth)
    return (gain, offset) if beats(after, _WORTH_CORRECTING * before, groups, 1.0) else None


def _bounds(truth: Floats) -> dict[str, float]:
    """A quantity that comes near 0 and never passes it is taken to stop there too."""
    low, high = float(truth.min()), float(truth.max())
    bounds = {"min": 0.0} if 0 <= low < 0.1 * high else {}
    for key, end in (("min", low), ("max", high)):
        count, others = np.count_nonzero(truth == end), np.unique(truth[truth != end], return_counts=True)[1]
        if count >= max(5, _CAPPED * len(truth), 2 * np.quantile(others, 0.9)):
            bounds[key] = end
    return bounds


def _changes(data: Labelled, truth: Floats) -> dict[str, list[Any]] | None:
    """The mean and sd of the label's change over 1, 4, 16 and more of its usual gaps, within entities."""
    rows = np.flatnonzero(~np.isnan(truth))
    found: list[tuple[float, float, float]] = []
    for lag in (4**power for power in range(8) if 4**power < len(rows)):
        same = data.entities[rows[lag:]] == data.entities[rows[:-lag]]
        gaps, moves = ((each[rows[lag:]] - each[rows[:-lag]])[same] for each in (data.times, truth))
        if (
            len(gaps) < max(10, len(rows) / 4)
            or (gap := float(np.median(gaps))) <= 1.1 * max(found, default=[0])[0]
        ):
            continue
        near = moves[(gaps >= gap / 2) & (gaps <= 2 * gap)]
        # A trend is kept only if it is a large part of the change, as that of a remaining life is.
        mean = float(near.mean()) if abs(near.mean()) > 0.5 * near.std() and data.unit == "entities" else 0.0
        found.append(
            (gap, mean, max([float(np.sqrt(np.square(near - mean).mean())), *(it[2] for it in found)]))
        )
    if not found:
        return None
    after, means, sds = zip(*found, strict=True)
    return {
        "after": list(map(duration, after)),
        "mean": list(map(rounded, means)),
        "sd": list(map(rounded, sds)),
    }


def _errors(
    means: Floats, sds: Floats, truth: Floats, groups: Indices, config: dict[str, Any], unit: str
) -> dict[str, Any]:
    """Conformal quantiles of the standardised errors, within ranges of the mean (Vovk's Mondrian kind)."""
    errors = (truth - means) / sds
    if unit in ("days", "stretches"):
        # Like the future, the first and last stretches have training data on one side only.
        ends = (
            np.abs(errors[part])
            for part in (groups <= np.quantile(groups, 0.2), groups >= np.quantile(groups, 0.8))
        )
        errors *= max(
            1.0, *(np.quantile(each, 0.9) / (np.quantile(np.abs(errors), 0.9) or 1.0) for each in ends)
        )
    for key, sign in (("min", -1), ("max", 1)):
        if key in config and np.mean(stopped := truth == float(config[key])) >= _CAPPED:
            errors[stopped] = sign * np.maximum(sign * errors[stopped], _BEYOND)
    count = int(np.clip(min(len(means) // _ROWS_A_KNOT, len(np.unique(groups)) // 4), 1, _MOST_KNOTS))
    knots = {}
    for rows in np.array_split(np.argsort(means, kind="stable"), count):
        levels = (0.5 + (np.array(LEVELS) - 0.5) * (1 + 2 / len(rows))).clip(0, 1)
        knots[float(f"{np.median(means[rows]):.9g}")] = list(map(rounded, np.quantile(errors[rows], levels)))
    return {"at": list(knots), "quantiles": list(knots.values())}
