"""Answers for discrete variables exactly, by the cheapest method that fits, or raises TooDense."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.exact import elimination
from tracker.networks.exact.factors import Factor, TooDense, factorise, sizes_of
from tracker.networks.exact.ordering import TREE_ENTRIES, Ordering, choose_order
from tracker.networks.nodes import Regression
from tracker.networks.results import Explanation, Marginals
from tracker.numerics.log_tables import log_sum, probabilities
from tracker.numerics.types import Floats

if TYPE_CHECKING:
    from tracker.networks.exact.junction import JunctionTree

METHODS = JUNCTION_TREE, ELIMINATION, ENUMERATION = "junction_tree", "variable_elimination", "enumeration"

COMPILED_REGRESSION = 2**16
"""A regression with more rows is tabulated for each query, once its observed parents are known."""
LARGE_TREE, FEW_NAMES = 1e7, 8
"""Past this many entries, `auto` looks for cheaper eliminations for so few variables first."""
ELIMINATION_EFFORT = 5e8
"""The entries that `auto` spends on eliminations for one query, before it prefers to sample."""
LARGEST_ENUMERATION = 2**23

Slot = tuple[str, tuple[str, ...], int, int]
"""A variable's name, its states, their number, and where their probabilities start in a flat list."""


class ExactSolver:
    """Exact inference in one network. It keeps the whole network's junction tree between queries."""

    def __init__(self, network: Dag) -> None:
        self.network = network
        self.compiled: set[str] = set()
        """The variables of the junction tree that is kept between queries."""
        for name in network.order:
            node = network.nodes[name]
            wide = isinstance(node, Regression) and math.prod(map(len, node.terms)) > COMPILED_REGRESSION
            if node.states and not wide and self.compiled.issuperset(node.parents):
                self.compiled.add(name)
        self._all_compiled = len(self.compiled) == len(network.nodes)

    def marginals(self, findings: Findings, names: Sequence[str] | None, method: str) -> Marginals:
        if names is None and self._all_compiled and method in ("auto", JUNCTION_TREE) and self._tree:
            return self._propagate(self._tree, findings, self._slots.values())
        names = list(self.network.nodes) if names is None else names
        if method == ENUMERATION:
            return self._enumerate(findings, names)
        if method == ELIMINATION:
            return self._eliminate(findings, names, math.inf)
        if self.compiled.issuperset([*names, *findings.names()]) and self._ordering:
            if method == "auto" and self._ordering.entries > LARGE_TREE and len(names) <= FEW_NAMES:
                with suppress(TooDense):
                    return self._eliminate(findings, names, self._ordering.entries / 10)
            if self._tree:
                return self._propagate(self._tree, findings, [self._slots[name] for name in names])
        try:
            return self._solve_pruned(findings, names, method)
        except TooDense:
            if method != "auto" or len(names) < 2:  # For one variable, elimination has the same tables.
                raise
        return self._eliminate(findings, names, ELIMINATION_EFFORT)

    def flat_marginals(self, names: Sequence[str]) -> Callable[[Findings], Floats] | None:
        """Where the kept tree is the way to these marginals, a function that gives them end to end."""
        if not (self._all_compiled and self._ordering):
            return None
        if (self._ordering.entries > LARGE_TREE and len(names) <= FEW_NAMES) or not (tree := self._tree):
            return None
        slots = (self._slots[name] for name in names)
        places = np.array([start + at for _, _, size, start in slots for at in range(size)], np.intp)

        def read(findings: Findings) -> Floats:
            p, log_evidence = tree.posteriors(findings)
            if log_evidence == -math.inf:
                raise findings.impossible()
            return np.array(p)[places]

        return read

    def joint(self, findings: Findings, names: Sequence[str], method: str) -> Floats:
        """The posterior, with an axis for each name."""
        free = [name for name in names if name not in findings.hard]
        if method == ENUMERATION:
            logs = _sum_to(self._whole_joint(findings, names), free)
        else:
            factors = self._factors(findings, names)
            logs, _ = elimination.eliminate(factors, elimination.plan(factors, free), free)
        table = np.zeros(self.network.shape(names))
        table[tuple(findings.hard.get(name, slice(None)) for name in names)] = _normalised(logs, findings)[0]
        return table

    def most_probable(self, findings: Findings, method: str) -> Explanation:
        nodes = self.network.nodes
        if method == ENUMERATION:
            scope, logs = self._whole_joint(findings, nodes)
            log_evidence, best = _normalised(logs, findings)[1], float(logs.max())
            chosen = dict(
                zip(map(str, scope), map(int, np.unravel_index(logs.argmax(), logs.shape)), strict=True)
            )
        else:
            log_evidence = self._eliminate(findings, [], math.inf).log_evidence or 0.0
            chosen, best = elimination.most_probable(factorise(self.network, nodes, findings))
        chosen |= findings.hard
        log_posterior = min(best - log_evidence, 0.0)
        return Explanation(
            {name: node.states[chosen[name]] for name, node in nodes.items()},
            float(probabilities(np.array(log_posterior))),
            log_posterior,
            method,
        )

    def entries(self, method: str, variables: int) -> int:
        """Roughly the table entries that a query for so many variables works through, whatever is found."""
        entries = self._ordering.entries if self._ordering else math.inf
        if method == ENUMERATION:
            entries = math.prod(self.network.shape(self.compiled))
        # No method holds much more than an elimination may, since a tree that large is sparse or refused.
        return int(min(entries * (variables if method == ELIMINATION else 1), elimination.MOST_ENTRIES))

    @cached_property
    def _ordering(self) -> Ordering | None:
        with suppress(TooDense):
            return choose_order(factorise(self.network, self.compiled, Findings()), TREE_ENTRIES)
        return None

    @cached_property
    def _tree(self) -> "JunctionTree | None":
        from tracker.networks.exact.junction import JunctionTree

        if self._ordering:
            names = [name for name in self.network.nodes if name in self.compiled]
            with suppress(TooDense):
                return JunctionTree(factorise(self.network, self.compiled, Findings()), self._ordering, names)
        return None

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        assert self._tree
        return {name: self._slot(name, start) for name, start in self._tree.starts.items()}

    def _slot(self, name: str, start: int) -> Slot:
        states = self.network.nodes[name].states
        return name, states, len(states), start

    def _relevant(self, findings: Findings, names: Iterable[str]) -> set[str]:
        return self.network.ancestry([*names, *findings.names()])

    def _factors(self, findings: Findings, names: Iterable[str]) -> list[Factor]:
        return factorise(self.network, self._relevant(findings, names), findings)

    def _propagate(self, tree: "JunctionTree", findings: Findings, slots: Iterable[Slot]) -> Marginals:
        p, log_evidence = tree.posteriors(findings)
        if log_evidence == -math.inf:
            raise findings.impossible()
        return Marginals(_named(slots, p), JUNCTION_TREE, log_evidence)

    def _solve_pruned(self, findings: Findings, names: Sequence[str], method: str) -> Marginals:
        """With a tree made for this query, which leaves out what is observed or irrelevant."""
        from tracker.networks.exact.junction import JunctionTree

        factors = self._factors(findings, names)
        free = [name for name in names if name not in findings.hard]
        ordering = elimination.plan(factors)
        if method == "auto" and ordering.entries > LARGE_TREE:
            with suppress(TooDense):
                return self._eliminate(findings, names, ordering.entries)
        tree = JunctionTree(factors, ordering, free)
        p, log_evidence = tree.posteriors(Findings())
        if log_evidence == -math.inf:
            raise findings.impossible()
        found = _named((self._slot(name, start) for name, start in tree.starts.items()), p)
        return self._completed(found, findings, names, JUNCTION_TREE, log_evidence)

    def _eliminate(self, findings: Findings, names: Sequence[str], effort: float) -> Marginals:
        """One elimination for each variable. All are planned before any is run."""
        free = set(names) - findings.hard.keys()
        plans = []
        # Descendants cost the most, so a query that is too dense fails early.
        for keep in [[name] for name in reversed(self.network.order) if name in free] or [[]]:
            ordering = elimination.plan(self._factors(findings, keep), keep)
            effort -= ordering.entries + elimination.STEP_COST * len(ordering.steps)
            if effort < 0:
                raise TooDense("eliminating for each variable in turn would take too long")
            plans.append((keep, ordering))
        found: dict[str, dict[str, Any]] = {}
        for keep, ordering in plans:
            factors = self._factors(findings, keep)
            p, log_evidence = _normalised(elimination.eliminate(factors, ordering, keep)[0], findings)
            found |= _named([self._slot(name, 0) for name in keep], p.tolist())
        return self._completed(found, findings, names, ELIMINATION, log_evidence)

    def _whole_joint(self, findings: Findings, names: Iterable[str]) -> Factor:
        """The reference method's one table: log P(findings, all that is relevant and unobserved)."""
        network, relevant = self.network, self._relevant(findings, names)
        free = tuple(name for name in network.order if name in relevant and name not in findings.hard)
        if math.prod(max(2, size) for size in network.shape(free)) > LARGEST_ENUMERATION:
            raise TooDense(f"its joint distribution has more than {LARGEST_ENUMERATION:,} entries")
        largest = LARGEST_ENUMERATION * max(network.shape(network.nodes))
        factors = factorise(network, relevant, findings, largest)
        return Factor(free, elimination.product(factors, free, sizes_of(factors)))

    def _enumerate(self, findings: Findings, names: Sequence[str]) -> Marginals:
        whole = self._whole_joint(findings, names)
        log_evidence = _normalised(_sum_to(whole, []), findings)[1]
        found: dict[str, dict[str, Any]] = {}
        for name in set(names) - findings.hard.keys():
            found |= _named([self._slot(name, 0)], _normalised(_sum_to(whole, [name]), findings)[0].tolist())
        return self._completed(found, findings, names, ENUMERATION, log_evidence)

    def _completed(
        self,
        found: dict[str, dict[str, Any]],
        findings: Findings,
        names: Sequence[str],
        method: str,
        log_evidence: float,
    ) -> Marginals:
        for name, seen in findings.hard.items():
            found[name] = {state: float(at == seen) for state, at in self.network.positions[name].items()}
        return Marginals({name: found[name] for name in names}, method, log_evidence)


def _named(slots: Iterable[Slot], p: list[float]) -> dict[str, dict[str, Any]]:
    # In a small network this is most of a query's time, and a literal is four times as fast as `zip`.
    return {
        name: {s[0]: p[i], s[1]: p[i + 1]}
        if size == 2
        else {s[0]: p[i], s[1]: p[i + 1], s[2]: p[i + 2]}
        if size == 3
        else {s[0]: p[i], s[1]: p[i + 1], s[2]: p[i + 2], s[3]: p[i + 3]}
        if size == 4
        else dict(zip(s, p[i : i + size], strict=True))
        for name, s, size, i in slots
    }


def _sum_to(factor: Factor, keep: Sequence[str]) -> Floats:
    dropped = tuple(axis for axis, name in enumerate(factor.scope) if name not in keep)
    scope = tuple(name for name in factor.scope if name in keep)
    return Factor(scope, log_sum(factor.logs, dropped)).over(keep)


def _normalised(logs: Floats, findings: Findings) -> tuple[Floats, float]:
    """The probabilities, and the logarithm of what they summed to."""
    if (total := float(log_sum(logs))) == -math.inf:
        raise findings.impossible()
    return probabilities(logs - total), total
