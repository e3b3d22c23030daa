"""Carries one partition from the log to the broker.

1. Claim the partition, load its checkpoint, and connect under its client id, which cuts off the last holder.
2. Run each record through the engine. Ticks come through the log too, so a replay gives the same events.
3. Publish the events, and append the forwards to their partitions.
4. Now and then, wait until both are acknowledged, and write a checkpoint.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from contextlib import aclosing
from functools import partial

from tracker.engine import Event
from tracker.engine.partition.dispatcher import Partition
from tracker.service.cluster.checkpoints import Checkpoints
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import Reader, Record, Writer
from tracker.service.cluster.roster import Lease
from tracker.service.lanes import SLICE, Lanes
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, is_up
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.pipeline import TICK
from tracker.service.tasks import in_background, until

log = logging.getLogger(__name__)

CHECKPOINT_AFTER_WORK = 0.5
"""Seconds in the engines of all a node's partitions. A takeover repeats that, and publishes its events."""
CHECKPOINT_AFTER = 10.0
CHECKPOINT_SHARE = 0.05
"""Of a node's time. Where states are large, checkpoints are spaced out to stay within it."""
BYTES_PER_SECOND = 50e6
"""A checkpoint's cost is reckoned from its size, since its duration is mostly other partitions' work."""
MAX_HEAVY = 100
"""Heavy messages that may wait. A checkpoint or a handover waits for them all."""
MAX_READ_AHEAD = 16
FORWARD_LINGER = 0.02


class Worker:
    def __init__(self, commons: NodeContext, lease: Lease) -> None:
        self._commons, self._lease = commons, lease
        self._wake = asyncio.Event()
        share = Partition(lease.number, commons.partitions)
        self.checkpoints = Checkpoints(commons.nats, commons.config, share, lease.epoch, commons.observers)
        self.engine = self.checkpoints.engine
        self.outbox = Outbox(self._wake.set)
        self.lanes = Lanes(
            self.engine,
            self._emit,
            self._flush,
            commons.timings,
            self._wake.set,
            history_waits=True,
            heavy_turn=commons.heavy_turn,
        )
        self.reader = Reader({})
        self.loaded = False
        self._link: MqttConnection | None = None
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._room, self._to_forward, self._forwarded = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._forwards: dict[int, Record] = defaultdict(Record)
        self._forwarded.set()
        self._places: deque[int] = deque()
        self._saved = asyncio.Event()
        self._position = self._unread = 0
        self._saved_at = self._ticked_at = time.monotonic()
        self._cost = 0.0
        self._stopping = False

    @property
    def backlog(self) -> int:
        """Records in the log that are still to be worked."""
        return self._unread + len(self._waiting)

    @property
    def connected(self) -> bool:
        return is_up(self._link)

    @property
    def problem(self) -> str | None:
        if not self.loaded:
            return f"loading partition {self._lease.number}"
        return None if self.connected else "not connected to the broker"

    def stop(self) -> None:
        """`run` returns after a last checkpoint."""
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        commons, began = self._commons, time.perf_counter()
        await self.checkpoints.load(discard_misfits=commons.discard_state)
        self.reader.sources, self._position = self.checkpoints.head.sources, self.checkpoints.head.position
        if self.checkpoints.outdated:
            await self._checkpoint()
        commons.loads.observe(time.perf_counter() - began)
        self.loaded = True
        commons.on_loaded()
        client = ConnectionOptions(
            on_published=self.outbox.on_published,
            session=commons.membership.roster.client_id("p", self._lease.number),
            purpose=f"for partition {self._lease.number}",
        )
        permit = partial(commons.membership.confirm, self._lease)
        async with (
            in_background(stay_connected(commons.broker, client, self._attach, "", permit)) as connection,
            in_background(self._read()) as reading,
            in_background(self._forward()) as forwarding,
            in_background(self._collect()) as collecting,
            in_background(self.lanes.run()) as heavy,
            in_background(self._work()) as working,
        ):
            await until(asyncio.Event(), connection, reading, forwarding, collecting, heavy, working)

    async def _attach(self, link: MqttConnection) -> None:
        # If the lease is ours now, any successor connects later, and the broker then drops this connection.
        await self._commons.membership.confirm(self._lease)
        self._link = link
        self.outbox.attach(link)

    async def _read(self) -> None:
        async with aclosing(
            self._commons.nats.follow(f"log.{self._lease.number}", self._position)
        ) as records:
            async for place, data, self._unread in records:
                self._waiting.append((place, data))
                self._places.append(place)
                self._wake.set()
                if len(self._waiting) >= MAX_READ_AHEAD:
                    self._room.clear()
                    await self._room.wait()

    async def _work(self) -> None:
        loop, commons = asyncio.get_running_loop(), self._commons
        while not self._stopping:
            self._wake.clear()
            free = commons.membership.in_force and self._has_room()
            if free and self._waiting:
                async with commons.turn:
                    await self._take_records()
            else:
                if free:
                    self._ask_for_tick()
                alarm = loop.call_later(TICK, self._wake.set)
                await self._wake.wait()
                alarm.cancel()
            if self._checkpoint_is_due():
                await self._checkpoint()
        if self._position != self.checkpoints.head.position:
            await self._checkpoint()

    async def _take_records(self) -> None:
        """One turn's worth."""
        ends = time.perf_counter() + SLICE
        while self._waiting and self._has_room() and time.perf_counter() < ends:
            self._position, data = self._waiting.popleft()
            if record := self.reader.read(data):
                await self.lanes.process(self._position, record.messages, record.tick)
        self._room.set()
        await asyncio.sleep(0)

    def _has_room(self) -> bool:
        return not (self.outbox.full or self.lanes.full or self.lanes.behind >= MAX_HEAVY)

    def _ask_for_tick(self) -> None:
        if self.engine.next_due <= (now := time.time()) and time.monotonic() - self._ticked_at >= TICK:
            self._ticked_at = time.monotonic()
            self._forwards[self._lease.number].tick = now
            self._send_forwards()

    def _checkpoint_is_due(self) -> bool:
        if self._position == self.checkpoints.head.position:
            return False
        membership, age = self._commons.membership, time.monotonic() - self._saved_at
        held = len(membership.roster.held(membership.node, "partition")) or 1
        if self._commons.log_is_full:
            return age > CHECKPOINT_AFTER
        affordable = age > max(1, held * self._cost / CHECKPOINT_SHARE)
        return affordable and (age > CHECKPOINT_AFTER or self.lanes.work > CHECKPOINT_AFTER_WORK / held)

    async def _checkpoint(self) -> None:
        await self.lanes.drain()
        self._flush()
        await self.outbox.drain()
        await self._forwarded.wait()
        before = self.checkpoints.written
        with self._commons.timings.snapshot.time():
            await self.checkpoints.save(self._position, self.reader.sources)
        self._cost = (self.checkpoints.written - before) / BYTES_PER_SECOND
        self._saved_at, self.lanes.work = time.monotonic(), 0.0
        self._saved.set()

    async def _collect(self) -> None:
        """Begins with what the last holder left."""
        while True:
            self._saved.clear()
            await self.checkpoints.collect(self._places)
            await self._saved.wait()

    def _emit(self, events: list[Event]) -> None:
        rejected, waiting = self._commons.config.topics.rejected, self.outbox.waiting
        for event in events:
            if event.topic != rejected or self._commons.rejections.admit(event):
                waiting.append((event.topic, event.encode(), event.retain, event.correlation))

    def _flush(self) -> None:
        self.outbox.send()
        for destination, message in self.engine.take_forwards():
            self._forwards[destination].messages.append(message)
            self._send_forwards()

    def _send_forwards(self) -> None:
        self._forwarded.clear()
        self._to_forward.set()

    async def _forward(self) -> None:
        writer = Writer(self._commons.nats, f"partition {self._lease.number}", self._lease.epoch)
        while await self._to_forward.wait():
            self._to_forward.clear()
            records, self._forwards = self._forwards, defaultdict(Record)
            await writer.append(records)
            if not self._forwards:
                self._forwarded.set()
            await asyncio.sleep(FORWARD_LINGER)
