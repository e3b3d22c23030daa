import numpy as np
import pytest

from benchmarks.health import FAULT_AT, FAULTS, HEALTHY, healthy, notices, watch


def test_fit_is_near_one_when_the_model_is_right_and_grows_with_unexpected_noise():
    right, noisy = (np.mean([h["fit"] for h in watch(healthy(0, 600, sd=sd))]) for sd in (2, 4))
    assert right == pytest.approx(1, abs=0.15)
    assert noisy > 2


@pytest.mark.parametrize(
    "name", ["as modelled", "5% spikes", "quiet, in steps of 5", "quiet, in steps of 10"]
)
def test_healthy_sensors_are_not_suspect_even_when_coarsely_rounded(name):
    settings, sd = HEALTHY[name]
    assert notices(healthy(0, 1000, **settings), sd) == []


@pytest.mark.parametrize(("name", "sources"), [("stuck", "a"), ("drifting", "a b"), ("lost", "filter")])
def test_a_fault_is_reported_once_and_withdrawn_when_it_ends(name, sources):
    readings = healthy(0, 500)
    FAULTS[name](readings[:350])
    found = notices(readings)
    assert sorted(source for _, source, word in found if word == name) == sources.split()
    assert all(FAULT_AT < at < 350 for at, *_ in found)
    assert "suspect" not in list(watch(readings))[-1]


def test_a_change_that_both_sensors_see_is_no_drift():
    readings = healthy(0, 400) + np.clip(np.arange(400) - 200, 0, 50)[:, None]
    assert notices(readings) == []


def test_a_drift_ends_when_the_faulty_sensor_is_taken_off():
    readings = healthy(0, 420)
    FAULTS["drifting"](readings)
    readings[350:, 1] = np.nan
    history = list(watch(readings))
    assert "b" in history[349]["suspect"] and "suspect" not in history[-1]


def test_a_slow_sensor_is_compared_with_a_fast_one():
    readings = healthy(0, 2500) + np.array([0, 15])
    readings[np.arange(2500) % 60 > 0, 1] = np.nan
    assert {(source, word) for _, source, word in notices(readings)} == {("a", "drifting"), ("b", "drifting")}
