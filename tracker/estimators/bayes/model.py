"""Exact sequential updates of a belief about something that does not change."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from tracker.errors import Conflict, Invalid
from tracker.estimators.discrete import Discrete, DiscreteConfig
from tracker.estimators.fitting import Fitter
from tracker.estimators.protocol import Beliefs, Step
from tracker.estimators.static import stretches
from tracker.numerics.log_tables import log, log_sum
from tracker.numerics.types import Floats

FIT_OPTIONS = ("label", "states", "inputs", "sensors", "ngrams", "min_count", "max_terms")


class Bayes(Discrete):
    """posterior ∝ prior · Π P(sample | state) · Π P(finding in force | state)."""

    Config: ClassVar[type[DiscreteConfig]] = DiscreteConfig
    temporal = False
    fitter = Fitter("tracker.learning.classifier:fit_bayes", FIT_OPTIONS)

    def __init__(self, config: DiscreteConfig) -> None:
        held = [name for name, sensor in config.inputs.items() if sensor.kind == "held"]
        for name in held:
            if config.inputs[name].correlation_time is not None:
                message = "a held finding counts once in this family, so it has no correlation time"
                raise Invalid(message, "inputs", name, "correlation_time")
        super().__init__(config, config.prior, held)

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        state = state.copy()
        return state, self._update(state, step)

    def smooth(self, steps: Sequence[Step], start: Floats | None = None) -> list[Beliefs]:
        """Every sample counts throughout, and a finding up to the first change among those in force."""
        parts, smoothed = list(stretches(self, steps, start)), list[Beliefs]()
        for length, state, findings in parts:
            # If later samples rule the findings out, those were about another case.
            with suppress(Conflict):
                state = self.step(parts[-1][1], Step(after=findings))[0]
            smoothed += [self._beliefs(state.tolist())] * length
        return smoothed

    def warnings(self) -> Iterable[Invalid]:
        yield from super().warnings()
        for state, probability in self.prior.items():
            if probability == 0:
                yield Invalid(f"with a prior of 0, no evidence can make {state!r} possible", "prior", state)

    def origin(self) -> dict[str, str]:
        return {"prior": json.dumps([self.prior[state] for state in self.states])}

    def rebase(self, state: Floats, stored: Mapping[str, str], beliefs: Beliefs | None) -> Floats:
        """Divides the old prior out of the samples' belief, and multiplies the new one in.

        A state that the old prior ruled out has no likelihood left, so it is given its new prior share.
        """
        if beliefs is not None or stored.get("prior") in (None, self.origin()["prior"]):
            return state
        old, new = log(np.array(json.loads(stored["prior"]), float)), self.start()[: self._size]
        logs, known = new.copy(), np.isfinite(old)
        logs[known] += state[self._chain : self._chain + self._size][known] - old[known]
        if np.isfinite(logs[known]).any():
            logs[known] += log_sum(new[known]) - log_sum(logs[known])
        elif not np.isfinite(logs).any():
            logs = new
        state = state.copy()
        state[: self._size] = state[self._chain : self._chain + self._size] = logs - log_sum(logs)
        return state

    def layout(self) -> dict[str, str]:
        return super().layout() | {"held findings": "some" if self._standing else "none"}
