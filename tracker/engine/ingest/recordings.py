"""Recordings: messages as JSON, CSV or a client's log, gzipped or not, and ROS bags and MCAP files."""

import base64
import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import webencodings
from pydantic_core import from_json

from tracker.base.files import JSON_START, make_private, open_unzipped
from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.ingest.bags.formats import SIGNATURES, is_bag
from tracker.engine.ingest.message_logs import is_chatter, is_log, read_log
from tracker.engine.ingest.message_records import holds_messages, listed, parse_record
from tracker.engine.ingest.message_rows import find_columns, read_rows
from tracker.engine.messages import Message
from tracker.errors import TrackerError

MAX_LIST_BYTES = 1 << 29

_HEAD_BYTES, _HEAD_LINES = 1 << 18, 200
_RECORD = re.compile(rb'^\s*\{\s*"', re.MULTILINE)
_LONE_RETURN = re.compile(r"\r[^\r\n]")


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[bytes]]:
    """The lines of a file or a pipe, unzipped, in UTF-8 and without their endings."""
    with open_unzipped(path) as file:
        yield _lines(path, iter(lambda: file.read1(1 << 16), b""))


def _lines(path: Path, blocks: Iterator[bytes]) -> Iterator[bytes]:
    begun, ending = list[bytes](), b""
    try:
        # Bytes that are no text pass as they are, since a payload may be binary.
        for text in webencodings.iter_decode(blocks, "utf-8", errors="surrogateescape")[0]:
            # Lines end in a carriage return only where no line feed is seen, since a payload may hold one.
            ending = ending or (b"\n" if "\n" in text else b"\r" if _LONE_RETURN.search(text) else b"")
            *lines, rest = text.encode(errors="surrogateescape").split(ending or b"\n")
            if lines:
                lines[0], begun = b"".join([*begun, lines[0]]), []
            yield from (line.removesuffix(b"\r").removeprefix(b"\n") for line in lines)
            begun.append(rest)
    except UnicodeDecodeError as error:
        raise TrackerError(f"{path}: the text is damaged or cut short ({error.reason})") from None
    yield b"".join(begun).removesuffix(b"\r")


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
    lines = list(islice(_numbered(head.splitlines()), _HEAD_LINES))
    start = b"".join(line for _, line in islice(dropwhile(_is_comment, lines), 2))
    if holds_messages(head) and (_opens_json(start) or _RECORD.search(head)):
        return True
    return not _opens_json(head) and (find_columns(lines) is not None or is_log(lines))


def _is_comment(numbered: tuple[int, bytes]) -> bool:
    return numbered[1].startswith((b"//", b"#"))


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
        if not (is_json := _opens_json(head[0][1])):
            head += islice(rest, _HEAD_LINES - 1)
        columns, whole = None if is_json else find_columns(head), chain(head, rest)
        if is_json or not (columns or is_log(head)):
            yield from _read_json(path, dropwhile(_is_comment, whole))
            return
        for number, found in read_rows(whole, columns) if columns else read_log(whole, head):
            yield found if isinstance(found, Message) else TrackerError(f"{path}:{number}: {found}")


def _read_json(path: Path, lines: Iterator[tuple[int, bytes]]) -> Iterator[Message | TrackerError]:
    for number, text in _documents(path, lines):
        try:
            document, cut = _decode(text)
        except ValueError as error:
            if not is_chatter(text):
                cause = str(error) if b"\n" in text else str(error).replace("line 1 ", "")
                yield TrackerError(f"{path}:{number}: not a line of JSON in UTF-8: {cause}")
            continue
        records = listed(document)
        for item, record in enumerate([document] if records is None else records, 1):
            try:
                yield parse_record(record)
            except ValueError as error:
                yield TrackerError(f"{path}:{number}: {'' if records is None else f'item {item}: '}{error}")
        if cut:
            yield TrackerError(f"{path}:{number}: item {len(document) + 1}: the list is cut short")


def _decode(text: bytes) -> tuple[Any, bool]:
    """A document, and whether its last item was cut off. A recorder that is stopped leaves its list open."""
    try:
        return from_json(text), False
    except ValueError as error:
        if not text.lstrip().startswith(b"[") or not str(error).startswith("EOF"):
            raise
        with suppress(ValueError):
            return from_json(text.rstrip(b", \t\n") + b"]"), False
        if not (whole := from_json(text, allow_partial=True)[:-1]):
            raise
        return whole, True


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
