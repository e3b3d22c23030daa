import math

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.linalg import expm
from scipy.stats import norm

from tests.engine.rig import HMM, RATE, TABLE, T, cause, chance, make, odds, on, send
from tracker.engine import Config, Engine
from tracker.errors import Invalid
from tracker.estimators.protocol import Variable
from tracker.models.soft_evidence import SoftEvidenceConfig, SoftEvidenceParser
from tracker.networks import Network, Table

PRIOR = {"no": 0.9, "yes": 0.1}
EVEN = {"no": 0.5, "yes": 0.5}
CLASSIFIER = {"evidence": "classifier", "trained_prior": EVEN}


@pytest.fixture(params=["bayes", "hmm", "naive_bayes", "network"])
def engine_with(request):
    """Builds a model of each family whose prior stays at PRIOR, with one input `v`."""

    def build(source):
        if request.param == "network":
            network = Network([Table("ill", ("no", "yes"), (), np.array([0.9, 0.1]))])
            model = {"family": "network", "network": network, "inputs": {"v": {"node": "ill", **source}}}
            return Engine(Config.model_validate({"models": {"m": model}}))
        if request.param == "hmm":
            return make(family="hmm", rates={"no": {"yes": 0.01}, "yes": {"no": 0.09}}, inputs={"v": source})
        return make(family=request.param, prior=PRIOR, inputs={"v": source})

    return build


def test_a_classifier_trained_on_balanced_data_gives_the_posterior_of_its_features(engine_with):
    densities = norm.pdf(1.3, [0, 1])
    joint = densities * [0.9, 0.1]
    events = send(engine_with(CLASSIFIER), {"v": densities[1] / densities.sum()})
    assert chance(events) == pytest.approx(joint[1] / joint.sum())


@pytest.mark.parametrize(
    "score", [0.7, "0.7", {"yes": 0.7, "no": 0.3}, {"YES": 0.7}, {"probs": {"no": 0.3, "yes": 0.7}}]
)
def test_a_classifier_with_the_models_own_prior_is_believed_as_it_is(engine_with, score):
    assert chance(send(engine_with({"evidence": "classifier"}), {"v": score})) == pytest.approx(0.7)


def test_a_score_acts_at_once_is_replaced_and_expires(engine_with):
    engine = engine_with(CLASSIFIER | {"expires": 50})
    for i in range(100):
        assert odds(send(engine, {"ts": T + i, "v": 0.8})) == pytest.approx(4 / 9)
    assert chance(send(engine, {"ts": T + 100, "v": 1})) == 1
    assert odds(send(engine, {"ts": T + 101, "v": 0.2})) == pytest.approx(1 / 36)
    assert odds(send(engine, {"ts": T + 200})) == pytest.approx(1 / 9)


@pytest.mark.parametrize("reading", [3, {"no": 2, "yes": 6}, {"likelihood": {"no": 0.1, "yes": 0.3}}])
def test_a_likelihood_multiplies_the_odds(engine_with, reading):
    assert odds(send(engine_with({"evidence": "likelihood"}), {"v": reading})) == pytest.approx(3 / 9)


def test_held_hard_evidence_is_certain_and_can_be_corrected(engine_with):
    engine = engine_with({"evidence": "hard", "kind": "held"})
    events = send(engine, {"v": True})
    assert chance(events) == 1
    assert on("posterior", events)[0]["evidence"]["log_likelihood"] == pytest.approx(math.log(0.1))
    assert chance(send(engine, {"v": "no"})) == 0


@pytest.mark.parametrize("score", [1.2, -0.1, "high", [0.3, 0.7], {}, {"no": 0.6, "yes": 0.6}, {"maybe": 1}])
def test_a_bad_score_is_rejected(engine_with, score):
    assert cause(send(engine_with(CLASSIFIER), {"v": score})) == "bad_value"


def test_an_hmm_filters_its_samples_beneath_the_latest_score():
    engine = make(**HMM, inputs={"s": {"categorical": TABLE}, "v": CLASSIFIER})
    belief = np.array([0.5, 0.5])
    for i, score in enumerate([0.9, 0.9, 0.3, 0.6]):
        belief = belief @ expm(RATE * 300 * np.array([[-1, 1], [1, -1]])) * [0.2, 0.8]
        events = send(engine, {"ts": T + 300 * i, "s": "hi", "v": score})
        assert odds(events) == pytest.approx(belief[1] / belief[0] * score / (1 - score))


def test_a_hard_sample_pins_an_hmm_and_then_fades():
    engine = make(**HMM, inputs={"seen": {"evidence": "hard"}})
    assert chance(send(engine, {"ts": T, "seen": "yes"})) == 1
    assert chance(send(engine, {"ts": T + 500})) == pytest.approx(0.5 + 0.5 * math.exp(-2 * RATE * 500))


@pytest.mark.parametrize(
    ("states", "settings", "expected"),
    [(["yes", "no"], {}, 0.8), (["no", "yes"], {"positive": "no"}, 0.2), (["well", "yes"], {}, 0.8)],
)
def test_a_bare_number_speaks_for_the_positive_state(states, settings, expected):
    engine = make(states=states, inputs={"v": {"evidence": "classifier", **settings}})
    assert chance(send(engine, {"v": 0.8})) == pytest.approx(expected)


def test_a_bare_number_speaks_for_the_state_that_is_scored():
    parse = SoftEvidenceParser("v", SoftEvidenceConfig(evidence="classifier"), ("well", "ill"))
    assert parse(0.75) == [0.25, 0.75] and Variable(("well", "ill")).positive == "ill"


@pytest.mark.parametrize("states", [("positive", "negative"), ("Present", "absent")])
def test_a_bare_number_that_could_speak_for_either_state_is_refused(states):
    with pytest.raises(ValueError, match="set the input's 'positive' state"):
        SoftEvidenceParser("v", SoftEvidenceConfig(evidence="classifier"), states)(0.75)
    told = SoftEvidenceConfig(evidence="classifier", positive=states[0])
    assert SoftEvidenceParser("v", told, states)(0.75) == [0.75, 0.25]


def test_outliers_keep_a_score_of_one_from_certainty():
    engine = make(inputs={"v": CLASSIFIER | {"outliers": 0.1}})
    assert chance(send(engine, {"v": 1})) == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": {"v": CLASSIFIER | {"kind": "sample"}}}, "replaces its last"),
        ({"inputs": {"v": CLASSIFIER | {"positive": "yse"}}}, "did you mean 'yes'"),
        ({"inputs": {"v": {"evidence": "hard", "trained_prior": EVEN}}}, "evidence: classifier"),
        ({"inputs": {"v": {"evidence": "classifier"}}, "prior": {"no": 1, "yes": 0}}, "cannot be divided"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises((Invalid, ValidationError), match=message):
        make(**settings)
