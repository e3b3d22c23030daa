"""What a partition's entity keeps of the readings that have left its rewind window.

The window itself is the same as in one process, and so is every posterior that depends on its reach. The
reserve is touched only for a reading that the window would refuse.
"""

import math
from array import array
from typing import TYPE_CHECKING

import msgspec

from tracker.engine.state.stamps import ReadingBuffer
from tracker.engine.state.window import MAX_STAMPS, Window
from tracker.estimators.stepper import Fault, FilterState

if TYPE_CHECKING:
    Times = array[float]
else:
    Times = array


class Segment(msgspec.Struct, array_like=True, gc=False):
    """Successive readings, and the belief just before them."""

    base: FilterState
    began: float = math.inf
    ended: float = math.inf
    """The arrival times at which its first and last readings left the window, once `expire` has seen them."""
    times: Times = msgspec.field(default_factory=lambda: array("d"))
    readings: ReadingBuffer = msgspec.field(default_factory=ReadingBuffer)
    conflicts: dict[float, Fault] = {}


class Reserve(msgspec.Struct, array_like=True, gc=False):
    """It reaches back `Window.grace` seconds in event time, and within `window_bytes` in arrival time too."""

    version: str
    """Of the model that made its beliefs."""
    segments: list[Segment] = []
    """The oldest first. The last one ends where the window begins."""

    def open_segment(self, base: FilterState, window: Window) -> Segment:
        """The one for the readings that follow `base`. Each costs a state, so there are few."""
        if self.segments:
            last, half = self.segments[-1], window.grace / 2
            long = base.ts - last.base.ts >= half and half <= last.ended - last.began < math.inf
            if not long and len(last.readings.data) < max(window.most_bytes, self._bytes()) / 3:
                last.ended = math.inf
                return last
        self.segments.append(Segment(base))
        return self.segments[-1]

    def expire(self, newest: float, at: float, window: Window) -> None:
        """Drops the segments that no reading may still come for. Call it after each message."""
        segments = self.segments
        for segment in segments:
            if segment.ended == math.inf:
                segment.began, segment.ended = min(segment.began, at), at
        while segments:
            promised = segments[0].times[-1] >= newest - window.grace and self._bytes() <= window.ceiling
            if promised and sum(len(each.times) for each in segments[1:]) < MAX_STAMPS:
                return
            if at - segments[0].ended < window.grace and self._bytes() <= window.most_bytes:
                return
            del segments[0]

    def _bytes(self) -> int:
        return sum(len(each.readings.data) for each in self.segments)
