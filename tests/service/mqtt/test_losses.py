import asyncio
from dataclasses import replace

import pytest

from tests.rig import Mosquitto, StockMosquitto, eventually, message, payloads, publish, subscribed
from tests.service.test_service import toss
from tracker.service.mqtt.losses import PACKET_IDS, Gaps

NOTICES = "beliefs/status/notices"


def ids(first, last):
    return [(n - 1) % PACKET_IDS + 1 for n in range(first, last + 1)]


def again(first, last):
    return [-each for each in ids(first, last)]


@pytest.mark.parametrize(
    ("connections", "on_mosquitto", "elsewhere"),
    [
        pytest.param([ids(1, 1000) + ids(1501, 1600) + ids(1602, 1700)], 501, 501, id="a full queue"),
        pytest.param([ids(1, 1000) + ids(61_001, 61_002)], 60_000, 60_000, id="most of the ids"),
        pytest.param([ids(65_000, 66_000)], 0, 0, id="wrap-around"),
        pytest.param([ids(65_000, 65_530) + ids(65_541, 65_600)], 10, 10, id="a gap across it"),
        pytest.param([ids(1, 500) + ids(503, 510) + ids(501, 502) + ids(511, 520)], 0, 0, id="overtaking"),
        pytest.param([ids(1, 500), again(400, 600) + ids(601, 700)], 0, 0, id="redeliveries"),
        pytest.param([ids(1, 500) + ids(511, 520), [*again(490, 500), *again(511, 520), 526]], 15, 10),
        pytest.param([ids(1, 40_000), ids(7, 300)], 0, 0, id="a broker back at its last save"),
        pytest.param([ids(1, 500), ids(1, 500)], 0, 0, id="numbers for each connection"),
        pytest.param([ids(1, 500) + ids(1, 300) + ids(401, 500)], None, 0, id="the lowest free id"),
        pytest.param([ids(1, 5) + ids(9, 500) + ids(600, 700)], 102, 0, id="a shared counter"),
        pytest.param([again(1, 300) + again(401, 500) + ids(601, 700)], 200, 0, id="several queues"),
    ],
)
def test_gaps_in_packet_ids_count_only_where_they_are_losses(connections, on_mosquitto, elsewhere):
    for mosquitto, expected in ((True, on_mosquitto), (False, elsewhere)):
        gaps = Gaps()
        for deliveries in connections:
            gaps.connected()
            for packet_id in deliveries:
                gaps.note(abs(packet_id), packet_id < 0)
        assert expected is None or gaps.take(mosquitto=mosquitto, final=True) == expected


@pytest.fixture
def stock(mosquitto, tmp_path_factory):
    with StockMosquitto(tmp_path_factory.mktemp("stock")) as server:
        yield server


def readings(service):
    return service.runner.engine.runtimes["coin"].counts["readings"]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.slow
async def test_what_stock_mosquitto_drops_during_an_outage_is_counted(serving, coin_config, stock, version):
    broker = replace(stock.broker, version=version)
    async with serving(coin_config, broker) as first:
        await eventually(lambda: first.subscriber.intake.watch.complete_until)
    await publish(broker, *[toss()] * 1500)
    async with subscribed(broker, NOTICES) as notices, serving(coin_config, broker) as service:
        await eventually(lambda: notices and readings(service) == 1000)
    (notice,) = payloads(notices)
    assert (notice["kind"], notice["count"], service.traffic.messages_lost) == ("messages_lost", 500, 500)
    assert notice["since"] == first.subscriber.intake.watch.complete_until < notice["until"]
    assert "max_queued_messages" in notice["message"]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.slow
async def test_a_burst_that_finds_the_tracker_busy_arrives_or_is_counted(
    serving, coin_config, stock, version
):
    broker, count = replace(stock.broker, version=version), 4000
    async with serving(coin_config, broker) as service:
        service.subscriber.link.pause()
        await publish(broker, *[toss()] * count)
        service.subscriber.link.resume()
        await eventually(lambda: readings(service) + service.traffic.messages_lost >= count)
    assert readings(service) + service.traffic.messages_lost == count
    # With MQTT 3.1.1, the broker has room for its queue and 20 in flight. The tracker's probes take some.
    assert readings(service) == count if version == "5" else 1000 <= readings(service) <= 1020


@pytest.mark.slow
async def test_an_access_list_that_hides_the_probe_only_delays_the_notice(serving, coin_config, tmp_path):
    (acl := tmp_path / "acl").write_text("topic readwrite #\n")
    with StockMosquitto(tmp_path, ["allow_anonymous true", f"acl_file {acl}"]) as stock:
        async with serving(coin_config, stock.broker):
            pass
        await publish(stock.broker, *[toss()] * 1200)
        async with serving(coin_config, stock.broker) as service:
            await eventually(lambda: readings(service) == 1000 and service.subscriber.current)
            assert not service.traffic.messages_lost
            await publish(stock.broker, toss())
            await eventually(lambda: service.traffic.messages_lost)
    assert (service.traffic.messages_lost, service.traffic.connections) == (200, 1)


@pytest.mark.parametrize("server", [StockMosquitto, Mosquitto])
@pytest.mark.slow
async def test_a_restart_is_reported_if_it_loses_the_session(
    serving, coin_config, mosquitto, tmp_path, server
):
    (folder := tmp_path / "broker").mkdir()
    with server(folder) as running:
        await publish(running.broker, *[message(f"sensors/coin/{n}", {}, retain=True) for n in range(200)])
        async with serving(coin_config, running.broker) as service:
            await publish(running.broker, *[toss()] * 200)
            await eventually(lambda: readings(service) == 200)
            await asyncio.to_thread(lambda: (running.stop(), running.start()))
            await eventually(lambda: service.traffic.connections == 2 and service.subscriber.current)
    assert service.notices.counts["session_lost"] == (server is StockMosquitto)
    assert not service.notices.counts["messages_lost"]


@pytest.mark.parametrize("server", ["nats_mqtt", "rabbitmq"])
@pytest.mark.slow
async def test_other_brokers_ways_of_numbering_are_no_loss(serving, coin_config, request, server):
    broker = request.getfixturevalue(server).broker
    async with serving(coin_config, broker):
        pass
    await publish(broker, *[toss()] * 300)
    async with serving(coin_config, broker) as service:
        await eventually(lambda: service.subscriber.current)
        assert service.traffic.messages_received >= 300
        await publish(broker, *[toss()] * 300)
        await eventually(lambda: readings(service) >= 600)
    assert not service.notices.counts.keys() & {"messages_lost", "session_lost"}
    assert service.traffic.connections == 1
