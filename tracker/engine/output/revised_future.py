"""Carries what a revision has changed in the present beliefs into forecasts and `within` events.

Labels say nothing of the dynamics, so those stay the model's. States move on from their revised
probabilities. A number keeps its shift, as that of a sensor that is off would, and the variance that it
gained or lost.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tracker.calibration.recalibration import raw_belief
from tracker.config.model import EventConfig
from tracker.engine.output.passages import Origin
from tracker.errors import Conflict, Invalid
from tracker.estimators.protocol import Beliefs, Variable


class RevisedFuture:
    """For one posterior. `start` gives the model's state for some beliefs, and `unstopped` is the model's."""

    def __init__(
        self,
        variables: Mapping[str, Variable],
        present: Beliefs,
        unstopped: Beliefs,
        start: Callable[[Beliefs], Any],
    ) -> None:
        self._variables, self._unstopped = variables, unstopped
        self._revised = {name: belief for name, belief in present.items() if "revision" in belief}
        self._restarted = None
        if states := {name: {"probs": it["probs"]} for name, it in self._revised.items() if "probs" in it}:
            with suppress(Conflict, Invalid):  # Not every family takes a belief about every variable.
                self._restarted = start(states)

    def carry(
        self, forecast: Beliefs, unstopped: Beliefs, beliefs_after: Callable[[Any], Beliefs]
    ) -> Beliefs:
        """One horizon's beliefs. `beliefs_after` takes another state there."""
        carried = dict(forecast)
        restarted = {} if self._restarted is None else beliefs_after(self._restarted)
        for name, now in self._revised.items():
            own = raw_belief(then := forecast[name])
            marks = {"raw": own.get("probs", own), "revision": now["revision"]}
            if "probs" not in now:
                carried[name] = then | self._moved(name, unstopped.get(name, then)) | marks
            elif name in restarted:
                carried[name] = restarted[name] | marks
        return carried

    def origin(self, state: Any, event: EventConfig) -> Origin:
        """What to ask the model, for the time until an event."""
        if event.side or event.variable not in self._revised:
            return state, event
        if event.states:
            return state if self._restarted is None else self._restarted, event
        axis, (now, own) = self._variables[event.variable].axis, self._points(event.variable)
        bounds = {
            side: float(axis.value(axis.point(bound) - now["mean"] + own["mean"]))
            for side, bound in (("above", event.above), ("below", event.below))
            if bound is not None
        }
        return state, event.model_copy(update=bounds)

    def _points(self, name: str) -> list[dict[str, Any]]:
        """The present belief on its axis, as it is published and as the model has it."""
        belief = self._revised[name]
        own = self._unstopped.get(name) or belief["raw"]
        return [self._variables[name].axis.to_points(each) for each in (belief, own)]

    def _moved(self, name: str, belief: dict[str, Any]) -> dict[str, Any]:
        axis, (now, own) = self._variables[name].axis, self._points(name)
        then, stretch = axis.to_points(belief), 1.0
        if then["sd"] and own["sd"]:
            gained = (now["sd"] ** 2 - own["sd"] ** 2) / then["sd"] ** 2
            stretch = max(math.sqrt(max(0.0, 1 + gained)), min(1.0, now["sd"] / own["sd"]))
        mean = then["mean"] + now["mean"] - own["mean"]
        quantiles = {level: mean + stretch * (it - then["mean"]) for level, it in then["quantiles"].items()}
        return axis.to_values({"mean": mean, "sd": stretch * then["sd"], "quantiles": quantiles})
