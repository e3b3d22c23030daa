"""Finds the unit of each column: in its header, in its cells, or in a column of units beside it."""

from collections import Counter, defaultdict
from dataclasses import replace

import polars as pl

from tracker.base.units import QUANTITY, SAME, are_names, conversion, is_unit, same_unit, split_header
from tracker.tables import names, numbers
from tracker.tables.table import DataTable

_MOST_STATES = 256
_MOST_UNITS = 12
"""A column with more is text that happens to start with numbers."""
_NO_UNITS = ({"min", "max"}, {"min", "avg"}, {"min", "mean"}, {"in", "out"}, {"a", "b"})
_SETTLED = r"(\d\.\d{3})$", "${1}0"
"""Writes 1.234 so that its point cannot be taken for a mark of thousands."""


def read_units(table: DataTable, cells: pl.DataFrame | None = None, separator: str = "") -> DataTable:
    """With `units`, and with numbers in place of cells such as `21.5 °C`.

    A column whose units do not convert to each other stays text. The file's `cells` settle `1,234 W`.
    """
    free = [name for name in table.frame.columns if name not in table.role_columns]
    table, free = _with_unit_column(table, free)
    units = _of_headers(free)
    notes, spelt, columns = list(table.notes), {}, []
    for column in (table.frame[name] for name in free if table.frame[name].dtype == pl.String):
        if (parts := _parts(column, units.get(column.name))) is None:
            continue
        found = [unit for unit, _ in Counter(parts["unit"].drop_nulls()).most_common()]
        unit, bare = units.get(column.name, found[0]), parts.filter(pl.col("unit").is_null())["cell"]
        if column.name not in units and (bare.cast(pl.Float64, strict=False) != 0).any():
            notes.append(f"{table.path}: {column.name!r} has numbers with no unit, and others in {unit}")
            continue
        try:
            values = _in_one_unit(parts, unit, cells, separator)
        except ValueError as error:
            notes.append(f"{table.path}: {column.name!r} has cells in several units, and {error}")
            continue
        if others := [each for each in found if not same_unit(each, unit)]:
            notes.append(
                f"{table.path}: {column.name!r} has cells in {', '.join(others)} as well; "
                f"all are read in {unit}, unless the model declares a `unit`"
            )
        units[column.name] = unit
        columns.append(column.replace_strict(parts["cell"], values, default=None, return_dtype=values.dtype))
        if len(values) <= _MOST_STATES:
            spelt[column.name] = dict(zip(values, parts["cell"], strict=True))
    return replace(table.with_columns(columns), units=units, notes=tuple(notes), _spelt=spelt)


def _of_headers(headers: list[str]) -> dict[str, str]:
    """Beside `temp (max)`, `temp (min)` has no unit. Nor have the phases `power (A)` and `power (B)`."""
    siblings = defaultdict[str, set[str]](set)
    for bare, text in (split_header(name, any_text=True) for name in headers):
        siblings[bare].update([text.casefold()] if text else [])
    named = {bare for bare, own in siblings.items() if any(pair <= own for pair in _NO_UNITS)}
    split = {name: split_header(name) for name in headers}
    return {name: unit for name, (bare, unit) in split.items() if unit and bare not in named}


def unit_column(table: DataTable) -> pl.Series | None:
    """The column that gives each row's unit, if there is just one."""
    found = [
        column
        for column in table.frame.select(pl.col(pl.String))
        if names.name_key(column.name) in names.UNIT_COLUMNS and column.name not in table.role_columns
    ]
    return found[0] if len(found) == 1 and 0 < found[0].drop_nulls().n_unique() <= _MOST_UNITS else None


def _with_unit_column(table: DataTable, free: list[str]) -> tuple[DataTable, list[str]]:
    """A column `unit` beside a lone column of numbers joins its cells."""
    numeric = [name for name in free if table.frame[name].dtype.is_numeric() and table.frame[name].count()]
    units = unit_column(table) if len(numeric) == 1 else None
    if units is None or not all(map(is_unit, units.drop_nulls().unique())):
        return table, free
    written = table.frame[numeric[0]].cast(pl.String).str.replace(*_SETTLED)
    table = table.with_columns([written + (" " + units).fill_null("")])
    return table, [name for name in free if name != units.name]


def _parts(column: pl.Series, stated: str | None) -> pl.DataFrame | None:
    """Each distinct `cell` with its `sign`, `number` and `unit`, if the column is mostly such numbers."""
    distinct = column.drop_nulls().unique(maintain_order=True).alias("cell")
    if not stated and are_names(distinct):
        return None
    parts = distinct.str.extract_groups(QUANTITY).struct.unnest().with_columns(distinct)
    plain = pl.col("cell").cast(pl.Float64, strict=False).is_not_null()
    parts = parts.with_columns(unit=pl.when(~plain).then("unit"))
    units = parts["unit"].drop_nulls().unique()
    words = parts.filter(~plain & pl.col("unit").is_null()).height
    if not 0 < len(units) <= _MOST_UNITS or words > parts["unit"].count():
        return None
    return parts if all(unit == stated or is_unit(unit) for unit in units) else None


def _in_one_unit(parts: pl.DataFrame, unit: str, cells: pl.DataFrame | None, separator: str) -> pl.Series:
    """Numbers, or text if there are bounds or words among them. Raises ValueError as `conversion` does."""
    carries = pl.col("unit").is_not_null()
    # Where most cells are plain numbers, those have been respelt already.
    respelt = 2 * parts["cell"].cast(pl.Float64, strict=False).count() >= parts.height
    plain = pl.col("cell").str.replace(*_SETTLED) if respelt else pl.col("cell")
    digits = parts.select(pl.when(carries).then("number").otherwise(plain))
    read = numbers.convert(digits, separator, cells).to_series()
    conversions = {each: conversion(each, unit) for each in parts["unit"].drop_nulls().unique()}
    if read.dtype.is_numeric() and not parts["sign"].count() and set(conversions.values()) == {SAME}:
        return read
    values: list[float | str] = []
    for number, (cell, sign, own) in zip(
        read.cast(pl.Float64, strict=False), parts.select("cell", "sign", "unit").iter_rows(), strict=True
    ):
        # A bound keeps its own unit, since its last digit says how roughly it was meant.
        values.append(cell if number is None or sign else conversions.get(own, SAME)(number))
    if any(isinstance(value, str) for value in values):
        return pl.Series([str(value) for value in values])
    return pl.Series(values, dtype=pl.Float64)
