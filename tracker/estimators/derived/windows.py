"""Running summaries of an entity's readings, in bounded memory.

An entity's memory is one array of rows. Row 0 holds its clock, and row 1 + c the latest reading of channel c.
The rest are buckets, oldest first: each pools the readings of one window that lie within 1/32 of its
length, and leaves it when their mean time does. A window that fades, or has no length, is a single bucket.

A window of spans pools the gaps between readings, each weighted by its length. Such a bucket lasts from
`OPENED` to `T`, and counts for as much of that as is in the window.
"""

import math
from typing import get_args

import numpy as np

from tracker.config.derived import Operation
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints

BUCKETS = 32
RATIO, LATEST, SINCE, COUNT, MEAN, SLOPE, MIN, MAX, SD, TIME_MEAN, RATE = range(len(get_args(Operation)))
# A row's columns. TT and TX are sums of products of deviations from the means T and X. A window for `sd` has
# the squares of X in TX, and a counter's latest row has in HIGH the value that it has just fallen from.
WINDOW, OPENED, N, T, X, TT, TX, LOW, HIGH = range(9)
WIDTH = 9
# A window's columns. Its kind is MEAN, SD, TIME_MEAN or RATE.
CHANNEL, LENGTH, FADE, KIND = range(4)
WITHDRAWN = math.inf
"""In place of a reading: the last one no longer holds."""
_EDGE = 1 - 1e-7
"""A reading exactly one window old is outside it, however its stamp was rounded."""
_FADED = 1e-9
"""The weight at which a bucket is forgotten, as a share of one reading or of one second."""


@kernel(nogil=True)
def run(
    start: Floats,
    elapsed: Floats,
    readings: Floats,
    wanted: Ints,
    values: Floats,
    plan: Ints,
    over: Floats,
    windows: Floats,
) -> None:
    """Fills `values`, (wanted, names), for ascending rows. An entity begins where `elapsed` is NaN."""
    memory = np.empty((len(start) + (2 * BUCKETS + 4) * len(windows), WIDTH))
    newest, pooled = np.empty(len(windows), np.int64), np.empty((len(windows), WIDTH))
    size, done = 0, 0
    for row in range(len(elapsed)):
        if math.isnan(elapsed[row]):
            size = len(start)
            memory[:size] = start
        gap = 0.0 if math.isnan(elapsed[row]) else elapsed[row]
        size = _take(memory, size, gap, readings[row], windows, newest)
        while done < len(wanted) and wanted[done] == row:
            _evaluate(memory, size, len(start), plan, over, windows, pooled, values[done])
            done += 1


@kernel()
def step(
    old: Floats, elapsed: float, readings: Floats, plan: Ints, over: Floats, windows: Floats
) -> tuple[Floats, Floats]:
    """The next memory, and the values. `plan` has rows of (operation, channel or window, second channel)."""
    memory, values = np.empty((len(old) + len(windows), WIDTH)), np.empty(len(plan))
    for row in range(len(old)):
        for column in range(WIDTH):
            memory[row, column] = old[row, column]
    size = _take(memory, len(old), elapsed, readings, windows, np.empty(len(windows), np.int64))
    pooled = np.empty((len(windows), WIDTH))
    _evaluate(memory, size, 1 + len(readings), plan, over, windows, pooled, values)
    return memory[:size].copy(), values


@in_place(no_cpython_wrapper=True)
def _take(memory: Floats, rows: int, elapsed: float, readings: Floats, windows: Floats, newest: Ints) -> int:
    """Ages the first `rows` of the memory and adds the readings. Returns how many rows it then has."""
    now, size = memory[0, T] + elapsed, 1 + len(readings)
    memory[0, T], fade, kept = now, math.inf, 1.0
    for window in range(len(windows)):
        newest[window] = -1
    for row in range(1 + len(readings), rows):
        window = int(memory[row, WINDOW])
        if windows[window, FADE] != fade:
            fade, kept = windows[window, FADE], math.exp(-elapsed / windows[window, FADE])
        memory[row, N] *= kept
        memory[row, TT] *= kept
        memory[row, TX] *= kept
        if now - memory[row, T] < _EDGE * windows[window, LENGTH] and (kept == 1 or memory[row, N] > _FADED):
            if size < row:
                for column in range(WIDTH):
                    memory[size, column] = memory[row, column]
            newest[window], size = size, size + 1

    for window in range(len(windows)):
        channel, kind = int(windows[window, CHANNEL]), int(windows[window, KIND])
        value, row, last = readings[channel], newest[window], memory[1 + channel]
        began, weight = now, 1.0
        if math.isnan(value) or (value == WITHDRAWN and kind != TIME_MEAN):
            continue
        if kind >= TIME_MEAN:
            began, weight = last[T], _weight(now - last[T], windows[window, FADE])
            # A counter that fell and is at once back where it was had only a glitch.
            if (
                not weight > 0
                or math.isnan(last[X])
                or (kind == RATE and (value < last[X] or value >= last[HIGH]))
            ):
                continue
            value = last[X] if kind == TIME_MEAN else (value - last[X]) / (now - began)
        if row < 0 or now - memory[row, OPENED] >= _EDGE * windows[window, LENGTH] / BUCKETS:
            row, size = size, size + 1
            for column in range(WIDTH):
                memory[row, column] = 0.0
            memory[row, WINDOW], memory[row, OPENED] = window, began
        _pool(memory[row], kind, weight, now, value, 0.0, 0.0, value, value)
        if kind >= TIME_MEAN:
            memory[row, T] = now

    for channel in range(len(readings)):
        value, last = readings[channel], memory[1 + channel]
        if value == WITHDRAWN:
            last[T], last[X], last[HIGH] = math.nan, math.nan, math.nan
        elif not math.isnan(value):
            if value != last[X]:
                last[HIGH] = last[X] if value < last[X] else math.nan
            last[T], last[X] = now, value
    return size


@in_place(no_cpython_wrapper=True)
def _evaluate(
    memory: Floats,
    size: int,
    fixed: int,
    plan: Ints,
    over: Floats,
    windows: Floats,
    pooled: Floats,
    values: Floats,
) -> None:
    now = memory[0, T]
    for window in range(len(windows)):
        for column in range(WIDTH):
            pooled[window, column] = 0.0
    for row in range(fixed, size):
        own = memory[row]
        window, weight = int(own[WINDOW]), own[N]
        kind = int(windows[window, KIND])
        if kind >= TIME_MEAN:
            weight *= min(1.0, (own[T] - now + windows[window, LENGTH]) / (own[T] - own[OPENED]))
        _pool(pooled[window], kind, weight, own[T], own[X], own[TT], own[TX], own[LOW], own[HIGH])
    for index in range(len(plan)):
        operation, first = plan[index, 0], plan[index, 1]
        if operation == TIME_MEAN:
            last, own = memory[1 + int(windows[first, CHANNEL])], pooled[first]
            value = own[X] if own[N] else last[X]
            if own[N] and not math.isnan(last[X]):
                weight = _weight(min(now - last[T], windows[first, LENGTH]), windows[first, FADE])
                value += (last[X] - value) * weight / (weight + own[N])
        elif operation >= COUNT:
            value = _statistic(operation, pooled[first])
        elif operation == SINCE:
            value = now - memory[1 + first, T]
        else:
            last, divisor = memory[1 + first], memory[1 + plan[index, 2]]
            value = last[X] / divisor[X] if operation == RATIO else last[X]
            if now - min(last[T], divisor[T]) >= _EDGE * over[index]:
                value = math.nan
        values[index] = value if math.isfinite(value) else math.nan


@in_place(no_cpython_wrapper=True)
def _weight(seconds: float, fade: float) -> float:
    """Of the span that ends now."""
    return seconds if fade == math.inf else -fade * math.expm1(-seconds / fade)


@in_place(no_cpython_wrapper=True)
def _pool(
    into: Floats, kind: int, n: float, t: float, x: float, tt: float, tx: float, low: float, high: float
) -> None:
    """Merges two sets' centred moments, which stay accurate when times are large."""
    empty = into[N] == 0
    into[LOW] = low if empty else min(into[LOW], low)
    into[HIGH] = high if empty else max(into[HIGH], high)
    share = n / (into[N] + n)
    dt, dx = t - into[T], x - into[X]
    into[TT] += tt + into[N] * share * dt * dt
    into[TX] += tx + into[N] * share * (dx if kind == SD else dt) * dx
    into[T] += share * dt
    into[X] += share * dx
    into[N] += n


@in_place(no_cpython_wrapper=True)
def _statistic(operation: int, pooled: Floats) -> float:
    if operation == COUNT:
        return float(pooled[N])
    if pooled[N] == 0:
        return math.nan
    if operation == SLOPE:
        return float(pooled[TX] / pooled[TT])
    if operation == SD:
        return math.sqrt(pooled[TX] / pooled[N])
    return float(pooled[LOW if operation == MIN else HIGH if operation == MAX else X])
