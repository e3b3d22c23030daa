"""What a new subscriber finds after the broker, or the tracker's own state, has gone back in time."""

import asyncio
import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.retained import WARD, Fleet, forget, restore_backup, retained, save_backup
from tests.rig import Mosquitto, eventually, message, payloads, publish, subscribed
from tracker.service import presence
from tracker.service.mqtt import connector, packet_ids, read_back
from tracker.service.mqtt.connection import MqttConnection

pytestmark = pytest.mark.slow

SCORES = "beliefs/ward/calibration"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(read_back, "QUIET", 0.05)
    monkeypatch.setattr(presence, "ECHO_SECONDS", 0.3)
    monkeypatch.setattr(presence, "ANSWER_SECONDS", 0.3)


@pytest.fixture
def fleet(mosquitto, tmp_path):
    return Fleet(mosquitto.broker, tmp_path)


async def compared(service, connections=1):
    await eventually(lambda: service.outbox.connections >= connections and service.reconciler.done)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_a_broker_that_lost_everything_gets_it_again_and_the_state_does_not_change(
    serving, fleet, mosquitto, version
):
    async with serving(fleet.config, replace(fleet.broker, version=version)) as service:
        await fleet.begin()
        before, runtime = await retained(fleet.broker), service.runner.engine.runtimes["ward"]
        states = {name: runtime.dump(name) for name in runtime.entities}
        forget(mosquitto)
        await compared(service, 2)
        assert await retained(fleet.broker) == before and len(before) == 8
        assert states == {name: runtime.dump(name) for name in runtime.entities}
    assert not service.notices.counts["state_behind"]


async def test_a_broker_that_went_back_to_its_last_save_is_put_right(serving, fleet, mosquitto):
    async with serving(fleet.config, fleet.broker) as service:
        await fleet.begin()
        save_backup(mosquitto)
        raised = await fleet.go_on()
        true = await retained(fleet.broker)
    restore_backup(mosquitto)
    assert await retained(fleet.broker) != true
    async with (
        subscribed(fleet.broker, "beliefs/+/+/alarm") as told,
        serving(fleet.config, fleet.broker) as service,
    ):
        await compared(service)
        assert service.subscriber.link.session_present
        assert await retained(fleet.broker) == true
    alarms = {each["entity"]: each for each in payloads(told)}
    assert alarms["worsens"] == raised | {"repeat": True}
    assert {name: (each["active"], each["repeat"]) for name, each in alarms.items()} == {
        "worsens": (True, True),
        "recovers": (False, True),
        "leaves": (False, True),
    }


async def test_a_broker_that_lost_nothing_is_told_nothing_again(serving, fleet, monkeypatch):
    # What a busy broker has not shown within the hurried wait is rightly told again.
    monkeypatch.setattr(read_back, "QUIET", 1.0)
    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
        await fleet.go_on()
    async with (
        subscribed(fleet.broker, "beliefs/ward/#", "homeassistant/#") as heard,
        serving(fleet.config, fleet.broker) as service,
    ):
        await compared(service)
        await retained(fleet.broker)
    assert [each for each in heard if not each.retain] == []


@pytest.mark.parametrize("cut_short", [False, True])
async def test_a_restored_state_folder_goes_on_from_what_subscribers_have(
    serving, fleet, tmp_path, monkeypatch, cut_short
):
    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    async with serving(fleet.config, fleet.broker):
        await fleet.go_on()
    newest = await retained(fleet.broker)
    await publish(fleet.broker, fleet.reading("recovers", 90))
    if cut_short:
        subscribe = MqttConnection.subscribe

        def one_of_them(link, filters, qos=1):
            return subscribe(
                link, [each if qos else each.replace("ward/+", "ward/recovers") for each in filters], qos
            )

        monkeypatch.setattr(MqttConnection, "subscribe", one_of_them)
    async with (
        subscribed(fleet.broker, "beliefs/ward/recovers/posterior") as heard,
        serving(fleet.config, fleet.broker, folder="backup") as service,
    ):
        await compared(service)
        await eventually(lambda: payloads(heard)[-1]["seq"] == 3)
        now = await retained(fleet.broker)
    assert [each["seq"] for each in payloads(heard)] == [2, 2, 3]
    assert now[topic := "beliefs/ward/worsens/posterior"] == newest[topic]
    assert service.runner.engine.runtimes["ward"].entities["worsens"].alarm_state.raised == {"ill": "warning"}
    assert now[topic := "beliefs/ward/arrives/posterior"] == newest[topic]
    assert service.notices.counts["state_behind"] == 1


@pytest.mark.parametrize("server", ["nats_mqtt", "rabbitmq"])
async def test_other_brokers_keep_a_later_posterior_and_are_told_nothing_again(
    serving, request, tmp_path, monkeypatch, server
):
    """RabbitMQ shows a retained message only to a subscription that names its topic."""
    monkeypatch.setattr("tracker.service.retained.SAMPLE", 1)
    fleet = Fleet(request.getfixturevalue(server).broker, tmp_path)
    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    async with (
        subscribed(fleet.broker, "beliefs/ward/+/+") as heard,
        serving(fleet.config, fleet.broker) as service,
    ):
        await compared(service)
        await publish(fleet.broker, fleet.reading("worsens", 120))
        await eventually(lambda: any(each.topic.endswith("worsens/alarm") for each in heard))
    newest, _ = (each for each in heard if not each.retain)
    async with serving(fleet.config, fleet.broker, folder="backup") as service:
        await compared(service)
    async with subscribed(fleet.broker, newest.topic) as heard:
        await eventually(lambda: heard)
    assert heard[-1].payload == newest.payload and service.notices.counts["state_behind"] == 1


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_where_it_may_not_read_it_repeats_everything_and_clears_what_it_removed(
    serving, tmp_path, monkeypatch, version
):
    """This is the access list that came with 0.1. It also hides the test of packet ids."""
    monkeypatch.setattr(packet_ids, "TEST_SECONDS", 0.2)
    monkeypatch.setattr(connector, "choose_connection", tests := Mock(wraps=connector.choose_connection))
    (tmp_path / "acl").write_text(
        "topic read sensors/#\ntopic read labels/#\ntopic read commands/#\n"
        "topic write beliefs/#\ntopic write homeassistant/#\nuser operator\ntopic readwrite #\n"
    )
    with Mosquitto(tmp_path, ["allow_anonymous true", f"acl_file {tmp_path}/acl"]) as server:
        fleet = Fleet(replace(server.broker, username="operator"), tmp_path)
        async with serving(fleet.config, replace(server.broker, version=version)) as service:
            await fleet.begin()
            save_backup(server)
            await fleet.go_on()
            true = await retained(fleet.broker)
            restore_backup(server)
            await compared(service, 2)
            await eventually(lambda: not service.problem)
            assert not service.presence.alone and tests.call_count == 1
            assert await retained(fleet.broker) == true


@pytest.mark.parametrize("other", ["a rival", "other models", "other readings, stopped"])
async def test_what_belongs_to_another_tracker_is_left_alone(serving, fleet, tmp_path, other):
    config, text = tmp_path / "other.yaml", fleet.config.read_text()
    edits = {"a rival": text, "other models": text.replace('"ward"', '"clinic"')}
    config.write_text(
        edits.get(other, json.dumps(json.loads(text) | {"topics": {"sensors": "b/{model}/{entity}"}}))
    )

    async def visit():
        before = await retained(fleet.broker)
        async with serving(config, fleet.broker, folder="other") as second:
            await compared(second)
            assert (await retained(fleet.broker)).items() >= before.items() - {("beliefs/status", b"offline")}

    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
        if other in edits:
            await visit()
    if other not in edits:
        await visit()


async def test_a_new_state_folder_keeps_its_predecessors_alarms_until_there_is_evidence(serving, fleet):
    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
    foreign = ("beliefs/ward/x/posterior", "homeassistant/device/x/config")
    await publish(fleet.broker, *(message(topic, b"{", retain=True) for topic in foreign))
    before = await retained(fleet.broker)
    async with (
        subscribed(fleet.broker, "beliefs/+/+/alarm") as told,
        serving(fleet.config, fleet.broker, folder="new") as service,
    ):
        await compared(service)
        now = await retained(fleet.broker)
        await publish(fleet.broker, fleet.reading("recovers", 60))
        await eventually(lambda: told)
    assert {topic for topic, _ in now.items() ^ before.items()} == {"beliefs/status", SCORES}
    assert json.loads(now[SCORES])["variables"]["ill"]["count"] == 0
    assert [(it["entity"], it["active"], it["seq"]) for it in payloads(told)] == [("recovers", False, 2)]
    assert service.notices.counts["state_behind"] == 1
    edited = WARD | {"prior": {"no": 0.8, "yes": 0.2}}
    fleet.config.write_text(json.dumps({"models": {"ward": edited}}))
    async with serving(fleet.config, fleet.broker, folder="new") as service:
        await compared(service)
        after = await retained(fleet.broker)
    old, new = (json.loads(each["beliefs/ward/leaves/posterior"]) for each in (now, after))
    assert (new["alarms"], new["ts"], new["seq"]) == ({"ill": "warning"}, old["ts"], 2)


async def test_discarded_entities_are_not_inherited_from_the_broker(serving, fleet):
    async with serving(fleet.config, fleet.broker):
        await fleet.begin()
    fleet.config.write_text(fleet.config.read_text().replace('"no"', '"well"'))
    async with serving(fleet.config, fleet.broker, discard_state=True) as service:
        await compared(service)
        assert not service.runner.engine.runtimes["ward"].entities
        assert (await retained(fleet.broker)).keys() <= {"beliefs/status", SCORES}


async def test_repeats_are_paced_and_never_overtake_a_live_posterior(serving, fleet, mosquitto):
    names, depths = [f"e{number}" for number in range(1500)], []
    async with serving(fleet.config, fleet.broker), subscribed(fleet.broker, "homeassistant/#") as announced:
        await publish(fleet.broker, *(fleet.reading(name, 60) for name in names))
        await eventually(lambda: len(announced) == len(names))
    forget(mosquitto)
    async with (
        subscribed(fleet.broker, "beliefs/+/+/posterior") as heard,
        serving(fleet.config, fleet.broker) as service,
    ):
        while not service.reconciler.done:
            await publish(fleet.broker, fleet.reading(names[len(depths)], 60))
            depths.append(len(service.outbox))
            await asyncio.sleep(0)
        await eventually(lambda: len({each.topic for each in heard}) == len(names))
    seqs = {}
    for posterior in payloads(heard):
        assert posterior["seq"] >= seqs.get(posterior["entity"], 0)
        seqs[posterior["entity"]] = posterior["seq"]
    assert max(depths) < len(names) / 2


async def test_a_broker_that_retains_nothing_hears_again_only_of_alarms(serving, tmp_path):
    with Mosquitto(tmp_path, ["allow_anonymous true", "retain_available false"]) as server:
        fleet = Fleet(server.broker, tmp_path)
        async with serving(fleet.config, fleet.broker):
            await fleet.begin()
        async with (
            subscribed(fleet.broker, "beliefs/ward/#") as heard,
            serving(fleet.config, fleet.broker) as service,
        ):
            await compared(service)
            await eventually(lambda: len(heard) >= 4)
    assert sorted(each.topic.removeprefix("beliefs/ward/") for each in heard) == [
        f"{entity}/{kind}" for entity in ("leaves", "recovers") for kind in ("alarm", "posterior")
    ]


async def test_a_topic_that_the_broker_refuses_does_not_hold_up_the_repeats(serving, tmp_path, monkeypatch):
    monkeypatch.setattr("tracker.service.retained.SURVEYED_TOGETHER", 1)
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\n")
    with Mosquitto(tmp_path, ["allow_anonymous true", f"acl_file {acl}"]) as server:
        fleet = Fleet(server.broker, tmp_path)
        async with serving(fleet.config, fleet.broker) as service:
            await fleet.begin()
            true = await retained(fleet.broker)
            acl.write_text("topic deny beliefs/ward/calibration\ntopic readwrite #\n")
            forget(server)
            await compared(service, 2)
            assert true.keys() - (await retained(fleet.broker)).keys() == {SCORES}
            # This Mosquitto hangs up after each refusal: of the repeat, and of any scores that were due.
            await eventually(lambda: not service.problem and not len(service.outbox))
            assert service.reconciler.done and service.traffic.events_refused in (1, 2)
