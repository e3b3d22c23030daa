"""What goes into the engine, what comes out, and where that waits until its step ends."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from tracker.engine.state.timers import Timers

Cause = Literal[
    "not_json",
    "bad_shape",
    "bad_value",
    "bad_time",
    "too_late",
    "future",
    "limit",
    "bad_command",
    "unbound",
    "internal",
    "set_aside",
]

encode_json = msgspec.json.Encoder(enc_hook=lambda value: value.tolist()).encode
"""Strict JSON. NumPy's numbers and arrays are taken as plain ones."""


class Message(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An MQTT message as it arrived."""

    topic: str
    payload: bytes
    at: float | None = None
    """Arrival time in epoch seconds. Without it, readings arrive at their own `ts` and no timer fires."""
    retain: bool = False
    """The broker kept this message from before the subscription, so it is no news."""
    response_topic: str | None = None
    correlation: bytes | None = None
    """MQTT 5's properties for a request."""
    waited: bool = False
    """It is of an outage's backlog. Its arrival fires no timer, since what is behind it may refute one."""


class UntimedMessage(Message, frozen=True):
    """One from a log that kept no arrival times. Only its payload can say how much time has passed."""


class Event(msgspec.Struct, frozen=True, gc=False):
    """An MQTT message to publish."""

    topic: str
    payload: Any
    """Plain JSON data. None clears a retained topic."""
    retain: bool = False
    correlation: bytes | None = None
    """The request's correlation data, for a reply."""

    def encode(self) -> bytes:
        """The payload as it is published."""
        return b"" if self.payload is None else encode_json(self.payload)


class Rejected(Exception):
    """A message, or one reading in it, is refused. `cause` is one of few words, fit for a metric's label."""

    def __init__(self, cause: Cause, reason: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.cause = cause
        self.inputs = tuple(inputs)
        """Those whose values it costs, where that is known."""
        self.subject: tuple[str, str] = "", ""
        """The model that it was for, and the kind of message, such as "labels", once they are known."""


def about(model: str, kind: str, rejections: list[Rejected]) -> list[Rejected]:
    """Gives a subject to those that have none."""
    for rejection in rejections:
        if not rejection.subject[0]:
            rejection.subject = model, kind
    return rejections


Task = tuple[str, str]
"""One part of handling a message: "timer" and its MODEL/ENTITY, or "message" or "forward N" and its topic."""


class Lane:
    """What a group of models shares. Nothing passes between lanes, so each may be worked at its own pace."""

    def __init__(self, models: tuple[str, ...]) -> None:
        self.models = models
        self.timers = Timers()
        self.events: list[Event] = []
        """Those of the message or timer that is being handled, in order."""
        self.task: Task = "", ""
        self.watch: Callable[[Task], None] | None = None
        self.set_aside: Mapping[Task, str] = {}
        """The parts of the present message that would bring the process down, and how."""
        self.waited = self.untimed = False
        """As for that message."""

    def begin(self, task: Task) -> str | None:
        """Notes what is about to be done. If that has been set aside, returns why."""
        self.task = task
        if self.watch:
            self.watch(task)
        return self.set_aside.get(task)

    def take(self) -> list[Event]:
        events, self.waited, self.untimed = self.events[:], False, False
        self.events.clear()
        return events
