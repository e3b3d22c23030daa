"""Whether a node can use the broker. One that cannot must hold nothing, or its share would stand still."""

import asyncio
import time

from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, is_up
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected

PATIENCE = 10.0
"""Seconds without the broker that a node rides out, as through the broker's restart."""


class CutOff(Exception):
    """The broker has been out of reach for too long."""


class BrokerProbe:
    """A connection that shows whether the broker can be reached. It carries only the node's notices."""

    def __init__(self, broker: Broker, outbox: Outbox) -> None:
        self._broker, self.outbox = broker, outbox
        self._link: MqttConnection | None = None

    @property
    def connected(self) -> bool:
        return is_up(self._link)

    async def run(self) -> None:
        """Keeps the connection until cancelled."""

        async def note(link: MqttConnection) -> None:
            self._link = link
            self.outbox.attach(link)

        options = ConnectionOptions(on_published=self.outbox.on_published)
        await stay_connected(self._broker, options, note, advice="")

    async def watch(self) -> None:
        """Ends only by raising `CutOff`."""
        connected_at = time.monotonic()
        while time.monotonic() - connected_at < PATIENCE:
            await asyncio.sleep(PATIENCE / 20)
            if self.connected:
                connected_at = time.monotonic()
        raise CutOff
