"""How a noisy sensor's reading stands to what some weighted points predict."""

import math

import numpy as np

from tracker.estimators.particle.cells import defined, moments, unwrapped
from tracker.estimators.particle.rejuvenation import settled
from tracker.estimators.particle.support import Support
from tracker.estimators.particle.surprise import surprise
from tracker.estimators.particle.updating import Likelihood
from tracker.models.continuous import Controls, wrapped
from tracker.models.noise import NEVER, NoisyReadout
from tracker.numerics.gaussian import log_density
from tracker.numerics.types import Floats, Mask
from tracker.values import LARGEST

REACH = 5.0
"""A point explains a reading that is within this many of the sensor's standard deviations."""
NEGLIGIBLE = 7.0
"""A reading that no point is near is an outlier if, for a normal belief, the log odds of that exceed this."""


class Innovation:
    """`error` is how far the prediction's mean lies above the reading, and `width` its sd, noise included."""

    def __init__(
        self, sensor: NoisyReadout, controls: Controls, value: float, points: Floats, weights: Floats
    ) -> None:
        self._sensor, self._controls, self._raw = sensor, controls, value
        self._points, self._weights = points, weights
        self.value, self.side = sensor.noise.interpret(value)
        self.period = math.tau if sensor.noise.angle else 0.0
        self._known = self._predict(points)
        errors, sd, _ = self._known
        self._flat = unwrapped(errors[None], weights, [0] * sensor.noise.angle)
        mean, covariance = moments(self._flat, weights)
        self.error, self._variance = mean.item(), covariance.item()
        self._noise = math.sqrt((weights * sd**2).sum()) if isinstance(sd, np.ndarray) else sd
        self.width = math.sqrt(self._variance + self._noise**2)

    def _predict(self, points: Floats) -> tuple[Floats, float | Floats, Mask]:
        """Each point's error and sd, and whether the sensor is defined there. If not, they are made up."""
        expected, sd = self._sensor.mean(points, self._controls), self._sensor.scale(points, self._controls)
        usable = np.abs(expected) <= LARGEST
        errors = self._sensor.noise.errors(expected if usable.all() else defined(expected), self._raw)[0]
        if isinstance(sd, np.ndarray):
            return errors, defined(sd), usable & (sd <= LARGEST)
        return errors, sd, usable

    def _at(self, points: Floats) -> tuple[Floats, float | Floats, Mask]:
        return self._known if points is self._points else self._predict(points)

    def surprise(self, key: int) -> tuple[float, float]:
        """As `health.observe` takes them."""
        sums = np.array([[1.0, self.error, self.error**2, self._variance]])
        return surprise(sums, self._sensor.noise.mixture, self._noise, self.side, key, 0)

    def is_beyond(self, gate: float) -> bool:
        """Whether it is so many sds from the prediction, and no point explains it, as a rare mode may."""
        far = -self.side * self.error if self.side else abs(self.error)
        return far > gate * self.width and self._misses(self._points, min(gate, REACH) / 2)

    def is_unmet(self, points: Floats) -> bool:
        """Whether points that have taken in a reading with normal noise still cannot explain it."""
        sharp = self._variance > self._noise**2 and self._sensor.noise.mixture.shape[1] == 1
        return sharp and self._misses(self._points, REACH) and self._misses(points, 2 * REACH)

    def _misses(self, points: Floats, reach: float) -> bool:
        errors, sd, _ = self._at(points)
        far = -self.side * errors if self.side else np.abs(errors)
        return bool((far > reach * sd).all())

    def widened(self, support: Support, random: np.random.Generator) -> Floats:
        """The points after a jump: spread out as far as the reading, in the direction that predicts it."""
        points, weights = self._points, self._weights
        stack = np.vstack([self._flat, unwrapped(points, weights, support.transition.angles)])
        slopes = moments(stack, weights)[1][1:, 0] / max(self._variance, 1e-280)
        spread = points + slopes[:, None] * self.error * random.standard_normal(len(weights))
        return settled(support, support.folded(spread), points, support.exact(points))

    def likelihood(self) -> Likelihood:
        """The reading, for `update`."""
        noise, log_outlier = self._sensor.noise, self._sensor.noise.log_outlier[abs(self.side)]

        def good(points: Floats) -> Floats:
            errors, sd, usable = self._at(points)
            return np.where(usable, noise.log_likelihood(errors, sd, self.side, outliers=False), NEVER)

        def signal(points: Floats) -> Floats:
            errors, sd, _ = self._at(points)
            errors = wrapped(errors - self.error) if self.period else errors
            return np.array([errors, sd] if isinstance(sd, np.ndarray) else [errors])

        expected = log_density(self.error / self.width, 1.0 if self.side else self.width)
        plausible = expected > log_outlier - NEGLIGIBLE or not self._misses(self._points, REACH)
        return Likelihood(good, log_outlier, signal, plausible)
