"""Kernels that weigh the hypotheses by a reading, and bring up rivals when it fits none of them.

A reading that misses may be an outlier, or the robot has slipped, or it is somewhere else. Each of these
is kept as a hypothesis with its weight, and later readings decide among them.
"""

import math

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.earth import to_plane
from tracker.estimators.localisation.layout import (
    ACCURACY,
    AGITATION,
    COUNT,
    CULPRIT,
    DOUBT,
    DRIVEN,
    FAMILY,
    FIT,
    FIXES,
    GYRO,
    LAT,
    LOG_WEIGHT,
    LON,
    MEAN,
    MISSES,
    MOVING,
    PLACED,
    REASON,
    SCATTER,
    STEERING,
    STRAIN,
    THETA,
    UNIFORM,
    UNMIXED,
    VX,
    VY,
    WARY,
    WHEELS,
    Workspace,
    X,
    Y,
    slow_variance,
)
from tracker.estimators.localisation.mixture import (
    at,
    branch,
    clear,
    condition,
    factor,
    has_room,
    heaviest,
    project,
    reduce,
    renew,
    spread,
    switch,
    tame,
)
from tracker.estimators.localisation.sensors import FREEDOM, WORSE, implied_range, measure, stated_variance
from tracker.models.conditioning import shortest
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats

REASONS = (
    "",
    "the readings do not fit the belief",
    "the readings fit another place far better",
    "one landmark alone cannot show where around it this is",
    "the speed or the turning is far from what the positions show; check its units and sign",
    "a fix keeps repeating while the wheels move",
)
MISFIT, JUMPED, ONE_LANDMARK, MISSCALED, FROZEN, SCANS = range(1, 7)
"""Why a robot is probably lost. For the last, the laser has its own words."""
FIRST_SPEED = 30.0
"""The sd of an unknown velocity, over `acceleration`."""

_RECENT, _MISS_MEMORY, _CALM = 20, 50, 8
"""The readings that `fit` and `MISSES` average over, and that must raise no doubt to end suspicion."""
_GATE = 16.0
"""The squared error, in standard deviations, beyond which a reading misses."""
_SEEK, _LOST = 4.0, 8.0
"""The doubt at which the robot is sought everywhere, and at which it is suspect."""
_STEPPED, _SLIPPED, _CARRIED = math.log(0.03), math.log(1e-3), math.log(1e-6)
"""The prior odds of each, at a miss. Those of the last let three fixes in a row move a robot."""
_SWERVED, _SWERVING = math.log(0.01), 2
"""Those of a sudden start, stop or turn where no wheels report it, and its level of agitation."""
_WANDER = 300.0
"""The seconds over which the slow part of the fixes' error changes."""
_ENCIRCLED = 3.0
"""The seconds after which a linearised range to one landmark seems to tell the way around it, falsely."""
_MOST_MISSCALED, _MOST_BIASED = 0.5, 5.0
"""The share by which a learnt scale may be off, and the prior's sds by which a gyro's bias may."""
_STRAINED, _MOST_STRAIN, _STRAIN_MEMORY = 2.0, 6.0, 20.0
"""The strain from which the noises may be too small, the most that one reading shows, and its readings."""
_LONE = 0.03
"""What a sighting counts for among places, while its landmark alone misses."""
_WORTH_A_BRANCH = 1e-3
_LOWEST_SCATTER, _HIGHEST_SCATTER = -5, 4


@jitable
def note_fit(track: Floats, surprise: float, reason: int, share: float) -> None:
    """Records misses over the expected number in this share of a reading, and any reason to think it lost."""
    track[FIT] += share * (surprise - track[FIT]) / _RECENT
    track[WARY] = _CALM if reason else max(track[WARY] - share, 0.0)
    track[REASON] = reason or track[REASON]


@routine
def may_grow(m: Workspace, column: int) -> bool:
    """Whether levels of noise above the config's are in play. They cost time, so they wait for cause."""
    raised = m.track[STRAIN] > _STRAINED
    for index in range(int(m.track[COUNT])):
        raised |= m.pool[index, column] > 0 and m.pool[index, LOG_WEIGHT] > -3
    return bool(raised and m.settings[setting.ADAPTS])


@routine
def _weigh(m: Workspace, index: int, op: Floats, evidence: float, trusted: bool) -> float:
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
def _approach(m: Workspace, h: Floats, x: float, y: float, variance: float) -> None:
    """A position so wide that conditioning it would lose all its digits is centred on the reading."""
    if h[at(m, X, X)] + h[at(m, Y, Y)] > 1e10 * variance:
        renew(m, h, X, x, 1e9 * variance)
        renew(m, h, Y, y, 1e9 * variance)


@routine
def _window(m: Workspace, h: Floats, x: float, y: float, variance: float) -> tuple[float, float]:
    """Conditions the position on being near a place. Returns the squared distance and the log peak."""
    _approach(m, h, x, y, variance)
    clear(m, 2)
    for i, centre in ((X, x), (Y, y)):
        m.slopes[i, i], m.noise[i, i], m.errors[i] = 1.0, variance, centre - h[MEAN + i]
    project(m, h, 2)
    square, log_peak, _ = factor(m, 2, 1.0)
    condition(m, h, 2)
    return square, log_peak


@routine
def _lose(m: Workspace, h: Floats, x: float, y: float, sd: float, speed: float) -> None:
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
def _lose_on_site(m: Workspace, h: Floats, op: Floats) -> None:
    """Even a misread landmark is one of this site's."""
    s = m.settings
    sd = math.hypot(s[setting.SITE + 2] / 2, _reach(m, op))
    _lose(m, h, s[setting.SITE], s[setting.SITE + 1], sd, FIRST_SPEED * s[setting.ACCELERATION])


@routine
def _sight(m: Workspace, index: int, op: Floats, evidence: float, trusted: bool) -> float:
    """`_weigh` for a sighting. A hypothesis that is wide beside the landmark's range is first cut into rings.

    Windows that add up to a constant are laid around the landmark, and each piece is conditioned on one.
    """
    h, s, (radius, sd) = m.pool[index], m.settings, implied_range(m, op)
    if spread(m, h) > s[setting.SITE + 2] + 2 * _reach(m, op):
        _lose_on_site(m, h, op)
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
        return _weigh(m, index, op, evidence, trusted)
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
        if _weigh(m, place, op, 1.0, True) and square < _GATE:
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


@routine
def _seek(m: Workspace, op: Floats, leader: int, missed: float, evidence: float) -> None:
    """Adds rivals that would explain a reading which missed. `missed` is the log weight of an outlier."""
    h, s = m.pool[leader], m.settings
    if not has_room(m, 2):
        return
    place = branch(m, h, _SLIPPED, 4)
    slipped = m.pool[place]
    for i in range(MOVING):
        slipped[at(m, i, i)] = 10 * slipped[at(m, i, i)] + (0.3 if i == THETA else 0.15) ** 2
    tame(m, slipped)
    _weigh(m, place, op, evidence, True)
    if op[code.KIND] == code.FIX and has_room(m, 2):
        # A receiver's error steps as satellites come and go, and that says nothing of the heading.
        place = branch(m, h, _STEPPED, 7)
        for i in (X, Y):
            m.pool[place, at(m, i, i)] += stated_variance(m, op)
        _weigh(m, place, op, evidence, True)
    if op[code.KIND] == code.FIX and not m.track[DRIVEN] and has_room(m, 2):
        place, t = branch(m, h, _SWERVED, 0), min(op[code.WAITED], s[setting.COASTING])
        swerved, power = m.pool[place], s[setting.ACCELERATION] ** 2 * 9.0**_SWERVING
        swerved[AGITATION] = _SWERVING
        for i in (X, Y):
            swerved[at(m, i, i)] += power * t**3 / 3
            swerved[at(m, i, VX + i)] = swerved[at(m, VX + i, i)] = h[at(m, i, VX + i)] + power * t * t / 2
            swerved[at(m, VX + i, VX + i)] += power * t
        swerved[at(m, THETA, THETA)] += t / 2
        tame(m, swerved)
        _weigh(m, place, op, evidence, True)
    if op[code.KIND] == code.SIGHTING and m.track[DOUBT] >= _SEEK and m.track[COUNT] < m.keep // 2:
        first, total = branch(m, h, 0.0, 5), 0.0
        _lose_on_site(m, m.pool[first], op)
        _sight(m, first, op, 1.0, True)
        for place in range(first, int(m.track[COUNT])):
            total += math.exp(m.pool[place, LOG_WEIGHT])
        for place in range(first, int(m.track[COUNT])):
            m.pool[place, LOG_WEIGHT] += _CARRIED + missed - math.log(total + 1e-300)
    elif op[code.KIND] == code.FIX or op[code.KIND] == code.POSE:
        place, gap = (
            branch(m, h, 0.0, 5),
            math.hypot(op[code.VALUE] - h[MEAN + X], op[code.VALUE + 1] - h[MEAN + Y]),
        )
        rival = m.pool[place]
        speed = FIRST_SPEED * s[setting.ACCELERATION]
        # If it has been missed for so long, it may be far faster than was thought.
        speed = max(speed, gap * _SEEK / m.track[DOUBT]) if m.track[DOUBT] >= _LOST else speed
        _lose(m, rival, op[code.VALUE], op[code.VALUE + 1], 1e3 * math.sqrt(stated_variance(m, op)), speed)
        rival[SCATTER], rival[AGITATION] = max(rival[SCATTER], 0.0), max(rival[AGITATION], 0.0)
        _weigh(m, place, op, 1.0, True)
        # Unheard for a minute or two, it is as likely to have gone off as the fix is to be stray.
        rival[LOG_WEIGHT] = _CARRIED + 3 * math.log(max(op[code.WAITED], 1.0)) + missed


@routine
def _prepare_fix(m: Workspace, op: Floats) -> None:
    """Puts the fix on the plane, and learns how much of its error is new at each fix.

    The rest changes slowly, as a receiver's or another filter's does. No number of fixes averages it away,
    so `beliefs` adds it to what is published. The position carries it, and so wanders even at rest.
    """
    track, stated = m.track, stated_variance(m, op)
    if op[code.KIND] == code.GPS:
        if not track[PLACED]:
            track[LAT], track[LON] = op[code.VALUE], op[code.VALUE + 1]
        op[code.VALUE], op[code.VALUE + 1] = to_plane(
            track[LAT], track[LON], op[code.VALUE], op[code.VALUE + 1]
        )
        op[code.KIND] = code.FIX
    if m.alone and op[code.KIND] == code.FIX:
        usual = track[ACCURACY] if track[FIXES] else stated
        track[ACCURACY], track[FIXES] = min(stated, 1.1 * usual), track[FIXES] + 1
        for index in range(int(track[COUNT])):
            h = m.pool[index]
            shed = slow_variance(max(usual - WORSE * stated, 0.0), min(h[SCATTER], 0.0))
            shed -= 2 * slow_variance(track[ACCURACY], h[SCATTER]) * math.expm1(-op[code.WAITED] / _WANDER)
            h[at(m, X, X)], h[at(m, Y, Y)] = h[at(m, X, X)] + shed, h[at(m, Y, Y)] + shed
        if track[FIXES] > 1:
            chance = max(0.01, 0.9 ** track[FIXES])
            switch(m, SCATTER, chance, chance / 10, _LOWEST_SCATTER, _HIGHEST_SCATTER)
    for index in range(int(track[COUNT])):
        h = m.pool[index]
        if not track[PLACED]:
            for i in (X, Y):
                renew(m, h, i, op[code.VALUE + i], 1e8 * stated)
        _approach(m, h, op[code.VALUE], op[code.VALUE + 1], stated)
        op[code.VAGUENESS] += math.exp(h[LOG_WEIGHT]) * (h[at(m, X, X)] + h[at(m, Y, Y)]) / 2


@jitable
def _is_misscaled(m: Workspace, h: Floats) -> bool:
    """Whether what was learnt of the wheels or the gyro is likelier a fault than an error of calibration."""
    speed = abs(h[MEAN + WHEELS]) * m.settings[setting.SPEED_GAIN_SD]
    turning = abs(h[MEAN + STEERING]) * m.settings[setting.TURN_GAIN_SD]
    return bool(max(speed, turning) > _MOST_MISSCALED or abs(h[MEAN + GYRO]) > _MOST_BIASED)


@routine
def read(m: Workspace, op: Floats) -> float:
    """Weighs the belief by one reading, which it may rewrite, and returns its log-likelihood."""
    track, sighted, is_fix = m.track, op[code.KIND] == code.SIGHTING, code.FIX <= op[code.KIND] <= code.POSE
    if is_fix:
        _prepare_fix(m, op)
    for index in range(int(track[COUNT]) if op[code.KIND] == code.VELOCITY else 0):
        h = m.pool[index]
        op[code.VAGUENESS] += math.exp(h[LOG_WEIGHT]) * (h[at(m, VX, VX)] + h[at(m, VY, VY)]) / 2
    if (sighted or is_fix) and not m.alone and may_grow(m, SCATTER):
        switch(m, SCATTER, 0.01, 0.001, 0, _HIGHEST_SCATTER - 1)
    evidence, leader, count = 1.0, heaviest(m), int(track[COUNT])
    if sighted:
        # A robot in doubt has a new view. But one landmark may be misread for as long as it is in sight.
        lone = track[DOUBT] > 0 and track[CULPRIT] == op[code.SOURCE]
        op[code.WORTH] = 1.0 if track[DOUBT] >= _SEEK and not lone else op[code.WORTH]
        evidence = _LONE if lone else op[code.WORTH]
    h = m.pool[leader]
    x, y, family, near, fitting = h[MEAN + X], h[MEAN + Y], h[FAMILY], 0.0, 0.0
    reach = 0.5 + 4 * math.sqrt(spread(m, h) ** 2 + track[ACCURACY])
    theta, swing, facing = h[MEAN + THETA], 0.3 + 4 * math.sqrt(h[at(m, THETA, THETA)]), 0.0
    for index in range(count):
        other = m.pool[index]
        weight = math.exp(other[LOG_WEIGHT]) * (math.hypot(other[MEAN + X] - x, other[MEAN + Y] - y) < reach)
        near += weight
        facing += weight * (abs(shortest(other[MEAN + THETA] - theta, math.tau)) < swing)
    before, first = h[LOG_WEIGHT], is_fix and not track[PLACED]
    for index in range(count):
        fitting += _sight(m, index, op, evidence, False) if sighted else _weigh(m, index, op, 1.0, first)
    missed, reason = fitting < 0.01, 0
    if sighted or is_fix:
        if sighted and track[DOUBT] < _SEEK:
            track[MISSES] += (missed - track[MISSES]) / _MISS_MEMORY * m.settings[setting.ADAPTS]
        if missed:
            source = op[code.SOURCE] if sighted else -1.0
            track[CULPRIT] = source if track[DOUBT] <= 0 or track[CULPRIT] == source else -1.0
            track[DOUBT] += _SEEK if is_fix else 0.25 if track[CULPRIT] >= 0 else 1.0
        else:
            track[DOUBT] = 0.0 if is_fix else max(min(track[DOUBT], _LOST) - 0.5, 0.0)
        if not track[PLACED]:
            track[PLACED], track[UNMIXED], near = 1.0, math.inf, 0.0
    if missed:
        _seek(m, op, leader, h[LOG_WEIGHT] - before, evidence)
    log_likelihood = reduce(m)
    h = m.pool[heaviest(m)]
    moved = math.hypot(h[MEAN + X] - x, h[MEAN + Y] - y) > reach
    turned = sighted and facing > 0.8 and abs(shortest(h[MEAN + THETA] - theta, math.tau)) > swing
    if near > 0.4 and h[FAMILY] != family and (moved or turned):
        reason = JUMPED
    elif missed and track[DOUBT] >= _LOST:
        reason = MISFIT
    elif sighted and op[code.WAITED] > _ENCIRCLED and not track[DRIVEN]:
        reason = ONE_LANDMARK
    elif _is_misscaled(m, h):
        reason = MISSCALED
    if sighted or is_fix:
        expected = m.settings[setting.MISREAD if sighted else setting.STRAYS]
        note_fit(track, missed / expected, reason, 1 / op[code.AMONG] if sighted else 1.0)
    return log_likelihood
