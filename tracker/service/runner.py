"""Carries one engine's input from a log to the broker. A machine has one runner, a cluster one a partition.

1. Restore the last checkpoint. The log has all that followed, ticks too, so a replay gives the same events.
2. Take the log's next entry, and give its messages to their models' lanes, which run them through the engine.
3. Put the events in the outbox, which keeps each until the broker has acknowledged it.
4. Now and then, write a checkpoint, which lets the log forget what led to it. It holds any unfinished work.
5. Where the log changes the config, let the edited models finish, and write a checkpoint. Restore that
   under the new config.

After a crash, events that the broker may not have had are sent again, with the same `seq`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from msgspec.structs import replace

from tracker.base.packing import pack
from tracker.engine import Config, Engine, Message
from tracker.engine.edits.layouts import Layout, layouts, misfits, sources
from tracker.engine.partition.ownership import Partition
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint, StateStore, save
from tracker.service.configs import NO_RECORD, ConfigRecord
from tracker.service.context import RunnerContext
from tracker.service.lanes import SLICE, Entry, Lanes, Output
from tracker.service.mqtt.outbox import Outbox, Outgoing
from tracker.service.restore import restore
from tracker.service.threads import locked
from tracker.service.unfinished import Unfinished

TICK = 0.2
"""Seconds between two looks at the timers, while nothing arrives."""
RECOVERY_SECONDS = 2.0
"""What a replay has not reached by then is a backlog like any other."""
PARTING_WORK = 0.5
"""Seconds for which a stop lets the lanes go on. The last checkpoint holds the rest."""
DOUBTED_AFTER = 3
"""Deaths in the midst of applying a config, after which the latest config takes its place in the log."""


class Log(Protocol):
    """An engine's input, in the order that a replay will find. It wakes its runner when more has come."""

    @property
    def ready(self) -> bool:
        """Whether there may be something to take now."""

    @property
    def next_config(self) -> ConfigRecord | None:
        """That of the next entry, if it has one."""

    def ends_at(self, position: int) -> bool:
        """Whether nothing is known to follow a checkpoint, and nothing can before `resume`."""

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
        self.layouts: dict[str, Layout] = {}
        """Of all models that have state in the store."""
        self._record = NO_RECORD
        self._coming: tuple[int, Config] | None = None
        """The config for the record of that number."""
        self._position = self._saved_position = 0
        self._saved_at = self._ticked_at = time.monotonic()
        self._replay: Iterator[Entry] | None = None
        self._stopping = self._stopped = False
        self._outdated = False
        """Whether the store has yet to be given the config's edits."""

    @property
    def unsaved(self) -> bool:
        """Whether entries have been taken or worked since the last checkpoint."""
        return self._position != self._saved_position or self.lanes.unsaved

    @property
    def up_to_date(self) -> bool:
        """Whether the latest config is in force here, and stored."""
        return self.recovered and self._has(self._context.config) and not self._outdated

    @property
    def checkpoint_age(self) -> float:
        """Seconds since a checkpoint was last tried."""
        return time.monotonic() - self._saved_at

    async def recover(self, *, discard: bool = False) -> None:
        """Waits for no slow lane. With `discard`, drops the stored state of models that no longer fit it."""
        checkpoint, config = await self._store.read(), self._context.config
        unfinished = Unfinished.unpack(checkpoint.unfinished)
        # A config that does not fit is refused now, by `restore`, and not when the log comes to it.
        fits = discard or not misfits(_stored_layouts(checkpoint), config)
        if fits and (unfinished.lanes or unfinished.questions or not self._log.ends_at(checkpoint.position)):
            config = await self._context.configs.find(checkpoint.config.fingerprint) or config
        await self._restore(config, checkpoint, replace(checkpoint.config, at=time.time(), discard=discard))
        self._position = self._saved_position = checkpoint.position
        self.lanes.load(unfinished, checkpoint.position)
        if not self._outdated:
            # Until a clean stop says otherwise, this process counts as having died.
            unfinished.deaths += 1
            await self._save(checkpoint.cursor, unfinished)
        self._replay = iter(self._log.resume(checkpoint))
        # A partition's checkpoint waits for the broker, to which it connects only after this.
        if self._outdated and not (self.engine.partition and len(self.outbox)):
            await self.checkpoint()
        ends = time.monotonic() + RECOVERY_SECONDS
        with self.lanes.abandoning():
            while self._replay or not self.lanes.keeping_up:
                if self._outdated or self._next_config() or self.outbox.full or time.monotonic() > ends:
                    break
                await self._step(replay_only=True)
        self.recovered = True

    async def run(self) -> None:
        """Works until `stop`, and briefly after. A `checkpoint` then stores whatever is left."""
        with self.lanes.abandoning():
            await self._follow()
            ends = time.monotonic() + PARTING_WORK
            while self.lanes.busy and time.monotonic() < ends:
                await self._step(replay_only=True)
        self.lanes.abandon()
        self._stopped = self.lanes.poison.unsaved = True

    async def catch_up(self) -> None:
        """After `recover` and in place of `run`: works through the whole log. The outbox must drain."""
        with self.lanes.abandoning():
            while self._replay or self._log.ready or self.lanes.busy:
                await self._step()
                if self._lanes_need_checkpoint():
                    await self.checkpoint()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def submit(self, message: Message) -> None:
        """Adds a message of the service's own to the end of the log."""
        self._log.forward(self.engine.partition.index if self.engine.partition else 0, message)

    async def checkpoint(self) -> None:
        """Call this only between entries. It waits for no lane."""
        unfinished, busy = self.lanes.unfinished(last=self._stopped)
        cursor = await self._log.cursor()
        with self._context.timings.snapshot.time():
            if await self._save(cursor, unfinished, busy):
                self._saved_position, self._outdated = self._position, False
                self.lanes.saved(busy)
        self._saved_at = time.monotonic()
        if self.lanes.stuck:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.outbox.drain(), PARTING_WORK)
            raise TrackerError(
                f"{self.lanes.stuck}; start the service again, and it goes on without that step"
            )

    async def _save(self, cursor: dict[str, Any], unfinished: Unfinished, busy: Sequence[str] = ()) -> bool:
        return await save(
            self.engine, self._store, self._position, cursor, pack(unfinished), busy, self._record
        )

    async def _restore(self, config: Config, checkpoint: Checkpoint, record: ConfigRecord) -> None:
        """Fills a fresh engine, and delivers what the config's edits cause."""
        context, stored = self._context, _stored_layouts(checkpoint)
        if not self._has(config):
            self._store.open(config)
            self.engine = Engine(config, self._store.history, self.engine.partition, context.observers)
            self.lanes = Lanes(self.engine, context, self._deliver, self._wake)
            context.rejected_topics.add(config.topics.rejected)
        restored = await restore(self.engine, self._store, checkpoint, discard=record.discard, at=record.at)
        inherited = sources(stored, config).values()
        self.layouts = {model: it for model, it in stored.items() if model not in inherited} | layouts(config)
        self._record = replace(record, fingerprint=config.fingerprint, discard=False)
        self._outdated, outgoing = restored.outdated, list[Outgoing]()
        self._context.encode(restored.events, outgoing)
        self._deliver(Output(outgoing, self.engine.take_forwards()))
        for model, count in restored.left.items():
            where = f" of partition {self.engine.partition.index}" if self.engine.partition else ""
            message = (
                f"model {model!r} has left the config, and leaves {count:,} entities in the store{where}; "
                f"they come back with it, or go to a model that has `renamed_from: {model}`"
            )
            self._context.notices.report(
                "model_removed", message, level=logging.WARNING, model=model, entities=count
            )

    async def _change_config(self, record: ConfigRecord) -> bool:
        """False while an edited model is at work. It does nothing while the store cannot be written."""
        context, attempts = self._context, self._record.attempts
        doubted = attempts.count(record.fingerprint) >= DOUBTED_AFTER
        if not self._coming or self._coming[0] != record.number:
            found = None if doubted else await context.configs.find(record.fingerprint)
            self._coming = record.number, found or context.config
        config = self._coming[1]
        # A start that was refused may have left its record behind.
        replaced = config.fingerprint != context.config.fingerprint
        if self._has(config) or (replaced and not record.discard and misfits(self.layouts, config)):
            self._record = replace(self._record, number=record.number)
            return True
        if not self.lanes.keeping_up or self.lanes.at_work() & self.engine.config.edited_in(config):
            return False
        if not doubted:
            self._record = replace(self._record, attempts=(*attempts, record.fingerprint)[-DOUBTED_AFTER:])
        await self.checkpoint()
        if self.unsaved or self._outdated:
            self._record = replace(self._record, attempts=attempts)
            await asyncio.sleep(1)
            return False
        async with locked():
            self.lanes.abandon()
            context.note_engines()
            self.recovered = False
            context.note_engines()
        await self._restore(config, checkpoint := await self._store.read(), record)
        self._record = replace(
            self._record, attempts=tuple(it for it in attempts if it != config.fingerprint)
        )
        # What other models have yet to finish goes on as after a clean stop.
        (unfinished := Unfinished.unpack(checkpoint.unfinished)).deaths -= 1
        self.lanes.load(unfinished, self._position)
        self.recovered = self._outdated = True
        await self.checkpoint()
        return True

    async def _follow(self) -> None:
        if self._outdated:
            await self.checkpoint()
        while not self._stopping:
            await self._step(ticks=True)
            # A lane that is always at work can be stored only here, between two of its slices.
            if self._lanes_need_checkpoint() or self._checkpoint_due():
                await self.checkpoint()

    def _lanes_need_checkpoint(self) -> bool:
        pressing = (self.lanes.crowded or self.lanes.poison.unsaved) and self.checkpoint_age > 1
        return pressing or bool(self.lanes.stuck)

    async def _step(self, *, replay_only: bool = False, ticks: bool = False) -> None:
        """Takes entries and works, or else waits a little."""
        self._wake.clear()
        ends, room, taken = time.perf_counter() + SLICE, not self.outbox.full, False
        while room and self._may_take() and (self._replay or not replay_only) and time.perf_counter() < ends:
            await self._take()
            taken = True
        if not replay_only and (record := self._next_config()) and await self._change_config(record):
            return
        if ticks and room and not (taken or self._log.ready or self._replay or self.lanes.full):
            self._ask_for_tick()
        if room and self.lanes.ready:
            pause = self._context.pause()
            await (asyncio.sleep(pause) if pause > 0 else self.lanes.work())
        elif taken or self.lanes.collectable:
            await asyncio.sleep(0)
        else:
            alarm = asyncio.get_running_loop().call_later(TICK, self._wake.set)
            await self._wake.wait()
            alarm.cancel()
        self.lanes.collect()

    def _has(self, config: Config) -> bool:
        return config.fingerprint == self.engine.config.fingerprint

    def _may_take(self) -> bool:
        return bool(self._replay or self._log.ready) and not (self.lanes.full or self._next_config())

    def _next_config(self) -> ConfigRecord | None:
        record = self._log.next_config
        return record if record and record.number > self._record.number else None

    async def _take(self) -> None:
        async with locked():
            if not self._replay:
                entry = self._log.take(self.lanes.completed(self._position))
            elif not (entry := next(self._replay, None)):
                self._replay = None
        if entry:
            self._position = entry.position
            self.lanes.add(entry)

    def _ask_for_tick(self) -> None:
        if self.engine.next_due <= (now := time.time()) and time.monotonic() - self._ticked_at >= TICK:
            self._ticked_at = time.monotonic()
            self._log.add_tick(now)

    def _deliver(self, output: Output) -> None:
        self.outbox.waiting.extend(output.events)
        self.outbox.send()
        for forward in output.forwards:
            self._log.forward(*forward)


def _stored_layouts(checkpoint: Checkpoint) -> dict[str, Layout]:
    return {model: layout for model, (layout, _) in checkpoint.models.items()}
