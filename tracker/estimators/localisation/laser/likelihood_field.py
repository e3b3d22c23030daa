"""A map prepared for laser scans: its likelihood field, scan matching, and the search of the whole map."""

import math

import numpy as np

from tracker.estimators.capabilities import OccupancyGrid
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.integration import climb_each
from tracker.estimators.localisation.laser.scan_matching import (
    BeamModel,
    cast_rays,
    closeness,
    distinct,
    score_poses,
)
from tracker.estimators.particle.noise import branch, uniforms
from tracker.numerics.types import Floats, Singles

BORDER = 1.0
"""Metres of empty cells put around the map."""
COARSE_FLOOR = 0.05
"""The likelihood, on the coarse field, of a beam that ends far from any wall."""
FAINT = 0.2
"""Where less than this share of the free space's edge is occupied, the whole edge stands for the walls."""
COARSE = 0.25
"""The spacing of the positions that a search tries, which sets the blur of the field that it uses."""
HEADINGS = 72
MAX_CANDIDATES = 30_000
"""The most positions in one search. On a larger map, each search tries a different share of them."""
SEARCH_BEAMS = 24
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
        self._origin = np.array([*grid.to_world(-border * size, -border * size), grid.origin[2]])
        cos, sin = math.cos(grid.origin[2]), math.sin(grid.origin[2])
        self._turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        height, width = np.multiply(grid.free.shape, size)
        self.corners = np.array([grid.to_world(x, y) for x in (0, width) for y in (0, height)])
        faces = occupied & binary_dilation(~occupied)
        self.distances: Singles = (distance_transform_edt(~faces) * size).astype(np.float32)
        self.distances[occupied] *= -1
        self._clearance = self.distances
        edges = binary_dilation(free) & ~free
        if faces.sum() < FAINT * edges.sum():
            # Beams may end at such an edge, but only an occupied cell is sure to stop them.
            to_edge = np.hypot(distance_transform_edt(~edges) * size, self.sd / 2)
            self.distances = np.minimum(self.distances, to_edge, dtype=np.float32)
        stride = max(round(COARSE / 2 / size), 1)
        self._coarse_size = stride * size
        thinned = self.distances[stride // 2 :: stride, stride // 2 :: stride]
        gaps = np.maximum(thinned, -thinned - COARSE / 2).clip(0)
        self._coarse = np.log(
            COARSE_FLOOR + (1 - COARSE_FLOOR) * closeness(gaps, 0.7 * COARSE), dtype=np.float32
        )
        self._free = np.flatnonzero(free).astype(np.uint32)
        self.area = len(self._free) * size**2
        rows, columns = np.divmod(self._free, free.shape[1])
        tile = max(round(COARSE / size), 1)
        self._candidates = self._free[np.unique(rows // tile * free.shape[1] + columns // tile, True)[1]]

    def enter(self, poses: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        """Poses (n, 3) and their covariances, from the world's frame into the grid's."""
        return (poses - self._origin) @ self._turn, self._turn.T @ covariances @ self._turn

    def leave(self, poses: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        """The inverse of `enter`."""
        poses = poses @ self._turn.T + self._origin
        poses[:, 2] = (poses[:, 2] + math.pi) % math.tau - math.pi
        return poses, self._turn @ covariances @ self._turn.T

    def _centres(self, cells: np.ndarray) -> Floats:
        return np.asarray(np.add(np.divmod(cells, self.distances.shape[1])[::-1], 0.5) * self.resolution)

    def scatter(self, count: int, key: int) -> Floats:
        """Poses (3, count) spread evenly over the free cells."""
        u = uniforms(key, 4 * count).reshape(4, count).astype(float)
        positions = self._centres(self._free[(u[0] * len(self._free)).astype(int)])
        return np.vstack([positions + (u[1:3] - 0.5) * self.resolution, math.tau * u[3]])

    def score_coarsely(self, poses: Singles | Floats, beams: Floats) -> Singles:
        """The log-likelihood on a blurred field, summed over the beams, at each of `poses` (3, n)."""
        return score_poses(np.ascontiguousarray(poses, np.float32), beams, self._coarse, self._coarse_size)

    def cast_rays(self, poses: Floats, beams: Floats, model: BeamModel) -> Floats:
        return cast_rays(poses, beams, self.distances, self._clearance, model)

    def search(
        self, beams: Floats, model: BeamModel, key: int, within: tuple[Floats, float] | None = None
    ) -> tuple[Floats, Floats]:
        """Poses (n, 3) at which the scan fits well, and its mean log-likelihood at each.

        They are anywhere on the map, or `within` a disc, which is given by its centre and radius.
        """
        cells = self._candidates
        if within:
            cells = cells[np.hypot(*(self._centres(cells) - within[0][:, None])) < within[1]]
        if len(cells) > MAX_CANDIDATES:
            places = np.arange(MAX_CANDIDATES) + float(uniforms(branch(key, 2), 1)[0])
            cells = cells[(places * (len(cells) / MAX_CANDIDATES)).astype(int)]
        poses = np.empty((3, len(cells)), np.float32)
        poses[:2] = self._centres(cells) + COARSE * (uniforms(branch(key, 0), 2)[:, None] - 0.5)
        few = _thin(beams, SEARCH_BEAMS)
        best, headings = np.full(poses.shape[1], -np.inf, np.float32), np.zeros(poses.shape[1], np.float32)
        for heading in (np.arange(HEADINGS) + uniforms(branch(key, 1), 1)) * math.tau / HEADINGS:
            poses[2] = heading
            scores = self.score_coarsely(poses, few)
            headings[scores > best] = heading
            np.maximum(best, scores, out=best)
        poses[2] = headings
        found = poses.T.astype(np.float64, order="C")
        found = found[distinct(found, np.argsort(-best, kind="stable"), 1.5 * COARSE, 0.2, SHORTLIST)]
        return climb_each(found, _thin(beams, 2 * SEARCH_BEAMS), self.distances, model, COARSE)


def _thin(beams: Floats, most: int) -> Floats:
    return beams.take(np.linspace(0, len(beams) - 1, min(most, len(beams))).astype(int), axis=0)
