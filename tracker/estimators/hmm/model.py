"""Forward filtering of a state that jumps at given rates, over any elapsed time."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.documents import PositiveDuration
from tracker.errors import Invalid, suggest
from tracker.estimators.discrete import Discrete, DiscreteConfig
from tracker.estimators.emissions import Floats
from tracker.estimators.hmm.chain import advance, stationary
from tracker.estimators.protocol import Step, Value
from tracker.kernels import kernel
from tracker.times import MINUTE

HELD_CORRELATION_TIME = MINUTE
FASTEST = 1e4
"""Per second, the limit on rates and on a held finding's pull. Beyond it, rounding would bury slow rates."""


class HiddenMarkovConfig(DiscreteConfig):
    rates: dict[str, dict[str, Annotated[float, Field(ge=0)]]]
    """From → to → the expected number of such jumps for each `rates_per` spent in the first state."""
    rates_per: PositiveDuration = 1.0

    @model_validator(mode="after")
    def _rates_join_two_states(self) -> Self:
        for source, row in self.rates.items():
            if source not in self.states:
                raise Invalid(f"unknown state {source!r}; {suggest(source, self.states)}", "rates", source)
            for target, rate in row.items():
                path = ("rates", source, target)
                if target not in self.states:
                    raise Invalid(f"unknown state {target!r}; {suggest(target, self.states)}", *path)
                if target == source:
                    raise Invalid("give only the rates of leaving a state; staying follows from them", *path)
                if rate > FASTEST * self.rates_per:
                    raise Invalid(f"a rate may be at most {FASTEST:,.0f} a second", *path)
        return self


class HiddenMarkov(Discrete):
    """p ← p · expm((Q + Σ diag(log L)/τ)·t) with the findings held, then p ← p · L for each sample.

    Held `evidence`, such as a classifier's score, multiplies the published belief but never enters the chain:
    each score sums up much the same history as the last, so filtering them would count it again and again.
    """

    Config: ClassVar[type[HiddenMarkovConfig]] = HiddenMarkovConfig
    temporal = True

    def __init__(self, config: HiddenMarkovConfig) -> None:
        states, prior = config.states, config.prior
        rates = np.array([[config.rates.get(a, {}).get(b, 0.0) for b in states] for a in states])
        self.generator: Floats = (rates - np.diag(rates.sum(axis=1))) / config.rates_per
        """Q, as (from, to), per second."""
        if prior is None:
            if (shares := stationary(self.generator)) is None:
                raise Invalid("some states cannot be reached from others, so give a 'prior'", "rates")
            prior = dict(zip(states, shares.tolist(), strict=True))
        verdicts = [
            name for name, sensor in config.inputs.items() if sensor.evidence and sensor.kind == "held"
        ]
        super().__init__(config, prior, verdicts)
        self._readings_a_second = {
            name: sensor.weight / (sensor.correlation_time or HELD_CORRELATION_TIME)
            for name, sensor in config.inputs.items()
        }

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        chain = state = state.copy()
        during, after = step.during, step.after
        if self._standing:
            chain, during, after = state[self._size :], self._timed(during), self._timed(after)
        log_likelihood = 0.0
        if step.elapsed > 0:
            if during:
                log_likelihood = self._advance_holding(chain, during, float(step.elapsed))
            else:
                advance(chain, self.generator, float(step.elapsed))
        log_new = self._weigh(state, step)
        if after and after != during:
            # An impossible finding is refused as it arrives; once in force it would block every later step.
            self._normalise(state[: self._size] + self._pull(after), after.items())
        return state, log_likelihood + log_new if step.fresh or self._standing else log_likelihood

    def layout(self) -> dict[str, str]:
        return super().layout() | {"held evidence": "some" if self._standing else "none"}

    def warm_up(self) -> None:
        super().warm_up()
        if any(sensor.kind == "held" for sensor in self.sensors.values()):
            self._advance_holding(self.start(), {}, 1.0)

    def _timed(self, findings: Mapping[str, Value]) -> Mapping[str, Value]:
        return {name: value for name, value in findings.items() if name not in self._standing}

    def _pull(self, findings: Mapping[str, Value]) -> Floats:
        """(states,) log-likelihood per second."""
        total = np.zeros(self._size)
        for name, value in findings.items():
            self.emissions[name].add(total, value, self._readings_a_second[name])
        return total

    def _advance_holding(self, state: Floats, findings: Mapping[str, Value], seconds: float) -> float:
        generator = self.generator.copy()
        strongest = _hold(state, generator, self._pull(findings))
        advance(state, generator, seconds)
        return self._normalise(state, findings.items()) + strongest * seconds


@kernel()
def _hold(logs: Floats, generator: Floats, pull: Floats) -> float:
    """Adds diag(pull − max pull) to the generator, closes the states ruled out, and returns max pull."""
    strongest = -math.inf
    for i in range(len(pull)):
        strongest = max(strongest, pull[i])
    for i in range(len(pull)):
        if pull[i] == -math.inf:
            logs[i] = -math.inf
            for j in range(len(pull)):
                generator[j, i] = 0.0
        else:
            generator[i, i] += max(pull[i] - strongest, -FASTEST)
    return strongest
