"""Moves a single machine's state folder into a new cluster, while devices go on publishing.

1. Mark the roster, so that no node joins, and subscribe the slots' sessions. Messages now queue twice.
2. Publish a marker, which the broker puts at one point of the traffic in every queue.
3. Run the single service up to the marker, so that the folder holds all before it and has published it.
4. Drop from the slots' queues all before the marker.
5. Write each partition's checkpoint from the folder, clear the mark, and unsubscribe the old session.

Until the mark is cleared, the old session misses nothing, so the move can be repeated or given up.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import aiomqtt

from tracker.base.packing import pack
from tracker.engine import Config, Message
from tracker.engine.partition.dispatcher import Partition, partition_of, split
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.cluster.checkpoints import Checkpoints
from tracker.service.cluster.ingest_shard import shared
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.node import open_streams, with_version_5
from tracker.service.cluster.roster import Roster, read_roster
from tracker.service.cluster.settings import Cluster
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.traffic import play
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.snapshots import Snapshots
from tracker.service.storage.sqlite import FILE_NAME, Store
from tracker.service.tasks import in_background, until

log = logging.getLogger(__name__)

PATIENCE = 15.0
"""Seconds without any progress after which the marker is given up for lost."""
SEALED_TOGETHER = 200_000
"""Posteriors held in memory on their way from the folder to the stream."""


class _Marker:
    def __init__(self, config: Config) -> None:
        self.filter = f"{config.topics.status}/move/+"
        self.topic = self.filter.replace("+", secrets.token_hex(8))

    async def subscribe(self, link: MqttConnection, others: list[str]) -> None:
        if refused := await link.subscribe([*others, self.filter]):
            raise TrackerError(f"the broker refuses the subscription to {', '.join(refused)}")

    async def wait(self, done: Callable[[], bool], progress: Callable[[], object]) -> None:
        last, since = progress(), time.monotonic()
        while not done():
            if last != (last := progress()):
                since = time.monotonic()
            if time.monotonic() - since > PATIENCE:
                raise TrackerError(
                    f"the move's marker did not come back, and nothing was moved; the broker must let this "
                    f"user publish and subscribe to {self.filter}, and have room in its queues"
                )
            await asyncio.sleep(0.05)


class _LastRun(Service):
    """Takes nothing that comes after the marker."""

    def __init__(self, config: Config, broker: Broker, state: Path, marker: _Marker) -> None:
        super().__init__(config, broker, state)
        self._marker, self._reached, self._listening = marker, False, asyncio.Event()
        take = self.pipeline.intake.on_message

        def take_until_marker(link: MqttConnection, delivery: Delivery) -> None:
            if not self._reached:
                # The marker is empty, and to the engine an empty message means nothing.
                take(link, delivery)
                self._reached = delivery.topic == marker.topic

        self.pipeline.intake.on_message = take_until_marker  # type: ignore[method-assign]

    async def finish(self) -> None:
        stop, pipeline = asyncio.Event(), self.pipeline
        async with in_background(self.run(stop)) as running, in_background(self._reach()) as reaching:
            await until(asyncio.Event(), running, reaching)
            stop.set()
            await running
        if len(pipeline.outbox) or pipeline.storage_problem:
            raise TrackerError("the folder's last events could not be published or stored; nothing was moved")

    async def _reach(self) -> None:
        intake, outbox, lanes = self.pipeline.intake, self.pipeline.outbox, self.pipeline.lanes
        await self._listening.wait()
        await play(self._broker, [Message(self._marker.topic, b"")])
        await self._marker.wait(
            lambda: self._reached and intake.empty and self.connected and not outbox.full,
            lambda: (intake.received, outbox.full and outbox.published, lanes.busy and lanes.work),
        )

    async def _subscribe(self, link: MqttConnection) -> None:
        await super()._subscribe(link)
        await self._marker.subscribe(link, [])
        self._listening.set()


async def move(config: Config, broker: Broker, state: Path, cluster: Cluster) -> int:
    """Returns how many entities were moved."""
    if not (state / FILE_NAME).is_file():
        raise TrackerError(f"{state} is no state folder: it has no {FILE_NAME}")
    with closing(Store(state)) as store:
        session = store.client_id()
        whole = Snapshots(config, store)
        with store.explaining():
            whole.load(discard_misfits=False)
        filters = whole.engine.subscriptions
        del whole
    broker, marker = with_version_5(broker), _Marker(config)
    try:
        async with JetStream(cluster) as nats:
            roster, revision = await _reserve(nats, cluster, session)
            await open_streams(nats, config)
            wanted = shared(filters, roster.client_id("g"))
            for slot in range(roster.count("slot")):
                await _subscribe_afresh(broker, roster.client_id("s", slot), wanted, marker)
                await nats.put(f"subscriptions.{slot}", pack(wanted))
            await _LastRun(config, broker, state, marker).finish()
            for slot in range(roster.count("slot")):
                await _skip_to_marker(broker, roster.client_id("s", slot), marker)
            with closing(Store(state)) as store, store.explaining():
                moved = await _copy(nats, config, store, roster)
            roster.moving = ""
            if not await nats.swap("roster", pack(roster), revision):
                raise TrackerError(f"another move into {nats} has begun")
    except aiomqtt.MqttError as error:
        raise TrackerError(f"cannot use the broker at {broker} ({error}); repeat the move") from None
    try:
        await _end_session(broker, session)
    except aiomqtt.MqttError:
        log.warning(
            "the old session %s could not be ended, and will queue messages until it expires", session
        )
    return moved


async def _reserve(nats: JetStream, cluster: Cluster, session: str) -> tuple[Roster, int]:
    await nats.open_keys()
    found, revision = await read_roster(nats)
    roster = found or Roster.begin(cluster)
    if not found or found.moving == session:
        roster.require_layout(cluster)
        roster.moving, roster.epoch = session, roster.epoch + 1
        if latest := await nats.swap("roster", pack(roster), revision):
            return roster, latest
    raise TrackerError(f"{nats} already holds state; move into a new one, under another --cluster-name")


async def _end_session(broker: Broker, session: str) -> None:
    async with MqttConnection(broker, ConnectionOptions(replaces=session), version5=True):
        pass


async def _subscribe_afresh(broker: Broker, session: str, filters: list[str], marker: _Marker) -> None:
    await _end_session(broker, session)
    async with MqttConnection(broker, ConnectionOptions(session=session), version5=True) as link:
        await marker.subscribe(link, filters)


async def _skip_to_marker(broker: Broker, session: str, marker: _Marker) -> None:
    skipped, reached = 0, False

    def skip(link: MqttConnection, delivery: Delivery) -> None:
        nonlocal skipped, reached
        if not reached:
            skipped, reached = skipped + 1, delivery.topic == marker.topic
            if delivery.qos:
                link.acknowledge(delivery.mid)

    async with MqttConnection(broker, ConnectionOptions(skip, session=session), version5=True) as link:
        await marker.wait(lambda: reached, lambda: skipped)
        # Its answer also shows that the broker has read the acknowledgements.
        await link.unsubscribe([marker.filter])


async def _copy(nats: JetStream, config: Config, store: Store, roster: Roster) -> int:
    whole, count = Snapshots(config, store), roster.count("partition")
    await asyncio.to_thread(whole.load, discard_misfits=False)
    parts = [Checkpoints(nats, config, Partition(index, count), roster.epoch) for index in range(count)]
    await asyncio.to_thread(split, whole.engine, [part.engine for part in parts])
    for model in config.models:
        held, names = 0, list[list[str]]([] for _ in parts)
        for name, run, labels in StoredHistory(store.db, model).everything():
            history = parts[index := partition_of(name, count)].histories[model]
            if run.times:
                history.runs[name] = run
            if labels:
                history.labels[name] = labels
            history.touched.add(name)
            names[index].append(name)
            if (held := held + len(run.times) + len(labels)) >= SEALED_TOGETHER:
                for part, waiting in zip(parts, names, strict=True):
                    await part.histories[model].seal(waiting)
                    waiting.clear()
                held = 0
    for part in parts:
        await part.claim(afresh=True)
        await part.save(0, {})
    return sum(len(runtime.entities) for runtime in whole.engine.runtimes.values())
