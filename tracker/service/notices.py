"""Tells users of trouble with the service itself: in the log, in a metric and in an event."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from tracker.schemas.notices import NOTICES
from tracker.service.token_bucket import TokenBucket

log = logging.getLogger(__name__)


class Notices(Collector):
    """`publish` is given each event's payload. Report only on the event loop."""

    def __init__(self, publish: Callable[[dict[str, Any]], None] = lambda payload: None) -> None:
        self._publish = publish
        self.counts: Counter[str] = Counter()
        self._limits: set[str] = set()
        self._allowances = defaultdict[str, TokenBucket](lambda: TokenBucket(per_second=0.2, burst=20))

    def report(self, kind: str, message: str, *, level: int = logging.ERROR, **fields: Any) -> None:
        """`kind` and `fields` are as in `NOTICES`. Of a flood of one kind, most are only counted."""
        self.counts[kind] += 1
        if (allowance := self._allowances[kind]).allows():
            log.log(level, "%s", message)
            suppressed = allowance.take_held_back()
            self._publish(
                {"kind": kind, "ts": time.time(), "message": message, **fields, "suppressed": suppressed}
            )

    def report_limits(self, losses: dict[str, str]) -> None:
        """Says once what each of the broker's limits costs."""
        for limit, message in losses.items():
            if limit not in self._limits:
                self._limits.add(limit)
                self.report("broker_limit", message, level=logging.WARNING, limit=limit)

    def collect(self) -> Iterator[Metric]:
        meaning = "Notices about the service itself, by their kind on the notices topic."
        family = CounterMetricFamily("tracker_notices", meaning, labels=["kind"])
        for kind in NOTICES:
            family.add_metric([kind], self.counts[kind])
        yield family
