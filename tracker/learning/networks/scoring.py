"""Scores of a node's parents on complete discrete data: BIC, or BDeu (Heckerman et al. 1995).

One pass over the rows scores a family and all its neighbours, and the result is remembered.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.learning.networks.counting import Codes, locate
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints

SCORES = ("bic", "bdeu")
LARGEST_TABLE = 2048
"""The search adds no parent that would give a table more entries."""
_REMEMBERED = 1 << 13


class Scorer(NamedTuple):
    """The coded data, and a cache of families' scores, as the kernels take them."""

    codes: Codes
    """Shape (variables, rows)."""
    sizes: Ints
    marks: NDArray[np.uint64]
    """For each row, a byte for every state but each variable's first, so one addition counts eight."""
    totals: Ints
    """How many rows have each mark."""
    common: Ints
    """Each variable's commonest state."""
    equivalent: float
    """BDeu's equivalent sample size, or 0 for BIC."""
    n_log_n: Floats
    salts: Ints
    """Shape (2, variables), for a child and a parent. A family's key is their XOR (Zobrist 1970)."""
    slots: NDArray[np.uint16]
    """By the low bits of a key, where it may be among `keys`; and last, where the next one goes."""
    keys: Ints
    remembered: Floats


def scorer(codes: Codes, sizes: Ints, score: str) -> Scorer:
    """The kernels index by the codes, so this refuses any that is not a state."""
    if (codes.max(axis=1) >= sizes).any():
        raise TrackerError("a column holds a number that is not the position of one of its states")
    marks = np.zeros((codes.shape[1], -(-int((sizes - 1).sum()) // 8) * 8), dtype=np.uint8)
    totals, common = np.zeros(marks.shape[1], dtype=np.int64), np.zeros(len(sizes), dtype=np.int64)
    _mark(codes, sizes, marks, totals, common)
    counts = np.arange(codes.shape[1] + 1.0)
    return Scorer(
        codes,
        sizes,
        marks.view(np.uint64),
        totals,
        common,
        float(score == "bdeu"),
        counts * np.log(np.maximum(counts, 1)),
        np.random.default_rng(0).integers(1, 2**63, (2, len(sizes))),
        np.zeros(2**16 + 1, dtype=np.uint16),
        np.zeros(_REMEMBERED, dtype=np.int64),
        np.empty((_REMEMBERED, len(sizes))),
    )


@kernel()
def _mark(codes: Codes, sizes: Ints, marks: NDArray[np.uint8], totals: Ints, common: Ints) -> None:
    at = 0
    for v in range(len(sizes)):
        column, most = codes[v], 0
        for row in range(len(column)):
            if column[row]:
                marks[row, at + column[row] - 1] = 1
        for state in range(sizes[v]):
            count = 0
            for row in range(len(column)):
                count += column[row] == state
            if count > most:
                most, common[v] = count, state
            if state:
                totals[at + state - 1] = count
        at += sizes[v] - 1


@kernel()
def _count(data: Scorer, members: Ints, shape: Ints) -> Ints:
    """Shape (the members' combinations, marks + 1): the rows with each mark, and then all of them."""
    marks, usual = data.marks, 0
    rows, words = marks.shape
    where, others = np.empty(rows, dtype=np.uint32), np.empty(rows, dtype=np.uint32)
    cells = locate(data.codes, members, shape, where)
    # The usual combination often holds most rows, and its counts are what the others leave.
    for k in range(len(members)):
        usual = usual * shape[k] + data.common[members[k]]
    found = np.uint64(0)
    for row in range(rows):
        others[found] = row
        found += np.uint64(where[row] != usual)
    counts, narrow = np.zeros((cells, 8 * words + 1), dtype=np.int64), np.zeros((cells, words), np.uint64)
    lanes, waiting = narrow.view(np.uint8), np.zeros(cells, dtype=np.int64)
    for at in range(found):
        row = others[at]
        cell = where[row]
        for word in range(np.uint64(words)):
            narrow[cell, word] += marks[row, word]
        waiting[cell] += 1
        if waiting[cell] == 255:
            _empty(lanes, waiting, counts, cell)
    for k in range(8 * words):
        counts[usual, k] = data.totals[k]
    counts[usual, -1] = rows
    for cell in range(cells):
        if waiting[cell] or (cell != usual and counts[cell, -1]):
            _empty(lanes, waiting, counts, cell)
            for k in range(8 * words + 1):
                counts[usual, k] -= counts[cell, k]
    return counts


@kernel(inline="always")
def _empty(lanes: NDArray[np.uint8], waiting: Ints, counts: Ints, cell: int) -> None:
    for k in range(lanes.shape[1]):
        counts[cell, k] += lanes[cell, k]
        lanes[cell, k] = 0
    counts[cell, -1] += waiting[cell]
    waiting[cell] = 0


@in_place()
def _score(table: Ints, combinations: int, states: int, n_log_n: Floats, equivalent: float) -> float:
    """Of the counts at the start of `table`, which has a row of `states` for each combination."""
    alpha = equivalent / combinations
    if equivalent:
        score, each_row, each_cell = 0.0, math.lgamma(alpha), math.lgamma(alpha / states)
    else:
        score, each_row, each_cell = -0.5 * math.log(len(n_log_n) - 1) * combinations * (states - 1), 0.0, 0.0
    for first in range(combinations):
        total, terms = np.uint64(0), 0.0
        for state in range(states):
            n = np.uint64(table[np.uint64(first * states + state)])
            total += n
            if not equivalent:
                terms += n_log_n[n]
            elif n:
                terms += math.lgamma(n + alpha / states) - each_cell
        score += terms - (math.lgamma(total + alpha) - each_row if equivalent else n_log_n[total])
    return score


@kernel(_nrt=True)  # It makes arrays, and would otherwise inherit its caller's setting.
def _gains(data: Scorer, child: int, parents: NDArray[np.bool_], gains: Floats) -> None:
    sizes, n_log_n, equivalent = data.sizes, data.n_log_n, data.equivalent
    family, count = np.empty((2, len(sizes)), dtype=np.int64), 0
    for v in range(len(sizes)):
        family[0, count], family[1, count] = v, sizes[v]
        count += parents[v]
    family[0, count], family[1, count] = child, sizes[child]
    members, shape = family[0, : count + 1], family[1, : count + 1]
    counts = _count(data, members, shape)
    states, cells, rows = shape[-1], len(counts), len(counts) // shape[-1]
    table = np.empty(max(cells, LARGEST_TABLE), dtype=np.int64)
    for cell in range(cells):
        table[cell] = counts[cell, -1]
    base, start = _score(table, rows, states, n_log_n, equivalent), 0
    for v in range(len(sizes)):
        gains[v] = -np.inf
        if cells * sizes[v] <= LARGEST_TABLE and v != child and not parents[v]:
            for cell in range(cells):
                rest = counts[cell, -1]
                for k in range(sizes[v] - 1):
                    table[np.uint64((k + 1) * cells + cell)] = n = counts[cell, np.uint64(start + k)]
                    rest -= n
                table[cell] = rest
            gains[v] = _score(table, rows * sizes[v], states, n_log_n, equivalent) - base
        start += sizes[v] - 1
    stride = cells
    for k in range(len(members) - 1):
        stride //= shape[k]
        table[:cells] = 0
        for outer in range(cells // (stride * shape[k])):
            for state in range(shape[k]):
                for inner in range(stride):
                    table[outer * stride + inner] += counts[(outer * shape[k] + state) * stride + inner, -1]
        gains[members[k]] = _score(table, rows // shape[k], states, n_log_n, equivalent) - base
    gains[child] = base


@in_place()
def family_gains(data: Scorer, child: int, parents: NDArray[np.bool_], gains: Floats) -> None:
    """Writes each variable's gain from becoming a parent or ceasing to; for the child, the family's score."""
    key = data.salts[0, child]
    for v in range(len(parents)):
        key ^= data.salts[1, v] * parents[v]
    slot = data.slots[key & 0xFFFF]
    if data.keys[slot] != key:
        slot = data.slots[key & 0xFFFF] = data.slots[-1]
        data.slots[-1], data.keys[slot] = (slot + 1) % _REMEMBERED, key
        _gains(data, child, parents, data.remembered[slot])
    for v in range(len(gains)):
        gains[v] = data.remembered[slot, v]
