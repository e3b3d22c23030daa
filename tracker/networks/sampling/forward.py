"""Samples each node after its parents: the core of prior, rejection and importance sampling."""

import math

import numpy as np

from tracker.kernels import kernel
from tracker.networks.nodes import Floats
from tracker.networks.sampling.program import (
    GAUSSIAN,
    KIND,
    LOG_ROOT_TAU,
    SIZE,
    SOFT,
    TABLE,
    Ints,
    choose,
    distribution,
    locate,
    normal,
)


@kernel()
def forward(
    nodes: Ints,
    edges: Ints,
    numbers: Floats,
    observed: Floats,
    rows: Ints,
    reject: bool,
    x: Floats,
    log_weights: Floats,
    rng: np.random.Generator,
) -> None:
    """Fills these `rows` of `x`, shape (nodes, samples), and adds the findings to the log-weights.

    With `reject`, an observed discrete node is drawn like any other, and a mismatch gives weight zero.
    """
    for i in rows:
        kind, size, soft, seen = nodes[i, KIND], nodes[i, SIZE], nodes[i, SOFT], observed[i]
        free = math.isnan(seen)
        p = np.empty(size)
        if kind == GAUSSIAN:
            for j in range(x.shape[1]):
                mean, sd = normal(nodes, edges, numbers, x, i, j)
                x[i, j] = mean + sd * rng.standard_normal() if free else seen
                if not free:
                    log_weights[j] -= 0.5 * ((seen - mean) / sd) ** 2 + math.log(sd) + LOG_ROOT_TAU
        elif kind == TABLE and free and soft < 0:
            for j in range(x.shape[1]):
                x[i, j] = choose(numbers, locate(nodes, edges, x, i, j), size, rng.random())
        else:
            for j in range(x.shape[1]):
                if kind == TABLE:
                    at = locate(nodes, edges, x, i, j)
                    for k in range(size):
                        p[k] = numbers[at + k]
                else:
                    distribution(nodes, edges, numbers, x, i, j, p)
                total = 1.0
                if soft >= 0:
                    total = 0.0
                    for k in range(size):
                        p[k] *= numbers[soft + k]
                        total += p[k]
                    log_weights[j] += np.log(total)
                if free or reject:
                    x[i, j] = choose(p, 0, size, total * rng.random())
                    if not free and x[i, j] != seen:
                        log_weights[j] = -np.inf
                else:
                    x[i, j] = seen
                    log_weights[j] += np.log(p[int(seen)])
