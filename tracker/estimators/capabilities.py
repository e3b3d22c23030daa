"""What a family may offer beyond filtering, and the plain data in which it answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.numerics.types import Mask

Capability = Literal["fit", "smooth", "sample", "rank", "draw", "position", "accept"]

ABILITIES: Mapping[Capability, str] = {
    "fit": "be fitted",
    "smooth": "smooth a sequence",
    "sample": "be simulated",
    "rank": "rank what to measure next",
    "draw": "be drawn on a map",
    "position": "say whether a position is in a zone",
    "accept": "accept a new normal",
}
"""Each capability, as it ends the sentence "this family cannot …"."""


class Unsupported(TrackerError):
    """A model was asked for a capability that it lacks. `when` limits that to some of its family's models."""

    def __init__(self, family: str, capability: Capability, when: str = "") -> None:
        super().__init__(f"the {family} family cannot {ABILITIES[capability]} {when}".rstrip())


class Sample(NamedTuple):
    """One moment of a simulated entity. Values are as a message would hold them."""

    truth: Mapping[str, str | float]
    """Each variable's true state or value."""
    readings: Mapping[str, Any]
    """What some of the inputs read."""
    before: float = 0.0
    """For readings that come between two steps, the seconds until the later one. They need no truth."""


@dataclass(frozen=True, slots=True)
class OccupancyGrid:
    """Cells are [row, column], where columns run along the map's own x axis and rows along its y axis."""

    occupied: Mask
    free: Mask
    resolution: float
    """A cell's side, in metres."""
    origin: tuple[float, float, float]
    """The pose, in the world, of the outer corner of cell [0, 0]."""

    def to_world(self, x: float, y: float) -> tuple[float, float]:
        """The place that lies so many metres along the map's own axes."""
        east, north, yaw = self.origin
        return east + x * math.cos(yaw) - y * math.sin(yaw), north + x * math.sin(yaw) + y * math.cos(yaw)


class SiteMap(NamedTuple):
    """What the page draws beneath the entities of one site."""

    landmarks: Mapping[str, tuple[float, float]]
    floor: OccupancyGrid | None = None


class Whereabouts(NamedTuple):
    """Where an entity may be. The page takes its pose from the variables `x`, `y` and `theta`, or
    else `lon`, `lat` and `heading`."""

    site: str
    points: NDArray[Any]
    """(2, n) metres from `origin`, or degrees of longitude and latitude."""
    log_weights: NDArray[Any]
    """(n,)"""
    origin: NDArray[Any]
    """(2,)"""
    placed: bool = True
    """Whether anything is known of the pose yet."""
