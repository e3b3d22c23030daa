import math

import numpy as np
import pytest
from pytest import approx

from tests.engine.rig import T, on, send
from tracker.engine import Config, Engine
from tracker.service.metrics import EngineCollector

PROCESS = {"mean": 80, "sd": 5, "timescale": 600}
INPUTS = {"hr": {"measures": "rate", "sd": 4, "censored": {"above": 150}}}
KALMAN = {"family": "kalman", "components": {"rate": {"type": "reverting", **PROCESS}}, "inputs": INPUTS}
VITALS = {"family": "particle", "particles": 200, "vitals": {"rate": PROCESS}, "inputs": INPUTS}
ENSEMBLE = {"family": "ensemble", "members": {"a": KALMAN, "b": KALMAN}}


def make(model=KALMAN, **settings):
    return Engine(Config.model_validate({"models": {"m": {**model, "forecast": [60, 300], **settings}}}))


def scores(engine, horizon="60"):
    return engine.calibration_events()[0].payload["forecasts"][horizon]["hr"]


@pytest.mark.parametrize("model", [KALMAN, VITALS, ENSEMBLE], ids=lambda model: model["family"])
def test_a_true_model_covers_noisy_readings_nine_times_in_ten(model):
    engine, rng, rate, kept = make(model), np.random.default_rng(0), 0.0, math.exp(-0.1)
    for i in range(1500):
        rate = kept * rate + rng.normal(0, 5 * math.sqrt(1 - kept**2))
        send(engine, {"ts": T + 60 * i, "hr": 80 + rate + rng.normal(0, 4)})
    assert (scores(engine)["count"], scores(engine, "300")["count"]) == (1499, 1495)
    assert [scores(engine, horizon)["coverage"] for horizon in ("60", "300")] == approx([0.9, 0.9], abs=0.03)


def test_a_reading_scores_what_was_forecast_for_its_time_once_and_after_a_restart():
    engine, restored = make(), make()
    (posterior,) = on("posterior", send(engine, {"ts": T, "hr": 90}))
    forecast = posterior["forecast"]["60"]["rate"]
    restored.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    for ts in (T + 30, T + 60, T + 60, T + 60.5):
        send(restored, {"ts": ts, "hr": 70})
    engine.runtimes["m"].scorer.load(restored.runtimes["m"].scorer.dump())
    report = scores(engine)
    assert (report["count"], report["bias"]) == (1, approx(forecast["mean"] - 70))
    assert report["width"] == approx(2 * 1.6448536 * math.hypot(forecast["sd"], 4))


def test_censored_readings_and_those_at_other_times_score_nothing():
    engine = make()
    for ts, reading in [(T, 80), (T + 60, "high"), (T + 200, 80)]:
        send(engine, {"ts": ts, "hr": reading})
    assert (scores(engine)["count"], scores(engine)["coverage"]) == (0, None)


def test_forecast_scores_are_published_by_timer_and_as_metrics():
    engine = make()
    for ts in (T, T + 60):
        send(engine, {"ts": ts, "hr": 80}, ts)
    (event,) = on("calibration", engine.tick(T + 120))
    assert event["forecasts"]["60"]["hr"]["count"] == 1
    samples = {
        sample.name: sample
        for metric in EngineCollector(lambda: [engine]).collect()
        for sample in metric.samples
    }
    coverage = samples["tracker_forecast_recent_coverage_ratio"]
    assert coverage.value == 1
    assert coverage.labels == {"model": "m", "variable": "rate", "input": "hr", "horizon": "60"}
    assert "tracker_calibration_coverage_ratio" not in samples


def test_scoring_forecasts_can_be_switched_off():
    engine = make(calibration={"forecasts": False})
    send(engine, {"ts": T, "hr": 80})
    assert engine.calibration_events()[0].payload["forecasts"] == {}


def test_the_noise_of_a_scored_forecast_follows_its_entitys_volatility():
    engine, rng = make(volatility={"input": "hr", "memory": "10h", "strength": 0.1}), np.random.default_rng(0)
    rate, kept = 0.0, math.exp(-0.1)
    for i in range(1500):
        rate = kept * rate + rng.normal(0, 5 * math.sqrt(1 - kept**2))
        send(engine, {"ts": T + 60 * i, "hr": 80 + (rate + rng.normal(0, 4)) / 5})
    assert scores(engine)["coverage"] == approx(0.9, abs=0.03)


def test_forecasts_that_keep_missing_are_widened_without_waiting_for_the_test():
    engine, rng = make(calibration={"recalibrate": True}), np.random.default_rng(0)
    for i in range(40):
        send(engine, {"ts": T + 60 * i, "hr": 80 + rng.normal(0, 15)})
    correction = scores(engine)["recalibration"]
    assert correction["applied"] and correction["count"] < 100 and correction["scale"] > 1.25
