import asyncio
import time

import pytest

from tests.rig import eventually, publish, subscribed
from tests.service.mqtt.test_hearing import (
    WAIT,
    first_readings,
    refutations,
    require_only_the_silent_one_in_trouble,
    without_ticks,
    write_config,
)

pytestmark = pytest.mark.cluster


async def test_the_backlog_of_an_outage_is_read_before_any_partitions_timers_fire(start, mosquitto, tmp_path):
    broker, config = mosquitto.broker, write_config(tmp_path)
    async with subscribed(broker, "beliefs/m/+/alarm") as events:
        with without_ticks():
            first = await start(config, partitions=2)
            await publish(broker, *first_readings(now := time.time()))
            await eventually(lambda: first.node.traffic.messages_received == 3)
            await first.stop()
        await publish(broker, *refutations(now))
        await asyncio.sleep(WAIT)
        await start(config, partitions=2)
        await require_only_the_silent_one_in_trouble(events)
