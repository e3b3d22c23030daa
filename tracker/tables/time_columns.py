"""Finds the columns that say when each row was measured, and the rows around a table that have no time."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tracker.base.times import HOUR, SYNCED_FROM, YEAR_2100
from tracker.errors import TrackerError
from tracker.numerics.types import Floats, Mask
from tracker.tables import dates, names, numbers
from tracker.tables.timing import Timing, clock_text
from tracker.tables.zones import named_zone

_USUAL = ("ts", "timestamp", "datetime", "time", "date", "lastchanged", "lastupdated", "createdat")
_CLOCK_WORDS = {
    *("time", "clock", "hour", "hr", "hh", "hhmm", "hhmmss", "hrmn"),
    *("uhrzeit", "zeit", "stunde", "heure", "hora", "ora", "tijd", "uur", "tid", "klo"),
}
_TIME_WORDS = {
    *("ts", "timestamp", "datetime", "time", "date", "day", "epoch", "unix", "unixtime", "utc", "dt", "t"),
    *("zeitstempel", "zeitpunkt", "zeit", "datum", "horodatage", "horodate", "fecha", "data"),
}
_DAY_WORDS = {"date", "day", "datum", "fecha"}
_STARTS = {"start", "starttime", "begin", "from", "since", "von", "beginn", "début", "debut", "inicio", "van"}
_ENDS = {"end", "endtime", "stop", "to", "until", "finish", "bis", "ende", "fin", "tot"}
_ZONES = ("tz", "tzcd", "timezone", "utcoffset")
_PARTS = (
    ("year", "yr", "yyyy", "yy", "jahr", "année", "año", "anno"),
    ("month", "mon", "mo", "mm", "monat", "mois", "mes", "mese"),
    ("day", "dy", "dd", "da", "tag", "jour", "día", "dia", "giorno"),
    tuple(sorted(_CLOCK_WORDS)),
    ("minute", "min", "mi", "mn", "mm"),
    ("second", "sec", "ss", "sekunde"),
)
_PART_LIMITS = (2200, 12, 31, 24, 59, 60)
_CLOCK = r"(?i)^(\d\d?(:[0-5]\d|\.[0-5]\d\.[0-5]\d|h[0-5]\d)|\d\d? ?[ap]m$)"
_SAMPLE, _MARGIN = 300, 500
_MOST = 0.8


def find_times(
    path: Path, cells: pl.DataFrame, given: str | Sequence[str] | None, entity: str | None, counted: bool
) -> Timing:
    """By the names that were given, else by the usual ones, and else by what the cells hold.

    `counted` says that the times are known to be plain numbers.
    """
    # The middle of a table has no titles or totals, and a spread over it shows whether a column varies.
    sample = cells.gather_every(1 + cells.height // _SAMPLE)
    listed = [given] if isinstance(given, str) else given or ()
    if isinstance(given, str) and not names.find(path, cells.columns, given):
        listed = [name.strip() for name in given.split(",")]
    chosen = [names.require(path, cells.columns, name, "time") for name in listed]
    if len(chosen) > 1 or (chosen and counted):
        return _timing(sample, chosen)
    if not chosen and (parts := _parts(sample)):
        usual = _usual(path, sample)
        if usual is None or usual in parts:
            return Timing(parts)
    name = chosen[0] if chosen else _usual(path, sample) or _count(cells, entity)
    if name is None or _holds_clocks(sample[name]) or (_packs_clocks(sample[name]) and not counted):
        dated = [column.name for column in sample if column.name != name and _is_timeline(column)]
        if name is not None:
            side = {*names.words(name)} & _ENDS
            days = [each for each in dated if not _has_clock(sample[each])]
            days.sort(key=lambda day: {*names.words(day)} & _ENDS != side)
            if days and (_holds_clocks(sample[name]) or _clock_beside(cells, sample, days[0]) == name):
                return _timing(sample, [days[0], name])
            if not chosen and (day := _packed_day(sample, name)):
                if count := _count(cells, entity):
                    return Timing((count,))
                return Timing(
                    doubt=f"the dates in {day!r} could be in any order; write them as year-month-day, "
                    f"or if {name!r} counts seconds, name it with `table.time`, or --time"
                )
        elif len(best := _likeliest(sample, dated)) > 1:
            listing = " and ".join(map(repr, best[:4]))
            return Timing(doubt=f"{listing} could each be the time; name one with `table.time`, or --time")
        elif not best:
            return Timing()
        name = name or best[0]
    if not (chosen or counted or entity) and (day := _day_of_count(sample, name)):
        return Timing(
            doubt=f"{name!r} seems to count within each {day!r}; if it is in minutes, for example, "
            f"set `table: {{time: [{day!r}, {name!r}], time_unit: 1min}}`, and else name the time's column"
        )
    clock = _clock_beside(cells, sample, name) if _holds_days(sample[name]) else None
    return _timing(sample, [name, clock] if clock else [name])


def _usual(path: Path, sample: pl.DataFrame) -> str | None:
    """The column with the first of the usual names. Of several with that name, the one that holds times."""
    for name in _USUAL:
        if len(found := names.matching(sample.columns, name)) > 1:
            dated = _likeliest(sample, [it for it in found if _is_timeline(sample[it])])
            clocks = [it for it in found if _holds_clocks(sample[it])]
            whole = [it for it in dated if _has_clock(sample[it]) and it not in clocks]
            found = whole or clocks or dated or found
        if found:
            return names.find(path, found, name)
    return None


def _timing(sample: pl.DataFrame, columns: list[str]) -> Timing:
    """With the columns that complete these: the other end of an interval, and words after the clock."""
    if len(columns) > 2:
        return Timing(tuple(columns))
    *day, clock = columns
    end = _partner(sample, clock, _STARTS, _ENDS)
    ends = (*(_partner(sample, name, _STARTS, _ENDS) or name for name in day), end) if end else ()
    shares_date = day and not {*names.words(day[0])} & _ENDS
    begun = _partner(sample, clock, _ENDS, _STARTS) if shares_date else None
    suffixes = []
    if _mostly(_filled(sample[clock]).str.contains(r"(?i)(^|\d[T ])\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?$")):
        for column in sample.get_columns()[sample.columns.index(clock) + 1 :]:
            zoned = names.name_key(column.name) in _ZONES and not named_zone(clock)
            words = r"(?i)^([a-z]{3,5}|[-+]\d\d:\d\d)$" if zoned else r"(?i)^[ap]\.?m\.?$"
            if not _mostly(_filled(column).str.contains(words)) or not (zoned or _lacks_half(sample[clock])):
                break
            suffixes.append(column.name)
    return Timing(tuple(columns), ends, suffixes=tuple(suffixes), begun=begun)


def _lacks_half(clocks: pl.Series) -> bool:
    """Whether they could be of a 12-hour clock, and do not say which half of the day."""
    return not _filled(clocks).str.contains(r"(?i)(^|[T ])(00|1[3-9]|2\d):|m$").any()


def _packed_day(sample: pl.DataFrame, clock: str) -> str | None:
    """A column of dates such as 140326, beside clocks such as 091500."""
    if not _mostly(_filled(sample[clock]).str.contains(r"^\d{5,9}(\.\d+)?$")):
        return None
    days = (it for it in sample.drop(clock) if _named_for_days(it))
    return next((it.name for it in days if _mostly(_filled(it).str.contains(r"^\d{5,6}$"))), None)


def _day_of_count(sample: pl.DataFrame, name: str) -> str | None:
    """A column of dates, at each change of which these plain numbers start again."""
    counts = _filled(sample[name]).cast(pl.Float64, strict=False)
    if len(counts) < sample.height or not (back := (counts.diff() < 0).fill_null(False)).any():
        return None
    for column in sample.drop(name) if (counts < SYNCED_FROM).all() else ():
        in_step = _named_for_days(column) and (back == (column != column.shift()).fill_null(False)).all()
        if in_step and _holds_days(column):
            return column.name
    return None


def timeless_margins(cells: pl.DataFrame, column: str) -> Mask:
    """The rows above and below the timed ones that are something else: settings, totals or credits.

    A row that has lost its time but is otherwise like the rest is not among them, and nor is one whose
    time is damaged.
    """
    margins, times = np.zeros(cells.height, bool), cells[column]
    if cells.height > 4 * _MARGIN and not times[_MARGIN:-_MARGIN].has_nulls():
        edges = np.r_[: 2 * _MARGIN, cells.height - 2 * _MARGIN : cells.height]
        margins[edges] = timeless_margins(cells[edges], column)
        return margins
    if times.dtype == pl.String:
        timed = times.str.contains(r"^[-+]?[\d.,]+([eE][-+]?\d+)?$|\d[-/.:]\w|\d[T ]\d|\d,? \d{4}|\w \d{4}$")
        # A credit may well give the day on which it was written.
        timed &= ~times.str.contains(r"^\P{N}*\p{L}{2,}(:|[\s:]+\p{L}{2,}[\s:]+\p{L}{2,}[\s:])")
    else:
        timed = times.is_not_null()
    if not len(rows := np.flatnonzero(timed.fill_null(False))):
        return margins
    first, last = int(rows[0]), int(rows[-1])
    body = cells[first : last + 1]
    if times.dtype == pl.String and _holds_dates(body[column].gather_every(1 + body.height // _SAMPLE)):
        while last > first and _is_remark(times[last]):
            last -= 1
    above = [row for row in range(first)[-_MARGIN:] if _is_foreign(cells[row], body, column)]
    below = [row for row in range(last + 1, cells.height)[:_MARGIN] if _is_foreign(cells[row], body, column)]
    margins[: above[-1] + 1 if above else 0] = True
    margins[below[0] if below else cells.height :] = True
    return margins


def _is_remark(cell: str | None) -> bool:
    """Whether a cell in a column of dates starts with a word, and is no date."""
    return not cell or (not cell[0].isdigit() and dates.date_parts(pl.Series([cell]))["a"][0] is None)


def _is_foreign(row: pl.DataFrame, body: pl.DataFrame, time: str) -> bool:
    """Whether it is blank, or has words in place of its time, or any that the timed rows lack there."""
    said = {name: cell for name, cell in row.row(0, named=True).items() if isinstance(cell, str)}
    if all(cell is None or numbers.is_blank(str(cell)) for cell in row.row(0)):
        return True
    worded = [
        name for name, cell in said.items() if re.search(r"^\D*[^\W\d_]|[^\W\d_]{4}|^[#*=_-]{3}|^%$", cell)
    ]
    return any(
        name == time or not (body[name] == said[name]).any()
        for name in worded
        if not numbers.is_blank(said[name])
    )


def _filled(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String) if not column.dtype.is_nested() else pl.Series([], dtype=pl.String)
    return numbers.without_blanks(text).drop_nulls()


def _mostly(marks: pl.Series) -> bool:
    """In a short table, one row may be a total."""
    return bool(marks.any()) and marks.sum() >= min(_MOST * len(marks), max(len(marks) - 3, len(marks) / 2))


def _starts(column: pl.Series) -> pl.Series:
    return _filled(column).str.replace(
        r"(\d[:.]\d\d)\s*(?:[-–]|to|bis)\s*\d\d?[:.]\d\d$|\s[-–]\s.{8,}$", "${1}"
    )


def _holds_dates(column: pl.Series) -> bool:
    text = _starts(column)
    if not _mostly(text.str.contains(r"\d.*[-/.\s].*\d|\d{4}")):
        return False
    parts = dates.date_parts(text)
    year = pl.any_horizontal(pl.col("a", "c").str.contains(r"^(19|20)\d\d$"))
    # 1.10.12 may be a version.
    sure = pl.col("hour").is_not_null() | (pl.col("mark") != ".") | _named_for_days(column)
    short = (pl.col("c").str.len_bytes() == 2) & sure
    return _mostly(parts.select((year | short).fill_null(False)).to_series())


def _has_clock(column: pl.Series) -> bool:
    return bool(_filled(column).str.contains(r"[T\s_]\d\d?[:.h]\d\d|\d{9}|[ap]m$").any()) and not _mostly(
        _filled(column).str.contains(r"[T ]00:00(:00(\.0+)?)?Z?$")
    )


def _named_for_days(column: pl.Series) -> bool:
    return not _DAY_WORDS.isdisjoint(names.words(column.name))


def _holds_days(column: pl.Series) -> bool:
    serial = _filled(column).cast(pl.Int64, strict=False).is_between(30_000, 60_000).fill_null(False)
    return not _has_clock(column) and (_holds_dates(column) or (_named_for_days(column) and _mostly(serial)))


def _holds_clocks(column: pl.Series) -> bool:
    text = _filled(column).str.replace(r"^(1899|1900)-\d\d-\d\d[T ]", "")
    return _mostly(text.str.contains(_CLOCK)) and not _holds_dates(column)


def _packs_clocks(column: pl.Series) -> bool:
    """Whether its numbers could be times of day, such as 915 or 9.15."""
    valid = r"^([01]?\d|2[0-4])[:.][0-5]\d(:[0-5]\d([.,]\d+)?)?$"
    return len(text := _filled(column)) > 0 and _mostly(clock_text(text).str.contains(valid))


def _clock_beside(cells: pl.DataFrame, sample: pl.DataFrame, date: str) -> str | None:
    """The column that gives the time of day for a column of dates."""
    repeats = cells[date].head(_SAMPLE).drop_nulls().is_duplicated().any()
    after = cells.columns[cells.columns.index(date) + 1 :]
    for name in [*after, *cells.columns[: cells.columns.index(date)]]:
        column, own = sample[name], {*names.words(name)}
        named = bool(own & _CLOCK_WORDS) and len(own - {"utc", "gmt", "local", "of", "day", "mm"}) <= 2
        if _holds_clocks(column):
            if named or own & (_STARTS | _ENDS) or (repeats and column.n_unique() > 1) or [name] == after[:1]:
                return name
        elif _packs_clocks(column) and (repeats or named):
            text = _filled(column)
            if _mostly(text.str.contains(r"^\d{4}(\d\d)?$")) and text.str.starts_with("0").any():
                return name
            # Small numbers under `time` may be seconds, unless they start again each day.
            plain = own == {"time"} and (text.str.len_bytes() <= 2).all() and sample[date].n_unique() == 1
            pulse = "hr" in own and not repeats
            if named and not plain and not pulse and dates.unit_of(name) in (None, HOUR):
                return name
    return None


def _parts(sample: pl.DataFrame) -> tuple[str, ...]:
    """A year and a month, with as many of the day, hour, minute and second as there are."""
    found: list[str] = []
    for spellings, limit in zip(_PARTS, _PART_LIMITS, strict=True):
        own = [
            name for name in sample.columns if name not in found and {*names.words(name)[:1]} & {*spellings}
        ]
        own = [name for name in own if len(names.words(name)) == 1 or "(" in name]
        if not own:
            break
        column = sample[own[0]]
        if _mostly(_filled(column).cast(pl.Int64, strict=False).is_between(0, limit).fill_null(False)) or (
            len(found) == 1 and _mostly(_filled(column).str.contains(r"^\p{L}{3,10}$"))
        ):
            found.append(own[0])
        else:
            found += own[:1] if len(found) == 3 and (_holds_clocks(column) or _packs_clocks(column)) else []
            break
    years = _filled(sample[found[0]]) if found else pl.Series([], dtype=pl.String)
    whole = _mostly(years.str.contains(r"^(\d{4}|\d\d)$" if len(found) > 2 else r"^\d{4}$"))
    # Cases, such as bookings, have such dates in no order, and a fit may want their month as an input.
    return tuple(found) if len(found) > 1 and whole and _in_order(_seconds(sample, *found)) else ()


def _count(cells: pl.DataFrame, entity: str | None) -> str | None:
    """A column named for the unit that it counts, or for UTC."""
    for column in cells:
        name = column.name.casefold()
        if re.fullmatch(r"(time|timestamp|date|datetime|elapsed)[\W_]+([a-z]+)\W*", name):
            if dates.unit_of(name) or "utc" in name:
                return column.name
        elif len(name) > 1 and name in dates.UNITS:
            values = numbers.convert(column.to_frame(), "")[:, 0] if column.dtype == pl.String else column
            if values.dtype.is_numeric():
                # An hour or a day is the row's time only if it counts upwards, unlike the hour of the day.
                change = pl.col(column.name).diff()
                steps = (
                    cells.with_columns(values).select(change.over(entity) if entity else change).to_series()
                )
                if (steps >= 0).all() and (steps > 0).any():
                    return column.name
    return None


def _seconds(sample: pl.DataFrame, *columns: str) -> Floats:
    """Roughly the times in those of the rows that have one."""
    rows = sample.select(pl.selectors.by_name(columns)).drop_nulls()
    for day_first in (None, True, False):
        for _ in range(min(5, rows.height)):
            try:
                return Timing(columns, day_first=day_first).stamps(rows, _Unreadable).seconds
            except _Unreadable as error:
                if "is not a time" not in error.cause:
                    break
                rows = rows.filter(pl.int_range(pl.len()) != error.row)
    return np.empty(0)


class _Unreadable(TrackerError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row, self.cause = row, cause


def _in_order(times: Floats) -> bool:
    steps = np.sign(np.diff(times))
    return len(times) > 0 and abs(steps.sum()) >= 0.6 * np.abs(steps).sum()


def _is_timeline(column: pl.Series) -> bool:
    """Whether it holds dates that could be the rows' own, unlike dates of birth."""
    # Most columns hold small numbers, and that is quickly seen.
    if column.dtype == pl.String and (column.cast(float, strict=False).abs() < 1e4).sum() == column.count():
        return False
    own = {*names.words(column.name)}
    if (2 * len(_filled(column)) < len(column) and len(column) > 10) or own & {"birth", "born", "dob"}:
        return False
    if _holds_dates(column) or _holds_days(column):
        named = own <= _TIME_WORDS | _STARTS
        return named or _has_clock(column) or _in_order(_seconds(column.to_frame(), column.name))
    values = _filled(column).cast(pl.Float64, strict=False).fill_null(0).to_numpy()
    seconds = dates.in_seconds(values)
    named = bool(own & (_TIME_WORDS | _STARTS | _ENDS | {"at"}) - {"data"})
    return named and _mostly(pl.Series((seconds > SYNCED_FROM) & (seconds < YEAR_2100)))


def _likeliest(sample: pl.DataFrame, dated: list[str]) -> list[str]:
    """Those columns of dates that nothing sets behind another."""

    def merit(name: str) -> tuple[bool, ...]:
        column, own = sample[name], {*names.words(name)}
        offset = _filled(column).str.contains(r"(Z|:\d\d\s?[-+]\d\d:?\d\d)$|^[\d.]{10,}$").all()
        return (
            column.drop_nulls().n_unique() > 1 or _holds_days(column),
            not own & _ENDS,
            _has_clock(column),
            bool(own & _STARTS),
            bool(own & _TIME_WORDS),
            bool(offset or named_zone(name)),
        )

    merits = {name: merit(name) for name in dated}
    best = [name for name in dated if merits[name] == max(merits.values())]
    # Two spellings of one time are no choice.
    times = [_seconds(sample, name) for name in best] if len(best) > 1 else []
    same = all(len(own) == len(times[0]) and np.allclose(own, times[0], rtol=0, atol=1) for own in times)
    return best[:1] if same else best


def _partner(sample: pl.DataFrame, name: str, side: set[str], other: set[str]) -> str | None:
    """The column of the same name, but for a word of the `other` side of an interval in place of its own."""
    own = {*names.words(name)}
    for column in sample.columns if own & side else ():
        if other & (its := {*names.words(column)}) and its - other == own - side:
            return column
    return None
