"""A partition's input, as it is written to the stream and read back.

Invariants:
- Each source, such as a slot or another partition, appends to a partition one message at a time, numbered.
- The reader drops a number that it has had, and all that comes from an epoch older than the source's newest.
  The replaced holder can no longer acknowledge that to the broker or checkpoint past it, so it comes again.
- What the reader drops depends on the stream alone, so a replay drops the same.
"""

import asyncio
import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine import Message
from tracker.service.cluster.jetstream import JetStream
from tracker.service.mqtt.intake import REMEMBERED_DELIVERIES

log = logging.getLogger(__name__)

MOST_MESSAGES = 256
"""In one record, which a handover waits for."""
GENERATION = 4096
"""Deliveries whose marks are forgotten together. A slot writes to each partition at least this often."""


class Record(msgspec.Struct, array_like=True, gc=False):
    messages: list[Message] = []
    marks: list[int] = []
    """From a slot, each message's packet id and hash: negative if flagged as a duplicate, and 0 at QoS 0."""
    passed: int = 0
    """All of the slot's deliveries since its last record here. Packet ids wrap, so marks must age."""
    tick: float | None = None


class _Part(msgspec.Struct, array_like=True, gc=False):
    source: str
    epoch: int
    number: int
    data: bytes
    last: bool


class Producer(msgspec.Struct, array_like=True):
    """What a partition knows of one that writes to it."""

    epoch: int = 0
    number: int = 0
    unfinished: bytes = b""
    generations: list[Any] = []
    """Arrays of marks, the newest last."""
    passed: int = 0

    def sift(self, record: Record) -> list[Message]:
        """Leaves out the broker's redeliveries."""
        aged, self.passed = divmod(self.passed + record.passed, GENERATION)
        kept = REMEMBERED_DELIVERIES // GENERATION + 1
        self.generations += [array("q") for _ in range(min(kept, aged or not self.generations))]
        del self.generations[:-kept]
        messages = record.messages
        if min(record.marks, default=0) < 0:
            known = set(chain(*self.generations))
            messages = [each for each, mark in zip(messages, record.marks, strict=True) if -mark not in known]
        self.generations[-1].extend(map(abs, filter(None, record.marks)))
        return messages


_unpack_part, _unpack_record = unpacker(_Part).decode, unpacker(Record).decode


class Writer:
    """One holder's appends as one source. Its calls must not overlap."""

    def __init__(self, nats: JetStream, source: str, epoch: int) -> None:
        self._nats, self._source, self._epoch = nats, source, epoch
        self._numbers: Counter[int] = Counter()

    async def append(self, records: Mapping[int, Record]) -> None:
        """Takes a record for each of some partitions, and returns once the stream has them all."""
        await asyncio.gather(*(self._append(*each) for each in records.items()))

    async def _append(self, partition: int, whole: Record) -> None:
        size = self._nats.chunk_bytes
        for data in map(pack, _shorten(whole)):
            for start in range(0, len(data), size):
                self._numbers[partition] += 1
                number, end = self._numbers[partition], start + size
                part = _Part(self._source, self._epoch, number, data[start:end], end >= len(data))
                await self._nats.append(f"log.{partition}", pack(part))


def _shorten(whole: Record) -> Iterable[Record]:
    for start in range(0, len(whole.messages) or 1, MOST_MESSAGES):
        end = start + MOST_MESSAGES
        passed, tick = 0 if start else whole.passed, whole.tick if end >= len(whole.messages) else None
        yield Record(whole.messages[start:end], whole.marks[start:end], passed, tick)


class Reader:
    """`sources` belongs in the checkpoint."""

    def __init__(self, sources: dict[str, Producer]) -> None:
        self.sources = sources
        self.redelivered = 0

    def read(self, data: bytes) -> Record | None:
        """What is news in the stream's next message."""
        part = _unpack_part(data)
        source = self.sources.setdefault(part.source, Producer())
        if (part.epoch, part.number) <= (source.epoch, source.number):
            return None
        if part.epoch > source.epoch:
            source.epoch, source.number, source.unfinished = part.epoch, 0, b""
        gap, source.number = part.number - source.number - 1, part.number
        source.unfinished = part.data if gap else source.unfinished + part.data
        if gap:
            log.error("NATS has lost %d records that it had acknowledged to %s", gap, part.source)
        if not part.last:
            return None
        packed, source.unfinished = source.unfinished, b""
        try:
            record: Record = _unpack_record(packed)
        except msgspec.DecodeError:
            log.error("a record from %s is damaged, and is skipped", part.source)
            return None
        if record.passed or record.marks:
            count, record.messages = len(record.messages), source.sift(record)
            self.redelivered += count - len(record.messages)
        return record
