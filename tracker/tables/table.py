"""A table's columns, and which of them say when and of whom each row was measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.tables import names, numbers
from tracker.tables.entities import numbered
from tracker.tables.timing import Timing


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
    timing: Timing
    entity_column: str | None
    _written: dict[str, pl.Series]
    _times: NDArray[np.float64] | None = None
    _owners: pl.Series | None = None
    """These two stand in for the columns, where those no longer say it all."""
    _origins: Origins | None = None
    notes: tuple[str, ...] = ()
    """What a user should know of how the file was understood."""
    reshaped: bool = False
    """Whether the rows were put together from several of the file's."""
    ends: NDArray[np.float64] | None = None
    """If the rows are intervals, when each ends; NaN for one that is open."""
    zoneless: bool = False
    """Whether times with no offset were taken as UTC, since no zone was given."""
    options: dict[str, Any] = field(default_factory=dict)
    """What `settings` cannot tell from the columns."""
    _aliases: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    """Column → the unit that its numbers are in, where the file says."""
    _spelt: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    """For a column of a few cells with units, each number → its cell."""

    def find(self, name: str) -> str | None:
        """The column meant by a name, ignoring letter case, spaces, punctuation and its header's unit."""
        if found := names.find(self.path, self.frame.columns, name):
            return found
        short = names.find(self.path, list(self._aliases), name)
        return self._aliases[short] if short and self._aliases[short] in self.frame.columns else None

    def column(self, name: str) -> pl.Series:
        return self.frame[self.find(name) or names.require(self.path, self.frame.columns, name)]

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
            ends=None if self.ends is None else self.ends[rows],
            _owners=None if self._owners is None else self._owners.filter(rows),
            _origins=self._origins and self._origins.of(rows),
        )

    def with_columns(self, columns: list[pl.Series]) -> "DataTable":
        """With these in place of any of their names."""
        written = {name: own for name, own in self._written.items() if all(name != it.name for it in columns)}
        return replace(self, frame=self.frame.with_columns(columns), _written=written)

    def with_entity(self, written: pl.Series) -> "DataTable":
        """With this column, as the file has it, for the entities."""
        return replace(self.with_columns([_ids(written)]), entity_column=written.name)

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
            units={name: self.units[own] for name, own in sources.items() if own in self.units},
            _spelt={name: self._spelt[own] for name, own in sources.items() if own in self._spelt},
        )

    def renamed(self, new: Mapping[str, str]) -> "DataTable":
        """With other names for these columns, which are still found by the old ones."""
        new = {old: name for old, name in new.items() if old != name}

        def rekeyed(mapping: Mapping[str, Any]) -> dict[str, Any]:
            return {new.get(name, name): value for name, value in mapping.items()}

        return replace(
            self,
            frame=self.frame.rename(new),
            _written={name: column.alias(name) for name, column in rekeyed(self._written).items()},
            _aliases={short: new.get(name, name) for short, name in self._aliases.items()} | new,
            _origins=self._origins and self._origins._replace(cells=rekeyed(self._origins.cells)),
            units=rekeyed(self.units),
            _spelt=rekeyed(self._spelt),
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

    def time_error(self, row: int, cause: str) -> TrackerError:
        """`error` for a row's time."""
        return self.error(row, f"{self.time_column}: {cause}")

    @property
    def time_column(self) -> str | None:
        """The column of times, or the first of those that give them together."""
        return next(iter(self.timing.columns), None)

    @property
    def time_columns(self) -> list[str]:
        """All the columns that the times come from, with those of an interval's end."""
        return self.timing.all_columns

    @property
    def role_columns(self) -> list[str]:
        """The columns that say when and of whom, and so hold no readings."""
        return [*self.time_columns, *filter(None, [self.entity_column])]

    @property
    def settings(self) -> dict[str, Any]:
        """The keys of a model's `table` by which such a file is read as this one was."""
        time = list(self.timing.columns) if len(self.timing.columns) > 1 else self.time_column
        found = {"time": time, "entity": self.entity_column, **self.options}
        return {key: value for key, value in found.items() if value is not None}

    @cached_property
    def times(self) -> NDArray[np.float64] | None:
        """Each row's time in seconds. A column that holds something else raises only when this is read."""
        if self.time_column is None or self._times is not None:
            return self._times
        series = numbered([] if self.owners is None else [self.owners], self.frame.height)
        stamps = self.timing.stamps(self.frame, self.time_error)
        return self.timing.times(self.frame, self.time_error, series, stamps).starts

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


def make_table(
    path: Path,
    written: pl.DataFrame,
    lines: NDArray[np.int64],
    separator: str,
    timing: Timing,
    entity: str | None,
) -> DataTable:
    """A table from cells that are already split, and whose times and entities are in these columns."""
    if written.is_empty():
        raise TrackerError(f"{path}: the table has no rows")

    text = written.select(pl.col(pl.String))
    frame = written.with_columns(numbers.convert(text, separator)) if text.width else written
    # A clock such as 18.30 is no number.
    frame = frame.with_columns(written[name] for name in timing.columns[1:] if frame[name].dtype.is_float())
    if entity:
        frame = frame.with_columns(_ids(written[entity]))
    words = {
        column.name: column.fill_null(written[column.name].cast(pl.String))
        for column in frame
        if column.dtype == pl.String
    }
    words |= {column.name: column for column in text if not frame[column.name].count()}
    return DataTable(path, frame, lines, timing, entity, words)


def _ids(column: pl.Series) -> pl.Series:
    ids = column.cast(pl.String)
    return ids.str.strip_suffix(".0") if column.dtype.is_float() else ids
