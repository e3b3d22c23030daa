"""A robot's pose on a map of landmarks, from commanded velocities and sightings."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker.errors import Invalid, suggest
from tracker.estimators.config import Kind
from tracker.estimators.particle.config import COMMANDS, ParticleInput, RobotConfig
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

ROLES = (*COMMANDS, "landmarks")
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
OFF = 5
"""The lead of misses over fitting sightings at which the belief is loosened."""
LOST = 15
"""The lead at which the robot is also sought everywhere else."""
LOST_BY_ONE = 40
"""The same when all are of one landmark, which may be misread for as long as it is in view."""
COLLAPSED = 0.01
"""The belief is also loosened when sightings leave less than this share of its effective particles."""
LOOSENING = 0.15
"""The noise that loosening adds, in metres and radians."""


class Robot(Model):
    """Its memory holds:

    - `placed`: whether the pose is known at all;
    - `velocity`: the commands as followed so far;
    - `view`: a clock that advances by one whenever sightings have become fresh;
    - `seen`: landmark → `view` at its last sighting, for recent ones;
    - `weighed`: `view` at the last sighting of any;
    - `doubt` and `doubted`: the lead of misses over fitting sightings, and two landmarks seen in it.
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
        memory = {"velocity": [0.0, 0.0], "view": 0.0, "weighed": 0.0, "seen": {}, "doubt": 0, "doubted": []}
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
        if not memory["placed"]:
            self._redraw(cloud, table, key, anywhere=1.0)
            memory["placed"] = True
            return
        sensor, before = self._sensor, memory["doubt"]
        cloud["particles"] = shift_gains(cloud["particles"], sensor.range_gain_sd, forgotten, branch(key, -1))
        weighed, misses = weigh_sightings(cloud["particles"], cloud["log_weights"], table, sensor.outliers)
        doubt = memory["doubt"] = max(before + misses - (len(ids) - misses), 0)
        memory["doubted"] = sorted({*memory["doubted"], *ids})[:2] if doubt else []
        several = len(memory["doubted"]) > 1
        if doubt >= (LOST if several else LOST_BY_ONE) or (doubt and self._is_adrift(cloud)):
            # Below the chance of an outlier, so that one stray sighting does not outweigh the belief.
            self._redraw(cloud, table, key, anywhere=sensor.outliers / 4)
            memory.update(doubt=0, doubted=[])
        elif before < OFF <= doubt or normalise(weighed)[2] < COLLAPSED * cloud["ess"]:
            self._redraw(cloud, table, key, anywhere=0.0)
        else:
            cloud["log_weights"] = weighed

    def _is_adrift(self, cloud: Cloud) -> bool:
        """Whether the belief has spread wider than the map."""
        return bool(cloud["particles"][:2].std(axis=1, dtype=float).max() > self._extent[:2].max())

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

    def _redraw(self, cloud: Cloud, table: Doubles, key: int, anywhere: float) -> None:
        """Weighs many poses by the sightings, and resamples the cloud from them.

        They come from the belief, loosened, and with prior weight `anywhere` from the sightings alone.
        """
        count, outliers = len(cloud["log_weights"]), self._sensor.outliers
        table = table[np.argsort(table[:, 2], kind="stable")[:ANCHORS]]
        table[:, -1] = 1.0
        tried = max(count, CANDIDATES) // len(table) + 1
        poses, scores = [], []
        if cloud["memory"]["placed"]:
            near, even = resample(
                cloud["particles"], cloud["log_weights"], CANDIDATES, branch(key, ANCHORS + 1)
            )
            near[:3] += np.float32(LOOSENING) * normals(branch(key, ANCHORS + 2), 3 * CANDIDATES).reshape(
                3, -1
            )
            poses.append(near)
            scores.append(weigh_sightings(near, even, table, outliers)[0])
        for row in range(len(table) if anywhere else 0):
            # A pose drawn from one sighting has used it, and is weighed by the others.
            poses.append(place_around(table[row], self._sensor.range_gain_sd, tried, branch(key, row)))
            prior = np.full(tried, math.log(anywhere * CLUTTER / (tried * len(table))), np.float32)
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
        inputs[name] = _input(name, given.get(name), is_command=role in COMMANDS)
    return inputs, names


def _input(name: str, source: ParticleInput | None, is_command: bool) -> Input:
    kind: Kind = "control" if is_command else "sample"
    source = source or ParticleInput(kind=kind)
    if source.kind != kind:
        raise Invalid(f"this input must be a {kind}", "inputs", name, "kind")
    for field in ("sd", "outliers") if is_command else ("sd", "outliers", "min", "max"):
        if field in source.model_fields_set:
            raise Invalid("set this under robot.motion or robot.sightings", "inputs", name, field)
    if not is_command:
        return Input(source, Sightings())
    low = -FASTEST if source.min is None else source.min
    return Input(source, Number(low, FASTEST if source.max is None else source.max))
