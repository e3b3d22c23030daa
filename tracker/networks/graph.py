"""What a network's structure alone tells: independence, Markov blankets and the number of parameters."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from tracker.networks.dag import Dag
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Table

Names = str | Iterable[str]


@dataclass(frozen=True)
class ActivePath:
    """A path along which evidence flows. As text it reads `burglary -> alarm <- earthquake`."""

    variables: tuple[str, ...]
    forward: tuple[bool, ...]
    """For each step, whether it leads from parent to child."""

    def __str__(self) -> str:
        steps = zip(self.forward, self.variables[1:], strict=True)
        return self.variables[0] + "".join(f" {'->' if down else '<-'} {name}" for down, name in steps)


def active_path(network: Dag, first: Names, second: Names, given: Names = ()) -> ActivePath | None:
    """A shortest active path between two sets of variables, or None if `given` d-separates them.

    Koller and Friedman, Probabilistic Graphical Models, algorithm 3.1, searched breadth first.
    """
    observed, targets = set(network.names(given)), set(network.names(second))
    opened = network.ancestry(observed)
    # A visit is a variable, and whether it was reached from a parent.
    came_from: dict[tuple[str, bool], tuple[str, bool] | None] = {
        (name, False): None for name in network.names(first)
    }
    waiting = deque(came_from)
    while waiting:
        name, from_parent = visit = waiting.popleft()
        if name in targets and name not in observed:
            visits = [visit]
            while (before := came_from[visits[-1]]) is not None:
                visits.append(before)
            visits.reverse()
            return ActivePath(tuple(step[0] for step in visits), tuple(to[1] for _, to in pairwise(visits)))
        steps = [] if name in observed else [(child, True) for child in network.children[name]]
        if name in opened if from_parent else name not in observed:
            steps += [(parent, False) for parent in network.nodes[name].parents]
        for step in steps:
            if step not in came_from:
                came_from[step] = visit
                waiting.append(step)
    return None


def d_separated(network: Dag, first: Names, second: Names, given: Names = ()) -> bool:
    """Whether the two are independent once `given` is known, whatever the network's numbers."""
    return active_path(network, first, second, given) is None


def markov_blanket(network: Dag, name: str) -> list[str]:
    """A variable's parents, its children and their other parents, in the network's order."""
    members = {*network.node(name).parents, *network.children[name]}
    for child in network.children[name]:
        members.update(network.nodes[child].parents)
    return [member for member in network.nodes if member in members and member != name]


def free_parameters(network: Dag) -> int:
    """How many numbers can be chosen independently."""
    return sum(map(_free_parameters, network.nodes.values()))


def _free_parameters(node: Node) -> int:
    if isinstance(node, Gaussian):
        return node.intercept.size + node.slopes.size + node.sd.size
    width = len(node.states)
    if isinstance(node, Table):
        return 0 if node.deterministic else node.probabilities.size // width * (width - 1)
    if isinstance(node, NoisyMax):
        # A row that can only draw the absent state, as for a cause that is off, is fixed by the model's form.
        rows = [row for effect in (*node.effects, node.leak[None]) for row in effect]
        return (width - 1) * sum(bool(row[node.severity[0]] < 1) for row in rows)
    return 1 + sum(max(1, len(term) - 1) for term in node.terms)
