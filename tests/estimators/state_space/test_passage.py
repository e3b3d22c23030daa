"""First passages of equations, against closed forms."""

import math

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import invgauss, norm

from tests.estimators.test_first_passage import LEVELS, curve, reverting_passage, times
from tracker.engine import Config, Engine
from tracker.estimators import build_estimator

DRAINED = {"mean": 10, "sd": 0, "rate": "-load", "wander": 1}
BOUNDED, BENT = {"min": 0, "max": 100}, {"rate": "-load * (y < 1000)"}


def system(y, **settings):
    inputs = {"y": {"sd": 1}, "load": {"kind": "control", "default": 0, "expires": 4}}
    return {"family": "state_space", "states": {"y": y}, "inputs": inputs, **settings}


def engine(settings, **event):
    return Engine(Config.model_validate({"models": {"m": settings | {"events": {"e": event}}}}))


def test_a_linear_system_is_followed_far_into_the_tail():
    model = build_estimator(system({"mean": 3, "sd": 1, "rate": "3 - y", "wander": 2**0.5}))
    assert curve(model, 20, above=7.5).chance == pytest.approx(reverting_passage(4.5, 20), rel=0.25)
    assert curve(model, 2, below=2).chance == pytest.approx(reverting_passage(1, 2), abs=0.015)


@pytest.mark.parametrize("bounds", [{}, BOUNDED, BOUNDED | BENT], ids=["linear", "bounded", "sampled"])
def test_the_time_until_empty_under_a_load_is_inverse_gaussian(bounds):
    found = times(build_estimator(system(DRAINED | bounds)), 500, during={"load": 1}, below=0)
    assert invgauss(0.1, scale=100).cdf(found) == pytest.approx(LEVELS, abs=0.03)


@pytest.mark.parametrize("bounds", [{}, BENT], ids=["linear", "sampled"])
def test_a_load_acts_until_it_expires(bounds):
    settings = system(DRAINED | bounds | {"sd": 1, "wander": 0})
    posterior = (
        engine(settings, variable="y", below=1, within=9).read("m", "e", {"ts": 1e9, "load": 2})[0].payload
    )
    assert posterior["events"]["e"] == pytest.approx(norm.sf(1), abs=0.005)


def test_a_walk_that_is_turned_back_at_a_bound_gets_as_far_as_one_that_may_go_either_way():
    model = build_estimator(system({"mean": 0, "sd": 0, "wander": 1, "min": 0}))
    either_way = 4 * (norm.sf(1) - norm.sf(3) + norm.sf(5))
    assert curve(model, 9, above=3).chance == pytest.approx(either_way, abs=0.045)


def test_the_particle_method_gives_the_same_time_until_empty():
    found = times(
        build_estimator(system(DRAINED | BOUNDED, method="particle")), 500, during={"load": 1}, below=0
    )
    assert invgauss(0.1, scale=100).cdf(found) == pytest.approx(LEVELS, abs=0.03)


def test_growth_in_proportion_doubles_as_its_logarithm_says():
    model = build_estimator(system({"mean": 1, "sd": 0, "rate": "0.125 * y", "wander": "0.5 * y"}))
    assert curve(model, 2, above=2).chance == pytest.approx(2 * norm.sf(math.log(2) / 0.5**0.5), abs=0.035)


def test_a_linear_system_that_runs_away_still_arrives_on_time():
    model = build_estimator(system({"mean": 1, "sd": 0.01, "rate": "y"}))
    assert times(model, 1000, above=math.e**3)[1] == pytest.approx(3, abs=0.05)


def test_modes_absorb_exactly_and_steer_the_paths_of_a_state():
    rates = {"sound": {"worn": 0.2}, "worn": {"sound": 1, "leaking": 0.5}}
    modes = {
        "states": ["sound", "worn", "leaking"],
        "prior": {"sound": 1, "worn": 0, "leaking": 0},
        "rates": rates,
    }
    model = build_estimator(system({"mean": 10, "sd": 0, "rate": "-2 * leaking"}, modes=modes))

    def leaking(seconds):
        return expm(np.array([[-0.2, 0.2, 0], [1, -1.5, 0.5], [0, 0, 0]]) * seconds)[0, 2]

    assert curve(model, 12, variable="mode", **{"is": "leaking"}).chance == pytest.approx(leaking(12))
    assert curve(model, 12, below=0).chance == pytest.approx(leaking(7), abs=0.035)


def test_an_event_that_the_bounds_rule_out_is_refused():
    settings = system(DRAINED | {"min": 0}, variables={"y": "y", "litres": "5 * y"})
    for name, below in (("y", -1), ("litres", 0)):
        with pytest.raises(ValueError, match=f"{name} stops at 0, so it is never below {below}"):
            engine(settings, variable=name, below=below, within=9)
    engine(settings, variable="litres", below=0.1, within=9)
