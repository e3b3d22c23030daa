"""Each expected answer was found independently, by enumeration or in closed form."""

import pytest

from tracker.networks.formats import read_network
from tracker.networks.graph import active_path, d_separated, markov_blanket
from tracker.networks.screening import Screening


@pytest.fixture
def load(scenarios):
    return lambda name: read_network(scenarios / "textbook" / f"{name}.yaml")


def as_printed(answer):
    return pytest.approx(float(answer), abs=0.5 * 10 ** -max(6, len(answer) - 2))


@pytest.mark.parametrize(
    ("model", "variable", "given", "answer"),
    [
        ("screening", "disease", "test=positive", "0.087558"),
        ("meningitis", "stiff_neck", "", "0.10000000"),
        ("meningitis", "meningitis", "stiff_neck", "0.00050000"),
        ("sepsis", "infection", "", "0.145"),
        ("sepsis", "infection", "fever", "0.742470"),
        ("sepsis", "infection", "fever high_white_count", "0.742470"),
        ("sepsis", "infection", "fever high_white_count positive_culture", "0.937622"),
        ("sepsis", "infection", "fever high_white_count positive_culture=no", "0.680329"),
        ("burglary", "burglary", "alarm", "0.373551"),
        ("burglary", "burglary", "alarm earthquake", "0.003268"),
        ("burglary", "earthquake", "alarm", "0.231009"),
        ("burglary", "earthquake", "alarm burglary", "0.002021"),
        ("burglary", "burglary", "john_calls mary_calls", "0.284172"),
        ("wet_grass", "rain", "wet", "0.696552"),
        ("wet_grass", "rain", "wet sprinkler", "0.215686"),
        ("holmes", "burglary", "watson_calls", "0.00028426"),
        ("holmes", "burglary", "watson_calls gibbons_calls", "0.00103057"),
        ("dentist", "cavity", "toothache", "0.6"),
        ("fever", "fever", "cold flu malaria", "0.988"),
        ("harvest", "buys", "subsidy", "0.747507"),
        ("harvest", "buys", "subsidy=no", "0.003830"),
        ("harvest", "subsidy", "buys", "0.988185"),
    ],
)
def test_posteriors(load, model, variable, given, answer):
    evidence = {name: state or "yes" for name, _, state in (word.partition("=") for word in given.split())}
    assert load(model).query(evidence)[variable]["yes"] == as_printed(answer)


def test_propositions_on_either_side_of_the_bar(load):
    dentist, either = load("dentist"), "cavity=yes or toothache=yes"
    assert dentist.probability(either) == as_printed("0.28")
    assert dentist.probability("cavity=yes", given=either) == as_printed("0.714286")


def test_a_leak_adds_to_fever(scenarios, tmp_path):
    path = tmp_path / "leaky.yaml"
    path.write_text((scenarios / "textbook/fever.yaml").read_text().replace("leak: 0 ", "leak: 0.1 "))
    posterior = read_network(path).query(dict.fromkeys(["cold", "flu", "malaria"], "yes"))
    assert posterior["fever"]["yes"] == as_printed("0.9892")


def test_burglary_and_earthquake_are_separate_until_the_alarm_or_a_call_is_known(load):
    network = load("burglary")
    assert d_separated(network, "burglary", "earthquake")
    for known in ("alarm", "john_calls", "mary_calls"):
        assert str(active_path(network, "burglary", "earthquake", known)) == "burglary -> alarm <- earthquake"
    assert set(markov_blanket(network, "burglary")) == {"alarm", "earthquake"}


def test_screening_breaks_even():
    test = Screening(prevalence=0.01, sensitivity=0.95, specificity=0.90)
    assert test.posterior() == as_printed("0.087558")
    assert test.break_even_prevalence == as_printed("0.095238")
    assert test.negative_predictive_value == pytest.approx(891 / 891.5)
