"""Moments, quantiles and modes of weighted particles, from histograms rather than sorting."""

import math

import numpy as np
from numpy.typing import NDArray

from tracker.estimators.particle.weights import exponentiate
from tracker.estimators.protocol import QUANTILES
from tracker.numerics.parallel import run_parallel
from tracker.numerics.simd import f32, sincos, stage, vectorised, wrap
from tracker.numerics.types import Floats, Mask, Singles

LEVELS = tuple(map(float, QUANTILES))
REACH = 4.5
"""Half a histogram's width in standard deviations. By Cantelli's inequality it holds every level."""
BINS = 128
CROWDED = 0.06
"""A bin with more weight than this, twice the most that a Gaussian puts in one, is split again."""
POOL = 4
"""How many bins are pooled in the search for valleys, so that sampling noise makes none."""
VALLEY = 0.05
"""A valley parts two modes where it is this much lower than the peaks on both sides."""
LIGHTEST_MODE = 0.01
MAX_MODES = 8

Bins = NDArray[np.uint8]


@stage
def _mean(values: Singles, weights: Singles, circular: bool) -> tuple[float, float]:
    """The weighted mean, and the total weight."""
    total = along = across = 0.0
    if circular:
        for i in range(len(values)):
            sin, cos = sincos(values[i])
            total += weights[i]
            along += weights[i] * cos
            across += weights[i] * sin
        return math.atan2(across, along), total
    for i in range(len(values)):
        total += weights[i]
        along += weights[i] * values[i]
    return along / total, total


@stage
def _histogram(offsets: Singles, weights: Singles, low: float, width: float, bins: Bins) -> Floats:
    """The weight in each bin, with the tails in the two outermost. Fills `bins` with each particle's."""
    start, scale = f32(low), f32(1 / width)
    for i in range(len(offsets)):
        bins[i] = np.int32(min(max((offsets[i] - start) * scale + f32(1), f32(0)), f32(BINS - 1)))
    masses = np.zeros(BINS)
    for i in range(len(offsets)):
        masses[bins[i]] += weights[i]
    return masses


@stage
def _quantile(
    offsets: Singles, weights: Singles, masses: Floats, low: float, width: float, level: float
) -> float:
    for zoom in range(3):
        below, found = 0.0, 0
        while found < BINS - 1 and below + masses[found] < level:
            below += masses[found]
            found += 1
        low += (found - 1) * width
        if masses[found] <= CROWDED or zoom == 2:
            break
        width /= BINS - 2
        masses = _histogram(offsets, weights, low, width, np.empty(len(offsets), np.uint8))
    return low + width * min((level - below) / masses[found], 1.0)


@stage
def _hills(masses: Floats, closed: bool) -> Bins:
    """Numbers the hills of a histogram from 0, for each pool of bins. If `closed`, its two ends meet."""
    pooled = np.zeros(BINS // POOL)
    for i in range(BINS):
        pooled[i // POOL] += masses[i]
    hills = np.zeros(len(pooled), np.uint8)
    hill, peak, floor = 0, 0.0, 0.0
    for i in range(len(pooled)):
        if floor < VALLEY * min(peak, pooled[i]) and min(peak, pooled[i]) > 0.2 * LIGHTEST_MODE:
            hill, peak = min(hill + 1, MAX_MODES - 1), 0.0
        if pooled[i] > peak:
            peak = floor = pooled[i]
        floor = min(floor, pooled[i])
        hills[i] = hill
    if closed and min(pooled[0], pooled[-1]) > VALLEY * peak:
        for i in range(len(hills)):
            if hills[i] == hill:
                hills[i] = 0
    return hills


def describe(
    values: Singles, log_weights: Singles, origin: Floats, circular: Mask, joint: int
) -> tuple[Floats, Floats]:
    """Summarises the first len(origin) rows of `values` (rows, n), under normalised log weights.

    Returns (variables, 5): mean, sd and the three quantiles; and (modes, 1 + joint): the weight and
    mean of each mode of the first `joint` variables, heaviest first, or none if there is only one.
    Particles share a mode when they share a hill in the histogram of each of those variables.
    """
    weights, table = _weights(log_weights), np.empty((len(origin), 2 + len(LEVELS)))
    hills = np.empty((joint, len(weights) + 1), np.uint8)
    work = 2 * len(weights) * len(origin)
    run_parallel(_describe_rows, len(origin), work, values, weights, origin, circular, table, hills)
    return table, _modes(values, weights, origin, circular, hills) if joint else table[:0]


@vectorised
def _weights(log_weights: Singles) -> Singles:
    return exponentiate(log_weights)


@vectorised
def _describe_rows(
    first: int,
    last: int,
    values: Singles,
    weights: Singles,
    origin: Floats,
    circular: Mask,
    table: Floats,
    hills: Bins,
) -> None:
    """A row of `hills` gets each particle's hill, if there are several, and lastly how many there are."""
    count = len(weights)
    offsets, bins = np.empty(count, np.float32), np.empty(count, np.uint8)
    for row in range(first, last):
        given = values[row]
        mean = _mean(given, weights, circular[row])[0]
        centre, is_angle, variance = f32(mean), circular[row], 0.0
        for i in range(count):
            offset = given[i] - centre
            offsets[i] = offset = wrap(offset) if is_angle else offset
            variance += np.float64(offset) * offset * weights[i]
        reach = max(REACH * math.sqrt(variance), 1e-25)
        closed = is_angle and reach > math.pi
        reach = math.pi if closed else reach
        width = 2 * reach / (BINS - 2)
        masses = _histogram(offsets, weights, -reach, width, bins)
        table[row, 0] = origin[row] + mean
        table[row, 1] = math.sqrt(variance)
        for column, level in enumerate(LEVELS):
            table[row, 2 + column] = table[row, 0] + _quantile(offsets, weights, masses, -reach, width, level)
        if row < len(hills):
            pooled, hill_count = _hills(masses, closed), 1
            for hill in pooled:
                hill_count = max(hill_count, hill + 1)
            hills[row, count] = hill_count
            for i in range(count if hill_count > 1 else 0):
                hills[row, i] = pooled[bins[i] // POOL]


@vectorised
def _modes(values: Singles, weights: Singles, origin: Floats, circular: Mask, hills: Bins) -> Floats:
    count, joint, cell_count = len(weights), len(hills), 1
    cells, own = np.zeros(count, np.uint32), np.empty(count, np.float32)
    for row in range(joint):
        for i in range(count if hills[row, count] > 1 else 0):
            cells[i] += cell_count * hills[row, i]
        cell_count *= hills[row, count]
    modes, found = np.empty((MAX_MODES, 1 + joint)), 0
    if cell_count > 1:
        masses = np.zeros(cell_count)
        for i in range(count):
            masses[cells[i]] += weights[i]
        while found < MAX_MODES:
            heaviest = 0
            for cell in range(cell_count):
                heaviest = cell if masses[cell] > masses[heaviest] else heaviest
            if found and masses[heaviest] < LIGHTEST_MODE:
                break
            modes[found, 0], masses[heaviest] = min(masses[heaviest], 1.0), 0.0
            for i in range(count):
                own[i] = weights[i] if cells[i] == heaviest else f32(0)
            for row in range(joint):
                modes[found, 1 + row] = origin[row] + _mean(values[row], own, circular[row])[0]
            found += 1
    return modes[:found]


@vectorised
def pose_covariance(particles: Singles, log_weights: Singles) -> Floats:
    """(3, 3) for the rows x, y and heading, under normalised log weights."""
    weights, offsets = exponentiate(log_weights), np.empty((3, len(log_weights)), np.float32)
    covariance = np.empty((3, 3))
    for row in range(3):
        centre = f32(_mean(particles[row], weights, row == 2)[0])
        for i in range(len(weights)):
            offsets[row, i] = wrap(particles[row, i] - centre) if row == 2 else particles[row, i] - centre
        for other in range(row + 1):
            total = 0.0
            for i in range(len(weights)):
                total += np.float64(offsets[row, i]) * offsets[other, i] * weights[i]
            covariance[row, other] = covariance[other, row] = total
    return covariance
