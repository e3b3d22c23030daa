"""Identical messages, cut off at each point between their arrival and their acknowledgement."""

import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count, repeat

import pytest

from tests.brokers import NatsMqtt
from tests.rig import eventually, message, publish
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.connector import Connector
from tracker.service.mqtt.redelivery import SeenDeliveries, delivery_mark


class Reader:
    """A log that outlasts its processes, each of which is a `life`."""

    def __init__(self, broker, values=None):
        self.broker, self.topic, self._values = broker, f"t/{secrets.token_hex(4)}", values or repeat(1)
        self.arrived, self.logged, self._seen = [], [], SeenDeliveries()

    @asynccontextmanager
    async def life(self, connector=None, *, crash=True):
        options = ConnectionOptions(
            lambda link, delivery: self.arrived.append(delivery), session=self.topic[2:], receipts="receipts"
        )
        self.arrived.clear()
        self.connector = connector or Connector(self.broker, options)
        async with AsyncExitStack() as stack:
            await self.connector.prepare()
            self.link = await self.connector.connect(stack)
            await self.link.subscribe([self.topic])
            yield
            await MqttConnection.ping(self.link)
            if crash:
                self.link.close()

    async def send(self, how_many):
        await publish(self.broker, *(message(self.topic, next(self._values)) for _ in range(how_many)))

    async def log(self, how_many, *, acknowledge=True):
        await eventually(lambda: len(self.arrived) >= how_many, 20)
        for delivery in [self.arrived.pop(0) for _ in range(how_many)]:
            mark = delivery_mark(delivery, delivery.payload)
            self.logged += self._seen.fresh([int(delivery.payload)], [mark])
            self._seen.remember([abs(mark)])
            if acknowledge:
                self.link.acknowledge(delivery.mid)
        self.link.flush()

    async def finish(self, expected, quiet):
        """Logs all that comes until there is as much as expected, and for `quiet` seconds more."""
        while len(self.logged) < expected:
            await self.log(1)
        await asyncio.sleep(quiet)
        await self.log(len(self.arrived))
        return len(self.logged)


@pytest.fixture
def hasty_nats(nats_mqtt, tmp_path):
    (folder := tmp_path / "hasty").mkdir()
    with NatsMqtt(folder, ['ack_wait: "300ms"']) as server:
        yield server


async def crash_with(reader, unacknowledged, unlogged):
    async with reader.life():
        await reader.send(3)
        await reader.log(3)
        await reader.link.ping()
        await reader.send(unacknowledged + unlogged)
        await reader.log(unacknowledged, acknowledge=False)
        await eventually(lambda: len(reader.arrived) >= unlogged)


@pytest.mark.parametrize(("unacknowledged", "unlogged"), [(4, 0), (0, 4), (2, 2)])
async def test_rabbitmq_redelivers_the_same_either_way_and_each_counts_once(
    rabbitmq, unacknowledged, unlogged
):
    await crash_with(reader := Reader(rabbitmq.broker), unacknowledged, unlogged)
    async with reader.life():
        assert await reader.finish(sent := 3 + unacknowledged + unlogged, 0.1) == sent


@pytest.mark.slow
async def test_nats_gives_no_new_message_the_id_of_an_old_one(hasty_nats):
    await crash_with(reader := Reader(hasty_nats.broker), 1, 3)
    async with reader.life():
        assert await reader.finish(7, 0.5) == 7


@pytest.mark.parametrize(("unacknowledged", "unlogged", "deaths"), [(0, 2, 0), (2, 2, 0), (2, 2, 2)])
async def test_what_nats_sends_again_late_goes_ahead_of_newer_messages(
    hasty_nats, unacknowledged, unlogged, deaths
):
    reader = Reader(hasty_nats.broker, count())
    await crash_with(reader, unacknowledged, unlogged)
    for _ in range(deaths):
        async with reader.life():
            await reader.send(2)
    async with reader.life():
        await reader.send(2)
        await reader.finish(sent := 5 + unacknowledged + unlogged + 2 * deaths, 0.1)
    assert reader.logged == list(range(sent))


async def test_a_clean_stop_in_the_midst_of_redeliveries_doubles_none(hasty_nats):
    reader = Reader(hasty_nats.broker)
    async with reader.life():
        await reader.send(1)
        await reader.log(1)
        await asyncio.sleep(0.15)
        await reader.send(2)
        await reader.log(2, acknowledge=False)
    async with reader.life(crash=False):
        await reader.log(1)
    async with reader.life():
        assert await reader.finish(3, 0.5) == 3


async def test_the_broker_counts_as_unheard_while_newer_messages_are_held_back(nats_mqtt):
    await crash_with(reader := Reader(nats_mqtt.broker), 0, 2)
    async with reader.life():
        await reader.send(1)
        await eventually(lambda: reader.link._waiting)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.link.ping(), 0.1)
        assert not reader.arrived


async def test_nothing_waits_for_nats_after_a_crash_that_left_nothing_unacknowledged(nats_mqtt):
    reader = Reader(nats_mqtt.broker, count())
    await crash_with(reader, 0, 0)
    async with reader.life():
        await reader.send(2)
        await reader.finish(5, 0)
    assert reader.logged == list(range(5))


@pytest.mark.slow
async def test_what_was_held_back_counts_once_after_nats_restarts(hasty_nats):
    reader = Reader(hasty_nats.broker)
    async with reader.life():
        await reader.send(3)
        await reader.log(3)
    await asyncio.sleep(0.2)
    hasty_nats.stop()
    hasty_nats.start()
    async with reader.life(reader.connector):
        await reader.send(2)
        assert await reader.finish(5, 0.6) == 5
