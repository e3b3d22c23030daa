"""Rows of the `particle` part, for a robot that drives in a circle and sees three landmarks a step."""

import math
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.cores import on_two_cores
from benchmarks.speed.measure import Row, race
from tracker.estimators import Step, build_estimator
from tracker.estimators.particle.config import MotionConfig, SightingConfig
from tracker.estimators.localisation.camera import GAIN_MEMORY
from tracker.estimators.localisation.motion import SKID, SKIDS
from tracker.estimators.localisation.sightings import CLUTTER, FREEDOM
from tracker.estimators.particle.noise import normals

LANDMARKS = np.array([[-4.0, -4.0], [4.0, -4.0], [0.0, 4.0]])
MOTION, SENSOR = MotionConfig(), SightingConfig()
V, OMEGA, STEPS = 0.2, 0.1, 50
"""Metres and radians in a step, which lasts a second."""


def robot(count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "landmarks.csv"
        path.write_text("id,x,y\n" + "".join(f"{i},{x},{y}\n" for i, (x, y) in enumerate(LANDMARKS)))
        estimator = build_estimator({"family": "particle", "particles": count, "robot": {"landmarks": path}})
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
        skids = jax.random.uniform(keys[2], (count,)) < SKIDS * heading / SKID**2
        swing = (OMEGA + jnp.sqrt((1 - SKIDS) * heading + skids * SKID**2) * c) / 2
        along = V * math.sin(OMEGA / 2) / (OMEGA / 2) + math.sqrt(shift + MOTION.forward_noise**2 * V) * a
        across = math.sqrt(shift + MOTION.sideways_noise**2 * V) * b
        sin, cos = jnp.sin(theta + swing), jnp.cos(theta + swing)
        x, y, theta = x + along * cos - across * sin, y + along * sin + across * cos, theta + 2 * swing
        gain += forgotten * (1 - gain) + SENSOR.range_gain_sd * math.sqrt(forgotten * (2 - forgotten)) * d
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
    return jax.lax.scan(step, start, (jax.random.split(key, (STEPS, 3)), sightings))[1].sum()


def in_jax(generator, state, sightings):
    key = jax.random.key(0, impl=generator)
    return float(scanned(key, state["particles"], state["log_weights"], sightings))


def robot_rows():
    sightings, controls = simulate(), {"v": V, "omega": OMEGA}
    steps = [
        Step(
            1.0, [("landmarks", [[str(i), *one] for i, one in enumerate(seen)])], controls, controls, key=key
        )
        for key, seen in enumerate(sightings.tolist())
    ]
    for count in (2000, 20_000):
        estimator, state = robot(count)
        runs = [partial(ours, estimator, state, steps)]
        runs += [partial(in_jax, name, state, sightings) for name in ("threefry2x32", "rbg")]
        assert np.ptp(totals := [run() for run in runs]) < 1.5, totals
        own, *peers, floor = race(*runs, partial(normals, 1, 4 * count), rounds=3)
        yield Row(
            f"Robot step, {count:,}",
            own / STEPS,
            "JAX scan",
            min(peers) / STEPS,
            2,
            "its random numbers",
            floor,
        )
    estimator, state = robot(500_000)
    yield on_two_cores("Robot step, 500,000", partial(estimator.step, state, steps[0]))
