"""Decides whether a message is evidence about what raised an alarm, without which the alarm stays."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from tracker.engine.alarm_checks import find_chances
from tracker.engine.alarm_state import Grounds, Testimony
from tracker.engine.entity import Entity
from tracker.engine.evidence import ENDS, Atom, Evidence, Frame
from tracker.engine.monitoring.monitor import Monitor
from tracker.estimators import Estimator
from tracker.estimators.protocol import Value, named_states
from tracker.times import MINUTE

RAISED_IT = 0.25
"""An input helped to raise an alarm if its reading has this share of the strongest one's weight."""
OUTWEIGHS = 0.5
"""Any other may end it only with a reading that has this share of that weight, the other way."""
DECISIVE = math.log(100)
"""Or one of this weight, as from a second probe."""
_RECENT = 64
"""The moments that are searched for each input's last reading."""
_SUREST = 1e-15


class Witnesses:
    """One model's inputs, as they bear on its alarm rules."""

    def __init__(
        self,
        estimator: Estimator[Any],
        evidence: Evidence,
        monitor: Monitor,
        describe: Callable[[Frame, int], dict[str, Any]],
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

    def grounds(self, rule: str, entity: Entity, frame: Frame) -> Grounds | None:
        """The inputs whose last readings speak for an alarm that has just been raised, if any do alone."""
        timeline = entity.timeline
        end = bisect_right(timeline.times, frame.ts)
        latest = dict(frame.findings.in_force) if frame.findings else {}
        for ts in timeline.times[max(0, end - _RECENT) : end]:
            latest.update(timeline.counted_at(ts))
        atoms = [atom for atom in latest.items() if self._bears_on(rule, atom[0], frame)]
        weights = {atom[0]: self._weight(rule, entity, frame.ts, atom) for atom in atoms}
        if (most := max(weights.values(), default=0.0)) <= 0:
            return None
        return Grounds(sorted(name for name, weight in weights.items() if weight >= RAISED_IT * most), most)

    def chance_on_evidence(
        self, rule: str, entity: Entity, frame: Frame, chance: float, testimony: Testimony
    ) -> float | None:
        """The probability by which a rule may be lowered, or None if the message says nothing about it.

        For a late reading that is the higher of the present one and that at its own time, since the
        present one may have fallen by prediction alone.
        """
        grounds = entity.watch.grounds.get(rule) if entity.watch else None
        awaited = grounds and all(self._monitor.is_awaited(entity.inputs, name) for name in grounds.inputs)
        chances = []
        for name, value, then in self._statements(entity, frame, testimony):
            if not self._bears_on(rule, name, frame):
                continue
            if value is not None and not self._monitor.is_credible(entity.inputs, name, value):
                continue
            if grounds and awaited and name not in grounds.inputs and not testimony.decreed:
                against = 0.0 if value is None else -self._weight(rule, entity, then.ts, (name, value))
                if against < min(OUTWEIGHS * grounds.weight, DECISIVE):
                    continue
            own = chance if then is frame else self._chance(rule, entity, then)
            chances.append(max(chance, own))
        return min(chances, default=None)

    def _statements(
        self, entity: Entity, frame: Frame, testimony: Testimony
    ) -> Iterator[tuple[str, Value | None, Frame]]:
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

    def _bears_on(self, rule: str, name: str, frame: Frame) -> bool:
        findings = frame.findings.in_force if frame.findings else {}
        return name not in self._mute and self._estimator.bears_on(name, self._variables[rule], findings)

    def _weight(self, rule: str, entity: Entity, ts: float, atom: Atom) -> float:
        """The log odds that a reading adds to the prior. A held one is given a minute to count."""
        key, advance = entity.timeline.key, self._evidence.advance
        start = Frame(-math.inf, 0, self._estimator.start(key - 1))
        lasts = self._estimator.temporal and atom[0] in self._evidence.lasting
        odds = []
        for atoms in ([atom], []):
            frame = advance(start, ts, atoms, key)[0]
            chance = self._chance(rule, entity, advance(frame, ts + MINUTE, (), key)[0] if lasts else frame)
            odds.append(math.log(max(chance, _SUREST) / max(1 - chance, _SUREST)))
        return odds[0] - odds[1]

    def _chance(self, rule: str, entity: Entity, frame: Frame) -> float:
        return self._chances[rule](self._describe(frame, entity.timeline.key))
