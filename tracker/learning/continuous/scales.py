"""Tells from a column's name and readings whether it is an angle, or might be on a log scale."""

import math
import re
from typing import Any

import numpy as np

from tracker.learning.first_guess import TimeSeries
from tracker.learning.rounding import rounded
from tracker.models.axes import Circle, OnAxis

_TURNS: tuple[Any, ...] = ([0.0, math.tau], True, "degrees", [-180, 180])
"""The conventions, as a config states them."""
_DIRECTIONS = {
    "direction",
    "dir",
    "winddir",
    "winddirection",
    "heading",
    "bearing",
    "azimuth",
    "yaw",
    "course",
}
_RADIANS, _DEGREES = {"rad", "radians"}, {"deg", "degrees"}
_TEMPERATURES = {"temp", "temperature", "dew", "dewpoint", "celsius", "fahrenheit"}
_SLACK = 1e-3
"""In turns: how far rounding may take a reading past an end."""
_LEAST_RATIO = 3.0
"""Over a narrower range a logarithm is nearly a line, and the readings show little of what happens at 0."""
_MOST_ZEROS = 0.1


def find_angle(series: TimeSeries) -> Any:
    """The `angle` setting of a column that wraps around or is named as a direction, or else None."""
    words = _words(series.name)
    named = not _DIRECTIONS.isdisjoint([word for word in words if word not in _RADIANS | _DEGREES][-1:])
    fitting = []
    for setting in _TURNS:
        circle = OnAxis(angle=setting).axis
        assert isinstance(circle, Circle)
        beyond = np.maximum(circle.low - series.values, series.values - circle.high) / circle.turn
        codes = beyond > 0.5 + _SLACK  # The sensor refuses these.
        if (beyond[~codes] > _SLACK).any() or len(np.unique(series.values[codes])) > 2 or codes.mean() > 0.2:
            continue
        if len(np.unique((own := series[~codes]).values)) >= 5 and _wraps(own, circle):
            return setting
        # Numbers below 2π may be in either unit, or be codes for forwards and backwards.
        radians = circle.turn < 7
        if named and (_RADIANS & {*words} if radians else _DEGREES & {*words} or own.values.max() > 20):
            fitting.append(setting)
    return fitting[0] if fitting else None


def _wraps(series: TimeSeries, circle: Circle) -> bool:
    """Whether it passes from one end to the other in the way that it moves anywhere else.

    A load that switches between about 2 and about 355 does not: it keeps clear of the ends, or leaps there.
    """
    steps = np.abs(series.changes(circle))
    crossing = np.abs(series.changes()) > circle.turn / 2
    if not crossing.any() or not (others := steps[~crossing]).any():
        return False
    # A long step is likelier to cross any one place, so the usual one is weighted by its length.
    usual = float(others @ others / others.sum())
    seam = circle.turn - np.ptp(series.values)
    reach = 2 + 2 / math.sqrt(crossing.sum())
    return bool(seam <= reach * usual and np.median(steps[crossing]) <= min(reach * usual, circle.turn / 4))


def log_floor(series: TimeSeries) -> float | None:
    """For a column that might be on a log scale, the limit below which a reading is to be taken as a bound.

    A temperature never is: its zero is arbitrary, so a mild season says nothing against a frost.
    """
    positive = series.values[series.values > 0]
    if series.values.min() < 0 or len(positive) < (1 - _MOST_ZEROS) * len(series.values):
        return None
    (low, high), distinct = np.quantile(positive, [0.05, 0.95]), np.unique(positive)
    if high < _LEAST_RATIO * low or not _TEMPERATURES.isdisjoint(_words(series.name)):
        return None
    if len(positive) < len(series.values):
        return rounded(distinct[0] / 2)
    return rounded(float(np.clip(np.diff(distinct).min(), distinct[0] / 50, distinct[0])) / 2)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
