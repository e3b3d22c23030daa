"""A reload across a cluster's nodes."""

import asyncio
import json
import shutil

import pytest

from tests.rig import eventually, message, publish, subscribed
from tests.service.reloading import chance, counter, latest, readings, reload, route, write
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.service.cluster.bundles import JetStreamBundles
from tracker.service.cluster.node import open_streams
from tracker.service.configs import KEPT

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
