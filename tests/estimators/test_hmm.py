import itertools
import math

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.linalg import expm, null_space
from scipy.stats import norm

from tracker.base.times import YEAR
from tracker.estimators import Conflict, Step, build_estimator
from tracker.numerics.forward_backward import log_filter

STATES = ["a", "b", "c"]
RATES = {"a": {"b": 0.6, "c": 0.06}, "b": {"a": 1.2, "c": 0.3}, "c": {"a": 0.12}}
Q = np.array([[-0.66, 0.6, 0.06], [1.2, -1.5, 0.3], [0.12, 0, -0.12]]) / 60
PRIOR = np.array([0.5, 0.3, 0.2])
MEANS, SDS = np.array([0.0, 2.0, 5.0]), np.array([1.0, 0.5, 2.0])


def flag(*on, **settings):
    table = {state: {"on": p, "off": 1 - p} for state, p in zip(STATES, on, strict=True)}
    return {"categorical": table, **settings}


def model(inputs=None, **settings):
    x = {"gaussian": {s: {"mean": m, "sd": sd} for s, m, sd in zip(STATES, MEANS, SDS, strict=True)}}
    prior = dict(zip(STATES, PRIOR, strict=True))
    base = {"family": "hmm", "variable": "v", "states": STATES, "rates": RATES, "rates_per": "1min"}
    return build_estimator(base | {"prior": prior, "inputs": {"x": x, **(inputs or {})}} | settings)


def run(estimator, steps):
    state, total = estimator.start(), 0.0
    for step in steps:
        state, log_likelihood = estimator.step(state, step)
        total += log_likelihood
    probs = estimator.summarise(state)["beliefs"]["v"]["probs"]
    return np.array([probs[name] for name in STATES]), total


@pytest.mark.parametrize("states", [STATES, ["c", "a", "b"]])
def test_filtering_matches_a_sum_over_all_paths(states):
    gaps, readings = [0.0, 3.0, 100.0, 0.01, 2500.0, 40.0], [0.3, 1.9, 6.0, 2.2, -1.0, 2.5]
    moves = [expm(Q * gap) for gap in gaps[1:]]
    densities = norm.pdf(np.array(readings)[:, None], MEANS, SDS)
    joint = np.zeros(3)
    for path in itertools.product(range(3), repeat=6):
        jumps = math.prod(move[pair] for move, pair in zip(moves, itertools.pairwise(path), strict=True))
        joint[path[-1]] += PRIOR[path[0]] * jumps * densities[range(6), path].prod()
    belief, total = run(
        model(states=states), [Step(g, [("x", x)]) for g, x in zip(gaps, readings, strict=True)]
    )
    assert belief == pytest.approx(joint / joint.sum(), rel=1e-10)
    assert total == pytest.approx(math.log(joint.sum()))


def test_a_long_stream_and_a_whole_sequence_match_hmmlearn():
    peer = GaussianHMM(3, random_state=0)
    peer.startprob_, peer.transmat_ = PRIOR, expm(Q * 20)
    peer.means_, peer.covars_, peer.n_features = MEANS[:, None], SDS[:, None] ** 2, 1
    readings, _ = peer.sample(1000)
    belief, total = run(model(), [Step(20.0 * bool(t), [("x", x)]) for t, x in enumerate(readings[:, 0])])
    assert total == pytest.approx(peer.score(readings), rel=1e-10)
    assert belief == pytest.approx(peer.predict_proba(readings)[-1], rel=1e-8)
    whole = log_filter(np.log(PRIOR), Q, np.full(1000, 20.0), norm.logpdf(readings, MEANS, SDS))
    assert np.exp(whole[-1]) == pytest.approx(belief, rel=1e-8)


@pytest.mark.parametrize("held", [{}, {"flag": "on"}])
@pytest.mark.parametrize("seconds", [1e-6, 30.0, 1000.0, 1500.0, 20_000.0])
def test_whole_and_half_steps_match_the_matrix_exponential(seconds, held):
    estimator = model({"flag": flag(0.1, 0.5, 0.9, kind="held", correlation_time="5min")})
    pull = np.diag(np.log([0.1, 0.5, 0.9])) / 300 if held else 0
    expected = PRIOR @ expm((Q + pull) * seconds)
    for parts in (1, 2, 100):
        belief, total = run(estimator, [Step(after=held)] + [Step(seconds / parts, (), held, held)] * parts)
        assert belief == pytest.approx(expected / expected.sum(), rel=1e-9)
        assert total == pytest.approx(math.log(expected.sum()), abs=1e-9)


def test_years_of_silence_and_the_default_prior_are_the_stationary_distribution():
    stationary = null_space(Q.T)[:, 0]
    assert run(model(), [Step(10 * YEAR)])[0] == pytest.approx(stationary / stationary.sum())
    assert run(model(prior=None), [])[0] == pytest.approx(stationary / stationary.sum())


def test_a_finding_held_for_years_gives_the_leading_eigenvector():
    values, vectors = np.linalg.eig((Q + np.diag(np.log([0.9, 0.5, 0.1])) / 60).T)
    leading, on = vectors[:, values.argmax()].real, {"flag": "on"}
    belief, total = run(model({"flag": flag(0.9, 0.5, 0.1, kind="held")}), [Step(10 * YEAR, (), on, on)])
    assert belief == pytest.approx(leading / leading.sum())
    assert total == pytest.approx(values.real.max() * 10 * YEAR)


def test_tiny_probabilities_keep_their_relative_accuracy():
    chain = model(rates={"a": {"b": 1e-20}, "b": {"c": 1e-20}}, rates_per=1, prior={"a": 1, "b": 0, "c": 0})
    assert run(chain, [Step(2.0)])[0] == pytest.approx([1, 2e-20, 2e-40], rel=1e-9, abs=0)


def test_a_state_that_cannot_be_re_entered_survives_ten_thousand_readings_against_it():
    estimator = model({"flag": flag(0.1, 0.9, 0.5)}, rates={"a": {"b": 1e-3}}, prior={"a": 1, "b": 0, "c": 0})
    against = [Step(1.0, [("flag", "on")])] * 10_000
    assert 0 < run(estimator, against)[0][0] < 1e-300
    assert run(estimator, against + [Step(1.0, [("flag", "off")])] * 10_100)[0][0] > 0.99


def test_a_held_finding_with_likelihood_zero_closes_that_state():
    on = {"flag": "on"}
    belief, total = run(model({"flag": flag(1, 0, 1, kind="held")}), [Step(after=on), Step(90.0, (), on, on)])
    expected = PRIOR[[0, 2]] @ expm(Q[np.ix_([0, 2], [0, 2])] * 90)
    assert belief == pytest.approx(np.insert(expected / expected.sum(), 1, 0))
    assert total == pytest.approx(math.log(expected.sum()))


def test_impossible_evidence_is_refused_as_it_arrives():
    estimator = model({"held": flag(0, 0, 0, kind="held"), "sample": flag(0, 0, 0)})
    with pytest.raises(Conflict, match="held = on"):
        run(estimator, [Step(after={"held": "on"})])
    with pytest.raises(Conflict, match="sample = on"):
        run(estimator, [Step(1.0, [("sample", "on")])])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rates": {"a": {"a": 1}}}, "only the rates of leaving"),
        ({"rates": {"a": {"B": 1}}}, "did you mean 'b'"),
        ({"rates": {"a": {"b": -1}}}, "greater than or equal to 0"),
        ({"rates": {"a": {"b": 1e300}}}, "at most 10,000 a second"),
        ({"rates": {"a": {"b": 1}, "b": {"c": 1}}, "prior": None}, "give a 'prior'"),
        ({"rates": {"c": {"b": 1}, "b": {"a": 1}}, "prior": None}, "give a 'prior'"),
        ({"states": ["a", "b", "a"]}, "appears twice"),
    ],
)
def test_bad_dynamics_are_refused_with_the_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        model(**settings)
