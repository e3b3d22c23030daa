"""A junction tree, compiled once into flat arrays that hold only the entries which can be above zero."""

import math
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tracker.networks.evidence import Findings
from tracker.networks.exact.cliques import Clique, build_tree, project, supports
from tracker.networks.exact.factors import Factor, TooDense, Variable, sizes_of
from tracker.networks.exact.ordering import Ordering
from tracker.networks.exact.propagation import OWN_INDEX, PROBE, SAFE, SOFT, UNOBSERVED, Offsets, propagate
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats, Mask

MOST_BYTES = 1.0e9


class JunctionTree:
    """Gives the posteriors of `variables`, from findings on any of them."""

    def __init__(self, factors: Sequence[Factor], ordering: Ordering, variables: Sequence[str]) -> None:
        """Raises TooDense, before any table is allocated, if the tree would take more than MOST_BYTES."""
        sizes = sizes_of(factors)
        probes = [Clique((name,), (name,)) for name in variables]
        cliques = build_tree(factors, ordering, sizes, probes)
        masks = supports(cliques, sizes)
        for probe in probes:
            masks[probe][:] = True
        masks[cliques[0]][...] = True
        separators = {clique: project(masks[clique], clique.scope, clique.separator) for clique in cliques}

        counts = {clique: int(np.count_nonzero(masks[clique])) for clique in dict.fromkeys(probes + cliques)}
        entries = sum(counts.values())
        links = sum(count * (1 + len(clique.children)) for clique, count in counts.items())
        widths = [int(np.count_nonzero(separators[clique])) for clique in cliques]
        if (needed := 16 * entries + 4 * links + 8 * (sum(widths) + max(widths))) > MOST_BYTES:
            raise TooDense(f"its junction tree would take {needed / 1e9:.1f} GB")

        starts = dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))
        self._numbers = {name: at for at, name in enumerate(variables)}
        self.starts = {name: starts[probe] for name, probe in zip(variables, probes, strict=True)}
        """Where each variable's states begin among the posteriors."""
        self._soft = np.zeros(sum(counts[probe] for probe in probes))
        self._unobserved = np.full(len(probes), UNOBSERVED, dtype=np.int64)
        self._initial, self._tables = np.zeros(entries), np.empty(entries)
        self._indices = np.empty(links, dtype=np.uint32)
        self._lock = threading.Lock()
        self._log_scale = 0.0
        self._logs = False
        """Whether the model itself has numbers so small that `_initial` holds logarithms."""

        rows = {clique: at for at, clique in enumerate(cliques)}
        parents = {child: clique for clique in cliques for child in clique.children}
        numbers = {probe: at for at, probe in enumerate(probes)}
        layout, message, link = [], 0, 0
        for clique, width in zip(cliques, widths, strict=True):
            self._fill(starts[clique], clique, masks[clique])
            row = [starts[clique], counts[clique], message, width, 0, 0, 0, numbers.get(clique, -1)]
            if parent := parents.get(clique):
                row[OWN_INDEX:PROBE] = link, link + counts[clique], rows[parent]
                places = np.cumsum(separators[clique], dtype=np.uint32) - np.uint32(1)
                for side in (clique, parent):
                    index = _index(places, clique.separator, side.scope, masks[side], sizes)
                    self._indices[link : link + len(index)] = index
                    link += len(index)
            layout.append(row)
            message += width
        self._layout = np.array(layout, dtype=np.int64)
        self._sent, self._scratch = np.empty(message), np.empty(max(widths))
        if not self._logs:
            np.exp(self._initial, out=self._initial)

    def _fill(self, start: int, clique: Clique, mask: Mask) -> None:
        if not clique.factors:
            return
        table = self._initial[start : start + np.count_nonzero(mask)]
        for factor in clique.factors:
            table += np.broadcast_to(factor.over(clique.scope), mask.shape)[mask]
        peak = float(table.max(initial=-np.inf))
        self._log_scale += peak
        if peak > -math.inf:
            table -= peak
            self._logs |= bool(table.min() < math.log(SAFE))

    def posteriors(self, findings: Findings) -> tuple[list[float], float]:
        """The probability of every state of every variable, and log P(findings), which may be -inf."""
        states, soft, log_scale = self._unobserved.copy(), self._soft, self._log_scale
        for name, state in findings.hard.items():
            states[self._numbers[name]] = state
        if findings.soft:
            soft = soft.copy()
            for name, weights in findings.soft.items():
                if (peak := weights.max()) == 0:
                    return [], -math.inf
                states[self._numbers[name]] = SOFT
                soft[self.starts[name] : self.starts[name] + len(weights)] = log(weights) - math.log(peak)
                log_scale += math.log(peak)
        if log_scale == -math.inf:
            return [], -math.inf
        with self._lock:
            log_evidence = self._propagate(states, soft)
            return self._tables[: len(soft)].tolist(), log_evidence + log_scale

    def absorb(self, rows: Floats) -> Floats:
        """Turns each row of log-likelihoods, placed by `starts` and none above 0, into posteriors.

        Returns the log-probability of each row.
        """
        states, totals = np.full_like(self._unobserved, SOFT), np.empty(len(rows))
        with self._lock:
            for at, row in enumerate(rows):
                totals[at] = self._propagate(states, row)
                row[:] = self._tables[: len(row)]
        return totals + self._log_scale

    def _propagate(self, states: NDArray[np.int64], soft: Floats) -> float:
        for logs in (self._logs, True):
            self._tables[:] = self._initial
            if logs and not self._logs:
                with np.errstate(divide="ignore"):
                    np.log(self._tables, out=self._tables)
            log_evidence = propagate(
                self._layout, self._indices, self._tables, self._sent, self._scratch, states, soft, logs
            )
            if not math.isnan(log_evidence):
                break
        return log_evidence


def _index(
    places: Offsets,
    separator: tuple[Variable, ...],
    scope: tuple[Variable, ...],
    mask: Mask,
    sizes: Mapping[Variable, int],
) -> Offsets:
    """For each entry that a clique keeps, its place in the message over a separator."""
    shaped = places.reshape([sizes[variable] if variable in separator else 1 for variable in scope])
    return np.broadcast_to(shaped, mask.shape)[mask]
