"""Applies a model's edit to its entities, and tells subscribers of the outcome at once."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tracker.config.alarm import half_the_odds
from tracker.decisions.alarms import URGENT
from tracker.engine.edits.layouts import Layout
from tracker.engine.edits.revision import Revision, rename_readings
from tracker.engine.edits.settings import Settings, settings_of
from tracker.engine.edits.units import Verdict
from tracker.engine.handlers.retained import has_scores
from tracker.engine.messages import Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Update
from tracker.estimators.quantities import Quantity

log = logging.getLogger(__name__)


class Edit:
    """All that differs for a runtime, whose state was stored as `source` with this layout and settings."""

    def __init__(self, runtime: ModelRuntime, source: str, layout: Layout, old: Settings) -> None:
        self.runtime, self.source, self._old = runtime, source, old
        self._new = new = settings_of(runtime.config, runtime.model)
        self._revision = Revision(runtime, layout, old, new)
        anew = old.withdrawn or source != runtime.model
        self._moved = {kind for kind, topic in new.topics.items() if anew or old.topics.get(kind) != topic}
        """The kinds of event whose subscribers know nothing of the model."""
        self._rediscovered = anew or old.prefix != new.prefix or not runtime.output.discovery
        looks_alike = old.version == new.version and old.shown in (None, new.shown)
        self.shows = self._revision.changes_beliefs or not looks_alike or "posterior" in self._moved
        """Whether the posteriors that subscribers have are out of date."""
        self.feeders: list[tuple[Edit, Mapping[str, Quantity]]] = []
        """Those of the models that feed this one, each with its inputs here. They must be applied first."""
        self.bereft: set[str] = set()
        """The entities that have lost evidence, here or in a model that feeds them."""
        self._losses: Counter[str] = Counter()

    def apply(self, at: float | None) -> Iterator[None]:
        """Works through the entities, one for each item. The events wait in the model's lane."""
        runtime = self.runtime
        for entity in runtime.entities.values():
            try:
                self._apply(entity, at)
            except Exception as error:
                runtime.failed(entity.name, error, at)
            yield
        for loss, count in self._losses.items():
            log.warning("model %r seems to have other units, so %s (%d entities)", runtime.model, loss, count)
        outdated = self._old.version != self._new.version or "calibration" in self._moved
        if outdated and runtime.keeps_scores and has_scores(runtime.scorer.report()):
            runtime.events.out.append(runtime.aggregator.event())

    def _apply(self, entity: Entity, at: float | None) -> None:
        runtime, revision, update = self.runtime, self._revision, Update()
        verdict = revision.judge(entity)
        self._note_losses(entity, verdict)
        if revised := revision.changes_beliefs or bool(verdict.readings):
            revision.carry_over(entity, verdict)
        # A value that has been forgotten is no evidence against an alarm.
        supported = [] if entity.name in self.bereft else self._supported(entity)
        if revised:
            update = revision.run_again(entity, verdict)
        changed = (not revised and revision.note_start(entity)) or "alarm" in self._moved
        fed = [self._feed_again(entity, feeder, inputs, update) for feeder, inputs in self.feeders]
        announced, discovery = entity.announced, runtime.output.discovery
        if self._rediscovered:
            entity.announced = ""
        unheard = runtime.alarms.forget_audience(entity) if "alarm" in self._moved else []
        if discovery and entity.seq:
            discovery.announce(entity, runtime.events.out, self._old.platforms if entity.announced else {})
        shows = self.shows or revised or any(fed)
        if entity.seq and shows:
            runtime.alarms.reconsider(entity, supported)
            self._publish(entity, update, at)
        runtime.alarms.announce_anew(entity, unheard)
        if changed or shows or entity.announced != announced:
            runtime.keep(entity)

    def _note_losses(self, entity: Entity, verdict: Verdict) -> None:
        self._losses.update(
            f"any stored values of {name} are set aside" for name in sorted(verdict.set_aside)
        )
        if verdict.restarts:
            self._losses["its filter starts again from the prior"] += 1
        cut_short = verdict.restarts and entity.timeline.checkpoints[0].steps
        if verdict.set_aside or cut_short or any(entity.name in feeder.bereft for feeder, _ in self.feeders):
            self.bereft.add(entity.name)

    def _supported(self, entity: Entity) -> list[str]:
        """The alarms that the old belief bore out. Others stay raised, for lack of evidence against them."""
        state, old, new = entity.alarm_state, self._old.rules, self._new.rules
        if not state or not state.alarms or (entity.inherited and not entity.timeline.times):
            return []
        chances = state.chances
        if self.runtime.estimator.temporal:  # The last to be judged may have been a prediction.
            read = self.runtime.alarms.chances(entity, entity.timeline.estimate)
            chances = {rule: max(chance, chances.get(rule, 0.0)) for rule, chance in read.items()}

        def level(rule: str, severity: str | None) -> float:
            if rule not in old or old[rule].watched != new[rule].watched or not severity:
                return -math.inf
            urgent = old[rule].urgent
            return half_the_odds(urgent) if urgent and severity == URGENT else old[rule].clear

        alarms = ((rule, alarm) for rule, alarm in state.alarms.items() if rule in new)
        return [rule for rule, alarm in alarms if chances.get(rule, 0.0) >= level(rule, alarm.severity)]

    def _feed_again(
        self, entity: Entity, feeder: "Edit", inputs: Mapping[str, Quantity], update: Update
    ) -> bool:
        """Corrects the latest reading that another model gave, without taking that as a sign of life."""
        runtime, timeline, model = self.runtime, entity.timeline, feeder.runtime
        if renamed := feeder.source != model.model:
            rename_readings(timeline, feeder.source, model.model)
            runtime.keep(entity)
        source = model.entities.get(entity.name)
        if not (source and source.name in model.changed) or source.error:
            return renamed
        if given := timeline.version(id := f"{model.model}@{source.ts!r}"):
            summary = model.builder.summarise(source.timeline.estimate, source.timeline.key)
            with suppress(ValueError, Rejected):
                values = {
                    name: runtime.estimator.input_parsers[name](inputs[name].read(summary))
                    for name in inputs
                    if name in given[1]
                }
                if None not in values.values() and timeline.insert(given[0], id, values, runtime.window):
                    timeline.settle(runtime.window, update, None)
                    return True
        return renamed

    def _publish(self, entity: Entity, update: Update, at: float | None) -> None:
        entity.throttled = None
        if entity.waiting:
            self.runtime.settle(entity.name, at)
        elif entity.timeline.times:
            self.runtime.output.publish_update(
                entity, Update(conflicts=update.conflicts), at, feed=False, edited=True
            )
        else:
            self.runtime.refresher.republish(entity, at)
