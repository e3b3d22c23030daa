"""Messages as clients log them: a topic and then its payload, perhaps after a time stamp.

That is the form of `mosquitto_sub -v`. Other programs put a tab or a comma between the two, or mix them into
a log of their own, with the words `topic` and `payload` in front, or with anything in front of the JSON.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from tracker.engine.ingest.message_records import arrival_time, is_message, parse_record
from tracker.engine.messages import Message, UntimedMessage

Numbered = Iterable[tuple[int, bytes]]
"""The lines that are not blank, with their numbers."""
Entry = tuple[int, bytes, bytes, bytes]
"""A message's line, stamp, topic and payload."""

NO_TOPIC = b"device"
"""The topic of messages whose log kept none."""

_DATE = rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?(?:[-+]\d\d:?\d\d)?"
_EPOCH = rb"\d{10}(?:\.\d+|\d{3})?\b"
_STAMP = re.compile(rb"\[?(" + _DATE + rb"|" + _EPOCH + rb")\]?(?: ?(?:::|[:|-]))?[ \t]+")
_PREFIX = re.compile(rb'([^{"]*)(?=\{\s*")')
_SEPARATOR = r"(?:::?|\||[-=]>|→)"
_BEFORE, _AFTER = re.compile(rf" {_SEPARATOR} *$".encode()), re.compile(rf"^ *{_SEPARATOR} +".encode())
_CHATTER = re.compile(
    rb"Client \S+ (sending|received) [A-Z]{4}|Subscribed \(mid: |Timed out\s*$|Connection error: "
)
_LABELLED = re.compile(
    rb"(?i)\btopic[:= ]+(['\"`]?)([^\s'\"`][^'\"`]{0,300}?)\1[,;| \t]+"
    rb"(?:(?:qos|retain\w*)[:= ]+\w+[,;| ]+)*(?:payload|message)[:= ]+(?:b?'(.*)'\s*$|(.*))"
)
_JOINED = re.compile(rb'([^\s,"{]+),(?=[{\["]|[^,]*$)|([^\t{]+)\t')
_JSON = re.compile(rb' (?:\{\s*(?:["}]|$)|\[\s*(?:[\[{]|$|[-\d"\]][^\]]*\]?\s*$)|".*"\s*$)')
_SCALAR = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?|on|off|true|false|online|offline|\(null\)", re.IGNORECASE)
_TOPIC = re.compile(
    rb"(?![\s\[]|//|(?:INFO|DEBUG)[ :])"
    rb"(?=.*[A-Za-z\x80-\xff])(?!\w{1,4}/\w{1,3}/\d{4}\b|\d+/\w+/\d+\b)[^\t,;|\"#+{\0]+"
)
_INSIDE_JSON = re.compile(rb'[\s"{}\[\],]|[^\s/]*$')


def is_chatter(line: bytes) -> bool:
    """Whether a line is the client's own, as with `-d`."""
    return bool(_CHATTER.match(line))


def is_stamp(text: bytes) -> bool:
    """Whether it is an ISO date with its clock, or an epoch time."""
    return bool(re.fullmatch(_DATE + rb"(?:[-+]\d\d)?|" + _EPOCH, text))


def is_topic(text: bytes) -> bool:
    """Whether it could be one, unlike a date or a line of prose."""
    return bool(_TOPIC.fullmatch(text))


def is_log(head: Numbered) -> bool:
    """Whether a file's first lines are those of a log."""
    return _reader(list(head)) is not None


def read_log(lines: Numbered, head: Numbered) -> Iterator[tuple[int, Message | str]]:
    """Each message's line, and it or why there is none. `head` is the first of the lines."""
    reader = _reader(list(head)) or _plain
    for number, stamp, topic, payload in reader(lines):
        try:
            at = arrival_time(stamp.decode()) if stamp else None
            if reader is _prefixed:
                record = _json_object(payload)
                if not topic and is_message(record):
                    own = parse_record(record)
                    timed = own.at is not None or at is None
                    yield number, own if timed else Message(own.topic, own.payload, at, own.retain)
                    continue
                topic = topic or NO_TOPIC
            if topic:
                yield number, (UntimedMessage if at is None else Message)(topic.decode(), payload, at)
            else:
                yield number, "expected a topic, a space and a payload"
        except UnicodeDecodeError:
            yield number, "the topic is not UTF-8"
        except ValueError as error:
            yield number, str(error)


def _reader(head: list[tuple[int, bytes]]) -> Callable[[Numbered], Iterator[Entry]] | None:
    """The one for this form of log. A table's header is no message, nor are most rows."""
    if _is_labelled(head):
        return _labelled
    firsts = [lines[0] for _, lines in _entries(head)]
    plain, prefixed = list(map(_is_message, firsts)), _is_prefixed([line for _, line in head])
    # A header such as `Date/Time site` looks like a message, but has no stamp as the rows have.
    headed = len(firsts) > 1 and not _STAMP.match(firsts[0]) and bool(_STAMP.match(firsts[1]))
    if 2 * sum(plain) > len(plain) and (prefixed or (plain[0] and not headed)):
        return _plain
    return _prefixed if prefixed else None


def _is_prefixed(lines: list[bytes]) -> bool:
    """Whether most lines have something and then JSON, and are not a table's rows with JSON in a cell."""
    prefixes = [found[1] for line in lines if (found := _PREFIX.match(line))]
    prose = [own for own in prefixes if own.strip() and not re.search(rb"[\t,;]", _unstamped(own))]
    if 2 * len(prose) <= len(lines):
        return False
    return bool(_PREFIX.match(lines[0])) or not any(
        mark in lines[0] and mark in prose[0] for mark in b"\t,;|"
    )


def _unstamped(prefix: bytes) -> bytes:
    return re.sub(_DATE + rb"[\t,;]?", b" ", prefix, count=1)


def _prefixed(lines: Numbered) -> Iterator[Entry]:
    """What stands before the JSON may hold a stamp and a topic. Lines without JSON are the program's own."""
    for number, line in lines:
        if found := _PREFIX.match(line):
            stamp = re.search(_DATE, found[1]) or re.match(_EPOCH, found[1])
            words = (word.strip(b"'[]():|") for word in _unstamped(found[1]).split())
            topics = [word for word in words if b"/" in word and _TOPIC.fullmatch(word)]
            payload = line[found.end() : line.rfind(b"}") + 1] or line[found.end() :]
            yield number, stamp[0] if stamp else b"", topics[-1] if topics else b"", payload


def _json_object(payload: bytes) -> Any:
    try:
        return from_json(payload)
    except ValueError as error:
        if str(error).startswith("EOF"):
            raise ValueError("the JSON is cut short; log each message whole, on one line") from None
        raise ValueError(f"not JSON in UTF-8: {str(error).replace('line 1 ', '')}") from None


def _is_labelled(head: Numbered) -> bool:
    found = ((line, _LABELLED.search(line)) for _, line in head)
    return any(
        own and b"/" in own[2] and not re.search(rb'["{/]', line[: own.start()]) for line, own in found
    )


def _labelled(lines: Numbered) -> Iterator[Entry]:
    """The lines between are the program's own."""
    for number, line in lines:
        if found := _LABELLED.search(line):
            stamp = re.search(_DATE, line[: found.start()])
            yield number, stamp[0] if stamp else b"", found[2], found[3] or found[4] or b""


def _plain(lines: Numbered) -> Iterator[Entry]:
    for number, (line, *more) in _entries(lines):
        stamp, topic, payload = _parts(line)
        whole = b"\n".join([b"" if payload == b"(null)" else payload, *more])
        yield number, stamp, topic if stamp or topic != line else b"", whole


def _is_message(line: bytes) -> bool:
    """Whether a line is plainly one: its topic has levels, or its payload is a JSON object."""
    stamp, topic, payload = _parts(line)
    plain = b"/" in topic or (payload.startswith(b"{") and b" " not in topic and not topic.endswith(b":"))
    return plain and bool(_TOPIC.fullmatch(topic) and (payload or stamp))


def _entries(lines: Numbered) -> Iterator[tuple[int, list[bytes]]]:
    """Each message's lines. A payload goes on until the next stamp, or without stamps while it is JSON."""
    first, entry, stamped, is_json = 0, list[bytes](), False, False
    for number, line in lines:
        if is_chatter(line):
            continue
        stamp = _STAMP.match(line)
        if not stamp and ((is_json and _INSIDE_JSON.match(line)) or (stamped and not _is_message(line))):
            entry.append(line)
            continue
        if entry:
            yield first, entry
        first, entry, stamped, is_json = number, [line], bool(stamp), _parts(line)[2].startswith((b"{", b"["))
    if entry:
        yield first, entry


def _parts(line: bytes) -> tuple[bytes, bytes, bytes]:
    """The stamp, topic and payload. The last two may hold spaces, so the payload's form tells them apart."""
    found = _STAMP.match(line)
    stamp, line = (found[1], line[found.end() :]) if found else (b"", line)
    if found := _JOINED.match(line):
        return stamp, found[1] or found[2], line[found.end() :].rstrip(b"\t")
    if found := _JSON.search(line):
        topic, payload = line[: found.start()], line[found.start() + 1 :]
    else:
        words = line.rstrip(b" ").split(b" ")
        levels = (at for at, word in enumerate(words[:-1]) if b"/" in word and b"://" not in word)
        last = max(len(words) - 2, 0) if _SCALAR.fullmatch(words[-1]) else max(levels, default=0)
        topic, payload = b" ".join(words[: last + 1]), b" ".join(words[last + 1 :])
    if found := _BEFORE.search(topic):
        return stamp, topic[: found.start()].rstrip(), payload
    return stamp, topic, _AFTER.sub(b"", payload)
