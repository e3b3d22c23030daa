import asyncio
import json
import time

import pytest

from tests.cluster.chaos import CONFIG, endure
from tests.cluster.rig import Nats, judging
from tests.rig import eventually, message, publish
from tests.web.rig import client
from tracker.engine import Engine, load_config
from tracker.engine.partition.ownership import partition_of
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection

pytestmark = pytest.mark.cluster

PAST = float(int(time.time()) - 10**6)
PARTICLES = """
models:
  vitals:
    family: particle
    particles: 70000
    refresh: null
    vitals: {hr: {mean: 80, sd: 15, timescale: 30min}}
    inputs: {hr: {sd: 3}}
"""


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "tracker.yaml").write_text(CONFIG)
    return path


def readings(entity, steps, spacing=1, model="ward"):
    return [
        message(f"sensors/{model}/{entity}", {"ts": PAST + n * spacing, "hr": 70 + n % 25}) for n in steps
    ]


def replayed(config, messages):
    engine = Engine(load_config(config))
    return engine, {
        event.topic: json.loads(event.encode()) for each in messages for event in engine.handle(each)
    }


async def test_nothing_is_lost_or_doubled_when_nodes_and_a_server_fail(nats_server, mosquitto, tmp_path):
    with Nats(tmp_path) as servers:
        await endure(tmp_path, servers, mosquitto.broker, seed=1)


async def test_unstamped_readings_that_were_appended_but_not_acknowledged_count_once(
    start, config, mosquitto, monkeypatch
):
    toss = message("sensors/coin/c", {"toss": "heads"})
    async with judging(mosquitto.broker) as judge:
        first = await start(config)
        for each in first.node.subscribers:
            monkeypatch.setattr(each.link, "acknowledge", lambda packet_id: None)
        await publish(mosquitto.broker, *[toss] * 300)
        await eventually(lambda: judge.count() == 300)
        await first.crash()
        await publish(mosquitto.broker, *[toss] * 50)
        second = await start(config, lease=0.5)
        sample = second.node.registry.get_sample_value
        await eventually(lambda: sample("tracker_messages_redelivered_total") == 300 and judge.count() >= 350)
        await second.stop()
    assert judge.count() == judge.newest("coin", "c")["seq"] == 350
    assert judge.newest("coin", "c")["beliefs"]["bias"]["probs"]["heavy"] == pytest.approx(
        1 / (1 + 1.002**-350)
    )


async def test_states_and_payloads_over_a_megabyte_change_hands(start, tmp_path, mosquitto):
    (config := tmp_path / "tracker.yaml").write_text(PARTICLES)
    sent = readings("ann", range(3), model="vitals")
    sent.append(message("sensors/vitals/ann", {"ts": PAST + 3, "hr": 77, "padding": "x" * 3_000_000}))
    engine, expected = replayed(config, sent)
    assert len(engine.runtimes["vitals"].dump("ann")) > 2**20
    async with judging(mosquitto.broker) as judge:
        first = await start(config)
        await publish(mosquitto.broker, *sent[:3])
        await eventually(lambda: judge.count() == 3)
        await first.stop()
        await start(config)
        await publish(mosquitto.broker, sent[3])
        await eventually(lambda: judge.count() == 4)
    assert judge.newest("vitals", "ann")["beliefs"] == expected["beliefs/vitals/ann/posterior"]["beliefs"]


async def test_a_late_label_finds_its_posterior_after_a_takeover(start, config, mosquitto):
    sent = readings("ann", range(300), spacing=60)
    labels = [message("labels/ward/ann", {"ts": PAST + 60 * n + 1, "sepsis": "yes"}) for n in (3, 150, 299)]
    async with judging(mosquitto.broker) as judge:
        first = await start(config)
        await publish(mosquitto.broker, *sent, labels[0])
        await eventually(lambda: judge.scores("ward", "sepsis")["count"] == 1)
        await first.stop()
        second = await start(config)
        runs = [
            run for each in second.node.engines for run in each.runtimes["ward"].scorer.history.runs.values()
        ]
        assert sum(len(run.times) for run in runs) < 40
        await publish(mosquitto.broker, *labels)
        await eventually(lambda: judge.scores("ward", "sepsis")["count"] >= 3)
    expected = replayed(config, sent + labels)[1]["beliefs/ward/calibration"]
    assert judge.last["beliefs/ward/calibration"] == expected


async def test_a_device_feeds_an_entity_on_another_node_across_a_crash(start, config, mosquitto):
    device, entity = (next(f"x{n}" for n in range(99) if partition_of(f"x{n}", 4) == p) for p in (0, 3))
    bind = message(f"commands/ward/{entity}", {"command": "bind", "device": device, "ts": PAST - 1})
    sent = readings(device, range(40))
    async with judging(mosquitto.broker) as judge:
        first, second = await start(config), await start(config)
        assert (first.node.scope, second.node.scope) == ("partitions 0-1 of 4", "partitions 2-3 of 4")
        await publish(mosquitto.broker, bind)
        await eventually(lambda: any(each.runtimes["ward"].bindings.devices for each in first.node.engines))
        await publish(mosquitto.broker, *sent[:20])
        await eventually(lambda: judge.count() == 20)
        await first.crash()
        await publish(mosquitto.broker, *sent[20:])
        await eventually(lambda: judge.count() == 40)
        assert second.node.registry.get_sample_value("tracker_cluster_partitions") == 4
    expected = replayed(config, [bind, *sent])[1][f"beliefs/ward/{entity}/posterior"]
    assert judge.newest("ward", entity)["beliefs"] == expected["beliefs"]
    assert set(judge.others["beliefs/status"]) == {b"online"}


async def test_an_accepted_normal_outlasts_a_crash(start, config, mosquitto):
    config.write_text("models: {m: {family: anomaly, learning: 40, refresh: null, inputs: {x: {}}}}")
    sent = [message("sensors/m/e", {"ts": PAST + n, "x": n**2 % 17 + 900 * (n >= 80)}) for n in range(170)]
    sent.insert(100, message("commands/m/e", {"command": "accept"}))
    async with judging(mosquitto.broker) as judge:
        first, done = await start(config), 0
        for end in (100, 101, 110):  # Commands and readings have no order between them.
            await publish(mosquitto.broker, *sent[done:end])
            await eventually(lambda end=end: judge.count() == end)
            done = end
        await first.crash()
        await publish(mosquitto.broker, *sent[done:])
        await start(config, lease=0.5)
        await eventually(lambda: judge.count() == len(sent))
    judge.require(judge.replay(load_config(config), sent))
    said = [judge.posteriors["m", "e"][seq][0] for seq in (100, 101, len(sent))]
    seen = [(each["status"], bool(each["anomaly"]["inputs"])) for each in said]
    assert seen == [("ok", True), ("learning", False), ("ok", False)]


async def test_a_restart_after_a_full_stop_takes_a_backlog_of_days_in_order(start, config, mosquitto):
    sent = [each for n in range(400) for bed in "abc" for each in readings(bed, [n], spacing=600)]
    async with judging(mosquitto.broker) as judge:
        first = await start(config)
        await publish(mosquitto.broker, *sent[:30])
        await eventually(lambda: judge.count() == 30)
        await first.stop()
        await eventually(lambda: judge.last["beliefs/status"] == b"offline")
        await publish(mosquitto.broker, *sent[30:])
        await start(config)
        await eventually(lambda: judge.count() == len(sent) or judge.others["beliefs/rejected"])
    assert not judge.others["beliefs/rejected"]
    expected = replayed(config, sent)[1]
    for bed in "abc":
        assert judge.newest("ward", bed)["beliefs"] == expected[f"beliefs/ward/{bed}/posterior"]["beliefs"]


async def test_timers_fire_again_alike_after_a_crash(start, config, mosquitto):
    config.write_text(CONFIG.replace("refresh: null", "refresh: 0.3s").replace("0.000", "0."))
    async with judging(mosquitto.broker) as judge:
        first = await start(config)
        await publish(mosquitto.broker, message("sensors/ward/ann", {"hr": 500}))
        await eventually(lambda: judge.count() >= 3)
        await first.crash()
        await start(config, lease=0.5)
        copies = judge.posteriors["ward", "ann"]
        await eventually(lambda: len(copies[3]) == 2)
    assert all(copies[seq][0] == copies[seq][1] for seq in (1, 2, 3))


async def test_retained_messages_are_fetched_when_the_subscriptions_are_new(start, config, mosquitto):
    await publish(mosquitto.broker, message("commands/ward/ann", {"command": "reset"}, retain=True))
    async with judging(mosquitto.broker) as judge:
        await start(config)
        await eventually(lambda: judge.others["beliefs/rejected"])
    assert "retained command" in judge.last["beliefs/rejected"]["reason"]


async def test_a_replaced_worker_loses_its_connection_and_does_not_take_it_back(start, config, mosquitto):
    running = await start(config, partitions=1)
    node, (worker,) = running.node, running.node.workers
    name = node.membership.node

    def give_away(roster):
        roster.holders["partition"][0] = "successor", roster.epoch + 1

    await node.membership.amend(give_away)
    async with MqttConnection(
        mosquitto.broker, ConnectionOptions(session=node.membership.roster.client_id("p")), version5=True
    ) as link:
        await eventually(lambda: node.membership.node != name)
        await asyncio.sleep(0.3)
        assert worker.runner.outbox.problem and not link.lost.done()


async def test_a_new_holder_charts_and_scores_history_that_has_been_archived(start, coin_config, mosquitto):
    began = int(time.time()) - 700
    tosses = [{"ts": began + second, "toss": "heads"} for second in range(600)]
    async with judging(mosquitto.broker) as judge:
        first = await start(coin_config, partitions=1)
        await publish(mosquitto.broker, *(message("sensors/coin/c", each) for each in tosses))
        await eventually(lambda: judge.count() == 600)
        await first.stop()
        second = await start(coin_config, partitions=1)
        await publish(mosquitto.broker, message("labels/coin/c", {"ts": began + 9, "bias": "heavy"}))
        await eventually(lambda: judge.scores("coin", "bias")["count"] == 1)
        assert judge.scores("coin", "bias")["brier"] == pytest.approx((1 - 1 / (1 + 1.002**-10)) ** 2)
        await second.stop()
    third = await start(coin_config, partitions=1)
    async with client(third.node) as http:
        view = (await (await http.get("/api/entity?model=coin&id=c&span=3600")).json())["view"]
    assert view["past"]["times"][0] < began + 20
