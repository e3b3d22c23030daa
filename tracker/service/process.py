"""What a single service and a cluster's node have in common, and all that HTTP asks of either."""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from tracker.base.times import format_duration
from tracker.config.limits import Metrics
from tracker.engine import Config, Engine, Message
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.messages import encode_json
from tracker.service.configs import warmed_up
from tracker.service.context import RunnerContext
from tracker.service.metrics import EngineCollector, PosteriorCollector
from tracker.service.metrics.transport import queue_depths, transport_metrics
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import Traffic
from tracker.service.mqtt.ingest import Subscriber
from tracker.service.mqtt.outbox import Outbox
from tracker.service.notices import Notices
from tracker.service.presence import Presence
from tracker.service.reload import Reloader
from tracker.service.retained import Reconciler
from tracker.service.runner import Runner
from tracker.service.status import Status
from tracker.service.tasks import together
from tracker.service.threads import unlocked

log = logging.getLogger(__name__)

BEHIND = 60.0
"""Seconds that a message may wait for the engine before the posteriors no longer pass for current."""


class Process(Collector):
    """Subscribers feed logs, and runners work through them.

    `unrouted` is as for `EngineCollector`, and the options are those of `RunnerContext`.
    Read the engines only under `threads.locked`.
    """

    playback = None
    """The page shows live traffic, and not a file."""

    def __init__(self, config: Config, unrouted: Callable[[], int] = int, **options: Any) -> None:
        self._posteriors = posteriors = PosteriorCollector(config, self._all_engines)
        self.notices = Notices(self._publish_notice)
        observers = replace(posteriors.observers, arithmetic=partial(unlocked, timed=True), misses=Misses())
        self.context = RunnerContext(config, observers, notices=self.notices, **options)
        self.context.pause = self._pause
        self.traffic = Traffic()
        self.status: Status | None = None
        """Set while this process speaks on the status topic."""
        self.presence = Presence(self.context, self._overhear)
        self.reconciler = Reconciler(lambda: self.runners, self.presence, self.notices)
        self._engine_metrics = EngineCollector(self._all_engines, unrouted)
        self.context.note_engines = self._engine_metrics.refresh
        self.reloader = Reloader(self)
        self._shown = config.metrics
        self.registry = CollectorRegistry()
        own = self, self.notices, self._engine_metrics, posteriors
        for collector in (ProcessCollector(registry=None), *own):
            self.registry.register(collector)

    @property
    @abstractmethod
    def subscribers(self) -> list[Subscriber]: ...

    @property
    @abstractmethod
    def runners(self) -> list[Runner]: ...

    @property
    @abstractmethod
    def outbox(self) -> Outbox:
        """For what the process says of itself."""

    @property
    def problem(self) -> str | None:
        """Why it is not ready, if it is not. These reasons lie with the broker, or with a backlog."""
        clients: list[Subscriber | Outbox] = [*self.subscribers, *(runner.outbox for runner in self.runners)]
        if problem := next((each.problem for each in clients if each.problem), None):
            return problem
        if (seconds := self.backlog_seconds) > BEHIND:
            return f"beliefs are {format_duration(round(seconds))} behind the messages that have arrived"
        return None

    @property
    def backlog_seconds(self) -> float:
        """How long the oldest message that is still to be worked has waited here."""
        now = time.time()
        return now - min([now, *filter(None, self._waiting_since())])

    @property
    def rivals(self) -> int:
        """How many other running trackers publish on the same topics."""
        return len(self.presence.rivals)

    @property
    def scope(self) -> str | None:
        """Where it holds only some entities: which."""
        return None

    @property
    def engines(self) -> list[Engine]:
        """Those that may be read together, since they have one config."""
        engines = self._all_engines()
        return [engine for engine in engines if engine.config.fingerprint == engines[0].config.fingerprint]

    @property
    def metrics_name_entities(self) -> bool:
        return self._posteriors.names_entities

    @property
    def set_aside(self) -> list[Message]:
        """The latest messages that would have brought the process down."""
        return [message for runner in self.runners for message in runner.lanes.poison.kept]

    @abstractmethod
    async def run(self, stop: asyncio.Event) -> None:
        """Works until `stop`, and then stops cleanly."""

    def collect(self) -> Iterator[Metric]:
        subscribers, outboxes = self.subscribers, [runner.outbox for runner in self.runners]
        connected = all(each.connected for each in subscribers) and not any(each.problem for each in outboxes)
        levels = {"ready": self.problem is None, "connected": connected, **self._levels()}
        yield from transport_metrics(
            **asdict(self.traffic), **levels, backlog_seconds=self.backlog_seconds, rivals=self.rivals
        )
        behind = sum(runner.lanes.behind for runner in self.runners)
        yield queue_depths(behind + sum(each.intake.waiting for each in subscribers), sum(map(len, outboxes)))
        yield from self.context.timings.collect()

    @abstractmethod
    def _levels(self) -> dict[str, int]:
        """Further values for `transport_metrics`."""

    @abstractmethod
    async def introduce(self, config: Config) -> None:
        """Makes a checked config the context's, and puts it in the logs."""

    def show(self, metrics: Metrics | None = None) -> None:
        """Fits the gauges of single entities to the context's config."""
        self._shown = metrics or self._shown
        self._posteriors.configure(self.context.config, self._shown)

    def _all_engines(self) -> list[Engine]:
        return [runner.engine for runner in self.runners if runner.recovered]

    def _pause(self) -> float:
        return (
            max((each.intake.watch.bursts.until for each in self.subscribers), default=0) - time.monotonic()
        )

    def _waiting_since(self) -> list[float | None]:
        return [runner.lanes.since for runner in self.runners]

    async def _tend_retained(self, broker: Broker, identity: str, *, cluster: bool = False) -> None:
        """Until cancelled, looks out for a second tracker, and keeps the retained messages true."""
        await together(self.presence.run(broker, identity, cluster=cluster), self.reconciler.run(broker))

    def _overhear(self, status: bytes) -> None:
        if self.status:
            self.status.overhear(status)

    def _publish_notice(self, payload: dict[str, Any]) -> None:
        self.outbox.waiting.append((self.context.config.topics.notices, encode_json(payload), False, None))
        self.outbox.send()

    async def _warm_up(self) -> None:
        log.info("compiling the models; only the first start after installing is slow")
        await warmed_up(self.context.config)
