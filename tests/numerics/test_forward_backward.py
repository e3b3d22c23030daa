from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from tracker.errors import TrackerError
from tracker.estimators.hmm import Trellis
from tracker.numerics.forward_backward import END, backward, forward, log_forward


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
