"""Puts one model's events on their topics."""

from dataclasses import dataclass
from typing import Any

from tracker.config.topics import Topics
from tracker.engine.messages import Event
from tracker.engine.state.entity import Entity


@dataclass(frozen=True, slots=True)
class EventWriter:
    """Appends to `out`, which the engine empties after each message or timer."""

    model: str
    version: str
    topics: Topics
    out: list[Event]

    def notice(self, entity: Entity, ts: float, kind: str, message: str, **details: Any) -> None:
        """Writes to the entity's alarm topic, under the `seq` of its latest posterior."""
        self.notice_of(entity.name, ts, entity.seq, kind, message, details)

    def notice_of(
        self, name: str, ts: float, seq: int, kind: str, message: str, details: dict[str, Any]
    ) -> None:
        """`notice` under any `seq`, and for an id that may be no entity's."""
        head = {"model": self.model, "entity": name, "ts": ts, "seq": seq, "kind": kind}
        topic = self.topics.of("alarm", self.model, name)
        self.out.append(Event(topic, {**head, **details, "message": message}))

    def about_model(self, kind: str, fields: dict[str, Any], *, retain: bool) -> Event:
        """An event for the `calibration` or the `drift` topic."""
        payload = {"model": self.model, "version": self.version, **fields}
        return Event(self.topics.of(kind, self.model), payload, retain)
