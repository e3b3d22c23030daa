"""Finds the peaks of prior · likelihood for one scan: near each Gaussian, after a slip, or anywhere."""

import math
from typing import NamedTuple, Self

import numpy as np

from tracker.estimators.localisation.laser.conditions import Conditions
from tracker.estimators.localisation.laser.integration import integrate, invert, squared_distance
from tracker.estimators.localisation.laser.likelihood_field import COARSE, LikelihoodField
from tracker.estimators.localisation.laser.scan_matching import distinct
from tracker.estimators.particle.noise import normals
from tracker.numerics.simd import strict
from tracker.numerics.types import Floats, Ints

STARTS = 3
"""The best draws from a Gaussian that are climbed from."""
SAME = 3.0
"""Peaks within so many standard deviations are one."""
CELL = np.diag([0.4, 0.4, 0.2]) ** 2
"""The surroundings that a find of a search stands for, which bound it where the scan does not."""


class Peaks(NamedTuple):
    """Gaussians in the grid's frame, after a scan."""

    poses: Floats
    covariances: Floats
    log_masses: Floats
    """The scan's log-likelihood under the prior of each, with what its beams lose by passing walls."""
    rays: Floats
    """(n, 2): the shares of beams that miss, and that pass through walls."""

    def take(self, chosen: Ints | slice) -> Self:
        return type(self)(*(part[chosen] for part in self))

    def join(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))


class Matcher:
    """One scan on one map. It counts as `worth` independent beams."""

    def __init__(self, field: LikelihoodField, conditions: Conditions, beams: Floats, worth: float) -> None:
        self._field, self._beams, self.worth = field, beams, worth
        self._model, self._through_cost = conditions.beam_model(field), conditions.through_cost()

    def follow(self, means: Floats, priors: Floats, starts: Floats | None = None) -> Peaks:
        """The peak uphill from each Gaussian's mean, or from each of `starts`."""
        field, beams, model = self._field, self._beams, self._model
        starts, blur = (means, COARSE) if starts is None else (starts, COARSE / 2)
        poses, covariances, masses = integrate(
            starts, means, priors, self.worth, blur, beams, field.distances, model
        )
        rays = field.cast_rays(poses, beams, model)
        return Peaks(poses, covariances, masses - self.worth * self._through_cost * rays[:, 1], rays)

    def explore(self, mean: Floats, prior: Floats, count: int, key: int) -> Peaks:
        """The peaks uphill from the best of `count` draws from one Gaussian."""
        noise = normals(key, 3 * count).reshape(3, count)
        values, axes = np.linalg.eigh(prior)
        drawn = mean[:, None] + axes * np.sqrt(values.clip(0)) @ noise
        scores = self._field.score_coarsely(drawn, self._beams) * (self.worth / len(self._beams))
        order = np.argsort((noise * noise).sum(axis=0) / 2 - scores, kind="stable")
        drawn = np.ascontiguousarray(drawn.T)
        starts = drawn[distinct(drawn, order, COARSE, 0.1, STARTS)]
        return self.follow(np.tile(mean, (len(starts), 1)), np.tile(prior, (len(starts), 1, 1)), starts)

    def search(self, most: int, key: int, within: tuple[Floats, float] | None = None) -> Peaks:
        """Up to `most` separate places where the scan fits best, anywhere or `within` a disc."""
        poses, fits = self._field.search(self._beams, self._model, key, within)
        fits -= self._through_cost * self._field.cast_rays(poses, self._beams, self._model)[:, 1]
        poses = poses[distinct(poses, np.argsort(-fits, kind="stable"), 0.6, 0.4, most)]
        return self.follow(poses, np.tile(CELL, (len(poses), 1, 1)), poses)


@strict
def separate(poses: Floats, covariances: Floats, order: Ints) -> Ints:
    """The indices, taken in `order`, of the Gaussians that do not lie on an earlier one."""
    kept, count = np.empty(len(order), np.int64), 0
    for i in order:
        alone, pose = True, poses[i].copy()
        for j in kept[:count]:
            pose[2] -= math.tau * round((pose[2] - poses[j, 2]) / math.tau)
            alone &= squared_distance(pose, poses[j], invert(covariances[j])[0]) > SAME**2
        if alone:
            kept[count], count = i, count + 1
    return kept[:count]
