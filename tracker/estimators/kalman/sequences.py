"""Whole sequences: likelihood, filtering and smoothing.

Each function takes ascending `times` (rows,) in seconds, and `readings`: for any of the model's inputs,
a value for each row, as a message would hold it. None and NaN are missing.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import TrackerError, suggest
from tracker.estimators.columns import checked_times, distinct_gaps, plain_numbers
from tracker.estimators.kalman import passes
from tracker.estimators.kalman.system import System
from tracker.estimators.protocol import Beliefs, Variable
from tracker.models.axes import LOGARITHM, Axis
from tracker.models.censoring import CensoredNumber
from tracker.numerics.types import Floats, Indices

Readings = Mapping[str, Iterable[object]]


class LinearModel(Protocol):
    """What these functions read of a `KalmanFilter`."""

    system: System
    parsers: dict[str, CensoredNumber]
    variables: Mapping[str, Variable]
    order: dict[str, int]
    sensors: Floats
    weights: Floats
    health_at: int

    @property
    def move(self) -> Callable[[float], Floats]: ...
    def start(self) -> Floats: ...


@dataclass(frozen=True)
class Track:
    """A filter's or a smoother's beliefs over a whole sequence."""

    mean: dict[str, Floats]
    sd: dict[str, Floats]
    """Each variable's belief at each row."""
    state_means: Floats
    state_covariances: Floats
    """(rows, n) and (rows, n, n), for the elements in the model's `system.names`."""
    log_likelihood: float
    normals: dict[str, tuple[Axis, Floats, Floats]]
    """Each variable's axis, and its means and sds there. The state is on those axes too."""

    def beliefs(self, row: int) -> Beliefs:
        """One row's, with their quantiles."""
        return {name: axis.belief(m.item(row), s.item(row)) for name, (axis, m, s) in self.normals.items()}


def log_likelihood(model: LinearModel, times: ArrayLike, readings: Readings) -> float:
    """log p(all readings), from the filter's one-step predictions."""
    return float(_Filtered(model, *_parse(model, times, readings), slice(0, 0)).scores.sum())


def filter_sequence(model: LinearModel, times: ArrayLike, readings: Readings) -> Track:
    """The belief at each row given the readings up to it, as the engine would publish it."""
    n = model.system.size
    found = _Filtered(model, *_parse(model, times, readings), slice(n, n + n * n))
    return _track(model, found, found.states, found.places)


def smooth(model: LinearModel, times: ArrayLike, readings: Readings) -> Track:
    """The belief at each row given all readings (Rauch, Tung and Striebel 1965), in square-root form.

    Volatility, spikes and jumps stay as the filter judged them.
    """
    return smooth_parsed(model, *_parse(model, times, readings))


def smooth_parsed(model: LinearModel, stamps: Floats, values: Floats, start: Floats | None = None) -> Track:
    """`smooth`, for `values` (inputs, rows) that are already parsed, and in the model's `order`."""
    found, n = _Filtered(model, stamps, values, slice(0, model.health_at), start), model.system.size
    roots, filtered = np.empty((len(stamps), n * n)), (found.means, found.states, found.places)
    places = passes.run_back(found.size, *filtered, found.moves, found.which, model.sensors, values, roots)
    return _track(model, found, roots, places)


def forward(model: LinearModel, times: Floats, values: Floats, width: int) -> tuple[Floats, Floats]:
    """Each row's log-likelihood, and the first `width` numbers of the state after it, other than `AGE`.

    `values` (rows, inputs) are already parsed, and in the model's `order`.
    """
    found = _Filtered(model, checked_times(times), np.ascontiguousarray(values.T), slice(0, width))
    states = found.states.take(found.places, axis=0)
    states[:, : model.system.size] = found.means[:, :width]
    return found.scores, states


class _Filtered:
    """What `passes.run` takes and gives."""

    def __init__(
        self, model: LinearModel, stamps: Floats, values: Floats, kept: slice, start: Floats | None = None
    ) -> None:
        self.size = (0,) * model.system.size
        start = (model.start() if start is None else start)[: model.health_at].copy()
        gaps, which = distinct_gaps(stamps)
        self.moves = np.array([model.move(gap) for gap in gaps])
        self.which = np.zeros(len(stamps), np.intp) if which is None else which
        # NumPy asks for huge pages, which Numba does not. Faults on small ones cost as much as filtering.
        self.states = np.empty((len(stamps), kept.stop - kept.start))
        points, stretch = on_axes(model, values)
        self.scores, self.means, self.places = passes.run(
            self.size, start, self.moves, self.which, stamps, model.sensors, points, self.states, kept.start
        )
        if points is not values:
            self.scores += stretch


def on_axes(model: LinearModel, values: Floats) -> tuple[Floats, Floats | float]:
    """Parsed `values` (inputs, rows) as points on their axes, and what each row's log-likelihood gains."""
    parsers = [model.parsers[name] for name in model.order]
    if all(parse.axis is not LOGARITHM for parse in parsers):
        return values, 0.0
    points, stretches = zip(
        *(parse.points(own) for parse, own in zip(parsers, values, strict=True)), strict=True
    )
    return np.array(points), sum(stretches)


def _parse(model: LinearModel, times: ArrayLike, readings: Readings) -> tuple[Floats, Floats]:
    """The stamps, and the values as (inputs, rows)."""
    stamps = checked_times(times)
    values = np.empty((len(model.order), len(stamps)))
    values.fill(np.nan)
    for name, column in readings.items():
        if name not in model.order:
            raise TrackerError(f"unknown input {name!r}; {suggest(name, model.order)}")
        parse = model.parsers[name]
        try:
            if (parsed := plain_numbers(parse, column)) is None:
                parsed = np.array(list(map(parse, column)), np.float64)
        except ValueError as error:
            raise TrackerError(f"{name}: {error}") from None
        if len(parsed) != len(stamps):
            raise TrackerError(f"{name} has {len(parsed)} values for {len(stamps)} times")
        values[model.order[name]] = parsed
    return stamps, values


def _track(model: LinearModel, found: _Filtered, roots: Floats, places: Indices) -> Track:
    n, (means, sds) = model.system.size, np.empty((2, len(model.weights), len(places)))
    work = np.empty(n * n + n)
    passes.describe(
        found.size, found.means, roots, places, model.system.means, model.weights, work, means, sds
    )
    normals = {name: (each.axis, means[i], sds[i]) for i, (name, each) in enumerate(model.variables.items())}
    moments = {name: axis.moments(*normal) for name, (axis, *normal) in normals.items()}
    return Track(
        {name: mean for name, (mean, _) in moments.items()},
        {name: sd for name, (_, sd) in moments.items()},
        found.means,
        roots.reshape(-1, n, n),
        float(found.scores.sum()),
        normals,
    )
