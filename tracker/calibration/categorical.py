"""Scores of beliefs over states, as sums that pairs can be added to and taken out of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.calibration.scores import Scores, plain
from tracker.numerics.types import Floats, Indices
from tracker.values import positive_state

SMALLEST_SCORED = 1e-15
"""A smaller probability is taken as this, so that one certain miss leaves the mean log loss finite."""

_FINE = 551
"""Bins for AUROC and slope: 0.04 wide in log odds at one half, and 0.08 wide at one in a thousand."""


class CategoricalScores(Scores):
    """With two states, what is scored is the positive one.

    With more, the Brier score sums over the states, and all but it and log loss concern the likeliest state.
    A row holds each state's probability, then the index of the true one.
    """

    def __init__(self, states: Sequence[str], bins: int = 10, recent: int = 0) -> None:
        positive = positive_state(states)
        self._states, self._bins = list(states), bins
        self._positive = None if positive is None else self._states.index(positive)
        self._coarse = 4 + len(states)
        self._fine = self._coarse + 3 * bins
        super().__init__(self._fine + 3 * _FINE, recent, self._states)

    def row(self, belief: dict[str, Any], truth: str) -> list[float]:
        probs = belief["probs"]
        return [*(probs[state] for state in self._states), self._states.index(truth)]

    def load(self, stored: list[Any]) -> None:
        """Sums cannot be binned anew, so they keep the bins that they were made with."""
        if len(stored[1]):
            super().load(stored)
            self._fine = self._width - 3 * _FINE
            self._bins = (self._fine - self._coarse) // 3

    def judge(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """What is said is the scored state's probability, and the error is the Brier score."""
        probs, truth, each = rows[:, :-1], rows[:, -1].astype(np.intp), np.arange(len(rows))
        state = probs.argmax(1) if self._positive is None else self._positive
        p, hit = probs[each, state], (truth == state).astype(float)
        if self._positive is None:
            return p, hit, (probs**2).sum(1) - 2 * probs[each, truth] + 1
        return p, hit, (p - hit) ** 2

    def _outcome(self, rows: Floats) -> Indices:
        return rows[:, -1].astype(np.intp)

    def _by_outcome(self, sums: Floats) -> Floats:
        return sums[:, 4 : self._coarse]

    def _terms(self, rows: Floats) -> list[tuple[Indices | int, Floats | float]]:
        (p, hit, brier), truth = self.judge(rows), self._outcome(rows)
        given, squared = rows[np.arange(len(rows)), truth], (p - hit) ** 2
        logit = np.log(np.maximum(p, SMALLEST_SCORED) / np.maximum(1 - p, SMALLEST_SCORED))
        coarse = self._coarse + 3 * np.minimum((p * self._bins).astype(np.intp), self._bins - 1)
        fine = self._fine + 3 * (np.rint(96 * np.arcsinh(logit / 4)).astype(np.intp) + _FINE // 2)
        return [
            (0, 1.0),
            *enumerate((brier, -np.log(np.maximum(given, SMALLEST_SCORED)), squared), 1),
            *((place, 1.0) for place in (4 + truth, coarse, fine)),
            *((coarse + i, term) for i, term in enumerate((p, hit), 1)),
            *((fine + i, term) for i, term in enumerate((logit, hit), 1)),
        ]

    def _measures(self, sums: Floats) -> dict[str, Floats]:
        count = sums[:, 0]
        # Taking a pair back out can leave a rounding error below zero.
        brier, log_loss, squared = np.maximum(sums[:, 1:4].T, 0) / count
        sizes, expected, hits = _by_bin(sums[:, self._coarse : self._fine])
        rate, divisors = hits.sum(1) / count, np.maximum(sizes, 1)
        # Murphy (1973). What varies inside the bins is left over (Stephenson, Coelho and Jolliffe 2008).
        reliability = ((expected - hits) ** 2 / divisors).sum(1) / count
        resolution = ((hits - rate[:, None] * sizes) ** 2 / divisors).sum(1) / count
        uncertainty = rate * (1 - rate)
        fine = _by_bin(sums[:, self._fine :])
        fine = fine[:, :, fine[0, 0] > 0]
        return {
            "brier": brier,
            "log_loss": log_loss,
            "brier_reliability": reliability,
            "brier_resolution": resolution,
            "brier_uncertainty": uncertainty,
            "brier_within_bins": squared - reliability + resolution - uncertainty,
            "calibration_error": np.abs(expected - hits).sum(1) / count,
            "observed_over_expected": hits.sum(1) / np.maximum(expected.sum(1), 0),
            "slope": _slope(*fine),
            "auroc": _auroc(fine[2], fine[0] - fine[2]),
        }

    def _details(self, sums: Floats) -> dict[str, Any]:
        outcomes = dict(zip(self._states, map(round, self._by_outcome(sums)[0].tolist()), strict=True))
        seen = [state for state, count in outcomes.items() if count]
        sizes, expected, hits = _by_bin(sums[:, self._coarse : self._fine])
        observed = hits / sizes
        predicted = np.where(sizes[0] > 0, (expected[0] / sizes[0]).clip(0, 1), np.nan)
        columns = zip(
            sizes[0].tolist(), *map(plain, (predicted, observed[0], self._error(observed))), strict=True
        )
        return {
            "state": None if self._positive is None else self._states[self._positive],
            "outcomes": outcomes,
            "only_outcome": seen[0] if len(seen) == 1 else None,
            "reliability": [
                {
                    "low": i / self._bins,
                    "high": (i + 1) / self._bins,
                    "count": round(size),
                    "predicted": said,
                    "observed": found,
                    "error": error,
                }
                for i, (size, said, found, error) in enumerate(columns)
            ],
        }


def _by_bin(sums: Floats) -> Floats:
    """(samples, 3 × bins) → (3, samples, bins)."""
    return sums.reshape(len(sums), -1, 3).transpose(2, 0, 1)


def _auroc(hits: Floats, misses: Floats) -> Floats:
    """Pairs in one bin count as ties."""
    return np.asarray((hits * (misses.cumsum(1) - misses / 2)).sum(1) / (hits.sum(1) * misses.sum(1)))


def _slope(sizes: Floats, logits: Floats, hits: Floats) -> Floats:
    """Of a logistic regression of outcomes on log odds (Cox 1958); NaN where outcomes do not overlap."""
    slopes = np.full(len(sizes), np.nan)
    misses = sizes - hits
    hit_below_miss = np.any((hits.cumsum(1) > hits) & (misses > 0), axis=1)
    finite = np.asarray(hit_below_miss & np.any((misses.cumsum(1) > misses) & (hits > 0), axis=1))
    if not finite[0]:
        return slopes
    x = logits / np.maximum(sizes, 1)
    rate = hits[0].sum() / sizes[0].sum()
    whole = _fit(np.array([[np.log(rate / (1 - rate))], [0.0]]), x[:1], sizes[:1], hits[:1])
    slopes[finite] = _fit(whole.repeat(finite.sum(), 1), x[finite], sizes[finite], hits[finite])[1]
    return slopes


def _fit(line: Floats, x: Floats, sizes: Floats, hits: Floats) -> Floats:
    """Newton's method from `line` (2, samples), intercepts and slopes. Long steps are shortened."""
    for _ in range(60):
        p = 1 / (1 + np.exp(-line[0, :, None] - line[1, :, None] * x))
        residual, w = hits - sizes * p, sizes * p * (1 - p)
        g0, g1, wx = residual.sum(1), (residual * x).sum(1), w * x
        h0, h1, h2 = w.sum(1), wx.sum(1), (wx * x).sum(1)
        step = np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]) / (h0 * h2 - h1 * h1)
        length = np.sqrt(np.abs(step[0] * g0 + step[1] * g1) / h0)
        line = line + step / np.maximum(length, 1)
        if not (length > 1e-3).any():
            break
    return np.where(length > 1e-3, np.nan, line)
