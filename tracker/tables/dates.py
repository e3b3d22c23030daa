"""Turns a column of dates, epoch stamps or counts of some unit into seconds."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.base.times import DAY, EPOCH_LIMITS, HOUR, MINUTE, TIME_UNITS, YEAR
from tracker.errors import TrackerError, excerpt

Seconds = NDArray[np.float64]
Fault = Callable[[int, str], TrackerError]
"""Makes the error for a row's index and a cause."""

UNITS = dict(TIME_UNITS, millis=1e-3, secs=1.0, mins=MINUTE, hrs=HOUR, year=YEAR, years=YEAR, iculos=HOUR)
"""What a column may be named for. ICULOS is the length of a stay in intensive care, in PhysioNet's tables."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_EPOCH = 25_569  # Spreadsheets count days from 30 December 1899.
_CLOCK = r"(?<hour>\d+)[:.](?<minute>[0-5]\d)(?:[:.](?<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?"
_STAMP = rf"""(?x)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?
    (?<a>\d{{1,4}}|[a-z]{{3,9}})(?:st|nd|rd|th)?(?<mark>[-/.\s]+)
    (?<b>\d{{1,2}}|[a-z]{{3,9}})(?:st|nd|rd|th)?[-/.,\s]+
    (?<c>\d{{1,4}})
    (?:(?:t|_|,?\s+(?:at\s+)?){_CLOCK}\s*(?:(?<half>[ap])\.?m\.?)?
       \s*(?:z|utc|gmt)?\s*(?:(?<sign>[-+])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?)?$"""


def unit_of(name: str) -> float | None:
    """The seconds in the unit that a column's name ends with, as in `hour` or `Time (min)`."""
    words = re.findall(r"[a-z]+", name.casefold())
    return UNITS.get(words[-1]) if words else None


def seconds(column: pl.Series, fault: Fault, unit: float | None, day_first: bool | None) -> Seconds:
    """Epoch seconds, taking dates as UTC unless they have an offset; or seconds from a count's zero."""
    if column.has_nulls():
        raise fault(column.is_null().arg_true()[0], "the time is missing")
    if column.dtype == pl.Date or column.dtype == pl.Datetime:
        return np.asarray(column.dt.epoch("us").to_numpy() / 1e6)
    if column.dtype == pl.Duration:
        return np.asarray(column.dt.total_microseconds().to_numpy() / 1e6)
    if column.dtype.is_numeric():
        return _from_numbers(column, fault, unit)
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if 2 * numbers.count() > len(text):
        _require(numbers.is_not_null(), text, fault)
        return _from_numbers(numbers, fault, unit)
    if text.str.contains(r"^\d+:\d\d(:\d\d([.,]\d+)?)?$").all():
        return text.str.extract_groups(_CLOCK).struct.unnest().select(_clock()).to_series().to_numpy()
    return _from_dates(text, fault, day_first)


def _from_numbers(column: pl.Series, fault: Fault, unit: float | None) -> Seconds:
    values: Seconds = column.cast(pl.Float64).to_numpy()
    _require(pl.Series(np.abs(values) < EPOCH_LIMITS[-1]), column, fault)
    named = unit_of(column.name)
    if unit is None and named == YEAR and values.min() >= 1000:
        return (values - 1970) * YEAR
    if unit := unit or named:
        # Dividing by 1000 gives the very float that a message with this stamp gets; 0.001 is inexact.
        return values / 1000 if unit == 1e-3 else values * unit
    digits = column.cast(pl.String)
    if digits.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?$").all():
        return _from_dates(digits, fault, None)
    if values.min() > 30_000 and values.max() < 60_000:
        if "date" in column.name.casefold():
            return np.round((values - _SPREADSHEET_EPOCH) * DAY, 3)
        if (values % 1).any():
            raise fault(
                0,
                f"{column[0]} could be seconds or a spreadsheet's count of days; name the column `date` "
                "for days, or set time_unit under the model's `table`",
            )
    return np.asarray(values / 1000.0 ** np.digitize(np.abs(values), EPOCH_LIMITS))


def _from_dates(text: pl.Series, fault: Fault, day_first: bool | None) -> Seconds:
    spelled = (
        text.str.to_lowercase()
        .str.replace(r"^(\d{4})(\d\d)(\d\d)[t _]?(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3} ${4}:${5}:${6}")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)\b", "${1}-${2}-${3}")
        .str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    )
    parts = spelled.str.extract_groups(_STAMP).struct.unnest()
    _require(parts["a"].is_not_null(), text, fault)
    a, b, c = (pl.col(name).cast(pl.Int64, strict=False) for name in "abc")
    year_first = a.is_not_null() & (pl.col("a").str.len_bytes() == 4)
    open_order = a.is_not_null() & b.is_not_null() & ~year_first
    if day_first is None:
        day_first = _day_comes_first(parts.with_columns(a, b, open=open_order), text, fault)
    month_first = a.is_null() | (open_order & pl.lit(not day_first))
    short_year = c + pl.when(c < 69).then(2000).when(c < 100).then(1900).otherwise(0)
    date = pl.format(
        "{}-{}-{}",
        pl.when(year_first).then(a).otherwise(short_year),
        pl.when(month_first).then(_month("a")).otherwise(_month("b")),
        pl.when(year_first).then(c).when(month_first).then(b).otherwise(a),
    ).str.to_date("%Y-%m-%d", strict=False)
    hour, half = _part("hour"), pl.col("half")
    to_24_hours = pl.when(half.is_null()).then(0).otherwise(hour % 12 + 12 * (half == "p") - hour) * HOUR
    offset = _part("zone_hour") * HOUR + _part("zone_minute") * MINUTE
    offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset)
    stamp = pl.when(hour <= 24).then(date.dt.epoch("s") + _clock() + to_24_hours - offset)
    stamps = parts.select(stamp).to_series()
    _require(stamps.is_not_null(), text, fault)
    return stamps.to_numpy()


def _day_comes_first(parts: pl.DataFrame, text: pl.Series, fault: Fault) -> bool:
    """Decided for the whole column by any number above 12. Dates with dots start with the day."""
    dates = parts.with_row_index().filter("open")
    if (dates["a"] > 12).any():
        return True
    if (dates["b"] > 12).any():
        return False
    doubtful = dates.filter(pl.col("a") != pl.col("b"), ~pl.col("mark").str.starts_with("."))["index"]
    if len(doubtful):
        raise fault(
            doubtful[0],
            f"{excerpt(text[doubtful[0]])} is ambiguous, since either the day or the month could come first; "
            "write dates as year-month-day, or set day_first to true or false under the model's `table`",
        )
    return True


def _part(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0.0)


def _clock() -> pl.Expr:
    return _part("hour") * HOUR + _part("minute") * MINUTE + _part("second")


def _month(name: str) -> pl.Expr:
    named = pl.col(name).str.head(3).replace_strict(_MONTHS, list(range(1, 13)), default=None)
    return pl.coalesce(pl.col(name).cast(pl.Int64, strict=False), named)


def _require(valid: pl.Series, column: pl.Series, fault: Fault) -> None:
    if not valid.all():
        row = (~valid).arg_true()[0]
        cause = f"{excerpt(column[row])} is not a time; use a number or a date such as 2026-03-02 09:15:00"
        raise fault(row, cause)
