"""What every view says of an entity: how it stands, and its beliefs in few words."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity
from tracker.estimators import Estimator
from tracker.estimators.protocol import Beliefs
from tracker.estimators.quantities import probabilities
from tracker.estimators.stepper import FilterState
from tracker.web.source import Missing, Source


def present_estimate(runtime: ModelRuntime, entity: Entity) -> FilterState:
    """The estimate that the last posterior describes, which in silence is a prediction."""
    return entity.predict(runtime.stepper, entity.predicted)


def published_beliefs(runtime: ModelRuntime, estimate: FilterState) -> Beliefs:
    """An estimate's beliefs as a posterior would give them, with any recalibration."""
    return runtime.builder.beliefs(estimate)


@contextmanager
def describing(entity: Entity) -> Iterator[None]:
    """Raises `Missing` if a model that has failed on this entity fails again."""
    try:
        yield
    except Exception:
        if not entity.error:
            raise
        raise Missing(f"The model failed on this entity, so it has no belief: {entity.error}") from None


def in_conflict(entity: Entity) -> bool:
    """Whether the newest reading was impossible under the model."""
    return entity.timeline.estimate.ts in entity.timeline.conflicts and not entity.error


def status_of(source: Source, runtime: ModelRuntime, name: str, entity: Entity) -> dict[str, Any]:
    """What every view heads an entity with: its alarms, its faults, and how long it has been silent."""
    alarms = []
    if state := entity.alarm_state:
        for rule, severity in state.raised.items():
            chance, snoozed = state.chances.get(rule), rule in state.snoozes
            alarms.append({"rule": rule, "severity": severity, "chance": chance, "snoozed": snoozed})
    silence = None
    if entity.timeline.estimate.steps and source.playback:
        silence = source.playback.silence(entity)
    elif entity.timeline.estimate.steps and entity.seen < math.inf:
        silence = max(0.0, time.time() - entity.seen)
    return {
        "model": runtime.model,
        "entity": name,
        "alarms": alarms,
        "watched": bool(runtime.alarms.rules),
        "stale": entity.stale,
        "suspects": entity.suspects,
        "learning": entity.learning,
        "conflict": in_conflict(entity),
        "error": entity.error,
        "silent_for": silence,
    }


_featured: WeakKeyDictionary[Estimator[Any], dict[str, str | None]] = WeakKeyDictionary()
"""Weak, so that a reload lets go of the old models."""


def featured(estimator: Estimator[Any]) -> dict[str, str | None]:
    """Each variable, those that alarms watch first, with the one state that speaks for it, if one does."""
    if estimator in _featured:
        return _featured[estimator]
    config, variables = estimator.config, estimator.variables
    known = probabilities(variables, config.events)
    shown: dict[str, str | None] = {}
    for quantity in (known[rule.of] for rule in config.alarms.values()):
        for name in quantity.variables(estimator):
            positive = variables[name].positive
            named = quantity.event is None and positive is not None
            shown.setdefault(name, quantity.part if named else positive)
    # What a sensor reports outright is of less interest than what is inferred.
    for name in sorted(variables, key=estimator.inputs.__contains__):
        shown.setdefault(name, variables[name].positive)
    _featured[estimator] = shown
    return shown


def brief(belief: dict[str, Any], state: str | None, unit: str | None = None) -> dict[str, Any]:
    """A state and its chance, the likeliest by default; or the mean, the 90% interval and any unit."""
    if probs := belief.get("probs"):
        state = state or max(probs, key=probs.__getitem__)
        return {"state": state, "chance": probs[state]}
    ends = {"low": belief["quantiles"]["0.05"], "high": belief["quantiles"]["0.95"]}
    return {"mean": belief["mean"], **ends, **({"unit": unit} if unit else {})}
