"""A robot drawn from its own models of motion and sensors. With no commands, it drives to random goals."""

import cmath
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tracker.estimators.capabilities import OccupancyGrid, Sample
from tracker.estimators.localisation.config import COMMANDS, FixConfig, RobotConfig, SightingConfig
from tracker.estimators.localisation.earth import to_globe
from tracker.estimators.localisation.motion import arc_variances, follow, slipped
from tracker.estimators.localisation.operations import Planner
from tracker.estimators.localisation.sensors import ANCHOR_BIAS_SD, FREEDOM, NEAREST, STRAY, gain_sd
from tracker.estimators.localisation.setting import as_number, settings_of
from tracker.estimators.localisation.site import Site, read_site
from tracker.estimators.protocol import Input, Step, Value
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats, Mask

Placement = tuple[complex, float]
"""A position as x + iy, and a heading."""

ARRIVED = 0.5
"""Metres from a goal."""
_STEERING = 1.5
"""The turn rate, in rad/s, for each radian off course."""
_SPEED, _TURN_RATE = 0.5, 1.0
_CAMERA = ("range", "bearing")
_IN_VIEW, _REACH, _ROAMING = 4, 12.0, 20.0
"""The most landmarks in one view, a laser's metres, and the most metres to a goal along each axis."""


def seen_from(pose: Placement, point: complex) -> tuple[float, float]:
    """A point's distance and bearing."""
    return cmath.polar((point - pose[0]) * cmath.rect(1, -pose[1]))


def after_arc(pose: Placement, distance: float, turn: float) -> Placement:
    """The pose after so many metres and radians of steady motion."""
    chord = distance * math.sin(turn / 2) / (turn / 2) if turn else distance
    return pose[0] + cmath.rect(chord, pose[1] + turn / 2), wrapped(pose[1] + turn)


def steer(pose: Placement, goal: complex, speed: float, turn_rate: float, held: float) -> tuple[float, float]:
    """Commands towards a goal, within these limits, which do not overshoot if they are `held` for so long."""
    distance, off_course = seen_from(pose, goal)
    v = min(speed, distance / held) * max(0.0, math.cos(off_course))
    omega = max(-turn_rate, min(turn_rate, min(_STEERING, 1 / held) * off_course))
    return round(v, 3), round(omega, 3)


def trace(
    grid: OccupancyGrid, blocked: Mask, start: complex, angles: Floats, reach: float = _REACH
) -> Floats:
    """The metres along each ray to the first `blocked` cell, or infinity. All are in the world's frame."""
    along = np.arange(grid.resolution / 10, reach, grid.resolution / 5)
    ends = start - complex(*grid.origin[:2]) + np.exp(1j * angles)[:, None] * along
    ends *= cmath.rect(1 / grid.resolution, -grid.origin[2])
    rows, columns = np.floor(ends.imag).astype(int), np.floor(ends.real).astype(int)
    hits = blocked[rows.clip(0, blocked.shape[0] - 1), columns.clip(0, blocked.shape[1] - 1)]
    return np.where(hits.any(axis=1), along[hits.argmax(axis=1)], np.inf)


@dataclass
class _Body:
    """What is true of one robot."""

    site: str | None = None
    pose: Placement = (0j, 0.0)
    odometry: Placement = (0j, 0.0)
    velocity: list[float] = field(default_factory=lambda: [0.0, 0.0])
    goal: complex = 0j
    command: tuple[float, float] = (0.0, 0.0)
    """The one that it chose itself."""
    view: float = 1.0
    """How much a new view would count."""
    speed: float = 0.0
    turning: float = 0.0
    errors: tuple[float, ...] = ()
    """Of its wheel scale, turning, gyro and range gain, each in its own standard deviations."""
    biases: dict[str, float] = field(default_factory=dict)
    """Those of the landmarks in view, likewise."""
    origin: tuple[float, float] = (0.0, 0.0)
    """Outdoors, the latitude and longitude of its plane."""


class RobotSampler:
    """`roles` are by input. Its robots always report their commands or their odometry."""

    def __init__(
        self,
        config: RobotConfig,
        sites: Mapping[str, Site],
        inputs: Mapping[str, Input],
        roles: Mapping[str, str],
        planner: Planner,
    ) -> None:
        self._config, self._sites, self._tuned = config, sites, planner.tuned
        self._roles, self._mount = roles, planner.mount
        self._settings = cache(
            lambda motion: settings_of(config.model_copy(update={"motion": motion}), (0, 0, 0))
        )
        self._names = {role: name for name, role in roles.items()}
        limits = [inputs[name].config.expires for name, role in roles.items() if role in COMMANDS]
        self._lasting = min(filter(None, limits), default=math.inf)
        """The seconds for which a command of its own stays in force."""
        self._floor = cache(lambda site: read_site(config.sites()[site]).floor)
        self._walls = cache(self._find_walls)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """A view is sent only once it counts in full, since its errors are independent of earlier ones."""
        names, robot = self._names, _Body(errors=tuple(random.standard_normal(4).tolist()))
        robot.origin = math.degrees(math.asin(random.uniform(-0.9, 0.9))), random.uniform(-180, 180)
        for step, following in pairwise(chain(steps, [Step()])):
            if robot.site is not None:
                self._move(robot, robot.site, step, random)
            site = step.after.get(names.get("map", ""), robot.site or next(iter(self._sites)))
            if site != robot.site:
                robot.site, robot.pose = site, self._anywhere(site, random)
                robot.goal, robot.view = robot.pose[0], 1.0
            readings = self._read(site, robot, step.after, random)
            robot.view *= robot.view < 1
            robot.command = (0.0, 0.0)
            if not (self._given(step.after) or self._given(step.during)):
                if abs(robot.goal - robot.pose[0]) < ARRIVED:
                    robot.goal = self._goal(site, robot.pose[0], random)
                held = min(following.elapsed or 1.0, self._lasting)
                robot.command = steer(robot.pose, robot.goal, _SPEED, _TURN_RATE, held)
                commands = zip(COMMANDS, robot.command, strict=True)
                readings |= {names[role]: value for role, value in commands if role in names}
            if "odom" in names:
                readings[names["odom"]] = _named(robot.odometry)
            truth = _named(robot.pose)
            if "gps" in names:
                heading = (90 - math.degrees(robot.pose[1])) % 360
                truth = _on_earth(robot.origin, truth) | {"speed": abs(robot.speed), "heading": heading}
            yield Sample(truth, readings)

    def _move(self, robot: _Body, site: str, step: Step, random: np.random.Generator) -> None:
        """A wall stops it, and makes it choose another goal."""
        motion, given = self._tuned(self._config.motion, "motion", step.during), self._given(step.during)
        command, held = given or robot.command, step.elapsed if given else min(step.elapsed, self._lasting)
        settings, (wheels, steering, gyro, _) = self._settings(motion), robot.errors
        if "odom" in self._names:
            robot.odometry = after_arc(robot.odometry, command[0] * held, command[1] * held)
            robot.velocity, (distance, turn) = list(command), (command[0] * held, command[1] * held)
            distance *= motion.speed_gain
        else:
            ways = []
            for row, wanted in enumerate(command):
                velocity, gone = follow(robot.velocity[row], wanted, motion.lag, held)
                robot.velocity[row], more = (
                    follow(velocity, 0.0, motion.lag, idle)
                    if (idle := step.elapsed - held)
                    else (velocity, 0.0)
                )
                ways.append(gone + more)
            distance, turn = slipped(settings, *ways), ways[1]
        scale, turn = 1 + motion.speed_gain_sd * wheels, motion.turn_gain * turn
        sds = np.sqrt(arc_variances(settings, abs(distance), turn, step.elapsed))
        along, across, veer = (sds * random.standard_normal(3)).tolist()
        turn += motion.turn_gain_sd * steering * turn + motion.gyro_bias_sd * gyro * step.elapsed
        place, (end, theta) = robot.pose[0], after_arc(robot.pose, scale * distance, turn + veer)
        way = end - place + complex(along, across) * cmath.rect(1, robot.pose[1] + turn / 2)
        robot.speed = scale * motion.speed_gain * robot.velocity[0]
        robot.turning = motion.turn_gain * robot.velocity[1]
        if self._clearance(site, place, np.array([cmath.phase(way)]))[0] > abs(way):
            robot.pose = place + way, theta
        else:
            robot.pose, robot.goal = (place, theta), place
        fresh = self._tuned(self._config.sightings, "sightings", step.during)
        robot.view += abs(distance) / fresh.fresh_after_metres + abs(turn) / fresh.fresh_after_radians
        robot.view += step.elapsed / fresh.fresh_after
        kept = math.exp(-abs(distance) / fresh.bias_metres)
        robot.biases = {
            name: random.normal(kept * own, math.sqrt(1 - kept**2)) for name, own in robot.biases.items()
        }

    def _find_walls(self, site: str) -> Mask:
        """The cells that cannot be entered, which include the map's edge."""
        floor = self._floor(site)
        assert floor
        return np.pad(~floor.free[1:-1, 1:-1], 1, constant_values=True)

    def _given(self, controls: Mapping[str, Value]) -> tuple[float, float] | None:
        v, omega = (controls.get(self._names.get(role, "")) for role in COMMANDS)
        return None if v is None and omega is None else (v or 0.0, omega or 0.0)

    def _anywhere(self, site: str, random: np.random.Generator) -> Placement:
        x, y, theta = self._sites[site].anywhere(random)
        return complex(x, y), theta

    def _clearance(self, site: str, start: complex, angles: Floats) -> Floats:
        """How far the robot can drive in each direction."""
        floor = self._floor(site)
        return trace(floor, self._walls(site), start, angles) if floor else np.full(len(angles), np.inf)

    def _goal(self, site: str, start: complex, random: np.random.Generator) -> complex:
        """On a map, a place in plain sight."""
        if not self._floor(site):
            way = self._anywhere(site, random)[0] - start
            return start + complex(*np.clip([way.real, way.imag], -_ROAMING, _ROAMING))
        angles = random.uniform(-math.pi, math.pi, 8)
        room = self._clearance(site, start, angles).clip(max=_REACH)
        return start + cmath.rect(0.7 * room.max(), angles[room.argmax()])

    def _read(
        self, site: str, robot: _Body, controls: Mapping[str, Value], random: np.random.Generator
    ) -> dict[str, Any]:
        readings: dict[str, Any] = {}
        fixes, fresh = self._tuned(self._config.fixes, "fixes", controls), robot.view >= 1
        sensor = self._tuned(self._config.sightings, "sightings", controls)
        for name, role in self._roles.items():
            delay = {"landmarks": sensor.delay, "fix": fixes.delay, "gps": fixes.delay}.get(role, 0.0)
            pose = after_arc(robot.pose, -delay * robot.speed, -delay * robot.turning)
            x, y, theta = self._mount(name, controls)
            at = pose[0] + complex(x, y) * cmath.rect(1, pose[1]), pose[1] + theta
            if role in ("fix", "gps"):
                fix = _fix(at, fixes, random)
                readings[name] = fix if role == "fix" else _on_earth(robot.origin, fix)
            elif role in ("yaw", "compass"):
                yaw = wrapped(random.normal(at[1] + fixes.heading_offset, fixes.heading_sd))
                readings[name] = yaw if role == "yaw" else (90 - math.degrees(yaw)) % 360
            elif role == "velocity":
                readings[name] = dict(
                    zip(
                        ("vx", "vy"), random.normal([robot.speed, 0], fixes.velocity_sd).tolist(), strict=True
                    )
                )
            elif role == "landmarks":
                if (fresh or "bearing" not in (sensor.reads or _CAMERA)) and (
                    seen := _sightings(at, self._sites[site].landmarks, sensor, robot, random)
                ):
                    readings[name] = seen
            elif role == "scan" and fresh and (floor := self._floor(site)):
                readings[name] = self._scan(floor, at, random)
        return readings

    def _scan(self, floor: OccupancyGrid, at: Placement, random: np.random.Generator) -> dict[str, Any]:
        """Half a turn of beams. An outlier is cut short."""
        laser = self._config.laser
        angles = np.linspace(-math.pi / 2, math.pi / 2, laser.beams)
        ranges = trace(floor, floor.occupied, at[0], at[1] + angles) + random.normal(0, laser.sd, laser.beams)
        ranges *= np.where(random.random(laser.beams) < laser.outliers, random.random(laser.beams), 1.0)
        scan = {
            "angle_min": -math.pi / 2,
            "angle_increment": math.pi / (laser.beams - 1),
            "range_max": _REACH,
        }
        return scan | {"ranges": ranges.clip(0, _REACH).round(3).tolist()}


def _named(pose: Placement) -> dict[str, float]:
    return {"x": pose[0].real, "y": pose[0].imag, "theta": wrapped(pose[1])}


def _on_earth(origin: tuple[float, float], place: Mapping[str, float]) -> dict[str, float]:
    return dict(zip(("lat", "lon"), to_globe(*origin, place["x"], place["y"]), strict=True))


def _fix(at: Placement, config: FixConfig, random: np.random.Generator) -> dict[str, float]:
    x, y, theta = (random.standard_normal(3) * (STRAY if random.random() < config.outliers else 1)).tolist()
    return _named((at[0] + config.sd * complex(x, y), at[1] + config.theta_sd * theta))


def _sightings(
    at: Placement,
    landmarks: Mapping[str, tuple[float, float]],
    sensor: SightingConfig,
    robot: _Body,
    random: np.random.Generator,
) -> list[dict[str, Any]]:
    """The nearest landmarks, or for a bearing the nearest ahead, with errors from Student's t."""
    reads, gain = sensor.reads or _CAMERA, robot.errors[3]
    oriented, seen, biases = "bearing" in reads, [], {}
    every = ((*seen_from(at, complex(*place)), name) for name, place in landmarks.items())
    for distance, bearing, name in sorted(it for it in every if not oriented or math.cos(it[1]) > 0.2)[
        :_IN_VIEW
    ]:
        along, across = (random.standard_normal(2) / math.sqrt(random.chisquare(FREEDOM) / FREEDOM)).tolist()
        bias = biases[name] = robot.biases[name] if name in robot.biases else random.normal()
        distance = distance if oriented else math.hypot(distance, sensor.height)
        loss = (
            10 * (sensor.path_loss + gain * sensor.path_loss_sd) * math.log10(math.hypot(distance, NEAREST))
        )
        rssi = sensor.rssi_at_1m - loss + bias * sensor.rssi_bias_sd + along * sensor.rssi_sd
        distance *= 1 + gain * gain_sd(as_number(sensor.range_gain_sd), oriented)
        distance += along * (sensor.range_sd + sensor.range_sd_per_metre * distance)
        bearing = wrapped(bearing + sensor.bearing_offset + across * sensor.bearing_sd)
        if random.random() < sensor.outliers:
            distance, bearing, rssi = random.uniform([0, -math.pi, -100], [10, math.pi, -40]).tolist()
        slant = math.cos(bearing) if sensor.range_is == "depth" and oriented else 1.0
        bias *= ANCHOR_BIAS_SD * (not oriented) if sensor.range_bias_sd is None else sensor.range_bias_sd
        known = sensor.biases.get(name, 0.0)
        reported = max(sensor.range_gain * slant * distance + sensor.range_offset + known + bias, 0.0)
        parts = {"range": reported, "bearing": bearing, "rssi": min(max(rssi + known, -200.0), 200.0)}
        seen.append({"id": name} | {part: parts[part] for part in reads})
    robot.biases = biases
    return seen
