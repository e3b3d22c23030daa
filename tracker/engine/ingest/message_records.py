"""Messages as JSON records: a topic beside its payload, or a LoRaWAN event that was saved without one."""

import base64
import re
from typing import Any

from pydantic_core import to_json

from tracker.base.times import parse_time
from tracker.engine.messages import Message, UntimedMessage

Record = dict[str, Any]

_ARRIVALS = ("tst", "timestamp", "time", "received_at")
"""What other recorders call `at`."""
_SIGNS = (
    (rb'"topic"\s*:', rb'"payload"\s*:'),
    (rb'"topic"\s*:\s*"[^"\s]*/', rb'"message"\s*:'),
    (rb'"end_device_ids"\s*:', rb'"uplink_message"\s*:'),
    (rb'"dev(?:EUI|Eui)"\s*:', rb'"[rt]xInfo"\s*:'),
)


def holds_messages(text: bytes) -> bool:
    """Whether the start of some JSON has the keys of messages."""
    return any(all(re.search(key, text) for key in keys) for keys in _SIGNS)


def arrival_time(stamp: object) -> float | None:
    """Epoch seconds. Mosquitto 2.0 writes local time with both a `Z` and its true offset."""
    return parse_time(re.sub(r"Z(?=[-+]\d)", "", stamp) if isinstance(stamp, str) else stamp)


def listed(document: Any) -> list[Any] | None:
    """The records of a document that is a list of messages, or has one under a key."""
    if isinstance(document, dict) and "payload" not in document and "topic" not in document:
        lists = (own for own in document.values() if isinstance(own, list) and own)
        return next((own for own in lists if isinstance(own[0], dict) and is_message(own[0])), None)
    return document if isinstance(document, list) and document and isinstance(document[0], dict) else None


def is_message(record: Record) -> bool:
    """Whether it says what was sent, and on which topic."""
    return _is_wrapped(record) or _lorawan_event(record) is not None


def parse_record(record: Any) -> Message:
    """Raises `ValueError` for one that is no message."""
    if isinstance(record, dict) and _is_wrapped(record):
        return _unwrapped(record)
    if isinstance(record, dict) and (found := _lorawan_event(record)):
        topic, event = found
        at = _arrival(event)
        return (UntimedMessage if at is None else Message)(topic, to_json(event), at)
    raise ValueError('expected one message a line, as {"topic": …, "payload": …}')


def _is_wrapped(record: Record) -> bool:
    topic = record.get("topic")
    return isinstance(topic, str) and ("payload" in record or ("message" in record and "/" in topic))


def _unwrapped(record: Record) -> Message:
    payload = record["payload" if "payload" in record else "message"]
    if not isinstance(payload, str):
        raw = b"" if payload is None else to_json(payload, inf_nan_mode="constants")
    elif record.get("encoding") == "base64":
        raw = base64.b64decode(payload, validate=True)
    else:
        raw = payload.encode()
    retain = record.get("retain") or False
    if retain not in (True, False):
        raise ValueError("retain must be true or false")
    at = parse_time(record["at"]) if "at" in record else _arrival(record)
    return Message(record["topic"], raw, at, bool(retain))


def _arrival(record: Record) -> float | None:
    """Stores mark the keys that they add, as in `_time` and `@timestamp`."""
    keys = (mark + key for mark in ("", "_", "@") for key in _ARRIVALS)
    return arrival_time(next((record[key] for key in keys if key in record), None))


def _lorawan_event(record: Record) -> tuple[str, Record] | None:
    """The topic on which a network server publishes this event, and the event without any wrapping."""
    event = _under(record, "result") or record
    if device := (ids := _under(event, "end_device_ids")).get("device_id"):
        application = _under(ids, "application_ids").get("application_id", "unknown")
        if tenant := _under(_under(event, "uplink_message"), "network_ids").get("tenant_id"):
            application = f"{application}@{tenant}"
        return f"v3/{application}/devices/{device}/{'up' if 'uplink_message' in event else 'other'}", event
    ids = _under(event, "deviceInfo") or event
    if device := ids.get("devEui") or ids.get("devEUI"):
        application = ids.get("applicationId") or ids.get("applicationID") or "unknown"
        kind = "up" if event.keys() & {"data", "object", "objectJSON"} else "other"
        return f"application/{application}/device/{device}/event/{kind}", event
    return None


def _under(record: Record, key: str) -> Record:
    return found if isinstance(found := record.get(key), dict) else {}
