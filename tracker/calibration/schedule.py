"""Decides when a model's scores are published, since a report costs as much as a hundred labels."""

import math
from collections.abc import Callable

FEW = 100
"""So many label messages each bring an event."""
MOST_UNPUBLISHED = 1000
LABEL_DELAY = 2.0


class ReportSchedule:
    """Depends only on the messages and their arrival times."""

    def __init__(self) -> None:
        self.schedule: Callable[[float], None] = lambda due: None
        """Sets a timer."""
        self.due = math.inf
        self._labels = self._unpublished = 0

    def labelled(self, at: float | None) -> bool:
        """Notes that labels changed the scores. True if they should be published now."""
        self._labels += 1
        return self._labels <= FEW or self.changed(at, LABEL_DELAY)

    def changed(self, at: float | None, delay: float) -> bool:
        """Notes a change that may wait for `delay` seconds. True if too many do."""
        self._unpublished += 1
        if at is not None and at + delay < self.due:
            self.due = at + delay
            self.schedule(self.due)
        return self._unpublished >= MOST_UNPUBLISHED

    def published(self) -> None:
        self._unpublished, self.due = 0, math.inf

    def dump(self) -> tuple[int, int, float]:
        return self._labels, self._unpublished, self.due

    def load(self, stored: tuple[int, int, float]) -> None:
        self._labels, self._unpublished, self.due = stored
        if self.due < math.inf:
            self.schedule(self.due)
