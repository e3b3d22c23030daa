"""A cluster of format 1 has sessions at the broker, its slots, that hold messages for it."""

import asyncio
import gzip
import time

import pytest

from tests.cluster.chaos import CONFIG
from tests.cluster.rig import judging
from tests.cluster.test_formats import KEPT
from tests.rig import eventually, message, publish
from tests.service.test_formats import FIRST_MODELS, STORES
from tracker.base.packing import pack, unpack
from tracker.engine import Engine, load_config
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.errors import TrackerError
from tracker.service.cluster import roster as rosters
from tracker.service.cluster import upgrade
from tracker.service.cluster.log import SessionWriter
from tracker.service.cluster.node import Node, open_streams
from tracker.service.cluster.roster import read_roster
from tracker.service.cluster.slot_backlog import SlotBacklog
from tracker.service.cluster.upgrade import SlotUpgrade
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, Refused
from tracker.service.mqtt.redelivery import delivery_mark
from tracker.service.tasks import in_background

pytestmark = pytest.mark.cluster

PAST = float(int(time.time()) - 10**6)
TOSS = message("sensors/coin/c", {"toss": "heads"})
STORE = unpack(gzip.decompress((KEPT / "1.msgpack.gz").read_bytes()))


def connection(broker, session, on_message=lambda link, delivery: None):
    return MqttConnection(broker, ConnectionOptions(on_message, session=session, window=64), version5=True)


async def lay_out(nats, broker, config, **changes):
    """The stored roster of format 1, with its slots subscribed as that release left them."""
    await open_streams(nats, config)
    await nats.put("roster", pack(unpack(STORE[1]["roster"]) | changes))
    roster, _ = await read_roster(nats)
    assert roster.format == 1
    shared = [f"$share/{roster.client_id('g')}/{each}" for each in Engine(config).subscriptions]
    slots = [roster.client_id("s", number) for number in range(roster.count("slot"))]
    for number, slot in enumerate(slots):
        async with connection(broker, slot) as link:
            await link.subscribe(shared)
        await nats.put(f"subscriptions.{number}", pack(shared))
    return slots


async def take(nats, broker, config, number, slot, count, *, acknowledge):
    """Appends a slot's next deliveries as the last release did."""
    got = []
    async with connection(broker, slot, lambda link, delivery: got.append(delivery)) as link:
        await eventually(lambda: len(got) >= count)
        del got[count:]
        writer = SessionWriter(nats, f"slot {number}", 1, 1)
        messages = [each.message(each.payload) for each in got]
        marks = [delivery_mark(each, each.payload) for each in got]
        await writer.append(await writer.sort(messages, marks, Dispatcher(config, 1)))
        for each in got[:count] if acknowledge else ():
            link.acknowledge(each.mid)
        link.flush()
        await link.unsubscribe(["nothing"])


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "tracker.yaml").write_text(CONFIG)
    return path


@pytest.fixture
def crash_after(start, path, monkeypatch):
    """Starts a node that ends after so many calls of a method."""

    async def crash_after(owner, method, calls):
        original, left = getattr(owner, method), iter(range(calls - 1, -1, -1))

        async def failing(*arguments):
            await original(*arguments)
            if not next(left):
                raise TrackerError("crashed")

        with monkeypatch.context() as patch, pytest.raises(TrackerError, match="crashed"):
            patch.setattr(owner, method, failing)
            await start(path, partitions=1, lease=0.5)

    return crash_after


async def test_an_attempt_that_was_cut_off_does_not_make_each_message_a_record(
    start, crash_after, path, nats, name, mosquitto, monkeypatch
):
    monkeypatch.setattr(upgrade, "WINDOW", 10)
    slots = await lay_out(nats, mosquitto.broker, load_config(path), nodes={}, epoch=1)
    await publish(mosquitto.broker, *[TOSS] * (tosses := 100 * len(slots)))
    async with judging(mosquitto.broker) as judge:
        await crash_after(SlotUpgrade, "_divide", 1)
        await start(path, partitions=1, lease=0.5)
        await eventually(lambda: judge.count() >= tosses)
    assert list(judge.posteriors["coin", "c"]) == list(range(1, tosses + 1))
    assert (await nats._api.stream_info(f"{name}-log")).state.last_seq < tosses / 2


async def test_the_holder_says_what_the_upgrade_waits_for(nats, servers, name, path, mosquitto, monkeypatch):
    async def refuse(*arguments):
        raise Refused("no markers")

    monkeypatch.setattr(SlotUpgrade, "_subscribe", refuse)
    await lay_out(nats, mosquitto.broker, config := load_config(path), nodes={}, epoch=1)
    node = Node(config, mosquitto.broker, servers.cluster(name, lease=0.5))
    async with in_background(node.run(asyncio.Event())):
        await eventually(lambda: "an earlier release wait: no markers" in (node.problem or ""))


async def test_the_slots_are_drained_in_order_and_ended_whenever_a_node_crashes(
    start, crash_after, path, nats, name, mosquitto, monkeypatch
):
    config, broker, done = load_config(path), mosquitto.broker, asyncio.Event()
    slots = await lay_out(nats, broker, config, nodes={}, epoch=1)
    # The slots' ends are then out of sight when their reading begins.
    monkeypatch.setattr(upgrade, "WINDOW", 64)
    monkeypatch.setattr(upgrade, "QUIET", 0.1)
    upload = [message("sensors/ward/ann", {"ts": PAST + 60 * n, "hr": 70 + n % 25}) for n in range(400)]
    await publish(broker, *[TOSS] * (tosses := 240))
    # One slot stopped later than the others, and one between an append and its acknowledgement.
    await take(nats, broker, config, 0, slots[0], 60, acknowledge=True)
    await take(nats, broker, config, 1, slots[1], 20, acknowledge=False)
    await publish(broker, *upload[:-20])

    async def keep_tossing():
        nonlocal tosses
        while not done.is_set():
            await publish(broker, *[TOSS] * 2)
            tosses += 2
            await asyncio.sleep(0.02)

    async with judging(broker) as judge:
        async with in_background(keep_tossing()) as tossing:
            await crash_after(SlotUpgrade, "_subscribe", len(slots) + 1)
            await crash_after(SlotUpgrade, "_divide", 1)
            await publish(broker, *upload[-20:])
            await crash_after(SlotBacklog, "copy", 2)
            await crash_after(SlotUpgrade, "_end", 2)
            await crash_after(SessionWriter, "append", 30)
            node = await start(path, partitions=1, lease=0.5)
            done.set()
            await tossing
        await eventually(lambda: judge.count() >= tosses + len(upload) or judge.others["beliefs/rejected"])
        await node.stop()
    single = Engine(config)
    *_, expected = (event for each in upload for event in single.handle(each))
    assert not judge.others["beliefs/rejected"]
    assert sorted(judge.posteriors["coin", "c"]) == list(range(1, tosses + 1))
    assert judge.newest("ward", "ann")["seq"] == len(upload)
    assert judge.newest("ward", "ann")["beliefs"] == expected.payload["beliefs"]
    kept = (await nats._api.stream_info(f"{name}-log", ">")).state.subjects
    assert set(kept or ()) <= {f"{name}.log.0"}
    roster, _ = await read_roster(nats)
    given_up = {roster.client_id("i", epoch) for epoch in range(roster.epoch)} - {roster.session}
    for session in (*slots, *given_up):
        async with connection(broker, session) as link:
            assert not link.session_present


async def test_the_stored_cluster_starts_and_then_shuts_out_its_own_release(
    start, nats, mosquitto, monkeypatch
):
    appended, keys, _ = STORE
    await lay_out(nats, mosquitto.broker, load_config(STORES), lease=0.25)
    await nats.put("partition.0", keys["partition.0"])
    for subject, data in appended:
        await nats.append(subject, data)

    async def beat():
        while True:
            await nats.put("heartbeat.0", b"")
            await asyncio.sleep(0.02)

    async with in_background(beat()):
        with pytest.raises(TrackerError, match="nodes of an earlier release"):
            await start(STORES, partitions=1)
    assert (await read_roster(nats))[0].format == 1
    (engine,) = (await start(STORES, partitions=1)).node.engines
    # The entities are old enough to be forgotten at the first tick, which comes after the stored log.
    await eventually(
        lambda: all(engine.runtimes[model].counts["readings"] >= 4 for model in FIRST_MODELS), 30
    )
    assert (await read_roster(nats))[0].slots == 0
    monkeypatch.setattr(rosters, "FORMAT", 1)
    with pytest.raises(TrackerError, match="has format 2, which needs a newer release"):
        await read_roster(nats)
