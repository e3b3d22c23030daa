"""Recordings in the forms that clients write, and how they are told from tables."""

import csv
import io
import json

import pytest

from tracker.engine import Config, Engine
from tracker.engine.ingest.recordings import is_recording, read_recording
from tracker.engine.replay import replay
from tracker.errors import TrackerError

AT = 1772442900
SENT = [
    ("home/Living room", '{"t": 21.5}'),
    ("a/b", '{\n "x": [\n1,\n2],\n"url": "a/b c"\n}'),
    ("a/cleared", ""),
    ("home/Lamp 2", "ON"),
    ("My home/status", "not ready"),
    ("a/speed", "3 km/h"),
    ("a/list", "[1, 2]"),
    ("flat", "21.5"),
]


def logged(stamp):
    return "".join(f"{stamp}{topic} {payload or ('' if stamp else '(null)')}\n" for topic, payload in SENT)


def records(**more):
    return [{"topic": topic, "payload": payload or None, "retain": 0, **more} for topic, payload in SENT]


def lines(items, **options):
    return "".join(json.dumps(item, **options) + "\n" for item in items)


def rows(header, row, **options):
    written = [row(number, *each) for number, each in enumerate(SENT)]
    csv.writer(text := io.StringIO(), lineterminator="\n", **options).writerows([*header, *written])
    return text.getvalue()


FORMS = {
    "CSV": (rows([["id", "Topic", "payload", "saved"]], lambda *own: [*own, "2026-03-02 09:15:00"]), AT),
    "CSV with no header": (rows([], lambda number, *own: ["2026-03-02T09:15:00.0", *own]), AT),
    "CSV with an id": (rows([], lambda n, topic, sent: [n, sent, AT, topic], delimiter=";"), AT),
    "-v": (logged(""), None),
    "-v -d": ("Client (null) sending CONNECT\nSubscribed (mid: 1): 0\n" + logged("") + "Timed out\n", None),
    "%I": (logged("2026-03-02T10:15:00+0100 "), AT),
    "%U": (logged(f"{AT}.250000000 "), AT + 0.25),
    "a date and a clock": (logged("[2026-03-02 09:15:00] "), AT),
    "tabs": (logged(f"{AT}\t"), AT),
    "%j with seconds": (lines(records(tst=AT)), AT),
    "%j with Z and an offset": (lines(records(tst="2026-03-02T10:15:00.500000Z+0100")), AT + 0.5),
    "%j with an offset": (lines(records(tst="2026-03-02T04:15:00.000000-0500")), AT),
    "--pretty": (lines(records(tst=AT), indent="\t"), AT),
    "a list": (json.dumps(records(timestamp=AT * 1000)), AT),
    "an indented list": (json.dumps(records(), indent=2), None),
    "a list left open": ("// Started\n[\n" + ",".join(lines([each]) for each in records(at=AT)), AT),
    "after a prefix": ("".join("// " + lines([each]) for each in records(at=AT)), AT),
    "a list under a key": (json.dumps({"messages": records(at=AT)}, indent=2), AT),
}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
@pytest.mark.parametrize("form", FORMS)
def test_messages_come_back_as_they_were_sent(tmp_path, form, encoding, newline):
    (path := tmp_path / "saved").write_text(FORMS[form][0], encoding=encoding, newline=newline)
    assert is_recording(path)
    found = [(message.topic, message.payload.decode(), message.at) for message in read_recording(path)]
    assert found == [(*each, FORMS[form][1]) for each in SENT]


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"time": 1, "temp": 2}\n',
        '[{"topic": "weather", "temp": 2}]',
        "topic,payload\na/b,1\n",
        f"time,topic,value\n{AT},a/b,1\n",
        f"time,topic,payload,temp\n{AT},a/b,1,20\n",
        f"time,topic,message\n{AT},weather,It rains\n",
        f"{AT},a/b,20,50\n{AT + 1},a/b,21,51\n",
        f"{AT},20,km/h\n",
        "Date/Time km/h\n01/02/2026 3\n",
        "name value\na/b 1\na/c 2\n",
        "02/Mar/2026 09:15,3\n",
        "2026-03-02 09:15:00 kitchen 21.5\n",
        "Date/Time\tsite\n2026-03-02 09:15:00\ta/b\n",
        "time\textra\n" + '2026-03-02 09:15:00\t{"a": 1}\n' * 3,
        '[{"topic": "weather", "message": "It rains"}]',
    ],
)
def test_tables_are_no_recordings_whatever_their_names(tmp_path, content):
    (path := tmp_path / "saved.json").write_text(content)
    assert not is_recording(path)


def test_a_bad_line_of_a_log_costs_no_other(tmp_path):
    (path := tmp_path / "saved").write_bytes(b'a/b {"cut": \na/c \xff\x01\nrubbish\na/d 1')
    cut, binary, error, last = read_recording(path)
    assert (cut.payload, binary.payload, last.topic) == (b'{"cut": ', b"\xff\x01", "a/d")
    assert isinstance(error, TrackerError) and ":3: expected a topic" in str(error)


def test_a_temporal_model_takes_from_a_log_without_times_only_what_has_its_own(tmp_path):
    level = {"type": "level", "mean": 20, "sd": 10, "wander": 1, "per": "1h"}
    kalman = {"family": "kalman", "components": {"x": level}, "inputs": {"t": {"measures": "x", "sd": 1}}}
    coin = {"family": "bayes", "variable": "v", "states": ["a", "b"]}
    coin["inputs"] = {"t": {"bernoulli": {"a": 0.2, "b": 0.8}}}
    engine = Engine(Config.model_validate({"models": {"level": kalman, "coin": coin}}))
    (path := tmp_path / "saved").write_text(
        f'sensors/level/a {{"t": 1}}\nsensors/level/a {{"t": 1, "ts": {AT}}}\nsensors/coin/a {{"t": 1}}\n'
    )
    events = [event.payload for event in replay(engine, path)]
    assert [runtime.counts["readings"] for runtime in engine.runtimes.values()] == [1, 1]
    assert "the log has none" in str(events[0])


@pytest.mark.parametrize(
    ("content", "at"),
    [
        ('a/b,{"t": 1, "u": 2}\na/c,ON\n', None),
        ('2026-03-02T09:15:00Z\ta/b\t{"t": 1, "u": 2}\t\n2026-03-02T09:15:00Z\ta/c\tON\n', AT),
        (f'{AT} : a/b : {{"t": 1, "u": 2}}\n{AT} : a/c : ON\n', AT),
        ('a/b -> {"t": 1, "u": 2}\na/c -> ON\n', None),
        ('Connected\nTopic: a/b, QoS: 0, Payload: {"t": 1, "u": 2}\ntopic=a/c message=ON\n', None),
        (
            "info  2026-03-02 09:14:00: Starting\n"
            """info  2026-03-02 09:15:00: publish: topic 'a/b', payload '{"t": 1, "u": 2}'\n"""
            "[2026-03-02 09:15:00] info: \tmqtt: publish: topic 'a/c', payload 'ON'\n",
            AT,
        ),
    ],
)
def test_other_programs_logs_are_read(tmp_path, content, at):
    (path := tmp_path / "saved").write_text(content)
    assert is_recording(path)
    found = [(message.topic, message.payload, message.at) for message in read_recording(path)]
    assert found == [("a/b", b'{"t": 1, "u": 2}', at), ("a/c", b"ON", at)]


def read(tmp_path, content):
    (path := tmp_path / "saved").write_text(content)
    assert is_recording(path)
    return [str(it) if isinstance(it, TrackerError) else (it.topic, it.at) for it in read_recording(path)]


def test_json_is_found_after_whatever_a_script_prints(tmp_path):
    stamped, named, cut = read(
        tmp_path, 'Ready\n2026-03-02 09:15:00 :: {"t": 1}\n[1s / 9s] got a/b: {"t": 1} ok\n[2s] a/b {"t": \n'
    )
    assert (stamped, named) == (("device", AT), ("a/b", None)) and ":4: the JSON is cut short" in cut


def test_a_list_that_is_cut_keeps_its_whole_messages(tmp_path):
    first, error = read(tmp_path, json.dumps([{"topic": "a/b", "message": {"t": 1, "u": 2}}] * 2)[:-6])
    assert first == ("a/b", None) and "item 2: the list is cut short" in error


def test_a_message_that_is_commented_out_is_not_sent(tmp_path):
    line = lines(records()[:1])
    sent, error = read(tmp_path, f"{line}# {line}")
    assert sent == (SENT[0][0], None) and ":2: not a line of JSON" in error


@pytest.mark.parametrize("prefix", ["", "Device: d | Data: "])
def test_lorawan_events_get_their_servers_topics(tmp_path, prefix):
    ids = {"end_device_ids": {"device_id": "d", "application_ids": {"application_id": "farm"}}}
    events = [
        {**ids, "received_at": AT, "uplink_message": {"network_ids": {"tenant_id": "ttn"}}},
        {"result": {**ids, "join_accept": {}}},
        {"deviceInfo": {"applicationId": "7f", "devEui": "0a"}, "time": AT, "object": {}},
        {"applicationID": "1", "devEUI": "0b", "data": "", "_timestamp": AT * 1000},
    ]
    assert read(tmp_path, "".join(prefix + lines([event]) for event in events)) == [
        ("v3/farm@ttn/devices/d/up", AT),
        ("v3/farm/devices/d/other", None),
        ("application/7f/device/0a/event/up", AT),
        ("application/1/device/0b/event/up", AT),
    ]


def test_rows_of_messages_may_be_newest_first_unquoted_retained_or_damaged(tmp_path):
    (path := tmp_path / "saved").write_text(
        f'ts,topic,payload,retain\n{AT + 2},a/b,{{"t": 1, "u": 2}},0\n{AT + 1},a/b\n{AT},a/c,ON,1\n'
    )
    first, error, last = read_recording(path)
    assert (first.at, first.retain, last.payload, last.retain) == (AT, True, b'{"t": 1, "u": 2}', False)
    assert ":3: expected 4 cells" in str(error)
