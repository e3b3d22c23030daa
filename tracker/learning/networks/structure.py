"""A discrete network's arcs from data."""

import math
from collections.abc import Iterable
from itertools import compress

import numpy as np

from tracker.errors import Invalid, TrackerError, suggest
from tracker.learning.networks.cases import Cases
from tracker.learning.networks.counting import encode, has_gap
from tracker.learning.networks.expectation import Expectation
from tracker.learning.networks.parameters import Progress, learn_parameters
from tracker.learning.networks.scoring import LARGEST_TABLE, SCORES, scorer
from tracker.learning.networks.search import Arcs, search
from tracker.networks import Network, Table

Arc = tuple[str, str]
"""A parent and its child. In a forbidden arc, either may be `*`, for any variable."""

MOST_VARIABLES = 500
MOST_STATES = 255
MOST_MARKS = 500_000_000
"""Rows × the states of all variables. Each takes up to a byte."""
_REFILLS = 3


def learn_structure(
    cases: Cases,
    *,
    required: Iterable[Arc] = (),
    forbidden: Iterable[Arc] = (),
    score: str = "bic",
    most_parents: int = 4,
    rounds: int | None = None,
    seed: int = 0,
    progress: Progress = lambda message: None,
) -> Network:
    """The best graph found, with uniform tables for `learn_parameters` to fill.

    `rounds` is how often the graph is disturbed and climbed again: by default 3 a variable, and at most 200.
    Missing values are drawn, first from their column and then from their posteriors under the network so
    far, with a search after each draw: a stochastic form of structural EM (Friedman 1997).
    """
    names = list(cases.columns)
    _check(cases, score, most_parents)
    rounds = min(3 * len(names), 200) if rounds is None else rounds
    sizes = np.array([len(cases.states[name]) for name in names], dtype=np.int64)
    arcs, banned = _marked(names, required, wild=False), _marked(names, forbidden, wild=True)
    for child, parent in np.argwhere(arcs & banned):
        raise TrackerError(f"the arc {names[parent]} -> {names[child]} is both required and forbidden")
    try:
        if arcs.any():
            _network(cases, arcs)
    except Invalid as error:
        raise TrackerError(f"with the required arcs, {error}") from None
    free = ~arcs & ~banned & ~np.eye(len(names), dtype=bool)

    def report(number: int, best: float, found: Arcs) -> None:
        progress(f"Search, round {number} of {rounds}: {found.sum()} arcs, {score} {best:,.1f}")

    rng = np.random.default_rng(seed)
    gaps = {name: np.isnan(column) for name, column in cases.columns.items() if has_gap(column)}
    filled = {name: cases.columns[name].copy() if name in gaps else cases.columns[name] for name in names}
    for name, gap in gaps.items():
        filled[name][gap] = rng.choice(filled[name][~gap], gap.sum())
    for refill in range(1 + _REFILLS * bool(gaps)):
        if refill:
            nodes = learn_parameters(_network(cases, arcs), cases, iterations=2).network.nodes
            for name, chances in Expectation(nodes, cases).marginals(nodes, list(gaps)).items():
                drawn = (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(cases), 1))).sum(axis=1)
                filled[name][gaps[name]] = drawn[gaps[name]]
        data = scorer(encode(list(filled.values()), sizes.tolist())[0], sizes, score)
        arcs = search(data, arcs, free, most_parents, rounds, rng, report)
    return _network(cases, arcs)


def _check(cases: Cases, score: str, most_parents: int) -> None:
    if score not in SCORES:
        raise TrackerError(f"{score!r} is not a score; {suggest(score, SCORES)}")
    if most_parents < 0:
        raise TrackerError("the most parents that a node may have cannot be negative")
    if len(cases.columns) > MOST_VARIABLES:
        raise TrackerError(f"a search takes at most {MOST_VARIABLES} variables")
    if len(cases) * sum(map(len, cases.states.values())) > MOST_MARKS:
        raise TrackerError(f"a search takes at most {MOST_MARKS:,} rows × states; use fewer rows or columns")
    for name, column in cases.columns.items():
        if math.isnan(column[0]) and np.isnan(column).all():
            raise TrackerError(f"{name} has no values, so a search cannot place it")
        if not 0 < len(cases.states[name]) <= MOST_STATES:
            raise TrackerError(f"a search needs {name} to have from 1 to {MOST_STATES} states; bin it")


def _marked(names: list[str], arcs: Iterable[Arc], wild: bool) -> Arcs:
    def place(name: str) -> int | slice:
        if wild and name == "*":
            return slice(None)
        if name not in names:
            raise TrackerError(f"an arc names {name!r}, which is not a variable; {suggest(name, names)}")
        return names.index(name)

    marked = np.zeros((len(names), len(names)), dtype=bool)
    for parent, child in arcs:
        marked[place(child), place(parent)] = True
    return marked


def _network(cases: Cases, arcs: Arcs) -> Network:
    names, nodes = list(cases.columns), []
    for name, row in zip(names, arcs.tolist(), strict=True):
        parents = tuple(compress(names, row))
        shape = [len(cases.states[member]) for member in (*parents, name)]
        if math.prod(shape) > 16 * LARGEST_TABLE:
            raise TrackerError(
                f"the required arcs give {name} a table of over {16 * LARGEST_TABLE:,} entries"
            )
        nodes.append(Table(name, cases.states[name], parents, np.full(shape, 1 / shape[-1])))
    return Network(nodes)
