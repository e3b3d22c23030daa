"""Tables from the counts of their families' states."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.networks.nodes import Node, Table
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints

Codes = NDArray[np.unsignedinteger[Any]]

FLOOR = 1e-100
"""Stands for a learnable 0, so that a row which a starting guess rules out can still correct it."""
_UNWEIGHTED = np.zeros(0)
_FEW_CELLS = 8
"""Up to here, a vector pass for each cell is quicker than one pass that adds to memory."""


def encode(columns: Sequence[Floats], sizes: Sequence[int]) -> tuple[Codes, bool]:
    """Shape (variables, rows), in the narrowest type, and whether any value is missing.

    A missing value is its variable's number of states.
    """
    codes, gappy = np.empty((len(columns), len(columns[0])), dtype=np.min_scalar_type(max(sizes))), False
    for at, column in enumerate(columns):
        gappy |= _narrow(column, sizes[at], codes, at)
    return codes, gappy


class Families:
    """Some tables laid end to end, so that one kernel call fits them all."""

    def __init__(self, nodes: Sequence[Table]) -> None:
        members = [name for node in nodes for name in (*node.parents, node.name)]
        axes = [size for node in nodes for size in node.probabilities.shape]
        sizes = dict(zip(members, axes, strict=True))
        places = dict(zip(sizes, range(len(sizes)), strict=True))
        self._names, self._sizes = list(sizes), list(sizes.values())
        self._members = np.array([[places[name] for name in members], axes], dtype=np.int64)
        self._stops = np.array([*accumulate([len(node.parents) + 1 for node in nodes])], dtype=np.int64)
        self._entries, self._parts = 0, []
        for node in nodes:
            part = slice(self._entries, self._entries + node.probabilities.size)
            self._parts.append((node.name, node.states, node.parents, part, node.probabilities.shape))
            self._entries = part.stop

    def encode(self, columns: Mapping[str, Floats]) -> tuple[Codes, bool]:
        return encode([columns[name] for name in self._names], self._sizes)

    def fit(self, codes: Codes, weights: Floats | None, prior: float) -> dict[str, Node]:
        """The posterior means under a Dirichlet that spreads `prior` rows evenly over each row's states.

        Each table is learned from the rows that have its whole family.
        """
        flat, weights = np.empty(self._entries), _UNWEIGHTED if weights is None else weights
        _fit(codes, self._members, self._stops, weights, float(prior), flat)
        flat.setflags(write=False)
        return {
            name: Table(name, states, parents, flat[part].reshape(shape))
            for name, states, parents, part, shape in self._parts
        }


def fit_tables(
    nodes: Sequence[Table], columns: Mapping[str, Floats], weights: Floats | None, prior: float
) -> dict[str, Node]:
    """`Families.fit` for nodes whose layout is not worth keeping."""
    if not nodes:
        return {}
    families = Families(nodes)
    return families.fit(families.encode(columns)[0], weights, prior)


@kernel()
def has_gap(column: Floats) -> bool:
    """Whether any value is NaN, in one pass that allocates nothing."""
    found = False
    for row in range(len(column)):
        found |= column[row] != column[row]
    return found


@in_place()
def _narrow(column: Floats, size: int, codes: Codes, at: int) -> bool:
    gappy = False
    for row in range(len(column)):
        value = column[row]
        known = (value >= 0) & (value < size)
        codes[at, row] = np.int32(value if known else size)
        gappy |= not known
    return gappy


@kernel()
def locate(codes: Codes, members: Ints, sizes: Ints, cells: NDArray[np.uint32]) -> int:
    """Writes each row's cell in the members' table and returns the table's size, which marks a gap too."""
    whole = 1
    for size in sizes:
        whole *= size
    cells[:] = 0
    for k in range(len(members)):
        column, size, spare = codes[members[k]], np.uint32(sizes[k]), np.uint32(whole)
        for row in range(len(cells)):
            known = (column[row] < size) & (cells[row] < spare)
            cells[row] = np.uint32(cells[row] * size + column[row]) if known else spare
    return whole


@kernel()
def _fit(codes: Codes, families: Ints, stops: Ints, weights: Floats, prior: float, flat: Floats) -> None:
    """`families` holds every member's row of `codes`, and its size. Each family ends at one of `stops`."""
    cells = np.empty(codes.shape[1], dtype=np.uint32)
    first = start = 0
    for stop in stops:
        size, states = (
            locate(codes, families[0, first:stop], families[1, first:stop], cells),
            families[1, stop - 1],
        )
        table = flat[start : start + size]
        _tally(cells, weights, table)
        for row in range(0, size, states):
            total = 0.0
            for cell in range(row, row + states):
                table[cell] += max(prior / states, FLOOR)
                total += table[cell]
            for cell in range(row, row + states):
                table[cell] /= total
        first, start = stop, start + size


@kernel()
def _tally(cells: NDArray[np.uint32], weights: Floats, counts: Floats) -> None:
    counts[:] = 0.0
    if len(weights):
        for row in range(len(cells)):
            if cells[row] < len(counts):
                counts[cells[row]] += weights[row]
        return
    if len(counts) <= _FEW_CELLS:
        for cell in range(len(counts)):
            found = np.uint32(0)
            for row in range(len(cells)):
                found = np.uint32(found + (cells[row] == np.uint32(cell)))
            counts[cell] = found
        return
    # Neighbouring rows count in different lanes, so that no sum waits for the last.
    lanes = np.zeros((len(counts) + 1, 4), dtype=np.uint32)
    for block in range(len(cells) // 4):
        for lane in range(4):
            lanes[cells[4 * block + lane], lane] += 1
    for row in range(len(cells) // 4 * 4, len(cells)):
        lanes[cells[row], 0] += 1
    for cell in range(len(counts)):
        for lane in range(4):
            counts[cell] += lanes[cell, lane]
