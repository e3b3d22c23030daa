"""What a field's healthy readings show of its devices: their pace, their silences and where they rest."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.discovery.findings import Field
from tracker.engine.ingest.monitoring.record import FEWEST
from tracker.learning.changes import reports_changes
from tracker.learning.first_guess import TimeSeries
from tracker.learning.labelled import Feature
from tracker.learning.rounding import duration
from tracker.numerics.types import Floats

ENOUGH = 20
"""The gaps between readings that it takes to know a pace."""
_QUIETEST = 25 * HOUR
"""Nearly any device speaks once a day."""
_HORIZONS = (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY)
_STEPS_AHEAD = 4
_MOST_RESTS = 6


@dataclass(frozen=True)
class Sample:
    """One field's readings, from all its devices."""

    field: Field

    @cached_property
    def series(self) -> TimeSeries:
        own = list(self.field.series.values())
        times, values = (np.concatenate([np.empty(0), *(each[part] for each in own)]) for part in (0, 1))
        entities = np.repeat(np.arange(len(own)), [len(each.times) for each in own])
        return TimeSeries(self.field.name, times, values, entities, np.zeros(len(times), bool))

    @cached_property
    def gaps(self) -> Floats:
        found: Floats = np.diff(self.series.times)[self.series.follows]
        return found

    @property
    def span(self) -> float:
        """The longest time for which one device was heard."""
        return max((float(np.ptp(it.times)) for it in self.field.series.values() if len(it.times)), default=0)

    @cached_property
    def on_change(self) -> bool:
        """Whether it speaks only when its value changes."""
        if self.field.reports_changes is not None:
            return self.field.reports_changes
        series = self.series
        feature = Feature(series.name, series.values, self.field.states)
        return reports_changes(feature, series.times, series.entities)

    @cached_property
    def steady(self) -> bool:
        """Whether a clock prompts its readings."""
        if len(self.gaps) < 3 or self.on_change:
            return False
        return bool(np.mean(np.abs(self.gaps / self.series.gap - 1) < 0.2) > 0.6)

    @cached_property
    def horizon(self) -> float:
        """A round time to look ahead, which is a whole number of steady gaps so that readings score it."""
        if not len(self.gaps):
            return HOUR
        gap = self.series.gap
        ahead = next((each for each in _HORIZONS if each >= 0.99 * _STEPS_AHEAD * gap), _STEPS_AHEAD * gap)
        whole = round(ahead / gap) * gap
        return whole if self.steady and not 0.985 < whole / ahead < 1.03 else ahead

    @cached_property
    def longest_silence(self) -> float:
        """After this a device is taken to have stopped."""
        if self.steady:
            return 3 * self.series.gap if self.series.gap > 10 * MINUTE else 30 * MINUTE
        longest = float(self.gaps.max(initial=0.0))
        if self.span < DAY or len(self.gaps) < ENOUGH:
            return max(3 * longest, _QUIETEST)
        return max(3 * longest, 30 * MINUTE)

    def clock(self) -> dict[str, Any]:
        """A model's settings for silence."""
        return {"stale_after": duration(self.longest_silence)}

    def input(self) -> dict[str, Any]:
        """The settings by which its input is watched."""
        settings: dict[str, Any] = {"unit": self.field.unit} if self.field.unit else {}
        if self.on_change:
            settings["every"] = "irregular"
        if self.field.type == "number" and (rests := self.rests):
            settings["rests_at"] = rests
        return settings

    @cached_property
    def rests(self) -> list[float] | str:
        """Values at which a sound device stood still, as a load does when off and a gauge at its end."""
        held: dict[float, int] = {}
        for _, values in self.field.series.values():
            starts = np.flatnonzero(np.diff(values, prepend=math.nan))
            runs = np.diff(starts, append=len(values))
            if len(values) > 3 * FEWEST and runs @ runs > len(values) ** 2 / 10:
                if len(starts) < 3 and values[0]:
                    return "any"
            for value, run in zip(values[starts][runs > FEWEST], runs[runs > FEWEST], strict=True):
                if value in (0, values.min(), values.max()):
                    held[float(value)] = held.get(float(value), 0) + int(run)
        return sorted(sorted(held, key=held.__getitem__)[-_MOST_RESTS:])
