"""Checks that the rows of tables are distributions: all at once, as a NumPy call costs more than a row."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.numerics.types import Floats

ROUNDING = 1e-14
"""Rows this close to 1 keep their bits, so a network written and read again is the same."""


class FaultyRow(ValueError):
    """A row that is not a distribution: which table it is in, its index there, and what is wrong."""

    def __init__(self, table: int, row: tuple[int, ...], entries: Floats) -> None:
        self.table, self.row = table, row
        self.negative, self.finite = bool((entries < 0).any()), bool(np.isfinite(entries).all())
        self.total: float = sum(entries.tolist())


def distributions(tables: Sequence[Floats], slack: Callable[[NDArray[Any]], Any]) -> list[Floats]:
    """Read-only copies whose last axis sums to 1. Raises FaultyRow for the first row that is too far off.

    `slack` gives, from the lengths of rows, how far their sums may be from 1.
    """
    if not tables:
        return []
    flat = np.concatenate([table.ravel() for table in tables], dtype=np.float64)
    ends = list(accumulate(table.size for table in tables))
    widths = np.array([table.shape[-1] for table in tables]).repeat([t.size // t.shape[-1] for t in tables])
    starts = widths.cumsum() - widths
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.add.reduceat(flat, starts)
    miss = np.abs(totals - 1)
    if not (miss.max() <= ROUNDING and flat.min() >= 0):
        right = (miss <= slack(widths)) & (totals > 0) & np.isfinite(totals)
        right &= np.minimum.reduceat(flat, starts) >= 0
        if not right.all():
            start = starts[right.argmin()]
            at = int(np.searchsorted(ends, start, side="right"))
            row = tuple(map(int, np.unravel_index(start - ends[at] + tables[at].size, tables[at].shape)[:-1]))
            raise FaultyRow(at, row, tables[at][row])
        flat /= np.where(miss > ROUNDING, totals, 1.0).repeat(widths)
    flat.flags.writeable = False
    return [
        flat[end - table.size : end].reshape(table.shape) for table, end in zip(tables, ends, strict=True)
    ]
