"""Boosted trees as plain data, and the kernel that runs them.

Every tree is complete, so node i has the children 2i + 1 and 2i + 2, and a walk takes no branch. A row goes
right where its feature is above the node's threshold. With n features, feature f is taken as −∞ where it is
missing, and the same feature has the number n + f where it is to be taken as +∞.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

MAX_DEPTH = 10
MAX_NODES = 4_000_000
_LANES = 8
"""Trees that are walked side by side, so that one's wait for memory hides another's."""


class CompleteTree(msgspec.Struct, array_like=True, frozen=True):
    """Nodes are in order of depth, and then from the left."""

    output: int
    """The position of the output that it adds to."""
    features: list[int]
    thresholds: list[float]
    leaves: list[float]
    """One more than there are nodes, which is a power of two."""


class Line(msgspec.Struct, array_like=True, frozen=True):
    """What one feature adds in proportion to its value, which is first held between `low` and `high`."""

    feature: int
    low: float
    high: float
    centre: float
    """The value that adds nothing, and that stands in for a missing one."""
    slopes: list[float]
    """For each output."""


class Forest:
    """outputs = base + Σ lines + Σ trees. Raises ValueError for parts that do not fit together."""

    def __init__(
        self, width: int, base: Sequence[float], trees: Sequence[CompleteTree], lines: Sequence[Line] = ()
    ) -> None:
        """`width` is the number of features."""
        for tree in trees:
            _check(tree, width, len(base))
        if any(not 0 <= line.feature < width or len(line.slopes) != len(base) for line in lines):
            raise ValueError("a line names no feature, or lacks a slope for each output")
        leaves, count = (
            max((len(tree.leaves) for tree in trees), default=1),
            len(trees) + -len(trees) % _LANES,
        )
        if count * leaves > MAX_NODES:
            raise ValueError(f"the trees have over {MAX_NODES:,} nodes")
        # A shallower tree goes on to the left, past thresholds that nothing is above.
        features, cuts = np.zeros((count, leaves), np.uint32), np.full((count, leaves), math.inf)
        values, outputs = np.zeros((count, leaves)), np.zeros(count, np.uint32)
        for index, tree in enumerate(trees):
            nodes = len(tree.features)
            features[index, :nodes], cuts[index, :nodes] = tree.features, tree.thresholds
            values[index, :: leaves // (nodes + 1)], outputs[index] = tree.leaves, tree.output
        rows = [[line.feature, line.low, line.high, line.centre, *line.slopes] for line in lines]
        table = np.array(rows, np.float64).reshape(len(lines), 4 + len(base))
        self._parts = np.array(base, np.float64), table, features, cuts, values, outputs
        self._width, self.nbytes = width, sum(part.nbytes for part in self._parts)

    def predict(self, rows: Floats) -> Floats:
        """(rows, outputs) for (rows, features), in which NaN is missing."""
        if rows.shape[1] != self._width:
            raise ValueError(f"these trees take {self._width} features, and not {rows.shape[1]}")
        return _predict(np.ascontiguousarray(rows, np.float64), *self._parts)


def _check(tree: CompleteTree, width: int, outputs: int) -> None:
    leaves = len(tree.leaves)
    if leaves.bit_count() != 1 or leaves > 2**MAX_DEPTH:
        raise ValueError(f"a tree has {leaves} leaves, which is no power of two up to {2**MAX_DEPTH}")
    if not len(tree.features) == len(tree.thresholds) == leaves - 1:
        raise ValueError("a tree needs one feature and one threshold fewer than it has leaves")
    if not 0 <= min(tree.features, default=0) <= max(tree.features, default=0) < 2 * width:
        raise ValueError("a tree names a feature that there is not")
    if not 0 <= tree.output < outputs:
        raise ValueError("a tree names an output that there is not")


@kernel(nogil=True)
def _predict(
    rows: Floats,
    base: Floats,
    lines: Floats,
    features: NDArray[np.uint32],
    cuts: Floats,
    values: Floats,
    outputs: NDArray[np.uint32],
) -> Floats:
    width, leaves = rows.shape[1], values.shape[1]
    totals, row, nodes = np.empty((len(rows), len(base))), np.empty(2 * width), np.empty(_LANES, np.uint64)
    for index in range(len(rows)):
        for feature in range(width):
            value = rows[index, feature]
            row[feature] = -math.inf if math.isnan(value) else value
            row[width + feature] = math.inf if math.isnan(value) else value
        for output in range(len(base)):
            totals[index, output] = base[output]
        for line in range(len(lines)):
            value = rows[index, int(lines[line, 0])]
            if not math.isnan(value):
                offset = min(max(value, lines[line, 1]), lines[line, 2]) - lines[line, 3]
                for output in range(len(base)):
                    totals[index, output] += offset * lines[line, 4 + output]
        for first in range(0, len(values), _LANES):
            for lane in range(_LANES):
                nodes[lane] = 0
            reached = 1
            while reached < leaves:
                for lane in range(_LANES):
                    tree, node = np.uint64(first + lane), nodes[lane]
                    right = row[features[tree, node]] > cuts[tree, node]
                    nodes[lane] = node + node + np.uint64(1 + right)
                reached *= 2
            for lane in range(_LANES):
                tree = np.uint64(first + lane)
                totals[index, outputs[tree]] += values[tree, nodes[lane] - np.uint64(leaves - 1)]
    return totals
