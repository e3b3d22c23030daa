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
        self, name: str, entity: Entity, ts: float, status: str, summary: dict[str, Any], out: list[Event]
    ) -> dict[str, Any]:
        """Issues the next posterior, and returns its payload for the caller to add to."""
        entity.seq += 1
        payload = {
            "model": self._model,
            "entity": name,
            "ts": ts,
            "seq": entity.seq,
            "version": self._version,
            "status": status,
            **summary,
        }
        out.append(Event(entity.topic, payload, True))
        return payload

    def notice(self, name: str, entity: Entity, ts: float, kind: str, message: str, **details: Any) -> Event:
        payload = {"model": self._model, "entity": name, "ts": ts, "seq": entity.seq, "kind": kind}
        return Event(self._topics.of("alarm", self._model, name), {**payload, **details, "message": message})

    def calibration(self, scores: dict[str, Any]) -> Event:
        payload = {"model": self._model, "version": self._version, **scores}
        return Event(self._topics.of("calibration", self._model), payload, True)
