"""Kernels that weigh one hypothesis by a reading."""

import math

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.layout import (
    COUNT,
    LOG_WEIGHT,
    MEAN,
    PLACED,
    STRAIN,
    THETA,
    UNIFORM,
    VX,
    VY,
    Workspace,
    X,
    Y,
)
from tracker.estimators.localisation.mixture import (
    at,
    branch,
    clear,
    condition,
    factor,
    has_room,
    project,
    renew,
    spread,
)
from tracker.estimators.localisation.sensors import FREEDOM, implied_range, measure
from tracker.numerics.bundles import routine
from tracker.numerics.types import Floats

FIRST_SPEED = 30.0
"""The sd of an unknown velocity, over `acceleration`."""
_GATE = 16.0
"""The squared error, in standard deviations, beyond which a reading misses."""
_MOST_STRAIN, _STRAIN_MEMORY = 6.0, 20.0
"""The most strain that one reading shows, and the readings that it is averaged over."""
_WORTH_A_BRANCH = 1e-3


@routine
def weigh(m: Workspace, index: int, op: Floats, evidence: float, trusted: bool) -> float:
    """Updates one hypothesis, with a branch for an outlier unless the reading is `trusted`.

    Its weight changes by the share `evidence` of the log-likelihood. Returns its former weight if it fits.
    """
    h, worth = m.pool[index], op[code.WORTH] if op[code.KIND] == code.SIGHTING else 1.0
    rows, outliers, log_clutter = measure(m, h, op)
    project(m, h, rows)
    square, good, share = factor(m, rows, 1.0)
    inflation = 1.0
    if op[code.KIND] == code.SIGHTING:
        # One variational step for Student's t (Roth, Özkan and Gustafsson 2013).
        inflation = (FREEDOM + share * square + rows * (1 - share)) / (FREEDOM + rows)
        # That alone would credit it with a normal's information, which is more than Fisher's.
        inflation *= (FREEDOM + rows + 2) / (FREEDOM + rows)
        good += (
            math.lgamma((FREEDOM + rows) / 2) - math.lgamma(FREEDOM / 2) - rows / 2 * math.log(FREEDOM / 2)
        )
        good -= (FREEDOM + rows) / 2 * math.log1p(square / FREEDOM)
    else:
        good -= square / 2
    good, bad = good + math.log1p(-outliers), -math.inf if trusted else math.log(outliers) + log_clutter
    total = max(good, bad) + math.log1p(math.exp(-abs(good - bad)))
    before = math.exp(h[LOG_WEIGHT])
    if not trusted and op[code.KIND] in (code.SIGHTING, code.FIX):
        m.track[STRAIN] += before * (min(square / rows, _MOST_STRAIN) - m.track[STRAIN]) / _STRAIN_MEMORY
    h[LOG_WEIGHT] += evidence * total
    fits = good > bad
    # A wide hypothesis explains any one reading poorly, and must be let narrow to show what it is worth.
    unsettled = not fits and share < 0.01 and square < _GATE
    if (unsettled or before * math.exp(min(good, bad) - total) > _WORTH_A_BRANCH) and has_room(m, 1):
        other = branch(m, h, h[LOG_WEIGHT] + min(good, bad) - total, 2 + fits)
        h[LOG_WEIGHT] += max(good, bad) - total
        h, fits = h if fits else m.pool[other], True
    if fits and worth > 1e-9:
        if inflation != worth:
            factor(m, rows, inflation / worth)
        condition(m, h, rows)
    return before if square < _GATE + 2 * rows else 0.0


@routine
def approach(m: Workspace, h: Floats, x: float, y: float, variance: float) -> None:
    """A position so wide that conditioning it would lose all its digits is centred on the reading."""
    if h[at(m, X, X)] + h[at(m, Y, Y)] > 1e10 * variance:
        renew(m, h, X, x, 1e9 * variance)
        renew(m, h, Y, y, 1e9 * variance)


@routine
def _window(m: Workspace, h: Floats, x: float, y: float, variance: float) -> tuple[float, float]:
    """Conditions the position on being near a place. Returns the squared distance and the log peak."""
    approach(m, h, x, y, variance)
    clear(m, 2)
    for i, centre in ((X, x), (Y, y)):
        m.slopes[i, i], m.noise[i, i], m.errors[i] = 1.0, variance, centre - h[MEAN + i]
    project(m, h, 2)
    square, log_peak, _ = factor(m, 2, 1.0)
    condition(m, h, 2)
    return square, log_peak


@routine
def lose(m: Workspace, h: Floats, x: float, y: float, sd: float, speed: float) -> None:
    """Forgets the pose, but for its being somewhere around here, and the velocity, but for its size."""
    renew(m, h, X, x, sd * sd)
    renew(m, h, Y, y, sd * sd)
    renew(m, h, THETA, 0.0, UNIFORM)
    for i in (VX, VY):
        renew(m, h, i, 0.0, speed * speed)


@routine
def _reach(m: Workspace, op: Floats) -> float:
    """How far off the site a sighting may put the robot. A weak signal may be a wall's doing."""
    return 0.0 if math.isnan(op[code.RANGE]) else implied_range(m, op)[0]


@routine
def lose_on_site(m: Workspace, h: Floats, op: Floats) -> None:
    """Even a misread landmark is one of this site's."""
    s = m.settings
    sd = math.hypot(s[setting.SITE + 2] / 2, _reach(m, op))
    lose(m, h, s[setting.SITE], s[setting.SITE + 1], sd, FIRST_SPEED * s[setting.ACCELERATION])


@routine
def sight(m: Workspace, index: int, op: Floats, evidence: float, trusted: bool) -> float:
    """`weigh` for a sighting. A hypothesis that is wide beside the landmark's range is first cut into rings.

    Windows that add up to a constant are laid around the landmark, and each piece is conditioned on one.
    """
    h, s, (radius, sd) = m.pool[index], m.settings, implied_range(m, op)
    if spread(m, h) > s[setting.SITE + 2] + 2 * _reach(m, op):
        lose_on_site(m, h, op)
    elif not m.track[PLACED]:
        for i in (X, Y):
            h[at(m, i, i)] = max(h[at(m, i, i)], _reach(m, op) ** 2)
    width, apart = spread(m, h), math.hypot(op[code.MARK] - h[MEAN + X], op[code.MARK + 1] - h[MEAN + Y])
    if not math.isnan(op[code.RSSI]):
        # Off the site all signals fade alike, and biases explain any, so nothing else would bring it back.
        x, y, reach = s[setting.SITE], s[setting.SITE + 1], s[setting.SITE + 2] / 2
        if math.hypot(h[MEAN + X] - x, h[MEAN + Y] - y) > max(reach, radius - reach):
            _window(m, h, x, y, (2 * reach) ** 2)
    if math.isnan(radius):
        wide, low, high = width > max(0.7 * apart, 0.3), 0.05 * width, apart + 2.5 * width
    else:
        wide, radius = width > 0.5 * radius + 2 * sd and not math.isnan(op[code.RANGE]), max(radius, sd)
        low, high = radius * math.exp(-2.5 * sd / radius), radius * math.exp(2.5 * sd / radius)
    points = 24 if high < 1.3 * low else 12
    turn = math.tau / points
    rings = int(math.log(high / low) / turn) + 1
    if not (wide and (trusted or h[LOG_WEIGHT] > -14) and has_room(m, points * rings)):
        return weigh(m, index, op, evidence, trusted)
    worth, op[code.WORTH], fitting, first = op[code.WORTH], 1.0, 0.0, int(m.track[COUNT])
    for piece in range(points * rings):
        radius = math.sqrt(low * high) * math.exp(turn * (piece // points - (rings - 1) / 2))
        x, y = (
            op[code.MARK] + radius * math.cos(turn * piece),
            op[code.MARK + 1] + radius * math.sin(turn * piece),
        )
        place, spacing = branch(m, h, h[LOG_WEIGHT], 200 + piece), turn * radius
        child, window = m.pool[place], (0.6 * spacing) ** 2
        square, log_peak = _window(m, child, x, y, window)
        area = spacing * (spacing if rings > 1 else math.sqrt(math.tau * window))
        child[LOG_WEIGHT] += log_peak - square / 2 + math.log(area)
        if weigh(m, place, op, 1.0, True) and square < _GATE:
            fitting = math.exp(h[LOG_WEIGHT])
    _, outliers, log_clutter = measure(m, h, op)
    total = stray = 0.0 if trusted else outliers * math.exp(log_clutter)
    for place in range(first, int(m.track[COUNT])):
        total += math.exp(m.pool[place, LOG_WEIGHT] - h[LOG_WEIGHT])
    tempering, op[code.WORTH] = (evidence - 1) * math.log(total + 1e-300), worth
    for place in range(first, int(m.track[COUNT])):
        m.pool[place, LOG_WEIGHT] += tempering
    h[LOG_WEIGHT] += math.log(stray) + tempering if stray else -math.inf
    return fitting
