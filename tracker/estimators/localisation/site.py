"""One place where robots work: its landmarks, its map, and the frame that particles are measured in."""

import math

import numpy as np

from tracker.estimators.capabilities import SiteMap
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.particle.config import SiteConfig
from tracker.estimators.localisation.landmarks import read_landmarks
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid
from tracker.estimators.particle.noise import branch, uniforms
from tracker.numerics.types import Singles

MARGIN = 2.0
"""Metres around the landmarks that the belief covers before the first sighting."""
UNMAPPED = 1000.0
"""Metres across that the belief covers before the first fix, where there is no map."""


def read_site(config: SiteConfig) -> SiteMap:
    """The landmarks and the occupancy grid, from their files."""
    landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
    return SiteMap(landmarks, read_occupancy_grid(config.map) if config.map else None)


class Site:
    """A site's maps, ready for the filter. Its `centre` is (x, y, 0), and its `width` is in metres."""

    def __init__(self, config: SiteConfig, laser: LaserConfig) -> None:
        self.landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
        field = LikelihoodField(read_occupancy_grid(config.map), laser) if config.map else None
        self.likelihood_field = field
        corners = [(-UNMAPPED / 2,) * 2, (UNMAPPED / 2,) * 2]
        points = field.corners if field else np.array(list(self.landmarks.values()) or corners)
        self.centre = np.append((points.min(axis=0) + points.max(axis=0)) / 2, 0.0)
        self._extent = np.append(np.ptp(points, axis=0) + 2 * MARGIN, math.tau)
        self.width = float(self._extent[:2].max())

    def scatter(self, count: int, key: int) -> Singles:
        """Poses (3, count) anywhere that a robot may be, measured from the centre."""
        if field := self.likelihood_field:
            return field.to_world(field.scatter(count, branch(key, 4)), self.centre)
        spread = [(uniforms(branch(key, row), count) - 0.5) * self._extent[row] for row in range(3)]
        return np.array(spread, np.float32)
