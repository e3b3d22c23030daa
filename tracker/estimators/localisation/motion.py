"""Kernels of motion: along an arc, as commands or odometry say, or else at a velocity that wanders."""

import math
from collections.abc import Sequence

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.earth import convergence, to_globe, to_plane
from tracker.estimators.localisation.layout import (
    AGITATION,
    BASE,
    COUNT,
    GAIN,
    GYRO,
    LAT,
    LOG_WEIGHT,
    LON,
    MEAN,
    MOVING,
    OMEGA,
    STEERING,
    THETA,
    TURNING,
    VX,
    VY,
    WHEELS,
    V,
    Workspace,
    X,
    Y,
)
from tracker.estimators.localisation.mixture import (
    at,
    branch,
    clear,
    has_room,
    heaviest,
    project,
    reduce,
    tame,
)
from tracker.models.continuous import wrapped
from tracker.numerics.bundles import routine
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats

GAIN_MEMORY = 100.0
"""Changes of view over which a robot's range gain is forgotten."""
_LEG, _MAX_LEGS = 0.3, 32
"""The longest leg, in metres plus radians, so that early errors of heading bend the later path."""
_WHEEL_MEMORY, _GYRO_MEMORY = 86_400.0, 3600.0
"""The seconds over which the errors of scale, and a gyro's bias, are forgotten."""
_UNSTEERED = 0.25
"""Radians of turning in a second, where no sensor reports it."""
_SPEED_SD = 0.05
"""Of a speed that wheels report, in metres a second."""
_NEAR, _ASKEW = 1000.0, 0.002
"""The metres from the origin, and the radians between its north and true north, at which it is moved."""


def arc_between(start: Sequence[float], end: Sequence[float]) -> tuple[float, float, float]:
    """The metres forward, metres sideways and radians of the steady motion from one pose to another."""
    dx, dy, turn = end[0] - start[0], end[1] - start[1], wrapped(end[2] - start[2])
    stretch = turn / 2 / math.sin(turn / 2) if abs(turn) > 1e-9 else 1.0
    cos, sin = math.cos(start[2] + turn / 2), math.sin(start[2] + turn / 2)
    return stretch * (dx * cos + dy * sin), stretch * (dy * cos - dx * sin), turn


@jitable
def follow(velocity: float, command: float, lag: float, elapsed: float) -> tuple[float, float]:
    """A velocity after it has followed a command, and the ground that it covered."""
    settled, gap = -math.expm1(-elapsed / lag) if lag else 1.0, velocity - command
    return command + gap * (1 - settled), command * elapsed + gap * lag * settled


@jitable
def slipped(settings: Floats, distance: float, turn: float) -> float:
    """The real travel of a commanded one."""
    travel = settings[setting.SPEED_GAIN] * abs(distance) - settings[setting.TURN_SLIP] * abs(turn)
    return math.copysign(max(travel, 0.0), distance)


@jitable
def arc_variances(settings: Floats, length: float, turn: float, elapsed: float) -> tuple[float, float, float]:
    """What an arc adds along the path, across it, and to the heading."""
    idle = settings[setting.DRIFT] ** 2 * elapsed
    shift = idle + settings[setting.TURN_SHIFT] ** 2 * abs(turn)
    return (
        shift + settings[setting.FORWARD_NOISE] ** 2 * length,
        shift + settings[setting.SIDEWAYS_NOISE] ** 2 * length,
        idle + settings[setting.VEER_NOISE] ** 2 * length + settings[setting.TURN_NOISE] ** 2 * abs(turn),
    )


@routine
def _transform(m: Workspace, h: Floats) -> None:
    """P ← F P Fᵀ + Q, where `slopes` has F's rows for the states that move, and `noise` Q's lower half."""
    project(m, h, MOVING)
    for a in range(MOVING):
        for j in range(MOVING, m.size):
            h[at(m, a, j)] = h[at(m, j, a)] = m.crossed[a, j]
        for b in range(a + 1):
            total = m.noise[a, b]
            for i in range(BASE):
                total += m.crossed[a, i] * m.slopes[b, i]
            h[at(m, a, b)] = h[at(m, b, a)] = max(total, 0.0) if a == b else total
    tame(m, h)


@routine
def _age(m: Workspace, h: Floats, elapsed: float, view: float, metres: float) -> None:
    """Each error of scale or bias is an Ornstein-Uhlenbeck process, on a clock of its own."""
    kept, size, echoes = m.spare, m.size, math.exp(-metres / m.settings[setting.BIAS_METRES])
    for i in range(size):
        kept[i] = echoes if BASE <= i < m.own else 1.0
    kept[WHEELS] = kept[STEERING] = math.exp(-elapsed / _WHEEL_MEMORY)
    kept[GYRO], kept[GAIN] = math.exp(-elapsed / _GYRO_MEMORY), math.exp(-view / GAIN_MEMORY)
    for i in range(size):
        row, own = h[at(m, i, 0) :], kept[i]
        for j in range(size):
            row[j] *= own * kept[j]
        h[MEAN + i], row[i] = h[MEAN + i] * own, row[i] + (1 - own * own)


@jitable
def _add_noise(m: Workspace, i: int, cos: float, sin: float, along: float, across: float) -> None:
    m.noise[i, i] += along * cos * cos + across * sin * sin
    m.noise[i + 1, i] += (along - across) * cos * sin
    m.noise[i + 1, i + 1] += along * sin * sin + across * cos * cos


@routine
def _travel(m: Workspace, h: Floats, op: Floats, ahead: float, aside: float, turn: float) -> None:
    """Along an arc in the robot's frame, whose gains are applied. A `turn` of NaN is unknown."""
    s, elapsed, length = m.settings, op[code.ELAPSED], math.hypot(ahead, aside)
    unsteered = _UNSTEERED**2 * min(elapsed, length) if math.isnan(turn) else 0.0
    by_gyro, turn = (0.0, 0.0) if math.isnan(turn) else (s[setting.GYRO_BIAS_SD] * elapsed, turn)
    legs = int(min((length + abs(turn)) / _LEG + 1, _MAX_LEGS))
    forward, sideways, heading = arc_variances(s, length, turn, elapsed)
    level, by_wheels, by_steering = (
        9.0 ** h[AGITATION] / legs,
        s[setting.SPEED_GAIN_SD],
        s[setting.TURN_GAIN_SD] * turn,
    )
    heading = heading * level + unsteered / legs
    for _ in range(legs):
        half = (turn + by_steering * h[MEAN + STEERING] + by_gyro * h[MEAN + GYRO]) / legs / 2
        scale, variance = 1 + by_wheels * h[MEAN + WHEELS], h[at(m, THETA, THETA)] + heading / 3
        cos, sin = math.cos(h[MEAN + THETA] + half), math.sin(h[MEAN + THETA] + half)
        # Under a normal heading the mean step is shorter, and the regression on the heading is flatter.
        shrink, chord = math.exp(-variance / 2), (math.sin(half) / half if half else 1.0) / legs
        dx, dy = shrink * chord * (ahead * cos - aside * sin), shrink * chord * (ahead * sin + aside * cos)
        clear(m, MOVING)
        m.slopes[X, X] = m.slopes[Y, Y] = m.slopes[THETA, THETA] = 1.0
        m.slopes[THETA, STEERING], m.slopes[THETA, GYRO] = by_steering / legs, by_gyro / legs
        for i, step, swing in ((X, dx, -dy * scale), (Y, dy, dx * scale)):
            m.slopes[i, THETA], m.slopes[i, WHEELS] = swing, by_wheels * step
            m.slopes[i, STEERING], m.slopes[i, GYRO] = (
                swing * by_steering / legs / 2,
                swing * by_gyro / legs / 2,
            )
            h[MEAN + i], m.noise[THETA, i] = h[MEAN + i] + step * scale, swing * heading / 2
        # What the regression leaves is the same error at every step, so it adds to the sd, not the variance.
        kept, step = shrink * shrink, length * abs(chord)
        short, wide = (
            step * (1 - kept) / math.sqrt(2.0),
            step * math.sqrt(max((1 - kept * kept) / 2 - variance * kept, 0.0)),
        )
        xx, xy, yy = h[at(m, X, X)], h[at(m, X, Y)], h[at(m, Y, Y)]
        along = max(xx * cos * cos + 2 * xy * cos * sin + yy * sin * sin, 0.0)
        short *= short + 2 * math.sqrt(along) * (1 - kept)
        wide *= wide + 2 * math.sqrt(max(xx + yy - along, 0.0)) * (1 - kept)
        bent = (dx * dx + dy * dy) * heading / 3
        _add_noise(m, X, cos, sin, forward * level + short, sideways * level + wide + bent)
        h[MEAN + THETA], m.noise[THETA, THETA] = h[MEAN + THETA] + 2 * half, heading

        cos, sin, speed = math.cos(h[MEAN + THETA]), math.sin(h[MEAN + THETA]), op[code.SPEED] * shrink
        vx, vy = speed * cos - op[code.SLIDE] * shrink * sin, speed * sin + op[code.SLIDE] * shrink * cos
        for i, own, swing in ((VX, vx, -vy), (VY, vy, vx)):
            h[MEAN + i], m.slopes[i, THETA], m.slopes[i, WHEELS] = own * scale, swing * scale, own * by_wheels
            m.noise[i, i] = _SPEED_SD**2 + op[code.SPEED] ** 2 * (1 - kept) ** 2 / 2
        _transform(m, h)
    _age(m, h, elapsed, op[code.VIEW], length)


@routine
def drive(m: Workspace, op: Floats) -> None:
    """Follows the commands `AHEAD` and `TURN`, which are velocities. It writes the speed into `op`."""
    s, track, steered = m.settings, m.track, not math.isnan(op[code.TURN])
    track[V], distance = follow(track[V], op[code.AHEAD], s[setting.LAG], op[code.ELAPSED])
    track[OMEGA], turn = follow(
        track[OMEGA], op[code.TURN] if steered else 0.0, s[setting.LAG], op[code.ELAPSED]
    )
    op[code.SPEED], op[code.SLIDE], track[TURNING] = (
        slipped(s, track[V], track[OMEGA]),
        0.0,
        s[setting.TURN_GAIN] * track[OMEGA],
    )
    for index in range(int(track[COUNT])):
        _travel(
            m,
            m.pool[index],
            op,
            slipped(s, distance, turn),
            0.0,
            s[setting.TURN_GAIN] * turn if steered else math.nan,
        )


@routine
def follow_odometry(m: Workspace, op: Floats) -> None:
    """After a reset, the robot has gone the way from the odometry's origin, and an unknown way before it."""
    count, gain, steering = int(m.track[COUNT]), m.settings[setting.SPEED_GAIN], m.settings[setting.TURN_GAIN]
    m.track[TURNING] = steering * op[code.TURN_RATE]
    for index in range(count):
        h, chance = m.pool[index], op[code.RESET]
        if 0 < chance < 1 and has_room(m, 1):
            driven = m.pool[branch(m, h, h[LOG_WEIGHT] + math.log1p(-chance), 1)]
            h[LOG_WEIGHT] += math.log(chance)
            _travel(m, driven, op, gain * op[code.AHEAD], gain * op[code.ASIDE], steering * op[code.TURN])
        first = code.SINCE if chance else code.AHEAD
        if chance:
            unseen = op[code.SINCE + 3]
            h[at(m, X, X)], h[at(m, Y, Y)] = h[at(m, X, X)] + unseen**2, h[at(m, Y, Y)] + unseen**2
            h[at(m, THETA, THETA)] += (0.3 * unseen) ** 2
        _travel(m, h, op, gain * op[first], gain * op[first + 1], steering * op[first + 2])
    if m.track[COUNT] > count:
        reduce(m)


@routine
def coast(m: Workspace, op: Floats) -> None:
    """White-noise acceleration. A gyro's `TURN`, if it is not NaN, turns the heading and the velocity.

    If `FADING`, the velocity dies away, and so is an Ornstein-Uhlenbeck process.
    """
    s, t, steered = m.settings, op[code.ELAPSED], not math.isnan(op[code.TURN])
    kept, reach, xx, xv, vv, timescale = 1.0, t, t**3 / 3, t * t / 2, t, s[setting.COASTING]
    if op[code.FADING] and t > 1e-3 * timescale:
        kept, reach = math.exp(-t / timescale), -timescale * math.expm1(-t / timescale)
        vv, xv = timescale * (1 - kept * kept) / 2, reach * reach / 2
        xx = timescale**2 * (t - 2 * reach + vv)
    m.track[TURNING] = s[setting.TURN_GAIN] * op[code.TURN] if steered else 0.0
    by_gyro = s[setting.GYRO_BIAS_SD] * t * steered
    for index in range(int(m.track[COUNT])):
        h = m.pool[index]
        power, vx, vy = s[setting.ACCELERATION] ** 2 * 9.0 ** h[AGITATION], h[MEAN + VX], h[MEAN + VY]
        half = (m.track[TURNING] * t + by_gyro * h[MEAN + GYRO]) / 2
        chord = reach * (math.sin(half) / half if half else 1.0)
        clear(m, MOVING)
        m.slopes[X, X] = m.slopes[Y, Y] = m.slopes[THETA, THETA] = 1.0
        for i, size, angle in ((X, chord, half), (VX, kept, 2 * half)):
            cos, sin = size * math.cos(angle), size * math.sin(angle)
            east, north = cos * vx - sin * vy, sin * vx + cos * vy
            m.slopes[i, VX], m.slopes[i, VY], m.slopes[i + 1, VX], m.slopes[i + 1, VY] = cos, -sin, sin, cos
            swing = by_gyro if i == VX else by_gyro / 2
            m.slopes[i, GYRO], m.slopes[i + 1, GYRO] = -north * swing, east * swing
            h[MEAN + i], h[MEAN + i + 1] = east + h[MEAN + X] * (i == X), north + h[MEAN + Y] * (i == X)
        for i in range(2):
            m.noise[i, i], m.noise[VX + i, i], m.noise[VX + i, VX + i] = power * xx, power * xv, power * vv
        if op[code.FADING]:
            # It may as well have stopped at once, or have gone on.
            m.noise[X, X] += (vx * reach) ** 2
            m.noise[Y, X] += vx * vy * reach**2
            m.noise[Y, Y] += (vy * reach) ** 2
        h[MEAN + THETA], m.slopes[THETA, GYRO] = h[MEAN + THETA] + 2 * half, by_gyro
        unsteered = _UNSTEERED**2 * min(9.0 ** h[AGITATION], 9.0) * t
        m.noise[THETA, THETA] = arc_variances(s, 0.0, 2 * half, t)[2] if steered else unsteered
        _transform(m, h)
        _age(m, h, t, op[code.VIEW], reach * math.hypot(vx, vy))


@routine
def follow_globe(m: Workspace) -> None:
    """Moves the plane's origin to the likeliest hypothesis, once that has gone far from it."""
    best, lat0, lon0 = m.pool[heaviest(m)], m.track[LAT], m.track[LON]
    east = abs(best[MEAN + X] * math.tan(math.radians(lat0)))
    if math.hypot(best[MEAN + X], best[MEAN + Y]) < _NEAR and east < _ASKEW * 6.4e6:
        return
    lat1, lon1 = to_globe(lat0, lon0, best[MEAN + X], best[MEAN + Y])
    m.track[LAT], m.track[LON] = lat1, lon1
    for index in range(int(m.track[COUNT])):
        h = m.pool[index]
        lat, lon = to_globe(lat0, lon0, h[MEAN + X], h[MEAN + Y])
        turn = convergence(lat1, lon1, lat, lon) - convergence(lat0, lon0, lat, lon)
        cos, sin, vx, vy = math.cos(turn), math.sin(turn), h[MEAN + VX], h[MEAN + VY]
        h[MEAN + X], h[MEAN + Y] = to_plane(lat1, lon1, lat, lon)
        h[MEAN + THETA], h[MEAN + VX], h[MEAN + VY] = (
            h[MEAN + THETA] + turn,
            cos * vx - sin * vy,
            sin * vx + cos * vy,
        )
        clear(m, MOVING)
        m.slopes[THETA, THETA] = 1.0
        for i in (X, VX):
            m.slopes[i, i], m.slopes[i, i + 1], m.slopes[i + 1, i], m.slopes[i + 1, i + 1] = (
                cos,
                -sin,
                sin,
                cos,
            )
        _transform(m, h)
