"""Moments and quantiles of weighted particles, from histograms rather than sorting."""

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
    """The weight in each bin, with the tails in the two outermost. `bins` is room to work in."""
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


def describe(values: Singles, log_weights: Singles, origin: Floats, circular: Mask) -> Floats:
    """(variables, 5): the mean, sd and three quantiles of the first len(origin) rows of `values` (rows, n).

    The log weights are normalised.
    """
    weights, table = _weights(log_weights), np.empty((len(origin), 2 + len(LEVELS)))
    work = 2 * len(weights) * len(origin)
    run_parallel(_describe_rows, len(origin), work, values, weights, origin, circular, table)
    return table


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
) -> None:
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
        reach = min(reach, math.pi) if is_angle else reach
        width = 2 * reach / (BINS - 2)
        masses = _histogram(offsets, weights, -reach, width, bins)
        table[row, 0] = origin[row] + mean
        table[row, 1] = math.sqrt(variance)
        for column, level in enumerate(LEVELS):
            table[row, 2 + column] = table[row, 0] + _quantile(offsets, weights, masses, -reach, width, level)
