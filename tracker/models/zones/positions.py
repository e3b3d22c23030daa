"""The joint belief about two variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.numerics.types import Floats

Pair = tuple[str, str]
"""The names of two variables that form a position: the eastward one first, or the longitude."""

LONGITUDES, LATITUDES = ("lon", "lng", "long", "longitude"), ("lat", "latitude")


class Positions(NamedTuple):
    """A weighted mixture of Gaussians in a plane, in the variables' own units."""

    weights: Floats
    """(count,), which add up to 1."""
    means: Floats
    """(2, count)"""
    covariances: Floats | None = None
    """(count, 2, 2), or None for points that were sampled from the belief."""
    site: str = ""
    """The map that they are on, where a model has several."""
    placed: bool = True
    """False while they only stand for "anywhere", before the first reading that locates the entity."""

    def moments(self) -> "Positions":
        """The one Gaussian with their mean and covariance."""
        mean = self.means @ self.weights
        offsets = self.means - mean[:, None]
        spread = (offsets * self.weights) @ offsets.T
        if self.covariances is not None:
            spread += np.tensordot(self.weights, self.covariances, 1)
        return Positions(np.ones(1), mean[:, None], spread[None], self.site, self.placed)


def is_coordinate(name: str) -> bool:
    """Whether it is named as a latitude or a longitude, whose seventh decimal is a centimetre."""
    return name.casefold() in (*LONGITUDES, *LATITUDES)


def evenly_weighted(points: Floats) -> Positions:
    """Of (2, count) sampled points."""
    return Positions(np.full(points.shape[1], 1 / points.shape[1]), points)


def pooled(shares: Sequence[float], parts: Sequence[Positions]) -> Positions:
    """A mixture of mixtures. Points among Gaussians become Gaussians of no width."""
    weights = np.concatenate([share * part.weights for share, part in zip(shares, parts, strict=True)])
    means, heaviest = np.hstack([part.means for part in parts]), parts[int(np.argmax(shares))]
    if all(part.covariances is None for part in parts):
        return heaviest._replace(weights=weights, means=means)
    each = [np.zeros((len(it.weights), 2, 2)) if it.covariances is None else it.covariances for it in parts]
    return heaviest._replace(weights=weights, means=means, covariances=np.concatenate(each))
