"""Weighs a robot's particles by laser scans.

A scan is often far sharper than the belief, and would leave only a few particles with any weight. Then
each cluster of particles is matched to the scan, and new particles are drawn around the match and weighed
by prior · likelihood / proposal (Grisetti, Stachniss and Burgard 2007). A scan that fits badly also
starts a search of the whole map, whose finds compete with the clusters on the same terms.
"""

import math
from typing import Any

import numpy as np

from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.particle.config import Mount
from tracker.estimators.localisation.laser.clusters import LOG_PEAK, Clusters, draw, fit_clusters, gather
from tracker.estimators.localisation.kidnap_detection import note_fit
from tracker.estimators.localisation.laser.likelihood_field import THROUGH_COST, LikelihoodField
from tracker.estimators.localisation.laser.scan_matching import lay_beams
from tracker.estimators.particle.model import Cloud
from tracker.estimators.particle.noise import branch, normals
from tracker.estimators.particle.summary import pose_covariance
from tracker.estimators.particle.weights import normalise, resample
from tracker.numerics.types import Floats, Singles

FEWEST_BEAMS = 4
MAX_CLUSTERS = 12
"""The most clusters followed, and the most finds of a search."""
COLLAPSED = 0.3
"""Particles are drawn anew when a scan leaves less than this share of the effective ones."""
TIGHTEST = np.diag([0.01, 0.01, 0.005]) ** 2
WIDER = 1.5
"""The proposal's spread over that of the match."""
POOR, BAD = 0.15, 0.6
"""The shares of beams that must miss for a search to start, and for the filter to be suspect."""
CARRIED = 1e-4
"""The prior chance that the robot is elsewhere, at the first poor scan. It grows tenfold with each."""
EAGER, SELDOM = 10, 8
"""After so many poor scans in a row, only one in so many starts a search."""


def place_beams(scans: list[tuple[Mount, list[list[float]]]], offset: float) -> Floats:
    """Parsed scans as beams (see `scan_matching`), each `offset` metres longer."""
    return np.concatenate(
        [lay_beams(np.array(scan, float), at.x, at.y, at.theta, offset) for at, scan in scans]
    )


def weigh_scan(
    cloud: Cloud, field: LikelihoodField, config: LaserConfig, beams: Floats, most: int, key: int
) -> None:
    """Updates the cloud and its memory, which must be the step's own copy, with up to `most` particles."""
    memory = cloud["memory"]
    # Beams share their errors, and so do scans from one spot.
    fresh = min(config.independent_beams / len(beams), 1.0)
    worth = fresh * min(memory["view"] - memory["scanned"], 1.0)
    memory["scanned"] = memory["view"]
    # A belief that has spread wider than the map, as after a long silence, is no better than none.
    if not memory["placed"] or pose_covariance(cloud["particles"], cloud["log_weights"])[0, 0] > field.area:
        _redraw(cloud, field, beams, _search(field, beams, 1.0, key), fresh, most, key)
        memory["placed"] = True
        return
    poses = field.to_grid(cloud["particles"], cloud["origin"])
    scores = field.score(poses, beams)
    weighed = cloud["log_weights"] + np.float32(worth) * scores
    missed = field.cast_rays(poses[:, scores.argmax()][None].astype(float), beams)[0, 0]
    if missed <= POOR and normalise(weighed)[2] >= COLLAPSED * cloud["ess"]:
        cloud["log_weights"], memory["poor"] = weighed, 0
        note_fit(memory, missed / config.outliers)
        return
    clusters = _follow(field, beams, poses, cloud["log_weights"], scores, fresh)
    misses = field.cast_rays(clusters.poses, beams)[:, 0]
    missed, followed = misses.min(), len(misses)
    poor = memory["poor"] = memory["poor"] + 1 if missed > POOR else 0
    if poor and (poor <= EAGER or poor % SELDOM == 0):
        found = _search(field, beams, CARRIED * 10 ** min(poor - 1, 3), key)
        if field.cast_rays(found.poses, beams)[:, 0].min() < missed - POOR / 2:
            clusters, worth = Clusters(*map(np.concatenate, zip(clusters, found, strict=True))), fresh
    best = _redraw(cloud, field, beams, clusters, worth, most, key)
    moved = (
        best >= followed and np.hypot(*(clusters.poses[:followed] - clusters.poses[best]).T[:2]).min() > 0.5
    )
    lost = "the scans fit the map badly here" if missed > BAD and poor > 1 else None
    note_fit(memory, missed / config.outliers, "the scans fit another place far better" if moved else lost)
    if not poor:
        _learn_offset(memory, field, beams, clusters.poses[best], worth / fresh)


def _learn_offset(
    memory: dict[str, Any], field: LikelihoodField, beams: Floats, pose: Floats, share: float
) -> None:
    """Maps differ in how deep inside a cell its wall lies, which is worth up to a cell of error."""
    gradient, information = field.linearise(pose[None], beams)
    change = np.linalg.solve(information[0] + np.eye(4) / field.sd**2, gradient[0])[3]
    memory["offset"] = float(
        np.clip(memory["offset"] + 0.2 * share * change, -field.resolution, field.resolution)
    )


def _search(field: LikelihoodField, beams: Floats, chance: float, key: int) -> Clusters:
    poses = field.search(beams, MAX_CLUSTERS, branch(key, 0))
    density = math.log(chance / (field.area * math.tau))
    # Each find stands for about a metre around it, which bounds the draw where the scan does not.
    return Clusters(poses, poses, np.tile(np.eye(3), (len(poses), 1, 1)), np.full(len(poses), density))


def _follow(
    field: LikelihoodField, beams: Floats, poses: Singles, log_weights: Singles, scores: Singles, worth: float
) -> Clusters:
    """The clusters of the particles, each matched to the scan."""
    leaders, groups = gather(poses, log_weights + np.float32(worth) * scores, 1.0, 0.8, MAX_CLUSTERS)
    masses, means, covariances = fit_clusters(poses, log_weights, leaders, groups)
    starts, precisions = poses.T[leaders].astype(float, order="C"), np.linalg.inv(covariances + TIGHTEST)
    # The best particle may lie on a lesser peak, so a blurred match from the mean competes with it.
    both = np.concatenate([means, means]), np.concatenate([precisions, precisions]) / (2 * worth)
    tried = field.match(np.concatenate([starts, means]), beams, both, (0.25, 0.12))
    tried[: len(starts)] = starts
    tried = field.match(tried, beams, both, (0, 0, 0, 0)).reshape(2, -1, 3)
    clusters = Clusters(
        starts, means, precisions, np.log(masses) + LOG_PEAK + np.linalg.slogdet(precisions)[1] / 2
    )
    first, second = (_log_posterior(field, beams, clusters, at, worth) for at in tried)
    return clusters._replace(poses=np.where((first >= second)[:, None], tried[0], tried[1]))


def _log_posterior(
    field: LikelihoodField, beams: Floats, clusters: Clusters, poses: Floats, worth: float
) -> Singles:
    """At one of `poses` (k, 3) for each cluster."""
    columns = np.ascontiguousarray(poses.T, np.float32)
    return clusters.log_prior(columns, np.ones(len(poses), np.int64)) + np.float32(worth) * field.score(
        columns, beams
    )


def _redraw(
    cloud: Cloud, field: LikelihoodField, beams: Floats, clusters: Clusters, worth: float, most: int, key: int
) -> int:
    """Replaces the particles by weighted draws around the clusters, and returns the likeliest one."""
    information = worth * field.linearise(clusters.poses, beams)[1][:, :3, :3] / 2 + clusters.precisions
    roots = WIDER * np.linalg.cholesky(np.linalg.inv(information))
    through = worth * len(beams) * THROUGH_COST * field.cast_rays(clusters.poses, beams)[:, 1]
    # What each cluster adds to the log weights of its draws. Only the differences in `through` matter.
    extra = np.linalg.slogdet(roots)[1] + 1.5 * math.log(math.tau) - (through - through.min())
    rough = _log_posterior(field, beams, clusters, clusters.poses, worth) + extra
    shares = np.exp((rough - rough.max()) / 3)
    count = most if np.sort(shares)[:-1].sum() > 0.2 else min(len(cloud["log_weights"]), most)
    ends = np.rint(np.concatenate([[0.0], shares.cumsum()]) * (count / shares.sum())).astype(np.int64)
    counts, noise = ends[1:] - ends[:-1], normals(branch(key, 1), 3 * count).reshape(3, count)
    poses, log_weights = draw(noise, counts, clusters.poses, roots, extra)
    log_weights += clusters.log_prior(poses, counts) + np.float32(worth) * field.score(poses, beams)
    gains = resample(cloud["particles"][3:], cloud["log_weights"], count, branch(key, 2))[0]
    cloud["particles"] = np.concatenate([field.to_world(poses, cloud["origin"]), gains])
    cloud["log_weights"] = log_weights
    return int(rough.argmax())
