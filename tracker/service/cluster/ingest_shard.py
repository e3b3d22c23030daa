"""An intake slot: one persistent MQTT session's part of the shared subscriptions, on its way to the log.

The broker goes on dealing messages to a session whose client has died, so sessions belong to slots, which
outlive nodes. Whoever connects under a slot's client id also cuts off its last holder.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tracker.base.packing import pack, unpack
from tracker.engine import Message
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import GENERATION, Record, Writer
from tracker.service.cluster.pacing import RETELL, Pace
from tracker.service.cluster.roster import Lease
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, is_up
from tracker.service.mqtt.intake import REMEMBERED_DELIVERIES, Intake
from tracker.service.mqtt.reconnect import resubscribe, stay_connected
from tracker.service.tasks import in_background, until

LINGER = 0.002
"""Seconds to gather more for each record just written, since a record costs as much as many messages."""
QUIET = 1.0
"""Seconds without a retained message after which the broker is taken to have no more."""


def shared(filters: Sequence[str], group: str) -> list[str]:
    return [f"$share/{group}/{each}" for each in filters]


class _Intake(Intake):
    """Keeps each message's mark, and goes on gathering while a batch is appended."""

    def __init__(self, largest_payload: int, on_arrival: Callable[[], None]) -> None:
        super().__init__(largest_payload, on_arrival)
        self._marks: list[int] = []

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        super().on_message(link, delivery)
        if len(self._marks) < len(self.batch.messages):
            mark = self.batch.deliveries[-1] if delivery.qos else 0
            self._marks.append(-mark if delivery.dup else mark)

    def add(self, messages: list[Message]) -> None:
        self.batch.messages += messages
        self._marks += [0] * len(messages)

    def take(self) -> tuple[list[Message], list[int], MqttConnection | None, list[int]]:
        """The messages and their marks, and the connection and packet ids to acknowledge."""
        taken = self.batch.messages, self._marks, self._link, self._unacknowledged
        self._marks, self._unacknowledged = [], []
        self.committed()
        return taken


class IngestShard:
    def __init__(self, commons: NodeContext, lease: Lease) -> None:
        self._commons, self._lease = commons, lease
        self._wake, self._carried = asyncio.Event(), asyncio.Event()
        self.intake = _Intake(commons.config.limits.payload_bytes, self._wake.set)
        self._writer = Writer(commons.nats, f"slot {lease.number}", lease.epoch)
        window = min(model.config.window for model in commons.config.models.values())
        self._pace = Pace(commons.progress, lease.number, window)
        self._passed = [0] * commons.partitions
        self._link: MqttConnection | None = None
        self._subscription_problem: str | None = "subscribing"
        self._stopping = False
        self.connections = 0

    @property
    def connected(self) -> bool:
        return is_up(self._link)

    @property
    def problem(self) -> str | None:
        return self._subscription_problem if self.connected else "not connected to the broker"

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        commons = self._commons
        client = ConnectionOptions(
            self.intake.on_message,
            session=commons.membership.roster.client_id("s", self._lease.number),
            purpose=f"for slot {self._lease.number}",
        )
        permit = partial(commons.membership.confirm, self._lease)
        async with (
            in_background(stay_connected(commons.broker, client, self._subscribe, "", permit)) as connection,
            in_background(self._carry()) as carrying,
        ):
            await until(asyncio.Event(), connection, carrying)

    async def _subscribe(self, link: MqttConnection) -> None:
        commons, key = self._commons, f"subscriptions.{self._lease.number}"
        self.connections += 1
        if not link.session_present:
            self.intake.new_session()
        # This node may have been replaced, and have stood still, since it was permitted to connect.
        await commons.membership.confirm(self._lease)
        stored, _ = await commons.nats.get(key)
        wanted = shared(commons.dispatcher.subscriptions, commons.membership.roster.client_id("g"))
        before = unpack(stored) if stored and link.session_present else []
        self._link, self._subscription_problem = link, None if wanted == before else "subscribing"
        self._wake.set()
        if problem := await resubscribe(link, wanted, before):
            self._subscription_problem = problem
            return
        if wanted != before:
            if not self._lease.number:
                await self._fetch_retained()
            await commons.nats.put(key, pack(wanted))
        self._subscription_problem = None

    async def _fetch_retained(self) -> None:
        """A shared subscription gets no retained messages, so a plain one is made for a moment."""
        commons, found = self._commons, list[Message]()
        most = commons.config.limits.payload_bytes + 1

        def keep(link: MqttConnection, delivery: Delivery) -> None:
            if delivery.retain:
                found.append(delivery.message(delivery.payload[:most]))

        async with MqttConnection(commons.broker, ConnectionOptions(keep), version5=True) as link:
            await link.subscribe(commons.dispatcher.subscriptions)
            await link.unsubscribe(commons.dispatcher.subscriptions)
            count = -1
            while count < len(found):
                count = len(found)
                await asyncio.sleep(QUIET)
        # One batch at a time is on its way, so these are in the log when the second from now has gone.
        self.intake.add(found)
        for _ in range(2):
            self._carried.clear()
            await self._carried.wait()

    async def _carry(self) -> None:
        commons = self._commons
        # A slot that changed hands while the others go in step would hold them all up.
        while not self._stopping or (self._pace.in_step and self.connected and not commons.leaving):
            self._wake.clear()
            if commons.log_is_full:
                self._pace.hold()
            elif self.connected and commons.membership.in_force:
                await self._pace.allow(())
                if not self.intake.empty:
                    await self._append_batch()
                self._carried.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(RETELL):
                    await self._wake.wait()

    async def _append_batch(self) -> None:
        if self.intake.batch.new_session:
            self._passed = [2 * REMEMBERED_DELIVERIES] * len(self._passed)
        messages, marks, link, packet_ids = self.intake.take()
        records = 0
        while messages:
            if count := await self._pace.allow(messages):
                records = await self._append(messages[:count], marks[:count])
                del messages[:count], marks[:count]
        if is_up(link):
            for packet_id in packet_ids:
                link.acknowledge(packet_id)
            link.flush()
        if not self._pace.in_step:
            await asyncio.sleep(LINGER * min(records, 25))

    async def _append(self, messages: list[Message], marks: list[int]) -> int:
        records: dict[int, Record] = defaultdict(Record)
        partitions = self._commons.dispatcher.partitions
        for message, mark in zip(messages, marks, strict=True):
            for partition in partitions(message):
                record = records[partition]
                record.messages.append(message)
                record.marks.append(mark)
        passed = len(marks) - marks.count(0)
        for partition in range(len(self._passed)):
            self._passed[partition] += passed
            if partition in records or self._passed[partition] >= GENERATION:
                records[partition].passed, self._passed[partition] = self._passed[partition], 0
        with self._commons.timings.commit.time():
            await self._writer.append(records)
        return len(records)
