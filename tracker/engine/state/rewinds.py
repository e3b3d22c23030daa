"""What an entity stores while its late readings come faster than it can rewind for each."""

import math

import msgspec

from tracker.engine.ingest.readings import Placed


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """What the messages since an entity's last posterior leave for the next one."""

    since: float
    """The entity's clock at that posterior."""
    due: float = math.inf
    """The arrival time at which the next one is made."""
    inputs: list[str] = []
    unusable: dict[str, str] = {}
    readings: Placed = []
    """Kept only if forecasts wait to be scored."""


class Rewinds(msgspec.Struct, array_like=True, gc=False):
    """The work of an entity's long rewinds, which time and further readings pay off."""

    debt: float = 0.0
    """In seconds, as judged from sizes."""
    at: float = -math.inf
    """The arrival time up to which it has been paid."""
    waiting: Waiting | None = None

    def shift(self, seconds: float) -> None:
        if waiting := self.waiting:
            waiting.since += seconds
            waiting.readings = [(ts + seconds, reading) for ts, reading in waiting.readings]
