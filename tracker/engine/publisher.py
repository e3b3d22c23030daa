"""Words an entity's belief as posterior events and notices."""

from typing import Any

from tracker.engine.entity import Entity
from tracker.engine.messages import Event
from tracker.engine.topics import Topics
from tracker.estimators import Estimator


class Publisher:
    """Builds one model's events."""

    def __init__(self, model: str, estimator: Estimator[Any], topics: Topics) -> None:
        self._model = model
        self._version = estimator.version
        self._topics = topics

    def posterior(
        self,
        name: str,
        entity: Entity,
        ts: float,
        summary: dict[str, Any],
        out: list[Event],
        log_likelihood: float = 0.0,
        conflict: bool = False,
    ) -> None:
        entity.seq += 1
        payload = {
            "model": self._model,
            "entity": name,
            "ts": ts,
            "seq": entity.seq,
            "version": self._version,
            "status": "conflict" if conflict else "stale" if entity.stale else "ok",
            **summary,
            "evidence": {"log_likelihood": log_likelihood},
        }
        out.append(Event(entity.topic, payload, True))

    def notice(self, name: str, entity: Entity, ts: float, kind: str, message: str, **details: Any) -> Event:
        payload = {"model": self._model, "entity": name, "ts": ts, "seq": entity.seq, "kind": kind}
        return Event(self._topics.of("alarm", self._model, name), {**payload, **details, "message": message})

    def calibration(self, scores: dict[str, Any]) -> Event:
        payload = {"model": self._model, "version": self._version, **scores}
        return Event(self._topics.of("calibration", self._model), payload, True)
