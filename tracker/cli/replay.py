"""`tracker replay`: the engine over a file, with no broker and no stored state."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tracker.cli.options import ConfigArgument
from tracker.errors import TrackerError

SHOWN_BAD_LINES = 10


def replay(
    config: ConfigArgument,
    file: Annotated[Path, typer.Argument(help="A recording (JSON Lines) or a table, gzipped or not.")],
    model: Annotated[
        str | None, typer.Option(help="The model that a table feeds, if there are several.")
    ] = None,
) -> None:
    """Run a recording or a table through the models, and print every event."""
    from tracker.engine import Engine, load_config
    from tracker.engine.messages import encode_json
    from tracker.engine.replay import replay

    engine = Engine(load_config(config))
    bad_lines = 0

    def skip(error: TrackerError) -> None:
        nonlocal bad_lines
        bad_lines += 1
        if bad_lines <= SHOWN_BAD_LINES:
            typer.echo(f"skipped {error}", err=True)

    write = sys.stdout.buffer.write
    for event in replay(engine, file, model=model, on_bad_line=skip):
        write(encode_json({"topic": event.topic, "payload": event.payload}) + b"\n")
    sys.stdout.flush()

    counts = {
        key: sum(runtime.counts[key] for runtime in engine.runtimes.values())
        for key in ("readings", "labels", "duplicates")
    }
    counts["rejected"] = engine.rejections.total()
    summary = ", ".join(f"{count:,} {key}" for key, count in counts.items())
    if engine.unrouted:
        summary += f", {engine.unrouted:,} on topics outside {', '.join(engine.subscriptions[:6])}"
    typer.echo(summary, err=True)
    engine.require_no_failure()
    if bad_lines:
        raise TrackerError(f"{file}: lines skipped because they hold no message: {bad_lines:,}")
