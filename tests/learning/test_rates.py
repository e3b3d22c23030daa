import numpy as np
import pytest
from scipy.linalg import expm

from tracker.learning.rates import fit_rates


def test_rates_are_recovered_when_jumps_hide_between_rows():
    generator = np.array([[-0.3, 0.2, 0.1], [0.4, -0.6, 0.2], [0.15, 0.25, -0.4]])
    random = np.random.default_rng(0)
    lengths = np.array([0.3, 1.0, 2.5, 1e6])
    before, which = random.integers(3, size=60_000), random.integers(4, size=60_000)
    moves = expm(generator * lengths[:, None, None])[which, before]
    after = (random.random((60_000, 1)) > moves.cumsum(axis=1)[:, :2]).sum(axis=1)
    assert fit_rates(before, after, lengths[which], 3) == pytest.approx(generator, rel=0.1)


def test_a_jump_that_was_never_seen_stays_possible():
    states = np.array([0] * 50 + [1] * 50)
    generator = fit_rates(states[:-1], states[1:], np.ones(99), 2)
    assert 0 < generator[1, 0] < generator[0, 1] < 0.05
