"""Chances of events with `within`, scored against the labels and readings that follow."""

import math

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from pytest import approx

from tests.engine.partitioned import Cluster
from tests.engine.rig import HMM, RATE, T, make, on, send
from tracker.engine import Config, Engine
from tracker.report.scores import score_rows
from tracker.schemas import json_schema
from tracker.web.scores import _cards

SOON = {"soon": {"variable": "ill", "is": "yes", "within": 300}}


def level(below=-1.0, within=10, sd=0.01):
    model = {
        "family": "kalman",
        "components": {"y": {"type": "oscillation", "sd": 1, "period": 40, "timescale": 30}},
        "inputs": {"y": {"sd": sd, "censored": {"below": -3}}},
        "events": {"low": {"variable": "y", "below": below, "within": within}},
    }
    return Engine(Config.model_validate({"models": {"m": model}}))


def report(engine):
    return engine.calibration_events()[0].payload


def by_readings(engine):
    return report(engine)["events"]["low"]["readings"]["y"]


def feed(engine, readings):
    """The chance that followed each of (seconds, value)."""
    return [on("posterior", send(engine, {"ts": T + ts, "y": y}))[0]["events"]["low"] for ts, y in readings]


def test_a_true_model_is_calibrated_against_its_later_readings():
    engine, random, path = level(), np.random.default_rng(0), [np.zeros(2)]
    transition, noise, _ = engine.config.models["m"].system.move(2.0)
    for _ in range(1500):
        path.append(transition @ path[-1] + noise @ random.standard_normal(2))
    values = np.array(path)[:, 0]
    chances = np.array(feed(engine, [(2 * i, y) for i, y in enumerate(values.tolist())]))
    came = np.array([values[i : i + 6].min() < -1 for i in range(len(values))])
    scored = [i for i in range(1, len(values) - 1) if came[i] or i + 5 < len(values)]
    scores = by_readings(engine)
    assert (scores["count"], scores["brier"]) == (len(scored), approx(np.mean((chances - came)[scored] ** 2)))
    assert scores["observed_over_expected"] == approx(1, abs=0.1)
    assert scores["slope"] == approx(1, abs=0.2)
    Draft202012Validator(json_schema("calibration")).validate(report(engine))
    assert [card["event"] for card in _cards(report(engine))] == ["low"]
    assert [row[0] for row in score_rows([report(engine)], "y")] == ["Event low, against y"]


def test_a_true_models_quantiles_of_the_time_until_come_true_as_often_as_their_levels():
    engine = make(
        **HMM,
        events={"soon": SOON["soon"] | {"within": 4000, "time_until": True}},
        calibration={"max_gap": 1},
    )
    # The times at which 40 entities fall ill are evenly spaced quantiles of the true law.
    for place, onset in enumerate(-np.log1p(-(np.arange(40) + 0.5) / 40) / RATE):
        send(engine, {"ts": T, "sure": "lo"}, entity=str(place))
        times = [0, onset / 2, onset - 1, onset + 1]
        labels = [{"ts": T + ts, "ill": "yes" if ts > onset else "no"} for ts in times]
        send(engine, labels, kind="labels", entity=str(place))
    bins = report(engine)["events"]["soon"]["time_until"]["labels"]["reliability"]
    used = [(it["predicted"], it["observed"]) for it in bins if it["count"]]
    assert np.ravel(used) == approx([0.05, 0.05, 0.5, 0.5, 0.95, 0.95])
    Draft202012Validator(json_schema("calibration")).validate(report(engine))
    assert [card["event"] for card in _cards(report(engine)) if "event" in card] == [
        "soon",
        "soon, time until",
    ]


@pytest.mark.parametrize(
    ("later", "outcomes"),
    [
        ([(5, 0), (10, 0)], {"no": 1, "yes": 0}),
        ([(5, 0), (11, -2)], {"no": 1, "yes": 1}),
        ([(5, "low")], {"no": 0, "yes": 1}),
        ([(7, 0), (10, 0)], {"no": 0, "yes": 0}),
        ([(7, -2)], {"no": 0, "yes": 0}),
        ([(7, -2), (900, 0)], {"no": 0, "yes": 1}),
    ],
)
def test_an_outcome_needs_readings_up_to_it_with_no_long_gap(later, outcomes):
    feed(engine := level(), [(-100, 0), (0, 0), *later])
    assert by_readings(engine)["outcomes"] == outcomes


def test_a_censored_reading_says_nothing_of_a_bound_beyond_its_limit():
    feed(engine := level(below=-4), [(-100, 0), (0, 0), (5, "low"), (10, 0)])
    assert by_readings(engine)["count"] == 0


def test_windows_and_scores_outlast_a_restart_but_not_an_edit_of_the_event_or_the_model():
    feed(first := level(), [(-100, 0), (0, 0), (5, 0), (10, 0)])
    for engine, count in ((level(), 2), (level(below=-2), 0), (level(sd=0.02), 0)):
        engine.runtimes["m"].load_shared(first.runtimes["m"].dump_shared())
        engine.runtimes["m"].load("e", first.runtimes["m"].dump("e"))
        feed(engine, [(15, 0)])
        assert by_readings(engine)["count"] == count


@pytest.mark.parametrize("order", ["each first", "each after", "all late"])
def test_labels_score_what_was_said_at_their_times_in_one_process_or_a_cluster(order):
    truths = ["no"] * 5 + ["yes"] + ["no"] * 3
    readings = [("sensors", {"ts": T + 100 * i, "s": "lo"}) for i in range(len(truths))]
    labels = [("labels", {"ts": T + 100 * i, "ill": truth}) for i, truth in enumerate(truths)]
    pairs = (
        zip(labels, readings, strict=True) if order == "each first" else zip(readings, labels, strict=True)
    )
    messages = readings + labels if order == "all late" else [each for pair in pairs for each in pair]
    plain = make(**HMM, events=SOON)
    cluster, said = Cluster(plain.config, 3), []
    for name in "abcd":
        for kind, payload in messages:
            ours, theirs = (send(it, payload, kind=kind, entity=name) for it in (cluster, plain))
            assert on("posterior", ours) == on("posterior", theirs)
            said += [posterior["events"]["soon"] for posterior in on("posterior", theirs)]
    assert said[0] == approx(1 - 0.8 * math.exp(-300 * RATE))
    scores = report(plain)["events"]["soon"]["labels"]
    assert scores["outcomes"] == {"no": 8, "yes": 16}
    assert scores["brier"] == approx(np.mean((np.array(said[:6]) - [0, 0, 1, 1, 1, 1]) ** 2))
    (keeper,) = (each for each in cluster.engines if each.runtimes["m"].keeps_scores)
    assert report(keeper) == report(plain)
