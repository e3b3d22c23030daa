"""Solves decision trees by averaging out and folding back (Raiffa, 1968)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracker.base.documents import Document, Location, require_keys
from tracker.decisions.trees_file import Branch, TreeConfig
from tracker.errors import Invalid, TrackerError, suggest
from tracker.networks import Network

Route = tuple[str, ...]
"""The options and outcomes that lead to a branch."""

MAX_BRANCHES = 10_000
_TIE = 1e-12


@dataclass(frozen=True)
class DecisionNode:
    """The solution at one choice."""

    best: str
    expected_utility: dict[str, float]
    """Of each option, from this choice on."""


@dataclass(frozen=True)
class Tree:
    """A decision tree, whose chances may be variables of a network."""

    root: Branch
    network: Network | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    vary: str | None = None
    overrides: Mapping[Route, Mapping[str, float]] = field(default_factory=dict)
    """Probabilities that replace those written at a chance."""

    def solve(self) -> dict[Route, DecisionNode]:
        """The best option at each choice that can be reached. The first choice has the empty route."""
        choices: dict[Route, DecisionNode] = {}
        self._fold(self.root, (), self.evidence, choices)
        order = {route: place for place, (route, _, _) in enumerate(walk(self.root))}
        return {route: choices[route] for route in sorted(choices, key=order.__getitem__)}

    def _fold(
        self, branch: Branch, route: Route, known: Mapping[str, Any], choices: dict[Route, DecisionNode]
    ) -> float:
        total = branch.utility or 0.0
        if branch.choose:
            values = {n: self._fold(b, (*route, n), known, choices) for n, b in branch.choose.items()}
            # Rounding must not pick between equals, or a sweep would find flips that are not there.
            enough = max(values.values()) - _TIE * max(map(abs, values.values()))
            best = next(name for name, value in values.items() if value >= enough)
            choices[route] = DecisionNode(best, values)
            return total + values[best]
        for name, chance in self._chances(branch, route, known).items():
            if chance > 0 or branch.variable is None:
                then = {**known, branch.variable: name} if branch.variable else known
                total += chance * self._fold(branch.branches[name], (*route, name), then, choices)
        return total

    def _chances(self, branch: Branch, route: Route, known: Mapping[str, Any]) -> Mapping[str, float]:
        if not branch.chance:
            return {}
        if branch.variable is None or self.network is None:
            return self.overrides.get(route) or branch.probabilities()
        answer = self.network.query(known, [branch.variable], method=self.network.one_off_method)
        if answer.errors is not None:
            raise TrackerError(f"a tree needs exact probabilities, and {branch.variable} can only be sampled")
        return answer[branch.variable]


def walk(branch: Branch, route: Route = (), at: Location = ()) -> Iterator[tuple[Route, Location, Branch]]:
    """Each branch before those that follow it, with its route and its keys in the file."""
    yield route, at, branch
    for name, child in branch.branches.items():
        yield from walk(child, (*route, name), (*at, branch.kind, name))


def policy(choices: Mapping[Route, DecisionNode]) -> list[dict[str, Any]]:
    """Every choice, and whether it can come up when each earlier one is made well."""
    return [
        {
            "after": list(route),
            "best": choice.best,
            "expected_utility": choice.expected_utility,
            "followed": all(
                choices[route[:depth]].best == step
                for depth, step in enumerate(route)
                if route[:depth] in choices
            ),
        }
        for route, choice in choices.items()
    ]


def load_tree(path: str | Path) -> Tree:
    """Reads and checks a tree's YAML file. Raises `TrackerError` with the faulty line."""
    from tracker.networks.formats import read_network

    document = Document(Path(path))
    config = document.validate(TreeConfig)
    network = read_network(config.network) if config.network else None
    root = Branch(choose=config.choose)
    try:
        _check(root, network, config.evidence)
    except Invalid as error:
        raise TrackerError(document.describe(str(error), error.path)) from None
    return Tree(root, network, config.evidence, config.vary)


def _check(root: Branch, network: Network | None, evidence: Mapping[str, Any]) -> None:
    if network and evidence:
        try:
            network.query(
                evidence, network.findings(evidence).names()[:1] or None, method=network.one_off_method
            )
        except TrackerError as error:
            raise Invalid(str(error), "evidence") from None
    for count, (_, at, branch) in enumerate(walk(root)):
        if count > MAX_BRANCHES:
            raise Invalid(f"a tree has at most {MAX_BRANCHES:,} branches")
        if (name := branch.variable) is None:
            continue
        if network is None:
            raise Invalid("a variable needs a 'network' at the top of the file", *at, "variable")
        if name not in network.nodes:
            raise Invalid(f"unknown variable {name!r}; {suggest(name, network.nodes)}", *at, "variable")
        if not network.nodes[name].states:
            raise Invalid(f"{name} is continuous, and a chance needs states", *at, "variable")
        require_keys(branch.branches, network.nodes[name].states, "state", *at, "chance")
