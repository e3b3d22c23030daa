"""One place where robots work: its landmarks, its map and its extent."""

import math

import numpy as np

from tracker.estimators.capabilities import SiteMap
from tracker.estimators.localisation.config import SiteConfig
from tracker.estimators.localisation.landmarks import read_landmarks
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.likelihood_field import LikelihoodField
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid

MARGIN = 2.0
"""Metres around the landmarks that the belief covers before the first sighting."""
UNMAPPED = 1000.0
"""Metres across that the belief covers before the first fix, where there is no map."""


def read_site(config: SiteConfig) -> SiteMap:
    """The landmarks and the occupancy grid, from their files."""
    landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
    return SiteMap(landmarks, read_occupancy_grid(config.map) if config.map else None)


class Site:
    """A site's maps. `centre` and `extent` are of x, y and theta, and `width` is in metres."""

    def __init__(self, config: SiteConfig, laser: LaserConfig) -> None:
        self.landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
        field = LikelihoodField(read_occupancy_grid(config.map), laser) if config.map else None
        self.likelihood_field = field
        corners = [(-UNMAPPED / 2,) * 2, (UNMAPPED / 2,) * 2]
        points = field.corners if field else np.array(list(self.landmarks.values()) or corners)
        self.centre = np.append((points.min(axis=0) + points.max(axis=0)) / 2, 0.0)
        self.extent = np.append(np.ptp(points, axis=0) + 2 * MARGIN, math.tau)
        self.width = float(self.extent[:2].max())

    def anywhere(self, random: np.random.Generator) -> tuple[float, float, float]:
        """A pose at which a robot may be."""
        if field := self.likelihood_field:
            pose = field.leave(field.scatter(1, int(random.integers(2**63))).T, np.zeros((1, 3, 3)))[0][0]
        else:
            pose = self.centre + self.extent * random.uniform(-0.5, 0.5, 3)
        x, y, theta = pose.tolist()
        return x, y, theta
