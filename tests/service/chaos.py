"""Keeps a real service under load while things fail, and compares its output with a replay."""

import asyncio
import json
import random
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

from tests.rig import Mosquitto, TrackerProcess, eventually, message, publish, wait_for
from tracker.engine import Engine, load_config
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.tasks import in_background

CONFIG = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.02}, yes: {no: 0.05}}
    refresh: null
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 30}, yes: {mean: 84, sd: 30}}, every: irregular}
"""
FAULTS = ("kill", "cut", "restart")
ENTITIES = 20
BURST = 1000
OUTAGE = 80
"""How many bursts queue at the broker in an outage: more messages than there are packet ids."""


class Wire:
    """A TCP relay between the service and the broker, which can be cut."""

    def __init__(self, broker):
        self._broker, self._writers = broker, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = Broker("127.0.0.1", self._server.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _relay(self, reader, writer):
        async def carry(source, sink):
            with suppress(OSError):
                while (data := await source.read(65536)) and not sink.is_closing():
                    sink.write(data)
            sink.close()

        try:
            far_reader, far_writer = await asyncio.open_connection(self._broker.host, self._broker.port)
        except OSError:
            writer.close()
            return
        self._writers += [writer, far_writer]
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def endure(folder, faults, *, seed=0, version="5"):
    """Returns how many readings were sent and how many posteriors came twice. Asserts that none was wrong.

    Half of the entities send neither `ts` nor `id`, and few distinct values, so that only the service's own
    memory of deliveries can keep them from counting twice.
    """
    folder, chance, clock = Path(folder), random.Random(seed), count(int(time.time()) - 10**7)
    (folder / "tracker.yaml").write_text(CONFIG)
    sent, received, subscribed = defaultdict(list), defaultdict(list), asyncio.Event()

    def burst():
        for _ in range(BURST):
            number = chance.randrange(ENTITIES)
            reading = {"hr": chance.choice([70, 95])}
            if number % 2:
                reading["ts"] = next(clock) - chance.choice([0, 0, 0, 50.5])
            sent[f"e{number}"].append(reading)
            yield message(f"sensors/ward/e{number}", reading)

    def note(link, delivery):
        posterior = json.loads(delivery.payload)
        received[posterior["entity"], posterior["seq"]].append(posterior)
        link.acknowledge(delivery.mid)

    async def subscribe(link):
        if not link.session_present:
            await link.subscribe(["beliefs/+/+/posterior"])
        subscribed.set()

    with Mosquitto(folder) as server:
        listener = stay_connected(server.broker, ConnectionOptions(note, session="judge"), subscribe)
        async with Wire(server.broker) as wire, in_background(listener):
            await subscribed.wait()
            service = TrackerProcess(folder, wire.address, folder, "--mqtt-version", version)
            await asyncio.to_thread(service.start)
            try:
                for fault in faults:
                    sending = asyncio.create_task(publish(server.broker, *burst(), *burst()))
                    await asyncio.sleep(chance.uniform(0.01, 0.3))
                    if fault in ("kill", "outage"):
                        service.kill()
                        if fault == "outage":
                            await sending
                            await publish(server.broker, *(each for _ in range(OUTAGE) for each in burst()))
                        await asyncio.to_thread(service.start)
                    elif fault == "cut":
                        wire.cut()
                    # A publisher's resend of an unstamped reading is a new reading, so it finishes first.
                    await sending
                    if fault == "restart":
                        await publish(server.broker, *burst(), *burst())
                        await asyncio.to_thread(server.stop)
                        await asyncio.to_thread(server.start)
                    if fault in ("cut", "restart"):
                        await asyncio.sleep(0.05)
                        await asyncio.to_thread(wait_for, service.ready)
                total = sum(map(len, sent.values()))
                await eventually(lambda: len(received) >= total, 300)
                await asyncio.sleep(0.5)
            finally:
                service.kill()

    # Clocks are judged by other rules where there is no arrival time, so the replay gets one.
    engine, now = Engine(load_config(folder)), time.time()
    for entity, readings in sent.items():
        for seq, reading in enumerate(readings, 1):
            copies = received[entity, seq]
            # An unstamped reading's posterior shows its arrival time.
            expected = engine.read("ward", entity, {"ts": copies[0]["ts"], **reading}, now)[0].payload
            assert all(copy == expected for copy in copies), (entity, seq)
    assert len(received) == total
    return total, sum(map(len, received.values())) - total
