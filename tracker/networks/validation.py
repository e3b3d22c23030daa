"""Checks that nodes form a Bayesian network. Each fault is an `Invalid` whose path is the node's name."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import Invalid, suggest
from tracker.networks.nodes import Floats, Gaussian, Node, NoisyMax, Regression, Table

SUM_TOLERANCE = 0.011
"""Published tables are rounded, as in 0.33, 0.33, 0.33. Rows this close to 1 are rescaled."""


def topological_order(nodes: Mapping[str, Node]) -> tuple[str, ...]:
    for name, node in nodes.items():
        for parent in node.parents:
            if parent not in nodes:
                raise Invalid(f"{name} has the unknown parent {parent!r}; {suggest(parent, nodes)}", name)
    try:
        return tuple(TopologicalSorter({name: node.parents for name, node in nodes.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise Invalid(f"the network has a cycle: {' -> '.join(cycle)}", cycle[0]) from None


def checked(node: Node, nodes: Mapping[str, Node]) -> Node:
    """The node with read-only copies of its arrays, and rows that sum to exactly 1."""
    name = node.name
    for kind, names in (("state", node.states), ("parent", node.parents)):
        if len(set(names)) < len(names):
            twice = next(item for at, item in enumerate(names) if item in names[:at])
            raise Invalid(f"{name} lists the {kind} {twice!r} twice", name)
    parents = [nodes[parent] for parent in node.parents]
    discrete = [parent for parent in parents if parent.states]
    if isinstance(node, Gaussian):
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
        return _noisy_max(node, parents)
    table = _rows(node, "table", node.probabilities, parents)
    if node.deterministic and not np.isin(table, (0, 1)).all():
        raise Invalid(f"{name} is deterministic, so its table may hold only 0 and 1", name)
    return replace(node, probabilities=table)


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


def _noisy_max(node: NoisyMax, parents: list[Node]) -> NoisyMax:
    if len(node.effects) != len(parents):
        raise Invalid(f"{node.name} needs an effect for each parent", node.name)
    if sorted(node.severity) != list(range(len(node.states))):
        raise Invalid(f"{node.name} must rank each of its states once by severity", node.name)
    effects = tuple(
        _rows(node, "effect", effect, [parent]) for parent, effect in zip(parents, node.effects, strict=True)
    )
    return replace(node, effects=effects, leak=_rows(node, "leak", node.leak, []))


def _rows(node: Table | NoisyMax, what: str, values: Floats, parents: list[Node]) -> Floats:
    rows = _array(node.name, what, values, (*(len(parent.states) for parent in parents), len(node.states)))
    sums = rows.sum(axis=-1, keepdims=True)
    negative = rows.min(axis=-1, keepdims=True) < 0
    if (faulty := negative | (np.abs(sums - 1) > SUM_TOLERANCE)).any():
        at = tuple(np.argwhere(faulty)[0])
        row = ", ".join(f"{parent.name}={parent.states[i]}" for parent, i in zip(parents, at, strict=False))
        fault = "has a negative probability" if negative[at] else f"sums to {sums[at]:g}, not 1"
        raise Invalid(f"the {what} of {node.name} {fault}" + (f", where {row}" if row else ""), node.name)
    # Rows that are right to rounding stay as they are, so a network written and read again is the same.
    scaled: Floats = rows / np.where(np.abs(sums - 1) > 1e-14, sums, 1.0)
    scaled.flags.writeable = False
    return scaled


def _array(name: str, what: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.array(values, dtype=np.float64, order="C")
    if array.shape != shape:
        raise Invalid(f"the {what} of {name} has shape {array.shape}, not {shape}", name)
    if not np.isfinite(array).all():
        raise Invalid(f"the {what} of {name} holds something that is not a finite number", name)
    array.flags.writeable = False
    return array
