"""The numbers that a table gives of one model's posteriors, and their names."""

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from tracker.estimators import Estimator
from tracker.estimators.protocol import QUANTILES, Beliefs, Condition


class BeliefColumns:
    """Each variable's columns, then each event's. In `hindsight` the events that look ahead are left out."""

    def __init__(self, estimator: Estimator[Any], *, hindsight: bool) -> None:
        self._variables = estimator.variables
        self._events = {
            name: event
            for name, event in estimator.config.events.items()
            if not hindsight or not event.horizon
        }
        self.spans: list[Condition] = [
            estimator.zones.get(name) or (event.variable, *event.interval)
            for name, event in self._events.items()
            if not event.states
        ]
        """Those of the events about continuous variables."""
        self._timed = [name for name, event in self._events.items() if event.time_until]
        levels = [f"q{round(100 * float(level)):02}" for level in QUANTILES]
        continuous = ("mean", "sd", *levels)
        self.names = [
            f"{name}.{part}" for name, it in self._variables.items() for part in it.states or continuous
        ]
        self.names += [f"events.{name}" for name in self._events]
        self.names += [f"time_until.{name}.{level}" for name in self._timed for level in levels]

    def read(self, summary: Mapping[str, Any]) -> bytes:
        """A row as doubles, with NaN for an empty cell."""
        beliefs = summary["beliefs"]
        numbers: list[float] = []
        for name, variable in self._variables.items():
            belief = beliefs[name]
            if states := variable.states:
                numbers += map(belief["probs"].__getitem__, states)
            else:
                numbers += (belief["mean"], belief["sd"], *map(belief["quantiles"].__getitem__, QUANTILES))
        numbers += (summary["events"][name] for name in self._events)
        for name in self._timed:
            times = map(summary["time_until"][name]["quantiles"].__getitem__, QUANTILES)
            numbers += (math.nan if seconds is None else seconds for seconds in times)
        return array("d", numbers).tobytes()

    def read_smoothed(self, beliefs: Beliefs, chances: Sequence[float]) -> bytes:
        """`read`, given the probabilities of `spans`."""
        events, of_spans = {}, iter(chances)
        for name, event in self._events.items():
            shares = [beliefs[event.variable]["probs"][state] for state in set(event.states)]
            events[name] = min(1.0, math.fsum(shares) if shares else next(of_spans))
        return self.read({"beliefs": beliefs, "events": events})
