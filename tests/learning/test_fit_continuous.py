"""The one fitter of continuous models, on series whose truth is known."""

import json

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from tests.learning.test_fit_families import fitted, saved
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.kalman import filter_sequence
from tracker.learning import fit
from tracker.tables import read_table

WALK = {"type": "level", "sd": 10, "wander": 1, "per": 1}
LEVEL = {"family": "kalman", "components": {"x": WALK}, "inputs": {"y": {"sd": 1, "measures": "x"}}}


def walk(count, noise=1.0, persistence=0.0, seed=0):
    """A level that wanders by 0.1, read with errors of which each keeps this share of the last."""
    random = np.random.default_rng(seed)
    x = np.cumsum(random.normal(0, 0.1, count))
    errors = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], random.normal(0, noise, count))
    return {"time": np.arange(count), "x": x, "y": x + errors}


def learnt(folder, columns, start=LEVEL, **options):
    result = fit(read_table(saved(folder, **columns)), start=start, **options)
    return result.config, "\n".join(result.summary)


def coverage(config, columns):
    track = filter_sequence(build_estimator(config), columns["time"], {"y": columns["y"]})
    return np.mean(np.abs(track.mean["x"] - columns["x"]) < 1.645 * track.sd["x"])


def likeliest(columns):
    """The wander and noise under which the joint Gaussian of all readings is likeliest."""
    shared, own = np.minimum.outer(columns["time"], columns["time"]), np.eye(len(columns["time"]))

    def cost(logs):
        wander, noise = np.exp(2 * logs)
        return -multivariate_normal.logpdf(columns["y"], cov=100 + wander * shared + noise * own)

    return np.exp(minimize(cost, np.log([0.1, 0.2])).x)


@pytest.mark.parametrize("guess", [1e-4, 1e3])
def test_the_maximum_of_the_joint_gaussian_is_found_from_far_away(tmp_path, guess):
    columns = walk(80, noise=0.2)
    config, summary = learnt(tmp_path, columns, LEVEL | {"inputs": {"y": {"sd": guess, "measures": "x"}}})
    found = config["components"]["x"]["wander"], config["inputs"]["y"]["sd"]
    assert found == pytest.approx(likeliest(columns), rel=0.01)
    assert "The data" not in summary
    assert "correlated" not in summary


@pytest.mark.parametrize("seed", [0, 1])
def test_a_noise_that_may_be_zero_is_named_and_not_made_tiny(tmp_path, seed):
    config, summary = learnt(tmp_path, walk(5000, noise=1e-6, seed=seed))
    assert "cannot tell inputs.y.sd from 0" in summary
    assert 0.005 < config["inputs"]["y"]["sd"] < 0.05


def test_numbers_that_nothing_bears_on_or_that_trade_off_are_named(tmp_path):
    inputs = {"y": {"sd": 1, "measures": {"a": 1, "b": 1}}}
    start = {"family": "kalman", "components": dict.fromkeys("abc", WALK), "inputs": inputs}
    config, summary = learnt(tmp_path, walk(1000), start)
    assert "keep their values: components.c.wander." in summary
    assert config["components"]["c"] == WALK
    assert "only in combination" in summary
    assert "components.a.wander, components.b.wander." in summary
    assert np.hypot(*(config["components"][name]["wander"] for name in "ab")) == pytest.approx(0.1, rel=0.2)


def test_a_sensor_with_no_readings_keeps_its_noise(tmp_path):
    start = LEVEL | {"inputs": LEVEL["inputs"] | {"spare": {"sd": 2, "measures": "x"}}}
    config, summary = learnt(tmp_path, walk(300), start)
    assert config["inputs"]["spare"]["sd"] == 2
    assert "keep their values: inputs.spare.sd." in summary


@pytest.mark.parametrize(
    ("offset", "mean", "named"), [(5, {}, True), (0, {}, False), (5, {"mean": 0}, False)]
)
def test_a_mean_that_the_design_leaves_out_is_named(tmp_path, offset, mean, named):
    columns = walk(300, persistence=0.9)
    columns["y"] += offset - columns["x"]
    part = {"type": "reverting", "sd": 1, "timescale": 10} | mean
    _, summary = learnt(tmp_path, columns, LEVEL | {"components": {"x": part}})
    assert ("components.x.mean is not written" in summary) == named


def test_true_values_are_not_taken_for_a_sensor(tmp_path):
    columns = walk(100)
    columns["true_y"] = columns.pop("x")
    assert list(learnt(tmp_path, columns, None, family="particle")[0]["inputs"]) == ["y"]


def test_readings_are_not_taken_for_labels_unawares(tmp_path):
    columns, start = walk(100), LEVEL | {"inputs": LEVEL["inputs"] | {"x": {"sd": 2}}}
    config, summary = learnt(tmp_path, columns, start, label="x")
    assert "serve as labels, so they are not fitted: 'x'" in summary
    assert config["inputs"]["x"]["sd"] == 2
    with pytest.raises(TrackerError, match="--label true_x"):
        learnt(tmp_path, columns | {"true_x": columns["x"]}, start, label="x")


@pytest.mark.parametrize("label", [None, "x"])
def test_slow_errors_of_a_sensor_do_not_make_the_filter_overconfident(tmp_path, label):
    config, summary = learnt(tmp_path, walk(5000, persistence=0.9), label=label)
    assert ("cover the labels" if label else "correlated in time") in summary
    assert 0.86 < coverage(config, walk(20_000, persistence=0.9, seed=9)) < 0.98


def test_a_fix_that_a_faster_log_repeats_counts_once(tmp_path):
    columns = walk(3000)
    columns["y"] = columns["y"][::5].repeat(5)
    config, summary = learnt(tmp_path, columns)
    assert "repeat each measurement" in summary
    assert config["inputs"]["y"]["kind"] == "event"
    assert config["inputs"]["y"]["sd"] == pytest.approx(1, rel=0.1)


def test_labels_give_a_gain_that_readings_cannot(tmp_path):
    columns = walk(1000, noise=0.1)
    columns["y"] *= 3
    columns["x"][np.arange(1000) % 10 > 0] = np.nan
    start = LEVEL | {"inputs": {"y": {"sd": 1, "measures": {"x": 1.5}}}}
    config, summary = learnt(tmp_path, columns, start)
    assert "only in combination" in summary
    assert 0.1 < config["inputs"]["y"]["measures"]["x"] < 10
    config, summary = learnt(tmp_path, columns, start, label="x")
    assert config["inputs"]["y"]["measures"]["x"] == pytest.approx(3, rel=0.03)
    assert config["table"]["labels"] == {"x": "x"}
    assert "scored on 20 labels" in summary


def test_a_derived_input_is_fitted_and_a_fixed_number_kept(tmp_path):
    columns = walk(1000)
    columns["raw"] = columns.pop("y")
    config, summary = learnt(
        tmp_path, columns, LEVEL | {"derived": {"y": {"latest": "raw"}}}, fixed=["wander"]
    )
    assert "ignore" not in summary
    assert config["components"]["x"] == WALK
    assert 0.4 < config["inputs"]["y"]["sd"] != 1


def test_a_recording_is_read_by_routes_that_the_result_keeps(tmp_path):
    route = {"topic": "tanks/{entity}", "model": "tank", "read": {"y": "depth"}}
    (tmp_path / "start.yaml").write_text(json.dumps({"routes": [route], "models": {"tank": LEVEL}}))
    messages = [
        {"topic": "tanks/a", "at": 1.7e9 + second, "payload": {"depth": y}}
        for second, y in enumerate(walk(500, noise=0.3)["y"].tolist())
    ]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, messages)))
    _, model = fitted(tmp_path, tmp_path / "r.jsonl", "--from", tmp_path / "start.yaml")
    assert model.config.inputs["y"].sd == pytest.approx(0.3, rel=0.1)
    assert [each.model for each in load_config(tmp_path).routes] == ["tank"]


PYTHON = """
def start(n, rng, parameters):
    return {"x": rng.normal(0, parameters["prior"], n)}

def move(state, dt, n, rng, parameters):
    x, steps = state["x"], int(parameters["substeps"])
    for _ in range(steps):
        x = x + rng.normal(0, parameters["wander"] * (dt / steps) ** 0.5, n)
    return {"x": x}

def read_y(state):
    return state["x"]
"""


def test_python_gets_the_exact_fit_and_keeps_its_counts_and_prior(tmp_path):
    (tmp_path / "walk.py").write_text(PYTHON)
    custom = {"file": "walk.py", "parameters": {"prior": 10, "substeps": 1, "wander": 0.3}}
    model = {"family": "particle", "custom": custom, "inputs": {"y": {"sd": 0.3, "outliers": 0}}}
    (tmp_path / "start.yaml").write_text(json.dumps({"models": {"walk": model}}))
    columns = walk(80, noise=0.2)
    _, model = fitted(tmp_path / "elsewhere", saved(tmp_path, **columns), "--from", tmp_path / "start.yaml")
    found = model.config.custom.parameters
    assert (found["wander"], model.config.inputs["y"].sd) == pytest.approx(likeliest(columns), rel=0.1)
    assert (found["prior"], found["substeps"]) == (10, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": ["wonder"]}, "'wonder' matches nothing that is fitted"),
        ({"fixed": ["*"]}, "every number is fixed"),
        ({"label": "x", "variable": "z"}, "unknown variable 'z'"),
    ],
)
def test_a_request_that_cannot_be_met_gets_its_cause(tmp_path, options, message):
    with pytest.raises(TrackerError, match=message):
        learnt(tmp_path, walk(50), **options)
