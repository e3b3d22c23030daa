import math

import numpy as np
import pytest
from scipy import stats

from tracker.models.censoring import NumericInput
from tracker.models.continuous import element
from tracker.models.noise import NoisyReadout, SensorNoise

POINTS = np.linspace(1, 9, 17)[None]


def sensor(sd=0.5, source=None, **noise):
    return NoisyReadout(element(0), sd, SensorNoise(NumericInput(**source or {}), 2.0, **noise))


@pytest.mark.parametrize("sd", [0.5, lambda points, controls: 0.2 * points[0]])
@pytest.mark.parametrize("dof", [None, 4])
def test_the_likelihood_is_that_of_the_named_distribution_with_flat_outliers(sd, dof):
    scale = sd(POINTS, {}) if callable(sd) else sd
    error = stats.t(dof, POINTS[0], scale) if dof else stats.norm(POINTS[0], scale)
    gauge = sensor(sd, {"censored": {"above": 6}}, dof=dof, outliers=0.02)
    measured, beyond = (gauge.log_likelihood(POINTS, {}, gauge.noise.parse(raw)) for raw in (4.2, "High"))
    assert measured == pytest.approx(np.log(0.98 * error.pdf(4.2) + 0.02 / 40), abs=2e-3)
    assert beyond == pytest.approx(np.log(0.98 * error.sf(6) + 0.02 * 0.05), abs=2e-3)


@pytest.mark.parametrize("sd", [0.1, 1.0, 3.0, 50.0])
def test_an_angle_has_a_density_on_the_circle_that_its_draws_follow(sd):
    compass = sensor(sd, angle=True, outliers=0.1)
    grid = np.linspace(-math.pi, math.pi, 2001)
    density = np.exp(compass.log_likelihood(grid[None], {}, 3.1 + 2 * math.tau))
    below = np.r_[0, np.cumsum(density[1:] + density[:-1])] * math.pi / 2000
    assert below[-1] == pytest.approx(1, abs=1e-3)
    drawn = compass.draw(np.full((1, 20_000), 3.1), {}, np.random.default_rng(0))
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, below)).pvalue > 0.001


def test_draws_have_heavy_tails_outliers_within_the_valid_range_and_censored_ends():
    gauge = sensor(0.5, {"min": 0, "max": 10, "censored": {"above": 7}}, dof=3, outliers=0.1)
    drawn = gauge.draw(np.full((1, 100_000), 5.0), {}, np.random.default_rng(0))
    for limit in (1, 4, 5.5, 7):
        expected = 0.9 * stats.t.cdf(limit, 3, 5, 0.5) + 0.1 * limit / 10
        assert np.mean(drawn <= limit) == pytest.approx(expected, abs=0.004)
    assert drawn.max() == gauge.noise.parse("High")
