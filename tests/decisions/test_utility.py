import math

import numpy as np
import pytest
from pydantic import ValidationError
from pytest import approx
from scipy.integrate import quad
from scipy.stats import norm

from tests.engine.rig import HMM, RATE, T
from tracker import load_network
from tracker.decisions.utility import decide_network
from tracker.engine import Config, Engine

SIGN = {"categorical": {"no": {"hi": 0.2, "lo": 0.8}, "yes": {"hi": 0.8, "lo": 0.2}}}
STATIC = {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "inputs": {"s": SIGN}}
ACTIONS = {"treat": {"ill": {"no": -1, "yes": 5}, "fee": -1}, "wait": 0}
PULSE = {
    "family": "particle",
    "vitals": {"rate": {"mean": 80, "sd": 15, "timescale": 600}},
    "inputs": {"hr": {"measures": "rate", "sd": 3, "outliers": 0}},
}


def engine_of(model):
    return Engine(Config.model_validate({"models": {"m": model}}))


def posterior(model, **reading):
    return engine_of(model).read("m", "e", {"ts": T, **reading})[0].payload


def test_a_posterior_names_the_best_action_and_its_margin():
    assert "decision" not in posterior(STATIC, s="hi")
    model = {**STATIC, "decision": {"actions": ACTIONS}}
    assert posterior(model, s="hi")["decision"] == {
        "best": "treat",
        "margin": approx(2.8),
        "expected_utility": approx({"treat": 2.8, "wait": 0}),
    }
    assert posterior(model, s="lo")["decision"]["best"] == "wait"


def test_a_decision_may_be_judged_on_a_forecast():
    payload = posterior({**STATIC, **HMM, "decision": {"actions": ACTIONS, "in": 300}}, s="hi")
    later = 0.5 + 0.3 * math.exp(-2 * RATE * 300)
    assert payload["decision"]["expected_utility"]["treat"] == approx(6 * later - 2)


def test_a_decision_follows_the_recalibrated_belief():
    engine = engine_of({**STATIC, "decision": {"actions": ACTIONS}, "calibration": {"recalibrate": True}})
    for case in range(400):
        payload = engine.read("m", f"e{case}", {"ts": T + case, "s": "hi"})[0].payload
        engine.label("m", f"e{case}", {"ts": T + case, "ill": "no" if case % 4 else "yes"})
    chance = payload["beliefs"]["ill"]["probs"]["yes"]
    assert chance < 0.6
    assert payload["decision"]["expected_utility"]["treat"] == approx(6 * chance - 2)


@pytest.mark.parametrize("points", [{85: 0, 90: 10, 93: -4}, {-1000: 0, 5000: 600}, {0: 1, 10: 2}])
def test_continuous_utilities_match_direct_integration(points):
    actions = {"curve": {"rate": points}, "step": {"rate": [{"above": 88, "below": 95, "utility": 7}]}}
    payload = posterior({**PULSE, "decision": {"actions": actions}}, hr=90)
    mean, sd = (payload["beliefs"]["rate"][key] for key in ("mean", "sd"))
    belief = norm(mean, sd)
    curve = quad(lambda x: np.interp(x, list(points), list(points.values())) * belief.pdf(x), 60, 120)[0]
    expected = {"curve": curve, "step": 7 * (belief.cdf(95) - belief.cdf(88))}
    assert payload["decision"]["expected_utility"] == approx(expected, abs=2e-3)


def test_utilities_add_over_variables(scenarios):
    network = load_network(scenarios / "textbook/burglary.yaml")
    terms = {"burglary": {"yes": 10, "no": 0}, "earthquake": {"yes": 100, "no": 0}}
    answer = decide_network(network, {"actions": {"go": terms, "stay": 1}}, {"alarm": "yes"})
    assert answer["expected_utility"]["go"] == approx(3.73551 + 23.1009, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "decision", "message"),
    [
        (STATIC, {"actions": {"a": {"il": {"no": 1}}, "b": 0}}, "did you mean 'ill'"),
        (STATIC, {"actions": {"a": {"ill": {"no": 1}}, "b": 0}}, "state 'yes' is missing"),
        (STATIC, {"actions": {"a": {"ill": 1}, "b": 0}}, "a utility for each value"),
        (STATIC, {"actions": ACTIONS, "in": 60}, "cannot look ahead"),
        (STATIC, {"actions": ACTIONS, "costs": {"x": 1}}, "unknown input"),
        (PULSE, {"actions": {"a": {"rate": {"high": 1}}, "b": 0}}, "each key is a number"),
    ],
)
def test_a_decision_that_does_not_fit_its_model_is_refused(model, decision, message):
    with pytest.raises(ValidationError, match=message):
        engine_of({**model, "decision": decision})
