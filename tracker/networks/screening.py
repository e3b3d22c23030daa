"""Bayes' rule for one test of one condition."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from tracker.errors import TrackerError

CURVE = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(frozen=True)
class Screening:
    """A quantity that is undefined, such as the posterior after a result that cannot happen, is None."""

    prevalence: float
    sensitivity: float
    specificity: float
    threshold: float = 0.5
    """The posterior that counts as breaking even."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise TrackerError(
                    f"the {name} must be from 0 to 1, or a percentage such as 95%, not {value:g}"
                )

    def _likelihoods(self, positive: bool) -> tuple[float, float]:
        """Of a result, with the condition and without it."""
        if positive:
            return self.sensitivity, 1 - self.specificity
        return 1 - self.sensitivity, self.specificity

    def _joint(self, positive: bool) -> tuple[float, float]:
        present, absent = self._likelihoods(positive)
        return self.prevalence * present, (1 - self.prevalence) * absent

    def posterior(self, positive: bool = True) -> float | None:
        """P(condition | result). After a positive result, this is the positive predictive value."""
        present, absent = self._joint(positive)
        return _ratio(present, present + absent)

    @property
    def negative_predictive_value(self) -> float | None:
        present, absent = self._joint(False)
        return _ratio(absent, present + absent)

    @property
    def break_even_prevalence(self) -> float | None:
        """Where the posterior after a positive result reaches the threshold."""
        false = self.threshold * (1 - self.specificity)
        return _ratio(false, false + (1 - self.threshold) * self.sensitivity)

    def summary(self) -> dict[str, Any]:
        curve = [replace(self, prevalence=at) for at in sorted({*CURVE, self.prevalence})]
        return asdict(self) | {
            "posterior": {"positive": self.posterior(True), "negative": self.posterior(False)},
            "positive_predictive_value": self.posterior(True),
            "negative_predictive_value": self.negative_predictive_value,
            "positive_rate": sum(self._joint(True)),
            "likelihood_ratio": {
                "positive": _ratio(*self._likelihoods(True)),
                "negative": _ratio(*self._likelihoods(False)),
            },
            "break_even_prevalence": self.break_even_prevalence,
            "curve": [
                {"prevalence": at.prevalence, "positive": at.posterior(True), "negative": at.posterior(False)}
                for at in curve
            ],
        }
