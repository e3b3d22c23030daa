import numpy as np
import polars as pl
import pytest
import typer
from scipy.linalg import expm
from typer.testing import CliRunner

from tracker.cli.fit import fit
from tracker.engine import Engine, load_config
from tracker.engine.ingest.table_messages import table_rows
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.learning import Request
from tracker.learning import fit as learn
from tracker.learning.labelled import label_table
from tracker.tables import read_table


def fit_hmm(table, label, **options):
    return learn(table, "hmm", label=label, **options)


def simulate(path, seed=0, repeats=1, rows=400):
    """Four machines, a row a minute. `repeats` is how many rows share one draw of noise."""
    random = np.random.default_rng(seed)
    moves = expm(np.array([[-0.02, 0.02], [0.05, -0.05]]))
    states = [0]
    for draw in random.random(4 * rows - 1):
        states.append(int(draw < moves[states[-1], 1]))
    broken = np.array(states)
    noise = random.normal(size=len(broken) // repeats).repeat(repeats)
    pl.DataFrame(
        {
            "row": np.arange(len(broken)),
            "device": np.repeat(list("abcd"), rows),
            "time": np.tile(np.arange(rows) * 60, 4),
            "heat": 50 + 3 * broken + 2 * noise,
            "lamp": np.where(random.random(len(broken)) < 0.2 + 0.5 * broken, "red", "green"),
            "Broken": broken,
        }
    ).write_csv(path)
    return path


def brier(config, model, table, variable):
    config = load_config(config)
    engine, errors = Engine(config), []
    for entity, reading, label in table_rows(table, config.models[model]):
        (posterior,) = (
            e.payload for e in engine.read(model, entity, reading) if e.topic.endswith("posterior")
        )
        errors.append(posterior["beliefs"][variable]["probs"]["yes"] - label[variable])
    return np.mean(np.square(errors))


def command(*arguments):
    app = typer.Typer()
    app.command()(fit)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_generating_model_is_recovered(tmp_path):
    config = fit_hmm(read_table(simulate(tmp_path / "t.csv", rows=1000)), "broken").config
    assert config["states"] == ["no", "yes"]
    assert list(config["inputs"]) == ["heat", "lamp"]
    generator = build_estimator(config).generator * 60
    assert [generator[0, 1], generator[1, 0]] == pytest.approx([0.02, 0.05], rel=0.25)
    heat, lamp = config["inputs"].values()
    assert heat["gaussian"]["yes"] == pytest.approx({"mean": 53, "sd": 2}, abs=0.2)
    assert lamp["categorical"]["yes"]["red"] == pytest.approx(0.7, abs=0.05)
    assert heat["correlation_time"] == lamp["correlation_time"] == "1min"


def test_readings_that_repeat_their_neighbours_are_trusted_less(tmp_path):
    config = fit_hmm(read_table(simulate(tmp_path / "t.csv", repeats=20)), "Broken").config
    heat, lamp = build_estimator(config).sensors.values()
    assert heat.weight / heat.correlation_time <= 0.5 * lamp.weight / lamp.correlation_time


@pytest.mark.slow
def test_the_written_file_scores_on_new_data_as_fit_said(tmp_path):
    table, out = simulate(tmp_path / "t.csv", rows=2500), tmp_path / "new" / "tracker.yaml"
    result = command(table, "--label", "fault=Broken", "--name", "plant", "--out", out)
    promised = float(result.stdout.split("Brier ")[1].split()[0].rstrip(","))
    assert brier(out, "plant", simulate(tmp_path / "u.csv", seed=1, rows=2500), "fault") == pytest.approx(
        promised, abs=0.015
    )
    with pytest.raises(TrackerError, match="--force"):
        command(table, "--label", "Broken", "--out", out)


def test_awkward_names_and_time_units_survive_the_file(tmp_path):
    table = tmp_path / "t.csv"
    rows = [f"{t},{t // 10 % 2 * 5 + t % 3},{'null: #1' if t // 10 % 2 else '~'}" for t in range(60)]
    table.write_text("\n".join(["t,a: [b],state", *rows]))
    (tmp_path / "m.yaml").write_text(
        command(table, "--family", "hmm", "--label", "state", "--time", "t", "--time-unit", "1h").stdout
    )
    estimator = load_config(tmp_path / "m.yaml").models["state"]
    assert set(estimator.states) == {"null: #1", "~"}
    assert list(table_rows(table, estimator))[1][1] == {"ts": 3600, "a: [b]": 1}
    assert estimator.config.stale_after > 3600


def test_the_order_of_rows_does_not_matter(tmp_path):
    table = simulate(tmp_path / "t.csv", rows=100)
    pl.read_csv(table).sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "u.csv")
    fits = [
        fit_hmm(read_table(tmp_path / name), "Broken", inputs=["heat", "lamp"]) for name in ("t.csv", "u.csv")
    ]
    assert fits[0].config == fits[1].config


def test_a_date_beside_a_time_of_day_is_no_input(tmp_path):
    rows = [f"2026-03-0{1 + row // 20},10:{row % 20:02}:00,{row * 7 % 11},{row % 2}" for row in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["Date,Time,x,y", *rows]))
    data = label_table(read_table(tmp_path / "t.csv"), "y", Request())
    assert [feature.name for feature in data.features] == ["x"]


def test_a_label_in_another_letter_case_is_the_same_state(tmp_path):
    (tmp_path / "t.csv").write_text("time,x,y\n0,1,Idle\n1,5,Busy\n2,3,IDLE\n3,4,Idle\n4,2,idle")
    data = label_table(read_table(tmp_path / "t.csv"), "y", Request())
    assert (data.states, data.labels.tolist()) == (("Busy", "Idle"), [1, 0, 1, 1, 1])


def test_a_label_in_full_width_or_with_a_hard_space_is_the_same_state(tmp_path):
    states = ["Idle", "Busy", "Ｉｄｌｅ", "Idle\u00a0", "Idle"]
    pl.DataFrame({"time": range(5), "x": [1, 5, 3, 4, 2], "y": states}).write_parquet(tmp_path / "t.parquet")
    data = label_table(read_table(tmp_path / "t.parquet"), "y", Request())
    assert (data.states, data.labels.tolist()) == (("Busy", "Idle"), [1, 0, 1, 1, 1])


@pytest.mark.slow
def test_many_weak_inputs_count_together(tmp_path):
    random = np.random.default_rng(0)
    state = random.integers(2, size=3000)
    inputs = {f"x{i}": random.random(3000) < 0.47 + 0.06 * state for i in range(20)}
    frame = pl.DataFrame({"time": range(3000), "y": state, **inputs})
    frame.cast(pl.Int64).write_csv(tmp_path / "t.csv")
    assert fit_hmm(read_table(tmp_path / "t.csv"), "y").scores["auroc"] > 0.6


def test_one_entity_is_split_into_whole_days(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("time,x,y\n" + "".join(f"{h * 3600},{h % 5},{h // 6 % 2}\n" for h in range(96)))
    data = label_table(read_table(table), "y", Request())
    assert (data.unit, data.folds.tolist()) == ("days", [h // 24 for h in range(96)])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n1,0\n2,1", {}, "--time"),
        ("time,x,y\n0,1,0\n1,2,0", {}, "from 2 to 50 states"),
        ("time,x,y\n0,1,0\n1,5,1", {}, "too few labelled rows"),
        ("time,x,y\n0,1,0\n1,5,1\n2,3o,1", {}, r"t.csv:4: x: '3o' is not a number"),
        ("time,x,y\n0,1,a\n1,5,b\n2,3,c", {"states": ["a", "b"]}, "t.csv:4: y: 'c' is not a known state"),
        ("time,x,y\n0,1,a\n1,5,b", {"states": ["a", "b", "c"]}, "never 'c'"),
        ("time,x,y\n0,1,0\n1,5,1", {"inputs": ["y"]}, "is the label"),
        ("time,x,y\n0,1,0\n1,1,1", {"inputs": ["x"]}, "never varies"),
    ],
)
def test_an_unusable_table_gets_its_cause(tmp_path, text, options, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(TrackerError, match=message):
        fit_hmm(read_table(tmp_path / "t.csv"), "y", **options)


def test_the_occupancy_scenario_meets_its_target_on_other_days(public_data, scenarios):
    table = public_data / "occupancy" / "datatest.txt"
    assert brier(scenarios / "occupancy", "occupancy", table, "occupied") <= 0.024
