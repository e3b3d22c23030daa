"""What a robot has learned of its site: how much of a scan is clutter, and how far off the map is.

Each figure is a running mean over the latest views, taken at the likeliest pose (online expectation
maximisation: Cappé and Moulines 2009).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.likelihood_field import COARSE, LikelihoodField
from tracker.estimators.localisation.laser.scan_matching import BeamModel, linearise, residuals
from tracker.numerics.types import Floats

HORIZON = 30.0
"""The views that the means cover."""
FIRST_GUESS = 2.0
"""The views that the starting values are worth."""
SCATTER = 0.37
"""The peak of a unit t, times the metre or so over which the ends of stray beams are spread."""


class Conditions(NamedTuple):
    """Lengths are in metres. It is stored as a list."""

    missed: float
    """The share of beams that do not fit the map."""
    through: float
    """The share that pass through a wall, as at glass and open doors."""
    sd: float
    """The scale of the others' errors."""
    inside: float
    """How deep in the drawn walls they end, on average."""
    offset: float
    """What is added to each range, since maps differ in where within a cell its wall lies."""
    views: float
    """The views that these are worth."""

    @classmethod
    def guess(cls, field: LikelihoodField, config: LaserConfig) -> Self:
        """Walls are taken to be blurred until they are seen not to be, which is the safer mistake."""
        return cls(
            config.outliers, config.outliers / 2, field.sd, COARSE / 2 + field.sd / 2, 0.0, FIRST_GUESS
        )

    def beam_model(self, field: LikelihoodField) -> BeamModel:
        sd = max(self.sd, field.sd)
        stray = max(self.missed, 0.1) * sd
        floor = stray / (stray + SCATTER * (1 - min(self.missed, 0.9)))
        return BeamModel(field.resolution, sd, max(2 * self.inside - field.sd, 0.0), floor)

    def through_cost(self) -> float:
        """The log-likelihood that a beam loses by passing through a wall, which the field cannot see."""
        return -math.log(max(self.through, 0.02))

    def exceeds(self, missed: float, share: float) -> bool:
        """Whether this share of the beams that usually fit have missed."""
        return missed > self.missed + share * (1 - self.missed)

    def learn(self, field: LikelihoodField, beams: Floats, pose: Floats, rays: Floats, view: float) -> Self:
        """After a scan worth `view`, of which `rays` is what `cast_rays` gives at `pose`."""
        model = self.beam_model(field)
        inside, sd = residuals(pose, beams, field.distances, model)
        gradient, information = linearise(pose, beams, field.distances, model._replace(depth=0.0))
        information.flat[::5] += 1 / (len(beams) * model.sd**2)
        offset = self.offset + 3 * float(np.linalg.solve(information, gradient)[3])
        seen = (*rays.tolist(), min(sd, max(COARSE, field.sd)), min(inside, COARSE), offset)
        rate = view / (self.views + view)
        missed, through, sd, inside, offset = (
            old + rate * (new - old) for old, new in zip(self, seen, strict=False)
        )
        offset = min(max(offset, -field.resolution), field.resolution)
        return type(self)(missed, through, sd, inside, offset, min(self.views + view, HORIZON))
