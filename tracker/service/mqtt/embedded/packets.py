"""The packets of MQTT 3.1.1 that a broker reads and writes. Numbers are sections of the standard."""

from enum import IntEnum
from typing import NamedTuple


class Header(IntEnum):
    """A packet's first byte (2.2). Only PUBLISH has flags that vary."""

    CONNECT = 0x10
    CONNACK = 0x20
    PUBLISH = 0x30
    PUBACK = 0x40
    PUBREC = 0x50
    PUBREL = 0x62
    PUBCOMP = 0x70
    SUBSCRIBE = 0x82
    SUBACK = 0x90
    UNSUBSCRIBE = 0xA2
    UNSUBACK = 0xB0
    PINGREQ = 0xC0
    PINGRESP = 0xD0
    DISCONNECT = 0xE0


class ReturnCode(IntEnum):
    """Of CONNACK (3.2.2.3)."""

    ACCEPTED = 0
    WRONG_VERSION = 1
    IDENTIFIER_REJECTED = 2
    NOT_AUTHORISED = 5


SUBSCRIPTION_REFUSED = 0x80


class ProtocolError(Exception):
    """The client broke the protocol, which ends its connection (4.8)."""


class Publication(NamedTuple):
    """An application message (3.3)."""

    topic: str
    payload: bytes
    qos: int
    retain: bool


class Connect(NamedTuple):
    """What a CONNECT packet asks for (3.1)."""

    client_id: str
    clean_session: bool
    keepalive: int
    """Seconds, or 0 for none."""
    will: Publication | None
    username: bytes
    password: bytes


class Fields:
    """Reads a packet's body from left to right (1.5)."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._at = 0

    @property
    def left(self) -> int:
        return len(self._body) - self._at

    def take(self, count: int) -> bytes:
        if count > self.left:
            raise ProtocolError("a packet ends too soon")
        self._at += count
        return self._body[self._at - count : self._at]

    def integer(self, size: int = 2) -> int:
        return int.from_bytes(self.take(size))

    def binary(self) -> bytes:
        return self.take(self.integer())

    def text(self) -> str:
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise ProtocolError("a name is not UTF-8") from None
        if "\0" in text:
            raise ProtocolError("a name holds a null character")
        return text

    def topic(self) -> str:
        topic = self.text()
        if not topic or "+" in topic or "#" in topic:
            raise ProtocolError("a message's topic is empty or holds a wildcard")
        return topic


def find_body(buffer: bytearray) -> tuple[int, int] | None:
    """Where the first packet's body starts and ends, once the buffer holds its length (2.2.3)."""
    length = 0
    for count, byte in enumerate(buffer[1:5]):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return count + 2, count + 2 + length
    if len(buffer) >= 5:
        raise ProtocolError("a packet's length has more than four bytes")
    return None


def read_connect(fields: Fields) -> Connect | None:
    """None for another version of the protocol, whose fields differ (3.1)."""
    if (fields.binary(), fields.integer(1)) != (b"MQTT", 4):
        return None
    flags, keepalive, client_id = fields.integer(1), fields.integer(), fields.text()
    will = None
    if flags & 0x04:
        will = Publication(fields.topic(), fields.binary(), valid_qos(flags >> 3 & 3), bool(flags & 0x20))
    username = fields.binary() if flags & 0x80 else b""
    password = fields.binary() if flags & 0x40 else b""
    return Connect(client_id, bool(flags & 0x02), keepalive, will, username, password)


def read_publish(header: int, fields: Fields) -> tuple[Publication, int]:
    """With its packet id, which is 0 at QoS 0 (3.3)."""
    topic, qos = fields.topic(), valid_qos(header >> 1 & 3)
    packet_id = fields.integer() if qos else 0
    return Publication(topic, fields.take(fields.left), qos, bool(header & 1)), packet_id


def valid_qos(qos: int) -> int:
    """Returns it, or raises `ProtocolError`."""
    if qos > 2:
        raise ProtocolError(f"there is no QoS {qos}")
    return qos


def packet(header: int, *parts: bytes) -> bytes:
    """A fixed header with the remaining length (2.2), and then the parts."""
    start, length = bytearray([header]), sum(map(len, parts))
    while length >= 0x80:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    start.append(length)
    return b"".join([start, *parts])


def publish_packet(message: Publication, packet_id: int = 0, *, again: bool = False) -> bytes:
    """A PUBLISH packet (3.3). `again` sets its DUP flag."""
    header = Header.PUBLISH | again << 3 | message.qos << 1 | message.retain
    topic, number = message.topic.encode(), packet_id.to_bytes(2) if message.qos else b""
    return packet(header, len(topic).to_bytes(2), topic, number, message.payload)
