"""What a field's healthy readings show of its devices: their pace, their silences and where they rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.config.model import OVERDUE_GAPS
from tracker.discovery.inventory import DeviceType, Field
from tracker.engine.ingest.monitoring.record import FEWEST
from tracker.learning.changes import reports_changes
from tracker.learning.first_guess import TimeSeries
from tracker.learning.labelled import Feature
from tracker.learning.rounding import duration
from tracker.learning.screening.names import NEVER_ZERO, TEMPERATURES, says
from tracker.numerics.types import Floats

NEARLY_A_DAY = 0.9 * DAY
ENOUGH = 20
"""The gaps between readings that it takes to know a pace."""
_QUIETEST = 25 * HOUR
"""Nearly any device speaks once a day."""
_UNUSED = 4 * DAY
"""One with no heartbeat says nothing of a door that stays shut over a long weekend."""
_HORIZONS = (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY)
_STEPS_AHEAD = 4
_FEWEST_CHANGES = 30
_STILLEST = 6 * HOUR
"""How long a sensor that may be coarse can stay at one value, until more is known of it."""


@dataclass(frozen=True)
class FieldSample:
    """One field's readings, from all its devices."""

    field: Field
    others: Sequence[Field] = ()
    """Those of the same devices, which show when these were there to be heard."""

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

    @cached_property
    def _heard_for(self) -> dict[str, float]:
        """The seconds for which each device was heard at all."""
        spans = {}
        for entity in self.field.series:
            own = (it.series[entity].times for it in (self.field, *self.others) if entity in it.series)
            ends = [times[place] for times in own if len(times) for place in (0, -1)]
            spans[entity] = float(np.ptp(ends or 0))
        return spans

    @cached_property
    def silences(self) -> Floats:
        """The gaps, and for each device the time before and after its readings, which may be one night."""
        own = self.field.series
        edges = [
            span - np.ptp(own[it].times) for it, span in self._heard_for.items() if len(own[it].times) > 1
        ]
        return np.append(self.gaps, edges)

    @cached_property
    def sleeps(self) -> bool:
        """Whether it spends much of its time silent for long enough to be missed, as an inverter does."""
        long = self.silences[self.silences > OVERDUE_GAPS * self.gap]
        return self.known and bool(long.sum() > self.silences.sum() / 5)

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
        return bool(np.mean(np.abs(self.gaps / self.gap - 1) < 0.2) > 0.6)

    @cached_property
    def gap(self) -> float:
        """The usual time between readings, or a common one if no device was heard twice."""
        return self.series.gap if len(self.gaps) else 5 * MINUTE

    @cached_property
    def horizon(self) -> float:
        """A round time to look ahead, which is a whole number of steady gaps so that readings score it."""
        gap = self.gap
        ahead = next((each for each in _HORIZONS if each >= 0.99 * _STEPS_AHEAD * gap), _STEPS_AHEAD * gap)
        whole = round(ahead / gap) * gap
        return whole if self.steady and not 0.985 < whole / ahead < 1.03 else ahead

    @cached_property
    def varied(self) -> bool:
        """Whether it changed often enough to fit to."""
        return bool(np.count_nonzero(self.series.changes()) >= _FEWEST_CHANGES)

    @property
    def known(self) -> bool:
        """Whether enough was heard to tell what is usual."""
        return max(self._heard_for.values(), default=0) >= NEARLY_A_DAY and len(self.gaps) >= ENOUGH

    @cached_property
    def longest_silence(self) -> float:
        """After this a device has stopped. A regular one is missed sooner, by the pace that it keeps."""
        longest = float(self.silences.max(initial=0.0))
        if self.on_change and self.series.changes().all():
            return max(3 * longest, _UNUSED)
        return max(
            (1.5 if self.sleeps else 3) * longest, 30 * MINUTE if self.known or self.steady else _QUIETEST
        )

    def input(self) -> dict[str, Any]:
        """The settings by which its input is watched."""
        settings: dict[str, Any] = {
            "unit": self.field.unit,
            "every": (self.on_change or self.sleeps) and "irregular",
        }
        if self.field.type == "number":
            settings |= {"usual": self._usual} | self._stillness
        return {key: value for key, value in settings.items() if value}

    @property
    def _is_gauge(self) -> bool:
        return says(self.field.name, NEVER_ZERO | TEMPERATURES)

    @cached_property
    def _is_load(self) -> bool:
        """Whether it may switch on and off, for all that is known."""
        values = self.series.values
        if self._is_gauge or values.min(initial=0) < 0:
            return False
        return not self.known or bool(values.min() < values.max() / 4) or not values.any()

    @property
    def _usual(self) -> list[float] | str | None:
        values, changes = self.series.values, self.series.changes()
        if np.count_nonzero(changes > 0) > 3 * (1 + np.count_nonzero(changes < 0)) and not self._is_gauge:
            return "any"  # A running total outgrows any range, and may start again.
        if not (self.known and np.ptp(values)):
            return "any" if self._is_load else None
        return [0.0 if self._is_load else float(values.min()), float(values.max())]

    @cached_property
    def _stillness(self) -> dict[str, Any]:
        """Where a sound device stood still, as a load does when off, and for how long it did elsewhere."""
        series = self.series
        if not len(series.values):
            return {}
        starts = np.flatnonzero(
            np.append(True, (np.diff(series.values) != 0) | (np.diff(series.entities) != 0))
        )
        counts, values = np.diff(starts, append=len(series.values)), series.values[starts]
        rests = {0.0} if self._is_load else set()
        for end in (0.0, series.values.min(), series.values.max()):
            # A plateau at the top of a smooth curve does not come back to the very same value.
            if np.count_nonzero((values == end) & (counts > FEWEST)) > bool(end):
                rests.add(float(end))
        if self.known and len(starts) < 3 * len(self.field.series) and not rests >= {*values.tolist()}:
            return {"rests_at": "any"}
        free = ~np.isin(values, list(rests))
        # In readings, so that an outage does not pass for a long stay.
        longest = int(counts[free].max(initial=1)) - 1
        still = 2 * longest * self.gap
        if not self.known and (longest or len(self.gaps) < ENOUGH):
            still = 3 * still if self.varied else max(still, _STILLEST)
        return {"rests_at": sorted(rests), "stuck_after": still and duration(still)}


def shared_settings(devices: DeviceType, samples: Sequence[FieldSample]) -> dict[str, Any]:
    """Those of any model that reads these fields: for silence, for error codes and for their table."""
    fields = [sample.field for sample in samples]
    columns = {field.name: field.column for field in fields if field.column}
    gap = min(sample.gap for sample in samples)
    settings = {
        "stale_after": duration(max(sample.longest_silence for sample in samples)),
        # A prediction says little until a reading is late.
        "refresh": duration(1.5 * gap) if gap >= MINUTE else None,
        "missing": {field.name: field.missing for field in fields if field.missing},
        "table": devices.table | ({"inputs": columns} if columns else {}),
    }
    return {key: value for key, value in settings.items() if value}
