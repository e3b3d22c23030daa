"""Finds the entities whose silence calls for a refresh, a stale notice or eviction."""

import math
from heapq import heappop, heappush

from tracker.engine.state.entity import Entity
from tracker.estimators.protocol import Beliefs

PROBABILITY_STEP = 1e-3
SPREAD_STEP = 0.02


class Timers:
    """An index over the entities' own due times, so it is rebuilt rather than stored.

    A message nearly always puts its entity's due time off. The old entry then stays, and is renewed when
    it comes up, so that a busy entity costs no heap operation.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, str]] = []
        self.next = math.inf
        """Nothing is due before this."""

    def schedule(self, model: str, name: str, entity: Entity, due: float) -> None:
        if due < entity.scheduled:
            entity.scheduled = due
            self.add(model, name, due)

    def add(self, model: str, name: str, due: float) -> None:
        """An empty `name` stands for the model itself."""
        heappush(self._heap, (due, model, name))
        self.next = self._heap[0][0]

    def pop(self) -> tuple[float, str, str]:
        entry = heappop(self._heap)
        self.next = self._heap[0][0] if self._heap else math.inf
        return entry


def differ_noticeably(old: Beliefs, new: Beliefs) -> bool:
    """Whether a probability moved by 0.001, or a mean or spread by 2% of the spread."""
    for name, belief in new.items():
        before = old[name]
        if "probs" in belief:
            if any(
                abs(p - before["probs"][state]) > PROBABILITY_STEP for state, p in belief["probs"].items()
            ):
                return True
        elif any(abs(belief[key] - before[key]) > SPREAD_STEP * before["sd"] for key in ("mean", "sd")):
            return True
    return False
