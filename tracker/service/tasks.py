"""Background tasks that end with their block, and whose failures are not lost."""

import asyncio
import logging
import math
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

log = logging.getLogger(__name__)

LAST_MOMENT = 4.5
"""Seconds after SIGTERM at which the process ends, whatever it is doing. That is as safe as a crash."""


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    """Runs a task for the length of a block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


@contextmanager
def keeping_cancellation() -> Iterator[None]:
    """For a library's `asyncio.wait_for`, which before Python 3.12 drops one that comes with the result."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def until(event: asyncio.Event, *tasks: asyncio.Future[Any]) -> None:
    """Waits for the event, or for one of the tasks to end. A task's failure is raised here."""
    async with in_background(event.wait()) as waiting:
        done, _ = await asyncio.wait([waiting, *tasks], return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


async def together(*work: Coroutine[Any, Any, Any]) -> None:
    """Runs these until one ends or fails, and then cancels the rest, the last first."""
    async with AsyncExitStack() as stack:
        tasks = [await stack.enter_async_context(in_background(each)) for each in work]
        await until(asyncio.Event(), *tasks)


async def wait_until(condition: Callable[[], object], seconds: float = math.inf) -> bool:
    """Polls, at first quickly. False if it has not come true in time."""
    wait, deadline = 0.001, time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(wait := min(2 * wait, 0.02))
    return True


def stop_signal(after: float | None = None) -> asyncio.Event:
    """An event that Ctrl-C or SIGTERM sets, as does the passing of `after` seconds."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)
        loop.call_soon_threadsafe(loop.call_later, 1, log.info, "stopping; Ctrl-C again stops at once")

    def terminate(*_: object) -> None:
        deadline = threading.Timer(LAST_MOMENT, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        loop.call_soon_threadsafe(stop.set)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, terminate)
    if after is not None:
        loop.call_later(after, stop.set)
    return stop
