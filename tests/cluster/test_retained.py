"""A cluster's retained messages and status, and a single service beside it."""

import asyncio

import pytest

from tests.cluster.conftest import Running
from tests.cluster.rig import Nats
from tests.retained import Fleet, restore_backup, retained, save_backup
from tests.rig import eventually, subscribed
from tracker.engine import load_config
from tracker.service.app import Service
from tracker.service.cluster import status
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
