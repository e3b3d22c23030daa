"""Decides whether a message is evidence about what raised an alarm, without which the alarm stays."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from tracker.base.times import MINUTE
from tracker.engine.alarms.checks import find_chances
from tracker.engine.alarms.state import Testimony
from tracker.engine.ingest.monitoring.monitor import Monitor
from tracker.engine.state.entity import Entity
from tracker.engine.state.stepper import ENDS, FilterState, Observation, Stepper
from tracker.estimators import Estimator
from tracker.estimators.protocol import Value, named_states

OUTWEIGHS, DECISIVE = 0.5, math.log(100)
"""While one input's last reading speaks for an alarm, another's ends it only by speaking against it with this
share of that weight, or with these log odds."""
LAPSE = 30 * MINUTE
"""How long the last reading of an input speaks, if that is not expected to report again."""
_RECENT = 64
"""The moments that are searched for each input's last reading."""
_LAST_FEW = 2
"""Of a noisy sensor's, the one that speaks most for an alarm counts."""
_SUREST = 1e-15


class Witnesses:
    """One model's inputs, as they bear on its alarm rules."""

    def __init__(
        self,
        estimator: Estimator[Any],
        evidence: Stepper,
        monitor: Monitor,
        describe: Callable[[FilterState, int], dict[str, Any]],
    ) -> None:
        self._estimator, self._evidence, self._monitor = estimator, evidence, monitor
        self._describe = describe
        self._chances = find_chances(estimator)
        config = estimator.config
        variables = {label: name for label, (name, _) in named_states(estimator.variables).items()}
        variables |= {name: event.variable for name, event in config.events.items()}
        self._variables = {name: variables[rule.of] for name, rule in config.alarms.items()}
        controls = {name for name, source in estimator.inputs.items() if source.config.kind == "control"}
        self._mute = {ENDS, *(controls if len(controls) < len(estimator.inputs) else ())}

    def chance_on_evidence(
        self, rule: str, entity: Entity, frame: FilterState, chance: float, testimony: Testimony
    ) -> float | None:
        """The probability by which a rule may be lowered, or None if the message says nothing about it.

        For a late reading that is the higher of the present one and that at its own time, since the
        present one may have fallen by prediction alone.
        """
        statements = [
            (name, value, then)
            for name, value, then in self._statements(entity, frame, testimony)
            if self._bears_on(rule, name, frame)
            and (value is None or self._monitor.is_credible(entity.inputs, name, value))
        ]
        if statements and not testimony.decreed:
            calm = entity.watch.calm if entity.watch else {}
            grounds = self._grounds(rule, entity, frame, {*calm.get(rule, ()), *(it[0] for it in statements)})
            calm[rule] = sorted(
                {*calm.get(rule, ()), *(name for name, _, then in statements if then is frame)}
            )
            if needed := min(OUTWEIGHS * grounds, DECISIVE):
                statements = [
                    (name, value, then)
                    for name, value, then in statements
                    if value is not None and -self._weight(rule, entity, then.ts, (name, value)) >= needed
                ]
        own = [chance if then is frame else self._chance(rule, entity, then) for _, _, then in statements]
        return max(chance, min(own)) if own else None

    def _grounds(self, rule: str, entity: Entity, frame: FilterState, superseded: set[str]) -> float:
        """The most that any other input's last credible readings speak for an alarm, in log odds."""
        timeline, health = entity.timeline, entity.inputs
        read: dict[str, list[tuple[float, Value]]] = {}
        end = bisect_right(timeline.times, frame.ts)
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
            silence, values = frame.ts - own[-1][0], [value for _, value in own[-_LAST_FEW:]]
            if name in superseded or not self._bears_on(rule, name, frame):
                continue
            if silence < LAPSE or self._monitor.is_awaited(health, name, silence):
                sampled = type(values[-1]) is float and name not in self._evidence.lasting
                tried = {min(values), max(values)} if sampled else values[-1:]
                weights += (self._weight(rule, entity, frame.ts, (name, value)) for value in tried)
        return max(weights)

    def _statements(
        self, entity: Entity, frame: FilterState, testimony: Testimony
    ) -> Iterator[tuple[str, Value | None, FilterState]]:
        """Each input's newest value and the belief at its time. A fact or a withdrawal has no value."""
        last = frame if entity.timeline.holds(frame.ts) else entity.timeline.frame
        newest = dict(entity.timeline.counted_at(last.ts))
        for name in sorted(testimony.inputs):
            if testimony.decreed:
                yield name, None, frame
            elif name in newest:
                yield name, newest[name], last
            elif then := testimony.frames.get(name):
                yield name, dict(entity.timeline.counted_at(then.ts)).get(name), then
            else:
                yield name, None, frame

    def _bears_on(self, rule: str, name: str, frame: FilterState) -> bool:
        findings = frame.findings.in_force if frame.findings else {}
        return name not in self._mute and self._estimator.bears_on(name, self._variables[rule], findings)

    def _weight(self, rule: str, entity: Entity, ts: float, atom: Observation) -> float:
        """The log odds that a reading adds to the prior. A held one is given a minute to count."""
        key, advance = entity.timeline.key, self._evidence.advance
        start = FilterState(-math.inf, 0, self._estimator.start(key - 1))
        lasts = self._estimator.temporal and atom[0] in self._evidence.lasting
        odds = []
        for atoms in ([atom], []):
            frame = advance(start, ts, atoms, key)[0]
            chance = self._chance(rule, entity, advance(frame, ts + MINUTE, (), key)[0] if lasts else frame)
            odds.append(math.log(max(chance, _SUREST) / max(1 - chance, _SUREST)))
        return odds[0] - odds[1]

    def _chance(self, rule: str, entity: Entity, frame: FilterState) -> float:
        return self._chances[rule](self._describe(frame, entity.timeline.key))
