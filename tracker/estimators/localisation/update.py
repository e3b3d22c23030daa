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
    has_room,
    heaviest,
    reduce,
    renew,
    spread,
    switch,
    tame,
)
from tracker.estimators.localisation.sensors import WORSE, stated_variance
from tracker.estimators.localisation.weighing import FIRST_SPEED, approach, lose, lose_on_site, sight, weigh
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

_RECENT, _MISS_MEMORY, _CALM = 20, 50, 8
"""The readings that `fit` and `MISSES` average over, and that must raise no doubt to end suspicion."""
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
_STRAINED = 2.0
"""The strain from which the noises may be too small."""
_LONE = 0.03
"""What a sighting counts for among places, while its landmark alone misses."""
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
    weigh(m, place, op, evidence, True)
    if op[code.KIND] == code.FIX and has_room(m, 2):
        # A receiver's error steps as satellites come and go, and that says nothing of the heading.
        place = branch(m, h, _STEPPED, 7)
        for i in (X, Y):
            m.pool[place, at(m, i, i)] += stated_variance(m, op)
        weigh(m, place, op, evidence, True)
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
        weigh(m, place, op, evidence, True)
    if op[code.KIND] == code.SIGHTING and m.track[DOUBT] >= _SEEK and m.track[COUNT] < m.keep // 2:
        first, total = branch(m, h, 0.0, 5), 0.0
        lose_on_site(m, m.pool[first], op)
        sight(m, first, op, 1.0, True)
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
        lose(m, rival, op[code.VALUE], op[code.VALUE + 1], 1e3 * math.sqrt(stated_variance(m, op)), speed)
        rival[SCATTER], rival[AGITATION] = max(rival[SCATTER], 0.0), max(rival[AGITATION], 0.0)
        weigh(m, place, op, 1.0, True)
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
        approach(m, h, op[code.VALUE], op[code.VALUE + 1], stated)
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
        fitting += sight(m, index, op, evidence, False) if sighted else weigh(m, index, op, 1.0, first)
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
