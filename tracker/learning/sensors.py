"""Sensor models from readings whose true state is known."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker.learning.labelled import Feature
from tracker.learning.rounding import duration, rounded, rounded_gaussian
from tracker.models.emissions import SensorConfig, build_emission
from tracker.numerics.types import Floats, Indices, Mask

_QUANTILES = 500
"""A mixture is fitted to this many quantiles, so its cost does not grow with the table."""
_READINGS_A_COMPONENT = 10
_MOST_READINGS = 50_000
"""Beyond so many numbers, an evenly spaced share of the rows gives their quantiles."""
_BORROWED_STAYS = 0.2
_SHORTEST_STAY = 0.01


@dataclass(frozen=True)
class SensorShape:
    """The settings of a sensor model that its own likelihood cannot choose."""

    components: int = 1
    kernel_bandwidth: float = 0.02
    """Noise added to each component, as a share of the input's spread: levels differ from day to day."""
    outliers: float = 0.01
    smoothing: float = 0.5
    """Added to each category's count."""
    binomial_counts: float = 0.0
    """Pseudo-counts of grades, from the binomial with the state's mean: neighbouring grades are alike."""


class SensorFit:
    """One input's readings in each state, ready to be described in any `SensorShape`."""

    def __init__(
        self, feature: Feature, labels: Indices, states: tuple[str, ...], paired: Feature | None = None
    ) -> None:
        """Learns from `paired`, if given. Rows with a negative label, or no reading, are left out."""
        values = (paired or feature).values
        known = (labels >= 0) & ~np.isnan(values)
        values, labels = values[known], labels[known]
        self._feature, self._choices = feature, feature.choices
        self._mixtures: dict[tuple[str, int], Floats] = {}
        self._readings = {state: values[labels == index] for index, state in enumerate(states)}
        if not self._choices:
            everything = _thinned(values) if len(values) else np.zeros(1)
            self._spread = float(everything.std()) if np.ptp(everything) else 1.0
            self._readings = {
                state: _thinned(own) if len(own) > 1 else everything for state, own in self._readings.items()
            }

    def describe(self, shape: SensorShape) -> dict[str, Any]:
        """The sensor model's part of an input's config."""
        if self._feature.sensor == "poisson":
            means = {state: rounded((own.sum() + 0.5) / len(own)) for state, own in self._readings.items()}
            return {"outliers": shape.outliers, "poisson": means}
        if self._choices == ("no", "yes"):
            chances = {state: min(self._frequencies(state, shape)["yes"], 0.9999) for state in self._readings}
            return {"outliers": shape.outliers, "bernoulli": chances}
        if self._choices:
            rows = {state: self._frequencies(state, shape) for state in self._readings}
            return {"outliers": shape.outliers, "categorical": rows}
        mixtures = {state: self._components(state, shape) for state in self._readings}
        if any(len(parts) > 1 for parts in mixtures.values()):
            return {"outliers": shape.outliers, "mixture": mixtures}
        gaussians = {state: {"mean": one["mean"], "sd": one["sd"]} for state, (one,) in mixtures.items()}
        return {"outliers": shape.outliers, "gaussian": gaussians}

    def log_likelihoods(self, shape: SensorShape, rows: Indices | Mask) -> Floats:
        """(rows, states), under the sensor model as a config would state it."""
        return self.explain(shape, self._feature.values[rows])

    def explain(self, shape: SensorShape, values: Floats) -> Floats:
        """`log_likelihoods` of any readings."""
        config = SensorConfig.model_validate(self.describe(shape))
        return build_emission(self._feature.name, config, tuple(self._readings)).log_likelihoods(values)

    def _frequencies(self, state: str, shape: SensorShape) -> dict[str, float]:
        own, top = self._readings[state], len(self._choices) - 1
        counts = np.bincount(own.astype(np.intp), minlength=top + 1) + shape.smoothing
        if self._feature.sensor == "grades":
            p = (own.sum() + 0.5) / (top * len(own) + 1)
            counts += [
                shape.binomial_counts * math.comb(top, k) * p**k * (1 - p) ** (top - k)
                for k in range(top + 1)
            ]
        return dict(zip(self._choices, map(rounded, counts / counts.sum()), strict=True))

    def _components(self, state: str, shape: SensorShape) -> list[dict[str, float]]:
        if (state, shape.components) not in self._mixtures:
            self._mixtures[state, shape.components] = self._mixture(self._readings[state], shape.components)
        parts = []
        for weight, mean, sd in self._mixtures[state, shape.components].tolist():
            widened = math.hypot(sd, shape.kernel_bandwidth * self._spread)
            parts.append({"weight": rounded(weight), **rounded_gaussian(mean, widened)})
        return parts

    def _mixture(self, readings: Floats, components: int) -> Floats:
        """Rows of (weight, mean, sd), by ascending mean."""
        components = min(components, len(np.unique(readings)), len(readings) // _READINGS_A_COMPONENT)
        if components <= 1:
            return np.array([[1.0, readings.mean(), readings.std()]])
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        centre = readings.mean()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = GaussianMixture(components, covariance_type="spherical", reg_covar=1e-4, random_state=0)
            mixture.fit((readings[:, None] - centre) / self._spread)
        means = centre + self._spread * mixture.means_[:, 0]
        parts = np.column_stack((mixture.weights_, means, self._spread * np.sqrt(mixture.covariances_)))
        return parts[np.argsort(means)]


class SwitchFit:
    """How long an on/off sensor stays at each value in each state."""

    def __init__(
        self, before: Floats, after: Floats, seconds: Floats, labels: Indices, states: tuple[str, ...]
    ) -> None:
        """Each row is a stretch of so many seconds in one state, with the values in it and just after it."""
        known = (labels >= 0) & ~np.isnan(before)
        cells, size = before[known].astype(np.intp) * len(states) + labels[known], 2 * len(states)
        spent = np.bincount(cells, seconds[known], size).reshape(2, -1)
        changes = np.bincount(cells, (before != after)[known], size).reshape(2, -1)
        # Each state borrows part of a stay of the usual length, so one that never saw a value has the usual.
        usual = (spent.sum(axis=1, keepdims=True) + 1) / (changes.sum(axis=1, keepdims=True) + 1)
        stays = (spent + _BORROWED_STAYS * usual) / (changes + _BORROWED_STAYS)
        self._stays, self._states = np.maximum(stays, _SHORTEST_STAY), states
        """(off and on, states), in seconds."""

    def describe(self) -> dict[str, Any]:
        """The sensor model's part of an input's config."""
        stays = zip(self._states, *self._stays.tolist(), strict=True)
        return {"switch": {state: {"on": duration(on), "off": duration(off)} for state, off, on in stays}}

    def evidence(self, before: Floats, after: Floats) -> Floats:
        """(rows, states) log-likelihoods of each change. A value that follows none counts by its share."""
        old, new = (np.nan_to_num(each, nan=2).astype(np.intp) for each in (before, after))
        shares = self._stays / self._stays.sum(axis=0)
        logs = np.log(np.vstack((1 / self._stays, shares, np.ones(len(self._states)))))
        return np.asarray(logs.take(np.where(old == new, 4, np.where(old == 2, 2 + new, old)), axis=0))

    def pulls(self, values: Floats) -> Floats:
        """(rows, states) log-likelihoods, per second, that each value stays."""
        pulls = np.vstack((-1 / self._stays, np.zeros(len(self._states))))
        return np.asarray(pulls.take(np.nan_to_num(values, nan=2).astype(np.intp), axis=0))


def is_plausible(values: Floats) -> Mask:
    """False for glitches so far out that they would set the spread."""
    low, high = np.quantile(values, (0.02, 0.98), method="nearest")
    reach = 10 * (high - low) or math.inf
    return np.asarray((values > low - reach) & (values < high + reach))


def _thinned(values: Floats) -> Floats:
    """Evenly spaced quantiles of the plausible values."""
    values = values[:: 1 + len(values) // _MOST_READINGS]
    values = values[is_plausible(values)]
    if len(values) <= _QUANTILES:
        return values
    return np.sort(values)[((np.arange(_QUANTILES) + 0.5) * len(values) / _QUANTILES).astype(np.intp)]
