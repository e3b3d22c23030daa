"""The numbers that a table gives of one model's posteriors, and their names."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

from tracker.base.conditions import Range
from tracker.config.model import EventConfig
from tracker.estimators import Estimator
from tracker.estimators.protocol import QUANTILES, share_between

_PRESENT = {"variable", "states", *Range.model_fields}
"""The settings of an event that is about one variable, now."""


class BeliefColumns:
    """Each variable's columns, then each event's. In `hindsight` the events that look ahead are left out."""

    def __init__(self, estimator: Estimator[Any], *, hindsight: bool) -> None:
        self._variables = estimator.variables
        self._events = {
            name: event
            for name, event in estimator.config.events.items()
            if not hindsight or event.model_dump(exclude_defaults=True).keys() <= _PRESENT
        }
        self._timed = [name for name, event in self._events.items() if event.time_until]
        levels = [f"q{round(100 * float(level)):02}" for level in QUANTILES]
        continuous = ("mean", "sd", *levels)
        self.names = [
            f"{name}.{part}" for name, it in self._variables.items() for part in it.states or continuous
        ]
        self.names += [f"events.{name}" for name in self._events]
        self.names += [f"time_until.{name}.{level}" for name in self._timed for level in levels]

    def read(self, summary: Mapping[str, Any]) -> bytes:
        """A row as doubles, with NaN for an empty cell. Events that are not given follow from the beliefs."""
        beliefs, events = summary["beliefs"], summary.get("events")
        numbers: list[float] = []
        for name, variable in self._variables.items():
            belief = beliefs[name]
            if states := variable.states:
                numbers += map(belief["probs"].__getitem__, states)
            else:
                numbers += (belief["mean"], belief["sd"], *map(belief["quantiles"].__getitem__, QUANTILES))
        for name, event in self._events.items():
            numbers.append(events[name] if events else self._chance(event, beliefs[event.variable]))
        for name in self._timed:
            times = map(summary["time_until"][name]["quantiles"].__getitem__, QUANTILES)
            numbers += (math.nan if seconds is None else seconds for seconds in times)
        return array("d", numbers).tobytes()

    def _chance(self, event: EventConfig, belief: dict[str, Any]) -> float:
        if event.states:
            return min(1.0, math.fsum(belief["probs"][name] for name in set(event.states)))
        axis = self._variables[event.variable].axis
        low, high = (bound if math.isinf(bound) else float(axis.point(bound)) for bound in event.interval)
        return share_between(axis.to_points(belief), low, high)
