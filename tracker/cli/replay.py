"""`tracker replay`: the engine over a file, with no broker and no stored state."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.options import ConfigArgument, require_free
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.engine import Engine

SHOWN_BAD_LINES = 10

Skip = Callable[[TrackerError], None]


class BadLines:
    """Counts the parts of a recording that hold no message, and shows the first few."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, error: TrackerError) -> None:
        self.count += 1
        if self.count <= SHOWN_BAD_LINES:
            typer.echo(f"skipped {error}", err=True)

    def describe(self, file: Path) -> str:
        from tracker.engine.ingest.bags.formats import is_bag

        if is_bag(file):
            return f"{file}: parts skipped because they cannot be read: {self.count:,}"
        return f"{file}: lines skipped because they hold no message: {self.count:,}"


def replay(
    config: ConfigArgument,
    file: Annotated[
        Path, typer.Argument(help="A recording (JSON, a mosquitto_sub log or a ROS bag) or a table.")
    ],
    model: Annotated[
        str | None,
        typer.Option(
            help="The model that a table feeds, if there are several. "
            "With --out, only it and the models that it feeds are written."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="TABLE",
            help="Write the beliefs to a .csv or .parquet, in place of events.",
        ),
    ] = None,
    smooth: Annotated[
        bool, typer.Option("--smooth", help="Give each row of --out the belief in hindsight.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the --out file if it exists.")] = False,
) -> None:
    """Run a recording or a table through the models, and print every event or write a table of beliefs."""
    skip = BadLines()
    if out is None:
        if smooth:
            raise TrackerError("--smooth needs --out TABLE, since events say what was believed at the time")
        _print_events(config, file, model, skip)
    else:
        require_free(out, [file, Path(config)], force)
        _write_table(config, file, model, skip, out, smooth)
    if skip.count:
        raise TrackerError(skip.describe(file))


def _print_events(config: str, file: Path, model: str | None, skip: Skip) -> None:
    from tracker.engine import Engine, load_config
    from tracker.engine.audit import Audit
    from tracker.engine.messages import encode_json
    from tracker.engine.replay import replay

    audit = Audit(loaded := load_config(config))
    engine, write = Engine(loaded, observers=audit.watching()), sys.stdout.buffer.write
    for event in replay(engine, file, model=model, on_bad_line=skip):
        write(encode_json({"topic": event.topic, "payload": event.payload}) + b"\n")
    sys.stdout.flush()
    typer.echo(_counts(engine), err=True)
    for warning in audit.conclude(engine, file):
        typer.echo(warning, err=True)


def _write_table(config: str, file: Path, model: str | None, skip: Skip, out: Path, smooth: bool) -> None:
    from tracker.engine import load_config
    from tracker.engine.tabulation import Tabulation

    tabulation = Tabulation(load_config(config), model, smooth=smooth)
    # A stop then unwinds, and takes the unfinished table with it.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        rows = tabulation.write(file, out, skip)
    finally:
        signal.signal(signal.SIGTERM, before)
    typer.echo(_counts(tabulation.engine), err=True)
    for note in tabulation.notes:
        typer.echo(note, err=True)
    typer.echo(f"Wrote {rows:,} rows to {out}")


def _counts(engine: "Engine") -> str:
    counts = {
        key: sum(runtime.counts[key] for runtime in engine.runtimes.values())
        for key in ("readings", "labels", "duplicates")
    }
    counts["rejected"] = engine.rejections.total()
    summary = ", ".join(f"{count:,} {key}" for key, count in counts.items())
    if engine.unrouted:
        summary += f", {engine.unrouted:,} on topics outside {', '.join(engine.topics_read[:6])}"
    return summary
