import json
import math
import runpy

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation

from tests.conftest import ROOT
from tracker.base.times import HOUR, YEAR
from tracker.engine import Config, Engine
from tracker.errors import TrackerError
from tracker.estimators import Step, build_estimator
from tracker.estimators.localisation.laser.conditions import Conditions
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid
from tracker.estimators.localisation.laser.rivals import SEARCH_EVERY, SEARCHES
from tracker.models.continuous import wrapped

BENCHMARK = runpy.run_path(ROOT / "benchmarks" / "laser.py")
HERE, THERE = (2.0, 1.5, 0.4), (8.0, 4.5, -2.0)
STILL = {"x": 0, "y": 0, "theta": 0}
ANGLES = np.linspace(-2, 2, 100)


def room(furnished=True):
    """10 m by 6 m, with the bottom row first."""
    shades = np.zeros((120, 200), np.uint8)
    shades[1:-1, 1:-1] = 254
    if furnished:
        shades[:50, 80], shades[80:95, 30:60], shades[30:40, 150:160], shades[100:, 130] = 0, 0, 0, 0
    return shades


def save(folder, shades, name="map.pgm", origin=(0, 0, 0), more=""):
    Image.fromarray(shades[::-1]).save(folder / name)
    path = (folder / name).with_suffix(".yaml")
    path.write_text(f"image: {name}\nresolution: 0.05\norigin: {list(origin)}\n{more}")
    return path


@pytest.fixture
def site(tmp_path):
    return save(tmp_path, room())


def scan(site, pose, angles=ANGLES):
    ranges = BENCHMARK["cast"](read_occupancy_grid(site), np.array(pose), angles)
    return {"angle_min": angles[0], "angle_increment": angles[1] - angles[0], "ranges": ranges.tolist()}


class Robot:
    def __init__(self, inputs=None, **robot):
        model = {"family": "particle", "robot": robot, "inputs": inputs or {}}
        self.engine, self.ts = Engine(Config.model_validate({"models": {"m": model}})), 1e9

    def send(self, after=1.0, **values):
        self.ts += after
        return self.engine.read("m", "r", {"ts": self.ts, **values})

    def read(self, times=1, after=1.0, **values):
        for _ in range(times):
            events = self.send(after, **values)
        (posterior,) = (event.payload for event in events if event.topic.endswith("/posterior"))
        json.dumps(posterior, allow_nan=False)
        return posterior


def pose_of(posterior):
    return tuple(posterior["beliefs"][name]["mean"] for name in ("x", "y", "theta"))


def near(pose, within=0.05):
    return pytest.approx(pose, abs=within)


def test_a_simulated_start_is_anywhere_on_the_free_floor(site):
    field = LikelihoodField(read_occupancy_grid(site), LaserConfig())
    x, y, _ = field.leave(field.scatter(2000, 0).T, np.zeros((2000, 3, 3)))[0].T
    free = room() == 254
    assert free[(y / 0.05).astype(int), (x / 0.05).astype(int)].all()
    assert np.mean(x < 5) == pytest.approx(free[:, :100].sum() / free.sum(), abs=0.04)


@pytest.mark.parametrize("origin", [(0, 0, 0), (500_000, 5_400_000, 2.0)])
@pytest.mark.parametrize("angles", [ANGLES, ANGLES[::-1], np.linspace(0, 6.28, 1440)])
def test_is_found_under_any_origin_and_beam_order(tmp_path, origin, angles):
    site = save(tmp_path, room(), origin=origin)
    place = complex(*origin[:2]) + complex(*HERE[:2]) * np.exp(1j * origin[2])
    posterior = Robot(map=site).read(2, odom=STILL, scan=scan(site, HERE, angles))
    assert pose_of(posterior) == near((place.real, place.imag, HERE[2] + origin[2]))


def test_a_symmetric_room_keeps_two_modes_however_long_it_is_looked_at(tmp_path):
    bare = save(tmp_path, room(furnished=False), "bare.png")
    posterior = Robot(map=bare).read(30, odom=STILL, scan=scan(bare, HERE))
    modes = sorted(posterior["modes"][:2], key=lambda mode: mode["x"])
    for mode, pose in zip(modes, [HERE, (8.0, 4.5, 0.4 - math.pi)], strict=True):
        assert (mode["x"], mode["y"], mode["theta"]) == near(pose) and 0.25 < mode["weight"] < 0.75
    assert pose_of(posterior)[0] in (modes[0]["x"], modes[1]["x"])
    assert posterior["covariance"][0][0] == pytest.approx(posterior["beliefs"]["x"]["sd"] ** 2, rel=1e-3)
    assert posterior["covariance"][0][1] == pytest.approx(4.5, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("motion", [{}, {"drift": 0}])
def test_parked_for_an_hour_it_still_covers_the_truth(site, motion):
    posterior = Robot(map=site, motion=motion).read(int(HOUR / 5), 5, odom=STILL, scan=scan(site, HERE))
    for belief, truth in zip(posterior["beliefs"].values(), HERE, strict=True):
        assert belief["quantiles"]["0.05"] < truth < belief["quantiles"]["0.95"] and belief["sd"] < 0.05
    assert "suspect" not in posterior["health"]


def test_carried_elsewhere_it_is_suspect_and_then_recovers(site):
    robot, there = Robot(map=site), scan(site, THERE)
    robot.read(5, odom=STILL, scan=scan(site, HERE))
    posteriors = [robot.read(odom=STILL, scan=there) for _ in range(15)]
    assert "probably lost" in posteriors[1]["health"]["suspect"]["filter"]
    assert pose_of(posteriors[-1]) == near(THERE) and "suspect" not in posteriors[-1]["health"]
    moved = next(each for each in posteriors if math.dist(pose_of(each)[:2], HERE[:2]) > 1)
    assert moved is not posteriors[0] and "suspect" in moved["health"]
    assert any(math.dist((mode["x"], mode["y"]), HERE[:2]) < 1 for mode in moved["modes"])


def test_a_moment_that_looks_like_another_place_does_not_move_it(site):
    robot, here = Robot(map=site), scan(site, HERE)
    robot.read(20, odom=STILL, scan=here)
    for seen in [scan(site, THERE)] * 2 + [here] * 10:
        assert math.dist(pose_of(robot.read(after=0.1, odom=STILL, scan=seen))[:2], HERE[:2]) < 0.3
    assert pose_of(robot.read(10, odom=STILL, scan=here)) == near(HERE)


def test_a_board_that_looks_like_a_wall_elsewhere_does_not_move_it(site):
    robot, clear = Robot(map=site), scan(site, HERE)
    robot.read(20, odom=STILL, scan=clear)
    ranges = np.where(abs(ANGLES) < 1.2, 0.4 / np.cos(ANGLES), clear["ranges"])
    assert pose_of(robot.read(60, odom=STILL, scan=clear | {"ranges": ranges.tolist()})) == near(HERE)


def test_a_rough_start_is_narrowed_without_a_notice(site):
    robot, rough = Robot(map=site), {"x": (HERE[0] + 1.5, 1), "y": (HERE[1], 1), "theta": (HERE[2], 0.1)}
    beliefs = {name: {"mean": mean, "sd": sd} for name, (mean, sd) in rough.items()}
    robot.engine.command("m", "r", {"command": "reset", "ts": robot.ts, "beliefs": beliefs})
    posterior = robot.read(odom=STILL, scan=scan(site, HERE))
    assert pose_of(posterior) == near(HERE) and posterior["status"] == "ok"


def test_a_slip_of_the_wheels_is_followed(site):
    robot, slipped = Robot(map=site), (2.6, 1.2, 0.9)
    robot.read(20, odom=STILL, scan=scan(site, HERE))
    assert pose_of(robot.read(3, odom=STILL, scan=scan(site, slipped))) == near(slipped)


def test_a_bare_corridor_says_nothing_of_the_way_along_it(tmp_path):
    """Its walls are drawn ragged, and the bumps would hold the robot back."""
    shades, rng = np.zeros((50, 1200), np.uint8), np.random.default_rng(0)
    shades[5:45] = 254
    smooth = scan(save(tmp_path, shades), (30, 1.25, 0))
    for row in (4, 5, 44, 45):
        shades[row] = np.repeat(rng.choice([0, 254], 300), 4)
    estimator = build_estimator({"family": "particle", "robot": {"map": save(tmp_path, shades)}})
    state = estimator.start(
        0, {n: {"mean": at, "sd": 0.02} for n, at in zip(STILL, (20, 1.25, 0), strict=True)}
    )
    parsed = estimator.inputs["scan"].parse(smooth)
    for key in range(201):
        state = estimator.step(
            state, Step(0.1, [("odom", [0.05 * key, 0.0, 0.0]), ("scan", parsed)], key=key)
        )[0]
    x, y, _ = estimator.summarise(state)["beliefs"].values()
    assert x["quantiles"]["0.05"] < 30 < x["quantiles"]["0.95"] and x["sd"] > 5 * y["sd"]


def drive(estimator, site, spoil, scans=150):
    """The memory of a robot that has circled in the room, with its ranges spoilt."""
    state, rng = estimator.start(), np.random.default_rng(0)
    circle = [
        [6 + math.cos(turn), 3 + math.sin(turn), turn + math.pi / 2] for turn in np.arange(15) * math.tau / 15
    ]
    views = [scan(site, pose) for pose in circle]
    for key in range(scans):
        pose, view = circle[key % 15], views[key % 15]
        seen = estimator.inputs["scan"].parse(
            view | {"ranges": spoil(np.array(view["ranges"]), rng).tolist()}
        )
        state = estimator.step(state, Step(1.0, [("odom", pose), ("scan", seen)], key=key))[0]
    summary = estimator.summarise(state)
    assert pose_of(summary)[:2] == near(pose[:2], 0.15) and "suspect" not in summary["health"]
    return Conditions(*state["memory"]["laser"]["conditions"])


def test_each_robot_learns_its_own_clutter_and_noise(site):
    estimator = build_estimator({"family": "particle", "robot": {"map": site}})
    clean = drive(estimator, site, lambda ranges, rng: ranges)
    noisy = drive(estimator, site, lambda ranges, rng: ranges + rng.normal(0, 0.15, len(ranges)))
    cluttered = drive(estimator, site, lambda ranges, rng: ranges * np.where(rng.random(100) < 0.4, 0.7, 1))
    assert clean.missed < 0.02 and 0.25 < cluttered.missed < 0.45
    assert max(clean.sd, cluttered.sd) < 0.05 and 0.07 < noisy.sd < 0.15


def test_walls_that_are_drawn_too_thick_are_learned(tmp_path, site):
    shades = np.pad(room(), 10, constant_values=0)
    shades[binary_dilation(shades == 0, iterations=4)] = 0
    thick = save(tmp_path, shades, "thick.png", origin=(-0.5, -0.5, 0))
    learned = drive(build_estimator({"family": "particle", "robot": {"map": thick}}), site, lambda r, _: r)
    assert learned.inside - learned.offset == pytest.approx(0.18, abs=0.05) and learned.missed < 0.15


def test_searches_are_rationed_where_nothing_ever_fits(site, monkeypatch):
    searches, search = [], LikelihoodField.search
    monkeypatch.setattr(LikelihoodField, "search", lambda *given: searches.append(1) or search(*given))
    robot, rng = Robot(map=site), np.random.default_rng(0)
    for key in range(200):
        junk = scan(site, HERE) if key == 0 else {"angle_min": -2, "angle_increment": 0.1}
        posterior = robot.read(
            odom=STILL | {"theta": key}, scan={"ranges": rng.uniform(1, 9, 40).tolist()} | junk
        )
    assert 3 < len(searches) <= 1 + SEARCHES + 200 / SEARCH_EVERY and posterior["health"]["fit"] > 3


@pytest.mark.parametrize("odometry", [True, False])
def test_another_building_is_never_learned_as_clutter(public_data, odometry):
    readings, reference = BENCHMARK["wean_run"](public_data / "wean", 1)
    given = [{k: v for k, v in each.items() if odometry or k != "odom"} for each in readings[:300]]
    run = BENCHMARK["replay"](BENCHMARK["scenario"](), given, reference[:300], 0)
    assert run["suspect"][100:].all()


def test_travel_without_odometry_is_no_leap(public_data):
    readings, truth = BENCHMARK["recording"](public_data / "laser")
    given = [{"ts": each["ts"], "scan": each["scan"]} for each in readings[:200]]
    run = BENCHMARK["replay"](BENCHMARK["scenario"](), given, truth[:200], 0)
    assert run["error"][20:].max() < 0.5 and run["suspect"][20:].mean() < 0.05


def test_a_vague_belief_that_is_off_the_map_is_found_on_it(site):
    robot, beliefs = Robot(map=site), {name: {"mean": 500, "sd": 3} for name in "xy"}
    robot.engine.command("m", "r", {"command": "reset", "ts": robot.ts, "beliefs": beliefs})
    assert robot.read(odom=STILL, scan=scan(site, HERE))["status"] == "suspect"
    posterior = robot.read(30, odom=STILL, scan=scan(site, HERE))
    assert pose_of(posterior) == near(HERE) and posterior["status"] == "ok"


def test_a_crowd_around_the_robot_does_not_move_it(site):
    robot, clear = Robot(map=site), scan(site, HERE)
    robot.read(5, odom=STILL, scan=clear)
    crowded = clear | {
        "ranges": [0.6 + i % 5 / 20 if i % 25 < 12 else r for i, r in enumerate(clear["ranges"])]
    }
    posterior = robot.read(20, odom=STILL, scan=crowded)
    assert pose_of(posterior) == near(HERE) and posterior["health"]["fit"] > 2


def test_is_found_again_after_years_or_a_reset_of_its_odometry(site):
    robot = Robot(map=site)
    robot.read(odom=STILL | {"x": 900}, scan=scan(site, HERE))
    assert pose_of(robot.read(odom=STILL)) == near(HERE)
    robot.read(after=5 * YEAR, odom=STILL)
    assert pose_of(robot.read(3, odom=STILL, scan=scan(site, THERE))) == near(THERE)


def test_absurd_odometry_is_rejected_and_changes_nothing(site):
    robot, twin = Robot(map=site), Robot(map=site)
    for each in (robot, twin):
        each.read(odom=STILL, scan=scan(site, HERE))
    assert robot.send(0.5, odom=STILL | {"x": 1e256})[-1].topic == "beliefs/rejected"
    twin.send(0.5)
    assert robot.read(after=0.5, odom=STILL)["beliefs"] == twin.read(after=0.5, odom=STILL)["beliefs"]


def test_headings_wrap_in_the_world_and_in_odometry(site):
    robot, degree = Robot(map=site), math.radians(1)
    for theta in (179 * degree, -179 * degree):
        posterior = robot.read(10, odom=STILL | {"theta": theta}, scan=scan(site, (8.5, 2.8, theta)))
    assert abs(wrapped(pose_of(posterior)[2] + 179 * degree)) < degree
    low, _, high = posterior["beliefs"]["theta"]["quantiles"].values()
    assert low < pose_of(posterior)[2] < high < low + 4 * degree


def test_odometry_in_its_own_frame_moves_the_robot_sideways_too_and_between_readings():
    robot = Robot({"odom": {}}, fixes={"sd": 0.001, "theta_sd": 0.001})
    robot.read(fix={"x": 5, "y": 5, "theta": math.pi / 2}, odom={"x": 10, "y": 0, "theta": math.pi})
    assert pose_of(robot.read(odom={"x": 9, "y": -0.5, "theta": math.pi})) == near((4.5, 6, math.pi / 2))
    robot.read(after=0.4, odom={"x": 8.6, "y": -0.5, "theta": math.pi})
    assert pose_of(robot.read(after=0.3, fix={"x": 90, "y": 90}))[1] == near(6.7)


def test_two_scanners_are_read_from_their_mounts(site):
    mounts = {"front": (0.3, 0.1, 0.0), "rear": (-0.4, 0.0, math.pi)}
    inputs = {n: {"measures": "scan", "mount": dict(zip(STILL, m, strict=True))} for n, m in mounts.items()}
    scans = {}
    for name, (x, y, theta) in mounts.items():
        place = complex(*HERE[:2]) + complex(x, y) * np.exp(1j * HERE[2])
        scans[name] = scan(site, (place.real, place.imag, HERE[2] + theta))
    robot = Robot(inputs, map=site)
    assert pose_of(robot.read(**scans)) == near(HERE)
    assert pose_of(robot.read(5, after=20, rear=scans["rear"])) == near(HERE)


def test_an_entity_has_its_own_settings_and_mount(site):
    robot = Robot(
        {"lever": {"measures": "scan.mount.x"}, "wheels": {"measures": "motion.speed_gain"}}, map=site
    )
    assert pose_of(robot.read(lever=0.5, wheels=2, odom=STILL, scan=scan(site, (2, 3, 0)))) == near(
        (1.5, 3, 0)
    )
    assert pose_of(robot.read(odom=STILL | {"x": 0.25})) == near((2, 3, 0))
    assert "greater than or equal to 0.01" in json.dumps(robot.send(wheels=-1)[0].payload)


def test_an_input_selects_the_map(tmp_path, site):
    upper = save(tmp_path, room(), "upper.png", origin=(100, 0, 0))
    robot = Robot(maps={"ground": {"map": site}, "upper": {"map": upper}})
    assert pose_of(robot.read(scan=scan(site, HERE))) == near(HERE)
    moved = robot.read(map="upper")
    assert moved["map"] == "upper" and moved["beliefs"]["x"]["sd"] > 2
    assert pose_of(robot.read(scan=scan(site, THERE))) == near((108, 4.5, -2))


def test_fixes_match_a_kalman_filter_ignore_a_stray_and_follow_a_move():
    # Beside another sensor of position, each fix's error is its own.
    robot = Robot({"spare": {"measures": "fix"}, "fix": {}}, fixes={"sd": 0.5}, motion={"drift": 0.1})
    mean, variance = 4e5, 0.25
    robot.read(v=0, omega=0, fix={"x": mean, "y": 0})
    for x in 4e5 + np.array([0.3, -0.2, 0.5, 0.1]):
        gain = (variance + 0.01) / (variance + 0.26)
        mean, variance = mean + gain * (x - mean), gain * 0.25
        belief = robot.read(v=0, omega=0, fix={"x": x, "y": 0})["beliefs"]["x"]
    assert (belief["mean"], belief["sd"]) == near((mean, math.sqrt(variance)), 0.03)
    assert pose_of(robot.read(fix={"x": 0, "y": 0}))[0] == near(mean)
    moved = robot.read(2, fix={"x": 0, "y": 0})
    assert pose_of(moved)[:2] == near((0, 0)) and "filter" in moved["health"]["suspect"]


def test_a_precise_fix_from_a_mounted_antenna_narrows_a_wide_belief():
    robot = Robot({"fix": {"mount": {"x": 1}}}, fixes={"sd": 0.01, "theta_sd": 0.01}, motion={"drift": 0.02})
    robot.read(v=0, omega=0, fix={"x": 1, "y": 0, "theta": 0})
    posterior = robot.read(after=100, fix={"x": 1.2, "y": 0.1, "theta": 0})
    assert pose_of(posterior) == near((0.2, 0.1, 0), 0.02) and posterior["beliefs"]["x"]["sd"] < 0.02


def test_ros_messages_are_parsed(site):
    inputs = build_estimator({"family": "particle", "robot": {"map": site}}).inputs
    ranges = [2.4, math.inf, math.nan, 0.0, None, -math.inf, 0.05, 12.0, "Infinity", 2.6]
    raw = {"angle_min": 1, "angle_increment": -0.25, "range_min": 0.1, "range_max": 12, "ranges": ranges}
    assert inputs["scan"].parse(raw) == [[-1.25, 1.0], [2.6, 2.4]]
    pose = {"position": {"x": 2, "y": 0.5, "z": 0}, "orientation": {"x": 0, "y": 0, "z": 0.6, "w": 0.8}}
    assert inputs["odom"].parse({"pose": {"pose": pose}}) == pytest.approx([2, 0.5, 2 * math.asin(0.6)])
    for change, cause in [
        ({"angle_increment": 1}, "radians"),
        ({"angle_min": None}, "needs angle_min"),
        ({"ranges": [1, "far"]}, "must be numbers"),
        ({"ranges": [[1, 2]]}, "must be numbers"),
        ({"ranges": [1] * 20_001}, "limit of 20,000"),
    ]:
        with pytest.raises(ValueError, match=cause):
            inputs["scan"].parse(raw | change)


@pytest.mark.parametrize(
    ("name", "convert", "more"),
    [
        ("a.png", lambda shades: np.dstack([shades] * 3), "mode: trinary\nfree_thresh: 0.25\nsaved_by: x"),
        ("b.pgm", lambda shades: 255 - shades, "negate: 1"),
        ("c.png", lambda shades: shades.astype(np.uint16) * 257, "negate: false"),
        ("d.pgm", lambda s: np.select([s == 0, s == 254], [100, 0], 255).astype(np.uint8), "mode: raw"),
    ],
)
def test_maps_read_alike_however_they_are_saved(tmp_path, name, convert, more):
    shades = np.pad(room(), ((10, 0), (20, 5)), constant_values=205)
    grid = read_occupancy_grid(save(tmp_path, convert(shades), name, more=more))
    assert np.array_equal(grid.occupied, room() == 0) and np.array_equal(grid.free, room() == 254)
    assert grid.origin == pytest.approx((1, 0.5, 0))


def test_a_bad_map_names_the_cause_and_a_new_image_is_a_new_version(tmp_path, site):
    before = build_estimator({"family": "particle", "robot": {"map": site}}).version
    save(tmp_path, room(furnished=False))
    assert build_estimator({"family": "particle", "robot": {"map": site}}).version != before
    image = site.with_suffix(".pgm")
    image.write_bytes(image.read_bytes()[:500])
    with pytest.raises(TrackerError, match="not a whole PGM"):
        read_occupancy_grid(site)
    image.write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(TrackerError, match="at most 25,000,000 cells"):
        read_occupancy_grid(site)
    with pytest.raises(TrackerError, match="no cell of the map is occupied"):
        read_occupancy_grid(save(tmp_path, room() * 0 + 254))
    with pytest.raises(TrackerError, match=r"yaml:4: negate"):
        read_occupancy_grid(save(tmp_path, room(), more="negate: 7"))


@pytest.mark.parametrize("own_map", [False, True])
def test_the_scenario_locates_a_real_robot(public_data, own_map):
    config = BENCHMARK["scenario"](public_data / "laser" / "map.yaml" if own_map else None)
    run = BENCHMARK["replay"](config, *BENCHMARK["recording"](public_data / "laser"), seed=0)
    errors = run["error"][41::2]
    assert np.median(errors) <= 0.03 and np.mean(errors <= 0.3) >= 0.95 and run["suspect"].mean() < 0.02


def test_the_scenario_moves_to_a_large_building_and_recovers_there(public_data):
    (path,) = public_data.glob("maps/willow/*.yaml")
    drive = BENCHMARK["simulate"](BENCHMARK["solid"](read_occupancy_grid(path)), 115, seed=0, carried=80)
    errors = BENCHMARK["replay"](BENCHMARK["scenario"](path), *drive, seed=0)["error"]
    assert np.median(errors[40:80]) <= 0.03 and errors[80 + 29 :].max() <= 0.3


@pytest.mark.slow
def test_the_scenario_holds_with_walls_erased_and_scans_blocked(public_data, tmp_path):
    config = BENCHMARK["scenario"](
        BENCHMARK["erase_walls"](public_data / "laser" / "map.yaml", tmp_path, 0.2, 0)
    )
    readings, truth = BENCHMARK["recording"](public_data / "laser")
    run = BENCHMARK["replay"](config, BENCHMARK["block"](readings, 0.25, 0), truth, seed=0)
    assert np.mean(run["error"][41::2] <= 0.3) >= 0.95 and not run["misled"].any()


@pytest.mark.slow
def test_the_scenario_holds_among_people_on_a_map_that_others_drew(public_data):
    readings, reference = BENCHMARK["wean_run"](public_data / "wean", 1)
    run = BENCHMARK["replay"](
        BENCHMARK["scenario"](public_data / "wean" / "map.yaml"), readings, reference, 0
    )
    assert np.mean(run["error"][np.isfinite(reference[:, 0])] <= 1) >= 0.95 and not run["misled"].any()
    assert run["suspect"][run["jump"] > 0].all() and run["suspect"].mean() < 0.1


def test_a_kidnapping_to_a_place_that_is_much_alike_is_not_taken_for_a_slip(public_data):
    (path,) = public_data.glob("maps/turtlebot3/*.yaml")
    drive = BENCHMARK["simulate"](BENCHMARK["solid"](read_occupancy_grid(path)), 115, seed=25, carried=80)
    assert BENCHMARK["replay"](BENCHMARK["scenario"](path), *drive, seed=0)["error"][80 + 29 :].max() <= 0.3
