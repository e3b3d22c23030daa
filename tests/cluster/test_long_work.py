import os

import pytest

from tests.rig import eventually, payloads, publish, subscribed
from tests.service import fragile
from tests.service.fragile import EXIT, HELD
from tests.service.test_long_work import gate, reading, sums  # noqa: F401
from tracker.service.cluster import checkpoints

pytestmark = pytest.mark.slow


@pytest.fixture
def config(tmp_path, monkeypatch):
    fragile.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fragile, "spared", [os.getpid()])
    (path := tmp_path / "tracker.yaml").write_text(
        "models: {slow: {family: fragile}, light: {family: fragile}}"
    )
    return path


async def test_a_partition_is_stored_and_changes_hands_beside_a_step(start, config, mosquitto, monkeypatch):
    broker, first = mosquitto.broker, await start(config, partitions=1)
    (holder,) = first.node.workers
    # Each checkpoint then writes the oldest pieces again, the busy model's entities among them.
    monkeypatch.setattr(checkpoints, "SLACK", -(2**30))
    holder.runner._checkpoint_due = lambda: holder.runner.unsaved
    async with subscribed(broker, "beliefs/+/+/posterior") as received:
        await publish(broker, reading("slow", 0, 1))
        await eventually(lambda: received and not holder.runner.unsaved)
        both = reading("slow", 1, 2), reading("slow", 2, HELD)
        await publish(broker, *both, *(reading("light", step, 1) for step in range(3)))
        await eventually(lambda: len(received) == 5 and not holder.runner.unsaved)
        await first.stop()
        await start(config, partitions=1)
        await publish(broker, reading("light", 3, 1))
        await eventually(lambda: len(received) == 6)
        fragile.gate.set()
        await eventually(lambda: len(received) == 7)
    assert sums(received, "light") == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert sums(received, "slow") == [(1, 1), (2, 3), (3, HELD + 3)]


async def test_the_third_node_to_take_a_fatal_message_sets_it_aside(start, config, mosquitto):
    broker, holder = mosquitto.broker, await start(config, partitions=1)
    async with subscribed(broker, "beliefs/+/+/posterior", "beliefs/rejected") as received:
        await publish(broker, *(reading("slow", step, x) for step, x in enumerate([1, EXIT, 2])))
        for _ in range(2):
            await eventually(fragile.reached.is_set)
            await holder.crash()
            fragile.reached.clear()
            holder = await start(config, partitions=1)
        await eventually(lambda: any(each.get("seq") == 3 for each in payloads(received)))
    by_seq = {each.get("seq"): each for each in payloads(received)}
    failed, rejected, last = by_seq[2], by_seq[None], by_seq[3]
    assert (failed["status"], rejected["cause"], last["beliefs"]["sum"]["mean"]) == ("error", "set_aside", 3)
    assert len(holder.node.set_aside) == 1 and not fragile.reached.is_set()
