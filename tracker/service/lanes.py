"""Runs batches through an engine, so that heavy models hold up neither light ones nor the event loop.

Heavy models' messages wait in a lane of their own. Only their estimators' arithmetic goes to another thread:
the engine's code stays on the event loop, suspended in a greenlet, so nothing that it shares needs a lock.
"""

import asyncio
import copy
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from tracker.engine import Config, Engine, Event, Message
from tracker.service.errands import on_errand, run_errand, suspend
from tracker.service.metrics import Timings

SLICE = 0.02
"""Seconds of work after which the event loop gets a turn, for keep-alives and HTTP."""
MAX_BEHIND, MAX_BEHIND_BYTES = 2000, 64 * 2**20
"""The heavy messages that may wait before intake does too."""
_ARITHMETIC = ("step", "summarise", "forecast", "probability")
_THREAD = ThreadPoolExecutor(1, "heavy")
"""Only one, since the engines of a process share their estimators."""


def with_threads(config: Config) -> Config:
    """The config for an engine that `Lanes` will run. Anywhere else, its models behave as before."""
    models = dict(config.models)
    for name, estimator in config.models.items():
        if estimator.heavy:
            models[name] = copy.copy(estimator)
            for method in _ARITHMETIC:
                setattr(models[name], method, partial(_hand_over, getattr(estimator, method)))
    return config.model_copy(update={"models": models})


def _hand_over(method: Callable[..., Any], *arguments: Any) -> Any:
    if on_errand():
        return suspend(asyncio.get_running_loop().run_in_executor(_THREAD, method, *arguments))
    return method(*arguments)


class _Share(NamedTuple):
    position: int
    messages: Sequence[Message]
    tick: float | None
    size: int
    """Of the payloads, in bytes."""


class Lanes:
    """`emit` takes each message's events, and `flush` is called when they should go out.

    With `history_waits`, light models run on errands too, so that the engine's history may `suspend`.
    The lanes of several engines share a `heavy_turn`, so that none counts its wait for the thread as work.
    """

    def __init__(
        self,
        engine: Engine,
        emit: Callable[[list[Event]], None],
        flush: Callable[[], None],
        timings: Timings,
        on_progress: Callable[[], None],
        *,
        history_waits: bool = False,
        heavy_turn: asyncio.Lock | None = None,
    ) -> None:
        self._engine, self._emit, self._flush, self._timings = engine, emit, flush, timings
        self._on_progress, self._history_waits = on_progress, history_waits
        self._heavy_turn = heavy_turn or asyncio.Lock()
        self._shares: deque[_Share] = deque()
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self.behind = 0
        """The heavy messages that wait."""
        self._behind_bytes = 0
        self.work = 0.0
        """Seconds spent in the engine, for the caller to reset."""

    @property
    def busy(self) -> bool:
        """While it is, the engine is between positions, and cannot be stored."""
        return bool(self._shares)

    @property
    def full(self) -> bool:
        return self.behind >= MAX_BEHIND or self._behind_bytes >= MAX_BEHIND_BYTES

    def completed(self, newest: int) -> int:
        """The position up to which all events have been emitted, given the newest that `process` ended."""
        return self._shares[0].position - 1 if self._shares else newest

    def repeat(self, messages: Sequence[Message], tick: float | None) -> list[Event]:
        """The events of a batch, at once, with the engine left as `process` and `run` would leave it."""
        light, heavy, tick = self._split(messages, tick)
        steps = [self._engine.steps(light, tick), self._engine.steps(heavy, tick, heavy=True)]
        return [event for lane in steps for events in lane for event in events]

    async def process(self, position: int, messages: Sequence[Message], tick: float | None) -> None:
        """Returns when the light models are done with the batch. Positions must ascend."""
        light, heavy, tick = self._split(messages, tick)
        # What waits may yet set a timer that is due by now.
        if heavy or self._shares or (tick is not None and tick >= self._engine.heavy_timers.next):
            size = sum(len(message.payload) for message in heavy)
            self._shares.append(_Share(position, heavy, tick, size))
            self.behind += len(heavy)
            self._behind_bytes += size
            self._filled.set()
        work = partial(self._work_a_slice, self._engine.steps(light, tick))
        while await run_errand(work) if self._history_waits else work():
            self._flush()
            await asyncio.sleep(0)
        self._end(light)

    async def run(self) -> None:
        """Works through the heavy lane until cancelled."""
        while await self._filled.wait():
            while self._shares:
                _, messages, tick, size = self._shares[0]
                await self._work_through(self._engine.steps(messages, tick, heavy=True))
                self._shares.popleft()
                self.behind -= len(messages)
                self._behind_bytes -= size
                self._end(messages)
                self._on_progress()
            self._filled.clear()
            self._emptied.set()

    async def drain(self) -> None:
        while self._shares:
            self._emptied.clear()
            await self._emptied.wait()

    def _work_a_slice(self, steps: Iterator[list[Event]]) -> bool:
        """Whether there may be more."""
        clock, observe, emit = time.perf_counter, self._timings.update.observe, self._emit
        began = taken = clock()
        for events in steps:
            emit(events)
            observe((now := clock()) - taken)
            taken = now
            if now - began > SLICE:
                break
        self.work += taken - began
        return taken - began > SLICE

    async def _work_through(self, steps: Iterator[list[Event]]) -> None:
        while True:
            async with self._heavy_turn:
                taken = time.perf_counter()
                if (events := await run_errand(partial(next, steps, None))) is None:
                    return
                self._emit(events)
                self._flush()
                self._timings.update.observe(spent := time.perf_counter() - taken)
                self.work += spent
            await asyncio.sleep(0)

    def _split(
        self, messages: Sequence[Message], tick: float | None
    ) -> tuple[Sequence[Message], Sequence[Message], float | None]:
        """A lane's timers must also keep up with the other lane's messages, so the batch ends in a tick.

        A partition's does not: its arrival times may go back, so a replay in other batches would differ.
        """
        if not (self._engine.heavy and messages):
            return messages, (), tick
        shares: tuple[list[Message], list[Message]] = [], []
        for message in messages:
            shares[self._engine.is_heavy(message.topic)].append(message)
        return *shares, messages[-1].at if tick is None and not self._engine.partition else tick

    def _end(self, messages: Sequence[Message]) -> None:
        self._flush()
        if messages and (at := messages[0].at):
            self._timings.lag.observe(time.time() - at)
