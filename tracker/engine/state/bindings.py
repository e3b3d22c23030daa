"""Which entity each device stood for, and when."""

import math
from bisect import bisect_left, bisect_right

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.base.times import format_time
from tracker.engine.messages import Rejected
from tracker.engine.state.entity import Feed
from tracker.errors import excerpt

MAX_CHANGES = 64
"""For one device. Older ones are forgotten."""
MAX_UNCLAIMED = 20_000


class Device(msgspec.Struct, array_like=True, gc=False):
    """One device's bindings over time."""

    times: list[float] = []
    """Ascending. From `times[i]` until the next, readings go to `entities[i]`."""
    entities: list[str | None] = []


class _Stored(msgspec.Struct, array_like=True):
    devices: dict[str, Device]
    feeds: dict[str, dict[str, Feed]]
    unclaimed: dict[str, dict[str, Feed]] = {}


_unpack = unpacker(_Stored).decode


class Bindings:
    """One model's devices."""

    def __init__(self, most: int) -> None:
        self.devices: dict[str, Device] = {}
        """Every device that has been bound."""
        self.feeds: dict[str, dict[str, Feed]] = {}
        """What each device last said of its availability, whether it is bound or not."""
        self.unclaimed: dict[str, dict[str, Feed]] = {}
        """What shared availability topics said of ids that were no entities then, the latest last."""
        self._most = most
        self._packed: bytes | None = None

    def entity_at(self, device: str, ts: float) -> str | None:
        known = self.devices.get(device)
        index = bisect_right(known.times, ts) if known else 0
        return known.entities[index - 1] if known and index else None

    def require(self, device: str, ts: float) -> str:
        """The entity at `ts`, or a refusal that names the device."""
        if (entity := self.entity_at(device, ts)) is None:
            when = f" at {format_time(ts)}" if ts < math.inf else ""
            raise Rejected("unbound", f"device {excerpt(device)} is bound to no entity{when}")
        return entity

    def entities_from(self, device: str, ts: float) -> list[str]:
        """Those bound at `ts` or later."""
        known = self.devices.get(device) or Device()
        start = max(0, bisect_right(known.times, ts) - 1)
        return list(dict.fromkeys(filter(None, known.entities[start:])))

    def bind(self, device: str, entity: str | None, ts: float) -> float:
        """Holds from `ts` until the device's next change, whose time it returns. None unbinds."""
        self._require_room(device, len(self.devices), known=device in self.devices)
        known = self.devices.setdefault(device, Device())
        start, end = bisect_left(known.times, ts), bisect_right(known.times, ts)
        if not end and len(known.times) >= MAX_CHANGES:
            raise Rejected("limit", f"this is before the {MAX_CHANGES} changes that a device keeps")
        until = known.times[end] if end < len(known.times) else math.inf
        known.times[start:end], known.entities[start:end] = [ts], [entity]
        del known.times[:-MAX_CHANGES], known.entities[:-MAX_CHANGES]
        self._packed = None
        return until

    def report(self, feed: Feed) -> None:
        self._require_room(feed.device, len(self.feeds), known=feed.device in self.feeds)
        self.feeds.setdefault(feed.device, {})[feed.key] = feed
        self._packed = None

    def hold(self, name: str, feed: Feed) -> None:
        """Keeps it for an entity that may come. Other devices are no fault, so the oldest give way."""
        self.unclaimed[name] = self.unclaimed.pop(name, {}) | {feed.key: feed}
        if len(self.unclaimed) > MAX_UNCLAIMED:
            del self.unclaimed[next(iter(self.unclaimed))]
        self._packed = None

    def release(self, name: str) -> None:
        """Drops what is held for an id."""
        if self.unclaimed.pop(name, None):
            self._packed = None

    def copy(self, device: str, source: "Bindings") -> None:
        if known := source.devices.get(device):
            self.devices[device] = Device(list(known.times), list(known.entities))
        if device in source.feeds:
            self.feeds[device] = dict(source.feeds[device])
        if device in source.unclaimed:
            self.unclaimed[device] = source.unclaimed[device]
        self._packed = None

    def forget(self, device: str) -> None:
        self.devices.pop(device, None)
        self.feeds.pop(device, None)
        self._packed = None

    def dump(self) -> bytes:
        if self._packed is None:
            self._packed = pack(_Stored(self.devices, self.feeds, self.unclaimed))
        return self._packed

    def load(self, packed: bytes) -> None:
        self.devices, self.feeds, self.unclaimed = msgspec.structs.astuple(_unpack(packed))
        self._packed = packed

    def _require_room(self, device: str, count: int, *, known: bool) -> None:
        if not known and count >= self._most:
            raise Rejected(
                "limit",
                f"no room for device {excerpt(device)}: the model has as many as its max_entities "
                f"allows here, {self._most:,}; unbind one with `forget`",
            )
