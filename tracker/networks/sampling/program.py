"""A network and its evidence as flat arrays, and the kernels that read one node's distribution from them.

Samples are the columns of an array `x` with a row for each node: a state's position, or a number.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Table
from tracker.numerics.gaussian import cdf, log_density
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints

TABLE, NOISY_MAX, GAUSSIAN, PROBIT, LOGIT = range(5)
KIND, SIZE, FIRST, LAST, START, SOFT = range(6)
"""Columns of `nodes`: its edges are FIRST to LAST; START and SOFT (-1 if none) point into `numbers`."""
PARENT, CHILD, STEP, SLOPE = range(4)
"""Columns of `edges`. STEP is a stride, or where the parent's own numbers begin. SLOPE is -1 if discrete."""


@dataclass(frozen=True)
class Program:
    """What the sampling kernels read: a row of `nodes` for each node, and of `edges` for each arc."""

    rows: dict[str, int]
    """Each node's row, in topological order."""
    nodes: Ints
    edges: Ints
    numbers: Floats
    observed: Floats
    """For each node, its state or value, or else NaN."""
    log_bound: Floats
    """For each node, an upper bound on the log-likelihood of its finding; 0 without one."""


def compile_program(network: Dag, findings: Findings, variables: Iterable[str]) -> Program:
    """Lays out the nodes that bear on these variables and findings."""
    relevant = network.ancestry([*variables, *findings.names()])
    rows = {name: at for at, name in enumerate(name for name in network.order if name in relevant)}
    edges: list[tuple[int, ...]] = []
    nodes, blocks, start = [], [np.zeros(0)], 0
    observed, log_bound = np.full(len(rows), np.nan), np.zeros(len(rows))
    for name, at in rows.items():
        node = network.nodes[name]
        kind, block, steps = _layout(network, node, start)
        soft = -1
        if name in findings.soft:
            soft, block = start + block.size, np.append(block, findings.soft[name])
            log_bound[at] = math.log(findings.soft[name].max())
        elif name in findings.hard:
            observed[at] = findings.hard[name]
        elif name in findings.values and isinstance(node, Gaussian):
            observed[at], log_bound[at] = findings.values[name], log_density(0.0, node.sd.min())
        nodes.append((kind, len(node.states), len(edges), len(edges) + len(steps), start, soft))
        edges += [(rows[parent], at, *step) for parent, step in zip(node.parents, steps, strict=True)]
        blocks.append(block)
        start += block.size
    return Program(
        rows,
        np.array(nodes, np.int64).reshape(-1, 6),
        np.array(edges, np.int64).reshape(-1, 4),
        np.concatenate(blocks),
        observed,
        log_bound,
    )


def _layout(network: Dag, node: Node, start: int) -> tuple[int, Floats, list[tuple[int, int]]]:
    """A node's kind, its numbers, and the STEP and SLOPE of each edge into it."""
    sizes = network.shape(node.parents)
    if isinstance(node, Table):
        shape = node.probabilities.shape
        return TABLE, node.probabilities.ravel(), [(math.prod(shape[k + 1 :]), -1) for k in range(len(sizes))]
    if isinstance(node, Gaussian):
        table = np.concatenate([node.intercept[..., None], node.sd[..., None], node.slopes], axis=-1)
        strides = (math.prod(table.shape[k + 1 :]) for k in range(table.ndim))
        slopes = iter(range(2, table.shape[-1]))
        return GAUSSIAN, table.ravel(), [(next(strides), -1) if size else (0, next(slopes)) for size in sizes]
    if isinstance(node, NoisyMax):
        order = list(node.severity)
        kind, head = NOISY_MAX, np.append(order, node.leak[order].cumsum())
        parts = [effect[:, order].cumsum(axis=1).ravel() for effect in node.effects]
    else:
        kind = PROBIT if node.link == "probit" else LOGIT
        head, parts = np.array([node.intercept]), [*node.terms]
    offsets = start + np.cumsum([part.size for part in (head, *parts)])
    steps = [(int(offset), -1 if size else 0) for offset, size in zip(offsets, sizes, strict=False)]
    return kind, np.concatenate([head, *parts]), steps


@kernel(inline="always")
def locate(nodes: Ints, edges: Ints, x: Floats, i: int, j: int) -> int:
    """Where the numbers of table or Gaussian node i begin, for its discrete parents in sample j."""
    at: int = nodes[i, START]
    for e in range(nodes[i, FIRST], nodes[i, LAST]):
        if edges[e, SLOPE] < 0:
            at += edges[e, STEP] * int(x[edges[e, PARENT], j])
    return at


@in_place()
def normal(nodes: Ints, edges: Ints, numbers: Floats, x: Floats, i: int, j: int) -> tuple[float, float]:
    """The mean and sd of Gaussian node i, given its parents in sample j."""
    at = locate(nodes, edges, x, i, j)
    mean = numbers[at]
    for e in range(nodes[i, FIRST], nodes[i, LAST]):
        if edges[e, SLOPE] >= 0:
            mean += numbers[at + edges[e, SLOPE]] * x[edges[e, PARENT], j]
    return mean, numbers[at + 1]


@in_place()
def distribution(nodes: Ints, edges: Ints, numbers: Floats, x: Floats, i: int, j: int, out: Floats) -> None:
    """Fills `out` with the distribution of noisy-MAX or regression node i, given its parents in sample j."""
    size, start = nodes[i, SIZE], nodes[i, START]
    if nodes[i, KIND] == NOISY_MAX:
        below = 0.0
        for level in range(size):
            # The maximum is at most this level if every draw is.
            at_most = numbers[start + size + level]
            for e in range(nodes[i, FIRST], nodes[i, LAST]):
                at_most *= numbers[edges[e, STEP] + size * int(x[edges[e, PARENT], j]) + level]
            out[int(numbers[start + level])] = max(at_most - below, 0.0)
            below = at_most
        return
    score = numbers[start]
    for e in range(nodes[i, FIRST], nodes[i, LAST]):
        value = x[edges[e, PARENT], j]
        score += (
            numbers[edges[e, STEP] + int(value)] if edges[e, SLOPE] < 0 else numbers[edges[e, STEP]] * value
        )
    rarer = cdf(-abs(score)) if nodes[i, KIND] == PROBIT else 1.0 / (1.0 + math.exp(abs(score)))
    out[0], out[1] = (rarer, 1.0 - rarer) if score > 0 else (1.0 - rarer, rarer)


@kernel(inline="always")
def choose(weights: Floats, start: int, size: int, point: float) -> int:
    """The state whose stretch of `weights[start:]` holds `point`. It avoids states of weight 0."""
    state, total = 0, 0.0
    for k in range(size - 1):
        total += weights[start + k]
        state += total <= point
    while state > 0 and weights[start + state] == 0.0:  # Rounding can carry the point past the end.
        state -= 1
    return state
