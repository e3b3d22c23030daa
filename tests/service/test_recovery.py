import asyncio
import json
import signal
import time

import pytest
from paho.mqtt.publish import multiple

from tests.rig import (
    TrackerProcess,
    eventually,
    free_port,
    message,
    payloads,
    publish,
    subscribed,
    tracker,
    wait_for,
)
from tests.service.test_service import POSTERIORS, heads_counted, toss
from tracker.service.mqtt.ingest import MAX_WAITING
from tracker.service.mqtt.redelivery import REMEMBERED_DELIVERIES
from tracker.service.storage import backlog


@pytest.mark.slow
async def test_what_was_journalled_survives_a_crash_of_the_broker(coin_config, mosquitto, tmp_path):
    stamped = [toss(ts=1.7e9 + n) for n in range(30)]
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as service:
        await publish(mosquitto.broker, *stamped[:20], toss(id="lab", ts=1.7e9 - 1))
        wait_for(lambda: service.metric('tracker_readings_total{model="coin"}') == 21)
        mosquitto.process.kill()
        mosquitto.process.wait()
        service.kill()
        mosquitto.start()
        service.start()
        async with subscribed(mosquitto.broker, POSTERIORS) as received:
            await publish(mosquitto.broker, toss(id="lab"), *stamped[10:])
            await eventually(lambda: received and json.loads(received[-1].payload)["ts"] == 1.7e9 + 29)
    assert heads_counted(payloads(received)[-1]) == 31


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.slow
async def test_a_slow_consumer_pushes_back_and_stays_connected(serving, mosquitto, tmp_path, qos):
    (tmp_path / "slow.yaml").write_text(
        "models: {slow: {family: particle, particles: 10000, vitals: {x: {mean: 0, sd: 1, timescale: 9}},"
        " inputs: {x: {sd: 1}}}}\nlimits: {backlog_bytes: 100000}"
    )
    broker, count, deepest = mosquitto.broker, 15_000, 0
    async with serving(tmp_path / "slow.yaml", broker, keepalive=10) as service:
        # Blocking the whole process for this could outlast the keep-alive on a busy machine.
        service.subscriber.link.pause()
        flood = [("sensors/slow/a", json.dumps({"x": 0.5, "note": "." * 100}), qos)] * count
        await asyncio.to_thread(multiple, flood, broker.host, broker.port)
        service.subscriber.link.resume()
        runner, deadline = service.runner, time.monotonic() + 120
        while runner.engine.runtimes["slow"].counts["readings"] < count and time.monotonic() < deadline:
            deepest = max(deepest, service.subscriber.intake.waiting)
            await asyncio.sleep(0.01)
    assert runner.engine.runtimes["slow"].counts["readings"] == count
    assert 0 < deepest < 2 * MAX_WAITING and service.traffic.connections == 1


@pytest.mark.slow
async def test_a_backlog_that_was_in_flight_is_taken_a_batch_at_a_time(
    serving, coin_config, mosquitto, tmp_path, monkeypatch
):
    """Mosquitto sends it all again ahead of its answer to the subscription."""
    count, batches, append = 40_000, [], backlog.append
    monkeypatch.setattr(
        backlog, "append", lambda *row: batches.append(len(row[2].deliveries)) or append(*row)
    )
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as first:
        first.process.send_signal(signal.SIGSTOP)
        await publish(mosquitto.broker, *[toss()] * count)
        first.process.send_signal(signal.SIGCONT)
        wait_for(lambda: first.metric('tracker_readings_total{model="coin"}') > 3000)
    async with serving(coin_config, mosquitto.broker) as service:
        (entity,) = service.runner.engine.runtimes["coin"].entities.values()
        await eventually(lambda: entity.seq >= count)
    assert entity.seq == count and max(batches, default=0) < REMEMBERED_DELIVERIES / 4


@pytest.mark.slow
async def test_readings_sent_during_a_clean_restart_are_waiting(coin_config, mosquitto, tmp_path):
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as service:
        async with subscribed(mosquitto.broker, POSTERIORS) as received:
            await publish(mosquitto.broker, *[toss()] * 300)
            assert await asyncio.to_thread(service.stop) == 0
            await publish(mosquitto.broker, *[toss()] * 300)
            await asyncio.to_thread(service.start)
            await eventually(lambda: len(received) >= 600)
    assert [heads_counted(p) for p in payloads(received)] == list(range(1, 601))


@pytest.mark.slow
async def test_the_service_rides_out_a_restart_of_the_broker(coin_config, mosquitto, tmp_path):
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as service:
        await publish(mosquitto.broker, *[toss()] * 500)
        mosquitto.stop()
        wait_for(lambda: not service.ready())
        assert service.get("/healthz")[0] == 200
        mosquitto.start()
        wait_for(service.ready)
        async with subscribed(mosquitto.broker, POSTERIORS) as received:
            await publish(mosquitto.broker, message("sensors/coin/a", {"toss": "heads", "id": "last"}))
            await eventually(lambda: received and json.loads(received[-1].payload)["seq"] == 501)
        assert service.metric("tracker_connections_total") == 2
    assert heads_counted(payloads(received)[-1]) == 501


@pytest.mark.slow
def test_without_a_broker_it_says_so_and_keeps_trying(coin_config, tmp_path):
    service = TrackerProcess(coin_config, f"mqtt://127.0.0.1:{free_port()}", tmp_path).start(wait=False)
    try:
        wait_for(lambda: "--broker embedded" in service.log.read_text())
        assert service.get("/readyz") == (503, "not connected to the broker\n")
        second = tracker(*service.arguments[:6], "--http", "127.0.0.1:0")
        assert second.returncode == 1 and "another tracker is using" in second.stderr
    finally:
        assert service.stop() == 0
