"""Why a broker refuses something, and what to do about it."""

import ssl
from contextlib import suppress

from paho.mqtt.client import WebsocketConnectionError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from tracker.service.mqtt.broker import Broker

FAILURE = 0x80
"""The lowest code of a refusal. It is also the only one that MQTT 3.1.1 has for a subscription."""
BAD_CLIENT_ID = 0x85
NO_RETAIN, NO_QOS, NO_WILDCARDS = 0x9A, 0x9B, 0xA2
TOO_LARGE = 0x95
ABOUT_THE_MESSAGE = frozenset({0x87, 0x90, TOO_LARGE, 0x99})
"""Sending the same message again would bring the same answer."""
ABOUT_THE_CONNECTION = frozenset(
    {0x88, 0x89, 0x8B, 0x8D, 0x8E, 0x93, 0x96, 0x97, 0x98, 0x9C, 0x9D, 0x9F, 0xA0}
)
"""A broker that hangs up with one of these has nothing against the last message."""
UNANSWERED = (
    "it closed the connection in place of an answer; RabbitMQ does so on a topic that the user may not read"
)

_TRY_LATER = "the broker is starting, stopping or overloaded"
_MOVED = "give --broker the other server's address"
_CONNECT = {
    BAD_CLIENT_ID: "let it take client ids that begin with `tracker` and `beliefs`, and any keep-alive",
    0x86: "check the user name and password",
    0x87: "check the user name and password, and that this user may connect and publish its will",
    0x88: _TRY_LATER,
    0x89: _TRY_LATER,
    0x8A: "lift the broker's ban on this user or address",
    0x8C: "the tracker logs in with a password or a client certificate",
    0x90: "the broker must allow a will on the status topic",
    TOO_LARGE: "raise the broker's largest packet size",
    0x97: "raise the broker's limit on connections, sessions or queues",
    NO_RETAIN: "it takes no retained will",
    NO_QOS: "it takes no will at QoS 1",
    0x9C: _MOVED,
    0x9D: _MOVED,
    0x9F: "raise the broker's limit on new connections",
}
_PUBLISH = {
    0x87: "let the tracker's user publish there",
    0x90: "choose topics and entity ids that the broker allows",
    TOO_LARGE: "raise its limit on a message's size, or publish fewer variables or smaller maps",
    0x96: "raise the broker's limit on this client's rate, or throttle the model's posteriors",
    0x97: "raise the broker's quota, or throttle the model's posteriors",
    0x83: "in RabbitMQ, a subscriber's queue is full or down",
}
_SUBSCRIBE = {
    FAILURE: "check that the tracker's user may read it, and that the broker allows such a filter",
    0x87: "let the tracker's user read it",
    0x8F: "choose topics that the broker allows",
    0x97: "raise the broker's limit on subscriptions",
    NO_WILDCARDS: "the tracker needs them to hear of any entity",
}
_ADVICE = {"connect": _CONNECT, "publish": _PUBLISH, "subscribe": _SUBSCRIBE}


def explain(request: str, code: int) -> str:
    """The name of a code that refused a `connect`, `publish` or `subscribe`, with any advice."""
    advice = _ADVICE[request].get(code)
    return f"{_name(code)}; {advice}" if advice else _name(code)


def is_mqtt_5(code: int | None) -> bool:
    """Whether a refusal of an MQTT 5 connection is for some other reason than its version."""
    return code in _CONNECT and code != BAD_CLIENT_ID


def explain_handshake(error: BaseException | None, broker: Broker) -> str | None:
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


def explain_silence(broker: Broker) -> str:
    """TLS 1.3 judges the client's certificate after the handshake, so a refusal looks like this."""
    need = "a client certificate that it trusts (--cert-file)" if broker.tls else "mqtts://, ws:// or wss://"
    return f"it closed the connection without an answer; it may want {need}"


def _name(code: int) -> str:
    """Brokers use codes where MQTT does not allow them, as Mosquitto does for a message too large."""
    for packet_type in (PacketTypes.DISCONNECT, PacketTypes.CONNACK, PacketTypes.SUBACK):
        with suppress(KeyError, ValueError):
            return str(ReasonCode(packet_type, identifier=code))
    return f"reason code {code:#x}"
