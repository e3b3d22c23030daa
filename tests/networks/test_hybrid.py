"""Continuous variables, against dense joint normals and SciPy's integrators."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian, Regression, Table

STATES = ("no", "yes")


def coin(name, p=0.3):
    return Table(name, STATES, (), np.array([1 - p, p]))


def normal(name, parents, intercept, slopes, sd):
    intercept = np.array(intercept, float)
    slopes = np.broadcast_to(np.array(slopes, float), (*intercept.shape, np.shape(slopes)[-1]))
    return Gaussian(
        name, tuple(parents), intercept, slopes, np.broadcast_to(np.array(sd, float), intercept.shape)
    )


def switch(name, link, intercept, **terms):
    terms = {parent: np.atleast_1d(np.array(term, float)) for parent, term in terms.items()}
    return Regression(name, STATES, tuple(terms), link, intercept, tuple(terms.values()))


def harvest():
    return Network(
        [
            coin("subsidy"),
            normal("harvest", [], 5, [], 1),
            normal("cost", ["subsidy", "harvest"], [12.5, 7.5], [-0.5], 1),
            switch("buys", "probit", 6.0, cost=-1),
        ]
    )


def test_harvest_has_the_textbook_answers_by_default():
    network = harvest()
    assert network.query({"subsidy": "yes"})["buys"]["yes"] == pytest.approx(special.ndtr(1 / 1.5), abs=1e-12)
    assert network.query({"subsidy": "no"})["buys"]["yes"] == pytest.approx(0.003830, abs=1e-6)
    answer = network.query({"buys": "yes"})
    assert answer["subsidy"]["yes"] == pytest.approx(0.988185, abs=1e-6)
    assert (answer.method, answer.errors) == ("quadrature", None)
    assert network.query({"cost": 5})["buys"]["yes"] == pytest.approx(special.ndtr(1))


def test_joint_questions_are_exact_too():
    network, both = harvest(), 0.3 * special.ndtr(1 / 1.5)
    assert network.joint(["subsidy", "buys"])["yes", "yes"] == pytest.approx(both, abs=1e-9)
    assert network.probability("subsidy=yes | buys=yes") == pytest.approx(0.988185, abs=1e-6)
    assert network.evidence_probability({"buys": "yes", "subsidy": "yes"}) == pytest.approx(both, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_random_networks_match_the_mixture_of_joint_normals(seed):
    rng, size = np.random.default_rng(seed), 5
    links = np.tril(rng.random((size, size)) < 0.5, -1)
    slopes = rng.normal(size=(size, 2, size)) * links[:, None]
    intercepts, sds, owners = (
        rng.normal(size=(size, 2)),
        rng.uniform(0.5, 2, (size, 2)),
        rng.integers(2, size=size),
    )
    second = np.array([[0.8, 0.2], [0.4, 0.6]])
    nodes = [coin("d0"), Table("d1", STATES, ("d0",), second)]
    for i in range(size):
        parents = [*(f"x{j}" for j in np.flatnonzero(links[i])), f"d{owners[i]}"]
        nodes.append(normal(f"x{i}", parents, intercepts[i], slopes[i][:, links[i]], sds[i]))
    seen, values = [1, 4], rng.normal(size=2)
    evidence = {"x1": values[0], "x4": values[1], "d1": {"likelihood": {"no": 0.2, "yes": 0.7}}}
    answer = Network(nodes).query(evidence)

    weights, means, variances = [], [], []
    for d in itertools.product(range(2), repeat=2):
        pick = np.arange(size), np.array(d)[owners]
        spread = np.linalg.inv(np.eye(size) - slopes[pick])
        mean, cov = spread @ intercepts[pick], spread @ np.diag(sds[pick] ** 2) @ spread.T
        gain = cov[:, seen] @ np.linalg.inv(cov[np.ix_(seen, seen)])
        density = stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).pdf(values)
        weights.append((0.7, 0.3)[d[0]] * second[d] * (0.2, 0.7)[d[1]] * density)
        means.append(mean + gain @ (values - mean[seen]))
        variances.append(np.diag(cov - gain @ cov[seen]))
    assert answer.method == "conditional_gaussian"
    assert answer.log_evidence == pytest.approx(math.log(sum(weights)))
    weights, means, variances = np.array(weights) / sum(weights), np.array(means), np.array(variances)
    assert answer["d0"]["yes"] == pytest.approx(weights[2:].sum())
    assert (answer["x1"]["mean"], answer["x1"]["sd"]) == (values[0], 0)
    for i in (0, 2, 3):
        got, mean = answer[f"x{i}"], weights @ means[:, i]
        assert got["mean"] == pytest.approx(mean)
        assert got["sd"] ** 2 == pytest.approx(weights @ (variances[:, i] + means[:, i] ** 2) - mean**2)
        for level, point in got["quantiles"].items():
            below = weights @ stats.norm.cdf(point, means[:, i], np.sqrt(variances[:, i]))
            assert below == pytest.approx(float(level))


@pytest.mark.parametrize(("link", "curve"), [("probit", special.ndtr), ("logit", special.expit)])
@pytest.mark.parametrize("slope", [0.7, 300])
def test_links_on_one_number_match_numerical_integration(link, curve, slope):
    nodes = [normal("x", [], 1, [], 2), switch("a", link, -slope, x=slope), switch("b", link, 2.0, x=-0.5)]
    answer = Network([*nodes, switch("c", link, -3.0, x=1.5)]).query({"a": "yes", "b": "no"})

    def total(f, high=25):
        def density(x):
            return f(x) * math.exp(-((x - 1) ** 2) / 8) * curve(slope * (x - 1)) * curve(0.5 * x - 2)

        return integrate.quad(density, -25, high, points=[0.9, 1, 1.1], limit=200)[0] / math.sqrt(8 * math.pi)

    mass = total(lambda x: 1)
    assert answer.log_evidence == pytest.approx(math.log(mass), abs=1e-7)
    assert answer["x"]["mean"] == pytest.approx(total(lambda x: x) / mass, abs=1e-7)
    assert answer["c"]["yes"] == pytest.approx(total(lambda x: curve(1.5 * x - 3)) / mass, abs=1e-7)
    median = optimize.brentq(lambda point: total(lambda x: 1, point) / mass - 0.5, 1.2, 10)
    assert answer["x"]["quantiles"]["0.5"] == pytest.approx(median, abs=2e-5)


def test_a_finding_far_in_the_tail_keeps_its_probability():
    answer = Network([normal("x", [], 0, [], 1), switch("a", "probit", -80.0, x=1)]).query({"a": "yes"})
    assert answer.log_evidence == pytest.approx(special.log_ndtr(-80 / math.sqrt(2)))
    assert answer["x"]["mean"] == pytest.approx(40.0125, abs=1e-4)


def test_a_reading_is_no_less_possible_for_fitting_a_ruled_out_state():
    network = Network([coin("d", 0.0), normal("x", ["d"], [0, 100], [], 1)])
    answer = network.query({"x": 100})
    assert answer["d"]["no"] == 1
    assert answer.log_evidence == pytest.approx(stats.norm.logpdf(100))


def test_opposed_outliers_are_weighed_against_each_other():
    network = Network([coin("d", 0.5), *(normal(name, ["d"], [0, 100], [], 1) for name in "xy")])
    assert network.query({"x": 0.01, "y": 100})["d"]["yes"] == pytest.approx(special.expit(1))


def test_many_discrete_variables_do_not_multiply():
    nodes = [normal("level", [], 0, [], 1)]
    for k in range(40):
        nodes += [coin(f"d{k}"), normal(f"x{k}", [f"d{k}", "level"], [0, 2], [1], 1)]
    network = Network(nodes)
    for evidence, mean in (({}, 0.6), ({"level": 1, "x0": 2}, 1.6)):
        answer = network.query(evidence)
        assert answer.errors is None
        assert answer["x39"]["mean"] == pytest.approx(mean)


def test_links_on_several_numbers_are_sampled_and_say_so():
    nodes = [normal("x", [], 0, [], 1), normal("y", ["x"], 0, [1], 1)]
    network = Network([*nodes, switch("a", "probit", 0.0, x=1), switch("b", "probit", 0.0, y=1)])
    answer = network.query({"a": "yes", "b": "yes"}, samples=20_000)
    orthant = 0.25 + math.asin(1 / math.sqrt(6)) / math.tau
    assert answer.method == "importance"
    assert answer.log_evidence == pytest.approx(math.log(orthant), abs=4 * answer.errors["log_evidence"])
