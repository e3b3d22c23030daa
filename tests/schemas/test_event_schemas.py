"""Real events against the schemas, which are closed here so that a field that they lack fails."""

import json
from functools import cache

import pytest
from jsonschema import Draft202012Validator

from tests.engine.rig import HMM, INPUTS, T, make
from tests.estimators.test_conformance import EXAMPLES
from tracker.config.topics import INBOUND, Topics
from tracker.engine import Config, Engine
from tracker.estimators import FAMILIES
from tracker.schemas import SCHEMAS, json_schema

EVENTS = [name for name in SCHEMAS if name != "config"]


def closed(node):
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    shut = {"additionalProperties": False} if "required" in node else {}
    return shut | {key: closed(value) for key, value in node.items()}


@cache
def validator(name):
    return Draft202012Validator(closed(json_schema(name)))


def checked(events):
    """Each kind's payloads, as they are published."""
    found = {}
    for event in events:
        kind, payload = event.topic.rpartition("/")[2], json.loads(event.encode())
        validator(kind).validate(payload)
        found.setdefault(kind, []).append(payload)
    return found


def test_every_outgoing_json_topic_has_a_schema_and_every_family_an_example():
    assert set(EVENTS) == set(Topics.model_fields) - {*INBOUND, "status"}
    assert {example.model["family"] for example in EXAMPLES.values()} == set(FAMILIES)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_the_events_of_every_family_fit(example):
    model = Config.model_validate({"models": {"m": example.model}}).models["m"]
    settings = example.model | ({"forecast": 2} if model.temporal and not model.no_forecast else {})
    engine = Engine(Config.model_validate({"models": {"m": settings}}))
    events = engine.calibration_events()
    for i in range(6):
        events += engine.read("m", "e", {"ts": T + i, **example.reading(i)}, T + i)
    truth = {name: each.states[0] if each.states else 0.5 for name, each in model.variables.items()}
    events += engine.label("m", "e", {"ts": T + 5, **truth}, T + 6)
    events += engine.command("m", "e", {"command": "query", "explain": True}, T + 6)
    found = checked([*events, *engine.tick(T + 100_000)])
    assert found.keys() == {"posterior", "calibration", "reply", "alarm"}
    assert "explanation" in found["reply"][0]


@pytest.fixture(scope="module")
def eventful():
    """One entity to which everything happens."""
    engine = make(
        **HMM,
        inputs={name: INPUTS[name] for name in ("s", "sure", "x")},
        forecast=60,
        events={"soon": {"variable": "ill", "is": "yes", "in": 60}},
        alarms={"ill": {"of": "ill.yes", "raise": 0.7}},
        decision={"actions": {"treat": 1, "wait": {"ill": {"no": 2, "yes": 0}}}},
        explain=True,
        next=True,
    )
    events = engine.read("m", "e", {"ts": T, "s": "hi"}, T)
    events += engine.command("m", "e", {"command": "snooze", "rule": "ill", "for": 60}, T)
    events += engine.read("m", "e", [{"ts": T + 1, "sure": "hi"}, {"ts": T + 1, "sure": "lo"}], T + 1)
    events += engine.read("m", "e", [{"ts": T + 2 + i, "x": i % 7 / 9} for i in range(40)], T + 50)
    events += engine.read("m", "e", [{"ts": T + 50 + i, "x": 0.3} for i in range(90)], T + 140)
    events += engine.read("m", "e", {"s": "sideways"}, T + 140)
    events += engine.read("m", "e", {"ts": "noon"}, T + 140)
    events += engine.read("m", "unset", {"ts": 5, "s": "hi"}) + engine.read(
        "m", "unset", {"ts": T, "s": "hi"}
    )
    engine.runtimes["m"].failed("unset", KeyError("misspelt"), None)
    events += engine.runtimes["m"].lane.take()
    for query in ({"id": 7, "without": ["x"], "next": True}, {"id": "q", "readings": {"y": 1}}):
        events += engine.command("m", "e", {"command": "query", **query}, T + 140)
    events += engine.command("m", "ann", {"command": "bind", "device": "e", "ts": T + 100}, T + 141)
    return checked([*events, *engine.tick(T + 300), *engine.tick(T + 4000)])


def test_every_notice_and_optional_field_fits(eventful):
    kinds = {choice["properties"]["kind"]["const"] for choice in json_schema("alarm")["anyOf"]}
    assert {notice["kind"] for notice in eventful["alarm"]} == kinds
    fields = {field for posterior in eventful["posterior"] for field in posterior}
    assert fields >= {"events", "decision", "alarms", "snoozed", "explanation", "next", "predicted_for"}
    assert ["warning" in reply for reply in eventful["reply"]] == [True, False]
    assert [event["cause"] for event in eventful["rejected"]] == ["bad_value", "bad_time", "bad_command"]


@pytest.mark.parametrize(("name", "truth"), [("hmm", {"ill": "yes"}), ("kalman", {"x": 4})])
def test_drift_and_corrected_beliefs_fit(name, truth):
    example = EXAMPLES[name]
    model = example.model | {"calibration": {"recalibrate": True}}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    events = []
    for i in range(600):
        events += engine.read("m", str(i), {"ts": T, "x": -0.5})
        events += engine.label("m", str(i), {"ts": T, **truth})
    drift = [event for event in events if event.topic.endswith("drift")]
    found = checked([*drift, *events[-3:], *engine.calibration_events()])
    assert found["drift"][0]["active"]
    assert all("raw" in belief for belief in found["posterior"][-1]["beliefs"].values())


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("posterior", {"seq": "7"}),
        ("posterior", {"ts": "2026-03-02T09:15:00Z"}),
        ("posterior", {"status": "fine"}),
        ("posterior", {"beliefs": {"ill": {"probs": {"no": 20, "yes": 80}}}}),
        ("posterior", {"beliefs": {"ill": 0.8}}),
        ("posterior", {"beliefs": {"level": {"mean": 1, "sd": 2}}}),
        ("alarm", {"severity": "high"}),
        ("alarm", {"kind": "binding"}),
        ("reply", {"what_if": {}}),
        ("rejected", {"cause": "unknown"}),
    ],
)
def test_a_malformed_event_fails_the_published_schema(eventful, kind, change):
    published = Draft202012Validator(json_schema(kind))
    assert published.is_valid(eventful[kind][0] | {"added_later": 1})
    assert not published.is_valid(eventful[kind][0] | change)


@pytest.mark.parametrize("kind", EVENTS)
def test_one_kind_of_event_does_not_pass_for_another(eventful, kind):
    published = Draft202012Validator(json_schema(kind))
    assert not any(published.is_valid(events[0]) for other, events in eventful.items() if other != kind)
