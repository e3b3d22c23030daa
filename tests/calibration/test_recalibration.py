import math

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm
from sklearn.metrics import log_loss

from benchmarks.drift import errors
from benchmarks.recalibration import train, ward
from tests.calibration.test_forecast_scores import make as make_kalman
from tests.engine.rig import T, make, on, send
from tracker.calibration.recalibration import IntervalScaling, Scaling
from tracker.service.metrics import EngineCollector


@pytest.mark.slow
def test_correlated_late_labels_restore_the_base_rate():
    raw, issued, auroc_change, _ = ward(0, 0.6)
    assert raw < 0.7
    assert 0.8 < issued < 1.2
    assert auroc_change > -0.01


@pytest.mark.slow
def test_a_calibrated_model_is_not_made_worse():
    assert ward(0, 1)[3] < 1.003


@pytest.mark.parametrize(
    ("method", "slope", "offsets"),
    [("temperature", 0.2, [0, 0, 0]), ("base_rate", 1, [0, 1, -1]), ("logistic", 0.5, [0, 1, -1])],
)
def test_the_true_distortion_of_three_states_is_found(method, slope, offsets):
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(6400, 3)) / slope
    truths = np.argmax(slope * logs + offsets + rng.gumbel(size=logs.shape), axis=1)
    raw = np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)
    scaling = Scaling(method, list("abc"))
    train(
        scaling,
        [(str(i), {"probs": dict(zip("abc", raw[i], strict=True))}, "abc"[y]) for i, y in enumerate(truths)],
    )
    report = scaling.report()
    assert report["applied"]
    assert report["slope"] == approx(slope, rel=0.12)
    assert list(report["offsets"].values()) == approx(offsets, abs=0.2)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_intervals_adapt_to_the_true_spread(factor):
    stretch = IntervalScaling()
    train(stretch, list(errors(0, 100, 100, 10, factor)))
    assert stretch.trial.applied
    assert stretch.scale == approx(factor, rel=0.15)


def feed(engine, numbers):
    """Each `hi` is given 80%, and comes true one time in four."""
    events = []
    for i in numbers:
        events += send(engine, {"ts": T, "s": "hi"}, entity=f"e{i}")
        events += send(engine, {"ts": T, "ill": "no" if i % 4 else "yes"}, kind="labels", entity=f"e{i}")
    return events


ON = {"calibration": {"recalibrate": True}, "events": {"sick": {"variable": "ill", "is": "yes"}}}


def test_posteriors_events_and_scores_use_the_corrected_belief():
    engine = make(**ON)
    posteriors = on("posterior", feed(engine, range(600)))
    assert posteriors[0]["beliefs"]["ill"] == {"probs": approx({"no": 0.2, "yes": 0.8})}
    last = posteriors[-1]["beliefs"]["ill"]
    assert last["raw"]["yes"] == approx(0.8)
    assert posteriors[-1]["events"]["sick"] == last["probs"]["yes"] == approx(0.25, abs=0.05)
    report = engine.calibration_events()[0].payload["variables"]["ill"]
    said = [posterior["beliefs"]["ill"]["probs"]["yes"] for posterior in posteriors]
    assert report["log_loss"] == approx(log_loss([i % 4 == 0 for i in range(600)], said))
    assert report["recalibration"]["applied"]


def test_a_restart_changes_nothing_and_a_new_version_starts_afresh():
    engine, restarted, edited = make(**ON), make(**ON), make(**ON, prior={"no": 0.6, "yes": 0.4})
    feed(engine, range(210))
    for other in (restarted, edited):
        other.runtimes["m"].scorer.load(engine.runtimes["m"].scorer.dump())
    assert on("posterior", feed(restarted, range(210, 300))) == on("posterior", feed(engine, range(210, 300)))
    assert "raw" not in on("posterior", feed(edited, [0]))[0]["beliefs"]["ill"]


def test_a_corrected_label_is_learned_from_once():
    engine = make(**ON)
    feed(engine, range(32))
    for i in range(32):
        send(engine, {"ts": T, "ill": "yes" if i % 4 else "no"}, kind="labels", entity=f"e{i}")
    assert engine.calibration_events()[0].payload["variables"]["ill"]["recalibration"]["count"] == 32


def test_drift_is_raised_by_default_and_cleared_by_recalibration():
    assert [event["active"] for event in on("drift", feed(make(), range(300)))] == [True]
    assert on("drift", feed(make(calibration={"drift": False}), range(100))) == []
    assert [event["active"] for event in on("drift", feed(make(**ON), range(1200)))] == [True, False]


def test_metrics_say_whether_drift_is_raised_and_a_correction_applied():
    engine = make(calibration={"recalibrate": True})
    feed(engine, range(32))
    samples = {
        sample.name: sample.value
        for metric in EngineCollector(lambda: [engine]).collect()
        for sample in metric.samples
    }
    assert (samples["tracker_calibration_drift"], samples["tracker_calibration_recalibrated"]) == (1, 0)


def test_forecasts_widen_without_labels_and_their_events_follow():
    high = {"variable": "rate", "above": 90, "in": 60}
    engine = make_kalman(calibration={"recalibrate": True}, events={"high": high})
    rng, rate, kept, events = np.random.default_rng(0), 0.0, math.exp(-0.1), []
    for i in range(2000):
        rate = kept * rate + rng.normal(0, 12 * math.sqrt(1 - kept**2))
        events += send(engine, {"ts": T + 60 * i, "hr": 80 + rate + rng.normal(0, 4)})
    last = on("posterior", events)[-1]
    forecast = last["forecast"]["60"]["rate"]
    assert forecast["sd"] > 1.5 * forecast["raw"]["sd"]
    assert last["events"]["high"] == approx(norm.sf(90, forecast["mean"], forecast["sd"]))
    report = engine.calibration_events()[0].payload["forecasts"]["60"]["hr"]
    assert report["recent"]["coverage"] == approx(0.9, abs=0.03)


def test_forecasts_that_miss_raise_drift():
    engine, values = make_kalman(), np.random.default_rng(0).normal(80, 10, (20, 30))
    events = [
        event
        for (minute, bed), value in np.ndenumerate(values)
        for event in send(engine, {"ts": T + 60 * minute, "hr": value}, entity=str(bed))
    ]
    assert {event["horizon"] for event in on("drift", events)} == {"60", "300"}
