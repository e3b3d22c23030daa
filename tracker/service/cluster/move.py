"""Moves a single machine's state folder into a new cluster, while devices go on publishing.

The cluster takes over the folder's session at the broker, with all that waits in it.

1. Mark the roster, so that no node joins.
2. Work through the folder's journal, and publish its last events.
3. Write each partition's checkpoint from the folder, with the deliveries that the folder has had.
4. Take the session from the folder, so that a service started on it cannot read the cluster's messages.
5. Clear the mark.

The move can be repeated until the last step is done, and given up before the fourth.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from tracker.base.packing import pack
from tracker.engine import Config, Engine
from tracker.engine.partition.dispatcher import split
from tracker.engine.partition.ownership import Partition, partition_of
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.checkpoint import save
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.log import INTAKE, Producer
from tracker.service.cluster.node import open_streams
from tracker.service.cluster.roster import FORMAT, Roster, read_roster
from tracker.service.cluster.settings import Cluster
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.restore import restore
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.snapshots import SqliteStore
from tracker.service.storage.sqlite import FILE_NAME, Database
from tracker.service.tasks import together

ARCHIVED_TOGETHER = 200_000
"""Posteriors held in memory on their way from the folder to the stream."""


async def move(config: Config, broker: Broker, state: Path, cluster: Cluster) -> int:
    """Returns how many entities were moved."""
    if not (state / FILE_NAME).is_file():
        raise TrackerError(f"{state} is no state folder: it has no {FILE_NAME}")
    with closing(Database(state)) as database, database.explaining():
        session, given_up = database.get("client_id"), database.get("moved")
    async with JetStream(cluster) as nats:
        roster, revision = await _reserve(nats, cluster, session, given_up)
        await open_streams(nats, config)
        await _finish_work(Service(config, broker, state), broker)
        with closing(Database(state)) as database, database.explaining():
            moved = await _copy(nats, config, database, roster)
            await nats.put("subscriptions", pack(database.get("subscriptions", [])))
            with database.transaction():
                database.put("moved", roster.moving)
                database.put("client_id", None)
        roster.session, roster.moving = roster.moving, ""
        if not await nats.swap("roster", pack(roster), revision):
            raise TrackerError(f"another move into {nats} has begun")
    return moved


async def _reserve(
    nats: JetStream, cluster: Cluster, session: str | None, given_up: str | None
) -> tuple[Roster, int]:
    """The folder has a `session`, or has `given_up` one to a move, or both if it has been run since."""
    await nats.open_keys()
    found, revision = await read_roster(nats)
    roster = found or Roster.begin(cluster)
    if not found or roster.moving in filter(None, (session, given_up)):
        roster.require_layout(cluster)
        if roster.format < FORMAT:
            raise TrackerError(
                f"an earlier release began the move into {nats}; finish it with that, "
                "or move into a new cluster, under another --cluster-name"
            )
        roster.moving, roster.epoch = session or roster.moving or roster.intake_id, roster.epoch + 1
        if latest := await nats.swap("roster", pack(roster), revision):
            return roster, latest
    raise TrackerError(f"{nats} already holds state; move into a new one, under another --cluster-name")


async def _finish_work(service: Service, broker: Broker) -> None:
    """Leaves the folder with a checkpoint that has no journal after it, and no event to publish."""
    outbox = service.runner.outbox

    async def attach(link: MqttConnection) -> None:
        outbox.attach(link)

    async def work() -> None:
        await service.work_backlog()
        await outbox.drain()

    with closing(service.database):
        await service.recover()
        options = ConnectionOptions(on_published=outbox.on_published)
        await together(stay_connected(broker, options, attach), work())
        await service.runner.checkpoint()
    if service.database.problem:
        raise TrackerError(f"cannot write the state ({service.database.problem}); nothing was moved")


async def _copy(nats: JetStream, config: Config, database: Database, roster: Roster) -> int:
    store, count = SqliteStore(database, config), roster.count("partition")
    checkpoint, *_ = await restore(whole := Engine(config, store.history), store)
    (intake := Producer()).remember(checkpoint.cursor["deliveries"])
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
        await save(engine, part, 0, {INTAKE: intake})
    return sum(len(runtime.entities) for runtime in whole.runtimes.values())
