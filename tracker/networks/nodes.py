"""The kinds of node in a Bayesian network. Each holds one variable's distribution given its parents.

A node is continuous if it has no states. Arrays are float64, and their axes follow the order of `parents`
and of each variable's `states`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, Self

import numpy as np

from tracker.numerics.types import Floats


@dataclass(frozen=True, eq=False)
class Table:
    """A discrete variable with discrete parents."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    probabilities: Floats
    """Shape (*each parent's number of states, number of states). The last axis sums to 1."""
    deterministic: bool = False
    """The state is a function of the parents, so the table holds only 0 and 1, and no free parameter."""


@dataclass(frozen=True, eq=False)
class NoisyMax:
    """Each parent, and the leak, independently draws a state; the variable takes the severest of them.

    With two states this is noisy-OR.
    """

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    effects: tuple[Floats, ...]
    """For each parent, shape (its number of states, number of states): what it draws alone, leak excluded."""
    leak: Floats
    """Shape (number of states,)."""
    severity: tuple[int, ...]
    """The positions in `states`, from absent to severest."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Normal around a linear function of the continuous parents, given the states of the discrete ones."""

    name: str
    parents: tuple[str, ...]
    intercept: Floats
    """Shape (*each discrete parent's number of states)."""
    slopes: Floats
    """Shape (*that, number of continuous parents)."""
    sd: Floats
    """Shaped as `intercept`."""
    states: tuple[()] = ()


@dataclass(frozen=True, eq=False)
class Regression:
    """A variable with two states. P(second state) = link(intercept + the sum of its parents' terms)."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    link: Literal["probit", "logit"]
    intercept: float
    terms: tuple[Floats, ...]
    """For each parent: a term for each of its states, or for a continuous one its slope, with shape (1,)."""

    def given(self, states: Mapping[str, int], values: Mapping[str, float]) -> Self:
        """The node with these discrete and continuous parents moved into its intercept."""
        terms = dict(zip(self.parents, self.terms, strict=True))
        known = sum(terms.pop(name)[states[name]] for name in self.parents if name in states)
        known += sum(terms.pop(name)[0] * values[name] for name in self.parents if name in values)
        intercept = self.intercept + known
        return replace(self, parents=tuple(terms), terms=tuple(terms.values()), intercept=intercept)

    def log_link(self, score: Floats) -> Floats:
        """The log-probability of the second state. Negating the score gives that of the first."""
        from scipy.special import log_expit, log_ndtr

        return np.asarray((log_expit if self.link == "logit" else log_ndtr)(score))

    def log_table(self) -> Floats:
        """Shape (*each parent's number of states, 2). No parent may be continuous."""
        score = reduce(np.add.outer, self.terms, np.array(self.intercept))
        return self.log_link(np.stack([-score, score], axis=-1))


Node = Table | NoisyMax | Gaussian | Regression
