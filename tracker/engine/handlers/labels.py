"""Has labels scored, once their time is known to be sound."""

from typing import Any

from tracker.base.times import format_duration, format_time, parse_time
from tracker.config.model import TRUE, ModelConfig
from tracker.engine.ingest.label_times import grid_steps
from tracker.engine.ingest.readings import parse_readings, refuse_mixed_units
from tracker.engine.messages import Rejected
from tracker.engine.partition.forwards import LabelsScored
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, require_near, require_not_ahead
from tracker.errors import suggest

MAX_AWAITED_LABELS = 100_000


def handle_labels(
    runtime: ModelRuntime, name: str, payload: Any, at: float | None, retained: bool
) -> list[Rejected]:
    """Takes one label or a list of them, each for a time or, with `until`, for an interval."""
    settings, variables, most = (
        runtime.estimator.config,
        runtime.scorer.parsers,
        runtime.config.limits.list_length,
    )
    labels = parse_readings(
        payload, {"until": parse_time, **variables}, most, units=runtime.estimator.units.variables
    )
    keys = {key for item in (payload if isinstance(payload, list) else [payload]) for key in item}
    if labels and keys.isdisjoint(variables):
        hint = suggest(min(keys - {"ts", "id", "until"}, default=""), variables)
        raise Rejected("bad_shape", f"the label names no scored variable; {hint}")
    if runtime.scorer.events.scores and all(label.ts is not None for label in labels):
        labels = sorted(labels, key=lambda label: label.ts or 0.0)  # Events are scored in order of time.
    entity = runtime.find(name)
    rejections, scored, room = [], False, most
    for label in labels:
        if label.notes and label.notes.units:
            entity.inputs.units = entity.inputs.units or {}
            rejections += refuse_mixed_units(label, entity.inputs.units, TRUE)
        until = None if "until" in variables else label.values.pop("until", None)
        if not label.values or (retained and label.ts is None):
            continue
        try:
            ts = _label_time(settings, entity, label.ts, at)
            times = [ts] if until is None else _interval(settings, ts, until, at, room, most)
        except Rejected as rejection:
            rejections.append(rejection)
            continue
        room -= len(times)
        if (waiting := entity.waiting) and times[-1] >= waiting.since:
            runtime.settle(name, at)
        if runtime.recorder.label(entity, times, label.values, at):
            scored = True
            runtime.counts["labels"] += 1
    if scored:
        runtime.keep(entity)
        runtime.idle.schedule(entity, at)
        runtime.aggregator.add(LabelsScored(at))
    return [] if retained else rejections


def _interval(
    settings: ModelConfig, ts: float, until: float, at: float | None, room: int, most: int
) -> list[float]:
    """Times on one grid for all labels, so that intervals that overlap count once."""
    if until < ts:
        raise Rejected("bad_time", f"until, {format_time(until)}, is before ts, {format_time(ts)}")
    require_not_ahead(until, at, settings.max_ahead)
    every = settings.calibration.every
    steps = grid_steps(ts, until, every)
    if steps.stop - steps.start > room:
        raise Rejected(
            "limit",
            f"the message covers more than limits.list_length, {most:,}, times that are "
            f"{format_duration(every)} apart; split it, or raise calibration.every",
        )
    return [step * every for step in steps] or [ts]


def _label_time(settings: ModelConfig, entity: Entity, stamp: float | None, at: float | None) -> float:
    clock = entity.ts if entity.timeline.times else None
    ts = next((ts for ts in (entity.label_time(stamp, at), clock) if ts is not None), None)
    if ts is None:
        raise Rejected("bad_time", "the label has no ts, and the entity has no reading yet")
    require_not_ahead(ts, at, settings.max_ahead)
    require_near(ts, clock)
    if clock is not None and clock - ts > (keep := settings.calibration.keep):
        problem = f"the label is for {format_time(ts)}, and calibration.keep holds posteriors"
        raise Rejected("too_late", f"too late: {problem} for {format_duration(keep)}")
    if len(entity.awaited) >= MAX_AWAITED_LABELS:
        raise Rejected("limit", f"{MAX_AWAITED_LABELS:,} labels already wait for this entity's readings")
    return ts
