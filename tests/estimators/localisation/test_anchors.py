"""Sightings with only a range, a bearing or a signal's strength."""

import math
import runpy

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.estimators.localisation.rig import HERE, SITE, follow, is_suspect, pose_of, seen, start_at, wrap
from tracker.engine import load_config
from tracker.engine.tabulation import Tabulation

SQUARE = {"a": (0, 0), "b": (8, 0), "c": (8, 6), "d": (0, 6)}


def circling(count, every=0.25):
    """Times and poses, at 0.5 m/s and 0.25 rad/s."""
    for t in every * np.arange(count):
        yield float(t), (4 + 2 * math.sin(t / 4), 3 - 2 * math.cos(t / 4), wrap(t / 4))


def sighted(pose, part, random, sd, bias=None):
    found = []
    for name, distance, bearing in seen(pose, SQUARE)[0][1]:
        exact = {"range": distance, "bearing": bearing, "rssi": -59 - 22 * math.log10(distance)}[part]
        found.append({"id": name, part: exact + (bias or {}).get(name, 0) + random.normal(0, sd)})
    return found


def errors_and_coverage(estimator, states, poses):
    means, sds = (
        np.array([pose_of(estimator, each, field)[:2] for each in states]) for field in ("mean", "sd")
    )
    errors = means - np.array(poses)[:, :2]
    return math.sqrt((errors**2).sum(axis=1).mean()), np.mean(np.abs(errors) < 1.645 * sds)


@pytest.mark.parametrize(("part", "value", "sd"), [("range", 2.5, 0.1), ("rssi", -68.0, 5.0)])
def test_the_first_sighting_agrees_with_integration_over_a_grid(build, part, value, sd):
    sure = {
        "range_gain_sd": 0,
        "range_sd_per_metre": 0,
        "range_bias_sd": 0,
        "rssi_bias_sd": 0,
        "path_loss_sd": 0,
    }
    estimator = build(sightings=sure)
    (state,) = follow(
        estimator, [(0, {"landmarks": [{"id": "c", part: value}]})], start_at(estimator, HERE, 3)
    )
    x, y = np.meshgrid(*[np.linspace(-12, 16, 700)] * 2)
    distance = np.hypot(x - 3, y - 5)
    expected = distance if part == "range" else -59 - 22 * np.log10(np.hypot(distance, 0.3))
    likelihood = 0.95 * stats.t.pdf(value, 6, expected, sd) + 0.05 / (10 if part == "range" else 60)
    mass = stats.norm.pdf(x, 2, 3) * stats.norm.pdf(y, 1, 3) * likelihood
    for name, grid in (("x", x), ("y", y)):
        for bound in (0, 2, 4, 6):
            chance = estimator.probability(state, name, -math.inf, bound)
            assert chance == pytest.approx(mass[grid < bound].sum() / mass.sum(), abs=0.07)


def test_two_ranges_leave_two_modes_until_a_third(build):
    estimator, ranges = build(), [{"id": name, "range": far} for name, far, _ in seen((2, 2, 0))[0][1]]
    two, three = follow(estimator, [(0, {"landmarks": ranges[:2]}), (0.1, {"landmarks": ranges})])
    modes = sorted((mode["y"], mode["x"]) for mode in estimator.summarise(two)["modes"][:2])
    np.testing.assert_allclose(modes, [(-2, 2), (2, 2)], atol=0.3)
    assert pose_of(estimator, three)[:2] == pytest.approx((2, 2), abs=0.1)


@pytest.mark.parametrize("commands", [{}, {"v": 0.5, "omega": 0.25}], ids=["tag", "robot"])
@pytest.mark.parametrize(
    ("part", "sd", "most"), [("range", 0.1, 0.15), ("bearing", 0.03, 0.25), ("rssi", 4, 2.0)]
)
def test_any_one_part_locates_from_an_unknown_start(build, part, sd, most, commands):
    estimator, random, (times, poses) = (
        build(SQUARE),
        np.random.default_rng(0),
        zip(*circling(240), strict=True),
    )
    readings = [{"landmarks": sighted(pose, part, random, sd), **commands} for pose in poses]
    states = follow(estimator, zip(times, readings, strict=True))[80:]
    rmse, coverage = errors_and_coverage(estimator, states, poses[80:])
    assert rmse < most and coverage > 0.8
    assert not any(is_suspect(estimator, state) for state in states)


def test_each_anchors_bias_is_learned(build):
    bias, scores = {"a": 0.2, "c": -0.15}, []
    for bias_sd in (None, 0):
        estimator, random = build(SQUARE, sightings={"range_bias_sd": bias_sd}), np.random.default_rng(0)
        times, poses = zip(*circling(400), strict=True)
        readings = [
            {"landmarks": sighted(it, "range", random, 0.05, bias), "v": 0.5, "omega": 0.25} for it in poses
        ]
        states = follow(estimator, zip(times, readings, strict=True))
        scores.append(errors_and_coverage(estimator, states[200:], poses[200:]))
    assert scores[0][1] > 0.85 > scores[1][1]


def test_an_anchor_behind_a_wall_widens_the_belief(build):
    estimator, random, (times, poses) = (
        build(SQUARE),
        np.random.default_rng(0),
        zip(*circling(240), strict=True),
    )
    readings = [{"landmarks": sighted(pose, "range", random, 0.08, {"a": 0.7})} for pose in poses]
    states = follow(estimator, zip(times, readings, strict=True))
    assert errors_and_coverage(estimator, states[120:], poses[120:])[1] > 0.85


@pytest.mark.parametrize(("commands", "suspect"), [({}, True), ({"v": 0.5, "omega": 0.25}, False)])
def test_a_tag_that_hears_one_anchor_says_so_until_it_hears_more(build, commands, suspect):
    estimator, random = build(SQUARE), np.random.default_rng(0)
    readings = [
        (t, {"landmarks": sighted(pose, "range", random, 0.08)[: 1 if 10 < t < 20 else 4], **commands})
        for t, pose in circling(120)
    ]
    flags = [is_suspect(estimator, state) for state in follow(estimator, readings)]
    assert flags[56:80] == [suspect] * 24 and not any(flags[:48] + flags[-8:])


def test_a_sensor_that_is_far_noisier_than_configured_still_gets_honest_intervals(build):
    estimator = build(SQUARE, sightings={"range_sd": 0.03, "range_sd_per_metre": 0, "range_bias_sd": 0.01})
    random, (times, poses) = np.random.default_rng(0), zip(*circling(400), strict=True)
    readings = [{"landmarks": sighted(pose, "range", random, 0.2), "v": 0.5, "omega": 0.25} for pose in poses]
    rmse, coverage = errors_and_coverage(
        estimator, follow(estimator, zip(times, readings, strict=True))[100:], poses[100:]
    )
    assert rmse < 0.15 and coverage > 0.85


def test_anchors_under_a_ceiling_are_ranged_at_a_slant(build):
    estimator = build(sightings={"height": 3})
    ranges = [{"id": name, "range": math.hypot(far, 3)} for name, far, _ in seen(HERE)[0][1]]
    state = follow(estimator, [(t, {"landmarks": ranges}) for t in range(5)])[-1]
    assert pose_of(estimator, state)[:2] == pytest.approx(HERE[:2], abs=0.1)


def test_more_anchors_than_slots_and_a_longer_map_keep_the_pose(build):
    many = {str(i): (4 + 5 * math.cos(i), 3 + 5 * math.sin(i)) for i in range(12)}
    few, estimator = build(), build(SITE | many)
    ranges = [{"id": name, "range": far} for name, far, _ in seen(HERE, SITE | many)[0][1]]
    state = follow(few, [(t, {"landmarks": ranges}) for t in range(3)])[-1]
    assert pose_of(estimator, state) == pytest.approx(pose_of(few, state))
    state = follow(estimator, [(t, {"landmarks": ranges}) for t in range(3)], state)[-1]
    assert pose_of(estimator, state)[:2] == pytest.approx(HERE[:2], abs=0.05)


@pytest.mark.parametrize(
    ("name", "value"), [("yaw", 2.0), ("compass", 335.4), ("yaw", {"z": 0.8415, "w": 0.5403})]
)
def test_a_heading_alone_turns_the_robot_and_leaves_its_place(build, name, value):
    estimator = build(inputs={name: {}})
    (state,) = follow(
        estimator, [(0, {name: value})], estimator.start(0, {n: {"mean": 1, "sd": 0.1} for n in "xy"})
    )
    assert pose_of(estimator, state) == pytest.approx((1, 1, 2), abs=0.01)


def test_the_scenario_holds_on_the_half_that_it_was_not_fitted_to(public_data, scenarios, tmp_path):
    Tabulation(load_config("uwb")).write(public_data / "uwb/messages.jsonl.gz", tmp_path / "out.csv")
    scores = runpy.run_path(scenarios.parent / "benchmarks" / "uwb.py")["scores"]
    rmse, *coverage = scores(
        pl.read_csv(tmp_path / "out.csv"), pl.read_csv(public_data / "uwb/truth.csv.gz")[1818:]
    )
    assert rmse <= 0.058 and all(0.85 <= share <= 0.95 for share in coverage)


def test_radios_that_read_some_percent_long_still_give_honest_intervals(build):
    site = {name: (10 * x, 10 * y) for name, (x, y) in SQUARE.items()}
    estimator, random, readings = build(site), np.random.default_rng(0), []
    poses = [(10 * x - 15, 10 * y - 5, theta) for _, (x, y, theta) in circling(300)]
    for tick, pose in enumerate(poses):
        ranges = [
            {"id": n, "range": 1.07 * far + random.normal(0, 0.3)} for n, far, _ in seen(pose, site)[0][1]
        ]
        readings.append((tick / 4, {"landmarks": ranges, "v": 5, "omega": 0.25}))
    rmse, coverage = errors_and_coverage(estimator, follow(estimator, readings)[100:], poses[100:])
    assert rmse < 0.5 and coverage > 0.8
