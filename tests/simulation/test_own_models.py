"""`tracker simulate CONFIG`: what it is given, and that the other commands take what it writes."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tracker.cli import app
from tracker.engine import Engine, load_config
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.engine.replay import replay
from tracker.errors import TrackerError
from tracker.simulation import simulate, simulate_table

LEVEL = {
    "family": "kalman",
    "components": {"x": {"type": "reverting", "mean": 5, "sd": 2, "timescale": 10}},
    "inputs": {"x": {"sd": 1}},
}
CART = {
    "family": "particle",
    "custom": {"file": "cart.py"},
    "inputs": {"speed": {"kind": "control", "max": 9, "expires": 100}, "place": {"sd": 0.1}},
}
CODE = """
def start(n): return {"place": 0.0}
def move(state, dt, controls): return {"place": state["place"] + dt * controls["speed"]}
def read_place(state): return state["place"]
"""
LAMP = {
    "family": "hmm",
    "variable": "sign",
    "states": ["-", "+"],
    "rates": {"-": {"+": 0.1}, "+": {"-": 0.1}},
    "inputs": {"lamp": {"kind": "held", "switch": {"-": {"on": 1, "off": 4}, "+": {"on": 4, "off": 1}}}},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cart.py").write_text(CODE)


def config(**models):
    Path("models.yaml").write_text(json.dumps({"models": models}))
    return "models.yaml"


def tracker(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def scores(path):
    engine = Engine(load_config("models.yaml"))
    *_, last = replay(engine, Path(path))
    assert not engine.rejections
    (found,) = last.payload["variables"].values()
    return found


@pytest.mark.parametrize(
    ("model", "score"),
    [
        (LEVEL, "rmse"),
        (LEVEL | {"table": {"time": "hour", "entity": "tank", "labels": {"x": "dipstick"}}}, "rmse"),
        (LAMP, "brier"),
    ],
    ids=["level", "own columns", "switch"],
)
def test_a_recording_and_both_tables_replay_alike(model, score):
    model = model | {"calibration": {"recalibrate": False}}
    for out in ("a.jsonl", "a.csv", "a.parquet"):
        tracker("simulate", config(m=model), "--entities", 3, "--duration", 100, "--out", out)
    recorded, *tables = map(scores, ("a.jsonl", "a.csv", "a.parquet"))
    assert recorded["count"] == 300
    assert [(each["count"], each[score]) for each in tables] == [
        (300, pytest.approx(recorded[score], 1e-4))
    ] * 2


def test_the_truth_never_takes_the_place_of_a_reading_of_its_name():
    for out in ("a.jsonl", "a.parquet"):
        tracker("simulate", config(m=LEVEL), "--entities", 1, "--out", out)
    written = pl.read_parquet("a.parquet")
    assert written.columns == ["ts", "entity", "x", "true_x"]
    assert (written["x"] - written["true_x"]).std() == pytest.approx(1, abs=0.1)
    for settings in (None, load_config("models.yaml")):
        table = recorded_table(Path("a.jsonl"), None, settings, print)[1]
        assert all(np.allclose(table.column(name), written[name]) for name in ("x", "true_x"))


@pytest.mark.slow
def test_a_fit_recovers_the_model_that_was_drawn_from():
    tracker("simulate", config(m=LEVEL), "--entities", 20, "--out", "a.csv")
    vague = LEVEL | {"components": {"x": {"type": "reverting", "mean": 0, "sd": 9, "timescale": 99}}}
    tracker("fit", "a.csv", "--from", config(m=vague | {"inputs": {"x": {"sd": 3}}}), "--out", "fitted.yaml")
    fitted = load_config("fitted.yaml").models["m"].config
    found = fitted.components["x"]
    assert (found.mean, found.sd, found.timescale, fitted.inputs["x"].sd) == pytest.approx(
        (5, 2, 10, 1), 0.25
    )


def test_a_constant_control_drives_the_truth_and_is_among_the_readings():
    table = simulate_table(config(m=CART), start=0, entities=1, every=2, duration=7, constants={"speed": "3"})
    assert table["true_place"].to_list() == pytest.approx([0, 6, 12, 18]) and {*table["speed"]} == {3}


def test_entities_take_the_times_and_controls_of_a_files_in_turn():
    Path("plan.csv").write_text("time,entity,speed\n50,a,1\n52,a,\n53,a,-2\n553,a,0\n7,b,4\n8,b,4\n")
    tracker(
        "simulate", config(m=CART), "--controls", "plan.csv", "--entities", 3, "--start", 0, "-o", "a.csv"
    )
    first = [(0, 1, 0), (2, None, 2), (3, -2, 3), (503, 0, 3 - 2 * 100)]
    assert pl.read_csv("a.csv")["ts", "speed", "true_place"].rows() == [*first, (0, 4, 0), (1, 4, 4), *first]
    gridded = simulate_table(
        "models.yaml", start=0, controls=Path("plan.csv"), every=2, duration=6, entities=1
    )
    assert gridded["speed", "true_place"].rows() == [(1, 0), (None, 2), (-2, 4), (None, 0)]


def test_a_recording_gives_controls_too():
    tracker(
        "simulate", config(m=CART), "--control", "speed=2", "--entities", 2, "--duration", 3, "-o", "a.jsonl"
    )
    table = simulate_table("models.yaml", start=0, controls=Path("a.jsonl"))
    assert table["true_place"].to_list() == pytest.approx([0, 2, 4] * 2)


def test_a_control_that_is_not_given_is_warned_of(caplog):
    simulate(config(m=CART, other=LEVEL), start=0)
    assert "m does not draw speed" in caplog.text and "other" not in caplog.text


def test_code_that_fails_only_after_the_duration_does_not_fail_the_run():
    Path("cart.py").write_text(
        CODE.replace("controls): return", "controls):\n    assert state['place'].max() < 40\n    return")
    )
    given = {"start": 0, "entities": 1, "constants": {"speed": 1}}
    assert len(simulate_table(config(m=CART), duration=30, **given)) == 30
    with pytest.raises(TrackerError, match="AssertionError"):
        simulate_table(config(m=CART), duration=50, **given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"entity": {"measures": "x", "sd": 1}}}, "both the entity and the input entity"),
        ({"table": {"time": "true_x"}}, "both the time and the truth of x"),
        ({"table": {"labels": {"x": "x"}}}, "both the input x and the truth of x"),
    ],
)
def test_no_column_takes_the_place_of_another(change, message):
    with pytest.raises(TrackerError, match=message):
        simulate_table(config(m=LEVEL | change), start=0, duration=5)


def test_a_time_that_is_also_an_input_has_to_come_from_a_file():
    inputs = {name: {"at": [0, 9], "adds": [0, 1]} for name in ("hour", "pulse")}
    stay = {"family": "logit", "variable": "ill", "inputs": inputs, "table": {"time": "hour"}}
    Path("stay.csv").write_text("hour,pulse\n1,5\n2,6\n4,7\n")
    table = simulate_table(config(m=stay), start=0, controls=Path("stay.csv"))
    assert table["hour", "pulse"].rows() == [(1, 5), (2, 6), (4, 7)]
    for constants in ({"pulse": 5}, {"hour": 1}):
        with pytest.raises(TrackerError, match="both the time and the input hour"):
            simulate_table("models.yaml", start=0, duration=5, constants=constants)


def test_a_longer_run_begins_as_a_shorter_one_does():
    short, long = (simulate_table(config(m=LEVEL), start=0, entities=1, duration=d) for d in (12, 40))
    assert short.equals(long.head(12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--control speed", "takes NAME=VALUE"),
        ("--control sped=1", "did you mean 'speed'"),
        ("--control speed=10", "--control speed: "),
        ("--control speed=", "needs a value"),
        ("--control speed=1 --model level", "no controls to give"),
        ("--controls absent.csv", "no file absent.csv"),
        ("--controls other.csv", "none of the controls: speed"),
        ("--controls fast.csv", r"fast.csv.*3.*speed"),
        ("--controls fast.csv --force --out fast.csv", "is the input"),
        ("--out other.csv", "add --force"),
        ("--model crat", "did you mean 'cart'"),
        ("", "choose it with --model: cart, level"),
        ("--model level --duration 1000d", "at most 20,000,000 rows"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message):
    Path("other.csv").write_text("time,colour\n1,red\n")
    Path("fast.csv").write_text("time,speed\n1,1\n2,99\n")
    with pytest.raises(TrackerError, match=message):
        tracker("simulate", config(cart=CART, level=LEVEL), "--out", "a.csv", *options.split())
    assert not Path("a.csv").exists() and Path("fast.csv").read_text().endswith("99\n")


def test_readings_that_no_cell_can_hold_need_a_recording(scenarios):
    with pytest.raises(TrackerError, match="landmarks does not fit in a cell"):
        simulate_table(scenarios / "robots", start=0, duration=5)
