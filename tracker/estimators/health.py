"""Health without labels: whether readings fit their predictions, and which sensors disagree.

An entity keeps one small table from `start`. A step copies it and calls `observe` for each reading,
from Python or from a kernel. `report` puts it into words. Every verdict has hysteresis.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.numerics.kernels import in_place

Health = NDArray[np.float64]
"""(inputs + 1, columns): a row for each input, then one for the filter."""

_GROUP, _COUNT = range(2)
_OFFSET, _SCALE, _PEER, _SILENT, _PACE = range(7, 12)
"""The columns between are unused. Stored states have them."""
_FIT, _MISSES, _LOST = range(3)
COLUMNS = _PACE + 1

MEMORY = 20
"""About how many readings the running means remember."""
MISS = 3.0
"""A reading this many standard deviations off is a miss. It counts for no more, however far off."""
_CAPPED_SQUARE = 0.995007  # The mean of min(z², MISS²) for a standard normal z.
LOST, FOUND = 0.5, 0.15
"""The recent shares of misses at which a filter becomes lost, and stops being so."""
APART, TOGETHER = 1.5, 0.75
"""The gaps between two sensors, in standard deviations of one difference, that start and end a drift."""


def start(measured: Sequence[Hashable]) -> Health:
    """The table before any reading. `measured` says what each input reads: equals are compared."""
    table = np.zeros((len(measured) + 1, COLUMNS))
    table[:-1, _GROUP] = [measured.index(what) for what in measured]
    table[:-1, _PEER] = -1
    table[-1, _FIT] = 1.0
    return table


@in_place()
def observe(table: Health, index: int, z: float, sd: float, measured: bool) -> None:
    """Records a reading of input `index`, in place. Pass floats, so that one signature is compiled.

    `z` is its standardised innovation, standard normal if the model is right, and `sd` the standard
    deviation of its prediction. A censored or categorical reading is not `measured`, and counts only
    towards the fit.
    """
    whole, capped = table[-1], min(max(z, -MISS), MISS)
    whole[_FIT] += (capped * capped / _CAPPED_SQUARE - whole[_FIT]) / MEMORY
    whole[_MISSES] += ((abs(z) > MISS) - whole[_MISSES]) / MEMORY
    whole[_LOST] = whole[_MISSES] > (FOUND if whole[_LOST] else LOST)
    if measured:
        _compare(table, index, capped * sd, sd)


@in_place(no_cpython_wrapper=True)
def _compare(table: Health, index: int, residual: float, sd: float) -> None:
    """Compares mean residuals, in which an error of the belief itself cancels."""
    row = table[index]
    row[_COUNT] += 1
    row[_OFFSET] += (residual - row[_OFFSET]) / MEMORY
    row[_SCALE] += (sd - row[_SCALE]) / (MEMORY if row[_COUNT] > MEMORY else min(row[_COUNT], 2.0))
    row[_PACE], row[_SILENT] = row[_SILENT], 0.0
    widest, peer = TOGETHER if row[_PEER] >= 0 else APART, -1
    for other in range(len(table) - 1):
        if other == index or table[other, _GROUP] != row[_GROUP]:
            continue
        table[other, _SILENT] += 1
        if table[other, _SILENT] > max(2 * MEMORY, 10 * table[other, _PACE]):
            # It has missed many of its turns, so it was probably taken off, and its record is dropped.
            table[other, _COUNT], table[other, _OFFSET], table[other, _PEER] = 0.0, 0.0, -1.0
        if table[other, _COUNT]:
            gap = abs(row[_OFFSET] - table[other, _OFFSET]) / math.hypot(row[_SCALE], table[other, _SCALE])
            if gap > widest:
                widest, peer = gap, other
    row[_PEER] = peer


def report(table: Health, names: Sequence[str]) -> dict[str, Any]:
    """`fit`, and `suspect` if anything is. `names` are the inputs, in the order given to `start`."""
    return report_from(table.ravel().tolist(), 0, names)


def report_from(cells: list[float], start: int, names: Sequence[str]) -> dict[str, Any]:
    """`report` for a table that begins at `start` in a flat list."""
    suspect, at = {}, start
    for name in names:
        if (peer := cells[at + _PEER]) >= 0:
            side = "higher" if cells[at + _OFFSET] > cells[start + int(peer) * COLUMNS + _OFFSET] else "lower"
            suspect[name] = (
                f"drifting: it keeps reading {side} than {names[int(peer)]}, so one of them is off"
            )
        at += COLUMNS
    if cells[at + _LOST] and not suspect:
        suspect["filter"] = "lost: recent readings keep falling far from their predictions"
    return {"fit": cells[at + _FIT], "suspect": suspect} if suspect else {"fit": cells[at + _FIT]}
