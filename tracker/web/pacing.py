"""Holds one kind of work, for all browsers together, to a small share of the process's time."""

import asyncio
import time
from collections.abc import Callable, Generator, Hashable
from functools import partial
from typing import Any, TypeVar

from tracker.engine.messages import encode_json
from tracker.service.threads import run_locked

Result = TypeVar("Result")
Work = Generator[None, None, Result]
"""Runs on a thread. Entities may change or go at each yield, and in each call of an estimator."""

SHARE = 0.04
BURST = 0.3
"""Seconds of work that may be saved up, so that a click is answered at once."""
SLICE = 0.005
MOST_WAITING = 32
MOST_KEPT = 64


class Busy(Exception):
    """Too many requests wait already."""


class Pacer:
    """Does one piece of work at a time. Browsers that ask the same share the answer."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._credit, self._credited_at = BURST, time.monotonic()
        self._answers: dict[Hashable, tuple[float, bytes]] = {}

    async def answer(self, key: Hashable, work: Callable[[], Work[Any]], fresh_for: float) -> bytes:
        """The work's result as JSON, which is then good for `fresh_for` seconds."""
        if kept := self._kept(key):
            return kept
        if self._waiting >= MOST_WAITING:
            raise Busy
        self._waiting += 1
        try:
            async with self._turn:
                if kept := self._kept(key):
                    return kept
                body = await self._run(_encoded(work))
                self._answers.pop(key, None)
                self._answers[key] = time.monotonic() + fresh_for, body
                if len(self._answers) > MOST_KEPT:
                    del self._answers[next(iter(self._answers))]
                return body
        finally:
            self._waiting -= 1

    def forget(self) -> None:
        self._answers.clear()

    def _kept(self, key: Hashable) -> bytes | None:
        until, body = self._answers.get(key, (0.0, None))
        return body if time.monotonic() < until else None

    async def _run(self, work: Work[bytes]) -> bytes:
        while True:
            now = time.monotonic()
            self._credit = min(BURST, self._credit + SHARE * (now - self._credited_at))
            self._credited_at = now
            await asyncio.sleep(max(0.0, -self._credit / SHARE))
            if (body := await run_locked(partial(self._slice, work))) is not None:
                return body

    def _slice(self, work: Work[bytes]) -> bytes | None:
        began, used = time.perf_counter(), time.thread_time()
        try:
            while time.perf_counter() - began < SLICE:
                next(work)
        except StopIteration as end:
            return bytes(end.value)
        finally:
            self._credit -= time.thread_time() - used
        return None


def _encoded(work: Callable[[], Work[Any]]) -> Work[bytes]:
    return encode_json((yield from work()))
