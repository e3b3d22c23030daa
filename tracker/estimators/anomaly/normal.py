"""A learnt normal as a JSON file, from which new entities start."""

import json
from collections.abc import Sequence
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
_MOST_BYTES = 2**24


def _parts(entity: SensorBank, index: int) -> dict[str, Any]:
    """Views of what the file holds of one input."""
    fields = {name: entity.sensors[name][index, ...] for name in (*_SIGNED, *_SIZES)}
    fields |= {name: entity.sensors[name][index, KNOWN] for name in _SUMS}
    gains = entity.visits[index, :, rhythms.CROSS :]
    return fields | {"products": entity.products[index], "knots": entity.knots[index], "gains": gains}


def write_normal(entity: SensorBank, periods: Sequence[float]) -> str:
    """With a line for each input."""
    lines = [
        f"{json.dumps(name)}: {json.dumps(_parts(entity, index), default=np.ndarray.tolist)}"
        for index, name in enumerate(entity.names)
    ]
    head = f'{{"format": {FORMAT}, "rhythms": {json.dumps(list(periods))}, "inputs": {{\n'
    return head + ",\n".join(lines) + "\n}}\n"


def read_normal(path: Path, periods: Sequence[float]) -> SensorBank:
    """An entity that has learnt this, and has had no reading. Raises `Invalid`."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES:,} bytes")
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT or not 0 < len(data["inputs"]) <= MOST_INPUTS:
            raise ValueError("it has another format")
        if data["rhythms"] != list(periods):
            raise ValueError("it was fitted with other `rhythms`")
        entity = SensorBank.blank(list(data["inputs"]), periods)
        for index, (name, given) in enumerate(data["inputs"].items()):
            for key, part in _parts(entity, index).items():
                numbers = np.array(given[key], dtype=float)
                low = 0.0 if key in (*_SIZES, *_SUMS) else -np.inf
                high = len(entity.names) - 1 if key == "peers" else 1e38 if part.itemsize == 4 else 1e100
                if numbers.size != part.size or not ((low <= numbers) & (abs(numbers) <= high)).all():
                    raise ValueError(f"{name} has a bad `{key}`")
                part[...] = numbers.reshape(part.shape)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Invalid(
            f"{path.name} is no normal for this model, so fit it again: {cause}", "normal"
        ) from None
    sensors = entity.sensors
    sensors["support"] = np.minimum(sensors["readings"][:, KNOWN], _SUPPORT)
    sensors["smooth"], sensors["value"] = sensors["baseline"][..., None], sensors["baseline"][:, LEVEL]
    sensors["ready"] = True
    return entity
