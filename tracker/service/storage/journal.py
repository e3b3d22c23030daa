"""The log of a single machine: batches of messages, committed to the state folder as they are taken.

A crash before the commit leaves the messages with the broker. After a crash between the commit and the
acknowledgement, the broker sends them again, and they are recognised.
"""

import asyncio
import logging
import time
from collections import deque
from functools import partial
from typing import Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.config.topics import filter_pattern
from tracker.engine import Message
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint
from tracker.service.lanes import Entry
from tracker.service.metrics import Timings
from tracker.service.mqtt.ingest import Intake
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.redelivery import SeenDeliveries
from tracker.service.storage.sqlite import Database, checked, with_checksum

log = logging.getLogger(__name__)

RETRY_AFTER = 0.2


class Batch(msgspec.Struct, array_like=True, gc=False):
    """One commit to the journal."""

    messages: list[Message] = []
    deliveries: list[int] = []
    """The marks by which the broker's redeliveries of these messages are known."""
    tick: float | None = None
    new_session: bool = False
    published: int = 0
    """The broker had acknowledged all events up to this position when the batch was written."""


_unpack_batch = unpacker(Batch).decode


def append(database: Database, position: int, batch: Batch) -> None:
    """Returns once the batch is on the disk."""
    database.db.execute("REPLACE INTO journal VALUES (?, ?)", (position, with_checksum(pack(batch))))


class Journal:
    """A `Log`. Checkpoints need not wait for the broker, since they hold the events that it has not had."""

    def __init__(
        self, database: Database, intake: Intake, outbox: Outbox, timings: Timings, wake: asyncio.Event
    ) -> None:
        self._database, self._intake, self._outbox = database, intake, outbox
        self._timings, self._wake = timings, wake
        self._seen = SeenDeliveries()
        self._position = self._published = 0
        self._progress: deque[tuple[int, int]] = deque()
        """A position, and how many events the outbox had been given by its end."""
        self._tick: float | None = None
        self._retry_at = 0.0

    @property
    def ready(self) -> bool:
        return bool(self._intake.batches or self._tick) and time.monotonic() >= self._retry_at

    @property
    def uncommitted(self) -> int:
        return len(self._intake.batches) + bool(self._tick)

    def require_readable(self, filters: list[str]) -> None:
        """After a crash the journal holds acknowledged messages, which an edited config might not read."""
        old = [filter_pattern(each) for each in self._database.get("reading", []) if each not in filters]
        topics = {message.topic for _, batch in self._stored() for message in batch.messages} if old else ()
        new = [filter_pattern(each) for each in filters]
        for topic in sorted(topics):
            if any(p.fullmatch(topic) for p in old) and not any(p.fullmatch(topic) for p in new):
                raise TrackerError(
                    f"the last run did not stop cleanly, and its journal holds messages on {topic!r}, "
                    "which this config does not read, so they would be lost\n"
                    "start and stop once with the old config, or start once with --discard-state"
                )

    def resume(self, checkpoint: Checkpoint) -> list[Entry]:
        stored = self._stored()
        self._position = stored[-1][0] if stored else checkpoint.position
        self._published = stored[-1][1].published if stored else 0
        if self._published < checkpoint.position:
            self._outbox.waiting.extend(map(tuple, checkpoint.cursor["outbox"]))
        self._seen.remember(checkpoint.cursor["deliveries"])
        for _, batch in stored:
            self._remember(batch)
        if stored:
            log.info(
                "replaying %d messages from the journal", sum(len(batch.messages) for _, batch in stored)
            )
        return [Entry(at, batch.messages, batch.tick, at <= self._published) for at, batch in stored]

    def take(self, completed: int) -> Entry | None:
        tick, self._tick = self._tick, None
        if tick is None:
            arrivals = self._intake.batches[0]
            messages = self._seen.fresh(arrivals.messages, arrivals.marks)
            batch = Batch(
                messages, [abs(mark) for mark in arrivals.marks if mark], None, arrivals.new_session
            )
        else:
            batch = Batch(tick=tick)
        self._progress.append((completed, self._outbox.added))
        while self._progress and self._progress[0][1] <= self._outbox.settled:
            self._published = self._progress.popleft()[0]
        batch.published = self._published
        with self._timings.commit.time():
            if not self._database.attempt(
                "journal", partial(append, self._database, self._position + 1, batch)
            ):
                self._retry_at = time.monotonic() + RETRY_AFTER
                return None
        self._position += 1
        if tick is None:
            self._remember(batch)
            self._intake.traffic.messages_redelivered += len(arrivals.messages) - len(messages)
            self._intake.take().acknowledge()
        return Entry(self._position, batch.messages, tick)

    def add_tick(self, now: float) -> None:
        # What has arrived is older, and goes first.
        if not self._intake.batches:
            self._tick = now
            self._wake.set()

    def forward(self, destination: int, message: Message) -> None:
        raise AssertionError("a single machine has no other partition")

    async def cursor(self) -> dict[str, Any]:
        return {"outbox": self._outbox.unsettled(), "deliveries": self._seen.marks()}

    def _remember(self, batch: Batch) -> None:
        if batch.new_session:
            self._seen = SeenDeliveries()
        self._seen.remember(batch.deliveries)

    def _stored(self) -> list[tuple[int, Batch]]:
        rows = self._database.db.execute("SELECT position, batch FROM journal ORDER BY position")
        return [(position, _unpack_batch(checked(batch))) for position, batch in rows]
