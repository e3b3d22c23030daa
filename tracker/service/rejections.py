"""Keeps a flood of bad messages from becoming a flood of events and log lines."""

import logging

from tracker.engine import Event
from tracker.service.token_bucket import TokenBucket

log = logging.getLogger(__name__)


class Rejections:
    def __init__(self) -> None:
        self._events = TokenBucket(per_second=10, burst=100)
        self._logs = TokenBucket(per_second=0.2, burst=10)

    def admit(self, event: Event) -> bool:
        """Whether to publish a rejection. If so, it is told how many were held back before it."""
        if self._logs.allows():
            more = self._logs.take_held_back()
            suffix = f" ({more:,} more since the last such line)" if more else ""
            log.warning("rejected %r: %r%s", event.payload["topic"], event.payload["reason"], suffix)
        if not self._events.allows():
            return False
        event.payload["suppressed"] = self._events.take_held_back()
        return True
