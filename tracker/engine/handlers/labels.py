"""Hands labels to the ledger, once their time is known to be sound."""

from bisect import insort
from typing import Any

from tracker.engine.entity import Entity, require_near, require_not_ahead
from tracker.engine.fleet import Fleet
from tracker.engine.messages import Event, Rejected
from tracker.engine.readings import Reading, parse_readings
from tracker.errors import suggest
from tracker.times import format_duration, format_time

MAX_AWAITED_LABELS = 100_000


class Labels:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._settings = fleet.estimator.config
        self._most = fleet.config.limits.list_length

    def handle(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        fleet = self._fleet
        labels = parse_readings(payload, fleet.ledger.parsers, self._most)
        self._require_scored_variable(payload)
        entity = fleet.entities.get(name) or fleet.create(name)
        clock = entity.timeline.frame.ts
        rejections, scored = [], False
        for label in labels:
            if not label.values or (retained and label.ts is None):
                continue
            try:
                ts = self._label_time(entity, label, at)
            except Rejected as rejection:
                rejections.append(rejection)
                continue
            if fleet.ledger.score(name, ts, label.values):
                scored = True
                fleet.counts["labels"] += 1
                if ts > clock:
                    insort(entity.awaited, ts)
        if scored:
            fleet.keep(name, entity)
            fleet.silence.mentioned(name, entity, at)
            out.append(fleet.calibration_event())
        return [] if retained else rejections

    def _require_scored_variable(self, payload: Any) -> None:
        items = payload if isinstance(payload, list) else [payload]
        keys = {key for item in items for key in item}
        if items and keys.isdisjoint(self._fleet.ledger.parsers):
            hint = suggest(min(keys - {"ts", "id"}, default=""), self._fleet.ledger.parsers)
            raise Rejected("bad_shape", f"the label names no scored variable; {hint}")

    def _label_time(self, entity: Entity, label: Reading, at: float | None) -> float:
        clock = entity.timeline.frame.ts if entity.timeline.times else None
        ts = next((ts for ts in (label.ts, at, clock) if ts is not None), None)
        if ts is None:
            raise Rejected("bad_time", "the label has no ts, and the entity has no reading yet")
        require_not_ahead(ts, at, self._settings.max_ahead)
        require_near(ts, clock, may_set_clock=False)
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
