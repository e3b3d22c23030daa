"""A proposal that has seen the evidence, from weighted mini-bucket elimination.

Liu, Fisher and Ihler (2015), "Probabilistic variational bounds for graphical models". Variables are summed
out as in exact inference, but a product too large for the limit is split. Drawing the variables in the
reverse order then gives nearly the posterior, and exactly it if nothing was split. Each message is an upper
bound, so no state of positive probability is ever ruled out.
"""

import heapq
import math
from collections.abc import Iterable

import numpy as np

from tracker.kernels import kernel
from tracker.networks.nodes import Floats
from tracker.networks.sampling.factors import Factor, Factors
from tracker.networks.sampling.program import Ints, choose

STORAGE = 1 << 24
"""Entries in all messages together, past which the remaining products are kept small."""
SMALL = 1 << 8


class Proposal:
    """`limit` is the most entries in one product, unless a single table has more."""

    def __init__(self, factors: Factors, order: list[int], limit: int) -> None:
        self.sizes = np.array(factors.sizes, np.int64)
        self.exact = True
        self.log_bound = 0.0
        """An upper bound on the log-probability of the covered findings."""
        self._constant = sum(float(table) for scope, table in factors.tables if not scope)
        rank = {row: at for at, row in enumerate(order)}
        buckets: list[list[Factor]] = [[] for _ in order]

        def put(scope: tuple[int, ...], table: Floats) -> None:
            if not scope:
                self.log_bound += float(table)
                return
            # With axes in elimination order, tables line up by reshaping alone.
            axes = sorted(range(len(scope)), key=lambda axis: rank[scope[axis]])
            buckets[rank[scope[axes[0]]]].append((tuple(scope[axis] for axis in axes), table.transpose(axes)))

        for factor in factors.tables:
            put(*factor)
        originals, stored = [len(bucket) for bucket in buckets], 0
        for bucket in buckets:
            parts = _split(bucket, factors.sizes, limit if stored < STORAGE else SMALL)
            self.exact &= len(parts) == 1
            for scope, table in _messages(parts, factors.sizes, rank):
                stored += table.size
                put(scope, table)

        tables: list[tuple[int, ...]] = []
        axes: list[tuple[int, int]] = []
        blocks, start = [np.zeros(0)], 0
        steps = []
        for row, bucket, own in reversed(list(zip(order, buckets, originals, strict=True))):
            steps.append((row, len(tables), len(tables) + own, len(tables) + len(bucket)))
            for scope, table in bucket:
                tables.append((start, table.size // len(table), len(axes), len(axes) + len(scope) - 1))
                axes += [(scope[k], math.prod(table.shape[k + 1 :])) for k in range(1, len(scope))]
                blocks.append(table.ravel())
                start += table.size
        self._steps = np.array(steps, np.int64).reshape(-1, 4)
        self._tables = np.array(tables, np.int64).reshape(-1, 4)
        self._axes = np.array(axes, np.int64).reshape(-1, 2)
        self._numbers = np.concatenate(blocks)

    def fill(self, x: Floats, log_weights: Floats, rng: np.random.Generator) -> None:
        """Draws the covered, unobserved rows of `x`, and adds log(probability / proposal) to the weights."""
        log_weights += self._constant
        _backward(self._steps, self._tables, self._axes, self._numbers, self.sizes, x, log_weights, rng)


def elimination_order(factors: Factors) -> list[int]:
    """Greedily takes the variable whose elimination joins the fewest pairs, weighted by their states."""
    sizes = factors.sizes
    near: dict[int, set[int]] = {}
    for scope, _ in factors.tables:
        for row in scope:
            near.setdefault(row, set()).update(other for other in scope if other != row)

    def cost(row: int) -> tuple[float, int]:
        around = near[row]
        if len(around) > 32:  # Far past any limit, so not worth counting.
            return math.inf, len(around)
        fill = sum(sizes[a] * sizes[b] for a in around for b in around - near[a] if a != b)
        return fill, math.prod(sizes[a] for a in around)

    costs = {row: cost(row) for row in near}
    heap = sorted((value, row) for row, value in costs.items())
    order = []
    while heap:
        value, row = heapq.heappop(heap)
        if costs.get(row) != value:
            continue
        order.append(row)
        del costs[row]
        around = near.pop(row)
        for other in around:
            near[other] |= around
            near[other] -= {row, other}
        stale = around.union(*(near[other] for other in around)) if 0 < value[0] < math.inf else around
        for other in stale:
            if other in around or len(near[other] & around) > 1:
                costs[other] = cost(other)
                heapq.heappush(heap, (costs[other], other))
    return order


def _split(bucket: list[Factor], sizes: list[int], limit: int) -> list[tuple[set[int], list[Factor]]]:
    parts: list[tuple[set[int], list[Factor]]] = []
    for factor in sorted(bucket, key=lambda factor: -factor[1].size):
        for scope, members in parts:
            if (
                scope.issuperset(factor[0])
                or math.prod(sizes[row] for row in scope.union(factor[0])) <= limit
            ):
                scope.update(factor[0])
                members.append(factor)
                break
        else:
            parts.append((set(factor[0]), [factor]))
    return parts


def _messages(
    parts: list[tuple[set[int], list[Factor]]], sizes: list[int], rank: dict[int, int]
) -> Iterable[Factor]:
    """Eliminates the first variable from each part, by Hölder's inequality with equal weights."""

    def product(rows: set[int], members: list[Factor]) -> Factor:
        scope = tuple(sorted(rows, key=rank.__getitem__))
        total = np.zeros([sizes[row] for row in scope])
        for own, table in members:
            total += table.reshape([sizes[row] if row in own else 1 for row in scope])
        total *= len(parts)
        return scope, total

    shared = set.intersection(*(rows for rows, _ in parts))
    shifts = []
    if len(parts) > 1:
        # Parts that agree on the variables they share give a much tighter bound.
        for part in parts:
            scope, total = product(*part)
            shifts.append(_log_sum(total, tuple(k for k, row in enumerate(scope) if row not in shared)))
        mean = np.mean(shifts, axis=0)
        shifts = [mean - np.where(np.isfinite(own), own, 0.0) for own in shifts]
    for at, part in enumerate(parts):
        scope, total = product(*part)
        if shifts:
            total += shifts[at].reshape([sizes[row] if row in shared else 1 for row in scope])
        yield scope[1:], np.asarray(_log_sum(total, (0,)) / len(parts))


def _log_sum(table: Floats, axes: tuple[int, ...]) -> Floats:
    top = np.maximum(table.max(axes, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(table - top).sum(axes)) + top.squeeze(axes))


@kernel()
def _backward(
    steps: Ints,
    tables: Ints,
    axes: Ints,
    numbers: Floats,
    sizes: Ints,
    x: Floats,
    log_weights: Floats,
    rng: np.random.Generator,
) -> None:
    """Draws each variable in proportion to the product of its bucket.

    A step is (row, first table, first message, end); a table is (start, stride of the row, first axis, end);
    an axis is (row, stride).
    """
    for step in range(len(steps)):
        i, first, messages, end = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        size = sizes[i]
        model, ahead, p = np.empty(size), np.empty(size), np.empty(size)
        for j in range(x.shape[1]):
            x[i, j] = 0.0
            if log_weights[j] == -np.inf:
                continue
            for k in range(size):
                model[k] = ahead[k] = 0.0
            for t in range(first, end):
                at = tables[t, 0]
                for a in range(tables[t, 2], tables[t, 3]):
                    at += axes[a, 1] * int(x[axes[a, 0], j])
                for k in range(size):
                    if t < messages:
                        model[k] += numbers[at + k * tables[t, 1]]
                    else:
                        ahead[k] += numbers[at + k * tables[t, 1]]
            top, total = -np.inf, 0.0
            for k in range(size):
                top = max(top, model[k] + ahead[k])
            if top == -np.inf:
                log_weights[j] = -np.inf
                continue
            for k in range(size):
                gap = model[k] + ahead[k] - top
                p[k] = 0.0 if gap == -np.inf else 1.0 if gap == 0.0 else math.exp(gap)
                total += p[k]
            state = choose(p, 0, size, total * rng.random())
            x[i, j] = state
            log_weights[j] += top + math.log(total) - ahead[state]
