"""Checks that nodes form a Bayesian network. Each fault is an `Invalid` whose path is the node's name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import Invalid, suggest
from tracker.networks.nodes import Gaussian, Node, NoisyMax, Regression, Table
from tracker.networks.rows import FaultyRow, distributions
from tracker.numerics.types import Floats

SUM_TOLERANCE = 0.011
"""Published tables are rounded, as in 0.33, 0.33, 0.33. Rows this close to 1 are rescaled."""
_NOT_FINITE = "holds something that is not a finite number"


def repeated(names: Sequence[str]) -> str | None:
    """The first of the names that come twice."""
    if len(set(names)) == len(names):
        return None
    return next(name for name, count in Counter(names).items() if count > 1)


def topological_order(nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """The names, each after its parents. Refuses an unknown parent or a cycle."""
    for name, node in nodes.items():
        for parent in node.parents:
            if parent not in nodes:
                raise Invalid(f"{name} has the unknown parent {parent!r}; {suggest(parent, nodes)}", name)
    try:
        return tuple(TopologicalSorter({name: node.parents for name, node in nodes.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise Invalid(f"the network has a cycle: {' -> '.join(cycle)}", cycle[0]) from None


Rows = tuple[Table | NoisyMax, str, Floats, Sequence[str]]
"""A node, which of its arrays this is, the array, and the variable of each axis but the last."""


def checked(nodes: Mapping[str, Node]) -> dict[str, Node]:
    """The nodes with read-only copies of their arrays, and rows that sum to exactly 1."""
    made = {name: _checked(node, nodes) for name, node in nodes.items()}
    tables = [node for node in made.values() if isinstance(node, Table)]
    rows = _rows([(node, "table", node.probabilities, node.parents) for node in tables], nodes)
    for node, table in zip(tables, rows, strict=True):
        if node.deterministic and not np.isin(table, (0, 1)).all():
            raise Invalid(f"{node.name} is deterministic, so its table may hold only 0 and 1", node.name)
        made[node.name] = Table(node.name, node.states, node.parents, table, node.deterministic)
    return made


def _checked(node: Node, nodes: Mapping[str, Node]) -> Node:
    """A table's rows are left for later."""
    name = node.name
    for kind, names in (("state", node.states), ("parent", node.parents)):
        if (twice := repeated(names)) is not None:
            raise Invalid(f"{name} lists the {kind} {twice!r} twice", name)
    parents = [nodes[parent] for parent in node.parents]
    if isinstance(node, Gaussian):
        discrete = [parent for parent in parents if parent.states]
        shape = tuple(len(parent.states) for parent in discrete)
        sd = _array(name, "sd", node.sd, shape)
        if (sd <= 0).any():
            raise Invalid(f"{name} needs an sd above 0", name)
        slopes = _array(name, "slopes", node.slopes, (*shape, len(parents) - len(discrete)))
        return replace(node, intercept=_array(name, "intercept", node.intercept, shape), slopes=slopes, sd=sd)
    if not node.states:
        raise Invalid(f"{name} has no states", name)
    if isinstance(node, Regression):
        return _regression(node, parents)
    for parent in parents:
        if not parent.states:
            raise Invalid(f"{name} has the continuous parent {parent.name}; make it probit or logit", name)
    if isinstance(node, NoisyMax):
        return _noisy_max(node, nodes)
    return node


def _regression(node: Regression, parents: list[Node]) -> Regression:
    name = node.name
    if len(node.states) != 2:
        raise Invalid(f"{name} is {node.link}, so it needs two states", name)
    if node.link not in ("probit", "logit"):
        raise Invalid(f"{name} has the unknown link {node.link!r}; expected probit or logit", name)
    if len(node.terms) != len(parents):
        raise Invalid(f"{name} needs a term for each parent", name)
    terms = tuple(
        _array(name, f"term for {parent.name}", term, (len(parent.states) or 1,))
        for parent, term in zip(parents, node.terms, strict=True)
    )
    return replace(node, terms=terms, intercept=float(_array(name, "intercept", node.intercept, ())))


def _noisy_max(node: NoisyMax, nodes: Mapping[str, Node]) -> NoisyMax:
    if len(node.effects) != len(node.parents):
        raise Invalid(f"{node.name} needs an effect for each parent", node.name)
    if sorted(node.severity) != list(range(len(node.states))):
        raise Invalid(f"{node.name} must rank each of its states once by severity", node.name)
    causes = [
        (node, "effect", effect, [name]) for name, effect in zip(node.parents, node.effects, strict=True)
    ]
    *effects, leak = _rows([*causes, (node, "leak", node.leak, [])], nodes)
    return replace(node, effects=tuple(effects), leak=leak)


def _rows(given: Sequence[Rows], nodes: Mapping[str, Node]) -> list[Floats]:
    tables = [
        _shaped(node.name, what, values, (*[len(nodes[name].states) for name in axes], len(node.states)))
        for node, what, values, axes in given
    ]
    try:
        return distributions(tables, lambda _: SUM_TOLERANCE)
    except FaultyRow as error:
        node, what, _, axes = given[error.table]
        row = ", ".join(f"{name}={nodes[name].states[i]}" for name, i in zip(axes, error.row, strict=True))
        fault = "has a negative probability" if error.negative else f"sums to {error.total:g}, not 1"
        fault = (fault if error.finite else _NOT_FINITE) + (f", where {row}" if row else "")
        raise Invalid(f"the {what} of {node.name} {fault}", node.name) from None


def _shaped(name: str, what: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape:
        raise Invalid(f"the {what} of {name} has shape {array.shape}, not {shape}", name)
    return array


def _array(name: str, what: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = _shaped(name, what, values, shape).copy()
    if not np.isfinite(array).all():
        raise Invalid(f"the {what} of {name} {_NOT_FINITE}", name)
    array.flags.writeable = False
    return array
