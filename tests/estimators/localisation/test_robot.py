import copy
import json
import math
import runpy

import numpy as np
import pytest

from tests.estimators.localisation.rig import HERE, SITE, pose_of, run, seen, start_at, wrap
from tracker.base.times import HOUR, YEAR
from tracker.errors import TrackerError
from tracker.estimators import Step
from tracker.estimators.localisation.layout import LOG_WEIGHT
from tracker.estimators.localisation.readings import ABSENT


@pytest.mark.parametrize(("east", "north", "size"), [(0, 0, 1), (500_000, 5_400_000, 1), (-40, 7, 5)])
def test_finds_itself_on_any_site_from_an_unknown_start(build, east, north, size):
    site = {name: (east + size * x, north + size * y) for name, (x, y) in SITE.items()}
    estimator, pose = build(site), (east + 2 * size, north + size, -2.0)
    state = run(estimator, estimator.start(), 3, seen(pose, site))
    assert pose_of(estimator, state) == pytest.approx(pose, abs=0.05 * size)


def test_a_robot_far_outside_its_landmarks_is_found(build):
    estimator, pose = build(), (40.0, -30.0, 2.0)
    state = run(estimator, estimator.start(), 3, seen(pose), v=0.0)
    errors = np.subtract(pose_of(estimator, state), pose)
    assert np.all(abs(errors) < 2 * np.array(pose_of(estimator, state, "sd")))
    assert math.hypot(*errors[:2]) < 10


def test_an_update_agrees_with_integration_over_a_grid(build):
    estimator = build(sightings={"range_gain_sd": 0, "range_sd": 0.1, "range_sd_per_metre": 0})
    state = start_at(estimator, HERE, sd=0.1)
    ((_, [(_, distance, bearing)]),) = fresh = seen((2.1, 1.05, 0.45), {"b": SITE["b"]})
    state, log_likelihood = estimator.step(state, Step(0.0, fresh))

    offsets = np.array(np.meshgrid(*[np.linspace(-0.5, 0.5, 71)] * 3)).reshape(3, -1)
    x, y, theta = grid = offsets + np.c_[list(HERE)]
    prior = np.exp(-0.5 * (offsets**2).sum(axis=0) / 0.01)
    error = ((np.hypot(6 - x, y) - distance) / 0.1) ** 2 + (
        (np.arctan2(-y, 6 - x) - theta - bearing) / 0.03
    ) ** 2
    mass = prior / prior.sum() * (0.95 * (1 + error / 6) ** -4 / (0.1 * 0.03) + 0.05 / 10) / math.tau
    mean = grid @ mass / mass.sum()
    assert log_likelihood == pytest.approx(math.log(mass.sum()), abs=0.1)
    assert pose_of(estimator, state) == pytest.approx(mean, abs=0.012)
    sd = np.sqrt((grid - mean[:, None]) ** 2 @ mass / mass.sum())
    assert pose_of(estimator, state, "sd") == pytest.approx(sd, rel=0.12)


def test_one_long_step_and_many_short_ones_follow_the_same_arc(build):
    estimator = build(
        motion={"lag": 0.5, "speed_gain": 0.9, "turn_gain": 0.9, "turn_noise": 0.05, "veer_noise": 0.03}
    )
    start, turned = start_at(estimator, (0, 0, 0)), 0.9 * 0.2 * (8 - 0.5)
    long, short = (run(estimator, start, steps, elapsed=8 / steps, v=0.4, omega=0.2) for steps in (1, 80))
    for state in (long, short):
        expected = (2 * math.sin(turned), 2 - 2 * math.cos(turned), turned)
        assert pose_of(estimator, state) == pytest.approx(expected, abs=0.03)
    assert pose_of(estimator, long, "sd") == pytest.approx(pose_of(estimator, short, "sd"), rel=0.15)


def test_a_depth_camera_with_a_gain_is_read_as_such(build):
    estimator = build(sightings={"range_is": "depth", "range_gain": 1.2, "range_offset": 0.1})
    pose = (3.0, -4.0, 1.5)
    sightings = [[name, 0.1 + 1.2 * d * math.cos(b), b] for name, d, b in seen(pose)[0][1]]
    state = run(estimator, estimator.start(), 3, [("landmarks", sightings)])
    assert pose_of(estimator, state) == pytest.approx(pose, abs=0.08)


def test_heading_passes_from_179_to_minus_179_degrees_in_a_small_step(build):
    estimator, after = build(), (2.0, 1.0, math.radians(-179))
    state = start_at(estimator, (2.0, 1.0, math.radians(179)), sd=0.03)
    state, log_likelihood = estimator.step(state, Step(1.0, seen(after), {"v": 0.0}))
    theta = estimator.summarise(state)["beliefs"]["theta"]
    low, median, high = theta["quantiles"].values()
    assert log_likelihood > 0
    assert abs(wrap(theta["mean"] - after[2])) < 0.02 and theta["sd"] < 0.03
    assert low < median < high < low + 0.1 and low < theta["mean"] < high


@pytest.mark.parametrize("other", [(5.0, 1.0, 3.1), (2.0, 1.0, 0.0), (2.3, 1.3, -2.0)])
def test_two_clusters_are_published_with_their_weights_and_the_pose_is_the_heavier(build, other):
    estimator, heavier = build(), (2.0, 1.0, 3.1)
    state = start_at(estimator, heavier, sd=0.03)
    state["hypotheses"] = np.vstack([state["hypotheses"], start_at(estimator, other, sd=0.03)["hypotheses"]])
    state["hypotheses"][:, LOG_WEIGHT] = np.log([0.6, 0.4])
    summary = estimator.summarise(state)
    assert pose_of(estimator, state) == pytest.approx(heavier, abs=0.01)
    for mode, expected in zip(summary["modes"], [(0.6, *heavier), (0.4, *other)], strict=True):
        assert tuple(mode.values()) == pytest.approx(expected, abs=0.01)
    assert summary["beliefs"]["x"]["quantiles"]["0.95"] > other[0]
    low, _, high = summary["beliefs"]["theta"]["quantiles"].values()
    assert low < summary["beliefs"]["theta"]["mean"] < high


def test_a_robot_parked_for_an_hour_with_a_biased_sensor_still_covers_the_truth(build):
    estimator = build()
    state = run(estimator, estimator.start(), int(HOUR), seen(HERE, bias=0.08), elapsed=1.0)
    for belief, truth in zip(estimator.summarise(state)["beliefs"].values(), HERE, strict=True):
        assert belief["quantiles"]["0.05"] < truth < belief["quantiles"]["0.95"]
        assert belief["sd"] < 0.1


@pytest.mark.parametrize("command", [{}, {"v": 100.0, "omega": 0.0}, {"v": -100.0, "omega": 100.0}])
def test_after_a_gap_of_years_the_belief_is_valid_and_the_robot_is_found_again(build, command):
    estimator = build()
    state = run(estimator, start_at(estimator, HERE), 1, elapsed=9 * YEAR, **command)
    json.dumps(estimator.summarise(state), allow_nan=False)
    assert min(pose_of(estimator, state, "sd")) > 1
    assert pose_of(estimator, run(estimator, state, 2, seen(HERE))) == pytest.approx(HERE, abs=0.05)


def test_a_misread_first_sighting_does_not_lose_the_robot_for_good(build):
    estimator = build()
    state = run(estimator, estimator.start(), 1, [("landmarks", [["c", 0.5, 0.0]])])
    assert pose_of(estimator, run(estimator, state, 10, seen(HERE))) == pytest.approx(HERE, abs=0.05)


@pytest.mark.parametrize("distance", [0.0, 1.0, 1e5])
def test_a_landmark_misread_for_seconds_is_discounted(build, distance):
    estimator = build()
    state = run(estimator, start_at(estimator, HERE), 30, [("landmarks", [["b", distance, 2.0]])], v=0.0)
    assert pose_of(estimator, state) == pytest.approx(HERE, abs=0.02)


def test_ids_that_the_map_lacks_are_ignored(build):
    estimator = build()
    state = start_at(estimator, HERE)
    after, log_likelihood = estimator.step(state, Step(0.0, [("landmarks", [["z", 1.0, 0.0]])]))
    assert log_likelihood == 0
    np.testing.assert_equal(after, state)


def test_a_step_repeats_and_leaves_the_given_state_alone(build):
    estimator = build()
    state = estimator.start()
    for key, pose in enumerate([HERE] * 2 + [(5.0, 4.0, -1.0)] * 8):
        before, step = copy.deepcopy(state), Step(key % 2, seen(pose), {"v": 0.01}, key=key)
        first, second = estimator.step(state, step), estimator.step(state, step)
        np.testing.assert_equal(state, before)
        np.testing.assert_equal(first, second)
        state = first[0]


def test_sightings_are_parsed_to_one_spelling_and_order(build):
    raw = [
        {"id": "Dock", "range": "2.5", "bearing": 0},
        {"id": 7.0, "range": 1, "bearing": -1, "size": 3},
        {"id": "007", "range": 2, "bearing": 1},
        {"id": 8, "range": None, "bearing": 1},
        {"id": 9, "range": None, "bearing": None},
    ]
    expected = [["7", 1, -1], ["7", 2, 1], ["8", ABSENT, 1], ["dock", 2.5, 0]]
    assert build().inputs["landmarks"].parse(raw) == expected


@pytest.mark.parametrize(
    ("name", "raw", "cause"),
    [
        ("v", 1e256, "outside the valid range"),
        ("omega", -1e256, "outside the valid range"),
        ("landmarks", 3, "not a list"),
        ("landmarks", [{"id": 1, "distance": 1, "bearing": 0}], "'distance' must be named 'range'"),
        ("landmarks", [{"id": 1, "metres": 1}], "needs id, and range or bearing or rssi"),
        ("landmarks", [{"id": [1], "range": 1, "bearing": 0}], "not a landmark id"),
        ("landmarks", [{"id": 1, "range": -1, "bearing": 0}], "range .* outside"),
        ("landmarks", [{"id": 1, "range": 1, "bearing": 45}], "bearing .*radians"),
        ("landmarks", [{}] * 257, "limit of 256"),
    ],
)
def test_bad_readings_are_refused_by_cause(build, name, raw, cause):
    with pytest.raises(ValueError, match=cause):
        build().inputs[name].parse(raw)


@pytest.mark.parametrize("name", ["v", "landmarks", "fix"])
@pytest.mark.parametrize("setting", [{"dof": 4}, {"censored": {"below": 1}}])
def test_a_vitals_noise_settings_are_refused(build, name, setting):
    with pytest.raises(ValueError, match="no such setting"):
        build(inputs={name: setting})


def test_inputs_can_be_renamed_and_limited(build):
    inputs = build(inputs={"speed": {"measures": "v", "max": 2, "expires": "1s"}}).inputs
    assert list(inputs) == ["speed", "omega", "landmarks"]
    assert (inputs["speed"].config.kind, inputs["speed"].config.expires) == ("control", 1)
    with pytest.raises(ValueError, match="outside"):
        inputs["speed"].parse(3)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,0,0\n1,2,2\n", "csv:3: landmark 1 is already at"),
        ("1,0,0\n2,,2\n", "csv:3: a landmark needs"),
        ("1,0,0\n2,east,2\n", "csv:3: 'east' is not a number"),
    ],
)
def test_a_bad_map_gives_its_line(build, rows, cause):
    with pytest.raises(TrackerError, match=cause):
        build(rows)


def test_the_scenario_locates_real_robots_with_honest_intervals(public_data, scenarios):
    benchmark = runpy.run_path(scenarios.parent / "benchmarks" / "landmarks.py")
    recording = benchmark["Run"](public_data / "landmarks")
    scores = [benchmark["score"](scenarios / "landmarks", recording, robot) for robot in recording.readings]
    rmse, *coverage, _ = np.mean(scores, axis=0)
    assert rmse <= 0.104
    assert all(0.80 <= share <= 0.97 for share in coverage)


def test_a_robot_carried_elsewhere_is_suspect_and_then_recovers(build):
    estimator, there = build(), (5.0, 4.0, -1.0)
    state = run(estimator, start_at(estimator, HERE), 5, seen(HERE))
    assert "suspect" not in estimator.summarise(state)["health"]
    state = run(estimator, state, 12, seen(there))
    assert "filter" in estimator.summarise(state)["health"]["suspect"]
    state = run(estimator, state, 12, seen(there))
    assert pose_of(estimator, state) == pytest.approx(there, abs=0.05)
    assert "suspect" not in estimator.summarise(state)["health"]


def test_a_camera_is_read_from_its_mount(build):
    estimator = build(inputs={"landmarks": {"mount": {"x": 0.5, "y": 0.2, "theta": 1.0}}})
    state = run(estimator, estimator.start(), 3, seen((1.8, 1.5, math.pi / 2 + 1)))
    assert pose_of(estimator, state) == pytest.approx((2, 1, math.pi / 2), abs=0.05)
