"""The intake keeps the broker's order, whichever node holds it and however it changes hands."""

import asyncio
import time

import aiomqtt
import pytest

from tests.cluster import chaos
from tests.cluster.rig import judging
from tests.cluster.upload import CONFIG, upload
from tests.rig import eventually, message, publish
from tracker.engine import load_config
from tracker.engine.partition.ownership import partition_of
from tracker.service.cluster.jetstream import JetStream
from tracker.service.retained import Reconciler

pytestmark = pytest.mark.cluster


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "tracker.yaml").write_text(CONFIG)
    return path


@pytest.mark.parametrize("killed", [False, True])
async def test_an_upload_to_three_nodes_equals_a_replay(killed, start, config, mosquitto, monkeypatch):
    nodes = [await start(config, lease=1) for _ in range(3)]
    await eventually(lambda: all(each.ready() and each.node.membership.has_seen_intake for each in nodes))
    monkeypatch.delattr(Reconciler, "hold")  # Only a cold start waits for that.
    (holder,) = (each for each in nodes if each.node.subscribers)
    await upload(mosquitto.broker, load_config(config), holder.crash if killed else None)


async def test_appends_that_reached_some_partitions_or_come_after_a_takeover_count_once(
    start, config, mosquitto, monkeypatch
):
    """One partition has the old holder's record, one gets it after the new holder's, and one never does."""
    config.write_text(chaos.CONFIG)
    coins = [next(f"c{n}" for n in range(99) if partition_of(f"c{n}", 4) == index) for index in range(3)]
    sent = [
        message(f"sensors/coin/{coin}", {"toss": "tails" if n % 3 else "heads"})
        for n in range(40)
        for coin in coins
    ]
    first, held_up = await start(config, lease=0.5), []
    nats, append = first.node.nats, JetStream.append

    async def falter(subject, data):
        if subject in ("log.1", "log.2"):
            held_up.append((subject, data))
            await asyncio.Event().wait()
        return await append(nats, subject, data)

    async with judging(mosquitto.broker) as judge:
        first.node.subscribers[0].link.pause()
        await publish(mosquitto.broker, *sent[:60])
        monkeypatch.setattr(nats, "append", falter)
        first.node.subscribers[0].link.resume()
        await eventually(lambda: judge.count() and len(held_up) == 2)
        await first.crash()
        second = await start(config, lease=0.5)
        await eventually(lambda: judge.count() == 60)
        await second.node.nats.append(*min(held_up))
        await publish(mosquitto.broker, *sent[60:])
        await eventually(lambda: judge.count() >= len(sent))
        await second.stop()
    judge.require(judge.replay(load_config(config), sent))


async def test_a_timer_waits_for_a_reading_that_is_on_its_way_through_the_intake(
    start, config, mosquitto, monkeypatch
):
    config.write_text(CONFIG.replace("refresh: null", "refresh: null\n    stale_after: 1s"))
    node, reading = (await start(config)).node, message("sensors/ward/ann", {"hr": 80})
    append = node.nats.append

    async def dawdle(subject, data):
        await asyncio.sleep(0.7 * (b"sensors/" in data))
        return await append(subject, data)

    async with judging(mosquitto.broker) as judge:
        await publish(mosquitto.broker, reading)
        await eventually(judge.count)
        monkeypatch.setattr(node.nats, "append", dawdle)
        await asyncio.sleep(0.6)
        await publish(mosquitto.broker, reading)
        await eventually(lambda: judge.count() >= 3)
    statuses = [copies[0]["status"] for copies in judge.posteriors["ward", "ann"].values()]
    assert statuses == ["ok", "ok", "stale"]


async def test_no_node_is_ready_while_the_intake_is_refused(start, config, mosquitto, monkeypatch):
    first, second = await start(config), await start(config)
    subscribe = aiomqtt.Client.subscribe

    async def refuse(client, filters, **options):
        codes = await subscribe(client, filters, **options)
        return [0x87 if "sensors" in topic else code for (topic, _), code in zip(filters, codes, strict=True)]

    monkeypatch.setattr(aiomqtt.Client, "subscribe", refuse)
    first.node.subscribers[0].link._paho.socket().shutdown(2)
    await eventually(lambda: "refuses the subscription to sensors/" in (second.node.problem or ""))
    assert first.node.problem and not second.node.subscribers


@pytest.mark.parametrize("server", ["rabbitmq", "nats_mqtt"])
async def test_a_cluster_needs_neither_shared_subscriptions_nor_mqtt_5(server, start, config, request):
    broker = request.getfixturevalue(server).broker
    await start(config, broker=broker)
    sent = [message("sensors/ward/kim", {"ts": time.time() - 7200 + 60 * n, "hr": 90}) for n in range(100)]
    async with judging(broker) as judge:
        await publish(broker, *sent)
        await eventually(lambda: len(judge.posteriors["ward", "kim"]) >= len(sent))
    (expected,) = judge.replay(load_config(config), sent).values()
    assert {seq: copies[0] for seq, copies in judge.posteriors["ward", "kim"].items()} == expected
