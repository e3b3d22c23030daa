"""A learnt normal as a JSON file, from which new entities start."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.anomaly import rhythms
from tracker.estimators.anomaly.config import MOST_INPUTS
from tracker.estimators.anomaly.state import FORMAT, KNOWN, LEVEL, SensorBank

_SIGNED = ("origin", "baseline", "gram", "autoregression", "slopes")
_SIZES = ("counter", "gap", "pause", "gaps", "grain", "changes", "age", "peers")
_SUMS = ("readings", "seconds", "squares", "swings", "records")
_SUPPORT = 400.0
"""The readings that a fitted level counts as, so that an entity soon has its own."""
MOST_BYTES = 2**24


def _parts(entity: SensorBank, index: int) -> dict[str, Any]:
    """Views of what the file holds of one input."""
    fields = {name: entity.sensors[name][index, ...] for name in (*_SIGNED, *_SIZES)}
    fields |= {name: entity.sensors[name][index, KNOWN] for name in _SUMS}
    gains = entity.visits[index, :, rhythms.CROSS :]
    return fields | {"products": entity.products[index], "knots": entity.knots[index], "gains": gains}


def write_normal(
    periods: Sequence[float], shared: SensorBank | None, own: Mapping[str, SensorBank] | None = None
) -> str:
    """One for any entity, and those of named ones with the time of each. An input has a line."""

    def inputs(bank: SensorBank) -> str:
        lines = (
            f"{json.dumps(name)}: {json.dumps(_parts(bank, index), default=np.ndarray.tolist)}"
            for index, name in enumerate(bank.names)
        )
        return '"inputs": {\n' + ",\n".join(lines) + "\n}"

    parts = [f'"format": {FORMAT}', f'"rhythms": {json.dumps(list(periods))}']
    parts += [inputs(shared)] if shared else []
    if own:
        each = (f'{json.dumps(name)}: {{"ts": {bank.ts}, {inputs(bank)}}}' for name, bank in own.items())
        parts.append('"entities": {\n' + ",\n".join(each) + "\n}")
    return "{" + ", ".join(parts) + "}\n"


def read_normal(path: Path, periods: Sequence[float]) -> tuple[SensorBank | None, dict[str, SensorBank]]:
    """What `write_normal` was given, as entities that have had no reading. Raises `Invalid`."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES:,} bytes")
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise ValueError("it has another format")
        if data["rhythms"] != list(periods):
            raise ValueError("it was fitted with other `rhythms`")
        own = {name: _read(given, periods) for name, given in data.get("entities", {}).items()}
        return _read(data, periods) if "inputs" in data or not own else None, own
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Invalid(
            f"{path.name} is no normal for this model, so fit it again: {cause}", "normal"
        ) from None


def _read(data: dict[str, Any], periods: Sequence[float]) -> SensorBank:
    if not (0 < len(data["inputs"]) <= MOST_INPUTS and abs(ts := float(data.get("ts", 0.0))) < 1e15):
        raise ValueError("it has another format")
    entity = SensorBank.blank(list(data["inputs"]), periods)._replace(ts=ts)
    for index, (name, given) in enumerate(data["inputs"].items()):
        for key, part in _parts(entity, index).items():
            numbers = np.array(given[key], dtype=float)
            low = 0.0 if key in (*_SIZES, *_SUMS) else -np.inf
            high = len(entity.names) - 1 if key == "peers" else 1e38 if part.itemsize == 4 else 1e100
            if numbers.size != part.size or not ((low <= numbers) & (abs(numbers) <= high)).all():
                raise ValueError(f"{name} has a bad `{key}`")
            part[...] = numbers.reshape(part.shape)
    sensors = entity.sensors
    sensors["support"] = np.minimum(sensors["readings"][:, KNOWN], _SUPPORT)
    sensors["smooth"], sensors["value"] = sensors["baseline"][..., None], sensors["baseline"][:, LEVEL]
    sensors["ready"] = True
    return entity
