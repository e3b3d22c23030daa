"""Messages on their way to the broker. Each stays until the broker has acknowledged it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from tracker.service.mqtt.connection import MqttConnection, Traffic, is_up
from tracker.service.token_bucket import TokenBucket

log = logging.getLogger(__name__)

Outgoing = tuple[str, bytes, bool, bytes | None]
"""Topic, payload, whether it is retained, and the correlation data of a reply."""

HIGH_WATER = 4000
_HEADER_BYTES = 16


class Outbox:
    """Fill `waiting`, and call `send`. `on_progress` is called when the broker has made room."""

    def __init__(self, traffic: Traffic, on_progress: Callable[[], None] = lambda: None) -> None:
        self.waiting: deque[Outgoing] = deque()
        self.connections = 0
        """How many it has been attached to."""
        self._traffic = traffic
        self._in_flight: dict[int, tuple[int, Outgoing]] = {}
        self._sent = 0
        self._link: MqttConnection | None = None
        self._on_progress = on_progress
        self._progress = asyncio.Event()
        self._sending_soon = False
        self._complaints = TokenBucket(per_second=0.1, burst=3)

    def __len__(self) -> int:
        return len(self.waiting) + len(self._in_flight)

    @property
    def problem(self) -> str | None:
        return None if is_up(self._link) else "not connected to the broker"

    @property
    def full(self) -> bool:
        """Whoever fills the outbox should wait."""
        return len(self.waiting) >= HIGH_WATER

    @property
    def added(self) -> int:
        """How many messages have ever been put in."""
        return self._sent + len(self.waiting)

    @property
    def settled(self) -> int:
        """The broker has answered for this many of the first messages put in."""
        return next(iter(self._in_flight.values()))[0] if self._in_flight else self._sent

    def unsettled(self) -> list[Outgoing]:
        return [*(message for _, message in self._in_flight.values()), *self.waiting]

    def attach(self, link: MqttConnection) -> None:
        """Moves to a new connection, on which whatever was in flight is sent again."""
        self._sent = self.settled
        self.waiting = deque(self.unsettled())
        self._in_flight.clear()
        self._link = link
        self.connections += 1
        self._resume()

    def send(self) -> None:
        """Sends as many waiting messages as the broker's window allows."""
        link, waiting, in_flight = self._link, self.waiting, self._in_flight
        if not is_up(link):
            return
        while waiting and len(in_flight) < link.send_window:
            topic, payload, _, correlation = message = waiting.popleft()
            if len(payload) + len(correlation or b"") + 4 * len(topic) + _HEADER_BYTES > link.largest_packet:
                self._refuse(topic, "it is larger than the broker's maximum packet size")
            else:
                in_flight[link.publish(*message)] = (self._sent, message)
            self._sent += 1
        link.flush()

    def on_published(self, packet_id: int, refusal: str | None) -> None:
        if (entry := self._in_flight.pop(packet_id, None)) is None:
            return
        if refusal:
            self._refuse(entry[1][0], refusal)
        else:
            self._traffic.events_published += 1
        if not self._sending_soon:
            self._sending_soon = True
            asyncio.get_running_loop().call_soon(self._resume)

    async def drain(self, down_to: int = 0) -> None:
        self.send()
        while len(self) > down_to:
            self._progress.clear()
            await self._progress.wait()

    def _resume(self) -> None:
        self._sending_soon = False
        self.send()
        self._progress.set()
        self._on_progress()

    def _refuse(self, topic: str, reason: str) -> None:
        self._traffic.events_refused += 1
        if self._complaints.allows():
            log.error("the broker does not take the message for %r: %s", topic, reason)
