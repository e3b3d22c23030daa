"""A user's Python as the fitter sees it.

A particle filter's likelihood leaps whenever a particle is resampled in another's place, so it has no usable
slopes. An ensemble Kalman filter with fixed draws has them, and is used unless particles explain the readings
better.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.particle.config import ParticleConfig
from tracker.estimators.particle.custom import python_model
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import FilterTrace, Place, Tunable, Tuning, written
from tracker.models.conditioning import score_mixture
from tracker.models.continuous import ContinuousModel, Controls, Observation, wrapped
from tracker.models.noise import NoisyReadout, SensorNoise
from tracker.numerics.types import Floats
from tracker.values import Value

_MEMBERS, _PARTICLES, _TRIAL = 400, 2000, 200


class PythonTuning(Tuning[Sequence[Step]]):
    """Sensors' noises and the numbers in `parameters` are free, except counts and those of the prior."""

    most_steps = 2000

    def __init__(self, config: ParticleConfig, *, particles: bool = False) -> None:
        assert config.custom
        self._config, self._custom = config, config.custom
        model = self._model({})
        seen = _reachable(model)
        # A switch or a count has no values in between, for an ensemble to be moved to.
        discrete = ((seen == seen.round()).all(axis=1) & (np.ptp(seen, axis=1) > 0)).any()
        self.sensors, self.rough = list(model.observations), particles or bool(discrete)
        # Code may take the root of what is never negative, or the logit of a share.
        positive = (seen >= 0).all(axis=1, keepdims=True) & (np.ptp(seen, axis=1, keepdims=True) > 0)
        positive[list(model.transition.angles)] = False
        share = positive & (seen <= 1).all(axis=1, keepdims=True)
        self._bounds = np.where(positive, 0.0, -np.inf), np.where(share, 1.0, np.inf)
        self.tunables = [
            *self._parameters(model),
            *(
                Tunable(("inputs", name, "sd"), source.sd, "noise", sensors=(name,), is_sd=True)
                for name, source in config.inputs.items()
                if source.sd and name in self.sensors
            ),
        ]

    def alternative(self) -> "PythonTuning | None":
        return None if self.rough else PythonTuning(self._config, particles=True)

    def _model(self, numbers: Mapping[Place, float]) -> ContinuousModel:
        sds = {name: {"sd": source.sd} for name, source in self._config.inputs.items()}
        found = written({"custom": {"parameters": self._custom.parameters}, "inputs": sds}, numbers)
        inputs = {
            name: source.model_copy(update=found["inputs"][name]) if source.sd else source
            for name, source in self._config.inputs.items()
        }
        return python_model(self._custom.model_copy(update=found["custom"]), inputs)

    def _parameters(self, model: ContinuousModel) -> Iterator[Tunable]:
        """Code does not say what a number is for, so each is changed to see what that does."""
        points = model.transition.start(_TRIAL, np.random.default_rng(0))
        controls = [name for name, source in self._config.inputs.items() if source.kind == "control"]
        given: Controls = {name: 1.0 for name in controls if name not in self._custom.lengths}

        def effects(numbers: Mapping[Place, float]) -> tuple[Floats, Floats, Floats]:
            """The prior, all that follows from some points, and where one of them may move to."""
            trial, random = self._model(numbers), np.random.default_rng(1)
            moved = [trial.transition.draw(points, gap, given, random) for gap in (1.0, 60.0)]
            read = [
                sensor.mean(points, given)
                if isinstance(sensor, NoisyReadout)
                else sensor.log_likelihood(points, given, self._example(name))
                for name, sensor in trial.observations.items()
            ]
            fan = trial.transition.draw(points[:, :1].repeat(_TRIAL, axis=1), 1.0, given, random)
            return trial.transition.start(_TRIAL, random), np.vstack([*moved, *read]), fan

        prior, later, fan = effects({})
        for place, value in _numbers(self._custom.parameters, ("custom", "parameters")):
            tunable = Tunable(place, value)
            try:
                nudged, doubled = effects({place: 1.001 * value}), effects({place: 2 * value or 1.0})
            except TrackerError:
                yield tunable
                continue
            if np.array_equal(doubled[1], later):
                if np.array_equal(doubled[0], prior):
                    yield tunable  # It may matter under other controls.
            elif not (value and value.is_integer() and np.array_equal(nudged[1], later)):
                spread, shift = doubled[2].std(axis=1), np.abs((doubled[2] - fan).mean(axis=1))
                widens = ((spread > 1.3 * fan.std(axis=1)) & (shift < 0.2 * spread)).any()
                yield replace(tunable, kind="noise") if widens and value > 0 else tunable

    def _example(self, name: str) -> float | list[float]:
        source = self._config.inputs[name]
        value = min(max(1.0, source.min or -math.inf), math.inf if source.max is None else source.max)
        return [value] * self._custom.lengths[name] if name in self._custom.lengths else value

    def prepare(self, steps: Sequence[Step]) -> Sequence[Step]:
        return steps

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[Sequence[Step]], variables: Sequence[str]
    ) -> list[FilterTrace]:
        model = self._model(numbers)
        return [self._trace(model, steps, variables, seed) for seed, steps in enumerate(entities)]

    def _trace(
        self, model: ContinuousModel, steps: Sequence[Step], variables: Sequence[str], seed: int
    ) -> FilterTrace:
        scores, (errors, sds) = np.zeros(len(steps)), np.full((2, len(self.sensors), len(steps)), np.nan)
        beliefs = {name: np.empty((2, len(steps))) for name in variables}
        transition, random = model.transition, np.random.default_rng(seed)
        points, bits = transition.start(_PARTICLES if self.rough else _MEMBERS, random), random.bit_generator
        origin = np.random.PCG64(seed).jumped().state
        for at, step in enumerate(steps):
            # Each step has its own stretch of draws, however many the user's code took in the last.
            bits.state = origin
            bits.advance(at * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)  # type: ignore[attr-defined]
            offset = random.random()
            if step.elapsed:
                points = transition.draw(points, step.elapsed, step.during, random)
            for name, value in step.fresh:
                for row in transition.angles:
                    points[row] = _unwound(points[row])
                sensor, row = model.observations[name], self.sensors.index(name)
                points, score, errors[row, at], sds[row, at] = self._update(
                    points, sensor, step.after, value, offset
                )
                scores[at] += score
            for name, belief in beliefs.items():
                values = model.variables[name](points, step.after)
                values = _unwound(values) if name in self._custom.angles else values
                belief[:, at] = values.mean(), values.std()
        return FilterTrace(scores, errors, sds, beliefs)

    def _update(
        self, points: Floats, sensor: Observation, controls: Controls, value: Value, offset: float
    ) -> tuple[Floats, float, float, float]:
        """The points after a reading, its log-likelihood, its error, and the sd that was expected of that."""
        error = spread = math.nan
        if isinstance(sensor, NoisyReadout):
            signal, side = sensor.noise.errors(sensor.mean(points, controls), value)
            signal = _unwound(signal) if sensor.noise.angle else signal
            sd, miss = float(np.mean(sensor.scale(points, controls))), float(signal.sum()) / len(signal)
            signal -= miss
            variance = float(signal @ signal) / (len(signal) - 1)
            error, spread = math.nan if side else -miss, math.sqrt(variance + sd * sd)
        if isinstance(sensor, NoisyReadout) and not self.rough:
            moved, score = _regress(points, signal, -miss, variance, sd, side, sensor.noise)
        else:
            logs = sensor.log_likelihood(points, controls, value)
            weights = np.exp(logs - logs.max())
            score = float(logs.max()) + math.log(weights.mean())
            if self.rough:
                return _resample(points, weights / weights.sum(), offset), score, error, spread
            moved = _reshape(points, weights / weights.sum())
        low, high = self._bounds
        # A point that the user's own code has put beyond a bound shows that it is none.
        return (
            np.where((points < low) | (points > high), moved, moved.clip(low + 1e-300, high - 1e-12)),
            score,
            error,
            spread,
        )


def _numbers(value: Any, place: Place) -> Iterator[tuple[Place, float]]:
    if isinstance(value, float):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(item, (*place, key))


def _reachable(model: ContinuousModel) -> Floats:
    """Points from the prior, and where they go in a second and in an hour."""
    random = np.random.default_rng(0)
    points = model.transition.start(_TRIAL, random)
    return np.hstack([points, *(model.transition.draw(points, gap, {}, random) for gap in (1.0, 3600.0))])


def _unwound(angles: Floats) -> Floats:
    """The same directions, within half a turn of their mean."""
    mean = math.atan2(np.sin(angles).sum(), np.cos(angles).sum())
    return np.asarray(mean + wrapped(angles - mean))


def _regress(
    points: Floats, signal: Floats, error: float, variance: float, sd: float, side: int, noise: SensorNoise
) -> tuple[Floats, float]:
    """The ensemble adjustment of Anderson (2001), and the reading's log-likelihood.

    `signal` (count,) is how far each point's perfect reading lies from their mean.
    """
    whole = variance + sd * sd
    good, shift, width = score_mixture(error, variance, sd * sd, side, noise.mixture)
    good += math.log1p(-noise.outliers)
    total = float(np.logaddexp(good, noise.log_outlier[abs(side)]))
    share = math.exp(good - total)
    shift, width = share * shift, share * width + (1 - share) * (1 + share * shift * shift)
    shrink = (1 - width) / (whole * (1 + math.sqrt(max(sd * sd + width * variance, 0.0) / whole)))
    covariances = (points - points[:, :1]) @ signal / (len(signal) - 1)
    return points + covariances[:, None] * (shift / math.sqrt(whole) - shrink * signal), total


def _reshape(points: Floats, weights: Floats) -> Floats:
    """Equally weighted points with the mean and covariance of weighted ones."""
    mean, centred = points @ weights, points - points.mean(axis=1, keepdims=True)
    scales = centred.std(axis=1, keepdims=True) + 1e-9 * np.abs(mean[:, None]) + 1e-300
    before, after = centred / scales, (points - mean[:, None]) / scales
    jitter = 1e-9 * np.eye(len(points))
    old = np.linalg.cholesky(before @ before.T / len(weights) + jitter)
    new = np.linalg.cholesky(after * weights @ after.T + jitter)
    return np.asarray(mean[:, None] + scales * (new @ np.linalg.solve(old, before)))


def _resample(points: Floats, weights: Floats, offset: float) -> Floats:
    """Systematic resampling in sorted order, so that a small change of weights picks near neighbours."""
    centred = points - points.mean(axis=1, keepdims=True)
    centred /= centred.std(axis=1, keepdims=True) + 1e-300
    order = np.argsort((centred @ weights) @ centred, kind="stable")
    ranks = np.searchsorted(np.cumsum(weights[order]), (np.arange(len(weights)) + offset) / len(weights))
    return points.take(order[np.minimum(ranks, len(weights) - 1)], axis=1)
