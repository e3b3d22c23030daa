import asyncio
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jmespath.parser import ParsedResult
from paho.mqtt.client import topic_matches_sub

from tests.engine.rig import T, cause, odds, on
from tests.rig import eventually, message, payloads, publish, subscribed
from tracker.cli.preview import preview
from tracker.config.filters import cover
from tracker.engine import Engine, load_config
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.tasks import in_background, until

MODELS = """models:
  m: &model {family: bayes, variable: ill, states: [no, yes], inputs: {s: {categorical: {no: {lo: 0.8, hi: 0.2}, yes: {lo: 0.2, hi: 0.8}}}, x: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: 1, sd: 1}}}}}
  n: *model
routes:
"""  # noqa: E501
BASE = "topic: 'd/{entity}', model: m, read: {s: s}"


@pytest.fixture
def routed(tmp_path):
    def build(*routes):
        (tmp_path / "tracker.yaml").write_text(MODELS + "".join(f"  - {{{route}}}\n" for route in routes))
        return Engine(load_config(tmp_path))

    return build


def test_one_message_feeds_several_models_and_entities(routed):
    route = "topic: hub, each: probes, entity: '{$.site}/{no}', read: {s: {path: v, map: {1: hi, 0: lo}}}"
    engine = routed(f"{route}, model: m", f"{route}, model: n, when: {{v: {{above: 0}}}}")
    probes = [{"no": 1, "v": 1.0}, {"v": 1}, {"no": 2, "v": "0"}]
    events = engine.handle(message("hub", {"site": "a", "probes": probes}))
    assert {
        (p["model"], p["entity"]): round(p["beliefs"]["ill"]["probs"]["yes"], 6)
        for p in on("posterior", events)
    } == {("m", "a/1"): 0.8, ("m", "a/2"): 0.2, ("n", "a/1"): 0.8}
    assert engine.rejections == {"bad_value": 2}


@pytest.mark.parametrize(("otherwise", "expected"), [("LO", 0.25), (0, None), ("null", 1)])
def test_otherwise_replaces_what_a_map_does_not_list(routed, otherwise, expected):
    engine = routed(BASE.replace("s: s", f"s: {{path: s, map: {{a: hi}}, otherwise: {otherwise}}}"))
    assert odds(engine.handle(message("d/e", {"s": "A"}))) == pytest.approx(4)
    events = engine.handle(message("d/e", {"s": "hi"}))
    if expected:
        assert odds(events) == pytest.approx(4 * expected) and not engine.rejections
    else:
        assert cause(events) == "bad_value"


def test_two_devices_feed_one_entity_and_their_ids_do_not_clash(routed):
    engine = routed(*[f"topic: {t}, model: m, entity: e, id: '{{n}}', read: {{s: s}}" for t in "ab"])
    engine.handle(message("a", {"n": 1, "s": "hi"}, at=T))
    assert odds(engine.handle(message("b", {"n": 1, "s": "hi"}, at=T + 1))) == pytest.approx(16)
    assert odds(engine.handle(message("b", {"n": 1, "s": "lo"}, at=T + 2))) == pytest.approx(1)


def test_a_label_is_scored(routed):
    engine = routed(BASE, "topic: 'truth/{entity}', model: m, label: {ill: $}")
    engine.handle(message("d/e", {"s": "hi"}, at=T))
    engine.handle(message("truth/e", b"ON", at=T + 1))
    assert engine.runtimes["m"].counts["labels"] == 1


def test_a_device_goes_through_its_binding(routed):
    engine = routed("topic: 'bed/{device}', model: m, read: {s: $}")
    assert preview(engine.config, "bed/7", b"hi")[1]
    assert cause(engine.handle(message("bed/7", b"hi", at=T))) == "unbound"
    engine.command("m", "p42", {"command": "bind", "device": "7"}, T + 1)
    assert on("posterior", engine.handle(message("bed/7", b"hi", at=T + 2)))[0]["entity"] == "p42"


AUTUMN = 1_792_888_200  # 2026-10-25T00:30Z, the first of that night's two 02:30s in Berlin.


@pytest.mark.parametrize(
    ("settings", "raw", "at", "expected"),
    [
        ("zone: Europe/Berlin", "2026-10-25T02:30:00", AUTUMN + 5, AUTUMN),
        ("zone: Europe/Berlin", "2026-10-25T02:30:00", AUTUMN + 3605, AUTUMN + 3600),
        ("zone: Asia/Tokyo, format: '%d.%m.%Y %H:%M'", "02.03.2026 18:15", T + 5, T),
        ("format: nanoseconds", int(T) * 10**9, T + 5, T),
        ("unsynced: arrival", {"sec": 0, "nanosec": 0}, T, T),
        ("unsynced: keep", {"sec": 12, "nanosec": 5e8}, T, 12.5),
        ("unsynced: refuse", 12, T, "has not been set"),
        ("format: auto", "2026-03-02T10:15:00", T, "set time.zone"),
    ],
)
def test_times_are_read_as_devices_write_them(routed, settings, raw, at, expected):
    engine = routed(f"{BASE}, time: {{path: t, {settings}}}")
    (event,) = engine.handle(message("d/e", {"s": "hi", "t": raw}, at=at))
    assert (
        expected in event.payload["reason"] if isinstance(expected, str) else event.payload["ts"] == expected
    )


def test_a_route_never_reads_the_trackers_own_topics(routed):
    engine = routed("topic: '{entity...}', model: m, read: {s: $}")
    assert engine.subscriptions == ["#"]
    events = engine.handle(message("a", b"hi")) + engine.handle(message("a", b"what"))
    assert len(events) == 2
    for topic in [*(event.topic for event in events), "beliefs/status", "homeassistant/device/x/config"]:
        assert engine.handle(message(topic, b"hi")) == []
    assert odds(engine.handle(message("sensors/m/b", {"s": "hi"}))) == pytest.approx(4)


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ("topic: 'd/{entity}', model: mm, read: {s: s}", "model: unknown model 'mm'"),
        ("topic: 'd/{entity}', model: m, read: {ss: s}", "read.ss: unknown input"),
        ("topic: 'd/{entity}', model: m, label: {il: s}", "did you mean 'ill'"),
        ("topic: 'd/{entity}', model: m, read: {s: 'a[?'}", "JMESPath"),
        ("topic: 'd/{entity}', model: m, read: {s: 'headin(a)'}", "did you mean 'heading'"),
        ("topic: 'd/{entity}', model: m, read: {s: $room}", "needs {room}"),
        ("topic: 'd/x{entity}', model: m, read: {s: s}", "is no level"),
        ("topic: d, model: m, read: {s: s}", "'entity' and 'device'"),
        ("topic: 'beliefs/m/{entity}/posterior', model: n, read: {s: s}", "itself publishes"),
        ("topic: 'sensors/m/{entity}', model: m, read: {s: s}", "already reads"),
        (f"{BASE}, id: seq", 'write "{seq}"'),
        (f"{BASE}, availability: status", "needs {entity} too"),
        (f"{BASE}, time: {{path: t, zone: Berlin}}", "unknown time zone"),
        (f"{BASE}, time: {{path: t, format: '%H:%M'}}", "needs the year"),
        (f"{BASE}, when: {{a: {{abov: 1}}}}", "did you mean 'above'"),
        (f"{BASE}, when: {{'a[?': 1}}", "JMESPath"),
    ],
)
def test_a_faulty_route_is_named_with_its_line(routed, route, words):
    with pytest.raises(TrackerError, match=r"tracker\.yaml:6: routes\.1") as error:
        routed(BASE, route)
    assert words in str(error.value)


TOPICS = ["/".join(levels) for n in range(1, 5) for levels in product("abc", repeat=n)] + ["$SYS/a"]
FILTERS = st.builds(
    lambda levels, last: "/".join([*levels, last]),
    st.lists(st.sampled_from("ab+"), max_size=2),
    st.sampled_from("ab+#"),
) | st.just("$SYS/#")


@given(st.lists(FILTERS, max_size=5))
def test_subscriptions_match_every_wanted_topic_exactly_once(filters):
    covering = cover(filters)
    for topic in TOPICS:
        wanted = any(topic_matches_sub(each, topic) for each in filters)
        assert wanted <= sum(topic_matches_sub(each, topic) for each in covering) <= 1


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_overlapping_routes_count_a_message_once_on_a_real_broker(routed, mosquitto, tmp_path, version):
    config = routed(
        "topic: 'd/{entity}/x', model: m, read: {s: $}",
        "topic: '+/{entity}/#', model: n, read: {s: $}",
    ).config
    broker, stop = replace(mosquitto.broker, version=version), asyncio.Event()
    service = Service(config, broker, tmp_path / "state")
    async with in_background(service.run(stop)) as task:
        await asyncio.wait_for(until(service.started, task), 60)
        async with subscribed(broker, "beliefs/+/+/posterior") as received:
            await publish(broker, *[message("d/e/x", b"hi")] * 3, message("d/last/x", b"hi"))
            await eventually(lambda: sum("/last/" in item.topic for item in received) >= 2)
        stop.set()
        await task
    for model in "mn":
        ours = [p for p in payloads(received) if (p["model"], p["entity"]) == (model, "e")]
        assert [p["beliefs"]["ill"]["probs"]["yes"] for p in ours] == pytest.approx([4 / 5, 16 / 17, 64 / 65])
    assert not service.runner.engine.rejections
    assert service.runner.engine.runtimes["n"].entities.keys() == {"e", "last"}


ZIGBEE = "topic: 'z2m/{entity...}', format: zigbee2mqtt, model: m"


def test_each_zigbee_action_counts_and_its_plain_text_topic_is_ignored(routed):
    engine, events = routed(ZIGBEE + ", read: {s: action}"), []
    for i in range(3):
        events += engine.handle(message("z2m/button", {"action": "hi"}, at=T + 60 * i))
        events += engine.handle(message("z2m/button/action", b"hi", at=T + 60 * i))
    assert odds(events) == pytest.approx(64) and not engine.rejections
    assert list(engine.runtimes["m"].entities) == ["button"]
    for i in range(3, 30):
        engine.handle(message("z2m/button", {"action": "lo"}, at=T + 60 * i))
    assert not on("alarm", engine.tick(T + 3000))


@pytest.mark.parametrize(("varied", "frozen"), [(30, 10), (0, 70)])
def test_a_frozen_zigbee_value_counts_once_and_is_noticed(routed, varied, frozen):
    engine, events = routed(ZIGBEE + ", read: {x: temperature}"), []
    for i, value in enumerate([*(0.5 + (-1) ** i / 10 for i in range(varied)), *[0.5] * frozen]):
        events += engine.handle(message("z2m/probe", {"temperature": value}, at=T + 60 * i))
    assert odds(events) == pytest.approx(1)
    assert on("posterior", events)[-1]["health"]["suspect"]["x"].startswith("stuck")


def test_a_value_that_a_route_refuses_shows_on_its_entity_and_is_reported_once(routed):
    engine = routed("topic: '{entity}', model: m, read: {x: {path: $, max: 5}}")
    engine.handle(message("a", b"1", at=T))
    events = [event for i in range(1, 4) for event in engine.handle(message("a", b"85", at=T + i))]
    assert on("posterior", events)[-1]["status"] == "suspect" and engine.rejections == {"bad_value": 3}
    assert list(on("posterior", events)[0]["evidence"]["unusable"]) == ["x"]


def test_what_items_share_is_looked_up_once_and_may_not_be_long(routed, monkeypatch):
    searches, search = [], ParsedResult.search
    monkeypatch.setattr(ParsedResult, "search", lambda *a, **k: searches.append(1) or search(*a, **k))
    engine = routed("topic: hub, model: m, each: items, entity: e, read: {x: '$.max(xs)', s: $.s}")
    events = engine.handle(message("hub", {"xs": [0, 0.5], "s": "hi", "items": [{}] * 3}))
    assert odds(events) == pytest.approx(64) and len(searches) == 1
    long = {"xs": [0], "s": "a" * 20_000, "items": [{}] * 20_000}
    assert cause(engine.handle(message("hub", long))) == "limit"


def test_a_senml_base_that_every_record_would_read_may_not_be_long(routed):
    engine = routed("topic: hub, model: m, format: senml, entity: e, read: {x: x}")
    assert "512" in str(engine.handle(message("hub", [{"bt": "0" * 513}, {"n": "x", "v": 1}])))
