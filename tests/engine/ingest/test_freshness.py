"""An input that reported regularly is missed, and one that never did is not."""

import math
from itertools import accumulate
from random import Random

import pytest

from tests.engine.rig import HMM, INPUTS, TABLE, T, cause, make, on, send
from tracker.engine import Config, Engine, load_config

NORMAL = {"gaussian": {"no": {"mean": 80, "sd": 12}, "yes": {"mean": 105, "sd": 15}}}
TEMP = {"gaussian": {"no": {"mean": 37, "sd": 0.5}, "yes": {"mean": 38.8, "sd": 0.8}}}


def ward(**inputs):
    return make(**HMM, inputs={"hr": NORMAL, "temp": TEMP, "lab": NORMAL} | inputs)


def vitals(minute):
    return {"ts": T + 60 * minute, "hr": 80 + minute % 7, "temp": 37 + minute % 3 / 10}


def play(engine, readings, timed=True):
    return [event for each in readings for event in send(engine, each, each["ts"] if timed else None)]


def suspects(events):
    return on("posterior", events)[-1].get("health", {}).get("suspect", {})


def notices(events, kind="suspect"):
    return [(each["source"], each["active"]) for each in on("alarm", events) if each["kind"] == kind]


FAULTS = {
    "absent": {},
    "null": {"temp": None},
    "refused": {"temp": "ERR"},
    "renamed": {"Temp": 37.1},
    "in another unit": {"temp": 98.6},
    "an error code": {"temp": -127},
}


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("instead", FAULTS.values(), ids=FAULTS)
def test_a_regular_input_that_gives_nothing_usable_is_named_until_it_returns(instead, timed):
    engine = ward()
    for outage in range(3):
        start = 50 * outage
        assert suspects(play(engine, map(vitals, range(start, start + 20)), timed)) == {}
        broken = [{"ts": T + 60 * i, "hr": 80 + i % 7, **instead} for i in range(start + 20, start + 50)]
        events = play(engine, broken[:10], timed)
        assert on("posterior", events)[-1]["status"] == "suspect" and list(suspects(events)) == ["temp"]
        assert notices(events + play(engine, broken[10:], timed)) == [("temp", True)]
    events = play(engine, [vitals(150)], timed)
    assert on("posterior", events)[-1]["status"] == "ok" and notices(events) == [("temp", False)]


def test_a_missing_input_is_noticed_by_the_usual_gap_long_before_stale_after():
    engine = ward()
    play(engine, map(vitals, range(20)))
    assert notices(list(engine.wait_until(T + 60 * 27))) == []
    assert notices(list(engine.wait_until(T + 60 * 29))) == [("hr", True), ("temp", True)]


def test_a_restart_keeps_what_was_learnt():
    engine, restored = ward(), ward()
    play(engine, map(vitals, range(20)))
    restored.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    assert list(restored.wait_until(T + 3600)) == list(engine.wait_until(T + 3600))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_an_irregular_input_raises_nothing_even_as_null(seed):
    random, labs, minute = Random(seed), set(), 0
    while len(labs) < 12:
        labs.add(minute := minute + math.ceil(random.expovariate(1 / 40)))
    readings = [vitals(i) | {"lab": 70 + i % 29 if i in labs else None} for i in range(minute + 600)]
    assert notices(play(ward(), readings)) == []


@pytest.mark.parametrize("lab", [NORMAL, NORMAL | {"every": "irregular"}])
def test_one_spoilt_lab_result_raises_nothing(lab):
    readings = [vitals(i) | ({"lab": "haemolysed"} if i == 5 else {}) for i in range(50)]
    assert notices(play(ward(lab=lab), readings)) == []


def test_a_sensor_that_reports_only_changes_may_rest():
    engine = ward(door={"categorical": TABLE, "kind": "held"})
    readings = [vitals(i) | ({"door": ("lo", "hi")[i % 2]} if i < 30 else {}) for i in range(200)]
    assert notices(play(engine, readings)) == []


def test_a_held_state_with_a_heartbeat_is_missed():
    engine = ward(door={"categorical": TABLE, "kind": "held"})
    readings = [vitals(i) | ({"door": ("lo", "hi")[i // 10 % 2]} if i < 31 else {}) for i in range(42)]
    assert notices(play(engine, readings)) == [("door", True)]


def test_every_overrides_what_is_learnt():
    engine = ward(temp=TEMP | {"every": "irregular"}, lab=NORMAL | {"every": "5min"})
    readings = [vitals(i) if i < 20 else {"ts": T + 60 * i, "hr": 80 + i % 7} for i in range(50)]
    assert list(suspects(play(engine, readings))) == ["lab"]
    assert engine.config.models["m"].version == ward().config.models["m"].version


def test_an_input_that_moves_no_belief_is_not_missed():
    engine = ward(temp=TEMP | {"weight": 0})
    readings = [vitals(i) if i < 20 else {"ts": T + 60 * i, "hr": 80 + i % 7} for i in range(50)]
    assert notices(play(engine, readings)) == []


@pytest.mark.parametrize("as_list", [True, False])
def test_a_gateway_that_sends_in_batches_is_not_missed_between_them(as_list):
    engine, events = ward(), []
    for batch in range(6):
        readings = [{"ts": T + 300 * batch + i, "hr": 80 + i % 7} for i in range(300)]
        at = T + 300 * (batch + 1)
        waited = list(engine.wait_until(at))
        events += waited if batch > 1 else []
        for payload in [readings] if as_list else readings:
            send(engine, payload, at)
    assert notices(events) == []
    assert notices(list(engine.wait_until(at + 600))) == [("hr", True)]


def test_an_input_that_always_lags_a_fast_one_is_fresh_and_never_refused():
    engine, events = ward(), []
    for i in range(1500):
        events += send(engine, {"ts": T + i / 50, "hr": 80 + i % 7}, T + i / 50)
        if i >= 50 and not i % 10:
            events += send(engine, {"ts": T + i / 50 - 1.001, "temp": 37 + i % 3 / 10}, T + i / 50)
    assert not on("rejected", events) and not on("alarm", events)


def test_a_message_with_no_usable_value_moves_time_but_is_no_sign_of_life():
    engine = make(**HMM, stale_after=100)
    send(engine, {"ts": T, "s": "hi"}, T)
    assert on("posterior", send(engine, {"ts": T + 90, "s": None}, T + 90))[-1]["ts"] == T + 90
    assert on("posterior", engine.tick(T + 100))[-1]["status"] == "stale"
    assert on("posterior", send(engine, {"ts": T + 110, "battery": 9}, T + 110))[-1]["status"] == "stale"


def test_empty_rows_of_a_table_make_it_stale():
    engine = make(stale_after=100)
    events = send(engine, {"ts": T, "s": "hi"}) + send(engine, {"ts": T + 99}) + send(engine, {"ts": T + 100})
    assert [each["status"] for each in on("posterior", events)] == ["ok", "ok", "stale"]


@pytest.mark.parametrize("payload", [{}, {"ts": T}, {"x": None}, {"X": 1}, {"x": "text"}, {"x": 1e15}])
def test_a_message_with_no_usable_value_creates_no_entity(payload):
    engine = make()
    assert not on("posterior", send(engine, payload, T)) and not engine.runtimes["m"].entities


def test_a_monitor_in_another_unit_is_refused_by_name():
    events = Engine(load_config("glucose")).read("glucose", "e", {"ts": T, "cgm": 6.1})
    assert cause(events) == "bad_value" and "another unit" in events[0].payload["reason"]


def test_a_held_finding_that_could_not_be_replaced_is_suspect_at_once():
    engine = make()
    send(engine, {"held": "hi"})
    assert list(suspects(send(engine, {"held": "away", "s": "hi"}))) == ["held"]
    assert suspects(send(engine, {"held": "lo"})) == {}


def test_a_chained_model_is_not_fed_predictions_and_shares_its_sources_doubts():
    vital = {"mean": 97, "sd": 2.5, "timescale": "20min"}
    source = {
        "family": "particle",
        "vitals": {"spo2": vital, "hr": vital | {"mean": 80}},
        "inputs": {"spo2": {"sd": 1}, "hr": {"sd": 1}},
    }
    taken = {"from": "v.spo2", "correlation_time": 60, "gaussian": {s: {"mean": 97, "sd": 3} for s in TABLE}}
    fed = {**HMM, "variable": "ill", "states": ["no", "yes"], "inputs": {"oxygen": taken, "x": INPUTS["x"]}}
    for spo2, word in ((None, "missing"), (96.5, "doubtful")):
        engine, events = Engine(Config.model_validate({"models": {"v": source, "m": fed}})), []
        for i in range(40):
            reading = {"ts": T + 60 * i, "hr": 80 + i % 3, "spo2": 95 + i % 5 * 0.7 if i < 20 else spo2}
            events += engine.read("v", "e", reading, T + 60 * i)
        last = [each for each in on("posterior", events) if each["model"] == "m"][-1]
        assert last["status"] == "suspect" and last["health"]["suspect"]["oxygen"].startswith(word)


def test_an_empty_message_feeds_no_chained_model():
    base = {"family": "bayes", "variable": "ill", "states": ["no", "yes"]}
    fed = base | {"inputs": {"p": INPUTS["x"] | {"from": "m.ill.yes", "kind": "sample"}}}
    engine = Engine(Config.model_validate({"models": {"m": base | {"inputs": INPUTS}, "next": fed}}))
    send(engine, {"ts": T, "s": "hi"})
    assert [each["model"] for each in on("posterior", send(engine, {"ts": T + 1, "s": None}))] == ["m"]


def test_a_late_reading_while_idle_does_not_make_a_missing_input_sound():
    engine = ward()
    play(engine, map(vitals, [*range(10), *range(11, 20)]))
    list(engine.wait_until(T + 60 * 29))
    assert suspects(send(engine, vitals(10), T + 60 * 29.5)).keys() == {"hr", "temp"}


def test_an_edit_of_the_config_applies_to_stored_entities():
    engine, edited = ward(), ward(temp=TEMP | {"weight": 0}, lab=NORMAL | {"every": "1min"})
    readings = [vitals(i) if i < 20 else {"ts": T + 60 * i, "hr": 80 + i % 7} for i in range(60)]
    assert list(suspects(play(engine, readings[:40]))) == ["temp"]
    edited.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    assert list(suspects(play(edited, readings[40:]))) == ["lab"]


def test_a_query_names_what_is_suspect_and_refuses_what_is_absurd():
    engine = ward()
    play(engine, [vitals(i) if i < 20 else {"ts": T + 60 * i, "hr": 80 + i % 7} for i in range(40)])
    (reply,) = on("reply", send(engine, {"command": "query"}, kind="commands"))
    assert list(reply["present"]["health"]["suspect"]) == ["temp"]
    (reply,) = on("reply", send(engine, {"command": "query", "readings": {"hr": 1e15}}, kind="commands"))
    assert "absurd" in reply["error"]


def test_a_frequent_input_with_no_steady_pace_is_missed_after_thrice_its_longest_gap():
    read = set(accumulate([15, 60, 30, 5, 60, 15] * 4))
    readings = [vitals(i) | ({"lab": 70 + i % 29} if i in read else {}) for i in range(max(read) + 185)]
    engine = ward()
    assert notices(play(engine, readings[:-15])) == []
    assert notices(play(engine, readings[-15:])) == [("lab", True)]
