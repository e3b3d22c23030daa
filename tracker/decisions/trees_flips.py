"""One-way sensitivity: the values of one probability at which a tree's best choices change."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tracker.decisions.trees import Route, Tree, walk
from tracker.errors import TrackerError, excerpt, suggest
from tracker.networks import Network, Table
from tracker.numerics.types import Floats

STEPS = 100
MAX_BRANCHES = 1_000
_PRECISION = 1e-10
"""Also how far the sweep stays from 0 and 1, where an outcome would become impossible."""

Dial = tuple[float, Callable[[float], Tree]]
"""A probability's present value, and the tree with another in its place."""


def flips(tree: Tree, probability: str) -> dict[str, Any]:
    """Sweeps a route such as `medicine/recover`, or a network's entry such as `test=yes | ill=yes`."""
    branches = {"/".join(route): (route, branch) for route, _, branch in walk(tree.root)}
    if len(branches) > MAX_BRANCHES:
        raise TrackerError(f"a probability can be varied in a tree of at most {MAX_BRANCHES:,} branches")
    written = {
        "/".join((*route, name)): (route, branch, name)
        for route, branch in branches.values()
        if branch.chance and branch.variable is None
        for name in branch.chance
    }
    if probability in written:
        route, branch, name = written[probability]
        now, tree_at = _outcome(tree, route, branch.probabilities(), name)
    elif tree.network and "=" in probability:
        now, tree_at = _entry(tree, tree.network, probability)
    else:
        hints = [suggest(probability, written)] if written else []
        hints += ["a network's entry is written as VAR=STATE | PARENT=STATE, …"] if tree.network else []
        raise TrackerError("; ".join([f"{excerpt(probability)} is not a probability in this tree", *hints]))

    def best(value: float) -> dict[Route, str]:
        return {route: choice.best for route, choice in tree_at(value).solve().items()}

    found = []
    grid = [(value, best(value)) for value in np.linspace(_PRECISION, 1 - _PRECISION, STEPS + 1).tolist()]
    waiting = list(pairwise(grid))
    while waiting:
        (low, below), (high, above) = waiting.pop()
        changed = [route for route in below if above.get(route, below[route]) != below[route]]
        if changed and high - low > _PRECISION:
            middle = ((low + high) / 2, best((low + high) / 2))
            waiting += [((low, below), middle), (middle, (high, above))]
            continue
        at = round((low + high) / 2, 9)
        found += [{"after": list(r), "at": at, "below": below[r], "above": above[r]} for r in changed]
    found.sort(key=lambda flip: (len(flip["after"]), flip["after"], flip["at"]))
    return {"probability": probability, "value": now, "flips": found}


def _moved(row: Floats, position: int, value: float) -> Floats:
    """The other outcomes keep their proportions, or share equally if all were 0."""
    if len(row) < 2:
        raise TrackerError("the only outcome of a chance cannot be varied")
    others = np.delete(row, position)
    shares = others / others.sum() if others.any() else np.full(len(others), 1 / len(others))
    return np.insert(shares * (1 - value), position, value)


def _outcome(tree: Tree, route: Route, chances: dict[str, float], name: str) -> Dial:
    row, position = np.array(list(chances.values())), list(chances).index(name)

    def tree_at(value: float) -> Tree:
        moved = dict(zip(chances, _moved(row, position, value).tolist(), strict=True))
        return replace(tree, overrides={route: moved})

    return chances[name], tree_at


def _entry(tree: Tree, network: Network, text: str) -> Dial:
    pairs = [part.partition("=") for part in text.replace("|", ",").split(",")]
    named = {name.strip(): state.strip() for name, _, state in pairs}
    node = network.node(next(iter(named)))
    if not isinstance(node, Table):
        raise TrackerError(f"{node.name} has no table, so it has no entry to vary")
    positions = network.findings(named).hard
    if len(pairs) != len(positions) or positions.keys() != {node.name, *node.parents}:
        given = ", ".join(f"{parent}=STATE" for parent in node.parents)
        raise TrackerError(f"an entry of this table is written {node.name}=STATE{given and ' | '}{given}")
    row, position = tuple(positions[parent] for parent in node.parents), positions[node.name]

    def tree_at(value: float) -> Tree:
        table = node.probabilities.copy()
        table[row] = _moved(table[row], position, value)
        nodes = network.nodes | {node.name: replace(node, probabilities=table, deterministic=False)}
        return replace(tree, network=Network(nodes.values(), network.name))

    return float(node.probabilities[row][position]), tree_at
