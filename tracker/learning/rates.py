"""Jump rates of a Markov chain whose state was noted at irregular times."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from tracker.estimators.emissions import Floats

_PRIOR_JUMPS = 0.5
"""Imagined jumps out of each state, so that one that was never seen stays possible."""


def fit_rates(before: NDArray[np.intp], after: NDArray[np.intp], gaps: Floats, size: int) -> Floats:
    """The generator, (from, to) per second, for pairs of states noted `gaps` > 0 seconds apart.

    Counting changes misses jumps that are undone between two rows, so it only starts an EM
    (Bladt and Sørensen 2005), whose expectations are blocks of one exponential (Van Loan 1978).
    """
    # Gaps within a tenth of each other share an exponential.
    _, bucket = np.unique(np.round(10 * np.log(gaps)), return_inverse=True)
    lengths = (np.bincount(bucket, gaps) / np.bincount(bucket))[:, None, None]
    pairs = np.zeros((len(lengths), size, size))
    np.add.at(pairs, (bucket, before, after), 1.0)
    typical = float(np.median(gaps))

    generator = _generator(pairs.sum(axis=0), pairs.sum(axis=(0, 2)) * typical, typical)
    block = np.zeros((len(lengths), 2 * size, 2 * size))
    for _ in range(100):
        block[:, :size, :size] = block[:, size:, size:] = generator.T
        block[:, :size, size:] = pairs / np.maximum(expm(generator * lengths), 1e-12)
        integrals = expm(block * lengths)[:, :size, size:].sum(axis=0)
        previous, generator = generator, _generator(generator * integrals, np.diag(integrals), typical)
        if np.allclose(generator, previous, rtol=1e-4, atol=0):
            break
    return generator


def _generator(jumps: Floats, seconds_in_state: Floats, typical_gap: float) -> Floats:
    rates = (jumps + _PRIOR_JUMPS / (len(jumps) - 1)) / (seconds_in_state[:, None] + typical_gap)
    np.fill_diagonal(rates, 0.0)
    np.fill_diagonal(rates, -rates.sum(axis=1))
    return rates
