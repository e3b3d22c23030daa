"""Each method against an exact answer, and against FilterPy."""

import math

import numpy as np
import pytest
from filterpy.kalman import (
    ExtendedKalmanFilter,
    IMMEstimator,
    KalmanFilter,
    MerweScaledSigmaPoints,
    UnscentedKalmanFilter,
)
from scipy import linalg, stats

from tests.estimators.state_space.rig import model, moments, run, steps
from tracker.estimators.protocol import Step
from tracker.estimators.state_space.sequences import forward, step_table


def van_loan(drift, diffusion, h):
    n = len(drift)
    block = linalg.expm(np.block([[-drift, np.diag(diffusion)], [np.zeros((n, n)), drift.T]]) * h)
    return block[n:, n:].T, block[n:, n:].T @ block[:n, n:]


SPRING = {
    "states": {
        "x": {"mean": 1, "sd": 2, "rate": "v"},
        "v": {"sd": 1, "rate": "push - 0.5 * x - 0.2 * v", "wander": 0.3},
        "bias": {"sd": 0.5},
    },
    "inputs": {"push": {"kind": "control"}, "a": {"measures": "x + bias", "sd": 0.4}, "v": {"sd": 0.7}},
}


def joint_gaussian(times, pushes):
    """The mean and covariance of all the spring's states at all times."""
    drift = np.array([[0, 1, 0, 0], [-0.5, -0.2, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0.0]])
    means, roots = [np.array([1.0, 0, 0])], [np.eye(3, 3 * len(times)) * [[2], [1], [0.5]]]
    for t, h in enumerate(np.diff(times), 1):
        move, noise = van_loan(drift, [0, 0.09, 0, 0], h)
        means.append(move[:3] @ [*means[-1], pushes[t - 1]])
        roots.append(move[:3, :3] @ roots[-1])
        roots[-1][:2, 3 * t : 3 * t + 2] = np.linalg.cholesky(noise[:2, :2])
    return np.concatenate(means), np.vstack(roots) @ np.vstack(roots).T


@pytest.mark.parametrize("method", ["auto", "kalman", "ekf", "ukf"])
@pytest.mark.parametrize("disguise", ["", " + (x * v - v * x)"], ids=["linear", "linear in disguise"])
def test_a_linear_model_has_the_exact_posterior_under_every_method(method, disguise):
    if disguise and method == "kalman":
        method = "auto"
    random = np.random.default_rng(1)
    times, pushes, values = random.exponential(1, 12).cumsum(), random.normal(size=12), random.normal(size=24)
    states = SPRING["states"] | {"x": SPRING["states"]["x"] | {"rate": "v" + disguise}}
    inputs = SPRING["inputs"] | {"v": {"sd": 0.7, "measures": "v" + disguise}}
    spring = model(method=method, states=states, inputs=inputs)
    taken = steps(times, [{"a": a, "v": v} for a, v in values.reshape(-1, 2)], [{"push": p} for p in pushes])
    found, scores = run(spring, taken)

    mean, covariance = joint_gaussian(times, pushes)
    reads = np.kron(np.eye(12), [[1, 0, 1], [0, 1, 0]])
    spread = reads @ covariance @ reads.T + np.diag([0.16, 0.49] * 12)
    gain = covariance @ reads.T @ np.linalg.inv(spread)
    exact = mean + gain @ (values - reads @ mean), covariance - gain @ reads @ covariance
    close = {"abs": 1e-6 if disguise else 1e-10}
    assert scores.sum() == pytest.approx(
        stats.multivariate_normal(reads @ mean, spread).logpdf(values), **close
    )
    assert moments(spring, found[-1])[0] == pytest.approx(exact[0][-3:], **close)
    assert moments(spring, found[-1])[1] == pytest.approx(exact[1][-3:, -3:], **close)
    hindsight = [belief for beliefs in spring.smooth(taken) for belief in beliefs.values()]
    assert [belief["mean"] for belief in hindsight] == pytest.approx(exact[0], **close)
    assert [belief["sd"] for belief in hindsight] == pytest.approx(np.sqrt(exact[1].diagonal()), **close)


RADAR = {
    "states": {
        "x": {"mean": 30, "sd": 3, "rate": "speed * cos(heading)", "wander": 0.2},
        "y": {"mean": 20, "sd": 3, "rate": "speed * sin(heading)", "wander": 0.2},
        "speed": {"mean": 2, "sd": 0.5},
        "heading": {"mean": 0.5, "sd": 0.3, "angle": True},
    },
    "inputs": {
        "bearing": {"measures": "atan2(y, x)", "sd": 0.02},
        "range": {"measures": "hypot(x, y)", "sd": 0.5},
    },
}


def fly(state, dt):
    return state + dt * state[2] * np.array([math.cos(state[3]), math.sin(state[3]), 0, 0])


def sight(state):
    return np.array([math.atan2(state[1], state[0]), math.hypot(*state[:2])])


def derivative(function, state):
    """Richardson's, good to about 1e-12."""
    slopes = [
        [(function(state + h * e) - function(state - h * e)) / (2 * h) for e in np.eye(4)]
        for h in (2e-3, 1e-3)
    ]
    return (4 * np.array(slopes[1]) - slopes[0]).T / 3


@pytest.mark.parametrize("method", ["ekf", "ukf"])
def test_the_extended_and_unscented_filters_are_filterpys(method):
    random, truth, readings = np.random.default_rng(2), np.array([31, 18, 2.4, 0.7]), []
    for _ in range(30):
        truth = fly(truth, 0.5)
        readings.append(sight(truth) + random.normal(size=2) * [0.02, 0.5])
    ours = model(method=method, **RADAR)
    states, scores = run(ours, [Step(0.5, [("bearing", b), ("range", r)]) for b, r in readings])

    points = MerweScaledSigmaPoints(4, alpha=1, beta=1, kappa=-1)
    peer = (
        ExtendedKalmanFilter(4, 2)
        if method == "ekf"
        else UnscentedKalmanFilter(4, 2, 0.5, sight, fly, points)
    )
    peer.x, peer.P = np.array([30, 20, 2, 0.5]), np.diag([9, 9, 0.25, 0.09])
    peer.Q, peer.R = np.diag([0.02, 0.02, 0, 0]), np.diag([0.02**2, 0.25])
    for reading, state, score in zip(readings, states, scores, strict=True):
        if method == "ekf":
            peer.F, moved = derivative(lambda x: fly(x, 0.5), peer.x), fly(peer.x, 0.5)
            peer.predict()
            peer.x = moved
            peer.update(reading, lambda x: derivative(sight, x), sight)
        else:
            peer.predict()
            peer.update(reading)
        assert moments(ours, state)[0] == pytest.approx(peer.x, abs=1e-9)
        assert moments(ours, state)[1] == pytest.approx(peer.P, abs=1e-9)
        assert score == pytest.approx(peer.log_likelihood, abs=1e-8)


TWO_MODES = {
    "modes": {"states": ["calm", "wild"], "prior": {"calm": 0.9, "wild": 0.1}},
    "states": {"x": {"sd": 1, "rate": "v"}, "v": {"sd": 1, "wander": "0.05 + 2 * wild"}},
    "inputs": {"x": {"sd": 0.3, "gate": None}},
}
TWO_MODES["modes"]["rates"] = {"calm": {"wild": 0.02}, "wild": {"calm": 0.04}}
SWERVE = np.concatenate([np.arange(15.0), 14 + 3 * np.sin(np.arange(1, 11)), np.full(15, 12.4)])


def test_modes_make_filterpys_interacting_multiple_models():
    ours, filters = model(**TWO_MODES), [KalmanFilter(2, 1), KalmanFilter(2, 1)]
    for each, wander in zip(filters, (0.05, 2.05), strict=True):
        each.F, each.Q = van_loan(np.array([[0, 1.0], [0, 0]]), [0, wander**2], 1.0)
        each.H, each.R = np.array([[1.0, 0]]), np.array([[0.09]])
    peer = IMMEstimator(filters, np.array([0.9, 0.1]), linalg.expm(np.array([[-0.02, 0.02], [0.04, -0.04]])))
    for value, state in zip(SWERVE, run(ours, [Step(1.0, [("x", x)]) for x in SWERVE])[0], strict=True):
        peer.predict()
        peer.update(value)
        assert ours.summarise(state)["beliefs"]["mode"]["probs"]["wild"] == pytest.approx(
            peer.mu[1], abs=1e-9
        )
        assert moments(ours, state)[0] == pytest.approx(peer.x.ravel(), abs=1e-9)
        assert moments(ours, state)[1] == pytest.approx(peer.P, abs=1e-9)


def test_hindsight_finds_when_the_mode_changed():
    ours, taken = model(**TWO_MODES), [Step(1.0, [("x", x)]) for x in SWERVE]
    filtered = [ours.summarise(state)["beliefs"] for state in run(ours, taken)[0]]
    wild = [[each["mode"]["probs"]["wild"] for each in found] for found in (filtered, ours.smooth(taken))]
    assert max(wild[1][4:13]) < 0.05 and min(wild[1][17:24]) > 0.9 and max(wild[1][30:]) < 0.05
    assert sum(wild[1][26:]) < sum(wild[0][26:])


def on_a_grid(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    weights /= weights.sum()
    mean = weights @ grid
    return mean, math.sqrt(weights @ (grid - mean) ** 2), np.interp([0.05, 0.95], weights.cumsum(), grid)


@pytest.mark.parametrize(
    ("measures", "function", "value"),
    [
        ("x^2", np.square, 2.0),
        ("exp(x)", np.exp, 6.0),
        ("x^3", lambda x: x**3, 0.5),
        ("tanh(3 * x)", lambda x: np.tanh(3 * x), 0.2),
    ],
)
def test_auto_splits_until_it_has_the_posterior_of_a_curved_sensor(measures, function, value):
    ours = model(states={"x": {"mean": 0.2, "sd": 1}}, inputs={"y": {"measures": measures, "sd": 0.2}})
    belief = ours.summarise(ours.step(ours.start(), Step(0.0, [("y", value)]))[0])["beliefs"]["x"]
    grid = np.linspace(-6, 6, 100_001)
    mean, sd, ends = on_a_grid(grid, -((grid - 0.2) ** 2) / 2 - (function(grid) - value) ** 2 / 0.08)
    assert belief["mean"] == pytest.approx(mean, abs=0.2 * sd)
    assert belief["sd"] == pytest.approx(sd, rel=0.2)
    assert [belief["quantiles"][level] for level in ("0.05", "0.95")] == pytest.approx(ends, abs=0.35 * sd)


@pytest.mark.parametrize(
    ("sensor", "value", "log_likelihood"),
    [
        ({"dof": 3}, 2.5, lambda x: stats.t(3, x, 0.5).logpdf(2.5)),
        ({"censored": {"above": 1}}, "high", lambda x: stats.norm(x, 0.5).logsf(1)),
    ],
    ids=["heavy tails", "censored"],
)
def test_a_reading_that_is_not_normal_leaves_the_exact_moments(sensor, value, log_likelihood):
    ours = model(states={"x": {"sd": 1}}, inputs={"x": {"sd": 0.5, **sensor}})
    state, _ = ours.step(ours.start(), Step(0.0, [("x", ours.inputs["x"].parse(value))]))
    grid, belief = np.linspace(-8, 8, 20_001), ours.summarise(state)["beliefs"]["x"]
    mean, sd, _ = on_a_grid(grid, log_likelihood(grid) - grid**2 / 2)
    assert (belief["mean"], belief["sd"]) == pytest.approx((mean, sd), rel=1e-3)


def test_a_compiled_pass_is_the_steps_one_by_one():
    ours, taken = model(**TWO_MODES), [Step(1.0, [("x", x)] if i % 5 else []) for i, x in enumerate(SWERVE)]
    states, scores = run(ours, taken)
    found = forward(ours.machine, ours.start(), step_table(ours.equations, taken))
    beliefs = [ours.summarise(state)["beliefs"] for state in states]
    assert found.log_likelihood == pytest.approx(scores)
    assert found.moments[:, 1, 1] == pytest.approx([each["v"]["sd"] for each in beliefs])
    assert found.modes[:, 1] == pytest.approx([each["mode"]["probs"]["wild"] for each in beliefs])
    assert np.isnan(found.errors[:, 0, 0]).tolist() == [i % 5 == 0 for i in range(len(taken))]
