from pytest import approx

from tests.engine.rig import HMM, T, cause, make, on, send
from tracker.engine import Engine
from tracker.engine.observers import Observers


def label(engine, ts, truth):
    return send(engine, {"ts": ts, "ill": truth}, kind="labels")


def scores(engine):
    report = engine.calibration_events()[0].payload["variables"]["ill"]
    return report["count"], report["unmatched"], report["brier"]


def test_without_labels_scores_are_unknown():
    assert scores(make()) == (0, 0, None)


def test_a_late_label_scores_what_was_said_then_once_and_can_be_corrected():
    engine = make()
    send(engine, {"ts": T, "s": "hi"})
    send(engine, {"ts": T + 4 * 86_400, "s": "hi"})
    send(engine, {"ts": T - 1, "s": "hi"})
    label(engine, T, "yes")
    assert label(engine, T, "yes") == []
    assert scores(engine) == (1, 0, approx(0.04))
    label(engine, T, "no")
    assert scores(engine) == (1, 0, approx(0.64))


def test_an_early_label_waits_for_its_reading():
    engine = make()
    label(engine, T, "yes")
    assert scores(engine) == (0, 1, None)
    send(engine, {"ts": T, "s": "hi"})
    assert scores(engine) == (1, 0, approx(0.04))


def test_a_burst_of_readings_gains_no_weight():
    engine = make()
    send(engine, {"ts": T, "s": "hi"})
    label(engine, T, "yes")
    for i in range(1, 100):
        send(engine, {"ts": T + i, "x": 0.5})
    label(engine, T + 100, "no")
    assert scores(engine) == (2, 0, approx(0.34))


def test_a_label_long_after_the_last_posterior_is_unmatched():
    engine = make(**HMM)
    send(engine, {"ts": T, "s": "hi"})
    label(engine, T + 3600, "yes")
    assert scores(engine) == (0, 1, None)


def test_bad_labels_are_refused():
    engine = make()
    send(engine, {"ts": T, "s": "hi"})
    assert cause(label(engine, T - 8 * 86_400, "yes")) == "too_late"
    assert cause(label(engine, T, "maybe")) == "bad_value"
    assert cause(send(engine, {"il": "yes"}, kind="labels")) == "bad_shape"
    assert scores(engine) == (0, 0, None)


def test_scores_survive_dump_and_load():
    engine, restored = make(), make()
    send(engine, {"ts": T, "s": "hi"})
    label(engine, T, "yes")
    restored.runtimes["m"].scorer.load(engine.runtimes["m"].scorer.dump())
    assert scores(restored) == (1, 0, approx(0.04))


def test_an_interval_weighs_time_and_not_readings_and_overlaps_count_once():
    engine = make()
    send(engine, {"ts": T, "s": "hi"})
    for i in range(1, 100):
        send(engine, {"ts": T + 500 + i / 10, "x": 0.5})
    send(engine, {"ts": T, "until": T + 600, "ill": "yes"}, kind="labels")
    assert scores(engine) == (10, 0, approx(0.04))
    send(engine, {"ts": T + 290, "until": T + 600, "ill": "no"}, kind="labels")
    assert scores(engine) == (10, 0, approx(0.34))


def test_bad_intervals_are_refused():
    engine = make()
    for until, expected in [(T - 1, "bad_time"), (T + 1e8, "limit"), ("soon", "bad_value")]:
        assert cause(send(engine, {"ts": T, "until": until, "ill": "no"}, kind="labels")) == expected
    assert cause(send(engine, {"ts": T, "until": T + 3600, "ill": "no"}, T, kind="labels")) == "future"
    assert scores(engine) == (0, 0, None)


def test_observers_hear_of_pairs_added_and_taken_out():
    heard = []
    observers = Observers(pair=lambda _, *pair: heard.append((*pair[:3], *pair[4:])))
    engine = Engine(make().config, observers=observers)
    send(engine, {"ts": T, "s": "hi"})
    label(engine, T, "yes")
    label(engine, T, "no")
    assert heard == [("e", "ill", T, "yes", 1), ("e", "ill", T, "yes", -1), ("e", "ill", T, "no", 1)]


def test_a_busy_stream_publishes_seldom_and_its_last_label_goes_out_even_after_a_restart():
    engine, restored, counts = make(), make(), []
    send(engine, {"ts": T - 2000, "s": "hi"}, T)
    for i in range(1200):
        events = send(engine, {"ts": T - i, "ill": "yes"}, T, kind="labels")
        counts += [event["variables"]["ill"]["count"] for event in on("calibration", events)]
    assert counts == [*range(1, 101), 1100]
    restored.runtimes["m"].aggregator.load(engine.runtimes["m"].scorer.dump())
    (last,) = on("calibration", engine.tick(T + 2))
    assert last["variables"]["ill"]["count"] == 1200
    assert on("calibration", restored.tick(T + 2)) == [last]
    assert not on("calibration", engine.tick(T + 60))
