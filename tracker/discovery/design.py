"""Designs a config: a model for each field, and an `anomaly` model for each type of device."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tracker.discovery.filters import RELIABILITY, number_model, state_model
from tracker.discovery.habits import FieldSample, shared_settings
from tracker.discovery.inventory import DeviceType, Inventory
from tracker.discovery.normals import anomaly_model
from tracker.discovery.writing import ModelDraft, write_drafts
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.estimators.anomaly.config import MOST_INPUTS

Progress = Callable[[str], None]


def write_config(inventory: Inventory, out: Path, progress: Progress = lambda message: None) -> list[str]:
    """Fits the models and writes them, with their other files beside `out`. Gives a line about each."""
    if not any(each.fields for each in inventory.types):
        raise TrackerError(
            f"{inventory.source}: nothing there is a measurement, so there is no model to write"
        )
    counts = Counter(field.name.casefold() for each in inventory.types for field in each.fields)
    taken: set[str] = set()

    def named(*choices: str) -> str:
        numbered = (f"{choices[-1][:90]}_{n}" for n in range(2, len(taken) + 3))
        name = next(it for it in (*choices, *numbered) if it.casefold() not in taken and len(it) <= 100)
        taken.add(name.casefold())
        return name

    drafts = [draft for each in inventory.types for draft in _drafts(each, counts, named, progress)]
    write_drafts(inventory, drafts, out)
    try:
        load_config(out)
    except TrackerError as error:
        raise TrackerError(f"{out} was written, but needs an edit before it will load: {error}") from None
    return [f"{draft.name}: {draft.note}" for draft in drafts]


def _drafts(
    devices: DeviceType, counts: Counter[str], named: Callable[..., str], progress: Progress
) -> Iterator[ModelDraft]:
    samples = [FieldSample(field, devices.fields) for field in devices.fields]
    table: dict[str, Any] = {"table": devices.table} if devices.table else {}
    for sample in samples:
        field = sample.field
        full = f"{devices.name.removesuffix(f'_{field.name}')}_{field.name}"
        name = named(field.name, full) if counts[field.name.casefold()] == 1 else named(full)
        if field.model:
            yield ModelDraft(
                name, devices, field.model | table, field.routes, "follows each device's position"
            )
            continue
        if field.type == "state":
            settings = state_model(sample)
            note = f"the last report stands, and is assumed to be right {RELIABILITY:.0%} of the time"
        else:
            progress(f"Fitting {name}")
            settings, note = number_model(sample)
        yield ModelDraft(name, devices, settings | shared_settings(devices, [sample]), field.routes, note)
    numbers = [each for each in samples if each.field.type == "number" and not each.field.model]
    # A bound such as `High` is no number to watch.
    numbers = [
        each for each in numbers if each.field.settings.keys().isdisjoint({"censored", "missing_below"})
    ]
    for first in range(0, len(numbers), MOST_INPUTS):
        name, own = named(f"{devices.name}_anomaly"), numbers[first : first + MOST_INPUTS]
        progress(f"Learning what is normal for {devices.name}")
        settings, normal, note = anomaly_model(own)
        routes = [route for sample in own for route in sample.field.routes]
        yield ModelDraft(name, devices, settings | shared_settings(devices, own), routes, note, normal)
