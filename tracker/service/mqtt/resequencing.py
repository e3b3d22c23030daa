"""Deliveries in their order, from NATS, which does not begin a connection with what was unacknowledged.

It sends that again only after its `ack_wait`, behind newer messages. But it numbers a session's deliveries
in a row, and the receipt has the last id that was acknowledged. So a connection that begins with a gap holds
back what comes, until the gap has been filled or until something that it holds has itself come again.

Order cannot be restored for a message that was skipped before it had an id. NATS skips one whenever the
session has `max_ack_pending` unacknowledged, and yet lets each subscription have as many (`trackPublish` in
its server/mqtt.go). Fewer filters would not help while there are two, so users are told.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from typing import Any, Self

from tracker.service.mqtt.connection import Delivery, MqttConnection, is_up
from tracker.service.mqtt.receipts import IDS, WithReceipt, new_origin

log = logging.getLogger(__name__)

LULL = 0.05
"""Seconds without a redelivery, after which a wait may end. Those that had no id yet follow the others, and
one that is acknowledged on its way comes under a new id."""
LONGEST_WAIT = 120.0
"""A retained message never comes again, nor does one whose subscription has ended."""
_NEAR_WRAP = IDS - 4096


class ResequencingConnection(WithReceipt):
    """The receipt is a number to add to the packet ids, plus the last id acknowledged, or 0 before the first.

    That number is drawn afresh when the ids start again, as they do after the broker's restart.
    """

    ANCHORS = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._origin = self._acknowledged = self._last = 0
        self._unacknowledged: dict[int, Delivery] = {}
        """Those that have been handed on."""
        self._anchors: list[int] = []
        """Ids whose acknowledgements are kept from the broker for now."""
        self._owed: list[Delivery] = []
        """What the last connection left unacknowledged."""
        self._renumbered: dict[tuple[str, bytes], deque[Delivery]] = defaultdict(deque)
        """Those, by their content, once it is known that they will come under other ids."""
        self._resume_after: int | None = None
        """The last id in order, for as long as an earlier connection's deliveries may be to come."""
        self._first, self._restarted = True, False
        """Whether nothing has come yet, and whether the first to come showed the broker's restart."""
        self._waiting: dict[int, Delivery] = {}
        """Held back, in the order of their coming."""
        self._gap: set[int] = set()
        """The places after `_resume_after` that have yet to come."""
        self._overdue = 0.0
        """When one of them came again, as all that the broker had from before must have by then."""
        self._ending: asyncio.TimerHandle | None = None
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        origin, last = divmod(self._receipt or 0, IDS)
        self._origin = origin * IDS
        if self.session_present and self._had_receipt:
            self._resume_after = self._acknowledged = self._last = last
        else:
            self._start_afresh()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._ending:
            self._ending.cancel()
        if is_up(self) and not self._resuming:
            self._let_go(keep=0)
        await super().__aexit__(*exception)

    def follow(self, previous: MqttConnection) -> None:
        if isinstance(previous, ResequencingConnection) and self.session_present:
            self._owed = previous._owed if previous._first else list(previous._unacknowledged.values())
            self._renumbered = previous._renumbered

    def lost_in_reading(self) -> dict[str, str]:
        return super().lost_in_reading() | {
            "order": "the broker redelivers as NATS does, which does not keep order: after a crash, or in a "
            "burst or backlog of more than its max_ack_pending, some readings come behind newer ones and "
            "may be refused as too_late, and so lost; use Mosquitto or RabbitMQ, or else give every reading "
            "a `ts` and every input a `lateness` as long as your longest outage"
        }

    async def ping(self) -> None:
        """There is no answer while deliveries are held back, so that counts as an outage."""
        await super().ping()
        await self.answer(self._flowing.wait())

    def acknowledge(self, packet_id: int) -> None:
        delivery = self._unacknowledged.get(packet_id)
        latest = (
            self._acknowledged in (0, packet_id) or _places_after(self._acknowledged, packet_id) < IDS // 2
        )
        if latest:
            self._acknowledged = packet_id
        # The next process would not know a renumbered one, if it came again.
        if latest and delivery and not delivery.retain and delivery.serial == IDS + self._origin + packet_id:
            self._anchors.append(packet_id)
            self._let_go(keep=self.ANCHORS)
        else:
            self._anchors.insert(0, packet_id)
            self._let_go(keep=min(self.ANCHORS, len(self._anchors) - 1))

    def flush(self) -> None:
        if self._early is None and self._receipt != self._origin + self._acknowledged:
            self._write_receipt(self._origin + self._acknowledged)
        else:
            super().flush()

    @property
    def _resuming(self) -> bool:
        """Whether the broker may still send something that was logged under the present numbers."""
        return self._resume_after is not None and not self._restarted

    def _let_go(self, keep: int) -> None:
        released, self._anchors = self._anchors[: len(self._anchors) - keep], self._anchors[-keep:][:keep]
        for packet_id in released:
            self._unacknowledged.pop(packet_id, None)
            super().acknowledge(packet_id)
        pending = self._anchors or self._unacknowledged or self._waiting or self._resuming
        if self.ANCHORS and released and not pending:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._origin, self._acknowledged = new_origin(), 0
        self.flush()

    def _arrive(self, delivery: Delivery) -> None:
        packet_id = delivery.mid
        if packet_id in self._waiting:
            self._overdue = self._overdue or time.monotonic()
            # With a short `ack_wait` and steady traffic, there may be no lull.
            if time.monotonic() < self._overdue + 20 * LULL:
                self._end_wait_in(LULL)
            return
        if delivery.dup and packet_id in self._unacknowledged:
            return
        if (
            packet_id == 1
            and self._last < _NEAR_WRAP
            and (not delivery.dup or (self._first and self._last > 1))
        ):
            self._restart()
        self._first, self._last = False, packet_id
        if self._resume_after is None:
            self._hand_on(delivery)
        else:
            self._resume(delivery, _places_after(self._resume_after, packet_id))

    def _restart(self) -> None:
        if self._first:
            self._restarted = bool(self._resume_after)
            for delivery in self._owed:
                self._renumbered[delivery.topic, delivery.payload].append(delivery)
        self._start_afresh()

    def _resume(self, delivery: Delivery, place: int) -> None:
        """`place` is 0 for the next in order."""
        if delivery.dup and (self._restarted or place >= IDS // 2):
            self._hand_on(delivery)
        elif place or self._waiting or self._restarted:
            self._wait(delivery, place)
        else:
            self._inherit_anchor()
            self._resume_after = delivery.mid if delivery.dup else None
            self._hand_on(delivery)

    def _inherit_anchor(self) -> None:
        """The ids prove to go on from the receipt, so its delivery need not come again to be acknowledged."""
        last = self._resume_after
        if self.ANCHORS and last and last == self._acknowledged and last not in self._unacknowledged:
            self._anchors.insert(0, last)

    def _wait(self, delivery: Delivery, place: int) -> None:
        if not self._waiting:
            log.info("waiting for the broker to send unacknowledged messages again; see its ack_wait")
            self._flowing.clear()
        # The gap ends at the first new delivery, since all later ids were given on this connection.
        if not self._waiting or (not delivery.dup and all(each.dup for each in self._waiting.values())):
            come = {_places_after(self._resume_after or 0, each) for each in self._waiting}
            self._gap = set(range(place + 1)) - come
        self._waiting[delivery.mid] = delivery
        self._gap.discard(place)
        if len(self._waiting) == 1:
            self._end_wait_in(LONGEST_WAIT)
        if delivery.dup and (self._overdue or not (self._gap or self._restarted)):
            self._end_wait_in(LULL)

    def _end_wait_in(self, seconds: float) -> None:
        if self._ending:
            self._ending.cancel()
        self._ending = asyncio.get_running_loop().call_later(seconds, self._end_wait)

    def _end_wait(self) -> None:
        if not is_up(self):
            return
        if not (self._gap or self._restarted):
            self._inherit_anchor()
        waiting, after = list(self._waiting.values()), self._resume_after or 0
        fresh = [each for each in waiting if not each.dup]
        first_fresh = _places_after(after, fresh[0].mid) if fresh else IDS
        places, place = {}, -1
        for delivery in (each for each in waiting if each.dup):
            # One that had no id yet has been given a later one, and stays behind the one that it came after.
            place = own if (own := _places_after(after, delivery.mid)) < first_fresh else place
            places[delivery.mid] = place
        again = [self._waiting[each] for each in sorted(places, key=places.__getitem__)]
        self._waiting, self._resume_after = {}, None if fresh else again[-1].mid
        self._overdue = 0.0
        self._flowing.set()
        for delivery in (*again, *fresh):
            self._hand_on(delivery)

    def _hand_on(self, delivery: Delivery) -> None:
        delivery.serial = IDS + self._origin + delivery.mid
        if earlier := self._renumbered.get((delivery.topic, delivery.payload)):
            # It is not flagged if the broker stopped before it had noted the first delivery.
            delivery.serial, delivery.dup = earlier.popleft().serial, True
        elif not delivery.dup:
            self._renumbered.clear()
        self._unacknowledged[delivery.mid] = delivery
        super()._hand_on(delivery)


class AnchoredConnection(ResequencingConnection):
    """Older releases count from 1 whenever nothing is unacknowledged. So the last acknowledgement waits."""

    ANCHORS = 1


def _places_after(last: int, packet_id: int) -> int:
    """How many ids lie between the two. They wrap, and there is no 0."""
    return (packet_id - last - 1) % (IDS - 1)
