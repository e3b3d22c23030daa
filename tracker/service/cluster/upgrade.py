"""Replaces the slots of a format 1 cluster, which are sessions in shared subscriptions, by the intake's.

1. Subscribe a new session for the intake. Messages now queue both there and in one of the slots.
2. Publish a marker, which the broker puts at one point of the traffic in every queue. Drop all before it
   from the new session, and then note in the roster that the traffic is divided.
3. Unsubscribe the slots, copy what each has before the marker to NATS, and end their sessions.
4. Merge the copies into the partitions' logs, and strike the slots from the roster.

Until step 2 ends nothing is taken from a slot, and a repeat begins with another session and marker. After
that a repeat goes on where it was, since no slot's marker is ever acknowledged.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

import aiomqtt

from tracker.base.packing import pack, unpack
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.roster import Lease, Replaced, Roster
from tracker.service.cluster.slot_backlog import APPENDED_TOGETHER, SlotBacklog
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, Refused, is_up

log = logging.getLogger(__name__)

POLL = 0.02
QUIET = 1.0
"""Seconds without a delivery after which a slot is taken to have no marker."""
PATIENCE = 15.0
"""Seconds without a delivery after which the broker is taken not to pass markers on."""
RETRY_AFTER = 2.0
WINDOW = 250
"""A slot's first redeliveries are merged one at a time, so an attempt that is cut off must leave few."""


class _Slot:
    """Holds the deliveries that come before the marker, unacknowledged."""

    link: MqttConnection

    def __init__(self, marker: str) -> None:
        self._marker = marker
        self.held: list[Delivery] = []
        self.ended = False

    def on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        self.ended = self.ended or delivery.topic == self._marker
        if not self.ended:
            self.held.append(delivery)


class SlotUpgrade:
    """The first work of the intake's holder, for as long as the roster has slots."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease = node, lease
        self._backlog = SlotBacklog(node, self._roster.slots, lease.epoch)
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
        slots = [_Slot(self._marker) for _ in names]
        async with AsyncExitStack() as stack:
            for name, slot in zip(names, slots, strict=True):
                options = ConnectionOptions(slot.on_message, session=name, window=WINDOW)
                slot.link = await stack.enter_async_context(self._connection(options))
                await self._subscribe(slot.link, [self._markers])
            await node.membership.confirm(self._lease)
            publisher = await stack.enter_async_context(self._connection(ConnectionOptions()))
            if not self._roster.divided:
                await self._divide(publisher)
            for number, slot in enumerate(slots):
                if stored := (await node.nats.get(f"subscriptions.{number}"))[0]:
                    await slot.link.unsubscribe(unpack(stored))
            for number, slot in enumerate(slots):
                await self._drain(number, slot, publisher)
        for name in names:
            await self._end(name)
        count = await self._backlog.merge(self._roster.divided)
        await self._amend(lambda roster: setattr(roster, "slots", 0))
        await self._backlog.discard()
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
        await self._amend(lambda roster: setattr(roster, "divided", roster.epoch))

    async def _drain(self, number: int, slot: _Slot, publisher: MqttConnection) -> None:
        link, heard_at, marked_at = slot.link, time.monotonic(), 0.0
        while slot.held or not slot.ended:
            if some := slot.held[:APPENDED_TOGETHER]:
                del slot.held[: len(some)]
                # Some brokers send on past their window, so reading waits for the copying.
                link.pause()
                await self._backlog.copy(number, some)
                if not is_up(link):
                    raise Refused("the connection to the broker was lost")
                for delivery in some:
                    if delivery.qos:
                        link.acknowledge(delivery.mid)
                link.flush()
                heard_at = time.monotonic()
                continue
            link.resume()
            await self._wait([link, publisher], heard_at)
            if time.monotonic() - max(heard_at, marked_at) > QUIET and is_up(publisher):
                # A full queue had no room for it, or an earlier attempt has ended this session.
                self._publish_marker(publisher)
                marked_at = time.monotonic()

    async def _wait(self, links: list[MqttConnection], since: float) -> None:
        if not all(map(is_up, links)):
            raise Refused("the connection to the broker was lost")
        if time.monotonic() - since > PATIENCE:
            raise Refused(f"the broker must let this user publish and subscribe to {self._markers}")
        await asyncio.sleep(POLL)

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
