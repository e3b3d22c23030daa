"""The options that name a cluster, and `tracker move`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.cli.options import (
    DEFAULT_BROKER,
    BrokerOption,
    CaOption,
    CertOption,
    ConfigArgument,
    KeyOption,
    PasswordOption,
    StateOption,
    find_broker,
)

if TYPE_CHECKING:
    from tracker.service.cluster.settings import Server


def _option(name: str, metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, envvar=f"TRACKER_{name}", help=help, **limits)


_SERVERS = _option("CLUSTER", "URLS", "A cluster's NATS servers: nats://HOST[:PORT] or tls://…, with commas.")
ServersOption = Annotated[str | None, _SERVERS]
NameOption = Annotated[str, _option("CLUSTER_NAME", "NAME", "Sets clusters on the same servers apart.")]
PartitionsOption = Annotated[
    int | None,
    _option(
        "PARTITIONS",
        "N",
        "The most nodes that can work; fixed when the cluster first starts. Default: 16.",
        min=1,
        max=1000,
    ),
]
SlotsOption = Annotated[
    int | None,
    _option("SLOTS", "N", "Has no effect, since one node at a time takes messages in.", min=1, max=64),
]
LeaseOption = Annotated[
    float,
    _option(
        "LEASE",
        "S",
        "Seconds of silence after which a node is replaced. The first node sets it for all.",
        min=0.25,
        max=600,
    ),
]
NatsPasswordOption = Annotated[
    Path | None, _option("CLUSTER_PASSWORD_FILE", "FILE", "A file that holds the password for NATS.")
]
NatsCaOption = Annotated[Path | None, _option("CLUSTER_CA_FILE", "PEM", "Trust this CA for NATS.")]
NatsCertOption = Annotated[Path | None, _option("CLUSTER_CERT_FILE", "PEM", "The certificate for NATS.")]
NatsKeyOption = Annotated[Path | None, _option("CLUSTER_KEY_FILE", "PEM", "Its key, if in a file apart.")]


def find_servers(urls: str, *files: Path | None) -> "tuple[Server, ...]":
    """`files` are those of the password, CA, certificate and key."""
    from tracker.service.cluster.settings import parse_servers
    from tracker.service.mqtt.credentials import Credentials

    login = Credentials(*files, options="--cluster-", variables="TRACKER_CLUSTER_", secure="tls://")
    return parse_servers(urls, login)


def note_slots(slots: int | None) -> None:
    """Says that `--slots` does nothing, if it was given."""
    if slots:
        typer.echo("--slots has no effect: one node at a time takes messages in, for their order", err=True)


def move(
    config: ConfigArgument,
    cluster: Annotated[str, _SERVERS],
    state: StateOption = Path("tracker-state"),
    broker: BrokerOption = DEFAULT_BROKER,
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
    cluster_name: NameOption = "tracker",
    partitions: PartitionsOption = None,
    slots: SlotsOption = None,
    cluster_password_file: NatsPasswordOption = None,
    cluster_ca_file: NatsCaOption = None,
    cluster_cert_file: NatsCertOption = None,
    cluster_key_file: NatsKeyOption = None,
) -> None:
    """Move a stopped service's state folder into a new cluster."""
    import asyncio

    from tracker.engine import load_config
    from tracker.service.cluster.settings import Cluster

    servers = find_servers(
        cluster, cluster_password_file, cluster_ca_file, cluster_cert_file, cluster_key_file
    )
    target = Cluster(servers, cluster_name, partitions)
    note_slots(slots)
    given = find_broker(broker, "auto", password_file, ca_file, cert_file, key_file)

    from tracker.service.cluster.move import move

    moved = asyncio.run(move(load_config(config), given, state, target))
    typer.echo(
        f"Moved {moved:,} entities. Start the nodes with `tracker run --cluster`; messages wait for them."
    )
