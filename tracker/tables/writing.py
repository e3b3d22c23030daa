"""Writes a table piece by piece, as CSV or Parquet. It appears whole, or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tracker.base.files import file_errors
from tracker.errors import TrackerError
from tracker.tables.formulas import guarded


@contextmanager
def create_table(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Gives a function that appends rows, all with the same columns. Only its owner can read the file."""
    if (kind := path.suffix.lower()) not in (".csv", ".parquet"):
        raise TrackerError(f"{path}: a table's name must end in .csv or .parquet")
    if path.exists() and not path.is_file():
        raise TrackerError(f"{path}: a table can only be written to a plain file")
    target, parts = path.resolve(), list[Path]()
    with file_errors(path), TemporaryDirectory(prefix=".tracker-", dir=target.parent) as folder:
        whole = Path(folder, "whole")
        whole.touch(0o600)

        def append_text(frame: pl.DataFrame) -> None:
            with whole.open("ab") as file:
                text = guarded(frame).write_csv(include_header=not file.tell(), quote_style="non_numeric")
                file.write(text.encode())

        def append_part(frame: pl.DataFrame) -> None:
            parts.append(Path(folder, str(len(parts))))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)

        yield append_text if kind == ".csv" else append_part
        with whole.open("r+b") as file:
            if parts:
                pl.scan_parquet(parts, glob=False).sink_parquet(file)
            file.flush()
            os.fsync(file.fileno())
        whole.replace(target)
