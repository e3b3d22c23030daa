"""Takes back what was published of a model, where that is no longer kept up."""

from tracker.config.topics import Topics
from tracker.engine.edits.settings import Settings
from tracker.engine.messages import Event
from tracker.engine.output.events import EventWriter
from tracker.engine.output.home_assistant import device_topic
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity


class Withdrawal:
    """For a model that was stored as `model`. Its `heir` goes on with its state; else `why` says why not."""

    def __init__(
        self, model: str, old: Settings, heir: ModelRuntime | None, why: str, out: list[Event]
    ) -> None:
        self._model, self._old, self._heir, self._why = model, old, heir, why
        self._events = EventWriter(model, old.version, Topics.model_construct(None, **old.topics), out)

    def of_entity(self, name: str, entity: Entity) -> None:
        """Clears its alarms unless they stay the same model's, and what it retains where that is left."""
        heir, events, state = self._heir, self._events, entity.alarm_state
        if state and not (heir and heir.model == self._model):
            for rule, severity in state.announced.items():
                chance = state.chances[rule]
                message = f"{rule} is cleared, since {self._why} (probability {chance:.3g})"
                details = {"rule": rule, "active": False, "severity": severity, "probability": chance}
                events.notice_of(name, entity.now, entity.seq, "alarm", message, details)
        kept = heir.retained_topics(name) if heir else []
        if entity.announced:
            self._clear(device_topic(self._old.prefix, self._model, name), kept)
        if entity.seq:
            self._clear(events.topics.of("posterior", self._model, name), kept)

    def of_scores(self) -> None:
        """For the partition that has them."""
        kept = [self._heir.config.topics.of("calibration", self._heir.model)] if self._heir else []
        self._clear(self._events.topics.of("calibration", self._model), kept)

    def _clear(self, topic: str, kept: list[str]) -> None:
        if topic not in kept:
            self._events.out.append(Event(topic, None, True))
