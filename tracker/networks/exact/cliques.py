"""Arranges factors in a tree of cliques, and finds the entries of each clique that can be above zero."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tracker.networks.exact.factors import Factor, Variable
from tracker.networks.exact.ordering import Ordering
from tracker.numerics.types import Mask

WORTH_GROUPING = 128
"""Below this many entries, a further clique costs more than the passes that it saves."""
MOST_GROUPS = 32


@dataclass(eq=False)
class Clique:
    """A node of a junction tree, with the factors that were assigned to it."""

    scope: tuple[Variable, ...]
    separator: tuple[Variable, ...]
    """What it shares with its parent. All scopes and separators list variables in one order."""
    factors: list[Factor] = field(default_factory=list)
    children: list["Clique"] = field(default_factory=list)


def build_tree(
    factors: Sequence[Factor], ordering: Ordering, sizes: Mapping[Variable, int], probes: Sequence[Clique]
) -> list[Clique]:
    """The cliques, each after its parent. The root has an empty scope, and joins the connected parts.

    `probes` are cliques of one variable, each hung as a leaf wherever that is cheapest.
    """
    turn = {variable: at for at, (variable, _) in enumerate(ordering.steps)}

    def arranged(variables: Iterable[Variable]) -> tuple[Variable, ...]:
        return tuple(sorted(variables, key=turn.__getitem__, reverse=True))

    root = Clique((), ())
    home: dict[Variable, Clique] = {}
    for variable, neighbours in reversed(ordering.steps):
        near = arranged(neighbours)
        parent = home[near[-1]] if near else root
        if near and near == parent.scope:
            parent.scope = (*near, variable)
            home[variable] = parent
        else:
            home[variable] = Clique((*near, variable), near)
            parent.children.append(home[variable])
    for factor in factors:
        (home[arranged(factor.scope)[-1]] if factor.scope else root).factors.append(factor)
    by_size = sorted(dict.fromkeys(home.values()), key=lambda clique: -_entries(clique.scope, sizes))
    smallest = {variable: clique for clique in by_size for variable in clique.scope}
    for probe in probes:
        smallest[probe.scope[0]].children.append(probe)
    cliques = [root]
    for clique in cliques:
        _group_children(clique, sizes)
        cliques += clique.children
    return cliques


def _entries(variables: Iterable[Variable], sizes: Mapping[Variable, int]) -> int:
    return math.prod(sizes[variable] for variable in variables)


def _group_children(clique: Clique, sizes: Mapping[Variable, int]) -> None:
    """Each child costs two passes over its parent, so those with like separators share a small clique."""
    entries = partial(_entries, sizes=sizes)
    whole = entries(clique.scope)
    if whole < WORTH_GROUPING or len(clique.children) < 2:
        return
    groups: list[tuple[set[Variable], list[Clique]]] = []
    for child in sorted(clique.children, key=lambda child: -entries(child.separator)):
        near = set(child.separator)
        best = min(groups[-MOST_GROUPS:], key=lambda group: entries(group[0] | near), default=None)
        if best is not None and entries(best[0] | near) * 3 <= whole:
            best[0].update(near)
            best[1].append(child)
        else:
            groups.append((near, [child]))
    clique.children = []
    for shared, members in groups:
        scope = tuple(variable for variable in clique.scope if variable in shared)
        clique.children.append(members[0] if len(members) == 1 else Clique(scope, scope, [], members))


def supports(cliques: Sequence[Clique], sizes: Mapping[Variable, int]) -> dict[Clique, Mask]:
    """Which entries have a prior above zero. No evidence revives the rest (Jensen and Andersen 1990)."""
    masks: dict[Clique, Mask] = {}

    def restrict(target: Clique, source: Clique, shared: tuple[Variable, ...]) -> None:
        mask = project(masks[source], source.scope, shared)
        if not mask.all():
            masks[target] &= mask.reshape([sizes[v] if v in shared else 1 for v in target.scope])

    for clique in reversed(cliques):
        masks[clique] = np.ones([sizes[variable] for variable in clique.scope], dtype=bool)
        for factor in clique.factors:
            masks[clique] &= factor.over(clique.scope) > -np.inf
        for child in clique.children:
            restrict(clique, child, child.separator)
    for clique in cliques:
        for child in clique.children:
            restrict(child, clique, child.separator)
    return masks


def project(mask: Mask, scope: tuple[Variable, ...], kept: tuple[Variable, ...]) -> Mask:
    """Which states of the `kept` variables occur in the mask. The other axes stay, with length 1."""
    # One axis at a time, outermost first, keeps NumPy's inner loops long.
    for axis, variable in enumerate(scope):
        if variable not in kept:
            mask = np.logical_or.reduce(mask, axis=axis, keepdims=True)
    return mask
