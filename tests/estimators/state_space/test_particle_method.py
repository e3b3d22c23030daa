import math

import numpy as np
import pytest
from scipy import stats

from tests.estimators.particle.oracles import assert_close
from tests.estimators.state_space.rig import model, run, steps
from tracker.config.model import EventConfig
from tracker.estimators import Step

LINEAR = {
    "states": {
        "x": {"sd": 5, "rate": "v"},
        "v": {"sd": 1, "rate": "push - 0.2 * v", "wander": 0.3},
        "offset": {"sd": 1},
    },
    "inputs": {"push": {"kind": "control"}, "x": {"sd": 2}, "cheap": {"measures": "x + offset", "sd": 0.3}},
}
LEAK = {
    "modes": {
        "states": ["sound", "leaking"],
        "rates": {"sound": {"leaking": 0.05}, "leaking": {"sound": 0.05}},
    },
    "states": {"level": {"mean": 10, "sd": 1, "rate": "-0.3 * leaking", "wander": 0.1}},
    "inputs": {"level": {"sd": 0.3}},
}


def beliefs(estimator, taken):
    return [estimator.summarise(state)["beliefs"] for state in run(estimator, taken)[0]]


def each_second(name, values):
    return steps(range(len(values)), [{name: value} for value in values])


def test_a_linear_model_agrees_with_the_kalman_filter_and_smoother():
    exact, particles = (model(**LINEAR, method=method) for method in ("kalman", "particle"))
    random = np.random.default_rng(0)
    times, controls = (
        random.uniform(0.2, 2, 50).cumsum(),
        [{"push": float(i // 5 % 3 - 1)} for i in range(50)],
    )
    taken = steps(
        times, [s.readings for s in exact.sample(steps(times, [{}] * 50, controls), random)], controls
    )
    for find in (beliefs, lambda estimator, taken: estimator.smooth(taken)):
        rows = [[(each["mean"], each["sd"]) for each in row.values()] for row in find(exact, taken)]
        assert_close(find(particles, taken), np.moveaxis(rows, 2, 0))
    assert run(particles, taken)[1].sum() == pytest.approx(run(exact, taken)[1].sum(), abs=1.5)


def leak_on_a_grid(readings):
    """The filtered and the smoothed chance of a leak. So slow a mode switches only at the start of a step."""
    grid, switch = np.arange(5, 12, 0.025), (1 - math.exp(-0.1)) / 2
    sound, leaking = (stats.norm.pdf(grid[:, None], grid - rate, 0.1) * 0.025 for rate in (0, 0.3))
    second = np.block([[sound * (1 - switch), sound * switch], [leaking * switch, leaking * (1 - switch)]])
    likelihoods = stats.norm.pdf(readings[:, None], np.tile(grid, 2), 0.3)
    forward, backward = [np.tile(stats.norm.pdf(grid, 10, 1), 2) * likelihoods[0]], [np.ones(2 * len(grid))]
    for now, later in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        forward.append(second @ forward[-1] * now)
        backward.insert(0, backward[0] * later @ second)
    return [
        mass[:, len(grid) :].sum(1) / mass.sum(1)
        for mass in (np.array(forward), np.multiply(forward, backward))
    ]


def test_modes_agree_with_a_grid():
    readings = 10 - 0.3 * (np.arange(30) - 12).clip(0, 10) + np.random.default_rng(1).normal(0, 0.3, 30)
    particles, taken = model(**LEAK, method="particle", particles=10_000), each_second("level", readings)
    for found, exact in zip(
        (beliefs(particles, taken), particles.smooth(taken)), leak_on_a_grid(readings), strict=True
    ):
        assert [row["mode"]["probs"]["leaking"] for row in found] == pytest.approx(exact, abs=0.07)
    event, ahead = (
        EventConfig.model_validate({"variable": "mode", "is": "leaking", "within": 10}),
        [Step(10.0, ts=10.0)],
    )
    chance = particles.first_passage(particles.start(), event, ahead).chance
    assert chance == pytest.approx(1 - 0.5 * math.exp(-0.5), abs=0.03)


def test_the_gaussian_smoother_agrees_with_that_grid():
    readings = 10 - 0.3 * (np.arange(30) - 12).clip(0, 10) + np.random.default_rng(1).normal(0, 0.3, 30)
    found = model(**LEAK).smooth(each_second("level", readings))
    assert [row["mode"]["probs"]["leaking"] for row in found] == pytest.approx(
        leak_on_a_grid(readings)[1], abs=0.07
    )


def test_a_tank_rests_on_its_bound_and_counts_as_empty():
    states = {"level": {"mean": 1, "sd": 0.2, "rate": -0.1, "min": 0}, "other": {"sd": 1}}
    tank = model(states=states, inputs={"level": {"sd": 0.1}}, method="particle")
    *_, state = run(tank, each_second("level", (1 - 0.1 * np.arange(15)).clip(0)))[0]
    assert tank.probability(state, "level", -math.inf, 0) == 1
    assert tank.summarise(state)["beliefs"]["other"]["sd"] == pytest.approx(1, rel=0.1)


def test_degrees_wrap_as_under_a_gaussian_filter():
    settings = {
        "states": {"heading": {"sd": 0.3, "wander": 0.05, "angle": True}},
        "variables": {"course": "heading * 180 / pi"},
        "inputs": {"course": {"sd": 5}},
    }
    taken = each_second("course", [350, 356, 3, 358, 5])
    exact, particles = (model(**settings, method=method) for method in ("ekf", "particle"))
    for ours, theirs in zip(beliefs(particles, taken), beliefs(exact, taken), strict=True):
        assert ours["course"]["sd"] == pytest.approx(theirs["course"]["sd"], rel=0.1)
        assert ours["course"]["quantiles"] == pytest.approx(theirs["course"]["quantiles"], abs=1)
    assert run(particles, taken)[1] == pytest.approx(run(exact, taken)[1], abs=0.15)


def test_a_spike_is_set_aside_and_a_jump_is_followed():
    gauge = model(states={"x": {"sd": 1, "wander": 0.05}}, inputs={"x": {"sd": 0.1}}, method="particle")
    found = [row["x"] for row in beliefs(gauge, each_second("x", [0, 0, 50, 0, 30, 30, 30]))]
    assert [each["mean"] for each in found] == pytest.approx([0, 0, 0, 0, 0, 30, 30], abs=0.05)
    assert found[5]["sd"] == pytest.approx(0.1, rel=0.15)


def test_a_sensor_waits_for_its_control_and_rules_out_where_it_is_undefined():
    inputs = {"gain": {"kind": "control"}, "y": {"measures": "gain * log(x)", "sd": 1}}
    meter = model(states={"x": {"mean": 0.5, "sd": 1}}, inputs=inputs, method="particle")
    state = meter.step(meter.start(), Step(0.0, [("y", 0.0)]))[0]
    assert meter.summarise(state)["health"]["suspect"]["gain"].startswith("unknown")
    assert meter.probability(state, "x", -math.inf, 0) > 0.25
    state = meter.step(state, Step(0.0, [("y", 0.0)], {}, {"gain": 1.0}, key=1))[0]
    assert "suspect" not in meter.summarise(state)["health"]
    assert meter.probability(state, "x", -math.inf, 0) < 1e-9


def test_a_start_may_name_a_variable_that_follows_from_the_states():
    cell = model(**LEAK, variables={"litres": "100 * level"}, method="particle")
    given = {"litres": {"mean": 500, "sd": 10}, "mode": {"probs": {"sound": 0.0, "leaking": 1.0}}}
    found = cell.summarise(cell.start(0, given))["beliefs"]
    assert (found["litres"]["mean"], found["litres"]["sd"]) == pytest.approx((500, 10), abs=1)
    assert found["mode"]["probs"]["leaking"] == pytest.approx(1)


def test_a_constant_keeps_its_spread_through_a_switch_that_few_particles_make():
    states = {"x": {"sd": 0.1, "rate": "broken", "wander": 0.05}, "constant": {"sd": 1}}
    modes = {
        "states": ["sound", "broken"],
        "prior": {"sound": 1, "broken": 0},
        "rates": {"sound": {"broken": 0.002}},
    }
    pump = model(states=states, modes=modes, inputs={"x": {"sd": 0.1}}, method="particle")
    *_, last = beliefs(pump, each_second("x", [0, 0, 0, 1, 2, 3, 4]))
    assert last["mode"]["probs"]["broken"] > 0.99 and 0.8 < last["constant"]["sd"] < 1.5


def test_a_constant_beside_modes_that_no_reading_shows_stays_near_its_prior():
    states = {"x": {"sd": 1, "rate": "0.3 * leaking", "wander": 0.3}, "bias": {"sd": 0.2}}
    inputs = {"gauge": {"measures": "x + bias", "sd": 0.1}}
    tank = model(states=states, modes=LEAK["modes"], inputs=inputs, method="particle", particles=300)
    readings = np.random.default_rng(0).normal(0.15, 0.3, 160).cumsum()
    summaries = [tank.summarise(state) for state in run(tank, each_second("gauge", readings))[0][::10]]
    means, sds = (np.array([each["beliefs"]["bias"][key] for each in summaries]) for key in ("mean", "sd"))
    assert sds.min() > 0.14 and sds.mean() < 0.4 and (abs(means) < 1.5 * sds).all()
    assert "filter" not in summaries[-1]["health"].get("suspect", {})
