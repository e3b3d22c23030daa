import pytest
from pytest import approx

from tests.engine.rig import T, cause, make, odds, send


def test_reset_starts_from_the_given_belief_and_refuses_earlier_readings():
    engine = make()
    send(engine, {"ts": T, "held": "hi"})
    reset = {"command": "reset", "ts": T + 10, "beliefs": {"ill": {"probs": {"no": 0.25, "yes": 0.75}}}}
    events = send(engine, reset, kind="commands")
    assert odds(events) == approx(3) and events[0].payload["seq"] == 2
    assert cause(send(engine, {"ts": T + 9, "s": "hi"})) == "too_late"
    assert odds(send(engine, {"ts": T + 10, "s": "hi"})) == approx(12)


def test_an_unstamped_reading_counts_after_a_stamped_reset():
    engine = make()
    send(engine, {"command": "reset", "ts": T}, kind="commands")
    assert odds(send(engine, {"s": "hi"})) == approx(4)


def test_remove_forgets_the_entity():
    engine = make()
    send(engine, {"s": "hi"})
    assert send(engine, {"command": "remove"}, kind="commands")[0].payload is None
    assert odds(send(engine, {"s": "hi"})) == approx(4)


@pytest.mark.parametrize(
    ("payload", "retain"),
    [
        ({"command": "reset"}, True),
        ({"command": "rest"}, False),
        ([], False),
        ({"command": "reset", "belief": {}}, False),
        ({"command": "reset", "beliefs": {"ill": {"probs": {"yes": 0.5}}}}, False),
    ],
)
def test_a_bad_or_retained_command_changes_nothing(payload, retain):
    engine = make()
    send(engine, {"s": "hi"})
    before = engine.runtimes["m"].dump("e")
    assert cause(send(engine, payload, kind="commands", retain=retain)) == "bad_command"
    assert engine.runtimes["m"].dump("e") == before


def test_a_fact_neither_expires_nor_yields_to_readings_until_it_is_withdrawn():
    engine = make()
    assert odds(send(engine, {"command": "facts", "facts": {"held": "hi"}}, kind="commands")) == approx(4)
    assert odds(send(engine, {"ts": T, "held": "lo"})) == approx(4)
    assert odds(send(engine, {"ts": T + 10**6, "s": "hi"})) == approx(16)
    assert odds(send(engine, {"ts": T + 10**6 - 1, "held": "lo"})) == approx(16)
    assert odds(send(engine, {"command": "facts", "facts": {"held": None}}, kind="commands")) == approx(1)


@pytest.mark.parametrize("facts", [{"s": "hi"}, {"hold": "hi"}, {"held": "purple"}, {}])
def test_a_bad_fact_is_refused(facts):
    engine = make()
    assert cause(send(engine, {"command": "facts", "facts": facts}, kind="commands")) == "bad_command"
    assert not any(runtime.entities for runtime in engine.runtimes.values())
