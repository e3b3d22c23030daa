"""Recordings: messages as JSON or as a client's log, gzipped or not, and ROS bags and MCAP files."""

import base64
import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import webencodings
from pydantic_core import from_json, to_json

from tracker.base.files import JSON_START, make_private, open_unzipped
from tracker.base.times import parse_time
from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.ingest.bags.formats import SIGNATURES, is_bag
from tracker.engine.ingest.message_logs import arrival_time, is_chatter, is_log, read_log
from tracker.engine.messages import Message
from tracker.errors import TrackerError

MAX_LIST_BYTES = 1 << 29

_ARRIVALS = ("tst", "timestamp", "time", "received_at")
"""What other recorders call `at`."""
_EXPECTED = 'expected one message a line, as {"topic": …, "payload": …}'
_HEAD_BYTES, _HEAD_LINES = 1 << 18, 200
_RECORD = re.compile(rb'^[ /#]*(?=\{\s*")', re.MULTILINE)
"""What may stand before a record on its line."""
_KEYS = (re.compile(rb'"topic"\s*:'), re.compile(rb'"payload"\s*:'))


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[bytes]]:
    """The lines of a file or a pipe, unzipped, in UTF-8 and without their endings."""
    with open_unzipped(path) as file:
        yield _lines(path, iter(lambda: file.read1(1 << 16), b""))


def _lines(path: Path, blocks: Iterator[bytes]) -> Iterator[bytes]:
    begun: list[bytes] = []
    try:
        # Bytes that are no text pass as they are, since a payload may be binary.
        for text in webencodings.iter_decode(blocks, "utf-8", errors="surrogateescape")[0]:
            *lines, rest = text.encode(errors="surrogateescape").split(b"\n")
            if lines:
                lines[0], begun = b"".join([*begun, lines[0]]), []
            yield from (line.removesuffix(b"\r") for line in lines)
            begun.append(rest)
    except UnicodeDecodeError as error:
        raise TrackerError(f"{path}: the text is damaged or cut short ({error.reason})") from None
    yield b"".join(begun)


def _numbered(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(lines, 1) if line and not line.isspace())


def _opens_json(line: bytes) -> bool:
    text = line[:999].decode(errors="replace")
    return bool(JSON_START.match(text)) or text.lstrip().startswith("{") or text.strip() == "["


def is_recording(path: Path) -> bool:
    """Whether a file holds messages rather than a table, by its content. A pipe can be read only once."""
    if not path.is_file() or is_bag(path):
        return True
    with open_unzipped(path) as file:
        head = webencodings.decode(file.read(_HEAD_BYTES), "utf-8")[0].encode().lstrip()
    if all(key.search(head) for key in _KEYS) and (_opens_json(head) or _RECORD.search(head)):
        return True
    return not _opens_json(head) and is_log(islice(_numbered(head.splitlines()), _HEAD_LINES))


def read_recording(path: Path, reader: Config | Topics | None = None) -> Iterator[Message | TrackerError]:
    """Each message, or the error that says why a part of the file is none. Blank lines are skipped.

    Of a bag, only what `reader` reads is decoded.
    """
    if is_bag(path):
        try:
            from tracker.engine.ingest.bags.reading import read_bag
        except ModuleNotFoundError:
            raise TrackerError(
                f"{path}: a bag needs the 'ros' extra: pip install 'rosbags<0.12' mcap"
            ) from None
        yield from read_bag(path, reader)
        return
    with open_lines(path) as lines:
        rest = _numbered(lines)
        head = list(islice(rest, 1))
        if not head:
            raise TrackerError(f"{path}: the file is empty")
        if head[0][1].startswith(SIGNATURES):
            raise TrackerError(f"{path}: a bag cannot be read from a pipe; name its file")
        # JSON is known at once, so that a live pipe of it is not kept waiting.
        if not _opens_json(head[0][1]):
            head += islice(rest, _HEAD_LINES - 1)
        if _opens_json(head[0][1]) or not is_log(head):
            yield from _read_json(path, chain(head, rest))
            return
        for number, found in read_log(chain(head, rest), head):
            yield found if isinstance(found, Message) else TrackerError(f"{path}:{number}: {found}")


def _read_json(path: Path, lines: Iterator[tuple[int, bytes]]) -> Iterator[Message | TrackerError]:
    for number, text in _documents(path, lines):
        try:
            document = from_json(text if text[0] in b"{[" else _RECORD.sub(b"", text, 1))
        except ValueError as error:
            if not is_chatter(text):
                cause = str(error) if b"\n" in text else str(error).replace("line 1 ", "")
                yield TrackerError(f"{path}:{number}: not a line of JSON in UTF-8: {cause}")
            continue
        listed = _listed(document)
        for item, record in enumerate([document] if listed is None else listed, 1):
            try:
                yield _parse(record)
            except ValueError as error:
                yield TrackerError(f"{path}:{number}: {'' if listed is None else f'item {item}: '}{error}")


def _documents(path: Path, lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Each line, or all the lines of a list or of an indented object, with the number of the first."""
    for count, (number, line) in enumerate(lines):
        is_list = not count and line.lstrip().startswith(b"[") and not line.rstrip().endswith(b"]")
        if is_list or line.rstrip() == b"{":
            whole = bytearray(line)
            for _, line in lines:
                whole += b"\n" + line
                if len(whole) > MAX_LIST_BYTES:
                    raise TrackerError(
                        f"{path}:{number}: the list is over {MAX_LIST_BYTES >> 20} MiB; use JSON Lines"
                    )
                if not is_list and line.startswith(b"}"):
                    break
            line = bytes(whole)
        yield number, line


def _listed(document: Any) -> list[Any] | None:
    """The messages of a document that is a list of them, or has one under a key."""
    if isinstance(document, dict) and "payload" not in document:
        lists = (own for own in document.values() if isinstance(own, list) and own)
        return next((own for own in lists if isinstance(own[0], dict) and "topic" in own[0]), None)
    return document if isinstance(document, list) and document and isinstance(document[0], dict) else None


def _parse(record: Any) -> Message:
    if not isinstance(record, dict) or not isinstance(record.get("topic"), str) or "payload" not in record:
        raise ValueError(_EXPECTED)
    payload = record["payload"]
    if not isinstance(payload, str):
        raw = b"" if payload is None else to_json(payload, inf_nan_mode="constants")
    elif record.get("encoding") == "base64":
        raw = base64.b64decode(payload, validate=True)
    else:
        raw = payload.encode()
    retain = record.get("retain") or False
    if retain not in (True, False):
        raise ValueError("retain must be true or false")
    if "at" in record:
        return Message(record["topic"], raw, parse_time(record["at"]), bool(retain))
    stamp = next((record[key] for key in _ARRIVALS if key in record), None)
    return Message(record["topic"], raw, arrival_time(stamp), bool(retain))


def format_message(message: Message) -> bytes:
    """One line of a recording. The payload is kept as its text, byte for byte."""
    record: dict[str, Any] = {
        "topic": message.topic,
        "payload": "",
        "at": message.at,
        "retain": message.retain,
    }
    try:
        record["payload"] = message.payload.decode()
    except UnicodeDecodeError:
        record |= {"payload": base64.b64encode(message.payload).decode(), "encoding": "base64"}
    return msgspec.json.encode(record) + b"\n"


def create_recording(path: Path, *, overwrite: bool) -> IO[bytes]:
    """A private file to write lines to, gzipped if its name says so."""
    mode = "wb" if overwrite or not path.is_file() or not path.stat().st_size else "xb"
    try:
        if mode == "wb":
            make_private(path)
        return cast(IO[bytes], gzip.open(path, mode, 6) if path.suffix == ".gz" else path.open(mode))
    except FileExistsError:
        raise TrackerError(f"{path} exists; add --force to replace it") from None
    except OSError as error:
        raise TrackerError(f"{path}: {error.strerror}") from None
