import pytest

from tests.discovery.trial import START, Trial, iso, message, traffic, wave
from tracker.config.routes.paths import Scope
from tracker.config.routes.route import Route
from tracker.discovery.account import account
from tracker.discovery.kinds import find_kind


@pytest.mark.parametrize(
    ("heard", "new", "entity"),
    [
        (["home/hall/temperature", "home/den/temperature", "home/den/co2"], "home/loft/co2", "loft"),
        (["home/hall/temperature"], "home/loft/temperature", "loft"),
        (["temperature/hall", "temperature/den"], "temperature/loft", "loft"),
        (["left/vibration", "right/vibration"], "middle/vibration", "middle"),
        (["site/a/p1/flow", "site/b/p1/flow", "site/b/p2/flow"], "site/c/p1/flow", "c/p1"),
        (["tanks/tank1", "tanks/tank2"], "tanks/tank3", "tank3"),
        (["sensors/hall/temperature/value"], "sensors/loft/temperature/value", "loft"),
    ],
)
def test_a_new_device_in_a_tree_of_single_values_needs_no_edit(heard, new, entity):
    trial = Trial(traffic(lambda n, at: [(topic, wave(n, 20 + k)) for k, topic in enumerate(heard)]))
    assert sum(map(len, trial.fields.values())) == len(heard)
    assert [it[1] for it in trial.readers(new, 21)] == [entity]


def test_a_topics_level_names_a_bare_value_in_json():
    def send(n, at):
        for room in ("hall", "den"):
            yield f"home/{room}/temperature", {"value": wave(n), "unit": "°C", "when": iso(at - 2)}
            yield f"home/{room}/power", f"{wave(n, 500)} W"

    trial = Trial(traffic(send))
    assert {name: it.unit for name, it in trial.models.items()} == {
        "home.temperature": "°C",
        "home.power": "W",
    }
    assert trial.models["home.temperature"].series["den"].times[0] == START - 2


@pytest.mark.parametrize("key", ["device_id", "id", "entity", "whose"])
def test_devices_that_share_a_topic_are_told_apart_by_their_payloads(key):
    levels = {"a": 10, "b": 30}
    trial = Trial(
        traffic(lambda n, at: [("gw/data", {key: it, "temp": str(wave(n, levels[it]))}) for it in levels])
    )
    assert trial.fields == {"gw.temp": ["a", "b"]}
    assert trial.readers("gw/data", {key: "c", "temp": 1}) == [("gw.temp", "c")]


def test_one_device_on_a_shared_topic_is_named_by_its_id_but_a_messages_id_names_none():
    trial = Trial(traffic(lambda n, at: [("up", {"id": f"m{n}", "serial": "x1", "temp": wave(n)})]))
    assert list(trial.fields.values()) == [["x1"]]


def test_devices_that_were_each_heard_once_do_not_merge():
    sent = [message("gw/up", {"id": name, "temp": 20.5}, START + n) for n, name in enumerate("wxyzv")]
    assert Trial(sent).fields == {"gw.temp": [*"vwxyz"]}


def test_lists_of_records_and_of_named_values_are_read():
    def send(n, at):
        probes = [{"sensor_id": it, "temp": wave(n, it)} for it in (1, 2)]
        yield "hub/h1/all", {"sent": 1000 * at, "probes": probes}
        pairs = [
            {"name": "it's", "value": wave(n, 3)},
            {"name": "flow", "value": wave(n, 4), "unit": "L/min"},
        ]
        yield "plc/p1", {"metrics": pairs[:: 1 - 2 * (n % 2)]}
        yield "one/o1", {"type": ("humidity", "pressure")[n % 2], "value": wave(n, 5), "ts": at}
        yield "batch/b1", [{"t": at - 20, "level": 6}, {"t": at - 10, "level": 6}]

    trial = Trial(traffic(send))
    assert trial.fields == {
        "hub.temp": ["h1/1", "h1/2"],
        "plc.it_s": ["p1"],
        "plc.flow": ["p1"],
        "one.humidity": ["o1"],
        "one.pressure": ["o1"],
        "batch.level": ["b1"],
    }
    assert trial.models["hub.temp"].routes[0]["time"] == "$.sent"
    assert len(trial.models["batch.level"].series["b1"].times) == 24


def test_housekeeping_is_left_out_and_named_while_measurements_stay():
    def send(n, at):
        chores = {
            "rssi": -n,
            "k": n,
            "alive": 60 * n + 7,
            "fw": "1.2",
            "note": f"line {n} of the log",
            "freeHeap": n,
        }
        real = {
            "voltage": 230,
            "wifi_plug_power": 5,
            "signal": 0.3,
            "charge": 80 - n,
            "mode": "ab"[n // 6],
            "door": 0,
            "total": 1.8e9 + 0.5 * n,
        }
        yield "plant/m1/telemetry", chores | real

    trial = Trial(traffic(send))
    assert {it.name: it.type for it in trial.models.values()} == {
        **dict.fromkeys(("voltage", "wifi_plug_power", "signal", "charge", "total"), "number"),
        **dict.fromkeys(("mode", "door"), "state"),
    }
    for words in ("rssi (link quality)", "k (a sequence number)", "alive (a time)", "note (free text)"):
        assert words in trial.left_out


def test_a_route_skips_the_topics_that_it_would_refuse():
    def send(n, at):
        yield "lab/a", {"temp": wave(n)}
        yield "lab/b", {"temp": wave(n, 30)}
        yield "lab/camera", b"\xff\xd8\xff" + bytes([n])
        yield "lab/motto", f"these are the words of day {n}"
        yield "lab/set", {"temp": 5}
        yield "beliefs/lab/a/posterior", {"mean": 1}
        yield "commands/lab/a", {"temp": 1}

    trial = Trial(traffic(send))
    assert trial.fields == {"lab.temp": ["a", "b"]}
    assert "lab/camera (neither JSON nor text)" in trial.left_out


def test_readings_that_come_on_two_topics_count_once():
    def send(n, at):
        yield "meter/m1/all", {"power": wave(n), "energy": wave(n, 40)}
        yield "meter/m1/power", wave(n)

    assert Trial(traffic(send)).fields == {"meter.power": ["m1"], "meter.energy": ["m1"]}


def test_a_sensors_bounds_become_its_limits():
    sent = [5.5, "<2.2", 9.0, 22.0, "High", 7.0]
    trial = Trial(traffic(lambda n, at: [("cgm/p1/glucose", sent[n])], rounds=6))
    assert trial.models["cgm.glucose"].settings == {"censored": {"below": 2.2, "above": 22.0}}


def test_an_error_code_is_taken_out_by_the_route():
    trial = Trial(
        traffic(lambda n, at: [("p/1/temp", -127 if n in (9, 20) else wave(n))], rounds=30), run=False
    )
    (field,) = trial.models.values()
    assert field.routes[0]["read"] == {"temp": {"path": "$", "map": {"-127": None}}}
    assert field.series["1"].values.min() > 18


@pytest.mark.parametrize(
    ("stamp", "words"),
    [
        (lambda at: at + 7200, "is 2 h ahead"),
        (lambda at: START, "stands still"),
        (lambda at: iso(at - START, ""), "has not been set"),
    ],
)
def test_a_faulty_clock_is_not_used(stamp, words):
    trial = Trial(traffic(lambda n, at: [("p/1", {"time": stamp(at), "temp": wave(n)})]))
    assert words in trial.inventory.types[0].clock
    assert trial.models["p.temp"].series["1"].times[-1] == START + 660


def test_odd_text_stays_text():
    def send(n, at):
        yield "x{y}/\x1b[2Jd1/data", {'a."b" `c`': wave(n), "$temp": wave(n, 3), "\x1b[31m温度": wave(n, 5)}
        yield "$SYS/broker/load", n

    trial = Trial(traffic(send))
    assert sorted(it.name for it in trial.models.values()) == ["31m温度", "a_b_c", "temp"]
    assert all(line.isprintable() for line in account(trial.inventory))


def test_payloads_that_are_too_deep_or_wide_are_cut_short():
    deep = message("a/1", '{"temp": 1, "k": ' + '{"k":' * 150 + "1" + "}" * 151)
    wide = message("b/1", {f"field{n}": n + 0.5 for n in range(5000)})
    trial = Trial([deep, wide, message("c/1", "[" * 5000)], run=False)
    assert len(trial.models) == 101
    assert "too long or too deep" in trial.left_out
    assert "past the limit of 100 fields" in trial.left_out


def test_two_devices_that_agree_are_both_read():
    sent = traffic(lambda n, at: [("hall/a/temp", wave(n)), ("tanks/b", {"level": wave(n)})])
    assert sorted(Trial(sent).fields.values()) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("key", "heard"), [("phase", ("Idle", "wash")), ("mode", ("off", "off")), ("door", ("open", "open"))]
)
def test_a_word_first_heard_later_replaces_the_last_known_one(key, heard):
    trial = Trial(traffic(lambda n, at: [("home/w1/state", {key: heard[n // 6]})]))
    (field,) = trial.models.values()
    route = Route.model_validate(field.routes[0] | {"model": "m"})
    later = [{key: it} for it in (heard[0].upper(), "spin", None)]
    assert [route.read[key].take(Scope(it, it, {})) for it in later] == [heard[0].lower(), "other", None]
    assert trial.readers("home/w1/state", later[1]) == [(f"home.{key}", "w1")]


def test_a_topic_that_spells_the_id_another_way_still_names_the_device():
    trial = Trial(traffic(lambda n, at: [("ble/A4C101", {"id": "A4:C1:01", "temp": wave(n)})]))
    assert trial.readers("ble/A4C102", {"id": "A4:C1:02", "temp": 5}) == [("ble.temp", "A4C102")]


def test_a_networks_statistics_and_what_describes_a_value_are_no_measurements():
    def send(n, at):
        link = {f"{kind}_{it}": n for kind in ("rssi", "rtt") for it in "abcd"}
        yield "mesh/1/node/n7/link", link | {"sent": 3 * n, "temp": wave(n)}
        yield "mesh/1/node/n7/meter", {"Label": "Flow", "Value": wave(n, 5), "Max": 9, "ReadOnly": True}

    assert Trial(traffic(send)).fields == {"mesh.temp": ["n7"], "mesh.flow": ["n7"]}


def test_a_log_with_no_times_says_so_and_no_pace_is_made_up():
    sent = [message("home/a/temp", wave(n), None) for n in range(5)]
    lines = list(account(Trial(sent, run=False).inventory))
    assert "no times of arrival" in lines[0]
    assert not any("about every" in line for line in lines)


def test_a_number_with_a_letter_is_a_name():
    assert find_kind("bay", ["12A", "14A"] * 5).states == ("12a", "14a")


def test_a_topic_whose_clock_lags_is_kept_out_of_the_others_type():
    def send(n, at):
        yield "plant/m1/fast", {"temp": wave(n)}
        yield "plant/m1/lab", {"ph": wave(n, 7), "ts": at - 3600}

    assert [len(it.fields) for it in Trial(traffic(send)).inventory.types] == [1, 1]


def test_a_vehicle_whose_topic_holds_its_place_has_a_position_and_its_empty_keys_are_named():
    def send(n, at):
        yield f"bus/cell{n // 4}", {"lat": 60.1 + n // 4 / 100, "long": 24.8, "acc": 0.0, "speed": None}

    trial = Trial(traffic(send), run=False)
    (position,) = (it for it in trial.models.values() if it.type == "position")
    assert position.routes[0]["read"] == {"gps": "{lat: lat, lon: long}"}
    assert "speed (always empty)" in trial.left_out
