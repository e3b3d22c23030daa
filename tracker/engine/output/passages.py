"""Events that may come at any time within a horizon, and the time until they do."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tracker.config.model import EventConfig
from tracker.errors import Invalid, TrackerError
from tracker.estimators.protocol import QUANTILES, Estimator, Step
from tracker.models.passage.curve import Passage, never, quantiles
from tracker.models.zones.zone import Zone

Course = Callable[[float], Sequence[Step]]
"""Seconds → the steps of a forecast that goes so far."""
Origin = tuple[Any, EventConfig]
"""A state, and an event, in the model's own terms."""
Floors = Sequence[tuple[float, float]]
"""Seconds ahead, and a chance that the event is known to have reached by then."""

_LEVELS = [float(level) for level in QUANTILES]


class Passages:
    """A model's `within` events. None is below another event that implies it."""

    def __init__(self, events: Mapping[str, EventConfig], passage: Callable[..., Passage]) -> None:
        """`passage` is `named_passage`, for the model."""
        self._passage = passage
        self.events = {name: event for name, event in events.items() if event.within}
        # Whatever implies an event comes before it.
        implied = {
            name: [(other, events[other].horizon) for other in events if _implies(events[other], event)]
            for name, event in self.events.items()
        }
        self._order = sorted(implied.items(), key=lambda item: len(item[1]))

    def add(
        self,
        summary: dict[str, Any],
        origins: Mapping[str, Origin],
        course: Course,
        known: Mapping[str, Floors],
    ) -> None:
        """Takes a summary in which each of these events has its chance now, and gives it the whole horizon's.

        `known` holds each one's chances at some moments, such as those for which beliefs are recalibrated.
        """
        chances = summary["events"]
        present, done = dict(chances), chances.keys() - self.events.keys()
        for name, implying in self._order:
            event = self.events[name]
            floors = [(0.0, present[name]), *known[name]]
            floors += [(seconds, chances[other]) for other, seconds in implying if other in done]
            until = partial(self._curve, origins[name], name, course, floors)
            curve = until(event.horizon)
            chances[name] = curve.chance
            done.add(name)
            if event.time_until:
                times = dict(zip(QUANTILES, quantiles(curve, _LEVELS, until), strict=True))
                summary.setdefault("time_until", {})[name] = {"quantiles": times, "beyond": 1 - curve.chance}

    def _curve(self, origin: Origin, name: str, course: Course, floors: Floors, horizon: float) -> Passage:
        curve = self._passage(origin[0], name, course(horizon), origin[1])
        for seconds, chance in floors:
            if seconds <= horizon:
                curve = curve.at_least(seconds, chance)
        return curve


def named_passage(
    estimator: Estimator[Any], state: Any, name: str, steps: Sequence[Step], event: EventConfig | None = None
) -> Passage:
    """When one of the model's events first holds, over the steps of a forecast. `event` has other bounds."""
    if not (zone := estimator.zones.get(name)):
        return estimator.first_passage(state, event or estimator.config.events[name], steps)
    from tracker.models.zones.passage import zone_passage  # Loads Numba, which not every model needs.

    positions = estimator.positions(state, zone.pair)
    if (fixed := zone.fixed_chance(positions)) is not None:
        return never(steps).at_least(0.0, fixed)
    return zone_passage(
        zone, estimator.position_paths(state, zone.pair, steps), steps, zone.chance(positions)
    )


def _zone_bytes(estimator: Estimator[Any], zone: Zone, within: float) -> int:
    from tracker.models.zones.passage import zone_bytes

    steps = [Step(within, ts=within)]
    trace = estimator.position_paths(estimator.start(), zone.pair, steps)
    return zone_bytes(zone, trace, steps, len(estimator.variables))


def _implies(one: EventConfig, other: EventConfig) -> bool:
    if one.side or other.side:
        zones = [(it.side, it.position, it.map, it.area and it.area.digest) for it in (one, other)]
        return zones[0] == zones[1] and one.horizon <= other.horizon
    (low, high), (lowest, highest) = one.interval, other.interval
    inside = set(one.states) <= set(other.states) and lowest <= low and high <= highest
    return one.variable == other.variable and inside and one.horizon <= other.horizon


def passage_bytes(estimator: Estimator[Any]) -> int:
    """Roughly what a posterior's `within` events work through. Raises `Invalid` if one cannot be had."""
    total = 0
    for name, event in estimator.config.events.items():
        if event.within:
            try:
                zone = estimator.zones.get(name)
                work = _zone_bytes(estimator, zone, event.within) if zone else estimator.passage_bytes(event)
                total += work * (1 + event.time_until)
            except (Invalid, TrackerError) as error:
                raise Invalid(str(error), "events", name, "within") from None
    return total


def warm_up_passages(estimator: Estimator[Any]) -> None:
    """Compiles and plans what they need, so that no reading waits for that."""
    for name, event in estimator.config.events.items():
        if zone := estimator.zones.get(name):
            zone.warm_up(paths=bool(event.within))
        if event.within:
            named_passage(estimator, estimator.start(), name, [Step(event.within, ts=event.within)])
