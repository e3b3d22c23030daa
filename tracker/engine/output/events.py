"""Words an entity's belief as posterior events and notices."""

from collections.abc import Callable
from typing import Any

from tracker.calibration.recalibrator import Recalibrator
from tracker.config.topics import Topics
from tracker.engine.alarms.state import Testimony
from tracker.engine.ingest.monitoring.monitor import merged
from tracker.engine.messages import Event
from tracker.engine.observers import Observers
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.output.throttle import Throttle
from tracker.engine.state.entity import Entity
from tracker.engine.state.stepper import FilterState
from tracker.engine.state.timeline import Timeline
from tracker.estimators import Estimator

Review = Callable[[str, Entity, FilterState, dict[str, Any], Testimony | None, list[Event]], None]


class EventFactory:
    """Builds one model's events."""

    def __init__(
        self,
        model: str,
        estimator: Estimator[Any],
        topics: Topics,
        recalibrator: Recalibrator,
        observers: Observers,
    ) -> None:
        self._model = model
        self._version = estimator.version
        self._topics = topics
        self.extras: Callable[[Timeline, FilterState], dict[str, Any]] | None = None
        """Gives further keys for each posterior."""
        self.outlook = PosteriorBuilder(estimator, recalibrator, observers)
        self.review: Review | None = None
        """Judges each posterior for alarms, and adds those raised to it."""
        self.throttle: Throttle | None = None
        self.observe: Callable[[dict[str, Any], bool, float | None], None] | None = None
        """Sees each posterior, even one that is held back, with its `news` and arrival time."""
        self.record: Callable[[str, Entity, dict[str, Any], float | None, list[Event]], None] | None = None
        """Keeps each posterior for scoring, once the throttle has let it out or held it back."""
        self.suspected: dict[str, Entity] = {}
        """The entities that have a suspect notice in force, or on which the model has failed."""

    def posterior(
        self,
        name: str,
        entity: Entity,
        estimate: FilterState,
        ts: float,
        out: list[Event],
        log_likelihood: float = 0.0,
        conflict: bool = False,
        *,
        testimony: Testimony | None = None,
        at: float | None = None,
        predicted: bool = False,
        limited: bool = False,
    ) -> dict[str, Any]:
        """Issues the next posterior, which describes `estimate`, and returns its payload.

        It has `testimony` if a reading or a command brought it, rather than the passing of time. If the
        throttle holds back one that is `limited` or `predicted`, the entity's `seq` stays behind its own.
        """
        summary = self.describe(entity, estimate)
        suspects = summary["health"].get("suspect") if "health" in summary else None
        entity.seq += 1
        payload = {
            "model": self._model,
            "entity": name,
            "ts": ts,
            "seq": entity.seq,
            "version": self._version,
            "status": "error"
            if entity.error
            else "conflict"
            if conflict
            else "stale"
            if entity.stale
            else "suspect"
            if suspects
            else "ok",
            **summary,
            "evidence": {"log_likelihood": log_likelihood},
        }
        if testimony and testimony.unusable:
            payload["evidence"]["unusable"] = testimony.unusable
        if self.extras:
            payload |= self.extras(entity.timeline, estimate)
        event = Event(entity.topic, payload, True)
        out.append(event)
        if self.review:
            self.review(name, entity, estimate, payload, testimony, out)
        if suspects or entity.suspects or entity.error or name in self.suspected:
            self._note_suspects(name, entity, ts, suspects or {}, out)
        if predicted:
            payload["predicted_for"] = estimate.ts
        if self.observe:
            self.observe(payload, testimony is not None, at)
        if self.throttle:
            # A notice names the posterior that it came with, so that one has to go out.
            urgent = conflict or out[-1] is not event or not (limited or predicted)
            if not self.throttle.admit(name, entity, payload, at, urgent=urgent):
                out.pop()
                entity.seq -= 1
        if self.record:
            self.record(name, entity, payload, at, out)
        return payload

    def describe(self, entity: Entity, estimate: FilterState) -> dict[str, Any]:
        """An estimate's summary, with the entity's faulty inputs among its suspects."""
        summary = self.outlook.describe(estimate, entity.timeline.key)
        if entity.inputs.problems:
            health = summary.get("health", {})
            summary["health"] = health | {"suspect": merged(health.get("suspect", {}), entity.inputs)}
        return summary

    def blank(self, name: str, entity: Entity) -> Event:
        """A posterior with no beliefs, for when the model cannot even describe its state."""
        entity.seq, entity.outgoing, self.suspected[name] = entity.seq + 1, None, entity
        payload = {
            "model": self._model,
            "entity": name,
            "ts": entity.now,
            "seq": entity.seq,
            "version": self._version,
            "status": "error",
            "beliefs": {},
            "evidence": {"log_likelihood": 0.0},
        }
        if self.review:
            payload["alarms"] = entity.alarm_state.raised if entity.alarm_state else {}
        return Event(entity.topic, payload, True)

    def notice(self, name: str, entity: Entity, ts: float, kind: str, message: str, **details: Any) -> Event:
        payload = {"model": self._model, "entity": name, "ts": ts, "seq": entity.seq, "kind": kind}
        return Event(self._topics.of("alarm", self._model, name), {**payload, **details, "message": message})

    def calibration(self, scores: dict[str, Any]) -> Event:
        payload = {"model": self._model, "version": self._version, **scores}
        return Event(self._topics.of("calibration", self._model), payload, True)

    def drift(self, news: dict[str, Any]) -> Event:
        return Event(
            self._topics.of("drift", self._model), {"model": self._model, "version": self._version, **news}
        )

    def _note_suspects(
        self, name: str, entity: Entity, ts: float, suspects: dict[str, str], out: list[Event]
    ) -> None:
        for source in sorted(suspects.keys() ^ set(entity.suspects)):
            message = suspects.get(source, f"{source} seems sound again")
            out.append(
                self.notice(name, entity, ts, "suspect", message, source=source, active=source in suspects)
            )
        entity.suspects = tuple(sorted(suspects))
        if suspects or entity.error:
            self.suspected[name] = entity
        else:
            self.suspected.pop(name, None)
