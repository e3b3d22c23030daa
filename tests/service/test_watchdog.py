"""A process that can no longer help itself is ended."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.service.test_lanes import LIGHT
from tracker.engine import Config
from tracker.engine.observers import Observers
from tracker.service import threads, watchdog
from tracker.service.context import RunnerContext
from tracker.service.rehearsal import rehearse
from tracker.service.tasks import together

ROOT = Path(__file__).parents[2]


def be_impatient(patch):
    patch(watchdog, "LEAST_PATIENCE", 0.1)
    patch(os, "cpu_count", lambda: 0.1)


def keep_the_gil():
    sum(range(10**10))


def serve(name):
    be_impatient(setattr)
    context = RunnerContext(Config(models={"light": LIGHT}, limits={"step_time": 0.1}), Observers())
    work = {"GIL": keep_the_gil, "engines": threading.Event().wait}[name]
    asyncio.run(together(watchdog.keep_watch(context), threads.run_locked(work)))


@pytest.mark.slow
@pytest.mark.parametrize(("held", "code"), [("GIL", -signal.SIGVTALRM), ("engines", 1)])
def test_work_that_holds_everything_up_ends_the_process(held, code):
    script = f"from tests.service.test_watchdog import serve; serve({held!r})"
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, timeout=120)
    assert ended.returncode == code
    assert held == "GIL" or b"has held all models" in ended.stderr


async def test_a_rehearsal_that_keeps_the_gil_ends_though_no_service_is_left_to_end_it(monkeypatch):
    be_impatient(monkeypatch.setattr)
    codes, wait = [], os.waitpid
    monkeypatch.setattr(os, "kill", lambda *_: None)
    monkeypatch.setattr(os, "waitpid", lambda *arguments: codes.append(wait(*arguments)) or codes[-1])
    await threads.run_locked(lambda: rehearse([], lambda mark: mark(0) or keep_the_gil(), 0.1))
    assert os.waitstatus_to_exitcode(codes[0][1]) == -signal.SIGVTALRM
