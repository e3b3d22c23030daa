import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tracker.cli import app
from tracker.errors import TrackerError


def run(words, *more):
    return CliRunner().invoke(app, [*words.split(), *map(str, more)], catch_exceptions=False).stdout


def test_a_small_exact_query_and_its_picture_wait_for_neither_numba_nor_scipy_to_load(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tracker", "query", "textbook/burglary"]
    command += ["--draw", tmp_path / "network.svg"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tracker.networks.exact.solver" in imports and "numba" not in imports and "scipy" not in imports


def test_query_gives_beliefs_and_further_answers(tmp_path):
    words = (
        "query textbook/burglary --evidence john_calls=yes -e mary_calls=TRUE -v burglary -v alarm --joint"
    )
    more = ("--explain", "--probability", "burglary=yes", "--draw", tmp_path / "a.svg")
    answer = json.loads(run(words, "--json", *more))
    expected = pytest.approx(0.284172, abs=1e-6)
    assert list(answer["beliefs"]) == ["burglary", "alarm"] and answer["errors"] is None
    assert answer["beliefs"]["burglary"]["probs"]["yes"] == expected
    assert answer["proposition"]["probability"] == expected
    assert (
        sum(row["probability"] for row in answer["joint"] if row["states"]["burglary"] == "yes") == expected
    )
    assert answer["explanation"]["states"]["alarm"] == "yes"
    assert "28.4%" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert "P(burglary=yes) = 0.284172" in run(words, *more)


@pytest.mark.parametrize(
    "soft", ["--likelihood cavity=yes:4,no:1", "--scores cavity=yes:0.8 --trained-on cavity=yes:0.5"]
)
def test_soft_evidence(soft):
    beliefs = json.loads(run(f"query textbook/dentist --json {soft}"))["beliefs"]
    assert beliefs["cavity"]["probs"]["yes"] == pytest.approx(0.5)


def test_a_sampled_answer_shows_its_errors():
    text = run("query textbook/harvest -e cost=6 --method likelihood_weighting --samples 2000")
    assert "±" in text and "quantile 0.95" in text and "effective samples" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("query textbook/dentist -e cavty=yes", "did you mean 'cavity'"),
        ("query textbook/dentist -e cavity", "VAR=STATE"),
        ("query textbook/dentist -e cavity=yes -e cavity=no", "two different findings"),
        ("query absent.bif", "absent.bif: No such file"),
        ("screen --prevalence 0.01 --sensitivity 95 --specificity 0.9", "sensitivity must be from 0 to 1"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(TrackerError, match=message):
        run(words)


def test_a_converted_network_has_the_same_graph(tmp_path):
    run("convert textbook/burglary", tmp_path / "a.bif")
    with pytest.raises(TrackerError, match="--force"):
        run("convert textbook/dentist", tmp_path / "a.bif")
    text = run(
        "graph --between burglary earthquake --given john_calls --blanket burglary", tmp_path / "a.bif"
    )
    assert "10 free parameters" in text and "burglary -> alarm <- earthquake" in text
    assert text.endswith("earthquake, alarm\n")


def test_screen_gives_a_curve_and_leaves_the_undefined_empty(tmp_path):
    answer = json.loads(run("screen --prevalence 1% --sensitivity 95% --specificity 0.9 --json"))
    assert answer["positive_predictive_value"] == pytest.approx(0.087558, abs=1e-6)
    assert {at["prevalence"]: at["positive"] for at in answer["curve"]}[0.5] == pytest.approx(0.95 / 1.05)
    assert "undefined" in run(
        "screen --prevalence 0 --sensitivity 1 --specificity 1 --draw", tmp_path / "a.svg"
    )
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
