import fcntl
import os
import shutil
from pathlib import Path

import pytest
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from tests import brokers, rig

ROOT = Path(__file__).parent.parent

SLOW_FIXTURES = {"chromium", "image", "nats_server", "public_data", "rabbitmq"}


def pytest_collection_modifyitems(items):
    for item in items:
        if not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def compile_each_kernel_once(tmp_path_factory):
    """A worker waits while another compiles the kernel that it needs, and then finds that in the cache."""
    folder, compile_ = tmp_path_factory.getbasetemp().parent, Dispatcher.compile

    def in_turn(self, signature):
        name = f"{self.py_func.__module__}.{self.py_func.__name__}"
        if not name.startswith("tracker.") or "PYTEST_XDIST_WORKER" not in os.environ:
            return compile_(self, signature)
        with global_compiler_lock, (folder / f"{name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            return compile_(self, signature)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", in_turn)
        yield


def skip_or_fail(reason):
    """What is optional on a developer's machine is required in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        skip_or_fail("the public data sets are absent; point TRACKER_TEST_DATA at them")
    return folder


@pytest.fixture(scope="session")
def scenarios():
    return ROOT / "scenarios"


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        skip_or_fail("chromium is not installed")
    return path


@pytest.fixture
def mosquitto(tmp_path):
    if not rig.MOSQUITTO:
        skip_or_fail("mosquitto is not installed")
    with rig.Mosquitto(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    """It takes seconds to start, so tests share it, and must not count on what it retains."""
    if not brokers.RABBITMQ:
        skip_or_fail("rabbitmq-server is not installed")
    with brokers.RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def nats_mqtt(tmp_path):
    if not brokers.NATS_SERVER:
        skip_or_fail("nats-server is not installed")
    with brokers.NatsMqtt(tmp_path) as server:
        yield server


@pytest.fixture
def coin_config(tmp_path):
    """A model whose log-odds count its readings, so that one lost or doubled shows in the belief."""
    path = tmp_path / "tracker.yaml"
    path.write_text(
        """
models:
  coin:
    family: bayes
    variable: bias
    states: [fair, heavy]
    inputs:
      toss:
        categorical: {fair: {heads: 0.5, tails: 0.5}, heavy: {heads: 0.501, tails: 0.499}}
        every: irregular
"""
    )
    return path
