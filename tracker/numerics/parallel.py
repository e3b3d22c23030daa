"""Shares a kernel's work among the cores that the process may use.

The work comes in fixed pieces, such as blocks of particles. Every thread runs the same kernel, which claims
pieces until none is left and writes each piece's results, sums included, to a place of its own. So the
results do not depend on how many threads there are, or on which of them took a piece.

The caller works too, and never waits for a helper that has not begun. Idle helpers sleep.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tracker.errors import TrackerError, excerpt

BLOCK = 1024
"""Particles in a piece. A block's scratch arrays stay in the first-level cache."""
WORTHWHILE = 75_000
"""The nanoseconds of work that each thread must get, since waking one takes tens of microseconds."""
REST, LONGEST_REST = 20, 1.0
"""A helper that keeps its caller waiting has lost its core to other work. Callers then work alone for so many
times that wait, up to so many seconds."""

Tickets = NDArray[np.int64]
"""(1,): the number of the next piece."""


@intrinsic  # type: ignore[untyped-decorator]
def claim(_: Any, tickets: Any) -> Any:
    """`claim(tickets)`, inside a kernel, is a piece's number that no other thread gets."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = context.make_array(tickets)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(tickets), emit


def blocks(count: int) -> int:
    return -(-count // BLOCK)


def most_threads() -> int:
    """The cores that the calling thread may run on, or `TRACKER_THREADS` if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("TRACKER_THREADS", "").strip() or str(cores)
    if not limit.isdecimal() or int(limit) < 1:
        raise TrackerError(f"TRACKER_THREADS must be a whole number from 1 up, not {excerpt(limit)}")
    return min(cores, int(limit))


def share(kernel: Callable[..., None], nanoseconds: float, *arguments: Any) -> None:
    """Runs `kernel(tickets, *arguments)`, which releases the GIL and takes about so long on one core."""
    tickets = np.zeros(1, np.int64)
    if nanoseconds < 2 * WORTHWHILE or (began := perf_counter()) < _helpers.resting_until:
        kernel(tickets, *arguments)
        return
    threads = min(most_threads(), int(nanoseconds / WORTHWHILE))
    offers = [_Offer(kernel, (tickets, *arguments)) for _ in range(threads - 1)]
    _helpers.post(offers)
    try:
        kernel(tickets, *arguments)
    finally:
        finished = perf_counter()
        for offer in offers:
            offer.close()
    waited = perf_counter() - finished
    if offers and waited > (finished - began) / 2:
        _helpers.resting_until = finished + min(REST * waited, LONGEST_REST)


class _Offer:
    """A call that a helper makes if it gets there before the offer is closed."""

    def __init__(self, kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self._kernel, self._arguments = kernel, arguments
        self._taken = threading.Lock()
        self._failure: Exception | None = None

    def take(self) -> None:
        if self._taken.acquire(blocking=False):
            try:
                self._kernel(*self._arguments)
            except Exception as error:
                self._failure = error
            finally:
                self._taken.release()

    def close(self) -> None:
        self._taken.acquire()
        if self._failure:
            raise self._failure


class _Helpers:
    """Threads that start at first need."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._offers: SimpleQueue[_Offer] = SimpleQueue()
        self._started, self._starting = 0, threading.Lock()
        self.resting_until = 0.0

    def post(self, offers: list[_Offer]) -> None:
        # Where the system refuses a thread, the caller does the work.
        with self._starting, suppress(RuntimeError):
            while self._started < len(offers):
                threading.Thread(target=self._help, name="particles", daemon=True).start()
                self._started += 1
        for offer in offers[: self._started]:
            self._offers.put(offer)

    def _help(self) -> None:
        while True:
            self._offers.get().take()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.forget)
