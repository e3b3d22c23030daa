"""A network's nodes and arcs, which is all that the solvers see of it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

from tracker.errors import Invalid, TrackerError, excerpt, suggest
from tracker.networks.nodes import Node
from tracker.networks.validation import checked, topological_order


class Dag:
    """A directed acyclic graph of nodes, checked and immutable. `Network` adds inference to it."""

    def __init__(self, nodes: Iterable[Node], name: str = "") -> None:
        given: dict[str, Node] = {}
        for node in nodes:
            if node.name in given:
                raise Invalid(f"the variable {node.name} is defined twice", node.name)
            given[node.name] = node
        if not given:
            raise Invalid("the network has no variables")
        self.name = name
        self.order = topological_order(given)
        """The names, each after its parents."""
        self.nodes = checked(given)

    @classmethod
    def unchecked(cls, nodes: dict[str, Node], order: tuple[str, ...], name: str) -> Self:
        """For code that has itself done all that the constructor does, down to read-only arrays."""
        network = cls.__new__(cls)
        network.name, network.order, network.nodes = name, order, nodes
        return network

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {len(self.nodes)} variables>"

    @cached_property
    def children(self) -> dict[str, tuple[str, ...]]:
        """For each variable, those that have it as a parent."""
        children: dict[str, list[str]] = {name: [] for name in self.nodes}
        for name, node in self.nodes.items():
            for parent in node.parents:
                children[parent].append(name)
        return {name: tuple(names) for name, names in children.items()}

    @cached_property
    def positions(self) -> dict[str, dict[str, int]]:
        """For each variable, the position of each state."""
        return {
            name: {state: at for at, state in enumerate(node.states)} for name, node in self.nodes.items()
        }

    def node(self, name: str) -> Node:
        """The node of a name that a user gave."""
        if name not in self.nodes:
            raise TrackerError(f"{excerpt(name)} is not a variable; {suggest(name, self.nodes)}")
        return self.nodes[name]

    def names(self, given: str | Iterable[str]) -> list[str]:
        """The one or several variables that a user named, checked, and each once."""
        names = [given] if isinstance(given, str) else given
        return list(dict.fromkeys(self.node(name).name for name in names))

    def shape(self, names: Iterable[str]) -> tuple[int, ...]:
        """The number of states of each of these variables, which is 0 for a continuous one."""
        return tuple(len(self.nodes[name].states) for name in names)

    def ancestry(self, names: Iterable[str]) -> set[str]:
        """These variables and their ancestors. Nothing else bears on their joint distribution."""
        found = set(names)
        waiting = list(found)
        while waiting:
            for parent in self.nodes[waiting.pop()].parents:
                if parent not in found:
                    found.add(parent)
                    waiting.append(parent)
        return found
