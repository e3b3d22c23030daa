"""From a file's bytes to its named cells, whatever its format."""

import io
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl

from tracker.base.files import read_unzipped
from tracker.errors import TrackerError
from tracker.tables import formulas, layout
from tracker.tables.layout import Cells

MAX_BYTES = 2 << 30


def read_cells(path: Path) -> Cells:
    """The cells of a file, whose format is told from its content."""
    data = read_unzipped(path, MAX_BYTES, f"the table is larger than {MAX_BYTES >> 30} GiB; split it")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise TrackerError(f"{path}: this is a workbook or a zip archive; save the table as CSV")
    if data.startswith(b"PAR1"):
        written = _read_parquet(path, data)
        lines, separator = np.arange(1, written.height + 1), ""
    else:
        written, lines, separator = layout.split(path, _decode(path, data))
        written = formulas.unguarded(written) if b"\"'" in data else written
    return Cells(written, lines, separator)


def _decode(path: Path, data: bytes) -> str:
    try:
        return unicodedata.normalize("NFC", io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TrackerError(f"{path}:{line}: the text is not UTF-8; save the file as CSV UTF-8") from None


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
