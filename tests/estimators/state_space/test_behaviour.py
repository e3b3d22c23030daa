"""What a user sees: outliers, jumps, controls, angles, bounds, resets and edits."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.estimators.state_space.rig import after, model, run, steps
from tracker.errors import Conflict, Invalid
from tracker.estimators.protocol import Step

each_method = pytest.mark.parametrize("method", ["auto", "ekf", "ukf"])


def beliefs(estimator, values, name="y", **controls):
    taken = [Step(1.0, [(name, float(value))], controls, controls) for value in values]
    return [estimator.summarise(state) for state in run(estimator, taken)[0]]


@each_method
def test_a_spike_is_set_aside_and_a_jump_is_followed(method):
    states = {"x": {"mean": 2, "sd": 1, "wander": 0.001}}
    cube = model(method=method, states=states, inputs={"y": {"measures": "x^3", "sd": 0.1}})
    found = [each["beliefs"]["x"] for each in beliefs(cube, [8] * 20 + [500] + [8] * 5 + [27] * 8)]
    assert found[20]["mean"] == pytest.approx(found[19]["mean"])
    assert found[-1]["mean"] == pytest.approx(3, abs=3 * found[-1]["sd"])
    assert found[-1]["sd"] < 0.01


def test_a_constant_is_learned_and_never_certain():
    states = {"x": {"mean": 5, "sd": 1, "rate": "-k * x"}, "k": {"mean": 0.3, "sd": 0.2, "min": 0}}
    decay, random = model(states=states, inputs={"x": {"sd": 0.05}}), np.random.default_rng(0)
    k = beliefs(decay, random.normal(5.5 * np.exp(-0.1 * np.arange(1, 500)), 0.05), "x")[-1]["beliefs"]["k"]
    assert k["mean"] == pytest.approx(0.1, abs=3 * k["sd"])
    assert 3e-4 < k["sd"] < 2e-3


@pytest.mark.parametrize(
    ("measures", "turn", "low"), [("theta", math.tau, -math.pi), ("degrees(theta) % 360", 360, 0)]
)
def test_an_angle_goes_round(measures, turn, low):
    states = {"theta": {"sd": 10, "rate": "spin", "angle": True}, "spin": {"sd": 0.3}}
    wheel = model(states=states, variables={"y": measures}, inputs={"y": {"sd": turn / 100}})
    truths = (np.arange(60) * turn / 25 - low) % turn + low
    for summary, truth in list(zip(beliefs(wheel, truths), truths, strict=True))[5:]:
        belief = summary["beliefs"]["y"]
        assert low <= belief["mean"] <= low + turn
        assert abs(math.remainder(belief["mean"] - truth, turn)) < belief["sd"] < turn / 100
    assert wheel.variables["y"].axis.turn == turn


def test_a_robot_that_starts_anywhere_is_found_from_ranges():
    anchors = {"a": (0, 0), "b": (8, 0), "c": (0, 6)}
    robot = model(
        states={
            "x": {"sd": 10, "rate": "v * cos(theta)", "wander": 0.02},
            "y": {"sd": 10, "rate": "v * sin(theta)", "wander": 0.02},
            "theta": {"sd": 10, "wander": 0.01, "angle": True},
        },
        inputs={"v": {"kind": "control"}}
        | {name: {"measures": f"hypot(x - {x}, y - {y})", "sd": 0.1} for name, (x, y) in anchors.items()},
    )
    for seed in range(8):
        random = np.random.default_rng(seed)
        theta, times = random.uniform(-3, 3), np.arange(90) / 5
        path = random.normal(0, 6, 2) + np.outer(0.3 * times, [math.cos(theta), math.sin(theta)])
        names = list(anchors) * 30
        ranges = [
            {n: random.normal(math.dist(at, anchors[n]), 0.1)} for n, at in zip(names, path, strict=True)
        ]
        found = robot.summarise(run(robot, steps(times, ranges, [{"v": 0.3}] * 90))[0][-1])["beliefs"]
        for belief, truth in zip(found.values(), [*path[-1], theta], strict=True):
            assert abs(belief["mean"] - truth) < 4 * belief["sd"] < 0.6


SHUNT = {
    "states": {"volts": {"mean": 3, "sd": 1}},
    "inputs": {"amps": {"kind": "control"}, "y": {"measures": "volts - 0.5 * amps", "sd": 0.01}},
}


def test_a_reading_waits_for_the_control_that_it_depends_on():
    shunt = model(**SHUNT)
    (blind,), (sighted,) = beliefs(shunt, [2.0]), beliefs(shunt, [2.0], amps=3.0)
    assert blind["beliefs"]["volts"]["sd"] == 1 and "default" in blind["health"]["suspect"]["amps"]
    assert sighted["beliefs"]["volts"]["mean"] == pytest.approx(3.5, abs=1e-3)
    assert "suspect" not in sighted["health"]


def test_a_control_may_be_a_switch():
    parse = model(**SHUNT).inputs["amps"].parse
    assert [parse(raw) for raw in ("ON", "off", True, "2.5", "unavailable")] == [1, 0, 1, 2.5, None]
    with pytest.raises(ValueError, match="not a number"):
        parse("jammed")


def test_a_bound_holds_the_tail_that_lies_beyond_it():
    tank = model(states={"x": {"mean": 0.1, "sd": 0.2, "min": 0}}, inputs={"x": {"sd": 1}})
    belief, state = after(tank, 0.0)["beliefs"]["x"], tank.start()
    clipped = stats.norm(0.1, 0.2).ppf(np.arange(0.5, 1e5) / 1e5).clip(0)
    assert (belief["mean"], belief["sd"]) == pytest.approx((clipped.mean(), clipped.std()), rel=1e-3)
    assert belief["quantiles"]["0.05"] == 0
    assert tank.probability(state, "x", -math.inf, 0.0) == pytest.approx(stats.norm.cdf(-0.5))
    assert tank.probability(state, "x", -math.inf, -0.1) == 0


def test_a_variable_that_is_not_linear_has_its_own_quantiles():
    states = {"vx": {"sd": 1}, "vy": {"sd": 1}}
    drift = model(states=states, variables={"speed": "hypot(vx, vy)"}, inputs={"vx": {"sd": 1}})
    belief = after(drift, 0.0)["beliefs"]["speed"]
    assert list(belief["quantiles"].values()) == pytest.approx(
        stats.rayleigh.ppf([0.05, 0.5, 0.95]), rel=0.02
    )
    assert drift.probability(drift.start(), "speed", 2, math.inf) == pytest.approx(math.exp(-2), abs=0.005)
    assert 0 < drift.probability(drift.start(), "speed", 5, math.inf) < 1e-3


def test_a_reset_may_name_any_variable():
    states, variables = {"a": {"sd": 1}, "b": {"sd": 2}}, {"dose": "exp(a)", "b": "b"}
    drug = model(states=states, variables=variables, inputs={"dose": {"sd": 1}})
    found = drug.summarise(drug.start(0, {"dose": {"mean": 20, "sd": 0.5}}))["beliefs"]
    assert [found["dose"]["mean"], found["dose"]["sd"], found["b"]["sd"]] == pytest.approx(
        [20, 0.5, 2], rel=0.01
    )
    with pytest.raises(Invalid, match="no states were found"):
        drug.start(0, {"dose": {"mean": -1, "sd": 0.1}})


def test_a_belief_outlives_new_inputs_and_another_method():
    settings = {"states": {"x": {"mean": 0.5, "sd": 1}}, "inputs": {"y": {"measures": "x^2", "sd": 0.2}}}
    before = model(**settings)
    state = before.step(before.start(), Step(0.0, [("y", 1.0)]))[0]
    settings["inputs"] |= {"x": {"sd": 1}, "u": {"kind": "control", "default": 0}}
    later = model(method="ekf", **settings)
    assert {key for key, text in before.layout().items() if later.layout()[key] != text} <= later.renewable
    old, new = before.summarise(state)["beliefs"]["x"], later.summarise(later.renew(state))["beliefs"]["x"]
    assert (new["mean"], new["sd"]) == pytest.approx((old["mean"], old["sd"]))


def test_a_reading_that_the_equations_cannot_forecast_is_a_conflict():
    inputs = {"u": {"kind": "control"}, "y": {"measures": "x / u", "sd": 1}}
    ratio = model(states={"x": {"mean": 1, "sd": 1}}, inputs=inputs)
    with pytest.raises(Conflict, match="division by 0"):
        beliefs(ratio, [1.0], u=0.0)


def test_inputs_bear_only_on_what_they_are_linked_to():
    states = {"x": {"sd": 1, "rate": "v"}, "v": {"sd": 1}, "apart": {"sd": 1}}
    pair = model(states=states, inputs={"x": {"sd": 1}, "apart": {"sd": 1}})
    assert [pair.bears_on("x", name) for name in states] == [True, True, False]
