"""One MQTT connection. This is the only file that reaches beneath aiomqtt, into its paho client.

aiomqtt 2 acknowledges a message on receipt, so a crash would lose it, and it spends several system calls
and a task switch on each packet. Here messages are acknowledged by hand, the socket is read in blocks, and
packets are written in batches. paho still frames, encodes and decodes them, but the two commonest kinds skip
its bookkeeping. Each of these shortcuts saves over a tenth of the service's processor time. The other
private names give what the public API lacks: CONNACK's limits, and word of a lost connection.
"""

import asyncio
import io
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, Self, TypeGuard

import aiomqtt
import msgspec
from paho.mqtt._packet import DECODE_ERRORS, decode_publish
from paho.mqtt.client import PUBACK, PUBLISH, MQTTMessage, MQTTv311, WebsocketConnectionError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from tracker.engine import Message
from tracker.service.mqtt.broker import Broker
from tracker.service.tasks import in_background

RECEIVE_WINDOW = 1000
SEND_WINDOW = 2000
SESSION_EXPIRY = 30 * 86400
PATIENCE = 10.0
_MOST_FILTERS = 8
"""In one request, since AWS IoT Core takes no more."""
_BLOCK = 2**17
_BAD_LOGIN = (0x86, 0x87)


class Refused(aiomqtt.MqttError):
    """Something answered at the broker's address, but did not take the connection."""


class Delivery(msgspec.Struct, gc=False):
    """A message as the broker sent it."""

    topic: str
    payload: bytes
    qos: int
    mid: int
    """The packet id, to acknowledge it by."""
    dup: bool
    retain: bool
    properties: Properties | None = None

    def message(self, payload: bytes) -> Message:
        """As the engine takes it, arriving now."""
        if response_topic := self.properties and getattr(self.properties, "ResponseTopic", None):
            correlation = getattr(self.properties, "CorrelationData", None)
            request = response_topic, correlation and bytes(correlation)
            return Message(self.topic, payload, time.time(), self.retain, *request)
        return Message(self.topic, payload, time.time(), self.retain)


@dataclass(slots=True)
class Traffic:
    """What has passed through all the connections of a process, under the names of its metrics."""

    connections: int = 0
    messages_received: int = 0
    messages_redelivered: int = 0
    events_published: int = 0
    events_refused: int = 0


@dataclass(frozen=True)
class ConnectionOptions:
    """Who connects, and what it does with what arrives."""

    on_message: Callable[["MqttConnection", Delivery], None] = lambda link, message: None
    on_published: Callable[[int, str | None], None] = lambda packet_id, refusal: None
    session: str | None = None
    """The client id of a persistent session, whose messages wait for `MqttConnection.acknowledge`."""
    will: aiomqtt.Will | None = None
    always_will: bool = False
    """It never says goodbye, so the will is published however the connection ends."""
    keepalive: int = 60
    purpose: str = ""
    """For logs, where a process has several connections."""
    replaces: str | None = None
    """The client id of a persistent session that this connection ends."""


class MqttConnection:
    """Connects on entry. `publish` and `acknowledge` take effect at the next `flush`."""

    def __init__(self, broker: Broker, client: ConnectionOptions, *, version5: bool) -> None:
        self.version = "5" if version5 else "3.1.1"
        self.session_present = False
        self.send_window = SEND_WINDOW
        self.largest_packet = 2**28 - 1
        self._may_retain = True
        self._broker, self._always_will = broker, client.always_will
        self._mqtt = aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            transport="websockets" if broker.websocket_path else "tcp",
            websocket_path=broker.websocket_path,
            identifier=client.session or client.replaces,
            will=client.will,
            keepalive=client.keepalive,
            max_inflight_messages=0,
            # Some brokers that lack MQTT 5 leave it unanswered, and the fallback should not wait long.
            timeout=2 if version5 and broker.version == "auto" else PATIENCE,
            **_session_options(persistent=client.session is not None, version5=version5),
        )
        self._paho: Any = self._mqtt._client
        self._paho.disable_logger()
        self._paho.manual_ack_set(True)
        self._paho.on_connect = self._on_connect
        self._paho.on_disconnect = self._on_disconnect
        self._paho.on_message = lambda paho, userdata, message: client.on_message(self, _delivery(message))
        self._take_shortcuts(client)
        self._packets: list[bytes] = []
        self._paused = False

    async def __aenter__(self) -> Self:
        try:
            await self._mqtt.__aenter__()
        except aiomqtt.MqttCodeError as error:
            self._paho._sock_close()
            bad_login = getattr(error.rc, "value", None) in _BAD_LOGIN
            advice = "; check the user name and password" if bad_login else ""
            raise Refused(f"it refused the connection: {error.rc}{advice}") from None
        except BaseException as error:
            reached = self._paho.socket() is not None
            self._paho._sock_close()
            if reached and isinstance(error, aiomqtt.MqttError):
                raise Refused(f"it does not answer in MQTT {self.version}") from None
            if isinstance(error, aiomqtt.MqttError) and (cause := _explain(error.__context__, self._broker)):
                raise Refused(cause) from None
            raise
        if stream := self._paho.socket():
            getattr(stream, "_socket", stream).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._read_in_blocks()
        self._write_in_batches()
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            self.flush()
            self._mqtt.timeout = 2
            with suppress(aiomqtt.MqttError):
                if not self._always_will:
                    await self._mqtt.__aexit__(None, None, None)
        finally:
            self._paho._sock_close()
            if self.lost.done() and not self.lost.cancelled():
                self.lost.exception()

    @property
    def lost(self) -> asyncio.Future[None]:
        """Done once the connection has ended."""
        return self._mqtt._disconnected

    async def subscribe(self, filters: Sequence[str], qos: int = 1) -> list[str]:
        """Returns the filters that the broker refused."""
        codes: list[Any] = []
        for some in _requests(filters):
            codes += await self._answer(self._mqtt.subscribe([(topic, qos) for topic in some], timeout=inf))
        return [topic for topic, code in zip(filters, codes, strict=True) if getattr(code, "value", code) > 2]

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        for some in _requests(filters):
            await self._answer(self._mqtt.unsubscribe(some, timeout=inf))

    async def _answer(self, request: Coroutine[Any, Any, Any]) -> Any:
        """Waits as long as the connection lasts, since the answer comes behind a session's whole backlog."""
        async with in_background(request) as answer:
            await asyncio.wait([answer, self.lost], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise Refused("it closed the connection without answering the subscription")
            return answer.result()

    def publish(self, topic: str, payload: bytes, retain: bool, correlation: bytes | None = None) -> int:
        """Queues a message at QoS 1, and returns the packet id that `on_published` will get."""
        properties = None
        if correlation is not None and self.version == "5":
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.CorrelationData = correlation
        paho, name = self._paho, topic.encode()
        paho._raise_for_invalid_topic(name)
        packet_id: int = paho._mid_generate()
        paho._send_publish(packet_id, name, payload, 1, retain and self._may_retain, False, None, properties)
        return packet_id

    def acknowledge(self, packet_id: int) -> None:
        self._paho.ack(packet_id, 1)

    def pause(self) -> None:
        """Stops reading after the present block, so that TCP holds the broker back."""
        if not self._paused and (stream := self._paho.socket()):
            self._paused = True
            asyncio.get_running_loop().remove_reader(stream.fileno())

    def resume(self) -> None:
        if self._paused and (stream := self._paho.socket()):
            self._paused = False
            asyncio.get_running_loop().add_reader(stream.fileno(), self._read)

    def _read(self) -> None:
        """What aiomqtt does with a readable socket. TLS may hold bytes that the socket no longer shows."""
        try:
            self._paho.loop_read()
            while hasattr(stream := self._paho.socket(), "pending") and stream.pending():
                self._paho.loop_read()
        except Exception as error:
            if not self.lost.done():
                self.lost.set_exception(error)

    def flush(self) -> None:
        if self._packets:
            data = memoryview(b"".join(self._packets))
            self._packets.clear()
            self._paho._out_packet.append(
                {"command": PUBACK, "mid": 0, "qos": 1, "pos": 0, "to_process": len(data), "packet": data}
            )
            self._paho.loop_write()

    def _on_connect(self, paho: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.session_present = flags.session_present
        self.send_window = min(SEND_WINDOW, getattr(properties, "ReceiveMaximum", SEND_WINDOW))
        self.largest_packet = getattr(properties, "MaximumPacketSize", self.largest_packet)
        self._may_retain = bool(getattr(properties, "RetainAvailable", True))
        self._mqtt._on_connect(paho, userdata, flags, reason, properties)

    def _on_disconnect(self, *details: Any) -> None:
        # aiomqtt would wait out its timeout for a broker that hangs up in place of answering.
        if not self._mqtt._connected.done():
            self._mqtt._connected.set_exception(Refused(_hung_up(self._broker)))
        self._mqtt._on_disconnect(*details)

    def _take_shortcuts(self, client: ConnectionOptions) -> None:
        """The caller keeps what is in flight, and most messages have no properties to decode."""
        paho, handle_any, version5 = self._paho, self._paho._packet_handle, self.version == "5"

        def handle() -> Any:
            command, body = paho._in_packet["command"], paho._in_packet["packet"]
            if command == PUBACK:
                refused = len(body) > 2 and body[2] >= 0x80
                client.on_published(int.from_bytes(body[:2]), _reason(body[2]) if refused else None)
                return 0
            if command & 0xF0 == PUBLISH:
                it = decode_publish(command, body, MQTTv311)
                if it.qos < 2:
                    topic, rest = it.topic.decode(), bytes(it.payload)
                    properties, payload = _split_properties(rest) if version5 else (None, rest)
                    client.on_message(
                        self, Delivery(topic, payload, it.qos, it.mid, it.dup, it.retain, properties)
                    )
                    if it.qos and client.session is None:
                        self.acknowledge(it.mid)
                    return 0
            return handle_any()

        paho._packet_handle = handle

    def _read_in_blocks(self) -> None:
        """One system call for each turn of the event loop, so that a flood cannot hold the loop."""
        paho = self._paho
        receive, read_packets, keep_alive = paho._sock_recv, paho.loop_read, paho.loop_misc
        block, size, may_fill = io.BytesIO(), 0, False

        def take(count: int) -> bytes:
            nonlocal block, size, may_fill
            if data := block.read(count):
                return data
            if not may_fill:
                raise BlockingIOError
            may_fill = False
            data = receive(_BLOCK)
            block, size = io.BytesIO(data), len(data)
            return block.read(count)

        def drain() -> None:
            nonlocal may_fill
            may_fill = True
            while not read_packets() and block.tell() < size:
                pass
            self.flush()

        def ping() -> Any:
            if self._paused:
                paho._ping_t = 0  # The answer to the last one may well be waiting, unread.
            return keep_alive()

        paho._sock_recv, paho.loop_read, paho.loop_misc = take, drain, ping

    def _write_in_batches(self) -> None:
        paho, loop = self._paho, asyncio.get_running_loop()
        queue_packet, gather = paho._packet_queue, self._packets.append

        def queue(command: int, packet: bytes, *details: Any) -> Any:
            if command in (PUBLISH, PUBACK):
                gather(packet)
                return 0
            return queue_packet(command, packet, *details)

        def send(data: bytes) -> int:
            # Half a WebSocket frame is reported as 0 bytes, on which paho would drop the rest of the packet.
            if count := int(send_bytes(data[:_BLOCK])):
                return count
            raise BlockingIOError

        send_bytes = paho._sock_send
        paho._packet_queue, paho._sock_send = queue, send
        # aiomqtt registers the writer a turn later, by when `flush` may have unregistered it for good.
        paho.on_socket_register_write = lambda _, __, sock: loop.add_writer(sock.fileno(), paho.loop_write)


def _requests(filters: Sequence[str]) -> list[list[str]]:
    return [list(filters[at : at + _MOST_FILTERS]) for at in range(0, len(filters), _MOST_FILTERS)]


def _reason(code: int) -> str:
    """Brokers use codes that MQTT does not allow in a PUBACK, as Mosquitto does for a message too large."""
    for packet_type in (PacketTypes.PUBACK, PacketTypes.DISCONNECT):
        with suppress(KeyError, ValueError):
            return str(ReasonCode(packet_type, identifier=code))
    return f"reason code {code:#x}"


def _split_properties(data: bytes) -> tuple[Properties | None, bytes]:
    """The properties and the payload.

    paho refuses some properties that brokers pass on, such as text with a BOM. Hanging up, as it would, only
    brings the same message again, for ever.
    """
    if data.startswith(b"\0"):
        return None, data[1:]
    end = sum(VariableByteIntegers.decode(data))  # type: ignore[no-untyped-call]
    try:
        properties, _ = Properties(PacketTypes.PUBLISH).unpack(data[:end])  # type: ignore[no-untyped-call]
    except DECODE_ERRORS:
        properties = None
    return properties, data[end:]


def is_up(link: MqttConnection | None) -> TypeGuard[MqttConnection]:
    """Whether a connection has been made, and has not ended."""
    return link is not None and not link.lost.done()


def _delivery(it: MQTTMessage) -> Delivery:
    return Delivery(it.topic, bytes(it.payload), it.qos, it.mid, it.dup, it.retain, it.properties)


def _explain(error: BaseException | None, broker: Broker) -> str | None:
    """Why a handshake failed, if something did answer."""
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        advice = "; --ca-file names the CA to trust" if "issuer" in cause or "signed" in cause else ""
        return f"its certificate is not trusted: {cause}{advice}"
    if isinstance(error, WebsocketConnectionError):
        certificate = ", or a client certificate" if broker.tls else ""
        return f"the WebSocket handshake failed; check the scheme, port and path{certificate}"
    if broker.tls and isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        reason = getattr(error, "reason", None) or "it hung up"
        return f"the TLS handshake failed ({reason}); check that this port has TLS, or a client certificate"
    if isinstance(error, TimeoutError) and "handshake" in str(error):
        return "the TLS handshake timed out; check that this port has TLS"
    return None


def _hung_up(broker: Broker) -> str:
    """TLS 1.3 judges the client's certificate after the handshake, so a refusal looks like this."""
    need = "a client certificate that it trusts (--cert-file)" if broker.tls else "mqtts://, ws:// or wss://"
    return f"it closed the connection without an answer; it may want {need}"


def _session_options(*, persistent: bool, version5: bool) -> dict[str, Any]:
    if not version5:
        return {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": not persistent}
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum = RECEIVE_WINDOW
    properties.SessionExpiryInterval = SESSION_EXPIRY if persistent else 0
    return {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": not persistent, "properties": properties}
