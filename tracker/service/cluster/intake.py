"""The cluster's one persistent session at the broker, on its way to the partitions' logs in order.

Invariants:
- A message is acknowledged only once each of its partitions' logs has it. So whatever a holder leaves half
  done comes again to the next, in order, and each partition drops what it has had.
- A holder appends nothing until it has connected, and has then seen that the lease is still its own. Its
  first record makes a partition drop the last holder's, which by then is cut off and can acknowledge none.
- Ticks take their place in the same order, so no timer fires ahead of a message that came before it was due.
  None is given while messages may be waiting at the broker.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from tracker.base.packing import pack, unpack
from tracker.engine import Message
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import INTAKE, Record, SessionWriter
from tracker.service.cluster.roster import Lease
from tracker.service.cluster.upgrade import SlotUpgrade
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.ingest import Arrivals, Intake, Subscriber
from tracker.service.tasks import together, wait_until

LINGER = 0.002
"""Seconds to gather more for each record just written, since a record costs as much as many messages."""
LONGEST_LINGER = 0.05
BURST = 100
"""Messages, in the last batch or waiting, at which the next is taken at once."""
BEHIND = 500
"""Messages, on their way or waiting, at which the node's own partitions give way to the intake."""
RIGHT_OF_WAY = 0.75
"""The most that they give of each second."""
RECHECK = 0.25


class IntakeSession:
    """Holds the intake for as long as `run` lasts."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease = node, lease
        self._wake = asyncio.Event()
        self._intake = Intake(node.config.limits.payload_bytes, node.traffic, self._wake)
        self.subscriber = Subscriber(node.dispatcher.subscriptions, self._intake, self, node.runners.notices)
        self._writer = SessionWriter(node.nats, INTAKE, lease.epoch, node.partitions)
        self._dispatcher = node.dispatcher
        """That of the writer's config."""
        self._ticks: set[int] = set()
        """The partitions that have asked for one."""
        self._appending = 0
        self._upgrade = SlotUpgrade(node, lease)
        self._stopping = asyncio.Event()

    @property
    def problem(self) -> str | None:
        """Why the cluster hears nothing, if it does not."""
        if self._node.membership.roster.uncompared:
            return "the partitions are being compared with the broker's retained messages"
        return self._upgrade.problem if self._node.membership.roster.slots else self.subscriber.problem

    @property
    def has_right_of_way(self) -> bool:
        """An append takes several passes of the event loop, each of which would wait for a slice of work."""
        behind = self._may_append and self._appending + self._intake.waiting >= BEHIND
        return behind and time.monotonic() % 1 < RIGHT_OF_WAY

    def stop(self) -> None:
        """`run` returns once what has arrived is in the logs."""
        self._stopping.set()
        self._wake.set()

    async def run(self) -> None:
        node = self._node
        await together(self._prepare(), self._stopping.wait())
        if self._stopping.is_set():
            return
        options = ConnectionOptions(
            session=node.membership.roster.intake_id,
            receipts=node.config.topics.receipts,
            purpose="for the intake",
        )
        permit = partial(node.membership.confirm, self._lease)
        async with node.nats.listening("tick", self._on_tick_wanted):
            await together(self.subscriber.run(node.broker, options, permit=permit), self._carry())

    async def subscribed(self) -> list[str]:
        stored, _ = await self._node.nats.get("subscriptions")
        return unpack(stored) if stored else []

    async def note_subscribed(self, filters: list[str]) -> None:
        await self._node.nats.put("subscriptions", pack(filters))

    @property
    def _may_append(self) -> bool:
        node = self._node
        return self.subscriber.connected and node.membership.in_force and not node.log_is_full

    async def _prepare(self) -> None:
        await wait_until(lambda: not self._node.membership.roster.uncompared)
        await self._upgrade.run()

    def _on_tick_wanted(self, data: bytes) -> None:
        self._ticks.add(unpack(data))
        self._wake.set()

    async def _carry(self) -> None:
        """While one batch is on its way, the next is read and grows, so a burst goes in large records."""
        batches = self._intake.batches
        while not self._stopping.is_set():
            self._wake.clear()
            if self._may_append and self._writer.config.number < self._node.record.number:
                await self._append_config()
            elif self._may_append and batches:
                records = await self._append_batch(batch := self._intake.take())
                if max(len(batch.messages), self._intake.waiting) < BURST:
                    await asyncio.sleep(min(LINGER * records, LONGEST_LINGER))
            elif self._may_append and self._ticks and self.subscriber.current:
                await self._append((), (), time.time())
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK):
                        await self._wake.wait()
        for _ in range(len(batches)):
            if self._may_append:
                await self._append_batch(self._intake.take())

    async def _append_config(self) -> None:
        """Each holder begins with this, since the last may have reached only some of the partitions."""
        node = self._node
        self._dispatcher, self._writer.config = node.dispatcher, replace(node.record, at=time.time())
        self.subscriber.follow(node.dispatcher.subscriptions, node.config.limits.payload_bytes)
        await self._writer.append(dict.fromkeys(range(node.partitions), Record()))

    async def _append_batch(self, batch: Arrivals) -> int:
        if batch.new_session:
            await self._writer.forget()
        records = 0
        if messages := batch.messages:
            now = None if messages[-1].waited else messages[-1].at
            records = await self._append(messages, batch.marks, now)
        batch.acknowledge()
        return records

    async def _append(self, messages: Sequence[Message], marks: Sequence[int], now: float | None) -> int:
        """Returns how many records it took. No message that is still to come arrived before `now`."""
        self._appending = len(messages)
        records = await self._writer.sort(messages, marks, self._dispatcher)
        while self._ticks and now is not None:
            records[self._ticks.pop()].tick = now
        with self._node.runners.timings.commit.time():
            await self._writer.append(records)
        self._appending = 0
        return len(records)
