import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tests.conftest import ROOT
from tests.rig import tracker
from tracker.base.documents import Document
from tracker.cli import app
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.estimators import FAMILIES
from tracker.schemas import SCHEMAS, json_schema

SCHEMA = json_schema("config")
VALIDATOR = Draft202012Validator(SCHEMA)
SHIPPED = sorted([*ROOT.glob("scenarios/*/tracker.yaml"), *ROOT.glob("docs/examples/*/tracker.yaml")])
GOOD = """
seed: 1
home_assistant: true
routes: [{topic: "plant/{entity}", model: pump, when: {ok: [1, true]}, read: {x: value}}]
models:
  pump:
    family: hmm
    variable: bearing
    states: [0, 1]
    prior: {0: 0.9, 1: 0.1}
    rates: {0: {1: 1e-3}, 1: {0: 0.1}}
    stale_after: 5 min
    forget_after: null
    forecast: 1h
    next: no
    alarms: {worn: {of: bearing.1, raise: 0.9}}
    inputs: {x: {kind: sample, gaussian: {0: {mean: 2, sd: 1}, 1: {mean: 5, sd: 2}}}}
  both:
    family: ensemble
    members:
      a: {family: kalman, components: {y: {type: reverting, sd: 3, timescale: 1d}}, inputs: {y: {sd: 4}}}
      b: {family: kalman, components: {y: {type: bias, sd: 3}}, inputs: {y: {sd: 4, measures: [y]}}}
"""


def problems(text):
    return [error.message for error in VALIDATOR.iter_errors(YAML(typ="safe").load(text))]


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.slow
def test_each_schema_is_valid_json_schema(name):
    Draft202012Validator.check_schema(json.loads(json.dumps(json_schema(name), allow_nan=False)))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.parent.name)
def test_shipped_configs_fit(path):
    assert problems(path.read_text()) == []


@pytest.mark.parametrize("name", ["glucose/labile.yaml", "glucose/steady.yaml"])
def test_included_models_fit(name):
    VALIDATOR.validate({"models": {"m": YAML(typ="safe").load(ROOT / "scenarios" / name)}})


def test_shipped_networks_fit_when_written_in_place():
    networks = [path for path in ROOT.glob("scenarios/textbook/*.yaml") if "variables" in Document(path).data]
    assert len(networks) > 5
    for path in networks:
        VALIDATOR.validate({"models": {"m": {"family": "network", "network": YAML(typ="safe").load(path)}}})


def test_short_forms_fit_as_they_load(tmp_path):
    (tmp_path / "tracker.yaml").write_text(GOOD)
    assert list(load_config(tmp_path).models) == ["pump", "both"]
    assert problems(GOOD) == []


def test_a_mapping_that_includes_a_file_may_be_partial():
    assert problems("include: base.yaml\nmodels: {pump: {window: 4}}") == []
    assert problems("models: {pump: {window: 4}}") == ["'family' is a required property"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("models:", "model:"),
        ("family: hmm", "family: hidden_markov"),
        ("    family: hmm\n", ""),
        ("    variable: bearing\n", ""),
        ("stale_after", "stale_afer"),
        ("5 min", "5 mins"),
        ("5 min", "-5"),
        ("5 min", "0"),
        ("states: [0, 1]", "states: 0, 1"),
        ("{0: 0.9, 1: 0.1}", "{0: 90, 1: 10}"),
        ("{0: 0.9, 1: 0.1}", "[0.9, 0.1]"),
        ("raise: 0.9", "raise: 90"),
        ("raise: 0.9", "level: 0.9"),
        ("sd: 1}", "sd: 0}"),
        ("sd: 1}", "std: 1}"),
        ("kind: sample", "kind: state"),
        ("next: no", "particles: 100"),
        ("next: no", "next: maybe"),
        ("forecast: 1h", "forecast: [soon]"),
        ("type: reverting", "type: revert"),
        ("read: {x: value}", "read: {x: {paht: value}}"),
        ("home_assistant: true", "home_assistant: {prefx: ha}"),
    ],
)
def test_a_typical_mistake_fails_both_the_schema_and_the_loader(right, wrong, tmp_path):
    text = GOOD.replace(right, wrong)
    assert problems(text)
    (tmp_path / "tracker.yaml").write_text(text)
    with pytest.raises(TrackerError):
        load_config(tmp_path)


def test_an_editor_gets_every_family_and_the_descriptions():
    assert SCHEMA["$defs"]["Model"]["else"]["properties"]["family"]["enum"] == list(FAMILIES)
    window = SCHEMA["$defs"]["KalmanConfig"]["else"]["properties"]["window"]
    assert window["default"] == 32
    assert "late" in window["description"]


@pytest.mark.slow
def test_the_command_prints_and_lists_them():
    assert json.loads(CliRunner().invoke(app, ["schema", "config"]).stdout) == SCHEMA
    assert [line.split()[0] for line in tracker("schema").stdout.splitlines()] == list(SCHEMAS)
    assert "did you mean 'posterior'?" in tracker("schema", "posteriors").stderr
