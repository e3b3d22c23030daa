"""Weighs a robot's particles by laser scans.

A scan is often far sharper than the belief, and would leave only a few particles with any weight. Then
each cluster of particles is matched to the scan, and new particles are drawn around the match and weighed
by prior · likelihood / proposal (Grisetti, Stachniss and Burgard 2007). A scan that fits badly also
starts a search of the whole floor, whose finds compete with the clusters on the same terms.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tracker.estimators.particle.config import LaserConfig, Mount
from tracker.estimators.particle.field import THROUGH_COST, Field
from tracker.estimators.particle.matching import gather
from tracker.estimators.particle.model import Cloud
from tracker.estimators.particle.motion import wrapped
from tracker.estimators.particle.noise import branch, normals
from tracker.estimators.particle.trust import note
from tracker.estimators.particle.vector import Doubles, Floats
from tracker.estimators.particle.weights import normalise, resample

FEWEST_BEAMS = 4
PLACES = 12
"""The most clusters followed, and the most finds of a search."""
COLLAPSED = 0.3
"""Particles are drawn anew when a scan leaves less than this share of the effective ones."""
FREEDOM = 6
"""A cluster stands for a Student's t with this many degrees of freedom, as wheels slip now and then."""
TIGHTEST = np.diag([0.01, 0.01, 0.005]) ** 2
WIDER = 1.5
"""The proposal's spread over that of the match."""
POOR, BAD = 0.15, 0.6
"""The shares of beams that must miss for a search to start, and for the filter to be suspect."""
CARRIED = 1e-4
"""The prior chance that the robot is elsewhere, at the first poor scan. It grows tenfold with each."""
EAGER, SELDOM = 10, 8
"""After so many poor scans in a row, only one in so many starts a search."""


class Places(NamedTuple):
    """Where the robot may be, in the grid's frame."""

    poses: Doubles
    """(k, 3), matched to the scan."""
    means: Doubles
    precisions: Doubles
    """(k, 3, 3). With `means`, the prior around each pose."""
    log_peaks: Doubles
    """The log of the prior's density at `means`."""


def place_beams(scan: list[list[float]], mount: Mount, offset: float) -> Doubles:
    """A parsed scan as beams (see `matching`), each `offset` metres longer."""
    angles, ranges = np.add(scan[0], mount.theta), np.add(scan[1], offset)
    beams = np.empty((len(angles), 4))
    beams[:, 0], beams[:, 1] = mount.x + ranges * np.cos(angles), mount.y + ranges * np.sin(angles)
    beams[:, 2:] = mount.x, mount.y
    return beams


def weigh_scan(cloud: Cloud, field: Field, config: LaserConfig, beams: Doubles, most: int, key: int) -> None:
    """Updates the cloud and its memory, which must be the step's own copy, with up to `most` particles."""
    memory = cloud["memory"]
    # Beams share their errors, and so do scans from one spot.
    fresh = min(config.independent_beams / len(beams), 1.0)
    worth = fresh * min(memory["view"] - memory["scanned"], 1.0)
    memory["scanned"] = memory["view"]
    # A belief that has spread wider than the floor, as after a long silence, is no better than none.
    if not memory["placed"] or cloud["particles"][0].var() > field.area:
        _redraw(cloud, field, beams, _search(field, beams, 1.0, key), fresh, most, key)
        memory["placed"] = True
        return
    poses = field.to_grid(cloud["particles"], cloud["origin"])
    scores = field.score(poses, beams)
    weighed = cloud["log_weights"] + np.float32(worth) * scores
    missed = field.judge(poses[:, scores.argmax()][None].astype(float), beams)[0, 0]
    if missed <= POOR and normalise(weighed)[2] >= COLLAPSED * cloud["ess"]:
        cloud["log_weights"], memory["poor"] = weighed, 0
        note(memory, missed / config.outliers)
        return
    places = _follow(field, beams, poses, cloud["log_weights"], scores, fresh)
    misses = field.judge(places.poses, beams)[:, 0]
    missed, followed = misses.min(), len(misses)
    poor = memory["poor"] = memory["poor"] + 1 if missed > POOR else 0
    if poor and (poor <= EAGER or poor % SELDOM == 0):
        found = _search(field, beams, CARRIED * 10 ** min(poor - 1, 3), key)
        if field.judge(found.poses, beams)[:, 0].min() < missed - POOR / 2:
            places, worth = Places(*map(np.concatenate, zip(places, found, strict=True))), fresh
    best = _redraw(cloud, field, beams, places, worth, most, key)
    moved = best >= followed and np.hypot(*(places.poses[:followed] - places.poses[best]).T[:2]).min() > 0.5
    lost = "the scans fit the map badly here" if missed > BAD and poor > 1 else None
    note(memory, missed / config.outliers, "the scans fit another place far better" if moved else lost)
    if not poor:
        _learn_offset(memory, field, beams, places.poses[best], worth / fresh)


def _learn_offset(memory: dict[str, Any], field: Field, beams: Doubles, pose: Doubles, share: float) -> None:
    """Maps differ in how deep inside a cell its wall lies, which is worth up to a cell of error."""
    gradient, information = field.linearise(pose[None], beams)
    change = np.linalg.solve(information[0] + np.eye(4) / field.sd**2, gradient[0])[3]
    memory["offset"] = float(
        np.clip(memory["offset"] + 0.2 * share * change, -field.resolution, field.resolution)
    )


def _search(field: Field, beams: Doubles, chance: float, key: int) -> Places:
    poses = field.search(beams, PLACES, branch(key, 0))
    density = math.log(chance / (field.area * math.tau))
    # Each find stands for about a metre around it, which bounds the draw where the scan does not.
    return Places(poses, poses, np.tile(np.eye(3), (len(poses), 1, 1)), np.full(len(poses), density))


def _follow(
    field: Field, beams: Doubles, poses: Floats, log_weights: Floats, scores: Floats, worth: float
) -> Places:
    """The clusters of the particles, each matched to the scan."""
    leaders, groups = gather(poses, log_weights + np.float32(worth) * scores, 1.0, 0.8, PLACES)
    starts = poses[:, leaders].T.astype(float)
    offsets = poses.T - starts[groups]
    offsets[:, 2] = wrapped(offsets[:, 2])
    shares = (groups == np.arange(len(leaders))[:, None]) * (np.exp(log_weights, dtype=float) + 1e-30)
    masses = shares.sum(axis=1)
    shares /= masses[:, None]
    centres = shares @ offsets
    offsets -= centres[groups]
    covariances = (shares[:, None] * offsets.T) @ offsets + TIGHTEST
    means, precisions = starts + centres, np.linalg.inv(covariances)
    # The best particle may lie on a lesser peak, so a blurred match from the mean competes with it.
    both = np.tile(means, (2, 1)), np.tile(precisions, (2, 1, 1)) / worth / 2
    tried = field.match(np.vstack([starts, means]), beams, both, (0.25, 0.12))
    tried[: len(starts)] = starts
    tried = field.match(tried, beams, both, (0, 0, 0, 0)).reshape(2, -1, 3)
    # The peak of a t density in three dimensions whose covariance is given.
    peak = math.lgamma((FREEDOM + 3) / 2) - math.lgamma(FREEDOM / 2) - 1.5 * math.log((FREEDOM - 2) * math.pi)
    places = Places(starts, means, precisions, np.log(masses) + peak + np.linalg.slogdet(precisions)[1] / 2)
    each = np.arange(len(starts))
    first, second = (_log_prior(places, each, at) + worth * field.score(at.T, beams) for at in tried)
    return places._replace(poses=np.where((first >= second)[:, None], tried[0], tried[1]))


def _log_prior(places: Places, which: np.ndarray, poses: Doubles) -> Doubles:
    offsets = poses - places.means[which]
    squares = np.einsum("ni,nij,nj->n", offsets, places.precisions[which], offsets)
    return np.asarray(places.log_peaks[which] - (FREEDOM + 3) / 2 * np.log1p(squares / (FREEDOM - 2)))


def _redraw(
    cloud: Cloud, field: Field, beams: Doubles, places: Places, worth: float, most: int, key: int
) -> int:
    """Replaces the particles by weighted draws around the places, and returns the likeliest place."""
    information = worth * field.linearise(places.poses, beams)[1][:, :3, :3] / 2 + places.precisions
    roots = WIDER * np.linalg.cholesky(np.linalg.inv(information))
    through = worth * len(beams) * THROUGH_COST * field.judge(places.poses, beams)[:, 1]
    # What each place adds to the log weights of its draws. Only the differences in `through` matter.
    extra = np.linalg.slogdet(roots)[1] + 1.5 * math.log(math.tau) - (through - through.min())
    each = np.arange(len(extra))
    rough = _log_prior(places, each, places.poses) + worth * field.score(places.poses.T, beams) + extra
    shares = np.exp((rough - rough.max()) / 3)
    count = most if np.sort(shares)[:-1].sum() > 0.2 else min(len(cloud["log_weights"]), most)
    which = np.searchsorted(np.cumsum(shares / shares.sum()), (np.arange(count) + 0.5) / count)
    noise = normals(branch(key, 1), 3 * count).reshape(count, 3).astype(float)
    poses = places.poses[which] + np.einsum("nij,nj->ni", roots[which], noise)
    log_weights = _log_prior(places, which, poses) + worth * field.score(poses.T, beams)
    log_weights += extra[which] + (noise**2).sum(axis=1) / 2 - np.log(np.bincount(which)[which])
    gains = resample(cloud["particles"][3:], cloud["log_weights"], count, branch(key, 2))[0]
    cloud["particles"] = np.vstack([field.to_world(poses.T, cloud["origin"]), gains])
    cloud["log_weights"] = log_weights.astype(np.float32)
    return int(rough.argmax())
