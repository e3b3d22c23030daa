from urllib.parse import unquote

import pytest

from tests.rig import eventually, message, payloads, publish, subscribed
from tests.service.test_service import POSTERIORS, toss


async def test_a_late_reading_follows_its_binding_after_a_restart(serving, coin_config, broker):
    start = 1_700_000_000
    binds = [
        message(f"commands/coin/{name}", {"command": "bind", "device": "bed", "ts": ts})
        for name, ts in (("ann", start), ("bob", start + 100))
    ]
    async with serving(coin_config, broker) as service:
        await publish(broker, *binds)
        await eventually(lambda: service.runner.engine.runtimes["coin"].counts["commands"] == 2)
    async with serving(coin_config, broker), subscribed(broker, POSTERIORS) as received:
        await publish(broker, toss("bed", ts=start + 150), toss("bed", ts=start + 50))
        await eventually(lambda: len(received) == 2)
    assert [posterior["entity"] for posterior in payloads(received)] == ["bob", "ann"]


@pytest.mark.slow
async def test_the_last_belief_of_a_burst_goes_out_by_timer(serving, coin_config, broker):
    coin_config.write_text(coin_config.read_text() + "    publishing: {min_interval: 0.5s}\n")
    async with serving(coin_config, broker), subscribed(broker, POSTERIORS) as received:
        await publish(broker, *[toss(ts=1_700_000_000 + i) for i in range(20)])
        await eventually(lambda: received and payloads(received)[-1]["ts"] == 1_700_000_019)
    assert [posterior["seq"] for posterior in payloads(received)] == list(range(1, len(received) + 1))
    assert len(received) < 20


async def test_odd_ids_get_topics_of_their_own_and_no_metric_series(serving, coin_config, mosquitto):
    broker, names = mosquitto.broker, ["a/b", "bed 7", "é", "<script>", *map(str, range(200))]
    async with serving(coin_config, broker) as service, subscribed(broker, POSTERIORS) as received:

        def series():
            return sum(len(metric.samples) for metric in service.registry.collect())

        await publish(broker, toss())
        await eventually(lambda: received)
        before = series()
        await publish(broker, *map(toss, names))
        await eventually(lambda: len(received) == len(names) + 1)
        assert series() == before
    assert [unquote(item.topic.split("/")[2]) for item in received[1:]] == names
