"""One entity's true course through an HMM, with the held inputs that change between steps.

A switch leaves its value at a rate that depends on the hidden state, so its changes are drawn by thinning
(Lewis and Shedler 1979): candidates come at the largest rate, and each is kept in proportion to the true one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tracker.estimators.hmm.dynamics import Dynamics
from tracker.estimators.hmm.periods import boundaries
from tracker.estimators.protocol import Step, Value
from tracker.models.outcomes import Reader, draw_index, running_totals
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

_INSTANT = 1e-5
"""Seconds. What is due this near the end of a step happens at its end."""


@dataclass(frozen=True)
class HeldInput:
    """How an input that stays in force is drawn: again after each `renewal`, or by `leaving` its value."""

    read: Reader
    expires: float = math.inf
    renewal: float = math.inf
    leaving: Mapping[Value, Floats] | None = None
    """Each of two values → (states,) rate per second."""


class ChainSampler:
    """What a model's entities share. `order` is that in which the filter applies simultaneous changes."""

    def __init__(self, dynamics: Dynamics, order: Sequence[str], held: Mapping[str, HeldInput]) -> None:
        self.dynamics, self.held = dynamics, held
        self.order = list(dict.fromkeys([*order, *held]))
        self._named = frozenset(order)
        self._row = lru_cache(1024)(self._drifted)

    def drift(self, state: int, span: Step, random: np.random.Generator) -> int:
        """The state after some time under the findings `during` it."""
        period, seconds = self.dynamics.period, span.elapsed
        if period:
            seconds = boundaries(span, period)[0] * period
        if seconds <= 0:
            return state
        findings = tuple([each for each in span.during.items() if each[0] in self._named])
        return draw_index(self._row(state, seconds, findings), random)

    def jump(
        self,
        state: int,
        reading: tuple[str, Value],
        in_force: Mapping[str, Value],
        random: np.random.Generator,
    ) -> int:
        """The state after the jumps that a reading sets off."""
        for on, condition, logs in self.dynamics.jumps:
            if on == reading and condition.items() <= in_force.items():
                state = draw_index(running_totals(np.exp(logs[state])), random)
        return state

    def _drifted(self, state: int, seconds: float, findings: tuple[tuple[str, Value], ...]) -> list[float]:
        logs = log(np.eye(1, len(self.dynamics.matrix), state)[0])
        self.dynamics.drift(logs, Step(seconds, during=dict(findings), ts=seconds), None)
        return running_totals(np.exp(logs - logs.max()))


class ChainCourse:
    """One entity's hidden state, and the findings that the filter holds about it."""

    def __init__(self, sampler: ChainSampler, state: int, random: np.random.Generator) -> None:
        self.state = state
        self._sampler, self._random = sampler, random
        self._in_force: dict[str, Value] = {}
        self._given: Mapping[str, Value] = {}
        self._values: dict[str, Value] = {}
        """The latest of each input that is drawn, expired or not."""
        self._due = dict.fromkeys(sampler.held, 0.0)
        self._lapses: dict[str, float] = {}
        """Both are seconds from the start of the present step."""

    def cross(self, step: Step) -> Iterator[tuple[float, dict[str, Value]]]:
        """Moves through a step. Yields the seconds before its end and what is sent then, and last for 0."""
        sampler, due, lapses, now = self._sampler, self._due, self._lapses, 0.0
        if step.during is not self._given:
            self._give(step.during)
        while due or lapses:
            if (then := min([*due.values(), *lapses.values()], default=math.inf)) > step.elapsed - _INSTANT:
                break
            span = Step(then - now, during=self._in_force, ts=step.ts - step.elapsed + then)
            self.state, now = sampler.drift(self.state, span, self._random), then
            if sent := self._change(now, now, {}):
                yield step.elapsed - now, sent
        span = Step(step.elapsed - now, during=self._in_force, ts=step.ts)
        self.state, sent = sampler.drift(self.state, span, self._random), {}
        if sampler.order:
            changed = {name: value for name, value in step.after.items() if step.during.get(name) != value}
            self._give(step.after)
            sent = self._change(step.elapsed, step.elapsed + _INSTANT, changed)
            for name in due:
                if sampler.held[name].leaving:
                    self._hold(name, sent.setdefault(name, self._values[name]), step.elapsed)
            for clocks in (due, lapses):
                for name in clocks:
                    clocks[name] -= step.elapsed
        for reading in step.fresh:
            self.state = sampler.jump(self.state, reading, self._in_force, self._random)
        yield 0.0, sent

    def stand(self, name: str, value: Value, expires: float | None) -> None:
        """Notes a finding that was drawn at the end of the last step, since conditions may name it."""
        self._in_force[name] = value
        if expires:
            self._lapses[name] = expires

    def _give(self, findings: Mapping[str, Value]) -> None:
        """Takes the given controls. One that is given is no longer drawn."""
        for name in self._given.keys() - findings.keys():
            del self._in_force[name]
        for name in findings:
            self._due.pop(name, None)
        self._in_force.update(findings)
        self._given = findings

    def _change(self, now: float, until: float, given: Mapping[str, Value]) -> dict[str, Value]:
        """Applies what is due, and these changes of controls. Returns the new readings."""
        sent: dict[str, Value] = {}
        for name in [name for name, then in self._lapses.items() if then <= until]:
            del self._lapses[name], self._in_force[name]
        for name in self._sampler.order:
            value = given.get(name)
            if self._due.get(name, math.inf) <= until and (drawn := self._draw(name, now)) is not None:
                value = None if self._in_force.get(name) == drawn else drawn
                self._hold(name, sent.setdefault(name, drawn), now)
            if value is not None:
                self.state = self._sampler.jump(self.state, (name, value), self._in_force, self._random)
        return sent

    def _draw(self, name: str, now: float) -> Value | None:
        """An input's new value, or None if a switch keeps its own. It also sets when the next is due."""
        held, random, value = self._sampler.held[name], self._random, self._values.get(name)
        if not held.leaving:
            self._due[name] = now + held.renewal
            return held.read(self.state, random)
        drawn = None
        if value is None:
            value = drawn = held.read(self.state, random)
        elif random.random() * held.leaving[value].max() < held.leaving[value][self.state]:
            value = drawn = next(other for other in held.leaving if other != value)
        self._due[name] = now + 2 * _INSTANT + random.exponential(1 / held.leaving[value].max())
        return drawn

    def _hold(self, name: str, value: Value, now: float) -> None:
        self._in_force[name] = self._values[name] = value
        if (expires := self._sampler.held[name].expires) < math.inf:
            self._lapses[name] = now + expires
