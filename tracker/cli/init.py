"""`tracker init`: copies a scenario as a starting point."""

import json
import os
import re
import shlex
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from tracker.base.scenarios import CONFIG_NAME, SCENARIOS, scenario_names
from tracker.errors import TrackerError, suggest
from tracker.schemas import json_schema

SCHEMA_NAME = "tracker.schema.json"


def init(
    scenario: Annotated[
        str | None,
        typer.Argument(
            metavar="[SCENARIO]",
            help="The scenario to copy. Without it, the scenarios are listed.",
            autocompletion=scenario_names,
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[FOLDER]", help="Where to copy it. Default: a folder named as the scenario."),
    ] = None,
) -> None:
    """Copy a scenario as a starting point, or list the scenarios."""
    if scenario is None:
        typer.echo("\n".join(f"{name:10} {_summary(name)}" for name in scenario_names()))
        typer.echo("\nCopy one with: tracker init SCENARIO [FOLDER]")
        return
    if scenario not in scenario_names():
        raise TrackerError(f"unknown scenario {scenario!r}; {suggest(scenario, scenario_names())}")
    folder = folder or Path(scenario)
    _write_new({folder / name: content for name, content in _files(scenario).items()})
    place = shlex.quote(str(folder))
    typer.echo(f"Wrote {folder / CONFIG_NAME}, which README.md beside it explains. Edit it, then:")
    typer.echo(f"  tracker check {place}\n  tracker run {place} --broker embedded")


def _summary(scenario: str) -> str:
    """The first sentence under the title of its README."""
    paragraph = (SCENARIOS / scenario / "README.md").read_text(encoding="utf-8").split("\n\n")[1]
    return shorten(re.split(r"[.:]\s", _unlinked(paragraph) + " ")[0], 140, placeholder="…")


def _unlinked(markdown: str) -> str:
    """A relative link would lead nowhere from the copy."""
    return re.sub(r"\[([^]]+)]\(\.\./[^)]+\)", r"\1", markdown)


def _files(scenario: str) -> dict[str, bytes]:
    files = {path.name: path.read_bytes() for path in (SCENARIOS / scenario).iterdir() if path.is_file()}
    return files | {
        CONFIG_NAME: f"# yaml-language-server: $schema={SCHEMA_NAME}\n".encode() + files[CONFIG_NAME],
        SCHEMA_NAME: json.dumps(json_schema("config"), indent=2).encode() + b"\n",
        "README.md": _unlinked(files["README.md"].decode()).encode(),
    }


def _write_new(files: dict[Path, bytes]) -> None:
    """All of the files or none."""
    if taken := sorted(str(path) for path in files if os.path.lexists(path)):
        raise TrackerError(
            f"nothing was written, since it would replace {', '.join(taken)}; name another folder"
        )
    written = []
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(content)
    except OSError as error:
        for each in written:
            each.unlink()
        raise TrackerError(f"{error.filename or path}: {error.strerror}") from None
