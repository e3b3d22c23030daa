"""Samples each node after its parents: the core of prior, rejection and importance sampling."""

import math

import numpy as np
from numpy.typing import NDArray

from tracker.networks.sampling.program import (
    FIRST,
    GAUSSIAN,
    KIND,
    LAST,
    PARENT,
    SIZE,
    SOFT,
    START,
    STEP,
    TABLE,
    choose,
    distribution,
    normal,
)
from tracker.numerics.gaussian import log_density
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Ints


@kernel(inline="always")
def _locate_all(nodes: Ints, edges: Ints, x: Floats, i: int, places: NDArray[np.uint64]) -> None:
    """Where the row of table i begins in each sample. A parent at a time makes loops that vectorise."""
    places[:] = nodes[i, START]
    for e in range(nodes[i, FIRST], nodes[i, LAST]):
        parent, step = x[edges[e, PARENT]], np.uint32(edges[e, STEP])
        for j in range(len(places)):
            places[j] += step * np.uint32(np.int32(parent[j]))


@kernel(nogil=True)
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
    places = np.empty(x.shape[1], dtype=np.uint64)
    for i in rows:
        kind, size, soft, seen = nodes[i, KIND], nodes[i, SIZE], nodes[i, SOFT], observed[i]
        free = math.isnan(seen)
        p = np.empty(size)
        if kind == TABLE:
            _locate_all(nodes, edges, x, i, places)
        if kind == GAUSSIAN:
            for j in range(x.shape[1]):
                mean, sd = normal(nodes, edges, numbers, x, i, j)
                x[i, j] = mean + sd * rng.standard_normal() if free else seen
                if not free:
                    log_weights[j] += log_density((seen - mean) / sd, sd)
        elif kind == TABLE and free and soft < 0:
            drawn = x[i]
            for j in range(len(drawn)):
                drawn[j] = rng.random()
            if size == 2:
                for j in range(len(drawn)):
                    drawn[j] = (numbers[places[j]] <= drawn[j]) & (numbers[places[j] + np.uint64(1)] > 0)
            else:
                for j in range(len(drawn)):
                    drawn[j] = choose(numbers, int(np.int64(places[j])), size, drawn[j])
        else:
            for j in range(x.shape[1]):
                if kind == TABLE:
                    for k in range(size):
                        p[k] = numbers[places[j] + np.uint64(k)]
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
