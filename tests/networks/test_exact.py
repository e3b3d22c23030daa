"""The exact methods agree with the definition of a network, summed case by case in plain Python."""

import itertools
import math

import numpy as np
import pytest

from tracker.networks import ImpossibleEvidence, Network, NoisyMax, Regression, Table
from tracker.networks.exact import elimination, factors

METHODS = ("junction_tree", "variable_elimination", "enumeration")


def random_network(rng):
    def rows(*shape):
        weights = rng.random(shape) * (rng.random(shape) > 0.25)
        weights[..., rng.integers(shape[-1])] += 0.1
        return weights / weights.sum(axis=-1, keepdims=True)

    nodes = []
    for at in range(rng.integers(1, 9)):
        parents = [nodes[i] for i in rng.permutation(at)[: rng.integers(0, 6)]]
        names, sizes = tuple(p.name for p in parents), [len(p.states) for p in parents]
        states = tuple("abc"[: rng.choice([1, 2, 2, 2, 3, 3])])
        kind, n = rng.random(), len(states)
        if kind < 0.4:
            effects, severity = tuple(rows(size, n) for size in sizes), tuple(map(int, rng.permutation(n)))
            nodes.append(NoisyMax(f"v{at}", states, names, effects, rows(n), severity))
        elif kind < 0.6 and n == 2:
            terms = tuple(rng.normal(size=size) for size in sizes)
            nodes.append(Regression(f"v{at}", states, names, rng.choice(["logit", "probit"]), 0.3, terms))
        else:
            nodes.append(Table(f"v{at}", states, names, rows(*sizes, n)))
    return Network(nodes[i] for i in rng.permutation(len(nodes)))


def conditional(node, case):
    state, given = case[node.name], [case[parent] for parent in node.parents]
    if isinstance(node, Table):
        return node.probabilities[(*given, state)]
    if isinstance(node, Regression):
        score = node.intercept + sum(term[i] for term, i in zip(node.terms, given, strict=True))
        p = 1 / (1 + math.exp(-score)) if node.link == "logit" else math.erfc(-score / math.sqrt(2)) / 2
        return p if state else 1 - p
    draws = [node.leak, *(effect[i] for effect, i in zip(node.effects, given, strict=True))]
    rank = node.severity.index(state)
    below, up_to = (math.prod(sum(d[s] for s in node.severity[:k]) for d in draws) for k in (rank, rank + 1))
    return up_to - below


def problem(seed):
    """A network, some evidence, and P(case, evidence) with an axis for each variable."""
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    evidence, likelihoods = {}, {}
    for name, node in network.nodes.items():
        if (kind := rng.random()) < 0.2:
            evidence[name] = str(rng.choice(node.states))
            likelihoods[name] = [state == evidence[name] for state in node.states]
        elif kind < 0.35:
            likelihoods[name] = rng.random(len(node.states)) * 3
            evidence[name] = {"likelihood": dict(zip(node.states, likelihoods[name], strict=True))}
    joint = np.zeros([len(node.states) for node in network.nodes.values()])
    for states in itertools.product(*map(range, joint.shape)):
        case = dict(zip(network.nodes, states, strict=True))
        weight = math.prod(weights[case[name]] for name, weights in likelihoods.items())
        joint[states] = weight * math.prod(conditional(node, case) for node in network.nodes.values())
    return network, evidence, joint


@pytest.fixture(params=["tabulated", "chained"])
def noisy_max_form(request, monkeypatch):
    if request.param == "chained":
        monkeypatch.setattr(factors.factorise, "__defaults__", (0,))


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_random_networks_match_the_definition(seed, noisy_max_form):
    network, evidence, joint = problem(seed)
    names, total = list(network.nodes), joint.sum()
    assert network.evidence_probability(evidence) == pytest.approx(total, rel=1e-9, abs=0)
    if total == 0:
        for method in METHODS:
            with pytest.raises(ImpossibleEvidence):
                network.query(evidence, method=method)
        with pytest.raises(ImpossibleEvidence):
            network.most_probable(evidence)
        return
    axes = list(range(len(names)))
    for method in METHODS:
        answer = network.query(evidence, method=method)
        assert (answer.method, answer.errors, list(answer)) == (method, None, names)
        assert answer.log_evidence == pytest.approx(math.log(total), abs=1e-9)
        for axis, name in enumerate(names):
            assert list(answer[name].values()) == pytest.approx(
                np.einsum(joint, axes, [axis]) / total, abs=1e-12
            )
    for method in METHODS[1:]:
        some = axes[::-2]
        found = network.joint([names[axis] for axis in some], evidence, method=method)
        assert found.probabilities == pytest.approx(np.einsum(joint, axes, some) / total, abs=1e-12)
        best = network.most_probable(evidence, method=method)
        at = tuple(network.positions[name][best.states[name]] for name in names)
        assert joint[at] == pytest.approx(joint.max(), rel=1e-9)
        assert best.probability == pytest.approx(joint.max() / total)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_the_search_for_an_explanation_sums_over_auxiliary_variables(seed, monkeypatch):
    monkeypatch.setattr(factors.factorise, "__defaults__", (0,))
    choose = elimination.choose_order

    def refuse_to_sum_first(*args, first=(), **options):
        if len(first) and not searched:
            searched.append(True)
            raise factors.TooDense("forced")
        return choose(*args, first=first, **options)

    searched = []
    monkeypatch.setattr(elimination, "choose_order", refuse_to_sum_first)
    network, _, _ = problem(seed)
    expected = network.most_probable(method="enumeration").probability
    assert network.most_probable().probability == pytest.approx(expected)
