"""Runs a model's alarm rules over its entities' beliefs, and announces what changes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from tracker.base.times import format_duration
from tracker.decisions.alarms import QUIET, URGENT, Alarm, dwell_end, judge
from tracker.engine.alarms.checks import watched_quantities
from tracker.engine.alarms.clearing import ClearingEvidence
from tracker.engine.alarms.state import AlarmState, Notice, Snoozed
from tracker.engine.ingest.monitoring.monitor import Monitor
from tracker.engine.output.events import EventWriter
from tracker.engine.output.idle import IdleTimers
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Passing, Update
from tracker.engine.state.timers import AddTimer
from tracker.estimators.stepper import FilterState, Stepper


class Alarms:
    """One model's rules. It writes notices but no posterior, so its caller republishes where one is due."""

    def __init__(
        self,
        stepper: Stepper,
        builder: PosteriorBuilder,
        monitor: Monitor,
        idle: IdleTimers,
        events: EventWriter,
        add_timer: AddTimer,
    ) -> None:
        self.rules = stepper.estimator.config.alarms
        self._watched = watched_quantities(stepper.estimator)
        self._clearing = ClearingEvidence(stepper, builder, monitor, self._watched)
        self._stepper, self._builder, self._idle = stepper, builder, idle
        self._events, self._add_timer = events, add_timer
        self.raised: Counter[tuple[str, str]] = Counter()
        """How many entities are in alarm now, by rule and severity."""
        self.raises: Counter[tuple[str, str]] = Counter()
        """How often each has been entered."""

    def judge(
        self, entity: Entity, estimate: FilterState, posterior: dict[str, Any], update: Update | None
    ) -> None:
        """Judges the posterior that describes `estimate`, and adds the alarms that are raised to it."""
        started = bool(entity.timeline.times)
        self._judge(entity, estimate, estimate.ts if started else posterior["ts"], posterior, update)
        self.show(entity, posterior)

    def show(self, entity: Entity, posterior: dict[str, Any]) -> None:
        """Adds the raised alarms and the snoozes to a posterior, and sets their timer."""
        state = entity.alarm_state
        posterior["alarms"] = state.raised if state else {}
        if state:
            if not entity.timeline.times:
                # The entity has no clock yet for a dwell to run on.
                state.alarms = {rule: alarm for rule, alarm in state.alarms.items() if alarm.severity}
            if state.snoozes:
                posterior["snoozed"] = {rule: snooze.until for rule, snooze in state.snoozes.items()}
            self.schedule(entity, state)

    def passing(self, entity: Entity, update: Update, since: float | None = None) -> Passing | None:
        """Judges the beliefs that lie between the last posterior and the next.

        The last was at the entity's clock, unless that has run ahead `since`.
        """
        judged = entity.timeline.estimate.ts if since is None else since

        def leave(estimate: FilterState, until: float) -> None:
            nonlocal judged
            if estimate.ts > judged:
                judged = estimate.ts
                summary = self._builder.summarise(estimate, entity.timeline.key)
                self._judge(entity, estimate, judged, summary, Update(_read_at(entity, estimate)))
            if update.inputs and entity.alarm_state:
                update.estimates |= dict.fromkeys(update.inputs & _read_at(entity, estimate), estimate)
            if entity.alarm_state and estimate.ts == judged and estimate.steps:
                self._finish_dwells(entity, entity.alarm_state, estimate, lambda end: end < until)

        return leave if self.rules else None

    def snooze(self, entity: Entity, rule: str, seconds: float, at: float | None) -> None:
        """Zero seconds end a snooze."""
        state = entity.alarm_state = entity.alarm_state or AlarmState()
        if seconds:
            state.snoozes[rule] = Snoozed((entity.now if at is None else at) + seconds, at is not None)
            message = f"{rule} is snoozed for {format_duration(seconds)}"
            self._events.notice(entity, entity.now, "snooze", message, rule=rule, active=True)
        elif rule in state.snoozes:
            self._end_snooze(entity, state, rule)

    def drop(self, entity: Entity, why: str) -> None:
        """Clears every alarm aloud, and ends every snooze."""
        if state := entity.alarm_state:
            for rule in sorted({*state.alarms, *state.snoozes}):
                self._drop_rule(entity, state, rule, why)
            entity.alarm_state = None
            self._idle.schedule(entity)

    def adopt(self, entity: Entity) -> None:
        """Takes on a stored entity, whose rules may be others by now."""
        if state := entity.alarm_state:
            self.raised.update(state.raised.items())
            state.scheduled = math.inf
            self.schedule(entity, state)

    def chances(self, entity: Entity, estimate: FilterState) -> dict[str, float]:
        """The probability that each rule watches."""
        summary = self._builder.summarise(estimate, entity.timeline.key)
        return {rule: float(quantity.read(summary)) for rule, quantity in self._watched.items()}

    def reconsider(self, entity: Entity, rules: list[str]) -> None:
        """After an edit: ends the alarms whose rules have gone, and lowers those of `rules` that it undoes.

        An idle entity's belief must be low both at its last reading and as it is predicted. No alarm keeps a
        severity that its rule has lost.
        """
        if (state := entity.alarm_state) is None:
            return
        for rule in self._orphans(state):
            self._drop_rule(entity, state, rule, "its rule was removed")
        estimates = (entity.timeline.estimate, entity.predict(self._stepper, entity.predicted))
        chances = [self.chances(entity, estimate) for estimate in estimates if rules]
        for rule in rules:
            old, chance = state.alarms[rule], max(each[rule] for each in chances)
            new = judge(self.rules[rule], old, state.ts, chance)
            if new == QUIET:
                state.chances[rule] = chance
                self._drop_rule(entity, state, rule, "the config was edited", snooze=False)
                self._idle.schedule(entity)
            elif old.severity and new.severity not in (old.severity, URGENT):
                state.chances[rule] = chance
                self._regrade(entity, state, rule, new)
        for rule, severity in state.raised.items():
            if severity != (own := self.rules[rule]).severity and not (severity == URGENT and own.urgent):
                self._regrade(entity, state, rule, Alarm(own.severity))

    def _regrade(self, entity: Entity, state: AlarmState, rule: str, new: Alarm) -> None:
        self._count(rule, state.alarms[rule].severity, new.severity)
        state.alarms[rule] = new
        if rule in state.announced:
            self._announce(entity, state, rule, f"now {new.severity}")

    def forget_audience(self, entity: Entity) -> list[str]:
        """For when its alarms go to subscribers that know of none. Returns those that had been told."""
        if (state := entity.alarm_state) is None:
            return []
        told, state.announced, state.notices = list(state.announced), {}, {}
        return told

    def announce_anew(self, entity: Entity, rules: list[str]) -> None:
        """Tells of those of these alarms that are raised, unless that has just been done."""
        for rule in rules:
            if (state := entity.alarm_state) and rule in state.raised and rule not in state.announced:
                self._announce(entity, state, rule, "raised")

    def repeat(self, entity: Entity, shown: dict[str, str], seq: int) -> None:
        """Tells again of the raised alarms, unless they are snoozed or posterior `seq` has `shown` them."""
        if state := entity.alarm_state:
            for rule, severity in state.announced.items():
                present = Notice(entity.now, entity.seq, state.chances[rule], "raised")
                notice = state.notices.get(rule, present)
                if rule not in state.snoozes and (notice.seq > seq or shown.get(rule) != severity):
                    self._tell(entity.name, rule, severity, notice, active=True, repeat=True)

    def repeat_clears(self, entity: Entity | None, posterior: dict[str, Any], change: str) -> None:
        """Tells of the end of each alarm that an outdated posterior shows, and the entity does not have."""
        state = (entity and entity.alarm_state) or AlarmState()
        ts, seq = (entity.now, entity.seq) if entity else (posterior["ts"], posterior["seq"])
        for rule, severity in posterior.get("alarms", {}).items():
            if rule in self.rules and rule not in state.raised:
                notice = Notice(ts, seq, state.chances.get(rule, self._chance(rule, posterior)), change)
                self._tell(posterior["entity"], rule, severity, notice, active=False, repeat=True)

    def take_over(self, entity: Entity, posterior: dict[str, Any], *, exactly: bool) -> None:
        """Silently raises the alarms of a posterior that subscribers have. With `exactly`, only those."""
        shown, state = posterior.get("alarms", {}), entity.alarm_state or AlarmState()
        for rule in self.rules:
            old, new = state.raised.get(rule), shown.get(rule)
            if old == new or (old and not exactly):
                continue
            self._count(rule, old, new)
            for each in (state.alarms, state.announced, state.notices, state.reported):
                each.pop(rule, None)
            state.chances[rule], entity.alarm_state = self._chance(rule, posterior), state
            if new:
                state.alarms[rule], state.announced[rule] = Alarm(new), new
                state.notices[rule] = Notice(posterior["ts"], posterior["seq"], state.chances[rule], "raised")
        self._idle.schedule(entity)

    def wake(self, entity: Entity, state: AlarmState, due: float) -> bool:
        """Ends the dwells and snoozes that are due, and alarms whose rules have gone. True if that shows."""
        state.scheduled = math.inf
        shown = state.raised, set(state.snoozes)
        for rule in self._orphans(state):
            self._drop_rule(entity, state, rule, "its rule was removed")
        self._finish_dwells(
            entity, state, entity.timeline.estimate, lambda end: entity.arrival_of(end) <= due
        )
        for rule, snooze in list(state.snoozes.items()):
            if snooze.timed and snooze.until <= due:
                self._end_snooze(entity, state, rule)
        return shown != (state.raised, set(state.snoozes))

    def schedule(self, entity: Entity, state: AlarmState) -> None:
        """Sets a timer for the first dwell or snooze to end."""
        if (due := self.due(entity, state)) < state.scheduled:
            state.scheduled = due
            self._add_timer(entity.name, due)

    def due(self, entity: Entity, state: AlarmState) -> float:
        """The arrival time at which `wake` next has anything to do."""
        dues = [entity.arrival_of(end) for end in self._dwell_ends(state)]
        dues += [snooze.until for snooze in state.snoozes.values() if snooze.timed]
        if self._orphans(state):
            dues.append(entity.seen if entity.seen < math.inf else 0.0)
        return min(dues, default=math.inf)

    def _judge(
        self, entity: Entity, estimate: FilterState, ts: float, summary: dict[str, Any], update: Update | None
    ) -> None:
        if (state := entity.alarm_state) is None:
            for rule, quantity in self._watched.items():
                if not quantity.read(summary) < self.rules[rule].level:
                    break
            else:
                return
            state = entity.alarm_state = AlarmState()
        state.ts = ts
        state.chances |= {rule: float(quantity.read(summary)) for rule, quantity in self._watched.items()}
        for rule, settings in self.rules.items():
            old, chance = state.alarms.pop(rule, QUIET), state.chances[rule]
            new = judge(settings, old, ts, chance, evidence=False)
            if update and judge(settings, old, ts, chance) != new:
                shown = self._clearing.chance_on_evidence(rule, entity, estimate, chance, update)
                if shown is not None and (shown == chance or shown < settings.level):
                    new = judge(settings, old, ts, shown)
            if state.reported and (new == QUIET or chance >= settings.clear_level):
                state.reported.pop(rule, None)
            if new != QUIET:
                state.alarms[rule] = new
            snooze = state.snoozes.get(rule)
            if new.severity != old.severity:
                self._count(rule, old.severity, new.severity)
                if not new.severity:
                    self._idle.schedule(entity)  # It may be evicted again.
                # A snooze holds back a fresh raise only: whoever heard of an alarm hears how it goes on.
                if not snooze or new.severity == URGENT or rule in state.announced:
                    change = f"now {new.severity}" if old.severity else "raised"
                    self._announce(entity, state, rule, change if new.severity else "cleared")
            if snooze and not snooze.timed and snooze.until <= ts:
                self._end_snooze(entity, state, rule)

    def _finish_dwells(
        self, entity: Entity, state: AlarmState, estimate: FilterState, is_over: Callable[[float], bool]
    ) -> None:
        """Judges the prediction from `estimate` at the end of each dwell that ran out with no reading."""
        key = entity.timeline.key
        while (end := min(self._dwell_ends(state), default=math.inf)) < math.inf and is_over(end):
            summary = self._builder.summarise(self._stepper.predict(estimate, end, key), key)
            self._judge(entity, estimate, end, summary, None)

    def _dwell_ends(self, state: AlarmState) -> Iterator[float]:
        for rule, alarm in state.alarms.items():
            if rule in self.rules and state.ts < (end := dwell_end(self.rules[rule], alarm)) < math.inf:
                yield end

    def _orphans(self, state: AlarmState) -> list[str]:
        return sorted({*state.alarms, *state.snoozes} - self.rules.keys())

    def _end_snooze(self, entity: Entity, state: AlarmState, rule: str) -> None:
        del state.snoozes[rule]
        message = f"{rule} is no longer snoozed"
        self._events.notice(entity, entity.now, "snooze", message, rule=rule, active=False)
        if rule in state.raised:
            self._announce(entity, state, rule, "still raised after its snooze")

    def _drop_rule(
        self, entity: Entity, state: AlarmState, rule: str, why: str, *, snooze: bool = True
    ) -> None:
        self._count(rule, state.alarms.pop(rule, QUIET).severity, None)
        state.reported.pop(rule, None)
        if rule in state.announced:
            self._announce(entity, state, rule, f"cleared, since {why}")
        if snooze and rule in state.snoozes:
            self._end_snooze(entity, state, rule)

    def _announce(self, entity: Entity, state: AlarmState, rule: str, change: str) -> None:
        heard = state.announced.pop(rule, None)
        notice = Notice(entity.now, entity.seq, state.chances[rule], change)
        state.notices.pop(rule, None)
        if severity := state.raised.get(rule):
            state.announced[rule], state.notices[rule] = severity, notice
        self._tell(entity.name, rule, severity or heard, notice, active=bool(severity))

    def _tell(
        self, name: str, rule: str, severity: str | None, notice: Notice, *, active: bool, **marks: bool
    ) -> None:
        message = f"{rule} is {notice.change} (probability {notice.probability:.3g})"
        details = {"rule": rule, "active": active, "severity": severity, "probability": notice.probability}
        self._events.notice_of(name, notice.ts, notice.seq, "alarm", message, details | marks)

    def _chance(self, rule: str, posterior: dict[str, Any]) -> float:
        """A posterior of a failed or an edited model may not have it, and the rule's level then stands in."""
        try:
            return float(self._watched[rule].read(posterior))
        except (LookupError, TypeError, ValueError, AttributeError):
            return self.rules[rule].level

    def _count(self, rule: str, old: str | None, new: str | None) -> None:
        if old:
            self.raised[rule, old] -= 1
        if new:
            self.raised[rule, new] += 1
            self.raises[rule, new] += 1


def _read_at(entity: Entity, estimate: FilterState) -> set[str]:
    """The inputs that count at an estimate's time. They matter only to an entity that has had an alarm."""
    return {source for source, _ in entity.timeline.counted_at(estimate.ts)} if entity.alarm_state else set()
