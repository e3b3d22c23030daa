"""Made-up sensors with made-up faults, on which to try a model's topics, alarms and page."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tracker.estimators.anomaly.config import Watched
from tracker.estimators.anomaly.state import Settings
from tracker.estimators.capabilities import Sample
from tracker.estimators.protocol import Step
from tracker.values import LARGEST

_HEALTHY, _FAULTY = (200, 1200), (100, 300)
"""The least and most readings that a spell lasts."""
_MEMORY = 0.8
"""The correlation from one reading to the next of the load, which moves all sensors together."""
_OWN_NOISE, _SHIFT, _NOISIER = 0.5, 8.0, 10.0
_REACH = 25.0
"""The standard deviations between a sensor's level and its bounds."""


def sample_entity(
    inputs: Mapping[str, Watched],
    variable: str,
    settings: Settings,
    steps: Iterable[Step],
    random: np.random.Generator,
) -> Iterator[Sample]:
    """Now and then, but not during learning, one sensor shifts, grows noisy or sticks. A flag only sticks."""
    sensors = list(inputs.values())
    levels, sds = np.array([_scale(each, random) for each in sensors]).T
    totals = np.array([max(each.min, 0.0) for each in sensors])
    load, age, last = random.normal(), 0.0, np.zeros(len(sensors))
    left, fault, culprit = settings["readings"] + random.integers(*_HEALTHY), "", 0
    for step in steps:
        age += step.elapsed
        left -= bool(fault) or not settings["alike"] <= age < settings["cycle"]
        if left <= 0:
            culprit = int(random.integers(len(sensors)))
            kinds = ["stuck"] if sensors[culprit].states else ["stuck", "high", "low", "noisy"]
            fault = "" if fault else str(random.choice(kinds))
            left = random.integers(*(_FAULTY if fault else _HEALTHY))
        load = _MEMORY * load + math.sqrt(1.0 - _MEMORY**2) * random.normal()
        noise = _OWN_NOISE * random.normal(size=len(sensors))
        deviations = load + noise
        if fault == "stuck":
            deviations[culprit] = last[culprit]
        elif fault:
            deviations[culprit] += {"high": _SHIFT, "low": -_SHIFT, "noisy": _NOISIER * noise[culprit]}[fault]
        last, values = deviations, levels + sds * deviations
        totals += np.abs(values) * step.elapsed
        readings: dict[str, Any] = {}
        for index, (name, each) in enumerate(inputs.items()):
            number = float(totals[index] if each.counter else values[index])
            readings[name] = each.states[int(deviations[index] > 0)] if each.states else number
        yield Sample({variable: "yes" if fault else "no"}, readings)


def _scale(sensor: Watched, random: np.random.Generator) -> tuple[float, float]:
    """A level and a standard deviation that keep well within its bounds. A counter's are of its gain."""
    width = random.uniform(20.0, 200.0)
    if sensor.counter:
        return width / 100, width / 100 / _REACH
    low = sensor.min if sensor.min > -LARGEST else min(sensor.max - width, 0.0)
    high = sensor.max if sensor.max < LARGEST else max(low, 0.0) + width
    return (low + high) / 2, (high - low) / 2 / _REACH
