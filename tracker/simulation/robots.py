"""Robots that drive between random goals among landmarks, which they see with a camera.

The truth breaks a filter's usual assumptions on purpose: motors lag behind their commands, each
robot's wheels have their own scale error, and the camera misses landmarks and confuses them.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from random import Random
from typing import Any

from pydantic import Field

from tracker.base.documents import Duration, File, Probability, Section
from tracker.estimators.localisation.landmarks import read_landmarks
from tracker.estimators.localisation.motion import follow
from tracker.estimators.localisation.sampling import ARRIVED, Placement, after_arc, seen_from, steer
from tracker.models.continuous import wrapped
from tracker.simulation.link import LinkConfig, Period, Report


class Drive(Section):
    """How a robot's true motion departs from its commands."""

    speed: float = Field(default=0.5, gt=0)
    """The largest command of speed, in metres a second."""
    turn_rate: float = Field(default=1.0, gt=0)
    """The largest command of turning, in radians a second."""
    lag: Duration = 0.1
    """The motors' time constant."""
    scale_error: float = Field(default=0.03, ge=0)
    """The standard deviation, between robots, of actual over commanded velocity."""
    slip: float = Field(default=0.1, ge=0)
    """The relative noise on both velocities in each tick."""


class Camera(Section):
    """A sensor of each visible landmark's range and bearing."""

    every: Period = 0.4
    """How often it looks, rounded to whole ticks."""
    reach: float = Field(default=6.0, gt=0)
    """How far it sees, in metres."""
    field_of_view: float = Field(default=math.pi, gt=0)
    """How wide it sees, in radians centred on the heading."""
    range_sd: float = Field(default=0.05, ge=0)
    """The standard deviation of a range's error, in metres."""
    range_sd_per_metre: float = Field(default=0.01, ge=0)
    """What each metre of range adds to that."""
    bearing_sd: float = Field(default=0.02, ge=0)
    """The standard deviation of a bearing's error, in radians."""
    missed: Probability = 0.1
    """The share of sightings that are lost."""
    misread: Probability = 0.01
    """The share of sightings that are given the id of a random landmark."""


class RobotLabels(Section):
    """When a robot's true pose is sent."""

    every: Period = 1.0
    """How often the truth is told, rounded to whole ticks."""
    delay: Duration = 2.0
    """How late it is told."""


class RobotsConfig(Section):
    """Robots that drive between random goals among landmarks."""

    model: str
    """The model that the messages are sent to."""
    entities: int = Field(default=3, ge=1)
    """How many robots there are, up to 100,000."""
    prefix: str = "robot-"
    """The start of their names."""
    tick: Period = 0.2
    """The time step of the truth."""
    landmarks: File
    """A table of `id`, `x` and `y`. Robots drive between random goals in the rectangle that holds them."""
    drive: Drive = Drive()
    """The motors and wheels."""
    camera: Camera = Camera()
    """The sensor that sights landmarks."""
    labels: RobotLabels = RobotLabels()
    """When the true pose is told."""
    link: LinkConfig = LinkConfig()
    """How the network delays, loses and repeats readings."""

    @cached_property
    def places(self) -> list[tuple[str, float, float]]:
        """Each landmark's id, x and y."""
        return [(name, x, y) for name, (x, y) in read_landmarks(self.landmarks).items()]

    def models(self) -> set[str]:
        return {self.model}

    def reports(self, random: Random, number: int) -> Iterator[Report]:
        """One robot's endless commands, sightings and true poses, in order of measurement."""
        drive = self.drive
        pose, goal = (self._spot(random), random.uniform(-math.pi, math.pi)), self._spot(random)
        wheels, steering = (random.gauss(1, drive.scale_error) for _ in range(2))
        speed = turning = 0.0
        camera_stride = max(1, round(self.camera.every / self.tick))
        label_stride = max(1, round(self.labels.every / self.tick))
        first = random.uniform(0, min(self.tick, 0.5))
        for tick in count():
            time = first + tick * self.tick
            if abs(goal - pose[0]) < ARRIVED:
                goal = self._spot(random)
            v, omega = steer(pose, goal, drive.speed, drive.turn_rate, self.tick)
            values: dict[str, Any] = {"v": v, "omega": omega}
            if tick % camera_stride == 0 and (seen := list(self._sightings(pose, random))):
                values["landmarks"] = seen
            yield Report(time, "sensors", self.model, values)
            if tick % label_stride == 0:
                truth = {"x": round(pose[0].real, 4), "y": round(pose[0].imag, 4), "theta": round(pose[1], 4)}
                yield Report(time, "labels", self.model, truth, self.labels.delay)
            speed, distance = follow(speed, wheels * v, drive.lag, self.tick)
            turning, turn = follow(turning, steering * omega, drive.lag, self.tick)
            pose = after_arc(pose, distance * random.gauss(1, drive.slip), turn * random.gauss(1, drive.slip))

    def _spot(self, random: Random) -> complex:
        """A point in the rectangle that holds the landmarks."""
        _, xs, ys = zip(*self.places, strict=True)
        return complex(random.uniform(min(xs), max(xs)), random.uniform(min(ys), max(ys)))

    def _sightings(self, pose: Placement, random: Random) -> Iterator[dict[str, Any]]:
        camera = self.camera
        for name, x, y in self.places:
            distance, bearing = seen_from(pose, complex(x, y))
            in_view = distance <= camera.reach and abs(bearing) <= camera.field_of_view / 2
            if in_view and random.random() >= camera.missed:
                measured = random.gauss(distance, camera.range_sd + camera.range_sd_per_metre * distance)
                yield {
                    "id": random.choice(self.places)[0] if random.random() < camera.misread else name,
                    "range": round(max(measured, 0.01), 3),
                    "bearing": round(wrapped(random.gauss(bearing, camera.bearing_sd)), 4),
                }
