"""Whole sequences: likelihood, filtering and smoothing.

Each function takes ascending `times` (rows,) in seconds, and `readings`: for any of the model's inputs,
a value for each row, as a message would hold it. None and NaN are missing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import TrackerError, suggest
from tracker.estimators.kalman import steps
from tracker.estimators.kalman.filter import KalmanFilter
from tracker.estimators.kalman.system import Floats

Readings = Mapping[str, Iterable[object]]


@dataclass(frozen=True)
class Track:
    mean: dict[str, Floats]
    sd: dict[str, Floats]
    """Each variable's belief at each row."""
    state_means: Floats
    state_covariances: Floats
    """(rows, n) and (rows, n, n), for the elements in the model's `system.names`."""
    log_likelihood: float


def log_likelihood(model: KalmanFilter, times: ArrayLike, readings: Readings) -> float:
    return float(forward(model, *_parse(model, times, readings), width=0)[0].sum())


def filter_sequence(model: KalmanFilter, times: ArrayLike, readings: Readings) -> Track:
    """The belief at each row given the readings up to it, as the engine would publish it."""
    n = model.system.size
    scores, states = forward(model, *_parse(model, times, readings), width=n + n * n)
    return _track(model, states[:, :n], states[:, n:].reshape(-1, n, n), scores)


def smooth(model: KalmanFilter, times: ArrayLike, readings: Readings) -> Track:
    """The belief at each row given all readings (Rauch, Tung and Striebel 1965), in square-root form.

    Volatility, spikes and jumps stay as the filter judged them.
    """
    n, (stamps, values) = model.system.size, _parse(model, times, readings)
    own = n + n * n + steps.VOLATILITY
    scores, states = forward(model, stamps, values, width=own + steps.PER_INPUT * len(model.order))
    means, roots = states[:, :n].copy(), states[:, n : n + n * n].reshape(-1, n, n).copy()
    jumps = np.sqrt(states[:, own + steps.WIDENED :: steps.PER_INPUT]) * ~np.isnan(values)
    directions = model.sensors[:, steps.WEIGHTS + n :].T
    for t in range(len(stamps) - 2, -1, -1):
        transition, volatile, steady = model.move(float(stamps[t + 1] - stamps[t]))
        noise = np.sqrt(states[t, n + n * n + steps.SCALE]) * volatile + steady
        # Roots of the next state and this one, over the same independent normals.
        ahead = np.hstack([transition @ roots[t], noise, directions * jumps[t + 1]])
        here = np.hstack([roots[t], np.zeros((n, ahead.shape[1] - n))])
        units = np.linalg.norm(ahead, axis=1)
        units[units == 0] = 1.0
        gain = here @ np.linalg.pinv(ahead / units[:, None], rcond=1e-12) / units
        means[t] += gain @ (means[t + 1] - transition @ means[t])
        roots[t] = np.linalg.qr(np.hstack([here - gain @ ahead, gain @ roots[t + 1]]).T).R.T
    return _track(model, means, roots, scores)


def forward(model: KalmanFilter, times: Floats, values: Floats, width: int) -> tuple[Floats, Floats]:
    """Each row's log-likelihood, and the first `width` numbers of the state after it.

    `values` (rows, inputs) are already parsed, and in the model's `order`.
    """
    elapsed = np.diff(times, prepend=times[:1])
    gaps, which = np.unique(elapsed, return_inverse=True)
    moves = np.array([model.move(gap) for gap in gaps.tolist() or [0.0]])
    states = np.empty((len(times), width))
    return steps.run(model.start(), moves, which, elapsed, model.sensors, values, states), states


def _parse(model: KalmanFilter, times: ArrayLike, readings: Readings) -> tuple[Floats, Floats]:
    stamps = np.asarray(times, np.float64)
    if stamps.ndim != 1 or not np.isfinite(stamps).all() or (np.diff(stamps) < 0).any():
        raise TrackerError("times must be a list of finite seconds, in ascending order")
    values = np.full((len(stamps), len(model.order)), np.nan)
    for name, column in readings.items():
        if name not in model.order:
            raise TrackerError(f"unknown input {name!r}; {suggest(name, model.order)}")
        try:
            parsed = list(map(model.inputs[name].parse, column))
        except ValueError as error:
            raise TrackerError(f"{name}: {error}") from None
        if len(parsed) != len(stamps):
            raise TrackerError(f"{name} has {len(parsed)} values for {len(stamps)} times")
        values[:, model.order[name]] = np.array(parsed, np.float64)
    return stamps, values


def _track(model: KalmanFilter, departures: Floats, roots: Floats, scores: Floats) -> Track:
    means = departures + model.system.means
    return Track(
        dict(zip(model.variables, model.weights @ means.T, strict=True)),
        dict(zip(model.variables, np.linalg.norm(model.weights @ roots, axis=2).T, strict=True)),
        means,
        roots @ roots.transpose(0, 2, 1),
        float(scores.sum()),
    )
