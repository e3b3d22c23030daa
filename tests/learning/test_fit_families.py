import json

import numpy as np
import polars as pl
import pytest
from scipy.linalg import expm

from tests.learning.test_fit_hmm import command
from tracker.engine import Engine, load_config
from tracker.engine.config import check_config
from tracker.errors import TrackerError
from tracker.learning import fit
from tracker.tables import read_table


def fitted(folder, table, *options):
    """The printed summary, and the model that the written file describes."""
    result = command(table, *options, "--out", folder / "tracker.yaml", "--force")
    config, warnings = check_config(folder / "tracker.yaml")
    assert not warnings
    (model,) = config.models.values()
    return result.stdout, model


def saved(folder, **columns):
    pl.DataFrame(columns, nan_to_null=True).write_csv(folder / "t.csv")
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("log_likelihood", "rates"), [("-341.879", [15.42, 26.02]), ("-328.527", [13.13, 19.71, 29.71])]
)
def test_earthquakes_give_the_textbook_fit(public_data, tmp_path, log_likelihood, rates):
    table = public_data / "classic" / "earthquakes.csv"
    text, model = fitted(tmp_path, table, "--states", len(rates), "--sensor", "count=poisson")
    assert f"log-likelihood {log_likelihood}" in text
    assert list(model.config.inputs["count"].poisson.values()) == pytest.approx(rates, abs=0.011)


def test_the_nile_gives_the_textbook_fit(public_data, tmp_path):
    table = public_data / "classic" / "nile.csv"
    _, model = fitted(tmp_path, table, "--family", "kalman")
    assert model.config.inputs["value"].sd ** 2 == pytest.approx(15_099, rel=0.005)
    assert model.config.components["value"].wander ** 2 == pytest.approx(1_469, rel=0.01)
    engine = Engine(load_config(tmp_path))
    for ts, value in pl.read_csv(table).iter_rows():
        events = engine.read("value", "nile", {"ts": ts, "value": value})
    (last,) = (event.payload for event in events if event.topic.endswith("posterior"))
    assert last["beliefs"]["value"]["mean"] == pytest.approx(798.4, abs=0.3)


@pytest.mark.parametrize("regular", [True, False])
def test_hidden_states_are_found_through_gaps_and_missing_readings(tmp_path, regular):
    random, generator = np.random.default_rng(0), np.array([[-0.1, 0.1], [0.2, -0.2]])
    gaps = random.choice([1, 1, 1, 2, 5], 4000) if regular else random.exponential(2, 4000)
    states = [0]
    for move in expm(generator * gaps[1:, None, None]):
        states.append(int(random.random() < move[states[-1], 1]))
    hot = np.array(states)
    heat = np.where(random.random(4000) < 0.2, np.nan, random.normal(50 + 6 * hot, 2))
    lamp = np.where(random.random(4000) < 0.2 + 0.5 * hot, "red", "green")
    table = saved(tmp_path, time=gaps.cumsum(), heat=heat, lamp=lamp)
    config = fitted(tmp_path, table, "--states", "cool,hot", "--restarts", 2)[1].config
    if regular:
        moves = [config.transition["cool"]["hot"], config.transition["hot"]["cool"]]
        assert moves == pytest.approx(expm(generator)[[0, 1], [1, 0]], rel=0.15)
    else:
        rates = np.array([config.rates["cool"]["hot"], config.rates["hot"]["cool"]]) / config.rates_per
        assert rates == pytest.approx([0.1, 0.2], rel=0.15)
    assert dict(config.inputs["heat"].gaussian["hot"]) == pytest.approx({"mean": 56, "sd": 2}, abs=0.2)
    assert config.inputs["lamp"].categorical["hot"]["red"] == pytest.approx(0.7, abs=0.05)


def test_a_vital_is_recovered_from_a_recording_and_refitted_from_its_config(tmp_path):
    random, lines = np.random.default_rng(0), []
    for bed in range(5):
        level = random.normal(0, 10)
        for minute in range(500):
            level = np.exp(-0.05) * level + random.normal(0, 10 * np.sqrt(1 - np.exp(-0.1)))
            reading = {"ts": 60 * minute, "hr": 80 + level + random.normal(0, 3)}
            lines.append(json.dumps({"topic": f"sensors/ward/{bed}", "payload": reading}))
    (recording := tmp_path / "r.jsonl").write_text("\n".join(lines))
    for options in (["--family", "particle"], ["--from", tmp_path]):
        text, model = fitted(tmp_path, recording, *options)
        vital = model.config.vitals["hr"]
        found = [vital.mean, vital.sd, vital.timescale, model.config.inputs["hr"].sd]
        assert found == pytest.approx([80, 10, 1200, 3], rel=0.2)
        assert float(text.split("coverage ")[1].split()[0]) == pytest.approx(0.9, abs=0.04)


def test_each_member_of_an_ensemble_is_refitted(tmp_path):
    (start := tmp_path / "start.yaml").write_text(
        """models: {tank: {family: ensemble, members: {
  a: {family: kalman, components: {x: {type: level, sd: 9, wander: 1, per: 1s}}, inputs: {x: {sd: 1}}},
  b: {family: kalman, components: {x: {type: reverting, sd: 9, timescale: 9s}}, inputs: {x: {sd: 1}}}}}}"""
    )
    random = np.random.default_rng(0)
    table = saved(tmp_path, time=range(600), x=random.normal(0, 0.5, 600).cumsum() + random.normal(0, 3, 600))
    for member in fitted(tmp_path, table, "--from", start)[1].config.members.values():
        assert member.config.inputs["x"].sd == pytest.approx(3, rel=0.1)


def test_bayes_learns_from_a_recording_whose_labels_cover_intervals(tmp_path):
    random, messages = np.random.default_rng(0), []
    for coin in range(120):
        heavy = coin % 4 == 0
        tosses = [{"ts": t, "heads": random.random() < 0.5 + 0.3 * heavy} for t in range(20)]
        label = {"ts": 0, "until": 19, "bias": "heavy" if heavy else "fair"}
        messages += [(f"sensors/coin/{coin}", tosses), (f"labels/coin/{coin}", label)]
    lines = (json.dumps({"topic": topic, "payload": payload}) for topic, payload in messages)
    (tmp_path / "r.jsonl").write_text("\n".join(lines))
    config = fitted(tmp_path, tmp_path / "r.jsonl", "--family", "bayes", "--label", "bias")[1].config
    assert config.prior["heavy"] == pytest.approx(0.25, abs=0.01)
    assert config.inputs["heads"].bernoulli == pytest.approx({"fair": 0.5, "heavy": 0.8}, abs=0.04)


def test_copies_of_one_input_share_its_weight(tmp_path):
    random = np.random.default_rng(0)
    state = random.integers(2, size=2000)
    x = random.normal(state, 1)
    result = fit(read_table(saved(tmp_path, y=state, a=x, b=x, c=x, d=x)), "naive_bayes", label="y")
    assert result.config["inputs"]["a"]["weight"] == pytest.approx(0.25, abs=0.03)


def test_terms_are_filtered_and_the_telling_ones_listed(tmp_path):
    texts = [f"{('not good', 'good not')[i % 2]} film number {i}" for i in range(60)]
    table = read_table(saved(tmp_path, mood=["sad", "glad"] * 30, text=texts))
    result = fit(table, "naive_bayes", label="mood", min_count=2, max_terms=4)
    terms = json.loads(result.files["vocabulary.json"])["counts"]
    assert set(terms) == {"not good", "good not", "good film", "not film"}
    assert result.scores["accuracy"] == 1
    assert "'not good'" in next(line for line in result.summary if "terms for sad" in line)


def test_a_table_with_no_header_or_time_is_classified(public_data, tmp_path):
    table = public_data / "diagnosis" / "dermatology.data"
    text, model = fitted(tmp_path, table, "--family", "naive_bayes", "--label", "diagnosis=column_35")
    assert len(model.inputs) == 34
    assert float(text.split("accuracy ")[1].split("%")[0]) > 96.5


def test_the_spam_scenario_tells_new_messages_apart(scenarios):
    engine = Engine(load_config(scenarios / "spam"))

    def chance(ts, text):
        events = engine.read("spam", "phone", {"ts": ts, "text": text})
        (posterior,) = (event.payload for event in events if event.topic.endswith("posterior"))
        return posterior["beliefs"]["class"]["probs"]["spam"]

    assert chance(1, "You have WON a £900 prize! Call now to claim, 150p/min") > 0.99
    assert chance(2, "running late, see you at home in a bit") < 0.01


def test_the_spam_scenario_is_what_its_command_gives(public_data, scenarios):
    result = fit(read_table(public_data / "spam" / "sms.csv"), "naive_bayes", label="class")
    assert result.scores["accuracy"] > 0.985
    assert result.config["prior"]["spam"] == pytest.approx(0.124, abs=0.001)
    assert result.files["vocabulary.json"] == (scenarios / "spam" / "vocabulary.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--family", "room"], "no column is named as an input"),
        (["--family", "naive_bayes"], "--label"),
        ([], "--states 2"),
        (["--states", "1"], "from 2 to 16"),
        (["--family", "kalman", "--label", "y"], "'y' holds states"),
        (["--family", "bayes", "--label", "y"], "changes within an entity"),
        (["--states", "2", "--sensor", "x=poisson"], "t.csv:2: x: 0.5 is not a whole number"),
    ],
)
def test_a_fit_that_cannot_be_made_gets_its_cause(tmp_path, options, message):
    table = saved(tmp_path, bed=["a"] * 20, time=range(20), x=np.arange(20) + 0.5, y=[0, 1] * 10)
    with pytest.raises(TrackerError, match=message):
        command(table, *options)


def test_a_kalman_fit_names_the_inputs_that_it_could_not_read(tmp_path):
    (tmp_path / "t.csv").write_text("time,x\n" + "".join(f"{i},{i * i % 7}\n" for i in range(40)))
    start = {
        "family": "kalman",
        "components": {"x": {"type": "level", "sd": 2, "wander": 1, "per": 1}},
        "inputs": {"x": {"sd": 1}, "calm": {"sd": 1, "measures": "x"}},
    }
    assert any(
        "ignore them: 'calm'" in line for line in fit(read_table(tmp_path / "t.csv"), start=start).summary
    )
