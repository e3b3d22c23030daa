"""Joins true values that were logged apart, as by motion capture, to the rows of a table."""

from typing import Any

import numpy as np
import polars as pl

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators.protocol import Estimator
from tracker.learning.labelled import parse_column, require_times
from tracker.numerics.types import Floats
from tracker.tables import DataTable
from tracker.values import Number

_GAPS = 3.0
"""Truths that are more than this many of their usual gaps apart say nothing of the time between them."""


def with_truth(table: DataTable, truth: DataTable, model: Estimator[Any]) -> tuple[DataTable, dict[str, str]]:
    """The table with each number that `truth` has, interpolated at its rows' times; and variable → column."""
    require_times(table)
    require_times(truth)
    assert table.times is not None and truth.times is not None
    variables, owners = model.variables, table.with_records(model.inputs)[0].entities
    numeric = [name for name, variable in variables.items() if not variable.states]
    found = {name: column for name in numeric if (column := truth.find(TRUE + name) or truth.find(name))}
    if not found:
        raise TrackerError(f"{truth.path}: no column is named as a numeric belief ({', '.join(numeric)})")
    ours = np.array(owners or [""] * table.frame.height)
    theirs = np.array(truth.entities or [""] * truth.frame.height)
    if truth.entities is None and len(set(ours)) > 1:
        raise TrackerError(
            f"{truth.path}: the readings are of several entities, so this needs an entity column"
        )
    alike = truth.entities is None or (owners is None and len(set(theirs)) == 1)
    columns = []
    for name, column in found.items():
        values, joined = parse_column(truth, truth.column(column), Number()), np.full(len(ours), np.nan)
        for entity in set(ours.tolist()):
            rows, own = ours == entity, ~np.isnan(values) & (alike or theirs == entity)
            joined[rows] = _between(
                table.times[rows], truth.times[own], values[own], variables[name].axis.turn
            )
        if np.isnan(joined).all():
            raise TrackerError(
                f"{truth.path}: no {column!r} has the entity of a reading and lies near its time"
            )
        columns.append(pl.Series(TRUE + name, joined, nan_to_null=True))
    return table.with_columns(columns), {name: TRUE + name for name in found}


def _between(at: Floats, times: Floats, values: Floats, turn: float) -> Floats:
    times, first = np.unique(times, return_index=True)
    if len(times) < 2:
        return np.where(np.isin(at, times), values[:1].sum(), np.nan)
    values, gaps = np.unwrap(values[first], period=turn) if turn else values[first], np.diff(times)
    near = gaps[np.searchsorted(times, at).clip(1, len(gaps)) - 1] <= _GAPS * np.median(gaps)
    return np.where(near | np.isin(at, times), np.interp(at, times, values, np.nan, np.nan), np.nan)
