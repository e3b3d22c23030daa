"""Running scores of beliefs against true values. A weight of -1 takes a pair back out."""

import math
from collections.abc import Sequence
from typing import Any

SMALLEST_SCORED = 1e-15
"""Log loss takes a smaller probability as this, so that one certain miss leaves the mean finite."""


class CategoricalScores:
    """With two states, the Brier score and the bins are those of the second, or of `yes` if that is first.

    With more, the Brier score sums over the states, and the bins are those of the likeliest state.
    """

    def __init__(self, states: Sequence[str], bins: int) -> None:
        first_is_positive = states[0].casefold() in ("yes", "true", "on", "1", "present", "positive")
        self._positive = states[not first_is_positive] if len(states) == 2 else None
        self.sums: dict[str, Any] = {
            "brier": 0.0,
            "log_loss": 0.0,
            "bins": [[0, 0.0, 0] for _ in range(bins)],
        }

    def add(self, belief: dict[str, Any], truth: str, weight: int) -> None:
        probs: dict[str, float] = belief["probs"]
        state = self._positive or max(probs, key=probs.__getitem__)
        squared = sum((p - (name == truth)) ** 2 for name, p in probs.items())
        self.sums["brier"] += weight * (squared / 2 if self._positive else squared)
        self.sums["log_loss"] -= weight * math.log(max(probs[truth], SMALLEST_SCORED))
        bins = self.sums["bins"]
        cell = bins[min(int(probs[state] * len(bins)), len(bins) - 1)]
        cell[0] += weight
        cell[1] += weight * probs[state]
        cell[2] += weight * (state == truth)

    def report(self) -> dict[str, Any]:
        bins = self.sums["bins"]
        count = sum(cell[0] for cell in bins)
        return {
            "count": count,
            "brier": _mean(self.sums["brier"], count),
            "log_loss": _mean(self.sums["log_loss"], count),
            "state": self._positive,
            "reliability": [
                {
                    "low": i / len(bins),
                    "high": (i + 1) / len(bins),
                    "count": size,
                    "predicted": _mean(predicted, size),
                    "observed": _mean(observed, size),
                }
                for i, (size, predicted, observed) in enumerate(bins)
            ],
        }


class ContinuousScores:
    """How often the 90% interval holds the truth, how wide it is, and the error of the mean."""

    def __init__(self, circular: bool) -> None:
        self._circular = circular
        self.sums: dict[str, Any] = {"count": 0, "covered": 0, "width": 0.0, "squared": [0.0, 0.0]}

    def add(self, belief: dict[str, Any], truth: float, weight: int) -> None:
        low, high = belief["quantiles"]["0.05"], belief["quantiles"]["0.95"]
        error, above_low = truth - belief["mean"], truth - low
        if self._circular:
            error, above_low = math.remainder(error, math.tau), above_low % math.tau
        self.sums["count"] += weight
        self.sums["covered"] += weight * (0 <= above_low <= high - low)
        self.sums["width"] += weight * (high - low)
        # A sum and its rounding error, so that correcting a wild label gives back the errors that it dwarfed.
        terms = [*self.sums["squared"], weight * error**2]
        total = math.fsum(terms)
        self.sums["squared"] = [total, math.fsum([*terms, -total])]

    def report(self) -> dict[str, Any]:
        count = self.sums["count"]
        squared = _mean(self.sums["squared"][0], count)
        return {
            "count": count,
            "level": 0.9,
            "coverage": _mean(self.sums["covered"], count),
            "width": _mean(self.sums["width"], count),
            "rmse": squared and math.sqrt(squared),
        }


def _mean(total: float, count: int) -> float | None:
    # Taking a pair back out can leave a rounding error below zero.
    return max(0.0, total / count) if count else None
