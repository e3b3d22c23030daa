import math

import numpy as np
import pytest
from scipy.stats import norm

from tracker.estimators import Step, build_estimator

MODEL = {"family": "regression", "variable": "v", "prior": {"mean": 0, "sd": 9}, "inputs": {"e": {"sd": 2}}}


def after(settings, *steps):
    model = build_estimator(MODEL | settings)
    state = model.start()
    for elapsed, raw in steps:
        state = model.step(
            state, Step(elapsed, [] if raw is None else [("e", model.inputs["e"].parse(raw))])
        )[0]
    return model, state, model.summarise(state)["beliefs"]["v"]


def test_by_default_the_belief_is_normal_about_the_latest_estimate():
    model, state, belief = after({"inputs": {"e": {}}}, (0, 1), (5, {"mean": 10, "sd": 3}))
    assert (belief["mean"], belief["sd"]) == pytest.approx((10, 3), rel=0.01)
    assert list(belief["quantiles"].values()) == pytest.approx(norm.ppf([0.05, 0.5, 0.95], 10, 3))
    assert model.probability(state, "v", 21, math.inf) == pytest.approx(norm.sf(21, 10, 3))


def test_it_moves_and_widens_in_silence_and_remembers_earlier_estimates():
    settings = {"changes": {"after": [10], "mean": [-10], "sd": [3]}, "memory": 5}
    belief = after(settings, (0, 50), (5, None))[2]
    assert (belief["mean"], belief["sd"]) == pytest.approx((45, math.sqrt(4 + 4.5)), rel=0.01)
    assert after(settings, (0, 50), (5, 40))[2]["mean"] == pytest.approx(40 + 5 / math.e)


def test_averaging_narrows_only_the_independent_share_of_the_error():
    settings = {"memory": 5 / math.log(2), "independent": 0.6}
    assert after(settings, (0, 1))[2]["sd"] == pytest.approx(2, rel=0.01)
    weights = np.array([0.25, 0.25, 0.5])
    variance = weights @ (4 * (0.6 * np.eye(3) + 0.4)) @ weights
    assert after(settings, (0, 1), (5, 1), (5, 1))[2]["sd"] == pytest.approx(variance**0.5, rel=0.01)


def test_a_skewed_belief_stops_at_its_bounds_and_its_draws_agree():
    errors = {"at": [0], "quantiles": [[-9, -5, -1, 0, 0.5, 1, 1.5]]}
    model, state, belief = after({"errors": errors, "max": 11}, (0, 10))
    assert list(belief["quantiles"].values()) == pytest.approx([0, 10, 11])
    steps = [Step(1, [("e", 10.0)])] * 4000
    draws = np.array([each.truth["v"] for each in model.sample(steps, np.random.default_rng(0))])
    assert model.probability(state, "v", 11, math.inf) == pytest.approx(0.25)
    assert model.probability(state, "v", 11.5, math.inf) == 0
    assert np.mean(draws == 11) == pytest.approx(0.25, abs=0.025)
    assert np.mean(draws < 5) == pytest.approx(model.probability(state, "v", -math.inf, 5), abs=0.02)
