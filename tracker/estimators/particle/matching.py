"""Kernels that lay a scan over a map.

Poses are in the grid's frame: metres from the outer corner of cell [0, 0]. `beams` (n, 4) holds each
beam's end and then its source, in the robot's frame. A grid's outermost cells are far from any wall.
The likelihood field is that of Thrun, Burgard and Fox, Probabilistic Robotics, 6.4, with heavier tails.
"""

import math

import numpy as np

from tracker.estimators.particle.vector import Doubles, Floats, Scalar, f32, inlined, sincos, vectorised, wrap

NEAR = 3.0
"""A beam fits when it ends within this many standard deviations of a wall."""
THROUGH = 0.5
"""Metres that a beam must go on beyond a wall to count as having passed through it."""


@inlined
def closeness(distance: Scalar, sd: float) -> Scalar:
    """Student's t with three degrees of freedom, scaled to 1 at the wall. Takes arrays too."""
    return 1 / (1 + distance * distance / (3 * sd * sd)) ** 2


@vectorised
def score_poses(poses: Floats, beams: Doubles, field: Floats, resolution: float) -> Floats:
    """For each of `poses` (3, n), the sum of `field` over the cells in which the beams end."""
    count, (height, width), cells = poses.shape[1], field.shape, field.ravel()
    scale, right, top = f32(1 / resolution), f32(width - 1), f32(height - 1)
    x, y = poses[0] * scale, poses[1] * scale
    sin, cos, total = np.empty(count, np.float32), np.empty(count, np.float32), np.zeros(count, np.float32)
    for i in range(count):
        sin[i], cos[i] = sincos(poses[2, i])
    # Apart from the look-ups, the arithmetic vectorises on any processor.
    places = np.empty(count, np.uint32)
    for beam in range(len(beams)):
        ahead, left = f32(beams[beam, 0]) * scale, f32(beams[beam, 1]) * scale
        for i in range(count):
            column = np.int32(min(max(x[i] + ahead * cos[i] - left * sin[i], f32(0)), right))
            row = np.int32(min(max(y[i] + ahead * sin[i] + left * cos[i], f32(0)), top))
            places[i] = row * np.int32(width) + column
        for i in range(count):
            total[i] += cells[places[i]]
    return total


@inlined
def _interpolate(distances: Floats, column: float, row: float) -> tuple[float, float, float]:
    """The distance to a wall at a place given in cells, and its change per cell along each axis."""
    u = min(max(column - 0.5, 0.0), distances.shape[1] - 1.001)
    v = min(max(row - 0.5, 0.0), distances.shape[0] - 1.001)
    i, j = int(v), int(u)
    u, v = u - j, v - i
    a, b, c, d = distances[i, j], distances[i, j + 1], distances[i + 1, j], distances[i + 1, j + 1]
    below, above = a + (b - a) * u, c + (d - c) * u
    return below + (above - below) * v, (b - a) * (1 - v) + (d - c) * v, above - below


@vectorised
def linearise(
    poses: Doubles, beams: Doubles, distances: Floats, resolution: float, sd: float, floor: float
) -> tuple[Doubles, Doubles]:
    """The gradient (n, 4) and Gauss-Newton information (n, 4, 4) of the log-likelihood at `poses` (n, 3).

    The fourth parameter is a length added to every beam. `floor` is the likelihood far from any wall.
    """
    gradient, information, slope = np.zeros((len(poses), 4)), np.zeros((len(poses), 4, 4)), np.empty(4)
    for i in range(len(poses)):
        sin, cos = math.sin(poses[i, 2]), math.cos(poses[i, 2])
        for beam in range(len(beams)):
            dx, dy = beams[beam, 0] * cos - beams[beam, 1] * sin, beams[beam, 0] * sin + beams[beam, 1] * cos
            gap, gx, gy = _interpolate(
                distances, (poses[i, 0] + dx) / resolution, (poses[i, 1] + dy) / resolution
            )
            slope[0], slope[1] = gx / resolution, gy / resolution
            slope[2] = slope[1] * dx - slope[0] * dy
            slope[3] = (slope[0] * dx + slope[1] * dy) / math.sqrt(dx * dx + dy * dy + 1e-9)
            hit = (1 - floor) * closeness(gap, sd)
            weight = hit / (hit + floor) * 4 / (3 * sd * sd + gap * gap)
            for a in range(4):
                gradient[i, a] -= weight * gap * slope[a]
                for b in range(4):
                    information[i, a, b] += weight * slope[a] * slope[b]
    return gradient, information


@vectorised
def judge(
    poses: Doubles, beams: Doubles, distances: Floats, clearance: Floats, resolution: float, sd: float
) -> Doubles:
    """(n, 2): at each of `poses` (n, 3), the shares of beams that do not fit, and that pass through walls.

    `distances` are to wherever a beam may end, and `clearance` to the cells that must stop it.
    """
    shares = np.zeros((len(poses), 2))
    for i in range(len(poses)):
        sin, cos = math.sin(poses[i, 2]), math.cos(poses[i, 2])
        for beam in range(len(beams)):
            ahead, left = beams[beam, 0] - beams[beam, 2], beams[beam, 1] - beams[beam, 3]
            length = math.sqrt(ahead * ahead + left * left) + 1e-9
            x = (poses[i, 0] + beams[beam, 2] * cos - beams[beam, 3] * sin) / resolution
            y = (poses[i, 1] + beams[beam, 2] * sin + beams[beam, 3] * cos) / resolution
            dx, dy = (ahead * cos - left * sin) / resolution, (ahead * sin + left * cos) / resolution
            along, through = 0.0, False
            while along < length - THROUGH and not through:
                gap = _interpolate(clearance, x + dx * along / length, y + dy * along / length)[0]
                through = gap < 0.3 * resolution
                along += max(gap, 0.5 * resolution)
            shares[i, 0] += (through or _interpolate(distances, x + dx, y + dy)[0] > NEAR * sd) / len(beams)
            shares[i, 1] += through / len(beams)
    return shares


@vectorised
def gather(poses: Floats, scores: Floats, metres: float, radians: float, most: int) -> tuple[Scalar, Scalar]:
    """Groups `poses` (3, n) around the best-scoring ones. Returns those, and each pose's group or -1."""
    groups, leaders = np.full(len(scores), -1, np.int64), np.empty(most, np.int64)
    for group in range(most):
        best = -1
        for i in range(len(scores)):
            if groups[i] < 0 and (best < 0 or scores[i] > scores[best]):
                best = i
        if best < 0:
            return leaders[:group], groups
        leaders[group] = best
        for i in range(len(scores)):
            apart = (poses[0, i] - poses[0, best]) ** 2 + (poses[1, i] - poses[1, best]) ** 2
            turned = abs(wrap(poses[2, i] - poses[2, best]))
            if groups[i] < 0 and apart < metres * metres and turned < radians:
                groups[i] = group
    return leaders, groups
