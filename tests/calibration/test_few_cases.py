"""Scores say when they rest on too few independent cases."""

import zlib

import numpy as np
import pytest

from tests.engine.rig import T, make, send
from tracker.base.packing import pack, unpack
from tracker.calibration import score_categorical, score_continuous
from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.scores import GROUPS
from tracker.learning.held_out import describe_states, score_forecasts
from tracker.service.metrics.scores import score_metrics

STATES = ["no", "yes"]


def ward(patients, septic, days=20):
    """Hourly labels. The first patients are septic from the middle of their stay, as the model knows."""
    engine = make(calibration={"drift": False}, inputs={"risk": {"evidence": "classifier"}})
    for patient in range(patients):
        hours = [(T + 3600 * hour, patient < septic and hour >= 12 * days) for hour in range(0, 24 * days, 4)]
        for ts, ill in hours:
            engine.read("m", f"p{patient}", {"ts": ts, "risk": 0.9 if ill else 0.1})
            engine.label("m", f"p{patient}", {"ts": ts, "ill": STATES[ill]})
    return engine


def scores(engine):
    return engine.calibration_events()[0].payload["variables"]["ill"]


@pytest.mark.parametrize(("patients", "septic"), [(1, 1), (3, 1), (30, 1), (30, 2)])
@pytest.mark.slow
def test_a_septic_patient_is_one_case_however_long_the_stay(patients, septic):
    report = scores(ward(patients, septic))
    assert (report["auroc"], report["cases"], report["errors_by"]) == (1, septic, None)
    assert set(report["errors"].values()) == {None}
    assert "too few independent cases of 'yes'" in report["warning"]
    assert report["recent"]["warning"]


def test_many_patients_bring_no_warning_and_a_perfect_auroc_claims_no_error():
    report = scores(ward(40, 20, days=1))
    assert (report["warning"], report["errors_by"], report["errors"]["auroc"]) == (None, "entity", None)
    assert report["errors"]["observed_over_expected"] > 0


def room(days):
    scores = CategoricalScores(STATES, recent=24)
    for hour in range(24 * days):
        scores.add("room", 3600 * hour, {"probs": {"no": 0.6, "yes": 0.4}}, STATES[9 <= hour % 24 < 17])
    return scores


def test_one_room_that_is_used_daily_gives_a_case_a_day_even_if_stored_without_its_daily_counts():
    assert [(room(n).report()["cases"], bool(room(n).report()["warning"])) for n in (9, 10)] == [
        (9, True),
        (10, False),
    ]
    restored = CategoricalScores(STATES, recent=24)
    restored.load(unpack(pack(room(12).dump())))
    assert restored.report() == room(12).report()


def hourly(**stays):
    """Each entity's function says whether it is ill at an hour of 12 weeks."""
    scores = CategoricalScores(STATES, recent=10_000)
    for hour in range(0, 24 * 84, 6):
        for name, ill in stays.items():
            scores.add(name, 3600 * hour, {"probs": {"no": 0.6, "yes": 0.4}}, STATES[ill(hour)])
    return scores.report()["cases"]


def test_an_illness_that_begins_and_ends_within_days_is_one_case():
    assert hourly(**{f"p{n}": lambda hour: 36 <= hour < 204 for n in range(5)}) == 5


def test_a_room_that_is_used_weekly_gives_a_case_a_week():
    assert hourly(room=lambda hour: hour % 168 == 60) == 12


def test_a_healthy_patient_in_the_same_group_adds_no_cases_to_a_septic_one():
    assert zlib.crc32(b"p0") % GROUPS == zlib.crc32(b"p14") % GROUPS
    assert hourly(p0=lambda hour: False, p14=lambda hour: True) == 1


def test_cases_survive_a_restart_and_follow_a_correction():
    engine, restored = ward(3, 2, days=4), make(inputs={"risk": {"evidence": "classifier"}})
    restored.runtimes["m"].scorer.load(engine.runtimes["m"].scorer.dump())
    assert scores(restored)["cases"] == 2
    for truth, cases in (("yes", 3), ("no", 2)):
        send(engine, {"ts": T, "ill": truth}, kind="labels", entity="p2")
        assert scores(engine)["cases"] == cases


def test_arrays_count_entities_or_else_rows():
    truth = np.arange(640) % 32 == 0
    probs = np.column_stack((1 - truth, truth)) * 0.8 + 0.1
    assert score_categorical(probs, truth, STATES)["cases"] == 20
    assert score_categorical(probs, truth, STATES)["warning"] is None
    assert score_categorical(probs, truth, STATES, np.arange(640) % 64)["cases"] == 2
    assert score_continuous(truth, np.ones(640), None, truth)["warning"] is None
    assert score_continuous(truth, np.ones(640), None, truth, np.arange(640) % 3)["warning"]
    assert score_categorical(np.zeros((0, 2)), [], STATES)["warning"] is None


def test_fit_prints_the_warning():
    truth = np.arange(100) // 90
    probs = np.column_stack((1 - truth, truth)) * 0.8 + 0.1
    assert describe_states(probs, truth, STATES, np.arange(100) // 10)[1][-1].startswith("Caution: too few")
    assert not any("Caution" in line for line in describe_states(probs, truth, STATES)[1])
    rows = np.column_stack((truth, np.ones(100), truth, np.arange(100) % 2))
    assert "Caution: too few" in score_forecasts({"hr": rows}, "2 of 9 entities")[1][-1]


def test_metrics_carry_the_warning():
    reports = {"few": ward(3, 1, days=1), "many": ward(40, 20, days=1)}
    families = score_metrics({name: engine.runtimes["m"].scorer.report() for name, engine in reports.items()})
    samples = {
        (each.name, each.labels["model"]): each.value for family in families for each in family.samples
    }
    assert samples["tracker_calibration_cases", "few"] == 1
    for name in ("tracker_calibration_few_cases", "tracker_calibration_recent_few_cases"):
        assert (samples[name, "few"], samples[name, "many"]) == (1, 0)
