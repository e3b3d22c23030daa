"""Messages between the socket and the journal."""

import zlib
from collections import deque
from collections.abc import Callable

from tracker.service.mqtt.connection import Delivery, MqttConnection, is_up
from tracker.service.storage.sqlite import Batch

REMEMBERED_DELIVERIES = 32_768
MAX_WAITING = 2000
MAX_WAITING_BYTES = 32 * 2**20


class Intake:
    """Gathers arrivals into a batch, and recognises the broker's redeliveries.

    MQTT's receive window is not enough to bound the batch: it does not cover QoS 0, and Mosquitto 2.0.11
    answers each acknowledgement with a whole new window. So a full batch also stops the reading.
    That keeps what is journalled but unacknowledged well within the deliveries that are remembered.
    """

    def __init__(self, largest_payload: int, on_arrival: Callable[[], None]) -> None:
        self.batch = Batch()
        self.received = self.redelivered = 0
        self.deliveries: deque[int] = deque(maxlen=REMEMBERED_DELIVERIES)
        """The marks of the latest journalled deliveries: packet id and a hash of the content."""
        self._known: set[int] | None = None
        self._link: MqttConnection | None = None
        self._unacknowledged: list[int] = []
        self._bytes = 0
        self._kept_bytes = largest_payload + 1
        self._on_arrival = on_arrival

    @property
    def empty(self) -> bool:
        return not (self.batch.messages or self.batch.new_session or self._unacknowledged)

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        self.received += 1
        self._on_arrival()
        topic = delivery.topic
        # The engine refuses an oversized payload on its length alone, so the rest need not be stored.
        payload = delivery.payload[: self._kept_bytes]
        if link is not self._link:
            # Packet ids belong to their connection. What the old one left unacknowledged will come again.
            self._link, self._unacknowledged, self._known = link, [], None
        if len(self.batch.messages) >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            link.pause()
        if delivery.qos:
            self._unacknowledged.append(delivery.mid)
            mark = delivery.mid << 32 | zlib.crc32(payload, zlib.crc32(topic.encode()))
            if delivery.dup and self._seen(mark):
                self.redelivered += 1
                return
            self.batch.deliveries.append(mark)
        self._bytes += len(payload)
        self.batch.messages.append(delivery.message(payload))

    def new_session(self) -> None:
        """The broker has no session, so its packet ids start afresh and match nothing from before."""
        self.batch.deliveries.clear()
        self.batch.new_session = True
        self.deliveries.clear()
        self._known = None
        self._on_arrival()

    def remember(self, batch: Batch) -> None:
        if batch.new_session:
            self.deliveries.clear()
        self.deliveries.extend(batch.deliveries)

    def committed(self) -> None:
        """The batch is on the disk, so the broker may forget it."""
        self.remember(self.batch)
        self.batch, self._bytes, self._known = Batch(), 0, None
        if is_up(self._link):
            for packet_id in self._unacknowledged:
                self._link.acknowledge(packet_id)
            self._link.flush()
            self._link.resume()
        self._unacknowledged.clear()

    def _seen(self, mark: int) -> bool:
        # Redeliveries come in a run, so the set is built once for each batch that has any.
        if self._known is None:
            self._known = {*self.deliveries, *self.batch.deliveries}
        return mark in self._known
