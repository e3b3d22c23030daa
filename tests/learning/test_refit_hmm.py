"""`fit --from` an `hmm` or a `room` finds the numbers that made the data, and keeps all else."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy.linalg import expm

from tracker.base.documents import Document
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.fitting import Fitted
from tracker.estimators.protocol import Step
from tracker.estimators.stepper import steps_of
from tracker.estimators.tuning import written
from tracker.learning import fit
from tracker.learning.refit.course import Course, Piece
from tracker.tables import read_table

PRESS = {
    "family": "hmm",
    "variable": "wear",
    "states": ["good", "worn"],
    "rates": {"good": {"worn": 1.0}, "worn": {"good": 2.0}},
    "rates_per": "1h",
    "controls": {"load": {"values": ["light", "heavy", "brutal"]}},
    "when": {"load=heavy": {"good": {"worn": 6.0}}, "load=brutal": {"good": {"worn": 30.0}}},
    "inputs": {
        "heat": {
            "gaussian": {"good": {"mean": 50, "sd": 1}, "worn": {"mean": 54, "sd": 2}},
            "outliers": 0.01,
        },
        "faults": {"poisson": {"good": 0.5, "worn": 3.0}},
        "lamp": {"bernoulli": {"good": 0.1, "worn": 0.7}},
        "unwired": {"bernoulli": {"good": 0.2, "worn": 0.6}},
    },
    "events": {"bad": {"variable": "wear", "is": "worn"}},
    "stale_after": "2h",
}
GUESS = written(
    PRESS,
    {
        ("rates", "worn", "good"): 0.1,
        ("when", "load=heavy", "good", "worn"): 0.5,
        ("inputs", "heat", "gaussian", "worn"): {"mean": 60, "sd": 5},
        ("inputs", "faults", "poisson", "worn"): 1.0,
        ("inputs", "lamp", "bernoulli", "worn"): 0.4,
    },
)


def table_of(tmp_path, **columns):
    pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
    return read_table(tmp_path / "t.csv")


@pytest.fixture
def press(tmp_path):
    random, rows, worn = np.random.default_rng(1), 3000, [0]
    heavy = np.arange(rows) // 100 % 2
    moves = [expm(np.array([[-up, up], [2, -2]]) / 30) for up in (1, 6)]
    for load in heavy[:-1]:
        worn.append(int(random.random() < moves[load][worn[-1], 1]))
    worn = np.array(worn)
    return table_of(
        tmp_path,
        ts=120 * np.arange(rows),
        load=np.where(heavy, "heavy", "light"),
        heat=random.normal(50 + 4 * worn, 1 + worn),
        faults=random.poisson(0.5 + 2.5 * worn),
        lamp=random.random(rows) < 0.1 + 0.6 * worn,
        truth=np.where(worn, "worn", "good"),
    )


@pytest.mark.parametrize("label", ["truth", None])
def test_the_numbers_are_recovered_and_the_design_is_kept(press, label):
    fitted = fit(press, start=GUESS, label=label)
    config, inputs = fitted.config, fitted.config["inputs"]
    assert config["rates"]["worn"]["good"] == pytest.approx(2, rel=0.25)
    assert config["when"]["load=heavy"]["good"]["worn"] == pytest.approx(6, rel=0.25)
    assert inputs["heat"]["gaussian"]["worn"] == pytest.approx({"mean": 54, "sd": 2}, abs=0.15)
    assert inputs["faults"]["poisson"]["worn"] == pytest.approx(3, abs=0.15)
    assert inputs["lamp"]["bernoulli"]["worn"] == pytest.approx(0.7, abs=0.04)
    assert config["when"]["load=brutal"] == PRESS["when"]["load=brutal"]
    assert inputs["unwired"] == PRESS["inputs"]["unwired"]
    assert all(config[key] == PRESS[key] for key in ("controls", "events", "stale_after", "rates_per"))
    assert any("when.load=brutal" in line and "inputs.unwired" in line for line in fitted.summary)
    key, sign = ("log_loss", -1) if label else ("log_likelihood", 1)
    assert sign * fitted.scores[key] > sign * fitted.scores["before"][key]


def test_fixed_numbers_stay_and_the_design_takes_no_options(press):
    config = fit(press, start=GUESS, label="truth", fixed=["rates", "inputs.heat.*.worn.sd"]).config
    assert config["rates"] == GUESS["rates"]
    assert config["inputs"]["heat"]["gaussian"]["worn"] == {"mean": pytest.approx(54, abs=0.2), "sd": 5}
    with pytest.raises(TrackerError, match="--states has no use"):
        fit(press, start=GUESS, states=["a", "b"])
    with pytest.raises(TrackerError, match="matches nothing"):
        fit(press, start=GUESS, fixed=["rtaes"])


def test_expected_steps_and_jumps_are_those_of_enumeration():
    step, jump = np.array([[0.8, 0.2], [0.1, 0.9]]), np.array([[1.0, 0.0], [0.7, 0.3]])
    lamp = {"yes": np.array([0.2, 0.6]), "no": np.array([0.8, 0.4])}
    model = build_estimator(
        {
            "family": "hmm",
            "variable": "v",
            "states": ["a", "b"],
            "prior": {"a": 0.4, "b": 0.6},
            "transition": {"a": {"b": 0.2}, "b": {"a": 0.1}},
            "period": 10,
            "controls": {"fix": {"values": ["no", "yes"]}},
            "jumps": [{"on": "fix=yes", "transition": {"b": {"a": 0.7}}}],
            "inputs": {"lamp": {"bernoulli": {"a": 0.2, "b": 0.6}}},
        }
    )
    readings = [(0, {"lamp": "yes"}), (25, {"fix": "yes", "lamp": "no"}), (30, {"lamp": "yes"})]
    steps = [each for group in steps_of(model, readings) for each in group]
    found = Course(model, [Piece(steps, np.full(3, np.nan), 0, True)], np.eye(2) > 0).expect(model, None)
    ticks, jumps, total = np.zeros((2, 2)), np.zeros((2, 2)), 0.0
    for a, b, c, d, e in itertools.product((0, 1), repeat=5):
        chance = [0.4, 0.6][a] * step[a, b] * step[b, c] * jump[c, d] * step[d, e]
        chance *= lamp["yes"][a] * lamp["no"][d] * lamp["yes"][e]
        np.add.at(ticks, ([a, b, d], [b, c, e]), chance)
        jumps[c, d], total = jumps[c, d] + chance, total + chance
    np.testing.assert_allclose(found.moves["transition",], ticks / total, atol=1e-9)
    np.testing.assert_allclose(found.moves["jumps", 0, "transition"], jumps / total, atol=1e-9)


def simulated(tmp_path, settings, minutes):
    """The model's own simulation, with a row for each message and a label each minute."""
    model, rows, ts = build_estimator(settings), [], 0.0
    steps = [Step(60.0 * bool(n), ts=60.0 * n) for n in range(minutes)]
    for sample in model.sample(steps, np.random.default_rng(1)):
        rows.append({"ts": ts - sample.before, **sample.readings, **sample.truth})
        ts += 0.0 if sample.before else 60.0
    pl.DataFrame(rows, infer_schema_length=None).write_csv(tmp_path / "t.csv")
    return read_table(tmp_path / "t.csv")


@pytest.mark.slow
@pytest.mark.parametrize("label", ["occupied", None])
def test_a_room_learns_its_motion_sensor(tmp_path, label):
    truth = {"family": "room", "motion_every": "40s", "motion_stays_on": "15s", "false_triggers_a_day": 30}
    table = simulated(tmp_path, truth, 5000)
    start = {"family": "room", "typical_stay": "30min", "door_true_means": "closed"}
    fitted = fit(table, start=start, label=label, fixed=["typical_stay"])
    room = build_estimator(fitted.config).config
    found = (room.motion_every, room.motion_stays_on, room.false_triggers_a_day)
    assert found == pytest.approx((40, 15, 30), rel=0.3)
    assert (fitted.config["typical_stay"], room.door_true_means) == ("30min", "closed")


def test_a_number_of_the_starting_config_is_written_as_a_number(tmp_path):
    (tmp_path / "a.yaml").write_text("models: {m: {weight: 0.0, sd: 2.0, states: ['007', 1.50]}}")
    settings = Document(tmp_path / "a.yaml").data["models"]["m"]
    assert (
        Fitted(settings).to_yaml("m")
        == "models:\n  m:\n    weight: 0.0\n    sd: 2.0\n    states: ['007', '1.50']\n"
    )


@pytest.mark.parametrize(("worn", "cautioned"), [(54, False), (5000, True)])
def test_states_that_end_up_alike_get_a_caution(tmp_path, worn, cautioned):
    heat = 50 + 4 * (np.arange(200) // 20 % 2) + np.random.default_rng(0).normal(size=200)
    pl.DataFrame({"ts": 60 * np.arange(200), "heat": heat}).write_csv(tmp_path / "t.csv")
    start = written(
        PRESS, {("inputs", "heat", "gaussian", "worn", "mean"): worn, ("inputs", "heat", "outliers"): 0}
    )
    summary = fit(read_table(tmp_path / "t.csv"), start=start).summary
    assert any("explain all readings alike" in line for line in summary) == cautioned
