"""Hands the hypotheses' poses to the laser, and carries what it finds over to their other states."""

import math

import numpy as np

from tracker.estimators.localisation.laser.update import Matched, Poses
from tracker.estimators.localisation.layout import (
    FAMILY,
    LOG_WEIGHT,
    MEAN,
    MOVING,
    THETA,
    VX,
    covariances_of,
    means_of,
)
from tracker.models.conditioning import shortest
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Ints

LEAP = 1.0
"""The metres by which a scan may move the likeliest pose without a notice, however sure that was."""


def poses_of(hypotheses: Floats) -> Poses:
    """Their marginals."""
    means, covariances = means_of(hypotheses)[:, :3], covariances_of(hypotheses)[:, :3, :3]
    return Poses(hypotheses[:, LOG_WEIGHT].copy(), means.copy(), covariances + 1e-10 * np.eye(3))


def reach(hypotheses: Floats, matched: Matched) -> float:
    """The metres that a scan was expected to move the pose, at most, by the likeliest before or after it.

    Without odometry the likeliest may hold that the robot stands still, and a wider one that it has set off.
    """
    likeliest, parent = hypotheses[:, LOG_WEIGHT].argmax(), matched.parents[0]
    spreads = covariances_of(hypotheses[[likeliest, parent if parent >= 0 else likeliest]])
    return 3 * math.sqrt((spreads[:, 0, 0] + spreads[:, 1, 1]).max())


def absorb(hypotheses: Floats, matched: Matched, speed: float) -> Floats:
    """The hypotheses after a scan, with weights that sum to its likelihood.

    A place that a search found has an unknown velocity of about this size.
    """
    log_weights, means, covariances = (np.ascontiguousarray(each, float) for each in matched.poses)
    return _absorb(
        hypotheses, np.ascontiguousarray(matched.parents, np.int64), log_weights, means, covariances, speed
    )


@kernel()
def _absorb(
    hypotheses: Floats, parents: Ints, log_weights: Floats, means: Floats, covariances: Floats, speed: float
) -> Floats:
    """Given the pose, other states are as before: with G their regression on it, P gains G (P' − P) Gᵀ."""
    size, best = int(math.sqrt(hypotheses.shape[1] - MEAN)), 0
    after, gains, changes = np.empty((len(parents), hypotheses.shape[1])), np.empty((size, 3)), np.empty(3)
    for k in range(len(hypotheses)):
        best = k if hypotheses[k, LOG_WEIGHT] > hypotheses[best, LOG_WEIGHT] else best
    for k in range(len(parents)):
        h, old, found, siblings = (
            after[k],
            hypotheses[parents[k] if parents[k] >= 0 else best],
            parents[k] < 0,
            0,
        )
        for i in range(len(h)):
            h[i] = old[i]
        for earlier in range(k):
            siblings += parents[earlier] == parents[k]
        h[LOG_WEIGHT] = log_weights[k]
        if found or siblings:
            # The place is part of the name, or the finds of successive searches would be merged.
            h[FAMILY] = (997 * h[FAMILY] + 0.6180339887 * (1000 + k) + means[k, 0] + means[k, 2]) % 1
        p, new = old[MEAN + size :].reshape(size, size), h[MEAN + size :].reshape(size, size)
        # The regression, by Cholesky's factors of the pose's covariance.
        a = math.sqrt(p[0, 0] + 1e-10)
        b, c = p[0, 1] / a, p[0, 2] / a
        d = math.sqrt(max(p[1, 1] - b * b, 1e-9 * p[1, 1]) + 1e-10)
        e = (p[1, 2] - b * c) / d
        f = math.sqrt(max(p[2, 2] - c * c - e * e, 1e-9 * p[2, 2]) + 1e-10)
        for i in range(size):
            u = p[i, 0] / a
            v = (p[i, 1] - b * u) / d
            gains[i, 2] = 0.0 if found else (p[i, 2] - c * u - e * v) / (f * f)
            gains[i, 1] = 0.0 if found else (v - e * gains[i, 2]) / d
            gains[i, 0] = 0.0 if found else (u - b * gains[i, 1] - c * gains[i, 2]) / a
        for i in range(3):
            changes[i] = shortest(means[k, i] - old[MEAN + i], math.tau * (i == THETA))
            h[MEAN + i] = means[k, i]
            for j in range(3):
                new[i, j] = (covariances[k, i, j] + covariances[k, j, i]) / 2
        for i in range(3, size):
            for n in range(3):
                h[MEAN + i] += gains[i, n] * changes[n]
                new[i, n] = new[n, i] = (
                    gains[i, 0] * new[0, n] + gains[i, 1] * new[1, n] + gains[i, 2] * new[2, n]
                )
            for j in range(3, i + 1):
                for n in range(0 if found else 3):
                    new[i, j] += (new[i, n] - p[i, n]) * gains[j, n]
                new[j, i] = new[i, j] = max(new[i, j], 0.0) if i == j else new[i, j]
        for i in range(VX, MOVING if found else VX):
            for j in range(size):
                new[i, j] = new[j, i] = speed * speed * (i == j)
            h[MEAN + i] = 0.0
    return after
