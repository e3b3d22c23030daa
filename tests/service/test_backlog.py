import asyncio
from contextlib import closing

import pytest

from tests.rig import eventually, payloads, publish, subscribed
from tests.service.test_service import POSTERIORS, heads_counted, toss
from tracker.engine import Message
from tracker.service import process
from tracker.service.mqtt.ingest import Arrivals
from tracker.service.runner import Runner
from tracker.service.storage import backlog
from tracker.service.storage.backlog import IN_MEMORY, Backlog, Batch
from tracker.service.storage.sqlite import Database


def test_a_long_backlog_keeps_its_order_with_little_of_it_in_memory(tmp_path):
    size, taken = IN_MEMORY // 4, []
    with closing(Database(tmp_path)) as database:
        queue = Backlog(database)
        for n in range(1, 31):
            queue.append(Batch([Message("t", bytes(size), float(n))]))
            if n % 3 == 0:
                taken.append(queue.pop())
            if n == 20:
                database.db.execute("DELETE FROM journal WHERE position <= ?", (len(taken),))
                (queue := Backlog(database)).open(len(taken))
            assert queue.since == len(taken) + 1 and len(queue._head) <= 4
        while queue:
            taken.append(queue.pop())
    assert [(row.position, row.batch.messages[0].at) for row in taken] == [(n, n) for n in range(1, 31)]
    assert queue.size == 0


def test_a_backlog_leaves_room_on_a_small_disk(tmp_path, monkeypatch):
    usage = backlog.shutil.disk_usage(tmp_path)
    with closing(Database(tmp_path)) as database:
        queue = Backlog(database)
        monkeypatch.setattr(backlog.shutil, "disk_usage", lambda _: usage._replace(free=2**23 - queue.size))
        while not queue.exceeds(2**30):
            queue.append(Batch([Message("t", bytes(2**19))]))
    assert queue.size == pytest.approx(2**22, rel=0.01)


@pytest.fixture
def stall(monkeypatch):
    """Call it to keep runners from taking entries, and again to let them."""
    stalled, may_take = [], Runner._may_take
    monkeypatch.setattr(Runner, "_may_take", lambda runner: not stalled and may_take(runner))
    return lambda: stalled.clear() if stalled else stalled.append(True)


def stored(service, count):
    return service.traffic.messages_received >= count and not service.subscriber.intake.batches


@pytest.mark.slow
async def test_a_stop_leaves_the_backlog_and_its_redeliveries_count_once(
    serving, coin_config, mosquitto, stall, monkeypatch
):
    broker = mosquitto.broker
    monkeypatch.setattr(backlog, "IN_MEMORY", 1000)
    async with subscribed(broker, POSTERIORS) as received:
        async with serving(coin_config, broker) as service:
            await publish(broker, *[toss()] * 100)
            await eventually(lambda: len(received) == 100)
            stall()
            with monkeypatch.context() as patch:
                patch.setattr(Arrivals, "acknowledge", lambda batch: None)
                for count in range(150, 650, 50):
                    await publish(broker, *[toss()] * 50)
                    await eventually(lambda count=count: stored(service, count))
        async with serving(coin_config, broker) as service:
            await eventually(lambda: service.traffic.messages_redelivered == 500)
            assert len(received) == 100 and service.problem is None
            monkeypatch.setattr(process, "BEHIND", 0.0)
            assert "behind" in service.problem
            stall()
            await publish(broker, toss())
            await eventually(lambda: len(received) >= 601 and service.problem is None)
    assert [heads_counted(each) for each in payloads(received)] == list(range(1, 602))


@pytest.mark.slow
async def test_past_its_limit_the_backlog_stays_at_the_broker(serving, coin_config, mosquitto, stall):
    coin_config.write_text(coin_config.read_text() + "limits: {backlog_bytes: 1000}\n")
    async with serving(coin_config, mosquitto.broker) as service:
        stall()
        await publish(mosquitto.broker, *[toss()] * 100)
        await eventually(lambda: "limits.backlog_bytes" in (service.problem or ""))
        size = service.registry.get_sample_value("tracker_backlog_bytes")
        await publish(mosquitto.broker, *[toss()] * 100)
        await asyncio.sleep(0.3)
        assert service.journal.backlog.size == size >= 1000
        stall()
        (runtime,) = service.runner.engine.runtimes.values()
        await eventually(lambda: runtime.counts["readings"] == 200 and service.problem is None)
