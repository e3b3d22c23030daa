"""Turns the times of a wall clock into instants, through the hour that it shows twice in autumn."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tracker.base.times import DAY, HOUR, MINUTE, YEAR, parse_zone
from tracker.numerics.types import Floats, Indices, Mask

_ABBREVIATIONS = {
    0: "z ut utc gmt wet",
    1: "cet mez west",
    2: "cest mesz eet sast",
    3: "eest msk",
    8: "awst hkt sgt",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
    -4: "edt",
    -5: "est cdt",
    -6: "mdt",
    -7: "mst pdt",
    -8: "pst akdt",
    -9: "akst",
    -10: "hst",
}
"""Hours east of Greenwich → its names. Those in wide use for several zones, as CST, BST and IST, lack."""
_OFFSETS = {name: hours * HOUR for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_EPOCH = datetime(1970, 1, 1)
TOLD_BY_THEIR_CHANGE = ("Europe/London", "Europe/Berlin", "Europe/Helsinki")
"""Europe changes its clocks at one instant, so the hour that comes twice gives the offset."""
_OTHER_CHANGES = ("America/New_York", "Australia/Sydney", "America/Santiago", "Africa/Cairo")
"""A zone for each other night on which many clocks go back."""
_LATE = 5 * MINUTE
"""A row that goes back by less may merely have been delayed."""


class Instants(NamedTuple):
    """What `localise` makes of a wall clock's times."""

    seconds: Floats
    skipped: Mask
    """The times that the clock never showed, since it was put forward."""
    guessed: Mask
    """Those that it showed twice, where the rows' order does not say which is meant."""
    mixed: Mask
    """Those of the guessed that are sure to be out of order."""


class Repeat(NamedTuple):
    """What `repeated_hour` has found."""

    row: int
    zone: ZoneInfo
    sure: bool
    """False if a change of the clocks would leave an unusual gap there, so that a late row is as likely."""


def abbreviation_offset(name: str, zone: tzinfo | None, near: float) -> float | None:
    """The seconds east of Greenwich that a name such as `cest` stands for, in this zone if that uses it."""
    for season in (0, YEAR / 2, YEAR / 4, -YEAR / 4) if zone else ():
        moment = _moment(near + season).replace(tzinfo=zone)
        if str(moment.tzname()).casefold() == name:
            return _offset(moment)
    return _OFFSETS.get(name)


def named_zone(header: str) -> tzinfo | None:
    """The zone that a column's name states, as `time (Europe/Berlin)` and `Date Time, GMT-05:00` do."""
    if place := re.search(r"\b[A-Z][a-z]+(/[A-Z][A-Za-z_]+)+", header):
        with suppress(ValueError):
            return parse_zone(place[0])
    pattern = r"(?<![a-z])(?:utc|gmt)(?![a-z])(?:\s*([-+])(\d\d?):?([0-5]\d)?)?"
    if not (match := re.search(pattern, header.casefold().replace("−", "-"))) or int(match[2] or 0) > 14:
        return None
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def both_passes(walls: Floats, zone: tzinfo) -> tuple[Floats, Floats]:
    """The instants at which the clock first and last showed each time. Mostly they are the same."""
    return walls - _offsets(walls, zone, 0), walls - _offsets(walls, zone, 1)


def changes_near(wall: float, zone: tzinfo) -> bool:
    """Whether the zone's clocks show this time twice, or the instant before it."""
    return bool(np.less(*both_passes(np.array([wall - 1, wall]), zone)).any())


def localise(walls: Floats, zone: tzinfo, series: Indices) -> Instants:
    """`series` numbers the rows of each entity or sensor, whose order tells the two passes of an hour."""
    first, second = both_passes(walls, zone)
    # A logger may call the instant of the change by its old name.
    before = [each + 1 for each in both_passes(walls - 1, zone)]
    skipped = (first > second) & (before[0] > before[1])
    twice, closing = first < second, (first == second) & (before[0] < before[1])
    guessed, mixed = np.zeros((2, len(walls)), bool)
    for rows in _each_forwards(walls, series, np.isin(series, series[twice])):
        early = rows[:-1][closing[rows[:-1]] & twice[rows[1:]]]
        twice[early], first[early] = True, before[0][early]
        own = rows[twice[rows]]
        repeats = len(np.unique(walls[rows[~twice[rows]]])) < 0.9 * (len(rows) - len(own))
        years = np.round((walls[own] - walls[own[0]]) / YEAR)
        for night in (own[years == year] for year in np.unique(years)):
            if (later := _second_pass(walls[night], repeats)) is None:
                guessed[night], mixed[night] = True, (np.diff(walls[night]) < -_LATE).any()
            else:
                first[night[later]] = second[night[later]]
    return Instants(first, skipped, guessed, mixed)


def repeated_hour(walls: Floats, series: Indices) -> Repeat | None:
    """Where the times go back or come in pairs just when some zone's clocks do."""
    rows = np.argsort(series, kind="stable")
    steps = np.where(np.diff(series[rows]) == 0, np.diff(walls[rows]), np.nan)
    steps *= -1 if (steps < 0).sum() > (steps > 0).sum() else 1
    back, level = (steps < -_LATE) & (steps >= -HOUR), steps == 0
    # The earlier of each two, since a logger may call the instant of the change by either name.
    earlier = np.minimum(walls[rows[:-1]], walls[rows[1:]])
    nightly = (earlier + HOUR) % DAY < 5 * HOUR
    if not (nights := np.unique(earlier[(back | level) & nightly] // DAY)).size:
        return None
    near = nightly & np.isin(earlier // DAY, nights) & (np.abs(steps) <= HOUR)
    for zone in map(ZoneInfo, (*TOLD_BY_THEIR_CHANGE, *_OTHER_CHANGES)):
        inside = near.copy()
        inside[near] = np.less(*both_passes(earlier[near], zone))
        for marks, least in ((back, 1), (level, max(1, inside.sum() / 3))):
            by_chance = (marks & ~inside).sum() / max(1, (~inside).sum()) * inside.sum()
            if (found := marks & inside).sum() >= max(least, 10 * by_chance):
                gaps = steps[(steps > 0) & ~inside]
                usual = max(_LATE, 1.5 * np.quantile(gaps, 0.95)) if gaps.size else HOUR
                sure = marks is level or steps[found].min() + HOUR <= usual
                return Repeat(int(rows[1:][found].min()), zone, bool(sure))
    return None


def _each_forwards(walls: Floats, series: Indices, chosen: Mask) -> Iterator[Indices]:
    """The chosen rows of each series, turned round if they run from the newest."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(series[rows], kind="stable")]
    for own in np.split(rows, np.flatnonzero(np.diff(series[rows])) + 1) if len(rows) else ():
        steps = np.diff(walls[own])
        ends = walls[own[-1]] - walls[own[0]]
        yield own[::-1] if (ends if abs(ends) >= HOUR else np.sign(steps).sum()) < 0 else own


def _second_pass(walls: Floats, repeats: bool) -> Mask | None:
    """Which of one night's doubtful times come after the change. `repeats` says that rows share times."""
    steps = np.diff(walls)
    back = np.flatnonzero(steps < 0)
    if len(back := back[steps[back] < -_LATE] if len(back) > 1 else back) == 1:
        return np.asarray(np.arange(len(walls)) > back[0])
    if not len(back) and not repeats and (steps == 0).any():  # They are hourly, or were sorted as text.
        return np.asarray(np.append(False, steps == 0))
    return None


def _offsets(walls: Floats, zone: tzinfo, fold: int) -> Floats:
    """The zone is asked once for each day, and once for each minute of a day on which it changes."""

    def at(times: Floats) -> Floats:
        return np.array([_offset(_moment(each).replace(tzinfo=zone, fold=fold)) for each in times.tolist()])

    days, day = np.unique(walls // DAY * DAY, return_inverse=True)
    before = at(days - 1)
    offsets, changing = before[day], (before != at(days + DAY))[day]
    minutes, minute = np.unique(walls[changing] // MINUTE * MINUTE, return_inverse=True)
    offsets[changing] = at(minutes)[minute]
    return offsets


def _moment(wall: float) -> datetime:
    return _EPOCH + timedelta(seconds=min(max(wall, -1900 * YEAR), 8000 * YEAR))


def _offset(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()
