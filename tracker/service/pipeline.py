"""Carries each batch of messages from the socket to the broker again.

1. Append the batch to the journal, and commit. A crash before this leaves the messages with the broker.
2. Acknowledge it. After a crash before this, the broker sends it again and the intake recognises it.
3. Run it through the engine. After a crash, the journal is replayed onto the last snapshot.
4. Publish the events. Those that the broker had not acknowledged are sent again, with the same `seq`.
5. Now and then, snapshot what changed, with the events still to be published, and trim the journal.
"""

import asyncio
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable

from tracker.config.topics import filter_pattern
from tracker.engine import Config, Event
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.errors import TrackerError
from tracker.service.lanes import Lanes, with_threads
from tracker.service.metrics import Timings
from tracker.service.mqtt.intake import Intake
from tracker.service.mqtt.outbox import Outbox
from tracker.service.rejections import Rejections
from tracker.service.storage.snapshots import Snapshots
from tracker.service.storage.sqlite import Batch, Store
from tracker.service.tasks import in_background, until

log = logging.getLogger(__name__)

TICK = 0.2
SNAPSHOT_AFTER_WORK = 2.0
"""Seconds of work since the last snapshot. Recovery repeats at most about this much."""
SNAPSHOT_AT_LAST = 30.0
"""A snapshot waits for the heavy models to be idle. After this much work, light ones wait with it."""
SNAPSHOT_AFTER = 60.0
RETRY_AFTER = 2.0


class Pipeline:
    def __init__(
        self, config: Config, store: Store, timings: Timings, observers: Observers = NO_OBSERVERS
    ) -> None:
        self._wake = asyncio.Event()
        self._store = store
        self._snapshots = Snapshots(with_threads(config), store, observers)
        self._timings = timings
        self.engine = self._snapshots.engine
        self.intake = Intake(config.limits.payload_bytes, self._wake.set)
        self.outbox = Outbox(self._wake.set)
        self.lanes = Lanes(self.engine, self._emit, self.outbox.send, timings, self._wake.set)
        self._write_failures: dict[str, str] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self._position = self._saved_position = self._published = 0
        self._marks: deque[tuple[int, int]] = deque()
        """A journal position, and how many events the outbox had been given by its end."""
        self._saved_at = self._ticked_at = time.monotonic()
        self._stopping = False
        self._rejected_topic = config.topics.rejected
        self._rejections = Rejections()

    @property
    def storage_problem(self) -> str | None:
        return next(iter(self._write_failures.values()), None)

    @property
    def history_dropped(self) -> int:
        return self._snapshots.history_dropped

    def recover(self, *, discard_misfits: bool) -> None:
        """Loads the snapshot and replays the journal. It blocks, so it may be given a thread."""
        store = self._store
        with store.explaining():
            self._snapshots.load(discard_misfits=discard_misfits)
            self._position = self._saved_position = store.get("position", 0)
            self.intake.deliveries.extend(store.get("deliveries", ()))
            journal = store.journal()
            self._published = journal[-1][1].published if journal else 0
            if self._published < self._position:
                self.outbox.waiting.extend(map(tuple, store.get("outbox", ())))
            self._marks.append((self._position, self.outbox.added))
            reading = store.get("reading")
        began = time.perf_counter()
        if reading is not None and not discard_misfits:
            self._require_readable(journal, reading)
        for self._position, batch in journal:
            self.intake.remember(batch)
            events = self.lanes.repeat(batch.messages, batch.tick)
            if self._position > self._published:
                self._emit(events)
                self._marks.append((self._position, self.outbox.added))
        if journal:
            log.info(
                "replayed %d messages from the journal", sum(len(batch.messages) for _, batch in journal)
            )
        # Halved, so that a usual recovery is back in service before it stops for a snapshot.
        self.lanes.work = (time.perf_counter() - began) / 2
        if reading != self.engine.subscriptions:
            self.write("settings", lambda: store.put("reading", self.engine.subscriptions))

    def _require_readable(self, journal: list[tuple[int, Batch]], filters: list[str]) -> None:
        """After a crash the journal holds acknowledged messages, which an edited config might not read."""
        old = [filter_pattern(each) for each in filters if each not in self.engine.subscriptions]
        topics = {message.topic for _, batch in journal for message in batch.messages} if old else ()
        new = [filter_pattern(each) for each in self.engine.subscriptions]
        for topic in sorted(topics):
            if any(p.fullmatch(topic) for p in old) and not any(p.fullmatch(topic) for p in new):
                raise TrackerError(
                    f"the last run did not stop cleanly, and its journal holds messages on {topic!r}, "
                    "which this config does not read, so they would be lost\n"
                    "start and stop once with the old config, or start once with --discard-state"
                )

    async def run(self) -> None:
        """Works until `stop`, and then through what has already arrived."""
        async with in_background(self.lanes.run()) as heavy, in_background(self._take_batches()) as taking:
            await until(asyncio.Event(), heavy, taking)

    async def _take_batches(self) -> None:
        loop, lanes = asyncio.get_running_loop(), self.lanes
        while not self._stopping:
            self._wake.clear()
            if not (self.outbox.full or lanes.full) and await self._take_batch():
                await asyncio.sleep(0)
            elif "journal" in self._write_failures:
                await asyncio.sleep(TICK)
            else:
                alarm = loop.call_later(TICK, self._wake.set)
                await self._wake.wait()
                alarm.cancel()
            overdue = time.monotonic() - self._saved_at > (
                RETRY_AFTER if self.storage_problem else SNAPSHOT_AFTER
            )
            if lanes.work > SNAPSHOT_AT_LAST:
                await lanes.drain()
            if (overdue or lanes.work > SNAPSHOT_AFTER_WORK) and not lanes.busy:
                self.snapshot()
        await self._take_batch()
        await lanes.drain()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def snapshot(self, *, force: bool = False) -> None:
        """Call this only between batches, and while the lanes are not busy."""
        self._saved_at, self.lanes.work = time.monotonic(), 0.0
        if force or self._position != self._saved_position or self.storage_problem:
            settings = {"outbox": self.outbox.unsettled(), "deliveries": list(self.intake.deliveries)}
            with self._timings.snapshot.time():
                if self.write("snapshot", lambda: self._snapshots.save(self._position, settings)):
                    self._saved_position = self._position
                    self._write_failures.pop("settings", None)
            self._saved_at = time.monotonic()

    async def _take_batch(self) -> bool:
        batch = self.intake.batch
        if self.intake.empty:
            if self.engine.next_due > (now := time.time()) or time.monotonic() - self._ticked_at < TICK:
                return False
            batch, self._ticked_at = Batch(tick=now), time.monotonic()
        self._marks.append((self.lanes.completed(self._position), self.outbox.added))
        while self._marks and self._marks[0][1] <= self.outbox.settled:
            self._published = self._marks.popleft()[0]
        batch.published = self._published
        began = time.perf_counter()
        if not self.write("journal", lambda: self._store.append(self._position + 1, batch)):
            return False
        self._timings.commit.observe(time.perf_counter() - began)
        self._position += 1
        if batch.tick is None:
            self.intake.committed()
        await self.lanes.process(self._position, batch.messages, batch.tick)
        return True

    def _emit(self, events: list[Event]) -> None:
        for event in events:
            if event.topic == self._rejected_topic and not self._rejections.admit(event):
                continue
            self.outbox.waiting.append((event.topic, event.encode(), event.retain, event.correlation))
            for listener in self.listeners:
                listener(event)

    def write(self, part: str, change: Callable[[], None]) -> bool:
        """A failure, such as a full disk, fails readiness until that part of the store is written."""
        try:
            change()
        except sqlite3.Error as error:
            if part not in self._write_failures:
                log.error("cannot write the %s to %s: %s", part, self._store.path, error)
            self._write_failures[part] = str(error)
            return False
        if part in self._write_failures:
            del self._write_failures[part]
            log.info("the %s can be written again", part)
        return True
