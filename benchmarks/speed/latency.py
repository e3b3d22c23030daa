"""From a sensor's publishing to a subscriber's receiving, at 2,000 messages a second, for 20 seconds.

The service is held against the echo's time plus that of one commit to a journal on the same disk.
"""

import asyncio
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.speed.measure import Row
from benchmarks.speed.traffic import ENTITIES, loop, service, workload
from tests.rig import Mosquitto, eventually, subscribed
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.storage.backlog import Batch, append
from tracker.service.storage.sqlite import Database

SECONDS = 20
RATE = 2000
LEVELS = {"median": 50, "99th percentile": 99}


def delays(consumer, rate):
    async def measure(broker):
        async with (
            subscribed(broker, "beliefs/+/+/posterior") as received,
            MqttConnection(broker, ConnectionOptions(), version5=True) as sensor,
        ):
            start = time.monotonic()
            for n in range(count):
                await asyncio.sleep(start + n / rate - time.monotonic())
                reading = json.dumps({"ts": time.time(), "hr": 70 + n % 37})
                sensor.publish(f"sensors/ward/bed-{n % ENTITIES}", reading.encode(), False)
                sensor.flush()
            await eventually(lambda: len(received) >= count)
        return [each.at - json.loads(each.payload)["ts"] for each in received]

    count = int(SECONDS * rate)
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(folder) as server,
        consumer(server.broker, Path(folder)),
    ):
        return asyncio.run(measure(server.broker))


def commits():
    batch, times = Batch(list(workload(1)), [1]), []
    with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder))) as store:
        for position in range(2000):
            began = time.perf_counter()
            append(store, position, batch)
            times.append(time.perf_counter() - began)
    return times


def rows(data):
    ours, echo, commit = delays(service, RATE), delays(loop, RATE), commits()
    for name, level in LEVELS.items():
        own, peer, floor = (np.percentile(times, level) for times in (ours, echo, commit))
        work = f"Latency at {RATE:,} a second, {name}"
        yield Row(work, own, "The echo and a commit", peer + floor, 0.5, "a commit", floor)
