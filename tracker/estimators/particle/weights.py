"""Log weights, the effective sample size, and systematic resampling."""

import math

import numpy as np

from tracker.estimators.particle.noise import uniform_pair
from tracker.estimators.particle.vector import Floats, exp, f32, vectorised


@vectorised
def normalise(log_weights: Floats) -> tuple[Floats, float, float]:
    """Log weights whose weights sum to 1, the log of their former sum, and the effective sample size."""
    top = log_weights[0]
    for i in range(len(log_weights)):
        top = max(top, log_weights[i])
    total = squares = 0.0
    for i in range(len(log_weights)):
        weight = exp(log_weights[i] - top)
        total += weight
        squares += weight * weight
    shift = f32(math.log(total))
    normalised = np.empty(len(log_weights), np.float32)
    for i in range(len(log_weights)):
        normalised[i] = max(log_weights[i] - top, f32(-1e30)) - shift
    return normalised, top + math.log(total), total * total / squares


@vectorised
def exponentiate(log_weights: Floats) -> Floats:
    weights = np.empty(len(log_weights), np.float32)
    for i in range(len(weights)):
        weights[i] = exp(log_weights[i])
    return weights


@vectorised
def resample(particles: Floats, log_weights: Floats, count: int, key: int) -> tuple[Floats, Floats]:
    """`count` equally weighted columns of `particles` (rows, n), and their log weights.

    Systematic resampling (Kitagawa 1996) of normalised weights: a particle of weight w leaves
    count · w copies, rounded up or down.
    """
    weights = exponentiate(log_weights)
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    # Each particle marks where its copies begin, and a childless one is overwritten by the next.
    # That avoids an inner loop of unpredictable length.
    parents = np.zeros(count + 1, np.uint32)
    position, scale = np.float64(uniform_pair(key, 0)[0]), count / total
    for i in range(len(weights)):
        parents[min(int(position), count)] = i
        position += weights[i] * scale
    even = np.empty(count, np.float32)
    latest = parents[0]
    for i in range(count):
        latest = parents[i] = max(latest, parents[i])
        even[i] = -math.log(count)
    chosen = np.empty((len(particles), count), np.float32)
    for row in range(len(particles)):
        for i in range(count):
            chosen[row, i] = particles[row, parents[i]]
    return chosen, even
