"""The log of a single machine: batches of messages, committed to the state folder as they arrive.

Writing runs ahead of the engine, since a broker drops what it has to queue for long. A crash before the
commit leaves the messages with the broker. After a crash between the commit and the acknowledgement, the
broker sends them again, and they are recognised.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from tracker.config.topics import filter_pattern
from tracker.engine import Message
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint
from tracker.service.configs import ConfigRecord
from tracker.service.context import RunnerContext
from tracker.service.lanes import Entry
from tracker.service.mqtt.ingest import Intake
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.redelivery import SeenDeliveries
from tracker.service.storage.backlog import Backlog, Batch, rows_after
from tracker.service.storage.sqlite import Database
from tracker.service.threads import locked
from tracker.service.unfinished import Item, Unfinished

log = logging.getLogger(__name__)

RETRY_AFTER = 0.2


class Journal:
    """A `Log`, which `run` writes. `wake` is its runner's.

    Checkpoints need not wait for the broker, since they hold the events that it has not had.
    """

    def __init__(
        self, database: Database, intake: Intake, outbox: Outbox, context: RunnerContext, wake: asyncio.Event
    ) -> None:
        self._database, self._intake, self._outbox = database, intake, outbox
        self._context, self._wake = context, wake
        self.backlog = Backlog(database)
        self._seen = SeenDeliveries()
        """As of the backlog's end."""
        self._published = 0
        self._progress: deque[tuple[int, int]] = deque(maxlen=2**16)
        """A position, and how many events the outbox had been given by its end. One may never settle."""
        self._tick: float | None = None
        self._config: tuple[str, float, bool] | None = None
        self._own: list[Message] = []
        """What the service itself adds, until that is committed."""

    @property
    def ready(self) -> bool:
        return bool(self.backlog)

    @property
    def next_config(self) -> ConfigRecord | None:
        return first.config if (first := self.backlog.first) else None

    def ends_at(self, position: int) -> bool:
        return not any(rows_after(self._database, position))

    def add_config(self, fingerprint: str, *, discard: bool = False) -> None:
        """It applies to all that is not yet committed."""
        self._config = fingerprint, time.time(), discard
        self._intake.wake.set()

    @property
    def full(self) -> bool:
        """While it is, messages wait at the broker."""
        return self.backlog.exceeds(self._context.config.limits.backlog_bytes)

    def require_readable(self, filters: list[str]) -> None:
        """Messages whose own config is not stored go to the present one, which might not read them."""
        old = [filter_pattern(each) for each in self._database.get("reading", []) if each not in filters]
        new = [filter_pattern(each) for each in filters]
        for items in self._unworked() if old else ():
            for topic in sorted({item.topic for item in items if isinstance(item, Message)}):
                if any(p.fullmatch(topic) for p in old) and not any(p.fullmatch(topic) for p in new):
                    raise TrackerError(
                        f"the last run left messages on {topic!r} in its journal, "
                        "which this config does not read, so they would be lost\n"
                        "run the old config until it has worked them, or start once with --discard-state"
                    )

    def resume(self, checkpoint: Checkpoint) -> Iterator[Entry]:
        """Replays as far as the broker is known to have had events. The rest is a backlog like any other."""
        backlog, cursor = self.backlog, checkpoint.cursor
        backlog.open(checkpoint.position)
        self._intake.watch.complete_until = cursor["complete_until"] or None
        self._seen.remember(cursor["deliveries"])
        for row in rows_after(self._database, cursor["deliveries_until"] or checkpoint.position):
            self._remember(row.batch)
        for row in rows_after(self._database, backlog.end - 1):
            self._published = row.batch.published
        if self._published < checkpoint.position:
            self._outbox.waiting.extend(map(tuple, cursor["outbox"]))
        if backlog:
            log.info("going on with %d batches from the journal", backlog.end - checkpoint.position)
        return (self._next() for _ in range(checkpoint.position, self._published))

    async def run(self) -> None:
        """Commits what arrives, until cancelled."""
        while await self._intake.wake.wait():
            self._intake.wake.clear()
            if not await self.commit():
                await asyncio.sleep(RETRY_AFTER)
                self._intake.wake.set()

    async def commit(self) -> bool:
        """Stores and acknowledges all that has arrived. False if there is no room for it."""
        async with locked():
            tick, self._tick = self._tick, None
            if tick is not None and not self._append(Batch(tick=tick)):
                return False
            if self._config:
                if not self._append(Batch(config=ConfigRecord(self.backlog.end + 1, *self._config))):
                    return False
                self._config = None
            if self._own and not self._append(Batch(self._own)):
                return False
            self._own = []
            while self._intake.batches:
                if self.full or not self._append_arrivals():
                    return False
        return True

    def take(self, completed: int) -> Entry:
        self._progress.append((completed, self._outbox.added))
        self._note_published()
        return self._next()

    def add_tick(self, now: float) -> None:
        # What has arrived is older, and goes first.
        if self._intake.watch.is_current(now) and not (self._intake.batches or self.backlog):
            self._tick = now
            self._intake.wake.set()

    def forward(self, destination: int, message: Message) -> None:
        self._own.append(message)
        self._intake.wake.set()

    async def cursor(self) -> dict[str, Any]:
        return {
            "outbox": self._outbox.unsettled(),
            "deliveries": self._seen.marks(),
            "deliveries_until": self.backlog.end,
            "complete_until": self._intake.watch.complete_until,
        }

    def _unworked(self) -> Iterator[Sequence[Item]]:
        """What the checkpoint holds for its lanes, and the batches that follow it."""
        yield from (lane.items for lane in Unfinished.unpack(self._database.get("unfinished", b"")).lanes)
        yield from (row.batch.messages for row in rows_after(self._database, 0))

    def _next(self) -> Entry:
        position, batch, _ = self.backlog.pop()
        return Entry(position, batch.messages, batch.tick, position <= self._published)

    def _append_arrivals(self) -> bool:
        arrivals = self._intake.batches[0]
        messages = self._seen.fresh(arrivals.messages, arrivals.marks)
        batch = Batch(messages, [abs(mark) for mark in arrivals.marks if mark], None, arrivals.new_session)
        if not self._append(batch):
            return False
        self._remember(batch)
        self._intake.traffic.messages_redelivered += len(arrivals.messages) - len(messages)
        self._intake.take().acknowledge()
        return True

    def _append(self, batch: Batch) -> bool:
        self._note_published()
        batch.published = self._published
        self._wake.set()
        with self._context.timings.commit.time():
            return self._database.attempt("journal", partial(self.backlog.append, batch))

    def _note_published(self) -> None:
        while self._progress and self._progress[0][1] <= self._outbox.settled:
            self._published = max(self._published, self._progress.popleft()[0])

    def _remember(self, batch: Batch) -> None:
        if batch.new_session:
            self._seen = SeenDeliveries()
        self._seen.remember(batch.deliveries)
