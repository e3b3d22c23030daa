"""The `tracker` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import sys
from typing import Annotated

import typer
from typer.core import TyperGroup

from tracker.cli import (
    check,
    cluster,
    decide,
    discover,
    fit,
    init,
    query,
    replay,
    report,
    schema,
    screen,
    serve,
    traffic,
)
from tracker.cli.logs import log_options, report_failure, start_logging
from tracker.errors import TrackerError

app = typer.Typer(
    help="Turns noisy MQTT sensor readings into calibrated beliefs.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serve.demo,
    discover.discover,
    init.init,
    serve.run,
    cluster.move,
    check.check,
    replay.replay,
    traffic.simulate,
    traffic.record,
    traffic.watch,
    fit.fit,
    report.report,
    query.query,
    query.graph,
    query.convert,
    screen.screen,
    decide.decide,
    schema.schema,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"belief-tracker {version('belief-tracker')}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


LOGGING_COMMANDS = ("demo", "discover", "run", "simulate", "record", "watch")


def build_command() -> TyperGroup:
    """The command and its subcommands, with the options for logs added to those that log."""
    shared = typer.Typer(add_completion=False)
    shared.command()(log_options)
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for name in LOGGING_COMMANDS:
        group.commands[name].params += typer.main.get_command(shared).params
    return group


def main() -> None:
    """Runs the command line. A `TrackerError` ends it with one message and status 1."""
    # Importing and compiling make many objects that last, which the collector would keep walking.
    gc.set_threshold(50_000)
    given = [*sys.argv[1:], *(os.environ.get(name, "") for name in ("TRACKER_BROKER", "TRACKER_CLUSTER"))]
    start_logging({*given, *(url for argument in given for url in argument.split(","))})
    try:
        build_command()(prog_name="tracker")
    except TrackerError as error:
        report_failure(str(error))
        sys.exit(1)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush the dead stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
