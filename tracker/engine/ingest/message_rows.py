"""Messages as rows of CSV: a time, a topic and a payload in any order, and nothing else that is measured."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from tracker.base.spellings import is_common
from tracker.engine.ingest.message_logs import Numbered, is_stamp, is_topic
from tracker.engine.ingest.message_records import arrival_time
from tracker.engine.messages import Message

_TOPIC = re.compile(r"(mqtt)?topic(name)?")
_PAYLOAD = re.compile(r"(mqtt|raw|json)?(payload|message|msg)(json|text)?")
_CARRIER = re.compile(r"value|data|json|body|content")
"""These hold payloads only if those are JSON, since a table of one value a row has such names too."""
_RETAIN = re.compile(r"(is)?retain(ed)?")
_ENVELOPE = re.compile(
    r"|(m|uu|msg|message|row|client|device)?id|index|no|row|seq|qos|dup(licate)?|client|broker|(payload)?(len|length|size)"
)
_FLAGS = {"0", "1", "2", "true", "false"}
_OBJECT = re.compile(r'\{\s*"')
_UNQUOTED = re.compile(r'([^{\[]*)(\[?\{\s*"[^"].*[}\]])')


class MessageColumns(NamedTuple):
    """Where a row has each part of its message."""

    separator: str
    width: int
    header: list[str] | None
    time: int
    topic: int
    payload: int
    retain: int | None
    newest_first: bool


def find_columns(head: Sequence[tuple[int, bytes]]) -> MessageColumns | None:
    """None unless a file's first lines are such rows."""
    for separator in ",;\t|":
        if not head or separator.encode() not in head[0][1]:
            continue
        rows = [cells for _, cells in _rows(head, separator) if isinstance(cells, list)]
        if not rows or not (found := _columns(rows, separator)):
            continue
        # A client's log may have tabs too, but quotes nothing, so its payloads may run over several lines.
        logged = (separator, found.header, found.time, found.topic) == ("\t", None, 0, 1)
        if not logged or any(b'\t"{' in line for _, line in head):
            return found
    return None


def read_rows(lines: Numbered, columns: MessageColumns) -> Iterator[tuple[int, Message | str]]:
    """Each message's line, and it or why there is none."""
    rows = (row for row in _rows(lines, columns.separator) if row[1] != columns.header)
    for number, cells in reversed(list(rows)) if columns.newest_first else rows:
        try:
            yield number, cells if isinstance(cells, str) else _message(cells, columns)
        except UnicodeError:
            yield number, "the topic is not UTF-8"
        except ValueError as error:
            yield number, str(error)


def _message(cells: list[str], columns: MessageColumns) -> Message:
    if len(cells) != columns.width:
        raise ValueError(f"expected {columns.width} cells, and found {len(cells)}")
    topic, stamp = cells[columns.topic].strip(), cells[columns.time].strip()
    if not topic.encode() or not stamp:
        raise ValueError(f"the {'time' if topic else 'topic'} is missing")
    retain = columns.retain is not None and cells[columns.retain].casefold() in ("1", "t", "true", "yes")
    payload = cells[columns.payload].encode(errors="surrogateescape")
    return Message(topic, payload, arrival_time(stamp), retain)


def _rows(lines: Numbered, separator: str) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line, and its cells or why it has none."""
    numbers = list[int]()

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield _with_json_quoted(line.decode(errors="surrogateescape"), separator) + "\n"

    reader = csv.reader(texts(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        numbers.clear()
        try:
            cells: list[str] | str | None = next(reader, None)
        except csv.Error as error:
            cells = f"not a row of CSV: {error}"
        if cells is None:
            return
        yield numbers[0], cells


def _with_json_quoted(line: str, separator: str) -> str:
    """Scripts often join the cells themselves, and leave JSON without the quotes that it needs."""
    if not (found := _UNQUOTED.match(line)) or found[1].rstrip(" ")[-1:] not in ("", separator):
        return line
    quoted = found[2].replace('"', '""')
    return f'{found[1]}"{quoted}"{line[found.end() :]}'


def _columns(rows: list[list[str]], separator: str) -> MessageColumns | None:
    names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in rows[0]]
    header = rows[0] if any(map(_TOPIC.fullmatch, names)) else None
    rows = rows[bool(header) :]
    body = [row for row in rows if len(row) == len(names)]
    if 2 * len(body) <= len(rows):
        return None
    cells = [[cell.strip() for cell in column] for column in zip(*body, strict=True)]
    places = range(len(cells))
    times = [at for at in places if _mostly([is_stamp(_raw(cell)) for cell in cells[at]])]
    objects = [at for at in places if _mostly([bool(_OBJECT.match(cell)) for cell in cells[at]])]
    topics = [at for at in places if _mostly([_has_levels(cell) for cell in cells[at]])]
    if not times:
        return None
    retain = None
    if header:
        topics = [at for at in places if _TOPIC.fullmatch(names[at]) and (at in topics or objects)]
        payloads = [at for at in places if _PAYLOAD.fullmatch(names[at])]
        payloads = payloads or [at for at in objects if _CARRIER.fullmatch(names[at])]
        retain = next((at for at in places if _RETAIN.fullmatch(names[at])), None)
        spare = {retain, *times, *(at for at in places if _ENVELOPE.fullmatch(names[at]))}
    elif is_stamp(_raw(cells[times[0]][0])):
        spare = {0} if len(cells) > 3 and _numbers_rows(cells[0]) else set()
        spare |= {at for at in places if objects and {*map(str.casefold, cells[at])} <= _FLAGS}
        payloads = [at for at in places if at not in (times[0], *topics[:1], *spare)]
    else:
        return None
    if not topics or len(payloads) != 1 or {*places} - {times[0], topics[0], payloads[0], *spare}:
        return None
    backwards = False
    with suppress(ValueError):
        seconds = [arrival_time(cell) or 0.0 for cell in cells[times[0]]]
        backwards = seconds[0] > seconds[-1] and seconds == sorted(seconds, reverse=True)
    return MessageColumns(separator, len(names), header, times[0], topics[0], payloads[0], retain, backwards)


def _raw(cell: str) -> bytes:
    return cell.encode(errors="surrogateescape")


def _mostly(marks: list[bool]) -> bool:
    return 2 * sum(marks) > len(marks)


def _has_levels(cell: str) -> bool:
    """Unlike a unit such as `km/h`, or a mark for a missing value."""
    return "/" in cell and is_topic(_raw(cell)) and cell.casefold() != "n/a" and not is_common(cell)


def _numbers_rows(cells: list[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    steps = [int(after) - int(before) for before, after in pairwise(cells)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)
