"""A robot drawn from its own models of motion and sensors. With no commands, it drives to random goals."""

import cmath
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tracker.estimators.capabilities import OccupancyGrid, Sample
from tracker.estimators.particle.config import COMMANDS, FixConfig, Mount, RobotConfig, SightingConfig
from tracker.estimators.localisation.fixes import STRAY
from tracker.estimators.localisation.motion import drive, follow
from tracker.estimators.localisation.sightings import FREEDOM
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


class RobotSampler:
    """`roles` and `mounts` are by input, and `tuned` gives a section with an entity's own settings."""

    def __init__(
        self,
        config: RobotConfig,
        sites: Mapping[str, Site],
        inputs: Mapping[str, Input],
        roles: Mapping[str, str],
        mounts: Mapping[str, Mount],
        tuned: Callable[[Any, str, Mapping[str, Value]], Any],
    ) -> None:
        self._config, self._sites, self._tuned = config, sites, tuned
        self._roles, self._mounts = roles, mounts
        self._names = {role: name for name, role in roles.items()}
        limits = [inputs[name].config.expires for name, role in roles.items() if role in COMMANDS]
        self._lasting = min(filter(None, limits), default=math.inf)
        """The seconds for which a command of its own stays in force."""
        self._floor = cache(lambda site: read_site(config.sites()[site]).floor)
        self._walls = cache(self._find_walls)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """A view is sent only once it counts in full, since its errors are independent of earlier ones."""
        names, robot = self._names, _Body()
        gain = random.normal(1, self._config.sightings.range_gain_sd)
        for step, following in pairwise(chain(steps, [Step()])):
            if robot.site is not None:
                self._move(robot, robot.site, step, random)
            site = step.after.get(names.get("map", ""), robot.site or next(iter(self._sites)))
            if site != robot.site:
                robot.site, robot.pose = site, self._anywhere(site, random)
                robot.goal, robot.view = robot.pose[0], 1.0
            readings = self._read(site, robot.pose, gain, step.after, robot.view >= 1, random)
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
            yield Sample(_named(robot.pose), readings)

    def _move(self, robot: _Body, site: str, step: Step, random: np.random.Generator) -> None:
        """A wall stops it, and makes it choose another goal."""
        motion, given = self._tuned(self._config.motion, "motion", step.during), self._given(step.during)
        command, held = given or robot.command, step.elapsed if given else min(step.elapsed, self._lasting)
        if "odom" in self._names:
            robot.odometry = after_arc(robot.odometry, command[0] * held, command[1] * held)
            distance, turn = motion.speed_gain * command[0] * held, motion.turn_gain * command[1] * held
        else:
            velocity, distance, turn = follow(motion, robot.velocity, command, held)
            robot.velocity, coasted, turned = follow(motion, velocity, (0.0, 0.0), step.elapsed - held)
            distance, turn = distance + coasted, turn + turned
        place, start = robot.pose[0], np.array([[0.0], [0.0], [robot.pose[1]]], np.float32)
        x, y, theta = drive(motion, start, (distance, 0.0, turn), step.elapsed, _key(random))[:, 0].tolist()
        if self._clearance(site, place, np.array([math.atan2(y, x)]))[0] > math.hypot(x, y):
            robot.pose = place + complex(x, y), theta
        else:
            robot.pose, robot.goal = (place, theta), place
        fresh = self._tuned(self._config.sightings, "sightings", step.during)
        robot.view += abs(distance) / fresh.fresh_after_metres + abs(turn) / fresh.fresh_after_radians
        robot.view += step.elapsed / fresh.fresh_after

    def _find_walls(self, site: str) -> Mask:
        """The cells that cannot be entered, which include the map's edge."""
        floor = self._floor(site)
        assert floor
        return np.pad(~floor.free[1:-1, 1:-1], 1, constant_values=True)

    def _given(self, controls: Mapping[str, Value]) -> tuple[float, float] | None:
        v, omega = (controls.get(self._names.get(role, "")) for role in COMMANDS)
        return None if v is None and omega is None else (v or 0.0, omega or 0.0)

    def _anywhere(self, site: str, random: np.random.Generator) -> Placement:
        x, y, theta = (self._sites[site].scatter(1, _key(random))[:, 0] + self._sites[site].centre).tolist()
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
        self,
        site: str,
        pose: Placement,
        gain: float,
        controls: Mapping[str, Value],
        fresh: bool,
        random: np.random.Generator,
    ) -> dict[str, Any]:
        readings: dict[str, Any] = {}
        for name, role in self._roles.items():
            mount = self._tuned(self._mounts[name], f"{name}.mount", controls)
            at = pose[0] + complex(mount.x, mount.y) * cmath.rect(1, pose[1]), pose[1] + mount.theta
            if role == "fix":
                readings[name] = _fix(at, self._tuned(self._config.fixes, "fixes", controls), random)
            elif role == "landmarks" and fresh:
                sensor = self._tuned(self._config.sightings, "sightings", controls)
                if seen := _sightings(at, self._sites[site].landmarks, sensor, gain, random):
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


def _key(random: np.random.Generator) -> int:
    return int(random.integers(2**63))


def _named(pose: Placement) -> dict[str, float]:
    return {"x": pose[0].real, "y": pose[0].imag, "theta": wrapped(pose[1])}


def _fix(at: Placement, config: FixConfig, random: np.random.Generator) -> dict[str, float]:
    x, y, theta = (random.standard_normal(3) * (STRAY if random.random() < config.outliers else 1)).tolist()
    return _named((at[0] + config.sd * complex(x, y), at[1] + config.theta_sd * theta))


def _sightings(
    at: Placement,
    landmarks: Mapping[str, tuple[float, float]],
    sensor: SightingConfig,
    gain: float,
    random: np.random.Generator,
) -> list[dict[str, Any]]:
    """The nearest landmarks ahead, with errors from Student's t."""
    every = ((*seen_from(at, complex(*place)), name) for name, place in landmarks.items())
    seen = []
    for distance, bearing, name in sorted(each for each in every if math.cos(each[1]) > 0.2)[:_IN_VIEW]:
        along, across = (random.standard_normal(2) / math.sqrt(random.chisquare(FREEDOM) / FREEDOM)).tolist()
        distance = gain * distance + along * (sensor.range_sd + sensor.range_sd_per_metre * distance)
        bearing = wrapped(bearing + across * sensor.bearing_sd)
        if random.random() < sensor.outliers:
            distance, bearing = random.uniform(0, 10), random.uniform(-math.pi, math.pi)
        slant = math.cos(bearing) if sensor.range_is == "depth" else 1.0
        reported = max(sensor.range_gain * slant * distance + sensor.range_offset, 0.0)
        seen.append({"id": name, "range": reported, "bearing": bearing})
    return seen
