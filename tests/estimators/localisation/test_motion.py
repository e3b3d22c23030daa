"""Commands, odometry and its resets, things with neither, and silence."""

import math

import numpy as np
import pytest

from tests.estimators.localisation.rig import HERE, follow, is_suspect, planned, pose_of, run, seen, start_at
from tracker.base.times import HOUR
from tracker.config.model import EventConfig
from tracker.engine import Config, Engine
from tracker.engine.messages import Message, encode_json
from tracker.estimators import Step

T = 1_772_442_900.0


def at(x, y=0.0, **more):
    return {"x": x, "y": y, **more}


@pytest.mark.parametrize("heading_sd", [0.01, 0.5, 10])
def test_a_drive_agrees_with_simulated_robots(build, heading_sd):
    estimator, random, count = build(), np.random.default_rng(0), 20_000
    beliefs = {
        "x": {"mean": 0, "sd": 0.01},
        "y": {"mean": 0, "sd": 0.01},
        "theta": {"mean": 0, "sd": heading_sd},
    }
    state = run(estimator, estimator.start(0, beliefs), 40, v=0.5, omega=0.1)
    place, theta = np.zeros(count, complex), random.normal(0, heading_sd, count)
    for _ in range(100):
        along, across, veer = random.standard_normal((3, count))
        turn = 0.01 + veer * math.sqrt(0.1**2 * 0.05 + 0.12**2 * 0.01)
        place += (0.05 + math.sqrt(0.05) * (0.1 * along + 0.03j * across)) * np.exp(1j * (theta + turn / 2))
        theta += turn
    for name, values in (("x", place.real), ("y", place.imag)):
        belief = estimator.summarise(state)["beliefs"][name]
        assert belief["sd"] == pytest.approx(values.std(), rel=0.12)
        assert belief["quantiles"]["0.5"] == pytest.approx(np.median(values), abs=0.4 * values.std())


@pytest.mark.parametrize("speed", [0.2, 1.0, 15.0, 80.0])
def test_fixes_alone_are_followed_without_lag(build, speed):
    estimator = build({})
    state = follow(estimator, [(t, {"fix": at(0.6 * speed * t, 0.8 * speed * t)}) for t in range(30)])[-1]
    assert pose_of(estimator, state) == pytest.approx((17.4 * speed, 23.2 * speed, math.atan2(4, 3)), abs=0.1)
    assert not is_suspect(estimator, state)


@pytest.mark.parametrize(
    "stated",
    [
        {"accuracy": 20},
        {"covariance": [400, 0, 0, 400]},
        {"covariance": np.diag([400, 400, 1, 1, 1, 1]).ravel().tolist()},
    ],
)
def test_a_fix_counts_by_its_own_accuracy(build, stated):
    estimator = build({})
    assert pose_of(estimator, follow(estimator, [(0, {"fix": at(5, **stated)})])[0], "sd")[
        0
    ] == pytest.approx(20, 0.01)
    state = follow(estimator, [*((t, {"fix": at(0)}) for t in range(20)), (20, {"fix": at(15, **stated)})])[
        -1
    ]
    assert (
        pose_of(estimator, state)[0] == pytest.approx(0, abs=0.1) and pose_of(estimator, state, "sd")[0] < 1
    )


def test_fixes_that_repeat_one_error_are_not_averaged_away(build):
    estimator = build({})
    state = follow(estimator, [(t, {"fix": at(0.2)}) for t in range(300)])[-1]
    assert pose_of(estimator, state, "sd")[0] == pytest.approx(0.3, abs=0.03)


def test_two_stray_fixes_are_discounted_and_a_run_of_them_moves_it_with_a_notice(build):
    estimator, random = build({}), np.random.default_rng(0)
    xs = np.r_[np.zeros(30), 50, 50, np.zeros(15), np.full(6, 50)] + random.normal(0, 0.3, 53)
    states = follow(estimator, [(t, {"fix": at(x), "v": 0}) for t, x in enumerate(xs.tolist())])
    assert max(abs(pose_of(estimator, state)[0]) for state in states[10:47]) < 1
    assert not is_suspect(estimator, states[46])
    assert pose_of(estimator, states[-1])[0] == pytest.approx(50, abs=1) and is_suspect(estimator, states[-1])


def there_and(then):
    """Eight metres along x, with fixes, and then odometry alone."""
    out = [(t, {"odom": at(t / 2, theta=0), "fix": at(t / 2, theta=0)}) for t in range(17)]
    return out + [(16 + t, {"odom": at(x, theta=0)}) for t, x in then]


@pytest.mark.parametrize("pause", [1, 5, 60, 3600])
def test_odometry_that_starts_again_is_no_drive_back(build, pause):
    estimator = build({}, inputs={"odom": {}})
    state = follow(estimator, there_and([(pause, 0), (pause + 1, 0.5), (pause + 2, 1.0)]))[-1]
    assert pose_of(estimator, state)[0] == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize(("pause", "start"), [(1, (0, 0, 2)), (60, (0, 0, 2)), (3, (-5, 9, 1))])
def test_odometry_may_start_again_with_a_heading_or_at_another_pose(build, pause, start):
    estimator, (x, y, theta) = build({}, inputs={"odom": {}}), start
    later = [
        (16 + pause + t, {"odom": at(x + t / 2 * math.cos(theta), y + t / 2 * math.sin(theta), theta=theta)})
        for t in range(3)
    ]
    state = follow(estimator, there_and([]) + later)[-1]
    assert pose_of(estimator, state) == pytest.approx((9, 0, 0), abs=0.5)


@pytest.mark.parametrize("pause", [1, 60])
def test_a_reset_while_parked_does_not_make_a_steady_fix_look_frozen(build, pause):
    estimator = build({}, inputs={"odom": {}})
    parked = [(16 + pause + t, {"odom": at(0, theta=0), "fix": at(8, theta=0)}) for t in range(12)]
    assert not any(is_suspect(estimator, state) for state in follow(estimator, there_and([]) + parked))


def test_a_reset_after_a_turn_on_the_spot_is_no_turn_back(build):
    estimator = build({}, inputs={"odom": {}})
    readings = [(t / 10, {"odom": at(0, theta=t / 20 * (t <= 30))}) for t in range(33)]
    state = follow(estimator, readings, start_at(estimator, (0, 0, 0)))[-1]
    assert estimator.summarise(state)["beliefs"]["theta"]["quantiles"]["0.5"] == pytest.approx(1.5, abs=0.1)


def test_a_vehicle_that_stops_turns_and_starts_is_followed_without_suspicion(build):
    estimator, place, theta, readings = build({}), 0j, 0.0, []
    for tick in range(1500):
        phase = tick / 10 % 47
        theta += 0.05 * (30 < phase < 33)
        place += 0.1 * np.clip(0.7 * min(phase, 25 - phase), 0, 1.5) * np.exp(1j * theta)
        readings += [(tick / 10, {"fix": at(place.real, place.imag, theta=theta)})] * (tick % 10 == 0)
    for state, (_, reading) in zip(follow(estimator, readings), readings, strict=True):
        assert math.dist(pose_of(estimator, state)[:2], (reading["fix"]["x"], reading["fix"]["y"])) < 0.3
        assert not is_suspect(estimator, state)


def test_a_real_drive_back_to_the_origin_is_no_reset(build):
    estimator = build({}, inputs={"odom": {}})
    state = follow(estimator, there_and([(t, 8 - t / 2) for t in range(1, 17)]))[-1]
    assert pose_of(estimator, state)[0] == pytest.approx(0, abs=0.5)


def test_a_drive_back_that_was_not_heard_is_taken_up_at_the_next_fix(build):
    estimator = build({}, inputs={"odom": {}})
    later = [(t, {"odom": at(0.01, theta=0), "fix": at(0, theta=0)}) for t in (80, 81)]
    assert pose_of(estimator, follow(estimator, there_and([]) + later)[-1])[0] == pytest.approx(0, abs=0.5)


def test_fixes_are_followed_when_odometry_stops_and_when_it_comes_back(build):
    estimator = build({}, inputs={"odom": {}})
    later = [
        (t, {"fix": at(t / 2)} | ({"odom": at(t / 2, theta=0)} if t > 40 else {})) for t in range(17, 60)
    ]
    states = follow(estimator, there_and([]) + later)
    for t in range(24, 60):
        assert pose_of(estimator, states[t])[0] == pytest.approx(t / 2, abs=0.3)


@pytest.mark.parametrize("source", ["v", "odom", None])
def test_a_silent_robot_is_stale_in_seconds_and_does_not_drive_on(source):
    inputs = {"odom": {}} if source == "odom" else {}
    engine = Engine(
        Config.model_validate({"models": {"m": {"family": "particle", "robot": {}, "inputs": inputs}}})
    )
    for t in range(20):
        moves = {"v": {"v": 1.0}, "odom": {"odom": at(t, theta=0)}, None: {}}[source]
        engine.handle(
            Message("sensors/m/a", encode_json({"ts": T + t, "fix": at(t, theta=0), **moves}), T + t)
        )
    assert [each.payload["status"] for each in engine.tick(T + 25) if "status" in each.payload] == ["stale"]
    x = [each.payload["beliefs"]["x"] for each in engine.tick(T + HOUR) if "beliefs" in each.payload][-1]
    assert 19 < x["mean"] < 45 and x["quantiles"]["0.05"] < 19


def test_a_forecast_takes_the_commands_to_hold(build):
    estimator, command = build(motion={"veer_noise": 0, "drift": 0}), {"v": 1.0}
    state = run(estimator, start_at(estimator, (0, 0, 0)), 4, **command)
    later = estimator.forecast(state, Step(60.0, (), command, command))
    assert pose_of(estimator, later)[0] == pytest.approx(61, abs=0.1)


def test_the_chance_of_passing_a_line_agrees_with_simulated_robots(build):
    estimator, random, command = build(), np.random.default_rng(0), {"v": 0.5, "omega": 0.3}
    event = EventConfig.model_validate({"variable": "x", "above": 1.8, "within": 12})
    steps = [Step(12.0, (), command, command, 12.0)]
    chance = estimator.first_passage(start_at(estimator, (0, 0, 0)), event, steps).chance
    place, theta, passed = np.zeros(8000, complex), 0.0, False
    for _ in range(600):
        along, across, veer = random.standard_normal((3, 8000))
        theta += 0.006 + veer * math.sqrt(0.1**2 * 0.01 + 0.12**2 * 0.006)
        place += (0.01 + 0.1 * (0.1 * along + 0.03j * across)) * np.exp(1j * theta)
        passed |= place.real > 1.8
    assert chance == pytest.approx(passed.mean(), abs=0.06)


def test_the_smoother_agrees_with_the_joint_gaussian_along_a_straight_drive(build):
    quiet = {"veer_noise": 0, "drift": 0}
    estimator = build(
        {}, inputs={"fix": {}, "spare": {"measures": "fix"}}, motion=quiet, fixes={"outliers": 1e-9}
    )
    fixes = {t: t + error for t, error in ((2, 0.2), (3, -0.1), (9, 0.4), (14, 0.1))}
    readings = [(t, {"v": 1} | ({"fix": at(fixes[t])} if t in fixes else {})) for t in range(16)]
    smoothed = estimator.smooth(planned(estimator, readings), start_at(estimator, (0, 0, 0)))
    times, read = np.arange(16), list(fixes)
    prior = 0.01**2 + 0.1**2 * np.minimum.outer(times, times)
    gain = prior[:, read] @ np.linalg.inv(prior[np.ix_(read, read)] + 0.3**2 * np.eye(4))
    means, spread = times + gain @ (np.array([*fixes.values()]) - read), prior - gain @ prior[read]
    np.testing.assert_allclose([each["x"]["mean"] for each in smoothed], means, atol=0.002)
    np.testing.assert_allclose([each["x"]["sd"] for each in smoothed], np.sqrt(spread.diagonal()), rtol=0.01)


@pytest.mark.parametrize("given", ["by reset", "by a sensor"])
def test_a_heading_turns_before_the_place_is_known(build, given):
    model = build({}, {"fix": {}, "yaw": {}})
    start = model.start(0, {"theta": {"mean": 0, "sd": 0.01}} if given == "by reset" else None)
    first = {"v": 0, "omega": 1} | ({} if given == "by reset" else {"yaw": 0})
    state = follow(model, [(T, first), (T + 2, {"omega": 0}), (T + 3, {"fix": at(1, 1)})], start)[-1]
    assert pose_of(model, state) == pytest.approx((1, 1, 2), abs=0.05)


def test_anchors_that_an_edit_adds_narrow_what_lone_fixes_could_not(build):
    before, after = build({}, fixes={"sd": 2}), build(inputs={"fix": {}}, fixes={"sd": 2})
    state = follow(before, [(T + t, {"fix": at(2.5, 1)}) for t in range(40)])[-1]
    assert pose_of(after, state, "sd")[:2] == pytest.approx(pose_of(before, state, "sd")[:2])
    state = run(after, state, 20, seen(HERE))
    assert pose_of(after, state) == pytest.approx(HERE, abs=0.1) and pose_of(after, state, "sd")[0] < 0.2


def test_a_simulated_fix_is_as_late_as_the_config_says(build):
    exact = dict.fromkeys(("forward_noise", "sideways_noise", "veer_noise", "drift"), 0)
    model = build({}, motion=exact, fixes={"sd": 1e-3, "delay": 1, "outliers": 1e-9})
    steps = [Step(1.0, (), {"v": 2.0}, {"v": 2.0})] * 3
    *_, (earlier, _), (_, readings) = (
        (it.truth, it.readings) for it in model.sample(steps, np.random.default_rng(0))
    )
    assert [readings["fix"][axis] for axis in "xy"] == pytest.approx([earlier["x"], earlier["y"]], abs=0.01)
