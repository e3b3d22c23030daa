"""`tracker run` and `tracker demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli import cluster as nats
from tracker.cli.options import (
    DEFAULT_BROKER,
    BrokerOption,
    CaOption,
    CertOption,
    ConfigArgument,
    DurationOption,
    KeyOption,
    PasswordOption,
    SeedOption,
    StateOption,
    VersionOption,
    find_broker,
)
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.service.process import Process
    from tracker.web.access import Access

HttpOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        envvar="TRACKER_HTTP",
        help="Where HTTP listens. Default: 127.0.0.1:8080, or a free port if that is busy.",
    ),
]
TokenOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        envvar="TRACKER_HTTP_TOKEN_FILE",
        help="Holds the page's token, in place of TRACKER_HTTP_TOKEN. Beyond loopback the page needs one.",
    ),
]
HostOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        envvar="TRACKER_HTTP_HOSTS",
        help="A further host name that browsers may use. Repeat it, or list several with commas.",
    ),
]


def _access(http: str | None, token_file: Path | None, hosts: list[str] | None) -> "Access":
    from tracker.service.ports import parse_address
    from tracker.web.access import Access

    return Access.read(token_file, [*(hosts or ()), *(parse_address(http)[:1] if http else ())])


def _typed(context: typer.Context, option: str) -> bool:
    """Whether the command line itself gives an option, and not the environment or a default."""
    source = context.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def run(
    context: typer.Context,
    config: ConfigArgument,
    play: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Show a recording or a table on the page, in place of live traffic. It keeps no state, "
            "and uses an embedded broker unless the command line has --broker.",
        ),
    ] = None,
    broker: BrokerOption = DEFAULT_BROKER,
    state: StateOption = Path("tracker-state"),
    http: HttpOption = None,
    http_token_file: TokenOption = None,
    http_host: HostOption = None,
    mqtt_version: VersionOption = "auto",
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
    discard_state: Annotated[
        bool,
        typer.Option(
            "--discard-state",
            help="Drop the stored state of models whose variables or inputs no longer fit it.",
        ),
    ] = False,
    cluster: nats.ServersOption = None,
    cluster_name: nats.NameOption = "tracker",
    partitions: nats.PartitionsOption = None,
    slots: nats.SlotsOption = None,
    lease: nats.LeaseOption = 2.0,
    cluster_password_file: nats.NatsPasswordOption = None,
    cluster_ca_file: nats.NatsCaOption = None,
    cluster_cert_file: nats.NatsCertOption = None,
    cluster_key_file: nats.NatsKeyOption = None,
) -> None:
    """Run the service. SIGHUP reloads the config.

    `--broker embedded[://HOST:PORT]` starts a broker too, for trying things out.
    """
    import asyncio
    import logging
    import os
    import signal
    import sys
    from contextlib import nullcontext

    # SIGHUP would end a process that is still loading.
    hangups: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))

    from tracker.engine import load_config
    from tracker.service.app import Service
    from tracker.service.cluster.settings import Cluster
    from tracker.service.mqtt.embedded import embedded_broker
    from tracker.service.ports import LOOPBACK, http_listener, http_url
    from tracker.service.tasks import stop_signal, together
    from tracker.service.threads import any_running
    from tracker.service.watchdog import keep_watch
    from tracker.web.server import serve_http

    if play is not None:
        if unusable := [name for name in ("state", "discard_state", "cluster") if _typed(context, name)]:
            raise TrackerError(f"--play keeps no state, so leave out --{unusable[0].replace('_', '-')}")
        cluster = partitions = slots = None
        # A shell that is set up for the real broker must not send it a file's beliefs.
        if not _typed(context, "broker"):
            broker, mqtt_version = "embedded", "auto"
            password_file = ca_file = cert_file = key_file = None
    embedded = broker.partition("://")[0] == "embedded"
    place = broker.partition("://")[2]
    url = f"mqtt://{place or LOOPBACK}" if embedded else broker
    given = find_broker(url, mqtt_version, password_file, ca_file, cert_file, key_file)
    access = _access(http, http_token_file, http_host)
    joined = None
    if cluster is not None:
        if embedded:
            raise TrackerError("a cluster needs a broker of its own, such as Mosquitto, not the embedded one")
        files = cluster_password_file, cluster_ca_file, cluster_cert_file, cluster_key_file
        joined = Cluster(nats.find_servers(cluster, *files), cluster_name, partitions, lease)
        nats.note_slots(slots)
    elif partitions or slots:
        raise TrackerError("--partitions and --slots need --cluster")
    loaded = load_config(config)

    source = (
        embedded_broker(given.port if place else None, given.host, given.username, given.password)
        if embedded
        else nullcontext(given)
    )

    async def serve() -> None:
        stop = stop_signal()
        with http_listener(http) as listener:
            async with source as address:
                service: Process
                if joined:
                    from tracker.service.cluster.node import Node

                    service = Node(loaded, address, joined, discard_state=discard_state, state=state)
                else:
                    service = Service(loaded, address, state, discard_state=discard_state)
                signal.signal(signal.SIGHUP, lambda *_: service.reloader.ask())
                if hangups:
                    service.reloader.ask()
                logging.getLogger("tracker").info("broker %s, HTTP %s", address, http_url(listener))
                async with serve_http(service, listener, access):
                    await together(service.run(stop), keep_watch(service.context))

    # The event loop gives up the GIL at every socket, and waits this long for it while a model is at work.
    sys.setswitchinterval(0.001)
    if play is None:
        asyncio.run(serve())
    else:
        from tracker.cli.playing import play_file

        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        asyncio.run(play_file(loaded, play, source, http, access))
    if any_running():
        # The interpreter cannot be taken down under a kernel that is still at work.
        os._exit(0)


def demo(
    scenarios: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SCENARIO]...", help="The scenarios to play. Default: ward and robots."),
    ] = None,
    duration: DurationOption = None,
    http: HttpOption = None,
    http_token_file: TokenOption = None,
    http_host: HostOption = None,
    broker_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT",
            min=0,
            max=65535,
            help="The embedded broker's port. Default: 1883, or a free port if that is busy.",
        ),
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Watch live beliefs about a simulated ward and robots, with nothing to set up."""
    import asyncio

    from tracker.cli.demonstration import demonstrate

    access = _access(http, http_token_file, http_host)
    asyncio.run(demonstrate(scenarios or ["ward", "robots"], duration, http, access, broker_port, seed))
