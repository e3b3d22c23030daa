"""What a family may offer beyond filtering, and the plain data in which it answers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from tracker.errors import TrackerError

Capability = Literal["fit", "smooth", "sample", "rank", "draw"]

ABILITIES: Mapping[Capability, str] = {
    "fit": "be fitted",
    "smooth": "smooth a sequence",
    "sample": "be simulated",
    "rank": "rank what to measure next",
    "draw": "be drawn on a map",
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


class Grid(Protocol):
    """An occupancy grid. Cells are [row, column], with columns along the grid's own x axis."""

    @property
    def occupied(self) -> NDArray[Any]: ...
    @property
    def free(self) -> NDArray[Any]: ...
    @property
    def resolution(self) -> float:
        """A cell's side, in metres."""

    @property
    def origin(self) -> tuple[float, float, float]:
        """The pose, in the world, of the outer corner of cell [0, 0]."""


class SiteMap(NamedTuple):
    """What the page draws beneath the entities of one site."""

    landmarks: Mapping[str, tuple[float, float]]
    floor: Grid | None = None


class Whereabouts(NamedTuple):
    """Where an entity may be. The page takes its pose from the variables `x`, `y` and `theta`."""

    site: str
    points: NDArray[Any]
    """(2, n) metres from `origin`."""
    log_weights: NDArray[Any]
    """(n,)"""
    origin: NDArray[Any]
    """(2,)"""
    placed: bool = True
    """Whether anything is known of the pose yet."""
