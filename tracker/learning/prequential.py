"""Held-out scores for any family: fits it again without some rows, and streams those through the result."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from tracker.base.documents import Document, Section
from tracker.errors import TrackerError, suggest
from tracker.estimators import Conflict, Estimator, Step, build_estimator
from tracker.estimators.fitting import Fitted, Fitter, Request, table_section
from tracker.estimators.protocol import QUANTILES
from tracker.estimators.stepper import steps_of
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
    order, times, entities = in_order(table)
    if table.times is None and table.entities is None:
        entities = np.arange(len(order))
    left_out = np.empty(len(order), dtype=bool)
    left_out[order], unit = hold_out(times, entities)
    if not left_out.any():
        raise TrackerError(f"{table.path}: there are too few rows to leave some out and score the fit")
    request.progress(f"Fitting without {unit}, to score on")
    model = _build(whole.config["family"], fitter.load()(table.filter(~left_out), request))
    stream = _Stream(model, table, order, times, entities, left_out[order])

    labels = {}
    if request.label:
        column = table.column(request.label).name
        variable = request.variable or (next(iter(model.variables)) if len(model.variables) == 1 else column)
        if variable not in model.variables:
            raise TrackerError(
                f"--label: unknown variable {variable!r}; {suggest(variable, model.variables)}"
            )
        labels[variable] = column
        scores, lines = _score_label(stream, variable, column, unit)
    elif model.gauges():
        scores, lines = score_forecasts(_forecasts(stream), unit)
    else:
        logs = [log_likelihood for _, _, _, _, log_likelihood in stream]
        scores = {"count": len(logs), "log_likelihood": float(np.mean(logs))}
        lines = [f"Fitted without {unit}, its log-likelihood there is {np.mean(logs):.4f} a row."]
    if stream.conflicts:
        lines.append(
            f"Caution: it finds {stream.conflicts:,} rows impossible, which leave its belief as it was."
        )
    config = {**whole.config, "table": table_section(table, labels, whole.config)}
    summary = [*whole.summary, f"Fitted to {len(order):,} rows of {table.path.name!r}.", *lines]
    return replace(whole, config=config, summary=summary, scores=scores)


def _build(family: str, fitted: Fitted) -> Estimator[Any]:
    """By way of its files, as a user will load it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "fitted.yaml")
        replace(fitted, config={"family": family, **fitted.config}).write(path)
        return Document(path).validate(_Models).models[fitted.name]


class _Stream:
    """Filters each entity that has left-out rows, from its first. Arrays are in order of entity and time."""

    def __init__(
        self,
        model: Estimator[Any],
        table: DataTable,
        order: Indices,
        times: Floats,
        entities: Indices,
        out: Mask,
    ) -> None:
        self.model, self.table, self.order, self.entities = model, table, order, entities
        self._times, self._out = times, out
        self._columns = {name: table.written(name).to_list() for name in model.inputs if table.find(name)}
        self.conflicts = 0

    def __iter__(self) -> Iterator[tuple[int, Any, Step, Any, float]]:
        """For each left-out row: its position, the state before, its step, the state after, its score."""
        model, starts = self.model, np.flatnonzero(np.diff(self.entities)) + 1
        for rows in np.split(np.arange(len(self.order)), starts):
            if not self._out[rows].any():
                continue
            state, readings = model.start(), ((self._times.item(row), self._cells(row)) for row in rows)
            for row, steps in zip(rows.tolist(), steps_of(model, readings), strict=True):
                total = 0.0
                for step in steps:
                    before = state
                    try:
                        state, log_likelihood = model.step(state, step)
                    except Conflict:
                        self.conflicts += 1
                        log_likelihood = -math.inf
                    total += log_likelihood
                if self._out[row]:
                    yield row, before, steps[-1], state, total

    def _cells(self, row: int) -> Mapping[str, object]:
        """Without those that the engine would reject."""
        cells = {}
        for name, column in self._columns.items():
            with suppress(ValueError):
                self.model.inputs[name].parse(raw := column[self.order[row]])
                cells[name] = raw
        return cells


def _score_label(stream: _Stream, variable: str, column: str, unit: str) -> tuple[dict[str, Any], list[str]]:
    model, table = stream.model, stream.table
    states = model.variables[variable].states
    truth = (
        state_positions(table, column, states)
        if states
        else parse_column(table, table.column(column), Number())
    )
    truth, found = truth[stream.order], {}
    for row, _, _, state, _ in stream:
        if not math.isnan(truth[row]):
            found[row] = model.summarise(state)["beliefs"][variable]
    if not found:
        return {}, [f"No row in {unit} has a label, so the model has no score."]
    truth, owners = truth[list(found)], stream.entities[list(found)]
    groups = owners if np.ptp(owners) else None
    if states:
        probs = np.array([[belief["probs"][state] for state in states] for belief in found.values()])
        scores, lines = describe_states(probs, truth.astype(np.intp), states, groups)
    else:
        rows = [(b["mean"], b["sd"], *(b["quantiles"][level] for level in QUANTILES)) for b in found.values()]
        scores, lines = describe_amounts(np.array(rows), truth, groups)
    return scores, [f"Fitted without {unit}, it is scored on {len(found):,} labelled rows there.", *lines]


def _forecasts(stream: _Stream) -> dict[str, Floats]:
    """As `score_forecasts` takes them. Censored readings and an entity's first row are left out."""
    model, gauges, rows = stream.model, stream.model.gauges(), defaultdict(list)
    for row, before, step, _, _ in stream:
        if row and stream.entities[row - 1] == stream.entities[row]:
            controls = {n: v for n, v in step.during.items() if model.inputs[n].config.kind == "control"}
            wait = Step(step.elapsed, (), controls, controls, step.ts, step.key)
            beliefs = model.summarise(model.forecast(before, wait))["beliefs"]
            for name, value in step.fresh:
                if (gauge := gauges.get(name)) and gauge.low <= value <= gauge.high:
                    belief = beliefs[gauge.variable]
                    rows[name].append(
                        (belief["mean"], math.hypot(belief["sd"], gauge.sd), value, stream.entities[row])
                    )
    return {name: np.array(own) for name, own in rows.items()}
