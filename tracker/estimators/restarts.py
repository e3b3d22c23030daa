"""First passages for a family that gives only forecasts.

Forecasts say where a variable is at each time. How those times hang together is found by starting the model
from a belief and seeing where that leads. This is right for a variable that is all of its model's state.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Conflict, Invalid
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import TIMED_STEPS, TOO_FAST, Passage, never
from tracker.models.passage.gaussian import FEWEST_STEPS, MOST_STEPS, gaussian_bytes, gaussian_passage
from tracker.numerics.gaussian import STANDARD
from tracker.numerics.types import Floats

_AIM, _TOLERATED = 0.75, 0.4
"""How much of a departure from the mean a step must keep."""
_BRIEF = 2**14
"""A chain is watched this many times in a step."""
_CALL_BYTES = 20_000
"""What a forecast and its summary cost in Python, however small the state."""


class Restarts:
    """One event of one model, which is any temporal `Estimator`."""

    def __init__(self, model: Any, event: EventConfig) -> None:
        self._model, self._event, self._name = model, event, event.variable
        self._states = model.variables[event.variable].states
        self._axis = model.variables[event.variable].axis
        self._span = self._axis.span(*event.interval)

    def passage(self, state: Any, steps: Sequence[Any]) -> Passage:
        """As `Estimator.first_passage`."""
        if not self._span:
            return never(steps)
        count = TIMED_STEPS if self._event.time_until or self._states else FEWEST_STEPS
        while not self._states and count < MOST_STEPS and self._kept(state, steps, count) < _AIM:
            count *= 2
        pieces, states = cut(steps, seconds := evenly(steps, count)), [state]
        for piece in pieces:
            states.append(reduce(self._model.forecast, piece, states[-1]))
        curve, each = (self._chain if self._states else self._process)(states, pieces, seconds)
        floor = np.maximum.accumulate(each)[seconds.searchsorted(curve.seconds, "right") - 1]
        return Passage(curve.seconds, np.clip(curve.chances, floor, 1.0))

    def work_bytes(self, steps: Sequence[Any]) -> int:
        """As `Estimator.passage_bytes`."""
        try:
            if self._states:
                self._matrix(steps)
            elif (kept := self._kept(self._model.start(), steps, MOST_STEPS)) < _TOLERATED:
                raise Invalid(TOO_FAST.format("a shorter time"))
        except Conflict as error:
            problem = f"the model takes no starting belief about {self._name}, so it needs a `first_passage`"
            raise Invalid(f"{problem}: {error}") from None
        each = _CALL_BYTES + int(self._model.scratch_bytes())
        if self._states:
            return TIMED_STEPS * (1 + 2 * len(self._states)) * each
        count = TIMED_STEPS if kept ** (MOST_STEPS // TIMED_STEPS) >= _AIM else MOST_STEPS
        return 3 * count * each + gaussian_bytes(count)

    def _belief(self, state: Any) -> dict[str, Any]:
        """On the variable's axis."""
        return dict(self._axis.to_points(self._model.summarise(state)["beliefs"][self._name]))

    def _from(self, belief: dict[str, Any], steps: Sequence[Any]) -> dict[str, Any]:
        return self._belief(reduce(self._model.forecast, steps, self._model.start(0, {self._name: belief})))

    def _gain(self, belief: dict[str, Any], steps: Sequence[Any]) -> float:
        """How far the mean ends up moved, for each unit that it is moved at the start."""
        mean, sd = belief["mean"], max(belief["sd"], 1e-6 * abs(belief["mean"]), 1e-9)
        first, second = (
            self._from(self._axis.belief(mean + by, sd), steps)["mean"] for by in (0.0, sd / 100)
        )
        return float((second - first) / (sd / 100))

    def _kept(self, state: Any, steps: Sequence[Any], count: int) -> float:
        return self._gain(self._belief(state), cut(steps, evenly(steps, count))[0])

    def _process(self, states: list[Any], pieces: list[list[Any]], seconds: Floats) -> tuple[Passage, Floats]:
        """A Gauss-Markov process, centred so as to have the model's own chance at each time."""
        beliefs, (low, high) = list(map(self._belief, states)), self._span
        mean, sd = np.array([(belief["mean"], belief["sd"]) for belief in beliefs]).T.copy()
        each = np.array(
            [self._model.probability(state, self._name, *self._event.interval) for state in states]
        )
        if np.isinf([low, high]).any():
            scores = np.array([STANDARD.inv_cdf(p) for p in each.clip(1e-300, 1 - 1e-16)])
            centred = high - sd * scores if np.isinf(low) else low + sd * scores
            mean = np.where((sd > 0) & (each < 1 - 1e-12), centred, mean)
        covariance, added = np.diag(sd**2), 0.0
        for k, piece in enumerate(pieces):
            most = sd[k + 1] / sd[k] if sd[k] else 0.0
            gain = min(max(self._gain(beliefs[k], piece), -most), most)
            covariance[k + 1, : k + 1] = covariance[: k + 1, k + 1] = gain * covariance[k, : k + 1]
            added += max(sd[k + 1] ** 2 - (gain * sd[k]) ** 2, 0.0) / (2 + 2 * gain**2)
        timed, horizon = self._event.time_until, seconds.item(-1)
        curve = gaussian_passage(mean, covariance, added / len(pieces), (low, high), horizon, timed)
        return Passage(curve.seconds, curve.chances * each.any()), each

    def _chain(self, states: list[Any], pieces: list[list[Any]], seconds: Floats) -> tuple[Passage, Floats]:
        """A Markov chain in which the event's states absorb."""
        inside = np.isin(self._states, self._event.states)
        shares = np.array([self._shares(self._belief(state)) for state in states])
        reached, chances = shares[0], [shares[0] @ inside]
        for piece in pieces:
            matrix, power = self._matrix(piece), 1
            brief = self._matrix(cut(piece, np.array([0.0, piece[0].elapsed / _BRIEF]))[0])
            # Only a chain with steady rates can be watched more often than it is stepped.
            if len(piece) == 1 and np.allclose(np.linalg.matrix_power(brief, _BRIEF), matrix, atol=1e-3):
                matrix, power = brief, _BRIEF
            matrix[inside] = np.eye(len(inside))[inside]
            reached = reached @ np.linalg.matrix_power(matrix, power)
            chances.append(reached @ inside)
        return Passage(seconds, np.maximum.accumulate(chances)), (shares @ inside).clip(0, 1)

    def _shares(self, belief: dict[str, Any]) -> list[float]:
        return [belief["probs"][state] for state in self._states]

    def _matrix(self, steps: Sequence[Any]) -> Floats:
        """(from, to) probabilities."""
        certain = ({"probs": {state: float(state == one) for state in self._states}} for one in self._states)
        return np.array([self._shares(self._from(belief, steps)) for belief in certain])
