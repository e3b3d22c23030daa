"""The readings that share a stamp: packed while they are only read, and indexed while they are edited."""

from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import Observation

if TYPE_CHECKING:
    Offsets = array[int]
else:
    Offsets = array

Entry = Sequence[Any]
"""A stored reading: its id or None, and its values."""

_unpack_unread = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class ReadingBuffer(msgspec.Struct, array_like=True, gc=False):
    """A list of entries for each stamp, in one buffer, since an object for each would triple the memory."""

    data: bytearray = msgspec.field(default_factory=bytearray)
    bounds: Offsets = msgspec.field(default_factory=lambda: array("q", [0]))
    """Where each list starts and the last one ends. `bounds[0]` stands for the start of `data`."""

    def __getitem__(self, index: int) -> list[Entry]:
        bounds = self.bounds
        entries: list[Entry] = unpack(self.data[bounds[index] - bounds[0] : bounds[index + 1] - bounds[0]])
        return entries

    def count(self, index: int) -> int:
        """The length of one list, without unpacking its entries."""
        bounds = self.bounds
        return len(_unpack_unread(self.data[bounds[index] - bounds[0] : bounds[index + 1] - bounds[0]]))

    def append(self, entries: object) -> None:
        packed = pack(entries)
        self.data += packed
        self.bounds.append(self.bounds[-1] + len(packed))

    def extend(self, other: "ReadingBuffer", start: int, end: int) -> None:
        """Appends another buffer's lists from `start` up to `end`."""
        bounds, shift = other.bounds, self.bounds[-1] - other.bounds[start]
        self.data += other.data[bounds[start] - bounds[0] : bounds[end] - bounds[0]]
        self.bounds.extend([bound + shift for bound in bounds[start + 1 : end + 1]])

    def split_off(self, start: int) -> "ReadingBuffer":
        """Removes the lists from `start` on, and returns them."""
        offset = self.bounds[start] - self.bounds[0]
        tail = ReadingBuffer(self.data[offset:], self.bounds[start:])
        del self.data[offset:], self.bounds[start + 1 :]
        return tail

    def drop_first(self, count: int) -> None:
        del self.data[: self.bounds[count] - self.bounds[0]], self.bounds[:count]


class OpenStamp(msgspec.Struct, array_like=True, dict=True):
    """One stamp's readings, unpacked. An edit or a question costs the same however many there are."""

    named: dict[str, dict[str, Value]] = {}
    """By id."""
    unnamed: list[dict[str, Value]] = []
    edited: bool = False
    changed: bool = False
    """Whether an edit changed its evidence, which a twin of a stored reading does not."""
    size: int = 0
    """About its bytes when packed."""

    @classmethod
    def of(cls, readings: ReadingBuffer, index: int) -> "OpenStamp":
        entries, size = readings[index], readings.bounds[index + 1] - readings.bounds[index]
        named = {id: values for id, values in entries if id is not None}
        return cls(named, [values for id, values in entries if id is None], size=size)

    def __len__(self) -> int:
        return len(self.named) + len(self.unnamed)

    def entries(self) -> list[Entry]:
        return [*((None, values) for values in self.unnamed), *self.named.items()]

    def has_input(self, name: str) -> bool:
        return bool(self._tally.get(name))

    def has_all(self, observations: Iterable[Observation]) -> bool:
        return all(_hashable(value) in self._tally.get(name, ()) for name, value in observations)

    def put(self, id: str | None, values: dict[str, Value]) -> bool:
        """Adds a reading, in place of any with its id. True if that changes the evidence."""
        changed = not (len(self) and self.has_all(values.items()))
        _add(self._tally, values)
        if id is None:
            self.unnamed.append(values)
        else:
            changed |= self.withdraw(id)
            self.named[id] = values
        self.edited, self.size = True, self.size + len(pack((id, values)))
        return changed

    def withdraw(self, id: str) -> bool:
        """Removes the reading with an id, if there is one. True if no other gave all that it did."""
        if id not in self.named:
            return False
        tally, missed, values = self._tally, False, self.named.pop(id)
        for name, value in values.items():
            counts, key = tally[name], _hashable(value)
            counts[key] -= 1
            if not counts[key]:
                del counts[key]
                missed = True
        self.edited, self.size = True, self.size - len(pack((id, values)))
        return missed

    @cached_property
    def _tally(self) -> dict[str, Counter[Hashable]]:
        """For each input, how many readings give each value."""
        tally: dict[str, Counter[Hashable]] = {}
        for values in (*self.unnamed, *self.named.values()):
            _add(tally, values)
        return tally


def distinct_observations(entries: list[Entry]) -> list[Observation]:
    """The distinct values at one stamp, by input and then by value."""
    observations = sorted(each for _, values in entries for each in values.items())
    return [each for i, each in enumerate(observations) if not i or each != observations[i - 1]]


def _add(tally: dict[str, Counter[Hashable]], values: Mapping[str, Value]) -> None:
    for name, value in values.items():
        if name not in tally:
            tally[name] = Counter()
        tally[name][_hashable(value)] += 1


def _hashable(value: Value) -> Hashable:
    return value if isinstance(value, float | str | int) else pack(value)
