"""Reads each row's time from the columns that hold it: one, a date and a clock, or a date's parts."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from tracker.base.times import DAY
from tracker.errors import TrackerError, excerpt
from tracker.numerics.types import Floats, Indices
from tracker.tables import dates, zones
from tracker.tables.dates import Fault, Stamps

_TIME_OF_DAY = r"\d\d?(?:[:.h]\d\d){1,2}(?:\s*[aApP]\.?[mM]\.?)?"
RANGE = rf"^(.*?)({_TIME_OF_DAY})\s*(?:[-–]|to|bis)\s*({_TIME_OF_DAY})$"
"""An interval in one cell, as `00:00 - 00:30`, with any date before it."""
_SPAN = r"^(.{8,}?)\s+(?:[-–]|to|bis)\s+(.*\d[-/.]\d+[-/.]\d.*)$"
_SAMPLE = 200


class Times(NamedTuple):
    """When each row was measured, in seconds."""

    starts: Floats
    ends: Floats | None
    """For rows of intervals. NaN where one is still open."""
    notes: list[tuple[int, str]]
    """What was assumed, each with a row that shows it."""
    zoneless: bool
    """Whether any were taken as UTC for want of an offset or a zone."""


@dataclass(frozen=True)
class Timing:
    """Where a table's times are, and the options with which to read them."""

    columns: tuple[str, ...] = ()
    end: tuple[str, ...] = ()
    """Likewise for the end of each row's interval, if that has a column of its own."""
    unit: float | None = None
    day_first: bool | None = None
    zone: tzinfo | None = None
    doubt: str | None = None
    """Why there are no `columns`, where several would do."""

    def stamps(self, frame: pl.DataFrame, fault: Fault) -> Stamps:
        """The start of each row, as the table's own clock showed it."""
        start = _halves(frame[self.columns[-1]])[0]
        cells = _joined([*(frame[name] for name in self.columns[:-1]), start])
        return dates.stamps(cells, fault, self.unit, self.day_first, self.zone)

    def times(self, frame: pl.DataFrame, fault: Fault, series: Indices, stamps: Stamps) -> Times:
        """Applies the zone to `stamps`. `series` numbers the rows of each entity or sensor."""
        zone = next(filter(None, map(zones.named_zone, self.columns)), self.zone)
        starts, notes = stamps.seconds, [(0, stamps.note)] if stamps.note else []
        rows = np.flatnonzero(stamps.local)
        if zone and len(rows):
            found, starts = zones.localise(starts[rows], zone, series[rows]), starts.copy()
            starts[rows] = found.seconds
            if found.skipped.any():
                row = int(rows[found.skipped.argmax()])
                written = " ".join(str(frame[name][row]) for name in self.columns)
                cause = f"there was no {excerpt(written)} in {zone}, where the clocks went forward"
                raise fault(row, f"{cause}; is that the zone of this table's clock?")
            if found.guessed.any():
                cause = f"this time came twice in {zone}, and the rows' order does not say which is meant"
                notes.append((int(rows[found.guessed.argmax()]), f"{cause}; the first is taken"))
        elif len(rows) and (back := zones.repeated_hour(starts[rows], series[rows])) is not None:
            cause = "an hour comes twice here, as when summer time ends, and its rows will be mixed"
            notes.append((int(rows[back]), f"{cause}; set `table.zone` in the model, or --zone"))
        return Times(starts, self._ends(frame, zone, starts, stamps), notes, not zone and len(rows) > 0)

    def _ends(
        self, frame: pl.DataFrame, zone: tzinfo | None, starts: Floats, stamps: Stamps
    ) -> Floats | None:
        """None unless they can be read, and follow their starts. Nothing else depends on them."""
        *day, last = (frame[name] for name in self.end or self.columns)
        if (end := last if self.end else _halves(last)[1]) is None:
            return None
        cells = _joined([*day, end])
        if not (known := cells.is_not_null().to_numpy()).any():
            return None
        try:
            alone = replace(self, columns=(cells.name,))
            own = alone.stamps(cells.drop_nulls().to_frame(), lambda row, cause: TrackerError(cause))
        except TrackerError:
            return None
        ends, begun = own.seconds, starts[known]
        if day or not self.end:  # A clock that shares its start's date may have passed midnight.
            ends = ends + DAY * (ends < stamps.seconds[known] - DAY / 24)
        if zone and own.local.all():
            first, second = zones.both_passes(ends, zone)
            ends = np.where(first > begun, first, np.maximum(first, second))
        whole = np.full(len(starts), np.nan)
        whole[known] = np.where(ends >= begun, ends, np.nan)
        return whole if (ends >= begun).mean() > 0.9 else None


def clock_text(column: pl.Series) -> pl.Series:
    """A column of times of day as `9:15` and the like, from `0915`, `91500`, `9` or a fraction of a day."""
    text = column.cast(pl.String).str.replace(r"^(1899|1900|1970)-\d\d-\d\d[T ]", "")
    sample = text.drop_nulls().head(_SAMPLE)
    if sample.str.contains(r"^0[.,]\d{3,}$").any():
        seconds = (text.str.replace(",", ".").cast(pl.Float64, strict=False) * DAY).round().cast(pl.Int64)
        return _spelt(seconds // 3600, seconds // 60 % 60, seconds % 60).fill_null(text)
    numbers = text.cast(pl.Int64, strict=False)
    if 2 * numbers.count() <= text.count():
        return text
    width = text.filter(numbers.is_not_null()).str.len_bytes().to_numpy().max()
    packed = numbers * (10_000 if width <= 2 else 100 if width <= 4 else 1)
    return _spelt(packed // 10_000, packed // 100 % 100, packed % 100).fill_null(text)


def _spelt(*parts: pl.Series) -> pl.Series:
    two = (pl.lit(part).cast(pl.String).str.zfill(2) for part in parts)
    return pl.select(pl.concat_str(two, separator=":")).to_series()


def _halves(column: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The start and end of each cell's interval; or else the column itself, and None."""
    if column.dtype != pl.String or (sample := column.drop_nulls().head(_SAMPLE)).is_empty():
        return column, None
    if sample.str.contains(_SPAN).all():
        return column.str.replace(_SPAN, "${1}"), column.str.extract(_SPAN, 2)
    # In `09:15-05:00` the second half is an offset, which does not move with the first.
    if sample.str.contains(RANGE).all() and (
        sample.str.contains(r"\s(?:[-–]|to|bis)\s").all()
        or sample.str.extract(RANGE, 1).eq("").all() & (sample.str.extract(RANGE, 2).n_unique() == 1)
        or (
            sample.str.extract(RANGE, 3).n_unique() >= max(2, sample.str.extract(RANGE, 2).n_unique())
            and not sample.str.contains(r"\dT\d|:\d\d:\d\d-\d\d:\d\d$").any()
        )
    ):
        return column.str.replace(RANGE, "${1}${2}"), column.str.replace(RANGE, "${1}${3}")
    return column, None


def _joined(columns: list[pl.Series]) -> pl.Series:
    """One column of times, from a date and a clock, or a year, a month and so on down to the second."""
    first, *rest = columns
    if not rest:
        return first
    date = first.cast(pl.String)
    if len(rest) > 1 or date.str.contains(r"^\d{4}$").all():
        month, day = (*(part.cast(pl.String) for part in rest[:2]), "1")[:2]
        date = date.str.replace(r"^([0-5]\d)$", "20${1}").str.replace(r"^(\d\d)$", "19${1}")
        date, rest = date + "-" + month + "-" + day, rest[2:]
    elif first.dtype.is_numeric() and first.is_between(30_000, 60_000).all():
        date = (first.cast(pl.Int32) - dates.SPREADSHEET_EPOCH).cast(pl.Date).cast(pl.String)
    else:
        date = date.str.replace(r"[T ]00:00(:00(\.0+)?)?Z?$", "")
    if rest:
        date = date + " " + (clock_text(rest[0]) if len(rest) == 1 else _spelt(*rest))
    return date.alias(first.name)
