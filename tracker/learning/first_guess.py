"""The continuous model that a fit starts from, where the user gives none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators.fitting import Request
from tracker.learning.held_out import hold_out
from tracker.learning.labelled import in_order, is_numeric, read_features
from tracker.learning.rounding import clock_settings, duration, rounded, rounded_gaussian
from tracker.models.axes import LINE, LOGARITHM, Axis
from tracker.numerics.types import Floats, Indices, Mask
from tracker.tables import DataTable


@dataclass(frozen=True)
class Guess:
    """A model's settings, with numbers of the right size."""

    settings: dict[str, Any]
    fixed: Sequence[str] = ()
    """Patterns for the numbers that are settled already."""
    notes: Sequence[str] = ()
    """What was found, in words."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """One column's numbers, in the order of entity and then time."""

    name: str
    times: Floats
    values: Floats
    entities: Indices
    held_out: Mask
    """The readings that the fit is scored on."""

    def __getitem__(self, rows: Mask | Indices) -> "TimeSeries":
        columns = ("times", "values", "entities", "held_out")
        return replace(self, **{key: getattr(self, key)[rows] for key in columns})

    @property
    def follows(self) -> Mask:
        """Whether each reading after the first is the next of one entity."""
        found: Mask = (np.diff(self.entities) == 0) & (np.diff(self.times) > 0)
        return found

    @property
    def gap(self) -> float:
        """The usual time between readings."""
        return float(np.median(np.diff(self.times)[self.follows]))

    def changes(self, axis: Axis = LINE) -> Floats:
        """From each reading to the next."""
        found: Floats = axis.near(np.diff(axis.point(self.values)), 0.0)[self.follows]
        return found


def read_series(table: DataTable, request: Request) -> list[TimeSeries]:
    """Each numeric column that can be an input."""
    order, times, entities = in_order(table)
    held_out, found = hold_out(times, entities)[0], []
    label = table.column(request.label) if request.label else None
    if label is not None and not is_numeric(label):
        raise TrackerError(
            f"{table.path}: {label.name!r} holds states, and this family tracks numbers; leave out --family"
        )
    features = read_features(table, None if label is None else label.name, order, request)
    truths = () if request.inputs else {table.find(TRUE + feature.name) for feature in features}
    for feature in features:
        if feature.name in truths:
            request.progress(f"Leaving out {feature.name!r}: it holds another column's true values")
            continue
        series = TimeSeries(feature.name, times, feature.values, entities, held_out)[
            ~np.isnan(feature.values)
        ]
        if not feature.choices and series.follows.any():
            found.append(series)
            continue
        cause = "it holds no numbers that follow one another in time"
        if request.inputs:
            raise TrackerError(f"{table.path}: {feature.name!r} cannot be an input: {cause}")
        request.progress(f"Leaving out {feature.name!r}: {cause}")
    if not found:
        raise TrackerError(f"{table.path}: no column of numbers is left to be an input")
    return found


def noise(series: TimeSeries, axis: Axis = LINE) -> float:
    """Half of the usual change, for the sensor's noise and the process's alike."""
    return rounded(float(np.abs(series.changes(axis)).mean() or axis.point(series.values).std())) / 2


def level(series: TimeSeries, axis: Axis = LINE) -> dict[str, Any]:
    """A Kalman component that wanders."""
    points = axis.point(series.values)
    if axis.turn:
        direction = np.angle(np.exp(1j * math.tau * points / axis.turn).sum()) * axis.turn / math.tau
        prior = rounded_gaussian(float(axis.value(direction)), axis.turn / 2)
    else:
        # Ten spreads of a logarithm would put the first belief's mean out by many powers of ten.
        spread, width = float(points.std()), 3 if axis is LOGARITHM else 10
        prior = rounded_gaussian(float(points.mean()), spread) | {"sd": rounded(width * spread)}
    return {"type": "level", **prior, "wander": noise(series, axis), "per": duration(series.gap)}


def vitals(columns: Sequence[TimeSeries]) -> Guess:
    """A `particle` model with a vital and a sensor for each column."""
    processes = {
        each.name: rounded_gaussian(float(each.values.mean()), float(each.values.std()))
        | {"timescale": duration(10 * each.gap)}
        for each in columns
    }
    sensors = {each.name: {"sd": noise(each)} for each in columns}
    clock = clock_settings(min(each.gap for each in columns))
    return Guess({"family": "particle", "vitals": processes, "inputs": sensors} | clock)
