"""Clusters of particles, each a hypothesis of a robot's pose, and kernels that fit and draw from them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.numerics.simd import Scalar, exp, f32, log, vectorised, wrap
from tracker.numerics.types import Floats, Ints, Singles

FREEDOM = 6
"""A cluster stands for a Student's t with this many degrees of freedom, as wheels slip now and then."""
LOG_PEAK = math.lgamma((FREEDOM + 3) / 2) - math.lgamma(FREEDOM / 2) - 1.5 * math.log((FREEDOM - 2) * math.pi)
"""The peak of that density in three dimensions, when its covariance is the identity."""


class Clusters(NamedTuple):
    """Where the robot may be, in the grid's frame."""

    poses: Floats
    """(k, 3), matched to the scan."""
    means: Floats
    precisions: Floats
    """(k, 3, 3). With `means`, the prior around each pose."""
    log_peaks: Floats
    """The log of the prior's density at `means`."""

    def log_prior(self, poses: Singles, counts: Ints) -> Singles:
        """At `poses` (3, n), of which the first `counts[0]` belong to the first cluster, and so on."""
        return _log_prior(poses, counts, self.means, self.precisions, self.log_peaks)


@vectorised
def _log_prior(poses: Singles, counts: Ints, means: Floats, precisions: Floats, log_peaks: Floats) -> Singles:
    densities, start = np.empty(poses.shape[1], np.float32), 0
    for k in range(len(counts)):
        part, p, start = slice(start, start + counts[k]), precisions[k], start + counts[k]
        x, y, theta, own = poses[0][part], poses[1][part], poses[2][part], densities[part]
        aa, bb, cc, ab, ac, bc = p[0, 0], p[1, 1], p[2, 2], 2 * p[0, 1], 2 * p[0, 2], 2 * p[1, 2]
        mean_x, mean_y, mean_theta, peak = means[k, 0], means[k, 1], means[k, 2], f32(log_peaks[k])
        for i in range(len(own)):
            a, b, c = x[i] - mean_x, y[i] - mean_y, theta[i] - mean_theta
            square = a * (aa * a + ab * b + ac * c) + b * (bb * b + bc * c) + cc * c * c
            own[i] = peak - f32((FREEDOM + 3) / 2) * log(f32(1 + square / (FREEDOM - 2)))
    return densities


@vectorised
def gather(
    poses: Singles, scores: Singles, metres: float, radians: float, most: int
) -> tuple[Scalar, Scalar]:
    """Groups `poses` (3, n) around the best-scoring ones. Returns those, and each pose's group or -1."""
    groups, leaders = np.full(len(scores), -1, np.int32), np.empty(most, np.int64)
    x, y, theta, reach, turn, left = (
        poses[0],
        poses[1],
        poses[2],
        f32(metres * metres),
        f32(radians),
        len(scores),
    )
    for group in range(most):
        if not left:
            return leaders[:group], groups
        best, top = -1, f32(0)
        for i in range(len(scores)):
            if groups[i] < 0 and (best < 0 or scores[i] > top):
                best, top = i, scores[i]
        leaders[group], best_x, best_y, best_theta = best, x[best], y[best], theta[best]
        for i in range(len(scores)):
            dx, dy, before = x[i] - best_x, y[i] - best_y, groups[i]
            joins = (before < 0) & (dx * dx + dy * dy < reach) & (abs(wrap(theta[i] - best_theta)) < turn)
            groups[i] = group if joins else before
            left -= joins
    return leaders, groups


@vectorised
def fit_clusters(
    poses: Singles, log_weights: Singles, leaders: Ints, groups: NDArray[np.int32]
) -> tuple[Floats, Floats, Floats]:
    """The weight (k,), mean (k, 3) and covariance (k, 3, 3) of each group that `gather` made."""
    count, size = len(log_weights), len(leaders)
    masses, means, covariances = np.empty(size), np.empty((size, 3)), np.empty((size, 3, 3))
    weights, offsets = np.empty(count), np.empty((3, count), np.float32)
    for k in range(size):
        mass = 0.0
        for i in range(count):
            weights[i] = weight = exp(log_weights[i]) * f32(groups[i] == k)
            mass += weight
        masses[k] = mass
        for row in range(3):
            leader, shift = poses[row, leaders[k]], 0.0
            for i in range(count):
                offset = poses[row, i] - leader
                offsets[row, i] = offset = wrap(offset) if row == 2 else offset
                shift += weights[i] * offset
            means[k, row] = leader + shift / mass
            for other in range(row + 1):
                total, centre = 0.0, means[k, other] - poses[other, leaders[k]]
                for i in range(count):
                    total += weights[i] * offsets[row, i] * (offsets[other, i] - centre)
                covariances[k, row, other] = covariances[k, other, row] = total / mass
    return masses, means, covariances


@vectorised
def draw(
    noise: Singles, counts: Ints, centres: Floats, roots: Floats, extra: Floats
) -> tuple[Singles, Singles]:
    """Turns standard normal `noise` (3, n) into so many poses around each centre, by lower-triangular roots.

    Also returns what each draw adds to its log weight: its cluster's `extra`, shared among its draws,
    less the exponent of the proposal.
    """
    poses, added, start = np.empty(noise.shape, np.float32), np.empty(noise.shape[1], np.float32), 0
    for k in range(len(counts)):
        part, start = slice(start, start + counts[k]), start + counts[k]
        a, b, c, own = noise[0][part], noise[1][part], noise[2][part], added[part]
        for row in range(3):
            drawn, centre = poses[row][part], f32(centres[k, row])
            by_a, by_b, by_c = f32(roots[k, row, 0]), f32(roots[k, row, 1]), f32(roots[k, row, 2])
            for i in range(len(own)):
                drawn[i] = centre + (by_a * a[i] + by_b * b[i] + by_c * c[i])
        each = f32(extra[k] - math.log(max(counts[k], 1)))
        for i in range(len(own)):
            own[i] = each + f32(0.5) * (a[i] * a[i] + b[i] * b[i] + c[i] * c[i])
    return poses, added
