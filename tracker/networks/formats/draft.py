"""Collects what a reader finds, checks it, and makes the network. Every error gives the file and line."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from tracker.errors import Invalid, TrackerError, excerpt, suggest
from tracker.networks.formats.source import MAX_ENTRIES, MAX_PARENTS, MAX_VARIABLES
from tracker.networks.network import Network
from tracker.networks.nodes import Node, Table
from tracker.networks.rows import FaultyRow, distributions
from tracker.networks.validation import repeated, topological_order
from tracker.numerics.types import Floats

RowLine = Callable[[tuple[int, ...]], int]
"""Finds the line of a table's row."""


class SizeLimit:
    """Counts table entries before they are allocated."""

    def __init__(self) -> None:
        self._entries = 0

    def spend(self, shape: Sequence[int]) -> None:
        if len(shape) > MAX_PARENTS + 1:
            raise Invalid(f"a table may have at most {MAX_PARENTS} parents; use a noisy-OR or logit node")
        self._entries += math.prod(shape)
        if self._entries > MAX_ENTRIES:
            raise Invalid(f"a network's tables may hold at most {MAX_ENTRIES:,} entries in all")


def rescaled(tables: Sequence[Floats], *, weights: bool = False) -> list[Floats]:
    """Makes each last axis sum to 1 where it misses by rounding alone, or by anything if these are `weights`.

    `Invalid.path` is the position of a faulty table, and then the index of its row.
    """
    try:
        return distributions(
            tables, lambda size: np.inf if weights else np.minimum(0.05, 0.005 * size) + 1e-9
        )
    except FaultyRow as error:
        problem = f"the probabilities sum to {error.total:.6g}; make them sum to 1"
        raise Invalid(
            "a probability is negative" if error.negative else problem, error.table, *error.row
        ) from None


def named_states(labels: Sequence[str], values: Sequence[str], prefix: str = "") -> list[str]:
    """Names states that have no label by their values, by the borders around them, or else by position."""
    if len(values) == len(labels) + 1:
        values = [f"{low} - {high}" for low, high in pairwise(values)]
    return [label or (values[at] if at < len(values) else f"{prefix}{at}") for at, label in enumerate(labels)]


class Draft:
    """A network that is being read: variables are declared, then given their distributions."""

    def __init__(self, path: Path, *, weights: bool = False) -> None:
        """With `weights`, the rows of tables are scaled to sum to 1 whatever their sums."""
        self.path, self._weights = path, weights
        self.name = ""
        self.states: dict[str, tuple[str, ...]] = {}
        self._nodes: dict[str, Node | None] = {}
        self._tables: list[tuple[str, tuple[str, ...], Floats, bool, RowLine | None]] = []
        """Their rows are checked together at the end, and until then their nodes are None."""
        self._lines: dict[str, int] = {}
        self._budget = SizeLimit()

    def error(self, line: int, message: str) -> TrackerError:
        return TrackerError(f"{self.path}:{line}: {message}")

    def declare(self, line: int, name: str, states: Sequence[str] | None) -> None:
        """`states` is None for a continuous variable."""
        if len(self.states) == MAX_VARIABLES:
            raise self.error(line, f"a network may have at most {MAX_VARIABLES:,} variables")
        if not name or name in self.states:
            raise self.error(line, f"{excerpt(name)} is declared twice" if name else "a variable has no name")
        if states is not None and not states:
            raise self.error(line, f"{excerpt(name)} has no states")
        if (state := repeated(states or ())) is not None:
            raise self.error(line, f"{excerpt(name)} has the state {excerpt(state)} twice")
        self.states[name] = tuple(states or ())
        self._lines[name] = line

    def sizes(self, line: int, name: str, parents: Sequence[str]) -> tuple[int, ...]:
        """The number of states of each parent, then of the variable."""
        family = (*parents, name)
        for member in family:
            if member not in self.states:
                raise self.error(line, f"unknown variable {excerpt(member)}; {suggest(member, self.states)}")
        if (member_twice := repeated(family)) is not None:
            raise self.error(line, f"{excerpt(member_twice)} is listed twice for {excerpt(name)}")
        return tuple([len(self.states[member]) for member in family])

    def reserve(self, line: int, shape: Sequence[int]) -> None:
        try:
            self._budget.spend(shape)
        except Invalid as error:
            raise self.error(line, str(error)) from None

    def shape(self, line: int, name: str, parents: Sequence[str]) -> tuple[int, ...]:
        """The shape of a variable's table, once it is known to fit the limits."""
        shape = self.sizes(line, name, parents)
        if 0 in shape:
            raise self.error(line, f"{excerpt(name)} has a table, so its parents must have states")
        self.reserve(line, shape)
        return shape

    def numbers(self, line: int, text: str, count: int) -> Floats:
        """Exactly `count` numbers, apart by commas or spaces."""
        words = text.replace(",", " ").split()
        try:
            values = np.array(words, dtype=np.float64)
        except ValueError as error:
            raise self.error(line, f"{str(error).partition(': ')[2][:60]} is not a number") from None
        if len(values) != count:
            raise self.error(line, f"expected {count:,} numbers, not {len(values):,}")
        return values

    def rows(self, texts: Sequence[tuple[int, str]], count: int) -> Floats:
        """Shape (texts, count), from each row's line and numbers."""
        with suppress(ValueError):
            rows = np.array([text.replace(",", " ").split() for _, text in texts], dtype=np.float64)
            if rows.shape[1] == count:
                return rows
        return np.array([self.numbers(line, text, count) for line, text in texts])

    def row_name(self, name: str, parents: Sequence[str], row: Sequence[str | int]) -> str:
        given = [f"{parent}={self.states[parent][int(i)]}" for parent, i in zip(parents, row, strict=True)]
        return f"{name}{' given ' if given else ''}{', '.join(given)}"

    def add_table(
        self,
        line: int,
        name: str,
        parents: Sequence[str],
        rows: Floats,
        *,
        row_line: RowLine | None = None,
        deterministic: bool = False,
    ) -> None:
        self._claim(line, name, None)
        self._tables.append((name, tuple(parents), rows, deterministic, row_line))

    def add(self, line: int, node: Node) -> None:
        self._claim(line, node.name, node)

    def _claim(self, line: int, name: str, node: Node | None) -> None:
        if name in self._nodes:
            raise self.error(line, f"{excerpt(name)} is given its probabilities twice")
        self._nodes[name], self._lines[name] = node, line

    def _finish_tables(self) -> None:
        try:
            tables = rescaled([table[2] for table in self._tables], weights=self._weights)
        except Invalid as error:
            at, *row = map(int, error.path)
            name, parents, _, _, row_line = self._tables[at]
            line = row_line(tuple(row)) if row_line else self._lines[name]
            raise self.error(line, f"{self.row_name(name, parents, row)}: {error}") from None
        for (name, parents, _, deterministic, _), rows in zip(self._tables, tables, strict=True):
            self._nodes[name] = Table(name, self.states[name], parents, rows, deterministic)

    def finish(self) -> Network:
        if not self.states:
            raise self.error(1, "the file declares no variable")
        self._finish_tables()
        for name in self.states:
            if name not in self._nodes:
                raise self.error(self._lines[name], f"{excerpt(name)} is given no probabilities")
        try:
            nodes = {name: node for name in self.states if (node := self._nodes[name])}
            if len(self._tables) < len(nodes):
                return Network(nodes.values(), self.name)
            return Network.unchecked(nodes, topological_order(nodes), self.name)
        except Invalid as error:
            line = self._lines.get(str(error.path[0]), 1) if error.path else 1
            raise self.error(line, str(error)) from None
