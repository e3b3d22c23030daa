"""One place where robots work: its landmarks, its floor, and the frame that particles are measured in."""

import math

import numpy as np

from tracker.estimators.capabilities import SiteMap
from tracker.estimators.particle.config import LaserConfig, SiteConfig
from tracker.estimators.particle.localisation.landmarks import read_landmarks
from tracker.estimators.particle.localisation.likelihood_field import Field
from tracker.estimators.particle.localisation.occupancy_grid import read_floor
from tracker.estimators.particle.noise import branch, uniforms
from tracker.numerics.types import Singles

MARGIN = 2.0
"""Metres around the landmarks that the belief covers before the first sighting."""
UNMAPPED = 1000.0
"""Metres across that the belief covers before the first fix, where there is no map."""


def read_site(config: SiteConfig) -> SiteMap:
    """The landmarks and the floor, from their files."""
    landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
    return SiteMap(landmarks, read_floor(config.map) if config.map else None)


class Site:
    def __init__(self, config: SiteConfig, laser: LaserConfig) -> None:
        self.landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
        self.field = Field(read_floor(config.map), laser) if config.map else None
        corners = [(-UNMAPPED / 2,) * 2, (UNMAPPED / 2,) * 2]
        places = self.field.corners if self.field else np.array(list(self.landmarks.values()) or corners)
        self.centre = np.append((places.min(axis=0) + places.max(axis=0)) / 2, 0.0)
        self._extent = np.append(np.ptp(places, axis=0) + 2 * MARGIN, math.tau)
        self.width = float(self._extent[:2].max())

    def scatter(self, count: int, key: int) -> Singles:
        """Poses (3, count) anywhere that a robot may be, measured from the centre."""
        if self.field:
            return self.field.to_world(self.field.scatter(count, branch(key, 4)), self.centre)
        spread = [(uniforms(branch(key, row), count) - 0.5) * self._extent[row] for row in range(3)]
        return np.array(spread, np.float32)
