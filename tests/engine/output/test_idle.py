import math

from pytest import approx

from tests.engine.rig import HMM, RATE, T, cause, chance, make, on, send


def test_refreshes_follow_the_prediction_and_leave_the_state_alone():
    engine, untimed = make(**HMM), make(**HMM)
    send(engine, {"ts": T, "s": "hi"}, T)
    send(untimed, {"ts": T, "s": "hi"})
    events = list(engine.wait_until(T + 180))
    assert [event.payload["predicted_for"] - T for event in events] == [60, 120, 180]
    assert chance(events) == approx(0.5 + 0.3 * math.exp(-2 * RATE * 180))
    reading = {"ts": T + 10, "s": "lo"}
    assert chance(send(engine, reading, T + 181)) == chance(send(untimed, reading))


def test_a_settled_belief_is_not_republished():
    engine = make(**HMM, stale_after=None)
    send(engine, {"s": "hi"}, T)
    assert list(engine.wait_until(T + 86_400))
    assert list(engine.wait_until(T + 10 * 86_400)) == []


def test_an_idle_entity_gives_one_stale_notice_until_readings_return():
    engine = make(stale_after=100)
    send(engine, {"s": "hi"}, T)
    send(engine, {"held": "hi"}, T + 90, retain=True)
    assert engine.tick(T + 99) == []
    events = engine.tick(T + 100)
    assert events[0].payload["status"] == "stale" and on("alarm", events)[0]["active"]
    assert engine.tick(T + 1000) == []
    events = send(engine, {"s": "hi"}, T + 1001)
    assert on("alarm", events)[0]["active"] is False and on("posterior", events)[0]["status"] == "ok"


def test_eviction_clears_the_retained_posterior_and_frees_a_place():
    engine = make(forget_after=100, max_entities=1)
    send(engine, {"s": "hi"}, T)
    assert cause(send(engine, {"s": "hi"}, T, entity="f")) == "limit"
    (event,) = engine.tick(T + 100)
    assert (event.topic, event.encode(), event.retain) == ("beliefs/m/e/posterior", b"", True)
    assert chance(send(engine, {"s": "hi"}, T + 101, entity="f")) == approx(0.8)
