"""What waited in a format 1 cluster's slots, on its way to the partitions' logs in the broker's order.

The broker dealt its messages to the slots in turn. The slots may have stopped at different times, but all end
at one marker, so the one that has the most left has the oldest. That can be told only once all are read, so
each is first copied to a log of its own, numbered after the partitions'.
"""

import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from itertools import groupby, islice

from msgspec.structs import replace

from tracker.base.packing import pack
from tracker.engine import Message
from tracker.errors import TrackerError
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import Reader, Record, SessionWriter, Writer
from tracker.service.mqtt.connection import Delivery, Traffic
from tracker.service.mqtt.redelivery import delivery_mark

APPENDED_TOGETHER = 2000

_Queued = tuple[str, Message, int]
"""The source that it is appended as, a message, and its mark."""


class SlotBacklog:
    """One holder's. `epoch` is that of its lease."""

    def __init__(self, node: NodeContext, slots: int, epoch: int) -> None:
        self._node = node
        self._writers = [Writer(node.nats, "copy", epoch) for _ in range(slots)]
        self._ends = [0] * slots

    async def copy(self, slot: int, deliveries: Sequence[Delivery]) -> None:
        """Returns once they may be acknowledged."""
        node = self._node
        payloads = [each.payload[: node.config.limits.payload_bytes + 1] for each in deliveries]
        messages = list(map(Delivery.message, deliveries, payloads))
        marks = list(map(delivery_mark, deliveries, payloads))
        await self._writers[slot].append({node.partitions + slot: Record(messages, marks, len(marks))})
        node.traffic.messages_received += len(deliveries)

    async def merge(self, epoch: int) -> int:
        """Appends all the copies to the partitions' logs, and returns how many there were.

        The sessions must have ended, and every holder must give the same `epoch`. Each then writes the same
        records under the same numbers, so partitions drop what an earlier one wrote.
        """
        node = self._node
        queues = [await self._read(slot) for slot in range(len(self._writers))]
        sources = "slots", *(f"slot {slot}" for slot in range(len(queues)))
        writers = {source: SessionWriter(node.nats, source, epoch, node.partitions) for source in sources}
        appends = []
        for source, run in groupby(_from_the_end(queues), lambda each: each[0]):
            while some := list(islice(run, APPENDED_TOGETHER)):
                now = time.time()
                messages, marks = (
                    [replace(each[1], at=now, waited=True) for each in some],
                    [each[2] for each in some],
                )
                appends.append((source, await writers[source].sort(messages, marks, node.dispatcher)))
        await self._require_same(
            [{n: len(it.messages) for n, it in records.items()} for _, records in appends]
        )
        for source, records in appends:
            await writers[source].append(records)
        for writer in writers.values():
            await writer.forget()
        return sum(map(len, queues))

    async def discard(self) -> None:
        """After `merge`, once it is never to be repeated."""
        for slot, end in enumerate(self._ends):
            await self._node.nats.trim(f"log.{self._node.partitions + slot}", end + 1)

    async def _read(self, slot: int) -> list[_Queued]:
        """The last release may have appended a slot's first redeliveries, so those go under its name."""
        number, end = self._node.partitions + slot, Record(tick=time.time())
        await self._writers[slot].append({number: end})
        reader, queue, leading = Reader({}, Traffic()), list[_Queued](), True
        async with aclosing(self._node.nats.follow(f"log.{number}", 0)) as parts:
            async for self._ends[slot], data, _ in parts:
                if (record := reader.read(data)) == end:
                    break
                for message, mark in zip(record.messages, record.marks, strict=True) if record else ():
                    leading = leading and mark <= 0
                    queue.append((f"slot {slot}", message, mark) if leading else ("slots", message, 0))
        return queue

    async def _require_same(self, sizes: list[dict[int, int]]) -> None:
        digest = zlib.crc32(pack(sizes)).to_bytes(4)
        if (await self._node.nats.get("merging"))[0] not in (None, digest):
            raise TrackerError(
                "the upgrade was interrupted, and this config routes the waiting messages otherwise; "
                "start once with the config that it began with"
            )
        await self._node.nats.put("merging", digest)


def _from_the_end(queues: list[list[_Queued]]) -> Iterator[_Queued]:
    for left in range(max(map(len, queues)), 0, -1):
        yield from (queue[-left] for queue in queues if len(queue) >= left)
