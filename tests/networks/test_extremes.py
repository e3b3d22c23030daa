"""Wide nodes, long chains, tiny numbers and dense graphs."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import expit

from tracker.errors import TrackerError
from tracker.networks import Network, NoisyMax, Regression, Table

STATES = ("no", "yes")


def coin(name, p):
    return Table(name, STATES, (), np.array([1 - p, p]))


def sensor(name, parent, error):
    return Table(name, STATES, (parent,), np.array([[1 - error, error], [error, 1 - error]]))


def noisy_or(name, parents, strength, leak):
    effects = tuple(np.array([[1, 0], [1 - strength, strength]]) for _ in parents)
    return NoisyMax(name, STATES, tuple(parents), effects, np.array([1 - leak, leak]), (0, 1))


@pytest.fixture(scope="module")
def witnesses():
    return Network([coin("fact", 0.5), *(sensor(f"w{i}", "fact", 0.1) for i in range(3001))])


@pytest.mark.parametrize("method", ["junction_tree", "variable_elimination"])
def test_thousands_of_findings_that_nearly_cancel(witnesses, method):
    answer = witnesses.query({f"w{i}": STATES[i <= 1500] for i in range(3001)}, ["fact"], method=method)
    assert answer["fact"]["yes"] == pytest.approx(0.9, rel=1e-7)
    assert answer.log_evidence == pytest.approx(1500 * math.log(0.09) + math.log(0.5))


@pytest.mark.parametrize("method", ["junction_tree", "variable_elimination"])
def test_a_small_probability_is_never_zero(witnesses, method):
    def doubt(n):
        return witnesses.query({f"w{i}": "yes" for i in range(n)}, ["fact"], method=method)["fact"]["no"]

    assert doubt(200) == pytest.approx(9.0**-200, rel=1e-9, abs=0)
    assert doubt(315) == pytest.approx(9.0**-315, rel=1e-9, abs=0)
    assert 0 < doubt(3000) < 1e-300


def test_evidence_overturns_a_probability_too_small_for_a_float():
    alarm = Regression("alarm", STATES, ("cause",), "logit", -900.0, (np.array([0, math.log(3)]),))
    answer = Network([coin("cause", 0.5), alarm]).query({"alarm": "yes"})
    assert answer["cause"]["yes"] == pytest.approx(0.75)
    assert answer.log_evidence == pytest.approx(-900 + math.log(2))


def test_likelihoods_far_apart_do_not_make_evidence_impossible():
    network = Network([coin("a", 0.5), sensor("b", "a", 0)])
    answer = network.query({"a": {"likelihood": {"no": 1e-200, "yes": 1e200}}, "b": "no"})
    assert answer["a"] == {"no": 1, "yes": 0}


def test_a_long_chain_is_exact():
    network = Network([coin("0", 0.5), *(sensor(str(i + 1), str(i), 1e-4) for i in range(3000))])
    assert network.query({"3000": "yes"})["0"]["yes"] == pytest.approx(0.5 + 0.5 * (1 - 2e-4) ** 3000)


def test_noisy_or_with_500_parents_is_exact():
    causes = [f"c{i}" for i in range(500)]
    network = Network([*(coin(name, 0.002) for name in causes), noisy_or("fever", causes, 0.6, 0.01)])
    answer = network.query({"fever": "yes"})
    fever = 1 - 0.99 * (1 - 0.0012) ** 500
    assert answer.method == "junction_tree"
    assert answer["c7"]["yes"] == pytest.approx(0.002 * (1 - 0.99 * 0.4 * (1 - 0.0012) ** 499) / fever)


def test_the_explanation_of_a_wide_noisy_or_is_its_likeliest_cause():
    causes = [f"c{i}" for i in range(40)]
    priors = [coin(name, 0.05 if name == "c17" else 0.01) for name in causes]
    best = Network([*priors, noisy_or("fever", causes, 0.6, 0.001)]).most_probable({"fever": "yes"})
    assert [name for name in causes if best.states[name] == "yes"] == ["c17"]


@pytest.mark.slow
def test_absent_symptoms_leave_a_dense_noisy_or_network_exact():
    causes = [f"c{i}" for i in range(40)]
    symptoms = [noisy_or(f"s{i}", causes, 0.05, 0.01) for i in range(40)]
    network = Network([*(coin(name, 0.1) for name in causes), *symptoms])
    answer = network.query({f"s{i}": "no" for i in range(30)})
    assert answer.errors is None
    assert answer["c3"]["yes"] == pytest.approx(0.1 * 0.95**30 / (0.9 + 0.1 * 0.95**30))


def test_a_logit_with_40_parents_is_exact_once_most_are_observed():
    signs = [f"s{i}" for i in range(40)]
    risk = Regression("risk", STATES, tuple(signs), "logit", -4.0, tuple(np.array([0, 0.1]) for _ in signs))
    network = Network([*(coin(name, 0.5) for name in signs), risk])
    answer = network.query(dict.fromkeys(signs, "yes"))
    assert answer.errors is None
    assert answer["risk"]["yes"] == pytest.approx(0.5)
    answer = network.query(dict.fromkeys(signs[1:], "yes") | {"risk": "yes"})
    assert answer["s0"]["yes"] == pytest.approx(0.5 / (0.5 + expit(-0.1)))
    assert network.query(samples=2000).errors is not None


@pytest.mark.slow
def test_a_dense_network_is_sampled_without_allocating_its_tables():
    rng = np.random.default_rng(0)
    nodes = [coin(f"v{i}", 0.5) for i in range(5)]
    for i in range(5, 300):
        parents = tuple(f"v{j}" for j in rng.choice(i, 5, replace=False))
        nodes.append(Table(f"v{i}", STATES, parents, rng.dirichlet([2, 2], (2,) * 5)))
    network, evidence = Network(nodes), {f"v{i}": "yes" for i in range(298, 300)}
    tracemalloc.start()
    for method in ("junction_tree", "variable_elimination", "enumeration"):
        with pytest.raises(TrackerError, match=f"too dense for {method}"):
            network.query(evidence, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert network.query(evidence, samples=4000).errors["ess"] > 100
    assert network.joint(["v0", "v1"], evidence, samples=4000).standard_errors.shape == (2, 2)
    assert network.query({"v5": "yes"}, ["v0"]).errors is None
