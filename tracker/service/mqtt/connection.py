"""One MQTT connection. This is the only file that reaches beneath aiomqtt, into its paho client.

aiomqtt 2 acknowledges a message on receipt, so a crash would lose it, and it spends several system calls
and a task switch on each packet. Here messages are acknowledged by hand, the socket is read in blocks, and
packets are written in batches. paho still encodes and decodes them, but the two commonest kinds skip
its framing and bookkeeping. Each of these shortcuts saves over a tenth of the service's processor time. The
other private names give what the public API lacks: CONNACK's limits, and word of a lost connection.
"""

import asyncio
import io
import logging
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, Self, TypeGuard, TypeVar

import aiomqtt
import msgspec
from paho.mqtt._packet import DECODE_ERRORS, decode_publish
from paho.mqtt.client import PINGREQ, PINGRESP, PUBACK, PUBLISH, MQTTMessage, MQTTv311
from paho.mqtt.exception import MalformedPacket
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from tracker.engine import Message
from tracker.service.mqtt import reasons
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.limits import SESSION_EXPIRY as SESSION_EXPIRY
from tracker.service.mqtt.limits import BrokerLimits
from tracker.service.tasks import in_background, keeping_cancellation

RECEIVE_WINDOW = 32_768
"""Deliveries that may await their acknowledgement. Mosquitto holds so many on top of its queue, which lets a
burst wait out a pause here. All of them may come again, so as many must be remembered."""
PATIENCE = 10.0
_MOST_FILTERS = 8
"""In one request, since AWS IoT Core takes no more."""
_BLOCK = 2**17
_LONG = 2**14
"""From this length on, a packet's header needs more than two bytes to give it."""
_SILENT = logging.Logger("aiomqtt", logging.CRITICAL)
"""It would log a traceback for the answer to a request that has been given up."""
_Answer = TypeVar("_Answer")


class Refused(aiomqtt.MqttError):
    """Something answered at the broker's address, but did not take the connection, or ended it."""

    def __init__(self, message: str, code: int | None = None, *, connected: bool = False) -> None:
        super().__init__(message)
        self.code, self.connected = code, connected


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
    serial: int = 0
    """Stands in for the packet id, where that would not identify a redelivery."""

    def message(self, payload: bytes, waited: bool = False) -> Message:
        """As the engine takes it, arriving now."""
        if response_topic := self.properties and getattr(self.properties, "ResponseTopic", None):
            correlation = getattr(self.properties, "CorrelationData", None)
            request = response_topic, correlation and bytes(correlation)
            return Message(self.topic, payload, time.time(), self.retain, *request, waited)
        return Message(self.topic, payload, time.time(), self.retain, waited=waited)


@dataclass(slots=True)
class Traffic:
    """What has passed through all the connections of a process, under the names of its metrics."""

    connections: int = 0
    messages_received: int = 0
    messages_redelivered: int = 0
    messages_lost: int = 0
    events_published: int = 0
    events_refused: int = 0


@dataclass(frozen=True)
class ConnectionOptions:
    """Who connects, and what it does with what arrives."""

    on_message: Callable[["MqttConnection", Delivery], None] = lambda link, message: None
    on_published: Callable[[int, int], None] = lambda packet_id, reason_code: None
    session: str | None = None
    """The client id of a persistent session, whose messages wait for `MqttConnection.acknowledge`."""
    receipts: str | None = None
    """A topic under which the session may keep what it needs to recognise redeliveries."""
    will: aiomqtt.Will | None = None
    always_will: bool = False
    """It never says goodbye, so the will is published however the connection ends."""
    keepalive: int = 60
    window: int = RECEIVE_WINDOW
    purpose: str = ""
    """For logs, where a process has several connections."""
    replaces: str | None = None
    """The client id of a persistent session that this connection ends."""


class MqttConnection:
    """Connects on entry. `publish` and `acknowledge` take effect at the next `flush`."""

    def __init__(
        self, broker: Broker, client: ConnectionOptions, *, version5: bool, limits: BrokerLimits | None = None
    ) -> None:
        self.version = "5" if version5 else "3.1.1"
        self.session_present = False
        self.limits = limits = limits or BrokerLimits()
        self.hang_up_code: int | None = None
        """Once the other side has ended the connection: its reason code, or 0x80."""
        self.last_topic = ""
        """Of the last message published."""
        self._refusals: dict[str, str] = {}
        self.at_qos_0: list[str] = []
        """The filters that were granted less than they asked for."""
        self.sure_of_ids = True
        """Whether a redelivery can be told from an identical message."""
        self._broker, self._client = broker, client
        if will := client.will:
            will = replace(will, qos=min(will.qos, limits.qos), retain=will.retain and limits.retain)
        self._mqtt = aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            transport="websockets" if broker.websocket_path else "tcp",
            websocket_path=broker.websocket_path,
            identifier=client.session or client.replaces or f"tracker{secrets.token_hex(8)}",
            will=will,
            keepalive=client.keepalive,
            max_inflight_messages=0,
            logger=_SILENT,
            # Some brokers that lack MQTT 5 leave it unanswered, and the fallback should not wait long.
            timeout=2 if version5 and broker.version == "auto" else PATIENCE,
            **_session_options(client, version5=version5),
        )
        self._paho: Any = self._mqtt._client
        self._paho.disable_logger()
        self._paho.manual_ack_set(True)
        self._paho.on_connect = self._on_connect
        self._paho.on_disconnect = self._on_disconnect
        self._paho.on_message = lambda paho, userdata, message: self._receive(_delivery(message))
        self._take_shortcuts()
        self._packets: list[bytes] = []
        self._unconfirmed: list[int] = []
        """The ids given to messages that went at QoS 0 for want of QoS 1, since the last flush."""
        self._pings: deque[Callable[[], object]] = deque()
        """What to do at the answer to each ping."""
        self._paused = False

    async def __aenter__(self) -> Self:
        try:
            with keeping_cancellation():
                await self._mqtt.__aenter__()
        except aiomqtt.MqttCodeError as error:
            self._paho._sock_close()
            code = getattr(error.rc, "value", reasons.FAILURE)
            raise Refused(f"it refused the connection: {reasons.explain('connect', code)}", code) from None
        except BaseException as error:
            reached = self._paho.socket() is not None
            self._paho._sock_close()
            if reached and isinstance(error, aiomqtt.MqttError):
                raise Refused(f"it does not answer in MQTT {self.version}") from None
            if isinstance(error, aiomqtt.MqttError) and (
                cause := reasons.explain_handshake(error.__context__, self._broker)
            ):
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
            with suppress(aiomqtt.MqttError), keeping_cancellation():
                if not self._client.always_will:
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
        # A broker that has no wildcards would hang up on one.
        allowed = [each for each in filters if self.limits.wildcards or not {"+", "#"} & set(each)]
        codes = dict.fromkeys(filters, reasons.NO_WILDCARDS)
        for some in _requests(allowed):
            granted = await self.answer(self._mqtt.subscribe([(topic, qos) for topic in some], timeout=inf))
            codes.update(zip(some, (getattr(code, "value", code) for code in granted), strict=True))
        self.at_qos_0 += [topic for topic, code in codes.items() if code < qos]
        refused = [topic for topic, code in codes.items() if code >= reasons.FAILURE]
        self._refusals |= {topic: reasons.explain("subscribe", codes[topic]) for topic in refused}
        return refused

    def lost_in_reading(self) -> dict[str, str]:
        """What the broker's limits cost a persistent session that has subscribed."""
        return self.limits.lost_in_reading(self.at_qos_0, sure_of_ids=self.sure_of_ids)

    def explain_refusal(self, filters: list[str]) -> str:
        """For filters that `subscribe` has returned."""
        causes = " and ".join(dict.fromkeys(self._refusals[each] for each in filters))
        return f"the broker refuses the subscription to {', '.join(filters)}: {causes}"

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        for some in _requests(filters):
            await self.answer(self._mqtt.unsubscribe(some, timeout=inf))

    async def ping(self) -> None:
        """Returns once the broker has read all that was sent before."""
        answered = asyncio.Event()
        self._queue_ping(answered.set)
        self.flush()
        await self.answer(answered.wait())

    async def answer(self, request: Coroutine[Any, Any, _Answer]) -> _Answer:
        """Waits as long as the connection lasts, since the answer comes behind a session's whole backlog."""
        async with in_background(request) as answer:
            await asyncio.wait([answer, self.lost], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise Refused(reasons.UNANSWERED, connected=True)
            result: _Answer = answer.result()
            return result

    def publish(
        self, topic: str, payload: bytes, retain: bool, correlation: bytes | None = None, *, qos: int = 1
    ) -> int:
        """Queues a message, within the broker's limits. At `qos` 1, `on_published` gets the id returned."""
        properties = None
        if correlation is not None and self.version == "5":
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.CorrelationData = correlation
        paho, name = self._paho, topic.encode()
        paho._raise_for_invalid_topic(name)
        packet_id: int = paho._mid_generate()
        self.last_topic, limits = topic, self.limits
        if qos > limits.qos:
            qos = 0
            self._unconfirmed.append(packet_id)
        paho._send_publish(packet_id, name, payload, qos, retain and limits.retain, False, None, properties)
        return packet_id

    def acknowledge(self, packet_id: int) -> None:
        self._paho.ack(packet_id, 1)

    def follow(self, previous: "MqttConnection") -> None:
        """Takes over what the session's last connection knew."""

    def close(self) -> None:
        """Ends the connection from this side."""
        if not self.lost.done():
            self.lost.set_result(None)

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
        if self._unconfirmed:
            packet_ids, self._unconfirmed = self._unconfirmed, []
            self._queue_ping(partial(self._confirm, packet_ids))
        if self._packets:
            data = memoryview(b"".join(self._packets))
            self._packets.clear()
            self._paho._out_packet.append(
                {"command": PUBACK, "mid": 0, "qos": 1, "pos": 0, "to_process": len(data), "packet": data}
            )
            self._paho.loop_write()

    def _confirm(self, packet_ids: list[int]) -> None:
        for packet_id in packet_ids:
            self._client.on_published(packet_id, 0)

    def _queue_ping(self, on_answer: Callable[[], object]) -> None:
        self._pings.append(on_answer)
        self._packets.append(bytes([PINGREQ, 0]))

    def _receive(self, delivery: Delivery) -> None:
        self._client.on_message(self, delivery)

    def _on_connect(self, paho: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.session_present = flags.session_present
        self.limits = self.limits.with_connack(properties)
        self._mqtt._on_connect(paho, userdata, flags, reason, properties)

    def _on_disconnect(self, paho: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not self.lost.done() and (flags.is_disconnect_packet_from_server or reason.is_failure):
            self.hang_up_code = max(reason.value, reasons.FAILURE)
        # aiomqtt would wait out its timeout for a broker that hangs up in place of answering.
        if not self._mqtt._connected.done():
            self._mqtt._connected.set_exception(Refused(reasons.explain_silence(self._broker)))
        self._mqtt._on_disconnect(paho, userdata, flags, reason, properties)

    def _take_shortcuts(self) -> None:
        paho, handle_any = self._paho, self._paho._packet_handle

        def handle() -> Any:
            command, body = paho._in_packet["command"], paho._in_packet["packet"]
            if command == PINGRESP and self._pings:
                self._pings.popleft()()
            return 0 if self._handle_common(command, body) else handle_any()

        paho._packet_handle = handle

    def _handle_common(self, command: int, body: bytes) -> bool:
        """False for a packet that is left to paho.

        The caller keeps what is in flight, and most messages have no properties to decode.
        """
        if command == PUBACK:
            self._client.on_published(int.from_bytes(body[:2]), body[2] if len(body) > 2 else 0)
            return True
        if command & 0xF0 != PUBLISH or (it := decode_publish(command, body, MQTTv311)).qos > 1:
            return False
        topic, rest = it.topic.decode(), bytes(it.payload)
        properties, payload = _split_properties(rest) if self.version == "5" else (None, rest)
        self._receive(Delivery(topic, payload, it.qos, it.mid, it.dup, it.retain, properties))
        if it.qos and self._client.session is None:
            self.acknowledge(it.mid)
        return True

    def _handle_whole(self, block: io.BytesIO) -> None:
        """Takes a block's next packets, up to one that is long, cut off, malformed or uncommon."""
        paho, data, at = self._paho, block.getvalue(), block.tell()
        with suppress(MalformedPacket):
            while at + 3 < len(data) and paho._sock:
                start, length = at + 2, data[at + 1]
                if length > 127:
                    start, length = at + 3, length - 128 + (data[at + 2] << 7)
                if length >= _LONG or (end := start + length) > len(data):
                    break
                if not self._handle_common(data[at], data[start:end]):
                    break
                at = block.seek(end)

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
                if not paho._in_packet["command"]:
                    self._handle_whole(block)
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
            if command == PINGREQ:
                self._pings.append(lambda: None)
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


def _session_options(client: ConnectionOptions, *, version5: bool) -> dict[str, Any]:
    persistent = client.session is not None
    if not version5:
        return {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": not persistent}
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum = client.window
    properties.SessionExpiryInterval = SESSION_EXPIRY if persistent else 0
    return {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": not persistent, "properties": properties}
