"""A table's columns, and which of them say when and of whom each row was measured."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.tables import dates, names, numbers
from tracker.tables.cells import read_cells

_TIMES = ("ts", "timestamp", "datetime", "time", "date", "lastchanged", "lastupdated", "createdat")
_ENTITIES = ("entity", "patient", "subject", "recording", "device", "robot", "bed")


class Origins(NamedTuple):
    """Where the rows of a table of several files were read."""

    paths: tuple[Path, ...]
    files: NDArray[np.intp]
    """Each row's position in `paths`."""
    cells: Mapping[str, NDArray[np.int64]]
    """Column → each cell's file and line, as (rows, 2), if rows were pieced together."""

    def of(self, rows: NDArray[np.bool_]) -> "Origins":
        return Origins(self.paths, self.files[rows], {name: own[rows] for name, own in self.cells.items()})


@dataclass(frozen=True, eq=False)
class DataTable:
    """The rows of a file, as `read_table` gives them, with their times and entities."""

    path: Path
    """For several files, only words to name them by, as in `a.csv and 2 more`."""
    frame: pl.DataFrame
    """Columns of numbers as integers or floats, the rest as text; null where a value is missing."""
    lines: NDArray[np.int64]
    """The line of the file on which each row starts; in Parquet, the row's number."""
    time_column: str | None
    entity_column: str | None
    _written: dict[str, pl.Series]
    _time_unit: float | None
    _day_first: bool | None
    _times: NDArray[np.float64] | None = None
    _owners: pl.Series | None = None
    """These two stand in for the columns, where those no longer say it all."""
    _origins: Origins | None = None
    notes: tuple[str, ...] = ()
    """What a user should know of how the file was understood."""
    reshaped: bool = False
    """Whether the rows were put together from several of the file's."""

    def find(self, name: str) -> str | None:
        """The column meant by a name, ignoring letter case, spaces and punctuation."""
        return names.find(self.path, self.frame.columns, name)

    def column(self, name: str) -> pl.Series:
        return self.frame[names.require(self.path, self.frame.columns, name)]

    def written(self, name: str) -> pl.Series:
        """Like `column`, but text keeps words such as `none` and `unknown`, which may name states."""
        column = self.column(name)
        return self._written.get(column.name, column)

    def filter(self, rows: NDArray[np.bool_]) -> "DataTable":
        """The rows that are true here. Their times are read as in the whole table."""
        written = {name: column.filter(rows) for name, column in self._written.items()}
        return replace(
            self,
            frame=self.frame.filter(rows),
            lines=self.lines[rows],
            _written=written,
            _times=None if self.times is None else self.times[rows],
            _owners=None if self._owners is None else self._owners.filter(rows),
            _origins=self._origins and self._origins.of(rows),
        )

    def with_columns(self, columns: list[pl.Series]) -> "DataTable":
        """With these in place of any of their names."""
        written = {name: own for name, own in self._written.items() if all(name != it.name for it in columns)}
        return replace(self, frame=self.frame.with_columns(columns), _written=written)

    def with_names(self, columns: Mapping[str, str]) -> "DataTable":
        """With each of these columns, where it exists, under its key in place of its own name."""
        found = {name: own for name, column in columns.items() if (own := self.find(column))}
        if not found:
            return self
        # A column that already answers to such a name is not the one that was asked for.
        gone = {*found.values(), *filter(None, map(self.find, found))} - {*self.role_columns}
        sources = {name: name for name in self.frame.columns if name not in gone} | found
        return replace(
            self,
            frame=pl.DataFrame(self.frame[own].alias(name) for name, own in sources.items()),
            _written={name: self._written[own] for name, own in sources.items() if own in self._written},
        )

    def with_records(self, inputs: Mapping[str, Any]) -> tuple["DataTable", set[str]]:
        """With a column for each `Input` whose parts stand in columns of their own; and those columns.

        Its parser's `columns` gives the parts: each is in `INPUT.PART`, or under a plain name that no earlier
        input has taken. A row has a reading where it has the first part, and any other. Beside a first part
        with a plain name, the parser's `companions` are the same sensor's, and so are no labels either.
        """
        table, used = self, set[str]()
        for name, source in inputs.items():
            wanted, parts = getattr(source.parse, "columns", {}), {}
            for part, plain in wanted.items():
                if found := [
                    it for it in map(self.find, (f"{name}.{part}", *plain)) if it and it not in used
                ]:
                    parts[part] = found[0]
            if len(parts) > 1 and (key := next(iter(wanted))) in parts and not self.find(name):
                first, *others = (pl.col(column).is_not_null() for column in parts.values())
                record = pl.struct(pl.col(column).alias(part) for part, column in parts.items())
                reading = pl.when(first & pl.any_horizontal(others)).then(record).alias(name)
                table = table.with_columns([self.frame.select(reading).to_series()])
                used.update(parts.values())
                if not self.find(f"{name}.{key}"):
                    used.update(filter(None, map(self.find, getattr(source.parse, "companions", ()))))
        # A bare `id` that repeats was taken for the entity, but it is the landmark's.
        return replace(table, entity_column=None) if self.entity_column in used else table, used

    def error(self, row: int, cause: str, column: str = "") -> TrackerError:
        """An error that gives the file and line of the row with this index, or of its cell in a column."""
        if (origins := self._origins) is None:
            return TrackerError(f"{self.path}:{self.lines[row]}: {cause}")
        cells = origins.cells.get(column)
        file, line = (origins.files[row], self.lines[row]) if cells is None else cells[row]
        return TrackerError(f"{origins.paths[file]}:{line}: {cause}")

    @property
    def time_columns(self) -> list[str]:
        """The columns that the times come from: none, one, or a date and a time of day."""
        date, clock = self.find("date"), self.find("time")
        if date and clock and self.time_column in (date, clock):
            clocks = self.frame[clock].cast(pl.String)
            if clocks.str.contains(r"^\d\d?(:\d\d|\.\d\d\.\d\d)").all():
                return [date, clock]
        return [self.time_column] if self.time_column else []

    @property
    def role_columns(self) -> list[str]:
        """The columns that say when and of whom, and so hold no readings."""
        return [*self.time_columns, *filter(None, [self.entity_column])]

    @cached_property
    def times(self) -> NDArray[np.float64] | None:
        """Each row's time in seconds. A column that holds something else raises only when this is read."""
        if (name := self.time_column) is None or self._times is not None:
            return self._times
        column, *clock = (self.frame[part] for part in self.time_columns)
        if clock:
            column = column.cast(pl.String) + " " + clock[0].cast(pl.String)
        return dates.seconds(
            column, lambda row, cause: self.error(row, f"{name}: {cause}"), self._time_unit, self._day_first
        )

    @cached_property
    def entities(self) -> list[str] | None:
        """Each row's entity, as written."""
        return None if self.owners is None else self.owners.to_list()

    @property
    def owners(self) -> pl.Series | None:
        """`entities` as a column."""
        if self._owners is not None or self.entity_column is None:
            return self._owners
        column = self.frame[self.entity_column]
        if column.has_nulls():
            raise self.error(column.is_null().arg_true()[0], f"{column.name}: the entity is missing")
        return column


def column_names(inputs: Mapping[str, Any]) -> list[str]:
    """For an error: what the column of each `Input` is called, or those of its parts."""
    parts = {name: list(getattr(source.parse, "columns", ()))[:2] for name, source in inputs.items()}
    return [" with ".join(f"{name}.{part}" for part in own) or name for name, own in parts.items()]


def read_table(
    path: Path | str,
    *,
    time: str | None = None,
    entity: str | None = None,
    time_unit: float | None = None,
    day_first: bool | None = None,
) -> DataTable:
    """Reads a table, telling its format from its content. Unnamed columns are `column_1` and so on.

    `time` and `entity` name those columns, which are otherwise looked for under their usual names.
    `time_unit` is the seconds in one unit of a numeric time, and `day_first` settles 01/02/2026.
    """
    path = Path(path)
    written, lines, separator = read_cells(path)
    return make_table(path, written, lines, separator, time, entity, time_unit, day_first)


def make_table(
    path: Path,
    written: pl.DataFrame,
    lines: NDArray[np.int64],
    separator: str,
    time: str | None,
    entity: str | None,
    time_unit: float | None,
    day_first: bool | None,
) -> DataTable:
    """A table from cells that are already split, with the options of `read_table`."""
    if written.is_empty():
        raise TrackerError(f"{path}: the table has no rows")

    text = written.select(pl.col(pl.String))
    frame = written.with_columns(numbers.convert(text, separator)) if text.width else written
    entity = names.require(path, frame.columns, entity, "entity") if entity else _usual_entity(path, frame)
    if entity:
        ids = written[entity].cast(pl.String)
        frame = frame.with_columns(ids.str.strip_suffix(".0") if written[entity].dtype.is_float() else ids)
    time = names.require(path, frame.columns, time, "time") if time else _usual_time(path, frame, entity)
    words = {
        column.name: column.fill_null(written[column.name].cast(pl.String))
        for column in frame
        if column.dtype == pl.String
    }
    words |= {column.name: column for column in text if not frame[column.name].count()}
    return DataTable(path, frame, lines, time, entity, words, time_unit, day_first)


def _usual_entity(path: Path, frame: pl.DataFrame) -> str | None:
    named = names.first(path, frame.columns, (name + end for name in _ENTITIES for end in ("", "id")))
    # A bare id that never repeats numbers the rows.
    bare = names.find(path, frame.columns, "id")
    return named or (bare if bare and frame[bare].drop_nulls().is_duplicated().any() else None)


def _usual_time(path: Path, frame: pl.DataFrame, entity: str | None) -> str | None:
    if named := names.first(path, frame.columns, _TIMES):
        return named
    for column in frame:
        if re.fullmatch(r"(time|timestamp|date|datetime|elapsed)[\W_]+([a-z]+)\W*", column.name.casefold()):
            if dates.unit_of(column.name) or "utc" in column.name.casefold():
                return column.name
        elif len(column.name) > 1 and column.name.casefold() in dates.UNITS and column.dtype.is_numeric():
            # An hour or a day is the row's time only if it counts upwards, unlike the hour of the day.
            change = pl.col(column.name).diff()
            steps = frame.select(change.over(entity) if entity else change).to_series()
            if (steps >= 0).all() and (steps > 0).any():
                return column.name
    return None
