import pytest

from tests.engine.rig import HMM, T, chance, make, odds, on, send
from tracker.engine import Engine
from tracker.engine.observers import Observers
from tracker.engine.replay import replay

SLOW = {"min_interval": 10}


def seqs(events):
    return [posterior["seq"] for posterior in on("posterior", events)]


def test_a_burst_goes_out_at_the_rate_and_its_last_belief_by_timer():
    engine, free, events = make(publishing=SLOW, **HMM), make(**HMM), []
    for i in range(25):
        reading = {"ts": T + i, "x": i % 3 - 0.5}
        events += send(engine, reading, T + i)
        last = chance(send(free, reading, T + i))
    assert engine.tick(T + 29.9) == []
    events += engine.tick(T + 30)
    assert seqs(events) == [1, 2, 3, 4] and chance(events) == last


@pytest.mark.parametrize("publish", [SLOW, {}])
def test_a_held_belief_goes_out_after_a_restart(publish):
    engine, restored = make(publishing=SLOW), make(publishing=publish)
    send(engine, {"s": "hi"}, T)
    assert send(engine, {"s": "hi"}, T + 1) == []
    restored.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    events = restored.tick(T + 10)
    assert seqs(events) == [2] and odds(events) == pytest.approx(16)


def test_a_replay_ends_with_the_last_belief(tmp_path):
    path = tmp_path / "readings.csv"
    path.write_text("ts,s\n" + "".join(f"{T + i},hi\n" for i in range(13)))
    posteriors = on("posterior", replay(make(publishing=SLOW), path))
    assert [(p["seq"], p["ts"] - T) for p in posteriors] == [(1, 0), (2, 10), (3, 12)]


def test_on_change_drops_repeats_and_delays_what_is_too_small_to_notice():
    engine = make(publishing={"on_change": True})
    events = [event for i in range(5) for event in send(engine, {"held": "hi"}, T + i)]
    assert seqs(events) == [1] and list(engine.flush()) == []
    assert seqs(send(engine, {"held": "lo"}, T + 5)) == [2]
    assert send(engine, {"x": 0.501}, T + 6) == []
    assert seqs(engine.wait_until(T + 1000)) == [3]


def test_alarms_see_every_update_and_go_out_at_once_as_does_a_new_status():
    engine = make(publishing=SLOW, alarms={"a": {"of": "ill.yes", "raise": 0.9, "clear": 0.85}})
    send(engine, {"s": "hi"}, T)
    events = send(engine, {"s": "hi"}, T + 1)
    assert seqs(events) == [on("alarm", events)[0]["seq"]] == [2]
    assert send(engine, {"sure": "hi"}, T + 2) == []
    for seq, reading in enumerate([{"sure": "lo"}, {"s": "hi"}], 3):
        assert seqs(send(engine, reading, T + seq)) == [seq]
    assert engine.tick(T + 100) == []


def test_observers_see_every_update_and_labels_score_what_was_said():
    seen = []
    observers = Observers(update=lambda posterior: seen.append(posterior["ts"] - T))
    engine = Engine(make(publishing=SLOW).config, observers=observers)
    for i in range(3):
        send(engine, {"ts": T + i, "s": "hi"}, T + i)
    engine.tick(T + 10)
    engine.label("m", "e", [{"ts": T + 1, "ill": "yes"}, {"ts": T + 2, "ill": "yes"}])
    assert seen == [0, 1, 2]
    scores = engine.calibration_events()[0].payload["variables"]["ill"]
    assert scores["brier"] == pytest.approx(((1 / 5) ** 2 + (1 / 65) ** 2) / 2)
