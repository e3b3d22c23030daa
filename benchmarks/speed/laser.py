"""One laser update by 60 beams: move, match and weigh.

A simulated robot drives at 0.3 m/s over the `laser` scenario's map, with ten scans a second. Ours is the
whole `step` on each parsed odometry and scan, in the mean over the drive. NumPy runs plain Monte Carlo
localisation with 2,000 particles, in float32 and on the same map, and must be the less accurate.
"""

import math
from functools import partial

import numpy as np

from benchmarks.laser import POSE, ROOT, cast, simulate
from benchmarks.speed.measure import Row, race
from tracker.estimators import Step, build_estimator
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid
from tracker.estimators.localisation.laser.scan_matching import closeness
from tracker.models.continuous import wrapped

MAP = ROOT / "scenarios" / "laser" / "map.yaml"
COUNT, BEAMS, SCANS, RATE = 2000, 60, 200, 10
CONFIG = LaserConfig(beams=BEAMS)


def drive(grid, estimator):
    """The steps and true poses of a drive."""
    readings, truth = simulate(grid, SCANS // RATE + 1, seed=1, beams=2 * BEAMS)
    odom = np.array([[reading["odom"][name] for name in POSE] for reading in readings])
    odom, truth = (
        np.transpose([np.interp(np.arange(SCANS) / RATE, range(len(at)), np.unwrap(at)) for at in poses.T])
        for poses in (odom, truth)
    )
    rng, angles, steps = np.random.default_rng(0), np.linspace(-np.pi / 2, np.pi / 2, 2 * BEAMS), []
    for key, (said, pose) in enumerate(zip(odom.tolist(), truth, strict=True)):
        ranges = cast(grid, pose - grid.origin, angles, reach=40.0) + rng.normal(0, 0.02, len(angles))
        raw = {"odom": dict(zip(POSE, said, strict=True))}
        raw["scan"] = readings[0]["scan"] | {"ranges": ranges.tolist(), "range_max": 40.0}
        fresh = [(name, estimator.inputs[name].parse(value)) for name, value in raw.items()]
        steps.append(Step(1 / RATE, fresh, ts=key / RATE, key=key))
    return steps, truth


def known(estimator, pose):
    return estimator.start(0, {name: {"mean": at, "sd": 0.02} for name, at in zip(POSE, pose, strict=True)})


def look_up(table, size, poses, ahead, left):
    """The summed likelihood field under each of `poses` (3, n), in the grid's frame."""
    x, y, sin, cos = (part[:, None] for part in (*poses[:2] / size, np.sin(poses[2]), np.cos(poses[2])))
    ahead, left = ahead / size, left / size
    columns = (x + ahead * cos - left * sin).astype(np.int32).clip(0, table.shape[1] - 1)
    rows = (y + ahead * sin + left * cos).astype(np.int32).clip(0, table.shape[0] - 1)
    return table.ravel().take(rows * table.shape[1] + columns).sum(axis=1)


def plain(table, size, start, steps):
    """The mean position after each step, in the grid's frame."""
    rng, last, means = np.random.default_rng(0), steps[0].fresh[0][1], []
    poses = (start[:, None] + rng.normal(0, 0.02, (3, COUNT))).astype(np.float32)
    weights = even = np.full(COUNT, 1 / COUNT, np.float32)
    for step in steps:
        (_, odom), (_, scan) = step.fresh
        if 1 / (weights @ weights) < COUNT / 2:
            chosen = weights.cumsum().searchsorted((np.arange(COUNT) + rng.random()) / COUNT)
            poses, weights = poses.take(chosen, axis=1, mode="clip"), even
        turn = float(wrapped(odom[2] - last[2]))
        moved = complex(odom[0] - last[0], odom[1] - last[1]) * complex(math.cos(last[2]), -math.sin(last[2]))
        noise = rng.standard_normal((3, COUNT), np.float32) * (0.1 * math.sqrt(abs(moved) + abs(turn)))
        forward, aside, last = moved.real + noise[0], moved.imag + 0.3 * noise[1], odom
        sin, cos = np.sin(poses[2]), np.cos(poses[2])
        poses = poses + np.array([forward * cos - aside * sin, forward * sin + aside * cos, turn + noise[2]])
        angles, ranges = np.array(scan, np.float32)
        scores = look_up(table, size, poses, ranges * np.cos(angles), ranges * np.sin(angles))
        weights = weights * np.exp((scores - scores.max()) * (CONFIG.independent_beams / len(ranges)))
        weights /= weights.sum()
        means.append(poses[:2] @ weights)
    return np.array(means)


def follow(estimator, state, steps):
    return [state := estimator.step(state, step)[0] for step in steps]


def rows(data):
    grid = read_occupancy_grid(MAP)
    estimator = build_estimator({"family": "particle", "robot": {"map": str(MAP), "laser": {"beams": BEAMS}}})
    field, (steps, truth) = LikelihoodField(grid, CONFIG), drive(grid, estimator)
    table = np.log(0.05 + 0.95 * closeness(field.distances, field.sd), dtype=np.float32)
    inside = field.enter(truth, np.zeros((len(truth), 3, 3)))[0]
    ours = partial(follow, estimator, known(estimator, truth[0]), steps)
    theirs = partial(plain, table, np.float32(field.resolution), inside[0], steps)
    # Freeing a large block makes the C allocator keep smaller ones, which spares NumPy its page faults.
    np.ones(2_000_000).sum()
    means = [[estimator.summarise(state)["beliefs"][name]["mean"] for name in "xy"] for state in ours()]
    errors = [np.median(np.hypot(*gaps.T)) for gaps in (means - truth[:, :2], theirs() - inside[:, :2])]
    assert errors[0] < errors[1] < 0.1, errors
    own, peer = race(ours, theirs, rounds=9)
    yield Row("Laser update, 60 beams", own / SCANS, "NumPy, 2,000 particles", peer / SCANS, 3)
