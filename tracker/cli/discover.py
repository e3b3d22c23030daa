"""`tracker discover`: finds the devices in traffic or in a file, and writes a config for them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from tracker.base.times import format_duration
from tracker.cli.options import (
    DEFAULT_BROKER,
    BrokerOption,
    CaOption,
    CertOption,
    DayFirstOption,
    KeyOption,
    PasswordOption,
    TimeOption,
    VersionOption,
    ZoneOption,
    find_broker,
    require_free,
    seconds_in,
)
from tracker.cli.traffic import ForceOption, until_stopped
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.discovery.inventory import Inventory
    from tracker.service.mqtt.broker import Broker

LISTENING = 330.0
"""Seconds. Many devices report every five minutes."""
_PROGRESS_EVERY = 30.0


def discover(
    recording: Annotated[
        Path | None, typer.Argument(metavar="[RECORDING]", help="A recording or a table. Default: listen.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="The config to write. Default: only show."),
    ] = None,
    broker: BrokerOption = DEFAULT_BROKER,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="S", parser=seconds_in, help="How long to listen: seconds, or 5min, 2h. Default: 330."
        ),
    ] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(metavar="FILTER", help="Look only at these topics. Repeatable. Default: #."),
    ] = None,
    time: TimeOption = None,
    zone: ZoneOption = None,
    time_unit: Annotated[
        float | None,
        typer.Option(metavar="S", parser=seconds_in, help="What 1 stands for in a table's plain times."),
    ] = None,
    day_first: DayFirstOption = None,
    entity: Annotated[str | None, typer.Option(help="A table's column that says whose row it is.")] = None,
    force: ForceOption = False,
    mqtt_version: VersionOption = "auto",
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
) -> None:
    """Find the devices on a broker or in a file, and write a config that tracks them."""
    from tracker.discovery.account import account

    if out is not None:
        require_free(out, [recording] if recording else [], force)
        if out.is_dir() or not out.parent.is_dir():
            raise TrackerError(f"{out}: --out needs the name of a file, in a folder that exists")
    options = {"time": time, "zone": zone, "time_unit": time_unit, "day_first": day_first, "entity": entity}
    options = {key: value for key, value in options.items() if value is not None}
    if recording is not None:
        if duration is not None:
            raise TrackerError("--duration is for listening, and a file is read whole")
        inventory = _read(recording, topic, options)
        source = ["--broker", DEFAULT_BROKER] if inventory.undated else ["--play", str(recording)]
    else:
        _refuse_for_traffic(options)
        files = {"password": password_file, "ca": ca_file, "cert": cert_file, "key": key_file}
        address = find_broker(broker, mqtt_version, *files.values())
        inventory = _listen(address, topic or ["#"], LISTENING if duration is None else duration)
        password = urlsplit(broker).password
        source = ["--broker", broker.replace(f":{password}@", ":PASSWORD@") if password else broker]
        source += [word for name, path in files.items() if path for word in (f"--{name}-file", str(path))]
        source += ["--mqtt-version", mqtt_version] * (mqtt_version != "auto")
    for line in account(inventory):
        typer.echo(line)
    if not any(each.fields for each in inventory.types):
        advice = "" if recording else "; listen for longer, or name the topics that you may read with --topic"
        raise TrackerError(f"there is nothing to track{advice}")
    if out is None:
        typer.echo("\nAdd --out tracker.yaml to write a config for these.")
        return

    from tracker.discovery.design import write_config
    from tracker.discovery.vocabulary import printable

    lines = write_config(inventory, out, _say)
    typer.echo(f"\nWrote {out}:")
    for line in lines:
        typer.echo(f"  {printable(line)}")
    typer.echo(f"\nNext: {shlex.join(['tracker', 'run', str(out), *source])}")


def _say(message: str) -> None:
    typer.echo(message, err=True)


def _refuse_for_traffic(options: dict[str, Any]) -> None:
    for key in options:
        raise TrackerError(f"--{key.replace('_', '-')} is for tables, and these are messages")


def _read(path: Path, filters: list[str] | None, options: dict[str, Any]) -> "Inventory":
    from tracker.config.topics import filter_pattern
    from tracker.discovery.capture import Capture
    from tracker.discovery.survey import survey
    from tracker.discovery.vocabulary import printable
    from tracker.engine.ingest.recordings import is_recording, read_recording

    if not is_recording(path):
        from tracker.discovery.columns import survey_table
        from tracker.tables import read_table

        if filters:
            raise TrackerError(f"--topic is for messages, and {path} is a table")
        table = read_table(path, **options)
        for note in table.notes:
            _say(printable(note))
        return survey_table(table, options)
    _refuse_for_traffic(options)
    capture, bad, first = Capture(), 0, None
    patterns = [filter_pattern(each) for each in filters or ()]
    for message in read_recording(path):
        if isinstance(message, TrackerError):
            bad, first = bad + 1, first or message
        elif not patterns or any(each.fullmatch(message.topic) for each in patterns):
            capture.add(message)
    if first and bad > capture.count:
        raise TrackerError(f"{bad:,} lines are not messages, and {capture.count:,} are; the first is {first}")
    inventory = survey(capture)
    if first:
        inventory.left_out.append(printable(f"lines that are not messages ({bad:,}); the first is {first}"))
    return inventory


def _listen(broker: "Broker", filters: list[str], duration: float) -> "Inventory":
    import asyncio

    from tracker.config.filters import cover
    from tracker.discovery.capture import Capture
    from tracker.discovery.survey import survey
    from tracker.service.mqtt.traffic import listen

    capture, subscribed = Capture(), list[bool]()

    def announce() -> None:
        if not subscribed:
            _say(f"Listening to {', '.join(filters)} for {format_duration(duration)}. Ctrl-C stops sooner.")
        subscribed.append(True)

    async def show_progress() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_EVERY)
            _say(f"{capture.describe()}, on {len(capture.logs):,} topics")

    # Filters that overlap would bring some messages twice.
    until_stopped(duration, listen(broker, cover(filters), capture.add, announce), show_progress())
    if not subscribed:
        raise TrackerError(f"listening ended before the broker at {broker} had answered")
    return survey(capture)
