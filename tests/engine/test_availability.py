import pytest

from tests.engine.partitioned import Cluster
from tests.engine.rig import HMM, INPUTS, T, chance, make, odds, on, report_availability, send
from tracker.engine import Config, Engine, Message
from tracker.engine.partition.dispatcher import split
from tracker.engine.partition.ownership import partition_of
from tracker.engine.state import bindings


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


SHARED = Config.model_validate(
    {
        "models": {"m": {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "inputs": INPUTS}},
        "routes": [
            {
                "topic": "d/{entity}",
                "model": "m",
                "read": {"held": "$"},
                "availability": {"topic": "d/{entity}/lwt", "shared": True},
            }
        ],
    }
)


def hearing(**words):
    engine = Engine(SHARED)
    for name, word in words.items():
        assert engine.handle(Message(f"d/{name}/lwt", word.encode(), T, True)) == []
    assert not engine.runtimes["m"].entities
    return engine


def restarted(engine):
    fresh = Engine(SHARED)
    fresh.runtimes["m"].load_shared(engine.runtimes["m"].dump_shared())
    return fresh


def moved(engine):
    split(engine, parts := Cluster(SHARED, 3).engines)
    return parts[partition_of("e", 3)]


@pytest.mark.parametrize("then", [lambda engine: engine, restarted, moved])
@pytest.mark.parametrize("topic", ["d/e", "sensors/m/e"])
def test_what_a_shared_topic_said_counts_from_the_first_reading(then, topic):
    engine = then(hearing(e="online", other="online"))
    engine.handle(Message(topic, b"hi" if topic == "d/e" else b'{"held": "hi"}', T + 1))
    assert stale(engine.wait_until(T + 86_400)) == []
    assert list(engine.runtimes["m"].entities) == ["e"]
    assert stale(engine.handle(Message("d/e/lwt", b"offline", T + 86_401))) == [("e", True)]


def test_a_device_that_a_shared_topic_called_offline_starts_only_with_a_live_reading():
    engine = restarted(hearing(e="offline"))
    assert engine.handle(Message("d/e", b"hi", T + 1, True)) == []
    assert not engine.runtimes["m"].entities
    events = engine.handle(Message("d/e", b"lo", T + 2))
    assert odds(events) == pytest.approx(0.25) and stale(events) == []


def test_only_the_latest_ids_of_a_shared_topic_are_remembered(monkeypatch):
    monkeypatch.setattr(bindings, "MAX_UNCLAIMED", 2)
    engine = hearing(a="online", b="online", c="online", **{"x" * 5000: "online"})
    for name in "abc":
        engine.handle(Message(f"d/{name}", b"hi", T + 1))
    assert stale(engine.wait_until(T + 86_400)) == [("a", True)]
    assert not engine.runtimes["m"].bindings.unclaimed
