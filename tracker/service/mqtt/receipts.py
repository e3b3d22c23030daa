"""Lasting numbers for deliveries, on brokers whose packet ids do not identify them.

The broker itself keeps the missing number, as a retained *receipt*. So it is there for whichever process or
node reads the session next, and no log has to agree with the broker on what was acknowledged.
"""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from typing import Any, Self

from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection

IDS = 2**16
_SERIALS = 2**30


class WithReceipt(MqttConnection):
    """Reads the receipt on entry, and hands on no delivery before that."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._topic = receipt_topic(self._client)
        self._receipt: int | None = None
        self._had_receipt = False
        self._early: list[Delivery] | None = []

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self.subscribe([self._topic], qos=0)
            await self.unsubscribe([self._topic])
            self._had_receipt = self._receipt is not None
            if not self._had_receipt:
                self._write_receipt(new_origin())
                await self.unsubscribe([self._topic])  # Its answer shows that the receipt has arrived.
        except BaseException:
            await self.__aexit__()
            raise
        asyncio.get_running_loop().call_soon(self._hand_on_early)
        return self

    def _receive(self, delivery: Delivery) -> None:
        if delivery.topic.startswith(self._topic):
            if delivery.topic == self._topic and self._early is not None and delivery.retain:
                with suppress(ValueError):
                    self._receipt = int(delivery.payload) % _SERIALS
            if not delivery.qos:
                return
        if self._early is not None:
            self._early.append(delivery)
        elif delivery.qos:
            self._arrive(delivery)
        else:
            super()._receive(delivery)

    def _hand_on(self, delivery: Delivery) -> None:
        super()._receive(delivery)

    def _hand_on_early(self) -> None:
        early, self._early = self._early or [], None
        for delivery in early:
            self._receive(delivery)

    def _write_receipt(self, number: int) -> None:
        self._receipt = number
        self.publish(self._topic, b"%d" % number, retain=True, qos=0)
        MqttConnection.flush(self)

    def _arrive(self, delivery: Delivery) -> None:
        """Takes one at QoS 1, to give it its serial and hand it on."""
        raise NotImplementedError


class CountingConnection(WithReceipt):
    """For RabbitMQ. The receipt counts the session's acknowledgements, and is written in one piece with them.

    The broker has both or neither. So the next connection's first delivery is the one after that count.
    Deliveries must be acknowledged in their order.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unacknowledged: set[int] = set()
        self._uncounted = 0
        """Acknowledgements that wait for the next flush."""

    def acknowledge(self, packet_id: int) -> None:
        super().acknowledge(packet_id)
        if packet_id in self._unacknowledged:
            self._unacknowledged.remove(packet_id)
            self._uncounted += 1

    def flush(self) -> None:
        if count := self._uncounted:
            self._uncounted = 0
            self._write_receipt(((self._receipt or 0) + count) % _SERIALS)
        else:
            super().flush()

    def _arrive(self, delivery: Delivery) -> None:
        # A retained message does not pass through the session's queue, and never comes again.
        if not delivery.retain:
            self._unacknowledged.add(delivery.mid)
            count = (self._receipt or 0) + self._uncounted + len(self._unacknowledged)
            delivery.serial = IDS + count % _SERIALS
        self._hand_on(delivery)


def receipt_topic(client: ConnectionOptions) -> str:
    """It does not give the session's name away."""
    return f"{client.receipts}/{hashlib.blake2s(str(client.session).encode(), digest_size=8).hexdigest()}"


def new_origin() -> int:
    """A random receipt, which leaves room for a packet id to be added."""
    return secrets.randbelow(_SERIALS // IDS) * IDS
