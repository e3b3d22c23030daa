"""A cluster's retained messages and status, and a single service beside it."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

from tests.cluster.conftest import Running
from tests.cluster.rig import Nats
from tests.retained import Fleet, restore_backup, retained, save_backup
from tests.rig import eventually, payloads, publish, subscribed
from tracker.engine import load_config
from tracker.service import retained as reconciling
from tracker.service.app import Service
from tracker.service.cluster import status
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.node import Node
from tracker.service.cluster.roster import Roster
from tracker.service.tasks import in_background

pytestmark = pytest.mark.slow


def says(heard, word):
    return eventually(lambda: heard and heard[-1].payload == word)


async def test_a_broker_that_went_back_is_put_right_by_nodes_that_are_no_rivals(start, mosquitto, tmp_path):
    fleet = Fleet(mosquitto.broker, tmp_path)
    nodes = [(await start(fleet.config)).node for _ in range(2)]
    await fleet.begin()
    save_backup(mosquitto)
    await fleet.go_on()
    true = await retained(fleet.broker)
    connections = {each: each.outbox.connections for node in nodes for each in node.runners}
    restore_backup(mosquitto)
    await eventually(lambda: all(each.outbox.connections > count for each, count in connections.items()))
    await eventually(lambda: all(node.reconciler.done and not node.problem for node in nodes))
    assert await retained(fleet.broker) == true
    assert not any(
        node.notices.counts["second_tracker"] or node.notices.counts["state_behind"] for node in nodes
    )


@pytest.mark.parametrize("ending", ["stop", "crash"])
async def test_a_restored_cluster_goes_on_from_what_subscribers_have(
    ending, nats_server, mosquitto, tmp_path, monkeypatch
):
    fleet, store, backup = Fleet(mosquitto.broker, tmp_path), tmp_path / "nats0", tmp_path / "backup"
    monkeypatch.setattr(reconciling, "HOLD_SECONDS", 30)
    read = JetStreamStore.read

    async def read_slowly(self):
        await asyncio.sleep(0.3)
        return await read(self)

    @asynccontextmanager
    async def running(count, ending):
        with servers:
            cluster = servers.cluster("c", partitions=2, lease=1)
            nodes = [Running(Node(load_config(fleet.config), fleet.broker, cluster)) for _ in range(count)]
            try:
                await eventually(lambda: all(each.ready() for each in nodes))
                yield
            finally:
                await asyncio.gather(*(getattr(each, ending)() for each in nodes))

    servers = Nats(tmp_path, count=1)
    async with running(1, ending):
        await fleet.begin()
    shutil.copytree(store, backup)
    async with running(1, "stop"):
        await fleet.go_on()
    shutil.rmtree(store)
    backup.rename(store)
    await publish(fleet.broker, fleet.reading("recovers", 90))
    monkeypatch.setattr(JetStreamStore, "read", read_slowly)
    async with subscribed(fleet.broker, "beliefs/ward/recovers/posterior") as heard, running(2, "crash"):
        await eventually(lambda: payloads(heard)[-1]["ts"] > payloads(heard)[0]["ts"])
    assert payloads(heard)[0]["seq"] == 2 and payloads(heard)[-1]["seq"] == 3


async def test_a_single_service_beside_a_cluster_is_noticed_by_both(start, mosquitto, coin_config, tmp_path):
    node, stop = (await start(coin_config)).node, asyncio.Event()
    service = Service(load_config(coin_config), mosquitto.broker, tmp_path / "state")
    async with subscribed(mosquitto.broker, "beliefs/status") as heard:
        async with in_background(service.run(stop)) as running:
            await eventually(lambda: node.rivals and service.rivals and service.started.is_set())
            stop.set()
            await running
        await eventually(lambda: not node.rivals and b"offline" in [each.payload for each in heard])
        await says(heard, b"online")


async def test_partitions_that_nobody_takes_say_offline(start, mosquitto, coin_config, monkeypatch):
    monkeypatch.setattr(status, "GRACE", 1)
    await start(coin_config, lease=1)
    second = await start(coin_config)
    async with subscribed(mosquitto.broker, "beliefs/status") as heard:
        await says(heard, b"online")
        with monkeypatch.context() as patch:
            patch.setattr(Roster, "claim", lambda roster, node: None)
            await second.stop()
            await says(heard, b"offline")
        await says(heard, b"online")


async def test_nats_without_a_majority_says_offline(nats_server, mosquitto, coin_config, tmp_path):
    with Nats(tmp_path) as servers:
        cluster = servers.cluster("c", partitions=1, lease=0.25)
        running = Running(Node(load_config(coin_config), mosquitto.broker, cluster))
        try:
            async with subscribed(mosquitto.broker, "beliefs/status") as heard:
                await says(heard, b"online")
                servers.kill(0)
                servers.kill(1)
                await says(heard, b"offline")
                assert running.node.problem and not running.task.done()
        finally:
            await running.crash()
