import json
import math
import re
from itertools import product

import pytest
from pytest import approx
from typer.testing import CliRunner

from tests.conftest import ROOT
from tracker import load_network
from tracker.cli import app
from tracker.decisions.explanation import explain_network
from tracker.decisions.explanation_words import natural_frequency, percent
from tracker.errors import TrackerError

BURGLARY = load_network(ROOT / "scenarios/textbook/burglary.yaml")


def test_an_earthquake_explains_the_alarm_away():
    part = explain_network(BURGLARY, {"alarm": "yes", "earthquake": "yes"})["burglary"]
    alarm, earthquake = sorted(part["findings"], key=lambda row: row["input"])
    alone = (0.002 * 0.95 + 0.998 * 0.94) / (0.002 * 0.29 + 0.998 * 0.001)
    assert alarm["alone"]["likelihood_ratio"] == approx(alone)
    assert alarm["given_others"]["likelihood_ratio"] == approx(0.95 / 0.29)
    assert alarm["given_others"]["decibans"] == approx(10 * math.log10(0.95 / 0.29))
    assert earthquake["alone"]["likelihood_ratio"] == approx(1)
    assert earthquake["given_others"]["likelihood_ratio"] == approx(0.95 / 0.29 / alone)
    assert (alarm["interaction"], earthquake["interaction"]) == ("weakened", "strengthened")
    assert (part["prior"], part["frequency"]) == (approx(0.001), "about 3 in 1,000")
    assert any("already account for" in line for line in part["text"])


def test_a_weight_is_the_ratio_of_the_finding_s_likelihoods():
    for values in product(("yes", "no"), repeat=3):
        evidence = dict(zip(("john_calls", "mary_calls", "earthquake"), values, strict=True))
        for row in explain_network(BURGLARY, evidence, ["burglary.no"])["burglary.no"]["findings"]:
            name = row["input"]
            others = {key: value for key, value in evidence.items() if key != name}
            no, yes = (BURGLARY.query(others | {"burglary": s})[name][evidence[name]] for s in ("no", "yes"))
            assert row["given_others"]["likelihood_ratio"] == approx(no / yes)


def test_a_decisive_finding_is_strict_json_and_claims_no_certainty():
    part = explain_network(BURGLARY, {"alarm": "yes"}, ["alarm"])["alarm"]
    json.dumps(part, allow_nan=False)
    assert part["findings"][0]["alone"]["likelihood_ratio"] is None
    assert "over 99.9999%" in part["text"][0]


def test_an_unknown_target_is_named():
    with pytest.raises(TrackerError, match="did you mean 'burglary'"):
        explain_network(BURGLARY, {}, ["burglery"])


@pytest.mark.parametrize(
    ("probability", "words", "share"),
    [
        (0.7, "about 7 in 10", "70%"),
        (0.15, "about 15 in 100", "15%"),
        (0.97, "about 97 in 100", "97%"),
        (0.0003, "about 3 in 10,000", "0.03%"),
        (0.9997, "about 9,997 in 10,000", "99.97%"),
        (0.0, "fewer than 1 in 1,000,000", "under 0.0001%"),
        (1.0, "more than 999,999 in 1,000,000", "over 99.9999%"),
    ],
)
def test_a_probability_in_words(probability, words, share):
    assert (natural_frequency(probability), percent(probability)) == (words, share)


def test_a_frequency_is_within_a_fifth_of_the_rarer_outcome():
    for step in range(31, 500):
        rare = 10 ** (-step / 100)
        count, size = map(int, re.findall(r"\d+", natural_frequency(1 - rare).replace(",", "")))
        assert 0 < count < size and 1 - count / size == approx(rare, rel=0.2001)


def test_the_command_explains_discrete_and_continuous_variables():
    def run(words):
        return CliRunner().invoke(app, words.split(), catch_exceptions=False).stdout

    assert "about 3 in 1,000" in run("query textbook/burglary -e alarm=yes -e earthquake=yes --explain")
    assert "give or take" in run("query textbook/harvest -e subsidy=yes --explain")
