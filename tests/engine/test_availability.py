import pytest

from tests.engine.rig import HMM, T, chance, make, odds, on, report_availability, send


def say(engine, online, at, inputs=("held",), name="e", device=False, retained=False):
    out = engine.tick(at)
    payload = {"online": online, "inputs": list(inputs), "device": device}
    return out + report_availability(engine, payload, at, name, retained)


def stale(events):
    return [
        (notice["entity"], notice["active"]) for notice in on("alarm", events) if notice["kind"] == "stale"
    ]


@pytest.mark.parametrize("retained", [False, True])
def test_offline_ends_the_devices_findings_and_is_stale_at_once(retained):
    engine = make()
    assert odds(send(engine, {"ts": T, "held": "hi", "brief": "hi"}, T)) == pytest.approx(16)
    events = say(engine, False, T + 10, retained=retained)
    assert odds(events) == pytest.approx(4)
    assert on("posterior", events)[0]["status"] == "stale" and stale(events) == [("e", True)]
    assert say(engine, False, T + 11) == say(engine, True, T + 12) == []
    events = send(engine, {"ts": T + 20, "held": "hi"}, T + 20)
    assert odds(events) == pytest.approx(16) and stale(events) == [("e", False)]


def test_offline_acts_as_an_expiry_would_and_survives_a_restart_and_a_rewind():
    engine, restored, oracle = make(**HMM), make(**HMM), make(**HMM)
    send(engine, {"ts": T, "held": "hi"}, T + 3600)  # The device's clock is an hour slow.
    say(engine, False, T + 3700)
    restored.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    late = send(restored, {"ts": T + 50, "held": "hi", "s": "lo"}, T + 3701)
    assert on("posterior", late)[-1]["status"] == "stale"
    send(oracle, [{"ts": T, "brief": "hi"}, {"ts": T + 50, "s": "lo"}])
    last = {"ts": T + 400, "s": "hi"}
    assert chance(send(restored, last)) == pytest.approx(chance(send(oracle, last)))


def test_an_unstamped_reading_just_after_offline_counts():
    engine = make()
    send(engine, {"held": "hi"}, T)
    say(engine, False, T)
    assert odds(send(engine, {"held": "lo"}, T)) == pytest.approx(0.25)


def test_a_sensor_that_reports_only_changes_holds_its_state_while_online():
    engine = make()
    assert say(engine, True, T, retained=True) == []
    send(engine, {"held": "hi"}, T)
    assert list(engine.wait_until(T + 86_400)) == []
    assert odds(send(engine, {}, T + 86_400)) == pytest.approx(4)


def test_a_retained_state_of_an_offline_device_seeds_nothing():
    engine = make()
    assert stale(say(engine, False, T, retained=True)) == [("e", True)]
    assert send(engine, {"held": "hi"}, T, retain=True) == []


def test_offline_leaves_facts_and_raised_alarms():
    engine = make(alarms={"a": {"of": "ill.yes", "raise": 0.9, "clear": 0.85}})
    engine.command("m", "e", {"command": "facts", "facts": {"brief": "hi"}}, T)
    assert on("posterior", send(engine, {"held": "hi"}, T))[-1]["alarms"]
    events = say(engine, False, T + 5, ["held", "brief"])
    assert odds(events) == pytest.approx(4) and on("posterior", events)[-1]["alarms"]
    query = {"command": "query", "explain": True, "without": ["s"]}
    assert on("reply", engine.command("m", "e", query, T + 6))[0]["explanation"]


def test_availability_moves_with_the_binding():
    engine = make()
    say(engine, True, T, name="bed", device=True, retained=True)
    for i, patient in enumerate(["ann", "bob"]):
        engine.command("m", patient, {"command": "bind", "device": "bed"}, T + 10 * i)
        send(engine, {"held": "hi"}, T + 10 * i + 1, entity="bed")
    assert stale(engine.wait_until(T + 86_400)) == [("ann", True)]
    assert stale(say(engine, False, T + 86_400, name="bed", device=True)) == [("bob", True)]
