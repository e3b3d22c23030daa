import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from scipy.special import expit

from tracker import learning
from tracker.engine import Config, Engine, load_config
from tracker.tables import read_table

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr("tracker.learning.forests._ROUNDS", 24)


def table(tmp_path, frame):
    frame.write_csv(tmp_path / "t.csv")
    return read_table(tmp_path / "t.csv")


def beliefs(model, frame, variable="y"):
    """Of each row, through the engine."""
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    rows = frame.drop("y", "entity").rename({"time": "ts"}).to_dicts()
    events = (engine.read("m", entity, row)[0] for entity, row in zip(frame["entity"], rows, strict=True))
    return [event.payload["beliefs"][variable] for event in events]


def brier(model, frame):
    return np.mean(
        (np.array([each["probs"]["yes"] for each in beliefs(model, frame)]) - frame["y"].to_numpy()) ** 2
    )


def episodes(seed, rows=2400):
    """A state that lasts some 40 rows, for each of 12 entities."""
    random = np.random.default_rng(seed)
    state = np.cumsum(random.random(rows) < 1 / 40) % 2
    keys = {"entity": [f"e{row * 12 // rows}" for row in range(rows)], "time": 1.8e9 + np.arange(rows) * 10.0}
    return random, state, pl.DataFrame(keys | {"y": state})


def agreement(seed):
    """The state is whether two sensors agree, so neither says anything alone."""
    random, state, frame = episodes(seed)
    sign = random.choice([-1, 1], len(state))
    a, b = np.array([sign, sign * (2 * state - 1)]) + random.normal(0.2, 0.4, (2, len(state)))
    return frame.with_columns(a=a, b=b)


def test_trees_win_where_inputs_interact_and_the_written_model_scores_as_was_said(tmp_path):
    fitted = learning.fit(table(tmp_path, agreement(0)), label="y")
    assert fitted.summary[0].startswith("Kept boosted trees")
    assert "correlation_time" in fitted.config["inputs"]["score"]
    fitted.write(tmp_path / "out" / "tracker.yaml", "m")
    (tmp_path / "inline.yaml").write_text(fitted.to_yaml("m"))
    written, inline = (load_config(tmp_path / name).models["m"] for name in ("out", "inline.yaml"))
    assert (tmp_path / "out" / "m-score.json").is_file() and written.version == inline.version
    assert brier(written, agreement(1)) == pytest.approx(fitted.scores["brier"], abs=0.015)
    assert fitted.scores["brier"] < 0.05


def test_the_simpler_design_is_kept_where_it_is_right(tmp_path):
    random, state, frame = episodes(0)
    fitted = learning.fit(
        table(tmp_path, frame.with_columns(a=state + random.normal(size=len(state)))), label="y"
    )
    assert fitted.config["family"] == "hmm" and "learned" not in fitted.config


@pytest.mark.parametrize(("dependence", "share"), [(0.0, 0.6), (0.98, 1.02)])
def test_an_outside_score_is_filtered_as_far_as_its_errors_allow(tmp_path, dependence, share):
    def scored(seed):
        random, state, frame = episodes(seed)
        noise = lfilter([np.sqrt(1 - dependence**2)], [1, -dependence], random.normal(size=len(state)))
        return frame.with_columns(p=expit(2 * (2 * state - 1 + noise)))

    start = {
        "family": "hmm",
        "variable": "y",
        "states": ["no", "yes"],
        "inputs": {"p": {"evidence": "classifier"}},
    }
    start |= {"rates": {"no": {"yes": 1}, "yes": {"no": 1}}, "alarms": {"a": {"of": "y.yes", "raise": 0.9}}}
    fitted, new = learning.fit(table(tmp_path, scored(0)), start=start), scored(1)
    assert brier(fitted.config, scored(0)) == pytest.approx(fitted.scores["brier"], rel=0.01)
    assert brier(fitted.config, new) < share * ((new["p"] - new["y"]) ** 2).mean()
    assert fitted.config["alarms"] == start["alarms"]


def test_a_design_of_another_family_gets_trees_for_an_input(tmp_path):
    start = {
        "family": "logit",
        "variable": "y",
        "inputs": {"a": {}, "b": {}, "c": {}},
        "learned": {"both": {}},
    }
    fitted = learning.fit(table(tmp_path, agreement(0).with_columns(c=1)), start=start, label="y")
    assert brier(fitted.config, agreement(1)) < 0.12


def test_a_numeric_label_gets_intervals_that_cover_and_widen_without_a_sensor(tmp_path):
    def cheap(seed):
        random, _, frame = episodes(seed)
        level = np.exp(lfilter([0.2], [1, -0.95], random.normal(size=frame.height)))
        return frame.with_columns(
            y=level, a=level * np.exp(random.normal(0, 0.2, frame.height)), b=random.normal(size=frame.height)
        )

    fitted, new = learning.fit(table(tmp_path, cheap(0)), label="y"), cheap(1)
    found = beliefs(fitted.config, new)
    low, _, high = np.array([list(each["quantiles"].values()) for each in found]).T
    truth, small = new["y"].to_numpy(), (new["a"] < 1).to_numpy()
    assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.95 and low.min() >= 0
    assert (high - low)[small].mean() < 0.6 * (high - low)[~small].mean()
    blind = beliefs(fitted.config, new.drop("a").head(200))
    assert np.median([each["sd"] for each in blind]) > 1.5 * np.median([each["sd"] for each in found])


NORMAL = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 0, "sd": 1}}}
STATIC = {"family": "naive_bayes", "variable": "y", "states": ["no", "yes"]}
CHAIN = STATIC | {"family": "hmm", "rates": {"no": {"yes": 0.003}, "yes": {"no": 0.003}}}


@pytest.mark.parametrize("design", [STATIC, CHAIN])
def test_trees_are_grown_beside_other_sensors(tmp_path, design):
    inputs = {"both": {"evidence": "classifier"}, "a": NORMAL}
    start = design | {"inputs": inputs, "learned": {"both": {}}}
    fitted = learning.fit(
        table(tmp_path, frame := agreement(0).head(800)), start=start, label="y", inputs=["a", "b"]
    )
    assert fitted.config["inputs"]["both"]["trained_prior"]["yes"] == pytest.approx(
        frame["y"].mean(), abs=0.01
    )
    assert brier(fitted.config, agreement(1).head(400)) < 0.12


def test_a_refitted_second_opinion_keeps_the_sources_that_it_shares_and_their_states(tmp_path):
    random, state, frame = episodes(0, 600)
    frame = frame.with_columns(door=np.array(["closed", "open"])[state], a=random.normal(size=600))
    door = {"categorical": {"no": {"open": 0.1, "closed": 0.9}, "yes": {"open": 0.9, "closed": 0.1}}}
    start = CHAIN | {"inputs": {"door": door}, "learned": {"other": {"checks": "y", "inputs": {"a": {}}}}}
    for inputs in (["door", "a"], None):
        start = learning.fit(table(tmp_path, frame), start=start, label="y", inputs=inputs).config
    engine = Engine(Config.model_validate({"models": {"m": start}}))
    last = [engine.read("m", "e", {"ts": 1.8e9 + 10 * n, "door": "open"}) for n in range(9)][-1][0].payload
    assert last["beliefs"]["y"]["probs"]["yes"] > 0.99 and last["status"] == "ok"


def test_a_filter_of_scores_on_few_cases_can_be_loaded(tmp_path):
    random, state, frame = episodes(0, 300)
    frame = frame.with_columns(entity=pl.lit("e"), p=expit(8 * state - 4 + random.normal(size=300)))
    fitted = learning.fit(table(tmp_path, frame), label="y")
    assert fitted.summary[0].startswith("Kept a filter") and brier(fitted.config, frame) < 0.01


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1.8, 32)])
def test_estimates_on_another_scale_are_corrected(tmp_path, gain, offset):
    random, _, frame = episodes(0)
    level = lfilter([0.14], [1, -0.99], random.normal(size=frame.height))
    frame = frame.with_columns(y=level, a=gain * (level + random.normal(size=frame.height)) + offset)
    start = {"family": "regression", "variable": "y", "prior": {"mean": 0, "sd": 1}, "inputs": {"a": {}}}
    fitted = learning.fit(table(tmp_path, frame), start=start)
    assert ("gain" in fitted.config["inputs"]["a"]) == (gain != 1)
    assert beliefs(fitted.config, frame.head(1))[0]["sd"] > 0.75
    # The steady Kalman filter's error has the variance 0.12.
    assert np.mean(([each["mean"] for each in beliefs(fitted.config, frame)] - level) ** 2) < 0.17
