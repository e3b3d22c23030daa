import math

import numpy as np
import pytest
from scipy.stats import norm

from tracker.estimators import Conflict, Step, build_estimator

TEST = {"categorical": {"no": {"neg": 0.9, "pos": 0.1}, "yes": {"neg": 0.2, "pos": 0.8}}}
EVEN = {"categorical": {"no": {"neg": 0.9, "pos": 0.1}, "yes": {"neg": 0.1, "pos": 0.9}}}
PERFECT = {"categorical": {"no": {"neg": 1, "pos": 0}, "yes": {"neg": 0, "pos": 1}}}


def model(inputs, **settings):
    return build_estimator(
        {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "inputs": inputs, **settings}
    )


def run(estimator, steps, state=None):
    state, total = estimator.start() if state is None else state, 0.0
    for step in steps:
        state, log_likelihood = estimator.step(state, step)
        total += log_likelihood
    return state, total


def chance(estimator, state, name="yes"):
    return estimator.summarise(state)["beliefs"]["ill"]["probs"][name]


@pytest.mark.parametrize("states", [["no", "yes"], ["yes", "no"]])
def test_updates_match_the_joint_distribution(states):
    pulse = {"gaussian": {"no": {"mean": 80, "sd": 12}, "yes": {"mean": 105, "sd": 15}}}
    estimator = model({"test": TEST, "hr": pulse}, prior={"yes": 0.01, "no": 0.99}, states=states)
    steps = [Step(fresh=[("test", "pos")]), Step(1e6, [("hr", 99.0), ("test", "neg"), ("test", "pos")])]
    state, total = run(estimator, steps)
    joint = np.array([0.99 * 0.1 * 0.9 * 0.1, 0.01 * 0.8 * 0.2 * 0.8]) * norm.pdf(99, [80, 105], [12, 15])
    assert chance(estimator, state) == pytest.approx(joint[1] / joint.sum())
    assert total == pytest.approx(math.log(joint.sum()))


def test_a_held_finding_counts_once_until_replaced_or_withdrawn():
    estimator = model({"flag": TEST | {"kind": "held"}, "test": TEST})
    pos, neg = {"flag": "pos"}, {"flag": "neg"}
    state, total = run(estimator, [Step(after=pos)] + [Step(5.0, (), pos, pos)] * 100)
    assert (chance(estimator, state), total) == pytest.approx((8 / 9, math.log(0.45)))
    state, total = run(estimator, [Step(1.0, [("test", "pos")], pos, pos)], state)
    assert (chance(estimator, state), total) == pytest.approx((64 / 65, math.log(0.65 / 0.9)))
    state, _ = run(estimator, [Step(1.0, (), pos, neg)], state)
    assert chance(estimator, state) == pytest.approx(0.16 / 0.25)
    state, _ = run(estimator, [Step(1.0, (), neg, {})], state)
    assert chance(estimator, state) == pytest.approx(8 / 9)


def test_replacing_a_certain_finding_brings_the_other_state_back():
    estimator = model({"flag": PERFECT | {"kind": "held"}})
    state, _ = run(estimator, [Step(after={"flag": "pos"}), Step(1.0, (), {"flag": "pos"}, {"flag": "neg"})])
    assert chance(estimator, state) == 0


def test_impossible_evidence_is_a_conflict_and_changes_nothing():
    estimator = model({"test": PERFECT})
    state, _ = run(estimator, [Step(fresh=[("test", "pos")])])
    with pytest.raises(Conflict, match="test = neg"):
        estimator.step(state, Step(fresh=[("test", "neg")]))
    assert chance(estimator, estimator.step(state, Step(fresh=[("test", "pos")]))[0]) == 1


def test_the_belief_turns_after_ten_thousand_agreeing_readings():
    estimator = model({"test": EVEN})
    state, _ = run(estimator, [Step(fresh=[("test", "pos")])] * 10_000)
    assert 0 < chance(estimator, state, "no") < 1e-300
    state, _ = run(estimator, [Step(fresh=[("test", "neg")])] * 10_001, state)
    assert chance(estimator, state) == pytest.approx(0.1)


def test_two_thousand_features_do_not_underflow():
    estimator = model({f"f{i}": EVEN for i in range(2001)})
    state, total = run(estimator, [Step(fresh=[(f"f{i}", "pos" if i > 999 else "neg") for i in range(2001)])])
    assert chance(estimator, state) == pytest.approx(0.9)
    assert total == pytest.approx(1000 * math.log(0.09) + math.log(0.5))


@pytest.mark.parametrize("count", [2, 20, 200])
def test_correlated_samples_count_by_time_not_by_number(count):
    estimator = model({"test": TEST | {"correlation_time": "1min", "weight": 0.5}})
    reading = [("test", "pos")]
    state, _ = run(estimator, [Step(fresh=reading)] + [Step(120 / count, reading)] * count)
    assert chance(estimator, state) / chance(estimator, state, "no") == pytest.approx(8**1.5)


def test_a_starting_belief_replaces_the_prior():
    estimator = model({"test": TEST})
    state = estimator.start(beliefs={"ill": {"probs": {"yes": 0.2, "no": 0.8}}})
    assert chance(estimator, run(estimator, [Step(fresh=[("test", "pos")])], state)[0]) == pytest.approx(
        2 / 3
    )


def test_a_prior_of_zero_gets_a_warning():
    (warning,) = model({"test": TEST}, prior={"no": 1, "yes": 0}).warnings()
    assert warning.path == ("prior", "yes")
