"""`tracker fit` finds what was wrong with a simulated robot."""

import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from tracker import learning
from tracker.cli import app
from tracker.engine import load_config
from tracker.estimators import Step, build_estimator
from tracker.estimators.localisation.tuning import Contents, RobotTuning
from tracker.tables import read_table

pytestmark = pytest.mark.slow

T = 1_772_442_900.0
ANCHORS = {"a": 0j, "b": 8 + 0j, "c": 8 + 6j, "d": 6j}
BIASES = {"a": 0.3, "b": 0.1, "c": 0.2, "d": 0.2}


@pytest.fixture
def folder(tmp_path):
    """Its wheels give 0.9 of each command, 0.3 s late."""
    random, place, heading, velocity = np.random.default_rng(0), 4 + 1j, 0.0, np.zeros(2)
    messages, truths = [], ["time,X,Y"]
    for tick in range(600):
        command = np.array([0.5 + 0.3 * math.copysign(1, math.sin(tick / 8)), 0.3 + 0.2 * math.sin(tick / 5)])
        name = "abcd"[tick % 4]
        far = abs(ANCHORS[name] - place) + BIASES[name] + random.normal(0, 0.04)
        payload = {
            "ts": T + tick / 5,
            "v": command[0],
            "omega": command[1],
            "landmarks": [{"id": name, "range": far}],
        }
        messages.append(json.dumps({"topic": "sensors/m/r", "payload": payload}))
        for part in range(1, 11):
            velocity += (command - velocity) * -math.expm1(-0.02 / 0.3)
            heading += 0.02 * velocity[1] + random.normal(0, 0.003)
            place += 0.9 * 0.02 * velocity[0] * np.exp(1j * heading)
            if part % 3 == 0:
                truths.append(f"{T + tick / 5 + 0.02 * part},{place.real},{place.imag}")
    (tmp_path / "log.jsonl").write_text("\n".join(messages))
    (tmp_path / "truth.csv").write_text("\n".join(truths))
    (tmp_path / "anchors.csv").write_text(
        "id,x,y\n" + "".join(f"{n},{z.real},{z.imag}\n" for n, z in ANCHORS.items())
    )
    (tmp_path / "tracker.yaml").write_text("models: {m: {family: particle, robot: {landmarks: anchors.csv}}}")
    return tmp_path


def fit(folder, *options):
    arguments = ["fit", folder / "log.jsonl", "--from", folder, "--out", folder / "fitted.yaml", *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("with_truth", [False, True])
def test_gains_lag_noise_and_biases_are_found(folder, with_truth):
    fixed = "range_gain,delay,turn_slip" if with_truth else "range_gain,turn_slip"
    result = fit(folder, "--fixed", fixed, *(["--truth", folder / "truth.csv"] if with_truth else []))
    assert result.exit_code == 0, result.exception
    assert ("scored on" in result.output) == with_truth
    robot = load_config(folder / "fitted.yaml").models["m"].config.robot
    sensor = robot.sightings
    assert robot.motion.speed_gain == pytest.approx(0.9, abs=0.02)
    assert robot.motion.lag == pytest.approx(0.3, abs=0.1)
    assert {name: sensor.range_offset + bias for name, bias in sensor.biases.items()} == pytest.approx(
        BIASES, abs=0.04
    )
    assert 0.02 < sensor.range_sd + 5 * sensor.range_sd_per_metre < 0.06


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        (
            "truth.csv",
            "time,east,north\n1772442900,1,2\n",
            "no column is named as a numeric belief (x, y, theta)",
        ),
        ("truth.csv", "time,x,y\n1672442900,1,2\n1672442901,1,2\n", "lies near its time"),
        ("anchors.csv", "id,x,y\nother,0,0\n", "no scan, fix or sighting of a known landmark"),
    ],
)
def test_a_fit_that_cannot_be_made_gets_its_cause(folder, file, text, cause):
    (folder / file).write_text(text)
    assert cause in str(fit(folder, "--truth", folder / "truth.csv").exception)


def test_lone_fixes_give_their_scatter_and_the_usual_acceleration(tmp_path):
    random = np.random.default_rng(0)
    fixes = random.normal(0, 0.5, (200, 2)).cumsum(axis=0).cumsum(axis=0) + random.normal(0, 1.5, (200, 2))
    rows = "".join(f"{T + t},{x},{y}\n" for t, (x, y) in enumerate(fixes))
    (tmp_path / "log.csv").write_text("time,fix.x,fix.y\n" + rows)
    start = {"family": "particle", "robot": {}}
    robot = learning.fit(read_table(tmp_path / "log.csv"), None, start=start).config["robot"]
    assert robot["fixes"]["sd"] == pytest.approx(1.5, rel=0.25)
    assert 0.15 < robot["motion"]["acceleration"] < 1.5


def test_a_gain_that_each_entity_learns_is_not_fitted():
    model = build_estimator({"family": "particle", "robot": {"motion": {"speed_gain_sd": 0.1}}})
    tuning = RobotTuning(
        model, Contents(model, [[Step(1.0, [("fix", [0.0, 0.0])], after={"v": 1.0})]]), False
    )
    assert {each.place[-1] for each in tuning.tunables} & {"speed_gain", "turn_gain"} == {"turn_gain"}
