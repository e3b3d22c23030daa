import asyncio
import json
import random

import pytest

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


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_kills_under_load_lose_no_reading_and_double_none(coin_config, mosquitto, tmp_path, version):
    broker, chance, rounds, each = mosquitto.broker, random.Random(1), 4, 1000
    with TrackerProcess(coin_config, broker, tmp_path, "--mqtt-version", version) as service:
        async with subscribed(broker, POSTERIORS, "beliefs/status") as received:
            for _ in range(rounds):
                sending = asyncio.create_task(publish(broker, *[toss("a"), toss("b")] * each))
                await asyncio.sleep(chance.uniform(0.02, 0.15))
                service.kill()
                await sending
                await asyncio.to_thread(service.start)
            await publish(broker, toss("end"))
            await eventually(lambda: any("/end/" in item.topic for item in received[-5:]))
    assert b"offline" in [item.payload for item in received]
    for entity in "ab":
        posteriors = payloads(item for item in received if f"/{entity}/" in item.topic)
        assert {p["seq"] for p in posteriors} == set(range(1, rounds * each + 1))
        assert all(heads_counted(p) == p["seq"] for p in posteriors)


async def test_readings_sent_during_a_clean_restart_are_waiting(coin_config, mosquitto, tmp_path):
    with TrackerProcess(coin_config, mosquitto.broker, tmp_path) as service:
        async with subscribed(mosquitto.broker, POSTERIORS) as received:
            await publish(mosquitto.broker, *[toss()] * 300)
            assert await asyncio.to_thread(service.stop) == 0
            await publish(mosquitto.broker, *[toss()] * 300)
            await asyncio.to_thread(service.start)
            await eventually(lambda: len(received) >= 600)
    assert [heads_counted(p) for p in payloads(received)] == list(range(1, 601))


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


def test_without_a_broker_it_says_so_and_keeps_trying(coin_config, tmp_path):
    service = TrackerProcess(coin_config, f"mqtt://127.0.0.1:{free_port()}", tmp_path).start(wait=False)
    try:
        wait_for(lambda: "--broker embedded" in service.log.read_text())
        assert service.get("/readyz") == (503, "not connected to the broker\n")
        second = tracker(*service.arguments[:6], "--http", "127.0.0.1:0")
        assert second.returncode == 1 and "another tracker is using" in second.stderr
    finally:
        assert service.stop() == 0
