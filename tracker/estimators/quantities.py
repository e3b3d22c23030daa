"""What a config or a query can name in a posterior: VARIABLE, VARIABLE.STATE or an event."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Invalid, excerpt, suggest
from tracker.estimators.protocol import Estimator, Value, Variable


class Quantity(NamedTuple):
    """A variable's whole belief, one number of it, or the probability of an event about it."""

    variable: str
    """Empty for an event about a zone."""
    part: str | None = None
    """A state, `mean` or `sd`. An event is taken as a variable whose state is `yes`."""
    event: str | None = None
    turn: float = 0.0
    """A whole turn, if it is an angle."""

    @property
    def name(self) -> str:
        """Its key among a posterior's beliefs or events."""
        return self.variable if self.event is None else self.event

    def variables(self, estimator: Estimator[Any]) -> tuple[str, ...]:
        """Those of its model that it is about."""
        return estimator.zones[self.name].pair if not self.variable else (self.variable,)

    def rests_on(self, estimator: Estimator[Any], name: str, findings: Collection[str] = ()) -> bool:
        """Whether a reading of an input can say anything about it, beside these findings in force."""
        if estimator.config.calibration.learn and estimator.inputs[name].inert:
            return True  # Labels may have given it a meaning.
        return any(estimator.bears_on(name, variable, findings) for variable in self.variables(estimator))

    def met_by(self, estimator: Estimator[Any], truths: Mapping[str, Value]) -> bool | None:
        """Whether labels show its state, or meet its event's condition. None if one is missing."""
        if not all(name in truths for name in self.variables(estimator)):
            return None
        if self.event is None:
            return bool(truths[self.variable] == self.part)
        if zone := estimator.zones.get(self.event):
            return bool(zone.holds(np.array([[truths[name]] for name in zone.pair]))[0])
        event = estimator.config.events[self.event]
        return estimator.variables[self.variable].meets(event, truths[self.variable])

    def read(self, posterior: Mapping[str, Any]) -> Any:
        """Its number in a posterior, or for a whole categorical variable `{"probs": …}`."""
        if self.event is not None:
            return posterior["events"][self.event]
        belief = posterior["beliefs"][self.variable]
        return {"probs": belief["probs"]} if self.part is None else belief.get("probs", belief)[self.part]


def probabilities(
    variables: Mapping[str, Variable], events: Mapping[str, EventConfig] | None = None
) -> dict[str, Quantity]:
    """Each VARIABLE.STATE and event. Names may hold dots themselves, so a label is never split."""
    states = {f"{name}.{it}": Quantity(name, it) for name, each in variables.items() for it in each.states}
    return states | {name: Quantity(event.variable, "yes", name) for name, event in (events or {}).items()}


def find_quantities(
    labels: Iterable[str], variables: Mapping[str, Variable], events: Mapping[str, EventConfig] | None = None
) -> dict[str, Quantity]:
    """Each label is an event, VARIABLE or VARIABLE.STATE. Raises `Invalid` for any other."""
    whole = {name: Quantity(name, turn=each.axis.turn) for name, each in variables.items()}
    known, found = probabilities(variables) | whole | probabilities({}, events), {}
    for label in labels:
        if label not in known:
            raise Invalid(f"{excerpt(label)} is no variable, state or event; {suggest(label, known)}")
        found[label] = known[label]
    return found
