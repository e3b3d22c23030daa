"""Inference over whole sequences, with the arithmetic that a stream uses."""

import numpy as np

from tracker.estimators.hmm.chain import advance, advance_briefly
from tracker.numerics.kernels import kernel
from tracker.numerics.logspace import normalise
from tracker.numerics.types import Floats


@kernel()
def forward(log_prior: Floats, generator: Floats, gaps: Floats, evidence: Floats) -> Floats:
    """Filtered log-probabilities, (rows, states), from log-likelihoods of that shape.

    `gaps` holds the seconds since the row before, and infinity where a new sequence starts.
    """
    beliefs = np.empty_like(evidence)
    size, work = len(log_prior), np.empty((3, len(log_prior)))
    for t in range(len(gaps)):
        starts = t == 0 or gaps[t] == np.inf
        for i in range(size):
            beliefs[t, i] = log_prior[i] if starts else beliefs[t - 1, i]
        if not (starts or advance_briefly(beliefs[t], generator, gaps[t], work)):
            advance(beliefs[t], generator, gaps[t])
        for i in range(size):
            beliefs[t, i] += evidence[t, i]
        normalise(beliefs[t], size)
    return beliefs
