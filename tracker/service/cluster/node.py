"""One process of a cluster: joins, holds its share of the partitions and the intake, and hands them over."""

import asyncio
import gc
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import groupby
from pathlib import Path

from prometheus_client import Metric

from tracker.engine import Config, Message
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.errors import TrackerError
from tracker.service.cluster.broker_probe import BrokerProbe, CutOff
from tracker.service.cluster.bundles import JetStreamBundles
from tracker.service.cluster.cold_start import compare_when_held, hold_if_cold
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.folders import require_moved
from tracker.service.cluster.intake import IntakeSession
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.proposals import keep_voting, propose
from tracker.service.cluster.roster import Lease, Membership, Replaced, Roster
from tracker.service.cluster.settings import Cluster
from tracker.service.cluster.status import ClusterStatus
from tracker.service.cluster.worker import Worker
from tracker.service.configs import NO_RECORD, ConfigRecord
from tracker.service.lanes import SLICE
from tracker.service.metrics.buckets import Buckets
from tracker.service.metrics.transport import load_times
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.ingest import Subscriber
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.traffic import play
from tracker.service.process import Process
from tracker.service.runner import Runner
from tracker.service.status import OFFLINE
from tracker.service.tasks import in_background, together, until, wait_until
from tracker.service.threads import locked

log = logging.getLogger(__name__)

PARTING_SECONDS = 3.0
"""What has no checkpoint by then is replayed by the next holder."""
MAX_LOG_BYTES = 2**30
"""Past this, intake waits, so that a backlog stays at the broker and leaves room for checkpoints."""


async def open_streams(nats: JetStream, config: Config) -> None:
    """Makes the cluster's streams, or sets their limits to suit the config."""
    keep = max(model.config.calibration.keep for model in config.models.values())
    await asyncio.gather(
        nats.open_stream("log"),
        nats.open_stream("state"),
        # The server wants an age no shorter than its two minutes' memory of message ids.
        nats.open_stream("history", round(min(max(keep, 3600), 1e9)), config.limits.state_bytes),
    )


class Node(Process):
    """Its duties are workers and perhaps the intake, one for each lease that it holds.

    `state` is the folder that a single service would have used, which is only looked at.
    """

    def __init__(
        self,
        config: Config,
        broker: Broker,
        cluster: Cluster,
        *,
        discard_state: bool = False,
        state: Path | None = None,
    ) -> None:
        self._broker, self._state, self.nats = broker, state, JetStream(cluster)
        super().__init__(config, self._unrouted, bundles=JetStreamBundles(self.nats))
        self._probe = BrokerProbe(self._broker, Outbox(self.traffic, notices=self.notices))
        self.membership = Membership(self.nats, cluster, config.fingerprint, discard=discard_state)
        self._loads = Buckets((0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
        self._replaced = self._log_bytes = self._retired_bytes = 0
        self._phase: str | None = "starting"
        self._shared: NodeContext | None = None
        self._duties: dict[Lease, tuple[IntakeSession | Worker, asyncio.Task[None]]] = {}

    @property
    def subscribers(self) -> list[Subscriber]:
        return [duty.subscriber for duty, _ in self._duties.values() if isinstance(duty, IntakeSession)]

    @property
    def workers(self) -> list[Worker]:
        return [duty for duty, _ in self._duties.values() if isinstance(duty, Worker)]

    @property
    def runners(self) -> list[Runner]:
        return [worker.runner for worker in self.workers]

    @property
    def outbox(self) -> Outbox:
        return self._probe.outbox

    @property
    def scope(self) -> str:
        numbers = sorted(engine.partition.index for engine in self.engines if engine.partition)
        runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0])]
        text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        which = f"partition{'s' * (len(numbers) > 1)} {text}" if numbers else "no partition"
        return f"{which} of {self.membership.roster.count('partition')}"

    @property
    def problem(self) -> str | None:
        roster, node = self.membership.roster, self.membership.node
        if problem := self.nats.problem or self._phase:
            return problem
        if node not in roster.nodes or not self.membership.in_force:
            return "its leases have run out"
        if self._shared and self._shared.log_is_full:
            return "the log is full, so messages wait at the broker"
        if len(self._duties) < sum(roster.quota(node, kind) for kind in roster.holders):
            return "waiting for its share of the partitions"
        loading = (each.engine.partition for each in self.runners if not each.recovered)
        # Until these are done, clients are unconnected on purpose, and `deaf` says why.
        loaded = None if roster.uncompared or roster.slots else super().problem
        own = next((f"loading partition {each.index}" for each in loading if each), loaded)
        return own or (roster.deaf and f"the cluster takes no messages: {roster.deaf}")

    async def run(self, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack, in_background(self._serve(stack)) as serving:
            await until(stop, serving)
            if self._shared:
                self._shared.leaving = True
                await asyncio.wait([serving], timeout=PARTING_SECONDS)

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        yield load_times(self._loads)

    def _pause(self) -> float:
        intakes = (duty for duty, _ in self._duties.values() if isinstance(duty, IntakeSession))
        return max(super()._pause(), SLICE * any(each.has_right_of_way for each in intakes))

    def _unrouted(self) -> int:
        return self._shared.dispatcher.unrouted if self._shared else 0

    def _levels(self) -> dict[str, int]:
        workers, roster = self.workers, self.membership.roster
        return {
            "store_writable": self.nats.problem is None,
            "store_size_bytes": sum(worker.store.stored_bytes for worker in workers),
            "cluster_nodes": len(roster.nodes),
            "cluster_partitions": len(workers),
            "cluster_partitions_unheld": roster.holders["partition"].count(None),
            "cluster_slots": len(self.subscribers),
            "cluster_backlog": sum(worker.log.backlog for worker in workers),
            "cluster_log_bytes": self._log_bytes,
            "cluster_takeovers": self.membership.takeovers,
            "cluster_replaced": self._replaced,
            "cluster_checkpoint_bytes": self._retired_bytes + sum(worker.store.written for worker in workers),
        }

    async def _serve(self, stack: AsyncExitStack) -> None:
        await stack.enter_async_context(self.nats)
        self._phase = "compiling"
        await self._warm_up()
        gc.freeze()
        self._phase = "joining the cluster"
        self.nats.report_durability()
        await self.nats.open_keys()
        if self._state:
            await require_moved(self.nats, self._state)
        stack.push_async_callback(self._take_leave)
        await stack.enter_async_context(in_background(self._probe.run()))
        while not (self._shared and self._shared.leaving):
            if not self._probe.connected:
                self._phase = "not connected to the broker"
                await asyncio.sleep(0.05)
                continue
            self._phase = "joining the cluster"
            await self.membership.join()
            try:
                async with in_background(self.membership.beat()) as beating:
                    shared = self._shared = self._shared or await self._prepare()
                    log.info("joined %s as node %s", self.nats, self.membership.node)
                    duties = together(
                        self._hold_share(shared),
                        self._measure_log(shared),
                        self._probe.watch(),
                        compare_when_held(self.membership, self.reconciler, lambda: self.workers),
                        self.reloader.run(),
                        keep_voting(self.membership, self.reloader.examine, self._loaded),
                        self._tend_retained(self._broker, self.membership.roster.token, cluster=True),
                    )
                    async with in_background(duties) as holding:
                        await until(asyncio.Event(), beating, holding)
            except CutOff:
                log.warning("this node leaves its share to the others until it can use the broker again")
            except Replaced:
                log.warning("this node was silent for too long, and has been replaced; it joins again")
                self._replaced += 1
            finally:
                self._phase = "joining the cluster"
                await self._abandon()

    async def _prepare(self) -> NodeContext:
        roster = self.membership.roster
        await open_streams(self.nats, config := self.context.config)
        await self.context.configs.keep(config)
        return NodeContext(
            runners=self.context,
            broker=self._broker,
            traffic=self.traffic,
            nats=self.nats,
            membership=self.membership,
            dispatcher=Dispatcher(config, roster.count("partition")),
            record=NO_RECORD,
            loads=self._loads,
        )

    async def introduce(self, config: Config) -> None:
        await propose(self.membership, config.fingerprint)
        await wait_until(self._has_adopted)

    def _has_adopted(self) -> bool:
        return self._shared is not None and self._shared.record == self.membership.roster.config_record

    def _loaded(self) -> set[int] | None:
        if not (self._has_adopted() and all(runner.up_to_date for runner in self.runners)):
            return None
        return {lease.number for lease in self._duties if lease.kind == "partition"}

    async def _adopt(self, shared: NodeContext, record: ConfigRecord) -> None:
        if record.fingerprint != shared.config.fingerprint:
            config = await self.reloader.obtain(record.fingerprint)
            await open_streams(self.nats, config)
            dispatcher = Dispatcher(config, shared.partitions)
            async with locked():
                dispatcher.unrouted = shared.dispatcher.unrouted
                self.context.config, shared.dispatcher = config, dispatcher
                self.show()
        shared.record, self.membership.config = record, record.fingerprint

    async def _hold_share(self, shared: NodeContext) -> None:
        """Returns once the node is leaving, and has finished with all that it held."""
        membership, scope = self.membership, None
        node = membership.node
        while self._duties or not shared.leaving:
            finished = [lease for lease, (_, task) in self._duties.items() if task.done()]
            for lease in finished:
                self._retire(lease).result()

            def assign(roster: Roster, finished: list[Lease] = finished) -> None:
                for lease in finished:
                    roster.release(node, lease)
                if not shared.leaving:
                    roster.claim(node)
                    hold_if_cold(membership, roster)
                for lease in roster.held(node, "intake"):
                    if lease in self._duties and isinstance(duty := self._duties[lease][0], IntakeSession):
                        roster.deaf = duty.problem or self.nats.problem

            await membership.survey()
            await membership.amend(assign)
            if node not in (roster := membership.roster).nodes:
                raise Replaced
            if roster.config_record != shared.record:
                await self._adopt(shared, roster.config_record)
            for kind in roster.holders:
                quota = 0 if shared.leaving else roster.quota(node, kind)
                for place, lease in enumerate(roster.held(node, kind)):
                    if lease not in self._duties:
                        self._begin(shared, lease)
                    if place >= quota:
                        self._duties[lease][0].stop()
            self._phase = "leaving" if shared.leaving else None
            if self.problem is None and scope != (scope := self.scope):
                log.info("ready, with %s", scope)
            await asyncio.sleep(membership.interval)

    def _begin(self, shared: NodeContext, lease: Lease) -> None:
        duty = IntakeSession(shared, lease) if lease.kind == "intake" else Worker(shared, lease)

        async def run_with_status() -> None:
            self.status = ClusterStatus(shared, lease)
            await together(self.status.run(), duty.run())

        speaks = lease[:2] == ("partition", 0)
        self._duties[lease] = duty, asyncio.create_task(run_with_status() if speaks else duty.run())

    def _retire(self, lease: Lease) -> asyncio.Task[None]:
        # Its counts must be noted while it is still held, since a counter that fell would read as a restart.
        self._engine_metrics.refresh()
        duty, task = self._duties.pop(lease)
        if isinstance(duty, Worker):
            self._retired_bytes += duty.store.written
        self._engine_metrics.refresh()
        return task

    async def _abandon(self) -> None:
        tasks = [self._retire(lease) for lease in list(self._duties)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _measure_log(self, shared: NodeContext) -> None:
        while True:
            self._log_bytes = await self.nats.size("log")
            shared.log_is_full = self._log_bytes > MAX_LOG_BYTES * (0.75 if shared.log_is_full else 1)
            await asyncio.sleep(1)

    async def _take_leave(self) -> None:
        """The last node to go says that the cluster is offline."""
        membership = self.membership
        with suppress(TimeoutError, TrackerError):
            async with asyncio.timeout(1):
                if membership.node in membership.roster.nodes:
                    await membership.amend(lambda roster: roster.evict(membership.node))
                    if not membership.roster.nodes:
                        await play(
                            self._broker,
                            [Message(self.context.config.topics.status, OFFLINE, retain=True)],
                        )
