"""Kernels of motion: along an arc, as commands or odometry say, or else at a velocity that wanders."""

import math
from collections.abc import Sequence

from tracker.estimators.localisation import code, setting
from tracker.estimators.localisation.earth import convergence, to_globe, to_plane
from tracker.estimators.localisation.layout import (
    AGITATION,
    BASE,
    COUNT,
    DRIVEN,
    GAIN,
    GRIP,
    GYRO,
    GYRO_LAG,
    LAT,
    LOG_WEIGHT,
    LON,
    MEAN,
    MOVING,
    OMEGA,
    SPEEDING,
    STEERING,
    SWERVING,
    THETA,
    TRAVELLING,
    TURNING,
    VX,
    VY,
    WHEELS,
    WHEELS_LAG,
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

LEVELS = 3
"""The powers of 3, either way, by which a thing with no odometry may differ from `acceleration`."""
GAIN_MEMORY = 100.0
"""Changes of view over which a camera's range gain is forgotten."""
_LEG, _MAX_LEGS = 0.3, 32
"""The longest leg, in metres plus radians, so that early errors of heading bend the later path."""
_WHEEL_MEMORY = 86_400.0
"""The seconds over which the errors of scale and lag, and a gyro's bias, are forgotten."""
_GRIP, _GRIP_MEMORY = 0.7, 20.0
"""The wheels' scale also changes with the ground: by this share of its sd, over these seconds."""
_STROLL = 0.3
"""The most metres a second that count as travel for the landmarks' biases, where no wheels report it."""
_STANDING = 5.0
"""The seconds in which a standing thing loses its velocity."""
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
    wheels = math.exp(-elapsed / _WHEEL_MEMORY)
    for i in range(size):
        kept[i] = wheels if MOVING <= i < BASE else echoes if BASE <= i < m.own else 1.0
    kept[GRIP] = math.exp(-elapsed / _GRIP_MEMORY)
    kept[GAIN] *= math.exp(-view / GAIN_MEMORY)
    for i in range(size):
        row, own = h[at(m, i, 0) :], kept[i]
        for j in range(size):
            row[j] *= own * kept[j]
        h[MEAN + i], row[i] = h[MEAN + i] * own, row[i] + (1 - own * own)


@jitable
def _grip(h: Floats) -> float:
    return float(_GRIP * 3.0 ** min(h[AGITATION], 0.0))


@jitable
def _scale(m: Workspace, h: Floats) -> float:
    return float(1 + m.settings[setting.SPEED_GAIN_SD] * (h[MEAN + WHEELS] + _grip(h) * h[MEAN + GRIP]))


@jitable
def _bending(step: float, turn: float, variance: float, so_far: float, across: bool) -> float:
    """The variance that a step under a normal heading adds to a position, beyond what is linear in that.

    It is much the same error at every step, so it adds to the standard deviation that there is `so_far`.
    Around a circle it cancels, so that ends at the circle's radius.
    """
    kept = math.exp(-variance)
    sd = step * math.sqrt(
        max((1 - kept * kept) / 2 - variance * kept, 0.0) if across else (1 - kept) ** 2 / 2
    )
    wide = math.sqrt(max(so_far, 0.0))
    return sd * (sd + 2 * wide * (1 - kept) * math.exp(-abs(turn) * wide / step)) if step else 0.0


@routine
def _leg(
    m: Workspace, h: Floats, ahead: float, aside: float, turn: float, elapsed: float, share: float
) -> None:
    """Moves the mean along one of an arc's legs, and fills `slopes` and `noise` for the pose.

    `share` is its share of the arc. A `turn` of NaN is unknown.
    """
    s, length, steered = m.settings, math.hypot(ahead, aside), not math.isnan(turn)
    turn, level = turn if steered else 0.0, 9.0 ** h[AGITATION]
    forward, sideways, heading = arc_variances(s, length, turn, elapsed)
    heading = heading * level + (0.0 if steered else _UNSTEERED**2 * min(elapsed, length))
    lag = s[setting.LAG_SD] * share
    turning = m.slopes[THETA]
    turning[STEERING], turning[GYRO] = (
        s[setting.TURN_GAIN_SD] * turn,
        s[setting.GYRO_BIAS_SD] * elapsed * steered,
    )
    turning[GYRO_LAG], by_wheels, by_lag = (
        lag * m.track[SWERVING],
        s[setting.SPEED_GAIN_SD],
        lag * m.track[SPEEDING],
    )
    for i in (STEERING, GYRO, GYRO_LAG):
        turn += turning[i] * h[MEAN + i]
    cos, sin = math.cos(h[MEAN + THETA] + turn / 2), math.sin(h[MEAN + THETA] + turn / 2)
    # Under a normal heading the mean step is shorter, and its regression on the heading is flatter.
    variance = h[at(m, THETA, THETA)] + heading / 3
    chord = math.exp(-variance / 2) * (2 * math.sin(turn / 2) / turn if turn else 1.0)
    scale, late = _scale(m, h), by_lag * h[MEAN + WHEELS_LAG]
    onward, leftward = chord * (scale * ahead + late), chord * scale * aside
    for i, along, across in ((X, cos, -sin), (Y, sin, cos)):
        row, swing = m.slopes[i], onward * across - leftward * along
        row[i], row[THETA], row[WHEELS_LAG] = 1.0, swing, chord * by_lag * along
        row[WHEELS] = chord * by_wheels * (ahead * along + aside * across)
        row[GRIP] = _grip(h) * row[WHEELS]
        for j in (STEERING, GYRO, GYRO_LAG):
            row[j] = swing * turning[j] / 2
        h[MEAN + i], m.noise[THETA, i] = h[MEAN + i] + onward * along + leftward * across, swing * heading / 2
    h[MEAN + THETA], turning[THETA], m.noise[THETA, THETA] = h[MEAN + THETA] + turn, 1.0, heading
    xx, xy, yy = h[at(m, X, X)], h[at(m, X, Y)], h[at(m, Y, Y)]
    so_far = xx * cos * cos + 2 * xy * cos * sin + yy * sin * sin
    forward = forward * level + _bending(length, turn, variance, so_far, False)
    sideways = sideways * level + _bending(length, turn, variance, xx + yy - so_far, True)
    sideways += (onward**2 + leftward**2) * heading / 3
    m.noise[X, X], m.noise[Y, Y] = (
        forward * cos * cos + sideways * sin * sin,
        forward * sin * sin + sideways * cos * cos,
    )
    m.noise[Y, X] = (forward - sideways) * cos * sin


@routine
def _travel(m: Workspace, h: Floats, op: Floats, ahead: float, aside: float, turn: float) -> None:
    """Along an arc in the robot's frame, whose gains are applied. The velocity is then that of the wheels."""
    length, speed, slide = math.hypot(ahead, aside), m.track[TRAVELLING], op[code.SLIDE]
    legs = int(min((length + (0.0 if math.isnan(turn) else abs(turn))) / _LEG + 1, _MAX_LEGS))
    by_wheels = m.settings[setting.SPEED_GAIN_SD]
    for _ in range(legs):
        clear(m, MOVING)
        _leg(m, h, ahead / legs, aside / legs, turn / legs, op[code.ELAPSED] / legs, 1 / legs)
        shrink, scale = math.exp(-h[at(m, THETA, THETA)] / 2), _scale(m, h)
        cos, sin = shrink * math.cos(h[MEAN + THETA]), shrink * math.sin(h[MEAN + THETA])
        vx, vy = speed * cos - slide * sin, speed * sin + slide * cos
        for i, own, swing in ((VX, vx, -vy), (VY, vy, vx)):
            h[MEAN + i], m.slopes[i, THETA], m.slopes[i, WHEELS] = own * scale, swing * scale, own * by_wheels
            m.slopes[i, GRIP] = _grip(h) * own * by_wheels
            m.noise[i, i] = _SPEED_SD**2 + (speed * (1 - shrink * shrink)) ** 2 / 2
        _transform(m, h)
    _age(m, h, op[code.ELAPSED], op[code.VIEW], length)


@jitable
def _note_rates(track: Floats, speed: float, turning: float) -> None:
    track[SPEEDING] = (speed - track[TRAVELLING]) * track[DRIVEN]
    track[SWERVING] = (turning - track[TURNING]) * track[DRIVEN]
    track[DRIVEN], track[TRAVELLING], track[TURNING] = 1.0, speed, turning


@routine
def drive(m: Workspace, op: Floats) -> None:
    """Follows the commands `AHEAD` and `TURN`, which are velocities."""
    s, track, steered = m.settings, m.track, not math.isnan(op[code.TURN])
    lag, elapsed, steering = s[setting.LAG], op[code.ELAPSED], s[setting.TURN_GAIN]
    track[V], distance = follow(track[V], op[code.AHEAD], lag, elapsed)
    track[OMEGA], turn = follow(track[OMEGA], op[code.TURN] if steered else 0.0, lag, elapsed)
    _note_rates(track, slipped(s, track[V], track[OMEGA]), steering * track[OMEGA])
    distance, turn = slipped(s, distance, turn), steering * turn if steered else math.nan
    for index in range(int(track[COUNT])):
        _travel(m, m.pool[index], op, distance, 0.0, turn)


@routine
def follow_odometry(m: Workspace, op: Floats) -> None:
    """After a reset, the robot has gone the way from the odometry's origin, and an unknown way before it."""
    count, gain, steering = int(m.track[COUNT]), m.settings[setting.SPEED_GAIN], m.settings[setting.TURN_GAIN]
    _note_rates(m.track, gain * op[code.SPEED], steering * op[code.TURN_RATE])
    for index in range(count):
        h, chance, first = m.pool[index], op[code.RESET], code.AHEAD
        if 0 < chance < 1 and has_room(m, 1):
            driven = m.pool[branch(m, h, h[LOG_WEIGHT] + math.log1p(-chance), 1)]
            h[LOG_WEIGHT] += math.log(chance)
            _travel(m, driven, op, gain * op[first], gain * op[first + 1], steering * op[first + 2])
        if chance:
            first, unseen = code.SINCE, op[code.SINCE + 3]
            for i in (X, Y, THETA):
                h[at(m, i, i)] += (0.3 * unseen if i == THETA else unseen) ** 2
        _travel(m, h, op, gain * op[first], gain * op[first + 1], steering * op[first + 2])
    if m.track[COUNT] > count:
        reduce(m)


@jitable
def _velocity_process(t: float, timescale: float) -> tuple[float, float, float, float, float]:
    """What is kept of a velocity, how far it carries, and the covariance that a unit of noise adds."""
    if t <= 1e-3 * timescale:
        return 1.0, t, t**3 / 3, t * t / 2, t
    kept, reach = math.exp(-t / timescale), -timescale * math.expm1(-t / timescale)
    vv = timescale * (1 - kept * kept) / 2
    return kept, reach, timescale**2 * (t - 2 * reach + vv), reach * reach / 2, vv


@routine
def coast(m: Workspace, op: Floats) -> None:
    """White-noise acceleration. A gyro's `TURN`, if it is not NaN, turns the heading and the velocity.

    If `FADING`, and at the lowest level, which is standing, the velocity dies away: an Ornstein-Uhlenbeck
    process.
    """
    s, t, steered = m.settings, op[code.ELAPSED], not math.isnan(op[code.TURN])
    m.track[DRIVEN], m.track[TURNING] = 0.0, s[setting.TURN_GAIN] * op[code.TURN] if steered else 0.0
    by_gyro = s[setting.GYRO_BIAS_SD] * t * steered
    for index in range(int(m.track[COUNT])):
        h = m.pool[index]
        standing = h[AGITATION] == -LEVELS
        timescale = _STANDING if standing else s[setting.COASTING] if op[code.FADING] else math.inf
        kept, reach, xx, xv, vv = _velocity_process(t, timescale)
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
        unsteered = _UNSTEERED**2 * min(max(9.0 ** h[AGITATION], 1 / 3), 9.0) * t
        m.noise[THETA, THETA] = arc_variances(s, 0.0, 2 * half, t)[2] if steered else unsteered
        _transform(m, h)
        # Travel renews the biases, so a hypothesis could explain any reading by racing about.
        _age(m, h, t, op[code.VIEW], min(reach * math.hypot(vx, vy), _STROLL * t))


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
