"""Keeps text in a CSV file from being run by a spreadsheet, and gives it back as it was."""

import polars as pl

_FORMULA = r"(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
"""The beginnings of a cell that a spreadsheet would run. Some take the full-width signs too."""


def guarded(frame: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before any text, or column's name, that a spreadsheet would take for a formula."""
    return _replaced(frame, f"^{_FORMULA}", "'$1")


def unguarded(frame: pl.DataFrame) -> pl.DataFrame:
    """Takes those apostrophes away, unless two columns would then have one name."""
    try:
        return _replaced(frame, f"^'{_FORMULA}", "$1")
    except pl.exceptions.DuplicateError:
        return frame


def _replaced(frame: pl.DataFrame, pattern: str, new: str) -> pl.DataFrame:
    names = pl.Series(frame.columns, dtype=pl.String).str.replace(pattern, new)
    columns = (each.str.replace(pattern, new) if each.dtype == pl.String else each for each in frame)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
