import asyncio
import json

import pytest

from tests.engine.rig import TABLE
from tests.rig import TrackerProcess, eventually, message, payloads, publish, subscribed


@pytest.mark.slow
async def test_an_alarm_outlives_a_kill_and_an_edit_and_a_new_subscriber_learns_of_it(mosquitto, tmp_path):
    broker, config = mosquitto.broker, tmp_path / "tracker.yaml"

    def write(**alarms):
        model = {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "alarms": alarms}
        config.write_text(json.dumps({"models": {"m": model | {"inputs": {"s": {"categorical": TABLE}}}}}))

    rule = {"of": "ill.yes", "raise": 0.7}
    write(kept=rule, gone=rule)
    with TrackerProcess(config, broker, tmp_path) as service:
        async with subscribed(broker, "beliefs/m/e/alarm") as alarms:
            await publish(broker, message("sensors/m/e", {"s": "hi"}))
            await eventually(lambda: len(alarms) >= 2)
            service.kill()
            await asyncio.to_thread(service.start)
            assert await asyncio.to_thread(service.stop) == 0
            # 0.8 is below the new level, so only the stored state can keep this alarm raised.
            write(kept=rule | {"raise": 0.85})
            await asyncio.to_thread(service.start)
            await eventually(lambda: not payloads(alarms)[-1]["active"])
        assert [alarm["rule"] for alarm in payloads(alarms) if not alarm["active"]] == ["gone"]
        async with subscribed(broker, "beliefs/m/e/posterior") as retained:
            await eventually(lambda: retained and payloads(retained)[-1]["alarms"] == {"kept": "warning"})
