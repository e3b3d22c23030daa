"""Finds a family by its name, among ours and those that other packages install."""

import logging
from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from tracker.errors import Invalid, suggest
from tracker.estimators.protocol import Estimator

log = logging.getLogger(__name__)

FAMILIES = {
    "anomaly": "tracker.estimators.anomaly.model:Anomaly",
    "bayes": "tracker.estimators.bayes.model:Bayes",
    "dynamic_network": "tracker.estimators.dynamic.model:DynamicNetwork",
    "ensemble": "tracker.estimators.ensemble.model:Ensemble",
    "hmm": "tracker.estimators.hmm:HiddenMarkov",
    "kalman": "tracker.estimators.kalman:KalmanFilter",
    "logit": "tracker.estimators.logit.model:Logit",
    "naive_bayes": "tracker.estimators.bayes.naive:NaiveBayes",
    "network": "tracker.estimators.network:NetworkEstimator",
    "particle": "tracker.estimators.particle:ParticleFilter",
    "regression": "tracker.estimators.regression.model:RegressionEstimator",
    "room": "tracker.estimators.hmm.room:Room",
    "state_space": "tracker.estimators.state_space:StateSpace",
}
"""Other packages add theirs as entry points in the group `tracker.families`."""


def installed_families() -> dict[str, str]:
    """Every family's name and `module:Class`, with nothing imported. Another package cannot replace ours."""
    points = entry_points(group="tracker.families")
    return FAMILIES | {point.name: point.value for point in points if point.name not in FAMILIES}


def find_family(name: str) -> type[Estimator[Any]]:
    """Imports that family alone. Raises `Invalid` if it is unknown, or if its package is broken."""
    known = FAMILIES if name in FAMILIES else installed_families()
    if name not in known:
        raise Invalid(f"unknown family {name!r}; {suggest(name, known)}", "family")
    try:
        family = resolve_name(known[name])
    except Exception as error:  # Importing runs the package's own code.
        raise Invalid(
            f"the family {name!r} cannot be loaded from {known[name]}: {error!r}", "family"
        ) from None
    if not (isinstance(family, type) and issubclass(family, Estimator) and hasattr(family, "Config")):
        problem = f"the family {name!r} names {known[name]}, which is not an Estimator class with a Config"
        raise Invalid(problem, "family")
    return family


def working_families() -> dict[str, type[Estimator[Any]]]:
    """Imports every family. One whose package is broken is left out, with a warning."""
    families = {}
    for name in installed_families():
        try:
            families[name] = find_family(name)
        except Invalid as error:
            log.warning("%s", error)
    return families


def build_estimator(settings: Mapping[str, Any]) -> Estimator[Any]:
    """The estimator that one model's section of a config describes."""
    if not isinstance(settings, Mapping) or "family" not in settings:
        raise Invalid(f"a model needs a 'family': {', '.join(installed_families())}")
    family = find_family(str(settings["family"]))
    estimator = family(family.Config.model_validate(settings))
    if estimator.config.derived:
        from tracker.estimators.derived import WithDerived

        estimator = WithDerived(estimator)
    if estimator.config.learned:
        from tracker.estimators.learned.model import WithLearned

        estimator = WithLearned(estimator)
    return estimator
