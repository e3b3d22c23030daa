"""Splits delimited text into named columns of text: finds the separator, the header and the rows."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.tables.numbers import is_blank

SEPARATORS = "\t;|,"
"""In order of preference: commas come last, since they also occur in numbers and prose."""

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 120_000  # Below the csv module's limit on a field.
_VALUE = re.compile(r"[-+]?[.,]?\d[\d\s.,:/+\-TZeE]*")


class Cells(NamedTuple):
    """Delimited text as split, with the line on which each row starts."""

    frame: pl.DataFrame
    """Trimmed text, with null for an empty cell."""
    lines: NDArray[np.int64]
    separator: str


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_values(self) -> bool:
        return any(map(_VALUE.fullmatch, self.cells))


def split(path: Path, text: str) -> Cells:
    """The cells of a text whose lines end in a line feed."""
    sample = text[:_SAMPLE_CHARACTERS]
    separator = max(SEPARATORS, key=lambda candidate: _regularity(_sample(sample, candidate)))
    rows = _sample(sample, separator)
    if not rows:
        raise TrackerError(f"{path}: the file is empty")
    first, *below = rows[_find_start(rows) :]
    if _is_header(first, below):
        names, skipped = first.cells, first.last_line
        if _has_row_names(first, below):
            names = ["", *names]
        if below and _holds_units(below[0], below[1:]):
            skipped = below[0].last_line
    else:
        names, skipped = [""] * len(first.cells), first.first_line - 1
    body = "".join(text.split("\n", skipped)[skipped:])
    frame, lines = _read_rows(path, body, separator, len(names), skipped)

    # Files that were joined end to end repeat their header.
    is_header = pl.all_horizontal(pl.nth(i).eq_missing(name or None) for i, name in enumerate(names))
    keep = frame.select(~(pl.all_horizontal(pl.all().is_null()) | is_header)).to_series()
    columns: dict[str, pl.Series] = {}
    for index, (name, column) in enumerate(zip(names, frame.filter(keep), strict=True)):
        if name in columns:
            raise TrackerError(f"{path}:{first.first_line}: two columns are named {name!r}; rename one")
        numbers_rows = index == 0 and column.cast(pl.Int64, strict=False).is_not_null().all()
        if name or not any(names) or (column.count() and not (numbers_rows and column.is_unique().all())):
            columns[name or f"column_{index + 1}"] = column
    return Cells(pl.DataFrame(columns), lines[keep.to_numpy()], separator)


def _rows(text: str, separator: str, limit: int | None = None) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in islice(reader, limit):
        rows.append(_Row(line, reader.line_num, [cell.strip() for cell in cells]))
        line = reader.line_num + 1
    return rows


def _sample(text: str, separator: str) -> list[_Row]:
    return [row for row in _rows(text, separator, _SAMPLE_ROWS) if row.filled]


def _regularity(rows: list[_Row]) -> tuple[float, float]:
    """The share of rows that a separator splits, and the share with the commonest number of cells."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count = len(rows) or 1
    return widths.total() / count, max(widths.values(), default=0) / count


def _find_start(rows: list[_Row]) -> int:
    """Where the table starts, below any titles and comments."""
    typical = median(row.filled for row in rows)
    fullest = 0
    for index, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != len(rows[-1].cells)
        if is_comment:
            continue
        if row.filled >= max(typical, fullest + 1) and not row.has_values and row.filled > min(fullest, 1):
            if row.filled > 1 or all(other.filled == 1 for other in rows):
                return index
        elif row.filled >= max(typical, 2):
            break
        fullest = max(fullest, row.filled)
    # A header may lack a name for the row ids, or hold numbers, or be absent.
    least = max(typical - 1, min(typical, 2))
    return next(index for index, row in enumerate(rows) if row.filled >= least)


def _is_header(first: _Row, below: list[_Row]) -> bool:
    """A row with numbers in it is a header only if it has a word above a column of numbers."""
    return not first.has_values or _words_above_numbers(first, below) > 0


def _holds_units(row: _Row, below: list[_Row]) -> bool:
    """Whether the row under the header is such as `,bpm,°C`, and not a reading such as `bed-1,Low`."""
    return not row.has_values and _words_above_numbers(row, below) > (1 if row.cells[0] else 0)


def _words_above_numbers(row: _Row, below: list[_Row]) -> int:
    count = 0
    for index, cell in enumerate(row.cells):
        if cell and not is_blank(cell) and not _VALUE.fullmatch(cell):
            under = [text for other in below for text in other.cells[index : index + 1] if not is_blank(text)]
            count += bool(under) and all(map(_VALUE.fullmatch, under))
    return count


def _has_row_names(header: _Row, below: list[_Row]) -> bool:
    """R starts each row with a unique name, for which the header has no cell."""
    return (
        bool(below)
        and all(len(row.cells) == len(header.cells) + 1 for row in below[:-1] or below)
        and any(row.cells[-1] for row in below) == bool(header.cells[-1])
        and len({row.cells[0] for row in below}) == len(below)
    )


def _read_rows(
    path: Path, body: str, separator: str, width: int, skipped: int
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    schema = {str(index): pl.String for index in range(width)}
    frame = _read_regular(body, separator, schema)
    if frame is not None:
        lines = np.arange(1, frame.height + 1)
    else:
        try:
            rows = _rows(body, separator)
        except csv.Error as error:
            raise TrackerError(f"{path}: {error}; is a quotation mark left open?") from None
        _check_rows(path, body, separator, rows, width, skipped)
        padded = [(row.cells + [""] * width)[:width] for row in rows]
        frame = pl.DataFrame(padded, schema=schema, orient="row")
        lines = np.array([row.first_line for row in rows], dtype=np.int64)
    trimmed = pl.all().str.strip_chars()
    return frame.select(pl.when(trimmed != "").then(trimmed)), lines + skipped


def _read_regular(body: str, separator: str, schema: dict[str, type[pl.String]]) -> pl.DataFrame | None:
    """The fast way, which serves when each line is one row and quotation marks are in their places."""
    if f'{separator} "' in body:
        return None
    try:
        frame = pl.read_csv(body.encode(), has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    return frame if frame.height == body.count("\n") + (not body.endswith("\n")) else None


def _check_rows(path: Path, body: str, separator: str, rows: list[_Row], width: int, skipped: int) -> None:
    lines = body.split("\n")
    for row in rows:
        place = f"{path}:{row.first_line + skipped}"
        if row.last_line > row.first_line or row is rows[-1]:
            source = "\n".join(lines[row.first_line - 1 : row.last_line])
            if source.count('"') % 2 and any("\n" in cell for cell in _raw_cells(source + "\n", separator)):
                raise TrackerError(f"{place}: a quotation mark is opened here and never closed")
        if any(row.cells[width:]):
            raise TrackerError(
                f"{place}: this row has {len(row.cells)} cells, but the table has {width} columns; "
                f"put quotation marks around a cell that holds {separator!r}"
            )


def _raw_cells(source: str, separator: str) -> list[str]:
    return next(csv.reader(io.StringIO(source), delimiter=separator, skipinitialspace=True), [])
