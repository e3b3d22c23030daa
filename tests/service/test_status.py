"""The status topic, and two trackers on one broker."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import skip_or_fail
from tests.rig import (
    MOSQUITTO,
    Mosquitto,
    TrackerProcess,
    eventually,
    message,
    payloads,
    publish,
    subscribed,
    wait_for,
)
from tracker.engine import load_config
from tracker.service import app, presence, status
from tracker.service.app import Service
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.tasks import in_background

STATUS, NOTICES = "beliefs/status", "beliefs/status/notices"
PLUGIN = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(app, "STATUS_GRACE", 0.5)
    monkeypatch.setattr(status, "RECOVERY", 0.1)


def said(received):
    return [each.payload.decode() for each in received]


def rivals(service):
    return service.registry.get_sample_value("tracker_rivals")


@pytest.mark.slow
async def test_a_full_disk_says_offline_until_there_is_room(serving, coin_config, mosquitto):
    async with (
        subscribed(mosquitto.broker, STATUS) as heard,
        serving(coin_config, mosquitto.broker) as service,
    ):
        db = service.database.db
        db.execute("PRAGMA max_page_count = 1")
        await publish(mosquitto.broker, message("sensors/coin/a", {"toss": "heads", "pad": "x" * 50_000}))
        await eventually(lambda: len(heard) == 2)
        assert "full" in service.problem
        db.execute("PRAGMA max_page_count = 1000000")
        await eventually(lambda: len(heard) == 3)
        assert said(heard) == ["online", "offline", "online"]


@pytest.mark.slow
async def test_a_reading_connection_that_stays_down_says_offline_and_a_hiccup_does_not(
    serving, coin_config, mosquitto, monkeypatch
):
    monkeypatch.setattr(app, "STATUS_GRACE", 1.5)
    broker = mosquitto.broker
    async with subscribed(broker, STATUS) as heard, serving(coin_config, broker) as service:

        async def take_the_session():
            options = ConnectionOptions(session=service.database.client_id())
            async with MqttConnection(broker, options, version5=True):
                await eventually(lambda: service.problem)

        await take_the_session()
        await eventually(lambda: not service.problem)
        await asyncio.sleep(0.2)
        assert said(heard) == ["online"]
        while len(heard) == 1:
            await take_the_session()
            await eventually(lambda: not service.problem or len(heard) > 1)
        await eventually(lambda: len(heard) == 3)
        assert said(heard) == ["online", "offline", "online"]


async def test_a_will_that_comes_late_is_corrected(serving, coin_config, broker):
    async with subscribed(broker, STATUS) as heard, serving(coin_config, broker) as service:
        await eventually(lambda: heard and service.presence.settled)
        await publish(broker, message(STATUS, b"offline", retain=True))
        await eventually(lambda: len(heard) == 3)
        assert said(heard) == ["online", "offline", "online"]


async def test_two_trackers_notice_each_other_and_one_stays_online(serving, coin_config, broker):
    async with (
        subscribed(broker, STATUS) as heard,
        subscribed(broker, NOTICES) as notices,
        serving(coin_config, broker) as first,
    ):
        async with serving(coin_config, broker, folder="second") as second:
            await eventually(lambda: len(notices) == 2)
            assert (rivals(first), rivals(second)) == (1, 1)
        await eventually(lambda: len(notices) == 3 and len(heard) == 4)
        assert (rivals(first), said(heard)[-2:]) == (0, ["offline", "online"])
    told = [(each["kind"], each["active"]) for each in payloads(notices)]
    assert told == [("second_tracker", True), ("second_tracker", True), ("second_tracker", False)]


@pytest.mark.slow
async def test_a_copy_of_the_state_folder_is_noticed_by_both_and_shows_at_readyz(
    serving, coin_config, mosquitto, tmp_path, caplog
):
    async with serving(coin_config, mosquitto.broker):
        pass
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    copy = TrackerProcess(coin_config, mosquitto.broker, tmp_path)
    async with serving(coin_config, mosquitto.broker, folder="copy") as service:
        try:
            copy.start(wait=False)
            await eventually(lambda: rivals(service))
            await asyncio.to_thread(wait_for, lambda: "a second tracker" in copy.get("/readyz")[1])
        finally:
            copy.kill()
        await eventually(lambda: not rivals(service))
    assert "a copy of this state folder" in caplog.text and "a copy of this" in copy.log.read_text()


@pytest.mark.slow
async def test_other_models_and_an_earlier_life_are_no_rivals(
    serving, coin_config, mosquitto, tmp_path, monkeypatch
):
    monkeypatch.setattr(presence, "ANSWER_SECONDS", 0.3)
    broker, other = mosquitto.broker, tmp_path / "other.yaml"
    other.write_text(coin_config.read_text().replace("coin:", "die:"))
    async with subscribed(broker, "beliefs/status/trackers/+") as claims, serving(coin_config, broker):
        await eventually(lambda: claims)
    # As a broker's older save would have it.
    await publish(broker, message(claims[0].topic, claims[0].payload, retain=True))
    async with serving(coin_config, broker) as first, serving(other, broker, folder="other") as second:
        await eventually(lambda: first.presence.alone and second.presence.alone)
    assert not first.notices.counts and not second.notices.counts


@pytest.mark.slow
async def test_a_refused_subscription_says_offline_and_never_online(coin_config, tmp_path):
    rules = tmp_path / "security.json"
    allowed = dict.fromkeys(["publishClientSend", "publishClientReceive", "unsubscribe"], True)
    role = {"rolename": "r", "acls": [{"acltype": "subscribePattern", "topic": "beliefs/#", "allow": True}]}
    group = {"groupname": "g", "roles": [{"rolename": "r"}]}
    settings = {"roles": [role], "groups": [group], "anonymousGroup": "g", "clients": []}
    rules.write_text(json.dumps(settings | {"defaultACLAccess": allowed | {"subscribe": False}}))
    if not (PLUGIN and MOSQUITTO):
        skip_or_fail("Mosquitto's dynamic security plugin is not installed")
    with Mosquitto(
        tmp_path, ["allow_anonymous true", f"plugin {PLUGIN}", f"plugin_opt_config_file {rules}"]
    ) as it:
        service = Service(load_config(coin_config), it.broker, tmp_path / "state")
        async with subscribed(it.broker, STATUS) as heard, in_background(service.run(asyncio.Event())):
            await eventually(lambda: heard)
            assert said(heard) == ["offline"] and "refuses the subscription" in service.problem


@pytest.mark.slow
async def test_a_misspelt_path_is_told_of_once(serving, mosquitto, caplog, tmp_path):
    config = tmp_path / "tracker.yaml"
    route = {"topic": "home/{entity}", "model": "m", "read": {"motion": "ocupancy", "door": "door"}}
    config.write_text(json.dumps({"models": {"m": {"family": "room"}}, "routes": [route]}))
    async with subscribed(mosquitto.broker, NOTICES) as heard, serving(config, mosquitto.broker) as service:
        await publish(mosquitto.broker, *[message("home/hall", {"occupancy": True})] * 40)
        await eventually(lambda: heard and service.runner.engine.router.ignored == 40)
    (notice,) = payloads(heard)
    assert (notice["kind"], notice["key"]) == ("path_unmatched", "routes.0.read.motion")
    assert "the nearest key is 'occupancy'" in notice["message"] and caplog.text.count(notice["message"]) == 1
