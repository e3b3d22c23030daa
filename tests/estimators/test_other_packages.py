"""A family from another package, with only an entry point, under the real commands."""

import json
import math
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from scipy.stats import entropy

from tests.rig import tracker
from tracker.engine import load_config
from tracker.errors import Invalid, TrackerError
from tracker.estimators import FAMILIES, Conflict, Input, InputConfig, Variable, build_estimator
from tracker.estimators.checks import check_estimator
from tracker.estimators.registry import installed_families
from tracker.learning import fit
from tracker.schemas import json_schema
from tracker.tables import read_table

CONFIG = "models: {coins: {family: coin, heads: 0.8, next: true}}"


def install(folder, name, *entry_points):
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[tracker.families]", *entry_points]))


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A folder on the path of this process and its children, with the package installed in it."""
    shutil.copy(Path(__file__).with_name("plugin") / "coins.py", tmp_path)
    install(tmp_path, "coins", "coin = coins:Coin", "scale = coins:Scale")
    (tmp_path / "coins.yaml").write_text(CONFIG)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("coins", None)


def output(*arguments):
    done = tracker(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_it_is_checked_simulated_replayed_ranked_and_fitted(site):
    assert "coins: coin, version" in output("check", "coins.yaml")
    output("simulate", "coins.yaml", "--entities", 100, "--duration", 10, "--out", "tosses.jsonl")

    events = [json.loads(line) for line in output("replay", "coins.yaml", "tosses.jsonl").splitlines()]
    assert not [event for event in events if event["topic"].endswith("rejected")]
    posteriors = [event["payload"] for event in events if event["topic"].endswith("posterior")]
    assert len({posterior["entity"] for posterior in posteriors}) == 100
    bent = posteriors[-1]["beliefs"]["coin"]["probs"]["bent"]
    heads = 0.5 + 0.3 * bent
    bits = entropy([heads, 1 - heads], base=2) - (1 - bent) - bent * entropy([0.8, 0.2], base=2)
    assert posteriors[-1]["next"] == [{"input": "toss", "bits": pytest.approx(bits)}]

    summary = output("fit", "tosses.jsonl", "--family", "coin", "--label", "coin", "--out", "fitted.yaml")
    assert "Fitted without 20 of 100 entities" in summary and "This model: Brier" in summary
    assert load_config(site / "fitted.yaml").models["coins"].config.heads == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
def test_the_schema_describes_it():
    schema = json.loads(output("schema", "config"))
    valid = Draft202012Validator(schema).is_valid
    assert "A bent coin's chance of heads." in json.dumps(schema)
    assert "The standard deviation of one weighing." in json.dumps(schema)
    assert valid({"models": {"m": {"family": "coin", "heads": 0.8}}})
    assert not valid({"models": {"m": {"family": "coin", "haeds": 0.8}}})
    member = {"family": "scale", "noise": 1}
    assert valid({"models": {"m": {"family": "ensemble", "members": {"a": member, "b": member}}}})
    assert not valid({"models": {"m": {"family": "ensemble", "members": {"a": member, "b": {"noise": 1}}}}})


def test_it_passes_the_checks_of_its_capabilities():
    for settings in ({"family": "coin", "heads": 0.8}, {"family": "scale", "noise": 0.5}):
        passed = set(check_estimator(settings))
        assert {"fitting", "sampling", "ranking"} <= passed and not {"smoothing", "drawing"} & passed


def saved(site, **columns):
    rows = zip(*columns.values(), strict=True)
    (site / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))
    return read_table(site / "t.csv")


def test_held_out_scores_come_from_a_fit_that_never_saw_those_rows(site):
    """The third coin is left out. The others give 3 heads in 4, and with it they would give 3 in 6."""
    tosses = ["heads", "heads", "heads", "tails", "tails", "tails"]
    table = saved(site, entity=[1, 1, 2, 2, 3, 3], time=[0, 1] * 3, toss=tosses, kind=["bent"] * 6)
    fitted = fit(table, "coin", label="kind")
    assert fitted.config == {
        "family": "coin",
        "heads": 0.5,
        "table": {"time": "time", "entity": "entity", "labels": {"coin": "kind"}},
    }
    assert fitted.scores["log_loss"] == pytest.approx(-(math.log(1 / 3) + math.log(1 / 5)) / 2)


def test_a_continuous_belief_is_scored_on_its_label_or_else_on_its_forecasts(site):
    random = np.random.default_rng(0)
    mass = random.normal(10, 2, 500).repeat(2)
    columns = {"entity": np.arange(1000) // 2, "time": [0, 1] * 500, "true": mass}
    table = saved(site, **columns, grams=random.normal(mass, 0.5))
    variances = 1 / (1 / 4 + np.array([1, 2]) / 0.25)
    assert fit(table, "scale", label="true").scores["rmse"] == pytest.approx(variances.mean() ** 0.5, rel=0.2)
    forecasts = fit(table, "scale").scores["grams"]
    assert forecasts["count"] == 100
    assert forecasts["rmse"] == pytest.approx((variances[0] + 0.25) ** 0.5, rel=0.2)
    with pytest.raises(
        TrackerError, match="--bins has no use in the family 'scale'; it is for --family network"
    ):
        fit(table, "scale", bins=3)


def test_a_broken_package_is_named_and_cannot_replace_a_family_of_ours(site):
    install(site, "broken", "gone = absent_module:Family", "odd = coins:SIDES", "hmm = coins:Coin")
    assert installed_families()["hmm"] == FAMILIES["hmm"]
    for family, message in (("gone", "cannot be loaded from absent_module"), ("odd", "not an Estimator")):
        with pytest.raises(Invalid, match=f"'{family}'.*{message}"):
            build_estimator({"family": family})


def test_importing_the_families_and_their_checks_needs_nothing_of_fitting_or_testing():
    script = (
        "import sys, tracker.estimators.checks; from tracker.estimators.registry import *\n"
        "[find_family(name) for name in FAMILIES]\n"
        "print({'polars', 'sklearn', 'pytest', 'hypothesis', 'tracker.learning'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_broken_package_leaves_the_schema_and_a_fits_advice_working(site, caplog):
    (site / "crashes.py").write_text("raise RuntimeError('no licence')")
    (site / "opaque.py").write_text(
        "import coins, collections.abc as abc\n"
        "class Family(coins.Coin):\n"
        "    class Config(coins.Config):\n"
        "        rule: abc.Callable"
    )
    points = "crash = crashes:Family", "bare = tracker.estimators:Estimator", "opaque = opaque:Family"
    install(site, "broken", *points)
    named = json_schema("config")["$defs"]["Model"]["else"]["properties"]["family"]["enum"]
    assert set(named) == {*FAMILIES, "coin", "scale", "opaque"}
    assert "no licence" in caplog.text and "'bare'" in caplog.text
    with pytest.raises(TrackerError, match="--bins has no use"):
        fit(saved(site, toss=["heads"]), "coin", bins=3)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("coin", {"prior": 0.0}, "--prior has no use.*for --family network"),
        (None, {"start": {"family": "network"}}, "--from has no use.*name that with --network"),
    ],
)
def test_a_refused_option_comes_with_advice(site, family, options, message):
    with pytest.raises(TrackerError, match=message):
        fit(saved(site, toss=["heads"]), family, **options)


def change(monkeypatch, family, **attributes):
    """Gives each new model of one of the package's families these attributes."""
    family = getattr(import_module("coins"), family)
    construct = family.__init__
    monkeypatch.setattr(
        family, "__init__", lambda self, config: construct(self, config) or vars(self).update(attributes)
    )
    return family


def test_a_label_is_never_evidence_and_a_repeated_row_counts_once(site, monkeypatch):
    inputs = build_estimator({"family": "coin", "heads": 0.5}).inputs
    change(monkeypatch, "Coin", inputs=inputs | {"kind": Input(InputConfig(), {"bent": "heads"}.get)})
    tosses = ["heads", "heads", "heads", "tails", "tails", "tails", "edge"]
    columns = {"entity": [1, 1, 2, 2, 3, 3, 3], "time": [0, 1, 0, 1, 0, 0, 1], "kind": ["bent"] * 7}
    fitted = fit(saved(site, **columns, toss=tosses), "coin", label="kind")
    assert fitted.scores["log_loss"] == pytest.approx(math.log(3))
    assert "Caution: it rejects 1 of their cells, which are not scored." in fitted.summary
    change(monkeypatch, "Coin", inputs={"flip": inputs["toss"]})
    with pytest.raises(TrackerError, match="no column is named as an input"):
        fit(saved(site, **columns, toss=tosses), "coin", label="kind")


def test_an_impossible_finding_does_not_block_the_rows_after_it(site, monkeypatch):
    inputs = build_estimator({"family": "coin", "heads": 0.5}).inputs
    coin = change(
        monkeypatch, "Coin", inputs=inputs | {"lost": Input(InputConfig(kind="held"), {"y": True}.get)}
    )

    def step(self, state, step, usual=coin.step):
        if step.after.get("lost"):
            raise Conflict
        return usual(self, state, step)

    monkeypatch.setattr(coin, "step", step)
    columns = {"entity": [1, 1, 2, 2, 3, 3], "time": [0, 1] * 3, "lost": ["", "", "", "", "y", ""]}
    table = saved(site, **columns, toss=["heads"] * 3 + ["tails"] * 3, kind=["bent"] * 6)
    fitted = fit(table, "coin", label="kind")
    assert fitted.scores["log_loss"] == pytest.approx(-(math.log(1 / 3) + math.log(1 / 5)) / 2)
    assert "Caution: it finds readings in 1 of those rows impossible." in fitted.summary


def test_an_angle_is_scored_around_the_circle(site, monkeypatch):
    change(monkeypatch, "Scale", variables={"mass": Variable(circular=True)})
    columns = {"entity": [1, 1, 2, 2, 3, 3], "time": [0, 1] * 3, "grams": [9, 11, 9, 11, 10, 10]}
    table = saved(site, **columns, true=[10.5 - math.tau] * 6)
    assert fit(table, "scale", label="true").scores["rmse"] == pytest.approx(0.5)
