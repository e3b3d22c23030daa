"""Reads each row's time from the columns that hold it: one, a date and a clock, or a date's parts."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from tracker.base.times import DAY, HOUR
from tracker.errors import TrackerError, excerpt
from tracker.numerics.types import Floats, Indices
from tracker.tables import dates, zones
from tracker.tables.dates import Fault, Stamps

_TIME_OF_DAY = r"\d\d?(?:[:.h]\d\d){1,2}(?:\s*[aApP]\.?[mM]\.?)?"
RANGE = rf"^(.*?)({_TIME_OF_DAY})\s*(?:[-–]|to|bis)\s*({_TIME_OF_DAY})$"
"""An interval in one cell, as `00:00 - 00:30`, with any date before it."""
_SPAN = r"^(.{8,}?)\s+(?:[-–]|to|bis)\s+(.*\d[-/.]\d+[-/.]\d.*)$"
_SAMPLE = 200
_HOW = "with `table.zone` in the model, or --zone"


class Times(NamedTuple):
    """When each row was measured, in seconds."""

    starts: Floats
    ends: Floats | None
    """For rows of intervals. NaN where one is still open."""
    notes: list[tuple[int, str]]
    """What was assumed, each with a row that shows it."""
    zoneless: bool
    """Whether any were taken as UTC for want of an offset or a zone."""
    zone: str | None
    """The zone that an hour which comes twice has shown, if none was given."""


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

    suffixes: tuple[str, ...] = ()
    """Columns of words that belong after the clock: AM or PM, and a zone's abbreviation."""
    begun: str | None = None
    """If the clock is an interval's end under the date of its start, the clock of that start."""

    @property
    def all_columns(self) -> list[str]:
        """Every column that the times or their ends come from."""
        return list(dict.fromkeys((*self.columns, *self.suffixes, *self.end, *filter(None, [self.begun]))))

    def stamps(self, frame: pl.DataFrame, fault: Fault) -> Stamps:
        """The time of each row, as the table's own clock showed it."""
        *day, clock = (frame[name] for name in self.columns)
        counts = clock.cast(pl.Float64, strict=False) if len(day) == 1 and self.unit else None
        if counts is not None and self.unit and counts.is_finite().fill_null(False).all():
            midnights = dates.stamps(_date(day[0]), fault, None, self.day_first, self.zone)
            return midnights._replace(seconds=midnights.seconds + counts.to_numpy() * self.unit)
        cells = _joined([*day, _halves(clock)[0]])
        for name in self.suffixes:
            cells = cells + (" " + frame[name].cast(pl.String)).fill_null("")
        found = dates.stamps(cells, fault, self.unit, self.day_first, self.zone)
        if self.begun:
            starts = replace(self, columns=(*self.columns[:-1], self.begun), begun=None).stamps(frame, fault)
            return found._replace(seconds=_past_midnight(found.seconds, starts.seconds))
        return found

    def times(self, frame: pl.DataFrame, fault: Fault, series: Indices, stamps: Stamps) -> Times:
        """Applies the zone to `stamps`. `series` numbers the rows of each entity or sensor."""
        zone = next(filter(None, map(zones.named_zone, self.columns)), self.zone)
        starts, notes = stamps.seconds, [(0, stamps.note)] if stamps.note else []
        rows, shown = np.flatnonzero(stamps.local), None
        # A fixed offset is the user's word that the clock never changed.
        changing = len(rows) and (zone is None or isinstance(zone, ZoneInfo))
        if changing and (repeat := zones.repeated_hour(starts[rows], series[rows])):
            row, like = int(rows[repeat.row]), repeat.zone
            cause = f"an hour comes twice here, as when summer time ends in {like}"
            if not repeat.sure:
                doubt = f"the time goes back here; if summer time ended, as in {like}, name the zone {_HOW}"
                notes += [] if zone else [(row, doubt)]
            elif zone is None and like.key in zones.TOLD_BY_THEIR_CHANGE:
                zone, shown = like, like.key
                notes.append((row, f"{cause}, so that zone is taken; name any other {_HOW}"))
            elif zone is None or not zones.changes_near(starts[row], zone):
                raise fault(row, f"{cause}; name the zone of this table's clock {_HOW}")
        if zone and len(rows):
            found, starts = zones.localise(starts[rows], zone, series[rows]), starts.copy()
            starts[rows] = found.seconds
            if found.skipped.any():
                row = int(rows[found.skipped.argmax()])
                written = " ".join(str(frame[name][row]) for name in self.columns)
                cause = f"there was no {excerpt(written)} in {zone}, where the clocks went forward"
                raise fault(row, f"{cause}; name the zone of this table's clock {_HOW}")
            cause = f"this time came twice in {zone}, and the rows' order does not say which is meant"
            if found.mixed.any():
                raise fault(int(rows[found.mixed.argmax()]), f"{cause}; is the entity's column named?")
            if found.guessed.any():
                notes.append((int(rows[found.guessed.argmax()]), f"{cause}; the first is taken"))
        return Times(
            starts, self._ends(frame, zone, starts, stamps), notes, not zone and len(rows) > 0, shown
        )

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
            alone = replace(self, columns=(cells.name,), suffixes=(), begun=None)
            own = alone.stamps(cells.drop_nulls().to_frame(), lambda row, cause: TrackerError(cause))
        except TrackerError:
            return None
        ends, begun = own.seconds, starts[known]
        if day or not self.end:
            ends = _past_midnight(ends, stamps.seconds[known])
        if zone and own.local.all():
            first, second = zones.both_passes(ends, zone)
            ends = np.where(first > begun, first, np.maximum(first, second))
        whole = np.full(len(starts), np.nan)
        whole[known] = np.where(ends >= begun, ends, np.nan)
        return whole if (ends >= begun).mean() > 0.9 else None


def _past_midnight(ends: Floats, starts: Floats) -> Floats:
    """An end that shares its start's date may be on the next day. One hour back is that of autumn."""
    return np.asarray(ends + DAY * (ends < starts - HOUR))


def clock_text(column: pl.Series) -> pl.Series:
    """Times of day as `9:15` and the like, from `0915`, `91500.25`, `91500250`, `9` or a day's fraction."""
    text = column.cast(pl.String).str.replace(r"^(1899|1900|1970)-\d\d-\d\d[T ]", "")
    sample = text.drop_nulls().head(_SAMPLE)
    if sample.str.contains(r"^0[.,]\d{3,}$").any():
        seconds = (text.str.replace(",", ".").cast(pl.Float64, strict=False) * DAY).round().cast(pl.Int64)
        return _spelt(seconds // 3600, seconds // 60 % 60, seconds % 60).fill_null(text)
    if sample.str.contains(r"^\d{5,6}[.,]\d+$").any():
        whole, fraction = text.str.extract(r"^(\d+)([.,]\d+)?$"), text.str.extract(r"[.,]\d+$", 0)
        return (clock_text(whole.str.zfill(6)) + fraction.fill_null("")).fill_null(text)
    numbers = text.cast(pl.Int64, strict=False)
    if 2 * numbers.count() <= text.count():
        return text
    width = text.filter(numbers.is_not_null()).str.len_bytes().to_numpy().max()
    if width in (8, 9):
        return clock_text(text.str.zfill(9).str.replace(r"(\d{3})$", ".${1}"))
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


def _date(column: pl.Series) -> pl.Series:
    """A column of days as text, to which a clock can be added."""
    if column.dtype.is_numeric() and column.is_between(30_000, 60_000).all():
        return (column.cast(pl.Int32) - dates.SPREADSHEET_EPOCH).cast(pl.Date).cast(pl.String)
    return column.cast(pl.String).str.replace(r"[T ]00:00(:00(\.0+)?)?Z?$", "")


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
    else:
        date = _date(first)
    if rest:
        date = date + " " + (clock_text(rest[0]) if len(rest) == 1 else _spelt(*rest))
    return date.alias(first.name)
