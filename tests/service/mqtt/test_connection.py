"""These fail if an upgrade of aiomqtt or paho breaks the access beneath aiomqtt."""

import asyncio
from dataclasses import replace

import aiomqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.rig import Mosquitto, eventually, message, publish, subscribed
from tracker.errors import TrackerError
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.embedded import embedded_broker


@pytest.mark.parametrize("version5", [True, False])
async def test_only_acknowledged_messages_leave_the_session(mosquitto, version5):
    received = []
    client = ConnectionOptions(lambda link, delivery: received.append(delivery), session="by-hand")
    async with MqttConnection(mosquitto.broker, client, version5=version5) as link:
        assert not link.session_present
        await link.subscribe(["t"])
        await publish(mosquitto.broker, *(message("t", n) for n in range(5)))
        await eventually(lambda: len(received) == 5)
        for delivery in received[:2]:
            link.acknowledge(delivery.mid)
    received.clear()
    async with MqttConnection(mosquitto.broker, client, version5=version5) as link:
        assert link.session_present
        await eventually(lambda: len(received) == 3)
    assert [(delivery.payload, delivery.dup) for delivery in received] == [(b"2", 1), (b"3", 1), (b"4", 1)]


async def test_messages_larger_than_a_block_or_the_socket_buffer_arrive_whole(mosquitto):
    sent = [message("t", bytes([n]) * size) for n, size in enumerate([1, 2**17, 3, 2**23, 5])]
    async with subscribed(mosquitto.broker, "t") as received:
        await publish(mosquitto.broker, *sent)
        await eventually(lambda: len(received) == len(sent))
    assert [item.payload for item in received] == [item.payload for item in sent]


@pytest.mark.parametrize("version5", [True, False])
async def test_packets_that_share_a_block_are_told_apart_at_each_length_of_header(mosquitto, version5):
    sizes = [0, *range(115, 130), 0, *range(2**14 - 12, 2**14 + 2), *range(300)]
    sent, received = [message("t", bytes([n % 256]) * size) for n, size in enumerate(sizes)], []
    client = ConnectionOptions(lambda link, delivery: received.append(delivery.payload))
    async with MqttConnection(mosquitto.broker, client, version5=version5) as link:
        await link.subscribe(["t"], qos=0)
        link.pause()
        await publish(mosquitto.broker, *sent)
        link.resume()
        await link.ping()
    assert received == [each.payload for each in sent]


async def test_a_message_whose_properties_paho_cannot_read_arrives_without_them(mosquitto):
    received, broker = [], mosquitto.broker
    client = ConnectionOptions(
        lambda link, delivery: received.append(delivery.message(delivery.payload)), session="s"
    )
    async with (
        MqttConnection(broker, client, version5=True) as link,
        aiomqtt.Client(broker.host, broker.port, protocol=aiomqtt.ProtocolVersion.V5) as device,
    ):
        await link.subscribe(["t"])
        for site in ("\ufeffnorth", "north" * 50):
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty, properties.ResponseTopic = ("site", site), "r"
            await device.publish("t", b"21.5", qos=1, properties=properties)
        await eventually(lambda: len(received) == 2 or link.lost.done())
    assert [(each.payload, each.response_topic) for each in received] == [(b"21.5", None), (b"21.5", "r")]


async def test_a_lost_connection_is_noticed(mosquitto):
    async with MqttConnection(mosquitto.broker, ConnectionOptions(), version5=True) as link:
        mosquitto.stop()
        await asyncio.wait([link.lost], timeout=10)
        assert link.lost.done()


async def test_a_broker_without_mqtt_5_is_reached_with_the_older_version():
    async with embedded_broker(0) as broker, subscribed(broker, "t") as received:
        await publish(replace(broker, version="auto"), message("t", 1))
        await eventually(lambda: received)
    assert received[0].payload == b"1"


@pytest.mark.slow
async def test_a_pause_that_outlasts_the_keepalive_keeps_the_connection(mosquitto):
    async with MqttConnection(mosquitto.broker, ConnectionOptions(keepalive=2), version5=False) as link:
        link.pause()
        await asyncio.sleep(5.5)
        link.resume()
        assert await link.subscribe(["t"]) == [] and not link.lost.done()


@pytest.mark.usefixtures("mosquitto")
async def test_a_message_over_the_brokers_size_limit_is_refused_once_and_the_next_goes(tmp_path, caplog):
    (folder := tmp_path / "strict").mkdir()
    with Mosquitto(folder, ["allow_anonymous true", "message_size_limit 100"]) as server:
        async with asyncio.timeout(20), subscribed(server.broker, "t") as received:
            with pytest.raises(TrackerError, match="refused 1 messages"):
                await publish(server.broker, message("t", b"x" * 200), message("t", b"small"))
            await eventually(lambda: received)
    assert [each.payload for each in received] == [b"small"] and "too large" in caplog.text


async def test_many_filters_are_asked_for_eight_at_a_time(mosquitto, monkeypatch):
    sizes, subscribe, topics = [], aiomqtt.Client.subscribe, [f"t/{n}" for n in range(20)]

    def count(client, filters, **options):
        sizes.append(len(filters))
        return subscribe(client, filters, **options)

    monkeypatch.setattr(aiomqtt.Client, "subscribe", count)
    async with subscribed(mosquitto.broker, *topics) as received:
        await publish(mosquitto.broker, *(message(topic, 1) for topic in topics))
        await eventually(lambda: len(received) == len(topics))
    assert sizes == [8, 8, 4]


async def test_a_cancellation_that_comes_with_the_brokers_answer_is_not_lost(mosquitto):
    class Cancelled(MqttConnection):
        def _on_connect(self, *arguments):
            super()._on_connect(*arguments)
            connecting.cancel()

    async def connect():
        async with Cancelled(mosquitto.broker, ConnectionOptions(), version5=True):
            pass

    await asyncio.wait([connecting := asyncio.create_task(connect())])
    assert connecting.cancelled()
