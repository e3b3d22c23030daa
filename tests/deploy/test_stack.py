import asyncio
import json
import shutil
import urllib.error

import aiomqtt
import pytest

from tests.conftest import ROOT
from tests.deploy.stack import Stack, fetch, login
from tests.rig import eventually, message, payloads, publish, subscribed
from tracker.errors import TrackerError


async def test_simulated_readings_reach_an_operator_and_prometheus(tmp_path, image):
    config = shutil.copytree(ROOT / "scenarios" / "ward", tmp_path / "config")
    with (config / "tracker.yaml").open("a") as file:
        file.write("metrics: {entities: [ward]}\n")
    with Stack(tmp_path, image=image, CONFIG_DIR=config) as stack:
        stack.start("prometheus")
        stack.up("mosquitto", "tracker", "simulator")
        operator = login(stack, "operator")
        async with subscribed(operator, "beliefs/ward/+/posterior") as posteriors:
            await eventually(lambda: posteriors)
        entity = payloads(posteriors)[0]["entity"]
        async with subscribed(operator, "beliefs/ward/+/reply") as replies:
            await publish(operator, message(f"commands/ward/{entity}", {"command": "query"}))
            await eventually(lambda: replies)

        stack.wait(stack.healthy, "prometheus")
        stack.wait(stack.query, f'tracker_entity_probability{{entity="{entity}"}}')
        stack.wait(stack.query, 'tracker_labels_total{model="ward"} > 0')
        assert stack.query("tracker_events_refused_total") == [0]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(f"http://127.0.0.1:{stack.ports['tracker']}/metrics")

        assert stack.stop("mosquitto") == 0
        stack.wait(lambda: not stack.healthy("tracker"))
        assert not stack.healthy("mosquitto")
        assert [stack.stop(name) for name in ("simulator", "tracker", "prometheus")] == [0, 0, 0]
        assert not any(stack.secret(name) in stack.logs() for name in stack.file["secrets"])


async def test_a_backlog_outlasts_the_tracker_and_the_broker(tmp_path, coin_config, image):
    config = tmp_path / "config"
    config.mkdir()
    shutil.copy(coin_config, config)
    tosses = [message("sensors/coin/c", {"toss": "heads"})] * 1500
    with Stack(tmp_path, image=image, CONFIG_DIR=config) as stack:
        stack.up("mosquitto", "tracker")
        stack.stop("tracker")
        await publish(login(stack, "device"), *tosses)
        stack.stop("mosquitto")
        stack.up("mosquitto")
        await publish(login(stack, "device"), *tosses, message("sensors/coin/last", {"toss": "heads"}))
        async with subscribed(login(stack, "operator"), "beliefs/coin/+/posterior") as posteriors:
            stack.start("tracker")
            await eventually(lambda: posteriors and "/last/" in posteriors[-1].topic)
    probs = json.loads(posteriors[-2].payload)["beliefs"]["bias"]["probs"]
    assert probs["heavy"] / probs["fair"] == pytest.approx(1.002**3000)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("broker")) as stack:
        stack.up("mosquitto")
        yield stack


@pytest.mark.parametrize(
    "credentials", [{}, {"username": "tracker"}, {"username": "tracker", "password": "x"}]
)
async def test_the_broker_wants_a_password(broker, credentials):
    with pytest.raises(aiomqtt.MqttError, match="Not authorized"):
        async with aiomqtt.Client("127.0.0.1", broker.ports["mosquitto"], **credentials):
            pass


@pytest.mark.parametrize(
    ("user", "allowed"),
    [
        ("device", {"sensors"}),
        ("simulator", {"sensors", "labels"}),
        ("operator", {"labels", "commands"}),
        ("tracker", {"beliefs", "replies", "homeassistant"}),
        ("health", set()),
    ],
)
async def test_a_user_publishes_only_where_it_should(broker, user, allowed):
    for root in ("sensors", "labels", "commands", "beliefs", "replies", "homeassistant", "other"):
        sending = publish(login(broker, user), message(f"{root}/m/e", {}))
        if root in allowed:
            await sending
        else:
            with pytest.raises(TrackerError, match="refused"):
                await sending


async def test_only_an_operator_reads_beliefs(broker):
    async with (
        subscribed(login(broker, "device"), "#") as device,
        subscribed(login(broker, "simulator"), "#") as simulator,
        subscribed(login(broker, "health"), "#") as health,
        subscribed(login(broker, "operator"), "#") as operator,
    ):
        await publish(login(broker, "tracker"), message("beliefs/m/e/posterior", {}))
        await eventually(lambda: operator)
        await asyncio.sleep(0.1)
    assert device == simulator == health == []


async def test_the_tracker_hears_what_it_retains_and_the_marker_of_a_move_and_no_other_event(broker):
    tracker = login(broker, "tracker")
    allowed = ["beliefs/m/e/posterior", "beliefs/m/calibration", "homeassistant/device/x/config"]
    allowed += ["beliefs/status", "beliefs/status/trackers/1", "beliefs/status/move/1"]
    denied = ["beliefs/m/e/alarm", "beliefs/m/e/reply", "beliefs/rejected", "homeassistant/sensor/x/state"]
    async with subscribed(tracker, "beliefs/#", "homeassistant/#") as heard:
        await publish(tracker, *(message(topic, {}) for topic in denied + allowed))
        await eventually(lambda: len(heard) >= len(allowed))
    assert [each.topic for each in heard] == allowed
