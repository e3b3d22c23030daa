"""What a user sees: outliers, jumps, controls, angles, bounds, resets and edits."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.estimators.state_space.rig import after, model, run, steps
from tests.service.edits.rig import Folder
from tests.service.edits.rig import belief as last_mean
from tracker.engine import Config, Engine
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


@pytest.mark.parametrize("method", ["auto", "particle"])
def test_a_belief_is_in_doubt_while_a_reading_is_set_aside(method):
    walk = model(method=method, states={"y": {"sd": 3, "wander": 0.01}}, inputs={"y": {"sd": 0.1}})
    found = [each["health"].get("suspect", {}).get("y", "")[:9] for each in beliefs(walk, [0, 0, 5, 0, 5, 5])]
    assert found == ["", "", "set aside", "", "set aside", ""]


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
    state = tank.start(0, {"x": {"mean": 0.1, "sd": 0.2}})
    belief, prior = tank.summarise(state)["beliefs"]["x"], tank.moments(tank.start())
    between = stats.truncnorm(-0.5, math.inf, 0.1, 0.2)
    assert (prior[1].item(), prior[2].item()) == pytest.approx((between.mean(), between.var()))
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


@pytest.mark.parametrize("edit", [{}, {"gaussians": 1}], ids=["inputs", "fewer Gaussians"])
def test_a_belief_outlives_an_edit(edit, tmp_path):
    settings = {
        "family": "state_space",
        "window": 2,
        "window_time": 0,
        "states": {"x": {"mean": 0.5, "sd": 1}},
    }
    inputs, folder = {"x": {"sd": 1e3}, "y": {"measures": "x^2", "sd": 0.2}}, Folder(tmp_path)
    folder.start(settings | {"inputs": inputs})
    before = last_mean(folder.read((0, {"y": 1}), *[(i, {"x": math.sin(i)}) for i in range(1, 80)]))
    inputs |= {"z": {"measures": "x", "sd": 1}, "u": {"kind": "control", "default": 0}}
    folder.start(settings | {"inputs": inputs} | edit)
    assert last_mean(folder.read((80, {"x": 0}))) == pytest.approx(before, abs=1e-3)
    folder.crash()


def test_a_state_of_another_model_is_refused():
    with pytest.raises(ValueError, match="not one of this model"):
        model(**SHUNT).step(model(states={"x": {"sd": 1}}, inputs={"x": {"sd": 1}}).start(), Step(0.0))


@each_method
@pytest.mark.parametrize("measures", ["theta", "cos(theta)"])
@pytest.mark.parametrize("gap", [7.0, 100.0])
def test_turns_that_nobody_counted_leave_the_spin_in_doubt(method, measures, gap):
    states = {"theta": {"sd": 0.02, "rate": "spin", "angle": True}, "spin": {"sd": 0.3}}
    wheel = model(method=method, states=states, inputs={"y": {"measures": measures, "sd": 0.02}})
    value = math.remainder(0.5 * gap, math.tau) if measures == "theta" else math.cos(0.5 * gap)
    spin = wheel.summarise(run(wheel, [Step(gap, [("y", value)])])[0][0])["beliefs"]["spin"]
    assert abs(spin["mean"] - 0.5) < 3 * spin["sd"]


@each_method
@pytest.mark.parametrize("gap", [20.0, 2000.0])
def test_a_full_tank_says_little_of_how_fast_it_filled(method, gap):
    states = {"x": {"mean": 0.5, "sd": 0.01, "min": 0, "max": 1, "rate": "k"}, "k": {"sd": 0.01}}
    tank, times = model(method=method, states=states, inputs={"x": {"sd": 0.01}}), np.arange(0, 2001, gap)
    readings = [{"x": min(0.5 + 0.003 * t, 1)} for t in times]
    k = tank.summarise(run(tank, steps(times, readings))[0][-1])["beliefs"]["k"]
    assert abs(k["mean"] - 0.003) < 3 * k["sd"]


def test_readings_that_a_control_has_driven_far_are_sound():
    oven = {
        "family": "state_space",
        "states": {"T": {"mean": 20, "sd": 0.5, "rate": "(20 + 0.4 * watts - T) / 600", "wander": 0.001}},
        "inputs": {"watts": {"kind": "control"}, "T": {"sd": 0.1}},
    }
    engine = Engine(Config.model_validate({"models": {"oven": oven}}))
    for t in range(0, 3600, 600):
        reading = {"ts": 1.8e9 + t, "watts": 2000, "T": 820 - 800 * math.exp(-t / 600)}
        assert [event.payload.get("status") for event in engine.read("oven", "a", reading)] == ["ok"]


@pytest.mark.parametrize("method", ["auto", "particle"])
def test_a_variable_that_divides_by_zero_is_endless(method):
    inputs = {"amps": {"kind": "control", "default": 0}, "q": {"sd": 1}}
    cell = model(
        method=method, states={"q": {"mean": 9, "sd": 1}}, variables={"h": "q / amps"}, inputs=inputs
    )
    assert cell.summarise(cell.start())["beliefs"]["h"]["quantiles"]["0.05"] == pytest.approx(1e15)


def test_a_reading_that_the_equations_cannot_forecast_is_a_conflict():
    inputs = {"u": {"kind": "control"}, "y": {"measures": "x / u", "sd": 1}}
    ratio = model(states={"x": {"mean": 1, "sd": 1}}, inputs=inputs)
    with pytest.raises(Conflict, match="division by 0"):
        beliefs(ratio, [1.0], u=0.0)


def test_inputs_bear_only_on_what_they_are_linked_to():
    states = {"x": {"sd": 1, "rate": "v"}, "v": {"sd": 1}, "apart": {"sd": 1}}
    pair = model(states=states, inputs={"x": {"sd": 1}, "apart": {"sd": 1}})
    assert [pair.bears_on("x", name) for name in states] == [True, True, False]
