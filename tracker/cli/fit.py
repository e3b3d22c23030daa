"""`tracker fit`: learns a model from a labelled table."""

import math
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import typer

from tracker.errors import TrackerError, suggest
from tracker.times import parse_duration

FITTERS = {"hmm": "tracker.learning.hmm:fit_hmm"}


def fit(
    table: Annotated[Path, typer.Argument(help="A table with a row for each time: CSV, TSV or Parquet.")],
    label: Annotated[
        str, typer.Option(metavar="[VARIABLE=]COLUMN", help="The column that holds the true state.")
    ],
    family: Annotated[str, typer.Option(help=f"The kind of model: {', '.join(FITTERS)}.")] = "hmm",
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,…", help="The columns to read. Default: all that could be readings."),
    ] = None,
    states: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,…", help="The states, in order. Default: the label's values; 0, 1 are no, yes."
        ),
    ] = None,
    time: Annotated[str | None, typer.Option(help="The column of times, if its name is unusual.")] = None,
    time_unit: Annotated[
        str | None, typer.Option(help="What 1 stands for where times are plain numbers, such as 1h.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2026.")
    ] = None,
    entity: Annotated[str | None, typer.Option(help="The column that says whose row it is.")] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name in topics. Default: the label's column.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The config file to write. Default: standard output.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the --out file if it exists.")] = False,
) -> None:
    """Learn a model from a labelled table, and write it as a config."""
    if family not in FITTERS:
        raise TrackerError(f"cannot fit the family {family!r}; {suggest(family, FITTERS)}")
    if name is not None and name != _as_topic(name):
        raise TrackerError(f"a model's name is part of its topics; try --name {_as_topic(name)}")
    if out is not None and out.is_file() and not force:
        raise TrackerError(f"{out} exists; add --force to replace it")

    try:
        unit = None if time_unit is None else parse_duration(time_unit)
    except ValueError as error:
        raise TrackerError(f"--time-unit: {error}") from None
    if unit is not None and not 0 < unit < math.inf:
        raise TrackerError("--time-unit must be a finite time above 0")

    from tracker.tables import read_table

    rows = read_table(table, time=time, entity=entity, time_unit=unit, day_first=day_first)
    variable, _, column = ("", "", label) if rows.find(label) else label.rpartition("=")
    fitted = resolve_name(FITTERS[family])(
        rows,
        column,
        variable=variable or None,
        states=_listed(states),
        inputs=_listed(inputs),
        progress=lambda message: typer.echo(message, err=True),
    )
    text = fitted.to_yaml(
        name or _as_topic(fitted.data.label.lower()), time_unit=time_unit, day_first=day_first
    )
    if out is None:
        typer.echo(text, nl=False)
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TrackerError(f"{out}: {error.strerror}") from None
    typer.echo("\n".join([*fitted.summary(), f"Wrote {out}"]))


def _listed(options: list[str] | None) -> list[str] | None:
    """The names in an option that may be repeated, or hold several with commas between."""
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()] or None


def _as_topic(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-")[:100] or "model"
