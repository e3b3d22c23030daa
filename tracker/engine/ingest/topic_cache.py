"""Remembers what each topic means, in bounded memory however long the topics are."""

from collections.abc import Callable
from typing import TypeVar

Meaning = TypeVar("Meaning")

MOST_BYTES = 80 * 2**20
"""About 180,000 ordinary topics."""
_ENTRY_BYTES = 300


class TopicCache(dict[str, Meaning]):
    """Look a topic up with `[]`. Once it is full, it starts afresh."""

    def __init__(self, find: Callable[[str], Meaning]) -> None:
        self._find, self._bytes = find, 0

    def __missing__(self, topic: str) -> Meaning:
        # A meaning holds parts of its topic too.
        size = _ENTRY_BYTES + 2 * topic.__sizeof__()
        self._bytes += size
        if self._bytes > MOST_BYTES:
            self.clear()
            self._bytes = size
        meaning = self[topic] = self._find(topic)
        return meaning
