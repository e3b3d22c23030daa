"""A map prepared for laser scans: its likelihood field, scan matching, and the search of the whole map."""

import cmath
import math
from collections.abc import Sequence

import numpy as np

from tracker.estimators.capabilities import OccupancyGrid
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.clusters import gather
from tracker.estimators.localisation.laser.scan_matching import (
    cast_rays,
    climb,
    closeness,
    linearise,
    score_poses,
    transform,
)
from tracker.estimators.particle.noise import branch, uniforms
from tracker.numerics.types import Floats, Singles

BORDER = 1.0
"""Metres of empty cells put around the map."""
RANDOM_RETURN = 0.05
"""The likelihood of a beam that ends far from any wall, relative to one that ends on a wall."""
FAINT = 0.2
"""Where less than this share of the free space's edge is occupied, the whole edge stands for the walls."""
COARSE = 0.25
"""The spacing of the positions that a search tries, and the blur of the field on which it tries them."""
HEADINGS = 72
MAX_CANDIDATES = 30_000
"""The most positions in one search. On a larger map, each search tries a different share of them."""
SEARCH_BEAMS = 24
THROUGH_COST = 2.0
"""The log-likelihood that a beam loses by passing through a wall, which the field cannot see."""
SHORTLIST = 400
"""How many of a search's best poses are matched to the scan."""


class LikelihoodField:
    """The score of a beam's end in each cell. Poses are in the grid's frame (see `scan_matching`)."""

    def __init__(self, grid: OccupancyGrid, config: LaserConfig) -> None:
        from scipy.ndimage import binary_dilation, distance_transform_edt

        self.resolution = size = grid.resolution
        self.sd = math.hypot(config.sd, size / 2)
        border = math.ceil(BORDER / max(size, 0.01)) + 1
        occupied, free = np.pad(grid.occupied, border), np.pad(grid.free, border)
        self._corner, self._yaw = (
            complex(*grid.to_world(-border * size, -border * size)),
            float(grid.origin[2]),
        )
        height, width = np.multiply(grid.free.shape, size)
        self.corners = np.array([grid.to_world(x, y) for x in (0, width) for y in (0, height)])
        # Beams end on a wall's face, so the inside of a thick wall must not attract them.
        faces = occupied & binary_dilation(~occupied)
        self._distances: Singles = (distance_transform_edt(~faces) * size).astype(np.float32)
        self._clearance = self._distances
        edges = binary_dilation(free) & ~free
        if faces.sum() < FAINT * edges.sum():
            # Beams may end at such an edge, but only an occupied cell is sure to stop them.
            to_edge = np.hypot(distance_transform_edt(~edges) * size, self.sd / 2)
            self._distances = np.minimum(self._distances, to_edge, dtype=np.float32)
        self._fine = self._blurred(self._distances, self.sd)
        stride = max(round(COARSE / 2 / size), 1)
        self._coarse_size = stride * size
        self._coarse = self._blurred(self._distances[stride // 2 :: stride, stride // 2 :: stride], COARSE)
        self._free = np.flatnonzero(free).astype(np.uint32)
        self.area = len(self._free) * size**2
        rows, columns = np.divmod(self._free, free.shape[1])
        tile = max(round(COARSE / size), 1)
        self._candidates = self._free[np.unique(rows // tile * free.shape[1] + columns // tile, True)[1]]

    @staticmethod
    def _blurred(distances: Singles, sd: float) -> Singles:
        return np.asarray(np.log(RANDOM_RETURN + (1 - RANDOM_RETURN) * closeness(distances, sd)), np.float32)

    def to_grid(self, particles: Singles, origin: Floats) -> Singles:
        """Poses (3, n) of particles that are measured from `origin` in the world."""
        shift = (complex(origin[0], origin[1]) - self._corner) * cmath.rect(1, -self._yaw)
        return transform(particles, shift.real, shift.imag, -self._yaw)

    def to_world(self, poses: Singles | Floats, origin: Floats) -> Singles:
        """The inverse of `to_grid`."""
        shift = self._corner - complex(origin[0], origin[1])
        return transform(np.ascontiguousarray(poses, np.float32), shift.real, shift.imag, self._yaw)

    def _centres(self, cells: np.ndarray) -> Floats:
        return np.asarray(np.add(np.divmod(cells, self._distances.shape[1])[::-1], 0.5) * self.resolution)

    def scatter(self, count: int, key: int) -> Floats:
        """Poses (3, count) spread evenly over the free cells."""
        u = uniforms(key, 4 * count).reshape(4, count).astype(float)
        positions = self._centres(self._free[(u[0] * len(self._free)).astype(int)])
        return np.vstack([positions + (u[1:3] - 0.5) * self.resolution, math.tau * u[3]])

    def score(self, poses: Singles | Floats, beams: Floats) -> Singles:
        """The log-likelihood, summed over the beams, at each of `poses` (3, n)."""
        return score_poses(np.ascontiguousarray(poses, np.float32), beams, self._fine, self.resolution)

    def cast_rays(self, poses: Floats, beams: Floats) -> Floats:
        return cast_rays(
            np.ascontiguousarray(poses, float),
            beams,
            self._distances,
            self._clearance,
            self.resolution,
            self.sd,
        )

    def linearise(self, poses: Floats, beams: Floats, blur: float = 0.0) -> tuple[Floats, Floats]:
        poses = np.ascontiguousarray(poses, float)
        return linearise(poses, beams, self._distances, self.resolution, max(self.sd, blur), RANDOM_RETURN)

    def match(
        self, poses: Floats, beams: Floats, prior: tuple[Floats, Floats], blurs: Sequence[float]
    ) -> Floats:
        """Moves `poses` (n, 3) uphill by one Gauss-Newton step for each blur.

        `prior` holds means (n, 3) and precisions (n, 3, 3), the latter relative to one beam's weight.
        """
        for blur in blurs:
            poses = climb(poses, *self.linearise(poses, beams, blur), *prior)
        return poses

    def search(self, beams: Floats, most: int, key: int) -> Floats:
        """Up to `most` distinct poses (n, 3), anywhere on the map, at which the scan fits best."""
        share = math.ceil(len(self._candidates) / MAX_CANDIDATES)
        poses = np.empty((3, len(self._candidates[key % share :: share])), np.float32)
        poses[:2] = self._centres(self._candidates[key % share :: share])
        poses[:2] += COARSE * uniforms(branch(key, 0), 2)[:, None]
        few = beams[np.linspace(0, len(beams) - 1, min(SEARCH_BEAMS, len(beams))).astype(int)]
        best, headings = np.full(poses.shape[1], -np.inf, np.float32), np.zeros(poses.shape[1], np.float32)
        for heading in (np.arange(HEADINGS) + uniforms(branch(key, 1), 1)) * math.tau / HEADINGS:
            poses[2] = heading
            scores = score_poses(poses, few, self._coarse, self._coarse_size)
            headings[scores > best] = heading
            np.maximum(best, scores, out=best)
        poses[2] = headings
        found: Floats = poses[:, np.argsort(-best, kind="stable")[:SHORTLIST]].T.astype(np.float64, order="C")
        found = self.match(
            found, beams, (found, np.tile(np.eye(3), (len(found), 1, 1))), (0.3, 0.2, 0.2, 0.1, 0.1, 0, 0, 0)
        )
        fits = self.score(found.T, beams) / len(beams) - THROUGH_COST * self.cast_rays(found, beams)[:, 1]
        return found[
            gather(np.ascontiguousarray(found.T, np.float32), fits.astype(np.float32), 0.5, 0.3, most)[0]
        ]
