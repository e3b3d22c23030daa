"""A network as it is written in YAML, alone in a file or inside a config."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tracker.base.conditions import ELSE, Assignment, States, format_assignment, parse_assignment
from tracker.base.documents import Probability, Section
from tracker.errors import Invalid, excerpt, require_known, suggest
from tracker.networks.formats.draft import SizeLimit, rescaled
from tracker.networks.formats.source import MAX_ENTRIES, MAX_VARIABLES
from tracker.networks.network import Network
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Regression, Table
from tracker.networks.validation import repeated
from tracker.numerics.types import Floats

KINDS = ("probs", "table", "function", "noisy_or", "noisy_max", "normal", "probit", "logit")
NO_YES = ("no", "yes")


def _by_state(raw: Any) -> Any:
    if raw is None:
        raise ValueError("this has no value; between { and }, put quotes round a key that holds a comma")
    if isinstance(raw, list):
        raise ValueError("name each probability's state, as in {low: 0.2, high: 0.8}")
    return raw if isinstance(raw, Mapping) else {"yes": raw}


def _by_row(raw: Any) -> Any:
    single = isinstance(raw, Mapping) and not any(key == ELSE or "=" in str(key) for key in raw)
    return {ELSE: raw} if single else raw


Distribution = Annotated[
    dict[str, Probability],
    BeforeValidator(_by_state, json_schema_input_type=dict[str, Probability] | Probability),
]
"""State → probability. One state left out takes the rest, and a lone number is the probability of `yes`."""


class NormalSpec(Section):
    """A normal distribution whose mean is linear in the continuous parents."""

    mean: float = 0.0
    """The mean where every continuous parent is 0."""
    slopes: dict[str, float] = Field(default_factory=dict)
    """Continuous parent → what one unit of it adds to the mean."""
    sd: float = Field(gt=0)
    """The standard deviation about that mean."""


class NoisyOrSpec(Section):
    """A variable with two states, which each cause may bring about independently of the others."""

    causes: dict[str, Probability]
    """`parent=state` → the probability that this alone brings `state` about, leak excluded."""
    leak: Probability = 0.0
    """The probability of `state` with no cause present."""
    state: str = "yes"
    """The one of two states that the causes bring about."""


class NoisyMaxSpec(Section):
    """A graded variable, which takes the severest of the states that its causes draw independently."""

    causes: dict[str, Distribution]
    """`parent=state` → the distribution of the state that this alone brings about."""
    leak: Distribution | None = None
    """The same with no cause present. The absent state takes the probability left over."""
    severity: list[str] | None = None
    """The states from absent to severest; by default, the order of `states`."""


class RegressionSpec(Section):
    """A variable with two states, whose probability is a probit or logit of a weighted sum."""

    intercept: float = 0.0
    """The linear predictor before the parents add theirs."""
    weights: dict[str, float]
    """A continuous parent → its slope, and `parent=state` → what that adds."""
    state: str = "yes"
    """The one of two states that is predicted."""


class VariableSpec(Section):
    """One variable of a network: its states, and exactly one kind of distribution given its parents.

    A row's key names parents' states, as in `flu=yes, age=senior`, and `else` covers the rest.
    """

    states: Annotated[list[str], Field(min_length=1)] | None = None
    """Its states; `no` and `yes` by default. A `normal` node has none."""
    parents: list[str] | None = None
    """Fixes the parents and their order; by default, those that its rows, causes or weights name."""
    probs: Distribution | None = None
    """State → probability, for a node with no parents. A lone number is the probability of `yes`."""
    table: Annotated[dict[str, Distribution], Field(min_length=1)] | None = None
    """Row → a distribution, written like `probs`. One state left out takes the rest."""
    function: Annotated[dict[str, str], Field(min_length=1)] | None = None
    """Row → a state, for a deterministic node."""
    noisy_or: NoisyOrSpec | None = None
    """Causes that each bring the variable about independently."""
    noisy_max: NoisyMaxSpec | None = None
    """Causes that each draw a state, of which the severest wins."""
    normal: (
        Annotated[
            dict[str, NormalSpec],
            BeforeValidator(_by_row, json_schema_input_type=dict[str, NormalSpec] | NormalSpec),
        ]
        | None
    ) = None
    """A linear Gaussian: once, or for each row of the discrete parents."""
    probit: RegressionSpec | None = None
    """A probit regression on the parents, for two states."""
    logit: RegressionSpec | None = None
    """A logistic regression on the parents, for two states."""

    @model_validator(mode="after")
    def _has_one_distribution(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            raise Invalid(f"give exactly one of: {', '.join(KINDS)}", *given[1:2])
        if self.normal is not None and self.states is not None:
            raise Invalid("a normal variable is continuous, and has no states", "states")
        for key, names in (("states", self.states), ("parents", self.parents)):
            if (name := repeated(names or ())) is not None:
                raise Invalid(f"{excerpt(name)} is listed twice", key)
        return self


class NetworkSpec(Section):
    """A Bayesian network, variable by variable."""

    name: str = ""
    """The network's title."""
    variables: dict[str, VariableSpec] = Field(min_length=1, max_length=MAX_VARIABLES)
    """Name → node."""

    @model_validator(mode="after")
    def _makes_a_network(self) -> Self:
        self.build()
        return self

    def build(self) -> Network:
        return self._network

    @cached_property
    def _network(self) -> Network:
        states = {
            name: () if spec.normal else tuple(map(str, spec.states or NO_YES))
            for name, spec in self.variables.items()
        }
        nodes, budget = [], SizeLimit()
        for name, spec in self.variables.items():
            try:
                nodes.append(_Builder(name, spec, states, budget).node())
            except Invalid as error:
                raise Invalid(str(error), "variables", name, *error.path) from None
        try:
            return Network(nodes, str(self.name))
        except Invalid as error:
            raise Invalid(str(error), "variables", *error.path) from None


class _Builder:
    """Makes one variable's node. `Invalid.path` leads from that variable to the fault."""

    def __init__(self, name: str, spec: VariableSpec, states: States, budget: SizeLimit) -> None:
        self.name, self.spec, self.states, self.budget = name, spec, states, budget
        self.own = states[name]
        self.positions = {state: at for at, state in enumerate(self.own)}

    def node(self) -> Node:
        spec = self.spec
        if spec.probs is not None:
            return self._table({ELSE: spec.probs}, "probs")
        if spec.table:
            return self._table(spec.table, "table")
        if spec.function:
            return self._table({key: {state: 1.0} for key, state in spec.function.items()}, "function")
        if spec.normal:
            return self._gaussian(spec.normal)
        if spec.noisy_max:
            return self._noisy(spec.noisy_max, "noisy_max")
        if cause := spec.noisy_or:
            on = self._one_of_two(cause.state, "noisy_or")
            as_max = NoisyMaxSpec(
                causes={key: {cause.state: chance} for key, chance in cause.causes.items()},
                leak={cause.state: cause.leak},
                severity=[self.own[1 - on], self.own[on]],
            )
            return self._noisy(as_max, "noisy_or")
        if spec.probit:
            return self._regression(spec.probit, "probit")
        assert spec.logit
        return self._regression(spec.logit, "logit")

    def _position(self, state: str, *path: str) -> int:
        if state not in self.positions:
            fix = suggest(state, self.own) + ("" if self.spec.states else " (or list its 'states')")
            raise Invalid(f"{excerpt(state)} is not a state of {self.name}; {fix}", *path)
        return self.positions[state]

    def _one_of_two(self, state: str, kind: str) -> int:
        if len(self.own) != 2:
            raise Invalid(f"a {kind} variable has two states, not {len(self.own)}", "states")
        if state not in self.own:
            raise Invalid(
                f"set 'state' to the one that this predicts: {' or '.join(self.own)}", kind, "state"
            )
        return self.positions[state]

    def _distribution(self, given: Mapping[str, float], *path: str) -> Floats:
        row = np.zeros(len(self.own))
        for state, probability in given.items():
            row[self._position(state, *path, state)] = probability
        if len(given) == len(row) - 1:
            row[next(at for state, at in self.positions.items() if state not in given)] = max(
                0, 1 - row.sum()
            )
        try:
            return rescaled([row])[0]
        except Invalid as error:
            raise Invalid(str(error), *path) from None

    def _parents(self, mentions: Iterable[Iterable[str]]) -> list[str]:
        named = list(dict.fromkeys(name for names in mentions for name in names))
        if self.spec.parents is None:
            return named
        for parent in self.spec.parents:
            require_known("variable", parent, self.states, "parents")
        if unlisted := sorted(set(named) - set(self.spec.parents)):
            raise Invalid(f"{self.name} depends on {unlisted[0]}, so list that too", "parents")
        return list(map(str, self.spec.parents))

    def _discrete(self, parents: list[str]) -> list[str]:
        for parent in parents:
            if not self.states[parent]:
                raise Invalid(
                    f"{parent} is continuous, so its child must be normal, probit or logit", "parents"
                )
        return parents

    def _terms(self, keys: Iterable[str], *path: str, continuous: bool = False) -> dict[tuple[str, int], str]:
        """The key for each parent and position of its state."""
        terms: dict[tuple[str, int], str] = {}
        for key in keys:
            condition = list(parse_assignment(key, self.states, *path, continuous=continuous).items())
            if len(condition) != 1 or condition[0] in terms:
                raise Invalid("name one parent's state in each key, and each once", *path, key)
            terms[condition[0]] = key
        return terms

    def _reserve(self, conditions: Mapping[str, Assignment], parents: list[str], width: int) -> None:
        self.budget.spend([*(len(self.states[parent]) for parent in parents), width])
        SizeLimit().spend([len(conditions), width])

    def _table(self, rows: Mapping[str, Mapping[str, float]], kind: str) -> Table:
        conditions = {key: parse_assignment(key, self.states, kind) for key in rows}
        parents = self._discrete(self._parents(conditions.values()))
        self._reserve(conditions, parents, len(self.own))
        values = np.array([self._distribution(row, kind, key) for key, row in rows.items()])
        table = _choose_rows(conditions, values, parents, self.states, kind)
        return Table(self.name, self.own, tuple(parents), table, deterministic=kind == "function")

    def _gaussian(self, rows: Mapping[str, NormalSpec]) -> Gaussian:
        conditions = {key: parse_assignment(key, self.states, "normal") for key in rows}
        for key, row in rows.items():
            for parent in row.slopes:
                if self.states.get(parent) != ():
                    fix = suggest(parent, [name for name, states in self.states.items() if not states])
                    raise Invalid(
                        f"this is not a continuous variable; {fix}", "normal", key, "slopes", parent
                    )
        parents = self._parents([*conditions.values(), *(row.slopes for row in rows.values())])
        discrete = [parent for parent in parents if self.states[parent]]
        continuous = [parent for parent in parents if not self.states[parent]]
        self._reserve(conditions, discrete, len(continuous) + 2)
        values = [
            [row.mean, row.sd, *(row.slopes.get(name, 0.0) for name in continuous)] for row in rows.values()
        ]
        table = _choose_rows(conditions, np.array(values), discrete, self.states, "normal")
        return Gaussian(self.name, tuple(parents), table[..., 0], table[..., 2:], table[..., 1])

    def _noisy(self, spec: NoisyMaxSpec, kind: str) -> NoisyMax:
        severity = [self._position(state, kind, "severity") for state in spec.severity or self.own]
        if sorted(severity) != list(range(len(self.own))):
            raise Invalid("list each state once, from absent to severest", kind, "severity")
        absent = self.own[severity[0]]

        def draw(given: Mapping[str, float], *path: str) -> Floats:
            rest = {absent: max(0.0, 1 - sum(given.values()))}
            return self._distribution(dict.fromkeys(self.own, 0.0) | rest | dict(given), kind, *path)

        terms = self._terms(spec.causes, kind, "causes")
        parents = self._discrete(self._parents([parent] for parent, _ in terms))
        self.budget.spend([sum(len(self.states[parent]) for parent in parents), len(self.own)])
        effects = {parent: np.tile(draw({}), (len(self.states[parent]), 1)) for parent in parents}
        for (parent, at), key in terms.items():
            effects[parent][at] = draw(spec.causes[key], "causes", key)
        leak = draw(spec.leak or {}, "leak")
        return NoisyMax(self.name, self.own, tuple(parents), tuple(effects.values()), leak, tuple(severity))

    def _regression(self, spec: RegressionSpec, link: Literal["probit", "logit"]) -> Regression:
        # Both links are symmetric, so predicting the first state is predicting the second with signs changed.
        sign = 1 if self._one_of_two(spec.state, link) else -1
        keys = self._terms(spec.weights, link, "weights", continuous=True)
        parents = self._parents([parent] for parent, _ in keys)
        terms = {parent: np.zeros(len(self.states[parent]) or 1) for parent in parents}
        for (parent, at), key in keys.items():
            terms[parent][at] = sign * spec.weights[key]
        return Regression(
            self.name, self.own, tuple(parents), link, sign * spec.intercept, tuple(terms.values())
        )


def _choose_rows(
    conditions: Mapping[str, Assignment], values: Floats, parents: list[str], states: States, *path: str
) -> Floats:
    """Spreads `values`, a row for each condition, over every combination of the parents' states.

    Conditions may overlap only where their rows agree, so that their order never matters.
    """
    keys = list(conditions)
    kinds = np.unique(values, axis=0, return_inverse=True)[1].ravel()
    chosen = np.full([len(states[parent]) for parent in parents], -1, dtype=np.int32)
    covered = 0
    for number, (key, condition) in enumerate(conditions.items()):
        if key == ELSE:
            continue
        region = chosen[*(condition.get(parent, slice(None)) for parent in parents), ...]
        if (covered := covered + region.size) > MAX_ENTRIES:
            raise Invalid(f"these rows cover more than {MAX_ENTRIES:,} cases", *path)
        if region.max() >= 0 and (clashes := region[(region >= 0) & (kinds[region] != kinds[number])]).size:
            raise Invalid(f"this row and {keys[clashes[0]]!r} cover one case, and disagree", *path, key)
        region[...] = number
    if ELSE in conditions:
        chosen[chosen < 0] = keys.index(ELSE)
    if chosen.min() < 0:
        case = zip(parents, np.unravel_index(chosen.argmin(), chosen.shape), strict=True)
        missing = format_assignment((parent, states[parent][at]) for parent, at in case)
        raise Invalid(f"there is no row for {missing!r}; add it, or an 'else' row", *path)
    return values[chosen]
