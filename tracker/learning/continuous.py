"""Fits Kalman filters and vitals, and scores their forecasts on left-out rows."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.particle.config import ParticleConfig
from tracker.learning.first_guess import first_guess
from tracker.learning.held_out import hold_out, score_forecasts
from tracker.learning.kalman import fit_kalman, forecasts
from tracker.learning.labelled import in_order, require_times
from tracker.learning.rounding import rounded
from tracker.models.censoring import NumericInput
from tracker.tables import DataTable

_GATE = 6.0
"""Stands in for a vital's outliers, in the Kalman filter through which it is fitted."""


def fit_kalman_model(table: DataTable, request: Request) -> Fitted:
    """Improves `request.start`. With none, each numeric column is a level that wanders, plus noise."""
    _check(table, request)
    return _fit(table, request, request.start or first_guess(table, request, "kalman"))


def fit_vitals(table: DataTable, request: Request) -> Fitted:
    """A vital without its bounds is a reverting Kalman component, whose likelihood is exact."""
    _check(table, request)
    config = copy.deepcopy(dict(request.start or first_guess(table, request, "particle")))
    parsed = ParticleConfig.model_validate(config)
    if parsed.vitals is None:
        kind = "robot" if parsed.robot else "custom"
        raise TrackerError(f"a {kind!r} particle model cannot be fitted; only 'vitals' can")
    keys = {"mean", "sd", "timescale"}
    components = {
        name: {"type": "reverting"} | v.model_dump(include=keys) for name, v in parsed.vitals.items()
    }
    sensors, widths = {}, {}
    for name, sensor in parsed.inputs.items():
        if sensor.kind in ("sample", "event") and sensor.sd:
            # Student's t has about the information of a Gaussian this much wider than its scale.
            widths[name] = math.sqrt((sensor.dof + 3) / (sensor.dof + 1)) if sensor.dof else 1.0
            shared = set(NumericInput.model_fields) - {"source"}
            sensors[name] = sensor.model_dump(include=shared, exclude_defaults=True) | {
                "measures": sensor.measures or name,
                "sd": sensor.sd * widths[name],
                "gate": _GATE if sensor.outliers else None,
            }
    fixed = [path.replace("vitals.", "components.", 1) for path in request.fixed]
    linear = {"family": "kalman", "components": components, "inputs": sensors}
    fitted = _fit(table, replace(request, fixed=fixed), linear)
    for name, vital in parsed.vitals.items():
        found, (low, high) = fitted.config["components"][name], vital.bounds
        config["vitals"][name] |= {key: found[key] for key in keys} | {
            "mean": min(max(found["mean"], low), high)
        }
    for name, width in widths.items():
        config["inputs"][name]["sd"] = rounded(fitted.config["inputs"][name]["sd"] / width)
    config["table"] = table_section(table, config=config)
    return replace(fitted, config=config)


def _check(table: DataTable, request: Request) -> None:
    if request.start is not None:
        request.refuse("a fit --from a config, which names the inputs", "inputs")
    require_times(table)


def _fit(table: DataTable, request: Request, start: Mapping[str, Any]) -> Fitted:
    order, times, entities = in_order(table)
    left_out = np.empty(len(order), dtype=bool)
    left_out[order], unit = hold_out(times, entities)
    options: dict[str, Any] = {
        "fixed": request.fixed,
        "horizon": request.horizon,
        "progress": request.progress,
    }
    request.progress(f"Fitting without {unit}, to score on")
    trial = fit_kalman(start, [table.filter(~left_out)], **options)
    scores, lines = score_forecasts(forecasts(trial.config, table, left_out), unit)
    request.progress(f"Fitting all {len(order):,} rows")
    fit = fit_kalman(trial.config, [table], **options)
    unread = ", ".join(repr(name) for name in start["inputs"] if not table.find(name))
    summary = [
        f"Fitted to {fit.readings:,} readings of {table.path.name!r}: "
        f"log-likelihood {fit.log_likelihood:.3f}.",
        *lines,
        *([f"Left out {fit.rejected:,} cells that the model rejects."] if fit.rejected else []),
        *(
            [f"No column holds these inputs, so the fit and its scores ignore them: {unread}."]
            if unread
            else []
        ),
        *([] if fit.converged else ["The fit was still improving; run it again --from this result."]),
    ]
    config = fit.config | {"table": table_section(table, config=fit.config)}
    return Fitted(config, summary, scores, name=next(iter(config["inputs"])))
