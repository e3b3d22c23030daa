"""What an entity stores of its devices' clocks."""

import math
from typing import Any

import msgspec

SLEW = 0.1
"""The share of time that an entity's clock gives up while it falls back to a device's."""


class Correction(msgspec.Struct, array_like=True, gc=False):
    """How the stamps of some inputs are moved onto the entity's clock."""

    inputs: list[str]
    stamp: float
    """The device's, when this began."""
    offset: float | None
    """None if the clock is stuck at `stamp`."""
    slews: bool = False
    """Whether the offset shrinks to nothing, since the device is right and the entity's clock is ahead."""
    digest: int = 0
    """Of the last values under a stuck stamp."""

    def apply(self, stamp: float) -> float:
        offset = self.offset or 0.0
        return stamp + (max(0.0, offset - SLEW * max(0.0, stamp - self.stamp)) if self.slews else offset)


class DoubtfulReading(msgspec.Struct, array_like=True, gc=False):
    """A reading that was stored or refused by its stamp, and is stored again if that proves wrong."""

    id: str
    stamp: float
    at: float | None
    values: dict[str, Any]


class Stall(msgspec.Struct, array_like=True, gc=False):
    """Successive messages whose stamps did not move their inputs on."""

    inputs: list[str]
    first: float
    began: float | None
    """The first one's stamp, and its arrival."""
    last: float
    digest: int
    count: int = 1
    readings: list[DoubtfulReading] = []


class Clock(msgspec.Struct, array_like=True, gc=False):
    """How an entity's stamps relate to their arrival times."""

    lag: float = 0.0
    """Arrival time less the entity's clock."""
    steady: bool = False
    """Whether stamps have been seen to keep pace with arrivals, which a backlog's do not."""
    borrowed: int = 0
    """How many unstamped messages have relied on a lag that is not."""
    batching: float = 0.0
    """How long readings have lately been held back, to be sent together."""
    stamped: float = -math.inf
    """The newest stamp that a device gave."""
    coarse: bool = False
    """Whether several readings to a stamp are usual."""
    stall: Stall | None = None
    corrections: list[Correction] | None = None
