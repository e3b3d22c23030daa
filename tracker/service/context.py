"""What the runners of one process share."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tracker.engine import Config, Event
from tracker.engine.observers import Observers
from tracker.service.configs import BundleStore, Configs
from tracker.service.metrics import Timings
from tracker.service.mqtt.outbox import Outgoing
from tracker.service.notices import Notices
from tracker.service.threads import Job
from tracker.service.token_bucket import TokenBucket

log = logging.getLogger(__name__)


class RunnerContext:
    """`config` is the latest, which a runner has only once its log says so.

    `listener` sees each event, on any thread.
    """

    def __init__(
        self,
        config: Config,
        observers: Observers,
        *,
        notices: Notices | None = None,
        bundles: BundleStore | None = None,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self.config, self.observers, self.notices = config, observers, notices or Notices()
        self.configs = Configs(bundles)
        self.configs.remember(config)
        self.note_engines: Callable[[], None] = lambda: None
        """Call this before and after an engine is given up."""
        self._listener = listener
        self.timings = Timings()
        self.turn = asyncio.Lock()
        """Runners take turns, so that a pass of the event loop holds one slice of work, and heartbeats go."""
        self.queries = defaultdict[str, set[Job[Any]]](set)
        """Each model's that are being worked out."""
        self.pause: Callable[[], float] = float
        """The seconds for which runners should leave the processor to a burst that is being taken in."""
        self.rejected_topics = {config.topics.rejected}
        """Of every config that an engine has had."""
        self._rejection_events = TokenBucket(per_second=10, burst=100)
        self._rejection_logs = TokenBucket(per_second=0.2, burst=10)

    def encode(self, events: list[Event], outgoing: list[Outgoing]) -> None:
        """Appends events as they are to be published."""
        for event in events:
            if event.topic not in self.rejected_topics or self._admit(event):
                outgoing.append((event.topic, event.encode(), event.retain, event.correlation))
                if self._listener:
                    self._listener(event)

    def report_misses(self) -> None:
        """Tells of the routes' paths that have been found to match nothing. Call it on the event loop."""
        while self.observers.misses and self.observers.misses.news:
            key, message = self.observers.misses.news.popleft()
            self.notices.report("path_unmatched", message, level=logging.WARNING, key=key)

    def _admit(self, rejection: Event) -> bool:
        """Keeps a flood of bad messages from becoming a flood of events and log lines."""
        payload = rejection.payload
        if self._rejection_logs.allows():
            more = self._rejection_logs.take_held_back()
            suffix = f" ({more:,} more since the last such line)" if more else ""
            log.warning("rejected %r: %r%s", payload["topic"], payload["reason"], suffix)
        if not self._rejection_events.allows():
            return False
        payload["suppressed"] = self._rejection_events.take_held_back()
        return True
