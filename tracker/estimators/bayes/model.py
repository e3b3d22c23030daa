"""Exact sequential updates of a belief about something that does not change."""

from collections.abc import Iterable
from typing import ClassVar

from tracker.errors import Invalid
from tracker.estimators.discrete import Discrete, DiscreteConfig
from tracker.estimators.fitting import Fitter
from tracker.estimators.protocol import Step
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

    def warnings(self) -> Iterable[Invalid]:
        yield from super().warnings()
        for state, probability in self.prior.items():
            if probability == 0:
                yield Invalid(f"with a prior of 0, no evidence can make {state!r} possible", "prior", state)

    def layout(self) -> dict[str, str]:
        return super().layout() | {"held findings": "some" if self._standing else "none"}
