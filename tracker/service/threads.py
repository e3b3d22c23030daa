"""Runs engine code on worker threads, so that no message can hold the event loop.

One lock guards all the engines of a process. Whoever reads or changes one holds it: the event loop with
`locked`, and a thread for the length of its `Job`. A thread lets go of it in every call of an estimator,
since any may turn out to be long, and in `wait_for`.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, ParamSpec, TypeVar

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

STAND_BACK = 0.05
"""Seconds for which the event loop stands still for a job. Short work is all Python, and loses a third of
its rate if it vies with the loop for the GIL."""

_LOCK = threading.Lock()
_GATE = threading.Lock()
"""Held by whoever is next for the lock. Without it, a thread with short steps would always be back first."""
_WAITERS = ThreadPoolExecutor(thread_name_prefix="waiter")


class _Current(threading.local):
    job: "Job[Any] | None" = None


_current = _Current()
_idle: list[SimpleQueue["Job[Any]"]] = []
_running: set["Job[Any]"] = set()


class Job(Generic[Result]):
    """Begins `work` at once, with the lock. No job waits for a thread, so a long one delays no other.

    `on_end` is called on the event loop, unless `stand_back` has seen the end.
    """

    def __init__(self, work: Callable[[], Result], on_end: Callable[[], None]) -> None:
        self._work, self._on_end = work, on_end
        self.loop: asyncio.AbstractEventLoop = (
            _current.job.loop if _current.job else asyncio.get_running_loop()
        )
        self._began = time.perf_counter()
        self.calls = 0
        """How many calls of an estimator have returned, which is its sign of progress."""
        self.in_call = self.done = self.abandoned = self._watched = False
        self._outcome: tuple[Result] | BaseException
        self._pauses = SimpleQueue[None]()
        self._gone: Future[None] | None = None
        _running.add(self)
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=_serve, args=[inbox], name="engine", daemon=True).start()
        inbox.put(self)

    @property
    def age(self) -> float:
        return time.perf_counter() - self._began

    def stand_back(self, seconds: float = STAND_BACK) -> bool:
        """Blocks until the job ends or needs the event loop, or for so long. True if it has ended."""
        self._watched = True
        if not self.done:
            with suppress(Empty):
                self._pauses.get(timeout=seconds)
        self._watched = False
        return self.done

    def result(self) -> Result:
        """Once it is `done`: what the work returned or raised."""
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]

    def abandon(self) -> None:
        """The work ends where it next takes the lock."""
        if not self.abandoned:
            self.abandoned = True
            if self._gone:
                self._gone.set_result(None)

    def _run(self, inbox: SimpleQueue["Job[Any]"]) -> None:
        _current.job = self
        try:
            self._resume()
            self._outcome = (self._work(),)
        except BaseException as error:
            self._outcome = error
        _LOCK.release()
        _current.job = None
        _running.discard(self)
        _idle.append(inbox)
        self.done = True
        watched = self._watched
        self._pauses.put(None)
        if not (watched or self.abandoned):
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self._on_end)

    def _resume(self) -> None:
        if _GATE.locked() or not _LOCK.acquire(False):
            _acquire()
        if self.abandoned:
            raise asyncio.CancelledError


def _serve(inbox: SimpleQueue[Job[Any]]) -> None:
    while True:
        inbox.get()._run(inbox)


def _acquire() -> None:
    with _GATE:
        _LOCK.acquire()


def current_job() -> Job[Any]:
    """The one that this thread works on."""
    if _current.job is None:
        raise RuntimeError("only a job may wait, since the event loop must not")
    return _current.job


def forget_other_threads() -> None:
    """For a job in a forked process, where those that waited for the lock do not exist."""
    global _LOCK, _GATE
    _LOCK, _GATE = threading.Lock(), threading.Lock()
    _LOCK.acquire()


def any_running() -> bool:
    """Whether a job has yet to end, though it may have been abandoned."""
    return bool(_running)


@asynccontextmanager
async def locked() -> AsyncIterator[None]:
    """Gives the event loop the engines. The block must not await."""
    if not _LOCK.acquire(blocking=False):
        waiting = _WAITERS.submit(_acquire)
        try:
            await asyncio.wrap_future(waiting)
        except asyncio.CancelledError:
            waiting.add_done_callback(lambda _: None if waiting.cancelled() else _LOCK.release())
            raise
    try:
        yield
    finally:
        _LOCK.release()


async def run_locked(work: Callable[[], Result]) -> Result:
    """The result of a `Job`, which is abandoned if this is cancelled."""
    ended = asyncio.Event()
    job = Job(work, ended.set)
    try:
        if not job.stand_back():
            await ended.wait()
        return job.result()
    finally:
        job.abandon()


def unlocked(function: Callable[Arguments, Result], *, timed: bool = False) -> Callable[Arguments, Result]:
    """For a function that touches no engine: while a job is in it, others may use them.

    A job is `in_call` for as long as it is in a `timed` one.
    """

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if (job := _current.job) is None:
            return function(*arguments, **options)
        job.in_call = timed
        _LOCK.release()
        try:
            return function(*arguments, **options)
        finally:
            job.in_call = False
            job.calls += 1
            job._resume()

    return call


@unlocked
def wait_for(load: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Blocks a job while the event loop awaits `load()`."""
    job = current_job()
    job._gone = job._gone or Future()
    answer: Future[Any] = asyncio.run_coroutine_threadsafe(load(), job.loop)
    job._pauses.put(None)
    while not (answer.done() or job.abandoned):
        wait([answer, job._gone], 1, FIRST_COMPLETED)
    answer.cancel()
    result: Result = answer.result()
    return result
