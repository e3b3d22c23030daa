import json

import pytest

from tests.discovery.trial import START, Trial, iso, message, traffic, wave


def test_zigbee_types_are_kept_apart_and_cached_repeats_are_dropped():
    def send(n, at):
        climate = {"temperature": wave(n // 2), "humidity": wave(n, 50), "battery": 90, "linkquality": n}
        yield "zigbee2mqtt/upstairs/study", climate | {"voltage": 3000}
        yield "zigbee2mqtt/upstairs/study/humidity", climate["humidity"]
        plug = {"temperature": wave(n, 40), "power": wave(n, 99), "voltage": wave(n, 230), "state": "ON"}
        yield "zigbee2mqtt/plug", plug | {"update": {"state": "idle"}, "power_on_behavior": "off"}
        yield "zigbee2mqtt/plug/set", {"state": "OFF"}
        yield "zigbee2mqtt/bridge/state", {"state": "online"}
        yield "zigbee2mqtt/plug/availability", {"state": "online"}
        yield "zigbee2mqtt/upstairs/study/availability", {"state": "online"}

    trial = Trial(traffic(send))
    assert trial.fields == {
        **{f"zigbee_power.{name}": ["plug"] for name in ("temperature", "power", "voltage", "state")},
        **{f"zigbee_humidity.{name}": ["upstairs/study"] for name in ("temperature", "humidity")},
    }
    assert len(trial.models["zigbee_humidity.temperature"].series["upstairs/study"].times) == 6
    assert all(word in trial.left_out for word in ("linkquality (link quality)", "second feed", "plug/set"))
    assert trial.readers("zigbee2mqtt/a/b/c", {"temperature": 3, "humidity": 4}) == [
        ("zigbee_humidity.humidity", "a/b/c"),
        ("zigbee_humidity.temperature", "a/b/c"),
    ]
    assert {it[1] for it in trial.readers("zigbee2mqtt/plug/availability", "offline")} == {"plug"}


@pytest.mark.parametrize(("hours", "zone"), [(1, "Etc/GMT-1"), (-5, "Etc/GMT+5"), (5.5, "Asia/Calcutta")])
def test_tasmotas_offset_comes_from_arrivals_and_its_unit_from_the_payload(hours, zone):
    def send(n, at):
        for name, unit, level in (("cellar", "C", 10), ("attic", "C", 20), ("shed", "F", 50)):
            probe = {"Id": "0316", "Temperature": level if n else None}
            yield (
                f"tele/{name}/SENSOR",
                {"Time": iso(at + 3600 * hours, ""), "DS18B20-1": probe, "TempUnit": unit},
            )
        yield "tele/cellar/LWT", "Online"

    messages = [it for it in traffic(send) if b"null" not in it.payload]
    field = Trial(messages).models["tasmota.temperature"]
    assert field.routes[0]["time"]["zone"] in (zone, zone.replace("Calcutta", "Colombo"))
    assert (field.unit, field.series["shed"].values[0], field.series["shed"].times[0]) == (
        "C",
        10,
        START + 60,
    )
    assert field.routes[0]["availability"] == {"topic": "tele/{entity}/LWT", "shared": True}


def test_tasmotas_clock_is_an_hour_ahead_where_no_arrival_tells():
    sent = [message("tele/a/SENSOR", {"Time": iso(START + 3600, ""), "ENERGY": {"Voltage": 231}}, None)]
    assert Trial(sent).models["tasmota.voltage"].series["a"].times.tolist() == [START]


def test_no_zone_is_guessed_from_retained_messages():
    sent = message("tele/a/SENSOR", {"Time": iso(START, ""), "ENERGY": {"Voltage": 231}}, retain=True)
    assert "time" not in Trial([sent], run=False).models["tasmota.voltage"].routes[0]


def test_one_esphome_node_is_enough_and_a_retained_value_is_no_reading():
    def send(n, at):
        yield "nursery/sensor/air_temp/state", wave(n)
        yield "nursery/sensor/wifi_signal/state", -60 - n
        yield "nursery/binary_sensor/mat/state", "ON"
        yield "nursery/debug", "[D][sensor:094]: Sending state"
        yield "nursery/status", "online"

    trial = Trial([message("nursery/sensor/air_temp/state", 5, START - 1, retain=True), *traffic(send)])
    assert trial.fields == {"esphome.air_temp": ["nursery"], "esphome.mat": ["nursery"]}
    assert trial.models["esphome.air_temp"].series["nursery"].values.tolist() == [*map(wave, range(12))]
    assert trial.readers("hall/binary_sensor/mat/state", "OFF") == [("esphome.mat", "hall")]


def test_shellys_second_feed_is_left_out_and_a_sleeping_sensor_is_not_offline():
    def send(n, at):
        part = {"id": 0, "tC": wave(n), "tF": 1.8 * wave(n) + 32}
        yield "ht/events/rpc", {"method": "NotifyFullStatus", "params": {"ts": at, "temperature:0": part}}
        yield "ht/events/rpc", {"method": "NotifyEvent", "params": {"ts": at, "events": [{"event": "sleep"}]}}
        yield "ht/status/temperature:0", part
        yield "ht/online", "true"
        yield "plug/status/switch:0", {"id": 0, "output": True, "apower": wave(n, 60)}
        yield "plug/online", "true"
        yield "shellies/old-1/relay/0", "on"
        yield "shellies/old-1/relay/0/power", wave(n, 30)
        yield "shellies/old-1/relay/0/command", "off"

    trial = Trial(traffic(send))
    assert {(it.name, *it.series) for it in trial.models.values()} == {
        ("temperature_0_tc", "ht"),
        ("output", "plug"),
        ("apower", "plug"),
        ("relay_0", "old-1"),
        ("power", "old-1"),
    }
    assert trial.readers("ht/online", "false") == []
    assert len(trial.readers("plug/online", "false")) == 2


def test_senml_devices_are_named_by_their_base():
    def send(n, at):
        for name in ("pump7", "pump8"):
            first = {"bn": f"{name}/", "bt": at, "n": "temp", "u": "Cel", "v": wave(n)}
            yield "senml", [first, {"n": "temp", "u": "Cel", "t": -30, "v": 9}, {"n": "running", "vb": True}]

    trial = Trial(traffic(send), run=False)
    assert trial.fields == {"senml.temp": ["pump7", "pump8"], "senml.running": ["pump7", "pump8"]}
    assert trial.models["senml.temp"].unit == "Cel"
    assert trial.models["senml.temp"].series["pump7"].times[:3].tolist() == [START - 30, START, START + 30]


@pytest.mark.slow
def test_positions_get_a_localisation_model():
    def send(n, at):
        state = {"headerId": n, "timestamp": iso(at), "serialNumber": "r1", "velocity": {"vx": 0.1, "vy": 0}}
        pose = {"x": n / 10, "y": 0, "theta": 0}
        old = {"agvPosition": pose | {"positionInitialized": True}, "batteryState": {"batteryCharge": 90 - n}}
        yield "uagv/v2/acme/r1/state", state | old
        yield "uagv/v2/acme/r1/connection", {"headerId": n, "connectionState": "ONLINE"}
        new = {"mobileRobotPosition": pose | {"localized": True}, "powerSupply": {"stateOfCharge": 70 - n}}
        yield "vda5050/v3/acme/r2/state", state | new
        yield "owntracks/ann/phone", {"_type": "location", "tst": at, "lat": 52 + n / 1e6, "lon": 4, "acc": 9}
        header = {"stamp": {"sec": int(at), "nanosec": 0}, "frame_id": "map"}
        yield (
            "fleet/r3/fix",
            {"header": header, "latitude": 52 + n / 1e6, "longitude": 4, "status": {"status": 0}},
        )
        yield "fleet/r3/scan", {"header": header, "ranges": [1.0] * 20}
        yield "vans/van1/gps", {"where": {"lat": 52 + n / 1e6, "lng": 4.5}}

    trial = Trial(traffic(send, rounds=3, every=1.0))
    assert sorted((it.type, *it.series) for it in trial.models.values()) == [
        ("number", "acme/r1"),
        ("number", "acme/r2"),
        *(("position", name) for name in ("acme/r1", "acme/r2", "ann/phone", "r3", "van1")),
    ]
    assert "need a map" in trial.left_out


def test_nightscouts_codes_and_overlapping_polls_are_no_readings():
    def send(n, at):
        entries = [
            {"type": "sgv", "sgv": 5 if k == 3 else 100 + k, "date": 1000 * (START + 300 * k)}
            for k in range(n + 1)
        ]
        yield "cgm/p42/entries", entries[::-1][:3]

    field = Trial(traffic(send, rounds=6, every=300.0)).models["cgm.glucose"]
    assert field.series["p42"].values.tolist() == [100, 101, 102, 104, 105]


def test_fhir_components_are_found_by_their_codes():
    def part(code, display, value, unit):
        quantity = {"value": value, "code": unit, "system": "http://unitsofmeasure.org"}
        return {"code": {"coding": [{"code": code, "display": display}]}, "valueQuantity": quantity}

    def send(n, at):
        for who in ("Patient/a", "Patient/b"):
            common = {
                "resourceType": "Observation",
                "subject": {"reference": who},
                "effectiveDateTime": iso(at),
            }
            parts = [part("8480-6", "Systolic", 120 + n, "mm[Hg]"), part("8462-4", "Diastolic", 80, "mm[Hg]")]
            panel = {"code": {"coding": [{"code": "85354-9"}]}, "component": parts[:: 1 - 2 * (n % 2)]}
            yield "fhir/Observation", common | panel | {"id": f"bp{n}"}
            yield "fhir/Observation", common | part("8867-4", "Heart rate", 60 + n, "/min") | {"id": f"hr{n}"}

    trial = Trial(traffic(send))
    names = ("systolic", "diastolic", "heart_rate")
    assert trial.fields == {f"patient.{name}": ["Patient/a", "Patient/b"] for name in names}
    assert trial.models["patient.systolic"].series["Patient/a"].values.tolist() == [*range(120, 132)]


def test_lorawan_uplinks_give_their_decoded_payloads():
    def send(n, at):
        uplink = {
            "f_cnt": n,
            "decoded_payload": {"soil": wave(n, 1), "BatV": 3.6},
            "rx_metadata": [{"snr": 9}],
        }
        yield "v3/farm@ttn/devices/d1/up", {"received_at": iso(at), "uplink_message": uplink}
        yield (
            "application/7/device/0a/event/up",
            {"time": iso(at), "fCnt": n, "object": {"depth": wave(n, 2)}},
        )
        older = {"publishedAt": iso(at), "objectJSON": json.dumps({"wind-speed": wave(n, 3)})}
        yield "application/8/device/0b/event/up", older
        yield "application/9/device/0c/event/up", {"data": "AAE=", "objectJSON": ""}

    trial = Trial(traffic(send))
    assert sorted((it.name, *it.series) for it in trial.models.values()) == [
        ("depth", "0a"),
        ("soil", "d1"),
        ("wind_speed", "0b"),
    ]
    assert all("time" in it.routes[0] for it in trial.models.values())
    assert "payload decoder" in trial.left_out


def test_home_assistants_announcements_give_units_scales_and_availability():
    single = {"~": "acme/box1", "stat_t": "~/data", "val_tpl": "{{ value_json['t'] | float / 10 }}"}
    single |= {"unit_of_meas": "°C", "dev_cla": "temperature", "avty_t": "alive/box1", "pl_avail": "up"}
    parts = {
        "a": {"p": "sensor", "value_template": "{{ value_json.lux }}", "unit_of_measurement": "lx"},
        "b": {"p": "sensor", "value_template": "{{ value_json.loops }}", "entity_category": "diagnostic"},
        "c": {"p": "switch", "state_topic": "acme/box1/lamp", "command_topic": "acme/box1/lamp/do"},
    }
    announced = [
        message("homeassistant/sensor/box1/t/config", single, retain=True),
        message("homeassistant/device/box1/config", {"stat_t": "acme/box1/data", "cmps": parts}, retain=True),
    ]

    def send(n, at):
        yield "acme/box1/data", {"t": 200 + n * n, "lux": wave(n, 300), "loops": wave(n)}
        yield "acme/box1/lamp/do", "ON"
        yield "alive/box1", "up"

    trial = Trial([*announced, *traffic(send)])
    assert {name: it.unit for name, it in trial.models.items()} == {
        "acme.temperature": "°C",
        "acme.lux": "lx",
    }
    assert trial.models["acme.temperature"].series["box1"].values[0] == 20
    assert trial.models["acme.lux"].routes[0]["availability"] == {
        "topic": "alive/{entity}",
        "shared": True,
        "map": {"up": "online"},
    }
    assert "loops (announced as diagnostic)" in trial.left_out
    assert "acme/box1/lamp (announced, but silent so far)" in trial.left_out


def test_another_kind_of_device_that_goes_offline_is_no_entity_however_many_there_are():
    def send(n, at):
        yield "tele/cellar/SENSOR", {"DS18B20": {"Temperature": wave(n)}}
        yield from ((f"tele/{name}/LWT", "Online") for name in ("cellar", *range(20)))

    trial = Trial(traffic(send))
    assert trial.readers("tele/lamp/LWT", "Offline") == []
    assert list(trial.engine.runtime("tasmota.temperature").entities) == ["cellar"]
    assert trial.readers("tele/cellar/LWT", "Offline") == [("tasmota.temperature", "cellar")]


def test_a_new_device_that_is_offline_is_not_believed_when_its_retained_reading_follows():
    trial = Trial(traffic(lambda n, at: [("a/switch/fan/state", "ON"), ("a/status", "online")]))
    trial.send(message("b/status", "offline", START + 700, retain=True))
    for name, count in (("b", 0), ("c", 1)):
        assert len(trial.send(message(f"{name}/switch/fan/state", "ON", START + 700, retain=True))) == count


def test_tasmotas_relay_is_read_when_it_switches_between_reports():
    trial = Trial(traffic(lambda n, at: [("tele/a/STATE", {"POWER": "ON"}), ("stat/a/POWER", "ON")]))
    assert trial.readers("stat/a/POWER", "OFF") == [("tasmota.power", "a")]
    assert "stat/a/POWER" not in trial.left_out


def test_the_devices_behind_a_tasmota_zigbee_bridge_are_entities():
    def heard(address, value):
        return "tele/hub/SENSOR", {"ZbReceived": {address: {"Device": address, "Temperature": value}}}

    trial = Trial(traffic(lambda n, at: [heard("0x01", wave(n))]))
    assert trial.readers(*heard("0x02", 5)) == [("zigbee.temperature", "0x02")]


def test_shellys_status_is_read_where_its_changes_have_shown_less():
    def send(n, at):
        patch = {"apower": wave(n, 60)}
        yield "plug/events/rpc", {"method": "NotifyStatus", "params": {"ts": at, "switch:0": patch}}
        yield "plug/status/switch:0", patch | {"output": True, "counts": {"on_time": 7}}

    assert Trial(traffic(send)).fields == {"shelly.apower": ["plug"], "shelly.output": ["plug"]}


def test_a_decoders_list_of_measurements_is_read_by_their_ids_in_any_order():
    def send(n, at):
        items = [
            {"measurementId": "4097", "measurementValue": 13, "type": "Air Temperature"},
            {"measurementId": 4103, "measurementValue": 77, "type": "report"},
            {"type": "upload_interval", "interval": 3600},
        ]
        yield (
            "v3/a/devices/d/up",
            {"uplink_message": {"decoded_payload": {"messages": items[:: 1 - n % 2 * 2]}}},
        )

    found = {it.name: set(it.series["d"].values) for it in Trial(traffic(send)).models.values()}
    assert found == {"air_temperature": {13}, "measurement_id_4103": {77}}
