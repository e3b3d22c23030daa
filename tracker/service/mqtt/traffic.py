"""Plain clients, for playing messages to a broker and listening to it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from tracker.engine import Message
from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, Traffic
from tracker.service.mqtt.limits import SEND_WINDOW
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.tasks import in_background, together, until


async def play(broker: Broker, messages: Iterable[Message], *, paced: bool = True) -> None:
    """Publishes at QoS 1, each message at its `at` if paced. Returns once the broker has them all."""

    async def feed(outbox: Outbox) -> None:
        for message in messages:
            if paced and message.at is not None and (wait := message.at - time.time()) > 0:
                outbox.send()
                await asyncio.sleep(wait)
            outbox.waiting.append((message.topic, message.payload, message.retain, None))
            if outbox.full:
                await outbox.drain(down_to=SEND_WINDOW)
        await outbox.drain()

    await publish(broker, feed)


async def publish(broker: Broker, feed: Callable[[Outbox], Awaitable[None]]) -> None:
    """Connects, and stays connected for as long as `feed` fills and drains the outbox."""
    traffic, connected = Traffic(), asyncio.Event()
    outbox = Outbox(traffic)

    async def on_connect(link: MqttConnection) -> None:
        outbox.attach(link)
        connected.set()

    async def begin() -> None:
        await connected.wait()
        await feed(outbox)

    client = ConnectionOptions(on_published=outbox.on_published)
    await together(stay_connected(broker, client, on_connect), begin())
    if traffic.events_refused:
        raise TrackerError(f"the broker refused {traffic.events_refused:,} messages")


async def listen(
    broker: Broker,
    filters: Sequence[str],
    on_message: Callable[[Message], None],
    on_subscribed: Callable[[], None] = lambda: None,
) -> None:
    """Hands over each message on the filters' topics, until cancelled. A failure of `on_message` ends it."""
    failure: asyncio.Future[None] = asyncio.Future()

    def receive(link: MqttConnection, delivery: Delivery) -> None:
        try:
            on_message(Message(delivery.topic, delivery.payload, time.time(), delivery.retain))
        except Exception as error:
            if not failure.done():
                failure.set_exception(error)

    async def on_connect(link: MqttConnection) -> None:
        try:
            refused = await link.subscribe(filters)
        except ValueError:
            raise TrackerError(f"not a valid topic filter: {', '.join(filters)}") from None
        if refused:
            raise TrackerError(link.explain_refusal(refused))
        on_subscribed()

    async with in_background(stay_connected(broker, ConnectionOptions(receive), on_connect)) as connection:
        await until(asyncio.Event(), connection, failure)
