"""First passages of equations, against closed forms."""

import math

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import invgauss, norm

from tests.engine.rig import T, send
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


@pytest.mark.parametrize(("rate", "seconds"), [("y^2", 1), ("exp(y - 1) / 9", 9)])
def test_a_state_that_blows_up_between_two_steps_has_passed_the_bound_on_its_way(rate, seconds):
    model = build_estimator(system({"mean": 1, "sd": 0.01, "rate": rate}))
    above = 1000 if seconds == 1 else 10
    assert curve(model, 100, above=above).chance > 0.99
    assert times(model, 100, above=above)[1] == pytest.approx(seconds, rel=0.2)


def test_paths_that_are_lost_make_no_claim_or_are_refused():
    settings = system({"mean": 1, "sd": 0.01, "rate": "y"}, variables={"twice": "2 * y"})
    assert curve(build_estimator(settings), 1e4, variable="twice", above=40).chance == pytest.approx(0.5)
    with pytest.raises(ValueError, match="most paths run away"):
        engine(settings, variable="twice", above=40, within=1e4)


@pytest.mark.parametrize("bounds", [{}, {"min": 0}], ids=["linear", "sampled"])
def test_a_peak_at_the_end_of_a_dose_is_seen_under_a_far_horizon(bounds):
    settings = system({"mean": 0, "sd": 0.01, "rate": "load - y / 24", "wander": 0.02} | bounds)
    tracker = engine(settings, variable="y", above=3.4, within=200)
    assert tracker.read("m", "e", {"ts": 1e9, "load": 1})[0].payload["events"]["e"] > 0.999


@pytest.mark.parametrize("cycles", [8, 32])
def test_the_peaks_of_a_rhythm_that_all_paths_share_are_seen(cycles):
    settings = system({"mean": 0, "sd": 0.002, "rate": "2 * pi * cos(2 * pi * t)"})
    settings["states"]["t"] = {"mean": 0, "sd": 0, "rate": 1}
    model = build_estimator(settings)
    assert curve(model, cycles, above=0.985).chance > 0.99
    assert curve(model, cycles, above=1.03).chance < 0.01


def test_check_warns_of_a_load_that_is_unknown_for_part_of_the_horizon():
    def warnings(within, **load):
        settings = system(DRAINED, events={"e": {"variable": "y", "below": 0, "within": within}})
        settings["inputs"]["load"] = {"kind": "control", "expires": 4, **load}
        return [str(it) for it in build_estimator(settings).warnings()]

    assert "so this takes it as 0" in warnings(9)[0]
    assert warnings(3) == warnings(9, default=0) == warnings(9, expires=None) == []


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_a_label_at_the_bound_of_a_state_scores_as_beyond_it(order):
    tracker = engine(system(DRAINED | BOUNDED), variable="y", below=0, within=9)
    tracker.read("m", "e", {"ts": T, "y": 10})
    labels = [{"ts": T, "y": 10}, {"ts": T + 4, "y": 0}]
    send(tracker, labels[::order], kind="labels")
    scores = tracker.calibration_events()[0].payload["events"]["e"]["labels"]
    assert scores["outcomes"] == {"no": 0, "yes": 1}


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
