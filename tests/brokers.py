"""RabbitMQ, and NATS's own MQTT listener, on loopback. Both are used as `rig.Mosquitto` is."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from tests.rig import Mosquitto, free_port, wait_for
from tracker.service.mqtt.broker import Broker

_PATH = os.environ["PATH"] + os.pathsep + "/usr/sbin"
NATS_SERVER = shutil.which("nats-server", path=_PATH)
RABBITMQ = shutil.which("rabbitmq-server", path=_PATH)
if RABBITMQ == "/usr/sbin/rabbitmq-server":
    # Debian's wrapper runs the system's own node, as another user.
    RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


def _free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return list(ports)


class _Server:
    """Keeps its sessions across a clean restart. `log` is the file that it writes to."""

    def start(self):
        with self.log.open("a") as log:
            self.process = self._launch(stdout=log, stderr=log, start_new_session=True)
        try:
            wait_for(self._answers, 240)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.broker.port)) == 0


class NatsMqtt(_Server):
    """One server, which speaks only MQTT 3.1.1. `settings` are lines for its `mqtt` block."""

    def __init__(self, folder, settings=()):
        port, own_port = _free_ports(2)
        self.broker, self.log = Broker("127.0.0.1", port), Path(folder) / "nats-mqtt.log"
        self._config = Path(folder) / "nats-mqtt.conf"
        lines = [
            "server_name: mqtt",
            f'listen: "127.0.0.1:{own_port}"',
            f'jetstream {{store_dir: "{folder}/nats-mqtt"}}',
            "mqtt {",
            f'listen: "127.0.0.1:{port}"',
            *settings,
            "}",
        ]
        self._config.write_text("\n".join(lines) + "\n")

    def reload(self, old, new):
        """Replaces a setting while it runs."""
        self._config.write_text(self._config.read_text().replace(old, new))
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "Reloaded server configuration" in self.log.read_text())

    def _launch(self, **options):
        return subprocess.Popen([NATS_SERVER, "-c", self._config], **options)


class RabbitMQ(_Server):
    """One node with the MQTT plugin, and a port mapper of its own. `settings` are lines of rabbitmq.conf."""

    def __init__(self, folder, settings=()):
        port, self._mapper_port, node_port = _free_ports(3)
        self._home = home = Path(folder) / "rabbitmq"
        home.mkdir()
        self.broker, self.log = Broker("127.0.0.1", port), home / "log"
        lines = ["listeners.tcp = none", f"mqtt.listeners.tcp.default = 127.0.0.1:{port}", *settings]
        (home / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (home / "plugins").write_text("[rabbitmq_mqtt].\n")
        self._environment = {
            "PATH": f"{Path(RABBITMQ).parent}{os.pathsep}{_PATH}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._mapper_port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": f"test{port}@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_CONF_ENV_FILE": str(home / "absent"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "absent.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home),
            "RABBITMQ_LOGS": "-",
            # One unbound scheduler of each kind, which sleeps when it has no work.
            "RABBITMQ_SERVER_ERL_ARGS": "+S 1:1 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none",
            # Also for the short-lived nodes with which it starts the port mapper and checks its name.
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }

    def start(self):
        mapper = shutil.which("epmd", path=self._environment["PATH"])
        self._mapper = subprocess.Popen([mapper], env=self._environment)
        return super().start()

    def stop(self):
        super().stop()
        self.kill()

    def kill(self):
        super().kill()
        self._mapper.kill()
        self._mapper.wait()

    def _launch(self, **options):
        return subprocess.Popen([RABBITMQ], env=self._environment, cwd=self._home, **options)


BROKERS = {"mosquitto": Mosquitto, "rabbitmq": RabbitMQ, "nats": NatsMqtt}
