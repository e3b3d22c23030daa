import asyncio
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.brokers import NatsMqtt
from tests.rig import Mosquitto, eventually, message, payloads, publish, subscribed
from tests.service.test_service import POSTERIORS, heads_counted, toss
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection

NOTICES = "beliefs/status/notices"


@pytest.fixture
def limited(mosquitto, tmp_path):
    (folder := tmp_path / "limited").mkdir()
    return lambda *settings: Mosquitto(folder, ["allow_anonymous true", *settings])


@pytest.mark.parametrize(
    ("settings", "version", "limits"),
    [
        (["retain_available false"], "auto", ["retain"]),
        (["retain_available false"], "3.1.1", ["retain"]),
        (["max_qos 0"], "auto", ["publish_qos", "subscribe_qos"]),
        (["max_qos 0", "retain_available false"], "3.1.1", ["publish_qos", "retain", "subscribe_qos"]),
    ],
)
@pytest.mark.slow
async def test_the_service_works_within_a_brokers_limits_and_says_each_once(
    serving, coin_config, limited, settings, version, limits
):
    with limited(*settings) as server:
        async with (
            subscribed(server.broker, NOTICES) as notices,
            subscribed(server.broker, POSTERIORS) as posteriors,
            serving(coin_config, replace(server.broker, version=version)) as service,
        ):
            outbox = service.runner.outbox
            assert outbox._link.version == version.replace("auto", "5")
            await eventually(lambda: len(notices) == len(limits) and not len(outbox))
            outbox._link.close()
            await eventually(lambda: outbox.connections == 2)
            await publish(server.broker, *[toss()] * 3)
            await eventually(lambda: {json.loads(each.payload)["seq"] for each in posteriors} == {1, 2, 3})
            await eventually(lambda: service.problem is None and not len(outbox))
    told = {notice["limit"]: notice["message"] for notice in payloads(notices)}
    assert sorted(told) == limits and len(notices) == len(limits)
    assert all(("retain_available" if it == "retain" else "max_qos") in told[it] for it in limits)


async def test_the_service_says_at_its_start_that_nats_may_lose_readings(
    serving, coin_config, nats_mqtt, caplog
):
    async with subscribed(nats_mqtt.broker, NOTICES) as notices, serving(coin_config, nats_mqtt.broker):
        await eventually(lambda: notices)
    [notice] = payloads(notices)
    assert (notice["kind"], notice["limit"]) == ("broker_limit", "order")
    assert "too_late" in notice["message"] and notice["message"] in caplog.text


@pytest.mark.usefixtures("nats_mqtt")
@pytest.mark.parametrize("remedy", ["lateness", "max_ack_pending"])
async def test_each_remedy_saves_a_backlog_of_two_models_on_nats(serving, coin_config, tmp_path, remedy):
    text = coin_config.read_text() + "        lateness: 1d\n" * (remedy == "lateness")
    coin_config.write_text(text + text.partition("models:\n")[2].replace("coin:", "other:"))
    (folder := tmp_path / "narrow").mkdir()
    began = int(time.time()) - 40_000
    # The rare model's messages leave the session's window too small for the other's subscription.
    backlog = [
        message(
            f"sensors/{'coin' if number % 10 else 'other'}/a", {"toss": "heads", "ts": began + 60 * number}
        )
        for number in range(400)
    ]
    with NatsMqtt(folder, ['ack_wait: "1s"', "max_ack_pending: 50"]) as server:
        async with serving(coin_config, server.broker) as service:
            await eventually(lambda: service.problem is None)
        if remedy == "max_ack_pending":
            server.reload("max_ack_pending: 50", "max_ack_pending: 300")
        await publish(server.broker, *backlog)
        async with (
            subscribed(server.broker, POSTERIORS) as posteriors,
            subscribed(server.broker, "beliefs/rejected") as rejected,
            serving(coin_config, server.broker),
        ):

            def counted():
                return {each["model"]: heads_counted(each) for each in payloads(posteriors)}

            await eventually(lambda: rejected or counted() == {"coin": 360, "other": 40}, 30)
    assert not payloads(rejected)


@pytest.mark.parametrize("setting", ["retain_available false", "max_qos 0"])
async def test_a_client_without_a_will_finds_the_limits_of_an_older_broker(limited, setting):
    with limited(setting) as server:
        async with subscribed(server.broker, "t") as received:
            await publish(replace(server.broker, version="3.1.1"), message("t", 1, retain=True))
            await eventually(lambda: received)
    assert received[0].payload == b"1"


async def test_the_brokers_keepalive_and_window_are_taken(limited):
    with limited("max_keepalive 10", "max_inflight_messages 7") as server:
        async with MqttConnection(server.broker, ConnectionOptions(keepalive=60), version5=True) as link:
            assert (link._paho.keepalive, link.limits.send_window) == (10, 7)


async def test_a_broker_without_wildcards_is_not_sent_one(mosquitto):
    """Mosquitto always has them, so this changes what it said."""
    async with MqttConnection(mosquitto.broker, ConnectionOptions(), version5=True) as link:
        link.limits = link.limits.with_connack(SimpleNamespace(WildcardSubscriptionAvailable=0))
        refused = await asyncio.wait_for(link.subscribe(["a/+", "b", "c/#"]), 10)
    assert refused == ["a/+", "c/#"] and "Wildcard" in link.explain_refusal(refused)
