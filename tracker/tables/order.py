"""Whether a table's rows stand in the order in which they arrived, or were merely saved in some other."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.base.times import SYNCED_FROM
from tracker.numerics.types import Floats

_MOST_LATE = 1 / 3
"""The share of late rows up to which a file passes for a log of arrivals."""


def first_misplaced(times: Floats, entities: pl.Series | None, window: int) -> int | None:
    """The first row that goes back in time, if the table needs sorting.

    It needs none if a few rows are late, each behind at most `window` newer ones of its entity. Nor if a
    clock started again from zero, since the file's order is then all there is.
    """
    if (np.diff(times) >= 0).all():
        return None
    rows = pl.DataFrame({"ts": times}).with_columns(owner=0 if entities is None else entities)
    ts = pl.col("ts")
    marks = rows.select(
        late=(ts < ts.cum_max()).over("owner"),
        back=(ts.diff() < 0).over("owner").fill_null(False),
    )
    late: NDArray[np.bool_] = marks["late"].to_numpy()
    back = marks["back"].to_numpy()
    if not late.any():
        return None
    if back.mean() <= _MOST_LATE and (times[back] < SYNCED_FROM).all() and _restarts(rows, back):
        return None
    if late.mean() <= _MOST_LATE:
        rank = ts.rank("dense").cast(pl.Int64)
        if rows.select((rank.cum_max() - rank).over("owner").max()).item() <= window:
            return None
    return int(late.argmax())


def _restarts(rows: pl.DataFrame, back: NDArray[np.bool_]) -> bool:
    """Whether each step back loses most of what the clock had counted."""
    before = rows.select(pl.col("ts").shift().over("owner")).to_series().to_numpy()
    return bool((rows["ts"].to_numpy()[back] < before[back] / 2).all())
