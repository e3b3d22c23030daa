"""A model for one field: a Kalman filter for a number, and Bayes' rule for a state."""

import math
from typing import Any

import numpy as np

from tracker.base.times import format_duration
from tracker.discovery.habits import ENOUGH, FieldSample
from tracker.errors import TrackerError
from tracker.estimators.tuning import Place
from tracker.learning.continuous.discovery import fit_column, on_its_scale
from tracker.learning.rounding import duration, rounded, rounded_gaussian
from tracker.values import LARGEST

RELIABILITY = 0.98
_JUMP = 6
"""Real readings have heavy tails. A filter that lagged behind a step would be sure of a value in between."""
_LEAST_WANDER = 0.2
"""For each reading, as a share of the noise. A steady day is no ground for a level that cannot move."""
_MEMORY = 10
"""The readings over which a device's volatility is remembered, at the start of a fit."""


def state_model(sample: FieldSample) -> dict[str, Any]:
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


def number_model(sample: FieldSample) -> tuple[dict[str, Any], str]:
    """Its settings, and a line about it.

    It has a level for what lasts, and a damped swing for what passes or has momentum.
    Devices of one type differ, and each has quiet and busy hours, so each entity learns its own volatility.
    """
    name, count = sample.field.name, len(sample.series.values)
    settings, basis = _guessed(sample), "guessed, as it hardly changed"
    if count < ENOUGH:
        basis = f"guessed from {count} reading{'s' * (count != 1)}"
    if sample.varied:
        try:
            settings, basis = _fitted(sample), f"fitted to {count:,} readings"
        except (TrackerError, ValueError, ArithmeticError):  # The other fields keep their models.
            basis = "guessed, as none could be fitted"
    settings["inputs"][name] |= sample.input() | sample.field.settings
    level = settings["components"][f"{name}_level"]
    remarks = {
        f"a Kalman filter with a forecast for {format_duration(sample.horizon)}, {basis}": True,
        "it is taken for an angle": level.get("angle"),
        "it is taken for a setting, so it is never called stuck": sample.input().get("rests_at") == "any",
    }
    settings |= {"forecast": duration(sample.horizon), "calibration": {"recalibrate": True}}
    return settings, "; ".join(remark for remark, holds in remarks.items() if holds)


def _parts(name: str, level: dict[str, Any], gap: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """The components and the volatility."""
    swing = {"sd": 8 * level["wander"], "period": duration(60 * gap), "timescale": duration(6 * gap)}
    components = {f"{name}_level": level, f"{name}_swing": {"type": "oscillation"} | swing}
    return components, {"input": name, "memory": duration(_MEMORY * gap), "strength": 0.5}


def _fitted(sample: FieldSample) -> dict[str, Any]:
    # A log scale would refuse the first negative reading, and volatility does its work.
    design, name, gap = on_its_scale(sample.series, may_log=False), sample.field.name, sample.gap
    (level,) = design.components.values()
    design.components, design.volatility = _parts(name, level, gap)
    design.sensor["jump"] = _JUMP
    changes = np.abs(design.series.changes(design.axis))
    # Smooth readings cannot show their noise, which is no ground for a belief with no width.
    least = min(float(np.median(changes[changes > 0])) / 6, level["wander"] / 2)
    bounds: dict[Place, tuple[float, float]] = {
        ("inputs", name, "sd"): (rounded(least), math.inf),
        ("components", f"{name}_swing", "period"): (8 * gap, 1000 * gap),
        ("components", f"{name}_swing", "timescale"): (gap / 2, 1000 * gap),
        ("volatility", "memory"): (10 * gap, 1000 * gap),
        ("volatility", "strength"): (0.3, 10.0),
    }
    settings = fit_column(design, design.series, horizon=sample.horizon, bounds=bounds)[0]
    level = settings["components"][f"{name}_level"]
    level["wander"] = max(level["wander"], rounded(_LEAST_WANDER * settings["inputs"][name]["sd"]))
    return settings


def _guessed(sample: FieldSample) -> dict[str, Any]:
    name, values = sample.field.name, sample.series.values
    size, changes = float(np.abs(values).max(initial=0.0)) or 1.0, np.abs(sample.series.changes())
    step = rounded(float(changes[changes > 0].mean()) if changes.any() else size / 100)
    step = min(max(step, 10 / LARGEST), LARGEST / 10)
    prior = rounded_gaussian(float(values.mean()) if len(values) else 0.0, min(10 * max(size, 1.0), LARGEST))
    level = {"type": "level", **prior, "wander": step / 2, "per": duration(sample.gap)}
    components, volatility = _parts(name, level, sample.gap)
    return {
        "family": "kalman",
        "components": components,
        "variables": {name: list(components)},
        "inputs": {name: {"sd": step / 5, "jump": _JUMP}},
        "volatility": volatility,
    }
