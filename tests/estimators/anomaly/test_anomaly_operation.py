"""The `anomaly` family in an engine: commands, edits, fits and refusals."""

import json
import random

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.engine.partitioned import Cluster
from tests.engine.rig import T, cause, make, on
from tests.estimators.anomaly.streams import model, noise, steps, watch
from tests.service.edits.rig import Folder, alarms, belief, config, read
from tracker.cli import app
from tracker.engine import Engine, Message, load_config
from tracker.errors import Invalid
from tracker.estimators.sampling import draw_entity

MODEL = {
    "family": "anomaly",
    "learning": 100,
    "inputs": {"x": {}, "y": {}},
    "alarms": {"odd": {"of": "anomalous.yes", "raise": 0.5}},
}
X, Y, ROWS = noise(800), noise(800, seed=1), np.arange(800)
ACCEPT = {"command": "accept"}


def rows(start, end, x=0.0, y=0.0):
    return [(row, {"x": X[row] + x, "y": Y[row] + y}) for row in range(start, end)]


def said(events):
    return on("posterior", events)[-1]["anomaly"]


def faulty(settings=MODEL):
    engine = Engine(config(settings))
    assert alarms(read(engine, *rows(0, 200), *rows(200, 230, x=20)))[-1][1:] == ("odd", True)
    return engine


@pytest.mark.parametrize("also", [False, True])
def test_accept_clears_the_alarm_and_only_the_abnormal_input_learns_again(also):
    engine = faulty()
    events = engine.command("m", "e", ACCEPT | {"also": also})
    assert alarms(events)[-1][1:] == ("odd", False) and said(events)["learning"] == {"x": 0}
    assert not alarms(events := read(engine, *rows(230, 400, x=20))) and said(events)["learning"] == {}
    assert (belief(read(engine, *rows(400, 430))) > 0.5) != also


def test_no_late_reading_undoes_accept_and_a_second_one_changes_nothing():
    engine = faulty()
    engine.command("m", "e", ACCEPT)
    assert cause(read(engine, (228.5, {"x": 20}))) == "too_late"
    before = said(read(engine, *rows(232, 240, x=20), *rows(230, 232, x=20)))
    assert before["learning"] == {"x": 0.1} and said(engine.command("m", "e", ACCEPT)) == before


def test_accept_reaches_through_derived_inputs_and_is_refused_where_it_means_nothing():
    engine = faulty(MODEL | {"inputs": {"y": {}}, "derived": {"x2": {"latest": "x"}}})
    assert said(engine.command("m", "e", ACCEPT))["learning"] == {"x2": 0}
    assert "no readings" in on("rejected", engine.command("m", "other", ACCEPT))[0]["reason"]
    assert "bayes family cannot accept" in on("rejected", make().command("m", "e", ACCEPT))[0]["reason"]


def test_accept_holds_in_partitions_that_crash():
    readings = [("sensors", {"ts": T + ts, **values}) for ts, values in rows(0, 150) + rows(150, 190, x=20)]
    readings.insert(180, ("commands", ACCEPT))
    messages = [Message(f"{kind}/m/e", json.dumps(payload).encode(), None) for kind, payload in readings]
    cluster = Cluster(config(MODEL), 2)
    cluster.scramble(messages, random.Random(0))
    assert [active for _, _, active in alarms(cluster.events)] == [True, False]
    assert said(cluster.events)["learning"] == {"x": 0.1}


def test_a_recorded_accept_is_replayed_in_hindsight(tmp_path):
    readings = [("sensors", {"ts": T + ts, **values}) for ts, values in rows(0, 200) + rows(200, 400, x=20)]
    readings.insert(230, ("commands", ACCEPT))
    lines = [json.dumps({"topic": f"{kind}/m/e", "payload": payload}) for kind, payload in readings]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    (tmp_path / "tracker.yaml").write_text(json.dumps({"models": {"m": MODEL}}))
    paths = [str(tmp_path / name) for name in ("tracker.yaml", "log.jsonl", "out.csv")]
    assert CliRunner().invoke(app, ["replay", *paths[:2], "--out", paths[2], "--smooth"]).exit_code == 0
    chances = pl.read_csv(paths[2])["anomalous.yes"].to_numpy()
    assert (
        len(chances) == 400
        and chances[200:230].min() > 0.5
        and chances[230] == pytest.approx(0.175, abs=0.01)
    )
    statuses = pl.read_csv(paths[2])["status"]
    assert statuses.gather([0, 150, 220, 240, 399]).to_list() == ["learning", "ok", "ok", "learning", "ok"]


def test_the_status_is_learning_until_all_that_report_are_watched_or_one_is_abnormal():
    engine = Engine(config(MODEL | {"inputs": {"x": {}, "y": {}, "late": {}, "unused": {}}}))
    parts = [rows(0, 99), rows(99, 200), [(200, {"late": 1})], rows(201, 230, x=20)]
    statuses = [on("posterior", read(engine, *part))[-1]["status"] for part in parts]
    assert statuses == ["learning", "ok", "learning", "ok"]


def test_accept_takes_a_whole_cycle_only_where_there_is_a_rhythm():
    estimator, hours = model("xy", rhythms=["1d"], learning=50, learning_time="1d"), np.arange(1200) / 6
    state, shift = estimator.start(), 40 * (hours > 150)
    x, y = 5 * np.sin(hours / 24 * 2 * np.pi) + noise(1200) + shift, noise(1200, seed=1) + shift
    learning = []
    for row, step in enumerate(steps(600.0, x=x, y=y)):
        state = estimator.step(estimator.accept(state, False) if row == 950 else state, step)[0]
        learning.append(list(estimator.summarise(state)["anomaly"]["learning"]))
    assert [learning[row] for row in (949, 950, 1010, 1100)] == [[], ["x", "y"], ["x"], []]


def test_simulated_faults_come_after_learning_and_are_noticed():
    inputs = {"x": {"min": 0, "max": 1}, "y": {"max": -5}, "total": {"counter": True}}
    estimator, given = model(inputs), [(T + row, {}) for row in range(3500)]
    moments = list(draw_entity(estimator, given, np.random.default_rng(0)))
    truth = np.array([moment.truth["anomalous"] == "yes" for moment in moments])
    flags = watch(estimator, **{name: [each.readings[name] for each in moments] for name in inputs})[0] > 0.5
    assert not truth[:600].any() and flags[truth].mean() > 0.7 and flags[~truth].mean() < 0.1


def test_an_explanation_names_the_input_at_fault():
    reply = on("reply", faulty().command("m", "e", {"command": "query", "explain": True}))[0]
    weights = {each["input"]: each["given_others"] for each in reply["explanation"]["anomalous"]["findings"]}
    assert weights["x"]["decibans"] > 20 and weights["y"]["decibans"] == pytest.approx(0)


def test_flags_states_and_separate_messages_are_read():
    inputs = {"x": {}, "on": {}, "door": {"kind": "held", "states": ["shut", "open"]}}
    engine, events = Engine(config(MODEL | {"inputs": inputs})), []
    for row in range(700):
        running = row >= 600 or Y[row] > 1
        events += read(engine, (row, {"x": X[row]}), (row + 0.5, {"on": "on" if running else False}))
        events += read(engine, (row + 0.7, {"door": "open" if row % 20 else "shut"})) if not row % 10 else []
    assert not on("rejected", events) and [each["input"] for each in said(events)["inputs"]] == ["on"]


def test_an_episode_outlasts_a_restart_and_a_new_input(tmp_path):
    folder = Folder(tmp_path)
    folder.start(MODEL)
    before = said(folder.read(*rows(0, 200), *rows(200, 300, x=20)))
    folder.start(MODEL | {"inputs": {"new": {}, "y": {}, "x": {}}, "false_alarm_every": "7d"})
    after = said(folder.read(*rows(300, 310, x=20)))
    assert (after["since"], after["learning"]) == (before["since"], {"new": 0})
    folder.crash()


def test_an_edit_ends_a_long_learning(tmp_path):
    folder = Folder(tmp_path)
    folder.start(MODEL | {"learning_time": "7d"})
    assert list(said(folder.read(*rows(0, 200)))["learning"]) == ["x", "y"]
    folder.start(MODEL)
    assert said(folder.read(*rows(200, 230, x=20)))["inputs"][0]["input"] == "x"
    folder.crash()


def test_a_normal_is_converted_to_new_units_or_else_learnt_again():
    estimator, x = model(), noise(900) + 5 * (np.arange(900) > 800)
    state = estimator.start()
    for step in steps(x=x[:600]):
        state = estimator.step(state, step)[0]
    assert estimator.summarise(estimator.convert(state, {"x": None}))["anomaly"]["learning"] == {"x": 0}
    state = estimator.convert(state, {"x": (-1.8, 32.0)})
    for step in steps(first=600, x=32 - 1.8 * x[600:]):
        state = estimator.step(state, step)[0]
    (found,), (expected,) = (
        estimator.summarise(state)["anomaly"]["inputs"],
        watch(estimator, x=x)[1][-1]["inputs"],
    )
    assert found == expected | {"sds": pytest.approx(-expected["sds"])}


@pytest.fixture
def fitted(tmp_path):
    table = {"ts": T + ROWS, "x": 50 + X, "y": Y, "valve": np.where(noise(800, seed=2) > 0, "open", "shut")}
    pl.DataFrame(table).write_csv(tmp_path / "healthy.csv")
    arguments = [str(tmp_path / "healthy.csv"), "--name", "m", "--out", str(tmp_path / "tracker.yaml")]
    result = CliRunner().invoke(app, ["fit", "--family", "anomaly", *arguments])
    assert "Alarms there: 0" in result.output and "the rows span" in result.output, result.exception
    return tmp_path


def test_a_fit_has_new_entities_watched_from_their_first_readings(fitted):
    engine = Engine(load_config(fitted))
    assert "sample" not in engine.config.models["m"].capabilities
    events = read(engine, *rows(0, 300, x=50))
    assert all(
        each["anomaly"] == {"since": None, "inputs": [], "learning": {}} for each in on("posterior", events)
    )
    assert said(read(engine, *rows(0, 20, x=58), entity="worn"))["inputs"][0]["input"] == "x"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"peers": [0', '"peers": [9', "x has a bad `peers`"),
        ('"gap": 1.0', '"gap": NaN', "x has a bad `gap`"),
        ('"grain"', '"grit"', "it lacks 'grain'"),
        ("86400.0", "3600.0", "other `rhythms`"),
        ("{", "[", "no normal for this model"),
    ],
)
def test_a_damaged_normal_is_refused(fitted, old, new, words):
    (path := fitted / "normal.json").write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(Invalid, match=words):
        model(normal=path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"forecast": "1h"}, "cannot look ahead"),
        ({"events": {"soon": {"variable": "anomalous", "is": "yes", "within": "1h"}}}, "cannot look ahead"),
        ({"inputs": {"x": {"kind": "control"}}}, "needs inputs to watch"),
    ],
)
def test_what_it_cannot_do_is_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        config(MODEL | settings)
