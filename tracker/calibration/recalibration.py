"""Corrections learned online from raw beliefs and their labels, and applied only while they help."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tracker.calibration.continuous import deviation
from tracker.calibration.drift import Pair
from tracker.calibration.drift_blocks import Blocks
from tracker.models.axes import Axis

_SMALLEST = 1e-15
_SLOPES = (0.02, 20.0)
"""A positive slope keeps the order of beliefs."""
_SLOPE_PRECISION = 200.0
_OFFSET_PRECISION = 16.0
_FEWEST_LABELS = 100
_FEWEST_INDEPENDENT = 10
_LEAST_FROM_READINGS = 0.5
"""Readings closer than the sensor's stated noise allows would otherwise narrow a forecast to nothing."""
_PLAINLY_NARROW = 1.25


class PrequentialTest(msgspec.Struct):
    """Compares a correction with the raw model on labels that the correction has yet to learn from."""

    gains: Blocks = msgspec.field(default_factory=Blocks)
    applied: bool = False

    @property
    def lead(self) -> float:
        """The loss saved, in standard errors."""
        return self.gains.total / math.sqrt(self.gains.variance) if self.gains.variance > 0 else 0.0

    def decide(self) -> None:
        enough = self.gains.count >= max(_FEWEST_LABELS, _FEWEST_INDEPENDENT * self.gains.inflation)
        # The gap between the two thresholds stops flapping.
        self.applied = self.lead > 0 if self.applied else enough and self.lead > 0.5

    def report(self) -> dict[str, Any]:
        return {"applied": self.applied, "count": self.gains.count, "lead": self.lead}


class Scaling(msgspec.Struct, tag=True):
    """probs ∝ raw ** slope × exp(offset), by a recursive Laplace approximation that starts at no change.

    `base_rate` learns only the offsets, `temperature` only the slope, and `logistic` both.
    """

    method: str
    states: list[str]
    weights: list[float] = []
    """The slope, then each state's offset."""
    precision: list[list[float]] = []
    """Of the weights, from labels alone."""
    pull: list[float] = []
    """The gradient of past labels' log-likelihood at the weights."""
    residuals: Blocks = msgspec.field(default_factory=Blocks)
    trial: PrequentialTest = msgspec.field(default_factory=PrequentialTest)

    def __post_init__(self) -> None:
        size = len(self.states) + 1
        self.weights = self.weights or [1.0] + [0.0] * (size - 1)
        self.pull = self.pull or [0.0] * size
        self.precision = self.precision or np.zeros((size, size)).tolist()

    def correct(self, belief: dict[str, Any]) -> dict[str, Any]:
        slope, *offsets = self.weights
        raw = belief["probs"]
        logs = [
            slope * math.log(max(raw[state], _SMALLEST)) + offset
            for state, offset in zip(self.states, offsets, strict=True)
        ]
        top = max(logs)
        shares = [math.exp(value - top) for value in logs]
        total = sum(shares)
        return {"probs": {state: share / total for state, share in zip(self.states, shares, strict=True)}}

    def bare(self) -> "Scaling":
        """What `correct` needs, without what was learned from."""
        return Scaling(self.method, self.states, self.weights, trial=PrequentialTest(applied=True))

    def learn(self, pairs: Sequence[Pair], turn: float = 0.0) -> None:
        raw = np.array([[belief["probs"][state] for state in self.states] for _, belief, _ in pairs])
        logs = np.log(np.maximum(raw, _SMALLEST))
        truth = np.array([self.states.index(state) for _, _, state in pairs])
        rows, gains = np.arange(len(pairs)), self.trial.gains
        corrected = _scaled(logs, np.array(self.weights))
        saved = (corrected - logs)[rows, truth]
        probs = np.exp(corrected)
        impurity = np.maximum(0.0, 1 - (probs**2).sum(axis=1))
        surprise = (probs.argmax(axis=1) == truth) - probs.max(axis=1)
        columns = (column.tolist() for column in (saved, surprise, truth, impurity))
        for (entity, _, _), gain, residual, state, change in zip(pairs, *columns, strict=True):
            gains.add(entity, gain, state, change)
            self.residuals.add(entity, residual, state, change)
        inflation = self.residuals.inflation
        information = float(impurity.sum()) / 2 / inflation
        gains.fade(information)
        leverage = self._update(logs, truth, inflation, self.residuals.fade(information))
        # A label resembles its entity's earlier ones, which were learned from. That flatters the correction
        # by the labels' leverage times the sum of their correlations, as in Takeuchi's criterion.
        gains.total -= leverage * (inflation - 1) / 2
        self.trial.decide()

    def report(self) -> dict[str, Any]:
        slope, *offsets = self.weights
        relative = {state: offset - offsets[0] for state, offset in zip(self.states, offsets, strict=True)}
        return {"method": self.method, **self.trial.report(), "slope": slope, "offsets": relative}

    def _update(self, logs: np.ndarray, truth: np.ndarray, inflation: float, kept: float) -> float:
        """Takes damped Newton steps on (rows, states) log probabilities, and returns the rows' leverage."""
        rows, states = np.arange(len(truth)), len(self.states)
        free = np.flatnonzero([self.method != "base_rate"] + [self.method != "temperature"] * states)
        block = np.ix_(free, free)
        past = kept * np.array(self.precision)
        # Correlated labels are worth less, which comes to the same as a firmer prior. It fades as they do.
        weight = inflation * max(0.02, math.exp(-self.residuals.age))
        firmness = weight * np.array([_SLOPE_PRECISION] + [_OFFSET_PRECISION] * states)
        prior = past + np.diag(firmness)
        start = weights = np.array(self.weights)
        unchanged = np.eye(1, states + 1)[0]
        pull = kept * np.array(self.pull) - firmness * (start - unchanged)

        def loss(at: np.ndarray) -> float:
            move = at - start
            return float(move @ prior @ move / 2 - pull @ move - _scaled(logs, at)[rows, truth].sum())

        curvature = np.empty_like(past)
        for _ in range(8):
            probs = np.exp(_scaled(logs, weights))
            centred = logs - (probs * logs).sum(axis=1, keepdims=True)
            totals = probs.sum(axis=0)
            curvature[0, 0] = (probs * centred**2).sum()
            curvature[0, 1:] = curvature[1:, 0] = (probs * centred).sum(axis=0)
            curvature[1:, 1:] = np.diag(totals) - probs.T @ probs
            score = np.append(centred[rows, truth].sum(), np.bincount(truth, minlength=states) - totals)
            descent = score + pull - prior @ (weights - start)
            step = np.zeros_like(weights)
            step[free] = np.linalg.solve((prior + curvature)[block], descent[free])
            if small := step @ descent < 0.1:
                weights = weights + step
            else:
                now = loss(weights)
                trials = (weights + step / 2**halvings for halvings in range(12))
                weights = next((at for at in trials if loss(at) < now), weights)
            weights[0] = min(max(weights[0], _SLOPES[0]), _SLOPES[1])
            if small:
                break
        self.weights, self.precision = weights.tolist(), (past + curvature).tolist()
        self.pull = (firmness * (weights - unchanged)).tolist()
        return float(np.trace(np.linalg.solve((prior + curvature)[block], curvature[block])))


class IntervalScaling(msgspec.Struct, tag="Stretch"):
    """Widens or narrows a continuous belief about its mean until its 90% interval misses one time in ten.

    The log of the scale follows the misses, as in adaptive conformal inference. The loss is the interval
    score, in widths of the raw interval. Where the truth is a reading, a belief's `noise` is the half-width
    of the sensor's own interval, which is not stretched. All of it happens on the variable's axis.
    """

    scale: float = 1.0
    trial: PrequentialTest = msgspec.field(default_factory=PrequentialTest)

    def correct(self, belief: dict[str, Any]) -> dict[str, Any]:
        mean = belief["mean"]
        quantiles = {level: mean + self.scale * (q - mean) for level, q in belief["quantiles"].items()}
        return {"sd": self.scale * belief["sd"], "quantiles": quantiles}

    def bare(self) -> "IntervalScaling":
        return IntervalScaling(self.scale, PrequentialTest(applied=True))

    def learn(self, pairs: Sequence[Pair], turn: float = 0.0) -> None:
        gains, scale, excess, count, least = self.trial.gains, self.scale, 0.0, 0, 1e-3
        for entity, belief, truth in pairs:
            ends = [belief["quantiles"][level] - belief["mean"] for level in ("0.05", "0.95")]
            # An interval that has shrunk onto a bound may lie many of its own widths from the mean.
            if ends[1] <= ends[0] or not ends[0] <= 0 <= ends[1]:
                continue
            if noise := belief.get("noise", 0.0):
                least = _LEAST_FROM_READINGS
            raw_low, raw_high, low, high = (
                math.copysign(math.hypot(by * end, noise), end) for by in (1, scale) for end in ends
            )
            # Beyond both intervals the gain no longer changes, and a wild label would only round it away.
            reach = 2 * max(-raw_low, raw_high, -low, high)
            error = min(max(deviation(truth, belief["mean"], turn), -reach), reach)
            raw_miss = max(0.0, raw_low - error, error - raw_high)
            miss = max(0.0, low - error, error - high)
            gains.add(
                entity, 1 - (high - low + 20 * (miss - raw_miss)) / (raw_high - raw_low), miss > 0, 0.18
            )
            excess += (miss > 0) - 0.1
            count += 1
        self.trial.decide()
        gains.fade(0.09 * count / gains.inflation)
        rate = max(0.005 / gains.inflation, 6 / (gains.count + 100))
        self.scale = min(max(scale * math.exp(rate * excess), least), 1e3)
        # Forecasts that keep missing do not wait for the test, which takes days for a slow sensor.
        self.trial.applied |= least == _LEAST_FROM_READINGS and self.scale > _PLAINLY_NARROW

    def report(self) -> dict[str, Any]:
        return {"method": "intervals", **self.trial.report(), "scale": self.scale}


def raw_belief(belief: dict[str, Any]) -> dict[str, Any]:
    """The model's own, from one that was issued."""
    if "raw" not in belief:
        return belief
    return {"probs": belief["raw"]} if "probs" in belief else dict(belief["raw"])


def stopped(belief: dict[str, Any], stops: tuple[float, float]) -> dict[str, Any]:
    """A continuous belief that a correction may have taken past its variable's bounds, held to them."""
    if "raw" not in belief:
        return belief
    low, high = stops
    return belief | {
        "mean": min(max(belief["mean"], low), high),
        "sd": min(belief["sd"], (high - low) / 2),
        "quantiles": {level: min(max(it, low), high) for level, it in belief["quantiles"].items()},
    }


def shrinkage(axis: Axis, belief: dict[str, Any]) -> float:
    """The width of the model's own continuous belief, over that of the one that was issued."""
    if "raw" not in belief or not (issued := axis.to_points(belief)["sd"]):
        return 1.0
    return float(axis.to_points(belief["raw"])["sd"] / issued)


def raw_bound(axis: Axis, belief: dict[str, Any], bound: float) -> float:
    """Where a bound on a corrected belief, before that is `stopped`, lies for the model's own belief."""
    if "raw" not in belief or math.isinf(bound):
        return bound
    centre, own = (axis.to_points(each)["mean"] for each in (belief, belief["raw"]))
    return float(axis.value(own + shrinkage(axis, belief) * (axis.point(bound) - centre)))


def _scaled(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scores = weights[0] * logs + weights[1:]
    normalised: np.ndarray = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    return normalised
