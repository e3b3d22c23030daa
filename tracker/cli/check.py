"""`tracker check`: validates a config with the loader that `run` uses."""

import typer

from tracker.cli.options import ConfigArgument


def check(config: ConfigArgument) -> None:
    """Validate a config, and say what it reads and believes."""
    from tracker.engine.config import check_config

    loaded, warnings = check_config(config)
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
    for name, estimator in loaded.models.items():
        inputs = [f"{key} ({source.config.kind})" for key, source in estimator.inputs.items()]
        typer.echo(f"{name}: {estimator.config.family}, version {estimator.version}")
        typer.echo(f"  reads {_some(inputs)} from {loaded.topics.of('sensors', name, '<entity>')}")
        typer.echo(f"  believes {_some(list(estimator.variables))}")
    typer.echo("The config is valid.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
