"""Events that may come at any time within a horizon, and the time until they do."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tracker.config.model import EventConfig
from tracker.errors import Invalid, TrackerError
from tracker.estimators.protocol import QUANTILES, Estimator, Step
from tracker.models.passage.curve import Passage, quantiles

Course = Callable[[float], Sequence[Step]]
"""Seconds → the steps of a forecast that goes so far."""
Floors = Sequence[tuple[float, float]]
"""Seconds ahead, and a chance that the event is known to have reached by then."""

_LEVELS = [float(level) for level in QUANTILES]


class Passages:
    """A model's `within` events. None is below another event that implies it."""

    def __init__(
        self,
        events: Mapping[str, EventConfig],
        first_passage: Callable[[Any, EventConfig, Sequence[Step]], Passage],
    ) -> None:
        self._first_passage = first_passage
        self.events = {name: event for name, event in events.items() if event.within}
        # Whatever implies an event comes before it.
        implied = {
            name: [(other, events[other].horizon) for other in events if _implies(events[other], event)]
            for name, event in self.events.items()
        }
        self._order = sorted(implied.items(), key=lambda item: len(item[1]))

    def add(self, summary: dict[str, Any], state: Any, course: Course, known: Mapping[str, Floors]) -> None:
        """Takes a summary in which each of these events has its chance now, and gives it the whole horizon's.

        `known` holds each one's chances at some moments, such as those for which beliefs are recalibrated.
        """
        chances = summary["events"]
        present, done = dict(chances), chances.keys() - self.events.keys()
        for name, implying in self._order:
            event = self.events[name]
            floors = [(0.0, present[name]), *known[name]]
            floors += [(seconds, chances[other]) for other, seconds in implying if other in done]
            until = partial(self._curve, state, event, course, floors)
            curve = until(event.horizon)
            chances[name] = curve.chance
            done.add(name)
            if event.time_until:
                times = dict(zip(QUANTILES, quantiles(curve, _LEVELS, until), strict=True))
                summary.setdefault("time_until", {})[name] = {"quantiles": times, "beyond": 1 - curve.chance}

    def _curve(
        self, state: Any, event: EventConfig, course: Course, floors: Floors, horizon: float
    ) -> Passage:
        curve = self._first_passage(state, event, course(horizon))
        for seconds, chance in floors:
            if seconds <= horizon:
                curve = curve.at_least(seconds, chance)
        return curve


def _implies(one: EventConfig, other: EventConfig) -> bool:
    (low, high), (lowest, highest) = one.interval, other.interval
    inside = set(one.states) <= set(other.states) and lowest <= low and high <= highest
    return one.variable == other.variable and inside and one.horizon <= other.horizon


def passage_bytes(estimator: Estimator[Any]) -> int:
    """Roughly what a posterior's `within` events work through. Raises `Invalid` if one cannot be had."""
    total = 0
    for name, event in estimator.config.events.items():
        if event.within:
            try:
                total += estimator.passage_bytes(event) * (1 + event.time_until)
            except (Invalid, TrackerError) as error:
                raise Invalid(str(error), "events", name, "within") from None
    return total


def warm_up_passages(estimator: Estimator[Any]) -> None:
    """Compiles and plans what they need, so that no reading waits for that."""
    for event in estimator.config.events.values():
        if event.within:
            estimator.first_passage(estimator.start(), event, [Step(event.within, ts=event.within)])
