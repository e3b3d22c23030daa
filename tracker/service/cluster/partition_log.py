"""A partition's `Log`: what it reads from the log stream, and what it forwards to the others."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from tracker.base.packing import pack
from tracker.engine import Message
from tracker.service.checkpoint import Checkpoint
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import Reader, Record, Writer, config_of
from tracker.service.cluster.roster import Lease
from tracker.service.configs import ConfigRecord
from tracker.service.lanes import Entry
from tracker.service.mqtt.outbox import Outbox
from tracker.service.tasks import together

MAX_READ_AHEAD = 16
FORWARD_LINGER = 0.02


class PartitionLog:
    """It gives nothing while the node's leases are in doubt. Its ticks come from the intake, when asked."""

    def __init__(self, node: NodeContext, lease: Lease, outbox: Outbox, wake: asyncio.Event) -> None:
        self._node, self._lease, self._outbox, self._wake = node, lease, outbox, wake
        self.places: deque[int] = deque()
        """Of the records that have been read, until they are trimmed."""
        self._reader = Reader({}, node.traffic)
        self._start = self._unread = 0
        self._waiting: deque[tuple[int, bytes, ConfigRecord]] = deque()
        self._writer = Writer(node.nats, f"partition {lease.number}", lease.epoch)
        self._forwards: dict[int, Record] = defaultdict(Record)
        self._room, self._to_forward, self._forwarded = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._forwarded.set()
        self._tick_wanted = asyncio.Event()

    @property
    def backlog(self) -> int:
        """Records that are still to be worked."""
        return self._unread + len(self._waiting)

    @property
    def ready(self) -> bool:
        return bool(self._waiting) and self._node.membership.in_force

    @property
    def next_config(self) -> ConfigRecord | None:
        return self._waiting[0][2] if self.ready else None

    def ends_at(self, position: int) -> bool:
        return False

    @property
    def forwarded(self) -> bool:
        """Whether the stream has all that was given to `forward`."""
        return self._forwarded.is_set()

    async def run(self) -> None:
        """Reads and forwards until cancelled."""
        await together(self._read(), self._append(), self._ask_for_ticks())

    def resume(self, checkpoint: Checkpoint) -> Iterable[Entry]:
        self._reader.sources, self._start = checkpoint.cursor, checkpoint.position
        self._writer.config = checkpoint.config
        return ()

    def take(self, completed: int) -> Entry:
        position, data, _ = self._waiting.popleft()
        self._room.set()
        record = self._reader.read(data) or Record()
        return Entry(position, record.messages, record.tick)

    def add_tick(self, now: float) -> None:
        if self._node.membership.in_force:
            self._tick_wanted.set()

    def forward(self, destination: int, message: Message) -> None:
        self._forwarded.clear()
        self._to_forward.set()
        self._forwards[destination].messages.append(message)

    async def cursor(self) -> dict[str, Any]:
        """Waits until the broker has every event, and the stream every forward."""
        await self._outbox.drain()
        await self._forwarded.wait()
        return self._reader.sources

    async def _ask_for_ticks(self) -> None:
        """A request may be lost, since the runner repeats it for as long as a timer is due."""
        while await self._tick_wanted.wait():
            self._tick_wanted.clear()
            await self._node.nats.tell("tick", pack(self._lease.number))

    async def _read(self) -> None:
        async with aclosing(self._node.nats.follow(f"log.{self._lease.number}", self._start)) as records:
            async for place, data, self._unread in records:
                self._waiting.append((place, data, config := config_of(data)))
                if config.number > self._writer.config.number:
                    self._writer.config = config
                self.places.append(place)
                self._wake.set()
                if len(self._waiting) >= MAX_READ_AHEAD:
                    self._room.clear()
                    await self._room.wait()

    async def _append(self) -> None:
        while await self._to_forward.wait():
            self._to_forward.clear()
            records, self._forwards = self._forwards, defaultdict(Record)
            await self._writer.append(records)
            if not self._forwards:
                self._forwarded.set()
            await asyncio.sleep(FORWARD_LINGER)
