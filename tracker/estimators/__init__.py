"""Estimators: one protocol, and one module or folder for each family."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from tracker.config.model import InputConfig, ModelConfig
from tracker.errors import Conflict, Invalid, suggest
from tracker.estimators.protocol import Estimator, Input, Step, Variable

__all__ = [
    "FAMILIES",
    "Conflict",
    "Estimator",
    "Input",
    "InputConfig",
    "ModelConfig",
    "Step",
    "Variable",
    "build_estimator",
]

FAMILIES = {
    "bayes": "tracker.estimators.bayes.model:Bayes",
    "dynamic_network": "tracker.estimators.dynamic.model:DynamicNetwork",
    "ensemble": "tracker.estimators.ensemble.model:Ensemble",
    "hmm": "tracker.estimators.hmm:HiddenMarkov",
    "kalman": "tracker.estimators.kalman:KalmanFilter",
    "logit": "tracker.estimators.logit.model:Logit",
    "naive_bayes": "tracker.estimators.bayes.naive:NaiveBayes",
    "network": "tracker.estimators.network:NetworkEstimator",
    "particle": "tracker.estimators.particle:ParticleFilter",
    "room": "tracker.estimators.hmm.room:Room",
}
"""Other packages add theirs as entry points in the group `tracker.families`."""


def build_estimator(settings: Mapping[str, Any]) -> Estimator[Any]:
    """The estimator that one model's section of a config describes. Imports only its family."""
    if not isinstance(settings, Mapping) or "family" not in settings:
        raise Invalid(f"a model needs a 'family': {', '.join(FAMILIES)}")
    name, known = str(settings["family"]), FAMILIES
    if name not in known:
        known = FAMILIES | {point.name: point.value for point in entry_points(group="tracker.families")}
    if name not in known:
        raise Invalid(f"unknown family {name!r}; {suggest(name, known)}", "family")
    family: type[Estimator[Any]] = resolve_name(known[name])
    estimator = family(family.Config.model_validate(settings))
    if estimator.config.derived:
        from tracker.estimators.derived import WithDerived

        return WithDerived(estimator)
    return estimator
