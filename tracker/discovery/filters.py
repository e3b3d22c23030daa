"""A model for one field: a Kalman filter for a number, and Bayes' rule for a state."""

import math
from typing import Any

import numpy as np

from tracker.base.times import HOUR
from tracker.discovery.habits import Sample
from tracker.learning.continuous.discovery import fit_column, on_its_scale
from tracker.learning.rounding import duration, rounded, rounded_gaussian

FEWEST_CHANGES = 30
RELIABILITY = 0.98
_MEMORY = 30
"""The readings over which a device's volatility is remembered, at the start of a fit."""


def state_model(sample: Sample) -> dict[str, Any]:
    """The last report stands. Nothing but labels can tell how often it is wrong."""
    name, states = sample.field.name, sample.field.states
    wrong = (1 - RELIABILITY) / max(len(states) - 1, 1)
    table = {
        true: {said: RELIABILITY if said == true else rounded(wrong) for said in states} for true in states
    }
    return {
        "family": "bayes",
        "variable": name,
        "states": list(states),
        "inputs": {name: {"kind": "held", "categorical": table} | sample.input() | sample.field.settings},
    }


def number_model(sample: Sample) -> tuple[dict[str, Any], bool]:
    """The settings, and whether there were enough readings to fit them."""
    fitted = np.count_nonzero(sample.series.changes()) >= FEWEST_CHANGES
    settings = _fitted(sample) if fitted else _guessed(sample)
    settings["inputs"][sample.field.name] |= sample.input() | sample.field.settings
    return settings | {"forecast": duration(sample.horizon), "calibration": {"recalibrate": True}}, fitted


def _fitted(sample: Sample) -> dict[str, Any]:
    design, name = on_its_scale(sample.series), sample.field.name
    series = design.series
    (level,) = design.components.values()
    swing = {"type": "reverting", "sd": level["wander"], "timescale": duration(2 * series.gap)}
    design.components = {f"{name}_level": level, f"{name}_swing": swing}
    design.volatility = {"input": name, "memory": duration(_MEMORY * series.gap), "strength": 3.0}
    return fit_column(design, series, horizon=sample.horizon)[0]


def _guessed(sample: Sample) -> dict[str, Any]:
    name, values = sample.field.name, sample.series.values
    mean = float(values.mean()) if len(values) else 0.0
    size = max(float(np.abs(values).max(initial=0.0)), 1.0)
    changes = np.abs(sample.series.changes())
    step = float(changes.mean()) if changes.any() else size / 100
    gap = sample.series.gap if len(sample.gaps) else HOUR / 12
    level = {
        "type": "level",
        **rounded_gaussian(mean, 10 * size),
        "wander": rounded(step),
        "per": duration(gap),
    }
    return {
        "family": "kalman",
        "components": {name: level},
        "inputs": {name: {"sd": rounded(step / 2)}},
        "volatility": {"input": name, "memory": duration(_MEMORY * gap), "strength": 1},
    }
