"""One process of a cluster: joins, holds its share of the partitions and slots, and hands them over."""

import asyncio
import gc
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import groupby
from socket import socket

from prometheus_client import CollectorRegistry

from tracker.engine import Config, Engine, Message
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.errors import TrackerError
from tracker.service.cluster.broker_probe import BrokerProbe, CutOff
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.ingest_shard import IngestShard
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.metrics import NodeCollector
from tracker.service.cluster.pacing import Progress
from tracker.service.cluster.roster import Lease, Membership, Replaced, Roster
from tracker.service.cluster.settings import Cluster, fingerprint
from tracker.service.cluster.status import stay_online
from tracker.service.cluster.worker import Worker
from tracker.service.lanes import with_threads
from tracker.service.metrics import EngineCollector, PosteriorCollector, Timings
from tracker.service.metrics.buckets import Buckets
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.traffic import play
from tracker.service.tasks import in_background, until
from tracker.web.access import Access
from tracker.web.server import serve_http

log = logging.getLogger(__name__)

PARTING_SECONDS = 20.0
"""What has no checkpoint by then is replayed by the next holder."""
MAX_LOG_BYTES = 2**30
"""Past this, intake waits, so that a backlog stays at the broker and leaves room for checkpoints."""


def with_version_5(broker: Broker) -> Broker:
    if broker.version == "3.1.1":
        raise TrackerError("a cluster needs MQTT 5, for shared subscriptions; devices may still use 3.1.1")
    return replace(broker, version="5")


async def open_streams(nats: JetStream, config: Config) -> None:
    keep = max(model.config.calibration.keep for model in config.models.values())
    await asyncio.gather(
        nats.open_stream("log"),
        nats.open_stream("state"),
        # The server wants an age no shorter than its two minutes' memory of message ids.
        nats.open_stream("history", round(min(max(keep, 3600), 1e9)), config.limits.state_bytes),
    )


class Node:
    def __init__(
        self,
        config: Config,
        broker: Broker,
        cluster: Cluster,
        http: socket | None = None,
        *,
        access: Access | None = None,
        discard_state: bool = False,
    ) -> None:
        self._config, self._broker = with_threads(config), with_version_5(broker)
        self._http, self._access, self._discard_state = http, access or Access(), discard_state
        self.nats, self._reach = JetStream(cluster), BrokerProbe(self._broker)
        self.membership = Membership(self.nats, cluster, fingerprint(config))
        self.timings, self.loads = Timings(), Buckets((0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
        self.replaced = self.log_bytes = 0
        self._phase: str | None = "starting"
        self._commons: NodeContext | None = None
        self._duties: dict[Lease, tuple[IngestShard | Worker, asyncio.Task[None]]] = {}
        self.metrics_name_entities = bool(config.metrics.entities)
        self._metrics = NodeCollector(self)
        self._engine_metrics = EngineCollector(
            lambda: self.engines, unrouted=lambda: self._commons.dispatcher.unrouted if self._commons else 0
        )
        self.registry = CollectorRegistry()
        self.registry.register(self._metrics)
        self.registry.register(self._engine_metrics)
        self._posteriors = PosteriorCollector(config, lambda: self.engines)
        self.registry.register(self._posteriors)

    @property
    def slots(self) -> list[IngestShard]:
        return [duty for duty, _ in self._duties.values() if isinstance(duty, IngestShard)]

    @property
    def workers(self) -> list[Worker]:
        return [duty for duty, _ in self._duties.values() if isinstance(duty, Worker)]

    @property
    def engines(self) -> list[Engine]:
        return [worker.engine for worker in self.workers if worker.loaded]

    @property
    def scope(self) -> str:
        numbers = sorted(engine.partition.index for engine in self.engines if engine.partition)
        runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0])]
        text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        which = f"partition{'s' * (len(numbers) > 1)} {text}" if numbers else "no partition"
        return f"{which} of {self.membership.roster.count('partition')}"

    @property
    def problem(self) -> str | None:
        """Why the node is not ready, if it is not."""
        roster, node = self.membership.roster, self.membership.node
        if problem := self.nats.problem or self._phase:
            return problem
        if node not in roster.nodes or not self.membership.in_force:
            return "its leases have run out"
        if self._commons and self._commons.log_is_full:
            return "the log is full, so messages wait at the broker"
        if len(self._duties) < sum(roster.quota(node, kind) for kind in roster.holders):
            return "waiting for its share of the partitions and slots"
        return next((duty.problem for duty, _ in self._duties.values() if duty.problem), None)

    async def run(self, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            if self._http:
                await stack.enter_async_context(serve_http(self, self._http, self._access))
            async with in_background(self._serve(stack)) as serving:
                await until(stop, serving)
                if self._commons:
                    self._commons.leaving = True
                    await asyncio.wait([serving], timeout=PARTING_SECONDS)

    async def _serve(self, stack: AsyncExitStack) -> None:
        await stack.enter_async_context(self.nats)
        self._phase = "compiling"
        log.info("compiling the models; only the first start after installing is slow")
        await asyncio.to_thread(Engine(self._config).warm_up)
        gc.freeze()
        self._phase = "joining the cluster"
        await self.nats.open_keys()
        stack.push_async_callback(self._take_leave)
        await stack.enter_async_context(in_background(self._reach.run()))
        while not (self._commons and self._commons.leaving):
            if not self._reach.connected:
                self._phase = "not connected to the broker"
                await asyncio.sleep(0.05)
                continue
            self._phase = "joining the cluster"
            await self.membership.join()
            try:
                async with in_background(self.membership.beat()) as beating:
                    commons = self._commons = self._commons or await self._prepare()
                    log.info("joined %s as node %s", self.nats, self.membership.node)
                    async with (
                        in_background(self._hold_share(commons)) as holding,
                        in_background(self._measure_log(commons)) as measuring,
                        in_background(self._reach.watch()) as watching,
                    ):
                        await until(asyncio.Event(), beating, holding, measuring, watching)
            except CutOff:
                log.warning("this node leaves its share to the others until it can use the broker again")
            except Replaced:
                log.warning("this node was silent for too long, and has been replaced; it joins again")
                self.replaced += 1
            finally:
                self._phase = "joining the cluster"
                await self._abandon()

    async def _prepare(self) -> NodeContext:
        roster = self.membership.roster
        await open_streams(self.nats, self._config)
        progress = Progress(self.nats, roster.count("slot"))
        await progress.listen()
        dispatcher = Dispatcher(self._config, roster.count("partition"))
        return NodeContext(
            *(self._config, self._broker, self.nats, self.membership, dispatcher, progress),
            *(self.timings, self.loads, self._engine_metrics.refresh, self._discard_state),
            self._posteriors.observers,
        )

    async def _hold_share(self, commons: NodeContext) -> None:
        """Returns once the node is leaving, and has finished with all that it held."""
        membership, scope = self.membership, None
        node = membership.node
        while self._duties or not commons.leaving:
            finished = [lease for lease, (_, task) in self._duties.items() if task.done()]
            for lease in finished:
                self._retire(lease).result()

            def deal(roster: Roster, finished: list[Lease] = finished) -> None:
                for lease in finished:
                    roster.release(node, lease)
                if not commons.leaving:
                    roster.claim(node)

            await membership.survey()
            await membership.amend(deal)
            if node not in (roster := membership.roster).nodes:
                raise Replaced
            for kind in roster.holders:
                quota = 0 if commons.leaving else roster.quota(node, kind)
                for place, lease in enumerate(roster.held(node, kind)):
                    if lease not in self._duties:
                        self._begin(commons, lease)
                    if place >= quota:
                        self._duties[lease][0].stop()
            self._phase = "leaving" if commons.leaving else None
            if self.problem is None and scope != (scope := self.scope):
                log.info("ready, with %s", scope)
            await asyncio.sleep(membership.interval)

    def _begin(self, commons: NodeContext, lease: Lease) -> None:
        duty = IngestShard(commons, lease) if lease.kind == "slot" else Worker(commons, lease)

        async def run_with_status() -> None:
            async with (
                in_background(stay_online(commons, lease, commons.membership.roster.lease)) as online,
                in_background(duty.run()) as running,
            ):
                await until(asyncio.Event(), online, running)

        speaks = lease[:2] == ("partition", 0)
        self._duties[lease] = duty, asyncio.create_task(run_with_status() if speaks else duty.run())

    def _retire(self, lease: Lease) -> asyncio.Task[None]:
        duty, task = self._duties.pop(lease)
        self._metrics.retire(duty)
        self._engine_metrics.refresh()
        return task

    async def _abandon(self) -> None:
        tasks = [self._retire(lease) for lease in list(self._duties)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _measure_log(self, commons: NodeContext) -> None:
        while True:
            self.log_bytes = await self.nats.size("log")
            commons.log_is_full = self.log_bytes > MAX_LOG_BYTES * (0.75 if commons.log_is_full else 1)
            await asyncio.sleep(1)

    async def _take_leave(self) -> None:
        """The last node to go says that the cluster is offline."""
        membership = self.membership
        with suppress(TimeoutError, TrackerError):
            async with asyncio.timeout(3):
                if membership.node in membership.roster.nodes:
                    await membership.amend(lambda roster: roster.strike(membership.node))
                    if not membership.roster.nodes:
                        await play(
                            self._broker, [Message(self._config.topics.status, b"offline", retain=True)]
                        )
