"""The `tracker` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import sys

import typer

from tracker.cli import check, decide, fit, query, replay, report, screen, serve, traffic
from tracker.errors import TrackerError

app = typer.Typer(
    help="Turns noisy MQTT sensor readings into calibrated beliefs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serve.demo,
    serve.run,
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
):
    app.command()(command)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("tracker").setLevel(logging.INFO)
    try:
        app(prog_name="tracker")
    except TrackerError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush the dead stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
