"""Replays a file, and keeps what a report shows."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracker.engine import Config, Engine
from tracker.engine.audit import Audit
from tracker.engine.observers import Observers
from tracker.engine.replay import replay

MAX_POINTS = 1500
MAX_VARIABLES = 12
"""For each model, so that a large network's report stays readable."""

Belief = dict[str, Any]
Subject = tuple[str, str]
"""A model and one of its variables."""
Span = tuple[float, float]


@dataclass
class BeliefSeries:
    """One entity's posteriors. A long one keeps every second, every fourth, and so on."""

    points: list[tuple[float, dict[str, Belief]]] = field(default_factory=list)
    seen: int = 0
    stride: int = 1
    last: float = -math.inf
    """The entity's clock, which predictions run ahead of."""

    def add(self, ts: float, beliefs: dict[str, Belief]) -> None:
        if self.seen % self.stride == 0:
            self.points.append((ts, beliefs))
            if len(self.points) > MAX_POINTS:
                self.points, self.stride = self.points[::2], 2 * self.stride
        self.seen += 1


class ReplayResult:
    """One config over one recording or table. A line that holds no message is an error."""

    def __init__(self, name: str, config: Config, path: Path, model: str | None = None) -> None:
        self.name = name
        self.config = config
        audit = Audit(config)
        observers = audit.watching(Observers(update=self._note_update, pair=self._note_pair))
        self.engine = engine = Engine(config, observers=observers)
        self.pairs: dict[Subject, dict[tuple[str, float], tuple[Belief, Any]]] = defaultdict(dict)
        """(entity, time) → the belief as it was issued, and the truth."""
        self.timelines: dict[str, dict[str, BeliefSeries]] = defaultdict(lambda: defaultdict(BeliefSeries))
        self.alarms: dict[tuple[str, str, str], list[Span]] = defaultdict(list)
        """(model, rule, entity) → when each alarm was raised and cleared."""
        for event in replay(engine, path, model=model):
            if event.payload and event.payload.get("kind") == "alarm":
                self._note_alarm(event.payload)
            elif event.payload and "predicted_for" in event.payload and event.payload["status"] != "stale":
                self._note_point(event.payload, event.payload["predicted_for"])
        self.warnings = audit.conclude(engine, path, scoring=True)
        self.calibration = {event.payload["model"]: event.payload for event in engine.calibration_events()}

    def subjects(self) -> list[Subject]:
        """The variables worth showing: those of models that read something, and labelled ones first."""
        return [
            (model, name)
            for model, estimator in self.config.models.items()
            if model in self.timelines
            for name in sorted(estimator.variables, key=lambda name: not self.pairs.get((model, name)))[
                :MAX_VARIABLES
            ]
        ]

    def _note_pair(
        self, model: str, entity: str, variable: str, ts: float, belief: Belief, truth: Any, weight: float
    ) -> None:
        if weight > 0:
            self.pairs[model, variable][entity, ts] = (belief, truth)
        else:
            self.pairs[model, variable].pop((entity, ts), None)

    def _note_alarm(self, alarm: dict[str, Any]) -> None:
        """An escalation or a reminder belongs to the alarm that is already raised."""
        spans = self.alarms[alarm["model"], alarm["rule"], alarm["entity"]]
        raised = bool(spans) and spans[-1][1] == math.inf
        if alarm["active"] and not raised:
            spans.append((alarm["ts"], math.inf))
        elif raised and not alarm["active"]:
            spans[-1] = (spans[-1][0], alarm["ts"])

    def _note_update(self, posterior: dict[str, Any]) -> None:
        self._note_point(posterior, posterior["ts"])

    def _note_point(self, posterior: dict[str, Any], ts: float) -> None:
        timeline = self.timelines[posterior["model"]][posterior["entity"]]
        timeline.add(ts, posterior["beliefs"])
        timeline.last = posterior["ts"]
