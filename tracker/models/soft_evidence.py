"""Evidence that speaks of a variable's states directly, so that it needs no sensor model.

A classifier that was trained where the states had the shares π gives p(state | x) ∝ π(state) · p(x | state).
Its likelihood is therefore p / π, which carries over to a model with any other prior.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from tracker.base.documents import Probability, normalised, require_keys
from tracker.config.model import InputConfig
from tracker.errors import Invalid, excerpt, require_known
from tracker.numerics.types import Floats
from tracker.values import Choice, Number, is_missing, positive_state


class SoftEvidenceConfig(InputConfig):
    """An input that may speak of the states directly, in place of having a sensor model."""

    evidence: Literal["hard", "likelihood", "classifier"] | None = None
    """Makes a reading speak of the states directly: the state itself, a likelihood for each state, or a
    classifier's probabilities. A classifier is always held."""
    trained_prior: dict[str, Probability] | None = None
    """Each state's share of the classifier's training data; by default, the model's prior."""
    positive: str | None = None
    """The one of two states that a bare number speaks for; by default the second, unless the first is `yes`,
    `true`, `on` or `1`. It must be given where the first is `present` or `positive`."""

    @property
    def soft(self) -> bool:
        return self.evidence in ("likelihood", "classifier")

    @model_validator(mode="before")
    @classmethod
    def _a_classifier_is_held(cls, data: Any) -> Any:
        scored = isinstance(data, Mapping) and data.get("evidence") == "classifier"
        return {"kind": "held", **data} if scored else data

    @model_validator(mode="after")
    def _settings_suit_the_evidence(self) -> Self:
        if self.trained_prior is not None and self.evidence != "classifier":
            raise Invalid("only an input with 'evidence: classifier' has this", "trained_prior")
        if self.positive is not None and not self.soft:
            raise Invalid("only a classifier or a likelihood has this", "positive")
        if self.evidence == "classifier" and self.kind != "held":
            raise Invalid("a classifier's new score replaces its last, so its kind is held", "kind")
        return self


class SoftEvidenceParser:
    """Parses a number for each state, given by name, into a list in the order of the states.

    With two states, a bare number is the positive one's probability, or else its likelihood ratio.
    """

    def __init__(self, name: str, config: SoftEvidenceConfig, states: Sequence[str]) -> None:
        self._path = ("inputs", name)
        self._config = config
        self.states = states
        self._state = Choice(states)
        self._classifier = config.evidence == "classifier"
        self._number = Number(0.0, 1.0 if self._classifier else None)
        self._key = "probs" if self._classifier else "likelihood"
        self.form = f"{self._key} of {', '.join(states)}"
        if config.positive is not None:
            if len(states) != 2:
                raise Invalid("a bare number can score only two states", *self._path, "positive")
            require_known("state", config.positive, states, *self._path, "positive")
        # The second state is the default, so a first that only sounds affirmative leaves a number ambiguous.
        ambiguous = states[0].casefold() in ("present", "positive")
        self._positive = config.positive or (None if ambiguous else positive_state(states))

    def __call__(self, raw: object) -> list[float] | None:
        if isinstance(raw, dict):
            inner = raw.get(self._key)
            return self._named(inner if isinstance(inner, dict) and len(raw) == 1 else raw)
        if is_missing(raw):
            return None
        if self._positive is None or isinstance(raw, list):
            hint = "; for a bare number, set the input's 'positive' state" if len(self.states) == 2 else ""
            example = f'{{"{self.states[0]}": 0.2, …}}'
            raise ValueError(f"expected a number for each state, as {example}, not {excerpt(raw)}{hint}")
        score = self._number(raw) or 0.0
        other = 1.0 - score if self._classifier else 1.0
        return [score, other] if self._positive == self.states[0] else [other, score]

    def divisor(self, prior: Mapping[str, float]) -> Floats:
        """(states,): what turns parsed scores into likelihoods. `prior` is the model's own."""
        if not self._classifier:
            return np.ones(len(self.states))
        path = (*self._path, "trained_prior")
        if self._config.trained_prior is not None:
            require_keys(self._config.trained_prior, self.states, "state", *path)
            prior = normalised(self._config.trained_prior, *path)
        shares: Floats = np.array([prior[state] for state in self.states])
        if shares.min() < 1e-100:
            never = self.states[int(shares.argmin())]
            raise Invalid(f"a prior of 0 cannot be divided out; give {never!r} a 'trained_prior'", *path)
        shares /= shares.sum()
        return shares

    def _named(self, raw: dict[object, object]) -> list[float]:
        scores: dict[str, float] = {}
        for key, value in raw.items():
            state, score = self._state(key), self._number(value)
            if state is None or score is None or state in scores:
                raise ValueError(f"expected one number for each state, not {excerpt(raw)}")
            scores[state] = score
        absent = [state for state in self.states if state not in scores]
        if self._classifier and len(absent) == 1:
            scores[absent[0]] = max(0.0, 1 - sum(scores.values()))
        require_keys(scores, self.states, "state")
        if self._classifier:
            scores = normalised(scores)
        elif not any(scores.values()):
            raise ValueError("a likelihood cannot be 0 for every state")
        return [scores[state] for state in self.states]
