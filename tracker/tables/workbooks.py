"""Reads the sheets of a workbook: .xlsx, .xlsb, .xls or .ods."""

import io
import re
import zipfile
import zlib
from datetime import datetime
from pathlib import Path

import fastexcel
import polars as pl

from tracker.errors import TrackerError
from tracker.tables.layout import Cells, arrange, join_parts, require_size

_SPAN = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_OPEN_DOCUMENT = b"mimetype"
"""The first member of its archive."""
_DAY_ZERO = r"^(?:1899-12-3[01]|1904-01-01) (\d\d:)"
"""A time of day is stored as one on the day from which the workbook counts."""


def read_workbook(path: Path, data: bytes, limit: int) -> Cells:
    """The table in the visible sheets. `limit` is the most bytes that they may unpack to."""
    if data.startswith(b"PK"):
        _check_archive(path, data, limit)
    sheets = {}
    try:
        book = fastexcel.read_excel(data)
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.width:
                numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
                sheets[name] = _as_text(sheet.to_polars(), numbers.to_polars())
                if _OPEN_DOCUMENT in data[:200]:
                    clocks = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="duration")
                    sheets[name] = _with_clocks(sheets[name], clocks.to_polars())
    except fastexcel.FastExcelError as error:
        raise TrackerError(
            f"{path}: this is no workbook, or it is damaged or has a password ({str(error).splitlines()[0]})"
        ) from None
    tables, errors = {}, {}
    for name, grid in sheets.items():
        if any(column.str.contains(r"\S").any() for column in grid):
            try:
                tables[name] = arrange(Path(f"{path}[{name}]") if len(sheets) > 1 else path, grid)
            except TrackerError as error:
                # A cover sheet or a summary need not be a table. It is named among those left out.
                tables[name], errors[name] = arrange(path, pl.DataFrame({"0": [name]})), error
    if not tables:
        raise TrackerError(f"{path}: the workbook is empty")
    if (largest := max(tables, key=lambda name: sheets[name].count().sum_horizontal().item())) in errors:
        raise errors[largest]
    whole = join_parts(path, tables, "sheet")
    return whole._replace(frame=pl.DataFrame(list(map(_without_midnights, whole.frame))))


def _check_archive(path: Path, data: bytes, limit: int) -> None:
    """The library holds a whole sheet in memory, empty cells included."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise TrackerError(f"{path}: this is a zip archive; unpack it, and name the table in it")
            if sum(member.file_size for member in members) > limit:
                raise TrackerError(f"{path}: the workbook unpacks to more than {limit >> 30} GiB; split it")
            for member in members:
                with archive.open(member) as file:
                    if span := _SPAN.search(file.read(4096)):
                        width = sum(26**at * (letter - 64) for at, letter in enumerate(span[1][::-1]))
                        require_size(path, int(span[2]), width)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise TrackerError(f"{path}: the workbook is damaged or cut short ({error})") from None


def _as_text(texts: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Cells as a CSV file would have them, but with all their digits."""
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        # The library rounds a number to nine decimals when it gives it as text.
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        text = number.cast(pl.String).zip_with(rounded, text).alias(text.name)
        text = text.str.replace(_DAY_ZERO, "$1")
        columns.append(_as_hours(text))
    return pl.DataFrame(columns)


def _with_clocks(texts: pl.DataFrame, durations: pl.DataFrame) -> pl.DataFrame:
    """The library gives an .ods file's times of day only as durations."""
    clocks = durations.select((pl.all() + datetime(2000, 1, 1)).dt.strftime("%H:%M:%S%.f"))
    return pl.DataFrame([text.fill_null(clock) for text, clock in zip(texts, clocks, strict=True)])


def _as_hours(text: pl.Series) -> pl.Series:
    """A duration of a day or more comes as a date in January 1900."""
    parts = text.str.extract_groups(r"^1900-01-(\d\d) (\d\d)(:.*)").struct.unnest()
    hours = (24 * pl.nth(0).cast(int) + pl.nth(1).cast(int)).cast(str) + pl.nth(2)
    return parts.select(hours).to_series().fill_null(text).alias(text.name)


def _without_midnights(text: pl.Series) -> pl.Series:
    """Dates alone, if none in the column has a time of day, since that may be in the next column."""
    clocks = text.str.extract(r"^\d{4}-\d\d-\d\d (\S+)$").drop_nulls()
    return text.str.strip_suffix(" 00:00:00") if len(clocks) and (clocks == "00:00:00").all() else text
