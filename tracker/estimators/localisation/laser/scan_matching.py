"""Kernels that lay a scan over a map.

Poses are in the grid's frame: metres from the outer corner of cell [0, 0]. `beams` (n, 4) holds each
beam's end and then its source, in the robot's frame. A grid's outermost cells are far from any wall.
The likelihood field is that of Thrun, Burgard and Fox, Probabilistic Robotics, 6.4, with heavier tails.
"""

import math

import numpy as np

from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import Scalar, f32, inlined, sincos, strict, vectorised, wrap
from tracker.numerics.types import Floats, Singles

NEAR = 3.0
"""A beam fits when it ends within this many standard deviations of a wall."""
THROUGH = 0.5
"""Metres that a beam must go on beyond a wall to count as having passed through it."""


@inlined
def closeness(distance: Scalar, sd: float) -> Scalar:
    """Student's t with three degrees of freedom, scaled to 1 at the wall. Takes arrays too."""
    return 1 / (1 + distance * distance / (3 * sd * sd)) ** 2


def score_poses(poses: Singles, beams: Floats, field: Singles, resolution: float) -> Singles:
    """For each of `poses` (3, n), the sum of `field` over the cells in which the beams end."""
    scores = np.empty(poses.shape[1], np.float32)
    run_parallel(
        _score, blocks(len(scores)), 0.4 * len(scores) * len(beams), poses, beams, field, resolution, scores
    )
    return scores


@vectorised
def _score(
    first: int, last: int, poses: Singles, beams: Floats, field: Singles, resolution: float, scores: Singles
) -> None:
    (height, width), cells = field.shape, field.ravel()
    scale, right, top = f32(1 / resolution), f32(width - 1), f32(height - 1)
    scratch, indices = np.empty((4, BLOCK), np.float32), np.empty((4, BLOCK), np.uint32)
    x, y, sin, cos = scratch[0], scratch[1], scratch[2], scratch[3]
    a, b, c, d = indices[0], indices[1], indices[2], indices[3]
    for start in range(first * BLOCK, last * BLOCK, BLOCK):
        part = slice(start, start + BLOCK)
        east, north, theta, total = poses[0][part], poses[1][part], poses[2][part], scores[part]
        for i in range(len(total)):
            x[i], y[i], total[i] = east[i] * scale, north[i] * scale, f32(0)
        for i in range(len(total)):
            sin[i], cos[i] = sincos(theta[i])
        for beam in range(len(beams)):
            ahead, left = f32(beams[beam, 0]) * scale, f32(beams[beam, 1]) * scale
            # Apart from the look-ups, the arithmetic vectorises on any processor.
            for i in range(len(total)):
                column = np.int32(min(max(x[i] + ahead * cos[i] - left * sin[i], f32(0)), right))
                row = np.int32(min(max(y[i] + ahead * sin[i] + left * cos[i], f32(0)), top))
                indices[beam % 4, i] = row * np.int32(width) + column
            # Four beams at a time spare loads and stores of the total.
            if beam % 4 == 3:
                for i in range(len(total)):
                    total[i] += (cells[a[i]] + cells[b[i]]) + (cells[c[i]] + cells[d[i]])
            elif beam >= len(beams) // 4 * 4:
                for i in range(len(total)):
                    total[i] += cells[indices[beam % 4, i]]


@inlined
def _interpolate(distances: Singles, column: float, row: float) -> tuple[float, float, float]:
    """The distance to a wall at a place given in cells, and its change per cell along each axis."""
    u = min(max(column - 0.5, 0.0), distances.shape[1] - 1.001)
    v = min(max(row - 0.5, 0.0), distances.shape[0] - 1.001)
    # Unsigned indices spare the check for negative ones.
    i, j = np.uint32(v), np.uint32(u)
    above_i, right_j = np.uint32(i + 1), np.uint32(j + 1)
    u, v = u - j, v - i
    a, b, c, d = distances[i, j], distances[i, right_j], distances[above_i, j], distances[above_i, right_j]
    below, above = a + (b - a) * u, c + (d - c) * u
    return below + (above - below) * v, (b - a) * (1 - v) + (d - c) * v, above - below


@vectorised
def linearise(
    poses: Floats, beams: Floats, distances: Singles, resolution: float, sd: float, random_return: float
) -> tuple[Floats, Floats]:
    """The gradient (n, 4) and Gauss-Newton information (n, 4, 4) of the log-likelihood at `poses` (n, 3).

    The fourth parameter is a length added to every beam. `random_return` is the likelihood far from a wall.
    """
    gradient, information = np.empty((len(poses), 4)), np.empty((len(poses), 4, 4))
    slopes, gaps, weights = np.empty((4, len(beams))), np.empty(len(beams)), np.empty(len(beams))
    for i in range(len(poses)):
        x, y, sin, cos = poses[i, 0], poses[i, 1], math.sin(poses[i, 2]), math.cos(poses[i, 2])
        for beam in range(len(beams)):
            dx, dy = beams[beam, 0] * cos - beams[beam, 1] * sin, beams[beam, 0] * sin + beams[beam, 1] * cos
            gap, gx, gy = _interpolate(distances, (x + dx) / resolution, (y + dy) / resolution)
            gx, gy = gx / resolution, gy / resolution
            slopes[0, beam], slopes[1, beam], slopes[2, beam] = gx, gy, gy * dx - gx * dy
            slopes[3, beam] = (gx * dx + gy * dy) / math.sqrt(dx * dx + dy * dy + 1e-9)
            hit = (1 - random_return) * closeness(gap, sd)
            gaps[beam], weights[beam] = gap, hit / (hit + random_return) * 4 / (3 * sd * sd + gap * gap)
        for a in range(4):
            total = 0.0
            for beam in range(len(beams)):
                total -= weights[beam] * gaps[beam] * slopes[a, beam]
            gradient[i, a] = total
            for b in range(a + 1):
                total = 0.0
                for beam in range(len(beams)):
                    total += weights[beam] * slopes[a, beam] * slopes[b, beam]
                information[i, a, b] = information[i, b, a] = total
    return gradient, information


@strict
def climb(poses: Floats, gradient: Floats, information: Floats, means: Floats, precisions: Floats) -> Floats:
    """`poses` (n, 3) after one Gauss-Newton step, from the results of `linearise` and normal priors."""
    moved, system = np.empty(poses.shape), np.empty((3, 4))
    for i in range(len(poses)):
        for a in range(3):
            system[a, 3] = gradient[i, a]
            for b in range(3):
                system[a, b] = information[i, a, b] + precisions[i, a, b]
                system[a, 3] += precisions[i, a, b] * (means[i, b] - poses[i, b])
        # Gauss-Jordan elimination, which needs no pivoting as the matrix is positive definite.
        for a in range(3):
            for other in range(3):
                factor = system[other, a] / system[a, a] if other != a else 0.0
                for b in range(4):
                    system[other, b] -= factor * system[a, b]
        for a in range(3):
            moved[i, a] = poses[i, a] + system[a, 3] / system[a, a]
    return moved


@vectorised
def cast_rays(
    poses: Floats, beams: Floats, distances: Singles, clearance: Singles, resolution: float, sd: float
) -> Floats:
    """(n, 2): at each of `poses` (n, 3), the shares of beams that do not fit, and that pass through walls.

    `distances` are to wherever a beam may end, and `clearance` to the cells that must stop it.
    """
    shares, count = np.empty((len(poses), 2)), len(beams)
    rays, blocked, going = np.empty((count, 6)), np.empty(count, np.bool_), np.empty(count, np.int64)
    for i in range(len(poses)):
        sin, cos, live = math.sin(poses[i, 2]), math.cos(poses[i, 2]), 0
        for beam in range(count):
            # A ray is its source in cells, its cells a metre, its length, and the metres gone so far.
            ahead, left = beams[beam, 0] - beams[beam, 2], beams[beam, 1] - beams[beam, 3]
            length = math.sqrt(ahead * ahead + left * left) + 1e-9
            rays[beam, 0] = (poses[i, 0] + beams[beam, 2] * cos - beams[beam, 3] * sin) / resolution
            rays[beam, 1] = (poses[i, 1] + beams[beam, 2] * sin + beams[beam, 3] * cos) / resolution
            rays[beam, 2] = (ahead * cos - left * sin) / (resolution * length)
            rays[beam, 3] = (ahead * sin + left * cos) / (resolution * length)
            rays[beam, 4], rays[beam, 5], blocked[beam], going[live] = length, 0.0, False, beam
            live += length > THROUGH
        # The rays advance in turn, so that the processor overlaps their look-ups.
        while live:
            before, live = live, 0
            for turn in range(before):
                beam = going[turn]
                x, y, along = rays[beam, 0], rays[beam, 1], rays[beam, 5]
                gap = _interpolate(clearance, x + rays[beam, 2] * along, y + rays[beam, 3] * along)[0]
                through, along = gap < 0.3 * resolution, along + max(gap, 0.5 * resolution)
                rays[beam, 5], blocked[beam], going[live] = along, through, beam
                live += (not through) & (along < rays[beam, 4] - THROUGH)
        misses = passes = 0
        for beam in range(count):
            x, y, length = rays[beam, 0], rays[beam, 1], rays[beam, 4]
            gap = _interpolate(distances, x + rays[beam, 2] * length, y + rays[beam, 3] * length)[0]
            misses += blocked[beam] | (gap > NEAR * sd)
            passes += blocked[beam]
        shares[i, 0], shares[i, 1] = misses / count, passes / count
    return shares


@vectorised
def transform(poses: Singles, x: float, y: float, turn: float) -> Singles:
    """The first three rows of `poses`, turned about the origin and then shifted."""
    moved, sin, cos = np.empty((3, poses.shape[1]), np.float32), math.sin(turn), math.cos(turn)
    for i in range(poses.shape[1]):
        moved[0, i] = x + cos * poses[0, i] - sin * poses[1, i]
    for i in range(poses.shape[1]):
        moved[1, i] = y + sin * poses[0, i] + cos * poses[1, i]
    for i in range(poses.shape[1]):
        moved[2, i] = wrap(f32(poses[2, i] + turn))
    return moved


@strict
def lay_beams(scan: Floats, x: float, y: float, theta: float, offset: float) -> Floats:
    """Beams, each `offset` metres longer, from the angles and ranges (2, n) of a scanner mounted there."""
    beams = np.empty((scan.shape[1], 4))
    for i in range(len(beams)):
        angle, length = scan[0, i] + theta, scan[1, i] + offset
        beams[i, 0], beams[i, 1] = x + length * math.cos(angle), y + length * math.sin(angle)
        beams[i, 2], beams[i, 3] = x, y
    return beams
