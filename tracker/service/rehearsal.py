"""Tries work in a copy of the process, to learn whether it is fatal without dying of it.

A process that is killed cannot tell its successor why. A copy that dies while its parent looks on was not
killed with the service, so only this is evidence against a message.
"""

import logging
import mmap
import os
import select
import signal
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tracker.base.packing import pack, unpack
from tracker.base.times import format_duration
from tracker.calibration import History
from tracker.engine.runtime import ModelRuntime
from tracker.service.threads import Job, current_job, forget_other_threads, unlocked
from tracker.service.watchdog import rearm

POLL = 0.1
LOCKED_OUT = 3.0
"""Seconds for which a copy may stand idle before its work, as when a thread that it lost held a lock."""
_CALLS, _ENDED, _LENGTH, _PLACE = slice(0, 8), 8, slice(9, 13), 13
"""The layout of the memory that the two share."""
_SHARED_BYTES = 2**17

Mark = Callable[[Any], None]
"""Takes plain data that says what the work is about to do."""


class Outcome(NamedTuple):
    """How far the copy came."""

    place: Any
    """Its last mark. None if there is no copy in which the models work at all, so that nothing is known."""
    failure: str | None
    """What became of it there, unless the work ended."""


def rehearse(runtimes: Iterable[ModelRuntime], work: Callable[[Mark], object], patience: float) -> Outcome:
    """For a job. The copy is ended if no mark is made and no estimator returns for `patience` seconds."""
    job, (ours, theirs) = current_job(), socket.socketpair()
    with ours, theirs, mmap.mmap(-1, _SHARED_BYTES) as shared:
        try:
            with warnings.catch_warnings():
                # The copy first shows that the models work in it, despite any threads that it has lost.
                warnings.simplefilter("ignore", DeprecationWarning)
                child = os.fork()
        except (AttributeError, OSError):
            return Outcome(None, None)
        if not child:
            _act(job, runtimes, work, shared, theirs.fileno(), patience)
        theirs.close()
        failure = _watch(job, child, shared, ours, patience)
        length = int.from_bytes(shared[_LENGTH])
        place = unpack(shared[_PLACE : _PLACE + length]) if length else None
        return Outcome(place, failure if length and not shared[_ENDED] else None)


def _act(
    job: Job[Any],
    runtimes: Iterable[ModelRuntime],
    work: Callable[[Mark], object],
    shared: mmap.mmap,
    line: int,
    patience: float,
) -> NoReturn:
    def mark(place: Any) -> None:
        packed = pack(place)
        shared[_LENGTH.start : _PLACE + len(packed)] = len(packed).to_bytes(4) + packed
        job.calls += 1

    def report() -> None:
        while not _closed(line):
            rearm(patience)
            progress = job.calls if any(shared[_LENGTH]) else int(50 * time.process_time())
            shared[_CALLS] = progress.to_bytes(8)
        os._exit(0)

    try:
        # The service's sockets must close when it dies, whatever becomes of this.
        os.closerange(3, line)
        os.closerange(line + 1, os.sysconf("SC_OPEN_MAX"))
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        logging.disable()
        forget_other_threads()
        rearm(patience)  # Work that keeps the GIL would never learn that the service has gone.
        threading.Thread(target=report, daemon=True).start()
        for runtime in runtimes:
            runtime.scorer.history = History()  # The store is the service's alone.
            runtime.estimator.warm_up()
        work(mark)
        shared[_ENDED] = 1
    finally:
        os._exit(1)


@unlocked
def _watch(job: Job[Any], child: int, shared: mmap.mmap, line: socket.socket, patience: float) -> str:
    # Polls are counted, and not seconds, since the machine may have been suspended.
    calls, idle = b"", 0.0
    try:
        while not (job.abandoned or idle > patience or _closed(line.fileno())):
            idle = idle + POLL if calls == (calls := shared[_CALLS]) else 0.0
            if idle > LOCKED_OUT and not any(shared[_LENGTH]):
                break
    finally:
        os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if idle > patience:
        return endless(patience)
    if code == -signal.SIGKILL:
        return "it gets the process killed, as for lack of memory"
    return f"it ends the process with {f'status {code}' if code >= 0 else signal.Signals(-code).name}"


def endless(patience: float) -> str:
    """The failure of a step that outlasts `limits.step_time`."""
    return f"a step of it did not end within {format_duration(patience)}"


def _closed(line: int) -> bool:
    """Waits a little. Nothing is ever sent, so the line stirs only when its other end has gone."""
    poll = select.poll()
    poll.register(line, select.POLLIN)
    return bool(poll.poll(1000 * POLL))
