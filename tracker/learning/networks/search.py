"""Iterated hill climbing over acyclic graphs. `arcs[child, parent]` says whether there is an arc."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tracker.kernels import kernel
from tracker.learning.networks.scoring import FamilyScores
from tracker.networks.nodes import Floats

Arcs = NDArray[np.bool_]

_LEAST_GAIN = 1e-6


@kernel()
def _best_move(arcs: Arcs, free: Arcs, gains: Floats, most_parents: int) -> tuple[int, int, bool]:
    """The child and parent of the best arc to add, drop or reverse, and whether to reverse; or −1."""
    n = len(arcs)
    above, parents = arcs.copy(), np.zeros(n, dtype=np.int64)
    for via in range(n):
        for child in range(n):
            parents[child] += arcs[child, via]
            if above[child, via]:
                for k in range(n):
                    above[child, k] |= above[via, k]
    best, move = 0.0, (-1, -1, False)
    for child in range(n):
        for parent in range(n):
            if not free[child, parent]:
                continue
            gain, present = gains[child, parent], arcs[child, parent]
            room = parents[child] < most_parents and not above[parent, child]
            if gain > best + _LEAST_GAIN and (present or room):
                best, move = gain, (child, parent, False)
            gain += gains[parent, child]
            if (
                present
                and free[parent, child]
                and parents[parent] < most_parents
                and gain > best + _LEAST_GAIN
            ):
                detour = False
                for via in range(n):
                    detour |= arcs[child, via] and above[via, parent]
                if not detour:
                    best, move = gain, (child, parent, True)
    return move


class Search:
    """`free` marks the arcs that may be added or dropped. The others stay as they start."""

    def __init__(self, scores: FamilyScores, free: Arcs, most_parents: int, rng: np.random.Generator) -> None:
        self._scores, self._free, self._most_parents, self._rng = scores, free, most_parents, rng

    def run(self, arcs: Arcs, rounds: int, report: Callable[[int, float, Arcs], None]) -> Arcs:
        """Climbs, and then `rounds` times disturbs the graph and climbs again, keeping what is no worse."""
        arcs = arcs.copy()
        best = self._climb(arcs, self._free)
        report(0, best, arcs)
        for number in range(1, rounds + 1):
            trial = arcs.copy()
            self._turn_covered(trial)
            self._climb(trial, self._free & ~self._uproot(trial))
            if (score := self._climb(trial, self._free)) > best - _LEAST_GAIN:
                arcs, best = trial, score
            report(number, best, arcs)
        return arcs

    def _climb(self, arcs: Arcs, free: Arcs) -> float:
        scores, gains = np.empty(len(arcs)), np.empty(arcs.shape)
        changed = list(range(len(arcs)))
        while True:
            for node in changed:
                scores[node], gains[node] = self._scores(node, arcs[node])
            child, parent, reverse = _best_move(arcs, free, gains, self._most_parents)
            if child < 0:
                return float(scores.sum())
            arcs[child, parent] ^= True
            arcs[parent, child] |= reverse
            changed = [child, parent]

    def _turn_covered(self, arcs: Arcs) -> None:
        """Moves to an equivalent graph, from which other steps are open (Castelo and Kočka 2003)."""
        for _ in range(4):
            children, parents = (arcs & self._free & self._free.T).nonzero()
            covered = np.flatnonzero((arcs[children] != arcs[parents]).sum(axis=1) == 1)
            if len(covered):
                at = covered[self._rng.integers(len(covered))]
                arcs[children[at], parents[at]], arcs[parents[at], children[at]] = False, True

    def _uproot(self, arcs: Arcs) -> Arcs:
        """Drops and returns the arcs within a family. Wrong directions leave triangles, so those go first."""
        links = (arcs | arcs.T).astype(float)
        odds = ((links @ links) * links).sum(axis=1) + 0.1 * links.sum(axis=1) + 1e-9
        node = self._rng.choice(len(arcs), p=odds / odds.sum())
        near = links[node] > 0
        near[node] = True
        dropped: Arcs = arcs & self._free & near & near[:, None]
        arcs &= ~dropped
        return dropped
