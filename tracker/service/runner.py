"""Carries one engine's input from a log to the broker. A machine has one runner, a cluster one a partition.

1. Restore the last checkpoint. The log has all that followed, ticks too, so a replay gives the same events.
2. Take the log's next entry, and run it through the engine.
3. Put the events in the outbox, which keeps each until the broker has acknowledged it.
4. Now and then, write a checkpoint, which lets the log forget what led to it.

After a crash, events that the broker may not have had are sent again, with the same `seq`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from tracker.engine import Engine, Message
from tracker.engine.partition.ownership import Partition
from tracker.service.checkpoint import Checkpoint, StateStore, save
from tracker.service.context import RunnerContext
from tracker.service.lanes import SLICE, Entry, Lanes, Output
from tracker.service.mqtt.outbox import Outbox, Outgoing
from tracker.service.restore import restore
from tracker.service.tasks import together
from tracker.service.threads import locked

TICK = 0.2
"""Seconds between two looks at the timers, while nothing arrives."""


class Log(Protocol):
    """An engine's input, in the order that a replay will find. It wakes its runner when more has come."""

    @property
    def ready(self) -> bool:
        """Whether there may be something to take now."""

    @property
    def uncommitted(self) -> int:
        """How many entries to come are held in memory alone, and so must be taken before a stop."""

    def resume(self, checkpoint: Checkpoint) -> Iterable[Entry]:
        """Goes on from a checkpoint, and returns what must be replayed before anything new is let in."""

    def take(self, completed: int) -> Entry | None:
        """The next entry, which is stored by now. The outbox has been given all events up to `completed`."""

    def add_tick(self, now: float) -> None:
        """Asks for an entry that fires the timers."""

    def forward(self, destination: int, message: Message) -> None:
        """Adds to a partition's log, which may be this one. A single machine's is number 0."""

    async def cursor(self) -> dict[str, Any]:
        """What a checkpoint must hold, so that nothing is lost or doubled once the entries taken are gone."""


class Runner:
    """`wake` is set by the log and the outbox. `checkpoint_due` is asked between entries."""

    def __init__(
        self,
        context: RunnerContext,
        log: Log,
        store: StateStore,
        outbox: Outbox,
        wake: asyncio.Event,
        checkpoint_due: Callable[[], bool],
        partition: Partition | None = None,
    ) -> None:
        self._context, self._log, self._store = context, log, store
        self._wake, self._checkpoint_due = wake, checkpoint_due
        self.outbox = outbox
        self.engine = Engine(context.config, store.history, partition, context.observers)
        self.lanes = Lanes(self.engine, context, self._deliver, wake)
        self.recovered = False
        """Until then, the engine is not to be read."""
        self._position = self._saved_position = 0
        self._saved_at = self._ticked_at = time.monotonic()
        self._stopping = False
        self._outdated = False
        """Whether the store has yet to be given the config's edits."""

    @property
    def unsaved(self) -> bool:
        """Whether entries have been taken since the last checkpoint."""
        return self._position != self._saved_position

    @property
    def checkpoint_age(self) -> float:
        """Seconds since a checkpoint was last tried."""
        return time.monotonic() - self._saved_at

    async def recover(self, *, discard: bool = False) -> None:
        """With `discard`, drops the stored state of models that no longer fit it."""
        checkpoint = await self._restore(time.time(), discard=discard)
        self._position = self._saved_position = checkpoint.position
        await together(self.lanes.run(), self._replay(self._log.resume(checkpoint)))
        # Halved, so that a usual recovery is back in service before it stops for a checkpoint.
        self.lanes.work /= 2
        # A partition's checkpoint waits for the broker, to which it connects only after this.
        if self._outdated and not (self.engine.partition and len(self.outbox)):
            await self.checkpoint()
        self.recovered = True

    async def run(self) -> None:
        """Works until `stop`, and then through what has already arrived."""
        await together(self.lanes.run(), self._follow())

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def submit(self, message: Message) -> None:
        """Adds a message of the service's own to the end of the log."""
        self._log.forward(self.engine.partition.index if self.engine.partition else 0, message)

    async def checkpoint(self) -> None:
        """Call this only between entries."""
        await self.lanes.drain()
        cursor = await self._log.cursor()
        with self._context.timings.snapshot.time():
            if await save(self.engine, self._store, self._position, cursor):
                self._saved_position, self._outdated = self._position, False
        self._saved_at, self.lanes.work = time.monotonic(), 0.0

    async def _restore(self, at: float, *, discard: bool = False) -> Checkpoint:
        """Fills the engine, which must be fresh, and delivers what the config's edits cause."""
        restored = await restore(self.engine, self._store, discard=discard, at=at)
        self._outdated, outgoing = restored.outdated, list[Outgoing]()
        self._context.encode(restored.events, outgoing)
        self._deliver(Output(outgoing, self.engine.take_forwards(), True))
        for model, count in restored.left.items():
            where = f" of partition {self.engine.partition.index}" if self.engine.partition else ""
            message = (
                f"model {model!r} has left the config, and leaves {count:,} entities in the store{where}; "
                f"they come back with it, or go to a model that has `renamed_from: {model}`"
            )
            self._context.notices.report(
                "model_removed", message, level=logging.WARNING, model=model, entities=count
            )
        return restored.checkpoint

    async def _replay(self, entries: Iterable[Entry]) -> None:
        ends = time.perf_counter() + SLICE
        for entry in entries:
            self._position = entry.position
            await self.lanes.process(entry)
            if time.perf_counter() > ends:
                await asyncio.sleep(0)
                ends = time.perf_counter() + SLICE
        await self.lanes.drain()

    async def _follow(self) -> None:
        if self._outdated:
            await self.checkpoint()
        while not self._stopping:
            self._wake.clear()
            if self._may_take():
                async with self._context.turn:
                    ends = time.perf_counter() + SLICE
                    while self._may_take() and time.perf_counter() < ends:
                        await self._take()
                    await asyncio.sleep(0)
            else:
                await self._idle()
            if self._checkpoint_due():
                await self.checkpoint()
        for _ in range(self._log.uncommitted):
            await self._take()
        await self.lanes.drain()

    def _may_take(self) -> bool:
        return self._log.ready and self._has_room()

    def _has_room(self) -> bool:
        return not (self.outbox.full or self.lanes.full)

    async def _take(self) -> None:
        async with locked():
            entry = self._log.take(self.lanes.completed(self._position))
        if entry:
            self._position = entry.position
            await self.lanes.process(entry)

    async def _idle(self) -> None:
        due = self.engine.next_due <= (now := time.time()) and time.monotonic() - self._ticked_at >= TICK
        if due and self._has_room():
            self._ticked_at = time.monotonic()
            self._log.add_tick(now)
        alarm = asyncio.get_running_loop().call_later(TICK, self._wake.set)
        await self._wake.wait()
        alarm.cancel()

    def _deliver(self, output: Output) -> None:
        self.outbox.waiting.extend(output.events)
        self.outbox.send()
        for forward in output.forwards:
            self._log.forward(*forward)
