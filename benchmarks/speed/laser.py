"""One laser update of 2,000 particles by 60 beams: resample if need be, move, score and normalise.

A simulated robot drives at 0.3 m/s over the `laser` scenario's map, with ten scans a second. Ours is the
whole `step` on each parsed odometry and scan, with the count fixed; NumPy runs plain Monte Carlo localisation
in float32 on the same field and from the same states, and must be the less accurate over the drive. The scans
that are much sharper than the belief, about a third, have a row of their own, since there ours also matches
the scan and redraws the particles, and NumPy does not.
"""

import math
from functools import partial
from itertools import pairwise

import numba
import numpy as np

from benchmarks.laser import POSE, ROOT, cast, simulate
from benchmarks.speed.cores import on_two_cores
from benchmarks.speed.measure import Row, race
from tracker.estimators import Step, build_estimator
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.motion import arc_between
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid

MAP = ROOT / "scenarios" / "laser" / "map.yaml"
COUNT, BEAMS, SCANS, RATE = 2000, 60, 200, 10
CONFIG = LaserConfig(beams=BEAMS)


def robot(count):
    settings = {"map": str(MAP), "min_particles": count, "laser": {"beams": BEAMS}}
    return build_estimator({"family": "particle", "particles": count, "robot": settings})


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


def look_up(field, poses, ahead, left):
    """The summed likelihood field under each of `poses` (3, n), in the grid's frame."""
    grid, size = field._fine, np.float32(field.resolution)
    x, y, sin, cos = (part[:, None] for part in (*poses[:2] / size, np.sin(poses[2]), np.cos(poses[2])))
    ahead, left = ahead / size, left / size
    columns = (x + ahead * cos - left * sin).astype(np.int32).clip(0, grid.shape[1] - 1)
    rows = (y + ahead * sin + left * cos).astype(np.int32).clip(0, grid.shape[0] - 1)
    return grid.ravel().take(rows * grid.shape[1] + columns).sum(axis=1)


@numba.njit(fastmath=True)
def fetch(cells, places):
    total = np.float32(0)
    for beam in range(BEAMS):
        shifted = cells[beam:]
        for i in range(len(places)):
            total += shifted[places[i]]
    return total


def plain(field, rng, poses, weights, last, step):
    """The next poses, in the grid's frame, and weights. `last` is the odometry of the step before."""
    (_, odom), (_, scan) = step.fresh
    if 1 / (weights @ weights) < COUNT / 2:
        chosen = weights.cumsum().searchsorted((np.arange(COUNT) + rng.random()) / COUNT)
        poses, weights = poses.take(chosen, axis=1, mode="clip"), np.full(COUNT, 1 / COUNT, np.float32)
    forward, aside, turn = arc_between(last or odom, odom)
    noise = rng.standard_normal((3, COUNT), np.float32) * (0.1 * math.sqrt(abs(forward) + abs(turn)))
    forward, aside, turn = forward + noise[0], aside + 0.3 * noise[1], turn + noise[2]
    sin, cos = np.sin(poses[2] + turn / 2), np.cos(poses[2] + turn / 2)
    poses = poses + np.array([forward * cos - aside * sin, forward * sin + aside * cos, turn])
    angles, ranges = np.array(scan, np.float32)
    scores = look_up(field, poses, ranges * np.cos(angles), ranges * np.sin(angles))
    weights = weights * np.exp((scores - scores.max()) * (CONFIG.independent_beams / len(ranges)))
    return poses, weights / weights.sum()


def unpack(field, state):
    """One of our states as `plain` takes it."""
    poses = field.to_grid(state["particles"], state["origin"])
    return poses, np.exp(state["log_weights"]), state["memory"]["odom"]


def follow(estimator, field, steps, truth):
    """Our state before each step and after the last, once both sides have been scored over the drive."""
    states, rng, means = [known(estimator, truth[0])], np.random.default_rng(0), []
    poses, weights, _ = unpack(field, states[0])
    for step in steps:
        poses, weights = plain(field, rng, poses, weights, states[-1]["memory"]["odom"], step)
        states.append(estimator.step(states[-1], step)[0])
        beliefs = estimator.summarise(states[-1])["beliefs"]
        means.append(
            [[beliefs[name]["mean"] for name in "xy"], field.to_world(poses, np.zeros(3))[:2] @ weights]
        )
    own, peer = np.median(np.linalg.norm(means - truth[:, None, :2], axis=2), axis=0)
    assert own < peer < 0.1, (own, peer)
    return states


def each(function, calls):
    for arguments in calls:
        function(*arguments)


def rows(data):
    grid, estimator = read_occupancy_grid(MAP), robot(COUNT)
    field, rng = LikelihoodField(grid, CONFIG), np.random.default_rng(0)
    # Freeing a large block makes the C allocator keep smaller ones, which spares NumPy its page faults.
    np.ones(2_000_000).sum()
    steps, truth = drive(grid, estimator)
    states = follow(estimator, field, steps, truth)

    poses, (angles, ranges) = unpack(field, states[1])[0], np.array(steps[0].fresh[1][1])
    beams = np.column_stack([ranges * np.cos(angles), ranges * np.sin(angles), np.zeros((len(ranges), 2))])
    runs = partial(field.score, poses, beams), partial(look_up, field, poses, *beams.T[:2].astype(np.float32))
    assert len(beams) == BEAMS and np.median(abs(runs[0]() - runs[1]())) < 1e-3
    own, peer, least = race(
        *runs, partial(fetch, field._fine.ravel(), rng.integers(1000, size=COUNT, dtype=np.uint32))
    )
    yield Row("Laser scoring, 2,000 × 60", own, "NumPy", peer, 5, "its look-ups", least)

    for matched, work, target in ((False, "Laser update", 5), (True, "Laser update with scan matching", 1)):
        # Only a match changes these two.
        calls = [
            (before, step)
            for (before, after), step in zip(pairwise(states), steps, strict=True)
            if matched
            == bool(after["memory"]["poor"] or after["memory"]["offset"] != before["memory"]["offset"])
        ]
        same = [(field, rng, *unpack(field, state), step) for state, step in calls]
        own, peer = race(partial(each, estimator.step, calls), partial(each, plain, same), rounds=9)
        yield Row(work, own / len(calls), "NumPy", peer / len(calls), target, "its look-ups", least)

    large = robot(100_000)
    state = large.step(known(large, truth[0]), steps[0])[0]
    yield on_two_cores("Laser update, 100,000", partial(large.step, state, steps[1]))
