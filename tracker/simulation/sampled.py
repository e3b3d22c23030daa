"""Entities drawn from a tracked model itself, whose beliefs are then calibrated if every `weight` is 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators import Estimator
from tracker.estimators.sampling import draw_entity
from tracker.simulation.controls import Schedule
from tracker.simulation.link import LinkConfig, Report

_LABEL_DELAY = 1.0
_LONGEST_SILENCE = 1000
"""A time with no reading since the last label gets none, up to this many in a row."""
_TRIAL = 20


@dataclass(frozen=True)
class SampledWorld:
    """One model that can sample, drawn from epoch second `start` for `duration`. Each reading is labelled."""

    model: str
    estimator: Estimator[Any]
    schedule: Schedule
    start: float
    duration: float
    link: LinkConfig = LinkConfig(latency=0)  # noqa: RUF009 (it is frozen)

    @property
    def entities(self) -> int:
        return len(self.schedule.series) or 10

    @property
    def prefix(self) -> str:
        """Models are drawn apart, so they share no entity."""
        return f"{self.model}-"

    def models(self) -> set[str]:
        return {self.model}

    def reports(self, random: Random, number: int) -> Iterator[Report]:
        """The readings and labels of the entity with this number, in order of measurement."""
        model, scored = self.model, self.estimator.config.calibration.variables
        first = (
            0.0 if self.schedule.series else round(random.uniform(0, min(self.schedule.every or 0, 0.5)), 3)
        )
        given = ((round(self.start + first + time, 6), values) for time, values in self.schedule.rows(number))
        generator, silence = np.random.default_rng(random.getrandbits(63)), 0
        # A family may draw ahead, so its steps are not cut short: a longer run then begins as a shorter one.
        for ts, readings, truth in draw_entity(self.estimator, given, generator):
            if (time := round(ts - self.start, 6)) > self.duration:
                return
            if readings:
                yield Report(time, "sensors", model, readings)
                silence = _LONGEST_SILENCE
            if truth and (silence := silence + 1) > _LONGEST_SILENCE:
                labels = truth if scored is None else {n: v for n, v in truth.items() if n in scored}
                silence = 0
                if labels:
                    yield Report(time, "labels", model, labels, _LABEL_DELAY)

    def try_out(self) -> list[str]:
        """The controls that are neither given nor drawn. Raises `TrackerError` if nothing would be read."""
        trial = ((self.start + time, values) for time, values in islice(self.schedule.rows(0), _TRIAL))
        moments = islice(draw_entity(self.estimator, trial, np.random.default_rng(0)), _TRIAL)
        read = self.schedule.names.union(*(moment.readings for moment in moments))
        unset = [
            n
            for n in self.estimator.given_inputs()
            if n not in read and not self.estimator.inputs[n].config.source
        ]
        if not read:
            hint = (
                f"give it {' or '.join(unset[:5])} with --control or --controls"
                if unset
                else "see its inputs"
            )
            raise TrackerError(f"it draws no reading that it would accept; {hint}")
        return unset
