import asyncio
import secrets

import pytest

from tests.cluster import rig
from tests.conftest import skip_or_fail
from tests.rig import eventually
from tracker.engine import load_config
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.node import Node


@pytest.fixture(scope="package")
def nats_server():
    if not rig.NATS_SERVER:
        skip_or_fail("nats-server is not installed")


@pytest.fixture(scope="package")
def servers(nats_server, tmp_path_factory):
    with rig.Nats(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture
def name():
    return secrets.token_hex(4)


@pytest.fixture
async def nats(servers, name):
    async with JetStream(servers.cluster(name)) as connected:
        await connected.open_keys()
        yield connected


class Running:
    """A node in this process."""

    def __init__(self, node):
        self.node, self._stop = node, asyncio.Event()
        self.task = asyncio.create_task(node.run(self._stop))

    def ready(self):
        if self.task.done():
            self.task.result()
        return self.node.problem is None

    async def stop(self):
        self._stop.set()
        await self.task

    async def crash(self):
        """Ends it with no last checkpoint and no last acknowledgements."""
        self.task.cancel()
        await asyncio.wait([self.task])


@pytest.fixture
async def start(servers, name, mosquitto):
    """Starts a node, and returns once it is ready."""
    started = []

    async def start(config, *, discard_state=False, broker=None, state=None, **layout):
        cluster = servers.cluster(name, **{"partitions": 4, **layout})
        options = {"discard_state": discard_state, "state": state}
        started.append(Running(Node(load_config(config), broker or mosquitto.broker, cluster, **options)))
        await eventually(started[-1].ready, 120)
        return started[-1]

    yield start
    for each in started:
        await each.crash()
