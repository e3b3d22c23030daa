"""Writes a network's distribution as a product of factors, held as logarithms so that none underflows."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracker.errors import TrackerError
from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.nodes import Node, NoisyMax, Regression, Table
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

Variable = Hashable
"""A node's name, or (name, step) for an auxiliary variable of a noisy-MAX."""

SMALL_TABLE = 256
"""A noisy-MAX with no more entries than this is cheaper as one table than as a chain."""
LARGEST_REGRESSION = 2**21


class TooDense(TrackerError):
    """An exact method would need more memory or time than its limit."""


class Factor(NamedTuple):
    """A function of some discrete variables, as a table of logarithms."""

    scope: tuple[Variable, ...]
    logs: Floats
    """An axis for each variable of the scope."""

    def over(self, scope: Sequence[Variable]) -> Floats:
        """The logarithms, arranged to broadcast against a table over a wider scope."""
        axes = [self.scope.index(variable) for variable in scope if variable in self.scope]
        widen = tuple(slice(None) if variable in self.scope else None for variable in scope)
        return np.asarray(self.logs.transpose(axes)[widen])

    def given(self, hard: Mapping[str, int]) -> "Factor":
        """The slice at the observed states."""
        at = [hard.get(variable) if isinstance(variable, str) else None for variable in self.scope]
        scope = tuple(variable for variable, state in zip(self.scope, at, strict=True) if state is None)
        return Factor(scope, np.asarray(self.logs[tuple(slice(None) if i is None else i for i in at)]))


def sizes_of(factors: Iterable[Factor]) -> dict[Variable, int]:
    """The number of states of each variable that the factors mention."""
    return {v: size for factor in factors for v, size in zip(factor.scope, factor.logs.shape, strict=True)}


def factorise(
    network: Dag, names: Collection[str], findings: Findings, largest: int = SMALL_TABLE
) -> list[Factor]:
    """Factors whose product is P(the unobserved among `names`, findings). `names` holds its ancestors.

    A noisy-MAX whose table would have more than `largest` entries is split, with auxiliary variables.
    """
    factors = [Factor((name,), log(weights)) for name, weights in findings.soft.items() if name in names]
    for name in network.order:
        if name in names:
            factors += _factors(network.nodes[name], findings.hard, largest)
    return factors


def _factors(node: Node, hard: Mapping[str, int], largest: int) -> Iterable[Factor]:
    if isinstance(node, Table):
        return [Factor((*node.parents, node.name), log(node.probabilities)).given(hard)]
    if isinstance(node, NoisyMax):
        return [factor.given(hard) for factor in _noisy_max(node, hard, largest)]
    assert isinstance(node, Regression)
    rest = node.given(hard, {})
    if math.prod(map(len, rest.terms)) > LARGEST_REGRESSION:
        raise TooDense(f"{node.name} has {len(rest.parents)} unobserved parents, too many for a table")
    return [Factor((*rest.parents, node.name), rest.log_table()).given(hard)]


def _noisy_max(node: NoisyMax, hard: Mapping[str, int], largest: int) -> Iterator[Factor]:
    """Takes the severest draw one parent at a time (Heckerman 1993), which needs no subtraction."""
    ranked, unranked = list(node.severity), np.argsort(node.severity)
    so_far = log(node.leak[ranked])
    free: dict[Variable, Floats] = {}
    for parent, effect in zip(node.parents, node.effects, strict=True):
        if parent in hard:
            so_far = _severest(so_far, log(effect[hard[parent], ranked]))
        else:
            free[parent] = log(effect[:, ranked])
    if hard.get(node.name) == ranked[0]:
        # Absent means that every parent drew absent, which leaves the parents independent.
        yield Factor((), np.asarray(so_far[0]))
        yield from (Factor((parent,), draws[:, 0]) for parent, draws in free.items())
        return
    whole = math.prod(len(draws) for draws in free.values()) * len(ranked) <= largest
    scope: tuple[Variable, ...] = ()
    for step, (variable, draws) in enumerate(free.items()):
        if step > 1 and not whole:
            yield Factor((*scope, (node.name, step)), so_far)
            scope, so_far = ((node.name, step),), log(np.eye(len(ranked)))
        scope, so_far = (*scope, variable), _severest(so_far[..., None, :], draws)
    yield Factor((*scope, node.name), so_far[..., unranked])


def _severest(first: Floats, second: Floats) -> Floats:
    """P(max = k) = P(first = k) P(second <= k) + P(first < k) P(second = k), along the last axis."""
    below = np.full_like(first, -np.inf)
    below[..., 1:] = np.logaddexp.accumulate(first[..., :-1], axis=-1)
    result: Floats = np.logaddexp(first + np.logaddexp.accumulate(second, axis=-1), below + second)
    return result
