"""Ends a process in which the engines or the interpreter are held for good, so that it is started again."""

import asyncio
import logging
import os
import signal

from tracker.service.context import RunnerContext
from tracker.service.threads import locked

log = logging.getLogger(__name__)

LEAST_PATIENCE = 30


def rearm(patience: float) -> None:
    """The system ends the process unless this is called again in time, as when native code keeps the GIL.

    The timer counts processor time, and so sits out a pause.
    """
    signal.setitimer(signal.ITIMER_VIRTUAL, max(LEAST_PATIENCE, patience) + 2 * (os.cpu_count() or 1))


async def keep_watch(context: RunnerContext) -> None:
    """Runs until cancelled. The lanes see to a step that never ends, unless it holds one of these."""
    held = 0
    try:
        while held < (patience := max(LEAST_PATIENCE, context.config.limits.step_time)):
            rearm(patience)
            try:
                async with asyncio.timeout(1), locked():
                    held = 0
                await asyncio.sleep(1)
            except TimeoutError:
                held += 1
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    log.error("some work has held all models for longer than limits.step_time, so the process ends")
    os._exit(1)
