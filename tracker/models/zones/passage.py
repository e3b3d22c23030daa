"""When a position first enters a zone, or leaves it, from sampled paths.

Here a `Trace` gives both variables, as (times, 2, `PATHS`).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.models.passage.course import evenly
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import (
    FEWEST_STEPS,
    MOST_STEPS,
    PATHS,
    Trace,
    curve_of,
    filled,
    needed_steps,
    roughness,
    sampled_bytes,
    with_lost,
)
from tracker.models.zones.edges import crossings
from tracker.models.zones.zone import Zone
from tracker.numerics.types import Floats

_SCOUTED = np.array([0.0, 0.17, 0.58, 1.0])
"""Shares of the horizon. They are uneven, so that no round trip is back at its start at all of them."""
_CLEAR = 2.0
"""Paths that keep this many times their own range from every edge need no closer look."""
_CUT = 0.1
"""How much of a bend, in standard deviations, a straight step may cut off."""
_SURE = 1 - 1e-6
_GROWTH, _MOST_STAGES = 6.0, 6
"""A long horizon is followed in stages of even steps, and each ends this many times later than the last."""


def zone_passage(zone: Zone, trace: Trace, steps: Sequence[Any], now: float) -> Passage:
    """When the zone's condition first holds, where it does `now` with this chance."""
    seconds = evenly(steps, FEWEST_STEPS)
    if now > _SURE or _out_of_reach(zone, trace(_SCOUTED * seconds[-1])):
        return curve_of(seconds[[0, -1]], np.zeros((1, 1)), np.zeros((1, 1)), now)
    paths, lost = _followed(zone, trace(seconds))
    stages, count = _stages_for(zone, paths), max(map(_steps_for, paths))
    if stages or count > FEWEST_STEPS:
        seconds = _staged(seconds[-1], stages, count)
        paths, lost = _followed(zone, trace(seconds))
    parts = [paths[:, FEWEST_STEPS * stage : FEWEST_STEPS * (stage + 1) + 1] for stage in range(stages)]
    parts.append(paths[:, FEWEST_STEPS * stages :])
    sds, rhos = np.hstack([_noise(zone, part) for part in parts]), np.hstack(list(map(_correlations, parts)))
    waiting = zone.holds(paths[:, 0]) == 0
    paths, sds = paths.compress(waiting, 2), sds.compress(waiting, 2)
    hazards, shares = crossings(zone.edges, zone.boxes, paths, sds, rhos)
    return curve_of(seconds, with_lost(hazards, lost[:, waiting]), shares, now)


def zone_bytes(zone: Zone, trace: Trace, steps: Sequence[Any], elements: int) -> int:
    """Roughly what `zone_passage` works through. Raises `Invalid` if the paths cannot be followed."""

    def along(axis: int) -> Trace:
        return lambda seconds: _unwrapped(zone, trace(seconds))[axis]

    return max(sampled_bytes(along(axis), steps, elements + len(zone.boxes)) for axis in (0, 1))


def pooled_trace(shares: Sequence[float], traces: Sequence[Trace]) -> Trace:
    """Takes each path from one of several traces, by their shares."""
    spread = (np.arange(PATHS) + 0.5) * (math.sqrt(5) - 1) / 2 % 1
    owners = np.searchsorted(np.cumsum(shares)[:-1], spread)

    def trace(seconds: Floats) -> Floats:
        values = np.empty((len(seconds), 2, PATHS))
        for owner in np.unique(owners):
            values[..., owners == owner] = traces[owner](seconds)[..., owners == owner]
        return values

    return trace


def _unwrapped(zone: Zone, values: Floats) -> Floats:
    """(2, times, paths), with no leap at the antimeridian."""
    paths = zone.beside(values.swapaxes(0, 1))
    if zone.geographic:
        paths[0, 1:] -= 360 * np.rint(np.diff(paths[0], axis=0) / 360).cumsum(axis=0)
    return paths


def _followed(zone: Zone, values: Floats) -> tuple[Floats, Any]:
    """The paths, and where (times, paths) they have been lost."""
    (xs, lost), (ys, also) = map(filled, _unwrapped(zone, values))
    return np.array([xs, ys]), lost | also


def _out_of_reach(zone: Zone, values: Floats) -> bool:
    paths = _unwrapped(zone, values)
    low, high = paths.min(axis=(1, 2)), paths.max(axis=(1, 2))
    if not 0 < (margin := _CLEAR * (high - low).max()) < math.inf:
        return False
    starts, ends = zone.edges[:, :2], zone.edges[:, 2:]
    apart = (np.minimum(starts, ends) > high + margin) | (np.maximum(starts, ends) < low - margin)
    return bool(apart.any(axis=1).all())


def _noise(zone: Zone, paths: Floats) -> Floats:
    """(2, steps, paths): the standard deviations of even steps."""
    # Noise far below the size of a step is none, and must still be something to divide by.
    least = 1e-6 * np.abs(np.diff(paths, axis=1)).max() + 1e-9 * (zone.high - zone.low).min()
    return np.asarray(np.maximum(np.sqrt([roughness(values) for values in paths]), least))


def _stages_for(zone: Zone, paths: Floats) -> int:
    """How many it takes until the first step is too short to reach the zone and turn back by chance.

    A step's spread falls at least as the root of its length.
    """
    start, spread = paths[:, 0], (paths[:, 1] - paths[:, 0]).std(axis=1).max()
    middle, starts, ends = start.mean(axis=1), zone.edges[:, :2], zone.edges[:, 2:]
    gap = np.maximum(np.minimum(starts, ends) - middle, middle - np.maximum(starts, ends)).max(axis=1).min()
    ratio = spread / max(gap / 8, 2 * start.std(axis=1).max(), 1e-150)
    return min(math.ceil(2 * math.log(max(ratio, 1.0), _GROWTH)), _MOST_STAGES)


def _staged(horizon: float, stages: int, count: int) -> Floats:
    """Seconds from 0: `FEWEST_STEPS` for each of the early stages, and `count` for the rest."""
    ends = [0.0, *(horizon / _GROWTH ** np.arange(stages, -1, -1))]
    counts = [FEWEST_STEPS] * stages + [count]
    parts = (np.linspace(ends[k], ends[k + 1], own + 1)[1:] for k, own in enumerate(counts))
    return np.concatenate([[0.0], *parts])


def _steps_for(values: Floats) -> int:
    """Also for a bend that all the paths share, which is no part of their spread."""
    bends, sds = np.abs(np.diff(values.mean(axis=1), 2)), values[1:-1].std(axis=1)
    finer = math.sqrt((bends / 8 / (_CUT * sds + 1e-150)).max())
    return max(needed_steps(values), math.ceil(min(FEWEST_STEPS * finer, MOST_STEPS)))


def _correlations(paths: Floats) -> Floats:
    """(steps,): of the two noises, from how often their kicks have one sign (Sheppard 1899)."""
    kicks = np.diff(paths, 3, axis=1)
    agreement = np.sign(kicks - kicks.mean(axis=2, keepdims=True)).prod(axis=0).mean(axis=1)
    rhos: Floats = np.sin(math.pi / 2 * np.pad(agreement, 1, mode="edge"))
    return rhos.clip(-0.999, 0.999)
