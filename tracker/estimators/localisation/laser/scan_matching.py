"""Kernels that lay a scan over a map.

Poses are in the grid's frame: metres from the outer corner of cell [0, 0]. `beams` (n, 4) holds each
beam's end and then its source, in the robot's frame. `distances` are to the nearest face of a wall, and
negative inside one. A grid's outermost cells are far from any wall.
The likelihood field is that of Thrun, Burgard and Fox, Probabilistic Robotics, 6.4, with heavier tails.
"""

import math
from typing import NamedTuple

import numpy as np

from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import Scalar, f32, inlined, log, sincos, strict, vectorised
from tracker.numerics.types import Floats, Ints, Singles

NEAR = 3.0
"""A beam fits when it ends within this many standard deviations of a wall."""
FAR = 4.0
"""The range beyond which beams count alike, since their ends are too far apart to share one flaw."""


class BeamModel(NamedTuple):
    """How beams end on a map. Lengths are in metres."""

    resolution: float
    sd: float
    depth: float
    """How far inside a drawn wall the real one may lie."""
    floor: float
    """The likelihood of a beam that ends far from any wall, relative to one that ends on a wall."""


@inlined
def closeness(distance: Scalar, sd: float) -> Scalar:
    """Student's t with three degrees of freedom, scaled to 1 at the wall. Takes arrays too."""
    return 1 / (1 + distance * distance / (3 * sd * sd)) ** 2


@inlined
def _gap(distance: float, depth: float) -> float:
    """What is left of a signed distance, once anywhere down to `depth` counts as on the wall."""
    return max(distance, 0.0) + min(distance + depth, 0.0)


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
def log_likelihoods(poses: Floats, beams: Floats, distances: Singles, model: BeamModel) -> Floats:
    """The mean over the beams, at each of `poses` (n, 3). It interpolates as `_interpolate` does."""
    count, (height, width), cells = len(beams), distances.shape, distances.ravel()
    means, places = np.empty(len(poses)), np.empty(count, np.uint32)
    scratch = np.empty((8, count), np.float32)
    ahead, left, u, v = scratch[0], scratch[1], scratch[2], scratch[3]
    a, b, c, d = scratch[4], scratch[5], scratch[6], scratch[7]
    right, top, row = f32(width - 2), f32(height - 2), np.uint32(width)
    spread, depth, floor = f32(1 / (3 * model.sd**2)), f32(model.depth), f32(model.floor)
    for i in range(count):
        ahead[i], left[i] = beams[i, 0] / model.resolution, beams[i, 1] / model.resolution
    for k in range(len(poses)):
        x, y = f32(poses[k, 0] / model.resolution - 0.5), f32(poses[k, 1] / model.resolution - 0.5)
        sin, cos, total = f32(math.sin(poses[k, 2])), f32(math.cos(poses[k, 2])), f32(0)
        # The look-ups have a loop of their own, so that the other two vectorise on any processor.
        for i in range(count):
            east = min(max(x + ahead[i] * cos - left[i] * sin, f32(0)), right)
            north = min(max(y + ahead[i] * sin + left[i] * cos, f32(0)), top)
            u[i], v[i] = east - np.floor(east), north - np.floor(north)
            places[i] = np.int32(north) * np.int32(width) + np.int32(east)
        for i in range(count):
            below, above = places[i], np.uint32(places[i] + row)
            a[i], b[i] = cells[below], cells[np.uint32(below + 1)]
            c[i], d[i] = cells[above], cells[np.uint32(above + 1)]
        for i in range(count):
            lower, upper = a[i] + (b[i] - a[i]) * u[i], c[i] + (d[i] - c[i]) * u[i]
            distance = lower + (upper - lower) * v[i]
            gap = max(distance, f32(0)) + min(distance + depth, f32(0))
            remoteness = f32(1) + gap * gap * spread
            total += log(floor + (f32(1) - floor) / (remoteness * remoteness))
        means[k] = total / count
    return means


@vectorised
def linearise(pose: Floats, beams: Floats, distances: Singles, model: BeamModel) -> tuple[Floats, Floats]:
    """The gradient (4,) and Gauss-Newton information (4, 4) of `log_likelihoods`.

    The fourth parameter is a length added to every beam.
    """
    gradient, information, count = np.empty(4), np.empty((4, 4)), len(beams)
    slopes, gaps, weights = np.empty((4, count)), np.empty(count), np.empty(count)
    sin, cos, scale = math.sin(pose[2]), math.cos(pose[2]), 1 / model.resolution
    for beam in range(count):
        dx, dy = beams[beam, 0] * cos - beams[beam, 1] * sin, beams[beam, 0] * sin + beams[beam, 1] * cos
        distance, gx, gy = _interpolate(distances, (pose[0] + dx) * scale, (pose[1] + dy) * scale)
        gx, gy, gap = gx * scale, gy * scale, _gap(distance, model.depth)
        slopes[0, beam], slopes[1, beam], slopes[2, beam] = gx, gy, gy * dx - gx * dy
        slopes[3, beam] = (gx * dx + gy * dy) / math.sqrt(dx * dx + dy * dy + 1e-9)
        hit = (1 - model.floor) * closeness(gap, model.sd)
        # Within a wall's depth the likelihood is flat, and the curvature is that of the whole band.
        breadth = 3 * model.sd**2 + (gap * gap if gap else model.depth**2)
        gaps[beam], weights[beam] = gap, 4 * hit / ((hit + model.floor) * breadth * count)
    for a in range(4):
        total = 0.0
        for beam in range(count):
            total -= weights[beam] * gaps[beam] * slopes[a, beam]
        gradient[a] = total
        for b in range(a + 1):
            total = 0.0
            for beam in range(count):
                total += weights[beam] * slopes[a, beam] * slopes[b, beam]
            information[a, b] = information[b, a] = total
    return gradient, information


@vectorised
def residuals(pose: Floats, beams: Floats, distances: Singles, model: BeamModel) -> tuple[float, float]:
    """Of the beams that end on walls: how deep they end on average, and the scale of their errors.

    The scale is one step of expectation maximisation for a t, over the beams that lie outside the depth.
    """
    sin, cos, scale = math.sin(pose[2]), math.cos(pose[2]), 1 / model.resolution
    # One beam's worth of the present values stands in when none fits.
    hits, depths, outside, squares = 1.0, model.depth / 2, 1.0, model.sd**2
    for beam in range(len(beams)):
        dx, dy = beams[beam, 0] * cos - beams[beam, 1] * sin, beams[beam, 0] * sin + beams[beam, 1] * cos
        distance = _interpolate(distances, (pose[0] + dx) * scale, (pose[1] + dy) * scale)[0]
        gap = _gap(distance, model.depth)
        hit = (1 - model.floor) * closeness(gap, model.sd)
        hit /= hit + model.floor
        hits, depths = hits + hit, depths - hit * min(distance, 0.0)
        outside += hit * (gap != 0)
        squares += hit * gap * gap * 4 / (3 + (gap / model.sd) ** 2)
    return depths / hits, math.sqrt(squares / outside)


@vectorised
def cast_rays(
    poses: Floats, beams: Floats, distances: Singles, clearance: Singles, model: BeamModel
) -> Floats:
    """(n, 2): at each of `poses` (n, 3), the shares of beams that do not fit, and that pass through walls.

    `distances` are to wherever a beam may end, and `clearance` to the cells that must stop it. A beam has
    passed through once it has met a wall and left it well behind, so one that grazes a wall has not.
    """
    shares, count, size, near = np.empty((len(poses), 2)), len(beams), model.resolution, NEAR * model.sd
    across = size * (distances.shape[0] + distances.shape[1])
    rays, going = np.empty((count, 6)), np.empty(count, np.int64)
    out, met, passed = np.empty(count, np.bool_), np.empty(count, np.bool_), np.empty(count, np.bool_)
    for i in range(len(poses)):
        sin, cos, live = math.sin(poses[i, 2]), math.cos(poses[i, 2]), count
        for beam in range(count):
            # A ray is its source in cells, its cells a metre, its length, and the metres gone so far.
            ahead, left = beams[beam, 0] - beams[beam, 2], beams[beam, 1] - beams[beam, 3]
            length = math.sqrt(ahead * ahead + left * left) + 1e-9
            rays[beam, 0] = (poses[i, 0] + beams[beam, 2] * cos - beams[beam, 3] * sin) / size
            rays[beam, 1] = (poses[i, 1] + beams[beam, 2] * sin + beams[beam, 3] * cos) / size
            rays[beam, 2] = (ahead * cos - left * sin) / (size * length)
            rays[beam, 3] = (ahead * sin + left * cos) / (size * length)
            rays[beam, 4], rays[beam, 5], out[beam], met[beam], going[beam] = length, 0.0, False, False, beam
        # The rays advance in turn, so that the processor overlaps their look-ups.
        while live:
            before, live = live, 0
            for turn in range(before):
                beam = going[turn]
                x, y, along = rays[beam, 0], rays[beam, 1], rays[beam, 5]
                distance = _interpolate(clearance, x + rays[beam, 2] * along, y + rays[beam, 3] * along)[0]
                # Whatever is drawn where the scanner stands has since been moved, unless it is solid.
                met[beam] |= (distance < 0.3 * size) & (out[beam] | (distance < -model.depth - near))
                out[beam] |= distance > size
                passed[beam] = met[beam] & (abs(_gap(distance, model.depth)) > near)
                along += near if met[beam] else max(distance, 0.5 * size)
                rays[beam, 5], going[live] = along, beam
                live += (not passed[beam]) & (along < min(rays[beam, 4] - near * (not met[beam]), across))
        misses = passes = 0
        for beam in range(count):
            x, y, length = rays[beam, 0], rays[beam, 1], rays[beam, 4]
            distance = _interpolate(distances, x + rays[beam, 2] * length, y + rays[beam, 3] * length)[0]
            misses += passed[beam] | (abs(_gap(distance, model.depth)) > near)
            passes += passed[beam]
        shares[i, 0], shares[i, 1] = misses / count, passes / count
    return shares


@strict
def distinct(poses: Floats, order: Ints, metres: float, radians: float, most: int) -> Ints:
    """Up to `most` indices of `poses` (n, 3), taken in `order`, of which no two are that close."""
    kept, count = np.empty(most, np.int64), 0
    for i in order:
        alone = True
        for j in kept[:count]:
            close = math.hypot(poses[i, 0] - poses[j, 0], poses[i, 1] - poses[j, 1]) < metres
            alone &= not (close and math.cos(poses[i, 2] - poses[j, 2]) > math.cos(radians))
        if alone:
            kept[count], count = i, count + 1
            if count == most:
                break
    return kept[:count]


@strict
def lay_beams(scan: Floats, mount: Floats, offset: float) -> Floats:
    """Beams, each `offset` metres longer, from the angles and ranges (2, n) of a scanner mounted there."""
    beams, x, y, theta = np.empty((scan.shape[1], 4)), mount[0], mount[1], mount[2]
    for i in range(len(beams)):
        angle, length = scan[0, i] + theta, scan[1, i] + offset
        beams[i, 0], beams[i, 1] = x + length * math.cos(angle), y + length * math.sin(angle)
        beams[i, 2], beams[i, 3] = x, y
    return beams


@strict
def by_footprint(beams: Floats) -> Floats:
    """The beams, thinned where they are short and repeated where they are long (systematic resampling).

    Evidence comes with each metre of surface. By angle, a few people close by would outvote the room.
    """
    footprints, total = np.empty(len(beams)), 0.0
    for i in range(len(beams)):
        total += min(math.hypot(beams[i, 0] - beams[i, 2], beams[i, 1] - beams[i, 3]), FAR) + 1e-6
        footprints[i] = total
    # Beams come in eights, as the processor takes them.
    chosen, i = np.empty((8 * math.ceil(0.7 * len(beams) / 8), 4)), 0
    for place in range(len(chosen)):
        while footprints[i] < (place + 0.5) * total / len(chosen):
            i += 1
        for column in range(4):
            chosen[place, column] = beams[i, column]
    return chosen
