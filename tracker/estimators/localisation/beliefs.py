"""What the hypotheses say of each variable, and the modes that they form."""

import math
from typing import Any

import numpy as np

from tracker.estimators.localisation.earth import radii, to_globe
from tracker.estimators.localisation.layout import (
    ACCURACY,
    BASE,
    LAT,
    LOG_WEIGHT,
    LON,
    MEAN,
    SCATTER,
    THETA,
    VX,
    VY,
    X,
    Y,
    slow_variance,
)
from tracker.estimators.protocol import QUANTILES, Beliefs, Variable
from tracker.models.axes import DEGREES
from tracker.models.conditioning import shortest
from tracker.numerics.gaussian import STANDARD, quantile_within
from tracker.numerics.kernels import jitable, kernel
from tracker.numerics.types import Floats

ON_PLANE = {"x": Variable(unit="m"), "y": Variable(unit="m"), "theta": Variable(circular=True, unit="rad")}
ON_EARTH = {
    "lat": Variable(unit="°"),
    "lon": Variable(unit="°"),
    "speed": Variable(unit="m/s"),
    "heading": Variable(axis=DEGREES, unit="°"),
}

WEIGHT, EAST, NORTH, YAW, SPEED, XX, XY, YY, XT, YT, TT, SPEED_VARIANCE, COLUMNS = range(13)
"""The columns of `marginals`."""
_UNSEEN = math.log(1e-4)
"""A rival that is lighter than this, beside the heaviest, does not yet widen what is published."""
_SUREST = 1 / 6
"""The share of their stated variance that no number of fixes averages away, however independent they seem."""
_LIGHTEST_MODE, _MAX_MODES = 0.01, 8
_LEVELS = tuple(float(level) for level in QUANTILES)
_SCORES = tuple(STANDARD.inv_cdf(level) for level in _LEVELS)
_LOW, _MEDIAN, _HIGH = QUANTILES


@jitable
def _birge_ratio(h: Floats, size: int) -> float:
    """By how much the anchors' biases pass their prior, in variance. Their unseen part is as much larger."""
    total, count = 0.0, 0
    for i in range(BASE, size):
        if h[MEAN + size * (1 + i) + i] < 0.99:
            total, count = total + h[MEAN + i] ** 2, count + 1
    return max(total / max(count, 1), 1.0)


@kernel()
def marginals(hypotheses: Floats, track: Floats) -> Floats:
    """(hypotheses that count, `COLUMNS`), on the plane.

    A position gains the slow part of the fixes' error. A heading that nothing measures is that of the travel.
    """
    size, top = int(math.sqrt(hypotheses.shape[1] - MEAN)), -math.inf
    for h in hypotheses:
        top = max(top, h[LOG_WEIGHT])
    rows, count, total = np.empty((len(hypotheses), COLUMNS)), 0, 0.0
    for h in hypotheses:
        if h[LOG_WEIGHT] < top + _UNSEEN:
            continue
        row, first, count = rows[count], MEAN + size, count + 1
        own, excess = (h[first] + h[first + size + Y]) / 2, _birge_ratio(h, size)
        slow = max(slow_variance(track[ACCURACY], h[SCATTER]), _SUREST * track[ACCURACY] - own)
        row[WEIGHT], row[EAST], row[NORTH] = math.exp(h[LOG_WEIGHT] - top), h[MEAN + X], h[MEAN + Y]
        row[XX], row[XY], row[YY] = (
            excess * h[first] + slow,
            excess * h[first + Y],
            excess * h[first + size + Y] + slow,
        )
        row[YAW], row[TT] = h[MEAN + THETA], h[first + THETA * size + THETA]
        row[XT], row[YT] = h[first + THETA], h[first + size + THETA]
        vx, vy, at = h[MEAN + VX], h[MEAN + VY], first + VX * size + VX
        square, whole = vx * vx + vy * vy + 1e-18, h[at] + h[at + size + 1]
        along = (
            h[at] * vx * vx + 2 * h[at + 1] * vx * vy + h[at + size + 1] * vy * vy + 1e-18 * whole / 2
        ) / square
        across = max(whole - along, 0.0)
        # This has the moments of a normal when fast, and of Rayleigh's distribution at rest.
        row[SPEED_VARIANCE] = max(along, 0.0) * (1 - 0.571 * across / (square + across))
        row[SPEED], total = math.sqrt(max(square + whole - row[SPEED_VARIANCE], 0.0)), total + row[WEIGHT]
        if row[TT] > 1 and across < square:
            row[YAW], row[XT], row[YT], row[TT] = (
                math.atan2(vy, vx),
                0.0,
                0.0,
                across / square * (1 + across / square),
            )
    for k in range(count):
        rows[k, WEIGHT] /= total
    return rows[:count]


@jitable
def _adjoin(a: Floats, b: Floats) -> bool:
    dx, dy, turn = a[EAST] - b[EAST], a[NORTH] - b[NORTH], shortest(a[YAW] - b[YAW], math.tau)
    xx, xy, yy = a[XX] + b[XX] + 1e-4, a[XY] + b[XY], a[YY] + b[YY] + 1e-4
    square = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
    return bool(square + turn * turn / (a[TT] + b[TT] + 1e-4) < 12)


@kernel()
def _modes(rows: Floats) -> Floats:
    """Each mode's weight and means, as rows. Hypotheses form one if a chain of neighbours joins them.

    One that is much wider or lighter than a mode's heaviest joins it, but brings no neighbours along.
    """
    count, found = len(rows), 0
    modes, queue, left = np.zeros((count, XX)), np.empty(count, np.int64), np.ones(count, np.bool_)
    while True:
        seed = -1
        for k in range(count):
            seed = k if left[k] and (seed < 0 or rows[k, WEIGHT] > rows[seed, WEIGHT]) else seed
        if seed < 0:
            return modes[:found]
        mode, best, east, north = modes[found], rows[seed], 0.0, 0.0
        queue[0], left[seed], done, queued, found = seed, False, 0, 1, found + 1
        while done < queued:
            row, done = rows[queue[done]], done + 1
            mode[WEIGHT] += row[WEIGHT]
            for column in (EAST, NORTH, SPEED):
                mode[column] += row[WEIGHT] * (row[column] - best[column])
            sure = row[WEIGHT] * math.exp(-row[TT] / 2)
            east, north = east + sure * math.cos(row[YAW]), north + sure * math.sin(row[YAW])
            if row[WEIGHT] > 0.02 * best[WEIGHT] and row[XX] + row[YY] <= 4 * (best[XX] + best[YY]):
                for k in range(count):
                    if left[k] and _adjoin(row, rows[k]):
                        queue[queued], left[k], queued = k, False, queued + 1
        for column in (EAST, NORTH, SPEED):
            mode[column] = best[column] + mode[column] / mode[WEIGHT]
        mode[YAW] = math.atan2(north, east)


@jitable
def _published(track: Floats, outdoors: bool, row: Floats) -> tuple[float, float, float, float]:
    """The variables' values, in their order."""
    if not outdoors:
        return row[EAST], row[NORTH], row[YAW], 0.0
    lat, lon = to_globe(track[LAT], track[LON], row[EAST], row[NORTH])
    return lat, lon, row[SPEED], (90 - math.degrees(row[YAW])) % 360


@kernel()
def components(rows: Floats, track: Floats, outdoors: bool) -> tuple[Floats, Floats]:
    """For each variable and hypothesis a weight, mean and sd; and the modes, the heaviest first.

    A mode is its weight and the variables' means. An angle lies within half a turn of the first mode's.
    """
    found, parts = _modes(rows), np.empty((3 + outdoors, len(rows), 3))
    modes = np.empty((min(len(found), _MAX_MODES), 5))
    for place in range(len(modes)):
        best = 0
        for k in range(len(found)):
            best = k if found[k, WEIGHT] > found[best, WEIGHT] else best
        modes[place, 0], found[best, WEIGHT] = min(found[best, WEIGHT], 1.0), -1.0
        for v, value in enumerate(_published(track, outdoors, found[best])):
            modes[place, 1 + v] = value
    for k in range(len(rows)):
        row, means = rows[k], _published(track, outdoors, rows[k])
        east, north, turn = math.sqrt(row[XX]), math.sqrt(row[YY]), math.sqrt(min(row[TT], math.pi**2 / 3))
        sds, periods = (east, north, turn, 0.0), (0.0, 0.0, math.tau, 0.0)
        if outdoors:
            across, along = radii(means[0])
            lat, lon = (
                math.degrees(north / along),
                math.degrees(east / across / math.cos(math.radians(means[0]))),
            )
            sds = min(lat, 52.0), min(lon, 104.0), math.sqrt(row[SPEED_VARIANCE]), math.degrees(turn)
            periods = 0.0, 360.0, 0.0, 360.0
        for v in range(len(parts)):
            parts[v, k, 0], parts[v, k, 2] = row[WEIGHT], sds[v]
            parts[v, k, 1] = modes[0, 1 + v] + shortest(means[v] - modes[0, 1 + v], periods[v])
    return parts, modes


@kernel()
def _describe(hypotheses: Floats, track: Floats, outdoors: bool) -> tuple[Floats, Floats, Floats]:
    """Each variable's sd and quantiles, the modes, and the covariance of the pose on the plane."""
    rows = marginals(hypotheses, track)
    (parts, modes), covariance = components(rows, track, outdoors), np.zeros((3, 3))
    table = np.empty((len(parts), 1 + len(_LEVELS)))
    for v in range(len(parts)):
        first = second = 0.0
        for k in range(len(rows)):
            weight, offset = parts[v, k, 0], parts[v, k, 1] - modes[0, 1 + v]
            first, second = first + weight * offset, second + weight * (offset**2 + parts[v, k, 2] ** 2)
        table[v, 0] = math.sqrt(max(second - first**2, 0.0))
        for column in range(len(_LEVELS)):
            low, high = math.inf, -math.inf
            for k in range(len(rows)):
                point = parts[v, k, 1] + _SCORES[column] * parts[v, k, 2]
                low, high = min(low, point), max(high, point)
            point = quantile_within(parts[v], _LEVELS[column], low, high) if low < high else low
            table[v, 1 + column] = max(point, table[v, column]) if column else point
    x = y = theta = 0.0
    yaw = math.radians(90 - modes[0, 4]) if outdoors else modes[0, 3]
    for row in rows:
        x, y = x + row[WEIGHT] * row[EAST], y + row[WEIGHT] * row[NORTH]
        theta += row[WEIGHT] * shortest(row[YAW] - yaw, math.tau)
    for row in rows:
        gaps = row[EAST] - x, row[NORTH] - y, shortest(row[YAW] - yaw, math.tau) - theta
        own = row[XX], row[XY], row[YY], row[XT], row[YT], min(row[TT], math.pi**2 / 3)
        for i in range(3):
            for j in range(i + 1):
                covariance[i, j] += row[WEIGHT] * (own[i * (i + 1) // 2 + j] + gaps[i] * gaps[j])
                covariance[j, i] = covariance[i, j]
    return table, modes, covariance


def describe(hypotheses: Floats, track: Floats, outdoors: bool) -> dict[str, Any]:
    """`beliefs`, whose means are the heaviest mode's; `covariance`; and `modes` if there are several."""
    table, found, covariance = _describe(hypotheses, track, outdoors)
    variables, modes = ON_EARTH if outdoors else ON_PLANE, found.tolist()
    beliefs: Beliefs = {
        name: {"mean": mean, "sd": sd, "quantiles": {_LOW: low, _MEDIAN: median, _HIGH: high}}
        for name, mean, (sd, low, median, high) in zip(variables, modes[0][1:], table.tolist(), strict=False)
    }
    angle = "heading" if outdoors else "theta"
    if 8 * beliefs[angle]["sd"] > variables[angle].axis.turn:
        beliefs[angle] = variables[angle].axis.to_values(beliefs[angle])
    for name, least, most in (("lat", -90.0, 90.0), ("speed", 0.0, math.inf)) if outdoors else ():
        own = beliefs[name]["quantiles"]
        if own[_LOW] < least or own[_HIGH] > most:
            own.update({level: min(max(point, least), most) for level, point in own.items()})
    summary = {"beliefs": beliefs, "covariance": covariance.tolist()}
    if len(modes) > 1 and modes[1][0] >= _LIGHTEST_MODE:
        names = "weight", *variables
        summary["modes"] = [
            dict(zip(names, mode, strict=False)) for mode in modes if mode[0] >= _LIGHTEST_MODE
        ]
    return summary


def horizontal(hypotheses: Floats, track: Floats, outdoors: bool) -> tuple[Floats, Floats, Floats]:
    """Weights (k,), means (2, k) and covariances (k, 2, 2) of x and y, or else of `lon` and `lat`."""
    rows = marginals(hypotheses, track)
    covariances = rows[:, [XX, XY, XY, YY]].reshape(-1, 2, 2)
    if not outdoors:
        return rows[:, WEIGHT].copy(), rows[:, EAST : NORTH + 1].T.copy(), covariances
    parts = components(rows, track, True)[0][1::-1]
    scales = (parts[:, :, 2] / np.sqrt(rows[:, [XX, YY]].T + 1e-300)).T
    return rows[:, WEIGHT].copy(), parts[:, :, 1].copy(), covariances * scales[:, None] * scales[:, :, None]
