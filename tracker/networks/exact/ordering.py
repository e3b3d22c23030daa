"""Chooses the order in which to eliminate variables, and so finds the cost before any table exists."""

import heapq
import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tracker.networks.exact.factors import Factor, TooDense, Variable, sizes_of

TREE_ENTRIES = 2e8
"""The most in a junction tree, before zeros are dropped. Finding the zeros takes a byte for each."""
MOST_NEIGHBOURS = 40
MOST_TRIES = 48
MOST_GAIN = 50
"""Further tries seldom gain more than this factor on the first two, and each failure leaves less hope."""
ENTRIES_PER_VISIT = 150
"""Another try is worth its time while the tables have this many entries for each variable visited so far."""


class Ordering(NamedTuple):
    """An elimination order, and its cost."""

    steps: list[tuple[Variable, tuple[Variable, ...]]]
    """Each variable, with its neighbours at the time that it is eliminated."""
    entries: int
    """In all the steps' tables together."""


def choose_order(
    factors: Sequence[Factor],
    limit: float,
    keep: Collection[Variable] = (),
    first: Collection[Variable] = (),
    patience: float = 1.0,
) -> Ordering:
    """The cheapest of some greedy orders (Kjærulff 1990), which eliminate all but `keep`, `first` first.

    Raises TooDense if it has more than `limit` entries. `patience` scales the effort spent on the search.
    """
    names, sizes, graph = _graph(factors)
    stages = {at: int(name not in first) for at, name in enumerate(names) if name not in keep}
    rng = random.Random(0)
    best, entries = None, limit * MOST_GAIN
    for attempt in range(MOST_TRIES):
        bias = [1 + rng.random() * 0.6 * (attempt > 1) for _ in names]
        steps, total = [], 0.0
        for v, near, table in _greedy(graph, sizes, stages, bias, attempt % 2 == 0):
            steps.append((v, near))
            if (total := total + table) > entries:
                break
        else:
            best, entries = steps, total
        if attempt and (best is None or entries > limit * (1 + MOST_GAIN / attempt**1.5)):
            break
        if entries <= limit and entries * patience < ENTRIES_PER_VISIT * (attempt + 1) * max(len(names), 1):
            break
    if best is None or entries > limit:
        raise TooDense(f"its tables would have more than {limit:,.0f} entries")
    return Ordering([(names[v], tuple(names[u] for u in sorted(near))) for v, near in best], int(entries))


def quick_order(factors: Sequence[Factor]) -> list[Variable]:
    """One greedy order of all the variables, whatever its cost, for a method that approximates."""
    names, sizes, graph = _graph(factors)
    steps = _greedy(graph, sizes, dict.fromkeys(range(len(names)), 0), [1.0] * len(names), weighted=True)
    return [names[v] for v, _, _ in steps]


def _graph(factors: Sequence[Factor]) -> tuple[list[Variable], list[int], list[set[int]]]:
    """The variables, their numbers of states, and the positions of those that share a factor with each."""
    sizes = sizes_of(factors)
    number = {name: at for at, name in enumerate(sizes)}
    graph: list[set[int]] = [set() for _ in sizes]
    for factor in factors:
        members = {number[variable] for variable in factor.scope}
        for member in members:
            graph[member] |= members - {member}
    return list(sizes), list(sizes.values()), graph


def _greedy(
    start: list[set[int]], sizes: list[int], stages: dict[int, int], bias: list[float], weighted: bool
) -> Iterator[tuple[int, set[int], float]]:
    """Takes the variable that adds the fewest, or the lightest, edges; with its neighbours and table's size.

    Once each has over MOST_NEIGHBOURS, the rest follow as they stand, the fewest first, with infinite tables.
    """
    graph = [set(near) for near in start]
    size = sizes.__getitem__
    # The edges that eliminating each variable would add are counted once, and then kept up to date.
    weights = sizes if weighted else [1] * len(sizes)
    weight = weights.__getitem__
    around = [sum(map(weight, near)) for near in graph]
    fill = [
        sum([weight(u) * (around[v] - weight(u) - sum(map(weight, near & graph[u]))) for u in near]) // 2
        for v, near in enumerate(graph)
    ]

    def score(v: int) -> tuple[int, float, float, int]:
        if len(graph[v]) > MOST_NEIGHBOURS:
            return stages[v], math.inf, len(graph[v]), v
        return stages[v], fill[v] * bias[v], size(v) * math.prod(map(size, graph[v])), v

    scores = {v: score(v) for v in stages}
    heap = sorted(scores.values())
    while scores:
        _, cost, table, v = top = heapq.heappop(heap)
        if scores.get(v) != top:
            continue
        if cost == math.inf:
            yield from ((u, graph[u], math.inf) for u in sorted(scores, key=scores.__getitem__))
            return
        del scores[v]
        near = graph[v]
        yield v, near, table
        changed = set(near)
        for u in near:
            for other in near - graph[u] - {u}:
                common = graph[u] & graph[other]
                changed |= common
                shared, edge = sum(map(weight, common)), weights[u] * weights[other]
                for w in common:
                    fill[w] -= edge
                for a, b in ((u, other), (other, u)):
                    fill[a] += weights[b] * (around[a] - shared)
                    around[a] += weights[b]
                    graph[a].add(b)
        for u in near:
            graph[u].discard(v)
            around[u] -= weights[v]
            fill[u] -= weights[v] * (around[u] + weights[u] - around[v])
        for u in changed:
            if u in scores:
                scores[u] = score(u)
                heapq.heappush(heap, scores[u])
