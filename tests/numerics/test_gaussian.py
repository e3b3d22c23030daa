import numpy as np
import pytest
from scipy.stats import norm, truncnorm

from tracker.numerics.gaussian import mixture_quantile, upper_tail


@pytest.mark.parametrize("z", [-8.0, 0.0, 2.5, 29.0, 31.0])
def test_the_upper_tail_is_that_of_the_truncated_normal(z):
    log_chance, mean, variance = upper_tail(z)
    assert (log_chance, mean) == pytest.approx((norm.logsf(z), truncnorm.mean(z, np.inf)), rel=1e-7)
    assert variance == pytest.approx(truncnorm.var(z, np.inf), rel=0.01)


@pytest.mark.parametrize("level", [0.01, 0.3, 0.95])
def test_a_mixture_has_its_level_below_a_quantile(level):
    parts = np.array([(0.2, -50.0, 0.1), (0.7, 3.0, 2.0), (0.1, 1e4, 30.0)])
    assert parts[:, 0] @ norm.cdf(mixture_quantile(parts, level), *parts.T[1:]) == pytest.approx(level)
