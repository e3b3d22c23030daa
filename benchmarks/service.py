"""Times the service beside a bare aiomqtt echo, on the same Mosquitto, with MQTT 5 at QoS 1.

Each consumer is paused while the messages queue at the broker, so that the publisher takes no processor time
from it. The clock runs from its resumption until `mosquitto_sub` has received one posterior for each message.

    python -m benchmarks.service
"""

import argparse
import asyncio
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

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


def workload(count, entities, readings_each):
    chance, start = random.Random(0), time.time() - 86400
    for n in range(count):
        first = start + n // entities * readings_each
        readings = [{"ts": first + i, "hr": round(chance.gauss(85, 14), 1)} for i in range(readings_each)]
        yield message(f"sensors/ward/bed-{n % entities}", readings if readings_each > 1 else readings[0])


@contextmanager
def echo(broker, folder):
    command = [sys.executable, Path(__file__).with_name("echo.py"), str(broker.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def service(broker, folder):
    (folder / "tracker.yaml").write_text(CONFIG)
    with TrackerProcess(folder, broker, folder) as tracker:
        yield tracker.process


def messages_per_second(consumer, messages):
    with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as server:
        broker = server.broker
        counter = ["mosquitto_sub", "-h", broker.host, "-p", str(broker.port), "-t", "beliefs/+/+/posterior"]
        with (
            consumer(broker, Path(folder)) as process,
            subprocess.Popen([*counter, "-C", str(len(messages))], stdout=subprocess.DEVNULL) as subscriber,
        ):
            process.send_signal(signal.SIGSTOP)
            asyncio.run(publish(broker, *messages))
            began = time.perf_counter()
            process.send_signal(signal.SIGCONT)
            subscriber.wait()
            return len(messages) / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=40_000)
    parser.add_argument("--entities", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    def median_rate(consumer, count, readings_each):
        messages = list(workload(count, options.entities, readings_each))
        return statistics.median(messages_per_second(consumer, messages) for _ in range(options.runs))

    peer = median_rate(echo, options.messages, 1)
    print(f"{'aiomqtt echo':36}{peer:10,.0f} messages/s")
    for readings_each, count in ((1, options.messages), (100, options.messages // 10)):
        rate = median_rate(service, count, readings_each) * readings_each
        print(f"{f'service, {readings_each} to a message':36}{rate:10,.0f} readings/s  {rate / peer:5.1f}×")


if __name__ == "__main__":
    main()
