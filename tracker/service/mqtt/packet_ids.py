"""Lasting numbers for deliveries, on brokers whose packet ids do not identify them.

A redelivery is known by its packet id and its content, since identical readings are common. That needs ids
that stay with their messages and are not soon used again. A short test shows whether a broker's are:

- RabbitMQ counts from 1 on each connection, and sends what was unacknowledged first, in its old order.
- NATS keeps them, but counts from 1 whenever nothing is unacknowledged.

For either, the broker itself keeps the missing number, as a retained *receipt*. So it is there for whichever
process or node reads the session next, and no log has to agree with the broker on what was acknowledged.
"""

import asyncio
import hashlib
import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Self

from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, is_up
from tracker.service.mqtt.redelivery import REMEMBERED_DELIVERIES

TEST_SECONDS = 3.0
"""For each delivery in the test. An access list may allow a subscription, and then deliver nothing."""
LONGEST_STALL = 60.0
_IDS = 2**16
_SERIALS = 2**30

Opener = Callable[[ConnectionOptions], AbstractAsyncContextManager[MqttConnection]]


class _WithReceipt(MqttConnection):
    """Reads the receipt on entry, and hands on no delivery before that."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._topic = _receipt_topic(self._client)
        self._receipt: int | None = None
        self._early: list[Delivery] | None = []

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self.subscribe([self._topic], qos=0)
            await self.unsubscribe([self._topic])
            if self._receipt is None:
                self._write_receipt(_new_origin())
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
        elif not delivery.qos or self._number(delivery):
            super()._receive(delivery)

    def _hand_on_early(self) -> None:
        early, self._early = self._early or [], None
        for delivery in early:
            self._receive(delivery)

    def _write_receipt(self, number: int) -> None:
        self._receipt = number
        self.publish(self._topic, b"%d" % number, retain=True, qos=0)
        MqttConnection.flush(self)

    def _number(self, delivery: Delivery) -> bool:
        """Gives it its serial. False if it is not to be handed on."""
        raise NotImplementedError


class CountingConnection(_WithReceipt):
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

    def _number(self, delivery: Delivery) -> bool:
        # A retained message does not pass through the session's queue, and never comes again.
        if not delivery.retain:
            self._unacknowledged.add(delivery.mid)
            count = (self._receipt or 0) + self._uncounted + len(self._unacknowledged)
            delivery.serial = _IDS + count % _SERIALS
        return True


class AnchoredConnection(_WithReceipt):
    """For NATS. The latest acknowledgement is held back, so that the broker's count goes on.

    That still starts again after a clean stop of either side. The receipt is a number to add to the packet
    ids, which is then drawn afresh.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unacknowledged: dict[int, Delivery] = {}
        self._owed: dict[tuple[str, bytes], deque[Delivery]] = defaultdict(deque)
        """What earlier connections left unacknowledged. If the broker restarted, it comes under new ids."""
        self._held: list[int] = []
        self._last = 0
        self._ahead: int | None = 0
        """New deliveries, until the first that was owed to the last connection, or none can be."""

    def follow(self, previous: MqttConnection) -> None:
        if isinstance(previous, AnchoredConnection) and self.session_present:
            self._owed, self._last = previous._owed, previous._last
            for delivery in previous._unacknowledged.values():
                self._owed[delivery.topic, delivery.payload].append(delivery)

    async def __aexit__(self, *exception: object) -> None:
        if is_up(self):
            self._release(keep=0)
        await super().__aexit__(*exception)

    def acknowledge(self, packet_id: int) -> None:
        delivery = self._unacknowledged.get(packet_id)
        if delivery is None or delivery.serial % _IDS != packet_id:
            # The next process would not know this one, if it came again.
            self._unacknowledged.pop(packet_id, None)
            super().acknowledge(packet_id)
        else:
            self._held.append(packet_id)
            # NATS redelivers only after its `ack_wait`, by when the first delivery must still be remembered.
            if self._ahead is None or self._ahead < REMEMBERED_DELIVERIES // 2:
                self._release(keep=1)

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            del self._unacknowledged[packet_id := self._held.pop(0)]
            super().acknowledge(packet_id)

    def _stop_waiting(self) -> None:
        if self._ahead is not None and is_up(self):
            self._ahead = None
            self._release(keep=1)
            self.flush()

    def _number(self, delivery: Delivery) -> bool:
        packet_id, content, earlier = delivery.mid, (delivery.topic, delivery.payload), None
        if delivery.dup and packet_id in self._unacknowledged:
            return False
        if delivery.dup and content in self._owed:
            earlier = self._owed[content].popleft()
            if not self._owed[content]:
                del self._owed[content]
        renumbered = earlier.mid != packet_id if earlier else not delivery.dup
        if restarted := packet_id == 1 and renumbered and self._last < _IDS - 4096:
            self._write_receipt(_new_origin())
        if restarted or delivery.dup:
            self._stop_waiting()
        elif self._ahead is not None:
            if not self._ahead:
                asyncio.get_running_loop().call_later(LONGEST_STALL, self._stop_waiting)
            self._ahead += 1
        origin = (self._receipt or 0) // _IDS * _IDS
        delivery.serial, self._last = earlier.serial if earlier else _IDS + origin + packet_id, packet_id
        if not delivery.retain:
            self._unacknowledged[packet_id] = delivery
        return True


async def choose_connection(connect: Opener, client: ConnectionOptions) -> type[MqttConnection] | None:
    """Tests the broker's packet ids on a session of its own. None if they cannot be relied on, or seen."""
    name = "tracker" + hashlib.blake2b(str(client.session).encode(), digest_size=8).hexdigest()
    async with connect(ConnectionOptions(replaces=name)) as link:
        # QoS 2 works only with lasting ids, and at QoS 0 nothing comes again.
        if link.version == "5" and link.limits.qos != 1:
            return MqttConnection
    try:
        return await _test(connect, name, f"{_receipt_topic(client)}/test")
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
    return (
        CountingConnection if again.payload == second.payload and again.mid != second.mid else MqttConnection
    )


def _receipt_topic(client: ConnectionOptions) -> str:
    """It does not give the session's name away."""
    return f"{client.receipts}/{hashlib.blake2s(str(client.session).encode(), digest_size=8).hexdigest()}"


def _new_origin() -> int:
    return secrets.randbelow(_SERIALS // _IDS) * _IDS
