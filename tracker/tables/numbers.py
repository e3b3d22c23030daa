"""Finds the columns that hold numbers, whichever way their decimals and thousands are marked."""

import numpy as np
import polars as pl

from tracker.values import MISSING

BLANKS = MISSING | {"?", "-", "--", "–", "—", "<na>", "nat", "\\n", "#n/a", "#div/0!", "#value!", "#num!"}
"""What devices write for no value, and what spreadsheets and data sets do."""

_SPACED = r"[ '’\u00a0\u202f]"
_EXPONENT = r"([eE][-+]?\d+)?"
_POINTED = rf"^[-+]?(\d*|[1-9]\d{{0,2}}((,|{_SPACED})\d{{3}})+)(\.\d+)?{_EXPONENT}$"
_COMMAED = rf"^[-+]?(\d*|[1-9]\d{{0,2}}((\.|{_SPACED})\d{{3}})+)(,\d+)?{_EXPONENT}$"
_WHOLE = "-?(0|[1-9][0-9]{0,14})"
_CODE = r"^(0\d+|\d{20,})$"


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds one of the words for no value."""
    return cell.casefold() in BLANKS


def without_blanks(column: pl.Series) -> pl.Series:
    """A column of text with null in place of the words for no value."""
    return column.set(column.str.to_lowercase().is_in(BLANKS).fill_null(False), None)


def convert(frame: pl.DataFrame, separator: str, beside: pl.DataFrame | None = None) -> pl.DataFrame:
    """Turns each column of text into integers or floats if all its values are such.

    Codes such as 007 stay text. So do numbers such as 1,234 where nothing in the file tells a decimal
    comma from a mark for thousands, and whatever wants a number there says that it is none. `beside` is the
    rest of the file.
    """
    plain = _plain_types(frame)
    distinct = {column.name: _distinct(column) for column in frame if column.name not in plain}
    marks = {name: _decimal_mark(values) for name, values in distinct.items()}
    seen = set(marks.values()) - {None}
    if any(dtype == pl.Float64 and frame[name].count() for name, dtype in plain.items()):
        seen.add(".")
    if not seen and beside is not None:
        seen = {_decimal_mark(_distinct(column)) for column in beside.select(pl.col(pl.String))} - {None}
    usual = next(iter(seen)) if len(seen) == 1 else None
    columns = []
    for index, name in enumerate(frame.columns):
        if name in plain:
            columns.append(pl.nth(index).cast(plain[name]))
            continue
        written, mark = distinct[name], marks[name] or usual
        if not seen and separator == ";" and written.str.contains(",").any():
            mark = ","
        columns.append(_expression(pl.nth(index), written, mark))
    return frame.select(columns)


def _plain_types(frame: pl.DataFrame) -> dict[str, type[pl.DataType]]:
    """The columns that can be read only one way. Most are, and one pass over all cells finds them."""
    if frame.is_empty():
        return {}
    filled = [column.drop_nulls().alias("") for column in frame]
    cells, ends = pl.concat(filled), np.cumsum([0, *map(len, filled)])
    whole, decimal, doubtful = (
        np.diff(np.searchsorted(np.flatnonzero(cells.str.contains(pattern).to_numpy()), ends))
        for pattern in (f"^{_WHOLE}$", rf"^{_WHOLE}\.[0-9]+$", r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$")
    )
    plain = (whole + decimal == np.diff(ends)) & ((decimal == 0) | (decimal > doubtful))
    return {
        name: pl.Int64 if whole[index] and not decimal[index] else pl.Float64
        for index, name in enumerate(frame.columns)
        if plain[index]
    }


def _distinct(column: pl.Series) -> pl.Series:
    return without_blanks(column.unique()).drop_nulls()


def _decimal_mark(values: pl.Series) -> str | None:
    """The mark that a column's numbers can only be read with, unless the column is mostly words."""
    values = values.str.replace("−", "-")
    pointed, commaed = values.str.contains(_POINTED), values.str.contains(_COMMAED)
    if 2 * (pointed | commaed).sum() < len(values):
        return None
    only_pointed, only_commaed = (pointed & ~commaed).any(), (commaed & ~pointed).any()
    return None if only_pointed == only_commaed else "." if only_pointed else ","


def _expression(cells: pl.Expr, written: pl.Series, mark: str | None) -> pl.Expr:
    """Works on the distinct values, which are few in most columns, and maps the cells to them."""
    plain = written.str.replace("−", "-")
    if mark == ",":
        respelled = plain.str.replace_all(rf"\.|{_SPACED}", "").str.replace(",", ".")
        plain = respelled.zip_with(plain.str.contains(_COMMAED), plain)
    else:
        respelled = plain.str.replace_all(f",|{_SPACED}" if mark else _SPACED, "")
        plain = respelled.zip_with(plain.str.contains(_POINTED), plain)
    numbers = plain.cast(pl.Float64, strict=False)
    if 2 * numbers.count() < len(written):
        plain = written
    elif not numbers.has_nulls() and not plain.str.contains(_CODE).any():
        integers = plain.cast(pl.Int64, strict=False)
        plain = numbers if integers.has_nulls() or integers.is_empty() else integers
    if plain.is_empty():
        return cells.cast(pl.Float64, strict=False).fill_nan(None)
    return cells.replace_strict(written, plain, default=None, return_dtype=plain.dtype)
