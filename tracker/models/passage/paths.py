"""First passages from sampled paths, for any process that can be simulated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import Invalid
from tracker.models.continuous import Readout, Transition
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import TOO_FAST, Passage
from tracker.numerics.types import Floats

PATHS = 1024
FEWEST_STEPS, MOST_STEPS = 37, 257
"""Primes, so that a round number of cycles in the horizon does not put every step at one phase."""
_AIM, _TOLERATED = 0.15, 0.8
"""Limits on `_coarseness`."""
_MISSED = 0.1
"""How much of a peak of the mean, in standard deviations, may lie between two steps."""
_LOST = 0.5
"""The chance that is given to a path which runs away, or is no number, before it has entered."""
_UNSEEN = 0.5 / PATHS
"""The chance that is left for what no path shows, such as a rare jump."""
_QUARTILE, _LARGEST = 0.6745, 1e100

Trace = Callable[[Floats], Floats]
"""Ascending seconds (times,) from 0 → a variable's values (times, `PATHS`), the same at every call.

A path that cannot be followed is NaN.
"""


def trace_of(transition: Transition, read: Readout, start: Floats, steps: Sequence[Any]) -> Trace:
    """For `PATHS` points from a belief, moved through the steps of a forecast. `read` may give a pair."""

    def trace(seconds: Floats) -> Floats:
        # The same numbers for every belief, so that a chance does not flicker from one posterior to the next.
        random, points = np.random.default_rng(0), start
        first, followed = read(points, steps[0].during), np.arange(start.shape[1])
        values = np.full((len(seconds), *first.shape), np.nan)
        values[0] = first
        for row, piece in zip(values[1:], cut(steps, seconds), strict=True):
            for step in piece:
                points = transition.draw(points, step.elapsed, step.during, random)
                if (lost := np.isnan(points).any(axis=0)).all():
                    return values
                if lost.any():
                    points, followed = points[:, ~lost], followed[~lost]
            row[..., followed] = read(points, piece[-1].during)
        return values

    return trace


def sampled_passage(trace: Trace, steps: Sequence[Any], now: float, span: tuple[float, float]) -> Passage:
    """When a number first lies inside `span`, where it does `now` with this chance.

    Between two times each path is a Brownian bridge, as rough as the path is then.
    """
    values, lost = filled(trace(seconds := evenly(steps, FEWEST_STEPS)))
    if (count := needed_steps(values, span)) > FEWEST_STEPS:
        values, lost = filled(trace(seconds := evenly(steps, count)))
    low, high = span
    under, over = values[0] <= low, values[0] >= high
    # A path that rests at a limit of the state does not pass it between two times either.
    walled = [
        (values[1:] == wall).sum() > 2 and beyond
        for wall, beyond in ((values.max(), values.max() <= low), (values.min(), values.min() >= high))
    ]
    variance = roughness(values) * ~np.where(under, *walled)
    clearance = np.where(under, low - values, values - high)[:, under | over]
    before, after = np.maximum(clearance[:-1], 0), clearance[1:]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        bridged = np.nan_to_num(np.exp(-2 * before * np.maximum(after, 0) / variance[:, under | over]))
        shares = np.nan_to_num(before / (before + np.abs(after)))
    hazards = np.where(after < 0, 1.0, bridged)
    return curve_of(seconds, with_lost(hazards, lost[:, under | over]), shares, now)


def with_lost(hazards: Floats, lost: NDArray[np.bool_]) -> Floats:
    """The chances (steps, paths) of entering, given where (steps + 1, paths) paths have been lost."""
    return np.where(lost[1:], _LOST * ~lost[:-1], hazards) if lost.any() else hazards


def sampled_bytes(trace: Trace, steps: Sequence[Any], elements: int) -> int:
    """Roughly what `sampled_passage` works through. Raises `Invalid` if the paths cannot be followed."""
    values, lost = filled(trace(evenly(steps, FEWEST_STEPS)))
    if lost[-1].mean() > 0.5:
        raise Invalid("most paths run away or cannot be followed for so long; try a shorter time, or bounds")
    count = needed_steps(values)
    if count == MOST_STEPS and _coarseness(filled(trace(evenly(steps, count)))[0]) > _TOLERATED:
        raise Invalid(TOO_FAST.format("a shorter time"))
    return 8 * PATHS * (count + FEWEST_STEPS * (count > FEWEST_STEPS)) * (4 * elements + 16)


def filled(values: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The values, with each lost path left where it was last; and where paths have been lost."""
    if (lost := np.isnan(values)).any():
        lost = np.logical_or.accumulate(lost)
        last = values[np.maximum((~lost).sum(axis=0) - 1, 0), np.arange(values.shape[1])]
        values = np.where(lost, np.nan_to_num(last), values)
    return values.clip(-_LARGEST, _LARGEST), lost


def needed_steps(values: Floats, span: tuple[float, float] = (-math.inf, math.inf)) -> int:
    """How many steps it takes to follow paths that look like this in `FEWEST_STEPS`."""
    mean, sd = values.mean(axis=1), values.std(axis=1)
    finer = [_finer_for_peaks(clearance, sd) for clearance in (span[0] - mean, mean - span[1])]
    return math.ceil(min(MOST_STEPS, FEWEST_STEPS * max(_coarseness(values) / _AIM, *finer)))


def _finer_for_peaks(clearance: Floats, sd: Floats) -> float:
    """How many times as many steps it takes to see the top of each peak of the mean that nears a bound.

    A swing that all the paths share, such as a rhythm's, is no part of their spread.
    """
    if not np.isfinite(clearance).all():
        return 1.0
    before, least, after, sd = clearance[:-2], clearance[1:-1], clearance[2:], sd[1:-1]
    bends = before + after - 2 * least
    near = (least < np.minimum(before, after)) & (least - bends < 4 * sd) & (least > -4 * sd)
    # A parabola's top is at most an eighth of its second difference beyond the nearest step.
    return math.sqrt((bends / 8 / (_MISSED * sd + 1e-150))[near].max(initial=1.0))


def roughness(values: Floats) -> Floats:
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


def curve_of(seconds: Floats, hazards: Floats, shares: Floats, now: float) -> Passage:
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
