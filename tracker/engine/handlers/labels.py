"""Hands labels to the ledger, once their time is known to be sound."""

import math
from typing import Any

from tracker.base.times import format_duration, format_time, parse_time
from tracker.engine.ingest.readings import Parsers, Reading, parse_readings
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, require_near, require_not_ahead
from tracker.errors import suggest

MAX_AWAITED_LABELS = 100_000


class Labels:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._settings = runtime.estimator.config
        self._most = runtime.config.limits.list_length
        self._parsers: Parsers = {"until": parse_time, **runtime.scorer.parsers}

    def handle(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        runtime = self._runtime
        labels = parse_readings(payload, self._parsers, self._most)
        self._require_scored_variable(payload)
        entity = runtime.entities.get(name) or runtime.create(name)
        rejections, scored, room = [], False, self._most
        for label in labels:
            until = None if "until" in runtime.scorer.parsers else label.values.pop("until", None)
            if not label.values or (retained and label.ts is None):
                continue
            try:
                ts = self._label_time(entity, label, at)
                times = [ts] if until is None else self._interval(entity, ts, until, at, room)
            except Rejected as rejection:
                rejections.append(rejection)
                continue
            room -= len(times)
            if runtime.scoring.label(name, entity, times, label.values, at):
                scored = True
                runtime.counts["labels"] += 1
        if scored:
            runtime.keep(name, entity)
            runtime.idle.mentioned(name, entity, at)
            runtime.scoring.labelled(at, out)
        return [] if retained else rejections

    def _require_scored_variable(self, payload: Any) -> None:
        items = payload if isinstance(payload, list) else [payload]
        keys = {key for item in items for key in item}
        if items and keys.isdisjoint(self._runtime.scorer.parsers):
            hint = suggest(min(keys - {"ts", "id", "until"}, default=""), self._runtime.scorer.parsers)
            raise Rejected("bad_shape", f"the label names no scored variable; {hint}")

    def _interval(self, entity: Entity, ts: float, until: float, at: float | None, room: int) -> list[float]:
        """Times on one grid for all labels, so that intervals that overlap count once."""
        if until < ts:
            raise Rejected("bad_time", f"until, {format_time(until)}, is before ts, {format_time(ts)}")
        require_not_ahead(until, at, self._settings.max_ahead)
        every = self._settings.calibration.every
        first, end = math.ceil(ts / every), math.ceil(until / every)
        if end - first > room:
            raise Rejected(
                "limit",
                f"the message covers more than limits.list_length, {self._most:,}, times that are "
                f"{format_duration(every)} apart; split it, or raise calibration.every",
            )
        return [step * every for step in range(first, end)] or [ts]

    def _label_time(self, entity: Entity, label: Reading, at: float | None) -> float:
        clock = entity.timeline.estimate.ts if entity.timeline.times else None
        ts = next((ts for ts in (entity.label_time(label.ts, at), clock) if ts is not None), None)
        if ts is None:
            raise Rejected("bad_time", "the label has no ts, and the entity has no reading yet")
        require_not_ahead(ts, at, self._settings.max_ahead)
        require_near(ts, clock)
        keep = self._settings.calibration.keep
        if clock is not None and clock - ts > keep:
            raise Rejected(
                "too_late",
                f"too late: the label is for {format_time(ts)}, and calibration.keep holds posteriors "
                f"for {format_duration(keep)}",
            )
        if len(entity.awaited) >= MAX_AWAITED_LABELS:
            raise Rejected("limit", f"{MAX_AWAITED_LABELS:,} labels already wait for this entity's readings")
        return ts
