"""Bags in the commands: by a config's routes, or by the types of their topics."""

import json
import logging
import math

import numpy as np
import polars as pl
import pytest
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation

from tests.engine.ingest.bags.writers import FIX, IMAGE, IMU, ODOMETRY, SCAN, T, header, mcap_raw, ros1, ros2
from tests.rig import tracker
from tracker.config.routes.expressions import compile_expression
from tracker.engine import Config, Engine, load_config
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.engine.ingest.recordings import read_recording
from tracker.engine.replay import replay
from tracker.errors import TrackerError

RANGE = "sensor_msgs/msg/Range"
DEPTH = {"type": "level", "mean": 0, "sd": 10, "wander": 0.1, "per": "1s"}
LEVEL = {"family": "kalman", "components": {"depth": DEPTH}}
LEVEL |= {"inputs": {"sonar": {"measures": "depth", "sd": 0.1}}}


def sonar(*topics, **more):
    routes = [
        {"topic": it, "model": "tank", "entity": "a", "read": {"sonar": "range"}} | more for it in topics
    ]
    return {"models": {"tank": LEVEL}, "routes": routes}


def echoes(stamped=T, recorded=T):
    return [(recorded + n, "/r1/sonar", RANGE, header(stamped + n) | {"range": 2.0}) for n in range(20)]


def drive(stamped=T, recorded=T, odometry_stamped=None):
    scan = {"angle_min": -1.0, "angle_increment": 0.5, "range_max": 9.0, "ranges": [2.0] * 5}
    wheels = stamped if odometry_stamped is None else odometry_stamped
    pose = {"pose": {"pose": {"position": {"x": 3.0}, "orientation": {"w": 1.0}}}}
    return [
        (recorded + 0.25, "/wheels", ODOMETRY, header(wheels) | pose),
        (recorded + 0.75, "/lidar", SCAN, header(stamped + 0.5) | scan),
    ]


@pytest.fixture(scope="module")
def laser():
    return load_config("laser")


@pytest.mark.parametrize(
    "topics",
    [
        ["/r1/sonar"],
        ["r1/sonar"],
        ["{robot}/sonar"],
        ["/{robot}/sonar"],
        ["{any...}/sonar"],
        ["r1/+", "/r1/sonar"],
    ],
)
def test_each_route_takes_a_message_once_with_or_without_the_slash(tmp_path, topics):
    config = Config.model_validate(sonar(*topics))
    path = ros1(tmp_path / "a.bag", [*echoes()[:1], (T, "/camera", IMAGE, b"never decoded")])
    router = Engine(config).router
    takers = [it.name for message in read_recording(path, config) for it, _ in router.matches(message.topic)]
    assert sorted(takers) == [f"routes.{n}" for n in range(len(topics))]


@pytest.mark.parametrize(
    ("recorded", "unsynced", "last"),
    [(0, "keep", 19), (0, "arrival", 19), (T, "keep", 19), (T, "arrival", T + 19)],
)
def test_simulated_time_starts_at_zero(tmp_path, recorded, unsynced, last):
    config = Config.model_validate(sonar("r1/sonar", time={"path": "header.stamp", "unsynced": unsynced}))
    events = list(replay(engine := Engine(config), ros2(tmp_path / "a", echoes(0, recorded))))
    posteriors = [each.payload for each in events if each.topic.endswith("/posterior")]
    assert not engine.rejections and engine.runtimes["tank"].counts["readings"] == 20
    assert (posteriors[-1]["ts"], posteriors[-1]["status"]) == (last, "ok")


def test_a_bag_becomes_a_table_to_fit(tmp_path):
    path = ros2(tmp_path / "a", echoes())
    name, table = recorded_table(path, None, Config.model_validate(sonar("r1/sonar")), print)
    assert name == "tank" and list(table.frame["sonar"].cast(float)) == [2.0] * 20
    with pytest.raises(TrackerError, match=r"add --config(.|\n)*/r1/sonar  sensor_msgs/msg/Range"):
        recorded_table(path, None, None, print)


def test_json_on_the_trackers_own_topics_needs_no_route(tmp_path):
    path = mcap_raw(tmp_path / "a.mcap", [(T, "/sensors/tank/a", "", {"sonar": 2})])
    assert recorded_table(path, None, None, print)[1].frame.height == 1


@pytest.mark.slow
def test_the_command_smooths_a_folder_and_names_what_it_skips(tmp_path):
    (tmp_path / "tracker.yaml").write_text(json.dumps(sonar("r1/sonar")))
    ros2(tmp_path / "run", [*echoes(), (T + 30, "/r1/sonar", RANGE, b"?")])
    result = tracker("replay", "tracker.yaml", "run", "--out", "a.csv", "--smooth", cwd=tmp_path)
    assert result.returncode == 1 and "parts skipped because they cannot be read: 1" in result.stderr
    assert list(pl.read_csv(tmp_path / "a.csv")["depth.mean"]) == pytest.approx([2] * 20, abs=1e-3)


@pytest.mark.parametrize(
    ("clocks", "times"),
    [
        ((T, T), [T, T + 0.5]),
        ((5, 5), [5, 5.5]),
        ((5, T), [5, 5.5]),
        ((T, T, 0), [None, None]),
        ((T - 3600, T, T), [None, None]),
    ],
)
def test_types_imply_routes_which_are_said(tmp_path, laser, caplog, clocks, times):
    path = ros1(tmp_path / "run #2.bag", drive(*clocks))
    with caplog.at_level(logging.INFO, "tracker"):
        messages = list(read_recording(path, laser))
    readings = [json.loads(each.payload) for each in messages]
    assert {each.topic for each in messages} == {"sensors/laser/run _2"}
    assert [each.get("ts") for each in readings] == times
    assert readings[0]["odom"]["position"]["x"] == 3 and readings[1]["scan"]["ranges"] == [2] * 5

    said = YAML().load("\n".join(caplog.messages[0].splitlines()[1:]))
    copied = Config.model_validate({"models": laser.models, "routes": json.loads(json.dumps(said["routes"]))})
    router = Engine(copied).router
    by_copy = [
        router.translate(each).payloads["laser", "entities", "run _2"]
        for each in read_recording(path, copied)
    ]
    assert by_copy == [[each] for each in readings]


@pytest.mark.parametrize(
    ("turn", "shift", "words"),
    [
        ({"z": 0.5**0.5, "w": 0.5**0.5}, 0.3, "mount: {x: 0.3, y: 0.1, theta: 1.571}"),
        ({"x": 1.0}, 0.3, "upside down"),
        ({"w": 1.0}, -0.1, None),
    ],
)
def test_a_mount_that_the_transforms_contradict_is_warned_of(tmp_path, laser, caplog, turn, shift, words):
    def link(parent, child, x, rotation):
        transform = {"translation": {"x": x, "z": 0.4}, "rotation": rotation}
        return {"header": {"frame_id": parent}, "child_frame_id": child, "transform": transform}

    links = [link("mast", "lidar", 0.1, {"w": 1.0}), link("base_link", "mast", shift, turn)]
    messages = [(T, "/tf_static", "tf2_msgs/msg/TFMessage", {"transforms": links})]
    messages += [(T, "/scan", SCAN, {"header": {"frame_id": "/lidar"}})]
    list(read_recording(ros2(tmp_path / "a", messages), laser))
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert [words in each for each in warnings] == ([True] if words else [])


@pytest.mark.parametrize(("gravity", "omega"), [(9.8, 0.2), (0.0, 0.5)])
def test_a_vehicle_turns_by_its_imu_if_that_knows_the_vertical(tmp_path, gravity, omega):
    twist = {"twist": {"twist": {"linear": {"x": 1.0}, "angular": {"z": 0.5}}}}
    turning = {"angular_velocity": {"y": 0.2}, "linear_acceleration": {"y": gravity}}
    messages = [(T, "/a", FIX, {"latitude": 52.5}), (T, "/b", ODOMETRY, twist), (T, "/c", IMU, turning)]
    found = read_recording(ros1(tmp_path / "a.bag", messages), load_config("vehicle"))
    values = {key: value for each in found for key, value in json.loads(each.payload).items()}
    assert (values["gps"]["latitude"], values["v"], values["omega"]) == (52.5, 1, omega)


def test_two_topics_of_a_type_are_not_chosen_between(tmp_path, laser):
    path = ros1(tmp_path / "a.bag", [*drive(), (T, "/rear", SCAN, {}), (T, "/camera", IMAGE, {})])
    with pytest.raises(TrackerError) as error:
        list(read_recording(path, laser))
    for words in ("/lidar and /rear are each", "/camera  sensor_msgs/Image", "{topic: /wheels, model: laser"):
        assert words in str(error.value)


def test_routes_that_read_nothing_get_the_list_of_topics(tmp_path):
    with pytest.raises(TrackerError, match=r"no route reads(.|\n)*/r1/sonar  sensor_msgs/Range"):
        list(read_recording(ros1(tmp_path / "a.bag", echoes()), Config.model_validate(sonar("r2/sonar"))))


def imu(mounting, push=(0, 0, 9.81), **more):
    """Turning left at 0.3 rad/s."""
    vectors = {"angular_velocity": (0, 0, 0.3), "linear_acceleration": push}
    return {
        key: dict(zip("xyz", mounting.inv().apply(it), strict=True)) for key, it in vectors.items()
    } | more


def oriented(rotation):
    return {"orientation": dict(zip("xyzw", rotation.as_quat(), strict=True))}


def test_the_yaw_rate_is_about_the_vertical_however_the_imu_is_mounted():
    yaw_rate = compile_expression("yaw_rate(@)")
    for mounting in Rotation.from_quat(np.random.default_rng(0).normal(size=(20, 4))):
        assert yaw_rate(imu(mounting)) == pytest.approx(0.3)
        cornering = imu(mounting, (0, 3, 9.81), **oriented(mounting))
        assert yaw_rate(cornering) == pytest.approx(0.3)
        unknown = cornering | {"orientation_covariance": [-1] + [0] * 8}
        assert yaw_rate(unknown) == pytest.approx(0.3 * 9.81 / math.hypot(3, 9.81))
        z_down = Rotation.from_euler("x", math.pi) * mounting
        assert yaw_rate(imu(mounting, **oriented(z_down))) == pytest.approx(0.3)
        assert yaw_rate(imu(mounting, (0.2, 0, 0.1))) is None
    with pytest.raises(ValueError, match="does not fit"):
        yaw_rate({"angular_velocity": 1})


@pytest.mark.slow
def test_a_real_robots_imu_on_its_side_turns_as_its_wheels_do(public_data):
    yaw_rate, gyro, wheels = compile_expression("yaw_rate(@)"), [], []
    for message in read_recording(public_data / "drive/husky.bag"):
        if "angular_velocity" in (content := json.loads(message.payload)):
            gyro.append((message.at, yaw_rate(content), content["angular_velocity"]["z"]))
        elif "twist" in content:
            wheels.append((message.at, content["twist"]["twist"]["angular"]["z"]))
    times, about_vertical, about_z = np.transpose(gyro)
    turning = np.interp(times, *np.transpose(wheels))
    assert np.corrcoef(turning, about_vertical)[0, 1] > 0.8 > abs(np.corrcoef(turning, about_z)[0, 1]) * 4
