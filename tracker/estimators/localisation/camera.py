"""Weighs a robot's particles by sightings of landmarks, and finds the robot from them when it is lost."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.estimators.particle.config import Mount, SightingConfig
from tracker.estimators.localisation.kidnap_detection import note_fit
from tracker.estimators.localisation.sightings import (
    CLUTTER,
    MAX_SIGHTINGS,
    place_around,
    shift_gains,
    weigh_sightings,
)
from tracker.estimators.particle.model import Cloud
from tracker.estimators.particle.noise import branch, normals
from tracker.estimators.particle.weights import normalise, resample
from tracker.numerics.types import Floats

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


Landmarks = Mapping[str, tuple[float, float]]
Views = Sequence[tuple[Mount, list[list[Any]]]]
"""Each camera's mount and parsed sightings."""


def weigh_views(
    cloud: Cloud, landmarks: Landmarks, width: float, sensor: SightingConfig, views: Views, key: int
) -> None:
    """Updates the cloud and its memory, which must be the step's own copy. The map is `width` metres wide."""
    memory = cloud["memory"]
    ids, table = _tabulate(landmarks, sensor, views, cloud["origin"], memory)
    if not ids:
        return
    forgotten = -math.expm1((memory["weighed"] - memory["view"]) / GAIN_MEMORY)
    memory["weighed"] = memory["view"]
    if not memory["placed"]:
        _redraw(cloud, sensor, table, key, anywhere=1.0)
        memory["placed"] = True
        return
    before = memory["doubt"]
    cloud["particles"] = shift_gains(cloud["particles"], sensor.range_gain_sd, forgotten, branch(key, -1))
    weighed, misses = weigh_sightings(cloud["particles"], cloud["log_weights"], table, sensor.outliers)
    doubt = memory["doubt"] = max(before + misses - (len(ids) - misses), 0)
    memory["doubted"] = sorted({*memory["doubted"], *ids})[:2] if doubt else []
    lost = doubt >= (LOST if len(memory["doubted"]) > 1 else LOST_BY_ONE)
    note_fit(
        memory, misses / len(ids) / sensor.outliers, "the sightings do not fit the belief" if lost else None
    )
    if lost or (doubt and cloud["particles"][:2].std(axis=1, dtype=float).max() > width):
        # Below the chance of an outlier, so that one stray sighting does not outweigh the belief.
        _redraw(cloud, sensor, table, key, anywhere=sensor.outliers / 4)
        memory.update(doubt=0, doubted=[])
    elif before < OFF <= doubt or normalise(weighed)[2] < COLLAPSED * cloud["ess"]:
        _redraw(cloud, sensor, table, key, anywhere=0.0)
    else:
        cloud["log_weights"] = weighed


def _tabulate(
    landmarks: Landmarks, sensor: SightingConfig, views: Views, origin: Floats, memory: dict[str, Any]
) -> tuple[list[str], Floats]:
    """The ids and table of the usable sightings, which it notes in `memory` as seen."""
    view, (origin_x, origin_y, _) = memory["view"], origin.tolist()
    seen = memory["seen"] = {name: at for name, at in memory["seen"].items() if view - at < 1}
    ids, rows = [], []
    for mount, sightings in views:
        for name, reported, bearing in sightings:
            slant = math.cos(bearing) if sensor.range_is == "depth" else 1.0
            # Depth says next to nothing about a landmark that is abeam or behind.
            if name not in landmarks or slant < 0.1:
                continue
            x, y = landmarks[name]
            distance = max(reported - sensor.range_offset, 0.0) / (sensor.range_gain * slant)
            sd = sensor.range_sd + sensor.range_sd_per_metre * distance
            bearing += mount.theta
            if mount.x or mount.y:
                ahead, left = mount.x + distance * math.cos(bearing), mount.y + distance * math.sin(bearing)
                distance, bearing = math.hypot(ahead, left), math.atan2(left, ahead)
            worth = view - seen[name] if name in seen else 1.0
            rows.append((x - origin_x, y - origin_y, distance, sd, bearing, sensor.bearing_sd, worth))
            ids.append(name)
            seen[name] = view
    if len(seen) > 4 * MAX_SIGHTINGS:
        memory["seen"] = dict(sorted(seen.items(), key=lambda item: item[::-1])[-MAX_SIGHTINGS:])
    return ids, np.array(rows)


def _redraw(cloud: Cloud, sensor: SightingConfig, table: Floats, key: int, anywhere: float) -> None:
    """Weighs many poses by the sightings, and resamples the cloud from them.

    They come from the belief, loosened, and with prior weight `anywhere` from the sightings alone.
    """
    count, outliers = len(cloud["log_weights"]), sensor.outliers
    table = table[np.argsort(table[:, 2], kind="stable")[:ANCHORS]]
    table[:, -1] = 1.0
    tried = max(count, CANDIDATES) // len(table) + 1
    poses, scores = [], []
    if cloud["memory"]["placed"]:
        near, even = resample(cloud["particles"], cloud["log_weights"], CANDIDATES, branch(key, ANCHORS + 1))
        near[:3] += np.float32(LOOSENING) * normals(branch(key, ANCHORS + 2), 3 * CANDIDATES).reshape(3, -1)
        poses.append(near)
        scores.append(weigh_sightings(near, even, table, outliers)[0])
    for row in range(len(table) if anywhere else 0):
        # A pose drawn from one sighting has used it, and is weighed by the others.
        poses.append(place_around(table[row], sensor.range_gain_sd, tried, branch(key, row)))
        prior = np.full(tried, math.log(anywhere * CLUTTER / (tried * len(table))), np.float32)
        scores.append(weigh_sightings(poses[-1], prior, np.delete(table, row, axis=0), outliers)[0])
    log_weights, log_likelihood, _ = normalise(np.concatenate(scores))
    cloud["particles"], even = resample(np.hstack(poses), log_weights, count, branch(key, ANCHORS))
    cloud["log_weights"] = even + np.float32(log_likelihood)
