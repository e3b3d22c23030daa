"""A risk score: the log-odds of a state are a sum of curves, one for each input's latest value."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tracker.config.model import InputConfig, ModelConfig
from tracker.errors import Invalid
from tracker.estimators.capabilities import Sample
from tracker.estimators.fitting import Fitter
from tracker.estimators.lazy import Mapped
from tracker.estimators.protocol import Beliefs, Conversions, Estimator, Input, Step, Variable
from tracker.models.scale import Scale, normals_at
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats
from tracker.values import Choice, Number

_SUREST = 30.0
"""The largest log-odds, at which neither probability rounds to 0 or 1."""
_FITTED_POINTS = 6
_ORDER = "order of inputs"
_NEGLIGIBLE = 0.1
"""Log-odds, which change a probability by a tenth of itself at most."""


class Term(InputConfig):
    """What an input adds to the log-odds: straight between the points, and level beyond them."""

    at: list[float] = Field(default_factory=list)
    """Ascending values of the input, at which the curve has its points."""
    states: list[str] = Field(default_factory=list)
    """In place of `at`, for an input that names a state."""
    adds: list[float] = Field(default_factory=list)
    """What each value or state adds to the log-odds. Empty in a model that is yet to be fitted."""
    unseen: float = 0.0
    """What it adds while it has no value."""

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        if self.at and self.states:
            raise Invalid("an input has either `at`, for numbers, or `states`")
        if len(self.adds) != len(self.at or self.states):
            raise Invalid(f"this needs one number for each of `{'at' if self.at else 'states'}`", "adds")
        if any(low >= high for low, high in pairwise(self.at)):
            raise Invalid("these must ascend", "at")
        if len(set(self.states)) < len(self.states):
            raise Invalid("a state is named twice", "states")
        return self


class LogitConfig(ModelConfig):
    """An additive logistic model of a variable with two states."""

    variable: str
    """The belief's name."""
    states: list[str] = Field(default=["no", "yes"], min_length=2, max_length=2)
    """Its two states."""
    intercept: float = 0.0
    """The log-odds of the second state, before the inputs add theirs."""
    inputs: dict[str, Term] = Field(default_factory=dict)
    """Name → the curve of its latest value."""


class Logit(Estimator[Floats]):
    """A state holds each input's latest value or NaN, and last the intercept's shift by a given prior."""

    Config = LogitConfig
    temporal = False
    fitter = Fitter("tracker.learning.risk:fit_risk_model", ("label", "states", "inputs", "start"))
    config: LogitConfig

    def __init__(self, config: LogitConfig) -> None:
        super().__init__(config)
        if config.states[0] == config.states[1]:
            raise Invalid("a state is named twice", "states")
        terms = {name: Term() for name in config.derived} | config.inputs
        if not (terms or config.learned):
            raise Invalid("a logit needs inputs")
        learned = [name for name, sensor in config.learned.items() if not sensor.checks]
        terms = {name: terms[name] for name in terms if name not in learned}
        terms |= {name: config.inputs.get(name, Term()) for name in learned}
        for name in (*config.derived, *learned):
            # Held, so that a derived value which lapses goes back to `unseen`.
            terms[name] = terms[name].model_copy(update={"kind": "held"})
        self._unfitted = [name for name, term in terms.items() if not term.adds]
        for name in self._unfitted:
            terms[name] = terms[name].model_copy(update={"at": [0.0], "adds": [0.0]})
        self._terms = terms
        self.variables = {config.variable: Variable(tuple(config.states))}
        self.inputs = {
            name: Input(term, Choice(term.states) if term.states else Number(), _scale(term), _is_flat(term))
            for name, term in terms.items()
        }
        self._places = {name: place for place, name in enumerate(terms)}
        self._lasting = np.flatnonzero([term.kind in ("held", "control") for term in terms.values()])
        self._curves = (
            np.cumsum([0, *(len(term.adds) for term in terms.values())]),
            np.array([x for term in terms.values() for x in term.at or range(len(term.states))], dtype=float),
            np.array([add for term in terms.values() for add in term.adds]),
            np.array([term.unseen for term in terms.values()]),
        )

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        state = np.append(np.full(len(self._places), np.nan), 0.0)
        if beliefs and self.config.variable in beliefs:
            probs = beliefs[self.config.variable]["probs"]
            no, yes = (max(probs[name], math.exp(-_SUREST)) for name in self.config.states)
            state[-1] = math.log(yes / no) - self.config.intercept - _total(state, *self._curves)
        return state

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        """The model says nothing about how likely readings are, so their log-likelihood is 0."""
        state, places = state.copy(), self._places
        state[self._lasting] = np.nan
        for atoms in (step.fresh, step.after.items()):
            for name, value in atoms:
                state[places[name]] = self._terms[name].states.index(value) if type(value) is str else value
        return state, 0.0

    def summarise(self, state: Floats) -> dict[str, Any]:
        config = self.config
        odds = math.exp(min(max(config.intercept + _total(state, *self._curves), -_SUREST), _SUREST))
        no, yes = config.states
        return {"beliefs": {config.variable: {"probs": {no: 1 / (1 + odds), yes: odds / (1 + odds)}}}}

    def smooth(self, steps: Sequence[Step], start: Floats | None = None) -> Sequence[Beliefs]:
        """A score is about the latest values, and the model has nothing that links it to an earlier one."""
        state = self.start() if start is None else start
        states = np.empty((len(steps), len(state)))
        for row, step in enumerate(steps):
            states[row] = state = self.step(state, step)[0]
        return Mapped(lambda state: self.summarise(state)["beliefs"], states)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """An outcome for the inputs of each step. Nothing links one to the next."""
        state, name, (no, yes) = self.start(), self.config.variable, self.config.states
        for step in steps:
            state = self.step(state, step)[0]
            chance = self.summarise(state)["beliefs"][name]["probs"][yes]
            yield Sample({name: yes if random.random() < chance else no}, {})

    def given_inputs(self) -> list[str]:
        return list(self.inputs)

    def warnings(self) -> Iterable[Invalid]:
        for name in self._unfitted:
            section = next(
                key for key in ("inputs", "derived", "learned") if name in getattr(self.config, key)
            )
            yield Invalid(
                "this has no curve, so it adds nothing; `tracker fit --from` learns one", section, name
            )

    def rebase(self, state: Floats, stored: Mapping[str, str], beliefs: Beliefs | None) -> Floats:
        added = np.full(len(self._places) + 1 - len(state), np.nan)
        return np.concatenate((state[:-1], added, (self.start(0, beliefs) if beliefs else state)[-1:]))

    def restate(self, stored: dict[str, str]) -> dict[str, str]:
        """Inputs that were added at the end begin unseen."""
        order = self.layout()[_ORDER]
        return stored | {_ORDER: order} if order.startswith(f"{stored.get(_ORDER)}, ") else stored

    def convert(self, state: Floats, conversions: Conversions) -> Floats:
        state = state.copy()
        for name, by in conversions.items():
            state[self._places[name]] = state[self._places[name]] * by[0] + by[1] if by else np.nan
        return state

    def layout(self) -> dict[str, str]:
        order = (" ".join([name, *term.states]) for name, term in self._terms.items())
        return super().layout() | {_ORDER: ", ".join(order)}


def _is_flat(term: Term) -> bool:
    adds = (*term.adds, term.unseen)
    return max(adds) - min(adds) < _NEGLIGIBLE


def _scale(term: Term) -> Scale | None:
    """A fitted curve spans the data, and ends where a sensor saturates. A few points are only thresholds."""
    if len(term.at) < _FITTED_POINTS:
        return Scale.of_thresholds(term.at) if len(term.at) > 1 else None
    ends = term.at[0], term.at[-1]
    return Scale(*ends, noisy=False, rests=ends, normals=normals_at(term.at))


@kernel()
def _total(state: Floats, starts: NDArray[np.int64], at: Floats, adds: Floats, unseen: Floats) -> float:
    total = state[-1]
    for term in range(len(unseen)):
        value, point, last = state[term], starts[term], starts[term + 1] - 1
        if math.isnan(value):
            total += unseen[term]
            continue
        while point < last and at[point + 1] <= value:
            point += 1
        total += adds[point]
        if point < last and value > at[point]:
            total += (adds[point + 1] - adds[point]) * (value - at[point]) / (at[point + 1] - at[point])
    return float(total)
