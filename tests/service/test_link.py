"""These fail if an upgrade of aiomqtt or paho breaks the access beneath aiomqtt."""

import asyncio
from dataclasses import replace

import pytest

from tests.rig import eventually, message, publish, subscribed
from tracker.service.embedded import embedded_broker
from tracker.service.link import Client, Link


@pytest.mark.parametrize("version5", [True, False])
async def test_only_acknowledged_messages_leave_the_session(mosquitto, version5):
    received = []
    client = Client(lambda link, delivery: received.append(delivery), session="by-hand")
    async with Link(mosquitto.broker, client, version5=version5) as link:
        assert not link.session_present
        await link.subscribe(["t"])
        await publish(mosquitto.broker, *(message("t", n) for n in range(5)))
        await eventually(lambda: len(received) == 5)
        for delivery in received[:2]:
            link.acknowledge(delivery.mid)
    received.clear()
    async with Link(mosquitto.broker, client, version5=version5) as link:
        assert link.session_present
        await eventually(lambda: len(received) == 3)
    assert [(delivery.payload, delivery.dup) for delivery in received] == [(b"2", 1), (b"3", 1), (b"4", 1)]


async def test_messages_larger_than_a_block_or_the_socket_buffer_arrive_whole(mosquitto):
    sent = [message("t", bytes([n]) * size) for n, size in enumerate([1, 2**17, 3, 2**23, 5])]
    async with subscribed(mosquitto.broker, "t") as received:
        await publish(mosquitto.broker, *sent)
        await eventually(lambda: len(received) == len(sent))
    assert [item.payload for item in received] == [item.payload for item in sent]


async def test_a_lost_connection_is_noticed(mosquitto):
    async with Link(mosquitto.broker, Client(), version5=True) as link:
        mosquitto.stop()
        await asyncio.wait([link.lost], timeout=10)
        assert link.lost.done()


async def test_a_broker_without_mqtt_5_is_reached_with_the_older_version():
    async with embedded_broker(0) as broker, subscribed(broker, "t") as received:
        await publish(replace(broker, version="auto"), message("t", 1))
        await eventually(lambda: received)
    assert received[0].payload == b"1"
