"""Sensor models: how likely a reading is in each state of a categorical variable.

Every family with such a variable takes its likelihoods from here, in logarithms, so that no amount of
evidence underflows.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tracker.base.documents import PositiveDuration, Probability, Section, normalised, require_keys
from tracker.errors import Invalid, excerpt
from tracker.models import observations
from tracker.models.observations import ABSURD, absurd_reading, certainty_warning, pack
from tracker.models.scale import REACH, Scale
from tracker.models.soft_evidence import SoftEvidenceConfig, SoftEvidenceParser
from tracker.models.words import Text, Vocabulary, WordsConfig, tokenise
from tracker.numerics.gaussian import log_density
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats
from tracker.values import LARGEST, Choice, Number, Parser, Value


class GaussianConfig(Section):
    """A normal distribution of readings, in the input's own unit."""

    mean: float = Field(ge=-LARGEST, le=LARGEST)
    """The mean reading in this state."""
    sd: float = Field(gt=0, le=LARGEST)
    """The standard deviation of readings in this state."""


class MixtureComponent(GaussianConfig):
    """One normal of a state's mixture."""

    weight: Probability
    """This Gaussian's share of the mixture."""


class Switch(Section):
    """How long a two-valued sensor typically stays at each value."""

    on: PositiveDuration
    """How long it typically stays on."""
    off: PositiveDuration
    """How long it typically stays off."""


class SensorConfig(SoftEvidenceConfig):
    """An input with one sensor model, which has an entry for each state, or else direct `evidence`."""

    bernoulli: dict[str, Probability] | None = None
    """State → the probability of a yes. Readings are `yes`/`no`, `true`/`false`, `on`/`off` or 1/0."""
    categorical: dict[str, dict[str, Probability]] | None = None
    """State → reading → probability."""
    gaussian: dict[str, GaussianConfig] | None = None
    """State → the normal distribution of a numeric reading."""
    mixture: dict[str, list[MixtureComponent]] | None = None
    """State → a weighted list of normal distributions."""
    poisson: dict[str, Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """State → the mean count in one reading. Readings are whole numbers from 0."""
    switch: dict[str, Switch] | None = None
    """State → how long a yes/no sensor stays on and off. It needs `kind: held`. In an `hmm` each change is
    evidence, and so is the time without one."""
    words: WordsConfig | None = None
    """Reads text, by the counts of its terms in each state."""
    min: float | None = Field(default=None, ge=-LARGEST)
    """A smaller number is rejected."""
    max: float | None = Field(default=None, le=LARGEST)
    """A larger number is rejected."""
    outliers: float = Field(default=0.0, ge=0, lt=1)
    """The share of readings that have nothing to do with the state. They are uniform over categories and
    heavy-tailed for numbers, so a number that no state expects favours none."""
    weight: float = Field(default=1.0, ge=0, le=100)
    """The power that the likelihood is raised to. Give two sensors that repeat each other 0.5 each."""
    correlation_time: PositiveDuration | None = None
    """How long the input takes to give one independent reading's worth of evidence. By default each sample
    counts in full, and a held value in an `hmm` takes a minute. There a held score counts once, and with
    this also leaves a reading's worth in the chain for each such time that it stood."""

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
            if EMISSIONS[self.model] is not GaussianMixture and getattr(self, bound) is not None:
                raise Invalid(f"a {self.evidence or self.model} input has no {bound}", bound)
        if self.words is not None and self.outliers:
            raise Invalid("words have no outliers; raise their 'smoothing' instead", "outliers")
        if self.evidence == "hard" and self.kind == "held" and self.correlation_time:
            raise Invalid("held evidence counts once, so it has no correlation time", "correlation_time")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"min must be below max, which is {self.max:g}", "min")
        return self


class Emission:
    """A sensor model whose parameters follow the order of the states."""

    parse: Parser
    sensor: Floats
    """The parameters, as `observations` lays them out."""
    width = 1
    """How many numbers `encode` gives."""
    absurd_sds: float | None = None
    """The standard deviations at which a reading is refused, where it has any."""
    scale: Scale | None = None

    def __init__(self, name: str, config: SensorConfig, states: Sequence[str]) -> None:
        self.name = name
        self.states = states
        self.path = ("inputs", name, config.model)
        if isinstance(by_state := getattr(config, config.model), dict):
            require_keys(by_state, states, "state", *self.path)

    def encode(self, value: Value) -> Sequence[float]:
        """A reading as the numbers that `observations` takes."""
        return (value,)

    def add(self, total: Floats, value: Value, weight: float) -> None:
        """Adds `weight` · log P(value | state) to the first (states,) entries. May raise `Conflict`."""
        if not observations.add(total, self.sensor, np.array(self.encode(value), np.float64), weight):
            raise absurd_reading(self.name, value, self.absurd_sds)

    def log_likelihoods(self, values: NDArray[Any]) -> Floats:
        """(readings, states) for numbers, positions among the choices, or objects; 0 where there is none."""
        if self.width == 1:
            return observations.log_likelihoods(self.sensor, np.array(values, np.float64), np.ones(1))[0]
        result = np.zeros((len(values), len(self.states)))
        for total, value in zip(result, values, strict=True):
            if value is not None:
                self.add(total, value, 1.0)
        return result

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
        self._table = log((1 - config.outliers) * table + config.outliers / len(choices))
        self._positions = {choice: (float(index),) for index, choice in enumerate(choices)}
        self.parse = Choice(choices)
        self.sensor = pack(observations.NAMED, len(states), config.outliers, self._table)

    def encode(self, value: Value) -> Sequence[float]:
        return self._positions[value]

    def warnings(self) -> Iterable[Invalid]:
        for choice, row in zip(self._positions, self._table, strict=True):
            if ruled_out := [self.states[index] for index in np.flatnonzero(row == -math.inf).tolist()]:
                path = (*self.path, ruled_out[0], choice)
                yield certainty_warning(self.name, choice, map(repr, ruled_out), ", or set 'outliers'", *path)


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
    """Parses a whole number."""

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
        means = np.array([config.poisson[state] for state in states])
        self.sensor = pack(observations.COUNT, len(states), config.outliers, means)
        # Counts repeat by chance, and have a long upper tail.
        least, most = float(means.min()), float(means.max())
        low, high = least - REACH * math.sqrt(least), most + REACH * (math.sqrt(most) + 1)
        normals = tuple((mean, math.sqrt(mean)) for mean in means.tolist())
        self.scale = Scale(low, high, noisy=least > 1, rests=(0.0,) if least < 1 else (), normals=normals)


class GaussianMixture(Emission):
    """Numbers from one or more Gaussians in each state.

    Outliers follow one Cauchy distribution with the centre and spread of all states together. Its
    tails outlast any Gaussian's, so a reading that no state expects favours none.
    """

    absurd_sds = ABSURD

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
        peaks = np.log(share * (1 - config.outliers)) + log_density(0.0, sd)
        outlier_peak = math.log(config.outliers / (math.pi * spread)) if config.outliers else -math.inf
        rows = np.array([*zip(owner, peaks, mean, sd, strict=True), (-1, outlier_peak, centre, spread)])
        self.centre, self.spread = centre, spread
        """Of the outliers."""
        self.parse = Number(config.min, config.max)
        by_state = [[part[1:] for part in parts if part[0] == index] for index in range(len(states))]
        self.scale = Scale.of_states(by_state)
        owners = owner.astype(np.intp)
        means = np.bincount(owners, share * mean)
        variances = np.bincount(owners, share * (sd**2 + (mean - means[owners]) ** 2))
        self.sensor = pack(observations.MIXTURE, len(states), config.outliers, means, variances, rows)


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
        self.sensor, self.width = pack(observations.LOGS, len(states), 0.0), len(states)

    def encode(self, value: Value) -> Sequence[float]:
        terms = tokenise(value, self._ngrams)
        found = map(self._terms.get, dict.fromkeys(terms) if self._once else terms)
        rows = [row for row in found if row is not None]
        logs: list[float] = (self._empty + np.add.reduce(self._table.take(rows, axis=0))).tolist()
        return logs

    def warnings(self) -> Iterable[Invalid]:
        if idle := [term for term in self._terms if not term or " ".join(tokenise(term)) != term]:
            yield Invalid(
                f"no text can match {len(idle):,} of the terms, such as {excerpt(idle[0])}; write terms in "
                "lower case, with one space between words and marks",
                *self.path,
                "vocabulary",
            )


class SoftEvidence(Emission):
    """The state itself, a likelihood, or a classifier's scores. An outlier is as likely in any state."""

    def __init__(
        self, name: str, config: SensorConfig, states: Sequence[str], prior: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(name, config, states)
        if config.soft:
            self.parse = scores = SoftEvidenceParser(name, config, states)
            divisor = scores.divisor(prior or dict.fromkeys(states, 1.0))
        else:
            self.parse, divisor = Choice(states), np.ones(len(states))
        self.sensor, self.width = (
            pack(observations.SCORES, len(states), config.outliers, divisor),
            len(states),
        )

    def encode(self, value: Value) -> Sequence[float]:
        return [float(state == value) for state in self.states] if isinstance(value, str) else value


EMISSIONS: Mapping[str, type[Emission]] = {
    "bernoulli": Categorical,
    "categorical": Categorical,
    "gaussian": GaussianMixture,
    "mixture": GaussianMixture,
    "poisson": Poisson,
    "switch": Switching,
    "words": Words,
    "evidence": SoftEvidence,
}


def build_emission(
    name: str, config: SensorConfig, states: Sequence[str], prior: Mapping[str, float] | None = None
) -> Emission:
    """`prior` is what a classifier is taken to have been trained with, unless its config says."""
    if config.evidence:
        return SoftEvidence(name, config, states, prior)
    return EMISSIONS[config.model](name, config, states)
