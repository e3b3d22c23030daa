"""Edits of the config in a cluster's partitions."""

import json

import pytest

from tests.cluster.rig import judging
from tests.engine.rig import T, on
from tests.rig import eventually, message, publish
from tests.service.edits.rig import ALARM, BAYES, belief, config, read
from tracker.engine import Engine
from tracker.engine.partition.ownership import Partition, partition_of
from tracker.service.checkpoint import save
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.node import open_streams
from tracker.service.restore import restore

pytestmark = pytest.mark.cluster

NEW = next(name for name in "nopqrs" if partition_of(name, 2) != partition_of("m", 2))
DEVICE, ENTITY = (next(f"x{n}" for n in range(99) if partition_of(f"x{n}", 2) == p) for p in (0, 1))
RENAMED = {NEW: BAYES | {"renamed_from": "m"}}


class Part:
    def __init__(self, nats, index):
        self._nats, self._index, self._epoch, self.engine = nats, index, 0, None

    async def start(self, models):
        if self.engine:
            await save(self.engine, self._store, 0, {})
        self._epoch += 1
        self._store = JetStreamStore(self._nats, models, self._index, self._epoch)
        self.engine = Engine(config(models=models), self._store.history, Partition(self._index, 2))
        return await restore(self.engine, self._store)

    def forwards(self):
        return [forward for _, forward in self.engine.take_forwards()]

    def take(self, forwards):
        return [event for forward in forwards for event in self.engine.handle(forward)]


async def test_a_rename_loses_no_forward_and_no_score_whichever_partition_goes_first(nats):
    await open_streams(nats, config(BAYES))
    first, second = parts = Part(nats, 0), Part(nats, 1)
    for part in parts:
        await part.start({"m": BAYES})
    first.engine.command("m", ENTITY, {"command": "bind", "device": DEVICE, "ts": T - 1})
    read(first.engine, (0, {"s": "hi"}), entity=DEVICE)
    second.take(first.forwards())
    second.engine.label("m", ENTITY, {"ts": T, "ill": "yes"})
    first.take(second.forwards())

    await first.start(RENAMED)
    read(first.engine, (10, {"s": "hi"}), model=NEW, entity=DEVICE)
    assert belief(second.take(first.forwards())) == pytest.approx(16 / 17)
    read(first.engine, (20, {"s": "hi"}), model=NEW, entity=DEVICE)
    on_its_way = first.forwards()
    for part in parts:
        for models in (RENAMED, {NEW: BAYES}):
            await part.start(models)
    assert belief(second.take(on_its_way)) == pytest.approx(64 / 65)

    events = second.engine.label(NEW, ENTITY, {"ts": T + 1, "ill": "yes"}) + first.take(second.forwards())
    scores = on("calibration", events)[-1]["variables"]["ill"]
    assert (scores["count"], scores["brier"]) == (2, pytest.approx(0.04))
    assert (await second.start({"m": BAYES})).left == {NEW: 1}
    assert not second.engine.runtimes["m"].entities
    assert not (await second.start({"m": BAYES})).events


@pytest.mark.slow
async def test_each_partition_publishes_its_edits_and_then_stores_them(start, mosquitto, tmp_path):
    path, names = tmp_path / "tracker.yaml", [f"e{n}" for n in range(8)]
    path.write_text(json.dumps({"models": {"m": BAYES | ALARM}}))
    async with judging(mosquitto.broker) as judge:
        node = await start(path, partitions=2)
        await publish(mosquitto.broker, *(message(f"sensors/m/{name}", {"s": "hi"}) for name in names))
        await eventually(lambda: judge.count() == len(names))
        await node.stop()
        edit = {"renamed_from": "m", "prior": {"no": 0.8, "yes": 0.2}}
        path.write_text(json.dumps({"models": {"n": BAYES | edit}}))
        node = await start(path, partitions=2)
        await eventually(lambda: all(judge.newest("n", name) for name in names))
        await eventually(lambda: all(list(each._store.head.models) == ["n"] for each in node.node.runners))
    for name in names:
        assert judge.newest("n", name)["beliefs"]["ill"]["probs"]["yes"] == pytest.approx(0.5)
        assert not judge.last[f"beliefs/m/{name}/alarm"]["active"] and not judge.newest("m", name)
