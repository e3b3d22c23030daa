"""Each intake slot is one persistent MQTT session's part of the shared subscriptions, on its way to the log.

The broker goes on giving messages to a session whose client has died, so sessions belong to slots, which
outlive nodes. Whoever connects under a slot's client id also cuts off its last holder.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tracker.base.packing import pack, unpack
from tracker.engine import Message
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import Record, Writer
from tracker.service.cluster.pacing import RETELL, Pace
from tracker.service.cluster.roster import Lease
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.ingest import Arrivals, Intake, Subscriber
from tracker.service.mqtt.redelivery import GENERATION, REMEMBERED_DELIVERIES
from tracker.service.tasks import together

LINGER = 0.002
"""Seconds to gather more for each record just written, since a record costs as much as many messages."""
QUIET = 1.0
"""Seconds without a retained message after which the broker is taken to have no more."""


def shared(filters: Sequence[str], group: str) -> list[str]:
    """The filters as shared subscriptions."""
    return [f"$share/{group}/{each}" for each in filters]


class IngestShard:
    """Holds one slot for as long as `run` lasts."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease = node, lease
        self._wake, self._carried = asyncio.Event(), asyncio.Event()
        self._intake = Intake(node.config.limits.payload_bytes, node.traffic, self._wake)
        filters = shared(node.dispatcher.subscriptions, node.membership.roster.client_id("g"))
        self.subscriber = Subscriber(filters, self._intake, self)
        self._writer = Writer(node.nats, f"slot {lease.number}", lease.epoch)
        window = min(model.config.window for model in node.config.models.values())
        self._pace = Pace(node.progress, lease.number, window)
        self._passed = [0] * node.partitions
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        node, number = self._node, self._lease.number
        options = ConnectionOptions(
            session=node.membership.roster.client_id("s", number), purpose=f"for slot {number}"
        )
        permit = partial(node.membership.confirm, self._lease)
        await together(self.subscriber.run(node.broker, options, permit=permit), self._carry())

    async def subscribed(self) -> list[str]:
        stored, _ = await self._node.nats.get(f"subscriptions.{self._lease.number}")
        return unpack(stored) if stored else []

    async def note_subscribed(self, filters: list[str]) -> None:
        if not self._lease.number:
            await self._fetch_retained()
        await self._node.nats.put(f"subscriptions.{self._lease.number}", pack(filters))

    async def _fetch_retained(self) -> None:
        """A shared subscription gets no retained messages, so a plain one is made for a moment."""
        node, found = self._node, list[Message]()
        most = node.config.limits.payload_bytes + 1

        def keep(link: MqttConnection, delivery: Delivery) -> None:
            if delivery.retain:
                found.append(delivery.message(delivery.payload[:most]))

        async with MqttConnection(node.broker, ConnectionOptions(keep), version5=True) as link:
            await link.subscribe(node.dispatcher.subscriptions)
            await link.unsubscribe(node.dispatcher.subscriptions)
            count = -1
            while count < len(found):
                count = len(found)
                await asyncio.sleep(QUIET)
        self._intake.add(batch := Arrivals(link, messages=found, marks=[0] * len(found)))
        # One batch at a time is on its way, so this one is in the log at the first turn after its own.
        while any(each is batch for each in self._intake.batches):
            await self._next_turn()
        await self._next_turn()

    async def _next_turn(self) -> None:
        self._carried.clear()
        await self._carried.wait()

    async def _carry(self) -> None:
        node = self._node
        # A slot that changed hands while the others go in step would hold them all up.
        while not self._stopping or (self._pace.in_step and self.subscriber.connected and not node.leaving):
            self._wake.clear()
            if node.log_is_full:
                self._pace.hold()
            elif self.subscriber.connected and node.membership.in_force:
                await self._pace.allow(())
                for _ in range(len(self._intake.batches)):
                    await self._append_batch(self._intake.take())
                self._carried.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(RETELL):
                    await self._wake.wait()

    async def _append_batch(self, batch: Arrivals) -> None:
        if batch.new_session:
            self._passed = [2 * REMEMBERED_DELIVERIES] * len(self._passed)
        messages, marks, records = batch.messages, batch.marks, 0
        while messages:
            if count := await self._pace.allow(messages):
                records = await self._append(messages[:count], marks[:count])
                messages, marks = messages[count:], marks[count:]
        batch.acknowledge()
        if not self._pace.in_step:
            await asyncio.sleep(LINGER * min(records, 25))

    async def _append(self, messages: list[Message], marks: list[int]) -> int:
        records: dict[int, Record] = defaultdict(Record)
        partitions = self._node.dispatcher.partitions
        for message, mark in zip(messages, marks, strict=True):
            for partition in partitions(message):
                record = records[partition]
                record.messages.append(message)
                record.marks.append(mark)
        # Every partition hears of the deliveries that pass it by, since its marks must age.
        passed = len(marks) - marks.count(0)
        for partition in range(len(self._passed)):
            self._passed[partition] += passed
            if partition in records or self._passed[partition] >= GENERATION:
                records[partition].passed, self._passed[partition] = self._passed[partition], 0
        with self._node.runners.timings.commit.time():
            await self._writer.append(records)
        return len(records)
