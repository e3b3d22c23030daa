"""The entity view: one entity's past, present and forecasts, and why it is believed."""

import math
from itertools import pairwise
from statistics import median
from typing import Any

from tracker.engine.handlers.queries import copy_entity
from tracker.engine.messages import Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.errors import TrackerError
from tracker.estimators import Conflict
from tracker.estimators.quantities import find_quantities
from tracker.estimators.units import shown_units
from tracker.web.history import (
    LONGEST_TEXT,
    MOST_INPUTS,
    STORED_POINTS,
    HistoryCache,
    Point,
    Shown,
    compact_beliefs,
    facts_of,
    stored_points,
)
from tracker.web.maps import frame_of, is_mapped, locate
from tracker.web.pacing import Work
from tracker.web.source import Source, find_entity
from tracker.web.summary import describing, featured, present_estimate, status_of

VARIABLES_AT_ONCE = 8
CLOUD_PARTICLES = 1000


def describe_entity(
    source: Source, histories: HistoryCache, model: str, name: str, part: int, span: float
) -> Work[dict[str, Any]]:
    """`part` counts groups of variables. With a `span`, the past reaches back so many seconds.

    Without one it is the recent past, or of a file the whole.
    """
    runtime, entity = find_entity(source, model, name)
    estimator, variables = runtime.estimator, _variables(runtime, part)
    with describing(entity):
        estimate = present_estimate(runtime, entity)
        summary = runtime.builder.describe(entity, estimate)
    on_map = is_mapped(estimator)
    view = {
        **status_of(source, runtime, name, entity),
        "family": estimator.config.family,
        "temporal": estimator.temporal,
        "also_in": [
            status_of(source, other, name, other.entities[name])
            for engine in source.engines
            for other in engine.runtimes.values()
            if other.model != model and name in other.entities
        ],
        "variables": [_variable(runtime, variable) for variable in variables],
        "variable_count": len(estimator.variables),
        "at_once": VARIABLES_AT_ONCE,
        "ts": estimate.ts,
        "predicted": entity.predicted,
        "now": compact_beliefs(summary["beliefs"], variables),
        "forecasts": [
            (float(ahead), compact_beliefs(beliefs, variables))
            for ahead, beliefs in summary.get("forecast", {}).items()
        ],
        "events": [
            {
                "name": event,
                "chance": summary["events"][event],
                "until": summary.get("time_until", {}).get(event),
                "unit": estimator.units.shown.get(settings.variable),
                **settings.model_dump(),
            }
            for event, settings in estimator.config.events.items()
        ],
        "decision": summary.get("decision"),
        "health": summary.get("health", {}),
        "anomaly": summary.get("anomaly"),
        "facts": {fact: str(value)[:LONGEST_TEXT] for fact, value in facts_of(estimate).items()},
        "robot": locate(estimator, estimate.state, summary, CLOUD_PARTICLES) if on_map else None,
        "frame": frame_of(runtime) if on_map else None,
        "stores_past": bool(runtime.scorer.parsers or source.playback),
    }
    # A line through a long silence would claim beliefs that nobody held.
    silence = (estimator.temporal and estimator.config.stale_after) or math.inf
    if source.playback:
        points = source.playback.past(model, name, span or math.inf)
        if not points or variables[0] in points[-1].beliefs:
            past = _columns(points, variables, max(silence, _usual_gap(points)))
            return view | {"past": past, "inputs": _inputs(runtime, points)}
    newest = entity.timeline.estimate.ts
    points = yield from histories.update(runtime, name, entity, variables)
    if span and points:
        start = points[-1].ts - span
        # Stored posteriors also fill the gaps that the cache has from when nobody looked.
        unbroken = max((index for index, point in enumerate(points) if point.after_gap), default=0)
        earlier = yield from stored_points(
            runtime, name, variables, start, points[unbroken].ts, span / STORED_POINTS
        )
        kept = [points[unbroken]._replace(after_gap=False), *points[unbroken + 1 :]] if earlier else points
        points = earlier + [point for point in kept if point.ts >= start]
    past = _columns(points, variables, silence + 2 * span / STORED_POINTS)
    if points and points[-1].ts < newest:
        past["gaps"].append(len(points))  # The history has yet to catch up with the present.
    return view | {"past": past, "inputs": _inputs(runtime, points)}


def explain(source: Source, model: str, name: str, label: str) -> Work[dict[str, Any]]:
    """As a query's `explain` would, for one variable or event, and within the same limits."""
    yield None
    runtime, entity = find_entity(source, model, name)
    entity = copy_entity(entity)
    estimator, estimate = runtime.estimator, present_estimate(runtime, entity)
    state = featured(estimator).get(label)
    try:
        wanted = [f"{label}.{state}" if state else label]
        targets = find_quantities(wanted, estimator.variables, estimator.config.events)
        (found,) = runtime.explainer.explain_present(entity.timeline, estimate, targets).values()
    except (Rejected, Conflict, TrackerError) as error:
        return {"of": label, "error": str(error)}
    findings = [{key: part for key, part in each.items() if key != "value"} for each in found["findings"]]
    return {**found, "of": label, "findings": findings, "ts": estimate.ts}


def _variables(runtime: ModelRuntime, part: int) -> tuple[str, ...]:
    names = tuple(featured(runtime.estimator))
    start = min(part, (len(names) - 1) // VARIABLES_AT_ONCE) * VARIABLES_AT_ONCE
    return names[start : start + VARIABLES_AT_ONCE]


def _variable(runtime: ModelRuntime, name: str) -> dict[str, Any]:
    estimator = runtime.estimator
    variable, state = estimator.variables[name], featured(estimator)[name]
    return {
        "name": name,
        "states": variable.states,
        "state": state,
        "unit": estimator.units.shown.get(name),
        "turn": variable.axis.turn or 360 * (name == "lon" and "lat" in estimator.variables),
        "alarm_levels": [
            rule.level for rule in estimator.config.alarms.values() if rule.of == f"{name}.{state}"
        ],
        "bounds": [
            {"name": event, "at": bound}
            for event, settings in estimator.config.events.items()
            for bound in (settings.above, settings.below)
            if settings.variable == name and bound is not None
        ],
    }


def _usual_gap(points: list[Point]) -> float:
    """The longest that thinning leaves, or that lies between a table's rows, in which nothing goes stale."""
    if len(points) < 2:
        return 0.0
    gaps = (later.ts - earlier.ts for earlier, later in pairwise(points))
    return max(3 * median(gaps), 4 * (points[-1].ts - points[0].ts) / STORED_POINTS)


def _columns(points: list[Point], variables: tuple[str, ...], longest: float) -> dict[str, Any]:
    return {
        "times": [point.ts for point in points],
        "gaps": [
            index
            for index, (before, point) in enumerate(pairwise(points), 1)
            if point.after_gap or point.ts - before.ts > longest
        ],
        "beliefs": [[point.beliefs.get(name) for point in points] for name in variables],
    }


def _inputs(runtime: ModelRuntime, points: list[Point]) -> list[dict[str, Any]]:
    """The inputs heard from last, in the model's order, each with its readings as (time, value)."""
    series: dict[str, list[tuple[float, Shown]]] = {}
    for point in reversed(points):
        for name, value in point.readings:
            if name in series or len(series) < MOST_INPUTS:
                series.setdefault(name, []).append((point.ts, value))
    gauges, units = runtime.estimator.gauges(), shown_units(runtime.estimator.units.inputs)
    return [
        {
            "name": name,
            "measures": gauges[name].variable if name in gauges else None,
            "states": _states_scored(runtime, name),
            "unit": units.get(name) if runtime.estimator.inputs[name].parse.form != "degrees" else None,
            "readings": series[name][::-1],
        }
        for name in runtime.estimator.inputs
        if name in series
    ]


def _states_scored(runtime: ModelRuntime, name: str) -> tuple[str, ...]:
    """For an input that gives a number for each state, such as a classifier: those states."""
    variables = list(runtime.estimator.variables.values())
    direct = getattr(runtime.estimator.inputs[name].config, "evidence", None)
    return variables[0].states if direct and len(variables) == 1 else ()
