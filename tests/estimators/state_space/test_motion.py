"""How beliefs and points move between readings, against exact solutions and SciPy's integrators."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.estimators.state_space.rig import after, model, run
from tracker.base.times import YEAR
from tracker.estimators.protocol import Step

each_method = pytest.mark.parametrize("method", ["auto", "ekf", "ukf"])


def system(method="auto", controls=(), **states):
    inputs = {name: {"kind": "control"} for name in controls}
    return model(method=method, states=states, inputs=inputs | {next(iter(states)): {"sd": 1}})


def drawn(estimator, seconds, count=4000, **controls):
    random, transition = np.random.default_rng(0), estimator.model.transition
    return transition.draw(transition.start(count, random), seconds, controls, random)


@each_method
@pytest.mark.parametrize("seconds", [40.0, 4e5])
def test_robertsons_stiff_reactions_are_followed(method, seconds):
    reactions = system(
        method,
        a={"mean": 1, "sd": 1e-3, "rate": "-0.04 * a + 1e4 * b * c"},
        b={"sd": 0, "rate": "0.04 * a - 1e4 * b * c - 3e7 * b^2"},
        c={"sd": 0, "rate": "3e7 * b^2"},
    )

    def rates(_, y):
        back, on = 1e4 * y[1] * y[2] - 0.04 * y[0], 3e7 * y[1] ** 2
        return back, -back - on, on

    exact = solve_ivp(rates, (0, seconds), [1, 0, 0], "Radau", rtol=1e-8, atol=1e-13).y[:, -1]
    summary = after(reactions, seconds)
    assert "suspect" not in summary["health"]
    assert [belief["mean"] for belief in summary["beliefs"].values()] == pytest.approx(exact, rel=2e-3)
    assert drawn(reactions, seconds, 16).mean(axis=1) == pytest.approx(exact, rel=5e-3)


@each_method
def test_a_year_ends_in_the_steady_state(method):
    tank = system(method, level={"mean": 4, "sd": 0.5, "rate": "0.1 - 0.1 * sqrt(level)", "wander": 0.02})
    summary, sd = after(tank, YEAR), 0.02 / math.sqrt(0.1)
    assert "suspect" not in summary["health"]
    assert summary["beliefs"]["level"]["mean"] == pytest.approx(1, abs=0.1 * sd)
    assert summary["beliefs"]["level"]["sd"] == pytest.approx(sd, rel=0.05)
    assert drawn(tank, YEAR, 500).std() == pytest.approx(sd, rel=0.1)


@each_method
@pytest.mark.parametrize(
    "states",
    [
        {"x": {"mean": 1, "sd": 0.01, "rate": "v"}, "v": {"sd": 0.01, "rate": "-9.8 * sin(x)"}},
        {"x": {"mean": 1, "sd": 0.01, "rate": "x"}},
        {"x": {"mean": 1, "sd": 0.01, "rate": "x^2"}},
    ],
    ids=["pendulum", "growth", "explosion"],
)
def test_a_gap_that_cannot_be_followed_leaves_a_wide_belief_that_is_suspect(method, states):
    lost = system(method, **states)
    summary = after(lost, YEAR)
    assert summary["health"]["suspect"]["filter"].startswith("adrift")
    assert summary["beliefs"]["x"]["sd"] >= 0.01
    assert np.isfinite(drawn(lost, YEAR, 16)).all()
    state = run(lost, [Step(YEAR), *[Step(0.0, [("x", 1.0)])] * 6])[0][-1]
    assert "suspect" not in lost.summarise(state)["health"]


CURVED = {
    "a heading that wanders": (
        {
            "x": {"sd": 0.01, "rate": "cos(theta)"},
            "y": {"sd": 0.01, "rate": "sin(theta)"},
            "theta": {"sd": 0.1, "rate": 0.1, "wander": 0.2, "angle": True},
        },
        10.0,
    ),
    "an unknown heading": (
        {"x": {"sd": 0.1, "rate": "cos(theta)"}, "theta": {"sd": 10, "angle": True}},
        3.0,
    ),
    "a product of unknowns": ({"x": {"sd": 0.1, "rate": "a * b"}, "a": {"sd": 1}, "b": {"sd": 1}}, 2.0),
    "noise that grows with the state": ({"x": {"mean": 1, "sd": 0.01, "wander": "0.2 * x"}}, 6.0),
    "a well with a flat floor": ({"x": {"sd": 0.1, "rate": "-x^3", "wander": 1}}, 30.0),
    "wander against a bound": ({"x": {"sd": 0, "wander": 0.1, "min": 0}}, 4.0),
    "a drain against a bound": ({"x": {"mean": 1, "sd": 0.1, "rate": -0.1, "wander": 0.1, "min": 0}}, 1e4),
    "wander between bounds": ({"x": {"mean": 0.1, "sd": 0.01, "wander": 0.1, "min": 0, "max": 1}}, YEAR),
}
EXACT = {
    "an unknown heading": (0, math.hypot(3 / math.sqrt(2), 0.1)),
    "a product of unknowns": (0, math.hypot(2, 0.1)),
    "noise that grows with the state": (1, math.sqrt(math.expm1(0.24))),
    "a well with a flat floor": (0, math.sqrt(math.sqrt(2) * math.gamma(0.75) / math.gamma(0.25))),
    "wander against a bound": (0.2 * math.sqrt(2 / math.pi), 0.2 * math.sqrt(1 - 2 / math.pi)),
    "a drain against a bound": (0.05, 0.05),
    "wander between bounds": (0.5, math.sqrt(1 / 12)),
}


def by_small_steps():
    """The wandering heading's x."""
    random = np.random.default_rng(5)
    turns = random.normal(0.1 * 0.05, 0.2 * math.sqrt(0.05), (200, 20_000))
    x = 0.05 * np.cos(random.normal(0, 0.1, 20_000) + turns.cumsum(axis=0) - turns / 2).sum(axis=0)
    return x.mean(), x.std()


@pytest.mark.parametrize("name", CURVED)
def test_curved_motion_has_the_right_mean_and_spread(name):
    (states, seconds), (mean, sd) = CURVED[name], EXACT.get(name) or by_small_steps()
    estimator = system(**states)
    points, summary = drawn(estimator, seconds)[0], after(estimator, seconds)
    assert points.mean() == pytest.approx(mean, abs=0.07 * sd)
    assert points.std() == pytest.approx(sd, rel=0.07)
    assert "suspect" not in summary["health"]
    assert summary["beliefs"]["x"]["mean"] == pytest.approx(mean, abs=0.2 * sd)
    assert summary["beliefs"]["x"]["sd"] == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize("seconds", [1e5, YEAR])
def test_a_heading_that_is_long_forgotten_takes_the_belief_nowhere(seconds):
    """The position diffuses about where the first heading led, which is 5 km off."""
    summary = after(
        system(
            x={"sd": 0.1, "rate": "cos(theta)"},
            y={"sd": 0.1, "rate": "sin(theta)"},
            theta={"sd": 0.1, "wander": 0.02, "angle": True},
        ),
        seconds,
    )
    x, sd = summary["beliefs"]["x"], math.sqrt(5000 * seconds)
    assert x["mean"] == pytest.approx(5000, abs=sd)
    assert "suspect" in summary["health"] or x["sd"] == pytest.approx(sd, rel=0.3)


@each_method
def test_a_state_waits_at_its_bound_until_it_is_turned_back(method):
    """It reaches the floor after 0.27 s, and leaves it at 2 s."""
    ball = system(
        method, x={"mean": 0.5, "sd": 0.001, "rate": "v", "min": 0}, v={"mean": -2, "sd": 0.001, "rate": 1}
    )
    assert after(ball, 5.0)["beliefs"]["x"]["mean"] == pytest.approx(4.5, abs=0.01)
    assert drawn(ball, 5.0, 16)[0].mean() == pytest.approx(4.5, abs=0.01)


@pytest.mark.parametrize("method", ["auto", "ekf", "particle"])
@pytest.mark.parametrize(
    ("rate", "hours", "expected"),
    [
        ("5 * (8 <= t % 24 < 9)", 12, 15),
        ("5 * (8 <= t % 24 < 9)", 240, 60),
        ("5 * (sigmoid(9 * (t - 8)) - sigmoid(9 * (t - 9)))", 12, 15),
        ("exp(-(t - 8)^2)", 30, 10 + math.sqrt(math.pi)),
        ("bump(t)", 30, 12),
        (
            "(10 + 8 * cos(2 * pi * t / 24) - x) / 10",
            48,
            10 + 8 * -math.expm1(-4.8) / (1 + (math.tau / 2.4) ** 2),
        ),
    ],
)
def test_no_step_passes_over_what_a_clock_drives(method, rate, hours, expected):
    states = {"x": {"mean": 10, "sd": 0.05, "rate": rate}, "t": {"sd": 0, "rate": 1}}
    curves, settings = (
        {"bump": {"at": [0, 7, 8, 9, 40], "is": [0, 0, 2, 0, 0]}},
        {"per": "1h", "particles": 50},
    )
    driven = model(method=method, states=states, curves=curves, inputs={"x": {"sd": 1}}, **settings)
    summary = after(driven, hours * 3600.0)
    assert summary["beliefs"]["x"]["mean"] == pytest.approx(expected, abs=0.05)
    assert "suspect" not in summary["health"]


@pytest.mark.parametrize("method", ["auto", "particle"])
def test_a_gap_that_is_given_up_is_shown_and_spares_a_clock(method):
    states = {"x": {"mean": 1, "sd": 0.01, "rate": "v"}, "v": {"sd": 0.01, "rate": "-9.8 * sin(x)"}}
    inputs = {name: {"measures": "x", "sd": 1} for name in "abcdefghi"}
    swing = model(method=method, particles=20, states=states | {"t": {"sd": 0, "rate": 1}}, inputs=inputs)
    summary = swing.summarise(run(swing, [Step(2e5, [(name, 0.5) for name in inputs])])[0][0])
    assert summary["health"]["suspect"]["filter"].startswith("adrift")
    assert summary["beliefs"]["t"]["mean"] == pytest.approx(2e5)


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_the_unit_does_not_matter(unit):
    enzyme = system(s={"mean": 10 * unit, "sd": 1e-4 * unit, "rate": f"-{unit} * s / ({unit} + s)"})
    exact = solve_ivp(lambda _, s: -s / (1 + s), (0, 11), [10], rtol=1e-9).y[0, -1] * unit
    found = after(enzyme, 11.0)["beliefs"]["s"]["mean"], drawn(enzyme, 11.0, 16).mean()
    assert found == pytest.approx((exact, exact), rel=1e-3, abs=0)


def test_modes_switch_at_their_rates():
    rates = {"on": {"off": 2}, "off": {"on": 1}}
    modes = {"states": ["on", "off"], "prior": {"on": 1, "off": 0}, "rates": rates, "rates_per": "1h"}
    lamp = model(modes=modes, states={"x": {"sd": 0, "rate": "on", "per": "1h"}}, inputs={"x": {"sd": 1}})
    beliefs, points = after(lamp, 1800.0)["beliefs"], drawn(lamp, 1800.0)
    still_on, hours = 1 / 3 + 2 / 3 * math.exp(-1.5), 1 / 6 + 2 / 9 * -math.expm1(-1.5)
    assert beliefs["mode"]["probs"]["on"] == pytest.approx(still_on)
    assert 1 - points[1].mean() == pytest.approx(still_on, abs=0.03)
    assert [beliefs["x"]["mean"], points[0].mean()] == pytest.approx([hours, hours], rel=0.04)
