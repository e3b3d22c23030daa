"""Messages on their way to the broker. Each stays until the broker has it, or has refused it for good.

Invariants:
- The last message that the broker takes on a topic is the newest. If one overtook a message that must be
  sent again, it is sent again too, behind that.
- A retained message that is refused for good is replaced by an empty one, which clears its predecessor.
- Trouble with one topic holds up no other. If the broker refuses all, the outbox fills and keeps all.
"""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable

from tracker.service.mqtt import reasons
from tracker.service.mqtt.connection import PATIENCE, MqttConnection, Traffic, is_up
from tracker.service.mqtt.refusals import Bars, Hold, Holds, Numbered, size_of
from tracker.service.mqtt.refusals import Outgoing as Outgoing
from tracker.service.notices import Notices

HIGH_WATER = 4000
ANSWER_SECONDS = 15.0
"""MQTT 3.1.1 cannot refuse, so RabbitMQ and AWS IoT Core may leave a message unanswered instead."""
STRIKES_TO_BAR = 2
_HEADER_BYTES = 16
_HANGS_UP = (
    "it hangs up on this message, which must be too large for it or on a topic that it forbids; "
    "its own log says which"
)


class Outbox:
    """Fill `waiting`, and call `send`. `on_progress` is called when the broker has made room.

    Without `notices` the messages are someone else's: trouble is only logged, and no topic is cleared.
    """

    def __init__(
        self, traffic: Traffic, on_progress: Callable[[], None] = lambda: None, notices: Notices | None = None
    ) -> None:
        self.waiting: deque[Outgoing] = deque()
        self.connections = 0
        """How many it has been attached to."""
        self._traffic, self._on_progress = traffic, on_progress
        self._own, self._notices = notices is not None, notices or Notices()
        self._link: MqttConnection | None = None
        self._sent = 0
        self._in_flight: OrderedDict[int, Numbered] = OrderedDict()
        self._again: deque[Numbered] = deque()
        """These go before `waiting`."""
        self._overtook: dict[str, Numbered] = {}
        """Each topic's last message that was accepted while an earlier one, of any topic, was unanswered."""
        self._holds, self._bars = Holds(), Bars(HIGH_WATER)
        self._behind: set[int] = set()
        """The numbers of unsettled messages that have left the usual order. The next two are among them."""
        self._suspects: set[int] = set()
        """Each of these travels alone, to see whether the broker hangs up on it."""
        self._clearings: set[int] = set()
        self._suspected_at = 0.0
        self._excused = False
        """The last answer was a refusal, after which Mosquitto 2.0.11 may hang up on the next message."""
        self._progress = asyncio.Event()
        self._sending_soon = False

    def __len__(self) -> int:
        return len(self.waiting) + len(self._again) + len(self._in_flight) + self._holds.waiting

    @property
    def problem(self) -> str | None:
        return None if is_up(self._link) else "not connected to the broker"

    @property
    def full(self) -> bool:
        """Whoever fills the outbox should wait."""
        return len(self.waiting) + len(self._again) + self._holds.waiting - self._holds.stuck >= HIGH_WATER

    @property
    def added(self) -> int:
        """How many messages have ever been put in."""
        return self._sent + len(self.waiting)

    @property
    def settled(self) -> int:
        """This many of the first messages put in need never be sent again."""
        first = next(iter(self._in_flight.values()))[0] if self._in_flight else self._sent
        return min(first, min(self._behind, default=first))

    def unsettled(self) -> list[Outgoing]:
        held = [entry for hold in self._holds.topics.values() for entry in hold.messages]
        return [*(message for _, message in self._in_order([*self._unanswered(), *held])), *self.waiting]

    def attach(self, link: MqttConnection) -> None:
        """Moves to a new connection, on which whatever was in flight is sent again."""
        self._again = deque(self._in_order(self._unanswered()))
        self._behind.update(number for number, _ in self._again)
        self._in_flight.clear()
        self._overtook.clear()
        self._link, self._excused = link, False
        self.connections += 1
        link.lost.add_done_callback(lambda _: self._on_lost(link))
        self._watch(link, set())
        # These do not go first, so that the others show whether the broker is well.
        for hold in self._holds.topics.values():
            asyncio.get_running_loop().call_later(hold.wait, self._retry, hold)
        self._resume()
        self._notices.report_limits(link.limits.lost_in_publishing())

    def send(self) -> None:
        """Sends as many waiting messages as the broker's window allows."""
        link, waiting, again, in_flight = self._link, self.waiting, self._again, self._in_flight
        if not is_up(link):
            return
        held, barred, largest = (
            self._holds.topics,
            self._bars.topics,
            link.limits.largest_packet - _HEADER_BYTES,
        )
        while (again or waiting) and len(in_flight) < link.limits.send_window:
            if self._suspects and in_flight and self._must_wait():
                break
            if again:
                entry = again.popleft()
            else:
                entry = self._sent, waiting.popleft()
                self._sent += 1
            number, message = entry
            if held and message[0] in held and held[message[0]].trying != number:
                self._hold(entry)
            elif size_of(message) > largest:
                self._drop(entry, reasons.explain("publish", reasons.TOO_LARGE), sent=False)
            elif barred and self._bars.forbid(message):
                self._drop(entry, _HANGS_UP, sent=False)
            elif barred and number not in self._suspects and self._bars.suspect(message):
                self._suspects.add(number)
                self._put_first([entry])
            else:
                in_flight[link.publish(*message)] = entry
                if self._suspects:
                    self._suspected_at = time.monotonic()
        link.flush()

    def on_published(self, packet_id: int, code: int) -> None:
        """Takes the broker's answer, with its reason code."""
        in_flight = self._in_flight
        if packet_id not in in_flight:
            return
        in_turn = packet_id == next(iter(in_flight))
        entry, self._excused = in_flight.pop(packet_id), code in reasons.ABOUT_THE_MESSAGE
        if code < reasons.FAILURE:
            self._accept(entry, in_turn)
        elif code in reasons.ABOUT_THE_MESSAGE:
            if code == reasons.TOO_LARGE:
                self._bars.add(entry[1])
            self._drop(entry, reasons.explain("publish", code))
        else:
            self._suspects.discard(entry[0])
            self._retry_later(entry, reasons.explain("publish", code))
        if self._overtook and not in_flight:
            self._overtook.clear()
        if not self._sending_soon:
            self._sending_soon = True
            asyncio.get_running_loop().call_soon(self._resume)

    async def drain(self, down_to: int = 0) -> None:
        """It does not wait for a topic that the broker keeps refusing while it takes others."""
        self.send()
        while len(self) - self._holds.stuck * self._own > down_to:
            self._progress.clear()
            await self._progress.wait()

    def _resume(self) -> None:
        self._sending_soon = False
        self.send()
        self._progress.set()
        self._on_progress()

    def _accept(self, entry: Numbered, in_turn: bool) -> None:
        number, message = entry
        self._traffic.events_published += 1
        if len(message[1]) + 4 * len(message[0]) > self._bars.largest_accepted:
            self._bars.largest_accepted = max(self._bars.largest_accepted, size_of(message))
        if self._bars.topics:
            self._bars.note_accepted(message)
        if not in_turn:
            self._overtook[message[0]] = entry
        if self._behind:
            hold = self._holds.topics.get(message[0])
            if hold and hold.oldest < number:
                self._hold(entry)
            else:
                self._settle(entry)

    def _settle(self, entry: Numbered) -> None:
        number, (topic, *_) = entry
        for numbers in (self._behind, self._suspects, self._clearings):
            numbers.discard(number)
        if (hold := self._holds.topics.get(topic)) and hold.trying == number:
            self._put_first(self._holds.release(topic))

    def _put_first(self, entries: list[Numbered]) -> None:
        self._behind.update(number for number, _ in entries)
        self._again.extendleft(reversed(entries))

    def _hold(self, entry: Numbered) -> Hold:
        """Keeps it, and whatever overtook it, until the earlier messages of its topic have gone."""
        holds, topic = self._holds, entry[1][0]
        later = self._overtook.pop(topic, entry)
        for each in (entry, later) if later[0] > entry[0] else (entry,):
            self._behind.add(each[0])
            hold = holds.add(each)
        while self._own and hold.stuck and holds.stuck > HIGH_WATER and len(hold.messages) > 1:
            self._settle(oldest := holds.take_oldest(hold))
            self._report_dropped(oldest[1], "it has long refused this topic, and too many events wait for it")
        return hold

    def _retry_later(self, entry: Numbered, reason: str) -> Hold:
        before = self._holds.topics.get(topic := entry[1][0])
        leads, hold = before is None or before.trying == entry[0], self._hold(entry)
        if leads:
            self._holds.note_failure(hold, self._traffic.events_published)
            asyncio.get_running_loop().call_later(hold.wait, self._retry, hold)
            # Where nothing else is published, the notice itself shows whether the broker takes other topics.
            if not hold.stuck:
                message = f"the broker did not take the message for {topic!r}, so it is tried again: {reason}"
                self._notices.report("event_delayed", message, level=logging.WARNING, topic=topic)
        return hold

    def _retry(self, hold: Hold) -> None:
        if is_up(self._link) and hold.messages and hold.trying is None:
            entry = self._holds.take_oldest(hold)
            hold.trying = entry[0]
            self._put_first([entry])
            self._resume()

    def _drop(self, entry: Numbered, reason: str, *, sent: bool = True) -> None:
        number, message = entry
        topic, payload, retain, _ = message
        news = number not in self._clearings
        if self._own and retain and payload:
            self._clearings.add(number)
            clearing: Numbered = number, (topic, b"", True, None)
            before = self._holds.topics.get(topic)
            if not sent or (before and before.trying == number):
                self._put_first([clearing])
            elif (hold := self._hold(clearing)) is not before:
                asyncio.get_running_loop().call_soon(self._retry, hold)
        else:
            self._settle(entry)
        if news:
            self._report_dropped(message, reason)

    def _report_dropped(self, message: Outgoing, reason: str) -> None:
        self._traffic.events_refused += 1
        text = f"the broker does not take the message for {message[0]!r}, so it is dropped: {reason}"
        self._notices.report("event_dropped", text, topic=message[0], bytes=len(message[1]))

    def _must_wait(self) -> bool:
        first = next(iter(self._in_flight.values()))[0]
        return first in self._suspects or (bool(self._again) and self._again[0][0] in self._suspects)

    def _on_lost(self, link: MqttConnection) -> None:
        """Finds the message that a broker hangs up on. The first loss of a connection is taken for chance."""
        code, numbers = link.hang_up_code, [number for number, _ in self._in_flight.values()]
        if link is not self._link or self._excused or not numbers:
            return
        if code is None or code in reasons.ABOUT_THE_CONNECTION:
            return
        named = code in reasons.ABOUT_THE_MESSAGE
        if numbers[0] not in self._suspects:
            if named or not self._behind.isdisjoint(numbers):
                self._suspects.update(numbers)
                self._behind.update(numbers)
        elif time.monotonic() - self._suspected_at < PATIENCE:
            _, entry = self._in_flight.popitem()
            hold = self._holds.topics.get(entry[1][0])
            seen = hold and hold.last_seen
            others_go = not self._own or bool(seen and self._traffic.events_published > seen[0])
            hang_ups = hold.hang_ups + others_go if hold else 0
            if named or hang_ups >= STRIKES_TO_BAR or self._bars.suspect(entry[1]):
                self._bars.add(entry[1])
                self._drop(entry, reasons.explain("publish", code) if named else _HANGS_UP, sent=False)
            else:
                self._retry_later(entry, "it hung up").hang_ups = hang_ups
            self._resume()

    def _watch(self, link: MqttConnection, before: set[tuple[int, int]]) -> None:
        """A message may be sent again only on a new connection, so silence ends this one."""
        if link is not self._link or not is_up(link):
            return
        now = {(packet_id, entry[0]) for packet_id, entry in self._in_flight.items()}
        if unanswered := now & before:
            link.close()
            for packet_id, _ in sorted(unanswered, key=lambda each: each[1]):
                self._retry_later(self._in_flight.pop(packet_id), "it gave no answer")
        else:
            asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._watch, link, now)

    def _unanswered(self) -> list[Numbered]:
        first = {entry[1][0]: entry[0] for entry in reversed(self._in_flight.values())}
        later = [entry for topic, entry in self._overtook.items() if entry[0] > first.get(topic, entry[0])]
        return [*self._in_flight.values(), *later, *self._again]

    @staticmethod
    def _in_order(entries: list[Numbered]) -> list[Numbered]:
        return sorted(entries, key=lambda entry: entry[0])
