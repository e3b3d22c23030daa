"""From a file's bytes to its named cells, whatever its format."""

import io
import re
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import webencodings

from tracker.base.files import JSON_START, read_unzipped
from tracker.errors import TrackerError
from tracker.tables import delimited, formulas
from tracker.tables.layout import Cells
from tracker.tables.records import read_records

MAX_BYTES = 2 << 30

_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)\b", re.IGNORECASE)


def read_cells(path: Path) -> Cells:
    """The cells of a file, whose format is told from its content."""
    data = read_unzipped(path, MAX_BYTES, f"the table is larger than {MAX_BYTES >> 30} GiB; split it")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from tracker.tables.workbooks import read_workbook

        return read_workbook(path, data, MAX_BYTES)
    if data.startswith(b"PAR1"):
        frame = _read_parquet(path, data)
        return Cells(frame, np.arange(1, frame.height + 1), "")
    text = _decode(path, data)
    if not text or text.isspace():
        raise TrackerError(f"{path}: the file is empty")
    if _MARKUP.match(text):
        raise TrackerError(f"{path}: this is a web page or XML, whatever its name; save the table as CSV")
    if JSON_START.match(text):
        return read_records(path, text)
    cells = delimited.split(path, text)
    return cells._replace(frame=formulas.unguarded(cells.frame)) if "\"'" in text else cells


def _decode(path: Path, data: bytes) -> str:
    """Text with line feeds, and with accents composed."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TrackerError(
            f"{path}:{line}: the text is not {error.encoding.upper()}; save the file as CSV UTF-8"
        ) from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\0", 0, 100) > 2:
        raise TrackerError(f"{path}: this is not text in UTF-8; save the table as CSV UTF-8")
    return unicodedata.normalize("NFC", text)


def _read_parquet(path: Path, data: bytes) -> pl.DataFrame:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise TrackerError(f"{path}: the Parquet file is damaged: {str(error).splitlines()[0]}") from None
    plain = []
    for column in frame:
        if column.dtype.is_float() or column.dtype.is_decimal():
            column = column.cast(pl.Float64).fill_nan(None)
        elif column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        plain.append(column)
    return pl.DataFrame(plain)
