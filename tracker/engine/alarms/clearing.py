"""Decides whether a message is evidence about what raised an alarm, without which the alarm stays."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping

from tracker.base.times import MINUTE
from tracker.engine.ingest.monitoring.monitor import Monitor
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Update
from tracker.estimators.protocol import Value
from tracker.estimators.quantities import Quantity
from tracker.estimators.stepper import ENDS, FilterState, Observation, Stepper

OUTWEIGHS, DECISIVE = 0.5, math.log(100)
"""While one input's last reading speaks for an alarm, another's ends it only by speaking against it with this
share of that weight, or with these log odds."""
LAPSE = 30 * MINUTE
"""How long the last reading of an input speaks, if that is not expected to report again."""
_RECENT = 64
"""The stamps that are searched for each input's last reading."""
_LAST_FEW = 2
"""Of a noisy sensor's, the one that speaks most for an alarm counts."""
_SUREST = 1e-15


class ClearingEvidence:
    """One model's inputs, as they bear on the quantity that each alarm rule watches."""

    def __init__(
        self, stepper: Stepper, builder: PosteriorBuilder, monitor: Monitor, watched: Mapping[str, Quantity]
    ) -> None:
        self._estimator, self._stepper, self._builder = stepper.estimator, stepper, builder
        self._monitor, self._watched = monitor, watched
        controls = stepper.controls
        self._ignored = {ENDS, *(controls if len(controls) < len(self._estimator.inputs) else ())}

    def chance_on_evidence(
        self, rule: str, entity: Entity, estimate: FilterState, chance: float, update: Update
    ) -> float | None:
        """The probability by which a rule may be lowered, or None if the message says nothing about it.

        For a late reading that is the higher of the present one and that at its own time, since the
        present one may have fallen by prediction alone.
        """
        values = [
            (name, value, then)
            for name, value, then in self._newest_values(entity, estimate, update)
            if self._bears_on(rule, name, estimate)
            and (value is None or self._monitor.is_credible(entity.inputs, name, value))
        ]
        if values and not update.by_command:
            reported = entity.alarm_state.reported if entity.alarm_state else {}
            before = set(reported.get(rule, ()))
            support = self._support(rule, entity, estimate, before | {name for name, _, _ in values})
            reported[rule] = sorted(before | {name for name, _, then in values if then is estimate})
            if needed := min(OUTWEIGHS * support, DECISIVE):
                values = [
                    (name, value, then)
                    for name, value, then in values
                    if value is not None and -self._weight(rule, entity, then.ts, (name, value)) >= needed
                ]
        own = [chance if then is estimate else self._chance(rule, entity, then) for _, _, then in values]
        return max(chance, min(own)) if own else None

    def _support(self, rule: str, entity: Entity, estimate: FilterState, superseded: set[str]) -> float:
        """The most that any other input's last credible readings speak for an alarm, in log odds."""
        timeline, health = entity.timeline, entity.inputs
        read: dict[str, list[tuple[float, Value]]] = {}
        end = bisect_right(timeline.times, estimate.ts)
        for ts in timeline.times[max(0, end - _RECENT) : end]:
            for name, value in timeline.counted_at(ts):
                if name != ENDS and self._monitor.is_credible(health, name, value):
                    read.setdefault(name, []).append((ts, value))
        for name, record in health.records.items():
            if len(found := read.get(name, [])) < _LAST_FEW and record.credible is not None:
                older = [(record.ts, it) for it in (record.former, record.credible) if it is not None]
                read[name] = older + [each for each in found if each[0] > record.ts]
        weights = [0.0]
        for name, own in read.items():
            age, values = estimate.ts - own[-1][0], [value for _, value in own[-_LAST_FEW:]]
            if name in superseded or not self._bears_on(rule, name, estimate):
                continue
            if age < LAPSE or self._monitor.is_awaited(health, name, age):
                sampled = type(values[-1]) is float and name not in self._stepper.lasting
                tried = {min(values), max(values)} if sampled else values[-1:]
                weights += (self._weight(rule, entity, estimate.ts, (name, value)) for value in tried)
        return max(weights)

    def _newest_values(
        self, entity: Entity, estimate: FilterState, update: Update
    ) -> Iterator[tuple[str, Value | None, FilterState]]:
        """Each input's newest value and the belief at its time. A fact or a withdrawal has no value."""
        last = estimate if entity.timeline.holds(estimate.ts) else entity.timeline.estimate
        newest = dict(entity.timeline.counted_at(last.ts))
        for name in sorted(update.inputs):
            if update.by_command:
                yield name, None, estimate
            elif name in newest:
                yield name, newest[name], last
            elif then := update.estimates.get(name):
                yield name, dict(entity.timeline.counted_at(then.ts)).get(name), then
            else:
                yield name, None, estimate

    def _bears_on(self, rule: str, name: str, estimate: FilterState) -> bool:
        watched, findings = self._watched[rule], estimate.held.in_force
        return name not in self._ignored and watched.rests_on(self._estimator, name, findings)

    def _weight(self, rule: str, entity: Entity, ts: float, observation: Observation) -> float:
        """The log odds that a reading adds to the prior. A held one is given a minute to count."""
        key, advance = entity.timeline.key, self._stepper.advance
        start = FilterState(-math.inf, 0, self._estimator.start(key - 1))
        lasts = self._estimator.temporal and observation[0] in self._stepper.lasting
        odds = []
        for observations in ([observation], []):
            estimate = advance(start, ts, observations, key)[0]
            shown = advance(estimate, ts + MINUTE, (), key)[0] if lasts else estimate
            chance = self._chance(rule, entity, shown)
            odds.append(math.log(max(chance, _SUREST) / max(1 - chance, _SUREST)))
        return odds[0] - odds[1]

    def _chance(self, rule: str, entity: Entity, estimate: FilterState) -> float:
        return float(self._watched[rule].read(self._builder.summarise(estimate, entity.timeline.key)))
