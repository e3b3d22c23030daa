"""Scores of a node's parents on complete discrete data: BIC, or BDeu (Heckerman et al. 1995)."""

import math

import numpy as np
from numpy.typing import NDArray

from tracker.kernels import kernel
from tracker.networks.nodes import Floats

Ints = NDArray[np.int64]

SCORES = ("bic", "bdeu")
LARGEST_TABLE = 2048
"""The search adds no parent that would give a table more entries."""


@kernel()
def _count(
    codes: NDArray[np.uint8], marks: NDArray[np.uint16], sizes: Ints, members: Ints, cells: int
) -> NDArray[np.int64]:
    """Shape (the members' combinations, every state of every variable)."""
    rows, width = marks.shape
    where = np.zeros(rows, dtype=np.int32)
    for member in members:
        size, column = sizes[member], codes[member]
        for row in range(rows):
            where[row] = where[row] * size + column[row]
    # Narrow counters fit more to a vector instruction, and are emptied before they can overflow.
    counts, narrow = np.zeros((cells, width), dtype=np.int64), np.zeros((cells, width), dtype=np.uint16)
    for start in range(0, rows, 65535):
        for row in range(start, min(start + 65535, rows)):
            target, source = narrow[where[row]], marks[row]
            for k in range(width):
                target[k] += source[k]
        for cell in range(cells):
            for k in range(width):
                counts[cell, k] += narrow[cell, k]
                narrow[cell, k] = 0
    return counts


@kernel()
def _score(counts: Ints, states: int, start: int, stop: int, rows: int, equivalent: float) -> float:
    """Each column from `start` to `stop` holds tables' rows of `states` counts. BIC if `equivalent` is 0."""
    combinations = len(counts) // states * (stop - start)
    alpha = equivalent / combinations
    score = 0.0 if equivalent else -0.5 * math.log(rows) * combinations * (states - 1)
    for k in range(start, stop):
        for first in range(0, len(counts), states):
            total = 0
            for cell in range(first, first + states):
                n = counts[cell, k]
                total += n
                if n and equivalent:
                    score += math.lgamma(n + alpha / states) - math.lgamma(alpha / states)
                elif n:
                    score += n * math.log(n)
            if total and equivalent:
                score -= math.lgamma(total + alpha) - math.lgamma(alpha)
            elif total:
                score -= total * math.log(total)
    return score


@kernel()
def _gains(counts: Ints, sizes: Ints, members: Ints, rows: int, equivalent: float, gains: Floats) -> float:
    """Returns the family's score, and writes what adding or dropping each variable would gain."""
    states, cells = sizes[members[-1]], len(counts)
    own = np.zeros((cells, 1), dtype=np.int64)
    for cell in range(cells):
        for k in range(sizes[0]):
            own[cell, 0] += counts[cell, k]
    base, start = _score(own, states, 0, 1, rows, equivalent), 0
    for v in range(len(sizes)):
        gains[v] = -np.inf
        if cells * sizes[v] <= LARGEST_TABLE:
            gains[v] = _score(counts, states, start, start + sizes[v], rows, equivalent) - base
        start += sizes[v]
    stride = cells
    for v in members[:-1]:
        stride //= sizes[v]
        fewer = np.zeros((cells // sizes[v], 1), dtype=np.int64)
        for cell in range(cells):
            fewer[cell // (stride * sizes[v]) * stride + cell % stride, 0] += own[cell, 0]
        gains[v] = _score(fewer, states, 0, 1, rows, equivalent) - base
    return base


class FamilyScores:
    """Scores a family and all its neighbours in one pass over the rows, and remembers them."""

    def __init__(self, codes: NDArray[np.uint8], sizes: Ints, score: str) -> None:
        """`codes` has the shape (variables, rows)."""
        self._codes, self._sizes = codes, sizes
        self._equivalent = float(score == "bdeu")
        marks = np.concatenate(
            [row == np.arange(n, dtype=np.uint8)[:, None] for row, n in zip(codes, sizes, strict=True)]
        )
        self._marks = np.zeros((codes.shape[1], -(-len(marks) // 64) * 64), dtype=np.uint16)
        self._marks[:, : len(marks)] = marks.T
        self._known: dict[tuple[int, bytes], tuple[float, Floats]] = {}

    def __call__(self, child: int, parents: NDArray[np.bool_]) -> tuple[float, Floats]:
        """The score, and for each variable the gain from making it a parent or ceasing to."""
        if (key := (child, parents.tobytes())) not in self._known:
            members = np.array([*parents.nonzero()[0], child], dtype=np.int64)
            cells = int(self._sizes[members].prod())
            counts = _count(self._codes, self._marks, self._sizes, members, cells)
            gains = np.empty(len(self._sizes))
            score = _gains(counts, self._sizes, members, len(self._marks), self._equivalent, gains)
            self._known[key] = score, gains
        return self._known[key]
