"""Rows of the `particle` part: a robot that circles and sees three landmarks a step, and fixes alone."""

import math
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import IMMEstimator, KalmanFilter

from benchmarks.speed.measure import Row, race
from tracker.estimators import Step, build_estimator
from tracker.estimators.localisation.config import CAMERA_GAIN_SD, MotionConfig, SightingConfig
from tracker.estimators.localisation.motion import GAIN_MEMORY
from tracker.estimators.localisation.sensors import FREEDOM

PARTICLES, CLUTTER = 2000, 1 / (10 * math.tau)
LANDMARKS = np.array([[-4.0, -4.0], [4.0, -4.0], [0.0, 4.0]])
MOTION, SENSOR = MotionConfig(), SightingConfig()
V, OMEGA, STEPS = 0.2, 0.1, 50
"""Metres and radians in a step, which lasts a second."""


def robot():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "landmarks.csv"
        path.write_text("id,x,y\n" + "".join(f"{i},{x},{y}\n" for i, (x, y) in enumerate(LANDMARKS)))
        estimator = build_estimator({"family": "particle", "robot": {"landmarks": path}})
    return estimator, estimator.start(0, {name: {"mean": 0.0, "sd": 0.05} for name in estimator.variables})


def simulate():
    """(steps, landmarks, 2): ranges and bearings."""
    rng, theta = np.random.default_rng(0), OMEGA * np.arange(1, STEPS + 1)[:, None]
    seen = (LANDMARKS @ [1, 1j] - V / OMEGA * 1j * (1 - np.exp(1j * theta))) * np.exp(-1j * theta)
    return np.stack([abs(seen), np.angle(seen)], axis=2) + rng.normal(0, [0.1, 0.03], (*seen.shape, 2))


def ours(estimator, state, steps):
    total = 0.0
    for step in steps:
        state, log_likelihood = estimator.step(state, step)
        total += log_likelihood
    return total


def systematic(key, particles, log_weights):
    count = len(log_weights)
    ends = jnp.cumsum(jnp.exp(log_weights)) * count + jax.random.uniform(key)
    parents = jnp.cumsum(jnp.zeros(count, jnp.int32).at[ends[:-1].astype(jnp.int32)].add(1, mode="drop"))
    return tuple(row[parents] for row in particles), jnp.full_like(log_weights, -math.log(count))


def resampled(key, particles, log_weights, ess):
    return jax.lax.cond(
        ess < len(log_weights) / 2, systematic, lambda _, *same: same, key, particles, log_weights
    )


def normalised(log_weights):
    top = log_weights.max()
    weights = jnp.exp(log_weights - top)
    total = weights.sum()
    log_likelihood = top + jnp.log(total)
    return log_weights - log_likelihood, log_likelihood, total**2 / (weights @ weights)


@jax.jit
def scanned(key, particles, log_weights, sightings):
    """The same motion and sensor, without the checks for a lost robot."""
    shift, count = MOTION.drift**2, len(log_weights)
    heading = shift + MOTION.veer_noise**2 * V + MOTION.turn_noise**2 * OMEGA
    forgotten = -math.expm1(-(V / 0.1 + OMEGA / 0.2 + 1 / 20) / GAIN_MEMORY)

    def step(carry, given):
        keys, seen = given
        (x, y, theta, gain), log_weights = resampled(keys[0], *carry)
        a, b, c, d = jax.random.normal(keys[1], (4, count))
        swing = (OMEGA + math.sqrt(heading) * c) / 2
        along = V * math.sin(OMEGA / 2) / (OMEGA / 2) + math.sqrt(shift + MOTION.forward_noise**2 * V) * a
        across = math.sqrt(shift + MOTION.sideways_noise**2 * V) * b
        sin, cos = jnp.sin(theta + swing), jnp.cos(theta + swing)
        x, y, theta = x + along * cos - across * sin, y + along * sin + across * cos, theta + 2 * swing
        gain += forgotten * (1 - gain) + CAMERA_GAIN_SD * math.sqrt(forgotten * (2 - forgotten)) * d
        sin, cos = jnp.sin(theta), jnp.cos(theta)
        for (mark_x, mark_y), (measured, bearing) in zip(LANDMARKS.tolist(), seen, strict=True):
            dx, dy, sd = mark_x - x, mark_y - y, SENSOR.range_sd + SENSOR.range_sd_per_metre * measured
            distance = jnp.sqrt(dx * dx + dy * dy)
            ahead, left = (dx * cos + dy * sin) / distance, (dy * cos - dx * sin) / distance
            chord = (ahead - jnp.cos(bearing)) ** 2 + (left - jnp.sin(bearing)) ** 2
            error = ((distance * gain - measured) / sd) ** 2 + chord / SENSOR.bearing_sd**2
            peak = (1 - SENSOR.outliers) / (math.tau * sd * SENSOR.bearing_sd)
            log_weights += jnp.log(
                SENSOR.outliers * CLUTTER + peak / (1 + error / FREEDOM) ** (FREEDOM // 2 + 1)
            )
        log_weights, log_likelihood, ess = normalised(log_weights)
        return ((x, y, theta, gain), log_weights, ess), log_likelihood

    start = tuple(particles), log_weights, jnp.float32(count)
    return jax.lax.scan(step, start, (jax.random.split(key, (STEPS, 2)), sightings))[1].sum()


def in_jax(generator, start, sightings):
    return float(scanned(jax.random.key(0, impl=generator), *start, sightings))


def in_filterpy(fixes, accelerations):
    """One constant-velocity filter, or an interacting multiple model of several."""
    filters = []
    for acceleration in accelerations:
        filters.append(each := KalmanFilter(4, 2))
        each.F, each.H = np.kron(np.eye(2), [[1, 1], [0, 1]]), np.kron(np.eye(2), [1, 0])
        each.Q, each.R, each.P = Q_continuous_white_noise(2, 1, acceleration**2, 2), 9 * each.R, 100 * each.P
    count = len(filters)
    model = IMMEstimator(filters, np.ones(count), 0.9 * np.eye(count) + 0.1 / count) if count > 1 else each
    for fix in fixes:
        model.predict()
        model.update(fix)


def fix_rows():
    fixes = np.random.default_rng(0).normal(np.outer(np.arange(300), [4, 3]), 3)
    estimator = build_estimator({"family": "particle", "robot": {"fixes": {"sd": 3}}})
    steps = [Step(1.0, [("fix", fix)]) for fix in fixes.tolist()]
    banks = {"FilterPy, one filter": [0.3], "FilterPy, an IMM of seven": 0.1 * 3.0 ** np.arange(-3, 4)}
    peers = (partial(in_filterpy, fixes, bank) for bank in banks.values())
    own, *times = race(partial(ours, estimator, estimator.start(), steps), *peers, rounds=3)
    for name, peer in zip(banks, times, strict=True):
        yield Row("Step with fixes alone", own / len(steps), name, peer / len(steps), 2)


def robot_rows():
    sightings, controls = simulate(), {"v": V, "omega": OMEGA}
    steps = [
        Step(
            1.0, [("landmarks", [[str(i), *one] for i, one in enumerate(seen)])], controls, controls, key=key
        )
        for key, seen in enumerate(sightings.tolist())
    ]
    estimator, state = robot()
    particles = np.random.default_rng(1).normal([0, 0, 0, 1], [0.05] * 3 + [0.01], (PARTICLES, 4)).T
    start = jnp.array(particles, jnp.float32), jnp.full(PARTICLES, -math.log(PARTICLES), jnp.float32)
    runs = [partial(ours, estimator, state, steps)]
    runs += [partial(in_jax, name, start, sightings) for name in ("threefry2x32", "rbg")]
    totals = [run() for run in runs]
    assert np.ptp(totals) < 0.05 * abs(totals[0]), totals
    own, *peers = race(*runs, rounds=3)
    yield Row("Robot step", own / STEPS, f"JAX scan, {PARTICLES:,} particles", min(peers) / STEPS, 2)
    yield from fix_rows()
