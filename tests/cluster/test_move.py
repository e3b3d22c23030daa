import asyncio
import time
from contextlib import closing

import pytest

from tests.cluster.chaos import CONFIG
from tests.cluster.rig import judging
from tests.rig import eventually, message, publish
from tracker.base.packing import unpack
from tracker.engine import Engine, load_config
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.cluster import move as moving
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.move import move
from tracker.service.storage.sqlite import Database
from tracker.service.tasks import in_background

pytestmark = pytest.mark.cluster

PAST = float(int(time.time()) - 10**6)
TOSS = message("sensors/coin/c", {"toss": "heads"})


def reading(id, minute):
    return message(f"sensors/ward/{id}", {"ts": PAST + 60 * minute, "hr": 70 + minute % 25})


def label(entity, minute):
    return message(f"labels/ward/{entity}", {"ts": PAST + 60 * minute, "sepsis": "yes"})


async def test_a_folder_moves_in_whole_while_devices_publish(
    start, servers, name, mosquitto, tmp_path, monkeypatch, caplog
):
    (path := tmp_path / "tracker.yaml").write_text(CONFIG)
    config, broker, state = load_config(path), mosquitto.broker, tmp_path / "state"
    cluster = servers.cluster(name, partitions=4)
    before = [message("commands/ward/ann", {"command": "bind", "device": "bed", "ts": PAST - 1})]
    before += [reading(id, minute) for minute in range(100) for id in ("bed", "bob")]
    before += [label("ann", 5), label("bob", 6)]
    unpublished, queued = reading("bob", 100), reading("bed", 100)
    after = [label("ann", 5), label("ann", 7), label("bob", 8), reading("bed", 101)]
    tosses, done = 0, asyncio.Event()

    async def keep_tossing():
        nonlocal tosses
        while not done.is_set():
            await publish(broker, *[TOSS] * 5)
            tosses += 5
            await asyncio.sleep(0.005)

    async def fail(*arguments):
        raise TrackerError("interrupted")

    async def swap_unless_last(nats, key, value, revision, swap=JetStream.swap):
        last = key == "roster" and not unpack(value)["moving"]
        return await (fail if last else swap)(nats, key, value, revision)

    async with judging(broker) as judge:
        service = Service(config, broker, state)
        async with in_background(service.run(asyncio.Event())):
            await service.started.wait()
            await publish(broker, *before)
            await eventually(lambda: judge.scores("ward", "sepsis")["count"] == 2)
            service.runner.outbox._link = None
            await publish(broker, unpublished)
            await eventually(lambda: service.runner.outbox.waiting)
            with monkeypatch.context() as patch:
                patch.setattr(service.subscriber.link, "acknowledge", lambda packet_id: None)
                await publish(broker, *[TOSS] * (tosses := 7))
                await eventually(lambda: "c" in service.runner.engine.runtimes["coin"].entities)
                await eventually(lambda: service.runner.engine.runtimes["coin"].entities["c"].seq == tosses)
            with pytest.raises(TrackerError, match="run `tracker move` first"):
                await start(path, state=state)
        await publish(broker, queued)
        with pytest.raises(TrackerError, match="run `tracker move` first"):
            await start(path, state=state)

        async with in_background(keep_tossing()) as tossing:
            with monkeypatch.context() as patch, pytest.raises(TrackerError, match="interrupted"):
                patch.setattr(moving, "_copy", fail)
                await move(config, broker, state, cluster)
            with monkeypatch.context() as patch, pytest.raises(TrackerError, match="interrupted"):
                patch.setattr(JetStream, "swap", swap_unless_last)
                await move(config, broker, state, cluster)
            with pytest.raises(TrackerError, match="being moved in"):
                await start(path, state=state)
            assert await move(config, broker, state, cluster) == 3
            done.set()
            await tossing
        node = await start(path, state=state)
        assert "tracker move" not in caplog.text
        await publish(broker, *after)
        await eventually(
            lambda: judge.count() >= 203 + tosses and judge.scores("ward", "sepsis")["count"] >= 4
        )
        await node.stop()

    single = Engine(config)
    expected = {
        e.topic: e.payload for each in (*before, unpublished, queued, *after) for e in single.handle(each)
    }
    assert sorted(judge.posteriors["coin", "c"]) == list(range(1, tosses + 1))
    for entity, count in (("ann", 102), ("bob", 101)):
        assert sorted(judge.posteriors["ward", entity]) == list(range(1, count + 1))
        assert judge.newest("ward", entity) == expected[f"beliefs/ward/{entity}/posterior"]
    scores, truth = (
        judge.scores("ward", "sepsis"),
        expected["beliefs/ward/calibration"]["variables"]["sepsis"],
    )
    assert (scores["count"], scores["brier"]) == (4, pytest.approx(truth["brier"]))

    with pytest.raises(TrackerError, match="already holds state"):
        await move(config, broker, state, cluster)
    service = Service(config, broker, state)
    async with in_background(service.run(asyncio.Event())):
        await service.started.wait()
        await publish(broker, reading("bob", 102))
        await eventually(lambda: service.runner.engine.runtimes["ward"].entities["bob"].seq == 102)
    assert service.traffic.messages_received == 1
    await start(path, state=state)
    assert "began without the entities" in caplog.text


async def test_a_folder_that_is_absent_or_in_use_is_refused(servers, name, mosquitto, coin_config, tmp_path):
    arguments = load_config(coin_config), mosquitto.broker, tmp_path / "state"
    with pytest.raises(TrackerError, match="is no state folder"):
        await move(*arguments, servers.cluster(name))
    with closing(Database(tmp_path / "state")), pytest.raises(TrackerError, match="another tracker is using"):
        await move(*arguments, servers.cluster(name))
