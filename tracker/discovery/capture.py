"""Keeps a bounded sample of traffic: each topic's messages from its first on, while there is room."""

import math
import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tracker.base.times import format_duration
from tracker.engine.messages import Message

MOST_BYTES = 96 << 20
MOST_TOPICS = 20_000
MOST_ALIKE = 1_000
"""Of topics that differ only in their levels with digits. A flood of ids must not crowd out other devices."""
LONGEST_TOPIC = 512
LARGEST_PAYLOAD = 256 << 10

FEWEST_DEVICES = 8
"""So many of a type are kept before any has a longer span."""
_OVERHEAD = 13
"""The bytes of a message's time, end and retain flag."""
_NUMBERED = re.compile(r"(?<![^/])[^/\d]*+\d[^/]*")


class TopicLog:
    """One topic's consecutive messages."""

    __slots__ = ("closed", "data", "ends", "rank", "retained", "times", "topic")

    def __init__(self, topic: str, rank: int) -> None:
        """`rank` counts the topics so far that are like this one."""
        self.topic, self.rank = topic, rank
        self.data, self.ends, self.times, self.retained = bytearray(), array("I"), array("d"), bytearray()
        self.closed = False

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def size(self) -> int:
        return len(self.data) + _OVERHEAD * len(self.ends)

    def messages(self, positions: Iterable[int] | None = None) -> Iterator[Message]:
        for n in range(len(self)) if positions is None else positions:
            payload, at = bytes(self.data[self.ends[n - 1] if n else 0 : self.ends[n]]), self.times[n]
            yield Message(self.topic, payload, None if math.isnan(at) else at, bool(self.retained[n]))

    def cut(self, count: int) -> None:
        """Keeps the first messages, and takes no more: a gap would pass for a silence."""
        self.closed = True
        if count < len(self):
            self.data, self.retained = (
                self.data[: self.ends[count - 1] if count else 0],
                self.retained[:count],
            )
            self.ends, self.times = self.ends[:count], self.times[:count]


class Capture:
    """Give it every message with `add`."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.logs: dict[str, TopicLog] = {}
        self.count = 0
        self._most, self._size = most_bytes, 0
        self._first, self._last = math.inf, -math.inf
        self._alike: Counter[str] = Counter()
        self._roots: Counter[str] = Counter()
        self._unheard = self._oversized = 0

    def add(self, message: Message) -> None:
        self.count += 1
        payload, at = message.payload, message.at
        if at is not None:
            self._first, self._last = min(self._first, at), max(self._last, at)
        if not payload:
            return
        if len(payload) > LARGEST_PAYLOAD or len(message.topic) > LONGEST_TOPIC:
            self._oversized += 1
            return
        if (log := self.logs.get(message.topic)) is None and (log := self._admit(message.topic)) is None:
            self._unheard += 1
        elif not log.closed:
            log.data += payload
            log.ends.append(len(log.data))
            log.times.append(math.nan if at is None else at)
            log.retained.append(message.retain)
            self._size += len(payload) + _OVERHEAD
            if self._size > self._most:
                self._make_room()

    def describe(self) -> str:
        span = f" over {format_duration(self._last - self._first)}" if self._last > self._first else ""
        return f"{self.count:,} message{'s' * (self.count != 1)}{span}"

    def limits(self) -> Iterator[str]:
        """A line for each limit that was reached."""
        if self._unheard:
            yield (
                f"{self._unheard:,} messages on topics past the limit of {MOST_TOPICS:,}, or of "
                f"{MOST_ALIKE:,} that are alike; choose some with --topic"
            )
        if self._oversized:
            yield (
                f"{self._oversized:,} messages with a payload over {LARGEST_PAYLOAD >> 10} KiB "
                f"or a topic over {LONGEST_TOPIC} characters"
            )
        if closed := sum(log.closed for log in self.logs.values()):
            yield f"the later messages of {closed:,} topics, since at most {self._most >> 20} MiB are kept"

    def _admit(self, topic: str) -> TopicLog | None:
        if len(self.logs) >= MOST_TOPICS:
            return None
        shape = _NUMBERED.sub("+", topic)
        root = shape.partition("/")[0]
        if self._alike[shape] >= MOST_ALIKE or self._roots[root] >= MOST_TOPICS // 2:
            return None
        self._alike[shape] += 1
        self._roots[root] += 1
        log = self.logs[topic] = TopicLog(topic, self._alike[shape])
        return log

    def _make_room(self) -> None:
        """Halves the bulkiest kind of topic until a quarter is free: first in devices, then in span."""
        kinds: dict[str, list[TopicLog]] = defaultdict(list)
        for log in self.logs.values():
            kinds[_NUMBERED.sub("+", log.topic)].append(log)
        sizes = {shape: sum(log.size for log in logs) for shape, logs in kinds.items()}
        while self._size > 0.75 * self._most:
            largest = max(sizes.values())
            for shape in [shape for shape, size in sizes.items() if size > 0.7 * largest]:
                _halve(kinds[shape])
                self._size -= sizes[shape] - (size := sum(log.size for log in kinds[shape]))
                sizes[shape] = size


def _halve(logs: list[TopicLog]) -> None:
    if len(running := [log for log in logs if not log.closed]) > FEWEST_DEVICES:
        # The order is the same in every kind, so that a device keeps all its topics or none.
        running.sort(key=lambda log: zlib.crc32(repr(_NUMBERED.findall(log.topic)).encode()))
        for log in running[max(FEWEST_DEVICES, len(running) // 2) :]:
            log.cut(2)
        return
    largest = max(log.size for log in logs)
    for log in logs:
        if 2 * log.size > largest:
            log.cut(len(log) // 2)
