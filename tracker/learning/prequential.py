"""Held-out scores for any family: fits it again without some rows, and streams those through the result."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainValidator

from tracker.base.documents import Document, Section
from tracker.errors import TrackerError, suggest
from tracker.estimators import Estimator, build_estimator
from tracker.estimators.fitting import Fitted, Fitter, Request, table_section
from tracker.estimators.protocol import QUANTILES
from tracker.estimators.stepper import FilterState, Observation, Stepper
from tracker.learning.held_out import describe_amounts, describe_states, hold_out, score_forecasts
from tracker.learning.labelled import in_order, parse_column, state_positions
from tracker.numerics.types import Floats, Indices, Mask
from tracker.tables import DataTable
from tracker.values import Number


class _Models(Section):
    models: dict[str, Annotated[Estimator[Any], PlainValidator(build_estimator)]]


def fit_and_score(table: DataTable, request: Request, fitter: Fitter, whole: Fitted) -> Fitted:
    """Completes `whole`, the fit to all rows, with its `table` section and its scores.

    Those are the label's, if there is one; else those of each gauge's forecasts; else the log-likelihood.
    """
    order, times, entities = _cases(table)
    left_out = np.empty(len(order), dtype=bool)
    left_out[order], unit = hold_out(times, entities)
    if not left_out.any():
        raise TrackerError(f"{table.path}: there are too few rows to leave some out and score the fit")
    request.progress(f"Fitting without {unit}, to score on")
    model = build_fitted(whole.config["family"], fitter.load()(table.filter(~left_out), request))
    column = table.column(request.label).name if request.label else None
    stream = _Stream(model, table, left_out, column)

    labels = {}
    if column:
        variable = request.variable or (next(iter(model.variables)) if len(model.variables) == 1 else column)
        if variable not in model.variables:
            raise TrackerError(
                f"--label: unknown variable {variable!r}; {suggest(variable, model.variables)}"
            )
        labels[variable] = column
        scores, lines = _score_label(stream, variable, column, unit)
    elif model.gauges():
        axes = {name: model.variables[gauge.variable].axis for name, gauge in model.gauges().items()}
        scores, lines = score_forecasts(_forecasts(stream), unit, axes)
    else:
        logs = [row.log_likelihood for row in stream]
        scores = {"count": len(logs), "log_likelihood": float(np.mean(logs))}
        lines = [f"Fitted without {unit}, its log-likelihood there is {np.mean(logs):.4f} a row."]
    if stream.conflicts:
        lines.append(f"Caution: it finds readings in {stream.conflicts:,} of those rows impossible.")
    if stream.rejected:
        lines.append(f"Caution: it rejects {stream.rejected:,} of their cells, which are not scored.")
    config = {**whole.config, "table": table_section(table, labels, whole.config)}
    summary = [*whole.summary, f"Fitted to {len(order):,} rows of {table.path.name!r}.", *lines]
    return replace(whole, config=config, summary=summary, scores=scores)


def _cases(table: DataTable) -> tuple[Indices, Floats, Indices]:
    """As `in_order`, but a row with neither time nor entity is an entity of its own."""
    order, times, entities = in_order(table)
    return order, times, np.arange(len(order)) if table.times is None and table.entities is None else entities


def build_fitted(family: str, fitted: Fitted) -> Estimator[Any]:
    """The estimator, by way of its files, as a user will load it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "fitted.yaml")
        replace(fitted, config={"family": family, **fitted.config}).write(path)
        return Document(path).validate(_Models).models[fitted.name]


class _Row(NamedTuple):
    """One left-out row, as it was filtered."""

    position: int
    observed: list[Observation]
    before: FilterState
    after: FilterState
    log_likelihood: float


class _Stream:
    """Filters each entity that has left-out rows, from its first, by the engine's rules.

    Arrays are in order of entity and time. The label's column is never read as evidence.
    """

    def __init__(self, model: Estimator[Any], table: DataTable, left_out: Mask, label: str | None) -> None:
        self.model, self.table, self.stepper = model, table, Stepper(model)
        self.order, self.times, self.entities = _cases(table)
        self._out = left_out[self.order]
        names = [name for name in sorted(model.inputs) if table.find(name) not in (None, label)]
        if not names:
            raise TrackerError(f"{table.path}: no column is named as an input ({', '.join(model.inputs)})")
        self._columns = {name: table.written(name).to_list() for name in names}
        self.conflicts = self.rejected = 0

    def __iter__(self) -> Iterator[_Row]:
        for rows in np.split(np.arange(len(self.order)), np.flatnonzero(np.diff(self.entities)) + 1):
            if not self._out[rows].any():
                continue
            after, seen = FilterState(-math.inf, 0, self.model.start()), list[Observation]()
            for row in rows.tolist():
                before, ts = after, self.times.item(row)
                # A repeat of a time and value is dropped. Scored, it would be forecast perfectly.
                seen = seen if ts == before.ts else []
                observed = [each for each in self._observed(row) if each not in seen]
                seen += observed
                after, log_likelihood, fault = self.stepper.advance(before, ts, observed, 0)
                if fault and fault.error:
                    raise self.table.error(self.order.item(row), f"the fitted model failed: {fault.error}")
                if self._out[row]:
                    self.conflicts += bool(fault)
                    yield _Row(row, observed, before, after, -math.inf if fault else log_likelihood)

    def _observed(self, row: int) -> Iterator[Observation]:
        for name, column in self._columns.items():
            try:
                if (value := self.model.inputs[name].parse(column[self.order[row]])) is not None:
                    yield name, value
            except ValueError:
                self.rejected += self._out.item(row)


def _score_label(stream: _Stream, variable: str, column: str, unit: str) -> tuple[dict[str, Any], list[str]]:
    model, table = stream.model, stream.table
    states = model.variables[variable].states
    truth = (
        state_positions(table, column, states)
        if states
        else parse_column(table, table.column(column), Number())
    )
    truth, found = truth[stream.order], {}
    for row in stream:
        if not math.isnan(truth[row.position]):
            found[row.position] = model.summarise(row.after.state)["beliefs"][variable]
    if not found:
        return {}, [f"No row in {unit} has a label, so the model has no score."]
    truth, owners = truth[list(found)], stream.entities[list(found)]
    groups = owners if np.ptp(owners) else None
    if states:
        probs = np.array([[belief["probs"][state] for state in states] for belief in found.values()])
        scores, lines = describe_states(probs, truth.astype(np.intp), states, groups)
    else:
        rows = np.array([(b["mean"], b["sd"], *map(b["quantiles"].get, QUANTILES)) for b in found.values()])
        truth = model.variables[variable].axis.near(truth, rows[:, 0])
        scores, lines = describe_amounts(rows, truth, groups)
    return scores, [f"Fitted without {unit}, it is scored on {len(found):,} labelled rows there.", *lines]


def _forecasts(stream: _Stream) -> dict[str, Floats]:
    """As `score_forecasts` takes them. Censored readings and an entity's first row are left out."""
    model, gauges, rows = stream.model, stream.model.gauges(), defaultdict(list)
    for row, observed, before, _, _ in stream:
        readings = [(n, v) for n, v in observed if n in gauges and gauges[n].low <= v <= gauges[n].high]
        if readings and before.steps:
            ts = stream.times.item(row)
            beliefs = model.summarise(stream.stepper.advance(before, ts, (), 0)[0].state)["beliefs"]
            for name, value in readings:
                gauge = gauges[name]
                belief = model.variables[gauge.variable].axis.to_points(beliefs[gauge.variable])
                sd = math.hypot(belief["sd"], gauge.sd)
                rows[name].append((belief["mean"], sd, value, stream.entities[row]))
    return {name: np.array(own) for name, own in rows.items()}
