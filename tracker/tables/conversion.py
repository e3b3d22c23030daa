"""Puts a table's columns into the units of a model, or of another table."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from tracker.base.quantities import WantedUnit
from tracker.base.units import SAME, is_unit, same_unit, split_header
from tracker.errors import TrackerError
from tracker.tables.names import name_key
from tracker.tables.table import DataTable
from tracker.tables.units import unit_column
from tracker.values import TRUE, fold


def for_model(table: DataTable, model: Any, *, strict: bool = True) -> DataTable:
    """With the columns that an `Estimator` reads in its units. They must be under its names by now.

    Raises `TrackerError` for a column in a unit that does not convert; and if `strict`, for such a cell.
    """
    config, wanted = model.config.table, dict[str, WantedUnit]()
    labels = {name: [config.labels.get(name, TRUE + name), name] for name in model.variables}
    for name, own in model.units.variables.items():
        wanted |= dict.fromkeys(labels[name], own)
    states = {column: model.variables[name].states for name, columns in labels.items() for column in columns}
    for name, source in model.inputs.items():
        for part, unit in getattr(source.parse, "units", {}).items():
            wanted |= dict.fromkeys((f"{name}.{part}", *source.parse.columns[part]), WantedUnit(unit))
        states[name] = getattr(source.parse, "states", ())
    for name, own in (wanted | dict(model.units.inputs)).items():
        table = _in_unit(table, name, own, strict) if own.unit else table
    for name, named in states.items() if table._spelt else ():
        spelt = table._spelt.get(column := table.find(name) or "", {})
        if {*map(fold, spelt.values())} & {*map(fold, named)}:  # States such as `5 mg` are no numbers.
            table = table.with_columns([table.frame[column].replace_strict(spelt, default=None)])
    return table


def _in_unit(table: DataTable, name: str, wanted: WantedUnit, strict: bool) -> DataTable:
    """An export may have a column for each unit. The one that needs no conversion comes first."""
    assert wanted.unit
    key, headers = name_key(name), {it: split_header(it, any_text=True) for it in table.frame.columns}
    found = [it for it in headers if name_key(it) == key]
    found = found or [it for it, (bare, _) in headers.items() if name_key(bare) == key]
    units = {
        # Brackets that the name lacks hold a unit, even an unknown one.
        column: table.units.get(column) or (None if name_key(column) == key else headers[column][1])
        for column in (found if len(found) > 1 and name not in found else filter(None, [table.find(name)]))
        if column not in table.role_columns
    }
    columns, problem = [], ""
    for column in sorted(units, key=lambda column: not same_unit(units[column] or "", wanted.unit or "")):
        try:
            told = table if units[column] else _with_units_of_rows(table, column, wanted)
            columns.append(_converted(told, column, units[column], wanted, strict))
        except ValueError as error:
            problem = problem or f"{table.path}: the column {column!r} is read as {name}, but {error}"
    if not columns:
        if problem:
            raise TrackerError(problem)
        return table
    merged = pl.select(pl.coalesce(columns)).to_series() if len(columns) > 1 else columns[0]
    if not merged.equals(table.frame[merged.name], check_dtypes=True):
        table = table.with_columns([merged])
    frame = table.frame.drop(units.keys() - {merged.name})
    return replace(table, frame=frame, units={**table.units, merged.name: wanted.unit})


def _with_units_of_rows(table: DataTable, name: str, wanted: WantedUnit) -> DataTable:
    """A column of units beside several others counts for the numbers that could be in them."""
    if (units := unit_column(table)) is None:
        return table
    others = [it for it in units.drop_nulls().unique() if not same_unit(it, wanted.unit or "")]
    if not (fitting := [it for it in others if is_unit(it) and wanted.could_be_in(it)]):
        return table
    cells = table.frame[name].cast(pl.String)
    told = (units.is_in(fitting) & cells.str.contains(r"\d$")).fill_null(False)
    return table.with_columns([(cells + " " + units).zip_with(told, cells)])


def _converted(table: DataTable, name: str, unit: str | None, wanted: WantedUnit, strict: bool) -> pl.Series:
    """Raises ValueError if the column's `unit` does not convert."""
    column, convert = table.frame[name], wanted.conversion(unit)
    if not (column.dtype == pl.String or (column.dtype.is_numeric() and convert != SAME)):
        return column
    distinct, values = column.drop_nulls().unique(), []
    for cell in distinct:
        try:
            values.append(wanted.read(cell, unit)[0])
        except ValueError as error:
            if strict:
                raise table.error((column == cell).arg_true()[0], f"{name}: {error}", name) from None
            values.append(cell)
    new = pl.Series([str(value) for value in values], dtype=pl.String)
    if not (numeric := new.cast(pl.Float64, strict=False)).has_nulls():
        new = numeric
    return column.replace_strict(distinct, new, default=None, return_dtype=new.dtype)


def bare_names(table: DataTable) -> Mapping[str, str]:
    """Column → its name without its unit, unless another would then have that name too."""
    bare = {name: split_header(name)[0] if name in table.units else name for name in table.frame.columns}
    keys = Counter(map(name_key, bare.values()))
    return {name: own if keys[name_key(own)] == 1 else name for name, own in bare.items()}


def agreed(tables: Sequence[DataTable], notify: Callable[[str], None]) -> Sequence[DataTable]:
    """With each column under the name, and in the unit, that it has in the first table that gives it one."""
    if not any(table.units for table in tables):
        return tables
    keys = [{name: name_key(bare) for name, bare in bare_names(table).items()} for table in tables]
    first: dict[str, tuple[DataTable, str]] = {}
    for table, own in zip(tables, keys, strict=True):
        for name in table.units.keys() & own.keys():
            first.setdefault(own[name], (table, name))
    result, doubted = [], set[str]()
    for table, own in zip(tables, keys, strict=True):
        leads = {
            name: first[key] for name, key in own.items() if key in first and name not in table.role_columns
        }
        for name, (lead, its) in leads.items():
            unit = lead.units[its]
            try:
                column = _converted(table, name, table.units.get(name), WantedUnit(unit), strict=True)
            except ValueError as error:
                raise TrackerError(
                    f"{table.path}: {name!r} is in {unit} in {lead.path}, and {error}"
                ) from None
            if name not in table.units and its not in doubted:
                doubted.add(its)
                notify(f"{table.path} gives {name!r} no unit; it is taken to be in {unit}, as in {lead.path}")
            table = table if column.equals(table.frame[name]) else table.with_columns([column])
            table = replace(table, units={**table.units, name: unit})
        result.append(table.renamed({name: its for name, (_, its) in leads.items()}))
    return result
