"""Runs the compose file's services as plain processes, with their own commands, variables and mounts.

Each gets a folder in place of its container's root. Only paths and addresses are rewritten. The tracker's
own services run from what the Dockerfile installs, and not from the checkout.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from functools import partial, reduce
from pathlib import Path
from string import digits

from ruamel.yaml import YAML

from tests.conftest import ROOT, skip_or_fail
from tests.rig import free_port, wait_for
from tracker.service.mqtt.broker import Broker

DEPLOY = ROOT / "deploy"
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
SINGLE = ("docker-compose.yml",)
CLUSTER = (*SINGLE, "deploy/cluster/compose.yml")
PORTS = {"mosquitto": [1883], "tracker": [8080], "prometheus": [9090], "nats": [4222, 6222, 8222]}
"""By a service's name without its number."""


def program(name):
    return shutil.which(name, path=PATH) or skip_or_fail(f"{name} is not installed")


def _nats_version():
    """The machine's server may be older than the image's, and refuse its settings."""
    said = subprocess.run([program("nats-server"), "-v"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", said)[:2]))


def read_yaml(path):
    return YAML(typ="safe").load(path)


def compose(files=SINGLE, **variables):
    """The compose files laid over each other, with their variables filled in and their services extended."""
    text = [(ROOT / file).read_text() for file in files]
    fill = partial(re.sub, r"\$\{(\w+):-([^}]*)\}", lambda match: str(variables.get(match[1], match[2])))
    whole = reduce(_merge, (read_yaml(fill(each).replace("$$", "$")) for each in text))
    bases = read_yaml(DEPLOY / "base.yml")["services"]

    def extended(service):
        return (
            _merge(extended(bases[service["extends"]["service"]]), service)
            if "extends" in service
            else service
        )

    return whole | {"services": {name: extended(service) for name, service in whole["services"].items()}}


def _merge(under, over):
    if isinstance(under, dict):
        return under | {key: _merge(under.get(key), value) for key, value in over.items()}
    return under + over if isinstance(under, list) else over


def dockerfile(instruction, index=-1):
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{instruction} (.*)", text, re.MULTILINE)[index]


def install_image(folder):
    """Runs the Dockerfile's build stage on a copy of its context, and returns the folder of its programs."""
    context = folder / "context"
    context.mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, context)
    script = dockerfile("RUN", 0).replace("/opt/", f"{folder}/")
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), PATH])}
    result = subprocess.run(script, shell=True, cwd=context, env=environment, capture_output=True, text=True)
    if result.returncode:
        skip_or_fail(f"the Dockerfile's install failed; it needs a package index:\n{result.stderr[-2000:]}")
    shutil.rmtree(context)
    return folder / "tracker" / "bin"


def image_environment():
    return dict(pair.split("=") for pair in dockerfile("ENV").split() if not pair.startswith("PATH="))


def make_secrets(folder, *names):
    """Runs a copy of the script, so that a developer's own secrets are left alone."""
    (folder / "deploy").mkdir(exist_ok=True)
    script = shutil.copy(DEPLOY / "make-secrets", folder / "deploy")
    subprocess.run([script, *names], check=True, capture_output=True, umask=0o077)
    return folder / "deploy" / "secrets"


def fetch(url, headers=None):
    request = urllib.request.Request(url, headers=headers or {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
        return reply.read()


def login(stack, user):
    return Broker("127.0.0.1", stack.ports["mosquitto"], username=user, password=stack.secret(f"mqtt_{user}"))


class Stack:
    def __init__(self, folder, files=SINGLE, image=None, **variables):
        """`image` is from `install_image`. Only the tracker's own services need it."""
        for name in ("mosquitto", "mosquitto_sub", "prometheus", "wget"):
            program(name)
        self.folder, self.image = folder, image
        self.file = compose(files, **variables)
        self.secrets = make_secrets(folder)
        names = [name for name in self.file["services"] if name != "grafana"]
        inner = [(name, port) for name in names for port in PORTS.get(name.rstrip(digits), ())]
        free = set()
        while len(free) < len(inner):
            free.add(free_port())
        self.addresses = dict(zip(inner, free, strict=True))
        """The port on loopback, by service and port in its container."""
        self.ports = {name: port for (name, _), port in reversed(self.addresses.items())}
        """Each service's first."""
        self.processes = {}
        for name in names:
            self._mount(name)

    def secret(self, name):
        return (self.secrets / name).read_text().strip()

    def start(self, name, *command):
        """With its own command, unless another is given."""
        service = self.file["services"][name]
        default = json.loads(dockerfile("ENTRYPOINT")) if "build" in service else [name]
        command = [*service.get("entrypoint", default), *(command or service.get("command", ()))]
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [self._rewrite(name, word) for word in command], env=self._environment(name), stderr=log
            )

    def wait(self, condition, *arguments):
        """Fails at once, with its log, if a process ends."""

        def check():
            for name, process in self.processes.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()
            time.sleep(0.1)
            return condition(*arguments)

        wait_for(check, 180)

    def up(self, *names, together=False):
        """Each waits until the one before is healthy, unless they start together."""
        for group in [names] if together else zip(names):
            for name in group:
                self.start(name)
            for name in group:
                if "healthcheck" in self.file["services"][name]:
                    self.wait(self.healthy, name)

    def healthy(self, name):
        kind, *words = self.file["services"][name]["healthcheck"]["test"]
        command = [self._rewrite(name, word) for word in (words if kind == "CMD" else ["sh", "-c", *words])]
        result = subprocess.run(command, env=self._environment(name), capture_output=True, timeout=30)
        return result.returncode == 0

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        return process.wait(60)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def api(self, path, **parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(fetch(f"http://127.0.0.1:{self.ports['prometheus']}/api/v1/{path}?{query}"))["data"]

    def query(self, expression):
        return [float(series["value"][1]) for series in self.api("query", query=expression)["result"]]

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("*.log"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in list(self.processes):
            self.kill(name)

    def _mount(self, name):
        service, root = self.file["services"][name], self.folder / name
        (root / "run/secrets").mkdir(parents=True)
        for secret in service["secrets"]:
            shutil.copy(self.folder / self.file["secrets"][secret]["file"], root / "run/secrets" / secret)
        for target in service.get("tmpfs", ()):
            (root / target[1:]).mkdir()
        for source, target, *_ in (volume.split(":") for volume in service["volumes"]):
            if source in self.file["volumes"]:
                (root / target[1:]).mkdir(parents=True)
                continue
            place = root / target[1:]
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, place)
            if source.startswith("./deploy"):
                for file in place.iterdir() if place.is_dir() else [place]:
                    file.write_text(
                        self._rewrite(name, (ROOT / source / file.relative_to(place)).read_text())
                    )

    def _environment(self, name):
        service = self.file["services"][name]
        given = (image_environment() if "build" in service else {}) | service.get("environment", {})
        given.pop("NUMBA_CACHE_DIR", None)  # An empty cache would have every kernel compiled again.
        path = str(self.image) if "build" in service else PATH
        return {"PATH": path} | {key: self._rewrite(name, value) for key, value in given.items()}

    def _rewrite(self, name, text):
        folders = "tmp|run/secrets|mosquitto|prometheus|etc|var"
        text = re.sub(rf"(?<![\w/])/(?:{folders})\b", lambda match: f"{self.folder / name}{match[0]}", text)
        for (host, port), free in self.addresses.items():
            hosts = rf"{host}|0\.0\.0\.0|127\.0\.0\.1" if host == name else host
            text = re.sub(rf"\b({hosts}):{port}\b", f"127.0.0.1:{free}", text)
        if "sync_interval" in text and _nats_version() < (2, 10):
            text = text.replace("sync_interval: always", "")
        # As root, Mosquitto would change to a user that cannot enter this folder.
        user = "\nuser root" if os.geteuid() == 0 else ""
        return (
            text.replace("listener 1883", f"listener {self.ports['mosquitto']} 127.0.0.1{user}")
            .replace("-p 1883", f"-p {self.ports['mosquitto']}")
            .replace("_interval: 10s", "_interval: 500ms")
        )
