"""Sensor models: how likely a reading is in each state of a categorical variable.

Every family with such a variable weighs its readings here, in logarithms, so that no amount of
evidence underflows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tracker.documents import PositiveDuration, Probability, Section, normalised, require_keys
from tracker.errors import Invalid, excerpt
from tracker.estimators.protocol import Conflict, Parser, Value
from tracker.estimators.verdicts import Scores, VerdictConfig
from tracker.estimators.words import Text, Vocabulary, WordsConfig, tokenise
from tracker.kernels import kernel
from tracker.values import LARGEST, Choice, Number

Floats = NDArray[np.float64]

ABSURD = 100.0
"""A reading this many standard deviations from everything expected is a fault, not evidence."""


class Gaussian(Section):
    mean: float = Field(ge=-LARGEST, le=LARGEST)
    sd: float = Field(gt=0, le=LARGEST)


class Component(Gaussian):
    weight: Probability


class Switch(Section):
    """How long a two-valued sensor typically stays at each value."""

    on: PositiveDuration
    off: PositiveDuration


class SensorConfig(VerdictConfig):
    """An input with one sensor model, which has an entry for each state, or else direct `evidence`."""

    bernoulli: dict[str, Probability] | None = None
    """State → the probability of a yes."""
    categorical: dict[str, dict[str, Probability]] | None = None
    gaussian: dict[str, Gaussian] | None = None
    mixture: dict[str, list[Component]] | None = None
    poisson: dict[str, Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """State → the mean count in one reading."""
    switch: dict[str, Switch] | None = None
    words: WordsConfig | None = None
    min: float | None = Field(default=None, ge=-LARGEST)
    max: float | None = Field(default=None, le=LARGEST)
    outliers: float = Field(default=0.0, ge=0, lt=1)
    """The share of readings that have nothing to do with the state."""
    weight: float = Field(default=1.0, ge=0, le=100)
    """The power that the likelihood is raised to: below 1 where other inputs say the same thing."""
    correlation_time: PositiveDuration | None = None
    """How long the input takes to give one independent reading's worth of evidence."""

    @property
    def model(self) -> str:
        """The key that holds the sensor model."""
        return next(key for key in EMISSIONS if getattr(self, key) is not None)

    @model_validator(mode="after")
    def _is_one_sensor(self) -> Self:
        if sum(getattr(self, name) is not None for name in EMISSIONS) != 1:
            raise Invalid(f"an input needs exactly one of: {', '.join(EMISSIONS)}")
        if self.kind == "control":
            raise Invalid("these inputs take no controls; an hmm lists them under 'controls'", "kind")
        if self.switch is not None and (self.kind != "held" or self.outliers or self.correlation_time):
            raise Invalid("a switch needs 'kind: held', and has no outliers or correlation time", "switch")
        for bound in ("min", "max"):
            if EMISSIONS[self.model] is not Mixture and getattr(self, bound) is not None:
                raise Invalid(f"a {self.evidence or self.model} input has no {bound}", bound)
        if self.words is not None and self.outliers:
            raise Invalid("words have no outliers; raise their 'smoothing' instead", "outliers")
        if self.evidence and self.kind == "held" and self.correlation_time:
            raise Invalid("held evidence counts once, so it has no correlation time", "correlation_time")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"min must be below max, which is {self.max:g}", "min")
        return self


class Emission(ABC):
    """A sensor model whose parameters follow the order of the states."""

    parse: Parser

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        self.name = name
        self.states = states
        self.path = ("inputs", name, config.model)
        if isinstance(by_state := getattr(config, config.model), dict):
            require_keys(by_state, states, "state", *self.path)

    @abstractmethod
    def add(self, total: Floats, value: Value, weight: float) -> None:
        """Adds `weight` · log P(value | state) to the first (states,) entries. May raise `Conflict`."""

    def log_likelihoods(self, values: NDArray[Any]) -> Floats:
        """(readings, states) for numbers, positions among the choices, or objects; 0 where there is none."""
        result = np.zeros((len(values), len(self.states)))
        for total, value in zip(result, values, strict=True):
            if value is not None:
                self.add(total, value, 1.0)
        return result

    def innovation(self, belief: Floats, value: Value) -> tuple[float, float] | None:
        """A reading's error under a (states,) belief, scaled to a mean square of 1, and that scale."""
        return None

    def warm_up(self) -> None:
        """Compiles the kernel behind `add`."""
        _add_row(np.zeros(1), np.zeros(1), 1.0)

    def warnings(self) -> Iterable[Invalid]:
        return ()


class Categorical(Emission):
    """Named readings. An outlier is any of them with equal chance."""

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        super().__init__(name, config, states)
        chances = config.bernoulli or {s: t.on / (t.on + t.off) for s, t in (config.switch or {}).items()}
        rows = config.categorical or {s: {"no": 1 - p, "yes": p} for s, p in chances.items()}
        choices = list(rows[states[0]])
        for state in states:
            require_keys(rows[state], choices, "reading", *self.path, state)
        rows = {state: normalised(rows[state], *self.path, state) for state in states}
        table = np.array([[rows[state][choice] for state in states] for choice in choices])
        with np.errstate(divide="ignore"):
            self._table = np.log((1 - config.outliers) * table + config.outliers / len(choices))
        self._rows = dict(zip(choices, self._table, strict=True))
        self.parse = Choice(choices)

    def add(self, total: Floats, value: Value, weight: float) -> None:
        _add_row(total, self._rows[value], weight)

    def log_likelihoods(self, values: Floats) -> Floats:
        missing = np.isnan(values)
        return np.where(missing[:, None], 0.0, self._table[np.where(missing, 0, values).astype(np.intp)])

    def innovation(self, belief: Floats, value: Value) -> tuple[float, float] | None:
        return pearson(float(belief @ np.exp(self._rows[value])), len(self._rows)), 1.0

    def warnings(self) -> Iterable[Invalid]:
        for choice, row in self._rows.items():
            if ruled_out := [state for state, log in zip(self.states, row, strict=True) if log == -math.inf]:
                yield Invalid(
                    f"a single reading of {self.name} = {choice!r} would rule out "
                    f"{' and '.join(map(repr, ruled_out))} with certainty; no sensor is perfect, "
                    "so use a small probability in place of 0, or set 'outliers'",
                    *self.path,
                    ruled_out[0],
                    choice,
                )


def pearson(chance: float, choices: int) -> float:
    """The size of Pearson's residual for a named reading that had this chance. Its mean square is 1."""
    return math.sqrt(max(0.0, 1 - chance) / max(chance, 1e-12) / max(1, choices - 1))


class Switching(Categorical):
    """An on/off sensor that reports its changes. Without a history, it is on for its share of the time."""

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        super().__init__(name, config, states)
        assert config.switch is not None
        self.leaving = {
            "yes": np.array([1 / config.switch[state].on for state in states]),
            "no": np.array([1 / config.switch[state].off for state in states]),
        }
        """Value → (states,) rate per second at which the sensor leaves it."""


class Count(Number):
    form = "count"

    def __call__(self, raw: object) -> float | None:
        number = super().__call__(raw)
        if number is not None and not number.is_integer():
            raise ValueError(f"{number:g} is not a whole number")
        return number


class Poisson(Emission):
    """Counts. Outliers have P(k) = m / ((k + m)(k + m + 1)), whose median is about the mean of means, m."""

    parse = Count(0.0)

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        super().__init__(name, config, states)
        assert config.poisson is not None
        self._means = np.array([config.poisson[state] for state in states])
        self._outliers = config.outliers

    def add(self, total: Floats, value: Value, weight: float) -> None:
        if not _add_count(total, self._means, self._outliers, float(value), weight):
            raise Conflict(f"{self.name} = {value:g} is absurdly far from what any state expects")

    def log_likelihoods(self, values: Floats) -> Floats:
        result = np.zeros((len(values), len(self.states)))
        _add_counts(result, self._means, self._outliers, np.array(values, dtype=np.float64))
        return result

    def innovation(self, belief: Floats, value: Value) -> tuple[float, float] | None:
        return standardised(belief, self._means, self._means, float(value))

    def warm_up(self) -> None:
        _add_count(np.zeros(len(self.states)), self._means, 0.0, 0.0, 1.0)


class Mixture(Emission):
    """Numbers from one or more Gaussians in each state.

    Outliers follow one Cauchy distribution with the centre and spread of all states together. Its
    tails outlast any Gaussian's, so a reading that no state expects favours none.
    """

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        super().__init__(name, config, states)
        parts = []
        for index, state in enumerate(states):
            if config.gaussian is not None:
                parts.append((index, 1.0, config.gaussian[state].mean, config.gaussian[state].sd))
                continue
            components = (config.mixture or {})[state]
            shares = normalised({str(i): c.weight for i, c in enumerate(components)}, *self.path, state)
            parts += [(index, w, c.mean, c.sd) for w, c in zip(shares.values(), components, strict=True) if w]
        owner, share, mean, sd = np.array(sorted(parts)).T
        centre = np.average(mean, weights=share)
        spread = math.hypot(*(np.sqrt(share / len(states)) * np.hypot(sd, mean - centre)))
        peaks = np.log(share * (1 - config.outliers)) - np.log(sd) - 0.5 * math.log(2 * math.pi)
        outlier_peak = math.log(config.outliers / (math.pi * spread)) if config.outliers else -math.inf
        self._components = np.array(
            [*zip(owner, peaks, mean, sd, strict=True), (-1.0, outlier_peak, centre, spread)]
        )
        self.parse = Number(config.min, config.max)
        owners = owner.astype(np.intp)
        self._means = np.bincount(owners, share * mean).astype(np.float64)
        spreads = np.bincount(owners, share * (sd**2 + (mean - self._means[owners]) ** 2))
        self._variances = spreads.astype(np.float64)

    def innovation(self, belief: Floats, value: Value) -> tuple[float, float] | None:
        return standardised(belief, self._means, self._variances, float(value))

    def add(self, total: Floats, value: Value, weight: float) -> None:
        if not _add_mixture(total, self._components, value, weight):
            raise Conflict(
                f"{self.name} = {value:g} is over {ABSURD:g} standard deviations from what any state expects"
            )

    def log_likelihoods(self, values: Floats) -> Floats:
        result = np.zeros((len(values), len(self.states)))
        _add_mixtures(result, self._components, np.array(values, dtype=np.float64))
        return result

    def warm_up(self) -> None:
        _add_mixture(np.zeros(len(self.states)), self._components, 0.0, 1.0)


class Words(Emission):
    """Text as a bag of terms, multinomial or Bernoulli. Terms outside the vocabulary are ignored."""

    parse = Text()

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        super().__init__(name, config, states)
        assert config.words is not None
        try:
            vocabulary = Vocabulary.read(config.words.vocabulary, states)
        except Invalid as error:
            raise Invalid(f"{config.words.vocabulary}: {error}", *self.path, "vocabulary") from None
        self._terms, self._ngrams = vocabulary.terms, vocabulary.ngrams
        self._once = vocabulary.documents is not None
        self._empty, self._table = vocabulary.log_weights(config.words.smoothing)
        if config.words.bias is not None:
            require_keys(config.words.bias, states, "state", *self.path, "bias")
            self._empty += [config.words.bias[state] for state in states]

    def add(self, total: Floats, value: Value, weight: float) -> None:
        terms = tokenise(value, self._ngrams)
        found = map(self._terms.get, dict.fromkeys(terms) if self._once else terms)
        rows = [row for row in found if row is not None]
        _add_row(total, self._empty + self._table.take(rows, axis=0).sum(axis=0), weight)

    def warnings(self) -> Iterable[Invalid]:
        if idle := [term for term in self._terms if not term or " ".join(tokenise(term)) != term]:
            yield Invalid(
                f"no text can match {len(idle):,} of the terms, such as {excerpt(idle[0])}; write terms in "
                "lower case, with one space between words and marks",
                *self.path,
                "vocabulary",
            )


class Verdict(Emission):
    """The state itself, a likelihood, or a classifier's scores. An outlier is as likely in any state."""

    def __init__(
        self, name: str, config: SensorConfig, states: Sequence[str], prior: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(name, config, states)
        self._outliers = config.outliers
        if config.soft:
            self.parse = scores = Scores(name, config, states)
            self._divisor = scores.divisor(prior or dict.fromkeys(states, 1.0))
        else:
            self.parse, self._divisor = Choice(states), np.ones(len(states))

    def add(self, total: Floats, value: Value, weight: float) -> None:
        scores = [state == value for state in self.states] if isinstance(value, str) else value
        _add_scores(total, np.array(scores, dtype=np.float64), self._divisor, self._outliers, weight)

    def warm_up(self) -> None:
        self.add(np.zeros(len(self.states)), self.states[0], 1.0)


EMISSIONS: Mapping[str, type[Emission]] = {
    "bernoulli": Categorical,
    "categorical": Categorical,
    "gaussian": Mixture,
    "mixture": Mixture,
    "poisson": Poisson,
    "switch": Switching,
    "words": Words,
    "evidence": Verdict,
}


def build_emission(
    name: str, config: SensorConfig, states: Sequence[str], prior: Mapping[str, float] | None = None
) -> Emission:
    """`prior` is what a classifier is taken to have been trained with, unless its config says."""
    if config.evidence:
        return Verdict(name, config, states, prior)
    return EMISSIONS[config.model](name, config, states)


@kernel()
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    high, low = max(a, b), min(a, b)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


@kernel()
def _add_row(total: Floats, row: Floats, weight: float) -> None:
    if weight > 0:  # 0 · log 0 would be NaN.
        for i in range(len(row)):
            total[i] += weight * row[i]


@kernel()
def _add_scores(total: Floats, scores: Floats, divisor: Floats, outliers: float, weight: float) -> None:
    if weight > 0:
        # The reading's likelihood averaged over the states: 1 for a classifier, under its own prior.
        score_sum = divisor_sum = 0.0
        for i in range(len(scores)):
            score_sum += scores[i]
            divisor_sum += divisor[i]
        unrelated = outliers * score_sum / divisor_sum
        for i in range(len(scores)):
            total[i] += weight * np.log((1 - outliers) * scores[i] / divisor[i] + unrelated)


@kernel()
def _add_mixture(total: Floats, components: Floats, x: float, weight: float) -> bool:
    """Whether x was plausible enough to add.

    Rows of `components` are (state, log peak density, mean, sd), sorted by state; the last is the outliers'.
    """
    last = len(components) - 1
    floor = components[last, 1]
    if floor > -math.inf:
        floor -= 2 * math.log(math.hypot(1.0, (x - components[last, 2]) / components[last, 3]))
    else:
        nearest = math.inf
        for k in range(last):
            nearest = min(nearest, abs(x - components[k, 2]) / components[k, 3])
        if nearest > ABSURD:
            return False
    density = floor
    for k in range(last):
        z = min(abs(x - components[k, 2]) / components[k, 3], 1e100)
        density = log_add(density, components[k, 1] - 0.5 * z * z)
        if components[k + 1, 0] != components[k, 0]:
            total[int(components[k, 0])] += weight * density
            density = floor
    return True


@kernel()
def _add_mixtures(totals: Floats, components: Floats, values: Floats) -> None:
    for t in range(len(values)):
        if not math.isnan(values[t]):
            _add_mixture(totals[t], components, values[t], 1.0)


@kernel()
def _add_count(total: Floats, means: Floats, outliers: float, count: float, weight: float) -> bool:
    """Whether the count was plausible enough to add."""
    centre, best = 0.0, -math.inf
    factorial = math.lgamma(count + 1)
    for mean in means:
        centre += mean / len(means)
        best = max(best, count * math.log(mean) - mean - factorial)
    if outliers == 0 and best < -0.5 * ABSURD**2:
        return False
    floor = np.log(outliers * centre / (count + centre) / (count + centre + 1))
    for i in range(len(means)):
        own = count * math.log(means[i]) - means[i] - factorial + math.log1p(-outliers)
        total[i] += weight * log_add(own, floor)
    return True


@kernel()
def _add_counts(totals: Floats, means: Floats, outliers: float, counts: Floats) -> None:
    for t in range(len(counts)):
        if not math.isnan(counts[t]):
            _add_count(totals[t], means, outliers, counts[t], 1.0)


@kernel()
def standardised(belief: Floats, means: Floats, variances: Floats, x: float) -> tuple[float, float]:
    mean = variance = 0.0
    for i in range(len(means)):
        mean += belief[i] * means[i]
    for i in range(len(means)):
        variance += belief[i] * (variances[i] + (means[i] - mean) ** 2)
    sd = math.sqrt(max(variance, 1e-300))
    return (x - mean) / sd, sd
