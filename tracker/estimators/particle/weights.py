"""Log weights, the effective sample size, and systematic resampling."""

import math

import numpy as np

from tracker.estimators.particle.noise import uniform_pair
from tracker.numerics.parallel import BLOCK
from tracker.numerics.simd import exp, f32, largest, stage, vectorised
from tracker.numerics.types import Floats, Indices, Singles


@vectorised
def normalise(log_weights: Singles) -> tuple[Singles, float, float]:
    """Log weights whose weights sum to 1, the log of their former sum, and the effective sample size."""
    top = largest(log_weights)
    total = squares = 0.0
    for start in range(0, len(log_weights), BLOCK):
        # Sums in float32 are twice as fast, and exact enough over a block.
        block, some, some_squares = log_weights[start : start + BLOCK], f32(0), f32(0)
        for i in range(len(block)):
            weight = exp(max(block[i] - top, f32(-40)))
            some += weight
            some_squares += weight * weight
        total += some
        squares += some_squares
    shift = f32(math.log(total))
    normalised = np.empty(len(log_weights), np.float32)
    for i in range(len(log_weights)):
        normalised[i] = max(log_weights[i] - top, f32(-1e30)) - shift
    return normalised, top + math.log(total), total * total / squares


@stage
def exponentiate(log_weights: Singles) -> Singles:
    """The (n,) weights themselves. None is below e⁻⁶⁰."""
    weights = np.empty(len(log_weights), np.float32)
    for i in range(len(weights)):
        weights[i] = exp(log_weights[i])
    return weights


@vectorised
def resample(particles: Singles, log_weights: Singles, count: int, key: int) -> tuple[Singles, Singles]:
    """`count` equally weighted columns of `particles` (rows, n), and their log weights.

    Systematic resampling (Kitagawa 1996) of normalised weights: a particle of weight w leaves
    count · w copies, rounded up or down.
    """
    weights = exponentiate(log_weights)
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    # Each particle marks where its copies end, and a copy's parent is the number of marks up to it.
    # That avoids an inner loop of unpredictable length.
    parents = np.zeros(count + 1, np.uint32)
    position, scale = np.float64(uniform_pair(key, 0)[0]), count / total
    for i in range(len(weights) - 1):
        position += weights[i] * scale
        parents[min(np.uint64(np.int64(position)), np.uint64(count))] += np.uint32(1)
    marks = 0
    for i in range(count):
        marks += parents[i]
        parents[i] = marks
    chosen = np.empty((len(particles), count), np.float32)
    for row in range(len(particles)):
        given, kept = particles[row], chosen[row]
        for i in range(count):
            kept[i] = given[parents[i]]
    return chosen, np.full(count, -math.log(count), np.float32)


def parents_of(weights: Floats, count: int, random: np.random.Generator) -> Indices:
    """The columns that `resample` keeps, for weights (n,) of any sum."""
    columns = np.arange(len(weights), dtype=np.float32)[None]
    log_weights = np.log(np.maximum(weights / weights.sum(), 1e-30), dtype=np.float32)
    return np.asarray(resample(columns, log_weights, count, int(random.integers(2**63)))[0][0], np.intp)


def weights_of(log_weights: Singles | Floats) -> Floats:
    """Weights that sum to 1, of which none is so small that its square is 0."""
    weights: Floats = np.subtract(log_weights, log_weights.max(), dtype=float)
    np.exp(np.maximum(weights, -200, out=weights), out=weights)
    weights *= 1 / weights.sum()
    return weights
