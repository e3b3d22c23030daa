"""Turns the rows of a table into the readings and labels that a model would have been sent."""

import logging
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators.protocol import Estimator
from tracker.numerics.types import Indices
from tracker.values import Choice

if TYPE_CHECKING:
    from tracker.tables import DataTable

log = logging.getLogger(__name__)

Payload = dict[str, Any]

SOLE_ENTITY = "table"
"""The entity of a table that has no column for one."""
_CELLS_AT_ONCE = 200_000


def table_rows(
    path: Path, estimator: Estimator[Any], *, by_time: bool = False
) -> Iterator[tuple[str, Payload, Payload | None]]:
    """(entity, reading, label or None) for each row, in the file's order or else `by_time`.

    Empty cells are left out. Both payloads carry the row's `ts`. Without a time column, which only a model
    that ignores time can do without, rows are one second apart.
    """
    from tracker.tables import column_names, read_table

    config = estimator.config.table
    table = read_table(
        path, time=config.time, entity=config.entity, time_unit=config.time_unit, day_first=config.day_first
    )
    table, parts = table.with_records(estimator.inputs)
    inputs = {name: column for name in estimator.inputs if (column := table.find(name))}
    if not inputs:
        raise TrackerError(
            f"{path}: no column is named as an input of the model ({_some(column_names(estimator.inputs))}); "
            f"the columns are {_some(table.frame.columns)}"
        )
    if table.times is None and estimator.temporal:
        raise TrackerError(
            f"{path}: this model needs each row's time; name that column `time`, "
            "or set `table: {time: COLUMN}` in the model"
        )
    # A network's variable may also be its input, and a belief is not scored against its own evidence.
    labels = {
        name: column
        for name in estimator.variables
        if (column := table.find(TRUE + name) or table.find(name))
        and column not in {*inputs.values(), *parts}
    }
    for name, wanted in config.labels.items():
        spare = {*table.frame.columns} - {*inputs.values(), *labels.values(), table.time_column}
        if table.find(wanted) or get_close_matches(wanted.casefold(), [each.casefold() for each in spare]):
            labels[name] = table.column(wanted).name  # This refuses a misspelling.
        else:
            # A fitted model names its labels' column, and new data often has none.
            log.warning("%s: there is no column %r, which `table.labels` names for %s", path, wanted, name)

    count = table.frame.height
    times = table.times if table.times is not None else np.arange(float(count))
    entities, size = table.entities or [SOLE_ENTITY] * count, 1 + _CELLS_AT_ONCE // len([*inputs, *labels])
    order = np.argsort(times, kind="stable") if by_time else np.arange(count)

    def rows(part: Indices) -> Iterator[tuple[str, Payload, Payload | None]]:
        readings: list[Payload] = [{"ts": ts} for ts in times[part].tolist()]
        for name, column in inputs.items():
            parse = estimator.inputs[name].parse
            for row, value in _cells(table, column, part, parse.states if isinstance(parse, Choice) else ()):
                readings[row][name] = value
        truths: list[Payload | None] = [None] * len(readings)
        for name, column in labels.items():
            variable = estimator.variables.get(name)
            for row, value in _cells(table, column, part, variable.states if variable else ()):
                truths[row] = (truths[row] or {"ts": readings[row]["ts"]}) | {name: value}
        return zip(map(entities.__getitem__, part.tolist()), readings, truths, strict=True)

    return chain.from_iterable(rows(order[first : first + size]) for first in range(0, count, size))


def _cells(
    table: "DataTable", name: str, part: Indices, states: tuple[str, ...]
) -> Iterator[tuple[int, Any]]:
    """(row, value) for the cells that hold one. A word such as `none` is a value where it names a state."""
    column, written = table.column(name)[part], table.written(name)[part]
    present = column.is_not_null()
    if states and not written.dtype.is_numeric():
        named = written.cast(str).str.to_lowercase().is_in([state.lower() for state in states])
        column, present = written, present | named.fill_null(False)
    return zip(present.arg_true().to_list(), column.filter(present).to_list(), strict=True)


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
