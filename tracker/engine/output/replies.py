"""Sends the answer to a command where its sender asked for it, with an MQTT 5 response topic."""

from tracker.config.topics import Topics, filter_pattern, is_publishable
from tracker.engine.config import Config
from tracker.engine.messages import Event, Rejected


class Replies:
    def __init__(self, config: Config, subscriptions: list[str]) -> None:
        topics = config.topics
        self._default = topics.pattern("reply", "+")
        own = [topics.filter(kind) for kind in Topics.model_fields if kind != "reply"]
        self._reserved = [*own, *subscriptions, f"{config.home_assistant.prefix}/#"]

    def require_safe(self, topic: str) -> None:
        """A reply is published with the tracker's rights, so it must not pass for a reading or a belief."""
        if not is_publishable(topic) or any(filter_pattern(each).fullmatch(topic) for each in self._reserved):
            raise Rejected(
                "bad_command", "the response topic is invalid, or one that the tracker itself uses"
            )

    def redirect(self, events: list[Event], topic: str, correlation: bytes | None) -> list[Event]:
        return [
            Event(topic, event.payload, False, correlation) if self._default.fullmatch(event.topic) else event
            for event in events
        ]
