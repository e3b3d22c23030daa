"""A partition's input, as it is written to the stream and read back.

Invariants:
- Each source, the intake or a partition, appends to a partition one message at a time, numbered.
- The reader drops a number that it has had, and all that comes from an epoch older than the source's newest.
  The replaced holder can no longer acknowledge that to the broker or checkpoint past it, so it comes again.
- What the reader drops depends on the stream alone, so a replay drops the same.
- Every message names the latest config that its source knows to be in the logs. So a partition has changed
  its config before it takes a forward from one that was quicker.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine import Message
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.service.cluster.jetstream import JetStream
from tracker.service.configs import NO_RECORD, ConfigRecord
from tracker.service.mqtt.connection import Traffic
from tracker.service.mqtt.redelivery import GENERATION, REMEMBERED_DELIVERIES, SeenDeliveries

log = logging.getLogger(__name__)

INTAKE = "intake"
"""Its name as a source."""
SORTING_SLICE = 0.01
"""Seconds after which the event loop gets a turn, for heartbeats and the broker's socket."""
MOST_MESSAGES = 256
"""In one record, which a handover waits for."""


class Record(msgspec.Struct, array_like=True, gc=False):
    """What one source adds to one partition's log at a time."""

    messages: list[Message] = []
    marks: list[int] = []
    """From a session at the broker, as in `Arrivals`."""
    passed: int = 0
    """All of the session's deliveries since its last record here, by which marks age."""
    tick: float | None = None


class _Part(msgspec.Struct, array_like=True, gc=False):
    source: str
    epoch: int
    number: int
    data: bytes
    last: bool
    config: ConfigRecord = NO_RECORD


class Producer(SeenDeliveries):
    """What a partition knows of one that writes to it. The base's fields are stored after these."""

    epoch: int = 0
    number: int = 0
    unfinished: bytes = b""

    def sift(self, record: Record) -> list[Message]:
        """Leaves out the broker's redeliveries, and takes their marks from the record."""
        self.age(record.passed)
        messages = self.fresh(record.messages, record.marks)
        self.generations[-1].extend(map(abs, filter(None, record.marks)))
        if len(messages) < len(record.messages):
            kept = set(map(id, messages))
            record.marks = [
                mark for it, mark in zip(record.messages, record.marks, strict=True) if id(it) in kept
            ]
        return messages


_unpack_part, _unpack_record = unpacker(_Part).decode, unpacker(Record).decode


class Writer:
    """One holder's appends as one source. Its calls must not overlap."""

    def __init__(self, nats: JetStream, source: str, epoch: int) -> None:
        self._nats, self._source, self._epoch = nats, source, epoch
        self._numbers: Counter[int] = Counter()
        self.config = NO_RECORD

    async def append(self, records: Mapping[int, Record]) -> None:
        """Takes a record for each of some partitions, and returns once the stream has them all."""
        await asyncio.gather(*(self._append(*each) for each in records.items()))

    async def _append(self, partition: int, whole: Record) -> None:
        size = self._nats.chunk_bytes
        for data in map(pack, _shorten(whole)):
            for start in range(0, len(data), size):
                self._numbers[partition] += 1
                number, end = self._numbers[partition], start + size
                part = _Part(
                    self._source, self._epoch, number, data[start:end], end >= len(data), self.config
                )
                await self._nats.append(f"log.{partition}", pack(part))


class SessionWriter(Writer):
    """Appends a session's deliveries, with all that partitions need to recognise those that come again."""

    def __init__(self, nats: JetStream, source: str, epoch: int, partitions: int) -> None:
        super().__init__(nats, source, epoch)
        self._passed = [0] * partitions

    async def sort(
        self, messages: Sequence[Message], marks: Sequence[int], dispatcher: Dispatcher
    ) -> defaultdict[int, Record]:
        """The records for the session's next deliveries, which the caller must append."""
        records: defaultdict[int, Record] = defaultdict(Record)
        ends = time.perf_counter() + SORTING_SLICE
        for message, mark in zip(messages, marks, strict=True):
            for partition in dispatcher.partitions(message):
                record = records[partition]
                record.messages.append(message)
                record.marks.append(mark)
            if time.perf_counter() > ends:
                await asyncio.sleep(0)
                ends = time.perf_counter() + SORTING_SLICE
        # Every partition hears of the deliveries that pass it by, since its marks must age.
        passed = len(marks) - marks.count(0)
        for partition in range(len(self._passed)):
            self._passed[partition] += passed
            if partition in records or self._passed[partition] >= GENERATION:
                records[partition].passed, self._passed[partition] = self._passed[partition], 0
        return records

    async def forget(self) -> None:
        """Has every partition drop its marks, since the session that they were of has ended."""
        self._passed = [0] * len(self._passed)
        await self.append(dict.fromkeys(range(len(self._passed)), Record(passed=2 * REMEMBERED_DELIVERIES)))


def _shorten(whole: Record) -> Iterable[Record]:
    for start in range(0, len(whole.messages) or 1, MOST_MESSAGES):
        end = start + MOST_MESSAGES
        passed, tick = 0 if start else whole.passed, whole.tick if end >= len(whole.messages) else None
        yield Record(whole.messages[start:end], whole.marks[start:end], passed, tick)


def config_of(data: bytes) -> ConfigRecord:
    """What a message of the stream says of the config."""
    config: ConfigRecord = _unpack_part(data).config
    return config


class Reader:
    """`sources` belongs in the checkpoint."""

    def __init__(self, sources: dict[str, Producer], traffic: Traffic) -> None:
        self.sources, self._traffic = sources, traffic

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
            self._traffic.messages_redelivered += count - len(record.messages)
        return record
