"""What a robot has learned of its site: how much of a scan is clutter, and how far off the map is.

Each figure is a running mean over the latest views, taken at the likeliest pose (online expectation
maximisation: Cappé and Moulines 2009).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.integration import invert
from tracker.estimators.localisation.laser.likelihood_field import COARSE, LikelihoodField
from tracker.estimators.localisation.laser.peaks import Peaks
from tracker.estimators.localisation.laser.scan_matching import BeamModel, linearise, residuals
from tracker.numerics.types import Floats

HORIZON = 30.0
"""The views that the means cover."""
FIRST_GUESS = 2.0
"""The views that the starting values are worth."""
SCATTER = 0.37
"""The peak of a unit t, times the metre or so over which the ends of stray beams are spread."""
STEADIEST, UNSTEADY = 0.025, 0.08
"""The least `variation`, which is about that of counting beams, and what it is until it has been learned."""
LATELY = 15.0
"""The views that `misfit` covers."""
UNEXPLAINED = 0.4
"""The share of beams, beyond `outliers`, that clutter can explain. Most wrong maps miss more."""
TAILS, TOLERANCE = 3.0, 14.0
"""A place loses `TAILS` · log 2 in a view if its beams score this many `variation`s below the best one's."""


class Conditions(NamedTuple):
    """Lengths are in metres. It is stored as a list."""

    missed: float
    """The share of beams that do not fit the map."""
    variation: float
    """How far that share strays from its mean, on average."""
    sd: float
    """The scale of the other beams' errors."""
    inside: float
    """How deep in the drawn walls they end, on average."""
    offset: float
    """What is added to each range, since maps differ in where within a cell its wall lies."""
    views: float
    """The views that these are worth."""
    misfit: float = 0.0
    """The recent mean of `_misfit`, which unlike `missed` has no limit."""

    @classmethod
    def guess(cls, field: LikelihoodField, config: LaserConfig) -> Self:
        """Walls are taken to be blurred until they are seen not to be, which is the safer mistake."""
        return cls(config.outliers, UNSTEADY, field.sd, (COARSE + field.sd) / 2, 0.0, FIRST_GUESS)

    def beam_model(self, field: LikelihoodField) -> BeamModel:
        """Learning may blunt the configured model, and never sharpens it."""
        sd = max(self.sd, field.sd)
        stray = max(self.missed, 0.1) * sd
        floor = stray / (stray + SCATTER * (1 - min(self.missed, 0.9)))
        return BeamModel(field.resolution, sd, max(2 * self.inside - field.sd, 0.0), floor)

    def exceeds(self, missed: float, share: float) -> bool:
        """Whether this share of the beams that usually fit have missed."""
        return missed > self.missed + share * (1 - self.missed)

    def inexplicable(self, config: LaserConfig, peaks: Peaks) -> bool:
        """Whether more has missed lately than clutter explains, unless the first peak now fits well."""
        return min(self.misfit, 2 * _misfit(peaks)) > _most_clutter(config)

    def flaws(self) -> float:
        """The views over which errors along a corridor are taken to repeat: few where scans fit steadily."""
        return (max(self.variation, STEADIEST) / (2 * STEADIEST)) ** 2

    def losses(self, scores: Floats, missed: Floats) -> Floats:
        """The log weight that each place loses in a view, from the mean log-likelihood of its beams.

        It is a t over the shortfall from the best: where the fit varies, the right place often falls short.
        """
        # When even the best place misses more than usual, as in a crowd, the scan says little of any.
        variation = max(self.variation, STEADIEST, missed.min() - self.missed)
        shortfalls = (scores.max() - scores) / (TOLERANCE * variation)
        return np.asarray(TAILS * np.log1p(shortfalls * shortfalls))

    def learn(
        self, field: LikelihoodField, config: LaserConfig, beams: Floats, peaks: Peaks, view: float
    ) -> Self:
        """From the first of the peaks of a scan that is worth `view`."""
        pose, missed = peaks.poses[0], peaks.missed.item(0)
        model, rate = self.beam_model(field), view / (self.views + view)
        inside, sd = residuals(pose, beams, field.distances, model)
        # Being lost for a while must not pass for clutter.
        stray = min(missed - self.missed, 3 * max(self.variation, STEADIEST))
        # The best of many places fits steadily for a while, so steadiness is believed only slowly.
        slowly = view / min(self.views + 4 * FIRST_GUESS, HORIZON)
        lately = view / (min(self.views - FIRST_GUESS, LATELY) + view) if view else 0.0
        offset = self.offset + 3 * rate * _lengthening(field, beams, pose, model)
        return type(self)(
            min(self.missed + rate * stray, _most_clutter(config)),
            self.variation + slowly * (abs(stray) - self.variation),
            self.sd + rate * (min(sd, max(COARSE, field.sd)) - self.sd),
            self.inside + rate * (min(inside, COARSE) - self.inside),
            math.copysign(min(abs(offset), field.resolution), offset),
            min(self.views + view, HORIZON),
            self.misfit + lately * (_misfit(peaks) - self.misfit),
        )


def _misfit(peaks: Peaks) -> float:
    """The share of the first one's beams that miss. No clutter passes through walls, so those count twice."""
    return float(peaks.missed[0] + peaks.through[0])


def _most_clutter(config: LaserConfig) -> float:
    return config.outliers + UNEXPLAINED * (1 - config.outliers)


def _lengthening(field: LikelihoodField, beams: Floats, pose: Floats, model: BeamModel) -> float:
    """The Gauss-Newton step in the length of all beams, towards the walls' faces, with the pose left free."""
    gradient, information = linearise(pose, beams, field.distances, model._replace(depth=0.0))
    information.flat[::5] += 1 / (len(beams) * model.sd**2)
    pull = invert(information[:3, :3].copy())[0] @ information[3, :3]
    return float((gradient[3] - pull @ gradient[:3]) / (information[3, 3] - pull @ information[3, :3]))
