"""Runs engine code that may take long on worker threads, so that the event loop stays free.

One lock guards all the engines of a process. Whoever reads or changes one holds it: the event loop with
`locked`, and a worker thread with `run_locked`. A thread lets go of it only where it waits, which is in a
heavy model's arithmetic and in `wait_for`.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

_STAND_BACK = 0.05
"""Seconds for which the event loop stands still while light work neither ends nor waits."""

_LOCK = threading.Lock()
_THREADS = ThreadPoolExecutor(thread_name_prefix="engine")
_HEAVY_THREAD = ThreadPoolExecutor(1, "heavy")
"""Only one, since the engines of a process share their estimators."""


class _Caller(threading.local):
    """For whom a worker thread works."""

    loop: asyncio.AbstractEventLoop | None = None
    gone: Future[None]
    paused: threading.Event


_caller = _Caller()


class WouldBlock(Exception):
    """`wait_for` was called on the event loop. Await `load()`, and ask again."""

    def __init__(self, load: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.load = load


@asynccontextmanager
async def locked() -> AsyncIterator[None]:
    """Gives the event loop the engines. The block must not await."""
    if not _LOCK.acquire(blocking=False):
        waiting = _THREADS.submit(_LOCK.acquire)
        try:
            await asyncio.wrap_future(waiting)
        except asyncio.CancelledError:
            waiting.add_done_callback(lambda _: None if waiting.cancelled() else _LOCK.release())
            raise
    try:
        yield
    finally:
        _LOCK.release()


async def run_locked(work: Callable[[], Result], *, heavy: bool = False) -> Result:
    """Calls `work` on a worker thread. If this is cancelled, the work ends where it next waits."""
    loop, gone, paused = asyncio.get_running_loop(), Future[None](), threading.Event()

    def call() -> Result:
        _caller.loop, _caller.gone, _caller.paused = loop, gone, paused
        with _LOCK:
            return work()

    job = (_HEAVY_THREAD if heavy else _THREADS).submit(call)
    try:
        if not heavy:
            # Light work is all Python, and loses a third of its rate if it vies with the loop for the GIL.
            job.add_done_callback(lambda _: paused.set())
            paused.wait(_STAND_BACK)
        return job.result() if job.done() else await asyncio.wrap_future(job)
    finally:
        gone.set_result(None)


@contextmanager
def unlocked() -> Iterator[None]:
    """On a worker thread, lets others use the engines during a block that touches none."""
    if _caller.loop is None:
        yield
        return
    _LOCK.release()
    _caller.paused.set()
    try:
        yield
    finally:
        _LOCK.acquire()
        if _caller.gone.done():
            raise asyncio.CancelledError


def wait_for(load: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Blocks a worker thread while the event loop awaits `load()`."""
    if (loop := _caller.loop) is None:
        raise WouldBlock(load)
    with unlocked():
        answer: Future[Any] = asyncio.run_coroutine_threadsafe(load(), loop)
        wait([answer, _caller.gone], return_when=FIRST_COMPLETED)
        answer.cancel()
    result: Result = answer.result()
    return result
