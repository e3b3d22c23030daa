"""From a persistent session at the broker to batches for a log, and how redeliveries are recognised."""

import asyncio
import logging
import zlib
from array import array
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol

import msgspec

from tracker.engine import Message
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, Traffic, is_up
from tracker.service.mqtt.reconnect import stay_connected

log = logging.getLogger(__name__)

REMEMBERED_DELIVERIES = 32_768
GENERATION = 4096
"""Deliveries whose marks are forgotten together."""
MAX_WAITING = 2000
MAX_WAITING_BYTES = 32 * 2**20


@dataclass
class Arrivals:
    """Messages that came together on one connection. Their packet ids mean nothing on another."""

    link: MqttConnection
    new_session: bool = False
    """The broker had no session, so its packet ids start afresh and match nothing from before."""
    messages: list[Message] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    """Each message's packet id and hash: negative if it is flagged as a duplicate, and 0 at QoS 0."""
    size: int = 0

    def acknowledge(self) -> None:
        """Lets the broker forget them. If their connection has ended, they will come again."""
        if is_up(self.link):
            for mark in filter(None, self.marks):
                self.link.acknowledge(abs(mark) >> 32)
            self.link.flush()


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


class Intake:
    """Gathers arrivals into batches, and sets `wake` when some have come.

    MQTT's receive window is not enough to bound a batch: it does not cover QoS 0, and Mosquitto 2.0.11
    answers each acknowledgement with a whole new window. So a full intake also stops the reading.
    That keeps what is logged but unacknowledged well within the deliveries that are remembered.
    """

    def __init__(
        self, largest_payload: int, traffic: Traffic, wake: asyncio.Event, last_topic: str | None = None
    ) -> None:
        self._last_topic, self.ended = last_topic, False
        """After a message on `last_topic`, it takes no more."""
        self.batches: deque[Arrivals] = deque()
        self.waiting = 0
        """The messages in those."""
        self.traffic, self.wake = traffic, wake
        self._bytes = 0
        self._paused: MqttConnection | None = None
        # The engine refuses an oversized payload on its length alone, so the rest need not be stored.
        self._kept_bytes = largest_payload + 1

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        if self.ended:
            return
        self.ended = delivery.topic == self._last_topic
        self.traffic.messages_received += 1
        if not self.batches or (batch := self.batches[-1]).link is not link:
            self.add(batch := Arrivals(link))
        if self.waiting >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            self._paused = link
            link.pause()
        payload, mark = delivery.payload[: self._kept_bytes], 0
        if delivery.qos:
            mark = delivery.mid << 32 | zlib.crc32(payload, zlib.crc32(delivery.topic.encode()))
        batch.messages.append(delivery.message(payload))
        batch.marks.append(-mark if delivery.dup else mark)
        batch.size += len(payload)
        self._bytes += len(payload)
        self.waiting += 1

    def add(self, batch: Arrivals) -> None:
        self.batches.append(batch)
        self.waiting += len(batch.messages)
        self.wake.set()

    def take(self) -> Arrivals:
        """The oldest batch, which the caller acknowledges once it is stored."""
        batch = self.batches.popleft()
        self.waiting -= len(batch.messages)
        self._bytes -= batch.size
        if not self.batches and is_up(self._paused):
            self._paused.resume()
        return batch


class SessionRecord(Protocol):
    """Keeps what a session is subscribed to, since a broker cannot be asked."""

    async def subscribed(self) -> list[str]: ...

    async def note_subscribed(self, filters: list[str]) -> None: ...


class Subscriber:
    """Keeps a persistent session connected and subscribed to exactly `filters`."""

    def __init__(self, filters: list[str], intake: Intake, record: SessionRecord) -> None:
        self._filters, self.intake, self._record = filters, intake, record
        self.link: MqttConnection | None = None
        self._problem: str | None = "subscribing"
        self.flowing = asyncio.Event()
        """Set once the broker first has a session that collects messages."""
        self.answered = asyncio.Event()
        """Set once it has first answered the subscription."""

    @property
    def connected(self) -> bool:
        return is_up(self.link)

    @property
    def problem(self) -> str | None:
        return self._problem if self.connected else "not connected to the broker"

    async def run(
        self,
        broker: Broker,
        options: ConnectionOptions,
        advice: str = "",
        permit: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Runs until cancelled. The last two are as for `stay_connected`."""

        async def subscribe(link: MqttConnection) -> None:
            self.intake.traffic.connections += 1
            if not link.session_present:
                self.intake.add(Arrivals(link, new_session=True))
            if permit:
                await permit()  # The right to the session may have passed on while connecting.
            await self._subscribe(link)

        await stay_connected(
            broker, replace(options, on_message=self.intake.on_message), subscribe, advice, permit
        )

    async def _subscribe(self, link: MqttConnection) -> None:
        before = await self._record.subscribed() if link.session_present else []
        self.link, self._problem = link, None if self._filters == before else "subscribing"
        self.intake.wake.set()
        if link.session_present:
            # The broker's answers come behind the session's backlog, whose events need their way out first.
            self.flowing.set()
        if outdated := sorted(set(before) - set(self._filters)):
            await link.unsubscribe(outdated)
        refused = await link.subscribe(self._filters)
        self.answered.set()
        if refused:
            self._problem = f"the broker refuses the subscription to {', '.join(refused)}"
            log.error("%s", self._problem)
            return
        if self._filters != before:
            await self._record.note_subscribed(self._filters)
        self._problem = None
        self.flowing.set()
