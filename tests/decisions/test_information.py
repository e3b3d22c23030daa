import math
from itertools import pairwise

import numpy as np
import pytest
from numpy.linalg import matrix_power
from pytest import approx
from scipy.stats import entropy, norm, poisson

from tests.engine.rig import HMM, RATE
from tracker import load_network
from tracker.decisions.information import rank_inputs, rank_network
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.estimators import Step, build_estimator
from tracker.networks import Gaussian, Network, Table
from tracker.networks.exact.junction import JunctionTree

ACTIONS = {"treat": {"ill": {"no": -2, "yes": 4}}, "wait": 0}
UTILITY = np.array([[-2.0, 0], [4, 0]])
PRIOR = np.array([0.7, 0.3])
STATIC = {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "prior": {"no": 0.7, "yes": 0.3}}
KALMAN = {
    "family": "kalman",
    "components": {"x": {"type": "reverting", "sd": 4, "timescale": 600}},
    "inputs": {"y": {"measures": "x", "sd": 3}},
}
X = np.linspace(-30, 30, 120_001)[:, None]
NORMALS = norm.pdf(X, [0, 2], [1, 3]) * 0.0005


def bits(joint):
    return entropy(joint.sum(0), base=2) + entropy(joint.sum(1), base=2) - entropy(joint.ravel(), base=2)


def value(joint, utility=UTILITY):
    return (joint @ utility).max(1).sum() - (joint.sum(0) @ utility).max()


@pytest.mark.parametrize("seed", range(25))
def test_value_of_information_matches_brute_force_on_random_networks(seed):
    random = np.random.default_rng(seed)
    sizes, nodes, operands = random.integers(2, 4, 7), [], []
    for child, size in enumerate(sizes):
        parents = random.permutation(child)[:3].tolist()
        table = random.dirichlet(np.full(size, 0.5), tuple(sizes[parents]))
        nodes.append(Table(f"v{child}", tuple("abc"[:size]), tuple(f"v{p}" for p in parents), table))
        operands += [table, [*parents, child]]
    first, second, seen, *others = random.permutation(7).tolist()
    full = np.einsum(*operands, np.eye(sizes[seen])[0], [seen], range(7))
    full /= full.sum()
    terms = {v: random.normal(size=(sizes[v], 6)) for v in (first, second)}
    actions = {
        f"act{a}": {f"v{v}": dict(zip("abc", u[:, a], strict=False)) for v, u in terms.items()}
        for a in range(6)
    }
    costs = {f"v{v}": random.uniform(0, 0.05) for v in others}
    ranking = rank_network(Network(nodes), {f"v{seen}": "a"}, decision={"actions": actions, "costs": costs})

    assert {row["input"] for row in ranking} == costs.keys()
    assert [row["net"] for row in ranking] == sorted((row["net"] for row in ranking), reverse=True)
    utility = (terms[first][:, None] + terms[second]).reshape(-1, 6)
    for row in ranking:
        joint = np.einsum(full, range(7), [int(row["input"][1]), first, second])
        expected = value(joint.reshape(len(joint), -1), utility)
        assert row["net"] == approx(expected - costs[row["input"]], abs=1e-10)
        assert row["bits"] == approx(bits(joint.sum(1)) + bits(joint.sum(2)), abs=1e-10)


@pytest.mark.parametrize(
    ("sensor", "likelihoods"),
    [
        ({"bernoulli": {"no": 0.1, "yes": 0.8}}, np.array([[0.9, 0.2], [0.1, 0.8]])),
        ({"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 2, "sd": 3}}}, NORMALS),
        ({"poisson": {"no": 3, "yes": 7}}, poisson.pmf(np.arange(80)[:, None], [3, 7])),
    ],
)
def test_a_sensor_is_worth_what_summing_over_its_readings_gives(sensor, likelihoods):
    model = build_estimator({**STATIC, "inputs": {"s": sensor}, "decision": {"actions": ACTIONS}})
    (row,) = rank_inputs(model, model.start(), {})
    joint = likelihoods * PRIOR
    assert (row["bits"], row["value"]) == approx((bits(joint), value(joint)), abs=1e-4)


def test_a_reading_now_is_valued_for_a_decision_about_later():
    inputs = {"s": {"bernoulli": {"no": 0.1, "yes": 0.8}}}
    model = build_estimator({**STATIC, **HMM, "inputs": inputs, "decision": {"actions": ACTIONS, "in": 30}})
    state = model.start(0, {"ill": {"probs": {"no": 0.7, "yes": 0.3}}})
    moves = 0.5 + math.exp(-2 * RATE * 30) * (np.eye(2) - 0.5)
    expected = value(np.array([[0.9, 0.2], [0.1, 0.8]]) * PRIOR @ moves)
    assert expected > 0
    assert rank_inputs(model, state, {})[0]["value"] == approx(expected)


def test_a_continuous_node_is_integrated():
    reading = Gaussian("x", ("ill",), np.array([0.0, 2]), np.zeros((2, 0)), np.array([1.0, 3]))
    network = Network([Table("ill", ("no", "yes"), (), PRIOR), reading])
    (row,) = rank_network(network, decision={"actions": ACTIONS})
    assert (row["bits"], row["value"]) == approx((bits(NORMALS * PRIOR), value(NORMALS * PRIOR)), abs=2e-3)


def test_an_entity_is_not_asked_for_what_it_has_or_for_the_hidden_cause(scenarios):
    network = load_network(scenarios / "textbook/sepsis.yaml")
    model = build_estimator({"family": "network", "network": network, "publish": ["infection"]})
    held = {"fever": "yes"}
    state, _ = model.step(model.start(), Step(after=held))
    ranking = rank_inputs(model, state, held)
    assert ranking == rank_network(network, held, ["infection"])
    assert ranking[-1] == {"input": "high_white_count", "bits": 0}


def test_a_kalman_reading_is_worth_the_entropy_that_it_removes():
    model = build_estimator(KALMAN)
    before = model.start()
    after, _ = model.step(before, Step(fresh=[("y", 0.0)]))
    wide, narrow = (model.summarise(state)["beliefs"]["x"]["sd"] for state in (before, after))
    assert rank_inputs(model, before, {}) == [{"input": "y", "bits": approx(math.log2(wide / narrow))}]


@pytest.mark.parametrize("ahead", [0, 600])
def test_a_kalman_reading_has_the_closed_form_value_of_a_linear_bet(ahead):
    actions = {"bet": {"x": {-100: -100, 100: 100}}, "pass": 0}
    model = build_estimator({**KALMAN, "decision": {"actions": actions, "in": ahead}})
    spread_of_the_mean = 4**2 / 5 * math.exp(-ahead / 600)
    (row,) = rank_inputs(model, model.start(), {})
    assert row["value"] == approx(spread_of_the_mean * norm.pdf(0), rel=2e-3)


def test_other_families_and_large_rankings_are_refused(scenarios):
    for scenario, family in (("robots", "particle"), ("room", "room")):
        model = next(iter(load_config(scenarios / scenario).models.values()))
        with pytest.raises(TrackerError, match=f"{family} family cannot rank"):
            rank_inputs(model, None, {})
    network = Network(Table(f"v{i}", ("no", "yes"), (), PRIOR) for i in range(2001))
    with pytest.raises(TrackerError, match="the limit is 2,000"):
        rank_network(network, targets=list(network.nodes), candidates=list(network.nodes))


@pytest.mark.parametrize(("targets", "candidates"), [(1, 30), (30, 2), (20, 30)])
def test_a_ranking_queries_for_the_smaller_side_alone(monkeypatch, targets, candidates):
    flip, names = np.array([[0.9, 0.1], [0.2, 0.8]]), [f"v{i}" for i in range(30)]
    chain = [Table(child, ("no", "yes"), (parent,), flip) for parent, child in pairwise(names)]
    network, queries = Network([Table("v0", ("no", "yes"), (), PRIOR), *chain]), []
    posteriors = JunctionTree.posteriors
    monkeypatch.setattr(JunctionTree, "posteriors", lambda *given: queries.append(1) or posteriors(*given))
    ranking = rank_network(network, targets=names[:targets], candidates=names[-candidates:])
    assert len(queries) == 1 + min(targets, candidates)

    def shared(a, b):
        return bits((PRIOR @ matrix_power(flip, min(a, b)))[:, None] * matrix_power(flip, abs(a - b)))

    for row in ranking:
        expected = sum(shared(target, names.index(row["input"])) for target in range(targets))
        assert row["bits"] == approx(expected, abs=1e-10)
