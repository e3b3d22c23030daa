"""The logs of `mosquitto_sub -v`: a topic, a space and the payload, perhaps after a time stamp."""

import re
from collections.abc import Iterable, Iterator

from tracker.base.times import parse_time
from tracker.engine.messages import Message, UntimedMessage

_STAMP = re.compile(
    rb"\[?(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?(?:[-+]\d\d:?\d\d)?"
    rb"|\d{10}(?:\.\d+|\d{3})?)\]?:?[ \t]+"
)
_CHATTER = re.compile(
    rb"Client \S+ (sending|received) [A-Z]{4}|Subscribed \(mid: |Timed out\s*$|Connection error: "
)
_JSON = re.compile(rb' (?:\{\s*(?:["}]|$)|\[\s*(?:[\[{]|$|[-\d"\]][^\]]*\]?\s*$)|".*"\s*$)')
_SCALAR = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?|on|off|true|false|online|offline|\(null\)", re.IGNORECASE)
_TOPIC = re.compile(rb"(?=.*[A-Za-z\x80-\xff])[^\s,;|\"#+{][^\t,;|\"#+\0]*")
_INSIDE_JSON = re.compile(rb'[\s"{}\[\],]|\S*$')


def arrival_time(stamp: object) -> float | None:
    """Epoch seconds. Mosquitto 2.0 writes local time with both a `Z` and its true offset."""
    return parse_time(re.sub(r"Z(?=[-+]\d)", "", stamp) if isinstance(stamp, str) else stamp)


def is_chatter(line: bytes) -> bool:
    """Whether a line is the client's own, as with `-d`."""
    return bool(_CHATTER.match(line))


def starts_log(line: bytes) -> bool:
    """Whether a line is plainly a message: its topic has levels, or its payload is a JSON object."""
    stamp = _STAMP.match(line)
    topic, payload = _split(line[stamp.end() if stamp else 0 :])
    plain = b"/" in topic or (payload.startswith(b"{") and b" " not in topic)
    return plain and bool(_TOPIC.fullmatch(topic) and (payload or stamp)) and not is_chatter(line)


def is_log(head: list[bytes]) -> bool:
    """Whether a file's first lines are those of a log. A table's header is no message, nor are most rows."""
    entries = _entries((number, line) for number, line in enumerate(head) if line.strip())
    plain = [starts_log(lines[0]) for _, lines in entries]
    return bool(plain) and plain[0] and 2 * sum(plain) > len(plain)


def read_log(lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Message | str]]:
    """From numbered lines that are not blank: each message's line, and it or why there is none."""
    for number, (line, *more) in _entries(lines):
        stamp = _STAMP.match(line)
        topic, payload = _split(line[stamp.end() if stamp else 0 :])
        if not (stamp or payload) or not topic:
            yield number, "expected a topic, a space and a payload"
            continue
        payload = b"\n".join([b"" if payload == b"(null)" else payload, *more])
        try:
            if stamp:
                yield number, Message(topic.decode(), payload, arrival_time(stamp[1].decode()))
            else:
                yield number, UntimedMessage(topic.decode(), payload)
        except UnicodeDecodeError:
            yield number, "the topic is not UTF-8"
        except ValueError as error:
            yield number, str(error)


def _entries(lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, list[bytes]]]:
    """Each message's lines. A payload goes on until the next stamp, or without stamps while it is JSON."""
    first, entry, stamped, is_json = 0, list[bytes](), False, False
    for number, line in lines:
        if is_chatter(line):
            continue
        stamp = _STAMP.match(line)
        goes_on = not starts_log(line) if stamped else is_json and _INSIDE_JSON.match(line)
        if entry and not stamp and goes_on:
            entry.append(line)
            continue
        if entry:
            yield first, entry
        first, entry, stamped, is_json = number, [line], bool(stamp), bool(_JSON.search(line))
    if entry:
        yield first, entry


def _split(line: bytes) -> tuple[bytes, bytes]:
    """The topic and the payload. Either may hold spaces, so the payload's form tells where it begins."""
    if found := _JSON.search(line):
        return line[: found.start()], line[found.start() + 1 :]
    words = line.split(b" ")
    if _SCALAR.fullmatch(words[-1]):
        last = max(len(words) - 2, 0)
    else:
        levels = (at for at, word in enumerate(words[:-1]) if b"/" in word and b"://" not in word)
        last = max(levels, default=0)
    return b" ".join(words[: last + 1]), b" ".join(words[last + 1 :])
