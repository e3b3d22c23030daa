"""Puts a stream of messages through a consumer, on a real Mosquitto, with MQTT 5 at QoS 1."""

import asyncio
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.rig import Mosquitto, TrackerProcess, message, publish

CONFIG = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.02}, yes: {no: 0.05}}
    rates_per: 1h
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 12}, yes: {mean: 105, sd: 15}}}
"""
ENTITIES = 1000


class Cost(NamedTuple):
    """Seconds for each message."""

    wall: float
    broker: float
    """The broker's own processor time."""
    own: float
    """The consumer's processor time, on all its threads. Other work on the machine disturbs it least."""


def heart_rate(chance):
    return {"hr": round(chance.gauss(85, 14), 1)}


def workload(count, entities=ENTITIES, readings_each=1, *, values=heart_rate, start=None):
    """Each entity's readings are a second apart."""
    chance, start = random.Random(0), start or int(time.time()) - 86400
    for n in range(count):
        first = start + n // entities * readings_each
        readings = [{"ts": first + i, **values(chance)} for i in range(readings_each)]
        yield message(f"sensors/ward/bed-{n % entities}", readings if readings_each > 1 else readings[0])


@contextmanager
def loop(broker, folder, peer=None, prepare=lambda folder: None):
    prepare(folder)
    command = [sys.executable, "-m", "benchmarks.speed.loop", str(broker.port)]
    with subprocess.Popen([*command, peer, folder] if peer else command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline(), "the peer did not start"
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def service(broker, folder, config=CONFIG, prepare=lambda folder: None):
    (folder / "tracker.yaml").write_text(config)
    prepare(folder)
    with TrackerProcess(folder, broker, folder) as tracker:
        yield tracker.process


def cost(consumer, messages, runs=3):
    """The median of some runs.

    The consumer is paused while the messages queue at the broker, so that the publisher takes no processor
    time from it. The clock runs from its resumption until a subscriber has a posterior for each reading.
    """
    messages = list(messages)
    return Cost(*map(statistics.median, zip(*(_run(consumer, messages) for _ in range(runs)), strict=True)))


def _run(consumer, messages):
    expected = sum(each.topic.startswith("sensors/") for each in messages)
    with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as server:
        broker = server.broker
        counter = ["mosquitto_sub", "-h", broker.host, "-p", str(broker.port), "-t", "beliefs/+/+/posterior"]
        with (
            consumer(broker, Path(folder)) as process,
            subprocess.Popen([*counter, "-C", str(expected)], stdout=subprocess.DEVNULL) as subscriber,
        ):
            process.send_signal(signal.SIGSTOP)
            asyncio.run(publish(broker, *messages))
            began = _clocks(server.process, process)
            process.send_signal(signal.SIGCONT)
            try:
                subscriber.wait(300)
            finally:
                subscriber.kill()
            ended = _clocks(server.process, process)
            return [(end - start) / len(messages) for start, end in zip(began, ended, strict=True)]


def _clocks(*processes):
    return time.perf_counter(), *map(processor_time, processes)


def processor_time(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
