"""A message that brings its process down is set aside, and no other is, however often that is killed."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager, closing

import pytest

from tests.rig import TrackerProcess, eventually, payloads, publish, subscribed
from tests.service import fragile
from tests.service.fragile import EXIT, HANG, HELD, KILL, OMEN, SLOW
from tests.service.test_lanes import lanes_for
from tests.service.test_long_work import T, gate, query, reading, two_models  # noqa: F401
from tracker.config.limits import Limits
from tracker.engine import Config
from tracker.errors import TrackerError
from tracker.service import lanes, queries, rehearsal
from tracker.service.app import Service
from tracker.service.lanes import Entry
from tracker.service.storage.backlog import Batch, append, rows_after
from tracker.service.unfinished import Unfinished


@pytest.fixture(autouse=True)
def spare_this_process(monkeypatch):
    monkeypatch.setattr(fragile, "spared", [os.getpid()])


@asynccontextmanager
async def started(config, folder, *batches):
    """A service with no broker, which ends as if it were killed."""
    events = []
    service = Service(config, None, folder, listener=events.append)
    with closing(service.database):
        for position, batch in enumerate(batches, 1):
            append(service.database, position, batch)
        try:
            await service.recover()
            yield service, events
        finally:
            service.runner.lanes.abandon()


async def die_twice(config, folder, *batches):
    for given in (batches, ()):
        async with started(config, folder, *given):
            pass


def story(events):
    """Each posterior's entity, status and sum, and each refusal's topic and cause."""
    return [
        (it["entity"], it["status"], it["beliefs"].get("sum", {}).get("mean"))
        if event.topic.endswith("/posterior")
        else (it["topic"], it["cause"])
        for event in events
        if event.topic.endswith(("/posterior", "/rejected")) and (it := event.payload)
    ]


def readings(*values):
    return Batch([reading("slow", step, x, at=T + step) for step, x in enumerate(values)])


@pytest.mark.parametrize(("value", "how"), [(EXIT, "status 3"), (KILL, "killed"), (HANG, "did not end")])
async def test_the_one_fatal_message_is_set_aside_for_good(tmp_path, value, how):
    config = two_models().model_copy(update={"limits": Limits(step_time=0.5 if value == HANG else 60)})
    await die_twice(config, tmp_path, batch := readings(1, value, 2))
    async with started(config, tmp_path) as (service, events):
        await service.work_backlog()
        await service.runner.checkpoint()
        assert service.notices.counts["set_aside"] == 1
    expected = [("a", "ok", 1), ("a", "error", None), ("sensors/slow/a", "set_aside"), ("a", "ok", 3)]
    assert story(events) == expected
    assert any(how in event.payload.get("reason", "") for event in events)
    async with started(config, tmp_path) as (service, events):
        await service.work_backlog()
        assert not events and service.set_aside == [batch.messages[1]]


async def test_a_fatal_timer_is_suspended_until_its_entity_takes_a_reading(tmp_path):
    config = two_models(refresh=10, stale_after=None)
    first = [reading("slow", 0, OMEN, at=T), reading("slow", 0, 1, "b", at=T)]
    later = Batch([reading("slow", 40, 1, at=T + 40)], tick=T + 55)
    await die_twice(config, tmp_path, Batch(first, tick=T + 15), Batch(tick=T + 35), later)
    async with started(config, tmp_path) as (service, events):
        await service.work_backlog()
    own = [each[1:] for each in story(events) if each[0] == "a"]
    assert own[:3] == [("ok", OMEN), ("error", None), ("ok", OMEN + 1)]
    assert service.runner.engine.runtimes["slow"].entities["a"].scheduled < float("inf")
    assert service.notices.counts["set_aside"] == 1
    assert {each[1] for each in story(events) if each[0] == "b"} == {"ok"}


async def test_a_fatal_query_is_refused_and_harms_no_entity(tmp_path):
    asked = query(EXIT, "q", at=T + 1)
    await die_twice(two_models(), tmp_path, Batch([reading("slow", 0, 1, at=T), asked]))
    async with started(two_models(), tmp_path) as (service, events):
        await service.work_backlog()
    assert story(events) == [("a", "ok", 1), (asked.topic, "set_aside")]
    assert [it.payload["cause"] for it in events if it.topic.endswith("/reply")] == ["set_aside"]
    assert service.set_aside == [asked]


@pytest.mark.slow
async def test_no_number_of_kills_in_the_midst_of_a_long_message_sets_it_aside(tmp_path):
    config, batches = two_models(seconds=0.3), [readings(1, SLOW, 2)]
    for _ in range(8):
        async with started(config, tmp_path, *batches) as (service, _):
            await service.runner.lanes.work()
        batches = []
    async with started(config, tmp_path) as (service, events):
        assert service.runner.lanes.poison.suspicious
        await service.work_backlog()
    assert story(events) == [("a", "ok", 1), ("a", "ok", SLOW + 1), ("a", "ok", SLOW + 3)]


@pytest.mark.parametrize("trouble", [os._exit, time.sleep])
async def test_nothing_is_set_aside_for_a_model_that_cannot_work_in_a_fork(tmp_path, monkeypatch, trouble):
    monkeypatch.setattr(rehearsal, "LOCKED_OUT", 0.3)
    config, own = two_models(), os.getpid()
    step = config.models["slow"].step
    config.models["slow"].step = lambda *arguments: step(*arguments) if os.getpid() == own else trouble(100)
    await die_twice(config, tmp_path, readings(1, 2))
    async with started(config, tmp_path) as (service, events):
        await service.work_backlog()
    assert story(events) == [("a", "ok", 1), ("a", "ok", 3)]


@pytest.mark.slow
async def test_a_step_that_never_ends_ends_the_process_once(tmp_path):
    config = two_models().model_copy(update={"limits": Limits(step_time=0.3)})
    async with started(config, tmp_path, readings(1, HELD, 2)) as (service, events):
        with pytest.raises(TrackerError, match="a step of slow has not ended"):
            await asyncio.wait_for(service.runner.run(), 60)
    assert service.notices.counts["set_aside"] == 1
    config = two_models()
    async with started(config, tmp_path) as (service, events):
        await service.work_backlog()
    assert story(events)[:3] == [("a", "error", None), ("sensors/slow/a", "set_aside"), ("a", "ok", 3)]


@pytest.mark.slow
async def test_a_real_service_survives_the_third_start_and_the_same_message_again(mosquitto, tmp_path):
    (config := tmp_path / "tracker.yaml").write_text("models: {slow: {family: fragile}}")
    service, broker, environment = (
        TrackerProcess(config, mosquitto.broker, tmp_path),
        mosquitto.broker,
        fragile.install(tmp_path),
    )
    service.start(env=environment)
    try:
        async with subscribed(broker, "beliefs/rejected", "beliefs/status/notices") as received:
            await publish(broker, *readings(1, EXIT, 2).messages)
            assert service.process.wait(60) == 3
            assert service.start(wait=False, env=environment).process.wait(60) == 3
            service.start(env=environment)
            await publish(broker, message := reading("slow", time.time() - T, EXIT))
            await eventually(lambda: sum(it.get("topic") == message.topic for it in payloads(received)) == 4)
        kept = [json.loads(line) for line in service.get("/set-aside")[1].splitlines()]
        assert [json.loads(each["payload"])["x"] for each in kept] == [EXIT, EXIT]
        assert service.stop() == 0
    finally:
        service.kill()


async def test_working_through_a_backlog_ends_at_a_step_that_never_ends(tmp_path):
    config = two_models().model_copy(update={"limits": Limits(step_time=0.3)})
    async with started(config, tmp_path, readings(1, HELD, 2)) as (service, _):
        with pytest.raises(TrackerError, match="a step of slow has not ended"):
            await asyncio.wait_for(service.work_backlog(), 20)


async def test_a_backlog_larger_than_the_lanes_is_worked_through(tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_BYTES", 2000)
    batches = [Batch([reading("slow", step, 1, at=T + step)]) for step in range(12)]
    async with started(two_models(), tmp_path, *batches) as (service, events):
        await asyncio.wait_for(service.work_backlog(), 20)
    assert story(events) == [("a", "ok", total) for total in range(1, 13)]


async def test_a_config_that_would_lose_an_unfinished_message_is_refused(tmp_path):
    async with started(config := two_models(), tmp_path, readings(HELD)) as (service, _):
        while not fragile.reached.is_set():
            await service.runner._step()
        await service.runner.checkpoint()
        assert not any(row.batch.messages for row in rows_after(service.database, 0))
    with pytest.raises(TrackerError, match=r"sensors/slow/a.*would be lost"):
        async with started(Config(models={"light": config.models["light"]}), tmp_path):
            pass


async def test_a_query_that_never_ends_leaves_a_thread_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "STEP_TIMES", 1)
    config = two_models().model_copy(update={"limits": Limits(step_time=0.3)})
    async with started(config, tmp_path, Batch([query(HELD, "first", at=T)])) as (service, events):
        await service.work_backlog()
        fragile.reached.clear()
        service.runner.lanes.add(Entry(1, [query(HELD, "second", at=T)]))
        await service.work_backlog()
    assert story(events) == [("commands/slow/a", "set_aside")] * 2
    assert not fragile.reached.is_set()


async def test_deaths_count_until_the_log_has_given_all_that_the_dead_had():
    work = lanes_for(two_models(), [])
    work.load(Unfinished(deaths=1), 0)
    for position, (at, deaths) in enumerate([(time.time() - 60, 2), (time.time() + 1, 1)], 1):
        work.add(Entry(position, [reading("light", position, 1, at=at)]))
        await work.drain()
        assert work.unfinished()[0].deaths == deaths
