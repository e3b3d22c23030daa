"""Kernels for particles that each carry a Gaussian for every vital: a row of means, then one of variances."""

import math

import numpy as np

from tracker.estimators.particle.noise import branch, normal_pair, uniform_pair
from tracker.estimators.particle.surprise import moments
from tracker.models.noise import explain
from tracker.models.reverting import forgetting
from tracker.numerics.gaussian import normal_between
from tracker.numerics.parallel import BLOCK
from tracker.numerics.simd import exp, f32, stage, strict, vectorised
from tracker.numerics.types import Floats, Singles

JUMPS = 0.005
"""The share of outliers that are real: the variable has jumped to where the reading says."""
TRIED_JUMPS = 0.1
"""The share of outliers that particles try as jumps, so that some always do. Weights make up for it."""
_IGNORED, _JUMPED = -1.0, -2.0
"""What stands in place of a particle's noise variance where it takes the reading for an outlier."""


@vectorised
def spread(particles: Singles, scores: Singles) -> Singles:
    """One point from each particle's Gaussians: (vitals, n)."""
    values = np.empty((len(particles) // 2, len(scores)), np.float32)
    for vital in range(len(values)):
        for i in range(len(scores)):
            values[vital, i] = particles[2 * vital, i] + np.sqrt(particles[2 * vital + 1, i]) * scores[i]
    return values


@vectorised
def revert(
    first: int,
    last: int,
    particles: Singles,
    origin: Floats,
    dynamics: Floats,
    elapsed: float,
    moved: Singles,
) -> None:
    """The exact Ornstein-Uhlenbeck prediction. `dynamics` is (vitals, 3): mean, variance, timescale."""
    for row in range(first, last):
        vital = row // 2
        pull = f32(forgetting(elapsed, dynamics[vital, 2])[row % 2])
        target = f32(dynamics[vital, 1] if row % 2 else dynamics[vital, 0] - origin[vital])
        before, after = particles[row], moved[row]
        for i in range(len(before)):
            after[i] = before[i] + pull * (target - before[i])


@vectorised
def observe(
    first: int,
    last: int,
    particles: Singles,
    log_weights: Singles,
    vital: int,
    reading: float,
    side: int,
    mixture: Floats,
    log_outlier: float,
    usual: float,
    key: int,
    place: int,
    weighed: Singles,
    sums: Floats,
) -> None:
    """Conditions `particles` in place on a step's reading number `place`, whose `usual` variance is given.

    Fills `weighed` with their new log weights, and `sums` with each block's `moments` before the reading.
    """
    for block in range(first, last):
        part, own = slice(block * BLOCK, (block + 1) * BLOCK), branch(branch(key, place), block)
        means, variances = particles[2 * vital][part], particles[2 * vital + 1][part]
        moments(means, variances, log_weights[part], reading, sums[block])
        table = explain(means, variances, reading, side, mixture, log_outlier)
        noises = _choose(table, mixture[0], log_weights[part], own, weighed[part])
        readings = table[0]
        for i in range(len(readings)):
            readings[i] = reading
        if side:
            _uncensor(readings, means, variances, noises, side, branch(own, 0))
        _condition(means, variances, readings, noises, usual)


@stage
def _choose(table: Singles, variances: Floats, log_weights: Singles, key: int, weighed: Singles) -> Singles:
    """Draws each particle's noise variance from the table of `explain`, and weighs it, jumps allowed for."""
    count, good, either, added = len(log_weights), table[-3], table[-2], table[-1]
    draws, noises = np.empty(count, np.float32), np.empty(count, np.float32)
    for i in range(count):
        u, v = uniform_pair(key, i)
        draws[i], noises[i] = u * either[i], f32(_JUMPED) if v < f32(TRIED_JUMPS) else f32(_IGNORED)
    if_jumped, if_ignored = f32(math.log(JUMPS / TRIED_JUMPS)), f32(math.log((1 - JUMPS) / (1 - TRIED_JUMPS)))
    for i in range(count):
        correction = if_jumped if noises[i] == f32(_JUMPED) else if_ignored
        weighed[i] = log_weights[i] + added[i] + (f32(0) if draws[i] < good[i] else correction)
    for k in range(len(variances) - 1, -1, -1):
        odds, variance = table[k], f32(variances[k])
        for i in range(count):
            noise = noises[i]
            noises[i] = variance if draws[i] < odds[i] else noise
    return noises


@strict
def _uncensor(
    readings: Singles, means: Singles, variances: Singles, noises: Singles, side: int, key: int
) -> None:
    """Replaces each limit by a draw from the particle's prediction beyond it (Robert 1995)."""
    place = 0
    for i in range(len(means)):
        if noises[i] < 0:
            continue
        sd = math.sqrt(np.float64(variances[i]) + noises[i])
        a = side * (np.float64(readings[i]) - means[i]) / sd
        rate, excess = (a + math.sqrt(a * a + 4)) / 2, 0.0
        for _ in range(100):
            place += 1
            if a < 0:
                tried = normal_pair(key, place)[0] - a
                accepted = tried > 0
            else:
                u, v = uniform_pair(key, place)
                tried = -math.log(u) / rate
                accepted = v < math.exp(-((a + tried - rate) ** 2) / 2)
            if accepted:
                excess = tried
                break
        readings[i] += side * sd * excess


@stage
def _condition(means: Singles, variances: Singles, readings: Singles, noises: Singles, usual: float) -> None:
    """Each particle's Kalman update, in place. A jump lands on the reading, with the `usual` variance."""
    after_jump = f32(usual)
    for i in range(len(means)):
        m, p, z, r = means[i], variances[i], readings[i], noises[i]
        gain, jumped = p / (p + abs(r)), r == f32(_JUMPED)
        updated, kept = (m + gain * (z - m), gain * r), (z if jumped else m, after_jump if jumped else p)
        means[i], variances[i] = updated if r > f32(0) else kept


@strict
def between(
    first: int,
    last: int,
    means: Singles,
    variances: Singles,
    log_weights: Singles,
    low: float,
    high: float,
    sums: Floats,
) -> None:
    """Fills `sums` (blocks, 2) with each block's mass between two values, and its whole mass."""
    for block in range(first, last):
        mass = total = 0.0
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(means))):
            weight, sd = exp(log_weights[i]), max(math.sqrt(np.float64(variances[i])), 1e-300)
            mass += weight * normal_between(means[i], sd, low, high)
            total += weight
        sums[block, 0], sums[block, 1] = mass, total
