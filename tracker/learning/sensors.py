"""Sensor models from readings whose true state is known."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker.learning.labelled import Feature
from tracker.learning.rounding import rounded, rounded_gaussian
from tracker.models.emissions import SensorConfig, build_emission
from tracker.numerics.types import Floats, Indices, Mask

_QUANTILES = 500
"""A mixture is fitted to this many quantiles, so its cost does not grow with the table."""
_READINGS_A_COMPONENT = 10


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
        config, feature = SensorConfig.model_validate(self.describe(shape)), self._feature
        return build_emission(feature.name, config, tuple(self._readings)).log_likelihoods(
            feature.values[rows]
        )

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


def _thinned(values: Floats) -> Floats:
    """Evenly spaced quantiles, without glitches so far out that they would set the spread."""
    low, high = np.quantile(values, (0.02, 0.98), method="nearest")
    if high > low:
        values = values[(values > low - 10 * (high - low)) & (values < high + 10 * (high - low))]
    if len(values) <= _QUANTILES:
        return values
    return np.sort(values)[((np.arange(_QUANTILES) + 0.5) * len(values) / _QUANTILES).astype(np.intp)]
