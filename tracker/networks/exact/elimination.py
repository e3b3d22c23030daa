"""Variable elimination (Zhang and Poole 1994), for sums and for the most probable states."""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tracker.networks.exact.factors import Factor, TooDense, Variable, sizes_of
from tracker.networks.exact.ordering import Ordering, choose_order
from tracker.numerics.log_tables import log_sum
from tracker.numerics.types import Floats

States = NDArray[np.unsignedinteger]

MOST_ENTRIES = 6e7
"""In all the tables of one elimination. Sums hold a table twice; maxima hold slices, and get more."""
PATIENCE = 0.05
"""An order serves one query, so a long search for it does not pay."""
SEARCH_EFFORT = 1e9
STEP_COST = 2000
"""The overhead of eliminating one variable, in table entries."""


def plan(factors: Sequence[Factor], keep: Collection[Variable] = ()) -> Ordering:
    """An order for one query, which eliminates all but `keep`. Raises TooDense if none is affordable."""
    return choose_order(factors, MOST_ENTRIES, keep, patience=PATIENCE)


def product(factors: Sequence[Factor], scope: Sequence[Variable], sizes: Mapping[Variable, int]) -> Floats:
    """The logarithm of the factors' product, with an axis for each variable of `scope`."""
    logs = np.zeros([sizes[variable] for variable in scope])
    for factor in factors:
        logs += factor.over(scope)
    return logs


def eliminate(
    factors: Sequence[Factor],
    ordering: Ordering,
    keep: Sequence[Variable],
    maximise: Collection[Variable] = (),
) -> tuple[Floats, list[tuple[Variable, tuple[Variable, ...], States]]]:
    """The log table over `keep`, and for each maximised variable its best state given its neighbours."""
    sizes = sizes_of(factors)
    last = len(ordering.steps)
    turn = {variable: at for at, (variable, _) in enumerate(ordering.steps)}
    buckets: list[list[Factor]] = [[] for _ in range(last + 1)]

    def put(factor: Factor) -> None:
        buckets[min((turn.get(variable, last) for variable in factor.scope), default=last)].append(factor)

    for factor in factors:
        put(factor)
    choices = []
    for (variable, near), bucket in zip(ordering.steps, buckets, strict=False):
        if variable in maximise:
            logs, choice = _maximum(bucket, variable, near, sizes)
            choices.append((variable, near, choice))
        else:
            logs = log_sum(product(bucket, (variable, *near), sizes), 0)
        bucket.clear()
        put(Factor(near, logs))
    return product(buckets[last], keep, sizes), choices


def _maximum(
    factors: Sequence[Factor], variable: Variable, near: Sequence[Variable], sizes: Mapping[Variable, int]
) -> tuple[Floats, States]:
    """The product's maximum over one variable, and where it is. Only one slice at a time is held."""
    best = np.full([sizes[other] for other in near], -np.inf)
    choice = np.zeros(best.shape, dtype=np.min_scalar_type(sizes[variable]))
    arranged = [factor.over((variable, *near)) for factor in factors]
    for state in range(sizes[variable]):
        logs = np.zeros_like(best)
        for table in arranged:
            logs += table[state]
        np.copyto(choice, state, where=logs > best)
        np.maximum(best, logs, out=best)
    return best, choice


def most_probable(factors: Sequence[Factor]) -> tuple[dict[str, int], float]:
    """The likeliest states of the named variables, and the log of the factors' product there.

    Auxiliary variables are no part of an explanation, so they are summed out before any maximum is taken.
    """
    auxiliary = {variable for variable in sizes_of(factors) if not isinstance(variable, str)}
    try:
        ordering = choose_order(
            factors, MOST_ENTRIES * (1 if auxiliary else 2.5), first=auxiliary, patience=PATIENCE
        )
    except TooDense:
        if not auxiliary:
            raise
        fixed = _search(factors, auxiliary)
        states, best = most_probable([factor.given(fixed) for factor in factors])
        return states | fixed, best
    value, choices = eliminate(factors, ordering, (), sizes_of(factors).keys() - auxiliary)
    states = {}
    for variable, near, choice in reversed(choices):
        states[str(variable)] = int(choice[tuple(states[str(other)] for other in near)])
    return states, float(value)


def _search(factors: Sequence[Factor], auxiliary: set[Variable]) -> dict[str, int]:
    """The best states of the variables that touch an auxiliary one, by best-first search.

    Taking maxima before sums gives an upper bound (Park and Darwiche 2003), exact once all these are fixed.
    """
    sizes = sizes_of(factors)
    named = sizes.keys() - auxiliary
    touching = [factor for factor in factors if auxiliary.intersection(factor.scope)]
    branches = [variable for variable in reversed(sizes_of(touching)) if isinstance(variable, str)]
    orderings: dict[int, Ordering] = {}
    frontier: list[tuple[float, int, tuple[int, ...]]] = [(0.0, 0, ())]
    effort = 0
    while effort < SEARCH_EFFORT:
        negated, _, states = heapq.heappop(frontier)
        depth = len(states)
        if depth == len(branches) or negated == math.inf:
            return dict(zip(branches, states + (0,) * (len(branches) - depth), strict=True))
        fixed = dict(zip(branches, states, strict=False))
        reduced = [factor.given(fixed) for factor in factors]
        if depth not in orderings:
            orderings[depth] = plan(reduced, [branches[depth]])
        bounds, _ = eliminate(reduced, orderings[depth], [branches[depth]], named)
        for state, bound in enumerate(bounds.tolist()):
            # Rounding makes equal bounds tie, and then the deepest goes first.
            heapq.heappush(frontier, (-round(bound, 10), -depth, (*states, state)))
        effort += orderings[depth].entries + STEP_COST * len(factors)
    raise TooDense("the search among the causes of its noisy-MAX nodes does not finish")
