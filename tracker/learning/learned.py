"""Fits models whose inputs are learned sensors or outside scores, of any family.

The sensors answer for every row, trees by those that were grown without it. The family's own fit then takes
those answers as it would any readings, so it learns how far they can be trusted on new data.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tracker.config.model import OVERDUE_GAPS
from tracker.errors import Invalid, TrackerError
from tracker.estimators import Estimator, Input, build_estimator
from tracker.estimators.derived.preprocessor import states_of
from tracker.estimators.fitting import Fitted, Fitter, Request, table_section
from tracker.estimators.learned.model import WithLearned
from tracker.estimators.learned.sensor import LearnedSensor, is_source
from tracker.estimators.registry import find_family
from tracker.learning.amounts import fit_estimates, label_amounts, unused_name
from tracker.learning.changes import any_present, latest_rows, without_repeats
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Labelled, in_order, label_table, parse_column
from tracker.learning.prequential import fit_and_score
from tracker.learning.rates import MAX_STATES
from tracker.learning.rounding import rounded
from tracker.learning.scores import Scored, base_rates, fit_scores
from tracker.learning.trees import Grown, grow_sensor
from tracker.models.soft_evidence import SoftEvidenceParser
from tracker.numerics.types import Floats, Mask
from tracker.tables import DataTable

SCORE = "score"
_LEAST_RANGE = 0.1
_FITTED = ("weight", "outliers", "correlation_time", "trained_prior")

FamilyFit = Callable[[DataTable, Request], Fitted]


def fit_trees(table: DataTable, request: Request) -> Fitted:
    """One learned sensor over all the inputs, filtered over time if the rows have times."""
    data = label_table(table, request.need_label("hmm"), request, cases=table.times is None)
    grown, name = _grow(data, request), unused_name(SCORE, table)
    fitted = _filtered(data, {name: Scored(grown.answers, grown.read, _lasts(data, grown))}, {})
    learned = {"learned": {name: {"trees": grown.trees, "inputs": grown.inputs}}}
    return replace(fitted, config=fitted.config | learned, summary=[*fitted.summary, *grown.notes])


def score_columns(table: DataTable, request: Request) -> list[str]:
    """The inputs that look like another model's probabilities of a label with two states."""
    roles = (table.column(str(request.label)).name, table.entity_column, *table.time_columns)
    columns = (table.column(name).drop_nulls() for name in request.inputs or table.frame.columns)
    return [
        each.name
        for each in columns
        if each.name not in roles
        and each.dtype.is_float()
        and each.n_unique() > 10
        and each.is_between(0, 1).all()
        and np.ptp(each.to_numpy()) > _LEAST_RANGE
    ]


def fit_outside_scores(table: DataTable, request: Request) -> Fitted:
    """Those columns as classifiers' scores, each for the state that it rises with."""
    request = replace(request, inputs=score_columns(table, request))
    data = label_table(table, request.need_label("hmm"), request, cases=table.times is None)
    if len(data.states) != 2:
        raise TrackerError(f"{table.path}: a single score cannot speak of {len(data.states)} states")
    inputs, settings = {}, {}
    for each in data.features:
        read = ~np.isnan(each.values)
        if not all((read & (data.labels == state)).any() for state in (0, 1)):
            raise TrackerError(f"{table.path}: {each.name!r} is not on labelled rows of each state")
        rises = each.values[read & (data.labels == 1)].mean() >= each.values[read & (data.labels == 0)].mean()
        pair = np.column_stack([1 - each.values, each.values])[:, :: 1 if rises else -1]
        inputs[each.name] = _standing(data, pair, np.inf)
        settings[each.name] = {"positive": data.states[int(rises)]}
    return _filtered(data, inputs, {"inputs": settings})


def has_sensors_to_fit(start: Mapping[str, Any] | None) -> bool:
    """Whether `fit_with_sensors` is the way to refit this model."""
    return bool(start and (start.get("learned") or _only_scores(start)))


def _only_scores(start: Mapping[str, Any]) -> bool:
    inputs = start.get("inputs")
    plain = start.get("family") in ("hmm", "bayes", "naive_bayes") and isinstance(inputs, Mapping)
    steered = any(start.get(key) for key in ("period", "controls", "when", "jumps", "derived"))
    return (
        plain
        and not steered
        and all(each.get("evidence") == "classifier" for each in start["inputs"].values())
    )


def fit_with_sensors(table: DataTable, request: Request, fit_family: FamilyFit) -> Fitted:
    """Refits the model in `request.start`. Its trees are grown again, unless `fixed` has `learned`."""
    start = dict(request.start or {})
    model, regrow = build_estimator(start), "learned" not in request.fixed
    sensors, learned = model.sensors if isinstance(model, WithLearned) else {}, dict(start.pop("learned", {}))
    inner = model.inner if isinstance(model, WithLearned) else model
    request = replace(request, fixed=[each for each in request.fixed if each != "learned"])
    fitter = find_family(start["family"]).fitter
    is_kept = not (_only_scores(start) or (fitter and "start" in fitter.options))
    if is_kept or _only_scores(start) or start["family"] == "regression":
        request.refuse("this fit, where it can name only `learned`", "fixed")
    answers: dict[str, tuple[Floats, Mask]] = {}
    notes: list[str] = []
    for name, config in model.config.learned.items():
        if config.onnx or (config.trees and not regrow):
            if not config.checks:
                answers[name] = _run(sensors[name], table, name)
                notes.append(f"Caution: these scores hold only if {name!r} was not trained on these rows.")
            continue
        shared = [each for each in inner.inputs if table.find(each) not in (None, *table.time_columns)]
        shared = [each for each in shared if table.column(each).drop_nulls().n_unique() > 1]
        if config.inputs:  # Those that it shares with the model cannot be listed there.
            shared = [each for each in shared if name in sensors and each in sensors[name].sources]
        wanted = request.inputs or [*config.inputs, *(n for n in shared if is_source(inner.inputs[n]))]
        kinds = {source: own.kind for source, own in config.inputs.items() if "kind" in own.model_fields_set}
        data, grown = grow_beside(inner, table, replace(request, inputs=wanted or None), kinds)
        given = learned[name].get("inputs", {})
        inputs = {n: own | _unfitted(given.get(n)) for n, own in grown.inputs.items()}
        learned[name] = {key: it for key, it in learned[name].items() if key != "inputs"}
        learned[name] |= {"trees": grown.trees} | ({"inputs": inputs} if inputs else {})
        notes += grown.notes
        if not config.checks:
            answers[name] = grown.answers, grown.read
            if getattr(inner.inputs[name].config, "evidence", None) == "classifier":
                prior = dict(zip(data.states, map(rounded, base_rates(data)), strict=True))
                start["inputs"] = start["inputs"] | {name: start["inputs"][name] | {"trained_prior": prior}}

    if _only_scores(start):
        data = _labels(table, request, model, bare=True)[0]
        scores = {name: _scored(data, name, own, answers.get(name)) for name, own in inner.inputs.items()}
        fitted = _filtered(data, scores, start)
    elif start["family"] == "regression":
        ((name, (estimates, read)),) = answers.items()
        estimates = np.column_stack([estimates, 0 * estimates])[:, :2]
        data, truth = _labels(table, request, model, bare=True)
        fitted = fit_estimates(data, truth, name, np.where(read[:, None], estimates, np.nan), start)
    else:
        order = np.argsort(in_order(table)[0])
        columns = [_column(name, inner.inputs[name], *answers[name]).gather(order) for name in answers]
        start["inputs"] = {name: {} for name in answers} | dict(start.get("inputs", {}))
        if is_kept:
            data = _labels(table, request, model, bare=True)[0]
            kept = Fitted(start, ["The model's other numbers are kept as they were."], name=data.label)
            request = replace(request, label=data.label, variable=data.variable)
            fitted = fit_and_score(table.with_columns(columns), request, Fitter(lambda *_: kept), kept)
        else:
            fitted = fit_family(table.with_columns(columns), replace(request, start=start, inputs=None))
    whole = fitted.config | ({"learned": learned} if learned else {})
    try:
        build_estimator(whole)
    except Invalid as error:
        raise TrackerError(f"{'.'.join(map(str, error.path))}: {error}") from None
    return replace(fitted, config=whole, summary=[*fitted.summary, *notes])


def grow_beside(
    model: Estimator[Any], table: DataTable, request: Request, kinds: Mapping[str, str]
) -> tuple[Labelled, Grown]:
    """Trees for a model, which take its own inputs as it does, and give settings only for other sources."""
    data, truth = _labels(table, request, model)
    unusable = {name for name, own in model.inputs.items() if not is_source(own)}
    data = replace(data, features=tuple(each for each in data.features if each.name not in unusable))
    kinds = {**kinds, **{name: own.config.kind for name, own in model.inputs.items()}}
    grown = grow_sensor(data, truth, request.seed, request.progress, kinds, model.config.derived.values())
    return data, replace(grown, inputs={n: own for n, own in grown.inputs.items() if n not in model.inputs})


def _unfitted(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (settings or {}).items() if key not in ("usual", "states")}


def _grow(data: Labelled, request: Request) -> Grown:
    return grow_sensor(data, np.where(data.labels >= 0, data.labels, np.nan), request.seed, request.progress)


def _lasts(data: Labelled, grown: Grown) -> float:
    """How long the sensor's word stands once the readings stop. With some, silence is itself a reading."""
    gaps = np.diff(data.times[grown.read])[np.diff(data.entities[grown.read]) == 0]
    if grown.held or data.table.times is None or not gaps.any():
        return np.inf
    return rounded(max(OVERDUE_GAPS * float(np.median(gaps[gaps > 0])), 2 * float(np.quantile(gaps, 0.99))))


def _labels(
    table: DataTable, request: Request, model: Estimator[Any], bare: bool = False
) -> tuple[Labelled, Floats]:
    """Those of the model's labelled variable. A `bare` table is for its labels alone."""
    labels, variables = model.config.table.labels, model.variables
    meant = (
        [name for name in variables if request.label in (name, labels.get(name, ""))]
        or [*labels]
        or [*variables]
    )
    if (variable := request.variable or meant[0]) not in variables or (
        len(meant) > 1 and not request.variable
    ):
        raise TrackerError(
            f"say what is to be learned with --label VARIABLE=COLUMN, of {', '.join(variables)}"
        )
    label, states = request.label or labels.get(variable, variable), variables[variable].states
    request = replace(request, variable=variable, states=states or None)
    if bare:
        stand_in = pl.Series(unused_name("row", table), np.arange(table.frame.height) / 3)
        table, request = (
            table.with_columns([stand_in]),
            replace(request, inputs=[stand_in.name], sensors=None),
        )
    if not states:
        return label_amounts(table, label, request)
    data = label_table(table, label, request, cases=table.times is None)
    return data, np.where(data.labels >= 0, data.labels, np.nan)


def _run(sensor: LearnedSensor, table: DataTable, name: str) -> tuple[Floats, Mask]:
    """A finished sensor's answer at each row, in order of entity and time and of its input's states."""
    order, times, entities = in_order(table)
    columns = {}
    for source, own in sensor.sources.items():
        column = table.written(source) if states_of(own) else table.column(source)
        values = parse_column(table, column, partial(_feature_value, sensor, source))
        columns[source] = (
            values[order] if own.config.kind == "sample" else without_repeats(values[order], entities)
        )
    answers = []
    for part in np.array_split(np.arange(len(order)), 1 + len(order) // 100_000):
        rows, silences = sensor.features.rows(columns, times, entities, part)
        try:
            answers.append(np.where(np.isnan(silences)[:, None], np.nan, sensor.predictor.predict(rows)))
        except Invalid as error:
            raise TrackerError(f"learned.{name}.{'.'.join(map(str, error.path))}: {error}") from None
    return np.vstack(answers)[:, sensor.order or slice(None)], any_present(columns.values())


def _feature_value(sensor: LearnedSensor, source: str, raw: object) -> float | None:
    value, states = sensor.as_trained(source, sensor.sources[source].parse(raw)), sensor.states[source]
    if value is None or isinstance(value, float | int):
        return value
    return states.index(value) if states else 0.0


def _column(name: str, target: Input, answers: Floats, read: Mask) -> pl.Series:
    """The answers as the input would be sent them."""
    parse, present = target.parse, ~np.isnan(answers[:, 0]) & (read | (target.config.kind != "sample"))
    if isinstance(parse, SoftEvidenceParser):
        column = pl.DataFrame(answers, list(parse.states), orient="row").to_struct(name)
    elif states := states_of(target):
        column = pl.Series(name, states).gather(np.nan_to_num(answers).argmax(axis=1))
    else:
        are_shares = answers.shape[1] == 2 and np.allclose(answers[present].sum(axis=1), 1)
        column = pl.Series(name, np.log(answers[:, 1] / answers[:, 0]) if are_shares else answers[:, 0])
    return pl.select(pl.when(pl.Series(present)).then(column).alias(name)).to_series()


def _scored(data: Labelled, name: str, source: Input, answers: tuple[Floats, Mask] | None) -> Scored:
    """A learned sensor's scores, or else those in the input's column."""
    expires = source.config.expires or np.inf
    if answers:
        return Scored(*answers, expires)
    probs = np.full((len(data.labels), len(data.states)), np.nan)
    for row, raw in enumerate(data.table.column(name).to_list()):
        try:
            probs[row] = source.parse(json.loads(raw) if isinstance(raw, str) else raw) or np.nan
        except ValueError as error:
            raise data.table.error(row, f"{name}: {error}") from None
    return _standing(data, probs[in_order(data.table)[0]], expires)


def _standing(data: Labelled, probs: Floats, expires: float) -> Scored:
    read = ~np.isnan(probs[:, 0])
    latest = latest_rows(read, data.entities)
    stands = (latest >= 0) & (data.times - data.times[latest] <= expires)
    return Scored(np.where(stands[:, None], probs[latest], np.nan), read, expires)


def _filtered(data: Labelled, inputs: Mapping[str, Scored], start: Mapping[str, Any]) -> Fitted:
    config, rows, probs = fit_scores(data, inputs, start.get("family", "hmm") == "hmm")
    if start.get("family") == "hmm" != config["family"]:
        raise TrackerError(
            f"{data.table.path}: an hmm's rates need times, labels that follow one another, and at most "
            f"{MAX_STATES} states; otherwise use the family naive_bayes"
        )
    for name, own in config["inputs"].items():
        given = start.get("inputs", {}).get(name, {})
        config["inputs"][name] = own | {key: value for key, value in given.items() if key not in _FITTED}
    table = table_section(data.table, {data.variable: data.label}, start)
    scores, lines = score_folds(data, rows, probs)
    carried = any("correlation_time" in own for own in config["inputs"].values())
    if config["family"] == "hmm":
        lines.append(
            "Earlier scores count too, at a fitted pace."
            if carried
            else "Earlier scores add nothing to the latest, so only that counts."
        )
    family = {"family": start["family"]} if start.get("family") == "bayes" else {}
    return Fitted({**start, **config, **family, "table": table}, lines, scores, name=data.label)
