import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from tests.engine.partition.test_channel import named
from tests.rig import eventually, message, payloads, publish, subscribed
from tests.web.rig import client
from tracker.engine import Config, Engine, Message
from tracker.engine.observers import Observers
from tracker.engine.partition.lanes import independent_groups
from tracker.engine.partition.ownership import Partition
from tracker.estimators import build_estimator
from tracker.service.app import Service
from tracker.service.context import RunnerContext
from tracker.service.lanes import Entry, Lanes
from tracker.service.tasks import in_background
from tracker.service.threads import run_locked, unlocked

T = 1_772_442_900.0
LIGHT = {
    "family": "hmm",
    "variable": "ill",
    "states": ["no", "yes"],
    "rates": {"no": {"yes": 1}, "yes": {"no": 1}},
    "inputs": {"x": {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}}},
}
HEAVY = {
    "family": "particle",
    "particles": 40_000,
    "vitals": {"x": {"mean": 0, "sd": 1, "timescale": 300}},
    "inputs": {"x": {"sd": 1}},
    "forecast": [60],
}


def lanes_for(config, events, partition=None, deliver=len):
    context = RunnerContext(config, Observers(arithmetic=unlocked), listener=events.append)
    engine = Engine(config, partition=partition, observers=context.observers)
    return Lanes(engine, context, deliver, asyncio.Event())


def test_models_that_share_a_chain_or_a_topic_share_a_lane():
    fed = LIGHT | {"inputs": {"x": LIGHT["inputs"]["x"] | {"from": "heavy.x", "kind": "held"}}}
    config = Config(
        models={
            "heavy": HEAVY,
            "fed": fed,
            "routed": LIGHT,
            "apart": LIGHT,
            "few": HEAVY | {"particles": 500},
        },
        routes=[
            {"topic": "a/{entity}", "model": "routed", "read": {"x": "x"}},
            {"topic": "{entity}/b", "model": "fed", "read": {"x": "x"}},
            {"topic": "c/{entity}/d", "model": "apart", "read": {"x": "x"}},
        ],
    )
    tied = ("fed", "heavy", "routed")
    assert independent_groups(config) == [("apart",), tied, ("few",)]
    engine = Engine(config)
    topics = ["a/1", "labels/fed/1", "c/1/d", "sensors/few/1"]
    assert [engine.lane_for(topic).models for topic in topics] == [tied, tied, ("apart",), ("few",)]


async def test_lanes_give_each_model_the_events_of_a_plain_engine():
    config = Config(models={"light": LIGHT, "heavy": HEAVY})
    # These include an absurd reading, a late one, and silences that bring refreshes.
    readings = [(0, 0.3), (1, 1e9), (20, 1.2), (10, -0.4), (90, 0.1), (155, 0.8)]
    batches = [
        [
            message(f"sensors/{model}/a", {"ts": T + ts, "x": x}, at=T + max(ts, 20 * (n > 1)))
            for model in config.models
        ]
        for n, (ts, x) in enumerate(readings)
    ]

    def by_topic(events):
        # The models share the topic of refusals, but no order.
        ordered = sorted(events, key=lambda e: (e.topic, e.payload.get("topic", "")))
        return [(e.topic, {"suppressed": 0} | e.payload) for e in ordered]

    live = []
    lanes = lanes_for(config, live)
    for position, batch in enumerate(batches, 1):
        lanes.add(Entry(position, batch))
    assert lanes.busy and lanes.completed(len(batches)) < len(batches)
    await lanes.drain()
    assert lanes.completed(len(batches)) == len(batches)
    plain = Engine(config)
    assert by_topic(live) == by_topic(event for batch in batches for m in batch for event in plain.handle(m))
    assert sum("predicted_for" in event.payload for event in live) >= 2


async def test_a_few_large_messages_fill_the_lanes_until_they_are_worked_and_stored():
    config = Config(models={"heavy": HEAVY, "light": LIGHT})
    step, may_end = config.models["heavy"].step, threading.Event()
    config.models["heavy"].step = lambda *arguments: may_end.wait(60) and step(*arguments)
    lanes = lanes_for(config, [])
    lanes.add(Entry(1, [message("sensors/heavy/a", {"x": 1}, at=T)] * 50_000))
    assert lanes.full
    await lanes.work()
    await eventually(lambda: lanes.collect() or not lanes.full)
    lanes.abandon()
    may_end.set()
    lanes = lanes_for(config, [])
    lanes.add(Entry(1, [Message("sensors/heavy/a", b" " * config.limits.payload_bytes, T)] * 20))
    assert lanes.full
    await lanes.drain()
    assert lanes.crowded
    lanes.saved(lanes.unfinished()[1])
    assert not (lanes.full or lanes.crowded)


@asynccontextmanager
async def running(config, broker, folder):
    service, stop = Service(config, broker, folder), asyncio.Event()
    async with in_background(service.run(stop)) as task:
        await asyncio.wait_for(service.started.wait(), 60)
        yield service
        stop.set()
        await task


@pytest.mark.parametrize("method", ["step", "forecast", "summarise", "probability"])
async def test_light_models_and_http_go_on_while_a_heavy_one_works(mosquitto, tmp_path, method):
    heavy = build_estimator(HEAVY | {"events": {"high": {"variable": "x", "above": 1}}})
    began, may_end = threading.Event(), threading.Event()
    work = getattr(heavy, method)

    def held_up(*arguments):
        # The page summarises too, later.
        if not began.is_set():
            began.set()
            may_end.wait(60)
        return work(*arguments)

    setattr(heavy, method, held_up)
    may_end.set()
    config = Config(models={"light": LIGHT, "heavy": heavy})
    async with (
        running(config, mosquitto.broker, tmp_path / "state") as service,
        client(service) as http,
        subscribed(mosquitto.broker, "beliefs/+/+/posterior") as received,
    ):
        began.clear()
        may_end.clear()
        await publish(mosquitto.broker, *[message("sensors/heavy/a", {"x": 1})] * 3)
        await eventually(began.is_set)
        await publish(mosquitto.broker, *[message("sensors/light/a", {"x": 1})] * 3)
        await eventually(lambda: len(received) == 3, 20)
        async with asyncio.timeout(20):
            for path in ("/metrics", "/api/fleet", "/api/entity?model=light&id=a"):
                assert (await http.get(path)).status == 200
        may_end.set()
        await eventually(lambda: len(received) == 6)
    assert [p["model"] for p in payloads(received)] == ["light"] * 3 + ["heavy"] * 3


async def test_a_partitions_events_do_not_depend_on_where_its_batches_end():
    config = Config(models={"light": LIGHT | {"stale_after": 10}, "heavy": HEAVY})
    messages = [
        Message("sensors/light/a", b'{"x": 1}', T),
        Message("sensors/heavy/a", b"{", T + 11),
        Message("sensors/light/a", b'{"x": 1}', T + 9),
    ]

    async def events(*batches):
        lanes = lanes_for(config, given := [], Partition(0, 1))
        for batch in batches:
            lanes.add(Entry(0, batch))
        await lanes.drain()
        return sorted(event.encode() for event in given)

    assert await events(messages[:2], messages[2:]) == await events(messages)


async def test_the_journal_is_not_written_while_a_thread_may_read_history(mosquitto, tmp_path):
    began, may_end = threading.Event(), threading.Event()
    async with running(Config(models={"light": LIGHT}), mosquitto.broker, tmp_path / "state") as service:
        commits = service.context.timings.commit.counts
        async with in_background(run_locked(lambda: began.set() or may_end.wait(30))):
            await eventually(began.is_set)
            before = sum(commits)
            await publish(mosquitto.broker, message("sensors/light/a", {"x": 1}))
            await eventually(lambda: service.traffic.messages_received)
            await asyncio.sleep(0.05)
            during = sum(commits)
            may_end.set()
        await eventually(lambda: sum(commits) > before)
    assert during == before


async def test_a_heavy_models_forwards_leave_by_its_own_lane_alone():
    heavy, began, may_end = build_estimator(HEAVY), threading.Event(), threading.Event()
    step = heavy.step
    heavy.step = lambda *arguments: began.set() or (may_end.wait(60) and step(*arguments))
    config, outputs = Config(models={"light": LIGHT, "heavy": heavy}), []
    context = RunnerContext(config, Observers(arithmetic=unlocked))
    engine = Engine(config, partition=Partition(0, 2), observers=context.observers)
    lanes, device = Lanes(engine, context, outputs.append, asyncio.Event()), named(0, 2, "bed")
    for entity, ts in ((named(1, 2), T - 9), (named(0, 2), T - 5)):
        engine.command("heavy", entity, {"command": "bind", "device": device, "ts": ts}, T)
    engine.take_forwards()
    began.clear()
    # The first reading is forwarded, and the second then keeps the heavy lane at work.
    readings = message(f"sensors/heavy/{device}", [{"ts": T - 7, "x": 1}, {"ts": T, "x": 1}], at=T)
    lanes.add(Entry(1, [readings]))
    await lanes.work()
    await eventually(began.is_set)
    lanes.add(Entry(2, [message(f"sensors/light/{device}", {"x": 1}, at=T)]))
    await lanes.work()
    lanes.collect()
    early = [each for output in outputs for each in output.forwards]
    may_end.set()
    await lanes.drain()
    assert not early and sum(len(output.forwards) for output in outputs) == 1
