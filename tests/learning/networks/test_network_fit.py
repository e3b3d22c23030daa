import numpy as np
import polars as pl
import pytest

import tracker
from tracker import learning
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.tables import read_table

GUESS = """
variables:
  flu: {probs: 0.5}
  cough: {noisy_or: {causes: {flu=yes: 0.5}}}
  fever: {table: {flu=yes: 0.7, flu=no: 0.3}}
  pulse: {normal: {flu=yes: {mean: 85, sd: 20}, flu=no: {mean: 75, sd: 20}}}
"""


@pytest.fixture
def clinic(tmp_path):
    rng, rows = np.random.default_rng(0), 1200
    flu = rng.random(rows) < 0.3
    columns = {
        "patient": [f"p{row // 4}" for row in range(rows)],
        "time": 1_700_000_000 + 3600 * np.arange(rows),
        "flu": flu.astype(int),
        "Cough": np.where(rng.random(rows) < 0.1 + 0.7 * flu, "yes", "no"),
        "fever": rng.normal(37 + 2 * flu, 0.4).round(1),
        "pulse": rng.normal(70 + 20 * flu, 8).round(),
    }
    pl.DataFrame(columns).write_csv(tmp_path / "clinic.csv")
    (tmp_path / "guess.yaml").write_text(GUESS)
    return tmp_path


def fit(folder, **options):
    fitted = learning.fit(read_table(folder / "clinic.csv"), "network", **options)
    fitted.write(folder / "out" / "tracker.yaml")
    load_config(folder / "out" / "tracker.yaml")
    return fitted, tracker.load_network(folder / "out" / fitted.config["network"])


def test_a_search_writes_bins_and_a_network_that_loads(clinic):
    fitted, network = fit(clinic, label="flu", forbid=["*:FLU"])
    assert network.children["flu"] == ("Cough", "fever", "pulse")
    assert any(37.6 < edge < 38.4 for edge in fitted.config["inputs"]["fever"]["edges"])
    assert network.query({"fever": network.nodes["fever"].states[-1]})["flu"]["yes"] > 0.95
    assert fitted.config["table"]["labels"] == {"flu": "flu"}
    assert "1,200 rows of left-out entities" in fitted.summary[1]


def test_the_order_of_columns_does_not_change_the_network(clinic):
    frame = pl.read_csv(clinic / "clinic.csv").head(200)
    files = []
    for columns in (frame.columns, frame.columns[::-1]):
        frame.select(columns).write_csv(clinic / "clinic.csv")
        files.append(learning.fit(read_table(clinic / "clinic.csv"), "network").files)
    assert files[0] == files[1]


def test_without_a_label_the_held_out_likelihood_is_scored(clinic):
    scores = fit(clinic)[0].scores
    assert 0 > scores["log_likelihood"] > scores["log_likelihood_without_arcs"] + 0.5


@pytest.mark.slow
def test_a_given_network_keeps_its_kinds_and_the_meaning_of_a_hidden_node(clinic):
    fitted, network = fit(
        clinic, network=clinic / "guess.yaml", inputs=["cough", "fever", "pulse"], restarts=1
    )
    assert fitted.config["inputs"]["Cough"] == {"node": "cough"}
    assert fitted.summary[-1].endswith("no values for them: flu.")
    np.testing.assert_allclose(network.nodes["pulse"].intercept, [70, 90], atol=2.5)
    assert network.nodes["cough"].effects[0][1, 1] == pytest.approx(0.7 / 0.9, abs=0.1)


def test_a_label_that_nothing_predicts_scores_no_better_than_chance(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.normal(size=100) for n in range(12)} | {"y": rng.integers(2, size=100)}
    pl.DataFrame(columns).write_csv(tmp_path / "clinic.csv")
    assert fit(tmp_path, label="y", keep_weak=True)[0].scores["brier"] > 0.24


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": ["flu"]}, "PARENT:CHILD"),
        ({"require": ["flu:fevr"]}, "fever"),
        ({"score": "best"}, "not a score"),
        ({"network": "guess.yaml", "forbid": ["flu:cough"]}, "--forbid has no use"),
        ({"network": "guess.yaml", "label": "pulse"}, "continuous"),
    ],
)
def test_bad_options_are_named(clinic, monkeypatch, options, cause):
    monkeypatch.chdir(clinic)
    with pytest.raises(TrackerError, match=cause):
        fit(clinic, **options)
