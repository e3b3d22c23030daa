"""A row for the same particle step on two threads and on one."""

import os
from functools import partial
from unittest.mock import patch

from benchmarks.speed.measure import Row, race
from tracker.base.packing import pack


def limited(threads, call):
    with patch.dict(os.environ, TRACKER_THREADS=str(threads)):
        return call()


def on_two_cores(work, call):
    two, one = (partial(limited, threads, call) for threads in (2, 1))
    assert pack(two()) == pack(one())
    two, one = race(two, one, rounds=9)
    return Row(f"{work}, two cores", two, "One core", one, 1.3, "half of one core's", one / 2)
