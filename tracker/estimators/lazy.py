"""Long sequences of steps and beliefs, whose items exist only while they are read."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

from tracker.base.packing import pack, unpack, unpacker
from tracker.estimators.protocol import Step

Item = TypeVar("Item")

KEPT_BYTES = 32 * 2**20
_OVERHEAD = 4096
"""The bytes that a state's objects take beyond its numbers."""

_unpack_step = unpacker(
    tuple[float, tuple[tuple[str, Any], ...], dict[str, Any], dict[str, Any], float, int]
).decode


class _Lazy(Sequence[Item]):
    """It reads, and compares, like a list."""

    @abstractmethod
    def _item(self, place: int) -> Item: ...

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        places = range(len(self))[index]
        return list(map(self._item, places)) if isinstance(places, range) else self._item(places)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))


class Mapped(_Lazy[Item]):
    """`map` over sequences or arrays of one length, worked out again at each reading."""

    def __init__(self, function: Callable[..., Item], *columns: Any) -> None:
        self._function, self._columns = function, columns

    def __len__(self) -> int:
        return len(self._columns[0])

    def _item(self, place: int) -> Item:
        return self._function(*[column[place] for column in self._columns])


class _Packed(_Lazy[bytearray]):
    """Strings of bytes, end to end."""

    def __init__(self, items: Iterable[bytes] = ()) -> None:
        self._bytes, self._bounds = bytearray(), array("q", [0])
        for item in items:
            self.append(item)

    def append(self, item: bytes) -> None:
        self._bytes += item
        self._bounds.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _item(self, place: int) -> bytearray:
        return self._bytes[self._bounds[place] : self._bounds[place + 1]]


class PackedSteps(Mapped[Step]):
    """As in a rewind window, a value that was a tuple comes back as a list."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self._packed = _Packed(map(pack_step, steps))
        super().__init__(unpack_step, self._packed)

    def append(self, step: Step) -> None:
        self._packed.append(pack_step(step))


def in_order(backwards: Iterable[Item]) -> Sequence[Item]:
    """What a backward pass gives, packed as it comes, from the first to the last."""
    packed = _Packed(map(pack, backwards))
    return Mapped(lambda place: unpack(packed[place]), range(len(packed))[::-1])


def backwards(
    advance: Callable[[Item, Step], Item], start: Item, steps: Sequence[Step]
) -> Iterator[tuple[int, Item]]:
    """Each step's place and a filter's state after it, the last first.

    It keeps `KEPT_BYTES` of states as checkpoints, and filters again between them in the same way. A level
    more takes one more pass, and serves many times as many steps.
    """

    def through(state: Item, places: range) -> Iterator[tuple[int, Item]]:
        stride, total, kept = 1, 0, list[tuple[int, Item, int]]()
        for offset, place in enumerate(places):
            state = advance(state, steps[place])
            if offset % stride == 0:
                kept.append((place, state, size := len(pack(state)) + _OVERHEAD))
                total += size
                # States grow and shrink, so the stride cannot be known at the start.
                while total > KEPT_BYTES and len(kept) > 4:
                    stride, kept = 2 * stride, kept[::2]
                    total = sum(size for _, _, size in kept)
        end = places.stop
        while kept:
            place, state, _ = kept.pop()
            yield from through(state, range(place + 1, end))
            yield place, state
            end = place

    return through(start, range(len(steps)))


def pack_step(step: Step) -> bytes:
    """As MessagePack, without the names of its fields."""
    return pack((step.elapsed, step.fresh, step.during, step.after, step.ts, step.key))


def unpack_step(packed: bytes | bytearray) -> Step:
    """The reverse of `pack_step`."""
    return Step(*_unpack_step(packed))
