"""Edits at a real broker."""

import asyncio
import json
from contextlib import closing

import pytest

from tests.rig import eventually, message, payloads, publish, subscribed
from tests.service.edits.rig import ALARM, BAYES
from tracker.engine import load_config
from tracker.service.app import Service


async def retained(broker):
    """Topic → payload. The marker comes after all that the broker had."""
    async with subscribed(broker, "beliefs/+/+/posterior", "homeassistant/#", "marker") as seen:
        await publish(broker, message("marker", 1))
        await eventually(lambda: seen and seen[-1].topic == "marker")
    return {each.topic: json.loads(each.payload) for each in seen[:-1]}


@pytest.mark.slow
async def test_an_edits_events_outlive_a_crash_after_its_checkpoint(serving, mosquitto, tmp_path):
    broker, path = mosquitto.broker, tmp_path / "tracker.yaml"
    path.write_text(json.dumps({"models": {"gone": BAYES | ALARM, "m": BAYES}, "home_assistant": True}))
    async with (
        subscribed(broker, "beliefs/+/e/alarm") as alarms,
        subscribed(broker, "+/+/notices") as notices,
    ):
        async with serving(path, broker):
            await publish(broker, *(message(f"sensors/{model}/e", {"s": "hi"}) for model in ("m", "gone")))
            await eventually(lambda: alarms)
        assert len(await retained(broker)) == 4

        path.write_text(json.dumps({"models": {"m": BAYES | {"prior": {"no": 0.8, "yes": 0.2}}}}))
        crashing = Service(load_config(path), broker, tmp_path / "state")
        with closing(crashing.database):
            await asyncio.wait_for(crashing.recover(), 30)
        async with serving(path, broker):
            await eventually(lambda: len(alarms) > 1 and notices)
    assert [alarm["active"] for alarm in payloads(alarms)] == [True, False]
    assert [(each["kind"], each["entities"]) for each in payloads(notices)] == [("model_removed", 1)]
    ((topic, posterior),) = (await retained(broker)).items()
    assert (topic, posterior["beliefs"]["ill"]["probs"]["yes"]) == (
        "beliefs/m/e/posterior",
        pytest.approx(0.5),
    )
