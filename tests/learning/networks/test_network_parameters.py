import itertools

import numpy as np
import pytest
from scipy.stats import norm

from tracker.errors import TrackerError
from tracker.learning.networks import Cases, learn_parameters, log_likelihoods, predict
from tracker.networks import Network, Table
from tracker.networks.formats.spec import NetworkSpec
from tracker.networks.sampling import draw


def build(**variables):
    return NetworkSpec.model_validate({"variables": variables}).build()


def sample(network, rows, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        name: np.where(rng.random(rows) < missing, np.nan, column)
        for name, column in draw(network, rows, seed).items()
    }
    return Cases({name: node.states for name, node in network.nodes.items()}, columns)


def clinic(a, b):
    """Every kind of node. Different arguments give different numbers throughout."""
    return build(
        flu={"probs": a},
        old={"probs": b},
        cough={"table": {"flu=yes": b, "flu=no": a}},
        tired={"noisy_or": {"causes": {"flu=yes": b, "old=yes": a}, "leak": a / 2}},
        pain={
            "states": ["bad", "none", "mild"],
            "noisy_max": {
                "severity": ["none", "mild", "bad"],
                "causes": {"flu=yes": {"mild": a, "bad": b / 2}, "old=yes": {"mild": b}},
                "leak": {"mild": a / 3},
            },
        },
        heat={"normal": {"flu=yes": {"mean": 3 * b, "sd": b}, "flu=no": {"mean": a, "sd": 2 * a}}},
        pulse={"normal": {"mean": b, "slopes": {"heat": 5 * a}, "sd": b}},
        admitted={"logit": {"intercept": -b, "weights": {"heat": a, "old=yes": 2 * b}}},
        faint={"probit": {"intercept": -a, "weights": {"heat": b}}},
    )


def numbers(node):
    fields = ("probabilities", "effects", "leak", "intercept", "slopes", "sd", "terms")
    return np.concatenate(
        [
            np.ravel(part)
            for value in (getattr(node, field) for field in fields if hasattr(node, field))
            for part in (value if isinstance(value, tuple) else [value])
        ]
    )


def test_a_table_is_counts_plus_the_prior():
    like = build(a={"probs": 0.5}, b={"table": {"a=yes": 0.5, "a=no": 0.5}})
    cases = Cases.of({"a": ["yes"] * 3, "b": ["yes", "yes", "no"]}, like)
    for prior, chance in ((0, 2 / 3), (2, 3 / 5)):
        table = learn_parameters(like, cases, prior=prior).network.nodes["b"].probabilities
        np.testing.assert_allclose(table, [[0.5, 0.5], [1 - chance, chance]])


def test_a_structure_that_was_counted_once_still_notices_gaps_and_other_states():
    like = build(a={"probs": 0.5}, b={"table": {"a=yes": 0.5, "a=no": 0.5}})
    cases = sample(like, 50)
    assert not learn_parameters(like, cases).history
    assert learn_parameters(like, sample(like, 50, missing=0.2)).history
    with pytest.raises(TrackerError, match="different states"):
        learn_parameters(like, Cases({**cases.states, "b": cases.states["b"][::-1]}, cases.columns))


@pytest.mark.parametrize("missing", [0, 0.15])
def test_every_kind_of_node_is_recovered(missing):
    truth = clinic(0.3, 0.7)
    learned = learn_parameters(clinic(0.55, 0.2), sample(truth, 15_000, missing), tolerance=1e-4).network
    for name, node in truth.nodes.items():
        slack = 0.12 if name == "admitted" else 0.05
        np.testing.assert_allclose(numbers(learned.nodes[name]), numbers(node), atol=slack, err_msg=name)


@pytest.mark.slow
def test_em_never_lowers_the_likelihood():
    cases = sample(clinic(0.3, 0.7), 400, 0.3).without(["flu"])
    history = learn_parameters(
        clinic(0.55, 0.2), cases, prior=0, restarts=0, iterations=12, tolerance=0
    ).history
    assert len(history) == 13
    assert np.diff(history).min() > -1e-7
    assert history[-1] > history[0] + 100


def test_em_matches_enumeration_on_a_loop_with_a_hidden_node():
    rng = np.random.default_rng(1)
    parents = {"a": "", "b": "a", "c": "a", "d": "cb"}
    sizes = {"a": 2, "b": 3, "c": 2, "d": 3}
    start = Network(
        Table(n, tuple("xyz"[: sizes[n]]), tuple(ps), rng.dirichlet([2] * sizes[n], [sizes[p] for p in ps]))
        for n, ps in parents.items()
    )
    cases = sample(start, 150, 0.3).without(["b"])
    worlds = np.array(list(itertools.product(*map(range, sizes.values()))))
    rows = np.array([cases.columns[name] for name in sizes]).T[:, None]
    allowed = ((rows == worlds) | np.isnan(rows)).all(axis=2)
    cells = {n: tuple(worlds[:, "abcd".index(m)] for m in ps + n) for n, ps in parents.items()}
    tables, history = {name: node.probabilities for name, node in start.nodes.items()}, []
    for _ in range(5):
        joint = allowed * np.prod([tables[name][cells[name]] for name in tables], axis=0)
        history.append(np.log(joint.sum(axis=1)).sum())
        for name in tables:
            counts = np.zeros_like(tables[name])
            np.add.at(counts, cells[name], (joint / joint.sum(axis=1, keepdims=True)).sum(axis=0))
            tables[name] = counts / counts.sum(axis=-1, keepdims=True)

    learned = learn_parameters(start, cases, prior=0, restarts=0, iterations=5, tolerance=0)
    np.testing.assert_allclose(learned.history[:5], history, rtol=1e-12)
    for name, table in tables.items():
        np.testing.assert_allclose(learned.network.nodes[name].probabilities, table, rtol=1e-9)


def test_restarts_find_a_mixture_from_a_symmetric_guess():
    def mixture(share, low, high):
        rows = {"kind=no": {"mean": low, "sd": 1}, "kind=yes": {"mean": high, "sd": 1}}
        return build(kind={"probs": share}, x={"normal": rows})

    cases = sample(mixture(0.3, 0, 4), 1500).without(["kind"])
    network = learn_parameters(mixture(0.5, 1, 1), cases).network
    x = network.nodes["x"]
    np.testing.assert_allclose(sorted(x.intercept), [0, 4], atol=0.2)
    joint = network.nodes["kind"].probabilities * norm.pdf(cases.columns["x"][:, None], x.intercept, x.sd)
    np.testing.assert_allclose(log_likelihoods(network, cases), np.log(joint.sum(axis=1)))
    np.testing.assert_allclose(predict(network, cases, "kind"), joint / joint.sum(axis=1, keepdims=True))


def test_data_that_cannot_be_learned_from_is_refused():
    like = build(a={"probs": 0.5}, b={"function": {"a=yes": "yes", "else": "no"}})
    with pytest.raises(TrackerError, match="contradict"):
        learn_parameters(like, Cases.of({"a": ["yes"], "b": ["no"]}, like))
    with pytest.raises(TrackerError, match="maybe"):
        Cases.of({"a": ["maybe"]}, like)
    with pytest.raises(TrackerError, match="only a discrete node can be hidden"):
        learn_parameters(clinic(0.3, 0.7), sample(clinic(0.3, 0.7), 10).without(["heat"]))
