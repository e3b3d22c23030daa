"""Replaces the slots of a format 1 cluster, which are sessions in shared subscriptions, by the intake's.

1. Subscribe a new session for the intake. Messages now queue both there and in one of the slots.
2. Publish a marker, which the broker puts at one point of the traffic in every queue. Drop all before it
   from the new session, and then note in the roster that the traffic is divided.
3. Unsubscribe the slots, and append what each has before the marker to the logs, under the slot's own name,
   so that partitions recognise what the last release had appended but not acknowledged.
4. End the slots' sessions, and strike them from the roster.

Until step 2 ends nothing is taken from a slot, and a repeat begins with another session and marker. After
that a repeat goes on where it was, since no slot's marker is ever acknowledged.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial

import aiomqtt

from tracker.base.packing import pack, unpack
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.log import SessionWriter
from tracker.service.cluster.roster import Lease, Replaced, Roster
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, Refused, is_up
from tracker.service.mqtt.redelivery import delivery_mark

log = logging.getLogger(__name__)

QUIET = 0.2
"""Seconds without a delivery after which the broker is taken to have sent all that it will for now."""
PATIENCE = 15.0
"""Seconds without a delivery after which a marker is given up for lost."""
RETRY_AFTER = 2.0
MOST_HELD = 30_000
MOST_HELD_BYTES = 32 * 2**20
"""For each slot."""
ROUND = 500
"""The most messages of one slot that are appended at a time."""


class _Slot:
    """Holds the deliveries that come before the marker, unacknowledged."""

    link: MqttConnection

    def __init__(self, is_marker: Callable[[str], bool]) -> None:
        self._is_marker = is_marker
        self.held: deque[Delivery] = deque()
        self.ended = self.draining = False
        self.heard_at = time.monotonic()
        self._bytes = 0

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        self.ended = self.ended or self._is_marker(delivery.topic)
        if not self.ended:
            self.held.append(delivery)
            self._bytes += len(delivery.payload)
            self.heard_at = time.monotonic()
            if self.draining and (len(self.held) >= MOST_HELD or self._bytes >= MOST_HELD_BYTES):
                link.pause()

    def take(self) -> Delivery:
        self._bytes -= len((delivery := self.held.popleft()).payload)
        return delivery

    def read_on(self) -> None:
        self.draining, self.heard_at = True, time.monotonic()
        self.link.resume()


def _rounds(slots: Sequence[_Slot], leave: int) -> Iterator[dict[int, list[Delivery]]]:
    """Takes from the slots, in the broker's order as far as that can be told, until none has over `leave`.

    The broker dealt its messages to the slots in turn. The slots may have stopped at different times, but all
    end at the marker, so the one that has the most left has the oldest. A round has a topic once in a slot.
    """
    taken: dict[int, list[Delivery]] = {}
    topics: set[tuple[int, str]] = set()
    while len(slots[number := max(range(len(slots)), key=lambda each: len(slots[each].held))].held) > leave:
        if (key := (number, slots[number].held[0].topic)) in topics or len(taken.get(number, ())) >= ROUND:
            yield taken
            taken, topics = {}, set()
        taken.setdefault(number, []).append(slots[number].take())
        topics.add(key)
    yield taken


class SlotUpgrade:
    """The first work of the intake's holder, for as long as the roster has slots."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease = node, lease
        self._writers = [
            SessionWriter(node.nats, f"slot {number}", lease.epoch, node.partitions)
            for number in range(self._roster.slots)
        ]
        self._markers = f"{node.config.topics.status}/move/+"
        self.problem = "it is working off the sessions of an earlier release"

    async def run(self) -> None:
        """Tries until it succeeds. It may be cancelled at any point."""
        while self._roster.slots:
            try:
                await self._attempt()
            except aiomqtt.MqttError as error:
                if self.problem != (problem := f"the sessions of an earlier release wait: {error}"):
                    log.warning("%s; retrying", problem)
                self.problem = problem
                await asyncio.sleep(RETRY_AFTER)

    @property
    def _roster(self) -> Roster:
        return self._node.membership.roster

    @property
    def _marker(self) -> str:
        return self._markers.replace("+", self._roster.session)

    async def _attempt(self) -> None:
        node, names = self._node, [self._roster.client_id("s", each) for each in range(self._roster.slots)]
        await node.membership.confirm(self._lease)
        if not self._roster.divided:
            if self._roster.session:
                await self._end(self._roster.session)
            await self._amend(_name_session)
        slots = [_Slot(self._marker.__eq__) for _ in names]
        async with AsyncExitStack() as stack:
            for name, slot in zip(names, slots, strict=True):
                options = ConnectionOptions(slot.on_message, session=name)
                slot.link = await stack.enter_async_context(self._connection(options))
                await self._subscribe(slot.link, [self._markers])
            await node.membership.confirm(self._lease)
            publisher = await stack.enter_async_context(self._connection(ConnectionOptions()))
            if not self._roster.divided:
                await self._divide(publisher)
            for number, slot in enumerate(slots):
                if stored := (await node.nats.get(f"subscriptions.{number}"))[0]:
                    await slot.link.unsubscribe(unpack(stored))
            count = await self._drain(slots, publisher)
        for name in names:
            await self._end(name)
        for writer in self._writers:
            await writer.forget()
        await self._amend(lambda roster: setattr(roster, "slots", 0))
        log.info("took the last %d messages from the %d sessions of an earlier release", count, len(names))

    async def _divide(self, publisher: MqttConnection) -> None:
        node, marker, reached = self._node, self._marker, False

        def skip(link: MqttConnection, delivery: Delivery) -> None:
            nonlocal reached
            if not reached:
                reached = delivery.topic == marker
                if delivery.qos:
                    link.acknowledge(delivery.mid)

        filters = node.dispatcher.subscriptions
        async with self._connection(ConnectionOptions(skip, session=self._roster.session)) as link:
            await self._subscribe(link, [*filters, self._markers])
            self._publish_marker(publisher)
            began = time.monotonic()
            while not reached:
                await self._wait([link, publisher], began)
            # Its answer also shows that the broker has read the acknowledgements.
            await link.unsubscribe([self._markers])
        await node.nats.put("subscriptions", pack(filters))
        await self._amend(lambda roster: setattr(roster, "divided", True))

    async def _drain(self, slots: list[_Slot], publisher: MqttConnection) -> int:
        count, links = 0, [publisher, *(slot.link for slot in slots)]
        while True:
            for slot in slots:
                slot.read_on()
            while unended := [slot for slot in slots if not slot.ended]:
                heard_at = max(slot.heard_at for slot in unended)
                if time.monotonic() - heard_at > QUIET:
                    if all(slot.held for slot in unended):
                        break
                    # A full queue had no room for it, or an earlier attempt has ended this session.
                    self._publish_marker(publisher)
                await self._wait(links, heard_at)
            # What is held shows how much a slot has left only once its end is in sight.
            for taken in _rounds(slots, max(len(slot.held) for slot in slots) // 2 if unended else 0):
                while self._node.log_is_full or not self._node.membership.in_force:
                    await self._wait(links, time.monotonic())
                _require_up(links)
                for number, deliveries in taken.items():
                    await self._append(self._writers[number], slots[number].link, deliveries)
                    count += len(deliveries)
            if not unended:
                return count

    async def _append(self, writer: SessionWriter, link: MqttConnection, deliveries: list[Delivery]) -> None:
        node = self._node
        payloads = [each.payload[: node.config.limits.payload_bytes + 1] for each in deliveries]
        messages = list(map(Delivery.message, deliveries, payloads))
        marks = list(map(delivery_mark, deliveries, payloads))
        await writer.append(await writer.sort(messages, marks, node.dispatcher))
        node.traffic.messages_received += len(deliveries)
        if is_up(link):
            for delivery in deliveries:
                if delivery.qos:
                    link.acknowledge(delivery.mid)
            link.flush()

    async def _wait(self, links: list[MqttConnection], since: float) -> None:
        _require_up(links)
        if time.monotonic() - since > PATIENCE:
            raise Refused(f"the broker must let this user publish and subscribe to {self._markers}")
        await asyncio.sleep(QUIET / 4)

    def _publish_marker(self, link: MqttConnection) -> None:
        link.publish(self._marker, b"", retain=False)
        link.flush()

    async def _subscribe(self, link: MqttConnection, filters: list[str]) -> None:
        if refused := await link.subscribe(filters):
            raise Refused(f"the broker refuses the subscription to {', '.join(refused)}")

    async def _end(self, session: str) -> None:
        async with self._connection(ConnectionOptions(replaces=session)):
            pass

    def _connection(self, options: ConnectionOptions) -> MqttConnection:
        return MqttConnection(self._node.broker, options, version5=self._node.broker.version != "3.1.1")

    async def _amend(self, change: Callable[[Roster], None]) -> None:
        await self._node.membership.amend(partial(self._as_holder, change))

    def _as_holder(self, change: Callable[[Roster], None], roster: Roster) -> None:
        if self._lease not in roster.held(self._node.membership.node, "intake"):
            raise Replaced
        change(roster)


def _name_session(roster: Roster) -> None:
    """Each attempt has its own, so that one which was only paused cannot touch the session that is kept."""
    roster.epoch += 1
    roster.session = roster.client_id("i", roster.epoch)


def _require_up(links: list[MqttConnection]) -> None:
    if not all(map(is_up, links)):
        raise Refused("the connection to the broker was lost")
