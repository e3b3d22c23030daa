"""What a cluster of each released format stored in NATS still opens whole.

For a new format, `python -m tests.cluster.test_formats` writes its store. Never write an old one again.
"""

import asyncio
import gzip
import tempfile
from contextlib import aclosing
from functools import partial
from pathlib import Path

import pytest

from tests.cluster.rig import Holder, Nats
from tests.service.test_formats import STORES, fill, observe, require_same
from tracker.base.packing import pack, unpack
from tracker.engine import load_config
from tracker.service.cluster import history
from tracker.service.cluster.bundles import JetStreamBundles
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.log import INTAKE, Reader, Record, Writer
from tracker.service.cluster.node import open_streams
from tracker.service.cluster.roster import FORMAT, Membership, read_roster
from tracker.service.configs import Configs
from tracker.service.mqtt.connection import Traffic
from tracker.service.threads import run_locked

pytestmark = pytest.mark.cluster

KEPT = Path(__file__).parent / "stores"


async def resume(nats, epoch):
    """Loads the checkpoint, works through the log, and looks at what needs all that was stored."""
    config = load_config(STORES)
    holder = Holder(nats, config, epoch)
    await holder.load()
    reader, behind = Reader(holder.store.head.sources, Traffic()), 1
    async with aclosing(nats.follow("log.0", holder.store.head.position)) as records:
        while behind:
            _, data, behind = await anext(records)
            for item in reader.read(data).messages:
                await run_locked(partial(holder.engine.handle, item))
    return await run_locked(partial(observe, holder.engine, config.models))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_cluster_of_each_format_opens_whole(version, nats):
    appended, keys, expected = unpack(gzip.decompress((KEPT / f"{version}.msgpack.gz").read_bytes()))
    await open_streams(nats, load_config(STORES))
    for subject, data in appended:
        await nats.append(subject, data)
    for key, value in keys.items():
        await nats.put(key, value)
    assert {subject.partition(".")[0] for subject, _ in appended} == {"log", "state", "history"}
    roster, _ = await read_roster(nats)
    assert roster.count("partition") == 1
    if version > 1:
        stored = await Configs(JetStreamBundles(nats)).find(roster.config_record.fingerprint)
        assert expected.keys() <= stored.models.keys()
    require_same(await resume(nats, epoch=2), expected)


async def write_store(servers):
    """A checkpoint with archived history, and a log on top of it, as a crash leaves them."""
    cluster, config, appended = servers.cluster("kept", partitions=1), load_config(STORES), []
    async with JetStream(cluster) as nats:
        await nats.open_keys()
        await open_streams(nats, config)
        await (membership := Membership(nats, cluster, config.fingerprint)).join()
        append, history.ARCHIVE_AT = nats.append, 10
        nats.append = lambda *entry: appended.append(entry) or append(*entry)
        holder = Holder(nats, config, 1)
        await holder.load()
        later = fill(holder.engine)
        await holder.save(0, {})
        await JetStreamBundles(nats).put(config.fingerprint, config.origin.bundle)
        (writer := Writer(nats, INTAKE, 1)).config = membership.roster.config_record
        await writer.append({0: Record(later, [*range(1, len(later) + 1)], len(later))})
        keys = {key: (await nats.get(key))[0] for key in ("roster", "partition.0", "bundles")}
        store = pack((appended, keys, await resume(nats, epoch=2)))
    return gzip.compress(store, mtime=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Nats(folder, 1) as one:
        (KEPT / f"{FORMAT}.msgpack.gz").write_bytes(asyncio.run(write_store(one)))
