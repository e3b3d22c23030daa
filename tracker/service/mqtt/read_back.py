"""Reads what a broker retains, over a connection of its own and no faster than it can be used.

Brokers cut the answer short without saying so, and an access list may allow a subscription and deliver
nothing. So what comes is retained, but what does not come may be retained too.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.tasks import together

QUIET = 0.5
"""Seconds without a retained message after which the broker is taken to have no more."""
_MOST_WAITING_BYTES = 2**17


class ReadBack:
    """Hands retained messages to `take`, some at a time. Run it once."""

    def __init__(self, take: Callable[[list[Delivery]], Awaitable[None]]) -> None:
        self._take = take
        self._waiting: list[Delivery] = []
        self._bytes = 0
        self._wake = asyncio.Event()
        self._answered = False
        self.retains = True
        """False if the broker has said that it retains nothing."""

    async def run(
        self, broker: Broker, requests: Iterable[list[str]], on_answered: Callable[[], None] = lambda: None
    ) -> None:
        """Subscribes to each request's filters in turn. A refusal or a lost connection just ends it.

        `on_answered` is called once `take` has had all that the broker sent before its last answer.
        """
        ended = asyncio.Event()

        async def read(link: MqttConnection) -> None:
            self.retains = link.limits.retain
            try:
                await together(self._ask(link, requests), self._hand_over(link, on_answered))
            finally:
                ended.set()

        options = ConnectionOptions(self._on_message, purpose="to read what it retains")
        with suppress(TrackerError):
            await together(stay_connected(broker, options, read), ended.wait())

    def _on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        if delivery.retain:
            self._waiting.append(delivery)
            self._bytes += len(delivery.topic) + len(delivery.payload)
            self._wake.set()
            if self._bytes >= _MOST_WAITING_BYTES:
                link.pause()

    async def _ask(self, link: MqttConnection, requests: Iterable[list[str]]) -> None:
        before: list[str] = []
        for filters in requests:
            # At QoS 1, Mosquitto drops all that exceeds its queue, however fast it is read.
            await link.subscribe(filters, qos=0)
            await link.unsubscribe(before)
            before = filters
        # Retained messages follow their subscription's answer, but mostly precede the next answer.
        await link.unsubscribe(["none"])
        self._answered = True
        self._wake.set()
        await asyncio.wait([link.lost])

    async def _hand_over(self, link: MqttConnection, on_answered: Callable[[], None]) -> None:
        while True:
            self._wake.clear()
            if self._waiting:
                some, self._waiting, self._bytes = self._waiting, [], 0
                await self._take(some)
                link.resume()
            elif not self._answered:
                await self._wake.wait()
            else:
                on_answered()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), QUIET)
                if not self._waiting:
                    return
