"""The times and readings of a whole sequence, checked and parsed a column at a time."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import TrackerError
from tracker.estimators.protocol import Parser, Step, Value
from tracker.numerics.kernels import in_place
from tracker.numerics.types import Floats, Indices
from tracker.values import Number


def as_columns(steps: Sequence[Step]) -> tuple[list[float], dict[str, list[Value]], list[int]]:
    """The steps' times and samples, with a row for each sample, and the row at which each step ends.

    The first row is the start, and has no sample. As in filtering, `elapsed` says how much time passes.
    """
    times = [steps[0].ts - steps[0].elapsed if steps else 0.0]
    cells: dict[str, dict[int, Value]] = {}
    ends = []
    for step in steps:
        for row, (name, value) in enumerate(step.fresh, len(times)):
            cells.setdefault(name, {})[row] = value
        # A stamp that agrees is kept, since a sum of gaps would drift across a period's boundary.
        ts = step.ts if abs(step.ts - times[-1] - step.elapsed) < 1e-6 else times[-1] + step.elapsed
        times += [ts] * max(1, len(step.fresh))
        ends.append(len(times) - 1)
    return times, {name: list(map(own.get, range(len(times)))) for name, own in cells.items()}, ends


def checked_times(times: ArrayLike) -> Floats:
    """The times as a contiguous array of seconds. Raises `TrackerError` unless they ascend."""
    stamps = np.array(times, np.float64, order="C", copy=None)
    if stamps.ndim != 1 or not _ascend(stamps):
        raise TrackerError("times must be a list of finite seconds, in ascending order")
    return stamps


def distinct_gaps(stamps: Floats) -> tuple[list[float], Indices | None]:
    """At least one length of gap and, if there are several, the position among them of each gap."""
    if _are_even(stamps):
        return [stamps.item(1) - stamps.item(0) if len(stamps) > 1 else 0.0], None
    lengths, which = np.unique(np.diff(stamps), return_inverse=True)
    return lengths.tolist(), which


def plain_numbers(parse: Parser, column: Iterable[object]) -> Floats | None:
    """The column, with NaN where it has no value, if it holds only numbers that `parse` would leave alone.

    Those make up an interval, so its ends are all that is tried.
    """
    if parse.form == Number.form and (type(column) is np.ndarray or isinstance(column, list | tuple)):
        with suppress(ValueError, TypeError, OverflowError):
            if not isinstance(column, np.ndarray) or column.dtype.kind in "fiu":
                numbers = np.array(column, np.float64, order="C", copy=None)
                ends = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
                if numbers.ndim == 1 and (parse(ends[0]), parse(ends[1])) == ends:
                    return numbers
    return None


@in_place()
def _ascend(stamps: Floats) -> bool:
    ascend = True
    for t in range(len(stamps) - 1):
        ascend &= stamps[t] <= stamps[t + 1]
    return not len(stamps) or (ascend and math.isfinite(stamps[0]) and math.isfinite(stamps[-1]))


@in_place()
def _are_even(stamps: Floats) -> bool:
    even = True
    for t in range(len(stamps) - 1):
        even &= stamps[t + 1] - stamps[t] == stamps[1] - stamps[0]
    return even
