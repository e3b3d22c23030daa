"""Timers on arrival time."""

import math
from collections.abc import Callable
from heapq import heappop, heappush

AddTimer = Callable[[str, float], None]
"""Takes an entity's id, or "" for the model itself, and the arrival time at which to wake it."""


class Timers:
    """An index over the entities' own due times, so it is rebuilt rather than stored.

    A message nearly always puts its entity's due time off. The old entry then stays, and is renewed when
    it comes up, so that a busy entity costs no heap operation.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, str]] = []
        self.next = math.inf
        """Nothing is due before this."""

    def add(self, model: str, name: str, due: float) -> None:
        heappush(self._heap, (due, model, name))
        self.next = self._heap[0][0]

    def sweep(self, model: str, is_live: Callable[[str, float], bool]) -> None:
        """Drops those of a model's entries that no entity waits for any more."""
        self._heap = sorted({it for it in self._heap if it[1] != model or is_live(it[2], it[0])})
        self.next = self._heap[0][0] if self._heap else math.inf

    def pop(self) -> tuple[float, str, str]:
        entry = heappop(self._heap)
        self.next = self._heap[0][0] if self._heap else math.inf
        return entry
