import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tracker.base.packing import pack
from tracker.errors import TrackerError
from tracker.estimators import Step, build_estimator
from tracker.numerics import parallel

SCENARIOS = Path(__file__).parents[2] / "scenarios"
VITAL = {"mean": 80, "sd": 15, "timescale": "30min"}
SCAN = {"angle_min": -1.5, "angle_increment": 0.05, "ranges": [2 + i / 30 for i in range(61)]}
MODELS = {
    "vitals": (
        {
            "vitals": {"a": VITAL, "b": VITAL},
            "inputs": {"a": {"sd": 3, "dof": 4}, "b": {"sd": 2, "censored": {"above": 100}}},
        },
        {"a": 83, "b": "High"},
    ),
    "laser": ({"robot": {"map": str(SCENARIOS / "laser" / "map.yaml")}}, {"scan": SCAN}),
}


def build(name, particles=20_011):
    return build_estimator({"family": "particle", "particles": particles, **MODELS[name][0]})


def outcome(name, estimator):
    """Everything that the estimator says over a few steps, as bytes."""
    fresh = [(source, estimator.inputs[source].parse(raw)) for source, raw in MODELS[name][1].items()]
    state, said = estimator.start(1), []
    for key in range(3):
        before = pack(state)
        after, log_likelihood = estimator.step(state, Step(key / 2, fresh, {"v": 0.2}, ts=key, key=key))
        assert pack(state) == before
        state = after
        chance = estimator.probability(state, next(iter(estimator.variables)), 1.0, 82.0)
        said.append([state, log_likelihood, estimator.summarise(state), chance])
    return pack(said)


@pytest.fixture
def many_cores(monkeypatch):
    """Five cores, among which even a little work is shared."""
    monkeypatch.delenv("TRACKER_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(5), raising=False)
    monkeypatch.setattr(parallel, "WORTHWHILE", 2000)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_results_are_the_same_bits_on_any_number_of_threads_and_for_callers_at_once(
    name, many_cores, monkeypatch
):
    estimator, outcomes = build(name), set()
    for threads in "125":
        monkeypatch.setenv("TRACKER_THREADS", threads)
        outcomes.add(outcome(name, estimator))
    with ThreadPoolExecutor(3) as callers:
        outcomes.update(callers.map(outcome, [name] * 3, [estimator] * 3))
    assert len(outcomes) == 1


def meet(threads, nanoseconds=1e9):
    """Returns only if that many threads take part, and says which did."""
    barrier, seen = threading.Barrier(threads, timeout=20), []
    parallel.run_parallel(
        lambda *_: (seen.append(threading.current_thread()), barrier.wait()), 9, nanoseconds
    )
    return seen


def test_threads_follow_the_affinity_the_setting_and_the_size_of_the_work(many_cores, monkeypatch):
    assert len(set(meet(5))) == 5
    assert meet(1, nanoseconds=3000) == [threading.current_thread()]
    monkeypatch.setenv("TRACKER_THREADS", "2")
    assert len(set(meet(2))) == 2
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3})
    assert meet(1) == [threading.current_thread()]


def test_a_caller_does_not_wait_for_helpers_that_are_busy(many_cores, monkeypatch):
    pool = ThreadPoolExecutor(4)
    monkeypatch.setattr(parallel, "_pool", lambda _: pool)
    entered, finish, seen = threading.Barrier(6, timeout=20), threading.Event(), []
    with ThreadPoolExecutor(1) as other:
        held = other.submit(parallel.run_parallel, lambda *_: (entered.wait(), finish.wait(20)), 5, 1e9)
        entered.wait()
        parallel.run_parallel(lambda *_: seen.append(threading.current_thread()), 5, 1e9)
        assert not held.done()
        finish.set()
    meet(5)
    assert seen == 5 * [threading.current_thread()]


def test_each_piece_is_done_once_even_where_no_thread_can_start(many_cores, monkeypatch):
    done = []
    parallel.run_parallel(lambda first, last: done.extend(range(first, last)), 13, 1e9)
    with ThreadPoolExecutor() as closed:
        monkeypatch.setattr(parallel, "_pool", cache(lambda _: closed))
    parallel.run_parallel(lambda first, last: done.extend(range(13 + first, 13 + last)), 7, 1e9)
    assert sorted(done) == list(range(20))


def test_where_the_system_refuses_threads_no_arguments_are_kept(many_cores, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    parallel._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    counts = np.zeros(13)
    parallel.run_parallel(lambda first, last, into: into[first:last].fill(1), 13, 1e9, counts)
    assert counts.all()
    kept = weakref.ref(counts)
    del counts
    assert kept() is None


def test_a_failure_on_a_helper_reaches_the_caller(many_cores):
    barrier, caller = threading.Barrier(5, timeout=20), threading.current_thread()

    def fail(*_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        parallel.run_parallel(fail, 5, 1e9)
    assert len(meet(5)) == 5


@pytest.mark.slow
def test_a_forked_child_has_helpers_of_its_own():
    code = """
import os, threading
from tracker.numerics import parallel
parallel.most_threads = lambda: 2
barrier = threading.Barrier(2, timeout=10)
parallel.run_parallel(lambda *_: barrier.wait(), 2, 1e9)
if os.fork():
    assert os.wait()[1] == 0
parallel.run_parallel(lambda *_: barrier.wait(), 2, 1e9)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("setting", ["0", "two", "-1", "1.5"])
def test_a_bad_thread_limit_is_refused_when_the_model_loads(setting, monkeypatch):
    monkeypatch.setenv("TRACKER_THREADS", setting)
    with pytest.raises(TrackerError, match="TRACKER_THREADS must be a whole number"):
        build("vitals")


def test_each_block_draws_its_own_random_numbers():
    estimator = build("vitals", 2 * parallel.BLOCK)
    state = estimator.start(0, {variable: {"mean": 1, "sd": 0} for variable in estimator.variables})
    state = estimator.step(state, Step(1.0, [("a", 5.0)]))[0]
    assert not np.array_equal(*state["particles"][0].reshape(2, -1))


def test_scratch_bytes_count_every_beam_of_every_scanner():
    robot = MODELS["laser"][0]["robot"] | {"laser": {"beams": 500}}
    inputs = {"front": {"measures": "scan"}, "rear": {"measures": "scan"}}
    estimator = build_estimator({"family": "particle", "particles": 1000, "robot": robot, "inputs": inputs})
    assert estimator.scratch_bytes() == pytest.approx(4 * 1000 * 2 * 500, rel=0.02)
