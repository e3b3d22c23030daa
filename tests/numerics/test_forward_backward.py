from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import logsumexp

from tracker.errors import TrackerError
from tracker.estimators.hmm import Trellis
from tracker.numerics.forward_backward import END, backward, forward, log_filter, log_forward


def test_several_sequences_match_the_enumeration_of_all_paths():
    random = np.random.default_rng(0)
    prior, matrices = random.dirichlet(np.ones(2)), random.dirichlet(np.ones(2), (2, 2))
    moves, evidence = np.array([0, 1, END, END, 1, 1, END]), random.normal(0, 2, (7, 2))
    total, smoothed, transitions = 0.0, np.zeros(evidence.shape), np.zeros(matrices.shape)
    for path in product(range(2), repeat=7):
        links = list(zip(moves, path, path[1:], strict=False))
        chance = prior[path[0]] * np.exp(evidence[range(7), path].sum())
        chance *= np.prod([prior[to] if move == END else matrices[move, at, to] for move, at, to in links])
        total += chance
        smoothed[range(7), path] += chance
        for link in links:
            transitions[link] += chance * (link[0] != END)

    scaled, beliefs, logs = np.empty((7, 2)), np.empty((7, 2)), evidence.copy()
    assert forward(prior, matrices, moves, evidence, scaled, beliefs) == pytest.approx(np.log(total))
    assert log_forward(np.log(prior), np.log(matrices), moves, logs, None) == pytest.approx(np.log(total))
    np.testing.assert_allclose(beliefs, np.exp(logs))
    np.testing.assert_allclose(matrices * backward(matrices, moves, scaled, beliefs), transitions / total)
    np.testing.assert_allclose(beliefs, smoothed / total)


@pytest.mark.parametrize("rare", [1e-100, 1e-310])
@pytest.mark.parametrize("against", [-230.0, -712.0, -2000.0])
def test_a_first_reading_may_contradict_the_prior_by_any_amount(rare, against):
    trellis = Trellis([1.0, rare], np.full((2, 2), 0.5), [[against, 0.0], [0.0, 0.0]])
    joint = np.array([against, np.log(rare)])
    assert trellis.log_likelihood() == pytest.approx(logsumexp(joint), rel=1e-12)
    np.testing.assert_allclose(trellis.smooth()[0], np.exp(joint - logsumexp(joint)), atol=1e-100)


def test_only_a_single_row_may_come_with_no_matrix():
    none = np.empty((0, 2, 2))
    assert Trellis([0.25, 0.75], none, [[0.0, 0.0]], []).smooth().tolist() == [[0.25, 0.75]]
    with pytest.raises(TrackerError, match="'moves' must give"):
        Trellis([0.25, 0.75], none, np.zeros((2, 2)))


@pytest.mark.parametrize("size", [2, 5])
def test_pulls_act_through_each_gap_as_the_matrix_exponential_says(size):
    random = np.random.default_rng(size)
    generator = random.exponential(1e-3, (size, size))
    generator -= np.diag(generator.sum(axis=1))
    gaps = random.choice([0, 1, 60, 60, 3600, 3e5, np.inf], 200)
    pulls = -random.exponential(0.05, (4, size))[random.integers(4, size=200)]
    evidence, prior = random.normal(0, 2, (200, size)), random.dirichlet(np.ones(size))
    evidence[random.random(200) < 0.5] = 0
    belief, expected = prior, []
    for gap, pull, row in zip(gaps, pulls, evidence, strict=True):
        pulled = generator + np.diag(pull)
        pulled -= np.linalg.eigvals(pulled).real.max() * np.eye(size)
        belief = (belief @ expm(pulled * gap) if expected and gap < np.inf else prior) * np.exp(row)
        expected.append(belief := belief / belief.sum())
    found = log_filter(np.log(prior), generator, gaps, evidence, pulls)
    np.testing.assert_allclose(found, np.log(expected), atol=1e-7)


def test_a_pull_past_underflow_can_be_undone():
    pulls = np.array([[0, 0], [0, -1.0], [-1.0, 0], [-np.inf, 0]])
    found = log_filter(np.log([0.5, 0.5]), np.zeros((2, 2)), np.full(4, 5000.0), np.zeros((4, 2)), pulls)
    np.testing.assert_allclose(found[1:], [[0, -5000], np.log([0.5, 0.5]), [-np.inf, 0]], atol=1e-7)
