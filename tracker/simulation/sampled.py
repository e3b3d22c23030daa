"""Entities drawn from a tracked model itself, whose beliefs are then calibrated if every `weight` is 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, tee
from random import Random
from typing import Any

import numpy as np

from tracker.estimators import Estimator, Step
from tracker.simulation.link import LinkConfig, Report

_LABEL_DELAY = 1.0


@dataclass(frozen=True)
class SampledWorld:
    """One model that can sample, drawn `every` so many seconds from `start`. Each reading is labelled."""

    model: str
    estimator: Estimator[Any]
    start: float
    every: float
    entities: int = 10
    link: LinkConfig = LinkConfig()  # noqa: RUF009 (it is frozen)

    @property
    def prefix(self) -> str:
        """Models are drawn apart, so they share no entity."""
        return f"{self.model}-"

    def reports(self, random: Random) -> Iterator[Report]:
        """One entity's endless readings and labels, in order of measurement."""
        first, scored = random.uniform(0, min(self.every, 0.5)), self.estimator.config.calibration.variables
        times, stamps = tee(first + tick * self.every for tick in count())
        steps = (Step(self.every * bool(i), ts=round(self.start + t, 3), key=i) for i, t in enumerate(stamps))
        samples = self.estimator.sample(steps, np.random.default_rng(random.getrandbits(63)))
        for time, (truth, readings) in zip(times, samples, strict=False):
            if not readings:
                continue
            yield Report(time, "sensors", self.model, dict(readings))
            if labels := {name: value for name, value in truth.items() if scored is None or name in scored}:
                yield Report(time, "labels", self.model, labels, _LABEL_DELAY)
