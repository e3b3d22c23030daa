"""Sensors that report only changes are learnt as such, by every family that takes labels."""

import json

import numpy as np
import pytest

from tracker.engine import Engine, load_config
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.engine.messages import Message
from tracker.estimators import build_estimator
from tracker.learning import fit
from tracker.learning.hmm_validation import Parameters

START = 1_767_225_600


def bedroom(seed, stays=40):
    """A mat that follows the state within a minute, and a drawer that opens briefly while someone is up."""
    random, ts, messages = np.random.default_rng(seed), START, []
    for stay in range(stays):
        until, state = ts + int(random.uniform(3600, 14_000)), ("no", "yes")[stay % 2]
        readings = [(ts + random.integers(60), {"mat": state})]
        for at in random.integers(ts, until, 0 if stay % 2 else 3):
            readings += [(at, {"drawer": "on"}), (at + 9, {"drawer": "off"})]
        messages += [("sensors", int(at), {"ts": int(at), **values}) for at, values in readings]
        messages.append(("labels", until, {"ts": ts, "until": until, "asleep": state}))
        ts = until
    return [
        {"topic": f"{kind}/m/a", "payload": body, "at": at}
        for kind, at, body in sorted(messages, key=lambda m: m[1])
    ]


def table_of(tmp_path, messages):
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, messages)))
    return recorded_table(tmp_path / "r.jsonl", None, None, print)[1]


def replayed(tmp_path, fitted, messages):
    """The last of the engine's own scores, and its posteriors."""
    fitted.write(tmp_path / "m.yaml", "m")
    engine, events = Engine(load_config(tmp_path / "m.yaml")), []
    for each in messages:
        events += engine.wait_until(each["at"])
        events += engine.handle(Message(each["topic"], json.dumps(each["payload"]).encode(), each["at"]))
    scores = [e.payload for e in events if e.topic.endswith("calibration")][-1]
    return scores["variables"]["asleep"], [e.payload for e in events if e.topic.endswith("posterior")]


def test_an_hmm_holds_them_and_scores_in_the_engine_as_fit_said(tmp_path, monkeypatch):
    learn = Parameters.__init__  # With no row left out, each fold has the model that is written.
    monkeypatch.setattr(Parameters, "__init__", lambda *given: learn(*given[:-1], np.ones_like(given[-1])))
    fitted = fit(table_of(tmp_path, bedroom(0)), "hmm", label="asleep")
    assert {own["kind"] for own in fitted.config["inputs"].values()} == {"held"}
    scores, posteriors = replayed(tmp_path, fitted, bedroom(0))
    assert scores["count"] == fitted.scores["count"]
    assert scores["log_loss"] == pytest.approx(fitted.scores["log_loss"], rel=0.03)
    assert scores["brier"] < 0.01
    assert {each["status"] for each in posteriors} == {"ok"}


def test_a_drawer_left_open_stops_counting(tmp_path):
    config = fit(table_of(tmp_path, bedroom(0)), "hmm", label="asleep").config
    assert build_estimator(config).sensors["drawer"].expires <= 3600


@pytest.mark.parametrize("family", ["naive_bayes", "logit", "network"])
def test_other_families_weigh_a_value_by_how_long_it_stood(tmp_path, family):
    fitted = fit(table_of(tmp_path, bedroom(0, 20)), family, label="asleep")
    scores, posteriors = replayed(tmp_path, fitted, bedroom(1, 10))
    assert scores["brier"] < 0.01
    assert {each["status"] for each in posteriors} == {"ok"}


def test_hidden_states_are_found_without_labels(tmp_path):
    readings = [each for each in bedroom(0) if each["topic"].startswith("sensors")]
    config = fit(table_of(tmp_path, readings), "hmm", states=["2"], inputs=["mat"], restarts=2).config
    model, mat = build_estimator(config), config["inputs"]["mat"]
    assert mat["kind"] == "held"
    assert sorted(row["yes"] for row in mat["categorical"].values()) == pytest.approx([0, 1], abs=0.01)
    assert -1 / np.diag(model.generator) == pytest.approx([8800, 8800], rel=0.25)
