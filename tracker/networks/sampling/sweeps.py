"""The Gibbs sampler's kernel: redraws each variable given its Markov blanket."""

import math

import numpy as np

from tracker.networks.sampling.program import (
    CHILD,
    GAUSSIAN,
    KIND,
    NOISY_MAX,
    PARENT,
    SIZE,
    SLOPE,
    SOFT,
    START,
    STEP,
    TABLE,
    choose,
    distribution,
    locate,
    normal,
)
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints


@kernel(nogil=True)
def sweep(
    nodes: Ints,
    edges: Ints,
    numbers: Floats,
    rows: Ints,
    outgoing: Ints,
    spans: Ints,
    state: Floats,
    out: Floats,
    offered: Floats,
    rng: np.random.Generator,
) -> None:
    """Runs one chain from `state`, shape (nodes, 1), and keeps each sweep over `rows` in a column of `out`.

    `outgoing[spans[i] : spans[i + 1]]` are the edges from node i to the children that bear on the evidence.
    `offered`, shape (nodes, most states), sums the weight that each state was given when it might be drawn.
    """
    x, widest = state, max(2, nodes[:, SIZE].max())
    p, scratch = np.empty(widest), np.empty(widest)
    # For a noisy-MAX node and each level, the product over its parents, so that one can be taken out of it.
    logs, zeros = np.zeros((len(nodes), widest)), np.zeros((len(nodes), widest))
    for e in outgoing:
        if nodes[edges[e, CHILD], KIND] == NOISY_MAX:
            _account(nodes, edges, numbers, int(x[edges[e, PARENT], 0]), e, 1.0, logs, zeros)
    for j in range(out.shape[1]):
        for i in rows:
            size = nodes[i, SIZE]
            if size == 0:
                _redraw_number(nodes, edges, numbers, x, i, outgoing[spans[i] : spans[i + 1]], scratch, rng)
                continue
            old = int(x[i, 0])
            if nodes[i, KIND] == TABLE:
                at = locate(nodes, edges, x, i, 0)
                for k in range(size):
                    p[k] = numbers[at + k]
            else:
                distribution(nodes, edges, numbers, x, i, 0, p)
            if nodes[i, SOFT] >= 0:
                for k in range(size):
                    p[k] *= numbers[nodes[i, SOFT] + k]
            for o in range(spans[i], spans[i + 1]):
                e = outgoing[o]
                child, step = edges[e, CHILD], edges[e, STEP]
                if nodes[child, KIND] == TABLE:
                    at = locate(nodes, edges, x, child, 0) + int(x[child, 0]) - old * step
                    for k in range(size):
                        p[k] *= numbers[at + k * step]
                elif nodes[child, KIND] == NOISY_MAX:
                    _weigh_by_maximum(nodes, edges, numbers, x, e, logs, zeros, p)
                else:
                    _weigh_by_score(nodes, edges, numbers, x, e, scratch, p)
                top = 0.0
                for k in range(size):
                    top = max(top, p[k])
                if 0.0 < top < 1e-50:  # Many children would underflow.
                    for k in range(size):
                        p[k] /= top
            total = 0.0
            for k in range(size):
                total += p[k]
                offered[i, k] += p[k]
            if total > 0.0:
                x[i, 0] = choose(p, 0, size, total * rng.random())
            if x[i, 0] != old:
                for o in range(spans[i], spans[i + 1]):
                    if nodes[edges[outgoing[o], CHILD], KIND] == NOISY_MAX:
                        _account(nodes, edges, numbers, old, outgoing[o], -1.0, logs, zeros)
                        _account(nodes, edges, numbers, int(x[i, 0]), outgoing[o], 1.0, logs, zeros)
        for i in range(len(nodes)):
            out[i, j] = x[i, 0]


@in_place()
def _account(
    nodes: Ints, edges: Ints, numbers: Floats, state: int, e: int, sign: float, logs: Floats, zeros: Floats
) -> None:
    """Puts this state of edge e's parent into the noisy-MAX child's products; sign -1 takes it out."""
    child = edges[e, CHILD]
    size = nodes[child, SIZE]
    for level in range(size - 1):
        factor = numbers[edges[e, STEP] + size * state + level]
        if factor == 0.0:
            zeros[child, level] += sign
        elif factor != 1.0:
            logs[child, level] += sign * math.log(factor)


@in_place()
def _weigh_by_maximum(
    nodes: Ints, edges: Ints, numbers: Floats, x: Floats, e: int, logs: Floats, zeros: Floats, p: Floats
) -> None:
    """Multiplies `p` by the likelihood of edge e's noisy-MAX child, up to a constant."""
    child = edges[e, CHILD]
    size, start, level = nodes[child, SIZE], nodes[child, START], 0
    while numbers[start + level] != x[child, 0]:
        level += 1
    ratio, own = 0.0, edges[e, STEP] + size * int(x[edges[e, PARENT], 0]) + level
    if level > 0 and zeros[child, level - 1] == (numbers[own - 1] == 0.0):
        # The products hold this parent's present state too, so it is divided out.
        below = numbers[start + size + level - 1] / (numbers[own - 1] or 1.0)
        at_most = numbers[start + size + level] / ((numbers[own] or 1.0) if level < size - 1 else 1.0)
        ratio = below / at_most * math.exp(logs[child, level - 1] - logs[child, level])
        if abs(ratio - 1.0) < 1e-13:  # Rounding in the running sums must not make the impossible possible.
            ratio = 1.0
    for k in range(nodes[edges[e, PARENT], SIZE]):
        at = edges[e, STEP] + size * k + level
        p[k] *= max(numbers[at] - ratio * numbers[at - 1], 0.0)


@in_place()
def _weigh_by_score(
    nodes: Ints, edges: Ints, numbers: Floats, x: Floats, e: int, scratch: Floats, p: Floats
) -> None:
    """Multiplies `p` by the likelihood of edge e's Gaussian or regression child, up to a constant."""
    i, child = edges[e, PARENT], edges[e, CHILD]
    old, top = x[i, 0], -np.inf
    for k in range(nodes[i, SIZE]):
        x[i, 0] = k
        if nodes[child, KIND] == GAUSSIAN:
            mean, sd = normal(nodes, edges, numbers, x, child, 0)
            p[k] = np.log(p[k] / sd) - 0.5 * ((x[child, 0] - mean) / sd) ** 2
        else:
            distribution(nodes, edges, numbers, x, child, 0, scratch)
            p[k] = np.log(p[k] * scratch[int(x[child, 0])])
        top = max(top, p[k])
    x[i, 0] = old
    for k in range(nodes[i, SIZE]):
        p[k] = math.exp(p[k] - top)


@kernel()
def _redraw_number(
    nodes: Ints,
    edges: Ints,
    numbers: Floats,
    x: Floats,
    i: int,
    outgoing: Ints,
    scratch: Floats,
    rng: np.random.Generator,
) -> None:
    """Proposes from the exact conditional given the Gaussian neighbours; regression children may veto it."""
    old = x[i, 0]
    mean, sd = normal(nodes, edges, numbers, x, i, 0)
    precision, pull = 1.0 / sd**2, (mean - old) / sd**2
    for e in outgoing:
        child = edges[e, CHILD]
        if nodes[child, KIND] == GAUSSIAN:
            slope = numbers[locate(nodes, edges, x, child, 0) + edges[e, SLOPE]]
            mean, sd = normal(nodes, edges, numbers, x, child, 0)
            precision += (slope / sd) ** 2
            pull += slope * (x[child, 0] - mean) / sd**2
    new = old + pull / precision + rng.standard_normal() / math.sqrt(precision)
    log_ratio = 0.0
    for e in outgoing:
        child = edges[e, CHILD]
        if nodes[child, KIND] != GAUSSIAN:
            for value, sign in ((old, -1.0), (new, 1.0)):
                x[i, 0] = value
                distribution(nodes, edges, numbers, x, child, 0, scratch)
                log_ratio += sign * np.log(scratch[int(x[child, 0])])
    x[i, 0] = new if rng.random() < math.exp(log_ratio) else old
