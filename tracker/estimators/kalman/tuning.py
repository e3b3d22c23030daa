"""A `kalman` model as the fitter sees it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tracker.estimators.kalman import steps
from tracker.estimators.kalman.config import KalmanConfig
from tracker.estimators.kalman.filter import KalmanFilter
from tracker.estimators.kalman.sequences import forward, on_axes
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import FilterTrace, Place, Tunable, Tuning, sample_table, written
from tracker.models.axes import Circle
from tracker.numerics.gaussian import log_density
from tracker.numerics.types import Floats, Indices

_NOISES = ("sd", "wander", "slope_wander")
_DURATIONS = ("timescale", "period", "memory")
_BULK = 3.0
"""A forecast's error counts for at most so many sds in setting its spread, as in Huber's proposal 2.
Otherwise a few large surprises would widen every interval."""
_MOST_GAPS = 200
_MOST_CELLS = 40_000_000
"""Of the states that one pass keeps."""

_Entity = tuple[Floats, Floats, Floats, Indices]
"""Times (steps,), readings (inputs, steps), the distinct gaps, and the one that leads to each step."""


class KalmanTuning(Tuning[_Entity]):
    """Spreads, durations, means, volatility and weights other than 0 and ±1 are free, where written.

    The starting belief of a level or a trend is kept.
    """

    def __init__(self, model: KalmanFilter, horizon: float | None = None) -> None:
        self._model, self._horizon = model, horizon
        keys = {"family", "components", "variables", "inputs", "volatility"}
        self._settings = model.config.model_dump(include=keys, exclude_unset=True, by_alias=True)
        self.tunables, self.sensors = list(_tunables(model.config)), list(model.order)
        self.axes = {name: parse.axis for name, parse in model.parsers.items()}
        self.unwritten_means = dict(_unwritten_means(model))
        self.most_steps = min(self.most_steps, _MOST_CELLS // model.health_at)

    def looking_ahead(self, horizon: float) -> "KalmanTuning":
        return KalmanTuning(self._model, horizon)

    def prepare(self, steps: Sequence[Step]) -> _Entity:
        gaps = np.array([step.elapsed for step in steps])
        if len(np.unique(gaps)) > _MOST_GAPS:
            # Each distinct gap costs a matrix exponential, so they are rounded, by 1.6% at most.
            fraction, exponent = np.frexp(gaps)
            gaps = np.ldexp(np.round(64 * fraction) / 64, exponent)
        return np.cumsum(gaps), sample_table(steps, self.sensors), *np.unique(gaps, return_inverse=True)

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[_Entity], variables: Sequence[str]
    ) -> list[FilterTrace]:
        model = KalmanFilter(KalmanConfig.model_validate(written(self._settings, numbers)))
        return [self._trace(model, entity, variables) for entity in entities]

    def _trace(self, model: KalmanFilter, entity: _Entity, variables: Sequence[str]) -> FilterTrace:
        (times, values, gaps, which), n = entity, model.system.size
        width = n + n * n + steps.VOLATILITY
        scores, states = forward(model, times, values.T, width)
        values, log_slopes = on_axes(model, values)
        scores -= log_slopes
        moves = np.array([model.move(gap) for gap in gaps.tolist()])
        first = _forecast(model, values[:, :1], model.start()[None, :width], moves, which[:1])
        rest = _forecast(model, values[:, 1:], states[:-1], moves, which[1:])
        errors, sds = np.concatenate([first, rest], axis=2)
        if self._horizon:
            scores = scores + _scores_ahead(model, times, values, states, self._horizon)
        beliefs = {}
        for name, weights in zip(model.variables, model.weights, strict=True):
            if name in variables:
                spread = np.linalg.norm(weights @ states[:, n : n + n * n].reshape(-1, n, n), axis=1)
                beliefs[name] = np.array([(states[:, :n] + model.system.means) @ weights, spread])
        return FilterTrace(scores, errors, sds, beliefs, float(np.sum(log_slopes)))


def _forecast(model: KalmanFilter, values: Floats, states: Floats, moves: Floats, which: Indices) -> Floats:
    """(2, inputs, rows): errors and sds, for readings that are taken one of the `moves` after each state."""
    n, found = model.system.size, np.empty((2, *values.shape))
    roots, scale = states[:, n : n + n * n].reshape(-1, n, n), states[:, n + n * n + steps.SCALE]
    for index, (sensor, readings) in enumerate(zip(model.sensors, values, strict=True)):
        measured = (readings >= sensor[steps.BELOW]) & (readings <= sensor[steps.ABOVE])
        if not measured.any():
            found[:, index] = np.nan
            continue
        seen = sensor[steps.WEIGHTS : steps.WEIGHTS + n] @ moves
        carried, (volatile, steady) = seen[:, 0].take(which, axis=0), np.square(seen[:, 1:]).sum(axis=2).T
        spread = np.einsum("ti,tij->tj", carried, roots)
        variance = np.einsum("tj,tj->t", spread, spread) + steady[which] + scale * volatile[which]
        variance += sensor[steps.VARIANCE] * (scale if sensor[steps.MEMORY] else 1.0)
        mean = sensor[steps.OFFSET] + np.einsum("ti,ti->t", carried, states[:, :n])
        if turn := sensor[steps.TURN]:
            mean = Circle(0.0, turn).near(mean, readings)
        found[:, index] = np.where(measured, readings - mean, np.nan), np.sqrt(variance)
    return found


def _scores_ahead(model: KalmanFilter, times: Floats, values: Floats, states: Floats, ahead: float) -> Floats:
    """For each state, the log density of the readings that are taken about so many seconds later."""
    later = np.minimum(np.searchsorted(times, times + 0.97 * ahead), len(times) - 1)
    due = np.where(np.abs(times[later] - times - ahead) <= 0.03 * ahead, values[:, later], np.nan)
    errors, sds = _forecast(model, due, states, model.move(ahead)[None], np.zeros(len(times), np.intp))
    squares, bulk = np.square(errors / sds), _BULK**2
    costs = np.minimum(squares, bulk) + bulk * np.log(np.maximum(squares / bulk, 1.0))
    total: Floats = np.nansum(log_density(np.sqrt(costs), sds), axis=0)
    return total


def _unwritten_means(model: KalmanFilter) -> Iterator[tuple[str, Place]]:
    """A level, a trend or a bias can take up any mean, and an angle's has no size."""
    for name, sensor in model.config.inputs.items():
        sources = model.sources(sensor.measures or [name])
        parts = {key: part for key, part in model.config.components.items() if key in sources}
        if not model.parsers[name].axis.turn and all(
            part.type in ("reverting", "oscillation", "follower") and "mean" not in part.model_fields_set
            for part in parts.values()
        ):
            yield name, ("components", next(iter(parts)), "mean")


def _tunables(config: KalmanConfig) -> Iterator[Tunable]:
    def weights(terms: Mapping[str, float] | None, *place: str) -> list[Tunable]:
        return [Tunable((*place, name), w) for name, w in (terms or {}).items() if abs(w) not in (0, 1)]

    for name, part in config.components.items():
        kept = ("sd", "mean") if part.per else ()
        for key in sorted(part.model_fields_set.difference(kept)):
            place = ("components", name, key)
            if key == "mean":
                yield Tunable(place, part.mean, unit=part.sd or abs(part.mean) or 1.0)
            elif key in _NOISES + _DURATIONS and (value := getattr(part, key)):
                yield Tunable(place, value, "noise" if key in _NOISES else "duration")
        yield from weights(part.follows, "components", name, "follows")
    for name, terms in (config.variables or {}).items():
        yield from weights(terms, "variables", name)
    for name, sensor in config.inputs.items():
        yield Tunable(("inputs", name, "sd"), sensor.sd, "noise", sensors=(name,), is_sd=True)
        yield from weights(sensor.measures, "inputs", name, "measures")
    if volatility := config.volatility:
        for key in sorted(volatility.model_fields_set - {"input"}):
            value = getattr(volatility, key)
            yield Tunable(("volatility", key), value, "duration" if key in _DURATIONS else "positive")
