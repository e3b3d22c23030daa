"""Splits a kernel's work among the cores that the process may use.

The work comes in fixed pieces, such as blocks of particles. A kernel works through a range of them, and
writes each piece's results, sums included, to a place of its own. So the results do not depend on how many
threads there are, or on which of them took a piece.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from typing import Any

from tracker.errors import TrackerError, excerpt

BLOCK = 1024
"""Particles in a piece. A block's scratch arrays stay in the first-level cache."""
WORTHWHILE = 75_000
"""The nanoseconds of work that each thread must get, since waking one takes tens of microseconds."""


def blocks(count: int) -> int:
    """How many blocks hold `count` particles."""
    return -(-count // BLOCK)


def most_threads() -> int:
    """The cores that the calling thread may run on, or `TRACKER_THREADS` if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("TRACKER_THREADS", "").strip() or str(cores)
    if not limit.isdecimal() or int(limit) < 1:
        raise TrackerError(f"TRACKER_THREADS must be a whole number from 1 up, not {excerpt(limit)}")
    return min(cores, int(limit))


def run_parallel(kernel: Callable[..., None], pieces: int, nanoseconds: float, *arguments: Any) -> None:
    """Covers `range(pieces)` with calls of `kernel(first, last, *arguments)`, which must release the GIL.

    `nanoseconds` is about what all of it takes on one core. The caller works too, and takes over the range
    of any thread that has not begun.
    """
    if nanoseconds < 2 * WORTHWHILE or pieces < 2:
        kernel(0, pieces, *arguments)
        return
    threads = min(most_threads(), pieces, int(nanoseconds / WORTHWHILE))
    ranges = iter([(pieces * i // threads, pieces * (i + 1) // threads) for i in range(threads)])
    outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def work() -> None:
        for first, last in ranges:
            try:
                kernel(first, last, *arguments)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

    pool = _pool(os.getpid())
    try:
        for _ in range(threads - 1):
            pool.submit(work)
    except RuntimeError:
        # The system refused a thread. The pool has queued the call even so, and would keep its arrays.
        pool.shutdown(wait=False, cancel_futures=True)
        _pool.cache_clear()
    work()
    for failure in [outcomes.get() for _ in range(threads)]:
        if failure:
            raise failure


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. They start at first need."""
    return ThreadPoolExecutor(thread_name_prefix="particles")
