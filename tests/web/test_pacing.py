import asyncio
from types import SimpleNamespace

import pytest

from tracker.web import pacing
from tracker.web.pacing import BURST, MOST_WAITING, SHARE, SLICE, Busy, Pacer


async def test_work_keeps_to_its_share_and_pauses_after_each_slice(monkeypatch):
    now, pauses = [0.0], []

    async def sleep(seconds):
        pauses.append(seconds)
        now[0] += seconds

    def work():
        for _ in range(5000):
            now[0] += 0.001
            yield

    clocks = dict.fromkeys(("monotonic", "perf_counter", "thread_time"), lambda: now[0])
    monkeypatch.setattr(pacing, "time", SimpleNamespace(**clocks))
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    await Pacer().answer("key", work, 1)
    assert pytest.approx(SHARE * now[0], rel=0.02) == 5 - BURST
    assert len(pauses) >= 5 / (SLICE + 0.001)


async def test_browsers_share_an_answer_and_too_many_are_turned_away():
    runs = []

    def work():
        yield
        runs.append(1)
        return len(runs)

    pacer = Pacer()
    asked = (pacer.answer("key", work, 60) for _ in range(MOST_WAITING + 3))
    answers = await asyncio.gather(*asked, return_exceptions=True)
    assert answers[:MOST_WAITING] == [b"1"] * MOST_WAITING
    assert all(isinstance(answer, Busy) for answer in answers[MOST_WAITING:])
    assert await pacer.answer("key", work, 60) == b"1"
