"""A robot's pose on a map of landmarks, from commanded velocities and sightings."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker.errors import Invalid, suggest
from tracker.estimators.particle.config import ParticleInput, RobotConfig
from tracker.estimators.particle.landmarks import read_landmarks
from tracker.estimators.particle.model import Cloud, Model, even_cloud
from tracker.estimators.particle.motion import FARTHEST, drive, follow
from tracker.estimators.particle.noise import branch, normals, uniforms
from tracker.estimators.particle.sightings import (
    CLUTTER,
    MAX_SIGHTINGS,
    Sightings,
    place_around,
    shift_gains,
    weigh_sightings,
)
from tracker.estimators.particle.vector import Doubles
from tracker.estimators.particle.weights import normalise, resample
from tracker.estimators.protocol import Beliefs, Input, Step, Variable
from tracker.values import Number

ROLES = ("v", "omega", "landmarks")
FASTEST = 100.0
"""The default limit on commands, in m/s and rad/s."""
MARGIN = 2.0
"""Metres around the landmarks that the belief covers before the first sighting."""
CANDIDATES = 40_000
"""The fewest poses tried when placing a robot, since several sightings leave few that fit."""
ANCHORS = 8
"""The most sightings used in placing it."""
GAIN_MEMORY = 100.0
"""Changes of view over which a robot's range gain is forgotten."""
FITS = 1e-3
"""Sightings miss when none of them fits this much of the belief."""
PATIENCE = 6
"""Misses in a row after which the robot is placed anew."""
PATIENCE_WITH_ONE = 40
"""The same when all are of one landmark, which may be misread for as long as it is in view."""


class Robot(Model):
    """Its memory holds:

    - `placed`: whether the pose is known at all;
    - `velocity`: the commands as followed so far;
    - `view`: a clock that advances by one whenever sightings have become fresh;
    - `seen`: landmark → `view` at its last sighting, for recent ones;
    - `weighed`: `view` at the last sighting of any;
    - `misses` and `missed`: how many sightings in a row missed, and up to two of their landmarks.
    """

    rows = "x, y, theta and range gain"
    joint = 3

    def __init__(self, config: RobotConfig, inputs: Mapping[str, ParticleInput]) -> None:
        self._motion, self._sensor = config.motion, config.sightings
        self._landmarks = read_landmarks(config.landmarks)
        places = np.array(list(self._landmarks.values()))
        self._centre = np.append((places.min(axis=0) + places.max(axis=0)) / 2, 0.0)
        self._extent = np.append(np.ptp(places, axis=0) + 2 * MARGIN, math.tau)
        self.variables = {"x": Variable(), "y": Variable(), "theta": Variable(circular=True)}
        self.inputs, self._names = _assign_roles(inputs)

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        particles, origin = np.empty((4, count), np.float32), self._centre.copy()
        for row, (name, variable) in enumerate(self.variables.items()):
            if name not in beliefs:
                particles[row] = (uniforms(branch(key, row), count) - 0.5) * self._extent[row]
                continue
            drawn = beliefs[name]["sd"] * normals(branch(key, row), count).astype(float)
            drawn += beliefs[name]["mean"] - origin[row]
            particles[row] = (
                (drawn + math.pi) % math.tau - math.pi
                if variable.circular
                else drawn.clip(-FARTHEST, FARTHEST)
            )
        particles[3] = 1 + self._sensor.range_gain_sd * normals(branch(key, 3), count)
        memory = {"velocity": [0.0, 0.0], "view": 0.0, "weighed": 0.0, "seen": {}, "misses": 0, "missed": []}
        return even_cloud(particles, origin, memory | {"placed": bool(beliefs)})

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        memory, sensor = cloud["memory"], self._sensor
        command = step.during.get(self._names["v"], 0.0), step.during.get(self._names["omega"], 0.0)
        velocity, distance, turn = follow(self._motion, memory["velocity"], command, step.elapsed)
        change = (
            abs(distance) / sensor.fresh_after_metres
            + abs(turn) / sensor.fresh_after_radians
            + step.elapsed / sensor.fresh_after
        )
        cloud["memory"] = memory | {"velocity": velocity, "view": memory["view"] + min(change, GAIN_MEMORY)}
        if memory["placed"]:
            cloud["particles"] = drive(self._motion, cloud["particles"], distance, turn, step.elapsed, key)

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        memory = cloud["memory"].copy()
        ids, table = self._tabulate(step, cloud["origin"], memory)
        if not ids:
            return
        cloud["memory"] = memory
        forgotten = -math.expm1((memory["weighed"] - memory["view"]) / GAIN_MEMORY)
        memory["weighed"] = memory["view"]
        if memory["placed"]:
            cloud["particles"] = shift_gains(
                cloud["particles"], self._sensor.range_gain_sd, forgotten, branch(key, 0)
            )
            cloud["log_weights"], fit = weigh_sightings(
                cloud["particles"], cloud["log_weights"], table, self._sensor.outliers
            )
            if fit >= FITS:
                memory.update(misses=0, missed=[])
                return
            memory.update(misses=memory["misses"] + 1, missed=sorted({*memory["missed"], *ids})[:2])
            if memory["misses"] < (PATIENCE if len(memory["missed"]) > 1 else PATIENCE_WITH_ONE):
                return
        self._place(cloud, table, branch(key, 1))
        memory.update(placed=True, misses=0, missed=[])

    def _tabulate(self, step: Step, origin: Doubles, memory: dict[str, Any]) -> tuple[list[str], Doubles]:
        """The ids and table of the step's usable sightings, which it notes in `memory` as seen."""
        sensor, view, (origin_x, origin_y, _) = self._sensor, memory["view"], origin.tolist()
        seen = memory["seen"] = {name: at for name, at in memory["seen"].items() if view - at < 1}
        ids, rows = [], []
        for _, sightings in step.fresh:
            for name, reported, bearing in sightings:
                slant = math.cos(bearing) if sensor.range_is == "depth" else 1.0
                # Depth says next to nothing about a landmark that is abeam or behind.
                if name not in self._landmarks or slant < 0.1:
                    continue
                x, y = self._landmarks[name]
                distance = max(reported - sensor.range_offset, 0.0) / (sensor.range_gain * slant)
                sd = sensor.range_sd + sensor.range_sd_per_metre * distance
                worth = view - seen[name] if name in seen else 1.0
                rows.append((x - origin_x, y - origin_y, distance, sd, bearing, sensor.bearing_sd, worth))
                ids.append(name)
                seen[name] = view
        if len(seen) > 4 * MAX_SIGHTINGS:
            memory["seen"] = dict(sorted(seen.items(), key=lambda item: item[::-1])[-MAX_SIGHTINGS:])
        return ids, np.array(rows)

    def _place(self, cloud: Cloud, table: Doubles, key: int) -> None:
        """Replaces the cloud with poses drawn from the sightings alone."""
        count, outliers = len(cloud["log_weights"]), self._sensor.outliers
        table = table[np.argsort(table[:, 2], kind="stable")[:ANCHORS]]
        table[:, -1] = 1.0
        tried = max(count, CANDIDATES) // len(table) + 1
        poses, scores = [], []
        for row in range(len(table)):
            # A pose drawn from one sighting has used it, and is weighed by the others.
            poses.append(place_around(table[row], self._sensor.range_gain_sd, tried, branch(key, row)))
            prior = np.full(tried, math.log(CLUTTER / (tried * len(table))), np.float32)
            scores.append(weigh_sightings(poses[-1], prior, np.delete(table, row, axis=0), outliers)[0])
        log_weights, log_likelihood, _ = normalise(np.concatenate(scores))
        cloud["particles"], even = resample(np.hstack(poses), log_weights, count, branch(key, ANCHORS))
        cloud["log_weights"] = even + np.float32(log_likelihood)

    def example(self) -> Step:
        return Step(
            elapsed=1.0, fresh=[(self._names["landmarks"], [[next(iter(self._landmarks)), 1.0, 0.0]])]
        )


def _assign_roles(given: Mapping[str, ParticleInput]) -> tuple[dict[str, Input], dict[str, str]]:
    """The robot's inputs, and the name of the one in each role. A role left out gets its default."""
    names: dict[str, str] = {}
    for name, source in given.items():
        role = source.measures or name
        if role not in ROLES:
            raise Invalid(f"'measures' must name a robot's input; {suggest(role, ROLES)}", "inputs", name)
        if role in names:
            raise Invalid(f"{names[role]!r} already measures {role}", "inputs", name)
        if name in ROLES and name != role:
            raise Invalid(f"an input named {name} cannot measure {role}", "inputs", name)
        names[role] = name
    inputs = {}
    for role in ROLES:
        name = names.setdefault(role, role)
        source, is_control = given.get(name, ParticleInput()), role != "landmarks"
        settings = {field: getattr(source, field) for field in source.model_fields_set}
        for field in sorted(settings.keys() & {"sd", "outliers", *(() if is_control else ("min", "max"))}):
            raise Invalid(
                "this does not apply here; see robot.motion and robot.sightings", "inputs", name, field
            )
        kind = "control" if is_control else "sample"
        if settings.setdefault("kind", kind) != kind:
            raise Invalid(f"{role} must be a {kind}", "inputs", name, "kind")
        low, high = (
            -FASTEST if source.min is None else source.min,
            FASTEST if source.max is None else source.max,
        )
        inputs[name] = Input(ParticleInput(**settings), Number(low, high) if is_control else Sightings())
    return inputs, names
