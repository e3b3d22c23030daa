"""`tracker schema`: JSON Schemas for the config and for each event."""

import json
from typing import Annotated

import typer

from tracker.errors import TrackerError, suggest
from tracker.schemas import SCHEMAS, json_schema


def schema(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="`config`, or an event's name. Without it, the names are listed.",
            autocompletion=lambda: list(SCHEMAS),
        ),
    ] = None,
) -> None:
    """Print the JSON Schema of the config or of an event."""
    if name is None:
        typer.echo("\n".join(f"{name:12} {description}" for name, description in SCHEMAS.items()))
    elif name in SCHEMAS:
        typer.echo(json.dumps(json_schema(name), indent=2))
    else:
        raise TrackerError(f"unknown schema {name!r}; {suggest(name, SCHEMAS)}")
