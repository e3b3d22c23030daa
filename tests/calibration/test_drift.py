import pytest
from pytest import approx

from benchmarks.drift import STREAMS, errors, raises, risks
from tracker.calibration.drift_blocks import Blocks


def test_the_variance_is_that_of_each_entitys_faded_sum():
    blocks = Blocks()
    blocks.add("a", 1.0, 0, 0.5)
    blocks.add("b", -2.0, 0, 0.5)
    factor = blocks.fade(100)
    blocks.add("a", 3.0, 0, 0.5)
    assert blocks.variance == approx((factor + 3) ** 2 + (2 * factor) ** 2)


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.slow
def test_only_a_tripled_rate_raises_drift(name):
    for seed in range(3):
        assert [raises(risks(seed, *STREAMS[name], factor)) for factor in (1, 3)] == [False, True]


def test_only_wrong_intervals_raise_drift():
    assert [raises(errors(0, 100, 100, 10, factor)) for factor in (0.3, 1, 2)] == [True, False, True]
