"""Messages as clients log them: a topic and then its payload, perhaps after a time stamp.

That is the form of `mosquitto_sub -v`. Other programs put a tab or a comma between the two, or mix them into
a log of their own, with the words `topic` and `payload` in front.
"""

import re
from collections.abc import Iterable, Iterator

from tracker.base.times import parse_time
from tracker.engine.messages import Message, UntimedMessage

Numbered = Iterable[tuple[int, bytes]]
"""The lines that are not blank, with their numbers."""

_DATE = rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?(?:[-+]\d\d:?\d\d)?"
_STAMP = re.compile(rb"\[?(" + _DATE + rb"|\d{10}(?:\.\d+|\d{3})?)\]?(?: ?[:|-])?[ \t]+")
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
_TOPIC = re.compile(rb"(?=.*[A-Za-z\x80-\xff])(?!\w{1,4}/\w{1,3}/\d{4}\b|\d+/\w+/\d+\b)[^\t,;|\"#+{\0]+")
_INSIDE_JSON = re.compile(rb'[\s"{}\[\],]|[^\s/]*$')


def arrival_time(stamp: object) -> float | None:
    """Epoch seconds. Mosquitto 2.0 writes local time with both a `Z` and its true offset."""
    return parse_time(re.sub(r"Z(?=[-+]\d)", "", stamp) if isinstance(stamp, str) else stamp)


def is_chatter(line: bytes) -> bool:
    """Whether a line is the client's own, as with `-d`."""
    return bool(_CHATTER.match(line))


def is_log(head: Numbered) -> bool:
    """Whether a file's first lines are those of a log. A table's header is no message, nor are most rows."""
    head = list(head)
    plain = [_is_message(lines[0]) for _, lines in _entries(head)]
    return _is_labelled(head) or (bool(plain) and plain[0] and 2 * sum(plain) > len(plain))


def read_log(lines: Numbered, head: Numbered) -> Iterator[tuple[int, Message | str]]:
    """Each message's line, and it or why there is none. `head` is the first of the lines."""
    for number, stamp, topic, payload in (_labelled if _is_labelled(head) else _plain)(lines):
        try:
            if not topic:
                yield number, "expected a topic, a space and a payload"
            elif stamp:
                yield number, Message(topic.decode(), payload, arrival_time(stamp.decode()))
            else:
                yield number, UntimedMessage(topic.decode(), payload)
        except UnicodeDecodeError:
            yield number, "the topic is not UTF-8"
        except ValueError as error:
            yield number, str(error)


def _is_labelled(head: Numbered) -> bool:
    found = ((line, _LABELLED.search(line)) for _, line in head)
    return any(
        own and b"/" in own[2] and not re.search(rb'["{/]', line[: own.start()]) for line, own in found
    )


def _labelled(lines: Numbered) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    """(line, stamp, topic, payload). The lines between are the program's own."""
    for number, line in lines:
        if found := _LABELLED.search(line):
            stamp = re.search(_DATE, line[: found.start()])
            yield number, stamp[0] if stamp else b"", found[2], found[3] or found[4] or b""


def _plain(lines: Numbered) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    for number, (line, *more) in _entries(lines):
        stamp, topic, payload = _parts(line)
        whole = b"\n".join([b"" if payload == b"(null)" else payload, *more])
        yield number, stamp, topic if stamp or topic != line else b"", whole


def _is_message(line: bytes) -> bool:
    """Whether a line is plainly one: its topic has levels, or its payload is a JSON object."""
    stamp, topic, payload = _parts(line)
    plain = b"/" in topic or (payload.startswith(b"{") and b" " not in topic)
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
    if topic.endswith((b" :", b" |")):
        return stamp, topic[:-2], payload
    return stamp, topic, payload[2:] if payload.startswith((b": ", b"| ")) else payload
