"""Real NATS servers and nodes on loopback, for tests and benchmarks."""

import asyncio
import json
import os
import secrets
import shutil
import socket
import subprocess
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import nats
from msgspec.structs import replace

from tests.rig import TrackerProcess, free_port, wait_for
from tracker.engine import Engine
from tracker.engine.partition.ownership import Partition
from tracker.service.checkpoint import save
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.settings import Cluster, parse_servers
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.credentials import Credentials
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.restore import restore
from tracker.service.tasks import in_background

NATS_SERVER = shutil.which("nats-server", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")


class Nats:
    """Servers with JetStream that want a password, of clients and of each other."""

    def __init__(self, folder, count=3, settings=""):
        self.password, self._folder = secrets.token_hex(8), Path(folder)
        ports = set()
        while len(ports) < 2 * count:
            ports.add(free_port())
        self.ports, route_ports = list(ports)[:count], list(ports)[count:]
        self.processes = {}
        self.urls = ",".join(f"nats://127.0.0.1:{port}" for port in self.ports)
        self.login = {"TRACKER_CLUSTER_USERNAME": "tracker", "TRACKER_CLUSTER_PASSWORD": self.password}
        routes = [f"nats://peer:x{self.password}@127.0.0.1:{port}" for port in route_ports]
        for number, port in enumerate(self.ports):
            peers = f"""cluster {{
                name: test, listen: "127.0.0.1:{route_ports[number]}", routes: {json.dumps(routes)}
                authorization {{user: peer, password: "x{self.password}"}}
            }}"""
            (self._folder / f"nats{number}.conf").write_text(
                f"""server_name: n{number}
                listen: "127.0.0.1:{port}"
                authorization {{user: tracker, password: "{self.password}"}}
                jetstream {{store_dir: "{self._folder}/nats{number}", max_file_store: 1TB}}
                {peers if count > 1 else ""}
                {settings}
                """
            )

    def start(self):
        """Starts those that are not running."""
        for number in set(range(len(self.ports))) - set(self.processes):
            files = "-c", self._folder / f"nats{number}.conf", "-l", self._folder / f"nats{number}.log"
            self.processes[number] = subprocess.Popen([NATS_SERVER, *files])
        wait_for(lambda: all(map(self._answers, self.processes)), 30)
        return self

    def kill(self, number):
        process = self.processes.pop(number)
        process.kill()
        process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        for number in list(self.processes):
            self.kill(number)

    def cluster(self, name, **layout):
        urls = self.urls.replace("//", f"//tracker:{self.password}@")
        return Cluster(parse_servers(urls, Credentials()), name, **layout)

    async def stream(self, name):
        port = self.ports[next(iter(self.processes))]
        async with await nats.connect(
            f"nats://127.0.0.1:{port}", user="tracker", password=self.password
        ) as it:
            return await it.jetstream(timeout=30).stream_info(name)

    async def leader(self, stream):
        return int((await self.stream(stream)).cluster.leader.removeprefix("n"))

    def _answers(self, number):
        assert self.processes[number].poll() is None, "nats-server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports[number])) == 0


class NodeProcess(TrackerProcess):
    """`tracker run --cluster`, as a user starts it."""

    def __init__(self, config, broker, servers, name, folder, *options):
        super().__init__(config, broker, folder, "--cluster", servers.urls, "--cluster-name", name, *options)
        self.log = Path(folder) / f"node-{self.port}.log"
        self._login = servers.login

    def start(self, wait=True, **options):
        return super().start(wait, env=os.environ | self._login, **options)


class Judge:
    """All that is published on `beliefs/#`."""

    def __init__(self):
        self.posteriors = defaultdict(lambda: defaultdict(list))
        """By model and entity, and then by `seq`, every copy."""
        self.last = {}
        """By topic, as the broker would retain it."""
        self.others = defaultdict(list)

    def note(self, link, delivery):
        topic, payload = delivery.topic, delivery.payload
        self.last[topic] = event = json.loads(payload) if payload.startswith(b"{") else payload
        if topic.endswith("/posterior") and event:
            self.posteriors[event["model"], event["entity"]][event["seq"]].append(event)
        else:
            self.others[topic].append(event)

    def count(self):
        return sum(map(len, self.posteriors.values()))

    def repeats(self):
        return sum(len(copies) - 1 for by_seq in self.posteriors.values() for copies in by_seq.values())

    def replay(self, config, messages):
        """One process's posteriors, keyed like ours. A reading with no `ts` arrives when ours says it did."""
        self.single, expected = Engine(config), defaultdict(dict)
        for each in messages:
            kind, *key = each.topic.split("/")
            if kind == "sensors" and b'"ts"' not in each.payload:
                copies = self.posteriors[*key].get(len(expected[*key]) + 1)
                each = replace(each, at=copies[0]["ts"] if copies else None)
            for event in self.single.handle(each):
                if event.topic.endswith("/posterior"):
                    posterior = json.loads(event.encode())
                    expected[posterior["model"], posterior["entity"]][posterior["seq"]] = posterior
        return expected

    def require(self, expected):
        """Every copy of every posterior is the replay's in every field, and the newest came last."""
        assert not self.others["beliefs/rejected"], self.others["beliefs/rejected"][:3]
        assert self.posteriors.keys() == expected.keys()
        for key, by_seq in expected.items():
            assert list(self.posteriors[key]) == list(by_seq), key
            for seq, posterior in by_seq.items():
                for copy in self.posteriors[key][seq]:
                    assert copy == posterior, (copy, posterior)
            assert self.newest(*key)["seq"] == len(by_seq), key

    def newest(self, model, entity):
        return self.last.get(f"beliefs/{model}/{entity}/posterior")

    def scores(self, model, variable):
        event = self.last.get(f"beliefs/{model}/calibration")
        return event["variables"][variable] if event else {"count": 0, "unmatched": 0}


@asynccontextmanager
async def judging(broker):
    judge, ready = Judge(), asyncio.Event()

    async def subscribe(link):
        await link.subscribe(["beliefs/#"])
        ready.set()

    async with in_background(stay_connected(broker, ConnectionOptions(judge.note), subscribe)):
        await asyncio.wait_for(ready.wait(), 30)
        yield judge


class Holder:
    """The engine of a cluster's only partition, on its store."""

    def __init__(self, nats, config, epoch):
        self.store = JetStreamStore(nats, config.models, 0, epoch)
        self.engine = Engine(config, self.store.history, Partition(0, 1))

    async def load(self, discard=False):
        await restore(self.engine, self.store, discard=discard)

    async def save(self, position, sources):
        await save(self.engine, self.store, position, sources)
