"""`tracker report`: scores a run against its labels, as an HTML page."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tracker.base.files import file_errors, make_private
from tracker.cli.options import ConfigArgument, seconds_in
from tracker.errors import TrackerError


def report(
    config: ConfigArgument,
    file: Annotated[Path, typer.Argument(help="A recording or a table, with labels.")],
    compare: Annotated[
        str | None, typer.Option(metavar="CONFIG", help="A second config, shown beside the first.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model that a table feeds, if there are several.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The HTML file. Default: report.html, or a pipe if there is one."),
    ] = None,
    lead: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            parser=seconds_in,
            help="How long before an episode an alarm still counts as true. Default: the rule's horizon.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the HTML file if it exists.")] = False,
) -> None:
    """Score one or two configs against the labels in a file, as an HTML page."""
    from tracker.engine import load_config
    from tracker.report import ReplayResult, render

    if out is None and sys.stdout.isatty():
        out = Path("report.html")
    if out and out.is_file() and not force:
        raise TrackerError(f"{out} exists; add --force to replace it")
    if compare and file.exists() and not (file.is_file() or file.is_dir()):
        raise TrackerError(f"{file} can be read only once, and a comparison reads it twice; save it first")
    configs = [(name, load_config(name)) for name in (config, compare) if name]
    runs = []
    for name, loaded in configs:
        typer.echo(f"replaying {file} through {name}", err=True)
        runs.append(ReplayResult(name, loaded, file, model))
        for warning in runs[-1].warnings:
            typer.echo(warning, err=True)
        for scored, event in runs[-1].calibration.items():
            for variable, scores in event["variables"].items():
                typer.echo(f"  {scored}.{variable}: {_headline(scores)}", err=True)
    page = render(runs, file.name, lead).encode()
    if out is None:
        sys.stdout.buffer.write(page)
        return
    with file_errors(out):
        make_private(out)
        out.write_bytes(page)
    typer.echo(f"Wrote {out}")


def _headline(scores: dict[str, Any]) -> str:
    names = ("brier", "log_loss", "calibration_error", "slope", "rmse", "coverage")
    known = [f"{name} {scores[name]:.3g}" for name in names if scores.get(name) is not None]
    headline = ", ".join([f"{scores['count']:,} labels", *known])
    return f"{headline}; {scores['warning']}" if scores["warning"] else headline
