"""The text of a discovered config, with a comment on each model."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby
from pathlib import Path
from typing import Any

from tracker.base.files import file_errors, write_texts
from tracker.discovery.inventory import DeviceType, Inventory
from tracker.estimators.fitting import as_yaml

_WIDTH = 110
_MOST_LEFT_OUT = 60


@dataclass(frozen=True)
class ModelDraft:
    """One model, and the routes that feed it."""

    name: str
    devices: DeviceType
    settings: dict[str, Any]
    routes: Sequence[dict[str, Any]]
    note: str
    normal: str | None = None
    """The text of an `anomaly` model's file."""


def write_drafts(inventory: Inventory, drafts: Sequence[ModelDraft], out: Path) -> None:
    """Writes the config, and beside it each normal."""
    texts: dict[Path, str] = {}
    text = _comment(f"Written by `tracker discover` from {inventory.source}. Edit it freely.")
    if inventory.left_out:
        more = len(inventory.left_out) - _MOST_LEFT_OUT
        lines = [*inventory.left_out[:_MOST_LEFT_OUT], *([f"and {more:,} more"] if more > 0 else [])]
        text += "#\n# Left out:\n" + "".join(_comment(f"- {line}") for line in lines)
    text += (_dumped(inventory.settings) if inventory.settings else "") + "\nmodels:"
    for _, own in groupby(drafts, key=lambda draft: draft.devices.name):
        for place, draft in enumerate(own):
            settings = draft.settings
            if draft.normal:
                file = _free_name(out, draft.name)
                texts[out.parent / file], settings = draft.normal, settings | {"normal": file}
            heading = "" if place else _comment(f"--- {draft.devices.description}") + "\n"
            about = _comment(f"{draft.note[0].upper()}{draft.note[1:]}.")
            text += "\n" + textwrap.indent(heading + about + _dumped({draft.name: settings}), "  ")
    routes = [route for draft in drafts for route in merged_routes(draft.name, draft.routes)]
    if routes:
        text += "\n" + _comment("Each reads any device of its type, so a new one needs no edit.")
        text += _dumped({"routes": routes})
    texts[out] = text
    write_texts(texts)


def _free_name(out: Path, model: str) -> str:
    """For a file beside the config. One that exists is free only if the config to be replaced names it."""
    with file_errors(out):
        replaced = out.read_text(encoding="utf-8", errors="replace").split() if out.is_file() else []
        stem = re.sub(r"[^\w.-]", "_", f"{out.stem}-{model}".removeprefix("tracker-"))
        names = chain([f"{stem}.json"], (f"{stem}.{number}.json" for number in count(2)))
        return next(name for name in names if name in replaced or not (out.parent / name).exists())


def merged_routes(model: str, routes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Routes that differ only in the inputs that they read become one, and a repeat is dropped."""
    merged: list[tuple[str, dict[str, Any]]] = []
    for route in routes:
        key = json.dumps({name: it for name, it in route.items() if name != "read"}, sort_keys=True)
        if any(other == key and own["read"] == own["read"] | route["read"] for other, own in merged):
            continue
        same = (own for other, own in merged if other == key and own["read"].keys().isdisjoint(route["read"]))
        if found := next(same, None):
            found["read"] = found["read"] | route["read"]
        else:
            merged.append((key, {"topic": route["topic"], "model": model} | route))
    return [route for _, route in merged]


def _comment(text: str) -> str:
    """Names come from the traffic, so no character of theirs may end the comment."""
    plain = "".join(each if each.isprintable() else " " for each in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(plain, _WIDTH - 4, subsequent_indent="  "))


def _dumped(data: dict[str, Any]) -> str:
    """No line is folded, since a path or a topic reads badly in two."""
    return as_yaml(data, width=4096)
