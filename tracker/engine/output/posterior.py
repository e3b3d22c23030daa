"""What an estimate says of the present and the future: beliefs, forecasts and the chances of named events."""

import math
from functools import partial, reduce
from typing import Any

from tracker.calibration.forecasts import horizon_key
from tracker.calibration.recalibration import raw_belief, raw_bound, stopped
from tracker.calibration.recalibrator import Recalibrator
from tracker.config.model import EventConfig
from tracker.decisions.utility import Utilities, verdict
from tracker.engine.ingest.monitoring.monitor import add_suspects
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.engine.output.passages import Passages, named_passage
from tracker.engine.output.revised_future import RevisedFuture
from tracker.engine.state.entity import Entity
from tracker.errors import Invalid, require_known
from tracker.estimators import Estimator, Step
from tracker.estimators.protocol import Beliefs, share_between
from tracker.estimators.stepper import FilterState, Stepper


class PosteriorBuilder:
    """The stages that make a posterior's content from an estimate. It changes nothing."""

    def __init__(
        self, stepper: Stepper, recalibrator: Recalibrator, observers: Observers = NO_OBSERVERS
    ) -> None:
        estimator = stepper.estimator
        self._predict = observers.around(estimator.forecast)
        self._probability = observers.around(estimator.probability)
        self.raw_summary = observers.around(estimator.summarise)
        self._recalibrator = recalibrator
        self._start, self._unstopped = observers.around(estimator.start), estimator.unstopped
        self.learns = recalibrator.reviser is not None
        self._variables, self._events = estimator.variables, estimator.config.events
        self.units = estimator.units.shown
        self._stops = {
            name: variable.stops
            for name, variable in self._variables.items()
            if recalibrator.corrects and any(map(math.isfinite, variable.stops))
        }
        self._passages = Passages(self._events, observers.around(partial(named_passage, estimator)))
        self._zones, self._positions = estimator.zones, observers.around(estimator.positions)
        self._horizons = {horizon_key(seconds): seconds for seconds in sorted(estimator.config.forecast)}
        self._utilities = _utilities(estimator)
        wanted = {*self._horizons.values(), *(event.ahead for event in self._events.values())}
        self._ahead = sorted({*wanted, self._utilities.ahead if self._utilities else 0.0} - {0.0})
        self._controls = stepper.controls
        self.looks_ahead = bool(self._horizons or self._events or self._utilities)
        """Whether `forecast` has anything to add."""

    def summarise(self, estimate: FilterState, key: int) -> dict[str, Any]:
        """`correct` and `forecast` in one, for a belief that is not to be published."""
        summary = self.correct(estimate)
        if self.looks_ahead:
            self.forecast(summary, estimate, key)
        return summary

    def describe(self, entity: Entity, estimate: FilterState) -> dict[str, Any]:
        """`summarise`, with the entity's faulty inputs among the suspects."""
        summary = self.summarise(estimate, entity.timeline.key)
        if entity.inputs.problems:
            add_suspects(summary, entity.inputs)
        return summary

    def correct(self, estimate: FilterState) -> dict[str, Any]:
        """The family's summary, with its beliefs recalibrated or revised."""
        summary = self.raw_summary(estimate.state)
        if self._recalibrator.corrects:
            summary["beliefs"] = self._stopped(self._recalibrator.issue(summary["beliefs"], estimate))
        return summary

    def beliefs(self, estimate: FilterState) -> Beliefs:
        """As a posterior would give them."""
        beliefs: Beliefs = self.correct(estimate)["beliefs"]
        return beliefs

    def forecast(self, summary: dict[str, Any], estimate: FilterState, key: int) -> None:
        """Adds `forecast`, `events`, `time_until` and `decision` to a summary, where they are configured."""
        states, beliefs = {0.0: estimate.state}, {0.0: summary["beliefs"]}
        if self._stops:
            # A belief that has stopped at a bound no longer shows how far it was moved.
            own = {name: raw_belief(belief) for name, belief in beliefs[0.0].items()}
            beliefs[0.0] = self._recalibrator.issue(own, estimate)
        revised = None
        if self.learns and (self._ahead or self._passages.events):
            unstopped = self._unstopped(estimate.state)
            revised = RevisedFuture(self._variables, beliefs[0.0], unstopped, partial(self._start, key))
        for seconds in self._ahead:
            course = self._course(estimate, key, seconds)
            states[seconds] = reduce(self._predict, course, estimate.state)
            raw = self.raw_summary(states[seconds])["beliefs"]
            beliefs[seconds] = self._recalibrator.correct(raw, horizon_key(seconds))
            if revised:
                unstopped, after = self._unstopped(states[seconds]), partial(self._beliefs_after, course)
                beliefs[seconds] = revised.carry(beliefs[seconds], unstopped, after)
        if self._horizons:
            summary["forecast"] = {
                name: self._stopped(beliefs[seconds]) for name, seconds in self._horizons.items()
            }
        if self._events:
            # Zones share a belief's positions, which cost more than any one of them.
            wanted = {(self._events[name].ahead, zone.pair) for name, zone in self._zones.items()}
            positions = {(ahead, pair): self._positions(states[ahead], pair) for ahead, pair in wanted}
            summary["events"] = {
                name: zone.chance(positions[event.ahead, zone.pair])
                if (zone := self._zones.get(name))
                else self._chance(event, states[event.ahead], beliefs[event.ahead][event.variable])
                for name, event in self._events.items()
            }
        if self._passages.events:
            origins = {
                name: revised.origin(estimate.state, event) if revised else (estimate.state, event)
                for name, event in self._passages.events.items()
            }
            floors = {
                name: [
                    (seconds, self._chance(event, states[seconds], then[event.variable]))
                    for seconds, then in beliefs.items()
                    if seconds <= event.horizon and "raw" in then.get(event.variable, ())
                ]
                + self._at_expiries(origins[name][1], estimate, key)
                for name, event in self._passages.events.items()
            }
            self._passages.add(summary, origins, partial(self._course, estimate, key), floors)
        if utilities := self._utilities:
            state, then = states[utilities.ahead], beliefs[utilities.ahead]
            summary["decision"] = verdict(
                utilities.expected(then, lambda name, *span: self._between(state, name, then[name], *span))
            )

    def _stopped(self, beliefs: Beliefs) -> Beliefs:
        if not self._stops:
            return beliefs
        return beliefs | {name: stopped(beliefs[name], stops) for name, stops in self._stops.items()}

    def _beliefs_after(self, course: list[Step], state: Any) -> Beliefs:
        beliefs: Beliefs = self.raw_summary(reduce(self._predict, course, state))["beliefs"]
        return beliefs

    def _course(self, estimate: FilterState, key: int, seconds: float) -> list[Step]:
        """Controls go on acting until they expire. Held findings do not, since the future is not yet seen."""
        in_force, expiry = estimate.held.in_force, estimate.held.expiry
        controls = {name: value for name, value in in_force.items() if name in self._controls}
        now = estimate.finite_ts
        course, horizon = [], now + seconds
        ends = {expiry[name] for name in controls if now < expiry.get(name, math.inf) < horizon}
        for steps, end in enumerate([*sorted(ends), horizon], estimate.steps):
            during = {name: value for name, value in controls.items() if expiry.get(name, math.inf) > now}
            course.append(Step(end - now, (), during, during, end, key + steps))
            now = end
        return course

    def _at_expiries(self, event: EventConfig, estimate: FilterState, key: int) -> list[tuple[float, float]]:
        """Seconds until each control ends, and the chance then. A number may peak there, between steps."""
        chances, state = [], estimate.state
        for step in [] if event.states or event.side else self._course(estimate, key, event.horizon)[:-1]:
            state = self._predict(state, step)
            chance = min(1.0, self._probability(state, event.variable, *event.interval))
            chances.append((step.ts - estimate.finite_ts, chance))
        return chances

    def _chance(self, event: EventConfig, state: Any, belief: dict[str, Any]) -> float:
        if event.states:
            return min(1.0, math.fsum(belief["probs"][name] for name in set(event.states)))
        return self._between(state, event.variable, belief, *event.interval)

    def _between(self, state: Any, variable: str, belief: dict[str, Any], low: float, high: float) -> float:
        if variable in self._stops and "raw" in belief:
            least, most = self._stops[variable]
            if high < least or low > most:
                return 0.0
            low, high = -math.inf if low < least else low, math.inf if high > most else high
            if "revision" in belief:  # The model's own chances end at bounds that a shift has moved.
                return share_between(belief, low, high)
        axis = self._variables[variable].axis
        low, high = raw_bound(axis, belief, low), raw_bound(axis, belief, high)
        return min(1.0, self._probability(state, variable, low, high))


def _utilities(estimator: Estimator[Any]) -> Utilities | None:
    decision = estimator.config.decision
    return Utilities(decision, estimator.variables, estimator.inputs) if decision else None


def require_temporal(estimator: Estimator[Any], *path: str) -> None:
    """Raises `Invalid` at `path`, where something looks ahead, if the model cannot."""
    if estimator.no_forecast:
        raise Invalid(estimator.no_forecast, *path)
    if not estimator.temporal:
        family = estimator.config.family
        raise Invalid(f"a {family} model does not change with time, so it cannot look ahead", *path)


def check_forecasts(estimator: Estimator[Any]) -> None:
    """Raises `Invalid` for a forecast, an event or a decision that the model cannot give."""
    config, variables = estimator.config, estimator.variables
    if config.forecast:
        require_temporal(estimator, "forecast")
    if (utilities := _utilities(estimator)) and utilities.ahead:
        require_temporal(estimator, "decision", "in")
    for name, event in config.events.items():
        path = ("events", name)
        if name in variables:
            raise Invalid("an event cannot share its name with a variable", *path)
        if event.horizon:
            require_temporal(estimator, *path, "within" if event.within else "in")
        if name in estimator.zones:
            continue
        require_known("variable", event.variable, variables, *path, "variable")
        variable = variables[event.variable]
        if variable.circular:
            raise Invalid("an angle has no above or below", *path, "variable")
        if bool(variable.states) != bool(event.states):
            needed = (
                "has states, so give 'is'" if variable.states else "is continuous, so give 'above' or 'below'"
            )
            raise Invalid(f"{event.variable} {needed}", *path)
        for state in event.states:
            require_known("state", state, variable.states, *path, "is")
