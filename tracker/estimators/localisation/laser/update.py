"""Weighs a robot's belief, a mixture of Gaussians over its pose, by laser scans.

A scan answers two questions at different rates. Where the robot is within a place is settled by Bayes's
rule, scan by scan. Which place it is in is settled slowly: an open door or a crowd spoils every scan taken
near it, so places are compared once a *view*, a metre or a radian of travel, and with heavy tails. A place
that a search finds therefore starts with next to no weight, and must fit better for several views.

The memory holds:

- `conditions`: what has been learned of the site;
- `pose`: the likeliest pose after the last scan, in the grid's frame;
- `travelled`: the views since the pose was last unknown;
- `patience`: the views that may yet pass while the robot stands still;
- `poor`: how many scans in a row have fitted worse than usual;
- `searches` and `unsearched`: the searches in hand, and the views since the last.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.estimators.localisation.laser.conditions import Conditions
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.integration import invert
from tracker.estimators.localisation.laser.likelihood_field import COARSE, LikelihoodField
from tracker.estimators.localisation.laser.peaks import CELL, Matcher, Peaks, separate
from tracker.estimators.localisation.laser.scan_matching import lay_beams
from tracker.estimators.particle.noise import branch
from tracker.numerics.types import Floats, Ints

Scans = Sequence[tuple[tuple[float, float, float], list[list[float]]]]
"""Each scanner's mount (x, y, theta), and its angles and ranges."""

FEWEST_BEAMS = 4
MAX_POSES = 64
RIVALS = 8
"""The most places that a search adds to a tracked pose."""
EXPLORED = 4
"""The most Gaussians around which other peaks are looked for."""
SLIP_CHANCE, SLIP = 0.02, np.diag([0.2, 0.2, 0.3]) ** 2
"""The chance in each view that wheels slip, and the covariance that this adds."""
POOR, BAD = 0.15, 0.55
"""The shares of usually fitting beams that must miss for a scan to be poor, and for the robot to be lost."""
TAILS = 5.0
"""A place that fits worse than the best by the usual misfit loses this times log 2 in a view."""
CARRIED = math.log(1e-8)
"""The log weight of a place that is found while the robot is well tracked."""
SETTLING = 2.0
"""After an unknown start, a newly found place has this much less log weight with each view."""
PATIENCE = 3.0
"""The views that one unchanging scene is worth, however long it is looked at."""
SEARCHES, SEARCH_EVERY, AUDIT_EVERY = 8.0, 40, 30.0
"""The most searches in hand, the scans that earn one, and the views after which one is made regardless."""
SHARPEST = 0.2
"""The least standard deviation of a position, as a share of a beam's: repeats do not undo a map's error."""


class Poses(NamedTuple):
    """A mixture of Gaussians over x, y and theta, in the world's frame."""

    log_weights: Floats
    means: Floats
    covariances: Floats


class Matched(NamedTuple):
    poses: Poses
    """The posterior. Its weights sum to the scan's likelihood."""
    parents: Ints
    """The prior component that each came from, or -1 for a place found by a search."""
    surprise: float
    """The beams that miss, over the number expected."""
    lost: str | None
    """Why the robot is probably lost, if it is."""


class _Mixture(NamedTuple):
    log_weights: Floats
    peaks: Peaks
    parents: Ints

    def take(self, chosen: Ints) -> "_Mixture":
        return _Mixture(self.log_weights[chosen], self.peaks.take(chosen), self.parents[chosen])

    def join(self, other: "_Mixture") -> "_Mixture":
        log_weights, parents = (np.concatenate([self[i], other[i]]) for i in (0, 2))
        return _Mixture(log_weights, self.peaks.join(other.peaks), parents)


def _recall(memory: dict[str, Any], field: LikelihoodField, config: LaserConfig) -> Conditions:
    return Conditions(*memory["conditions"]) if "conditions" in memory else Conditions.guess(field, config)


def place_beams(scans: Scans, offset: float) -> Floats:
    return np.concatenate([lay_beams(np.array(scan, float), *map(float, at), offset) for at, scan in scans])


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
    conditions = _recall(memory, field, config)
    beams = place_beams(scans, conditions.offset)
    worth = min(config.independent_beams, float(len(beams)))
    fresh = Matcher(field, conditions, beams, worth)
    if prior is not None:
        prior = Poses(prior.log_weights, *field.enter(prior.means, prior.covariances))
    mixture = _locate(prior, memory, field, fresh, conditions, key) if _vague(prior) else None
    travel, lost = 1.0, None
    if mixture is None:
        assert prior is not None
        travel = _travel(memory, prior)
        view = _view(memory, travel, share)
        matcher = Matcher(field, conditions, beams, worth * max(share, 1e-4))
        mixture = _follow(prior, matcher, fresh, conditions, view, draws, key)
        mixture = _challenge(mixture, memory, fresh, conditions, view, key)
        lost = _doubt(mixture, memory, conditions)
    mixture = mixture.take(np.argsort(-mixture.log_weights, kind="stable")[:MAX_POSES])
    peaks = mixture.peaks
    conditions = conditions.learn(field, beams, peaks.poses[0], peaks.rays[0], max(travel, share / 10))
    memory.update(conditions=list(conditions), pose=peaks.poses[0].tolist())
    covariances = _blunt(peaks.covariances, beams, SHARPEST * conditions.beam_model(field).sd)
    posterior = Poses(mixture.log_weights, *field.leave(peaks.poses, covariances))
    return Matched(posterior, mixture.parents, float(peaks.rays[0, 0]) / config.outliers, lost)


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
    conditions = _recall(memory, field, config)
    beams = place_beams(scans, conditions.offset)
    matcher = Matcher(field, conditions, beams, min(config.independent_beams, float(len(beams))))
    # The peak is found under the given covariance, and measured under a loose one that is then divided out.
    start = matcher.follow(*field.enter(pose[None], covariance[None] + CELL / 16)).poses
    peak = matcher.follow(start, CELL[None], start)
    (matched,), (spread,) = field.leave(peak.poses, peak.covariances)
    matched[2] = pose[2] + math.remainder(matched[2] - pose[2], math.tau)
    values, axes = np.linalg.eigh(invert(spread)[0] - invert(CELL)[0])
    return matched, axes * values.clip(0) @ axes.T


def _vague(prior: Poses | None) -> bool:
    """Whether the belief is mostly too wide, in both directions, for draws from it to find the robot."""
    if prior is None:
        return True
    spread = prior.covariances
    wide = spread[:, 0, 0] * spread[:, 1, 1] - spread[:, 0, 1] ** 2 > 1
    return bool(wide.any() and np.exp(prior.log_weights[wide]).sum() > 0.5)


def _losses(log_masses: Floats, worth: float, conditions: Conditions) -> Floats:
    """The log weight that each place loses in a view, against the one that fits best."""
    usual = 0.3 + 3 * conditions.missed
    return np.asarray(TAILS * np.log1p((log_masses.max() - log_masses) / (worth * usual)))


def _locate(
    prior: Poses | None,
    memory: dict[str, Any],
    field: LikelihoodField,
    matcher: Matcher,
    conditions: Conditions,
    key: int,
) -> _Mixture | None:
    """Searches wherever a vague belief reaches. None if that is off the map."""
    within = None
    if prior is not None:
        centre = np.exp(prior.log_weights) @ prior.means[:, :2]
        reach = 3 * np.sqrt(prior.covariances[:, 0, 0] + prior.covariances[:, 1, 1])
        within = centre, float((np.hypot(*(prior.means[:, :2] - centre).T) + reach).max())
    peaks = matcher.search(MAX_POSES, branch(key, 0), within)
    if not len(peaks.poses):
        return None
    parents, densities = np.full(len(peaks.poses), -1), np.array(-math.log(field.area * math.tau))
    if prior is not None:
        offsets, spreads = peaks.poses[:, None] - prior.means, prior.covariances + CELL
        offsets[..., 2] = (offsets[..., 2] + math.pi) % math.tau - math.pi
        squares = np.einsum("nka,kab,nkb->nk", offsets, np.linalg.inv(spreads), offsets)
        each = prior.log_weights - (squares + np.linalg.slogdet(math.tau * spreads)[1]) / 2
        parents, densities = each.argmax(axis=1), np.logaddexp.reduce(each, axis=1)
    if within is None or within[1] ** 2 > field.area:
        memory["travelled"] = 0.0
    memory.update(patience=PATIENCE - 1, poor=0, unsearched=0.0)
    log_weights = densities + np.linalg.slogdet(math.tau * CELL)[1] / 2 + peaks.log_masses.max()
    return _Mixture(log_weights - _losses(peaks.log_masses, matcher.worth, conditions), peaks, parents)


def _travel(memory: dict[str, Any], prior: Poses) -> float:
    """The share of a view that the likeliest pose has moved since the last scan."""
    if "pose" not in memory:
        return 1.0
    offsets = prior.means - memory["pose"]
    turns = np.abs((offsets[:, 2] + math.pi) % math.tau - math.pi)
    return min(float((np.hypot(offsets[:, 0], offsets[:, 1]) + turns).min()), 1.0)


def _view(memory: dict[str, Any], travel: float, share: float) -> float:
    """The share of a view that this scan counts for. Waiting counts too, until patience runs out."""
    waited = min(5 * share, 0.25, memory.get("patience", PATIENCE)) if travel < share / 20 else 0.0
    memory["patience"] = min(memory.get("patience", PATIENCE) - waited + travel, PATIENCE)
    return max(travel, waited)


def _follow(
    prior: Poses,
    matcher: Matcher,
    fresh: Matcher,
    conditions: Conditions,
    view: float,
    draws: tuple[int, int],
    key: int,
) -> _Mixture:
    """Each Gaussian after the scan, as several if it covers several peaks or the robot may have slipped."""
    peaks = matcher.follow(prior.means, prior.covariances)
    parents, shares, masses = np.arange(len(peaks.poses)), np.zeros(len(peaks.poses)), peaks.log_masses
    mixture = _Mixture(shares, peaks, parents)
    for k in np.argsort(-prior.log_weights, kind="stable")[:EXPLORED].tolist():
        mean, spread = prior.means[k], prior.covariances[k]
        reach = math.sqrt(spread[0, 0] + spread[1, 1] + 9 * spread[2, 2])
        poor = conditions.exceeds(peaks.rays[k, 0], POOR / 2) and view > 0
        if reach < 2 * COARSE and not poor:
            continue
        own = mixture.take(np.array([k]))
        count = draws[reach > 4 * COARSE]
        options = own.peaks.join(matcher.explore(mean, spread, count, branch(key, 2 * k + 1)))
        chances = np.zeros(len(options.poses))
        if poor:
            slipped = fresh.explore(mean, spread + SLIP, count, branch(key, 2 * k + 2))
            slipped.log_masses[:] *= matcher.worth / fresh.worth
            chances = np.r_[chances, np.full(len(slipped.poses), math.log(SLIP_CHANCE * view))]
            options = options.join(slipped)
        # A slip must outweigh its rarity by a view's evidence, and not by that of a scan.
        odds = options.log_masses - options.log_masses[chances == 0].max()
        odds = chances + np.where(chances == 0, odds, odds * view * fresh.worth / matcher.worth)
        kept = separate(options.poses, options.covariances, np.argsort(-odds, kind="stable"))
        odds = odds[kept] - np.logaddexp.reduce(odds[kept])
        masses = masses.copy()
        masses[k], shares[k] = np.exp(odds) @ options.log_masses[kept], -np.inf
        mixture = mixture.join(_Mixture(odds, options.take(kept), np.full(len(kept), k)))
        mixture.log_weights[k] = -np.inf
    log_weights = prior.log_weights - view * _losses(masses, matcher.worth, conditions)
    log_weights += np.logaddexp.reduce(prior.log_weights + masses) - np.logaddexp.reduce(log_weights)
    mixture = mixture._replace(log_weights=mixture.log_weights + log_weights[mixture.parents])
    return mixture.take(np.flatnonzero(mixture.log_weights > -np.inf))


def _challenge(
    mixture: _Mixture, memory: dict[str, Any], fresh: Matcher, conditions: Conditions, view: float, key: int
) -> _Mixture:
    """Adds the rivals that a search finds, if there is cause for one and one is in hand."""
    peaks, best = mixture.peaks, mixture.log_weights.argmax()
    poor = memory["poor"] = memory.get("poor", 0) + 1 if conditions.exceeds(peaks.rays[best, 0], POOR) else 0
    if poor == 1:
        memory["patience"] = PATIENCE
    travelled = memory["travelled"] = min(memory.get("travelled", math.inf) + view, -CARRIED / SETTLING)
    unsearched = memory["unsearched"] = memory.get("unsearched", 0.0) + view
    searches = memory["searches"] = min(memory.get("searches", SEARCHES) + 1 / SEARCH_EVERY, SEARCHES)
    entry = -SETTLING * travelled
    unexplained = poor and conditions.exceeds(peaks.rays[:, 0].min(), POOR / 2)
    # Searches grow sparser as they run out, which keeps some for a real kidnapping.
    wait = 0.25 * SEARCHES / max(searches, 1.0) if unexplained else 1.0 if entry > CARRIED else AUDIT_EVERY
    if searches < 1 or unsearched < wait:
        return mixture
    memory.update(searches=searches - 1, unsearched=0.0)
    found = fresh.search(RIVALS if entry <= CARRIED else MAX_POSES // 2, branch(key, 0))
    both, known = peaks.join(found), len(peaks.poses)
    new = separate(both.poses, both.covariances + CELL / 16, np.arange(len(both.poses)))
    new = new[new >= known] - known
    if entry <= CARRIED:
        new = new[found.rays[new, 0] < peaks.rays[best, 0]]
    log_weights = mixture.log_weights[best] + entry - _losses(found.log_masses, fresh.worth, conditions)
    return mixture.join(_Mixture(log_weights[new], found.take(new), np.full(len(new), -1)))


def _doubt(mixture: _Mixture, memory: dict[str, Any], conditions: Conditions) -> str | None:
    misses = mixture.peaks.rays[:, 0]
    missed = misses[mixture.log_weights.argmax()]
    if memory["poor"] > 1 and conditions.exceeds(missed, BAD):
        return "the scans fit the map badly here"
    if memory["poor"] > 1 and missed - misses.min() > 2 * POOR and not conditions.exceeds(misses.min(), 0):
        return "the scans fit another place far better"
    return None


def _blunt(covariances: Floats, beams: Floats, least: float) -> Floats:
    """The covariances, widened in any direction in which the beams' ends are known better than `least`."""
    scale = np.array([1, 1, max(math.sqrt((beams[:, :2] ** 2).sum() / len(beams)), 1.0)])
    scale = np.outer(scale, scale)
    values, axes = np.linalg.eigh(covariances * scale)
    return np.asarray(axes * np.maximum(values, least**2)[:, None] @ axes.transpose(0, 2, 1) / scale)
