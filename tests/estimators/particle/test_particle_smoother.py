import math
from itertools import count, islice

import numpy as np
import pytest
from scipy import stats

from tests.conftest import ROOT
from tests.estimators.particle.oracles import assert_close, filtered, kalman, steps_for
from tracker.engine import load_config
from tracker.estimators import Step, build_estimator
from tracker.estimators.stepper import steps_of


def test_a_linear_model_with_a_constant_and_a_gap_agrees_with_the_kalman_smoother(python_model):
    code = """
def start(n, rng): return {"x": rng.normal(0, 3, n), "v": rng.normal(0, 1, n), "push": rng.normal(0, 0.2, n)}
def move(state, n, rng):
    v = 0.8 * state["v"] + state["push"] + rng.normal(0, 0.3, n)
    return state | {"x": state["x"] + state["v"], "v": v}
def read_x(state): return state["x"]
"""
    model, random = python_model(code, {"x": {"sd": 1, "outliers": 0}}), np.random.default_rng(0)
    readings = random.normal(0.5, 0.4, 100).cumsum() + random.normal(size=100)
    readings[40:55] = np.nan
    transition = [[1, 1, 0], [0, 0.8, 1], [0, 0, 1]]
    exact = kalman(readings, np.diag([9, 1, 0.04]), transition, np.diag([0, 0.09, 0]), [1, 0, 0], 1)[1]
    assert_close(model.smooth(steps_for("x", readings)), exact)


def vitals(**sensor):
    vital = {"mean": 0, "sd": 15, "timescale": 300}
    settings = {"vitals": {"a": vital, "b": vital}, "inputs": {"a": {"sd": 3} | sensor}}
    return build_estimator({"family": "particle", "particles": 500, **settings})


def test_vitals_agree_with_the_kalman_smoother():
    random, decay = np.random.default_rng(1), math.exp(-1 / 300)
    readings = 20 + random.normal(0, 1.2, 120).cumsum() + random.normal(0, 3, 120)
    exact = kalman(readings, 225 * np.eye(2), decay * np.eye(2), 225 * (1 - decay**2) * np.eye(2), [1, 0], 3)[
        1
    ]
    assert_close(vitals(outliers=0).smooth(steps_for("a", readings)), exact, shift=0.1, ratio=0.06)


def test_in_hindsight_a_spike_is_ignored_and_a_jump_is_dated():
    readings = np.r_[[0.0] * 10, 70, [0.0] * 10, [-50.0] * 10]
    smoothed = [beliefs["a"] for beliefs in vitals(outliers=0.02).smooth(steps_for("a", readings))]
    assert [each["quantiles"]["0.5"] for each in smoothed] == pytest.approx([0] * 21 + [-50] * 10, abs=2)
    assert min(each["sd"] for each in smoothed) > 1


def test_a_switch_agrees_with_enumeration(python_model):
    code = """
def start(n, rng): return {"on": rng.random(n) < 0.5}
def move(state, n, rng): return {"on": (state["on"] + (rng.random(n) < 0.1)) % 2}
def read_on(state): return state["on"]
"""
    readings = np.array([0.1, -0.3, 0.8, 0.2, 0.9, 1.4, 0.4, 1.1])
    paths = np.arange(256)[:, None] >> np.arange(8) & 1
    mass = stats.norm.pdf(readings, paths, 0.5).prod(axis=1) * np.where(np.diff(paths), 0.1, 0.9).prod(axis=1)
    smoothed = python_model(code, {"on": {"sd": 0.5, "outliers": 0}}, 8000).smooth(steps_for("on", readings))
    assert [each["on"]["mean"] for each in smoothed] == pytest.approx(mass @ paths / mass.sum(), abs=0.04)


def test_a_later_reading_settles_which_of_two_modes_it_was(python_model):
    code = """
def start(n, rng): return {"x": rng.normal(0, 10, n)}
def move(state, n, rng): return {"x": state["x"] + rng.normal(0, 0.1, n)}
def read_size(state): return abs(state["x"])
def read_x(state): return state["x"]
"""
    model = python_model(code, {"size": {"sd": 0.2, "outliers": 0}, "x": {"sd": 2, "outliers": 0}})
    steps = [*steps_for("size", [8.0] * 10), Step(1.0, [("x", -8.0)], key=10)]
    exact = kalman([-8.0] * 10, [[100]], [[1]], [[0.01]], [1], 0.2)[1]
    assert_close(model.smooth(steps)[:10], exact, ratio=0.15)


def test_a_robot_is_placed_better_in_hindsight_and_no_more_surely_than_is_right():
    model = load_config(ROOT / "scenarios/robots").models["robots"]
    times = (Step(0.5 * bool(i), ts=0.5 * i, key=i) for i in count())
    samples = list(islice(model.sample(times, np.random.default_rng(0)), 90))
    seen = [
        (0.5 * i, {name: it for name, it in each.readings.items() if name in ("v", "omega") or i % 10 == 9})
        for i, each in enumerate(samples)
    ]
    steps = [steps[-1] for steps in steps_of(model, seen)]
    tracks = [model.summarise(state)["beliefs"] for state, _ in filtered(model, steps)], model.smooth(steps)
    truth = np.array([[each.truth[name] for name in "xy"] for each in samples])
    now, later = (np.array([[(b[n]["mean"], b[n]["sd"]) for n in "xy"] for b in track]) for track in tracks)
    errors = [np.sqrt(((track[30:, :, 0] - truth[30:]) ** 2).mean()) for track in (now, later)]
    assert errors[1] < 0.8 * errors[0]
    assert (abs(later[..., 0] - truth) < 1.645 * later[..., 1]).mean() > 0.8
