"""Tests, after every few labels, whether a variable's issued beliefs still match what happens.

Each check sums outcome minus probability for one kind of event, and compares the sum with Robbins's
normal-mixture boundary, which holds however often it is looked at. The variance is estimated, so the
error rate is approximate; benchmarks/drift.py measures it.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from tracker.calibration.continuous import deviation
from tracker.calibration.drift_blocks import Blocks

FALSE_ALARMS = 0.05
_TOLERANCE = 0.1
"""A rare event's rate may be off by this share without counting as evidence."""
_MIXTURE = 10.0
"""The information near which the boundary starts to be tight."""

Pair = tuple[str, dict[str, Any], Any]
"""An entity, a belief about it, and the truth."""


class DriftTest(msgspec.Struct):
    """Whether one kind of event happens as often as it was said to."""

    residuals: Blocks = msgspec.field(default_factory=Blocks)
    expected: float = 0.0
    spread: float = 0.0
    """The sum of p(1 − p), faded as the residuals are."""
    variance: float = 0.0
    """The same, faded as their squares are."""

    def add(self, events: Sequence[tuple[str, float, bool]]) -> None:
        spread = 0.0
        for entity, chance, happened in events:
            variance = chance * (1 - chance)
            self.residuals.add(entity, happened - chance, happened, 2 * variance)
            self.expected += chance
            spread += variance
        factor = self.residuals.fade(spread / self.residuals.inflation)
        self.expected *= factor
        self.spread = (self.spread + spread) * factor
        self.variance = (self.variance + spread) * factor**2

    def evidence(self) -> tuple[float, float]:
        """The log of the e-value, and the excess over the tolerance in standard errors."""
        residuals = self.residuals
        # While a rare event has yet to happen its residuals are all small, so the stated variance is a floor.
        information = max(self.variance, residuals.squares)
        mixture = _MIXTURE * residuals.inflation
        excess = max(0.0, abs(residuals.total) - _TOLERANCE * self.spread)
        z = excess / math.sqrt(residuals.inflation * (information + _MIXTURE))
        # A sum that fades gets a fresh chance in each span of its memory, which the last term pays for.
        return z * z / 2 - math.log1p(information / mixture) / 2 - 2 * math.log1p(residuals.age), z


class Drift(msgspec.Struct):
    """One variable's checks. They start again at each verdict, so that clearing rests on newer labels."""

    checks: dict[str, DriftTest] = {}
    count: int = 0
    cause: dict[str, Any] | None = None
    """The check that failed, while drift is raised."""
    needed: int = 0
    """How many labels must look sound to clear it."""

    def learn(self, pairs: Sequence[Pair], turn: float = 0.0) -> bool:
        """True if drift was raised or cleared."""
        events: dict[str, list[tuple[str, float, bool]]] = {}
        for entity, belief, truth in pairs:
            for name, chance, happened in _events(belief, truth, turn):
                events.setdefault(name, []).append((entity, chance, happened))
        for name, rows in events.items():
            self.checks.setdefault(name, DriftTest()).add(rows)
        self.count += len(pairs)
        evidence = {name: check.evidence() for name, check in self.checks.items()}
        if not evidence:
            return False
        was_active = self.cause is not None
        worst = max(evidence, key=evidence.__getitem__)
        if evidence[worst][0] >= math.log(len(evidence) / FALSE_ALARMS):
            check = self.checks[worst]
            observed = max(0.0, check.expected + check.residuals.total)
            self.cause = {"check": worst, "observed": observed, "expected": check.expected}
            self.needed = 2 * round(self.count / (1 + check.residuals.age))
        elif was_active and self.count >= self.needed and all(z < 1 for _, z in evidence.values()):
            self.cause = None
        elif was_active and self.count >= 2 * self.needed:
            # Undecided, perhaps for labels from before a repair, so a longer trial starts without them.
            self.needed *= 2
        else:
            return False
        self.checks, self.count = {}, 0
        return was_active != (self.cause is not None)

    def report(self) -> dict[str, Any]:
        return {"active": self.cause is not None, **(self.cause or {})}


def _events(belief: dict[str, Any], truth: Any, turn: float) -> list[tuple[str, float, bool]]:
    if probs := belief.get("probs"):
        likeliest = max(probs, key=probs.__getitem__)
        states = list(probs)[len(probs) == 2 :]
        rates = [(f"rate of {state}", probs[state], state == truth) for state in states]
        return [*rates, ("likeliest state is right", probs[likeliest], likeliest == truth)]
    low, median, high = (belief["quantiles"][level] for level in ("0.05", "0.5", "0.95"))
    if low == high:
        return []
    value = belief["mean"] + deviation(truth, belief["mean"], turn)
    return [
        ("outside the 90% interval", 0.1, not low <= value <= high),
        ("above the median", 0.5, value > median),
    ]
