"""Exact inference within one slice of a dynamic network."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.dynamic.config import PREVIOUS
from tracker.estimators.protocol import (
    Value,
)
from tracker.models.observations import normal_log_likelihoods
from tracker.networks import Gaussian, Network
from tracker.networks.evidence import Findings
from tracker.networks.exact.contraction import Contraction
from tracker.networks.exact.elimination import plan
from tracker.networks.exact.factors import Factor, TooDense, factorise
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

MAX_ENTRIES = 2_000_000


class SliceSums:
    """Sums over one slice, with an elimination laid out for each question.

    `carried` have a prior table, and `ahead` a table of what later slices say. That is last in the numbers.
    """

    def __init__(
        self, network: Network, carried: tuple[str, ...], ahead: tuple[str, ...] | None = None
    ) -> None:
        self.nodes, self._positions = network.nodes, network.positions
        own = {name for name, node in network.nodes.items() if node.states and not name.startswith(PREVIOUS)}
        scopes = {}
        for name, node in network.nodes.items():
            if isinstance(node, Gaussian):
                if network.children[name]:
                    raise Invalid("a continuous variable can have no children here", "variables", name)
                scopes[name] = node.parents
            elif name in own:
                scopes[name] = (name,)
        blanks = [
            Factor(scope, np.zeros([len(self.nodes[name].states) for name in scope]))
            for scope in (carried, *scopes.values())
        ]
        self._factors = [*blanks, *factorise(network, own, Findings())]
        if ahead is not None:
            self._factors.append(Factor(ahead, np.zeros([len(self.nodes[name].states) for name in ahead])))
        self._numbers = np.concatenate([factor.logs.ravel() for factor in self._factors])
        ends = list(accumulate(blank.logs.size for blank in blanks))
        self._spans = dict(zip(scopes, map(slice, ends, ends[1:]), strict=True))
        self.questions: dict[tuple[str, ...], Contraction] = {}

    def given(self, prior: Floats | None, findings: Iterable[tuple[str, Value]]) -> Floats:
        """The slice's numbers, with log-weights on the carried variables, and findings by node."""
        numbers = self._numbers.copy()
        if prior is not None:
            numbers[: prior.size] = prior.ravel()
        for name, value in findings:
            node, logs = self.nodes[name], numbers[self._spans[name]]
            if isinstance(node, Gaussian):
                logs += normal_log_likelihoods(name, value, node.intercept, node.sd).ravel()
            elif isinstance(value, str):
                seen = self._positions[name][value]
                logs[:seen] = logs[seen + 1 :] = -math.inf
            else:
                logs += log(np.array(value, dtype=np.float64))
        return numbers

    def restricted(self, numbers: Floats, name: str, allowed: Any) -> Floats:
        """The numbers, with all but a mask of a node's states ruled out."""
        numbers = numbers.copy()
        numbers[self._spans[name]][~allowed] = -math.inf
        return numbers

    def posterior(self, keep: tuple[str, ...], numbers: Floats) -> tuple[Floats, float]:
        """log P(keep | what is given), flattened, and the log-probability of what is given."""
        if keep not in self.questions:
            ordering = plan(self._factors, keep)
            if ordering.entries > MAX_ENTRIES:
                raise TooDense
            self.questions[keep] = Contraction(self._factors, ordering, keep)
        return self.questions[keep](numbers)
