"""Who gets which message, and what each client is still owed. Nothing here does I/O.

A client gets a message only through a filter of its own: once, in the order of arrival, and at the lower of
the publisher's QoS and its own.
"""

import logging
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from tracker.service.mqtt.embedded.packets import Header, Publication, packet, publish_packet

log = logging.getLogger(__name__)

IN_FLIGHT = 1000
QUEUE_BYTES = 2**28
"""For each client. Holding publishers back instead would let one stalled subscriber stop the tracker."""
_OVERHEAD_BYTES = 200


class Peer(Protocol):
    """The connection that a session has at present."""

    def wake(self) -> None:
        """Its session has something to send."""

    def close(self) -> None:
        """Leaves its session at once."""


class Session:
    """One client's subscriptions, and the messages that it is owed."""

    def __init__(self, client_id: str, *, persistent: bool) -> None:
        self.client_id = client_id
        self.persistent = persistent
        self.peer: Peer | None = None
        self.filters: dict[tuple[str, ...], int] = {}
        """The QoS of each filter, by its levels."""
        self.unreleased: set[int] = set()
        """Packet ids of the client's QoS 2 messages that have been passed on, so that a resend is not."""
        self._queue: deque[Publication] = deque()
        self._queue_bytes = 0
        self._dropping = False
        self._in_flight: dict[int, Publication | None] = {}
        """By packet id. None stands for a QoS 2 message that the client has received."""
        self._packet_id = 0

    def offer(self, message: Publication) -> None:
        if self.peer is None and not message.qos:
            return
        if self._queue_bytes >= QUEUE_BYTES:
            if not self._dropping:
                log.warning("the embedded broker drops messages for %r, which is far behind", self.client_id)
            self._dropping = True
            return
        self._queue.append(message)
        self._queue_bytes += _size(message)
        if self.peer:
            self.peer.wake()

    def next_packet(self) -> bytes | None:
        if not self._queue or len(self._in_flight) >= IN_FLIGHT:
            return None
        message = self._queue.popleft()
        self._queue_bytes -= _size(message)
        self._dropping &= bool(self._queue)
        if not message.qos:
            return publish_packet(message)
        self._packet_id = self._packet_id % 0xFFFF + 1
        while self._packet_id in self._in_flight:
            self._packet_id = self._packet_id % 0xFFFF + 1
        self._in_flight[self._packet_id] = message
        return publish_packet(message, self._packet_id)

    def unacknowledged(self) -> Iterator[bytes]:
        """The packets to send again to a client that comes back."""
        for packet_id, message in self._in_flight.items():
            if message is None:
                yield packet(Header.PUBREL, packet_id.to_bytes(2))
            else:
                yield publish_packet(message, packet_id, again=True)

    def received(self, packet_id: int) -> None:
        if packet_id in self._in_flight:
            self._in_flight[packet_id] = None

    def completed(self, packet_id: int) -> None:
        self._in_flight.pop(packet_id, None)
        if self.peer and self._queue:
            self.peer.wake()


class Exchange:
    """Holds the sessions and retained messages, and gives each publication to its subscribers."""

    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._retained: dict[str, Publication] = {}

    def attach(self, client_id: str, peer: Peer, *, clean: bool) -> tuple[Session, bool]:
        """The client's session, and whether it was there before. An earlier connection to it is closed."""
        if (earlier := self._sessions.get(client_id)) and earlier.peer:
            earlier.peer.close()
        present = not clean and client_id in self._sessions
        if not present:
            self._sessions[client_id] = Session(client_id, persistent=not clean)
        session = self._sessions[client_id]
        session.peer = peer
        return session, present

    def detach(self, session: Session) -> None:
        session.peer = None
        if not session.persistent:
            del self._sessions[session.client_id]

    def subscribe(self, session: Session, topic_filter: str, qos: int) -> bool:
        """False if the filter is not valid."""
        wanted = tuple(topic_filter.split("/"))
        inner = wanted[:-1] if wanted[-1] == "#" else wanted
        if not topic_filter or any("#" in level or ("+" in level and level != "+") for level in inner):
            return False
        session.filters[wanted] = qos
        for topic, message in self._retained.items():
            if _matches(wanted, topic.split("/")):
                session.offer(message._replace(qos=min(qos, message.qos)))
        return True

    def unsubscribe(self, session: Session, topic_filter: str) -> None:
        session.filters.pop(tuple(topic_filter.split("/")), None)

    def publish(self, message: Publication) -> None:
        if message.retain and message.payload:
            self._retained[message.topic] = message
        elif message.retain:
            self._retained.pop(message.topic, None)
        levels = message.topic.split("/")
        for session in self._sessions.values():
            if granted := [qos for wanted, qos in session.filters.items() if _matches(wanted, levels)]:
                qos = min(message.qos, max(granted))
                session.offer(Publication(message.topic, message.payload, qos, retain=False))


def _matches(wanted: tuple[str, ...], levels: list[str]) -> bool:
    """MQTT 3.1.1, section 4.7."""
    if levels[0].startswith("$") and wanted[0] in ("#", "+"):
        return False
    for depth, level in enumerate(wanted):
        if level == "#":
            return True
        if depth == len(levels) or level not in ("+", levels[depth]):
            return False
    return len(wanted) == len(levels)


def _size(message: Publication) -> int:
    return len(message.topic) + len(message.payload) + _OVERHEAD_BYTES
