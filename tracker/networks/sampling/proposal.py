"""A proposal that has seen the evidence, from weighted mini-bucket elimination.

Liu, Fisher and Ihler (2015), "Probabilistic variational bounds for graphical models". Variables are summed
out as in exact inference, but a product too large for the limit is split. Drawing the variables in the
reverse order then gives nearly the posterior, and exactly it if nothing was split. Each message is an upper
bound, so no state of positive probability is ever ruled out.
"""

import math
from collections.abc import Iterable
from itertools import accumulate
from operator import mul

import numpy as np

from tracker.networks.sampling.factors import Factor, Factors
from tracker.networks.sampling.program import choose
from tracker.numerics.kernels import kernel
from tracker.numerics.log_tables import log_sum
from tracker.numerics.types import Floats, Ints

STORAGE = 1 << 24
"""Entries in all messages together, past which the remaining products are kept small."""
SMALL = 1 << 8
_SLOTS = 251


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
            context = sorted({other for scope, _ in bucket for other in scope[1:]})
            *strides, combinations = accumulate((factors.sizes[at] for at in context), mul, initial=1)
            keyed = combinations < 2**62
            span = (len(axes), len(axes) + len(context)) if keyed else (-1, -1)
            axes += zip(context, strides, strict=True) if keyed else ()
            steps.append((row, len(tables), len(tables) + own, len(tables) + len(bucket), *span))
            for scope, table in bucket:
                tables.append((start, table.size // len(table), len(axes), len(axes) + len(scope) - 1))
                axes += [(scope[k], math.prod(table.shape[k + 1 :])) for k in range(1, len(scope))]
                blocks.append(table.ravel())
                start += table.size
        self._steps = np.array(steps, np.int64).reshape(-1, 6)
        self._tables = np.array(tables, np.int64).reshape(-1, 4)
        self._axes = np.array(axes, np.int64).reshape(-1, 2)
        self._numbers = np.concatenate(blocks)

    def fill(self, x: Floats, log_weights: Floats, rng: np.random.Generator) -> None:
        """Draws the covered, unobserved rows of `x`, and adds log(probability / proposal) to the weights."""
        log_weights += self._constant
        _backward(self._steps, self._tables, self._axes, self._numbers, self.sizes, x, log_weights, rng)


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
            shifts.append(log_sum(total, tuple(k for k, row in enumerate(scope) if row not in shared)))
        mean = np.mean(shifts, axis=0)
        shifts = [mean - np.where(np.isfinite(own), own, 0.0) for own in shifts]
    for at, part in enumerate(parts):
        scope, total = product(*part)
        if shifts:
            total += shifts[at].reshape([sizes[row] if row in shared else 1 for row in scope])
        yield scope[1:], np.asarray(log_sum(total, (0,)) / len(parts))


@kernel(nogil=True)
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

    A step is (row, first table, first message, end, first axis, end), where the axes number the combinations
    of all that the bucket depends on, or are -1 if those are too many; a table is (start, stride of the row,
    first axis, end); an axis is (row, stride). Most samples repeat a combination, so its product is kept.
    """
    keys, held = np.empty(x.shape[1], np.int64), np.empty(_SLOTS, np.int64)
    for step in range(len(steps)):
        i, size = steps[step, 0], sizes[steps[step, 0]]
        # Each slot has the weight of each state, then what it adds to the log-weight, then the weights' sum.
        width = 2 * size + 1
        slots = np.empty(_SLOTS * width)
        held[:] = -1
        for j in range(len(keys)):
            keys[j] = j if steps[step, 4] < 0 else 0
        for a in range(steps[step, 4], steps[step, 5]):
            row, stride = x[axes[a, 0]], axes[a, 1]
            for j in range(len(keys)):
                keys[j] += stride * np.int32(row[j])
        for j in range(len(keys)):
            x[i, j] = 0.0
            if log_weights[j] == -np.inf:
                continue
            slot = np.int64(np.uint64(keys[j]) % np.uint64(_SLOTS))
            at = slot * width
            if held[slot] != keys[j]:
                held[slot] = keys[j]
                _weigh(steps, tables, axes, numbers, x, step, j, size, slots, at)
            state = choose(slots, at, size, slots[at + 2 * size] * rng.random())
            x[i, j] = state
            log_weights[j] += slots[at + size + state]


@kernel(inline="always")
def _weigh(
    steps: Ints,
    tables: Ints,
    axes: Ints,
    numbers: Floats,
    x: Floats,
    step: int,
    j: int,
    size: int,
    slots: Floats,
    whole: int,
) -> None:
    """Fills the slot that starts at `whole`, for sample j."""
    ahead, top, total = whole + size, -np.inf, 0.0
    for k in range(2 * size):
        slots[whole + k] = 0.0
    for t in range(steps[step, 1], steps[step, 3]):
        at, part = tables[t, 0], whole if t < steps[step, 2] else ahead
        for a in range(tables[t, 2], tables[t, 3]):
            at += axes[a, 1] * int(x[axes[a, 0], j])
        for k in range(size):
            slots[part + k] += numbers[at + k * tables[t, 1]]
    for k in range(size):
        slots[whole + k] += slots[ahead + k]
        top = max(top, slots[whole + k])
    for k in range(size):
        slots[whole + k] = math.exp(slots[whole + k] - top) if slots[whole + k] > -np.inf else 0.0
        total += slots[whole + k]
    log_total = top + np.log(total)
    for k in range(size):
        slots[ahead + k] = log_total - slots[ahead + k] if total else -np.inf
    slots[ahead + size] = total
