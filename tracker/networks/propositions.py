"""The probability of an and/or/not proposition, given another.

Each operator becomes a deterministic node of a copy of the network. So every method can answer,
and the cost does not grow with the number of ways in which a proposition can be true.
"""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from tracker.base.conditions import build_proposition
from tracker.errors import TrackerError, excerpt, suggest
from tracker.networks.dag import Dag
from tracker.networks.nodes import Table
from tracker.values import Choice


class Gates:
    """The deterministic `nodes` that compute some propositions, and the variables `tested` by them."""

    def __init__(self, network: Dag) -> None:
        self.network = network
        self.nodes: list[Table] = []
        self.tested: set[str] = set()

    def add(self, text: str) -> list[str]:
        """The names of the nodes that are true when each side of the bar is."""
        return build_proposition(text, self._test, self._connect)

    def _connect(self, operator: str, operands: list[str]) -> str:
        if operator == "not":
            return self._gate(tuple(operands), [1, 0])
        truth = [[0, 0], [0, 1]] if operator == "all" else [[0, 1], [1, 1]]
        return reduce(lambda first, second: self._gate((first, second), truth), operands)

    def _test(self, name: str, spelling: str, equal: bool) -> str:
        states = self.network.node(name).states
        if not states:
            raise TrackerError(f"{name} is continuous, and a proposition tests only named states")
        try:
            state = Choice(states)(spelling)
        except ValueError:
            state = None
        if state is None:
            raise TrackerError(f"{name} has no state {excerpt(spelling)}; {suggest(spelling, states)}")
        self.tested.add(name)
        return self._gate((name,), [(other == state) == equal for other in states])

    def _gate(self, parents: tuple[str, ...], truth: ArrayLike) -> str:
        name = f"(proposition {len(self.nodes)})"
        table = np.eye(2)[np.asarray(truth, dtype=int)]
        self.nodes.append(Table(name, ("false", "true"), parents, table, deterministic=True))
        return name
