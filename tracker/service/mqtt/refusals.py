"""What an outbox remembers of the messages that its broker did not take.

A refusal, or a connection that ends, may be about one message or about the broker's own state. It is held
against the message only if the broker has taken others since the last attempt, and turned no new one away.
"""

import math
import time
from bisect import insort
from dataclasses import dataclass, field
from operator import itemgetter

Outgoing = tuple[str, bytes, bool, bytes | None]
"""Topic, payload, whether it is retained, and the correlation data of a reply."""
Numbered = tuple[int, Outgoing]
"""With its place among all the messages of an outbox."""

FIRST_WAIT, LONGEST_WAIT = 0.1, 5.0
STRIKES_TO_STICK = 4
BAR_SECONDS = 60.0


@dataclass
class Hold:
    """A topic whose oldest message is being retried. The rest wait behind that, in order."""

    messages: list[Numbered] = field(default_factory=list)
    trying: int | None = None
    """The number of the one that has been taken out for an attempt."""
    wait: float = FIRST_WAIT / 2
    strikes: int = 0
    """Failed attempts that are held against it."""
    hang_ups: int = 0
    """Those of its attempts that ended the connection, although others had been taken since the last."""
    last_seen: tuple[int, int] | None = None
    """At the last failure: how many messages had been accepted, and how many topics had begun to fail."""

    @property
    def oldest(self) -> int:
        """The number of its first message."""
        return self.messages[0][0] if self.trying is None else self.trying

    @property
    def stuck(self) -> bool:
        """The broker refuses this topic in particular, so waiting for it would only hold up the others."""
        return self.strikes >= STRIKES_TO_STICK


class Holds:
    """The topics that are being retried."""

    def __init__(self) -> None:
        self.topics: dict[str, Hold] = {}
        self.waiting = self.stuck = 0
        """The messages in all holds, and in those that are stuck."""
        self._begun = 0

    def add(self, entry: Numbered) -> Hold:
        """Puts a message in its place in its topic's hold, which this may begin."""
        if (hold := self.topics.get(topic := entry[1][0])) is None:
            hold = self.topics[topic] = Hold()
        if hold.trying == entry[0]:
            hold.trying = None
        insort(hold.messages, entry, key=itemgetter(0))
        self._count(hold, 1)
        return hold

    def take_oldest(self, hold: Hold) -> Numbered:
        self._count(hold, -1)
        return hold.messages.pop(0)

    def release(self, topic: str) -> list[Numbered]:
        """Ends a hold, and returns what waited in it."""
        hold = self.topics.pop(topic)
        self._count(hold, -len(hold.messages))
        return hold.messages

    def note_failure(self, hold: Hold, accepted: int) -> None:
        """`accepted` counts what the broker has ever taken."""
        self._begun += hold.last_seen is None
        if hold.last_seen and accepted > hold.last_seen[0] and self._begun == hold.last_seen[1]:
            self._count(hold, -len(hold.messages))
            hold.strikes += 1
            self._count(hold, len(hold.messages))
        hold.last_seen, hold.wait = (accepted, self._begun), min(2 * hold.wait, LONGEST_WAIT)

    def _count(self, hold: Hold, change: int) -> None:
        self.waiting += change
        self.stuck += change * hold.stuck


class Bars:
    """The messages that a broker hangs up on, as far as they are known.

    It does not say whether their size or their topic is the cause. So a bar covers a topic from some size
    up, and spreads to all topics once a smaller message has shown that the topic itself is allowed.
    """

    def __init__(self, most: int) -> None:
        self.topics: dict[str | None, tuple[int, float]] = {}
        """The least size that is barred, and until when. None stands for every topic."""
        self.largest_accepted = 0
        self._most = most

    def add(self, message: Outgoing) -> None:
        self._bar(message[0], size_of(message))
        if size_of(message) >= self.topics.get(None, (math.inf,))[0]:
            self._bar(None, self.topics[None][0])

    def forbid(self, message: Outgoing) -> bool:
        """Whether it is not to be tried at present."""
        bars = filter(None, (self.topics.get(message[0]), self.topics.get(None)))
        return any(size_of(message) >= size and time.monotonic() < until for size, until in bars)

    def suspect(self, message: Outgoing) -> bool:
        """Whether it is like one that has been barred, so that one more hang-up settles it."""
        return message[0] in self.topics or size_of(message) >= self.topics.get(None, (math.inf,))[0]

    def note_accepted(self, message: Outgoing) -> None:
        if size_of(message) >= self.topics.get(None, (math.inf,))[0]:
            del self.topics[None]
        if (bar := self.topics.pop(message[0], None)) and bar[0] > self.largest_accepted:
            self._bar(None, min(bar[0], self.topics.get(None, bar)[0]))

    def _bar(self, topic: str | None, size: int) -> None:
        self.topics.pop(topic, None)
        self.topics[topic] = size, time.monotonic() + BAR_SECONDS
        if len(self.topics) > self._most:
            del self.topics[next(iter(self.topics))]


def size_of(message: Outgoing) -> int:
    """The bytes of its packet, but for a few of the header."""
    topic, payload, _, correlation = message
    return len(topic.encode()) + len(payload) + len(correlation or b"")
