"""The continuous model that a fit starts from, where the user gives none."""

from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Request
from tracker.learning.labelled import in_order, read_features
from tracker.learning.rounding import clock_settings, duration, rounded, rounded_gaussian
from tracker.tables import DataTable


def first_guess(table: DataTable, request: Request, family: str) -> dict[str, Any]:
    """A process and a sensor for each numeric column, with numbers of the right size."""
    order, times, entities = in_order(table)
    processes, sensors, typical = {}, {}, []
    for feature in read_features(table, None, order, request):
        read = ~np.isnan(feature.values)
        values, gaps = feature.values[read], np.diff(times[read])
        follows = (np.diff(entities[read]) == 0) & (gaps > 0)
        if feature.choices or not follows.any():
            cause = "it holds no numbers that follow one another in time"
            if request.inputs:
                raise TrackerError(f"{table.path}: {feature.name!r} cannot be an input: {cause}")
            request.progress(f"Leaving out {feature.name!r}: {cause}")
            continue
        typical.append(float(np.median(gaps[follows])))
        spread = float(values.std())
        step = rounded(float(np.abs(np.diff(values)[follows]).mean()) or spread)
        process: dict[str, Any] = rounded_gaussian(float(values.mean()), spread)
        if family == "kalman":
            wander = {"sd": rounded(10 * spread), "wander": step / 2, "per": duration(typical[-1])}
            processes[feature.name] = {"type": "level"} | process | wander
        else:
            processes[feature.name] = process | {"timescale": duration(10 * typical[-1])}
        sensors[feature.name] = {"sd": step / 2}
    if not processes:
        raise TrackerError(f"{table.path}: no column of numbers is left to be an input")
    key = "components" if family == "kalman" else "vitals"
    return {"family": family, key: processes, "inputs": sensors} | clock_settings(min(typical))
