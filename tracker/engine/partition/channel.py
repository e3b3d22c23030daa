"""Carries a message to the partition that holds what it changes, exactly once.

Invariants:
- Forwards are numbered for each origin, model and destination. The same input gives the same forwards under
  the same numbers, so a receiver that has had a number drops it, whatever batch it comes in.
- Nothing waits in `PartitionChannel` at a dump, so only the numbers are stored.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine.messages import Message
from tracker.engine.partition.forwards import KINDS, Corrections, ForAggregator, ForOwner, Forward
from tracker.engine.partition.ownership import Partition, partition_of

log = logging.getLogger(__name__)

PREFIX = "#/"
"""Begins a batch's topic, which ends with its model. No MQTT message has a wildcard in its topic."""
MOST_BYTES = 500_000


class Envelope(msgspec.Struct, array_like=True, gc=False):
    """One forward. It is decoded apart from its batch, so that one of an unknown kind costs no other."""

    kind: str
    body: msgspec.Raw
    topic: str = ""
    excerpt: bytes = b""
    """Of the MQTT message that caused it, if the receiver may have to report a refusal."""
    waited: bool = False
    """As for that message."""


_unpack_batch = unpacker(tuple[int, str, int, list[Envelope]]).decode
"""The origin, its model's version, the number of the first forward, and the forwards."""
_UNPACK = {name: unpacker(kind).decode for kind, name in KINDS.items()}


class PartitionChannel:
    """One model's messages to and from other partitions. In a single process it forwards nothing."""

    def __init__(self, model: str, version: str, partition: Partition | None) -> None:
        self.partition, self._version, self._topic = partition, version, PREFIX + model
        self.aggregator = partition_of(model, partition.count) if partition else 0
        """The partition that has the model's scores. It stays the same if the model is renamed."""
        self.former_names: list[str] = []
        """Those that the model has had, under which forwards may still be on their way."""
        self.cause = "", b"", False
        """The topic, excerpt and `waited` of the message that is being handled."""
        self._waiting: dict[int, list[bytes]] = defaultdict(list)
        self._sent: dict[int, int] = {}
        self._received: dict[int, int] = {}
        self._void: list[str] = []
        """Versions of the model whose state was discarded. What they sent may fit this one no better."""

    def forward_to_owner(self, message: ForOwner) -> bool:
        """Sends a message to the partition that has its entity. False, with nothing sent, if this one has."""
        here = self.partition
        return here is not None and self._send(partition_of(message.entity, here.count), message, *self.cause)

    def forward_to_aggregator(self, message: ForAggregator) -> bool:
        """Sends a message to the partition that has the scores. False, with nothing sent, if this one has."""
        return self._send(self.aggregator, message)

    def broadcast(self, message: Corrections) -> None:
        """Sends a message to every partition but this one."""
        for index in range(self.partition.count if self.partition else 0):
            self._send(index, message)

    def take(self) -> Iterator[tuple[int, Message]]:
        """What waits, as batches with their destinations."""
        if not (self._waiting and self.partition):
            return
        waiting, self._waiting = self._waiting, defaultdict(list)
        for destination, envelopes in waiting.items():
            for batch in _batches(envelopes):
                first = self._sent.get(destination, 0)
                self._sent[destination] = first + len(batch)
                payload = pack((self.partition.index, self._version, first, batch))
                yield destination, Message(self._topic, payload)

    def receive(self, payload: bytes) -> Iterator[tuple[Forward, Envelope]]:
        """The messages in a batch that are news. Each counts as received once it is given."""
        origin, version, first, envelopes = _unpack_batch(payload)
        had = self._received.get(origin, 0)
        if first > had:
            log.error("%d forwards from partition %d never came, for %s", first - had, origin, self._topic)
        for number in range(max(first, had), first + len(envelopes)):
            self._received[origin] = number + 1
            if version in self._void:
                continue
            envelope = envelopes[number - first]
            try:
                message = _UNPACK[envelope.kind](envelope.body)
            except (KeyError, msgspec.DecodeError):
                log.exception("a forward from partition %d cannot be read by this release", origin)
                continue
            yield message, envelope

    def dump(self) -> list[Any]:
        if self._waiting:
            raise RuntimeError("forwards must be taken, and stored, before the state that sent them")
        return [self._sent, self._received, self._version, self._void, self.aggregator, self.former_names]

    def load(self, stored: list[Any], *, discarded: bool = False) -> None:
        self._sent, self._received, version, void = stored[:4]
        self.aggregator, self.former_names = stored[4:] or (self.aggregator, [])
        self._void = sorted({*void, version if discarded else self._version} - {self._version})

    def keep_name(self, former: str) -> None:
        """For a model that has just been renamed, since other partitions may not know its new name yet."""
        self.former_names, self._topic = [*self.former_names, former], PREFIX + former

    def _send(
        self, destination: int, message: Forward, topic: str = "", excerpt: bytes = b"", waited: bool = False
    ) -> bool:
        if self.partition is None or destination == self.partition.index:
            return False
        envelope = Envelope(KINDS[type(message)], msgspec.Raw(pack(message)), topic, excerpt, waited)
        self._waiting[destination].append(pack(envelope))
        return True


def stored_aggregator(model: str, dump: list[Any], partition: Partition) -> int:
    """The partition that has the scores of a model that was stored under this name."""
    return int(dump[4]) if len(dump) > 4 else partition_of(model, partition.count)


def _batches(envelopes: list[bytes]) -> Iterator[list[msgspec.Raw]]:
    batch: list[msgspec.Raw] = []
    size = 0
    for envelope in envelopes:
        if batch and size + len(envelope) > MOST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(msgspec.Raw(envelope))
        size += len(envelope)
    yield batch
