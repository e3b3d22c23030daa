"""Recordings: JSON Lines of messages, gzipped or not, and ROS bags and MCAP files."""

import base64
import codecs
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import msgspec
from pydantic_core import from_json, to_json

from tracker.base.files import make_private, open_unzipped
from tracker.base.times import parse_time
from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.ingest.bags.formats import SIGNATURES, is_bag
from tracker.engine.messages import Message
from tracker.errors import TrackerError


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[bytes]]:
    """The lines of a file or a pipe, unzipped."""
    with open_unzipped(path) as file:
        yield chain([file.readline().removeprefix(codecs.BOM_UTF8)], file)


def is_recording(path: Path) -> bool:
    """Whether a file is to be read as a recording rather than as a table. A pipe can be read only once."""
    if not path.is_file() or {".jsonl", ".ndjson", ".json"} & {suffix.lower() for suffix in path.suffixes}:
        return True
    if is_bag(path):
        return True
    with open_lines(path) as lines:
        return next((line for line in lines if line.strip()), b"{").lstrip().startswith(b"{")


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
        for number, line in enumerate(lines, 1):
            if number == 1 and line.startswith(SIGNATURES):
                raise TrackerError(f"{path}: a bag cannot be read from a pipe; name its file")
            if line and not line.isspace():
                try:
                    yield _parse(line)
                except ValueError as error:
                    yield TrackerError(f"{path}:{number}: {error}")


def _parse(line: bytes) -> Message:
    try:
        record = from_json(line)
    except ValueError as error:
        raise ValueError(f"not a line of JSON in UTF-8: {str(error).replace('line 1 ', '')}") from None
    if not isinstance(record, dict) or not isinstance(record.get("topic"), str) or "payload" not in record:
        raise ValueError('expected one message a line, as {"topic": …, "payload": …}')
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
    return Message(record["topic"], raw, parse_time(record.get("at")), bool(retain))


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
