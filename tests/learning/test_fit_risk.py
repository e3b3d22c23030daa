import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tracker import learning
from tracker.engine import Engine, load_config
from tracker.engine.ingest.table_messages import table_rows
from tracker.errors import TrackerError
from tracker.tables import read_table


def chances(config, name, path, variable):
    engine = Engine(config)
    rows = [
        (engine.read(name, entity, reading)[0].payload["beliefs"][variable]["probs"]["yes"], label[variable])
        for entity, reading, label in table_rows(path, config.models[name])
    ]
    return np.array(rows).T


def simulate(path, seed, patients):
    """The risk is U-shaped in a ratio, and higher on one ward. Returns each row's true chance."""
    random, rows = np.random.default_rng(seed), patients * 10
    a, b, noise = random.uniform(1, 2, (3, rows))
    ward = random.choice(["east", "west"], rows)
    chance = expit(5 * np.abs(np.log(a / b)) + (ward == "west") - 2)
    columns = {"patient": np.arange(rows) // 10, "time": np.arange(rows) % 10, "a": a, "b": b, "noise": noise}
    pl.DataFrame(columns | {"ward": ward, "ill": (random.random(rows) < chance).astype(int)}).write_csv(path)
    return chance


def test_a_fitted_file_gives_new_patients_their_true_risk(tmp_path):
    simulate(tmp_path / "train.csv", 0, 800)
    true = simulate(tmp_path / "test.csv", 1, 50)
    start = {"family": "logit", "variable": "ill", "derived": {"r": {"ratio": ["a", "b"]}}}
    learning.fit(read_table(tmp_path / "train.csv"), start=start, label="ill").write(tmp_path / "m.yaml", "m")
    found, _ = chances(load_config(tmp_path / "m.yaml"), "m", tmp_path / "test.csv", "ill")
    assert np.abs(found - true).mean() < 0.03


def test_three_states_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text(
        "time,x,y\n" + "".join(f"{i},{i % 7},{'abc'[i % 3]}\n" for i in range(30))
    )
    with pytest.raises(TrackerError, match="two states"):
        learning.fit(read_table(tmp_path / "t.csv"), "logit", label="y")


def test_the_shipped_icu_model_reads_the_table_that_it_was_fitted_to(public_data, scenarios):
    found, truth = chances(
        load_config(scenarios / "icu"), "icu", public_data / "sepsis/hospital_b.csv.gz", "sepsis"
    )
    assert roc_auc_score(truth, found) >= 0.83
