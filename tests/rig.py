"""Real brokers, trackers and clients on loopback, for tests and benchmarks."""

import asyncio
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tracker.engine import Message
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.traffic import listen, play
from tracker.service.tasks import in_background

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
TRACKER = [sys.executable, "-m", "tracker"]


def free_port():
    """Below the ephemeral range, or any outgoing connection could take it while its server is down."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


async def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.01)


def tracker(*arguments, **options):
    """Runs a command to its end."""
    return subprocess.run(
        [*TRACKER, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def message(topic, payload, **options):
    return Message(topic, payload if isinstance(payload, bytes) else json.dumps(payload).encode(), **options)


class Mosquitto:
    """Keeps its sessions across a clean restart, and never drops a queued message."""

    def __init__(self, folder, settings=("allow_anonymous true",), program=MOSQUITTO):
        self.broker, self._program = Broker("127.0.0.1", free_port()), program
        self._config = Path(folder) / "mosquitto.conf"
        lines = [
            f"listener {self.broker.port} 127.0.0.1",
            *settings,
            *self._tuning(folder),
            *(["user root"] if os.geteuid() == 0 else []),
        ]
        self._config.write_text("\n".join(lines) + "\n")

    def start(self):
        self.process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_for(self._answers, 10)
        return self

    def stop(self):
        # It listens before it is ready for the signal, and loses one that comes in between.
        while self.process.poll() is None:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)

    __enter__ = start

    def __exit__(self, *exception):
        self.stop()

    def _tuning(self, folder):
        persistence = ["persistence true", f"persistence_location {folder}/"]
        return ["max_queued_messages 0", "set_tcp_nodelay true", *persistence]

    def _answers(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.broker.port)) == 0


class StockMosquitto(Mosquitto):
    """As it is installed: it queues 1,000 messages for a session, and stores nothing."""

    def _tuning(self, folder):
        return []


class TrackerProcess:
    """`tracker run`, as a user starts it."""

    def __init__(self, config, broker, folder, *options):
        self.port = free_port()
        self.state = Path(folder) / "state"
        self.log = Path(folder) / "tracker.log"
        http = f"127.0.0.1:{self.port}"
        self.arguments = ["run", config, "--broker", broker, "--state", self.state, "--http", http, *options]

    def start(self, wait=True, **options):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*TRACKER, *map(str, self.arguments)], stderr=log, **options)
        if wait:
            wait_for(self.ready, 120)
        return self

    def ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.get("/readyz")[0] == 200

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, headers=None):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", headers=headers or {})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=30
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def metric(self, series):
        lines = self.get("/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(series + " ")), None)

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


@asynccontextmanager
async def subscribed(broker, *filters):
    """A list that fills with what is published on the filters' topics."""
    received, ready = [], asyncio.Event()
    async with in_background(listen(broker, filters, received.append, ready.set)):
        await asyncio.wait_for(ready.wait(), 30)
        yield received


async def publish(broker, *messages):
    await asyncio.wait_for(play(broker, messages, paced=False), 120)


def payloads(messages):
    return [json.loads(message.payload) for message in messages]
