"""Kernels that say what a hypothesis expects of a reading.

Each fills `errors`, `slopes` and the lower half of `noise`, and returns how many rows it filled.
"""

import math

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.config import ANCHOR_GAIN_SD, CAMERA_GAIN_SD
from tracker.estimators.localisation.layout import (
    ACCURACY,
    GAIN,
    MEAN,
    MISSES,
    SCATTER,
    THETA,
    TURNING,
    UNIFORM,
    VX,
    VY,
    Workspace,
    X,
    Y,
)
from tracker.estimators.localisation.mixture import at, clear
from tracker.models.conditioning import shortest
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats

FREEDOM = 6
"""A sighting's errors follow Student's t with this many degrees of freedom."""
STRAY = 30.0
"""How many times wider than a good fix's error an outlier's is, along each axis."""
ANCHOR_BIAS_SD = 0.1
"""The default `range_bias_sd` of a range with no bearing."""
NEAREST = 0.3
"""The metres within which a signal grows no stronger."""
WORSE = 1.5**2
"""The part of a fix's variance that is over this many times the usual is that fix's own."""
_FALSE_METRES, _FALSE_DECIBELS = 10.0, 60.0
"""What a false sighting's range and strength are spread over."""
_COURSE_SD = 0.1
"""The share by which a receiver's velocity errs, mostly since it comes late."""
_REACH = math.sqrt(3.0)


@jitable
def stated_variance(m: Workspace, op: Floats) -> float:
    """Of a fix, along each axis on average."""
    return float(
        m.settings[setting.FIX_SD] ** 2 if math.isnan(op[code.XX]) else (op[code.XX] + op[code.YY]) / 2
    )


@jitable
def gain_sd(given: float, oriented: bool) -> float:
    """`range_gain_sd`, or for NaN its default."""
    return (CAMERA_GAIN_SD if oriented else ANCHOR_GAIN_SD) if math.isnan(given) else given


@jitable
def _bias(m: Workspace, op: Floats) -> float:
    return float(m.settings[int(op[code.BIAS])]) if op[code.BIAS] else 0.0


@jitable
def _slant(m: Workspace, op: Floats) -> float:
    """What a reported range is of the distance."""
    is_depth = m.settings[setting.DEPTH] and not math.isnan(op[code.BEARING])
    return float(m.settings[setting.RANGE_GAIN] * (math.cos(op[code.BEARING]) if is_depth else 1.0))


@routine
def implied_range(m: Workspace, op: Floats) -> tuple[float, float]:
    """The level distance to the landmark by a sighting alone, and its sd. Both are NaN for a bearing."""
    s, height = m.settings, m.settings[setting.HEIGHT] if math.isnan(op[code.BEARING]) else 0.0
    if math.isnan(op[code.RANGE]):
        per_decibel = math.log(10) / (10 * s[setting.PATH_LOSS])
        distance = math.exp(min((s[setting.RSSI_AT_1M] + _bias(m, op) - op[code.RSSI]) * per_decibel, 14.0))
        sd = distance * per_decibel * math.hypot(s[setting.RSSI_SD], s[setting.RSSI_BIAS_SD])
    else:
        distance = max(op[code.RANGE] - s[setting.RANGE_OFFSET] - _bias(m, op), 0.0) / _slant(m, op)
        sd = s[setting.RANGE_SD] + s[setting.RANGE_SD_PER_METRE] * distance
    if math.isnan(op[code.RANGE]) and math.isnan(op[code.RSSI]):
        return math.nan, math.nan
    level = math.sqrt(max(distance**2 - height**2, 0.0))
    return level, math.sqrt(max((distance + sd) ** 2 - height**2, (level + sd) ** 2)) - level


@jitable
def _face(m: Workspace, h: Floats, heading: float) -> None:
    """A heading that may be any is as well centred on the one that a reading implies."""
    if h[at(m, THETA, THETA)] >= UNIFORM:
        h[MEAN + THETA] = heading


@routine
def _lever(m: Workspace, h: Floats, op: Floats, oriented: bool) -> tuple[float, float, float]:
    """From the robot to its sensor, and the variance that an unknown heading adds along each axis."""
    ahead, left, shrink = op[code.MOUNT], op[code.MOUNT + 1], 1.0
    if not (ahead or left):
        return 0.0, 0.0, 0.0
    if not oriented:
        shrink = math.exp(-h[at(m, THETA, THETA)] / 2)
    cos, sin = shrink * math.cos(h[MEAN + THETA]), shrink * math.sin(h[MEAN + THETA])
    return ahead * cos - left * sin, ahead * sin + left * cos, (ahead**2 + left**2) * (1 - shrink**2) ** 2 / 2


@routine
def _fix(m: Workspace, h: Floats, op: Floats) -> int:
    """A `POSE` is a fix whose errors are just as stated, and that comes on time."""
    s, oriented, exact = m.settings, not math.isnan(op[code.VALUE + 2]), op[code.KIND] == code.POSE
    delay, stated, share = 0.0 if exact else s[setting.FIX_DELAY], stated_variance(m, op), 1.0
    if not (m.alone or exact):
        share = 4.0 ** h[SCATTER]
    elif not exact:
        usual = min(stated, WORSE * m.track[ACCURACY])
        share = (4.0 ** h[SCATTER] * usual + stated - usual) / stated
    if oriented:
        heading = op[code.VALUE + 2] - op[code.MOUNT + 2] + delay * m.track[TURNING]
        _face(m, h, heading)
        m.errors[2], m.slopes[2, THETA] = shortest(heading - h[MEAN + THETA], math.tau), 1.0
        m.noise[2, 2] = s[setting.THETA_SD] ** 2 if math.isnan(op[code.TT]) else op[code.TT]
        if exact:
            m.noise[2, 0], m.noise[2, 1] = op[code.XT], op[code.YT]
    east, north, blur = _lever(m, h, op, oriented)
    for i, lever, swing, own in ((X, east, -north, op[code.XX]), (Y, north, east, op[code.YY])):
        m.errors[i] = op[code.VALUE + i] - h[MEAN + i] - lever + delay * h[MEAN + VX + i]
        m.slopes[i, i], m.slopes[i, THETA], m.slopes[i, VX + i] = 1.0, swing, -delay
        m.noise[i, i] = share * (stated if math.isnan(own) else own) + blur
    m.noise[1, 0] = 0.0 if math.isnan(op[code.XX]) else share * op[code.XY]
    return 2 + oriented


@routine
def _velocity(m: Workspace, h: Floats, op: Floats) -> int:
    """In the robot's frame, or if the third value is set in the world's. The former needs a heading."""
    turned, unsure = math.isnan(op[code.VALUE + 2]), min(h[at(m, THETA, THETA)], 1.0)
    cos, sin = (math.cos(h[MEAN + THETA]), math.sin(h[MEAN + THETA])) if turned else (1.0, 0.0)
    shrink = math.exp(-h[at(m, THETA, THETA)] / 2) if turned else 1.0
    east = shrink * (op[code.VALUE] * cos - op[code.VALUE + 1] * sin)
    north = shrink * (op[code.VALUE] * sin + op[code.VALUE + 1] * cos)
    blur = (op[code.VALUE] ** 2 + op[code.VALUE + 1] ** 2) * (unsure**2 / 2 if turned else _COURSE_SD**2)
    for i, own, swing in ((0, east, north), (1, north, -east)):
        m.errors[i], m.slopes[i, VX + i], m.slopes[i, THETA] = own - h[MEAN + VX + i], 1.0, swing * turned
        m.noise[i, i] = m.settings[setting.VELOCITY_SD] ** 2 + blur
    return 2


@jitable
def _seen(quantity: int, dx: float, dy: float, height: float) -> float:
    if quantity == code.BEARING:
        return math.atan2(dy, dx)
    square = dx * dx + dy * dy + height * height
    return math.sqrt(square) if quantity == code.RANGE else math.log10(square + NEAREST**2) / 2


@routine
def _regress(
    m: Workspace, h: Floats, quantity: int, dx: float, dy: float, height: float
) -> tuple[float, float, float, float]:
    """A distance, its logarithm or a direction, to a landmark this far from the sensor, by sigma points.

    Returns its mean, its slopes in the sensor's x and y, and the variance that those leave.
    """
    xx = math.sqrt(h[at(m, X, X)] + 1e-10)
    xy = h[at(m, X, Y)] / xx
    yy = math.sqrt(max(h[at(m, Y, Y)] - xy * xy, 0.0) + 1e-10)
    centre, period = _seen(quantity, dx, dy, height), math.tau if quantity == code.BEARING else 0.0
    first = second = shift = left = 0.0
    for east, north in ((_REACH * xx, _REACH * xy), (0.0, _REACH * yy)):
        up = shortest(_seen(quantity, dx - east, dy - north, height) - centre, period)
        down = shortest(_seen(quantity, dx + east, dy + north, height) - centre, period)
        first, second = second, (up - down) / (2 * _REACH)
        shift, left = shift + (up + down) / 6, left + 3 * ((up + down) / 6) ** 2
    return centre + shift, (first - second * xy / yy) / xx, second / yy, left


@routine
def _sighting(m: Workspace, h: Floats, op: Floats) -> int:
    s, oriented, slot, rows = m.settings, not math.isnan(op[code.BEARING]), int(op[code.SLOT]), 0
    delay, level = s[setting.SIGHTING_DELAY], 2.0 ** h[SCATTER]
    dx, dy = (
        op[code.MARK] - h[MEAN + X] + delay * h[MEAN + VX],
        op[code.MARK + 1] - h[MEAN + Y] + delay * h[MEAN + VY],
    )
    bearing = op[code.BEARING] - s[setting.BEARING_OFFSET] + op[code.MOUNT + 2] - delay * m.track[TURNING]
    for _ in range(3 if oriented and h[at(m, THETA, THETA)] >= UNIFORM else 0):
        east, north, blur = _lever(m, h, op, True)
        h[MEAN + THETA] = math.atan2(dy - north, dx - east) - bearing
    east, north, blur = _lever(m, h, op, oriented)
    for quantity in (code.RANGE, code.BEARING, code.RSSI):
        if math.isnan(op[quantity]):
            continue
        mean, by_x, by_y, left = _regress(
            m, h, quantity, dx - east, dy - north, 0.0 if oriented else s[setting.HEIGHT]
        )
        if quantity == code.BEARING:
            scale, sd, m.slopes[rows, THETA] = 1.0, s[setting.BEARING_SD], -1.0
            m.errors[rows] = shortest(bearing + h[MEAN + THETA] - mean, math.tau)
        else:
            if quantity == code.RANGE:
                slant, offset, bias_sd = _slant(m, op), s[setting.RANGE_OFFSET], s[setting.RANGE_BIAS_SD]
                scale, by_gain = slant, slant * gain_sd(s[setting.RANGE_GAIN_SD], oriented)
                sd = slant * (
                    s[setting.RANGE_SD]
                    + s[setting.RANGE_SD_PER_METRE] * min(op[code.RANGE] / slant, 2 * mean)
                )
                bias_sd = ANCHOR_BIAS_SD * (not oriented) if math.isnan(bias_sd) else bias_sd
            else:
                offset, sd, bias_sd = s[setting.RSSI_AT_1M], s[setting.RSSI_SD], s[setting.RSSI_BIAS_SD]
                scale, by_gain = -10 * s[setting.PATH_LOSS], -10 * s[setting.PATH_LOSS_SD]
            scale, bias_sd = scale + by_gain * h[MEAN + GAIN], level * bias_sd
            m.errors[rows] = op[quantity] - scale * mean - offset - _bias(m, op) - bias_sd * h[MEAN + slot]
            m.slopes[rows, GAIN], m.slopes[rows, slot] = by_gain * mean, bias_sd
        by_x, by_y = scale * by_x, scale * by_y
        m.slopes[rows, X], m.slopes[rows, Y] = by_x, by_y
        m.slopes[rows, VX], m.slopes[rows, VY] = -delay * by_x, -delay * by_y
        m.slopes[rows, THETA] += by_y * east - by_x * north
        m.noise[rows, rows] = (level * sd) ** 2 + scale * scale * left + blur * (by_x * by_x + by_y * by_y)
        rows += 1
    return rows


@routine
def measure(m: Workspace, h: Floats, op: Floats) -> tuple[int, float, float]:
    """Any reading. It also returns the share of outliers, and the log of their density."""
    s = m.settings
    clear(m, 3)
    if op[code.KIND] == code.SIGHTING:
        extent = 1.0 if math.isnan(op[code.BEARING]) else math.tau
        extent *= (
            _FALSE_METRES
            if not math.isnan(op[code.RANGE])
            else 1.0
            if math.isnan(op[code.RSSI])
            else _FALSE_DECIBELS
        )
        return _sighting(m, h, op), max(s[setting.MISREAD], m.track[MISSES]), -math.log(extent)
    if op[code.KIND] == code.HEADING:
        heading = op[code.VALUE] - s[setting.HEADING_OFFSET] - op[code.MOUNT + 2]
        _face(m, h, heading)
        m.errors[0] = shortest(heading - h[MEAN + THETA], math.tau)
        m.slopes[0, THETA], m.noise[0, 0] = 1.0, s[setting.HEADING_SD] ** 2
        return 1, s[setting.STRAYS], -math.log(math.tau)
    # To a belief that is vaguer than a stray reading is wrong, even that says something.
    if op[code.KIND] == code.VELOCITY:
        reach = STRAY**2 * (s[setting.VELOCITY_SD] ** 2 + op[code.VAGUENESS])
        return _velocity(m, h, op), s[setting.STRAYS], -math.log(math.tau * reach)
    rows, reach = _fix(m, h, op), STRAY**2 * (stated_variance(m, op) + op[code.VAGUENESS])
    return rows, s[setting.STRAYS], -math.log(math.tau * reach * (math.tau if rows > 2 else 1))
