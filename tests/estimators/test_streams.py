"""What real streams do, tried on every family."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.rig import report_availability
from tests.estimators.test_conformance import EXAMPLES, T, each_example, last_belief, run, start
from tracker.engine import Message
from tracker.engine.ingest.commands import COMMANDS

MISSING = [None, math.nan, "nan", "None", "unavailable", "unknown", ""]


def send(engine, payload, at=None, kind="sensors", entity="e", retain=False):
    raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return engine.handle(Message(f"{kind}/m/{entity}", raw, at, retain))


def causes(events):
    return [event.payload["cause"] for event in events if event.topic == "beliefs/rejected"]


def inputs(engine, kind):
    return [name for name, source in engine.config.models["m"].inputs.items() if source.config.kind == kind]


@each_example
def test_a_held_state_repeated_while_other_fields_vary_counts_once(example):
    once, often = start(example), start(example)
    held = {name: value for name, value in example.reading(0).items() if name in inputs(once, "held")}
    if not held:
        pytest.skip("the model holds no state")
    send(once, {"ts": T, **held})
    for i in range(100):
        send(often, {"ts": T + i / 1000, **held, "battery": i})
    expected, actual = (last_belief(send(engine, {"ts": T + 1})) for engine in (once, often))
    for name, belief in expected.items():
        assert actual[name]["probs"] == pytest.approx(belief["probs"], abs=0.15 if example.random else 1e-9)


@each_example
def test_reconnections_and_overlapping_subscriptions_change_nothing(example):
    engine, reading = start(example), example.reading(0)
    send(engine, {"ts": T, **reading}, T)
    before = engine.runtimes["m"].dump("e")
    for i in range(1, 6):
        assert send(engine, {"ts": T, **reading}, T + i) == []
        assert send(engine, {"ts": T, **reading}, T + i, retain=True) == []
        assert send(engine, reading, T + i, retain=True) == []
    assert engine.runtimes["m"].dump("e") == before


@each_example
def test_offline_ends_every_finding_in_any_order_of_earlier_readings(example):
    beliefs = []
    for before, after in (([0, 1, 2, 3, 4], []), ([4, 1], [3, 0, 2])):
        engine, out = start(example), []
        run(engine, example, before)
        payload = {"online": False, "inputs": list(engine.config.models["m"].inputs), "device": False}
        out += report_availability(engine, payload, None)
        out += run(engine, example, after)
        findings = engine.runtimes["m"].entities["e"].timeline.estimate.findings
        assert not (findings and findings.in_force)
        assert [event.payload["status"] for event in out if "status" in event.payload][-1] == "stale"
        beliefs.append(last_belief(out))
    assert beliefs[0] == beliefs[1]


@each_example
@pytest.mark.slow
def test_a_missing_field_is_left_out_and_the_others_count(example):
    reading = {"ts": T, **example.reading(0)}
    for name in reading.keys() - {"ts"}:
        expected = send(start(example), {key: value for key, value in reading.items() if key != name})
        for missing in MISSING:
            assert send(start(example), reading | {name: missing}) == expected


@each_example
def test_a_number_may_come_as_text(example):
    reading = {"ts": T, **example.reading(1)}
    text = {key: str(value) if type(value) in (int, float) else value for key, value in reading.items()}
    assert last_belief(send(start(example), text)) == last_belief(send(start(example), reading))


@each_example
@pytest.mark.parametrize(("ts", "cause"), [(6.03e9, "future"), (86_400, "bad_time")])
def test_a_stamp_from_2161_or_1970_leaves_later_readings_alone(example, ts, cause):
    engine, clean = start(example), start(example)
    run(engine, example, range(3)), run(clean, example, range(3))
    assert causes(send(engine, {"ts": ts, **example.reading(3)}, T + 3)) == [cause]
    assert run(engine, example, range(3, 6)) == run(clean, example, range(3, 6))


@each_example
@pytest.mark.slow
def test_a_result_hours_late_and_then_amended_gives_the_sorted_belief(example):
    configured = example.model.get("inputs", {})
    name = next((name for name in example.reading(1) if name in configured), None)
    if name is None:
        pytest.skip("the example configures no input that is read directly")
    slow = configured | {name: configured[name] | {"lateness": "7h"}}
    example = example._replace(model=example.model | {"inputs": slow})
    vitals = [{"ts": T + 21_600 + i, **example.reading(i)} for i in range(100)]
    draft, amended = ({"ts": T, "id": "lab", name: example.reading(i)[name]} for i in (0, 4))
    late, ordered = start(example), start(example)
    events = [event for payload in (vitals, draft, amended) for event in send(late, payload)]
    assert last_belief(events) == last_belief(send(ordered, amended) + send(ordered, vitals))


@pytest.mark.slow
def test_200_000_ids_stop_at_the_cap_and_expire():
    example = EXAMPLES["bayes"]
    engine = start(example._replace(model=example.model | {"max_entities": 100, "forget_after": 60}))
    for i in range(200_000):
        engine.read("m", str(i), {"x": 0}, T)
    assert len(engine.runtimes["m"].entities) == 100 and engine.rejections == {"limit": 199_900}
    assert causes(engine.read("m", "new", {"x": 0}, T + 60)) == []
    assert list(engine.runtimes["m"].entities) == ["new"]


def payloads(model, example):
    """JSON whose keys and words are mostly those that the model and the commands look for."""
    states = [state for variable in model.variables.values() for state in variable.states]
    names = [*model.inputs, *model.variables]
    words = st.sampled_from([*names, *states, "e", "probs", "mean", "sd", "x", "y", "id", "range", "ranges"])
    numbers = st.floats() | st.integers() | st.sampled_from([0, 1, 0.5, T, T + 9, 1e308, 1e-320, 10**400])
    leaves = st.none() | st.booleans() | numbers | words | st.text(max_size=5)
    anything = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
        max_leaves=5,
    )

    def damaged(value):
        if isinstance(value, dict):
            return st.fixed_dictionaries({key: damaged(item) for key, item in value.items()})
        if isinstance(value, list):
            return st.tuples(*map(damaged, value[:2])) | leaves
        return st.just(value) | numbers | leaves

    fields = st.dictionaries(st.sampled_from([*names, "ts", "id", "until"]), numbers | anything, max_size=3)
    readings = fields | damaged(example.reading(1))
    beliefs = st.fixed_dictionaries({"mean": numbers, "sd": numbers}) | st.fixed_dictionaries(
        {"probs": st.dictionaries(words, numbers, max_size=2)}
    )
    arguments = {
        "beliefs": st.dictionaries(words, beliefs, max_size=1),
        "facts": readings,
        "readings": readings,
    }
    commands = st.one_of(
        st.fixed_dictionaries(
            {"command": st.just(name)},
            optional={
                field.alias or key: arguments.get(key, anything)
                for key, field in command.model_fields.items()
                if key != "command"
            },
        )
        for name, command in COMMANDS.items()
    )
    return st.one_of(
        st.tuples(st.sampled_from(["sensors", "labels", "commands"]), st.binary(max_size=20) | anything),
        st.tuples(st.sampled_from(["sensors", "labels"]), readings | st.lists(readings, max_size=3)),
        st.tuples(st.just("commands"), commands),
    )


@each_example
@pytest.mark.slow
def test_no_payload_gives_an_internal_error_or_loose_json(example, caplog):
    messages = st.lists(payloads(start(example).config.models["m"], example), min_size=3, max_size=8)

    @settings(max_examples=12, deadline=None, database=None)
    @given(messages=messages, timed=st.booleans())
    def check(messages, timed):
        caplog.clear()
        engine = start(example)
        events = run(engine, example, range(2))
        for i, (kind, payload) in enumerate(messages):
            events += send(engine, payload, T + 40 * i if timed else None, kind)
        assert "internal" not in causes(events)
        assert not [record for record in caplog.records if record.exc_info]
        for event in events + engine.calibration_events():
            json.dumps(event.payload, allow_nan=False)
            event.encode()

    check()
