"""The E-step: each row's exact posterior over the missing members of every family.

One junction tree serves every row and every iteration. It joins the discrete variables that are ever
missing, and has a further variable for each family, whose states are the combinations of those members.
A node's likelihood in a row, whatever its kind, is soft evidence on that variable.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tracker.errors import TrackerError
from tracker.learning.networks.cases import Cases
from tracker.learning.networks.nodes import family, log_density
from tracker.networks.exact.factors import Factor, TooDense
from tracker.networks.exact.junction import JunctionTree
from tracker.networks.exact.ordering import TREE_ENTRIES, choose_order
from tracker.networks.nodes import Node
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

MOST_COMBINATIONS = 2048
MOST_COMPLETIONS = 20_000_000
_CHUNK = 1_000_000
"""Entries of soft evidence that are held at once."""


class Completions:
    """Every way to fill in one family: its distinct known parts × the combinations of its `unknown`."""

    def __init__(self, node: Node, cases: Cases, gappy: set[str]) -> None:
        self.unknown = [name for name in family(node) if name in gappy]
        self.shape = [len(cases.states[name]) for name in self.unknown]
        self.width = math.prod(self.shape)
        known = [name for name in family(node) if name not in gappy]
        self.groups = np.zeros(len(cases), dtype=np.intp)
        for name in known:
            codes = np.unique(cases.columns[name], return_inverse=True)[1]
            self.groups = np.unique(self.groups * len(cases) + codes, return_inverse=True)[1]
        first = np.unique(self.groups, return_index=True)[1]
        self.size = len(first) * self.width
        if self.width > MOST_COMBINATIONS or self.size > MOST_COMPLETIONS:
            raise TooDense(
                f"{node.name} has too many parents with missing values for EM: their states make "
                f"{self.width:,} combinations; give it fewer parents, or leave out the incomplete rows"
            )
        grid = np.indices(self.shape, dtype=float).reshape(len(self.shape), self.width)
        self.grid = dict(zip(self.unknown, grid, strict=True))
        self.columns = [
            np.tile(self.grid[name], len(first))
            if name in gappy
            else np.repeat(cases.columns[name][first], self.width)
            for name in family(node)
        ]


class Expectation:
    """For networks with the structure of `nodes`, on `cases`, which have a column for each node."""

    def __init__(self, nodes: Mapping[str, Node], cases: Cases) -> None:
        self.cases = cases
        gappy = {n for n, node in nodes.items() if node.states and np.isnan(cases.columns[n]).any()}
        self.families = {name: Completions(node, cases, gappy) for name, node in nodes.items()}
        self._open = {name: each for name, each in self.families.items() if each.unknown}
        self._spans: dict[str, slice] = {}
        if not self._open:
            return
        factors = [
            Factor((*((m, 0) for m in each.unknown), name), log(np.eye(each.width)).reshape(*each.shape, -1))
            for name, each in self._open.items()
        ]
        ordering = choose_order(factors, TREE_ENTRIES)
        self._tree = JunctionTree(factors, ordering, list(self._open))
        for name, start in self._tree.starts.items():
            self._spans[name] = slice(start, start + self._open[name].width)

    def weights(self, nodes: Mapping[str, Node]) -> tuple[dict[str, Floats], float]:
        """The expected number of rows for each of each family's completions, and the log-likelihood."""
        weights = {
            name: np.zeros(each.size) if each.unknown else np.bincount(each.groups).astype(float)
            for name, each in self.families.items()
        }
        total = 0.0
        for rows, logs, posteriors in self._chunks(nodes):
            if np.isneginf(logs).any():
                raise TrackerError("some rows of the data contradict the network's `function` nodes")
            total += float(logs.sum())
            for name, each in self._open.items():
                cells = each.groups[rows, None] * each.width + np.arange(each.width)
                weights[name] += np.bincount(cells.ravel(), posteriors[name].ravel(), each.size)
        return weights, total

    def log_likelihoods(self, nodes: Mapping[str, Node]) -> Floats:
        """Of what each row observes."""
        return np.concatenate([logs for _, logs, _ in self._chunks(nodes)])

    def marginals(self, nodes: Mapping[str, Node], names: Sequence[str]) -> dict[str, Floats]:
        """Shape (rows, states), for discrete variables that are sometimes missing."""
        parts: dict[str, list[Floats]] = {name: [] for name in names}
        for _, _, posteriors in self._chunks(nodes):
            for name in names:
                size = len(nodes[name].states)
                joint = posteriors[name]
                parts[name].append(joint.reshape(len(joint), -1, size).sum(axis=1))
        return {name: np.concatenate(chunks) for name, chunks in parts.items()}

    def _chunks(self, nodes: Mapping[str, Node]) -> Iterator[tuple[slice, Floats, dict[str, Floats]]]:
        densities = {
            name: log_density(nodes[name], self.cases.states, each.columns).reshape(-1, each.width)
            for name, each in self.families.items()
        }
        width = sum(each.width for each in self._open.values())
        step = max(1, _CHUNK // max(width, 1))
        for start in range(0, len(self.cases), step):
            rows = slice(start, min(start + step, len(self.cases)))
            logs, soft = np.zeros(rows.stop - start), np.empty((rows.stop - start, width))
            for name, each in self.families.items():
                block = densities[name][each.groups[rows]]
                if name in each.grid:
                    seen = self.cases.columns[name][rows, None]
                    block[(seen != each.grid[name]) & ~np.isnan(seen)] = -np.inf
                peak = block.max(axis=1)
                logs += peak
                if each.unknown:
                    soft[:, self._spans[name]] = block - np.nan_to_num(peak, neginf=0.0)[:, None]
            if self._open:
                logs += self._tree.absorb(soft)
            yield rows, logs, {name: soft[:, span] for name, span in self._spans.items()}
