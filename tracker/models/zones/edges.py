"""Kernels over the edges of a region, which lies on the left of each.

`edges` is (count, 4): x and y of the start, and then of the end. `boxes` is (runs, 4): the least x and y, and
then the greatest, of each run of neighbouring edges. A query reads only the runs that are near it.
"""

import math

import numpy as np

from tracker.numerics.kernels import in_place, jitable, kernel
from tracker.numerics.types import Floats

_REACH = 38.0
"""In standard deviations. A normal's tail beyond this is too small for a double."""
_FADED = 50.0
"""Where a squared distance has grown by this, the density has fallen by a factor of 10¹⁰."""
_LONG, _SHORT = (np.array(np.polynomial.legendre.leggauss(count)) for count in (20, 3))
_HALVINGS = 4
_NORMALS = np.random.default_rng(0).standard_normal((4093, 2))


def boxes_of(edges: Floats) -> Floats:
    """About as many runs as each has edges."""
    starts = np.arange(0, len(edges), _run(edges))
    low, high = np.minimum(edges[:, :2], edges[:, 2:]), np.maximum(edges[:, :2], edges[:, 2:])
    return np.hstack([np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)])


@jitable
def _run(edges: Floats) -> int:
    return max(int(math.sqrt(len(edges))), 8)


@jitable
def _apart(boxes: Floats, run: int, west: float, south: float, east: float, north: float) -> bool:
    return bool(
        boxes[run, 0] > east or boxes[run, 1] > north or boxes[run, 2] < west or boxes[run, 3] < south
    )


@jitable
def _winding(ax: float, ay: float, bx: float, by: float, cross: float) -> int:
    """What an edge adds to the number of times that the boundary goes round the origin."""
    return int(ay <= 0 < by and cross >= 0) - int(by <= 0 < ay and cross < 0)


@kernel()
def contained(edges: Floats, boxes: Floats, points: Floats) -> Floats:
    """(count,): 1 for each of (2, count) points that is in the region or on its boundary, and else 0."""
    inside, size = np.zeros(points.shape[1]), _run(edges)
    for i in range(len(inside)):
        x, y, turns, touches = points[0, i], points[1, i], 0, False
        for run in range(len(boxes)):
            if _apart(boxes, run, x, y, math.inf, y):
                continue
            for e in range(run * size, min((run + 1) * size, len(edges))):
                ax, ay, bx, by = edges[e, 0] - x, edges[e, 1] - y, edges[e, 2] - x, edges[e, 3] - y
                cross = ax * by - ay * bx
                turns += _winding(ax, ay, bx, by, cross)
                touches |= cross == 0 and ax * bx + ay * by <= 0
        inside[i] = turns != 0 or touches
    return inside


@jitable
def _shadow(h: float, near: float, far: float) -> float:
    """A standard normal's mass behind the stretch from `near` to `far` ≥ 0 of a line at a distance `h`.

    That is T(h, far/h) − T(h, near/h) for Owen's T, or ∫ h exp(−r²/2) / r² dt / 2π with r² = h² + t².
    """
    far = min(far, math.sqrt(near * near + _FADED))
    # Close to the origin the integrand is a spike. Its part h / r² is then the angle, and the rest is smooth.
    close, half, total = h * h + near * near < 4, (far - near) / 2, 0.0
    rule = _SHORT if half * (1 + far) < 0.05 else _LONG
    for node in range(rule.shape[1]):
        square = h * h + (near + half * (1 + rule[0, node])) ** 2 + 1e-300
        total += rule[1, node] * (math.expm1(-square / 2) if close else math.exp(-square / 2)) / square
    angle = math.atan2(h * (far - near), h * h + near * far) if close else 0.0
    return float(h * half * total + angle) / math.tau


@in_place()
def normal_masses(
    edges: Floats, boxes: Floats, weights: Floats, means: Floats, covariances: Floats
) -> tuple[float, float]:
    """A mixture's mass inside the region, and outside it. Each keeps its precision when it is small.

    Seen from the mean, each edge takes away or gives back the mass that lies behind it (Owen 1956).
    """
    inside, outside, size = 0.0, 0.0, _run(edges)
    for k in range(len(weights)):
        x, y = means[0, k], means[1, k]
        sx = math.sqrt(max(covariances[k, 0, 0], (1e-15 * x) ** 2, 1e-60))
        sy = math.sqrt(max(covariances[k, 1, 1], (1e-15 * y) ** 2, 1e-60))
        rho = min(max(covariances[k, 0, 1] / (sx * sy), -1 + 1e-14), 1 - 1e-14)
        rest, turns, behind, nearest = 1 / math.sqrt(1 - rho * rho), 0, 0.0, _REACH**2
        for run in range(len(boxes)):
            if _apart(boxes, run, x - _REACH * sx, y - _REACH * sy, math.inf, y + _REACH * sy):
                continue
            for e in range(run * size, min((run + 1) * size, len(edges))):
                # The nudge keeps a mean off the corners, which round numbers would put it on.
                ax, bx = (edges[e, 0] - x) / sx + 6.18e-11, (edges[e, 2] - x) / sx + 6.18e-11
                ay, by = (edges[e, 1] - y) / sy + 7.86e-11, (edges[e, 3] - y) / sy + 7.86e-11
                ax, bx = (ax - rho * ay) * rest, (bx - rho * by) * rest
                cross, length = ax * by - ay * bx, math.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
                turns += _winding(ax, ay, bx, by, cross)
                if length == 0:
                    continue
                h, first = abs(cross) / length, (ax * (bx - ax) + ay * (by - ay)) / length
                last = (bx * (bx - ax) + by * (by - ay)) / length
                square = h * h + max(first, -last, 0.0) ** 2
                if square < nearest + _FADED:
                    nearest, mass = min(nearest, square), 0.0
                    for near, far in ((first, last), (-last, -first)):
                        mass += _shadow(h, max(near, 0.0), far) if far > 0 else 0.0
                    behind += mass if cross >= 0 else -mass
        inside += weights[k] * max(turns - behind, 0.0)
        outside += weights[k] * max(1 - turns + behind, 0.0)
    return inside, outside


@jitable
def _distance(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> float:
    """From a point to a segment."""
    dx, dy = bx - ax, by - ay
    along = min(max(((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy + 1e-300), 0.0), 1.0)
    return math.sqrt((ax + along * dx - x) ** 2 + (ay + along * dy - y) ** 2)


@jitable
def _meeting(
    edges: Floats, boxes: Floats, ends: Floats, sx: float, sy: float, rho: float
) -> tuple[bool, float, float]:
    """Whether a Brownian bridge comes near an edge; the chance that it meets one, and how far along it would.

    The chance is right for an edge that is long beside the bridge's noise.
    """
    x, y, size, rest = ends[0], ends[1], _run(edges), 1 / math.sqrt(1 - rho * rho)
    west, east = min(x, ends[2]) - 2 * sx, max(x, ends[2]) + 2 * sx
    south, north = min(y, ends[3]) - 2 * sy, max(y, ends[3]) + 2 * sy
    v = (ends[3] - y) / sy
    u, near, chance, share = ((ends[2] - x) / sx - rho * v) * rest, False, 0.0, 1.0
    for run in range(len(boxes)):
        if _apart(boxes, run, west, south, east, north):
            continue
        for e in range(run * size, min((run + 1) * size, len(edges))):
            ax, ay, bx, by = edges[e, 0], edges[e, 1], edges[e, 2], edges[e, 3]
            if min(ax, bx) > east or max(ax, bx) < west or min(ay, by) > north or max(ay, by) < south:
                continue
            ay, by = (ay - y) / sy, (by - y) / sy
            ax, bx = ((ax - x) / sx - rho * ay) * rest, ((bx - x) / sx - rho * by) * rest
            side, other = ax * by - ay * bx, (ax - u) * (by - v) - (ay - v) * (bx - u)
            if side * other < 0 and (u * ay - v * ax) * (u * by - v * bx) <= 0:
                if chance < 1 or side / (side - other) < share:
                    near, chance, share = True, 1.0, side / (side - other)
            elif chance < 1:
                before, after = _distance(0.0, 0.0, ax, ay, bx, by), _distance(u, v, ax, ay, bx, by)
                corner = min(_distance(ax, ay, 0.0, 0.0, u, v), _distance(bx, by, 0.0, 0.0, u, v))
                near = near or min(before, after, corner) < 2
                own = math.exp(-2 * before * after)
                if own > chance:
                    chance, share = own, before / (before + after + 1e-300)
    return near, chance, share


@kernel()
def crossings(
    edges: Floats, boxes: Floats, paths: Floats, sds: Floats, rhos: Floats
) -> tuple[Floats, Floats]:
    """The chance (steps, paths) that a path meets the boundary in a step, and how far into the step.

    `paths` is (2, steps + 1, paths). A step's noise has `sds` (2, steps, paths) and correlation `rhos`.
    Near an edge, a step is halved at points drawn from its bridge, so that small zones count truly.
    """
    hazards, shares = np.zeros(sds.shape[1:]), np.zeros(sds.shape[1:])
    pending = np.empty(
        (_HALVINGS + 2, 6)
    )  # Both ends, and the piece's start and length as shares of the step.
    for path in range(paths.shape[2]):
        draws = path * 7919
        for step in range(len(rhos)):
            for axis in range(2):
                pending[0, axis], pending[0, 2 + axis] = paths[axis, step, path], paths[axis, step + 1, path]
            pending[0, 4], pending[0, 5], top, clear, when, rho = 0.0, 1.0, 0, 1.0, 0.0, rhos[step]
            while top >= 0 and clear > 0:
                piece, start, length = pending[top], pending[top, 4], pending[top, 5]
                sx, sy = sds[0, step, path] * math.sqrt(length), sds[1, step, path] * math.sqrt(length)
                near, chance, share = _meeting(edges, boxes, piece, sx, sy, rho)
                if near and length > 0.5**_HALVINGS:
                    draws, first = (draws + 1) % len(_NORMALS), pending[top + 1]
                    across = rho * _NORMALS[draws, 1] + math.sqrt(1 - rho * rho) * _NORMALS[draws, 0]
                    first[0], first[1], first[4], first[5] = piece[0], piece[1], start, length / 2
                    piece[0] = first[2] = (piece[0] + piece[2] + sx * across) / 2
                    piece[1] = first[3] = (piece[1] + piece[3] + sy * _NORMALS[draws, 1]) / 2
                    piece[4], piece[5], top = start + length / 2, length / 2, top + 1
                else:
                    when += clear * chance * (start + share * length)
                    clear, top = clear * (1 - chance), top - 1
            hazards[step, path], shares[step, path] = 1 - clear, min(when / max(1 - clear, 1e-12), 1.0)
            if clear == 0:
                break
    return hazards, shares
