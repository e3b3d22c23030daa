"""Makes each of a client's connections, in the newest version of MQTT and within the limits of its broker."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import aiomqtt

from tracker.service.mqtt import reasons
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, Refused
from tracker.service.mqtt.limits import BrokerLimits
from tracker.service.mqtt.packet_ids import choose_connection

SHORT_KEEPALIVE = 10
"""The lowest `max_keepalive` that Mosquitto takes."""
_TESTS = 3
"""A connection that ends during the test of packet ids may have been cut by chance."""


class Connector:
    """Call `prepare` and then `connect` for each connection. Only the second touches the client's session."""

    def __init__(self, broker: Broker, client: ConnectionOptions) -> None:
        self._broker, self._client = broker, client
        self._limits = BrokerLimits()
        self._kind: type[MqttConnection] | None = None if client.receipts else MqttConnection
        self._untested, self._test_refused = bool(client.receipts), False
        self._topic = ""
        """One that it publishes on."""
        self._previous: MqttConnection | None = None

    async def prepare(self) -> bool:
        """Finds out what the broker does not say. True if that took connections, and so time."""
        tested = self._untested
        for _ in range(_TESTS if tested else 0):
            try:
                # Even without a result, since an access list would make each new connection wait for it.
                self._kind, self._untested = await choose_connection(self._open, self._client), False
                break
            except Refused as error:
                if not error.connected:
                    # That may be chance too, or else the broker takes only the client's own id.
                    self._test_refused = not self._test_refused
                    if self._test_refused:
                        raise
                    break
        previous, self._limits, known = self._previous, BrokerLimits(), self._limits
        if previous is None or previous.version == "5" or self._client.will or self._client.receipts:
            return tested
        self._topic = previous.last_topic or self._topic
        if not self._topic or (previous.hang_up_code is None and known == self._limits):
            return tested
        self._limits = await self._find_limits(self._topic)
        return True

    async def connect(self, stack: AsyncExitStack) -> MqttConnection:
        """Raises `Refused`, or another `MqttError` if nothing answers."""
        kind, will = self._kind or MqttConnection, self._client.will
        try:
            link = await stack.enter_async_context(self._open(self._client, kind, self._limits))
        except Refused as error:
            if not will or error.code not in (None, reasons.NO_RETAIN, reasons.NO_QOS):
                raise
            if (limits := await self._find_limits(will.topic)) == BrokerLimits():
                raise
            link = await stack.enter_async_context(self._open(self._client, kind, limits))
        link.sure_of_ids = self._kind is not None
        if self._previous:
            link.follow(self._previous)
        self._previous = link
        return link

    async def _find_limits(self, near: str) -> BrokerLimits:
        """A broker hangs up on a will that it could not publish, and discards one at a clean end."""

        async def takes(qos: int, *, retain: bool) -> bool:
            # Twice, since a connection that was cut by chance must not cost the next one its guarantees.
            for _ in range(2):
                try:
                    async with self._open(ConnectionOptions(will=aiomqtt.Will(topic, b"", qos, retain))):
                        return True
                except Refused:
                    continue
            return False

        topic = f"{near}/test"
        if await takes(1, retain=True) or not await takes(0, retain=False):
            return BrokerLimits()
        return BrokerLimits(2 if await takes(1, retain=False) else 0, await takes(0, retain=True))

    @asynccontextmanager
    async def _open(
        self,
        client: ConnectionOptions,
        kind: type[MqttConnection] = MqttConnection,
        limits: BrokerLimits | None = None,
    ) -> AsyncIterator[MqttConnection]:
        broker, version5 = self._broker, self._broker.version != "3.1.1"
        async with AsyncExitStack() as stack:
            while True:
                try:
                    link = await stack.enter_async_context(
                        kind(broker, client, version5=version5, limits=limits)
                    )
                    break
                except Refused as error:
                    if version5 and broker.version == "auto" and not reasons.is_mqtt_5(error.code):
                        version5 = False
                    elif error.code == reasons.BAD_CLIENT_ID and client.keepalive > SHORT_KEEPALIVE:
                        # Mosquitto answers so to a keep-alive that is too long, which 3.1.1 cannot shorten.
                        client = replace(client, keepalive=SHORT_KEEPALIVE)
                    else:
                        raise
            yield link
