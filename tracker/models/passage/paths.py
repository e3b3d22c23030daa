"""First passages from sampled paths, for any process that can be simulated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracker.errors import Invalid
from tracker.models.continuous import Readout, Transition
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import TIMED_STEPS, TOO_FAST, Passage
from tracker.numerics.types import Floats

PATHS, MOST_STEPS = 1024, 256
_AIM, _TOLERATED = 0.15, 0.8
"""Limits on `_coarseness`."""
_UNSEEN = 0.5 / PATHS
"""The chance that is left for what no path shows, such as a rare jump."""
_QUARTILE, _LARGEST = 0.6745, 1e100

Trace = Callable[[Floats], Floats]
"""Ascending seconds (times,) from 0 → a variable's values (times, `PATHS`), the same at every call."""


def trace_of(transition: Transition, read: Readout, start: Floats, steps: Sequence[Any]) -> Trace:
    """For `PATHS` points from a belief, moved through the steps of a forecast."""

    def trace(seconds: Floats) -> Floats:
        # The same numbers for every belief, so that a chance does not flicker from one posterior to the next.
        random, points = np.random.default_rng(0), start
        values = [read(points, steps[0].during)]
        for piece in cut(steps, seconds):
            for step in piece:
                points = transition.draw(points, step.elapsed, step.during, random)
            values.append(read(points, piece[-1].during))
        return np.array(values, np.float64).clip(-_LARGEST, _LARGEST)

    return trace


def sampled_passage(trace: Trace, steps: Sequence[Any], now: float, span: tuple[float, float]) -> Passage:
    """When a number first lies inside `span`, where it does `now` with this chance.

    Between two times each path is a Brownian bridge, as rough as the path is then.
    """
    values = trace(seconds := evenly(steps, TIMED_STEPS))
    if (count := _needed(values)) > TIMED_STEPS:
        values = trace(seconds := evenly(steps, count))
    low, high = span
    under, over = values[0] <= low, values[0] >= high
    # A path that rests at a limit of the state does not pass it between two times either.
    walled = [
        (values[1:] == wall).sum() > 2 and beyond
        for wall, beyond in ((values.max(), values.max() <= low), (values.min(), values.min() >= high))
    ]
    variance = _roughness(values) * ~np.where(under, *walled)
    clearance = np.where(under, low - values, values - high)[:, under | over]
    before, after = np.maximum(clearance[:-1], 0), clearance[1:]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        bridged = np.nan_to_num(np.exp(-2 * before * np.maximum(after, 0) / variance[:, under | over]))
        shares = np.nan_to_num(before / (before + np.abs(after)))
    return _curve(seconds, np.where(after < 0, 1.0, bridged), shares, now)


def sampled_bytes(trace: Trace, steps: Sequence[Any], elements: int) -> int:
    """Roughly what `sampled_passage` works through. Raises `Invalid` if the paths cannot be followed."""
    count = _needed(trace(evenly(steps, TIMED_STEPS)))
    if count == MOST_STEPS and _coarseness(trace(evenly(steps, count))) > _TOLERATED:
        raise Invalid(TOO_FAST.format("a shorter time"))
    return 8 * PATHS * (count + TIMED_STEPS * (count > TIMED_STEPS)) * (4 * elements + 16)


def _needed(values: Floats) -> int:
    """How many steps it takes to follow paths that look like this in `TIMED_STEPS`."""
    return min(MOST_STEPS, math.ceil(TIMED_STEPS * max(_coarseness(values) / _AIM, 1.0)))


def _roughness(values: Floats) -> Floats:
    """(steps, paths): the variance of each step's noise, as a factor for its time and one for its path.

    Medians of third differences ignore bends, kinks and jumps.
    """
    kicks = np.diff(values, 3, axis=0)
    kicks = np.abs(kicks - _middle(kicks[:, ::4], 1)[:, None])
    by_time = (_middle(kicks[:, ::4], 1) + kicks.mean(axis=1) / 1000 + 1e-150)[:, None]
    by_path = _middle(kicks / by_time, 0)
    sds = np.vstack([by_time[:1], by_time, by_time[-1:]]) * by_path / _QUARTILE
    variance: Floats = sds * sds / 6
    return variance


def _middle(values: Floats, axis: int) -> Floats:
    """The median. Sorting is several times as quick as `np.median` at these sizes."""
    ordered, count = np.sort(values, axis), values.shape[axis]
    middle: Floats = (ordered.take(count // 2, axis) + ordered.take((count - 1) // 2, axis)) / 2
    return middle


def _coarseness(values: Floats) -> float:
    """The variance that a step leaves unresolved, over the most by which paths come to differ."""
    whole = max(values.var(1).min(), (values - values[0]).var(1).max() / 2)
    return float(np.diff(values, 2, axis=0).var(1).mean() / 4 / whole) if whole > 0 else 0.0


def _curve(seconds: Floats, hazards: Floats, shares: Floats, now: float) -> Passage:
    """From the chance (steps, paths) that a path enters in a step, and how far into the step it would.

    The paths are those that start outside.
    """
    paths = max(hazards.shape[1], 1)
    clear = np.cumprod(1 - hazards, axis=0)
    masses = hazards * np.vstack([np.ones_like(clear[:1]), clear[:-1]]) / paths
    counted = masses > 1e-4 / paths
    times = (seconds[:-1, None] + shares * np.diff(seconds)[:, None])[counted]
    order = times.argsort()
    times = np.concatenate([[0.0], np.minimum(times[order], seconds[-1]), seconds[-1:]])
    entered = np.concatenate([[0.0], masses[counted][order].cumsum(), [0.0]])
    entered[-1] = max(entered[-2], masses.sum(), _UNSEEN)
    return Passage(times, now + (1 - now) * np.minimum(entered, 1 - _UNSEEN))
