import asyncio
import threading
from contextlib import suppress
from functools import partial

import pytest

from tests.rig import eventually
from tracker.service.tasks import in_background
from tracker.service.threads import locked, run_locked, unlocked, wait_for


async def test_the_loop_has_the_engines_only_while_a_thread_waits():
    seen, may_go_on, answer = [], threading.Event(), asyncio.Future()

    async def load():
        return await answer

    def work():
        seen.append("began")
        may_go_on.wait(30)
        seen.append("waits")
        return wait_for(load)

    async with in_background(run_locked(work)) as working:
        await eventually(lambda: seen)
        asyncio.get_running_loop().call_later(0.05, may_go_on.set)
        async with locked():
            assert seen == ["began", "waits"]
        answer.set_result(7)
        assert await working == 7


async def test_cancelled_work_ends_where_it_waits_and_leaves_the_lock_free():
    seen = []

    def work():
        try:
            with suppress(Exception):
                seen.append("waits")
                wait_for(asyncio.Event().wait)
            seen.append("went on")
        finally:
            seen.append("ended")

    async with in_background(run_locked(work)):
        await eventually(lambda: seen)
    await eventually(lambda: "ended" in seen)
    async with asyncio.timeout(10), locked():
        assert seen == ["waits", "ended"]


async def test_giving_up_the_wait_for_the_lock_leaves_it_free():
    began, may_end = threading.Event(), threading.Event()
    async with in_background(run_locked(lambda: began.set() or may_end.wait(30))) as working:
        await eventually(began.is_set)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05), locked():
                pass
        may_end.set()
        await working
    async with asyncio.timeout(10):
        assert await run_locked(int) == 0


async def test_the_loop_is_never_blocked_waiting_for_itself():
    with pytest.raises(RuntimeError, match="only a job"):
        wait_for(partial(asyncio.sleep, 0, "page"))


async def test_a_thread_with_endless_short_steps_lets_the_others_have_their_turn():
    step = unlocked(int)

    def work():
        while True:
            step()

    async with in_background(run_locked(work)), asyncio.timeout(30):
        for number in range(20):
            async with locked():
                pass
            assert await run_locked(partial(int, number)) == number
