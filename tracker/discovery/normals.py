"""The `anomaly` model of one type of device, which starts from the normal that was heard."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tracker.discovery.habits import NEARLY_A_DAY, FieldSample
from tracker.estimators.anomaly.config import AnomalyConfig, Watched
from tracker.estimators.anomaly.model import Anomaly
from tracker.estimators.anomaly.normal import MOST_BYTES, write_normal
from tracker.estimators.stepper import steps_of
from tracker.learning.anomaly import learn_normal

_MOST_NORMALS = MOST_BYTES // 16_000
"""Of one input of one device each, so that their file is not too large to read."""
_SETTINGS = {"family": "anomaly", "false_alarm_every": "365d", "memory": "2d"}
"""Nobody has said which sensors should keep a level, and there may be hundreds. So weather, seasons and
shifts are followed as drift, and only what is sudden or far out is abnormal."""


def anomaly_model(samples: Sequence[FieldSample]) -> tuple[dict[str, Any], str | None, str]:
    """Its settings, the text of its `normal` if any device was heard for a day, and a line about it."""
    inputs = {sample.field.name: _watched(sample) for sample in samples}
    settings = _SETTINGS | {"inputs": inputs}
    # The config may next meet any season that was heard, so its normal forgets none. It narrows as it runs.
    learner = Anomaly(AnomalyConfig.model_validate(settings | {"learning": 10**9, "memory": "3650d"}))
    normals, room = {}, _MOST_NORMALS
    for entity in dict.fromkeys(entity for sample in samples for entity in sample.field.series):
        readings = _readings(samples, entity)
        if room < len(samples) or not readings or readings[-1][0] - readings[0][0] < NEARLY_A_DAY:
            continue
        if normal := learn_normal(learner, [chain.from_iterable(steps_of(learner, readings))]):
            normals[entity], room = normal, room - len(normal.names)
    if not normals:
        return (
            settings,
            None,
            "watches for what is abnormal, once a device has been `learning` for a day or more",
        )
    note = (
        "watches for what is abnormal, taking what was heard for normal; a new device is `learning` at first"
    )
    return settings, write_normal(learner.periods, None, normals), note


def _watched(sample: FieldSample) -> dict[str, Any]:
    known = {key: it for key, it in sample.field.settings.items() if key in Watched.model_fields}
    return ({"kind": "held"} if sample.on_change else {}) | sample.input() | known


def _readings(samples: Sequence[FieldSample], entity: str) -> list[tuple[float, dict[str, Any]]]:
    readings: dict[float, dict[str, Any]] = {}
    for sample in samples:
        times, values = sample.field.series.get(entity, np.empty((2, 0)))
        for ts, value in zip(times.tolist(), values.tolist(), strict=True):
            readings.setdefault(ts, {})[sample.field.name] = value
    return sorted(readings.items())
