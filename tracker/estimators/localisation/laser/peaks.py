"""Finds the peaks of prior · likelihood for one scan: near each Gaussian, after a slip, or anywhere."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from tracker.estimators.localisation.laser.integration import (
    cholesky,
    integrate,
    invert,
    restrain,
    squared_distance,
)
from tracker.estimators.localisation.laser.likelihood_field import COARSE, SHORTLIST, LikelihoodField
from tracker.estimators.localisation.laser.scan_matching import BeamModel, distinct
from tracker.estimators.particle.noise import normals
from tracker.numerics.simd import strict
from tracker.numerics.types import Floats, Ints

STARTS = 3
"""The best draws from a Gaussian that are climbed from."""
THROUGH_COST = 2.0
"""The log-likelihood that a beam loses by passing through a wall, which the field cannot see."""
SAME = 3.0
"""Peaks within so many standard deviations are one."""
CELL = np.diag([0.4, 0.4, 0.2]) ** 2
"""The surroundings that a find of a search stands for, which bound it where the scan does not."""


class Peaks(NamedTuple):
    """A mixture of Gaussians in the grid's frame, after a scan."""

    log_weights: Floats
    parents: Ints
    """The Gaussian of the prior that each came from, or -1."""
    poses: Floats
    covariances: Floats
    scores: Floats
    """The log-likelihood of the scan under each one's own prior, for one independent beam."""
    missed: Floats
    """The share of beams that do not fit."""
    through: Floats
    """The share that pass through walls."""

    def take(self, chosen: Ints) -> Self:
        parts: list[Any] = [part[chosen] for part in self]
        return type(self)(*parts)

    def join(self, *others: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, *others, strict=True)))


class Matcher(NamedTuple):
    """One scan on one map. The peaks that it finds have log weights of 0, and no parents."""

    field: LikelihoodField
    model: BeamModel
    beams: Floats
    worth: float
    """The independent beams that it counts as."""
    novelty: float = 1.0
    """The least share of that which counts in the direction that it sees worst (see `restrain`)."""

    def follow(self, means: Floats, priors: Floats, starts: Floats | None = None) -> Peaks:
        """The peak uphill from each Gaussian's mean, or from each of `starts`."""
        field, model, beams, worth, novelty = self
        starts, blur = (means, COARSE) if starts is None else (starts, COARSE / 2)
        poses, covariances, masses = integrate(
            starts, means, priors, worth, blur, beams, field.distances, model
        )
        if novelty < 1:
            restrain(poses, covariances, means, priors, novelty, beams, field.distances, model)
        missed, through = field.cast_rays(poses, beams, model).T
        scores = masses / worth - THROUGH_COST * through
        return Peaks(
            np.zeros(len(poses)), np.full(len(poses), -1), poses, covariances, scores, missed, through
        )

    def explore(self, mean: Floats, prior: Floats, count: int, key: int) -> Peaks:
        """The peaks uphill from the best of `count` draws from one Gaussian."""
        noise = normals(key, 3 * count).reshape(3, count)
        drawn = mean[:, None] + cholesky(prior) @ noise
        scores = self.field.score_coarsely(drawn, self.beams) * (self.worth / len(self.beams))
        order = np.argsort((noise * noise).sum(axis=0) / 2 - scores)
        drawn = np.ascontiguousarray(drawn.T)
        starts = drawn[distinct(drawn, order, COARSE, 0.1, STARTS)]
        return self.follow(mean[None].repeat(len(starts), 0), prior[None].repeat(len(starts), 0), starts)

    def search(self, most: int, key: int, within: tuple[Floats, float] | None = None) -> Peaks:
        """Up to `most` separate places where the scan fits best, anywhere or `within` a disc."""
        poses, fits = self.field.search(self.beams, self.model, key, within)
        likely = distinct(poses, np.argsort(-fits, kind="stable"), COARSE, 0.1, SHORTLIST // 2)
        poses, fits = poses[likely], fits[likely]
        fits -= THROUGH_COST * self.field.cast_rays(poses, self.beams, self.model)[:, 1]
        poses = poses[distinct(poses, np.argsort(-fits, kind="stable"), 0.6, 0.4, most)]
        found = self.follow(poses, CELL[None].repeat(len(poses), 0), poses)
        return found.take(
            separate(found.poses, found.covariances + CELL / 16, np.argsort(-found.scores, kind="stable"))
        )


@strict
def separate(poses: Floats, covariances: Floats, order: Ints) -> Ints:
    """The indices, taken in `order`, of the Gaussians that do not lie on an earlier one."""
    kept, count = np.empty(len(order), np.int64), 0
    alone = np.ones(len(poses), np.bool_)
    for i in order:
        if alone[i]:
            kept[count], count = i, count + 1
            pose, precision = poses[i].copy(), invert(covariances[i])[0]
            for j in order:
                pose[2] -= math.tau * round((pose[2] - poses[j, 2]) / math.tau)
                alone[j] &= squared_distance(poses[j], pose, precision) > SAME**2
    return kept[:count]
