"""The readings of a rewind window, in one buffer, since an object for each would triple a fleet's memory."""

from array import array
from typing import TYPE_CHECKING, Any

import msgspec

from tracker.base.packing import pack, unpack

if TYPE_CHECKING:
    Times = array[float]
    Offsets = array[int]
else:
    Times = Offsets = array

Entry = list[Any]
"""A stored reading: its id or None, and its values."""


class ReadingBuffer(msgspec.Struct, array_like=True, gc=False):
    """A sequence of moments, each a list of entries. A change costs as much as what comes after it."""

    data: bytearray = msgspec.field(default_factory=bytearray)
    bounds: Offsets = msgspec.field(default_factory=lambda: array("q", [0]))
    """Where each moment starts and the last one ends. `bounds[0]` stands for the start of `data`."""

    def __getitem__(self, index: int) -> list[Entry]:
        bounds = self.bounds
        entries: list[Entry] = unpack(self.data[bounds[index] - bounds[0] : bounds[index + 1] - bounds[0]])
        return entries

    def append(self, entries: object) -> None:
        packed = pack(entries)
        self.data += packed
        self.bounds.append(self.bounds[-1] + len(packed))

    def replace(self, start: int, end: int, entries: list[Entry]) -> None:
        """Puts one moment in place of those from `start` up to `end`, or none if it has no entries."""
        bounds, packed = self.bounds, pack(entries) if entries else b""
        self.data[bounds[start] - bounds[0] : bounds[end] - bounds[0]] = packed
        growth = bounds[start] + len(packed) - bounds[end]
        bounds[start + bool(entries) :] = array("q", [bound + growth for bound in bounds[end:]])

    def drop_first(self, count: int) -> None:
        del self.data[: self.bounds[count] - self.bounds[0]], self.bounds[:count]
