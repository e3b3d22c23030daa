"""Tests how a broker numbers and repeats its deliveries, and chooses the kind of connection for that.

A redelivery is known by its packet id and its content, since identical readings are common. That needs ids
that stay with their messages and are not soon used again. It must also come ahead of newer messages.

- RabbitMQ counts from 1 on each connection, and sends what was unacknowledged first, in its old order.
- NATS keeps the ids, but sends that later. Older releases count from 1 whenever nothing is unacknowledged.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.receipts import CountingConnection, receipt_topic
from tracker.service.mqtt.resequencing import AnchoredConnection, ResequencingConnection

TEST_SECONDS = 3.0
"""For each delivery in the test. An access list may allow a subscription, and then deliver nothing."""

Opener = Callable[[ConnectionOptions], AbstractAsyncContextManager[MqttConnection]]


async def choose_connection(connect: Opener, client: ConnectionOptions) -> type[MqttConnection] | None:
    """Tests the broker's packet ids on a session of its own. None if they cannot be relied on, or seen."""
    name = "tracker" + hashlib.blake2b(str(client.session).encode(), digest_size=8).hexdigest()
    async with connect(ConnectionOptions(replaces=name)) as link:
        # QoS 2 works only with lasting ids, and at QoS 0 nothing comes again.
        if link.version == "5" and link.limits.qos != 1:
            return MqttConnection
    try:
        return await _test(connect, name, f"{receipt_topic(client)}/test")
    except TimeoutError:
        return None
    finally:
        async with connect(ConnectionOptions(replaces=name)):
            pass


async def _test(connect: Opener, session: str, topic: str) -> type[MqttConnection] | None:
    received = asyncio.Queue[Delivery]()
    options = ConnectionOptions(lambda link, delivery: received.put_nowait(delivery), session=session)

    async def exchange(link: MqttConnection, number: int, done: Delivery | None = None) -> Delivery:
        if done:
            link.acknowledge(done.mid)
        link.publish(topic, b"%d" % number, retain=False)
        link.flush()
        return await link.answer(asyncio.wait_for(received.get(), TEST_SECONDS))

    async with connect(options) as link:
        if await link.subscribe([topic]):
            return None
        if link.at_qos_0:
            return MqttConnection
        first = await exchange(link, 1)
        second = await exchange(link, 2, done=first)
        if second.mid == first.mid:
            third = await exchange(link, 3)
            fourth = await exchange(link, 4, done=second)
            return AnchoredConnection if (second.mid, third.mid, fourth.mid) == (1, 2, 3) else None
    async with connect(options) as link:
        again = await exchange(link, 3)
    if again.payload != second.payload:
        return ResequencingConnection if again.mid == second.mid + 1 else MqttConnection
    return MqttConnection if again.mid == second.mid else CountingConnection
