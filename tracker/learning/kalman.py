"""Fits the numbers in a `kalman` model to tables of readings, by maximum likelihood. No labels are needed."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.errors import TrackerError, suggest
from tracker.estimators.kalman import KalmanConfig, KalmanFilter, steps
from tracker.estimators.kalman.sequences import forward
from tracker.learning.rounding import rounded
from tracker.numerics.gaussian import log_density
from tracker.numerics.types import Floats
from tracker.tables import DataTable

Recording = tuple[Floats, Floats]
"""One entity's ascending times (rows,) and parsed readings (rows, inputs)."""

_SPREADS = ("sd", "wander", "slope_sd", "slope_wander", "strength")
_DURATIONS = ("timescale", "period", "memory")
_NUDGE = 1e-5
_MOST_GAPS = 200
_LONGEST_STRIDE = 1.0


@dataclass(frozen=True)
class FittedKalman:
    """The result of `fit_kalman`."""

    config: dict[str, Any]
    """The model's section of a config, as it was given but for the fitted numbers."""
    log_likelihood: float
    """Of the readings, one step ahead, before the numbers were rounded."""
    readings: int
    rejected: int
    """Cells left out because the engine would reject them."""
    converged: bool


@dataclass(frozen=True)
class _Parameter:
    path: tuple[str, ...]
    start: float
    unit: float | None = None
    """The size of a large change; None for a positive number, which is searched by its logarithm."""

    def at(self, x: float) -> float:
        return self.start * math.exp(x) if self.unit is None else self.start + self.unit * x


def fit_kalman(
    settings: Mapping[str, Any],
    tables: Sequence[DataTable],
    *,
    fixed: Collection[str] = (),
    horizon: float | None = None,
    entities: Collection[str] | None = None,
    iterations: int = 50,
    progress: Callable[[str], None] = lambda message: None,
) -> FittedKalman:
    """Improves a model's section of a config, starting from the numbers that it holds.

    Spreads, timescales, periods, means, volatility and weights other than 0 and ±1 are free, where written,
    unless their path matches a pattern in `fixed`, such as `components.*.period`. The starting belief of a
    level or trend is kept. With a `horizon` in seconds, the log density of forecasts that far ahead is added
    to the likelihood, which serves forecasts better where the model is only roughly right.
    """
    model = KalmanFilter(KalmanConfig.model_validate(settings))
    recordings, rejected = _recordings(model, tables, entities)
    recordings = [(_coarse(times), values) for times, values in recordings]
    parameters = _free(list(_parameters(model.config)), fixed)
    count = sum(int((~np.isnan(values)).sum()) for _, values in recordings)
    if count <= len(parameters):
        raise TrackerError(f"{count} readings are too few to fit {len(parameters)} numbers")

    def scores(x: Floats, ahead: float | None = horizon) -> Floats:
        numbers = [parameter.at(value) for parameter, value in zip(parameters, x.tolist(), strict=True)]
        try:
            trial = KalmanFilter(KalmanConfig.model_validate(_written(settings, parameters, numbers)))
        except ValueError:
            return np.array([-math.inf])
        return np.concatenate([_scores(trial, recording, ahead) for recording in recordings])

    best, converged = _maximise(scores, len(parameters), iterations, progress)
    numbers = [_rounded(parameter, x) for parameter, x in zip(parameters, best.tolist(), strict=True)]
    total = float(scores(best, None).sum())
    return FittedKalman(_written(settings, parameters, numbers), total, count, rejected, converged)


def forecasts(settings: Mapping[str, Any], table: DataTable, rows: NDArray[np.bool_]) -> dict[str, Floats]:
    """For each input, (readings, 4): the mean and sd expected from earlier rows, the reading, and the entity.

    Only the chosen `rows` are given, and neither censored readings nor an entity's first row.
    """
    model = KalmanFilter(KalmanConfig.model_validate(settings))
    assert table.times is not None
    owners = np.unique(table.entities or [""] * len(rows), return_inverse=True)[1]
    found: dict[str, list[Floats]] = {name: [] for name in model.order}
    n = model.system.size
    for owner in np.unique(owners[rows]).tolist():
        ((times, values),) = _recordings(model, [table.filter(owners == owner)], None)[0]
        wanted = np.flatnonzero(times[1:] >= table.times[rows & (owners == owner)].min())
        times = _coarse(times)
        states, gaps = forward(model, times, values, width=n + n * n + steps.VOLATILITY)[1], np.diff(times)
        for gap in np.unique(gaps[wanted]).tolist():
            before = wanted[gaps[wanted] == gap]
            for name, index in model.order.items():
                sensor, readings = model.sensors[index], values[before + 1, index]
                mean, variance = _expected(model, sensor, states[before], gap)
                block = np.column_stack((mean, np.sqrt(variance), readings, np.full(len(mean), owner)))
                found[name].append(
                    block[(readings >= sensor[steps.BELOW]) & (readings <= sensor[steps.ABOVE])]
                )
    return {name: np.concatenate(parts) for name, parts in found.items() if sum(map(len, parts))}


def _coarse(times: Floats) -> Floats:
    """Each distinct gap costs a matrix exponential, so many of them are rounded, by 1.6% at most."""
    if len(np.unique(np.diff(times))) <= _MOST_GAPS:
        return times
    fraction, exponent = np.frexp(np.diff(times, prepend=times[:1]))
    return np.cumsum(np.ldexp(np.round(64 * fraction) / 64, exponent))


def _expected(model: KalmanFilter, sensor: Floats, states: Floats, ahead: float) -> tuple[Floats, Floats]:
    """The mean and variance of a sensor's reading, `ahead` seconds after each state."""
    n = model.system.size
    transition, volatile, steady = model.move(ahead)
    roots, scale = states[:, n : n + n * n].reshape(-1, n, n), states[:, n + n * n + steps.SCALE]
    weights = sensor[steps.WEIGHTS : steps.WEIGHTS + n]
    carried = weights @ transition
    variance = np.square(carried @ roots).sum(axis=1) + np.square(weights @ steady).sum()
    variance += scale * np.square(weights @ volatile).sum()
    variance += sensor[steps.VARIANCE] * (scale if sensor[steps.MEMORY] else 1.0)
    return sensor[steps.OFFSET] + states[:, :n] @ carried, variance


def _recordings(
    model: KalmanFilter, tables: Sequence[DataTable], entities: Collection[str] | None
) -> tuple[list[Recording], int]:
    recordings, rejected = [], 0
    for table in tables:
        if table.times is None:
            raise TrackerError(
                f"{table.path}: a Kalman filter needs each row's time; name that column `time`"
            )
        columns = {name: column for name in model.order if (column := table.find(name))}
        if not columns:
            raise TrackerError(f"{table.path}: no column is named as an input ({', '.join(model.order)})")
        values = np.full((len(table.times), len(model.order)), np.nan)
        for name, column in columns.items():
            for row, raw in enumerate(table.column(column).to_list()):
                try:
                    values[row, model.order[name]] = model.inputs[name].parse(raw)
                except ValueError:
                    rejected += 1
        groups: dict[str, list[int]] = {}
        for row in np.argsort(table.times, kind="stable").tolist():
            groups.setdefault(table.entities[row] if table.entities else "", []).append(row)
        for entity, rows in groups.items():
            if entities is None or entity in entities:
                recordings.append(_distinct(table.times[rows], values[rows]))
    return recordings, rejected


def _distinct(times: Floats, values: Floats) -> Recording:
    """Drops repeats of a time and value, as the engine does: they would make a sensor look free of noise."""
    for column in values.T:
        first = np.unique(np.column_stack([times, np.nan_to_num(column, nan=np.inf)]), True, axis=0)[1]
        column[np.setdiff1d(np.arange(len(times)), first)] = np.nan
    read = ~np.isnan(values).all(axis=1)
    return times[read], values[read]


def _parameters(config: KalmanConfig) -> Iterator[_Parameter]:
    def weights(terms: Mapping[str, float] | None, *path: str) -> Iterable[_Parameter]:
        return [
            _Parameter((*path, name), weight, abs(weight))
            for name, weight in (terms or {}).items()
            if abs(weight) not in (0, 1)
        ]

    for name, part in config.components.items():
        kept = ("sd", "slope_sd", "mean") if part.per else ()
        for key in sorted(part.model_fields_set.difference(kept)):
            if key == "mean":
                yield _Parameter(("components", name, key), part.mean, part.sd or abs(part.mean) or 1.0)
            elif key in _SPREADS + _DURATIONS and getattr(part, key):
                yield _Parameter(("components", name, key), getattr(part, key))
        yield from weights(part.follows, "components", name, "follows")
    for name, terms in (config.variables or {}).items():
        yield from weights(terms, "variables", name)
    for name, sensor in config.inputs.items():
        yield _Parameter(("inputs", name, "sd"), sensor.sd)
        yield from weights(sensor.measures, "inputs", name, "measures")
    if config.volatility:
        for key in sorted(config.volatility.model_fields_set - {"input"}):
            yield _Parameter(("volatility", key), getattr(config.volatility, key))


def _free(parameters: list[_Parameter], fixed: Collection[str]) -> list[_Parameter]:
    paths = {".".join(parameter.path): parameter for parameter in parameters}
    for pattern in fixed:
        if not any(fnmatchcase(path, pattern) for path in paths):
            raise TrackerError(f"{pattern!r} matches nothing that is fitted; {suggest(pattern, paths)}")
    free = [found for path, found in paths.items() if not any(fnmatchcase(path, each) for each in fixed)]
    if not free:
        raise TrackerError("every number is fixed, so there is nothing to fit")
    return free


def _written(
    settings: Mapping[str, Any], parameters: Sequence[_Parameter], values: Sequence[object]
) -> dict[str, Any]:
    result = copy.deepcopy(dict(settings))
    for parameter, value in zip(parameters, values, strict=True):
        section = result
        for key in parameter.path[:-1]:
            section = section[key]
        section[parameter.path[-1]] = value
    return result


def _rounded(parameter: _Parameter, x: float) -> float | str:
    value = parameter.at(x)
    if parameter.unit is not None:
        return round(value, 3 - math.floor(math.log10(parameter.unit)))
    if parameter.path[-1] in _DURATIONS:
        for unit, size in (("days", DAY), ("h", HOUR), ("min", MINUTE)):
            if value >= 2 * size:
                return f"{rounded(value / size):.15g}{unit}"
    return rounded(value)


def _scores(model: KalmanFilter, recording: Recording, horizon: float | None) -> Floats:
    """Each row's log-likelihood, plus the log density of the readings that it forecasts."""
    (times, values), n = recording, model.system.size
    scores, states = forward(model, times, values, width=n + n * n + steps.VOLATILITY if horizon else 0)
    if not horizon:
        return scores
    later = np.minimum(np.searchsorted(times, times + 0.97 * horizon), len(times) - 1)
    on_time = np.abs(times[later] - times - horizon) <= 0.03 * horizon
    for sensor, readings in zip(model.sensors, values[later].T, strict=True):
        rows = on_time & (readings >= sensor[steps.BELOW]) & (readings <= sensor[steps.ABOVE])
        mean, variance = _expected(model, sensor, states, horizon)
        square = np.square(readings - mean) / variance
        within = np.minimum(square, sensor[steps.GATE] ** 2)
        cost = within + 2 * np.log(np.maximum(square / sensor[steps.GATE] ** 2, 1.0))
        scores[rows] += log_density(np.sqrt(cost), np.sqrt(variance))[rows]
    return scores


def _maximise(
    scores: Callable[[Floats], Floats], size: int, iterations: int, progress: Callable[[str], None]
) -> tuple[Floats, bool]:
    """Berndt, Hall, Hall and Hausman's method (1974), with Levenberg's damping.

    The rows' gradients give the curvature too, so it takes far fewer passes than a quasi-Newton search.
    """
    x, damping = np.zeros(size), 1.0
    current = scores(x)
    for iteration in range(1, iterations + 1):
        slopes = np.array([(scores(x + nudge) - current) / _NUDGE for nudge in _NUDGE * np.eye(size)])
        slopes[~np.isfinite(slopes)] = 0.0
        # A nudge that takes a reading across its gate makes a leap, which is no slope.
        slopes[np.abs(slopes) > 1e3 * (1 + np.abs(current))] = 0.0
        gradient, curvature, before = slopes.sum(axis=1), slopes @ slopes.T, current.sum()
        for _ in range(12):
            stride = np.linalg.solve(curvature + damping * np.eye(size), gradient)
            if np.abs(stride).max() <= _LONGEST_STRIDE and (trial := scores(x + stride)).sum() > before:
                break
            damping *= 5
        else:
            return x, True
        # Heavy tails overstate the curvature, so a longer stride is often better still.
        while np.abs(stride).max() <= _LONGEST_STRIDE and (far := scores(x + 2 * stride)).sum() > trial.sum():
            stride, trial = 2 * stride, far
        x, current, damping = x + stride, trial, max(damping / 5, 1e-6)
        progress(f"pass {iteration}: {current.mean():.5f} a row")
        if current.sum() - before < 1e-6 * len(current):
            return x, True
    return x, False
