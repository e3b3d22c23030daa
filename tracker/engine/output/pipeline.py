"""The one way out. Whatever brings it, a posterior passes these stages in this order:

1. Correct: the family's beliefs, recalibrated or revised by what labels have taught.
2. Forecast: later beliefs, the probabilities of events, and the decision.
3. Judge: the alarm rules, and the inputs that have become suspect.
4. Throttle: the limits on publishing, which may hold it back.
5. Record: what subscribers know now, for the labels to come.

No stage calls another, or this module.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tracker.base.times import format_time
from tracker.engine.alarms.evaluator import Alarms
from tracker.engine.ingest.monitoring.monitor import add_suspects
from tracker.engine.messages import Event, encode_json
from tracker.engine.observers import Observers
from tracker.engine.output.events import EventWriter
from tracker.engine.output.explainer import Explainer
from tracker.engine.output.home_assistant import Discovery
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.output.recorder import Recorder
from tracker.engine.output.throttle import Throttle
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Update
from tracker.estimators.stepper import ENDS, FilterState, Stepper

Downstream = Callable[[dict[str, Any], set[str], float | None], None]
"""Feeds a chained model. Takes a posterior, the inputs behind it and its arrival time."""


@dataclass(frozen=True, slots=True)
class PosteriorPipeline:
    """One model's stages, and those who get what leaves them."""

    stepper: Stepper
    builder: PosteriorBuilder
    explainer: Explainer
    alarms: Alarms
    throttle: Throttle
    recorder: Recorder
    events: EventWriter
    discovery: Discovery | None
    downstream: Sequence[Downstream]
    observers: Observers
    counts: Counter[str]
    suspected: dict[str, Entity] = field(default_factory=dict)
    """The entities that have a suspect notice in force, or on which the model has failed."""
    learning: dict[str, Entity] = field(default_factory=dict)
    """Those that the model cannot judge yet. Some may have a graver status by now."""

    def publish(
        self,
        entity: Entity,
        estimate: FilterState,
        ts: float,
        at: float | None,
        update: Update | None = None,
        *,
        predicted: bool = False,
        urgent: bool = False,
        edited: bool = False,
    ) -> dict[str, Any]:
        """Takes the next posterior, which describes `estimate`, through the stages, and returns it.

        It has an `update` if a reading or a command brought it, rather than the passing of time. If it is
        held back, which an `urgent` one never is, the entity's `seq` stays behind its own. It is `edited`
        if an edit of the config brought it.
        """
        events, builder, out = self.events, self.builder, self.events.out
        summary = builder.correct(estimate)
        if builder.looks_ahead:
            builder.forecast(summary, estimate, entity.timeline.key)
        if entity.inputs.problems:
            add_suspects(summary, entity.inputs)

        suspects, status = None, "ok"
        if "health" in summary:
            suspects = summary["health"].get("suspect")
            status = "suspect" if suspects else "learning" if "learning" in summary["health"] else "ok"
        if status == "learning":
            self.learning[entity.name] = entity
        elif self.learning:
            self.learning.pop(entity.name, None)
        conflict = update is not None and bool(update.conflicts)
        status = "conflict" if conflict else "stale" if entity.stale else status
        entity.seq += 1
        posterior = {
            "model": events.model,
            "entity": entity.name,
            "ts": ts,
            "seq": entity.seq,
            "version": events.version,
            "status": "error" if entity.error else status,
            **summary,
            "evidence": {"log_likelihood": update.log_likelihood if update else 0.0},
        }
        if builder.units:
            posterior["units"] = builder.units
        if update and update.unusable:
            posterior["evidence"]["unusable"] = update.unusable
        if self.explainer.active:
            posterior |= self.explainer.extras(entity.timeline, estimate)
        out.append(event := Event(entity.topic, posterior, True))

        if self.alarms.rules:
            self.alarms.judge(entity, estimate, posterior, update)
        if suspects or entity.suspects or entity.error or entity.name in self.suspected:
            self._judge_suspects(entity, ts, suspects or {})
        if predicted:
            posterior["predicted_for"] = estimate.ts
        if self.observers.posterior:
            self.observers.posterior(posterior, update is not None, at)

        # A notice names the posterior that it came with, so that one has to go out.
        if self.throttle.active and not self.throttle.admit(
            entity, posterior, at, urgent=urgent or conflict or out[-1] is not event
        ):
            out.pop()
            entity.seq -= 1
        else:
            entity.published = encode_json(posterior)

        self.recorder.record(entity, posterior, estimate, at, edited)
        return posterior

    def publish_update(
        self, entity: Entity, update: Update, at: float | None, *, feed: bool = True, edited: bool = False
    ) -> None:
        """Publishes the present belief, and with `feed` gives that at the entity's clock to chained models.

        While an entity is idle the present is a prediction, which a late reading or a fact must not undo.
        """
        estimate, predicted = entity.timeline.estimate, entity.predicted > 0
        if update.conflicts:
            entity.error = next((fault.error for fault in update.conflicts.values() if fault.error), "")
        elif update.inputs:
            entity.error = ""
        present = entity.predict(self.stepper, entity.predicted) if predicted else estimate
        posterior = self.publish(entity, present, estimate.ts, at, update, predicted=predicted, edited=edited)
        if update.conflicts:
            self._announce_conflicts(entity, update)
        if self.discovery:
            self.discovery.announce(entity, self.events.out)
        if feed and (self.downstream or self.observers.update):
            if predicted:
                posterior = posterior | self.builder.describe(entity, estimate)
            if self.downstream:
                read = update.inputs.union(dict(entity.timeline.counted_at(estimate.ts))) - {ENDS}
                for model in self.downstream:
                    model(posterior, read, at)
            if self.observers.update:
                self.observers.update(posterior)

    def publish_failure(self, entity: Entity, at: float | None) -> None:
        """Publishes a posterior with no beliefs, since the model cannot even describe its state."""
        events = self.events
        entity.seq, entity.throttled, self.suspected[entity.name] = entity.seq + 1, None, entity
        posterior = {
            "model": events.model,
            "entity": entity.name,
            "ts": entity.now,
            "seq": entity.seq,
            "version": events.version,
            "status": "error",
            "beliefs": {},
            "evidence": {"log_likelihood": 0.0},
        }
        if self.alarms.rules:
            posterior["alarms"] = entity.alarm_state.raised if entity.alarm_state else {}
        events.out.append(Event(entity.topic, posterior, True))
        entity.published = encode_json(posterior)
        self.recorder.record(entity, posterior | {"ts": entity.ts}, None, at)
        message = f"the model failed, so it has no belief: {entity.error}"
        events.notice(entity, entity.now, "error", message, inputs=[])

    def restate(self, entity: Entity) -> dict[str, Any]:
        """Publishes and returns an inherited posterior, with the present staleness, alarms and snoozes."""
        entity.seq += 1
        posterior: dict[str, Any] = msgspec.json.decode(entity.published)
        posterior |= {"seq": entity.seq, "status": "stale" if entity.stale else posterior["status"]}
        posterior["model"] = self.events.model  # It may have been renamed.
        posterior.pop("alarms", None)
        posterior.pop("snoozed", None)
        if self.alarms.rules:
            self.alarms.show(entity, posterior)
        self.events.out.append(Event(entity.topic, posterior, True))
        entity.published = encode_json(posterior)
        return posterior

    def release(self, entity: Entity, at: float | None) -> bool:
        """Takes a posterior that was held back on to the last stage. False if there is none."""
        if posterior := self.throttle.release(entity, at):
            self.events.out.append(Event(entity.topic, posterior, True))
            entity.published = encode_json(posterior)
            estimate = entity.predict(self.stepper, entity.predicted) if self.builder.learns else None
            self.recorder.record(entity, posterior, estimate, at)
        return bool(posterior)

    def _judge_suspects(self, entity: Entity, ts: float, suspects: dict[str, str]) -> None:
        for source in sorted(suspects.keys() ^ set(entity.suspects)):
            message = suspects.get(source, f"{source} seems sound again")
            self.events.notice(entity, ts, "suspect", message, source=source, active=source in suspects)
        entity.suspects = tuple(sorted(suspects))
        if suspects or entity.error:
            self.suspected[entity.name] = entity
        else:
            self.suspected.pop(entity.name, None)

    def _announce_conflicts(self, entity: Entity, update: Update) -> None:
        for kind, failed in (("conflict", False), ("error", True)):
            if found := {ts: fault for ts, fault in update.conflicts.items() if bool(fault.error) == failed}:
                self.counts[kind + "s"] += len(found)
                inputs = sorted({source for fault in found.values() for source in fault.inputs})
                what = f"{', '.join(inputs) or 'a reading'} at {format_time(min(found))}"
                message = (
                    f"the model failed on {what}, so that was left out: {entity.error}"
                    if failed
                    else f"{what} is impossible under the model, so it was left out"
                )
                self.events.notice(entity, entity.ts, kind, message, inputs=inputs)
