"""The `anomaly` model of one type of device, which starts from the normal that was heard."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracker.base.times import DAY, format_duration
from tracker.discovery.habits import Sample
from tracker.estimators.anomaly.config import MOST_INPUTS, AnomalyConfig
from tracker.estimators.anomaly.model import Anomaly
from tracker.estimators.protocol import Step
from tracker.estimators.stepper import steps_of
from tracker.learning.anomaly import learn_normal

_NEARLY_A_DAY = 0.9 * DAY


def anomaly_model(samples: Sequence[Sample]) -> tuple[dict[str, Any], str | None, str]:
    """Its settings, the text of its `normal` if a day was heard, and a line about it."""
    samples = samples[:MOST_INPUTS]
    inputs = {sample.field.name: _watched(sample) for sample in samples}
    clock = min(samples, key=lambda sample: sample.longest_silence).clock()
    settings = {"family": "anomaly", "inputs": inputs} | clock
    what = "watches for what is abnormal"
    if (span := max(sample.span for sample in samples)) >= _NEARLY_A_DAY:
        learner = Anomaly(AnomalyConfig.model_validate(settings | {"learning": 10**9}))
        normal, names = learn_normal(learner, _runs(learner, samples))
        if names:
            return settings, normal, f"{what}, taking these {format_duration(span)} for normal"
    return settings, None, f"{what}, once each device has been `learning` for a day or more"


def _watched(sample: Sample) -> dict[str, Any]:
    known = {
        key: it for key, it in sample.field.settings.items() if key in ("min", "max", "every", "lateness")
    }
    return ({"kind": "held"} if sample.on_change else {}) | sample.input() | known


def _runs(model: Anomaly, samples: Sequence[Sample]) -> Iterator[Iterator[Step]]:
    for entity in dict.fromkeys(entity for sample in samples for entity in sample.field.series):
        readings: dict[float, dict[str, Any]] = {}
        for sample in samples:
            times, values = sample.field.series.get(entity, np.empty((2, 0)))
            for ts, value in zip(times.tolist(), values.tolist(), strict=True):
                readings.setdefault(ts, {})[sample.field.name] = value
        yield (step for steps in steps_of(model, sorted(readings.items())) for step in steps)
