"""From a persistent session at the broker to batches for a log."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from tracker.config.filters import overlap
from tracker.engine import Message
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, Traffic, is_up
from tracker.service.mqtt.losses import PROBE, report_session_lost
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.mqtt.redelivery import Copies, delivery_mark
from tracker.service.mqtt.watch import SessionWatch
from tracker.service.notices import Notices
from tracker.service.tasks import in_background, together

log = logging.getLogger(__name__)

MAX_WAITING = 2000
MAX_WAITING_BYTES = 32 * 2**20
UNANSWERED = 5.0
"""Seconds of hearing nothing on an open connection, after which a subscriber has a problem."""
_LOOK_EVERY = 0.05


@dataclass
class Arrivals:
    """Messages that came together on one connection. Their packet ids mean nothing on another."""

    link: MqttConnection
    watch: SessionWatch
    new_session: bool = False
    """The broker had no session, so its packet ids start afresh and match nothing from before."""
    messages: list[Message] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    """Each message's `delivery_mark`."""
    packet_ids: list[int] = field(default_factory=list)
    """Of those at QoS 1."""
    size: int = 0

    def acknowledge(self) -> None:
        """Lets the broker forget them. If their connection has ended, they will come again."""
        if is_up(self.link):
            for packet_id in self.packet_ids:
                self.link.acknowledge(packet_id)
            self.link.flush()
            self.watch.note_acknowledged(self.link, len(self.packet_ids))


class Intake:
    """Gathers arrivals into batches, and sets `wake` when some have come.

    MQTT's receive window is not enough to bound a batch: it does not cover QoS 0, and Mosquitto 2.0.11
    answers each acknowledgement with a whole new window. So a full intake also stops the reading.
    That keeps what is logged but unacknowledged well within the deliveries that are remembered.
    """

    def __init__(self, largest_payload: int, traffic: Traffic, wake: asyncio.Event) -> None:
        self.batches: deque[Arrivals] = deque()
        self.waiting = 0
        """The messages in those."""
        self.traffic, self.wake = traffic, wake
        self.watch = SessionWatch()
        self._bytes = 0
        self._paused: MqttConnection | None = None
        self.largest_payload = largest_payload
        self.copies = Copies()

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        self.watch.note(link, delivery)
        if not self.batches or (batch := self.batches[-1]).link is not link:
            self.add(batch := Arrivals(link, self.watch))
        if self.waiting >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            self._paused = link
            link.pause()
        if delivery.qos:
            batch.packet_ids.append(delivery.mid)
        if delivery.topic == PROBE or self.copies.is_copy(link, delivery):
            return
        self.traffic.messages_received += 1
        # The engine refuses an oversized payload on its length alone, so the rest need not be stored.
        payload = delivery.payload[: self.largest_payload + 1]
        batch.messages.append(delivery.message(payload, self.watch.hearing.holding))
        batch.marks.append(delivery_mark(delivery, payload))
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

    def __init__(self, filters: list[str], intake: Intake, record: SessionRecord, notices: Notices) -> None:
        self._filters, self.intake, self._record, self._notices = filters, intake, record, notices
        self.link: MqttConnection | None = None
        self._problem: str | None = "subscribing"
        self._changed = asyncio.Event()
        self._subscribed: list[str] = []
        """As last asked for on this connection."""
        self._refused: list[str] = []
        self.flowing = asyncio.Event()
        """Set once the broker first has a session that collects messages."""
        self.answered = asyncio.Event()
        """Set once it has first answered the subscription."""

    @property
    def connected(self) -> bool:
        return is_up(self.link)

    @property
    def problem(self) -> str | None:
        if not self.connected:
            return "not connected to the broker"
        if self._problem is None and (silence := time.time() - self.intake.watch.hearing.heard) > UNANSWERED:
            return f"nothing has been read from the broker for {silence:.0f} s"
        return self._problem

    @property
    def current(self) -> bool:
        """Whether all that the broker has been sent is read, so that timers may fire."""
        return self.intake.watch.is_current(time.time())

    @property
    def settled(self) -> bool:
        """Whether the broker has answered for the present filters."""
        return set(self._subscribed) == set(self._filters)

    def follow(self, filters: list[str], largest_payload: int) -> None:
        """Goes over to another config's. A topic that both read misses nothing."""
        self._filters, self.intake.largest_payload = filters, largest_payload
        self._changed.set()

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
            self.intake.watch.connected(link)
            if not link.session_present:
                self.intake.add(Arrivals(link, self.intake.watch, new_session=True))
            if permit:
                await permit()  # The right to the session may have passed on while connecting.
            await self._subscribe(link)
            watch = self.intake.watch.run(link, broker, self._notices, self.intake.traffic)
            async with in_background(together(watch, self._keep_subscribed(link))) as watching:
                await asyncio.wait([watching, link.lost], return_when=asyncio.FIRST_COMPLETED)

        # The last process may have ended between subscribing and unsubscribing.
        self.intake.copies.expect(await self._record.subscribed())
        await stay_connected(
            broker, replace(options, on_message=self.intake.on_message), subscribe, advice, permit
        )

    async def _subscribe(self, link: MqttConnection) -> None:
        before = await self._record.subscribed()
        if before and not link.session_present:
            report_session_lost(self._notices, self.intake.watch.complete_until, time.time())
            before = []
        self.link, self._problem = link, None if self._filters == before else "subscribing"
        self._subscribed = []
        self.intake.wake.set()
        if link.session_present:
            # The broker's answers come behind the session's backlog, whose events need their way out first.
            self.flowing.set()
        await self._move(link, before, self._next_filters(before))

    def _next_filters(self, before: list[str]) -> list[str]:
        """One that is to give way to an overlapping one stays until the broker's backlog is read."""
        new = [] if self.current else [each for each in self._filters if each not in before]
        staying = [old for old in before if old not in self._filters and _overlap_any(old, new)]
        return [*staying, *(each for each in self._filters if not _overlap_any(each, staying))]

    async def _keep_subscribed(self, link: MqttConnection) -> None:
        while True:
            self._changed.clear()
            if set(filters := self._next_filters(self._subscribed)) != set(self._subscribed):
                await self._move(link, self._subscribed, filters, only_new=True)
            elif self.settled:
                await self._changed.wait()
            else:
                await asyncio.sleep(_LOOK_EVERY)

    async def _move(
        self, link: MqttConnection, before: list[str], filters: list[str], *, only_new: bool = False
    ) -> None:
        """Subscribes before it unsubscribes, so that no message falls between the two."""
        new = [each for each in filters if each not in before]
        outdated = [each for each in before if each not in filters]
        if new and before:
            await self._record.note_subscribed([*before, *new])
        self.intake.copies.expect([*before, *new] if outdated else [])
        refused = await link.subscribe(new if only_new else filters)
        await link.unsubscribe(outdated)
        self.intake.copies.expect([])
        self._notices.report_limits(link.lost_in_reading())
        self.answered.set()
        self._subscribed = filters
        self._refused = (
            [each for each in (*self._refused, *refused) if each in filters] if only_new else refused
        )
        if self._refused:
            self._problem = link.explain_refusal(self._refused)
            log.error("%s", self._problem)
            return
        if filters != before:
            await self._record.note_subscribed(filters)
        self._problem = None
        self.flowing.set()


def _overlap_any(filter_: str, others: list[str]) -> bool:
    return any(overlap(filter_, other) for other in others)
