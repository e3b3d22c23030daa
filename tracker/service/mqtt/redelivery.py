"""Recognises the messages that a broker sends again because their acknowledgements never reached it."""

import re
import zlib
from array import array
from collections.abc import Sequence
from itertools import chain, combinations
from typing import Any

import msgspec

from tracker.config.filters import overlap
from tracker.config.topics import filter_pattern
from tracker.engine import Message
from tracker.service.mqtt.connection import Delivery, MqttConnection
from tracker.service.mqtt.receipts import CountingConnection

REMEMBERED_DELIVERIES = 32_768
GENERATION = 4096
"""Deliveries whose marks are forgotten together."""


def delivery_mark(delivery: Delivery, payload: bytes) -> int:
    """Its packet id and hash: negative if it is flagged as a duplicate, and 0 at QoS 0."""
    if not delivery.qos:
        return 0
    mark = (delivery.serial or delivery.mid) << 32 | zlib.crc32(payload, zlib.crc32(delivery.topic.encode()))
    return -mark if delivery.dup else mark


class SeenDeliveries(msgspec.Struct, array_like=True, kw_only=True):
    """The marks of a session's latest deliveries. Packet ids wrap, so marks must age."""

    generations: list[Any] = []
    """Arrays of marks, the newest last."""
    passed: int = 0
    """Deliveries since the newest generation began."""

    def fresh(self, messages: list[Message], marks: Sequence[int]) -> list[Message]:
        """Leaves out those that the broker is sending again, as some do even on the same connection."""
        if min(marks, default=0) >= 0:
            return messages
        known, fresh = set(self.marks()), []
        for message, mark in zip(messages, marks, strict=True):
            if mark >= 0 or -mark not in known:
                fresh.append(message)
                known.add(abs(mark))
        return fresh

    def age(self, deliveries: int) -> None:
        aged, self.passed = divmod(self.passed + deliveries, GENERATION)
        kept = REMEMBERED_DELIVERIES // GENERATION + 1
        self.generations += [array("q") for _ in range(min(kept, aged or not self.generations))]
        del self.generations[:-kept]

    def remember(self, marks: Sequence[int]) -> None:
        """Takes all of the session's next deliveries."""
        for start in range(0, len(marks), GENERATION):
            self.age(len(part := marks[start : start + GENERATION]))
            self.generations[-1].extend(part)

    def marks(self) -> list[int]:
        return list(chain(*self.generations))


class Copies:
    """For the time in which a session has both an old filter and a new one that overlaps it.

    Under MQTT 5, Mosquitto then sends a message once for each, one right after the other. RabbitMQ
    has one queue for the session and sends no copy, so there a repeat is another reading.
    """

    def __init__(self) -> None:
        self._patterns: list[re.Pattern[str]] = []
        self._last: tuple[str, bytes] | None = None

    def expect(self, filters: list[str]) -> None:
        """Takes all that the session may have. Those of one config never overlap."""
        shared = {each for pair in combinations(filters, 2) if overlap(*pair) for each in pair}
        self._patterns = [filter_pattern(each) for each in shared]
        self._last = self._last if shared else None

    def is_copy(self, link: MqttConnection, delivery: Delivery) -> bool:
        if not self._patterns or link.version != "5" or isinstance(link, CountingConnection):
            return False
        message = delivery.topic, delivery.payload
        copy = message == self._last and sum(bool(it.fullmatch(delivery.topic)) for it in self._patterns) > 1
        self._last = None if copy or delivery.retain else message
        return copy
