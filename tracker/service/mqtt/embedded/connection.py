"""One client's connection to the embedded broker.

Each packet takes full effect before the next is read. So a client that publishes and hangs up at once loses
nothing, and whatever has been acknowledged is already queued for its subscribers.
"""

import asyncio
import hmac
import logging
import socket
import uuid
from typing import cast

from tracker.service.mqtt.embedded import packets
from tracker.service.mqtt.embedded.packets import (
    Fields,
    Header,
    ProtocolError,
    Publication,
    ReturnCode,
    packet,
)
from tracker.service.mqtt.embedded.sessions import Exchange, Session

log = logging.getLogger(__name__)

LOGIN_SECONDS = 10
LOGIN_BYTES = 2**19
CLOSING_SECONDS = 2
_BLOCK = 2**16
_UNREAD_BYTES = 2**20


class Connection(asyncio.Protocol):
    """Reads packets from a client, and writes what its session has to send."""

    def __init__(
        self, router: Exchange, login: tuple[bytes, bytes] | None, everyone: set["Connection"]
    ) -> None:
        """`login` is the user name and password, if one is needed. It is in `everyone` while it is open."""
        self._router, self._login, self._everyone = router, login, everyone
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._session: Session | None = None
        self._will: Publication | None = None
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._writable, self._woken = True, False
        self._keepalive = 0
        self._heard = self._loop.time()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # asyncio sets this only on sockets that name their protocol, which `socket.create_server` does not.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._timer = self._loop.call_later(LOGIN_SECONDS, self.close)
        self._everyone.add(self)

    def data_received(self, data: bytes) -> None:
        self._heard = self._loop.time()
        self._incoming += data
        try:
            while not self._transport.is_closing() and (body := packets.find_body(self._incoming)):
                header, (start, end) = self._incoming[0], body
                if self._session is None and (header != Header.CONNECT or end > LOGIN_BYTES):
                    raise ProtocolError("it does not begin with an MQTT login")
                if end > len(self._incoming):
                    break
                fields = Fields(bytes(self._incoming[start:end]))
                del self._incoming[:end]
                if self._session is None:
                    self._connect(packets.read_connect(fields))
                else:
                    self._handle(self._session, header, fields)
        except ProtocolError as error:
            if self._session:
                log.warning("the embedded broker hangs up on %r: %s", self._session.client_id, error)
            self.close()
        if len(self._outgoing) > _UNREAD_BYTES and not self._writable:
            # Answers would pile up for a client that keeps writing and never reads.
            self._transport.pause_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._leave()
        self._everyone.discard(self)
        self.closed.set_result(None)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._transport.resume_reading()
        self.wake()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._loop.call_soon(self._write)

    def close(self) -> None:
        if not self._transport.is_closing():
            self._write()
            self._transport.close()
            self._timer.cancel()
            self._timer = self._loop.call_later(CLOSING_SECONDS, self._transport.abort)
        self._leave()

    def _leave(self) -> None:
        session, self._session = self._session, None
        if session:
            self._router.detach(session)
            if self._will:
                self._router.publish(self._will)

    def _connect(self, request: packets.Connect | None) -> None:
        if request is None:
            return self._refuse(ReturnCode.WRONG_VERSION)
        # This comes first, so that a stranger cannot end the session that it names.
        if self._login and not (
            hmac.compare_digest(request.username, self._login[0])
            & hmac.compare_digest(request.password, self._login[1])
        ):
            return self._refuse(ReturnCode.NOT_AUTHORISED)
        if not request.client_id and not request.clean_session:
            return self._refuse(ReturnCode.IDENTIFIER_REJECTED)
        client_id = request.client_id or uuid.uuid4().hex
        self._session, present = self._router.attach(client_id, self, clean=request.clean_session)
        self._will, self._keepalive = request.will, request.keepalive
        self._answer(Header.CONNACK, bytes([present, ReturnCode.ACCEPTED]))
        self._outgoing += b"".join(self._session.unacknowledged())
        self._timer.cancel()
        if self._keepalive:
            self._check_keepalive()
        return None

    def _refuse(self, code: ReturnCode) -> None:
        self._answer(Header.CONNACK, bytes([0, code]))
        self.close()

    def _check_keepalive(self) -> None:
        deadline = self._heard + 1.5 * self._keepalive
        if self._loop.time() < deadline:
            self._timer = self._loop.call_at(deadline, self._check_keepalive)
        else:
            self.close()

    def _handle(self, session: Session, header: int, fields: Fields) -> None:
        match header:
            case _ if header & 0xF0 == Header.PUBLISH:
                self._publish(session, *packets.read_publish(header, fields))
            case Header.PUBACK | Header.PUBCOMP:
                session.completed(fields.integer())
            case Header.PUBREC:
                session.received(packet_id := fields.integer())
                self._answer(Header.PUBREL, packet_id.to_bytes(2))
            case Header.PUBREL:
                session.unreleased.discard(packet_id := fields.integer())
                self._answer(Header.PUBCOMP, packet_id.to_bytes(2))
            case Header.SUBSCRIBE:
                answer = bytearray(fields.take(2))
                while fields.left:
                    topic_filter, qos = fields.text(), packets.valid_qos(fields.integer(1))
                    valid = self._router.subscribe(session, topic_filter, qos)
                    answer.append(qos if valid else packets.SUBSCRIPTION_REFUSED)
                self._answer(Header.SUBACK, bytes(answer))
            case Header.UNSUBSCRIBE:
                packet_id = fields.integer()
                while fields.left:
                    self._router.unsubscribe(session, fields.text())
                self._answer(Header.UNSUBACK, packet_id.to_bytes(2))
            case Header.PINGREQ:
                self._answer(Header.PINGRESP)
            case Header.DISCONNECT:
                self._will = None
                self.close()
            case _:
                raise ProtocolError(f"a client may not send a packet that begins with {header:#04x}")

    def _publish(self, session: Session, message: Publication, packet_id: int) -> None:
        if message.qos < 2 or packet_id not in session.unreleased:
            self._router.publish(message)
        if message.qos == 1:
            self._answer(Header.PUBACK, packet_id.to_bytes(2))
        elif message.qos == 2:
            session.unreleased.add(packet_id)
            self._answer(Header.PUBREC, packet_id.to_bytes(2))

    def _answer(self, header: Header, *parts: bytes) -> None:
        self._outgoing += packet(header, *parts)
        self.wake()

    def _write(self) -> None:
        """Answers go first, and then the session's messages, in blocks, for as long as the client reads."""
        self._woken = False
        while self._writable and not self._transport.is_closing():
            while self._session and len(self._outgoing) < _BLOCK and (data := self._session.next_packet()):
                self._outgoing += data
            if not self._outgoing:
                break
            block, self._outgoing = self._outgoing, bytearray()
            self._transport.write(block)
