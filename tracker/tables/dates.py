"""Turns a column of dates, epoch stamps or counts of some unit into seconds."""

import re
from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from tracker.base.times import DAY, EPOCH_LIMITS, HOUR, MINUTE, TIME_UNITS, YEAR
from tracker.errors import TrackerError, excerpt
from tracker.numerics.types import Floats, Mask
from tracker.tables.zones import abbreviation_offset

Fault = Callable[[int, str], TrackerError]
"""Makes the error for a row's index and a cause."""

UNITS = dict(TIME_UNITS, millis=1e-3, secs=1.0, mins=MINUTE, hrs=HOUR, year=YEAR, years=YEAR, iculos=HOUR)
"""What a column may be named for. ICULOS is the length of a stay in intensive care, in PhysioNet's tables."""
SPREADSHEET_EPOCH = 25_569
"""Spreadsheets count days from 30 December 1899."""

_MONTH_NAMES = (
    "jan jän ene gen",
    "feb fév fev",
    "mar mär mrz maa mrt",
    "apr avr abr",
    "may mai mag mei maj",
    "jun juin giu",
    "jul juil lug",
    "aug aoû aou ago",
    "sep set",
    "oct okt ott out",
    "nov",
    "dec dez déc dic des",
)
"""How they begin in English and the other languages of western Europe."""
_MONTHS = {start: number for number, starts in enumerate(_MONTH_NAMES, 1) for start in starts.split()}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+|\p{L}{2,10}\.?,\s+)"
_CLOCK = r"(?<hour>\d+)[:.h](?<minute>[0-5]\d)(?:[:.](?<second>(?:[0-5]\d|60)(?:[.,:]\d+)?))?"
_STAMP = rf"""(?x)^
    {_WEEKDAY}?
    (?<a>\d{{1,4}}|\p{{L}}{{3,10}})(?:st|nd|rd|th)?(?<mark>[-/.\s]+)
    (?<b>\d{{1,2}}|\p{{L}}{{3,10}})(?:st|nd|rd|th)?[-/.,\s]+
    (?<c>\d{{1,4}})\.?
    (?:(?:t|_|:|,?\s+(?:(?:at|um|à|-)\s+)?){_CLOCK}\s*(?:(?<half>[ap])\.?\s?m\.?|uhr|h)?
       \s*(?<zone>[a-z]{{1,5}})?
       \s*(?:(?<sign>[-+])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?(?:\s*[a-z(\[].*)?)?)?$"""
_RESPELLINGS = (
    (r"^(\d{4})(\d\d)(\d\d)[t _]?(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3} ${4}:${5}:${6}"),
    (r"^(\d{4})(\d\d)(\d\d)[t _]?(\d\d)(\d\d)\b", "${1}-${2}-${3} ${4}:${5}"),
    (r"^(\d{4})(\d\d)(\d\d)\b", "${1}-${2}-${3}"),
    (r"^(\d{4}-\d\d)$", "${1}-01"),
    (r"^(\p{L}{3,10})\.?[-\s](\d{4})$", "1 ${1} ${2}"),
    (r"^(\d\d?)(\p{L}{3})(\d{4})\b", "${1} ${2} ${3}"),
    (r" de (\p{L}+) de ", " ${1} "),
    (r"^(.*\d) (\d\d?:\d\d:\d\d(?: [a-z]+| [-+]\d{4})?) (\d{4})$", "${1} ${3} ${2}"),
    (r"^(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?),? (.*)$", "${2} ${1}"),
    (r" (\d\d?) ?([ap]m)$", " ${1}:00 ${2}"),
)
"""Rarer forms, as the usual one."""
_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d{1,6})?Z?$"
_PACKED = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$"


class Stamps(NamedTuple):
    """Times as a column gives them, before any zone is applied."""

    seconds: Floats
    local: Mask
    """Those that were read off a wall clock, with no offset. Their `seconds` take it for UTC."""
    note: str = ""


def unit_of(name: str) -> float | None:
    """The seconds in the unit that a column's name ends with, as in `hour` or `Time (min)`."""
    words = re.findall(r"[a-z]+", name.casefold())
    return UNITS.get(words[-1]) if words else None


def in_seconds(epochs: Floats) -> Floats:
    """Epoch times, whose size tells whether they count seconds, milliseconds or less."""
    return np.asarray(epochs / 1000.0 ** np.digitize(np.abs(epochs), EPOCH_LIMITS))


def date_parts(text: pl.Series) -> pl.DataFrame:
    """The parts of each date, as text. `a` is null where a cell is no date, and `hour` if it has no clock."""
    spelled = text.str.to_lowercase()
    parts = spelled.str.extract_groups(_STAMP).struct.unnest()
    if parts["a"].null_count() > text.null_count():
        for pattern, usual in _RESPELLINGS:
            spelled = spelled.str.replace(pattern, usual)
        parts = spelled.str.extract_groups(_STAMP).struct.unnest()
    return parts


def stamps(
    column: pl.Series, fault: Fault, unit: float | None, day_first: bool | None, zone: tzinfo | None
) -> Stamps:
    """Epoch seconds, or seconds from a count's zero. `zone` only says what an abbreviation means."""
    if column.has_nulls():
        raise fault(column.is_null().arg_true()[0], "the time is missing")
    if column.dtype == pl.Date or column.dtype == pl.Datetime:
        return _all(column.dt.epoch("us").to_numpy() / 1e6, not getattr(column.dtype, "time_zone", None))
    if column.dtype == pl.Duration:
        return _all(column.dt.total_microseconds().to_numpy() / 1e6, False)
    if column.dtype.is_numeric():
        return _from_numbers(column, fault, unit)
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if 2 * numbers.count() > len(text):
        _require(numbers.is_not_null(), text, fault)
        return _from_numbers(numbers, fault, unit)
    if text.str.contains(r"^\d+:\d\d(:\d\d([.,]\d+)?)?$").all():
        elapsed = text.str.extract_groups(_CLOCK).struct.unnest().select(_clock())
        return _all(elapsed.to_series().to_numpy(), False)
    if found := _from_iso(text):
        return found
    # Entities and sensors share their times, so a run of equal cells is read once.
    heads = (text != text.shift()).fill_null(True)
    rows, runs = heads.arg_true(), heads.cum_sum().to_numpy() - 1
    found = _from_dates(text.filter(heads), lambda run, cause: fault(rows[run], cause), day_first, zone)
    return Stamps(found.seconds[runs], found.local[runs], found.note)


def _all(seconds: Floats, local: bool) -> Stamps:
    return Stamps(np.asarray(seconds), np.full(len(seconds), local))


def _from_numbers(column: pl.Series, fault: Fault, unit: float | None) -> Stamps:
    values: Floats = column.cast(pl.Float64).to_numpy()
    _require(pl.Series(np.abs(values) < EPOCH_LIMITS[-1]), column, fault)
    named = unit_of(column.name)
    if unit is None and named == YEAR and values.min() >= 1000:
        return _all((values - 1970) * YEAR, False)
    if unit := unit or named:
        # Dividing by 1000 gives the very float that a message with this stamp gets; 0.001 is inexact.
        return _all(values / 1000 if unit == 1e-3 else values * unit, False)
    digits = column.cast(pl.String)
    if digits.str.contains(_PACKED).all():
        return _from_dates(digits, fault, None, None)
    if values.min() > 30_000 and values.max() < 60_000:
        if re.search("date|datum", column.name.casefold()):
            return _all(np.round((values - SPREADSHEET_EPOCH) * DAY, 3), True)
        if (values % 1).any():
            raise fault(
                0,
                f"{column[0]} could be seconds or a spreadsheet's count of days; name the column `date` "
                "for days, or set time_unit under the model's `table`",
            )
    return _all(in_seconds(values), False)


def _from_iso(text: pl.Series) -> Stamps | None:
    """The commonest spelling, read much faster."""
    if not text.str.contains(_ISO).all():
        return None
    plain = text.str.strip_suffix("Z").str.replace("T", " ", literal=True)
    moments = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if moments.has_nulls():
        return None
    whole, part = np.divmod(moments.dt.epoch("us").to_numpy(), 1_000_000)
    return Stamps(whole + part / 1e6, ~text.str.ends_with("Z").to_numpy())


def _from_dates(text: pl.Series, fault: Fault, day_first: bool | None, zone: tzinfo | None) -> Stamps:
    parts = date_parts(text)
    _require(parts["a"].is_not_null(), text, fault)
    first, note = (
        _first_part(parts, text, fault) if day_first is None else ("day" if day_first else "month", "")
    )
    walls = _wall_times(parts, first)
    _require(walls.is_not_null(), text, fault)
    offset = _part("zone_hour") * HOUR + _part("zone_minute") * MINUTE
    offset = pl.when(pl.col("sign") == "-").then(-offset).when(pl.col("sign") == "+").then(offset)
    offsets = parts.select(offset).to_series().to_numpy().copy()
    names = parts.select(pl.when(pl.col("sign").is_null()).then("zone")).to_series()
    for name in names.drop_nulls().unique(maintain_order=True):
        rows = np.flatnonzero((names == name).fill_null(False))
        if (known := abbreviation_offset(name, zone, walls[int(rows[0])])) is None:
            raise fault(
                int(rows[0]),
                f"{name.upper()} is not the name of one time zone; "
                "say which is meant with `table.zone` in the model, or --zone",
            )
        offsets[rows] = known
    return Stamps(walls.to_numpy() - np.nan_to_num(offsets), np.isnan(offsets), note)


def _wall_times(parts: pl.DataFrame, first: str) -> pl.Series:
    """`first` is `day`, `month` or `year`, for those dates that do not show it."""
    a, b, c = (pl.col(name).cast(pl.Int64, strict=False) for name in "abc")
    year_first = a.is_not_null() & ((pl.col("a").str.len_bytes() == 4) | (first == "year"))
    month_first = a.is_null() | (b.is_not_null() & ~year_first & pl.lit(first == "month"))
    year = pl.when(year_first).then(a).otherwise(c)
    date = pl.format(
        "{}-{}-{}",
        year + pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0),
        pl.when(month_first).then(_month(parts["a"])).otherwise(_month(parts["b"])),
        pl.when(year_first).then(c).when(month_first).then(b).otherwise(a),
    ).str.to_date("%Y-%m-%d", strict=False)
    hour, half = _part("hour"), pl.col("half")
    to_24_hours = pl.when(half.is_null()).then(0).otherwise(hour % 12 + 12 * (half == "p") - hour) * HOUR
    return parts.select(pl.when(hour <= 24).then(date.dt.epoch("s") + _clock() + to_24_hours)).to_series()


def _first_part(parts: pl.DataFrame, text: pl.Series, fault: Fault) -> tuple[str, str]:
    """Whether a column's dates start with the day, month or year; and a note, if that was inferred.

    Any number above 12 tells the day from the month. Failing that, the wrong order tears a steady series
    apart at each midnight. Then the column's name may say, and dates with dots start with the day.
    """
    a, b = (pl.col(name).cast(pl.Int64, strict=False) for name in "ab")
    is_open = a.is_not_null() & b.is_not_null() & (pl.col("a").str.len_bytes() < 4)
    dates = parts.with_row_index().filter(is_open).select("index", "mark", a, b)
    if dates.is_empty():
        return "day", ""
    stated = re.search(r"\b(dd|mm|yy)\W(dd|mm)\W(dd|yy)", text.name.casefold())
    named = stated and {"dd": "day", "mm": "month", "yy": "year"}[stated[1]]
    settled = "day" if (dates["a"] > 12).any() else "month" if (dates["b"] > 12).any() else None
    if named == "year":
        return named, ""
    inferred = "{} is read with the {} first, since only that gives a steady series"
    if not named and _starts_with_short_year(parts, [settled] if settled else ["day", "month"]):
        return "year", inferred.format(excerpt(text[0]), "year")
    doubtful = dates.filter(pl.col("a") != pl.col("b"))
    if settled or doubtful.is_empty():
        return settled or "day", ""
    row, dotted = doubtful["index"][0], doubtful["mark"].str.starts_with(".").all()
    holes = {first: _share_in_holes(_wall_times(parts, first)) for first in ("day", "month")}
    for first, other in (("day", "month"), ("month", "day")):
        if holes[first] < 0.3 and holes[other] > 0.85:
            return first, "" if dotted and first == "day" else inferred.format(excerpt(text[row]), first)
    if named or dotted:
        return named or "day", ""
    raise fault(
        row,
        f"{excerpt(text[row])} is ambiguous, since either the day or the month could come first; "
        "set day_first to true or false under the model's `table`, or use --day-first or --month-first",
    )


def _starts_with_short_year(parts: pl.DataFrame, others: list[str]) -> bool:
    """Whether dates such as 21.04.08 would leap by a year each midnight in any of the other orders."""
    if not parts.select(pl.all_horizontal(pl.col("a", "b", "c").str.contains(r"^\d\d$").all())).item():
        return False
    # One day of the year, with no clock, may well be a yearly series.
    if parts.select(pl.col("b", "hour", "minute")).n_unique() == 1 and parts["c"].n_unique() < 20:
        return False
    if (walls := _wall_times(parts, "year")).has_nulls():
        return False
    travelled = [np.abs(np.diff(_wall_times(parts, it).drop_nulls().to_numpy())).sum() for it in others]
    return bool(5 * np.abs(np.diff(walls.to_numpy())).sum() < min(travelled))


def _share_in_holes(times: pl.Series) -> float:
    """How much of a series' span lies in gaps ten times the usual."""
    gaps = np.diff(np.unique(times.drop_nulls().to_numpy()))
    return float(gaps[gaps > 10 * np.median(gaps)].sum() / gaps.sum()) if len(gaps) else 0.0


def _part(name: str) -> pl.Expr:
    return pl.col(name).str.replace("[,:]", ".").cast(pl.Float64).fill_null(0.0)


def _clock() -> pl.Expr:
    return _part("hour") * HOUR + _part("minute") * MINUTE + _part("second")


def _month(cells: pl.Series) -> pl.Expr:
    known = cells.drop_nulls().unique().to_list()
    numbers = [int(it) if it.isdecimal() else _MONTHS.get(it[:4]) or _MONTHS.get(it[:3]) for it in known]
    return pl.col(cells.name).replace_strict(known, numbers, default=None, return_dtype=pl.Int64)


def _require(valid: pl.Series, column: pl.Series, fault: Fault) -> None:
    if not valid.all():
        row = (~valid).arg_true()[0]
        cause = f"{excerpt(column[row])} is not a time; use a number or a date such as 2026-03-02 09:15:00"
        raise fault(row, cause)
