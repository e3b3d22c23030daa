"""An entity's recent past, to be run again with readings left out or added. The entity is only read."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from tracker.decisions.explanation import Finding
from tracker.engine.messages import Rejected
from tracker.engine.state.timeline import Timeline
from tracker.engine.state.window import Window
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import ENDS, FilterState, HeldFindings, Observation
from tracker.values import for_display


class WhatIf:
    """The past without the inputs `without`, then `readings` at the time `now`, then `ahead` seconds.

    Findings are named by input, and None names all that came before the rewind window.
    """

    def __init__(
        self,
        window: Window,
        timeline: Timeline,
        now: float,
        readings: Mapping[str, Value] | None = None,
        without: Collection[str] = (),
        ahead: float = 0.0,
    ) -> None:
        self._stepper, self._timeline = window.stepper, timeline
        self._estimator = estimator = window.stepper.estimator
        self.key = timeline.key
        self._now, self._end = now, now + ahead
        self._readings = sorted((readings or {}).items())
        self._without = frozenset(without)
        self._kinds = {name: source.config.kind for name, source in estimator.inputs.items()}
        # Such a belief rests on the findings in force and not on their past, so nothing need be run again.
        self._memoryless = not estimator.temporal and set(self._kinds.values()) <= {"held"}
        self.base = timeline.estimate if self._memoryless else timeline.promised(window)
        self._times = timeline.times[bisect_right(timeline.times, self.base.ts) :]
        self._past: list[tuple[float, list[Observation]]] | None = None

    @property
    def steps(self) -> int:
        """The most steps that one run through the past takes, not counting expiries."""
        return 3 + len(self._times)

    @property
    def lumped(self) -> bool:
        """Whether the belief holds evidence from before the window, which cannot be told apart."""
        return not self._memoryless and self.base.steps > 0

    def outcome(self) -> FilterState:
        """The estimate that follows. Raises `Rejected` if the readings are impossible."""
        estimate, possible = self._finish(self._rerun(()) if self._without else self._timeline.estimate, ())
        if not possible:
            names = ", ".join(name for name, _ in self._readings)
            raise Rejected("bad_command", f"readings: {names} would be impossible under the model")
        return estimate

    def leaving_out(self, absent: Collection[str | None]) -> FilterState:
        return self._finish(self._rerun(absent), absent)[0] if absent else self.outcome()

    def findings(self, outcome: FilterState) -> list[Finding]:
        """What bears on the outcome. Controls are no evidence, so they are not listed."""
        latest: dict[str, tuple[Value, float | None]] = {}
        counts: Counter[str] = Counter()
        standing = self.base.held
        for name, value in standing.in_force.items():
            if name not in self._without:
                end, lasts = standing.expiry.get(name), self._estimator.inputs[name].config.expires
                latest[name] = value, end - lasts if end is not None and lasts else None
        facts = standing.facts.keys() - self._without
        for ts, observations in [*self._observed(), (self._now, self._readings)]:
            for name, value in observations:
                if name not in facts and name != ENDS:
                    latest[name] = value, ts
                    counts[name] += 1
        in_force = outcome.held.in_force
        found = []
        for name, (value, when) in sorted(latest.items()):
            once = self._kinds[name] == "held" and not self._estimator.temporal
            if name not in self._stepper.controls and (name in in_force or not once):
                age = None if when is None else self._end - when
                found.append(Finding(name, for_display(value), age, 1 if once else max(1, counts[name])))
        if self.lumped:
            found.append(Finding(None, None, self._end - self.base.ts, self.base.steps))
        return found

    def _observed(self) -> list[tuple[float, list[Observation]]]:
        """What was left out as a conflict stays out."""
        if self._past is None:
            timeline = self._timeline
            times = timeline.times if self._memoryless else self._times
            self._past = [
                (ts, [each for each in timeline.counted_at(ts) if each[0] not in self._without])
                for ts in times
            ]
        return self._past

    def _rerun(self, absent: Collection[str | None]) -> FilterState:
        estimate, key = self._begin({*absent, *self._without}), self.key
        for ts, observations in () if self._memoryless else self._observed():
            kept = [each for each in observations if each[0] not in absent]
            estimate = self._stepper.advance(estimate, ts, kept, key)[0]
        return estimate

    def _begin(self, absent: set[str | None]) -> FilterState:
        base, old = self.base, self.base.held
        latest = old.latest
        if None in absent:
            latest = {name: it for name, it in latest.items() if name in old.in_force}
            base = FilterState(base.ts, base.steps, self._estimator.start(self.key - 1))
        parts: tuple[dict[str, Any], ...] = old.in_force, old.expiry, old.last, old.facts, latest
        kept = HeldFindings(
            *({name: it for name, it in part.items() if name not in absent} for part in parts)
        )
        if kept.in_force != base.held.in_force:
            return self._stepper.hold(base, kept, self.key)
        return FilterState(base.ts, base.steps, base.state, kept if self.base.findings else None)

    def _finish(self, estimate: FilterState, absent: Collection[str | None]) -> tuple[FilterState, bool]:
        advance, key, possible = self._stepper.advance, self.key, True
        if self._readings or (self._now > estimate.ts and (estimate.steps or self._end > self._now)):
            observations = [each for each in self._readings if each[0] not in absent]
            estimate, _, fault = advance(estimate, self._now, observations, key)
            if fault and fault.error:
                raise Rejected("internal", f"the model failed: {fault.error}")
            possible = not (fault and observations)
        if self._end > self._now:
            estimate = advance(estimate, self._end, (), key)[0]
        return estimate, possible
