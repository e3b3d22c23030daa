import math
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.engine.rig import HMM, INPUTS, T, cause, chance, make, odds, on, send
from tracker.base.packing import pack
from tracker.engine import Config, Engine


@pytest.mark.parametrize(("name", "expected"), [("s", 16), ("held", 4), ("event", 4)])
def test_an_inputs_kind_decides_what_counts(name, expected):
    engine = make()
    for i, value in enumerate(["hi", "hi", "lo", "hi"]):
        events = send(engine, {"ts": T + i, name: value})
        assert on("posterior", events)[0]["seq"] == i + 1
    assert odds(events) == approx(expected)


@pytest.mark.parametrize(("name", "expected"), [("held", 1 / 4), ("event", 1)])
def test_a_change_replaces_a_finding_but_adds_to_an_event(name, expected):
    assert odds(send(make(), [{"ts": T, name: "hi"}, {"ts": T + 1, name: "lo"}])) == approx(expected)


def test_a_held_finding_weighs_by_time_and_not_by_message_count():
    often = send(make(**HMM), [{"ts": T + i, "held": "hi"} for i in range(101)])
    once = send(make(**HMM), [{"ts": T, "held": "hi"}, {"ts": T + 100}])
    assert chance(often) == approx(chance(once)) and chance(once) > 0.8


def test_a_finding_expires_unless_repeated():
    engine = make()
    send(engine, [{"ts": T, "brief": "hi"}, {"ts": T + 90, "brief": "hi"}])
    assert odds(send(engine, {"ts": T + 189})) == approx(4)
    assert odds(send(engine, {"ts": T + 191})) == approx(1)


@pytest.mark.parametrize("key", [{"ts": T}, {"id": 7}, {"id": "a", "ts": T}])
def test_a_duplicate_publishes_nothing(key):
    engine = make()
    assert odds(send(engine, {**key, "s": "hi"}, T)) == approx(4)
    assert send(engine, {**key, "s": "hi"}, T + 1) == []


@pytest.mark.parametrize("at", [T, None])
def test_readings_with_neither_stamp_nor_id_are_distinct(at):
    engine = make()
    send(engine, [{"s": "hi"}] * 2, at)
    assert odds(send(engine, {"s": "hi"}, at)) == approx(64)


@pytest.mark.parametrize("shift", [-5, 0, 5])
def test_a_correction_replaces_the_reading_and_its_stamp(shift):
    engine, fixed = make(**HMM), {"id": 1, "ts": T + shift, "s": "lo"}
    other = {"ts": T + 2, "x": 2}
    send(engine, [{"id": 1, "ts": T, "s": "hi"}, other])
    assert chance(send(engine, fixed)) == chance(send(make(**HMM), [fixed, other]))


def test_a_lab_result_hours_late_and_then_amended_gives_the_sorted_belief():
    engine = make()
    vitals = [{"ts": T + i, "x": 0.5} for i in range(0, 21_600, 5)]
    send(engine, vitals)
    assert odds(send(engine, {"id": "a", "ts": T + 1, "lab": "hi"})) == approx(4)
    assert odds(send(engine, {"id": "a", "ts": T + 1, "lab": "lo"})) == approx(1 / 4)
    assert cause(send(engine, {"ts": T + 2, "s": "hi"})) == "too_late"


@pytest.mark.parametrize(("period", "oldest"), [(10, 67.5), (1, 39.5)], ids=["by count", "by time"])
def test_a_late_reading_may_follow_exactly_the_window(period, oldest):
    engine = make()
    send(engine, [{"ts": T + period * i, "x": i % 2} for i in range(100)])
    assert cause(send(engine, {"ts": T + period * (oldest - 1), "s": "hi"})) == "too_late"
    events = send(engine, {"ts": T + period * oldest, "s": "hi"})
    assert odds(events) == approx(4) and events[0].payload["ts"] == T + 99 * period


def test_a_fast_stream_keeps_a_minute_within_a_bound_on_bytes():
    sizes, late, prompt = [], [], partial(make, inputs={name: INPUTS[name] for name in "sx"})
    for engine in (prompt(), prompt({"window_bytes": 20_000}), prompt(window_time=0)):
        send(engine, [{"ts": T + i / 50, "x": i % 2} for i in range(10_000)])
        sizes.append(len(engine.runtimes["m"].dump("e")))
        events = [send(engine, {"ts": T + 200 - behind, "s": "hi"}) for behind in (1.01, 59.01)]
        late.append([not on("rejected", each) for each in events])
    assert late == [[True, True], [True, False], [False, False]]
    assert sizes[0] < 2**20 and sizes[1] < 30_000


def test_an_explanation_reaches_no_further_for_the_minute_that_is_kept():
    engine = make(**HMM, inputs={"x": INPUTS["x"]})
    send(engine, [{"ts": T + i / 50, "x": i % 2} for i in range(4000)])
    (reply,) = on("reply", send(engine, {"command": "query", "explain": True}, kind="commands"))
    assert "explanation" in reply


BAD = [
    (b"{", "not_json"),
    (b"\xff", "not_json"),
    (b"[" * 1000, "limit"),
    (b" " * 5001, "limit"),
    ([{}] * 4, "limit"),
    (3, "bad_shape"),
    ({"ts": "noon"}, "bad_time"),
    ({"ts": 5, "s": "hi"}, "bad_time"),
    ({"ts": "2161-01-01", "s": "hi"}, "future"),
]


@pytest.mark.parametrize(("payload", "expected"), BAD, ids=[name for _, name in BAD])
def test_a_bad_message_is_reported_on_its_entity_and_changes_no_belief(payload, expected):
    engine = make({"payload_bytes": 5000, "list_length": 3})
    send(engine, {"ts": T, "s": "hi"}, T)
    before = pack(engine.runtimes["m"].entities["e"].timeline)
    events = send(engine, payload, T + 1)
    assert cause(events) == expected
    assert [(notice["kind"], notice["cause"]) for notice in on("alarm", events)] == [("rejected", expected)]
    assert pack(engine.runtimes["m"].entities["e"].timeline) == before
    assert engine.rejections == {expected: 1}


@pytest.mark.parametrize(
    "payload",
    [
        {"s": "hi", "event": "maybe"},
        {"s": "hi", "x": 1e256},
        {"s": "hi", "x": 1e15},
        {"s": "hi", "id": []},
        [{"s": "hi"}, {"x": "text"}],
        [{"s": "hi"}, 3],
        [{"s": "hi"}, {"ts": "noon", "s": "hi"}],
    ],
)
def test_a_bad_field_or_item_costs_only_itself(payload):
    events = send(make(), payload, T)
    assert odds(events) == approx(4)
    assert [rejection["count"] for rejection in on("rejected", events)] == [1]


def test_a_correction_with_nothing_usable_withdraws_nothing():
    engine = make()
    send(engine, {"ts": T, "id": 1, "s": "hi"})
    assert cause(send(engine, {"ts": T, "id": 1, "s": "maybe"})) == "bad_value"
    assert odds(send(engine, {"ts": T + 1})) == approx(4)


def test_an_impossible_field_costs_only_itself():
    engine = make()
    send(engine, {"ts": T, "x": 0.5})
    events = send(engine, [{"ts": T + 1, "sure": "hi", "s": "hi"}, {"ts": T + 1, "sure": "lo"}])
    assert odds(events) == approx(4) and on("alarm", events)[-1]["inputs"] == ["sure"]


@pytest.mark.parametrize("missing", [None, math.nan, "nan", "None", "unavailable", "unknown", ""])
def test_a_missing_field_is_left_out_and_the_others_count(missing):
    assert odds(send(make(), {"x": missing, "s": "hi", "other": [1]})) == approx(4)


def test_impossible_evidence_keeps_the_belief_and_names_the_input():
    engine = make()
    send(engine, {"ts": T, "sure": "hi"})
    events = send(engine, {"ts": T + 1, "sure": "lo"})
    assert chance(events) == 1 and events[0].payload["status"] == "conflict"
    assert on("alarm", events)[0]["inputs"] == ["sure"]
    assert [event.payload["status"] for event in send(engine, {"ts": T + 2, "s": "hi"})] == ["ok"]


def test_a_retained_message_seeds_a_held_state_once_and_is_no_sample():
    engine = make()
    assert odds(send(engine, {"held": "hi", "s": "hi"}, T, retain=True)) == approx(4)
    for i in range(5):
        assert send(engine, {"held": "hi", "s": "hi"}, T + i, retain=True) == []


def test_appended_data_changes_no_earlier_posterior():
    readings = [{"ts": T + (i ^ 3), "x": math.sin(i)} for i in range(60)]
    short, long = make(**HMM), make(**HMM)
    issued = [send(short, reading)[0].encode() for reading in readings[:30]]
    events = [send(long, reading)[0] for reading in readings]
    assert [event.encode() for event in events[:30]] == issued


VERSIONS = st.tuples(
    st.integers(0, 25), st.integers(0, 30), st.sampled_from(["s", "brief", "event"]), st.booleans()
)


@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.lists(VERSIONS, min_size=1, max_size=8), min_size=1, max_size=15))
@pytest.mark.slow
def test_any_run_of_corrections_gives_the_belief_of_the_final_versions(messages):
    engine, final, events, stamps = make(**HMM), {}, [], {}
    for message in messages:
        readings = []
        for n, t, name, high in message:
            # Stamps that keep moving on under one id are a device's readings, and no corrections.
            t = min(t, stamps[n][-1]) if len(stamps.setdefault(n, [])) > 1 else t
            stamps[n].append(t)
            readings.append({"id": n, "ts": T + 20 * t, name: "hi" if high else "lo"})
        events += send(engine, readings)
        final |= {reading["id"]: reading for reading in readings}
    assert chance(events) == chance(send(make(**HMM), list(final.values())))


def test_a_control_moves_a_robot_until_it_expires_and_is_no_evidence(scenarios):
    model = {
        "family": "particle",
        "robot": {"landmarks": scenarios / "robots" / "landmarks.csv"},
        "inputs": {"v": {"expires": 2}, "omega": {}, "landmarks": {}},
    }
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    origin = {name: {"mean": 0, "sd": 0.001} for name in ("x", "y", "theta")}
    send(engine, {"command": "reset", "beliefs": origin}, kind="commands")
    (event,) = send(engine, [{"ts": T, "v": 0.5}, {"ts": T + 10}])
    assert event.payload["beliefs"]["x"]["mean"] == approx(1, abs=0.05)
    assert event.payload["evidence"]["log_likelihood"] == 0


def test_a_misspelt_input_is_pointed_out_once(caplog):
    engine = make()
    for payload in ({"ts": T}, {"x": None, "battery": 9}, {"Held": "hi"}, {"Held": "lo"}):
        send(engine, payload)
    (warning,) = caplog.messages
    assert "'Held'" in warning and "'held'" in warning
