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
from tracker.engine import Config, Engine, Message
from tracker.engine.partition.dispatcher import split
from tracker.engine.partition.ownership import Partition, partition_of
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.checkpoint import save
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.ingest_shard import shared
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.node import open_streams, with_version_5
from tracker.service.cluster.roster import Roster, read_roster
from tracker.service.cluster.settings import Cluster
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.traffic import play
from tracker.service.restore import restore
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.snapshots import SqliteStore
from tracker.service.storage.sqlite import FILE_NAME, Database
from tracker.service.tasks import in_background, until

log = logging.getLogger(__name__)

PATIENCE = 15.0
"""Seconds without any progress after which the marker is given up for lost."""
ARCHIVED_TOGETHER = 200_000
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


async def _run_up_to(marker: _Marker, config: Config, broker: Broker, state: Path) -> None:
    """Runs the single service for the last time. It takes nothing that comes after the marker."""
    # The marker is empty, and to the engine an empty message means nothing.
    service, stop = Service(config, broker, state, last_topic=marker.topic), asyncio.Event()
    subscriber, outbox, lanes = service.subscriber, service.runner.outbox, service.runner.lanes
    intake, traffic = subscriber.intake, service.traffic

    async def reach() -> None:
        await subscriber.answered.wait()
        assert subscriber.link is not None
        await marker.subscribe(subscriber.link, [])
        await play(broker, [Message(marker.topic, b"")])
        await marker.wait(
            lambda: (
                intake.ended
                and subscriber.connected
                and not (intake.batches or outbox.problem or outbox.full)
            ),
            lambda: (
                traffic.messages_received,
                outbox.full and traffic.events_published,
                lanes.busy and lanes.work,
            ),
        )

    async with in_background(service.run(stop)) as running, in_background(reach()) as reaching:
        await until(asyncio.Event(), running, reaching)
        stop.set()
        await running
    if len(outbox) or service.database.problem:
        raise TrackerError("the folder's last events could not be published or stored; nothing was moved")


async def move(config: Config, broker: Broker, state: Path, cluster: Cluster) -> int:
    """Returns how many entities were moved."""
    if not (state / FILE_NAME).is_file():
        raise TrackerError(f"{state} is no state folder: it has no {FILE_NAME}")
    with closing(Database(state)) as database:
        session = database.client_id()
        with database.explaining():
            filters = (await _load(config, database)).subscriptions
    broker, marker = with_version_5(broker), _Marker(config)
    try:
        async with JetStream(cluster) as nats:
            roster, revision = await _reserve(nats, cluster, session)
            await open_streams(nats, config)
            wanted = shared(filters, roster.client_id("g"))
            for slot in range(roster.count("slot")):
                await _subscribe_afresh(broker, roster.client_id("s", slot), wanted, marker)
                await nats.put(f"subscriptions.{slot}", pack(wanted))
            await _run_up_to(marker, config, broker, state)
            for slot in range(roster.count("slot")):
                await _skip_to_marker(broker, roster.client_id("s", slot), marker)
            with closing(Database(state)) as database, database.explaining():
                moved = await _copy(nats, config, database, roster)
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


async def _load(config: Config, database: Database) -> Engine:
    store = SqliteStore(database, config)
    await restore(engine := Engine(config, store.history), store)
    return engine


async def _copy(nats: JetStream, config: Config, database: Database, roster: Roster) -> int:
    whole, count = await _load(config, database), roster.count("partition")
    parts = [JetStreamStore(nats, config.models, index, roster.epoch) for index in range(count)]
    engines = [Engine(config, part.history, Partition(index, count)) for index, part in enumerate(parts)]
    await asyncio.to_thread(split, whole, engines)
    for model in config.models:
        held, names = 0, list[list[str]]([] for _ in parts)
        for name, run, labels in StoredHistory(database.db, model).everything():
            history = parts[index := partition_of(name, count)].history(model)
            if run.times:
                history.runs[name] = run
            if labels:
                history.labels[name] = labels
            history.touched.add(name)
            names[index].append(name)
            if (held := held + len(run.times) + len(labels)) >= ARCHIVED_TOGETHER:
                for part, waiting in zip(parts, names, strict=True):
                    await part.history(model).archive(waiting)
                    waiting.clear()
                held = 0
    for part, engine in zip(parts, engines, strict=True):
        await part.claim(afresh=True)
        await save(engine, part, 0, {})
    return sum(len(runtime.entities) for runtime in whole.runtimes.values())
