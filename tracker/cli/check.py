"""`tracker check`: validates a config with the loader that `run` uses."""

import os
from typing import Annotated

import typer

from tracker.cli.options import ConfigArgument
from tracker.errors import TrackerError


def check(
    config: ConfigArgument,
    topic: Annotated[str | None, typer.Option(help="The topic of a sample message.")] = None,
    payload: Annotated[str | None, typer.Option(help="Its payload, to see what it would become.")] = None,
) -> None:
    """Validate a config, and say what it reads and believes, or what a sample message would become."""
    from tracker.cli.preview import preview
    from tracker.engine import Engine
    from tracker.engine.config import check_config

    if (topic is None) != (payload is None):
        raise TrackerError("a sample message needs both --topic and --payload")
    loaded, warnings = check_config(config)
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
    if topic is not None and payload is not None:
        lines, taken = preview(loaded, topic, os.fsencode(payload))
        typer.echo("\n".join(lines))
        raise typer.Exit(0 if taken else 1)
    for name, estimator in loaded.models.items():
        inputs = [f"{key} ({source.config.kind})" for key, source in estimator.inputs.items()]
        typer.echo(f"{name}: {estimator.config.family}, version {estimator.version}")
        typer.echo(f"  reads {_some(inputs)} from {loaded.topics.of('sensors', name, '<entity>')}")
        for route in (route for route in loaded.routes if route.model == name):
            typer.echo(f"  reads {_some([*route.read, *route.label])} from {route.topic.text}")
        typer.echo(f"  believes {_some(list(estimator.variables))}")
        for choice in estimator.choices():
            typer.echo(f"  {choice}")
        for event, zone in estimator.zones.items():
            typer.echo(f"  {event} is {zone.describe()}")
    if loaded.routes:
        typer.echo(f"subscribes to {_some(Engine(loaded).subscriptions)}")
    typer.echo("The config is valid.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
