"""How a belief responds to what is learnt, for a variable with states and for one that is a number.

A revision gives a few *effects* for each case, (effects, …, cases). All zeros leave the model's own belief
as it is. A belief is `encode`d as a row of numbers, and `own` holds such rows of the model's: (cases, …).
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tracker.calibration.continuous import Z95, deviation
from tracker.estimators.protocol import QUANTILES, Value, Variable, normal_belief
from tracker.numerics.types import Floats

Belief = dict[str, Any]

_FAINTEST = 1e-8
_KEPT = 0.01
"""The share of the model's own probabilities in revised ones, so that nothing it expects is ruled out."""
_BEND = 3.0
_WIDEST = 14.0
"""The logarithm of the most that a spread is changed by."""
_LEVELS = np.array([float(level) for level in QUANTILES])
_TO_NATS = math.sqrt(math.tau) * np.exp(np.array([Z95, 0, Z95]) ** 2 / 2) / 3
"""With these weights, a small error in a normal's mean costs the same in quantile loss as in log loss."""
_MOST_GAIN = 10.0
_FEWEST_CLEAR = 20


class Response(ABC):
    """`truth` (cases,) is what `observe` gives."""

    effects: int
    score: str
    """The name of `loss`."""
    reach: float
    """How far straight lines go on past the values that they were learnt from, as a share of their range."""

    @abstractmethod
    def encode(self, belief: Belief) -> list[float]:
        """Empty for a belief that cannot be revised."""

    @abstractmethod
    def decode(self, revised: list[float], belief: Belief | None = None) -> Belief:
        """The fields that replace those of the model's own `belief`, which gives them their shape."""

    @abstractmethod
    def observe(self, own: list[float], truth: Value) -> float:
        """A label as a number."""

    @abstractmethod
    def columns(self, own: Floats) -> Floats:
        """(cases, …): the model's own belief, as features."""

    @abstractmethod
    def tilt(self, own: Floats) -> Floats:
        """(effects, cases): the effects that would undo how sure the model is."""

    @abstractmethod
    def start(self, own: Floats, truth: Floats) -> tuple[Floats, Floats, float]:
        """For a fit: the effects' units (effects,), a first guess in those, and a case's information."""

    @abstractmethod
    def objective(self, effects: Floats, own: Floats, truth: Floats) -> tuple[Floats, Floats]:
        """For effects (effects, fits, cases): the negative log-likelihood (fits, cases), and its gradient."""

    @abstractmethod
    def revise(self, effects: Floats, own: Floats) -> Floats:
        """Encoded beliefs, for effects (effects, cases)."""

    @abstractmethod
    def loss(self, beliefs: Floats, truth: Floats) -> Floats:
        """(cases,): a proper score of encoded beliefs."""

    def allowance(self, held_out: Floats, truth: Floats, weights: Floats) -> Floats:
        """(effects,): what to add to a fit's, given its beliefs about cases that it had not seen."""
        return np.zeros(self.effects)

    def widened(self, beliefs: Floats, factor: float) -> Floats:
        """With their intervals, if they have any, so many times as wide."""
        return beliefs

    def misses(self, beliefs: Floats, truth: Floats) -> int:
        """How many truths lay outside their intervals."""
        return 0

    def gain(self, new: Floats, old: Floats, truth: Floats) -> Floats:
        """(cases,): by how many nats the new beliefs were better."""
        return self.loss(old, truth) - self.loss(new, truth)


class OfStates(Response):
    """Effects add to the log probabilities of the states after the first."""

    score, reach = "log_loss", 0.0

    def __init__(self, variable: Variable) -> None:
        self._states, self.effects = variable.states, len(variable.states) - 1

    def encode(self, belief: Belief) -> list[float]:
        return [belief["probs"][state] for state in self._states]

    def decode(self, revised: list[float], belief: Belief | None = None) -> Belief:
        return {"probs": dict(zip(self._states, revised, strict=True))}

    def observe(self, own: list[float], truth: Value) -> float:
        return self._states.index(truth)

    def columns(self, own: Floats) -> Floats:
        return np.log(np.maximum(own, _FAINTEST)) if self.effects > 1 else self.tilt(own).T

    def tilt(self, own: Floats) -> Floats:
        logs = np.log(np.maximum(own, _FAINTEST)).T
        return np.asarray(logs[0] - logs[1:])

    def start(self, own: Floats, truth: Floats) -> tuple[Floats, Floats, float]:
        return np.ones(self.effects), np.zeros(self.effects), 0.25 / self.effects

    def objective(self, effects: Floats, own: Floats, truth: Floats) -> tuple[Floats, Floats]:
        odds = effects - self.tilt(own)[:, None]
        top = np.maximum(odds.max(axis=0), 0.0)
        shares = np.exp(odds - top)
        total = shares.sum(axis=0) + np.exp(-top)
        happened = (np.arange(1, self.effects + 1)[:, None] == truth)[:, None]
        return top + np.log(total) - (odds * happened).sum(axis=0), shares / total - happened

    def revise(self, effects: Floats, own: Floats) -> Floats:
        logs = np.log(np.maximum(own, _FAINTEST))
        logs[:, 1:] += effects.T
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        mixed: Floats = (1 - _KEPT) * shares / shares.sum(axis=1, keepdims=True) + _KEPT * own
        return np.minimum(mixed, 1.0)

    def loss(self, beliefs: Floats, truth: Floats) -> Floats:
        return -np.log(np.maximum(beliefs[np.arange(len(truth)), truth.astype(np.intp)], _FAINTEST))


class OfNumber(Response):
    """On the variable's axis, one effect moves the belief, and the other is the logarithm of a stretch.

    A belief is its mean and its three quantiles. The fit takes errors as normal with heavy tails, so that
    a mistyped label moves little, and a label at one of the variable's bounds as censored there (Tobin 1958).
    Trials use the quantile loss, which is proper whatever the belief's shape.
    """

    effects, score, reach = 2, "quantile_loss", 0.5

    def __init__(self, variable: Variable) -> None:
        self._axis = variable.axis
        low, high = (it if math.isinf(it) else float(self._axis.point(it)) for it in variable.stops)
        self._stops = low, high
        """Beliefs are scored as they are published, which is within these."""

    def encode(self, belief: Belief) -> list[float]:
        points = self._axis.to_points(belief)
        row = [points["mean"], *(points["quantiles"][level] for level in QUANTILES)]
        return row if row[3] > row[1] and all(map(math.isfinite, row)) else []

    def decode(self, revised: list[float], belief: Belief | None = None) -> Belief:
        mean, *quantiles = revised
        points = self._axis.to_points(belief) if belief else normal_belief(0.0, 1.0)
        low, _, high = (points["quantiles"][level] for level in QUANTILES)
        sd = points["sd"] * (quantiles[2] - quantiles[0]) / (high - low)
        levels = dict(zip(QUANTILES, quantiles, strict=True))
        return self._axis.to_values({"mean": mean, "sd": sd, "quantiles": levels})

    def observe(self, own: list[float], truth: Value) -> float:
        return own[0] + deviation(float(self._axis.point(truth)), own[0], self._axis.turn)

    def columns(self, own: Floats) -> Floats:
        return np.column_stack([own[:, 0], np.log(_spread(own))])

    def tilt(self, own: Floats) -> Floats:
        return np.stack([np.zeros(len(own)), -np.log(_spread(own))])

    def start(self, own: Floats, truth: Floats) -> tuple[Floats, Floats, float]:
        errors, spread = truth - own[:, 0], _spread(own)
        bias = np.median(errors)
        stretch = np.clip(np.quantile(abs(errors - bias) / spread, 0.9) / Z95, 1e-3, math.exp(_WIDEST))
        unit = stretch * np.median(spread)
        return np.array([unit, 0.5]), np.array([bias / unit, 2 * math.log(stretch)]), 1.0

    def objective(self, effects: Floats, own: Floats, truth: Floats) -> tuple[Floats, Floats]:
        stretch = effects[1].clip(-_WIDEST, _WIDEST)
        sd = _spread(own) * np.exp(stretch)
        z = (truth - own[:, 0] - effects[0]) / sd
        # Beyond the bend the loss grows as a logarithm. With Huber's, one wild label would set the spread.
        size = np.maximum(abs(z), _BEND)
        inner = z.clip(-_BEND, _BEND)
        pull = inner * _BEND / size
        loss = stretch + inner**2 / 2 + _BEND**2 * np.log(size / _BEND)
        side = (truth >= self._stops[1]).astype(float) - (truth <= self._stops[0])
        if (censored := side != 0).any():
            loss[:, censored], slope = _beyond(side[censored] * z[:, censored])
            pull[:, censored] = side[censored] * slope
        return loss, np.stack([-pull / sd, (~censored - pull * z) * (stretch == effects[1])])

    def revise(self, effects: Floats, own: Floats) -> Floats:
        stretch = np.exp(effects[1].clip(-_WIDEST, _WIDEST))
        return np.asarray(self.widened(own, stretch[:, None]) + effects[0][:, None])

    def widened(self, beliefs: Floats, factor: Any) -> Floats:
        return np.asarray(beliefs[:, :1] + factor * (beliefs - beliefs[:, :1]))

    def misses(self, beliefs: Floats, truth: Floats) -> int:
        _, low, _, high = beliefs.clip(*self._stops).T
        return int(((truth < low) | (truth > high)).sum())

    def loss(self, beliefs: Floats, truth: Floats) -> Floats:
        errors = truth[:, None] - beliefs[:, 1:].clip(*self._stops)
        return np.asarray(np.maximum(_LEVELS * errors, (_LEVELS - 1) * errors) @ _TO_NATS)

    def allowance(self, held_out: Floats, truth: Floats, weights: Floats) -> Floats:
        """The stretch at which nine in ten lie in their intervals, as in cross-conformal prediction.

        An interval that reaches a bound cannot miss on that side, so only the others count.
        """
        clear = (self._stops[0] < held_out[:, 1]) & (held_out[:, 3] < self._stops[1])
        if clear.sum() < _FEWEST_CLEAR:
            return np.zeros(self.effects)
        held_out, truth, weights = held_out[clear], truth[clear], weights[clear]
        mean, low, _, high = held_out.T
        reach = np.maximum(np.where(truth < mean, mean - low, high - mean), _spread(held_out) / 10)
        needed = np.quantile(abs(truth - mean) / reach, 0.9, weights=weights, method="inverted_cdf")
        return np.array([0.0, math.log(max(needed, 0.5))])

    def gain(self, new: Floats, old: Floats, truth: Floats) -> Floats:
        gains = super().gain(new, old, truth) / ((_spread(new) + _spread(old)) / 2)
        return np.clip(gains, -_MOST_GAIN, _MOST_GAIN)


def response_of(variable: Variable) -> Response:
    """The one that suits its beliefs."""
    return OfStates(variable) if variable.states else OfNumber(variable)


def _beyond(z: Floats) -> tuple[Floats, Floats]:
    """Minus the log of the chance that an error exceeds z, and its slope. It too bends into a logarithm."""
    from scipy.special import log_ndtr  # Only a fit needs SciPy.

    inner, size = z.clip(-40, _BEND), np.maximum(z, _BEND)
    loss = -log_ndtr(-inner)
    hazard = np.exp(loss - inner**2 / 2) / math.sqrt(math.tau)
    return loss + hazard * _BEND * np.log(size / _BEND), hazard * _BEND / size


def _spread(beliefs: Floats) -> Floats:
    """It is never 0, though a narrow belief about a large number may round to a point."""
    least = np.maximum(np.spacing(abs(beliefs[:, 0])), 1e-100)
    return np.asarray(np.maximum((beliefs[:, 3] - beliefs[:, 1]) / (2 * Z95), least))
