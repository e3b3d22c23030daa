"""Runs a model's alarm rules over its entities' beliefs, and announces what changes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from tracker.base.times import format_duration
from tracker.decisions.alarms import QUIET, URGENT, dwell_end, judge
from tracker.engine.alarms.checks import watched_quantities
from tracker.engine.alarms.state import AlarmState, Snoozed, Testimony
from tracker.engine.alarms.witnesses import Witnesses
from tracker.engine.messages import Event
from tracker.engine.output.events import EventFactory
from tracker.engine.output.idle import IdleTimers
from tracker.engine.state.entity import Entity
from tracker.engine.state.stepper import FilterState
from tracker.engine.state.timeline import Passing
from tracker.estimators import Estimator


class Alarms:
    def __init__(
        self,
        estimator: Estimator[Any],
        publisher: EventFactory,
        silence: IdleTimers,
        witnesses: Witnesses,
        add_timer: Callable[[str, float], None],
    ) -> None:
        self.rules = estimator.config.alarms
        self._watched = watched_quantities(estimator)
        self._publisher = publisher
        self._silence = silence
        self._witnesses = witnesses
        self._add_timer = add_timer
        self.raised: Counter[tuple[str, str]] = Counter()
        """How many entities are in alarm now, by rule and severity."""
        self.raises: Counter[tuple[str, str]] = Counter()
        """How often each has been entered."""
        if self.rules:
            publisher.review = self._review

    def passing(self, name: str, entity: Entity, testimony: Testimony, out: list[Event]) -> Passing:
        """Judges, for one message, the beliefs that lie between the last posterior and the next."""
        timeline = entity.timeline
        judged = timeline.estimate.ts

        def leave(estimate: FilterState, until: float) -> None:
            nonlocal judged
            if estimate.ts > judged:
                judged = estimate.ts
                summary = self._publisher.outlook.describe(estimate, timeline.key)
                self._judge(
                    name, entity, estimate, estimate.ts, summary, Testimony(_read_at(entity, estimate)), out
                )
            if testimony.inputs and entity.alarm_state:
                testimony.estimates |= dict.fromkeys(testimony.inputs & _read_at(entity, estimate), estimate)
            if entity.alarm_state and estimate.ts == judged and estimate.steps:
                self._finish_dwells(name, entity, estimate, lambda end: end < until, out)

        return leave

    def snooze(
        self, name: str, entity: Entity, rule: str, seconds: float, at: float | None, out: list[Event]
    ) -> None:
        """Zero seconds end a snooze."""
        watch = entity.alarm_state = entity.alarm_state or AlarmState()
        clock = entity.now
        if seconds:
            until = (clock if at is None else at) + seconds
            watch.snoozes[rule] = Snoozed(until, at is not None)
            message = f"{rule} is snoozed for {format_duration(seconds)}"
            out.append(self._publisher.notice(name, entity, clock, "snooze", message, rule=rule, active=True))
        elif rule in watch.snoozes:
            self._end_snooze(name, entity, watch, rule, out)
        self._silence.republish(name, entity, at, out)

    def drop(self, name: str, entity: Entity, why: str, out: list[Event]) -> None:
        """Clears every alarm aloud, and ends every snooze."""
        if watch := entity.alarm_state:
            for rule in sorted({*watch.alarms, *watch.snoozes}):
                self._drop_rule(name, entity, watch, rule, why, out)
            entity.alarm_state = None
            self._silence.mentioned(name, entity, None)

    def adopt(self, name: str, entity: Entity) -> None:
        """Takes on a stored entity, whose rules may be others by now."""
        if watch := entity.alarm_state:
            self.raised.update(watch.raised.items())
            watch.scheduled = math.inf
            self._schedule(name, entity, watch)

    def wake(
        self, name: str, entity: Entity, watch: AlarmState, due: float, now: float, out: list[Event]
    ) -> None:
        """Ends the dwells and snoozes that are due, and the alarms whose rules have gone."""
        watch.scheduled = math.inf
        shown = watch.raised, set(watch.snoozes)
        for rule in self._orphans(watch):
            self._drop_rule(name, entity, watch, rule, "its rule was removed", out)
        estimate = entity.timeline.estimate
        self._finish_dwells(name, entity, estimate, lambda end: _arrival(entity, end) <= due, out)
        for rule, snooze in list(watch.snoozes.items()):
            if snooze.timed and snooze.until <= due:
                self._end_snooze(name, entity, watch, rule, out)
        if shown != (watch.raised, set(watch.snoozes)):
            self._silence.republish(name, entity, now, out)
        self._schedule(name, entity, watch)

    def _review(
        self,
        name: str,
        entity: Entity,
        estimate: FilterState,
        posterior: dict[str, Any],
        testimony: Testimony | None,
        out: list[Event],
    ) -> None:
        started = bool(entity.timeline.times)
        self._judge(
            name, entity, estimate, estimate.ts if started else posterior["ts"], posterior, testimony, out
        )
        watch = entity.alarm_state
        posterior["alarms"] = watch.raised if watch else {}
        if watch:
            if not started:
                # The entity has no clock yet for a dwell to run on.
                watch.alarms = {rule: alarm for rule, alarm in watch.alarms.items() if alarm.severity}
            if watch.snoozes:
                posterior["snoozed"] = {rule: snooze.until for rule, snooze in watch.snoozes.items()}
            self._schedule(name, entity, watch)

    def _judge(
        self,
        name: str,
        entity: Entity,
        estimate: FilterState,
        ts: float,
        summary: dict[str, Any],
        testimony: Testimony | None,
        out: list[Event],
    ) -> None:
        chances = {rule: quantity.read(summary) for rule, quantity in self._watched.items()}
        if (watch := entity.alarm_state) is None:
            if all(chances[rule] < settings.level for rule, settings in self.rules.items()):
                return
            watch = entity.alarm_state = AlarmState()
        watch.ts = ts
        watch.chances |= chances
        for rule, settings in self.rules.items():
            old = watch.alarms.pop(rule, QUIET)
            new = judge(settings, old, ts, chances[rule], evidence=False)
            if testimony and judge(settings, old, ts, chances[rule]) != new:
                shown = self._witnesses.chance_on_evidence(rule, entity, estimate, chances[rule], testimony)
                if shown is not None and (shown == chances[rule] or shown < settings.level):
                    new = judge(settings, old, ts, shown)
            if watch.calm and (new == QUIET or chances[rule] >= settings.clear_level):
                watch.calm.pop(rule, None)
            if new != QUIET:
                watch.alarms[rule] = new
            snooze = watch.snoozes.get(rule)
            if new.severity != old.severity:
                self._count(rule, old.severity, new.severity)
                if not new.severity:
                    self._silence.mentioned(name, entity, None)  # It may be evicted again.
                # A snooze holds back a fresh raise only: whoever heard of an alarm hears how it goes on.
                if not snooze or new.severity == URGENT or rule in watch.announced:
                    change = (
                        "cleared" if not new.severity else f"now {new.severity}" if old.severity else "raised"
                    )
                    self._announce(name, entity, watch, rule, change, out)
            if snooze and not snooze.timed and snooze.until <= ts:
                self._end_snooze(name, entity, watch, rule, out)

    def _finish_dwells(
        self,
        name: str,
        entity: Entity,
        estimate: FilterState,
        is_over: Callable[[float], bool],
        out: list[Event],
    ) -> None:
        """Judges the prediction from `estimate` at the end of each dwell that ran out with no reading."""
        while entity.alarm_state and is_over(
            end := min(self._dwell_ends(entity.alarm_state), default=math.inf)
        ):
            if end == math.inf:
                return
            present = self._silence.project(entity, estimate, end)
            summary = self._publisher.outlook.describe(present, entity.timeline.key)
            self._judge(name, entity, estimate, end, summary, None, out)

    def _dwell_ends(self, watch: AlarmState) -> Iterator[float]:
        for rule, alarm in watch.alarms.items():
            if rule in self.rules and watch.ts < (end := dwell_end(self.rules[rule], alarm)) < math.inf:
                yield end

    def _orphans(self, watch: AlarmState) -> list[str]:
        return sorted({*watch.alarms, *watch.snoozes} - self.rules.keys())

    def _schedule(self, name: str, entity: Entity, watch: AlarmState) -> None:
        dues = [_arrival(entity, end) for end in self._dwell_ends(watch)]
        dues += [snooze.until for snooze in watch.snoozes.values() if snooze.timed]
        if self._orphans(watch):
            dues.append(entity.seen if entity.seen < math.inf else 0.0)
        if (due := min(dues, default=math.inf)) < watch.scheduled:
            watch.scheduled = due
            self._add_timer(name, due)

    def _end_snooze(self, name: str, entity: Entity, watch: AlarmState, rule: str, out: list[Event]) -> None:
        del watch.snoozes[rule]
        message = f"{rule} is no longer snoozed"
        out.append(
            self._publisher.notice(name, entity, entity.now, "snooze", message, rule=rule, active=False)
        )
        if rule in watch.raised:
            self._announce(name, entity, watch, rule, "still raised after its snooze", out)

    def _drop_rule(
        self, name: str, entity: Entity, watch: AlarmState, rule: str, why: str, out: list[Event]
    ) -> None:
        self._count(rule, watch.alarms.pop(rule, QUIET).severity, None)
        watch.calm.pop(rule, None)
        if rule in watch.announced:
            self._announce(name, entity, watch, rule, f"cleared, since {why}", out)
        if rule in watch.snoozes:
            self._end_snooze(name, entity, watch, rule, out)

    def _announce(
        self, name: str, entity: Entity, watch: AlarmState, rule: str, change: str, out: list[Event]
    ) -> None:
        heard = watch.announced.pop(rule, None)
        if severity := watch.raised.get(rule):
            watch.announced[rule] = severity
        chance = watch.chances[rule]
        out.append(
            self._publisher.notice(
                name,
                entity,
                entity.now,
                "alarm",
                f"{rule} is {change} (probability {chance:.3g})",
                rule=rule,
                active=bool(severity),
                severity=severity or heard,
                probability=chance,
            )
        )

    def _count(self, rule: str, old: str | None, new: str | None) -> None:
        if old:
            self.raised[rule, old] -= 1
        if new:
            self.raised[rule, new] += 1
            self.raises[rule, new] += 1


def _read_at(entity: Entity, estimate: FilterState) -> set[str]:
    """The inputs that count at a moment. They matter only to an entity that has had an alarm."""
    return {source for source, _ in entity.timeline.counted_at(estimate.ts)} if entity.alarm_state else set()


def _arrival(entity: Entity, ts: float) -> float:
    """When the entity's clock reaches `ts`, if it runs on through silence."""
    return entity.anchor + (ts - entity.timeline.estimate.ts)
