"""Weighs a robot's particles by a position fix, such as one from UWB, GNSS or its own localiser."""

import math

import numpy as np

from tracker.estimators.particle.config import FixConfig, Mount
from tracker.estimators.localisation.kidnap_detection import note_fit
from tracker.estimators.localisation.motion import FARTHEST
from tracker.estimators.particle.model import Cloud
from tracker.estimators.particle.noise import branch, normals, uniforms
from tracker.estimators.particle.weights import normalise, resample
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats

GATE = 16.0
"""The squared error, in standard deviations of belief and fix together, beyond which a fix misses."""
LOST = 3
"""Fixes that must miss in a row for the robot to be moved to them."""
STRAY = 30.0
"""How many times wider than a good fix's error an outlier's is, along each axis."""
COLLAPSED = 0.05


def weigh_fix(cloud: Cloud, fix: list[float], config: FixConfig, mount: Mount, key: int) -> None:
    """Updates the cloud and its memory, which must be the step's own copy. `fix` is x, y and maybe theta."""
    memory, size = cloud["memory"], len(fix)
    sd = np.array([config.sd, config.sd, config.theta_sd])[:size, None]
    if not memory["placed"]:
        _place(cloud, fix, sd, mount, key)
        return
    errors = _errors(cloud, fix, mount) / sd
    weights = np.exp(cloud["log_weights"], dtype=float)
    mean, spread = _moments(errors, weights / weights.sum())
    missed = float(mean @ np.linalg.pinv(spread + np.eye(size)) @ mean) > GATE
    memory["strays"] = memory["strays"] + 1 if missed else 0
    lost = memory["strays"] >= LOST
    note_fit(memory, missed / config.outliers, "the position fixes lie elsewhere" if lost else None)
    if lost:
        _place(cloud, fix, sd, mount, key)
        return
    good = math.log1p(-config.outliers) - (errors**2).sum(axis=0) / 2
    added = (
        np.logaddexp(good, math.log(config.outliers / STRAY**size)) - np.log(sd * math.sqrt(math.tau)).sum()
    )
    weighed = (cloud["log_weights"] + added).astype(np.float32)
    _, log_likelihood, ess = normalise(weighed)
    if missed or (ess >= COLLAPSED * cloud["ess"] and spread.trace() < STRAY**2):
        cloud["log_weights"] = weighed
        return
    # Too few particles lie near the fix, so they move to it, as in an ensemble Kalman filter (Evensen 2003).
    count = len(weights)
    cloud["particles"], even = resample(cloud["particles"], cloud["log_weights"], count, branch(key, 0))
    errors, poses = _errors(cloud, fix, mount) / sd, cloud["particles"].astype(float)
    heading = np.angle(np.exp(1j * poses[2]).sum())
    poses[2] = heading + wrapped(poses[2] - heading)
    joint = _moments(np.vstack([poses[:3], errors]), np.full(count, 1 / count))[1]
    gain = joint[:3, 3:] @ np.linalg.pinv(joint[3:, 3:] + np.eye(size))
    poses[:3] -= np.einsum(
        "ij,jn->in", gain, errors + normals(branch(key, 1), size * count).reshape(size, count)
    )
    poses[2] = wrapped(poses[2])
    cloud["particles"] = poses.clip(-FARTHEST, FARTHEST).astype(np.float32)
    cloud["log_weights"] = even + np.float32(log_likelihood)


def _moments(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance, without BLAS, whose threads spin and make sums depend on the core count."""
    mean = np.einsum("in,n->i", rows, weights)
    offsets = rows - mean[:, None]
    return mean, np.einsum("in,jn->ij", offsets * weights, offsets)


def _lever(theta: Floats, mount: Mount) -> Floats:
    """(2, n): from the robot to its sensor, at each heading."""
    sin, cos = np.sin(theta), np.cos(theta)
    return np.array([mount.x * cos - mount.y * sin, mount.x * sin + mount.y * cos])


def _errors(cloud: Cloud, fix: list[float], mount: Mount) -> Floats:
    """(len(fix), n): what each particle expects, less the fix."""
    poses = cloud["particles"][:3].astype(float)
    errors: Floats = poses[: len(fix)] + (cloud["origin"][: len(fix)] - fix)[:, None]
    errors[:2] += _lever(poses[2], mount)
    errors[2:] = wrapped(errors[2:] + mount.theta)
    return errors


def _place(cloud: Cloud, fix: list[float], sd: Floats, mount: Mount, key: int) -> None:
    particles = cloud["particles"].copy()
    count = particles.shape[1]
    noise = sd * normals(branch(key, 0), len(fix) * count).reshape(-1, count)
    theta = math.tau * uniforms(branch(key, 1), count).astype(float)
    if len(fix) > 2:
        theta = fix[2] - mount.theta + noise[2]
    particles[:2], particles[2] = noise[:2] - _lever(theta, mount), wrapped(theta)
    cloud["particles"], cloud["origin"] = particles, np.array([*fix[:2], 0.0])
    cloud["log_weights"] = np.full(count, -math.log(count), np.float32)
    cloud["memory"].update(placed=True, strays=0)
