"""Weighs a robot's belief, a mixture of Gaussians over its pose, by laser scans.

A scan answers two questions at different rates. Where the robot is within a place is settled by Bayes's
rule, scan by scan. Which place it is in is settled slowly: an open door or a crowd spoils every scan taken
near it, so places are compared once a *view*, which is a metre or a radian of travel, and with heavy tails.

Beside the entries of `rivals`, the memory holds `conditions`, which is what has been learned of the site,
and `pose`, the likeliest one after the last scan, in the grid's frame.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.estimators.localisation.laser import rivals
from tracker.estimators.localisation.laser.conditions import TAILS, Conditions
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.integration import blunt, invert, squared_distance
from tracker.estimators.localisation.laser.likelihood_field import COARSE, LikelihoodField
from tracker.estimators.localisation.laser.peaks import CELL, Matcher, Peaks, separate
from tracker.estimators.localisation.laser.scan_matching import by_footprint, lay_beams
from tracker.estimators.particle.noise import branch
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats, Ints

Scans = Sequence[tuple[tuple[float, float, float], list[list[float]]]]
"""Each scanner's mount (x, y, theta), and its angles and ranges."""

FEWEST_BEAMS = 4
MAX_POSES = 64
EXPLORED = 4
"""The most Gaussians around which other peaks are looked for."""
SLIP_CHANCE, SLIP = 0.02, np.diag([0.2, 0.2, 0.3]) ** 2
"""The chance in each view that wheels slip, and the covariance that this adds."""
JOLT = 6.0
"""The standard deviations beyond which a slip may as well have been a kidnapping to a place that is alike."""
SHARPEST = 0.2
"""The least standard deviation of a position, as a share of a beam's: repeats do not undo a map's error."""


class Poses(NamedTuple):
    """A mixture of Gaussians over x, y and theta, in the world's frame."""

    log_weights: Floats
    means: Floats
    covariances: Floats


class Matched(NamedTuple):
    """What scans have made of a belief."""

    poses: Poses
    """The posterior, the heaviest first. Its weights sum to the scan's likelihood."""
    parents: Ints
    """The prior component that each came from, or -1 for a place found by a search."""
    surprise: float
    """The beams that miss, over the number expected."""
    lost: str | None
    """Why the robot is probably lost, if it is."""


def _prepare(
    memory: dict[str, Any], field: LikelihoodField, config: LaserConfig, scans: Scans
) -> tuple[Conditions, Matcher, Floats]:
    """What is known of the site, a matcher of the scans, and all their beams."""
    known = memory.get("conditions")
    conditions = Conditions(*known) if known else Conditions.guess(field, config)
    laid = [lay_beams(np.array(scan, float), np.array(at, float), conditions.offset) for at, scan in scans]
    beams = np.concatenate(laid)
    worth = float(min(config.independent_beams, len(beams)))
    return conditions, Matcher(field, conditions.beam_model(field), by_footprint(beams), worth), beams


def weigh_scan(
    prior: Poses | None,
    memory: dict[str, Any],
    field: LikelihoodField,
    config: LaserConfig,
    scans: Scans,
    share: float,
    draws: tuple[int, int],
    key: int,
) -> Matched | None:
    """The belief after simultaneous scans, or None if they say nothing. It updates `memory`.

    `prior` is None if the pose is unknown. `share`, from 0 to 1, is how fresh the scans are after the last.
    `draws` are the fewest and most poses tried around a Gaussian that is too wide to climb from its mean.
    """
    if sum(len(scan[0]) for _, scan in scans) < FEWEST_BEAMS:
        return None
    conditions, fresh, beams = _prepare(memory, field, config, scans)
    if prior is not None:
        prior = Poses(prior.log_weights, *field.enter(prior.means, prior.covariances))
    travel, lost = 1.0, None
    if prior is None:
        peaks = _locate(memory, fresh, conditions, key)
    elif not _vague(prior) or (found := _relocate(prior, memory, fresh, conditions, key)) is None:
        travel = _travel(memory, prior)
        waited = rivals.wait(memory, travel, share)
        peaks = _follow(prior, fresh, conditions, max(share, 1e-4), travel, waited, draws, key)
        tracked = prior.means[prior.log_weights.argmax()]
        if _jolted(prior, peaks):
            rivals.contest(memory)
        peaks = rivals.challenge(peaks, tracked, memory, fresh, conditions, travel + waited, key)
        lost = rivals.doubt(peaks, memory, conditions)
    else:
        peaks = found
    if len(peaks.poses) > 1:
        order = np.argsort(-peaks.log_weights, kind="stable")[:MAX_POSES]
        peaks = peaks.take(order[peaks.log_weights[order] > peaks.log_weights[order[0]] + rivals.HOPELESS])
    conditions = conditions.learn(field, config, fresh.beams, peaks, max(travel, share / 10))
    memory.update(conditions=list(conditions), pose=peaks.poses[0].tolist())
    if not lost and conditions.inexplicable(config, peaks):
        lost = "the scans keep fitting badly; check the map and the scanner's mount"
    blunt(peaks.covariances, fresh.beams, SHARPEST * fresh.model.sd)
    posterior = Poses(peaks.log_weights, *field.leave(peaks.poses, peaks.covariances))
    surprise = field.cast_rays(peaks.poses[:1], beams, fresh.model).item(0) / config.outliers
    return Matched(posterior, peaks.parents, surprise, lost)


def match_track(
    pose: Floats,
    covariance: Floats,
    memory: dict[str, Any],
    field: LikelihoodField,
    config: LaserConfig,
    scans: Scans,
) -> tuple[Floats, Floats]:
    """What the scans alone say near a pose: a pose (3,), and its information (3, 3), which may be singular.

    The heading is within half a turn of the one given.
    """
    if sum(len(scan[0]) for _, scan in scans) < FEWEST_BEAMS:
        return pose.copy(), np.zeros((3, 3))
    matcher = _prepare(memory, field, config, scans)[1]
    # The peak is found under the given covariance, and measured under a loose one that is then divided out.
    start = matcher.follow(*field.enter(pose[None], covariance[None] + CELL / 16)).poses
    peak = matcher.follow(start, CELL[None], start)
    (matched,), (spread,) = field.leave(peak.poses, peak.covariances)
    matched[2] = pose[2] + math.remainder(matched[2] - pose[2], math.tau)
    values, axes = np.linalg.eigh(invert(spread)[0] - invert(CELL)[0])
    return matched, axes * values.clip(0) @ axes.T


def _vague(prior: Poses) -> bool:
    """Whether the belief is mostly too wide, in both directions, for draws from it to find the robot."""
    spread = prior.covariances
    wide = spread[:, 0, 0] * spread[:, 1, 1] - spread[:, 0, 1] ** 2 > 1
    return bool(wide.any() and np.exp(prior.log_weights[wide]).sum() > 0.5)


def _weigh_finds(peaks: Peaks, log_densities: Floats | float, worth: float, conditions: Conditions) -> Peaks:
    """The finds of a search after one view, given the density of the prior at each."""
    best = worth * peaks.scores.max() + np.linalg.slogdet(math.tau * CELL)[1] / 2
    return peaks._replace(log_weights=log_densities + best - conditions.losses(peaks.scores, peaks.missed))


def _locate(memory: dict[str, Any], fresh: Matcher, conditions: Conditions, key: int) -> Peaks:
    rivals.begin(memory)
    peaks = fresh.search(MAX_POSES, branch(key, 0))
    return _weigh_finds(peaks, -math.log(fresh.field.area * math.tau), fresh.worth, conditions)


def _relocate(
    prior: Poses, memory: dict[str, Any], fresh: Matcher, conditions: Conditions, key: int
) -> Peaks | None:
    """Searches wherever a vague belief reaches. None if that is off the map."""
    centre = np.exp(prior.log_weights) @ prior.means[:, :2]
    reach = 3 * np.sqrt(prior.covariances[:, 0, 0] + prior.covariances[:, 1, 1])
    radius = float((np.hypot(*(prior.means[:, :2] - centre).T) + reach).max())
    peaks = fresh.search(MAX_POSES, branch(key, 0), (centre, radius))
    if not len(peaks.poses):
        return None
    if radius**2 > fresh.field.area:
        rivals.begin(memory)
    offsets, spreads = peaks.poses[:, None] - prior.means, prior.covariances + CELL
    offsets[..., 2] = wrapped(offsets[..., 2])
    squares = np.einsum("nka,kab,nkb->nk", offsets, np.linalg.inv(spreads), offsets)
    each = prior.log_weights - (squares + np.linalg.slogdet(math.tau * spreads)[1]) / 2
    peaks = peaks._replace(parents=each.argmax(axis=1))
    return _weigh_finds(peaks, np.logaddexp.reduce(each, axis=1), fresh.worth, conditions)


def _jolted(prior: Poses, peaks: Peaks) -> bool:
    """Whether the scan has put the likeliest pose far outside the Gaussian that it came from."""
    best = peaks.log_weights.argmax()
    k = peaks.parents[best]
    return bool(
        squared_distance(peaks.poses[best], prior.means[k], invert(prior.covariances[k])[0]) > JOLT**2
    )


def _travel(memory: dict[str, Any], prior: Poses) -> float:
    """The share of a view that the likeliest pose has moved since the last scan."""
    if "pose" not in memory:
        return 1.0
    x, y, theta = memory["pose"]
    moves = (
        math.hypot(a - x, b - y) + abs(math.remainder(c - theta, math.tau))
        for a, b, c in prior.means.tolist()
    )
    return min(1.0, *moves)


def _follow(
    prior: Poses,
    fresh: Matcher,
    conditions: Conditions,
    share: float,
    travel: float,
    waited: float,
    draws: tuple[int, int],
    key: int,
) -> Peaks:
    """Each Gaussian after the scan, as several if it covers several peaks or the robot may have slipped."""
    view = travel + waited
    matcher = fresh._replace(worth=fresh.worth * share, novelty=view / (conditions.flaws() * share))
    peaks = matcher.follow(prior.means, prior.covariances)
    peaks = peaks._replace(parents=np.arange(len(peaks.poses)))
    scores, missed, families = peaks.scores.copy(), peaks.missed.copy(), {}
    for k in np.argsort(-prior.log_weights, kind="stable")[:EXPLORED].tolist():
        mean, spread = prior.means[k], prior.covariances[k]
        # About how far the end of a beam three metres long may be from where the mean puts it.
        reach = math.sqrt(spread[0, 0] + spread[1, 1] + 9 * spread[2, 2])
        poor = view > 0 and conditions.exceeds(peaks.missed[k], rivals.POOR / 2)
        if reach > 2 * COARSE or poor:
            count, family = draws[reach > 4 * COARSE], peaks.take(np.array([k]))
            family = family.join(matcher.explore(mean, spread, count, branch(key, 2 * k + 1)))
            slipped = fresh.explore(mean, spread + SLIP, count, branch(key, 2 * k + 2)) if poor else None
            families[k] = family = _share_out(family, slipped, matcher.worth, fresh.worth, view)
            weights, family.parents[:] = np.exp(family.log_weights), k
            scores[k], missed[k] = weights @ family.scores, weights @ family.missed
    log_weights = prior.log_weights + matcher.worth * scores
    if len(scores) > 1:
        losses = conditions.losses(scores, missed)
        # Looking longer at one scene confirms only a gross difference, and not one that an obstacle explains.
        gross, tracked = losses > TAILS * math.log(2), prior.log_weights.argmax()
        gross[tracked] &= peaks.through[tracked] > rivals.POOR
        places = prior.log_weights - losses * (travel + waited * gross)
        log_weights = places + np.logaddexp.reduce(log_weights) - np.logaddexp.reduce(places)
    if families:
        peaks = peaks.take(np.array([k for k in range(len(scores)) if k not in families], int))
        peaks = peaks.join(*families.values())
    return peaks._replace(log_weights=peaks.log_weights + log_weights[peaks.parents])


def _share_out(family: Peaks, slipped: Peaks | None, worth: float, full_worth: float, view: float) -> Peaks:
    """The separate peaks that came of one Gaussian, with weights that sum to 1."""
    best = family.scores.max()
    odds = worth * (family.scores - best)
    if slipped is not None:
        # A slip must outweigh its rarity by the evidence of a view, and not by that of every scan in it.
        odds = np.r_[odds, math.log(SLIP_CHANCE * view) + view * full_worth * (slipped.scores - best)]
        family = family.join(slipped)
    kept = separate(family.poses, family.covariances, np.argsort(-odds, kind="stable"))
    return family.take(kept)._replace(log_weights=odds[kept] - np.logaddexp.reduce(odds[kept]))
