"""One step of a particle filter: resample if need be, move, weigh, and give the log-likelihood.

The model is a heart rate read every 30 s, and each side gets the same number of particles. `particles` runs
its bootstrap filter on Gaussian readings, where ours must be at least as close to the exact Kalman means. JAX
runs our own filter in float32 as one jitted scan with the faster of its generators; both must match the
Kalman filter on Gaussian readings, and are timed on readings with 2% of artefacts, while ours is called once
a reading from Python.

The robot's rows race a particle filter of its model in JAX, whose log-likelihood must agree, and FilterPy.
The row for two cores checks that the state is the same bits as with `TRACKER_THREADS=1`. `particles` is
release 0.3; 0.4, which needs NumPy 1, takes the same time on this model.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import particles
from particles import kalman, state_space_models

from benchmarks.speed.cores import on_two_cores
from benchmarks.speed.measure import Row, race
from benchmarks.speed.particle_robot import normalised, resampled, robot_rows
from tracker.estimators import Step, build_estimator
from tracker.estimators.particle.gaussians import JUMPS, TRIED_JUMPS
from tracker.estimators.particle.noise import uniforms

MEAN, SD, TIMESCALE, EVERY, NOISE, ARTEFACTS, LOW, HIGH = 80.0, 15.0, 1800.0, 30.0, 3.0, 0.02, 20.0, 300.0
DECAY = math.exp(-EVERY / TIMESCALE)
WANDER = SD**2 * (1 - DECAY**2)
STEPS = 200


def simulate(artefacts):
    rng, level, readings = np.random.default_rng(0), 0.0, []
    for _ in range(STEPS):
        level = DECAY * level + rng.normal(0, WANDER**0.5)
        spoilt = rng.random() < artefacts
        readings.append(rng.uniform(LOW, HIGH) if spoilt else MEAN + level + rng.normal(0, NOISE))
    return readings


def exact(readings):
    mean, variance, means = 0.0, SD**2, []
    for reading in readings:
        mean, variance = DECAY * mean, DECAY**2 * variance + WANDER
        gain = variance / (variance + NOISE**2)
        mean, variance = mean + gain * (reading - MEAN - mean), (1 - gain) * variance
        means.append(MEAN + mean)
    return np.array(means)


def heart(count, artefacts):
    vitals = {"hr": {"mean": MEAN, "sd": SD, "timescale": TIMESCALE}}
    inputs = {"hr": {"sd": NOISE, "outliers": artefacts, "min": LOW, "max": HIGH}}
    return build_estimator({"family": "particle", "particles": count, "vitals": vitals, "inputs": inputs})


def ours(estimator, readings, means=False):
    state, results = estimator.start(), []
    for key, reading in enumerate(readings):
        state, log_likelihood = estimator.step(state, Step(EVERY, [("hr", reading)], ts=EVERY * key, key=key))
        results.append(estimator.summarise(state)["beliefs"]["hr"]["mean"] if means else log_likelihood)
    return np.array(results)


def bootstrap(count, readings, means=False):
    model = kalman.LinearGauss(rho=DECAY, sigmaX=WANDER**0.5, sigmaY=NOISE, sigma0=SD)
    fk = state_space_models.Bootstrap(ssm=model, data=np.subtract(readings, MEAN))
    smc = particles.SMC(fk=fk, N=count, resampling="systematic", ESSrmin=0.5, collect="off")
    return np.array([MEAN + smc.W @ smc.X if means else smc.logLt for _ in smc])


@partial(jax.jit, static_argnames=("count", "means"))
def scanned(key, readings, artefacts, count, means=False):
    """The mixture Kalman filter of `vitals`, without its health checks."""
    even = jnp.full(count, -math.log(count), jnp.float32)

    def step(carry, given):
        keys, z = given
        (m, p), log_weights = resampled(keys[0], *carry)
        m, p = DECAY * m, DECAY**2 * p + WANDER
        s = p + NOISE**2
        good = jnp.log1p(-artefacts) - (jnp.log(math.tau * s) + (z - m) ** 2 / s) / 2
        either = jnp.logaddexp(good, jnp.log(artefacts / (HIGH - LOW)))
        u, v = jax.random.uniform(keys[1], (2, count))
        used, jumped = u < jnp.exp(good - either), v < TRIED_JUMPS
        tried = jnp.where(jumped, math.log(JUMPS / TRIED_JUMPS), math.log((1 - JUMPS) / (1 - TRIED_JUMPS)))
        log_weights += either + jnp.where(used, 0, tried)
        m = jnp.where(used, m + p / s * (z - m), jnp.where(jumped, z, m))
        p = jnp.where(used, p / s * NOISE**2, jnp.where(jumped, NOISE**2, p))
        log_weights, log_likelihood, ess = normalised(log_weights)
        return ((m, p), log_weights, ess), MEAN + jnp.exp(log_weights) @ m if means else log_likelihood

    start = (jnp.zeros(count), jnp.full(count, SD**2, jnp.float32)), even, jnp.float32(count)
    return jax.lax.scan(step, start, (jax.random.split(key, (len(readings), 2)), readings - MEAN))[1]


def in_jax(generator, count, readings, artefacts, means=False):
    key = jax.random.key(0, impl=generator)
    return np.asarray(scanned(key, np.array(readings, np.float32), artefacts, count, means))


def error(means, truth):
    return np.sqrt(np.mean((means - truth) ** 2))


def rows(data):
    clean, spoilt = simulate(0.0), simulate(ARTEFACTS)
    truth = exact(clean)
    np.random.seed(0)
    for count in (1000, 10_000, 100_000):
        plain, robust, few = heart(count, 0.0), heart(count, ARTEFACTS), clean[: 2_000_000 // count]
        errors = [
            error(means, truth[: len(few)])
            for means in (
                ours(plain, few, means=True),
                in_jax("rbg", count, few, 0.0, means=True),
                bootstrap(count, few, means=True),
            )
        ]
        assert max(errors[:2]) < 1e-3 < errors[2] < 0.5, errors
        runs = [partial(ours, robust, spoilt)]
        runs += [partial(in_jax, name, count, spoilt, ARTEFACTS) for name in ("threefry2x32", "rbg")]
        assert np.ptp([run().sum() for run in runs]) < 1
        work = f"Particle step, {count:,}"
        own, peer, floor = race(
            partial(ours, plain, few), partial(bootstrap, count, few), partial(uniforms, 1, count)
        )
        yield Row(work, own / len(few), "particles", peer / len(few), 8, "its random numbers", floor)
        own, *peers = race(*runs, rounds=3)
        yield Row(
            f"{work}, artefacts", own / STEPS, "JAX scan", min(peers) / STEPS, 2, "its random numbers", floor
        )
    large, step = heart(1_000_000, ARTEFACTS), Step(EVERY, [("hr", MEAN)])
    yield on_two_cores("Particle step, 1,000,000", partial(large.step, large.start(), step))
    yield from robot_rows()
