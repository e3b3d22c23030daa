"""Runs a log's entries through an engine, so that heavy models hold up neither light ones nor the event loop.

Light models' messages are worked at once, in slices. Heavy models' wait in a lane of their own, for a thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tracker.engine import Engine, Event, Message
from tracker.service.context import RunnerContext
from tracker.service.mqtt.outbox import Outgoing
from tracker.service.threads import locked, run_locked

SLICE = 0.02
"""Seconds of work after which the event loop gets a turn, for keep-alives and HTTP."""
MAX_BEHIND_BYTES = 64 * 2**20


class Entry(NamedTuple):
    """What a log holds at one position."""

    position: int
    messages: Sequence[Message]
    tick: float | None = None
    """Timers that are due by this time fire after the messages."""
    published: bool = False
    """The broker is known to have its events already."""


class Output(NamedTuple):
    """What one slice of work gave."""

    events: list[Outgoing]
    forwards: list[tuple[int, Message]]
    """For other partitions, each with its destination."""
    finished: bool


class Lanes:
    """Hands each slice's output to `deliver`, on the event loop."""

    def __init__(
        self, engine: Engine, context: RunnerContext, deliver: Callable[[Output], None], wake: asyncio.Event
    ) -> None:
        self._engine, self._context, self._deliver, self._wake = engine, context, deliver, wake
        self._heavy: deque[Entry] = deque()
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self.behind = 0
        """The heavy messages that wait."""
        self._behind_bytes = 0
        self.work = 0.0
        """Seconds spent in the engine, for the caller to reset."""

    @property
    def busy(self) -> bool:
        """While it is, the engine is between positions, and cannot be stored."""
        return bool(self._heavy)

    @property
    def full(self) -> bool:
        return self.behind >= self._context.most_heavy or self._behind_bytes >= MAX_BEHIND_BYTES

    def completed(self, newest: int) -> int:
        """The position up to which all events have been delivered, given the newest that `process` ended."""
        return self._heavy[0].position - 1 if self._heavy else newest

    async def process(self, entry: Entry) -> None:
        """Returns when the light models are done with the entry. Positions must ascend."""
        light, heavy = self._split(entry)
        # What waits may yet set a timer that is due by now.
        due = heavy.tick is not None and heavy.tick >= self._engine.heavy_timers.next
        if heavy.messages or self._heavy or due:
            self._heavy.append(heavy)
            self._count(heavy, 1)
            self._filled.set()
        work = partial(self._work, self._engine.steps(light.messages, light.tick), light, heavy=False)
        while True:
            if self._context.history_blocks:
                output = await run_locked(work)
            else:
                async with locked():
                    output = work()
            self._deliver(output)
            if output.finished:
                return self._note_lag(light)
            await asyncio.sleep(0)

    async def run(self) -> None:
        """Works through the heavy lane until cancelled."""
        while await self._filled.wait():
            while self._heavy:
                entry, finished = self._heavy[0], False
                steps = self._engine.steps(entry.messages, entry.tick, heavy=True)
                while not finished:
                    output = await run_locked(partial(self._work, steps, entry, heavy=True), heavy=True)
                    self._deliver(output)
                    finished = output.finished
                self._count(self._heavy.popleft(), -1)
                self._note_lag(entry)
                self._wake.set()
            self._filled.clear()
            self._emptied.set()

    async def drain(self) -> None:
        while self._heavy:
            self._emptied.clear()
            await self._emptied.wait()

    def _work(self, steps: Iterator[list[Event]], entry: Entry, *, heavy: bool) -> Output:
        """Takes one heavy step, or light ones for a slice of time."""
        clock, observe, encode = time.perf_counter, self._context.timings.update.observe, self._context.encode
        began = taken = clock()
        outgoing: list[Outgoing] = []
        finished = True
        for events in steps:
            if not entry.published:
                encode(events, outgoing)
            observe((now := clock()) - taken)
            taken = now
            if heavy or now - began >= SLICE:
                finished = False
                break
        self.work += taken - began
        # The lanes' outputs may overtake each other, and a forward that comes out of turn is dropped.
        return Output(outgoing, self._engine.take_forwards(heavy=heavy), finished)

    def _split(self, entry: Entry) -> tuple[Entry, Entry]:
        """A lane's timers must also keep up with the other lane's messages, so the entry ends in a tick.

        A partition's does not: its arrival times may go back, so a replay in other batches would differ.
        """
        if not (self._engine.heavy and entry.messages):
            return entry, entry._replace(messages=())
        if entry.tick is None and not self._engine.partition:
            entry = entry._replace(tick=entry.messages[-1].at)
        lanes: tuple[list[Message], list[Message]] = [], []
        for message in entry.messages:
            lanes[self._engine.is_heavy(message.topic)].append(message)
        return entry._replace(messages=lanes[0]), entry._replace(messages=lanes[1])

    def _count(self, entry: Entry, sign: int) -> None:
        self.behind += sign * len(entry.messages)
        self._behind_bytes += sign * sum(len(message.payload) for message in entry.messages)

    def _note_lag(self, entry: Entry) -> None:
        if entry.messages and (at := entry.messages[0].at) and not entry.published:
            self._context.timings.lag.observe(time.time() - at)
