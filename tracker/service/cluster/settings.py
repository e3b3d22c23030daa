"""Where the NATS servers are, and how the cluster is laid out on them."""

import re
from dataclasses import dataclass
from importlib.util import find_spec

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker, join_address
from tracker.service.mqtt.credentials import Credentials

PARTITIONS = 16
LEASE = 2.0

_URL = re.compile(r"(?:(nats|tls)://)?([^/]*?)(:\d+)?/?")


class Server(Broker):
    """Its text and `repr` hold no credentials."""

    def __str__(self) -> str:
        return f"{'tls' if self.tls else 'nats'}://{join_address(self.host, self.port)}"


@dataclass(frozen=True)
class Cluster:
    """Which cluster to join, and how to lay it out if it is new."""

    servers: tuple[Server, ...]
    """The first has the login for all."""
    name: str = "tracker"
    partitions: int | None = None
    """None takes what the cluster has, or the default for a new one."""
    lease: float = LEASE

    def __post_init__(self) -> None:
        if not find_spec("nats"):
            raise TrackerError("--cluster needs nats-py, from the 'cluster' extra: pip install nats-py")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", self.name):
            raise TrackerError("--cluster-name holds 1 to 32 letters, digits, '_' and '-'")


def parse_servers(urls: str, credentials: Credentials) -> tuple[Server, ...]:
    """From `[nats://|tls://][user[:password]@]host[:port]`, with commas between them."""
    servers = []
    for url in urls.split(","):
        try:
            if not (match := _URL.fullmatch(url.strip())):
                raise ValueError
            scheme = "mqtts" if match[1] == "tls" else "mqtt"
            servers.append(Server.parse(f"{scheme}://{match[2]}{match[3] or ':4222'}"))
        except (TrackerError, ValueError):
            # The URL may hold a password, so it is not repeated.
            raise TrackerError(
                "--cluster must look like nats://HOST:PORT or tls://HOST:PORT, with commas between servers; "
                "in a password, percent-encode , / ? # [ and ]"
            ) from None
    if len({server.tls is None for server in servers}) > 1:
        raise TrackerError("--cluster must use tls:// for all of its servers or for none")
    first = credentials.apply(servers[0])
    assert isinstance(first, Server)
    return first, *servers[1:]
