"""Running summaries of an entity's readings, in bounded memory.

An entity's memory is one array of rows. Row 0 holds its clock, and row 1 + s the latest reading of source s.
The rest are buckets, oldest first: each pools the readings of one window that lie within 1/32 of its
length, and leaves it when their mean time does. A window without a length is a single bucket.
"""

import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tracker.config.model import DerivedConfig, Operation
from tracker.estimators.protocol import Conversions
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Ints

BUCKETS = 32
_RATIO, _LATEST, _SINCE, _COUNT, _MEAN, _SLOPE, _MIN, _MAX = range(len(get_args(Operation)))
# A row's columns. _TT and _TX are sums of products of deviations from the means _T and _X.
_WINDOW, _OPENED, _N, _T, _X, _TT, _TX, _LOW, _HIGH = range(9)
_WIDTH = 9
_EDGE = 1 - 1e-7
"""A reading exactly one window old is outside it, however its stamp was rounded."""


class Derivation:
    """Computes a model's `derived` section. A value that cannot be had yet is NaN."""

    def __init__(self, derived: Mapping[str, DerivedConfig]) -> None:
        self.names = tuple(derived)
        self.sources = tuple(sorted({source for item in derived.values() for source in item.sources}))
        windows: dict[tuple[int, float], int] = {}
        plan = []
        for item in derived.values():
            operation = get_args(Operation).index(item.operation)
            first, last = (self.sources.index(item.sources[end]) for end in (0, -1))
            if operation >= _COUNT:
                first = windows.setdefault((first, item.over or math.inf), len(windows))
            plan.append((operation, first, last))
        self._plan = (
            np.array(plan, dtype=np.int64).reshape(-1, 3),
            np.array([item.over or math.inf for item in derived.values()]),
            np.array(list(windows), dtype=np.float64).reshape(-1, 2),
        )

    def start(self) -> Floats:
        memory = np.full((1 + len(self.sources), _WIDTH), np.nan)
        memory[0, _T] = 0.0
        return memory

    def step(self, memory: Floats, elapsed: float, readings: Floats) -> tuple[Floats, Floats]:
        """The next memory, and a value for each name. `readings` has one for each source, or NaN."""
        return _step(memory, float(elapsed), readings, *self._plan)

    def convert(self, memory: Floats, conversions: Conversions) -> Floats:
        """The memory with some sources' values in new units, or forgotten."""
        memory, fixed = memory.copy(), 1 + len(self.sources)
        plan, _, windows = self._plan
        held = memory[fixed:, _WINDOW].astype(int)
        # A window that is only counted has no use for its values.
        valued = np.isin(held, plan[plan[:, 0] > _COUNT, 1])
        sources = np.concatenate([np.arange(-1, len(self.sources)), np.where(valued, windows[held, 0], -1)])
        for place, name in enumerate(self.sources):
            if name in conversions:
                rows, (factor, offset) = sources == place, conversions[name] or (math.nan, math.nan)
                own = memory[rows]
                own[:, _X], own[:, _TX] = own[:, _X] * factor + offset, own[:, _TX] * factor
                own[:, _LOW:] = np.sort(own[:, _LOW:] * factor + offset)
                memory[rows] = own
        # The time of a source's latest reading stays, but buckets without values cannot be pooled.
        return np.concatenate([memory[:fixed], memory[fixed:][~np.isnan(memory[fixed:, _X])]])

    def table(
        self, columns: Mapping[str, Floats], times: Floats, entities: NDArray[Any]
    ) -> dict[str, Floats]:
        """What a stream would derive at each row, from rows in order of entity and then time.

        `columns` holds each source, with NaN where it was not read. Times are in seconds.
        """
        if not self.names:
            return {}
        readings = np.ascontiguousarray(np.column_stack([columns[name] for name in self.sources]), np.float64)
        elapsed = np.diff(np.asarray(times, np.float64), prepend=0.0)
        elapsed[np.r_[True, entities[1:] != entities[:-1]]] = np.nan
        # The engine takes rows with one stamp as one moment: each source's distinct values, sorted.
        moment = np.cumsum(elapsed != 0) - 1
        starts = np.flatnonzero(elapsed != 0)
        ends = np.r_[starts[1:], len(moment)]
        for start, end in zip(starts[ends - starts > 1], ends[ends - starts > 1], strict=True):
            for column in readings[start:end].T:
                distinct = np.unique(column)
                column[:] = np.nan
                column[: len(distinct)] = distinct
        values = _run(self.start(), elapsed, readings, *self._plan)
        return {name: values[index][ends[moment] - 1] for index, name in enumerate(self.names)}


@kernel()
def _run(
    start: Floats, elapsed: Floats, readings: Floats, plan: Ints, over: Floats, windows: Floats
) -> Floats:
    """(names, rows). An entity begins where `elapsed` is NaN."""
    values = np.empty((len(plan), len(elapsed)))
    memory = start
    for row in range(len(elapsed)):
        gap = elapsed[row]
        if math.isnan(gap):
            memory, gap = start, 0.0
        memory, found = _step(memory, gap, readings[row], plan, over, windows)
        for index in range(len(plan)):
            values[index, row] = found[index]
    return values


@kernel()
def _step(
    old: Floats, elapsed: float, readings: Floats, plan: Ints, over: Floats, windows: Floats
) -> tuple[Floats, Floats]:
    """`windows` has rows of (source, length); `plan` of (operation, source or window, second source)."""
    now, fixed = old[0, _T] + elapsed, 1 + len(readings)
    memory = np.empty((len(old) + len(windows), _WIDTH))
    newest = np.full(len(windows), -1)
    size = 0
    for row in range(len(old)):
        if row >= fixed:
            window = int(old[row, _WINDOW])
            if now - old[row, _T] >= _EDGE * windows[window, 1]:
                continue
            newest[window] = size
        for column in range(_WIDTH):
            memory[size, column] = old[row, column]
        size += 1
    memory[0, _T] = now
    for source in range(len(readings)):
        if not math.isnan(readings[source]):
            memory[1 + source, _T], memory[1 + source, _X] = now, readings[source]

    single = np.zeros(_WIDTH)
    for window in range(len(windows)):
        value, row = readings[int(windows[window, 0])], newest[window]
        if math.isnan(value):
            continue
        if row < 0 or now - memory[row, _OPENED] >= _EDGE * windows[window, 1] / BUCKETS:
            row, size = size, size + 1
            memory[row] = 0.0
            memory[row, _WINDOW], memory[row, _OPENED] = window, now
        single[_N], single[_T], single[_X], single[_LOW], single[_HIGH] = 1.0, now, value, value, value
        _pool(memory[row], single)

    pooled = np.zeros((len(windows), _WIDTH))
    for row in range(fixed, size):
        _pool(pooled[int(memory[row, _WINDOW])], memory[row])
    values = np.empty(len(plan))
    for index in range(len(plan)):
        operation, first = plan[index, 0], plan[index, 1]
        if operation >= _COUNT:
            value = _statistic(operation, pooled[first])
        elif operation == _SINCE:
            value = now - memory[1 + first, _T]
        else:
            latest, divisor = memory[1 + first], memory[1 + plan[index, 2]]
            value = latest[_X] / divisor[_X] if operation == _RATIO else latest[_X]
            if now - min(latest[_T], divisor[_T]) >= _EDGE * over[index]:
                value = math.nan
        values[index] = value if math.isfinite(value) else math.nan
    return memory[:size].copy(), values


@kernel()
def _pool(into: Floats, other: Floats) -> None:
    """Merges two sets' centred moments, which stay accurate when times are large."""
    empty = into[_N] == 0
    into[_LOW] = other[_LOW] if empty else min(into[_LOW], other[_LOW])
    into[_HIGH] = other[_HIGH] if empty else max(into[_HIGH], other[_HIGH])
    share = other[_N] / (into[_N] + other[_N])
    dt, dx = other[_T] - into[_T], other[_X] - into[_X]
    into[_TT] += other[_TT] + into[_N] * share * dt * dt
    into[_TX] += other[_TX] + into[_N] * share * dt * dx
    into[_T] += share * dt
    into[_X] += share * dx
    into[_N] += other[_N]


@kernel()
def _statistic(operation: int, pooled: Floats) -> float:
    if operation == _COUNT:
        return float(pooled[_N])
    if pooled[_N] == 0:
        return math.nan
    if operation == _SLOPE:
        return float(pooled[_TX] / pooled[_TT])
    return float(pooled[_X if operation == _MEAN else _LOW if operation == _MIN else _HIGH])
