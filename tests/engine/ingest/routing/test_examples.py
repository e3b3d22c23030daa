"""Runs the very lines of docs/guides/devices.md."""

import json
import math
import re
import shlex
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rig import message, tracker
from tracker.cli.preview import preview
from tracker.engine import Engine, load_config
from tracker.engine.ingest.readings import NOTES
from tracker.values import is_missing

DOCS = Path(__file__).parents[4] / "docs"
PAGE = (DOCS / "guides/devices.md").read_text()
BLOCKS = dict(re.findall(r"### (.+)\n\n```yaml\n((?s:.*?))```", PAGE))
T = 1_772_442_900
ISO = "2026-03-02T09:15:00.000Z"
STAMP = {"stamp": {"sec": T, "nanosec": 250_000_000}}
POSE = {"x": 4.2, "y": -1.1, "theta": 3.12, "mapId": "hall1"}
V2, V3 = POSE | {"positionInitialized": True}, POSE | {"localized": True}
SCAN = {"header": {"stamp": {"secs": T, "nsecs": 0}}, "angle_min": -0.2, "angle_increment": 0.1}
SCAN |= {"ranges": [2.4, math.inf, math.nan, 0.0, 2.6]}
ODOM = {"position": {"x": 2.0, "y": 0.5}, "orientation": {"x": 0, "y": 0, "z": 0.6, "w": 0.8}}
VELOCITY = {"vx": 1.5, "vy": 0.0, "omega": 0.0}
FIX = {"header": STAMP, "status": {"status": 0, "service": 1}, "latitude": 52.5, "longitude": 13.4}
FIX |= {"position_covariance": [4, 0, 0, 0, 64, 0, 0, 0, 99], "position_covariance_type": 2}
ON_ITS_SIDE = {"header": STAMP, "angular_velocity": {"x": 0, "y": -0.2, "z": 0.01}}
ON_ITS_SIDE |= {"linear_acceleration": {"x": 0, "y": -9.8, "z": 0}}
PLACE = {"lat": 52.5, "lon": 13.4}
LOCATION = {"_type": "location", **PLACE, "acc": 20, "vel": 54, "cog": 90, "tst": T}


def write(name, folder):
    path = Path(folder) / "tracker.yaml"
    path.write_text(f"include: {DOCS / 'examples/routes/models.yaml'}\n{BLOCKS[name]}")
    return path


@cache
def config(name):
    with TemporaryDirectory() as folder:
        return load_config(write(name, folder))


def tasmota(time="2026-03-02T10:15:00", value=11.4, unit="C"):
    return {"Time": time, "SHT3X-0x44": {"Temperature": value}, "TempUnit": unit}


def shelly(method, value=18.2):
    return {"method": method, "params": {"ts": T + 0.25, "temperature:0": {"id": 0, "tC": value}}}


def observation(status="final", **quantity):
    def coded(code):
        return {"code": {"coding": [{"system": "http://loinc.org", "code": code}]}}

    return coded("85354-9") | {
        "id": "bp-301",
        "status": status,
        "subject": {"reference": "Patient/p42"},
        "effectiveDateTime": "2026-03-02T10:15:00+01:00",
        "component": [
            coded("8462-4") | {"dataAbsentReason": {"text": "cuff slipped"}},
            coded("8480-6") | {"valueQuantity": {"value": 96} | quantity},
        ],
    }


def warm(value, ts=None):
    return {"temperature": value} | ({} if ts is None else {"ts": ts})


def offline(*names):
    return [{"online": False, "inputs": list(names), "device": False}]


PACK = [
    {"bn": "pump7/", "bt": T, "n": "temp", "u": "Cel", "v": 61.5},
    {"n": "temp", "u": "Cel", "t": -30, "v": 60.9},
    {"n": "running", "vb": True},
]
RELATIVE = [{"bn": "urn:dev:7:", "bu": "Cel", "bv": 60}, {"n": "temp", "t": -5, "v": 1}]
ENTRIES = [{"type": "sgv", "sgv": 104, "date": T * 1000}, {"type": "mbg", "mbg": 99, "date": T * 1000}]
ENTRIES += [{"type": "sgv", "sgv": 5, "date": (T - 300) * 1000}]

# fmt: off
CASES = [
    ("Zigbee2MQTT", "zigbee2mqtt/up/study/pir", {"occupancy": True, "battery": 87, "last_seen": ISO},
     "up/study", [{"ts": T, "motion": True}]),
    ("Zigbee2MQTT", "zigbee2mqtt/up/study/door", {"contact": True}, "up/study", [{"door": "closed"}]),
    ("Zigbee2MQTT", "zigbee2mqtt/my hall/pir/availability", {"state": "offline"},
     "my hall", offline("motion")),
    ("Zigbee2MQTT", "zigbee2mqtt/loft", {"temperature": 9, "last_seen": T * 1000}, "loft", [warm(9, T)]),
    *[("Zigbee2MQTT", f"zigbee2mqtt/{rest}", {"temperature": 9}, None, None)
      for rest in ("bridge/state", "a/set", "a/b/get", "a/set/temperature", "a/availability")],
    ("Tasmota", "tele/cellar/SENSOR", tasmota(), "cellar", [warm(11.4, T)]),
    ("Tasmota", "tele/cellar/SENSOR", tasmota("2025-07-01T13:00:00"), "cellar", [warm(11.4, 1_751_371_200)]),
    ("Tasmota", "tele/cellar/SENSOR", tasmota("2026-03-02T04:15:00-05:00"), "cellar", [warm(11.4, T)]),
    ("Tasmota", "tele/cellar/SENSOR", tasmota("1970-01-01T00:00:12"), "cellar", [warm(11.4)]),
    ("Tasmota", "tele/cellar/SENSOR", tasmota(value=None), "cellar", [warm(None, T)]),
    ("Tasmota", "tele/cellar/SENSOR", tasmota(value=50, unit="F"),
     "cellar", [warm(pytest.approx(10, 1e-4), T)]),
    ("Tasmota", "tele/cellar/LWT", b"Offline", "cellar", offline("temperature")),
    ("ESPHome", "nursery/sensor/air_temp/state", b"20.6", "nursery", [warm(20.6)]),
    ("ESPHome", "nursery/sensor/air_temp/state", b"nan", "nursery", [warm(None)]),
    ("ESPHome", "nursery/sensor/air_temp/state", b"None", "nursery", [warm(None)]),
    ("ESPHome", "nursery/binary_sensor/mat/state", b"ON", "nursery", [{"motion": "ON"}]),
    ("ESPHome", "nursery/status", b"offline", "nursery", offline("temperature")),
    ("ESPHome", "beliefs/status", b"offline", None, None),
    ("Shelly", "ht-0a/events/rpc", shelly("NotifyStatus"), "ht-0a", [warm(18.2, T + 0.25)]),
    ("Shelly", "ht-0a/events/rpc", shelly("NotifyEvent"), None, None),
    ("Shelly", "ht-0a/events/rpc", {"method": "NotifyStatus", "params": {"ts": T}}, None, None),
    ("Shelly", "ht-0a/online", b"false", None, None),
    ("Shelly", "shellies/ht1/sensor/temperature", b"18.25", "ht1", [warm(18.25)]),
    ("SenML", "senml/a", PACK, "pump7", [warm(61.5, T), warm(60.9, T - 30)]),
    ("SenML", "senml/a", RELATIVE, "urn:dev:7", [warm(61, T + 55)]),
    ("VDA 5050", "uagv/v2/acme/r17/state", {"timestamp": ISO, "agvPosition": V2},
     "acme-r17", [{"ts": T, "fix": V2}]),
    ("VDA 5050", "uagv/v2/acme/r17/state", {"agvPosition": V2 | {"positionInitialized": False}}, None, None),
    ("VDA 5050", "vda5050/v3/acme/r17/state", {"mobileRobotPosition": V3}, "acme-r17", [{"fix": V3}]),
    ("VDA 5050", "uagv/v2/a/r/connection", {"connectionState": "CONNECTIONBROKEN"},
     "a-r", offline("fix", "velocity")),
    ("VDA 5050", "vda5050/v3/a/r/connection", {"connectionState": "CONNECTION_BROKEN"},
     "a-r", offline("fix", "velocity")),
    ("VDA 5050", "vda5050/v3/a/r/connection", {"connectionState": "HIBERNATING"}, None, None),
    ("ROS", "fleet/r17/odom", {"header": STAMP, "pose": {"pose": ODOM}}, "r17",
     [{"ts": T + 0.25, "odom": {"x": 2.0, "y": 0.5, "theta": pytest.approx(2 * math.asin(0.6))}}]),
    ("ROS", "fleet/r17/scan", SCAN, "r17",
     [{"ts": T, "scan": SCAN | {"ranges": pytest.approx(SCAN["ranges"], nan_ok=True)}}]),
    ("VDA 5050", "uagv/v2/a/r/state", {"agvPosition": V2, "velocity": VELOCITY},
     "a-r", [{"fix": V2, "velocity": VELOCITY}]),
    ("ROS outdoors", "fleet/r17/fix", FIX, "r17", [{"ts": T + 0.25, "gps": FIX}]),
    ("ROS outdoors", "fleet/r17/odom", {"header": STAMP, "twist": {"twist": {"linear": {"x": 0.7}}}},
     "r17", [{"ts": T + 0.25, "v": 0.7}]),
    ("ROS outdoors", "fleet/r17/imu/data", ON_ITS_SIDE, "r17", [{"ts": T + 0.25, "omega": 0.2}]),
    ("OwnTracks", "owntracks/jo/pixel", LOCATION,
     "jo-pixel", [{"ts": T, "gps": PLACE | {"accuracy": 20, "course": 90, "speed": 15}}]),
    ("OwnTracks", "owntracks/jo/pixel", LOCATION | {"vel": 0},
     "jo-pixel", [{"ts": T, "gps": PLACE | {"accuracy": 20, "course": 90, "speed": None}}]),
    ("OwnTracks", "owntracks/jo/pixel", {"_type": "location", "lat": 52.5, "lon": 13.4, "tst": T, "t": "u"},
     "jo-pixel", [{"ts": T, "gps": dict.fromkeys(("accuracy", "course", "speed")) | PLACE}]),
    ("OwnTracks", "owntracks/jo/pixel", LOCATION | {"t": "p"}, None, None),
    ("OwnTracks", "owntracks/jo/pixel", {"_type": "lwt", "tst": T}, None, None),
    ("OwnTracks", "owntracks/jo/pixel/waypoint", LOCATION | {"_type": "waypoint"}, None, None),
    ("Nightscout", "cgm/p42/entries", ENTRIES, "p42", [{"ts": T, "cgm": 104}, {"ts": T - 300, "cgm": 5}]),
    ("FHIR", "fhir/Observation", observation(), "Patient/p42", [{"ts": T, "systolic": 96}]),
    ("FHIR", "fhir/Observation", observation(value=60, comparator="<"), "Patient/p42",
     [{"ts": T, "systolic": "<60.0"}]),
]
# fmt: on


def test_every_example_is_run():
    assert {case[0] for case in CASES} == BLOCKS.keys()


def has_value(item):
    return any(not is_missing(value) for key, value in item.items() if key not in ("ts", "id", NOTES))


@pytest.mark.parametrize(("name", "topic", "payload", "entity", "expected"), CASES)
@pytest.mark.slow
def test_an_example_reads_its_format(name, topic, payload, entity, expected):
    engine, sample = Engine(config(name)), message(topic, payload, at=T + 60)
    found = {
        key[2]: [{field: value for field, value in item.items() if field != "id"} for item in items]
        for key, items in engine.router.translate(sample).payloads.items()
    }
    assert found == ({entity: expected} if entity else {})
    events = engine.handle(sample)
    assert not engine.rejections, events
    usable = {name for name, items in found.items() if any(map(has_value, items))}
    assert {each for runtime in engine.runtimes.values() for each in runtime.entities} == usable


def belief(engine, topic, payload, variable, at=T + 60):
    events = engine.handle(message(topic, payload, at=at))
    assert not engine.rejections
    return next(e.payload["beliefs"][variable] for e in events if e.topic.endswith("/posterior"))


@pytest.mark.slow
def test_a_navsatfix_counts_by_its_covariance_and_not_without_a_fix():
    engine, metres = Engine(config("ROS outdoors")), 111_280
    assert belief(engine, "fleet/a/fix", FIX, "lat")["sd"] * metres == pytest.approx(8, rel=0.3)
    east = belief(engine, "fleet/b/fix", FIX, "lon")["sd"] * metres * math.cos(math.radians(52.5))
    assert east == pytest.approx(2, rel=0.3)
    events = engine.handle(message("fleet/c/fix", FIX | {"status": {"status": -1}}, at=T + 60))
    assert not any(each.topic.endswith("/posterior") for each in events)


@pytest.mark.slow
def test_a_phone_may_be_silent_for_a_quarter_of_an_hour():
    engine, events = Engine(config("OwnTracks")), []
    for ts in (*range(T, T + 200, 10), T + 1100):
        events += engine.wait_until(ts)
        events += engine.handle(message("owntracks/jo/pixel", LOCATION | {"tst": ts, "vel": 0}, at=ts))
    assert {each.payload["status"] for each in events if each.topic.endswith("/posterior")} == {"ok"}
    assert any(each.payload.get("status") == "stale" for each in engine.wait_until(T + 1100 + 1801))


@pytest.mark.slow
def test_a_vda_5050_vehicle_is_followed_without_lag():
    engine = Engine(config("VDA 5050"))
    for second in range(10):
        state = {"timestamp": T + second, "agvPosition": V2 | {"x": 1.5 * second, "theta": 0}}
        x = belief(engine, "uagv/v2/a/r/state", state | {"velocity": VELOCITY}, "x", T + second)
        assert x["mean"] == pytest.approx(1.5 * second, abs=0.1)


def test_a_sleeping_shelly_is_sound_until_it_has_missed_two_reports():
    engine, events = Engine(config("Shelly")), []
    for step, ts in enumerate((*range(T, T + 6000, 300), T + 13_000, T + 20_200)):
        report = shelly("NotifyFullStatus", 18 + step / 10)
        report["params"]["ts"] = ts
        events += engine.wait_until(ts)
        events += engine.handle(message("ht/events/rpc", report, at=ts))
        events += engine.handle(message("ht/online", b"false", at=ts + 5))
    assert {each.payload["status"] for each in events if each.topic.endswith("/posterior")} == {"ok"}
    assert any(each.payload.get("status") == "stale" for each in engine.wait_until(ts + 5 * 3600 + 1))


def test_an_observation_is_amended_and_retracted():
    def after(*versions):
        engine = Engine(config("FHIR"))
        return [belief(engine, "fhir/Observation", each, "systolic") for each in versions][-1]

    assert after(observation())["mean"] == pytest.approx(120 - 24 * 400 / 436)
    assert after(observation(), observation("amended", value=140)) == after(observation(value=140))
    assert after(observation(), observation("entered-in-error"))["sd"] == pytest.approx(20)


def test_a_cached_value_counts_once_even_across_a_restart():
    engine = Engine(config("Zigbee2MQTT"))
    first = belief(engine, "zigbee2mqtt/loft", warm(9), "temperature")
    restarted = Engine(config("Zigbee2MQTT"))
    restarted.runtimes["climate"].load("loft", engine.runtimes["climate"].dump("loft"))
    assert belief(restarted, "zigbee2mqtt/loft", warm(9), "temperature", T + 61)["sd"] >= first["sd"]
    assert belief(restarted, "zigbee2mqtt/loft", warm(9.1), "temperature", T + 62)["sd"] < 0.8 * first["sd"]


@pytest.mark.slow
def test_check_prints_what_the_page_shows(tmp_path):
    command, output = re.search(r"```console sketch\n\$ tracker (.+)\n((?s:.*?))```", PAGE).groups()
    result = tracker(*shlex.split(command), cwd=write("Tasmota", tmp_path).parent)
    assert (result.returncode, result.stdout) == (0, output), result.stderr


@pytest.mark.parametrize(
    ("name", "topic", "payload", "words"),
    [
        (
            "Shelly",
            "a/events/rpc",
            b'{"method": "NotifyEvent"}',
            "ignored: routes.0: method is 'NotifyEvent'",
        ),
        ("Shelly", "a/events", b"{}", "no route or model reads this topic"),
        ("Shelly", "a/events/rpc", b"hello", "refused (not_json)"),
        ("Tasmota", "tele/a/LWT", b"maybe", "neither online nor offline"),
        ("Zigbee2MQTT", "zigbee2mqtt/a/set", b"{}", "routes.2 skips this topic"),
        ("ESPHome", "beliefs/status", b"online", "itself publishes"),
        ("ESPHome", "a/sensor/air_temp/state", b"-127", "outside the valid range"),
        ("ESPHome", "a/binary_sensor/mat/state", b"WET", "not a known state"),
        ("SenML", "senml/a", b'[{"n": "a/temp", "v": 1, "x_": 1}]', "must be understood"),
        ("SenML", "senml/a", b'[{"n": "a/temp", "v": 1, "vb": true}]', "one value"),
        ("Tasmota", "tele/a/SENSOR", json.dumps(tasmota("2999-01-01T00:00")).encode(), "refused (future)"),
    ],
)
def test_check_says_why_a_message_is_not_read(name, topic, payload, words):
    lines, taken = preview(config(name), topic, payload)
    assert not taken and words in "\n".join(lines)


ODD = st.sampled_from([10**400, -1e308, "0001-01-01", "9999-12-31T23:59:59", "<", "", "²", {"sec": 1e19}])
ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | ODD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def damaged(value):
    """The value with one part, at any depth, replaced."""
    if not isinstance(value, dict | list):
        return ANY

    def replace(key):
        return damaged(value[key]).map(
            lambda new: (
                value | {key: new} if isinstance(value, dict) else [*value[:key], new, *value[key + 1 :]]
            )
        )

    keys = list(value) if isinstance(value, dict) else range(len(value))
    return st.sampled_from([None, *keys]).flatmap(lambda key: ANY if key is None else replace(key))


@settings(max_examples=500, deadline=None)
@given(st.sampled_from([case for case in CASES if case[3]]), st.booleans(), st.data())
@pytest.mark.slow
def test_any_payload_is_read_ignored_or_counted_as_refused(case, retain, data):
    name, topic, payload = case[:3]
    engine = Engine(config(name))
    raw = data.draw(st.binary(min_size=1) | damaged(payload))
    events = engine.handle(message(topic, raw, at=T + 60, retain=retain))
    assert "internal" not in engine.rejections
    reports = [json.loads(event.encode()) for event in events if event.topic == "beliefs/rejected"]
    assert sum(report["count"] for report in reports) == engine.rejections.total()
    read = any(runtime.entities for runtime in engine.runtimes.values())
    payloads = engine.router.translate(message(topic, raw, at=T + 60)).payloads.values()
    empty = not any(has_value(item) for items in payloads for item in items)
    assert read or reports or engine.router.ignored or retain or empty
