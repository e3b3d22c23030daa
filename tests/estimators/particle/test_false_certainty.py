import math

import numpy as np
import pytest
from scipy import stats

from tests.estimators.particle.oracles import assert_close, filtered, kalman, steps_for
from tracker.estimators import Step

BIASED = """
def start(n, rng): return {"x": rng.normal(0, 1, n), "bias": %s}
def move(state, dt, n, rng): return {"x": state["x"] + rng.normal(0, dt**0.5, n), "bias": state["bias"]}
def read_gauge(state): return state["x"] + state["bias"]
def weigh_own(state, value): return -0.5 * ((read_gauge(state) - value) / 0.1) ** 2 - np.log(0.1 * 2.5066283)
"""
STILL = """
def start(n, rng): return {"x": rng.normal(0, 100, n), "y": rng.normal(0, 100, n)}
def move(state): return state
def read_x(state): return state["x"]
def read_square(state): return state["x"] ** 2
def read_range(state): return np.hypot(state["x"], state["y"])
"""
WALK = np.random.default_rng(0).normal(size=80).cumsum()


def last_summary(model, name, readings):
    *_, (state, _) = filtered(model, steps_for(name, readings))
    return model.summarise(state)


@pytest.mark.parametrize("inputs", [{"gauge": {"sd": 0.1, "outliers": 0}}, {"own": {}}])
def test_a_constant_that_the_readings_hardly_show_keeps_its_spread(python_model, inputs):
    model = python_model(BIASED % "rng.normal(0, 0.2, n)", inputs)
    exact, _, log_likelihood = kalman(WALK, np.diag([1, 0.04]), np.eye(2), np.diag([1, 0]), [1, 1], 0.1)
    states, scores = zip(*filtered(model, steps_for(*inputs, WALK)), strict=True)
    assert_close([model.summarise(state)["beliefs"] for state in states], exact, shift=0.3)
    assert sum(scores) == pytest.approx(log_likelihood, abs=3)
    assert "suspect" not in model.summarise(states[-1])["health"]


def test_a_constant_stays_within_the_range_that_its_code_gives_it(python_model):
    model = python_model(BIASED % "rng.uniform(2, 3, n)", {"gauge": {"sd": 0.1}})
    *_, (state, _) = filtered(model, steps_for("gauge", 2.5 + WALK[:40]))
    assert model.probability(state, "bias", 2, 3) == 1
    assert model.summarise(state)["beliefs"]["bias"]["sd"] == pytest.approx(12**-0.5, rel=0.2)


def test_a_constant_that_scales_the_noise_is_learnt(python_model):
    code = """
def start(n, rng): return {"x": rng.normal(0, 1, n), "scale": rng.lognormal(0, 0.7, n)}
def move(state, n, rng): return state | {"x": state["x"] + rng.normal(0, state["scale"])}
def read_x(state): return state["x"]
"""
    readings, scales = WALK[:60] / 2 + np.random.default_rng(1).normal(0, 0.2, 60), np.geomspace(0.25, 1, 25)
    scores = [kalman(readings, [[1]], [[1]], [[scale**2]], [1], 0.2)[2] for scale in scales]
    mass = np.exp(np.array(scores) - max(scores)) * stats.norm.pdf(np.log(scales), 0, 0.7)
    mean = np.average(scales, weights=mass)
    sd = np.average((scales - mean) ** 2, weights=mass) ** 0.5
    belief = last_summary(python_model(code, {"x": {"sd": 0.2}}, 8000), "x", readings)["beliefs"]["scale"]
    assert abs(belief["mean"] - mean) < sd and 0.8 < belief["sd"] / sd < 1.6


@pytest.mark.parametrize("outliers", [0, 0.01])
def test_a_sharp_reading_against_a_wide_prior(python_model, outliers):
    model = python_model(STILL, {"x": {"sd": 0.001, "outliers": outliers}})
    (_, log_likelihood), *_, (state, _) = filtered(model, steps_for("x", [30.0] * 4))
    assert log_likelihood == pytest.approx(stats.norm.logpdf(30, 0, 100), abs=0.4)
    x, y = model.summarise(state)["beliefs"].values()
    assert x["mean"] == pytest.approx(30, abs=2e-4) and 0.0004 < x["sd"] < 0.0008
    assert y["mean"] == pytest.approx(0, abs=15) and y["sd"] == pytest.approx(100, rel=0.1)


def test_two_sharp_modes_both_last(python_model):
    model = python_model(STILL, {"square": {"sd": 1}})
    *_, (state, _) = filtered(model, steps_for("square", 900 + np.random.default_rng(2).normal(size=15)))
    chances = [model.probability(state, "x", at - 0.02, at + 0.02) for at in (-30, 30)]
    assert sum(chances) > 0.99 and min(chances) > 0.2


def test_a_ring_is_found_and_is_suspect_once_it_has_stood_too_long(python_model):
    model = python_model(STILL, {"range": {"sd": 0.1, "outliers": 0}})
    (first, _), *_, (last, _) = filtered(model, steps_for("range", [50.0] * 8))
    x, y = model.points(first, 2000, np.random.default_rng(0))
    assert np.hypot(x, y).std() == pytest.approx(0.1, rel=0.15)
    assert np.histogram(np.arctan2(y, x), 8, (-math.pi, math.pi))[0].min() > 120
    assert "suspect" not in model.summarise(first)["health"]
    assert model.summarise(last)["health"]["suspect"]["filter"].startswith("depleted")


def test_a_discrete_constant_keeps_its_values_and_is_suspect_once_chance_may_have_settled_it(python_model):
    model = python_model(BIASED % "rng.choice([-0.25, 0.1, 0.3], n)", {"gauge": {"sd": 0.1}}, particles=250)
    states = [state for state, _ in filtered(model, steps_for("gauge", WALK))]
    assert {*model.points(states[5], 250, np.random.default_rng(0))[1]} == {-0.25, 0.1, 0.3}
    assert "suspect" not in model.summarise(states[5])["health"]
    assert "belief in bias" in model.summarise(states[-1])["health"]["suspect"]["filter"]


def test_what_the_code_clips_counts_or_keeps_exact_is_left_so(python_model):
    code = """
def start(n, rng):
    k = rng.lognormal(-1, 1, n)
    return {"level": rng.uniform(0, 1, n), "k": k, "count": rng.poisson(30, n), "_a": k, "_b": k**2}
def move(state, n, rng):
    assert (state["k"] >= 0).all() and (state["level"] >= 0).all() and (state["count"] % 1 == 0).all()
    assert (state["_b"] == state["_a"] ** 2).all()
    return state | {"level": (state["level"] - 0.1 * state["k"] + rng.normal(0, 0.02, n)).clip(0)}
def read_flow(state): return np.sqrt(state["level"])
"""
    model = python_model(code, {"flow": {"sd": 0.02}}, exact=["_a", "_b"])
    readings = np.sqrt((0.6 - 0.05 * np.arange(25)).clip(0))
    beliefs = last_summary(model, "flow", readings)["beliefs"]
    assert beliefs["level"]["quantiles"]["0.5"] < 1e-3 and 0.35 < beliefs["k"]["mean"] < 0.7


@pytest.mark.parametrize(
    ("outliers", "readings", "cause"), [(0, [5e4], "collapsed"), (0.01, [0, 0, 40, 40, 40], "lost")]
)
def test_readings_that_the_particles_cannot_reach_make_the_filter_suspect(
    python_model, outliers, readings, cause
):
    model = python_model(STILL, {"x": {"sd": 0.1, "outliers": outliers}}, particles=300)
    assert last_summary(model, "x", readings)["health"]["suspect"]["filter"].startswith(cause)


@pytest.mark.parametrize("wrap", ["", " % (2 * np.pi)"])
def test_a_compass_is_followed_through_several_turns(python_model, wrap):
    code = f"""
def start(n, rng): return {{"heading": rng.uniform(0, 2 * np.pi, n), "rate": rng.normal(0, 0.5, n)}}
def move(state, dt, n, rng):
    return state | {{"heading": (state["heading"] + dt * state["rate"] + rng.normal(0, 0.02, n)){wrap}}}
def read_compass(state): return 1 - state["heading"]
"""
    model, headings = python_model(code, {"compass": {"sd": 0.05}}, angles=["heading"]), 0.4 * np.arange(34)
    steps = steps_for("compass", (1 - headings + math.pi) % math.tau - math.pi)
    beliefs = [model.summarise(state)["beliefs"] for state, _ in filtered(model, steps)]
    for heading, now, later in zip(headings[2:], beliefs[2:], model.smooth(steps)[2:], strict=True):
        for belief in (now["heading"], later["heading"]):
            assert abs(math.remainder(belief["mean"] - heading, math.tau)) < 0.03
            assert abs(belief["mean"]) <= math.pi and 0.01 < belief["sd"] < 0.07
    assert beliefs[-1]["rate"]["mean"] == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(("noise", "reading"), [("0.1", "np.sqrt(gap(state))"), ("gap(state)", 'state["x"]')])
def test_constants_that_limit_each_other_are_left_alone_and_end_as_depleted(python_model, noise, reading):
    code = f"""
def gap(state): return state["b"] - state["a"]
def start(n, rng):
    a = rng.normal(0, 1, n)
    return {{"x": rng.normal(0, 1, n), "a": a, "b": a + rng.exponential(1, n)}}
def move(state, n, rng): return state | {{"x": state["x"] + rng.normal(0, {noise}, n)}}
def read_y(state): return {reading}
"""
    model = python_model(code, {"y": {"sd": 0.05}}, particles=300)
    assert model.continuous.transition.discrete == [1, 2]
    summary = last_summary(model, "y", [0.3] * 30)
    assert "belief in a, b" in summary["health"]["suspect"]["filter"]


@pytest.mark.parametrize("collapsed", [False, True])
def test_a_state_stored_by_a_bootstrap_filter_goes_on(python_model, collapsed):
    model = python_model(BIASED % "rng.normal(0, 0.2, n)", {"gauge": {"sd": 0.1}})
    *_, (state, _) = filtered(model, steps_for("gauge", [0.5]))
    state["memory"] = {key: state["memory"][key] for key in ("state", "inputs", "health")}
    if collapsed:
        state["memory"]["state"][1] = 0.01
    model.summarise(state)
    summary = model.summarise(model.step(state, Step(1.0, [("gauge", 1.0)], key=9))[0])
    assert summary["beliefs"]["x"]["mean"] == pytest.approx(1, abs=0.1)
    assert ("suspect" in summary["health"]) == collapsed
