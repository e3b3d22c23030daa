"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from tracker.base.files import file_errors
from tracker.base.scenarios import scenario_names
from tracker.base.times import parse_duration
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.service.mqtt.broker import Broker

DEFAULT_BROKER = "mqtt://localhost:1883"


def seconds_in(text: str) -> float:
    """Parses an option that is a duration, such as `90` or `5min`."""
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if seconds < 0:
        raise typer.BadParameter("a duration cannot be negative")
    return seconds


def require_free(out: Path, inputs: list[Path], force: bool) -> None:
    """Refuses an `--out` that is one of the inputs, or without `force` any file that exists."""
    with file_errors(out):
        if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
            raise TrackerError(f"{out} is the input; give --out another name")
        if out.is_file() and not force:
            raise TrackerError(f"{out} exists; add --force to replace it")


def complete_scenario(incomplete: str) -> list[str]:
    """Nothing where a file fits, since only then does the shell complete files."""
    return [] if any(path.name.startswith(incomplete) for path in Path().iterdir()) else scenario_names()


ConfigArgument = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG",
        help="A YAML file, a folder with tracker.yaml, or a scenario's name.",
        autocompletion=complete_scenario,
    ),
]
BrokerOption = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar="TRACKER_BROKER",
        help="The broker: mqtt://[USER@]HOST[:PORT], or mqtts://, ws://, wss://.",
    ),
]
PasswordOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", envvar="TRACKER_PASSWORD_FILE", help="A file whose one line is the broker's password."
    ),
]
CaOption = Annotated[
    Path | None,
    typer.Option(metavar="PEM", envvar="TRACKER_CA_FILE", help="Trust this CA, not the system's."),
]
CertOption = Annotated[
    Path | None,
    typer.Option(metavar="PEM", envvar="TRACKER_CERT_FILE", help="The client's certificate, for the broker."),
]
KeyOption = Annotated[
    Path | None, typer.Option(metavar="PEM", envvar="TRACKER_KEY_FILE", help="Its key, if in a file apart.")
]
VersionOption = Annotated[
    str,
    typer.Option(
        metavar="auto|5|3.1.1", envvar="TRACKER_MQTT_VERSION", help="With auto, 5 is tried before 3.1.1."
    ),
]
StateOption = Annotated[
    Path,
    typer.Option(
        metavar="DIR",
        envvar="TRACKER_STATE",
        help="The state folder, which outlives restarts. One process at a time may use it.",
    ),
]
DurationOption = Annotated[
    float | None,
    typer.Option(metavar="S", parser=seconds_in, help="Stop after this long: seconds, or 5min, 2h."),
]
TimeOption = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="A table's column of times, if it is not found; or two, as DATE,CLOCK."
    ),
]
DayFirstOption = Annotated[
    bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2026.")
]
ZoneOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The zone of a table's times that have no offset, such as Europe/Berlin."
    ),
]
SeedOption = Annotated[int, typer.Option(help="The same seed gives the same simulated messages.")]


def find_broker(url: str, version: str, *files: Path | None) -> "Broker":
    """`files` are those of the password, CA, certificate and key."""
    from tracker.service.mqtt.broker import Broker, Version
    from tracker.service.mqtt.credentials import Credentials

    if version not in ("auto", "5", "3.1.1"):
        raise TrackerError(f"the MQTT version is auto, 5 or 3.1.1, not {version!r}")
    return Credentials(*files).apply(Broker.parse(url, cast(Version, version)))
