"""What a single service and a cluster's node have in common, and all that HTTP asks of either."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from tracker.engine import Config, Engine
from tracker.service.context import RunnerContext
from tracker.service.metrics import EngineCollector, PosteriorCollector
from tracker.service.metrics.transport import traffic_metrics
from tracker.service.mqtt.connection import Traffic
from tracker.service.mqtt.ingest import Subscriber
from tracker.service.runner import Runner
from tracker.service.threads import unlocked

log = logging.getLogger(__name__)


class Process(Collector):
    """Subscribers feed logs, and runners work through them.

    The options are those of `RunnerContext`. Read the engines only under `threads.locked`.
    """

    def __init__(self, config: Config, **options: Any) -> None:
        posteriors = PosteriorCollector(config, lambda: self.engines)
        self.context = RunnerContext(config, replace(posteriors.observers, heavy_work=unlocked), **options)
        self.traffic = Traffic()
        self.metrics_name_entities = bool(config.metrics.entities)
        self._engine_metrics = EngineCollector(lambda: self.engines, unrouted=lambda: self.unrouted)
        self.registry = CollectorRegistry()
        for collector in (self, ProcessCollector(registry=None), self._engine_metrics, posteriors):
            self.registry.register(collector)

    @property
    @abstractmethod
    def subscribers(self) -> list[Subscriber]: ...

    @property
    @abstractmethod
    def runners(self) -> list[Runner]: ...

    @property
    @abstractmethod
    def problem(self) -> str | None:
        """Why it is not ready, if it is not."""

    @property
    def scope(self) -> str | None:
        """Where it holds only some entities: which."""
        return None

    @property
    def unrouted(self) -> int:
        """Messages on topics that no model reads, which were given to no engine."""
        return 0

    @property
    def engines(self) -> list[Engine]:
        """Those that may be read."""
        return [runner.engine for runner in self.runners if runner.recovered]

    @abstractmethod
    async def run(self, stop: asyncio.Event) -> None:
        """Works until `stop`, and then stops cleanly."""

    def collect(self) -> Iterator[Metric]:
        waiting = sum(each.intake.waiting for each in self.subscribers)
        waiting += sum(each.lanes.behind for each in self.runners)
        queues = waiting, sum(len(each.outbox) for each in self.runners)
        yield from traffic_metrics(
            queues, ready=self.problem is None, **asdict(self.traffic), **self._levels()
        )
        yield from self.context.timings.collect()
        yield from self._own_metrics()

    @abstractmethod
    def _levels(self) -> dict[str, int]:
        """Further values for `traffic_metrics`."""

    def _own_metrics(self) -> Iterable[Metric]:
        return ()

    async def _warm_up(self) -> None:
        log.info("compiling the models; only the first start after installing is slow")
        await asyncio.to_thread(Engine(self.context.config).warm_up)
