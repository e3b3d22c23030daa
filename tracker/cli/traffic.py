"""`tracker simulate`, `record` and `watch`: clients of the broker other than the service."""

import math
import sys
import time
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from tracker.base.times import parse_time
from tracker.cli.logs import log
from tracker.cli.options import (
    DEFAULT_BROKER,
    BrokerOption,
    CaOption,
    CertOption,
    DurationOption,
    KeyOption,
    PasswordOption,
    SeedOption,
    VersionOption,
    complete_scenario,
    find_broker,
    require_free,
    seconds_in,
)
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.engine import Message

FILE_DURATION = 600.0
FILE_START = 1_767_225_600.0  # The first second of 2026: a fixed start lets a seed give one file.

OutOption = Annotated[
    Path | None,
    typer.Option(
        "--out", "-o", metavar="FILE", help="Write a recording: - is standard output, .gz is gzipped."
    ),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the --out file if it exists.")]
ConfigOption = Annotated[
    str | None,
    typer.Option("--config", metavar="CONFIG", help="Use this config's topics, not the default ones."),
]


def simulate(
    scenario: Annotated[
        str,
        typer.Argument(
            help="A scenario's name, a folder with simulation.yaml, or a config whose models are drawn from.",
            autocompletion=complete_scenario,
        ),
    ],
    broker: BrokerOption = DEFAULT_BROKER,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="Write a .csv or .parquet table, or else a recording: - is standard output, .gz is gzipped.",
        ),
    ] = None,
    duration: DurationOption = None,
    seed: SeedOption = 0,
    entities: Annotated[
        int | None, typer.Option(help="How many patients, robots, or entities of each model.")
    ] = None,
    every: Annotated[
        float | None,
        typer.Option(
            metavar="S", parser=seconds_in, help="The time between draws from a model. Default: 1s."
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="The first stamp. Default: now; in a file, 2026-01-01.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Simulate only this model.")] = None,
    control: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold a control at a value. Repeatable.")
    ] = None,
    controls: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take the controls and times of a table or a recording."),
    ] = None,
    force: ForceOption = False,
    mqtt_version: VersionOption = "auto",
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
) -> None:
    """Publish simulated sensors and delayed labels in real time, or write ten minutes of them to a file."""
    from tracker import simulation
    from tracker.engine.ingest.recordings import format_message

    try:
        first = parse_time(start)
    except ValueError as error:
        raise TrackerError(f"--start: {error}") from None
    if first is None:
        first = FILE_START if out else time.time()
    if duration is None:
        duration = FILE_DURATION if out and not controls else math.inf
    constants = {}
    for text in control or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise TrackerError(f"--control takes NAME=VALUE, and not {text!r}")
        constants[name.strip()] = value
    plan: dict[str, Any] = {
        "start": first,
        "seed": seed,
        "entities": entities,
        "every": every,
        "duration": duration,
    }
    plan |= {"model": model, "constants": constants, "controls": controls}
    if out and controls:
        require_free(out, [controls], force=True)
    if out and out.suffix.lower() in (".csv", ".parquet"):
        from tracker.tables.writing import create_table

        require_free(out, [], force)
        with create_table(out) as save:
            save(simulation.simulate_table(scenario, **plan))
        return
    messages = simulation.simulate(scenario, **plan)
    if out:
        with _output(out, force) as file:
            file.writelines(map(format_message, messages))
    else:
        from tracker.service.mqtt.traffic import play

        address = find_broker(broker, mqtt_version, password_file, ca_file, cert_file, key_file)
        until_stopped(None, play(address, messages))


def record(
    out: OutOption = None,
    broker: BrokerOption = DEFAULT_BROKER,
    topic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILTER",
            help="A topic filter to record. Repeatable. Default: all sensors, labels and commands.",
        ),
    ] = None,
    config: ConfigOption = None,
    duration: DurationOption = None,
    force: ForceOption = False,
    mqtt_version: VersionOption = "auto",
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
) -> None:
    """Save live traffic as a recording, to standard output unless --out names a file."""
    from tracker.config.topics import INBOUND, Topics
    from tracker.engine import Engine, load_config
    from tracker.engine.ingest.recordings import format_message
    from tracker.service.mqtt.traffic import listen

    address = find_broker(broker, mqtt_version, password_file, ca_file, cert_file, key_file)
    default = Engine(load_config(config)).subscriptions if config else [Topics().filter(k) for k in INBOUND]
    filters = topic or default
    count = 0
    with _output(out, force) as file:

        def save(message: "Message") -> None:
            nonlocal count
            file.write(format_message(message))
            file.flush()
            count += 1

        def announce() -> None:
            log.info("recording %s", ", ".join(filters))

        until_stopped(duration, listen(address, filters, save, announce))
    log.info("recorded %s messages", f"{count:,}")


def watch(
    broker: BrokerOption = DEFAULT_BROKER,
    config: ConfigOption = None,
    duration: DurationOption = None,
    mqtt_version: VersionOption = "auto",
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    cert_file: CertOption = None,
    key_file: KeyOption = None,
) -> None:
    """Show live beliefs, notices and calibration in the terminal."""
    import json

    from tracker.cli.board import Board
    from tracker.config.topics import Topics
    from tracker.engine import load_config
    from tracker.service.mqtt.traffic import listen

    address = find_broker(broker, mqtt_version, password_file, ca_file, cert_file, key_file)
    board = Board(load_config(config).topics if config else Topics())

    def note(message: "Message") -> None:
        try:
            payload = json.loads(message.payload or b"null")
        except (ValueError, RecursionError):
            payload = message.payload
        board.note(message.topic, payload)

    until_stopped(duration, listen(address, board.filters, note), board.show())


def _output(out: Path | None, force: bool) -> AbstractContextManager[IO[bytes]]:
    from tracker.engine.ingest.recordings import create_recording

    if out is None or str(out) == "-":
        return nullcontext(sys.stdout.buffer)
    return create_recording(out, overwrite=force)


def until_stopped(duration: float | None, *work: Coroutine[Any, Any, None]) -> None:
    """Runs until a piece of work ends, the time is up, or a signal comes."""
    import asyncio
    from contextlib import AsyncExitStack

    from tracker.service.tasks import in_background, stop_signal, until

    async def run() -> None:
        async with AsyncExitStack() as stack:
            tasks = [await stack.enter_async_context(in_background(piece)) for piece in work]
            await until(stop_signal(duration), *tasks)

    asyncio.run(run())
