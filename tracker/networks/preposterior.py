"""Preposterior analysis: what each possible finding on a node would say about other variables."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.networks.evidence import Evidence, ImpossibleEvidence
from tracker.networks.network import Network
from tracker.networks.results import Marginals
from tracker.numerics.types import Floats

MAX_QUERIES = 2_000
"""Network queries in one analysis."""
BYTES_A_STATE = 200
"""In a query, each state of the network takes about as long as working through so much of a table."""
GRID = np.linspace(-8, 8, 161)
"""Readings of a continuous input, in standard deviations from its mean."""


class Joints(Mapping[str, Floats]):
    """By variable, P(reading, state) as (readings, states). They lie side by side in one `table`."""

    def __init__(self, table: Floats, columns: Mapping[str, slice]) -> None:
        self.table, self._columns = table, columns

    def __getitem__(self, name: str) -> Floats:
        return self.table[:, self._columns[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def predict_nodes(
    network: Network, evidence: Evidence, variables: Sequence[str], nodes: Mapping[str, str], **how: Any
) -> dict[str, Joints | str]:
    """By candidate and variable, P(reading, state | evidence) as (readings, states), or else why not.

    `nodes` maps each candidate to the node that it observes; those already known are left out. `how` is
    passed to each query.
    """
    for name in variables:
        if not network.node(name).states:
            raise TrackerError(f"{name} is continuous, and a network ranks readings only about states")
    if not variables:
        raise TrackerError("ranking what to measure next needs a variable to learn about, or utilities")
    found = network.findings(evidence)
    known = {*found.hard, *found.values, *(n for n, w in found.soft.items() if np.count_nonzero(w) == 1)}
    nodes = {name: node for name, node in nodes.items() if network.node(node).name not in known}
    asked, observed = list(dict.fromkeys(variables)), list(dict.fromkeys(nodes.values()))
    now = network.query(evidence, [*asked, *observed], **how)
    exact = now.errors is None
    reverse, queries, _ = plan(network, asked, observed, how.get("method", "auto"), exact=exact)
    if queries > MAX_QUERIES:
        raise TrackerError(
            f"ranking {len(nodes):,} inputs takes {queries:,} queries, and the limit is {MAX_QUERIES:,}; "
            "list fewer inputs"
        )
    tables: dict[str, Floats | str] = {}
    if reverse:
        analysis = _Analysis(network, evidence, reverse, now, how)
        # P(reading, state) is symmetric, so each state of a variable answers for every candidate at once.
        together = np.concatenate([analysis.by_state(name) for name in asked]).T.copy()
        tables |= {node: together[rows] for node, rows in analysis.columns.items()}
    analysis = _Analysis(network, evidence, asked, now, how)
    for node in observed:
        if node not in tables:
            tables[node] = analysis.by_reading(node)
    return {
        name: table if isinstance(table := tables[node], str) else Joints(table, analysis.columns)
        for name, node in nodes.items()
    }


def plan(
    network: Network, variables: Sequence[str], nodes: Collection[str], method: str, *, exact: bool
) -> tuple[list[str], int, int]:
    """The nodes for which it is cheaper to suppose each state of the `variables` than each of their own.

    With them come the number of queries, and the bytes of tables that those work through.
    """

    overhead = BYTES_A_STATE * sum(network.shape(network.nodes))

    def cost(supposed: Collection[str], asked: Sequence[str]) -> tuple[int, int]:
        sizes = [len(network.nodes[name].states) for name in supposed]
        queries = sum(size - exact if size else len(GRID) for size in sizes)
        return queries * (network.table_bytes(asked, method=method) + overhead), queries

    discrete = [node for node in nodes if network.nodes[node].states]
    direct, reverse = cost(discrete, variables), cost(variables, discrete)
    turned = exact and bool(discrete) and reverse < direct
    rest = cost(set(nodes).difference(discrete), variables)
    work, queries = (a + b for a, b in zip(reverse if turned else direct, rest, strict=True))
    return discrete if turned else [], queries, work


class _Analysis:
    """Tables of P(a supposed finding, state | evidence), with a column for each state of the `asked`."""

    def __init__(
        self, network: Network, evidence: Evidence, asked: list[str], now: Marginals, how: Mapping[str, Any]
    ) -> None:
        self._network, self._evidence, self._asked, self._now, self._how = network, evidence, asked, now, how
        ends = list(accumulate(network.shape(asked), initial=0))
        self.columns = dict(zip(asked, map(slice, ends, ends[1:]), strict=False))
        self._present, self._query = self._row(now), network.flat_query(asked, **how)

    def by_state(self, node: str) -> Floats:
        """In an exact analysis, the likeliest state's row is what the others leave of the present belief."""
        belief = self._now[node]
        chances = np.array(list(belief.values()))
        last = int(chances.argmax()) if self._now.errors is None else None
        table = np.zeros((len(chances), len(self._present)))
        for at, state in enumerate(belief):
            if at != last and chances[at] > 0:
                with suppress(ImpossibleEvidence):
                    table[at] = chances[at] * self._query({**self._evidence, node: state})
        if last is not None:
            table[last] = np.maximum(self._present - table.sum(axis=0), 0.0)
        return table

    def by_reading(self, node: str) -> Floats | str:
        """`by_state`, or for a continuous node a row for each point of the `GRID`. Otherwise, why not."""
        now = self._now
        if self._network.nodes[node].states:
            table = self.by_state(node)
        else:
            readings = now[node]["mean"] + now[node]["sd"] * GRID
            table = np.zeros((len(GRID), len(self._present)))
            for at, reading in enumerate(readings):
                with suppress(ImpossibleEvidence):
                    answer = self._network.query({**self._evidence, node: reading}, self._asked, **self._how)
                    if answer.log_evidence is None or now.log_evidence is None:
                        return f"the method {answer.method} gives no density for a continuous reading"
                    density = math.exp(answer.log_evidence - now.log_evidence)
                    table[at] = density * (readings[1] - readings[0]) * self._row(answer)
        total = float(table.sum()) / len(self._asked)
        return "its distribution is too uneven to integrate" if abs(total - 1) > 0.02 else table / total

    def _row(self, answer: Marginals) -> Floats:
        return np.fromiter(chain.from_iterable(answer[name].values() for name in self._asked), float)
