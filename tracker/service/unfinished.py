"""The part of a checkpoint that holds work: what has left the log, but is not yet in the stored state."""

import msgspec

from tracker.base.packing import unpacker
from tracker.engine import Message
from tracker.engine.handlers.queries import Question
from tracker.engine.messages import Task

Item = Message | float
"""A message, or a time up to which timers fire."""


class StoredLane(msgspec.Struct, array_like=True):
    """What these models have been given since they were stored."""

    models: tuple[str, ...]
    items: list[Item]
    published: int
    """The events of so many items need not be published again."""
    verdicts: list[tuple[int, Task, str]] = []
    """What is set aside: an item's index, the part of it, and what that does to a process."""


class Unfinished(msgspec.Struct, array_like=True):
    """Of one runner."""

    lanes: list[StoredLane] = []
    questions: list[Question] = []
    deaths: int = 0
    """How many processes have died with this work or the log's, if the one that wrote this has."""
    set_aside: list[Message] = []

    @staticmethod
    def unpack(packed: bytes) -> "Unfinished":
        """A checkpoint that holds none has no bytes for it."""
        unfinished: Unfinished = _unpack(packed) if packed else Unfinished()
        return unfinished


_unpack = unpacker(Unfinished).decode
