"""Estimators: one protocol, and a folder for each family. These names are what a new family needs."""

from tracker.base.documents import PositiveDuration
from tracker.config.model import EventConfig, InputConfig, ModelConfig
from tracker.errors import Conflict, Invalid
from tracker.estimators.capabilities import Sample, Unsupported
from tracker.estimators.fitting import Fitted, Fitter, Request
from tracker.estimators.protocol import Estimator, Gauge, Input, Step, Variable, normal_belief
from tracker.estimators.registry import FAMILIES, build_estimator
from tracker.models.passage.curve import Passage
from tracker.models.scale import Scale
from tracker.models.zones.positions import Positions

__all__ = [
    "FAMILIES",
    "Conflict",
    "Estimator",
    "EventConfig",
    "Fitted",
    "Fitter",
    "Gauge",
    "Input",
    "InputConfig",
    "Invalid",
    "ModelConfig",
    "Passage",
    "Positions",
    "PositiveDuration",
    "Request",
    "Sample",
    "Scale",
    "Step",
    "Unsupported",
    "Variable",
    "build_estimator",
    "normal_belief",
]
