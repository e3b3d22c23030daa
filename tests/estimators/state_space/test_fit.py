"""Fits of equations, to series that are drawn here by hand."""

import numpy as np
import pytest

from benchmarks.battery import drive_cycles, score
from tests.learning.test_fit_continuous import learnt, likeliest, walk
from tests.learning.test_fit_families import saved
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.state_space.tuning import StateSpaceTuning
from tracker.learning import fit
from tracker.tables import read_table

pytestmark = pytest.mark.slow


def test_a_noise_that_is_a_parameter_gets_the_maximum_of_the_joint_gaussian(tmp_path):
    start = {
        "family": "state_space",
        "parameters": {"variance": 4},
        "states": {"x": {"sd": 10, "wander": 1}},
        "inputs": {"y": {"measures": "x", "sd": "sqrt(variance)"}},
    }
    config, _ = learnt(tmp_path, columns := walk(80, noise=0.2), start)
    found = config["states"]["x"]["wander"], config["parameters"]["variance"] ** 0.5
    assert found == pytest.approx(likeliest(columns), rel=0.02)


def test_a_curve_and_a_gain_are_learnt_from_labels_and_a_control(tmp_path):
    random, flow = np.random.default_rng(0), np.where(np.arange(400) // 100 % 2, -1.0, 1.0)
    level = np.append(0.0, np.cumsum(0.01 * flow[:-1] + random.normal(0, 0.001, 399)))
    gauge = np.interp(level, [0, 0.5, 1], [2, 2.2, 4]) + random.normal(0, 0.02, 400)
    start = {
        "family": "state_space",
        "method": "ekf",
        "parameters": {"gain": 0.03},
        "curves": {"shape": {"at": [0, 0.5, 1], "is": [1, 2, 3]}},
        "states": {"level": {"mean": 0.1, "sd": 0.1, "rate": "gain * flow", "wander": 0.01}},
        "inputs": {"flow": {"kind": "control"}, "gauge": {"measures": "shape(level)", "sd": 0.1}},
    }
    columns = {"time": np.arange(400), "flow": flow, "gauge": gauge, "level": level}
    config, _ = learnt(tmp_path, columns, start, label="level")
    assert config["parameters"]["gain"] == pytest.approx(0.01, rel=0.03)
    assert config["curves"]["shape"]["is"] == pytest.approx([2, 2.2, 4], abs=0.02)


@pytest.mark.parametrize("label", [None, "mode"])
def test_the_rates_of_modes_are_those_of_the_switches_that_happened(tmp_path, label):
    random = np.random.default_rng(0)
    on = np.cumsum(random.random(600) < 0.05) % 2
    start = {
        "family": "state_space",
        "states": {"x": {"sd": 0.01}},
        "modes": {"states": ["idle", "busy"], "rates": {"idle": {"busy": 0.01}, "busy": {"idle": 0.01}}},
        "inputs": {"y": {"measures": "x + busy", "sd": 0.3, "gate": None}},
    }
    columns = {"time": np.arange(600), "y": on + random.normal(0, 0.1, 600)}
    config, _ = learnt(
        tmp_path, columns | {"mode": np.where(on, "busy", "idle").tolist()}, start, label=label
    )
    rates = config["modes"]["rates"]
    chances = np.array([(np.diff(on) > 0).sum() / (on == 0).sum(), (np.diff(on) < 0).sum() / on.sum()])
    counted = -np.log(1 - chances.sum()) * chances / chances.sum()
    assert (rates["idle"]["busy"], rates["busy"]["idle"]) == pytest.approx(counted, rel=0.15)


def test_an_angle_is_fitted_and_scored_across_its_seam(tmp_path):
    start = {
        "family": "state_space",
        "method": "ekf",
        "states": {"x": {"sd": 2, "angle": True, "wander": 0.3}},
        "inputs": {"y": {"measures": "x", "sd": 0.5}},
    }
    columns = walk(400, noise=0.2)
    columns["y"] = (columns["y"] - columns["x"][360]) % (2 * np.pi) - np.pi
    result = fit(read_table(saved(tmp_path, **columns)), start=start)
    assert result.config["inputs"]["y"]["sd"] == pytest.approx(0.2, rel=0.15)
    assert result.scores["y"]["rmse"] < 0.3


def test_only_a_parameter_that_widens_noises_and_does_nothing_else_is_a_noise():
    settings = {
        "family": "state_space",
        "parameters": {"slip": 1, "precision": 1, "both": 1},
        "states": {"x": {"sd": 1, "rate": "-both * x", "wander": "slip * both"}},
        "inputs": {"x": {"sd": "1 / precision"}},
    }
    kinds = [each.kind for each in StateSpaceTuning(build_estimator(settings)).tunables]
    assert kinds == ["noise", "number", "number"]


def test_equations_must_be_given(tmp_path):
    with pytest.raises(TrackerError, match="name their config with --from"):
        learnt(tmp_path, walk(50), None, family="state_space")


def test_the_battery_scenario_follows_a_cycle_that_it_was_not_fitted_to(public_data, scenarios):
    assert load_config("battery").models["battery"].config.inputs["voltage"].gate is None
    error, coverage = score(scenarios / "battery", drive_cycles(public_data)["US06"])
    assert error <= 0.01
    assert coverage >= 0.8
