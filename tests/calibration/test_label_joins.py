from pytest import approx

from tests.engine.rig import HMM, T, cause, make, send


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
    restored.fleets["m"].ledger.load(engine.fleets["m"].ledger.dump())
    assert scores(restored) == (1, 0, approx(0.04))
