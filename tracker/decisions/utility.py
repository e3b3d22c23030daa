"""The expected utility of actions whose utilities are sums of terms, each over one variable."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tracker.base.documents import require_keys
from tracker.config.decision import DecisionConfig, Interval
from tracker.errors import Invalid, excerpt, suggest
from tracker.estimators.protocol import Beliefs, Variable
from tracker.networks import Network
from tracker.networks.evidence import Evidence
from tracker.numerics.types import Floats
from tracker.values import LARGEST

Between = Callable[[str, float, float], float]
"""(variable, low, high) → P(low < variable < high)."""

_NODES, _WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(4))
_PANELS = (-8, -4, -2, 0, 2, 4, 8)
"""Standard deviations from the mean at which an integral is cut, so that no narrow belief is missed."""


class Utilities:
    """A decision, checked against a model. The constructor raises `Invalid`."""

    def __init__(
        self, config: DecisionConfig, variables: Mapping[str, Variable], inputs: Collection[str]
    ) -> None:
        self.actions, self.ahead, self.costs = list(config.actions), config.ahead, config.costs
        self.constants = np.zeros(len(self.actions))
        self.tables: dict[str, Floats] = {}
        """Discrete variable → utilities, as (states, actions)."""
        self.continuous: set[str] = set()
        self._variables = variables
        self._ranges: list[tuple[int, str, float, float, float]] = []
        self._slopes: list[tuple[int, str, float, float, float]] = []
        for name in self.costs:
            if name not in inputs:
                raise Invalid(f"unknown input {name!r}; {suggest(name, inputs)}", "decision", "costs", name)
        for column, (action, terms) in enumerate(config.actions.items()):
            for name, term in terms.items():
                path = ("decision", "actions", action, name)
                if not isinstance(term, float):
                    self._add(column, name, term, path)
                elif name in variables:
                    raise Invalid(f"{name} is a variable, so it needs a utility for each value", *path)
                else:
                    self.constants[column] += term

    @property
    def variables(self) -> list[str]:
        """Those that carry utilities."""
        return [*self.tables, *sorted(self.continuous)]

    def expected(self, beliefs: Beliefs, between: Between | None = None) -> dict[str, float]:
        """Each action's expected utility. Without `between`, beliefs are taken as normal on their axes."""

        def normal(name: str, low: float, high: float) -> float:
            axis = self._variables[name].axis
            points = axis.to_points(beliefs[name])
            return axis.between(points["mean"], points["sd"], low, high)

        between = between or normal
        totals = self.constants.copy()
        for name, table in self.tables.items():
            probs = beliefs[name]["probs"]
            totals += np.array([probs[state] for state in self._variables[name].states]) @ table
        for column, name, low, high, utility in self._ranges:
            totals[column] += utility * between(name, low, high)
        for column, name, low, high, slope in self._slopes:
            axis = self._variables[name].axis
            points = axis.to_points(beliefs[name])
            cuts = {float(axis.value(points["mean"] + z * points["sd"])) for z in _PANELS}
            totals[column] += slope * _progress(name, cuts, low, high, between)
        return dict(zip(self.actions, totals.tolist(), strict=True))

    def _add(
        self, column: int, name: str, term: dict[str, float] | list[Interval], path: tuple[str, ...]
    ) -> None:
        if name not in self._variables:
            raise Invalid(f"unknown variable {name!r}; {suggest(name, self._variables)}", *path)
        if self._variables[name].circular:
            raise Invalid("an angle has no above or below, so it cannot carry a utility", *path)
        if states := self._variables[name].states:
            if isinstance(term, list):
                raise Invalid(f"{name} has states, so give a utility for each", *path)
            require_keys(term, states, "state", *path)
            table = self.tables.setdefault(name, np.zeros((len(states), len(self.actions))))
            table[:, column] = [term[state] for state in states]
            return
        self.continuous.add(name)
        if isinstance(term, list):
            self._ranges += [(column, name, *part.interval, part.utility) for part in term]
            return
        points = sorted((_point(key, path), utility) for key, utility in term.items())
        self.constants[column] += points[0][1]
        for (low, first), (high, second) in pairwise(points):
            if high - low < 1 / LARGEST:
                raise Invalid(f"the point {low:g} appears twice; use ranges for a jump", *path)
            if first != second:
                self._slopes.append((column, name, low, high, (second - first) / (high - low)))


def network_utilities(network: Network, decision: DecisionConfig | Mapping[str, Any]) -> Utilities:
    """A decision, checked against a network's nodes. Raises `Invalid`."""
    config = DecisionConfig.model_validate(decision)
    if config.ahead:
        raise Invalid("a network does not change with time, so it cannot look ahead", "decision", "in")
    variables = {name: Variable(node.states) for name, node in network.nodes.items()}
    return Utilities(config, variables, network.nodes)


def decide_network(
    network: Network,
    decision: DecisionConfig | Mapping[str, Any],
    evidence: Evidence | None = None,
    **how: Any,
) -> dict[str, Any]:
    """The `verdict` given the evidence. A continuous posterior is taken to be normal."""
    utilities = network_utilities(network, decision)
    beliefs = network.query(evidence, utilities.variables or None, **how).beliefs()
    return verdict(utilities.expected(beliefs))


def verdict(expected: dict[str, float]) -> dict[str, Any]:
    """The best action, the first listed in a tie, and its lead over the next."""
    best, second = sorted(expected, key=lambda action: -expected[action])[:2]
    return {"best": best, "margin": expected[best] - expected[second], "expected_utility": expected}


def _point(key: str, path: tuple[str, ...]) -> float:
    try:
        if abs(point := float(key)) <= LARGEST:
            return point
    except ValueError:
        pass
    raise Invalid(f"{path[-1]} is continuous, so each key is a number, not {excerpt(key)}", *path, key)


def _progress(name: str, cuts: set[float], low: float, high: float, between: Between) -> float:
    """E[clip(X, low, high) − low], which is ∫ P(X > x) dx over that span, by Gauss-Legendre panels."""
    edges = [low, *sorted(cut for cut in cuts if low < cut < high), high]
    return math.fsum(
        weight * (end - start) / 2 * between(name, start + (end - start) * (node + 1) / 2, math.inf)
        for start, end in pairwise(edges)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )
