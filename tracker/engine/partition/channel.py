"""Carries a call to the partition that holds what it changes, exactly once.

A method is registered under a name, and called through what that returns. In a single process this is the
method itself. Its arguments must be plain data, which the receiver reads by the method's annotations. One
named `at` is the arrival time, and a last one named `out` stands for the receiver's own events.

Invariants:
- Calls are numbered for each origin, model and destination. The same messages give the same calls under the
  same numbers, so a receiver that has had a number drops it, whatever bundle it comes in.
- Nothing waits in `PartitionChannel` at a dump, so only the numbers are stored.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, ParamSpec, get_type_hints

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine.messages import Event, Message, Rejected
from tracker.engine.partition.ownership import Partition, partition_of

log = logging.getLogger(__name__)

PREFIX = "#/"
"""Begins a forward's topic, which ends with its model. No MQTT message has a wildcard in its topic."""
MOST_BYTES = 500_000

P = ParamSpec("P")
Refusals = list[Rejected] | None


class Item(msgspec.Struct, array_like=True, gc=False):
    method: str
    arguments: msgspec.Raw
    topic: str = ""
    excerpt: bytes = b""
    """Of the message that caused it, if the receiver may have to report a refusal."""


class Call(NamedTuple):
    at: float | None
    run: Callable[[list[Event]], Refusals]
    topic: str
    excerpt: bytes


class Signature(NamedTuple):
    decode: Callable[[Any], tuple[Any, ...]]
    arity: int
    """How many arguments travel."""
    at: int | None
    takes_out: bool


_unpack_bundle = unpacker(tuple[int, str, int, list[Item]]).decode
"""The origin, its model's version, the number of the first item, and the items."""


class PartitionChannel:
    """One model's calls to and from other partitions."""

    def __init__(self, model: str, version: str, partition: Partition | None) -> None:
        self._partition, self._version = partition, version
        self._topic = PREFIX + model
        self.aggregator = partition_of(model, partition.count) if partition else 0
        """The partition that has the model's scores."""
        self.cause = "", b""
        """The topic and excerpt of the message that is being handled."""
        self._methods: dict[str, Callable[..., Refusals]] = {}
        self._waiting: dict[int, list[bytes]] = defaultdict(list)
        self._sent: dict[int, int] = {}
        self._had: dict[int, int] = {}
        self._void: list[str] = []
        """Versions of the model whose state was discarded. What they sent may fit this one no better."""

    def to_owner(self, name: str, method: Callable[P, Refusals]) -> Callable[P, Refusals]:
        """`method`, run where the id that is its first argument is held, which reports what it refuses."""
        if (partition := self._partition) is None:
            return method
        self._methods[name] = method

        def call(*arguments: Any, **_: Any) -> Refusals:
            if (owner := partition_of(arguments[0], partition.count)) == partition.index:
                return self._methods[name](*arguments)
            self._send([owner], name, self.cause, *arguments)
            return None

        return call

    def to_aggregator(self, name: str, method: Callable[P, None]) -> Callable[P, None]:
        """`method`, run where the model's scores are kept."""
        self._methods[name] = method
        if self._partition is None or self._partition.index == self.aggregator:
            return method
        return partial(self._send, [self.aggregator], name, None)

    def to_others(self, name: str, method: Callable[P, None]) -> Callable[P, None]:
        """`method`, run in every partition but this one."""
        self._methods[name] = method
        partition = self._partition
        others = [index for index in range(partition.count) if index != partition.index] if partition else []
        return partial(self._send, others, name, None)

    def take(self) -> Iterator[tuple[int, Message]]:
        """What waits, as bundles with their destinations."""
        if not (self._waiting and self._partition):
            return
        waiting, self._waiting = self._waiting, defaultdict(list)
        for destination, items in waiting.items():
            for bundle in _bundles(items):
                first = self._sent.get(destination, 0)
                self._sent[destination] = first + len(bundle)
                yield (
                    destination,
                    Message(self._topic, pack((self._partition.index, self._version, first, bundle))),
                )

    def receive(self, payload: bytes) -> Iterator[Call]:
        """The calls in a bundle that are news. Each counts as had once it is given."""
        origin, version, first, items = _unpack_bundle(payload)
        had = self._had.get(origin, 0)
        if first > had:
            log.error("%d forwards from partition %d never came, for %s", first - had, origin, self._topic)
        for number in range(max(first, had), first + len(items)):
            self._had[origin] = number + 1
            if version in self._void:
                continue
            item = items[number - first]
            try:
                signature = _signature(method := self._methods[item.method])
                arguments = signature.decode(item.arguments)
            except (KeyError, msgspec.DecodeError):
                log.exception("a forward from partition %d cannot be read by this release", origin)
                continue
            at = None if signature.at is None else arguments[signature.at]
            yield Call(at, partial(_run, method, arguments, signature.takes_out), item.topic, item.excerpt)

    def dump(self) -> list[Any]:
        if self._waiting:
            raise RuntimeError("forwards must be taken, and stored, before the state that sent them")
        return [self._sent, self._had, self._version, self._void]

    def load(self, stored: list[Any], *, discarded: bool = False) -> None:
        self._sent, self._had, version, void = stored
        self._void = sorted({*void, version if discarded else self._version} - {self._version})

    def _send(
        self, destinations: list[int], name: str, cause: tuple[str, bytes] | None, *arguments: Any
    ) -> None:
        packed = msgspec.Raw(pack(arguments[: _signature(self._methods[name]).arity]))
        item = pack(Item(name, packed, *(cause or ())))
        for destination in destinations:
            self._waiting[destination].append(item)


def _run(
    method: Callable[..., Refusals], arguments: tuple[Any, ...], takes_out: bool, out: list[Event]
) -> Refusals:
    return method(*arguments, out) if takes_out else method(*arguments)


def _signature(method: Any) -> Signature:
    return _read_signature(method.__func__)


@cache
def _read_signature(function: Callable[..., Any]) -> Signature:
    hints = get_type_hints(function)
    names = [name for name in hints if name not in ("out", "return")]
    schema = tuple.__class_getitem__(tuple(hints[name] for name in names))
    at = names.index("at") if "at" in names else None
    return Signature(unpacker(schema).decode, len(names), at, "out" in hints)


def _bundles(items: list[bytes]) -> Iterator[list[msgspec.Raw]]:
    bundle: list[msgspec.Raw] = []
    size = 0
    for item in items:
        if bundle and size + len(item) > MOST_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(msgspec.Raw(item))
        size += len(item)
    yield bundle
