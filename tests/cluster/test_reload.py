"""A reload across a cluster's nodes."""

import asyncio
import gc
import json
import shutil

import pytest

from tests.rig import eventually, message, publish, subscribed
from tests.service.reloading import chance, counter, latest, readings, reload, route, write
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.service.cluster.bundles import JetStreamBundles
from tracker.service.cluster.node import Node, open_streams
from tracker.service.configs import KEPT, Configs
from tracker.service.tasks import in_background

pytestmark = pytest.mark.slow
NAMES = [f"e{number}" for number in range(12)]


@pytest.fixture
def configs(tmp_path):
    """Each node has files of its own."""
    return [write(tmp_path / f"{name}.yaml") for name in "ab"]


async def all_believe(received, value, model="m"):
    wanted = pytest.approx([value] * len(NAMES), abs=1e-6)
    await eventually(lambda: [latest(received, model, name) or 0 for name in NAMES] == wanted, 30)


def upload(count, first=0, model="m"):
    return [each for name in NAMES for each in readings(count, f"sensors/{model}/{name}", first)]


async def test_one_node_brings_all_to_its_config_under_traffic(start, configs, mosquitto):
    broker, (first, second) = mosquitto.broker, [await start(each) for each in configs]
    async with subscribed(broker, "beliefs/#") as received:
        await publish(broker, *upload(5))
        await all_believe(received, chance(5))
        write(configs[1], {"m": counter(0.1), "n": counter()}, routes=[route("new/{id}", "n")])
        accepted, _ = await asyncio.gather(reload(second.node), publish(broker, *upload(100, 5)))
        assert accepted
        await eventually(lambda: first.node.notices.counts["reloaded"])
        await publish(broker, *(message(f"new/{name}", {"s": "a"}) for name in NAMES))
        await all_believe(received, chance(105, 0.1))
        await all_believe(received, chance(1), "n")

        # The survivor has only the old files, and a node that starts from those is turned away.
        await second.crash()
        await publish(broker, *upload(1, 105))
        await all_believe(received, chance(106, 0.1))
        with pytest.raises(TrackerError, match="another config"):
            await start(configs[0])
    posteriors = {}
    for each in (it for it in received if it.topic.endswith("/posterior")):
        assert (
            posteriors.setdefault((each.topic, json.loads(each.payload)["seq"]), each.payload) == each.payload
        )


async def test_a_refusal_by_one_node_leaves_all_as_they_were(start, configs, mosquitto):
    first, second = [await start(each) for each in configs]
    before = first.node.context.config.fingerprint

    def refuse(config):
        raise TrackerError("its state does not fit")

    second.node.reloader._require_fit = refuse
    write(configs[0], {"m": counter(0.1)})
    assert not await reload(first.node)
    assert "does not fit" in first.node.membership.roster.refusal
    assert {runner.engine.config.fingerprint for each in (first, second) for runner in each.node.runners} == {
        before
    }

    del second.node.reloader._require_fit
    shutil.copy(*configs)
    assert await asyncio.gather(reload(first.node), reload(second.node)) == [True, True]


async def test_a_config_waits_for_the_partitions_that_nobody_has_loaded(
    start, servers, name, configs, mosquitto
):
    """The only living node has none of them until it has evicted the dead one."""
    broker, config = mosquitto.broker, configs[0]
    async with subscribed(broker, "beliefs/#") as received:
        dead = await start(config)
        await publish(broker, *upload(1))
        await all_believe(received, chance(1))
        await dead.crash()
        node = Node(load_config(config), broker, servers.cluster(name, partitions=4))
        write(config, {"m": counter() | {"variable": "other"}})
        async with in_background(node.run(asyncio.Event())):
            assert not await reload(node)
            await publish(broker, *upload(1, 1))
            await all_believe(received, chance(2))


async def test_an_edit_that_is_taken_back_at_once_does_not_stay(start, configs):
    node = (await start(config := configs[0])).node
    before, adopt = node.context.config.fingerprint, node._adopt

    async def slowly(*arguments):
        node._adopt = adopt
        write(config)
        node.reloader.ask()
        await asyncio.sleep(0.5)
        await adopt(*arguments)

    node._adopt = slowly
    write(config, {"m": counter(0.1)})
    node.reloader.ask()
    await eventually(lambda: node.notices.counts["reloaded"] == 2)
    assert node.membership.roster.config_record.fingerprint == before


async def test_a_signal_outlasts_the_loss_of_its_nodes_leases(start, configs):
    node = (await start(config := configs[0])).node
    introduce = node.introduce

    async def evicted(config):
        node.introduce = introduce
        await node.membership.amend(lambda roster: roster.evict(node.membership.node))
        await asyncio.Event().wait()

    node.introduce = evicted
    edited = load_config(write(config, {"m": counter(0.1)})).fingerprint
    assert await reload(node)
    assert node.membership.roster.config_record.fingerprint == edited


async def test_a_node_lets_go_of_the_configs_that_it_was_sent(nats, configs, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    await open_streams(nats, load_config(configs[0]))
    sender, receiver = (Configs(JetStreamBundles(nats)) for _ in range(2))
    for number in range(KEPT + 2):
        await sender.keep(config := load_config(write(configs[0], seed=number)))
        assert (await receiver.find(config.fingerprint)).seed == number
    gc.collect()
    assert len(list(tmp_path.glob("tracker-config-*"))) == KEPT

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    assert await Configs(JetStreamBundles(nats)).find(config.fingerprint) is None


async def test_a_restart_works_the_log_under_its_own_config_first(start, configs, mosquitto):
    broker, config = mosquitto.broker, write(configs[0], routes=[route("old/{id}")])
    async with subscribed(broker, "beliefs/#") as received:
        node = await start(config)
        await publish(broker, *(message(f"old/{name}", {"s": "a"}) for name in NAMES))
        await all_believe(received, chance(1))
        await node.crash()
        await start(write(config, {"m": counter(0.1)}))
        await all_believe(received, chance(1, 0.1))


async def test_the_latest_bundles_are_kept(nats, configs):
    await open_streams(nats, load_config(configs[0]))
    bundles = JetStreamBundles(nats)
    for number in range(KEPT + 2):
        await bundles.put(str(number), bytes([number]) * 600_000)
    kept = [await bundles.get(str(number)) for number in range(KEPT + 2)]
    assert kept == [None, None, *(bytes([number]) * 600_000 for number in range(2, KEPT + 2))]
    assert await nats.size("state") < (KEPT + 0.5) * 600_000
