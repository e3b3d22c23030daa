"""Settings by which the silence of sensors that report only changes is no fault."""

from dataclasses import replace

import numpy as np
import polars as pl

from tracker.estimators.fitting import Fitted, Request
from tracker.learning.changes import any_present, gap_by_time, reports_changes
from tracker.learning.labelled import Feature, in_order, is_numeric
from tracker.learning.rounding import clock_settings
from tracker.numerics.types import Indices
from tracker.tables import DataTable

_FEWEST_SAMPLES = 10
"""An input with fewer readings is no sign of life, of whichever kind it is."""
_HEALTHY = 0.98
"""The share of the time that is taken to pass in healthy silences. The longest may be outages."""


def allow_silences(fitted: Fitted, table: DataTable, request: Request) -> Fitted:
    """Names such inputs and, if there is no other kind, lengthens `stale_after`.

    Settings that the fit started from are a user's own, so there it only says what would suit.
    """
    config, inputs = dict(fitted.config), dict(fitted.config.get("inputs") or {})
    keep, section = request.start is not None, config.get("table") or {}
    roles = {*table.time_columns, table.entity_column, *section.get("labels", {}).values()}
    wanted = request.inputs or (inputs if keep else None) or table.frame.columns
    found = dict.fromkeys(name for name in map(table.find, wanted) if name and name not in roles)
    names = [name for name in found if table.frame[name].drop_nulls().n_unique() > 1]
    if table.times is None or not names:
        return fitted
    order, times, entities = in_order(table)
    features = [_feature(table.frame[name], order) for name in names]
    quiet = [each for each in features if reports_changes(each, times, entities)]
    if not quiet:
        return fitted
    summary = [*fitted.summary, f"These report only changes: {', '.join(repr(f.name) for f in quiet)}."]
    clock = {}
    if all(each in quiet or np.isfinite(each.values).sum() < _FEWEST_SAMPLES for each in features):
        read = any_present(each.values for each in quiet)
        clock = clock_settings(gap_by_time(np.diff(times[read])[np.diff(entities[read]) == 0], _HEALTHY))
    if keep:
        if "stale_after" in clock and "stale_after" not in config:
            summary.append(
                f"They are often silent for long, so consider stale_after: {clock['stale_after']}."
            )
        return replace(fitted, summary=summary)
    # A number that keeps changing for a while looks regular, and would be missed when it settles.
    numbers = [each.name for each in quiet if not each.choices and each.name in inputs]
    config |= {"inputs": inputs | {n: inputs[n] | {"every": "irregular"} for n in numbers}} if numbers else {}
    return replace(fitted, config=config | clock, summary=summary)


def _feature(column: pl.Series, order: Indices) -> Feature:
    if column.dtype.is_nested():
        return Feature(column.name, np.full(len(order), np.nan))
    if is_numeric(column):
        return Feature(column.name, column.cast(pl.Float64, strict=False).to_numpy()[order])
    positions = column.rank("dense").cast(pl.Float64).to_numpy()[order] - 1
    return Feature(column.name, positions, ("",) * column.n_unique(), "categorical")
