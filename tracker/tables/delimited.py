"""Splits text into cells: finds the separator, and reads the rows."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from tracker.errors import TrackerError
from tracker.tables import spaced
from tracker.tables.header import SAMPLE_ROWS, CellKind, TableHeader, TextRow, find_header
from tracker.tables.layout import Cells, Lines, name_cells, require_size, trimmed

SEPARATORS = "\t;|,"
"""In order of preference: commas come last, since they also occur in numbers and prose."""

_SAMPLE_CHARACTERS = 120_000  # Below the csv module's limit on a field.
_HINT = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE)
"""Excel's way to name the separator, on the first line."""


def split(path: Path, text: str) -> Cells:
    """The cells of a text that is not blank, and whose lines end in a line feed."""
    separators = SEPARATORS
    if hint := _HINT.match(text):
        separators, text = hint[1], text[hint.end() - 1 :]
    sample = text[:_SAMPLE_CHARACTERS]
    if len(sample) < len(text) and sample.strip().count("\n") > 1:
        sample = sample[: sample.rindex("\n")]
    present = [each for each in separators if each in sample] or separators[:1]
    samples = {each: rows for each in present if (rows := _sample(sample, each))}
    if not samples:
        raise TrackerError(f"{path}: the table has no rows")
    likely = [each for each, rows in samples.items() if _regularity(rows[len(rows) // 2 :])[0] >= 0.5]
    headers = {each: find_header(samples[each]) for each in likely or samples}
    separator = max(headers, key=lambda each: _merit(headers[each], samples[each]))
    header = headers[separator]
    if not hint and not (likely and header.complete and len(header.names) > 1):
        found = spaced.find_spacing(sample)
        rival = len(header.form.valued) if likely and len(header.form.kinds) > 1 else 0
        if found and len(found.header.form.valued) + found.header.complete > rival:
            return spaced.split(path, text, found)
    body = "".join(text.split("\n", header.skipped)[header.skipped :])
    frame, lines = _read_rows(path, body, separator, len(header.names), header.skipped)
    return name_cells(path, trimmed(frame), lines + header.skipped, header, separator)


def _rows(text: str, separator: str, limit: int | None = None) -> list[TextRow]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in islice(reader, limit):
        rows.append(TextRow(line, reader.line_num, [cell.strip() for cell in cells]))
        line = reader.line_num + 1
    return rows


def _sample(text: str, separator: str) -> list[TextRow]:
    return [row for row in _rows(text, separator, SAMPLE_ROWS) if row.filled]


def _regularity(rows: list[TextRow]) -> tuple[float, float]:
    """The share of rows that a separator splits, and the share with the commonest number of cells."""
    rows = [row for row in rows if not row.is_comment] or rows
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.total() / len(rows), max(widths.values(), default=0) / len(rows)


def _merit(header: TableHeader, rows: list[TextRow]) -> tuple[bool, bool, int, tuple[float, float]]:
    """The right separator splits the header as it does the rows, and leaves their values whole."""
    pairs = (pair for row in rows[-20:] for pair in zip(row.cells, row.kinds, strict=True))
    whole = sum(len(cell) for cell, kind in pairs if kind > CellKind.WORD and not set(cell) & set("\t;|"))
    regularity = _regularity(rows)
    return header.complete and len(header.names) > 1, min(regularity) == 1, whole, regularity


def _read_rows(path: Path, body: str, separator: str, width: int, skipped: int) -> tuple[pl.DataFrame, Lines]:
    if (frame := _read_regular(body, separator, width)) is not None:
        return frame, np.arange(1, frame.height + 1)
    try:
        rows = _rows(body, separator)
    except csv.Error as error:
        raise TrackerError(f"{path}: {error}; is a quotation mark left open?") from None
    _check_quotes(path, body, separator, rows, skipped)
    width = max([width, *(row.extent for row in rows if len(row.cells) > width)])
    require_size(path, len(rows), width)
    padded = [(row.cells + [""] * width)[:width] for row in rows]
    frame = pl.DataFrame(padded, schema=_schema(width), orient="row")
    return frame, np.array([row.first_line for row in rows], dtype=np.int64)


def _schema(width: int) -> dict[str, type[pl.String]]:
    return {str(index): pl.String for index in range(width)}


def _read_regular(body: str, separator: str, width: int) -> pl.DataFrame | None:
    """The fast way, which serves when each line is one row and quotation marks are in their places."""
    if f'{separator} "' in body or not separator.isascii():
        return None
    try:
        frame = pl.read_csv(body.encode(), has_header=False, separator=separator, schema=_schema(width))
    except pl.exceptions.PolarsError:
        return None
    return frame if frame.height == body.count("\n") + (not body.endswith("\n")) else None


def _check_quotes(path: Path, body: str, separator: str, rows: list[TextRow], skipped: int) -> None:
    lines = body.split("\n")
    for row in rows:
        if row.last_line > row.first_line or row is rows[-1]:
            source = "\n".join(lines[row.first_line - 1 : row.last_line])
            if source.count('"') % 2 and any("\n" in cell for cell in _raw_cells(source + "\n", separator)):
                place = f"{path}:{row.first_line + skipped}"
                raise TrackerError(f"{place}: a quotation mark is opened here and never closed")


def _raw_cells(source: str, separator: str) -> list[str]:
    return next(csv.reader(io.StringIO(source), delimiter=separator, skipinitialspace=True), [])
