"""A `particle` model as the fitter sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.estimators.kalman import KalmanConfig, KalmanFilter
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.estimators.particle.config import ParticleConfig
from tracker.estimators.particle.filter import ParticleFilter
from tracker.estimators.particle.python_tuning import PythonTuning
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import FilterTrace, Place, Tuning
from tracker.models.censoring import NumericInput

_GATE = 6.0
"""Stands in for a vital's outliers."""


def particle_tuning(model: ParticleFilter) -> Tuning[Any]:
    """That of whichever kind of model it is."""
    return PythonTuning(model.config) if model.config.custom else VitalsTuning(model.config)


class VitalsTuning(Tuning[Any]):
    """A vital without its bounds is a reverting Kalman component, whose likelihood is exact."""

    def __init__(self, config: ParticleConfig, horizon: float | None = None) -> None:
        self._config, keys = config, {"mean", "sd", "timescale"}
        components = {
            name: {"type": "reverting"} | vital.model_dump(include=keys)
            for name, vital in (config.vitals or {}).items()
        }
        sensors, shared = {}, set(NumericInput.model_fields) - {"source"}
        self._widths: dict[Place, float] = {}
        for name, sensor in config.inputs.items():
            if sensor.kind in ("sample", "event") and sensor.sd:
                # Student's t has about the information of a Gaussian this much wider than its scale.
                width = math.sqrt((sensor.dof + 3) / (sensor.dof + 1)) if sensor.dof else 1.0
                self._widths["inputs", name, "sd"] = width
                sensors[name] = sensor.model_dump(include=shared, exclude_defaults=True) | {
                    "measures": sensor.measures or name,
                    "sd": sensor.sd,
                    "gate": _GATE if sensor.outliers else None,
                }
        linear = KalmanConfig.model_validate(
            {"family": "kalman", "components": components, "inputs": sensors}
        )
        self._linear = KalmanTuning(KalmanFilter(linear), horizon)
        self.sensors, self.most_steps = self._linear.sensors, self._linear.most_steps
        self.tunables = []
        for each in self._linear.tunables:
            section, name, key = map(str, each.place)
            if section == "components":
                bounds = (config.vitals or {})[name].bounds if key == "mean" else each.bounds
                each = replace(each, place=("vitals", name, key), bounds=bounds)
            self.tunables.append(each)

    def looking_ahead(self, horizon: float) -> "VitalsTuning":
        return VitalsTuning(self._config, horizon)

    def prepare(self, steps: Sequence[Step]) -> Any:
        return self._linear.prepare(steps)

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[Any], variables: Sequence[str]
    ) -> list[FilterTrace]:
        linear = {
            its.place: numbers.get(own.place, own.value) * self._widths.get(own.place, 1.0)
            for own, its in zip(self.tunables, self._linear.tunables, strict=True)
        }
        traces = self._linear.trace(linear, entities, variables)
        for trace in traces:
            for name, (means, _) in trace.beliefs.items():
                np.clip(means, *(self._config.vitals or {})[name].bounds, out=means)
        return traces
