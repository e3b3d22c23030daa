"""Samplers against brute force: right on average, honest about their errors, and refusing when they must."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import tracker
from tracker.errors import TrackerError
from tracker.networks import sampling
from tracker.networks.evidence import ImpossibleEvidence
from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian, NoisyMax, Regression, Table
from tracker.networks.sampling import UnreliableSamples, weighting

STATES = ("no", "yes")
METHODS = ("rejection", "likelihood_weighting", "importance", "gibbs")
A, B = np.array([0.6, 0.4]), np.array([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]])
EFFECTS = np.array([[0, 1, 0], [0.3, 0.4, 0.3]]), np.array([[0, 1, 0], [0.1, 0.7, 0.2], [0.5, 0.2, 0.3]])
LEAK, SEVERITY = np.array([0.05, 0.85, 0.1]), (1, 2, 0)
EVIDENCE = {"r": "yes", "y": 1.5, "b": {"likelihood": {"0": 0.9, "1": 0.4, "2": 0.6}}}


def table(name, parents, rows):
    return Table(name, STATES, tuple(parents), np.array(rows, float))


def estimate(network, evidence, method, samples=4000, seed=0):
    return sampling.estimate(network, network.findings(evidence), None, method, samples, seed)


@pytest.fixture(scope="module")
def mixed():
    """One node of every kind."""
    return Network(
        [
            table("a", "", A),
            Table("b", tuple("012"), ("a",), B),
            NoisyMax("m", tuple("012"), ("a", "b"), EFFECTS, LEAK, SEVERITY),
            Gaussian("x", ("m",), np.array([1.0, 0, 0.5]), np.zeros((3, 0)), np.array([1.0, 0.8, 1.2])),
            Gaussian("y", ("x", "a"), np.array([0.0, 0.5]), np.array([[1.0], [0.6]]), np.array([1.0, 1.3])),
            Regression("r", STATES, ("x", "b"), "logit", 0.2, (np.array([0.8]), np.array([0, -0.5, 0.5]))),
        ]
    )


@pytest.fixture(scope="module")
def truth():
    x = np.linspace(-8, 9, 3401)
    joint = np.zeros((2, 3, 3, len(x)))
    for a, b, *drawn in itertools.product(range(2), *[range(3)] * 4):
        m = max(drawn, key=SEVERITY.index)
        p = A[a] * B[a, b] * EFFECTS[0][a, drawn[0]] * EFFECTS[1][b, drawn[1]] * LEAK[drawn[2]]
        p = p * stats.norm.pdf(x, (1, 0, 0.5)[m], (1, 0.8, 1.2)[m]) * (0.9, 0.4, 0.6)[b]
        p = p * stats.norm.pdf(1.5, (x, 0.5 + 0.6 * x)[a], (1, 1.3)[a])
        joint[a, b, m] += p * special.expit(0.2 + 0.8 * x + (0, -0.5, 0.5)[b]) * 0.005
    total = joint.sum()
    density = joint.sum(axis=(0, 1, 2)) / total
    return {
        ("a", "yes"): joint[1].sum() / total,
        ("b", "2"): joint[:, 2].sum() / total,
        ("m", "0"): joint[:, :, 0].sum() / total,
        ("x", "mean"): density @ x,
        ("x", "sd"): math.sqrt(density @ (x - density @ x) ** 2),
        ("x", "quantiles", "0.95"): np.interp(0.95, density.cumsum() - density / 2, x),
        (): math.log(total),
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_standard_errors_are_honest_over_seeds(mixed, truth, method):
    scores = {key: [] for key in truth if key or method != "gibbs"}
    for seed in range(100):
        answer = estimate(mixed, EVIDENCE, method, seed=seed)
        for key, found in scores.items():
            value, error = answer, answer.errors["standard_errors"]
            for step in key:
                value, error = value[step], error[step]
            if not key:
                value, error = answer.log_evidence, answer.errors["log_evidence"]
            found.append((value - truth[key]) / error)
    assert (answer.errors["r_hat"] is not None) == (method == "gibbs")
    for key, found in scores.items():
        assert abs(np.mean(found)) < 0.4, key
        assert 0.75 < np.std(found) < 1.3, key
    assert 0.92 < np.mean(np.abs([*scores.values()]) < 1.96) < 0.98


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_seed_repeats_its_answer(mixed, method):
    assert estimate(mixed, EVIDENCE, method, seed=3) == estimate(mixed, EVIDENCE, method, seed=3)
    assert estimate(mixed, EVIDENCE, method, seed=3) != estimate(mixed, EVIDENCE, method, seed=4)


def test_prior_draws_follow_the_tables(mixed):
    cases = sampling.draw(mixed, 50_000, seed=1)
    assert np.bincount(cases["b"]) / 50_000 == pytest.approx(A @ B, abs=0.01)
    assert estimate(mixed, {}, "prior")["a"]["yes"] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_a_noisy_or_takes_hundreds_of_parents(method):
    causes = [table(f"c{k}", "", [0.99, 0.01]) for k in range(200)]
    effects = (np.array([[1, 0], [0.5, 0.5]]),) * 200
    names = tuple(cause.name for cause in causes)
    network = Network([*causes, NoisyMax("e", STATES, names, effects, np.array([0.9, 0.1]), (0, 1))])
    answer = estimate(network, {"e": "yes"}, method)
    expected = 0.01 * (1 - 0.9 * 0.5 * 0.995**199) / (1 - 0.9 * 0.995**200)
    assert np.mean([answer[name]["yes"] for name in names]) == pytest.approx(expected, rel=0.05)


def test_an_absent_effect_counts_against_each_cause(mixed):
    joint = A[:, None] * B * EFFECTS[0][:, 1, None] * EFFECTS[1][:, 1] * LEAK[1]
    answer = estimate(mixed, {"m": "1"}, "importance")
    assert answer.log_evidence == pytest.approx(math.log(joint.sum()))
    assert answer["a"]["yes"] == pytest.approx(joint[1].sum() / joint.sum(), abs=0.03)


def test_a_split_proposal_is_corrected_by_its_weights(monkeypatch):
    monkeypatch.setattr(weighting, "LIMITS", (8,))
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(8), 2))
    chances = rng.uniform(0.01, 0.1, (len(pairs), 2, 2))
    chances[::5, 0, 1] = 0
    nodes = [table(f"c{k}", "", [0.5, 0.5]) for k in range(8)]
    for (i, j), p in zip(pairs, chances, strict=True):
        nodes.append(table(f"e{i}{j}", (f"c{i}", f"c{j}"), np.stack([1 - p, p], axis=-1)))
    states = np.array(list(itertools.product(range(2), repeat=8)))
    joint = np.prod([p[states[:, i], states[:, j]] for (i, j), p in zip(pairs, chances, strict=True)], axis=0)
    answer = estimate(Network(nodes), {node.name: "yes" for node in nodes[8:]}, "importance", 20_000)
    assert answer.errors["ess"] < 19_900
    assert answer.log_evidence == pytest.approx(math.log(joint.mean()), abs=4 * answer.errors["log_evidence"])
    for k in range(8):
        error = answer.errors["standard_errors"][f"c{k}"]["yes"]
        assert answer[f"c{k}"]["yes"] == pytest.approx(joint @ states[:, k] / joint.sum(), abs=4 * error)


@pytest.mark.parametrize("p", [0.5, 0.005])
@pytest.mark.parametrize("seed", range(5))
def test_trapped_chains_are_refused(p, seed):
    nodes = [
        table("a", "", [1 - p, p]),
        table("b", "a", np.eye(2)),
        table("c", "b", [[0.6, 0.4], [0.5, 0.5]]),
    ]
    with pytest.raises(UnreliableSamples, match="did not mix on a"):
        estimate(Network(nodes), {"c": "yes"}, "gibbs", seed=seed)


@pytest.mark.parametrize(
    ("method", "cause"), [("rejection", "too unlikely"), ("likelihood_weighting", "missed")]
)
def test_a_rare_cause_is_refused_rather_than_missed(method, cause):
    network = Network([table("a", "", [1 - 1e-7, 1e-7]), table("b", "a", [[1 - 1e-7, 1e-7], [0, 1]])])
    with pytest.raises(UnreliableSamples, match=cause):
        estimate(network, {"b": "yes"}, method)
    assert estimate(network, {"b": "yes"}, "importance")["a"]["yes"] == pytest.approx(0.5, abs=0.03)


def test_degenerate_weights_hand_over_to_gibbs():
    nodes = [
        Gaussian("x", (), np.array(0.0), np.zeros(0), np.array(1.0)),
        Gaussian("y", ("x",), np.array(0.0), np.ones(1), np.array(1.0)),
    ]
    answer = estimate(Network(nodes), {"y": 12}, "auto")
    assert answer.method == "gibbs"
    assert answer["x"]["mean"] == pytest.approx(6, abs=4 * answer.errors["standard_errors"]["x"]["mean"])


@pytest.mark.parametrize("method", METHODS)
def test_impossible_evidence_is_named(method):
    network = Network([table("a", "", [0.5, 0.5]), table("b", "a", np.eye(2)), table("c", "a", np.eye(2))])
    with pytest.raises(ImpossibleEvidence):
        estimate(network, {"b": "yes", "c": "no"}, method)


@pytest.mark.parametrize(
    ("method", "samples", "seed", "cause"),
    [
        ("prior", 1000, 0, "takes no evidence"),
        ("gibs", 1000, 0, "did you mean 'gibbs'"),
        ("gibbs", 10**12, 0, "samples must be"),
        ("gibbs", 0, 0, "samples must be"),
        ("gibbs", 1000, -1, "seed must be"),
    ],
)
def test_bad_settings_are_refused(mixed, method, samples, seed, cause):
    with pytest.raises(TrackerError, match=cause):
        mixed.query(EVIDENCE, method=method, samples=samples, seed=seed)


@pytest.mark.parametrize("name", ["link", "munin1"])
def test_the_fallback_stays_efficient_on_the_hardest_networks(public_data, name):
    network = tracker.load_network(public_data / "networks" / f"{name}.bif.gz")
    case = sampling.draw(network, 1)
    leaves = [key for key, children in network.children.items() if not children][::2]
    answer = estimate(network, {key: network.nodes[key].states[case[key][0]] for key in leaves}, "auto")
    assert answer.log_evidence < -10
    assert answer.errors["ess"] > 1000


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_proposal_stuck_on_a_wrong_explanation_is_not_believed(seed):
    rng, causes = np.random.default_rng(seed), 16
    nodes = [table(f"d{at}", "", [0.95, 0.05]) for at in range(causes)]
    present = np.indices([2] * causes).reshape(causes, -1)
    logs, evidence = np.log(np.where(present, 0.05, 0.95)).sum(axis=0), {}
    for number in range(50):
        parents, strengths = rng.choice(causes, 10, replace=False), rng.uniform(0.2, 0.9, 10)
        effects = tuple(np.array([[1, 0], [1 - q, q]]) for q in strengths)
        names = tuple(f"d{at}" for at in parents)
        nodes.append(NoisyMax(f"f{number}", STATES, names, effects, np.array([0.99, 0.01]), (0, 1)))
        absent = 0.99 * np.exp(np.log1p(-strengths) @ present[parents])
        seen = rng.random() > absent[0b111]
        evidence[f"f{number}"] = STATES[int(seen)]
        logs += np.log(1 - absent if seen else absent)
    answer = estimate(Network(nodes), evidence, "importance")
    assert answer.log_evidence == pytest.approx(special.logsumexp(logs), abs=0.3)
    for at, truth in enumerate(present @ special.softmax(logs)):
        assert answer[f"d{at}"]["yes"] == pytest.approx(truth, abs=0.08)
