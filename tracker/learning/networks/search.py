"""Iterated hill climbing over acyclic graphs.

`arcs[child, parent]` says whether there is an arc, and `free` marks those that may be added or dropped.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tracker.learning.networks.scoring import Scorer, family_gains
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Ints

Arcs = NDArray[np.bool_]

_LEAST_GAIN = 1e-6
_TURNS = 4
_REPORT_EVERY = 50


def search(
    data: Scorer,
    arcs: Arcs,
    free: Arcs,
    most_parents: int,
    rounds: int,
    rng: np.random.Generator,
    report: Callable[[int, float, Arcs], None],
) -> Arcs:
    """Climbs, and then `rounds` times disturbs the graph and climbs again, keeping what is no worse."""
    arcs = arcs.copy()
    for done in range(0, max(rounds, 1), _REPORT_EVERY):
        chances = rng.random((min(max(rounds - done, 0), _REPORT_EVERY), _TURNS + 2))
        best = _iterate(data, arcs, free, most_parents, chances)
        report(done + len(chances), best, arcs)
    return arcs


@kernel()
def _iterate(data: Scorer, arcs: Arcs, free: Arcs, most_parents: int, chances: Floats) -> float:
    """A round for each row of `chances`. Leaves the best graph in `arcs`, and returns its score."""
    gains = np.empty(arcs.shape)
    scored = np.ones(arcs.shape, dtype=np.bool_)  # No node is its own parent, so each is scored at first.
    best = _climb(data, arcs, free, most_parents, scored, gains)
    for number in range(len(chances)):
        trial, allowed = arcs.copy(), free.copy()
        _disturb(trial, allowed, chances[number])
        _climb(data, trial, allowed, most_parents, scored, gains)
        score = _climb(data, trial, free, most_parents, scored, gains)
        if score > best - _LEAST_GAIN:
            best = score
            for child in range(len(arcs)):
                for parent in range(len(arcs)):
                    arcs[child, parent] = trial[child, parent]
    return best


@kernel()
def _climb(data: Scorer, arcs: Arcs, free: Arcs, most_parents: int, scored: Arcs, gains: Floats) -> float:
    """Returns the score at the top. Each row of `gains` is kept for the parents in that row of `scored`."""
    n = len(arcs)
    parents, counts = np.empty((n, n), dtype=np.int64), np.zeros(n, dtype=np.int64)
    changed, room = np.ones(n, dtype=np.bool_), np.empty((2, n), dtype=np.int64)
    while True:
        total = 0.0
        for node in range(n):
            if changed[node]:
                count, stale = 0, False
                for k in range(n):
                    parents[node, count] = k
                    count += arcs[node, k]
                    stale |= scored[node, k] != arcs[node, k]
                    scored[node, k] = arcs[node, k]
                if stale:
                    family_gains(data, node, arcs[node], gains[node])
                counts[node], changed[node] = count, False
            total += gains[node, node]
        child, parent, reverse = _best_move(arcs, free, gains, parents, counts, most_parents, room)
        if child < 0:
            return total
        arcs[child, parent] ^= True
        arcs[parent, child] |= reverse
        changed[child] = changed[parent] = True


@in_place()
def _best_move(
    arcs: Arcs, free: Arcs, gains: Floats, parents: Ints, counts: Ints, most_parents: int, room: Ints
) -> tuple[int, int, bool]:
    """The child and parent of the best arc to add, drop or reverse, and whether to reverse; or −1."""
    n = len(arcs)
    best, move = _LEAST_GAIN, (-1, -1, False)
    for child in range(n):
        for parent in range(n):
            gain = gains[child, parent]
            if gain > best and free[child, parent]:  # noqa: SIM102
                if arcs[child, parent] or (
                    counts[child] < most_parents and not _above(child, parent, -1, parents, counts, room)
                ):
                    best, move = gain + _LEAST_GAIN, (child, parent, False)
        for k in range(counts[child]):
            parent = parents[child, k]
            gain = gains[child, parent] + gains[parent, child]
            if (
                gain > best
                and free[child, parent]
                and free[parent, child]
                and counts[parent] < most_parents
                and not _above(parent, child, k, parents, counts, room)
            ):
                best, move = gain + _LEAST_GAIN, (child, parent, True)
    return move


@kernel(inline="always")
def _above(ancestor: int, node: int, ignored: int, parents: Ints, counts: Ints, room: Ints) -> bool:
    """Whether a path leads down from `ancestor` to `node`, other than through its parent number `ignored`."""
    for k in range(len(counts)):
        room[1, k] = 0
    room[0, 0], done, found = node, 0, 1
    while done < found and not room[1, ancestor]:
        below = room[0, done]
        for k in range(counts[below]):
            parent = parents[below, k]
            if not room[1, parent] and (done > 0 or k != ignored):
                room[0, found], room[1, parent] = parent, 1
                found += 1
        done += 1
    return bool(room[1, ancestor])


@kernel()
def _disturb(arcs: Arcs, free: Arcs, chances: Floats) -> None:
    """Moves to an equivalent graph, from which other steps are open (Castelo and Kočka 2003), and then drops
    the arcs around one node, and forbids either them or any parent of that node.

    Wrong directions leave triangles, so a node is likelier to be chosen for each that it is in.
    """
    n = len(arcs)
    ends, count = np.empty((n * (n - 1) // 2, 2), dtype=np.int64), 0
    for child in range(n):
        for parent in range(n):
            if arcs[child, parent]:
                ends[count, 0], ends[count, 1] = child, parent
                count += 1
    covered = np.empty(count, dtype=np.int64)
    for chance in chances[:_TURNS]:
        found = 0
        for at in range(count):
            child, parent, differences = ends[at, 0], ends[at, 1], 0
            for k in range(n):
                differences += arcs[child, k] != arcs[parent, k]
            covered[found] = at
            found += differences == 1 and free[child, parent] and free[parent, child]
        if found:
            at = covered[int(chance * found)]
            child, parent = ends[at, 0], ends[at, 1]
            arcs[child, parent], arcs[parent, child], ends[at, 0], ends[at, 1] = False, True, parent, child
    links, odds, total = np.zeros((n, n), dtype=np.bool_), np.zeros(n), 0.0
    for at in range(count):
        links[ends[at, 0], ends[at, 1]] = links[ends[at, 1], ends[at, 0]] = True
    for at in range(count):
        child, parent, triangles = ends[at, 0], ends[at, 1], 0
        for k in range(n):
            triangles += links[child, k] & links[parent, k]
        odds[child] += triangles + 0.1
        odds[parent] += triangles + 0.1
        total += 2 * (triangles + 0.1)
    node, point = 0, chances[-1] * total
    while node < n - 1 and point >= odds[node]:
        node, point = node + 1, point - odds[node]
    links[node, node], rerooted = True, chances[-2] < 1 / 3
    for at in range(count):
        child, parent = ends[at, 0], ends[at, 1]
        if free[child, parent] and links[node, child] and links[node, parent]:
            arcs[child, parent], free[child, parent] = False, rerooted
    if rerooted:
        for k in range(n):
            free[node, k] = False
