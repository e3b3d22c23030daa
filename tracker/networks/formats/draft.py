"""Collects what a reader finds, checks it, and makes the network. Every error gives the file and line."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tracker.errors import Invalid, TrackerError, excerpt, suggest
from tracker.networks.formats.source import MAX_ENTRIES, MAX_PARENTS, MAX_VARIABLES
from tracker.networks.network import Network
from tracker.networks.nodes import Floats, Node, Table


class Budget:
    """Counts table entries before they are allocated."""

    def __init__(self) -> None:
        self._entries = 0

    def spend(self, shape: Sequence[int]) -> None:
        if len(shape) > MAX_PARENTS + 1:
            raise Invalid(f"a table may have at most {MAX_PARENTS} parents; use a noisy-OR or logit node")
        self._entries += math.prod(shape)
        if self._entries > MAX_ENTRIES:
            raise Invalid(f"a network's tables may hold at most {MAX_ENTRIES:,} entries in all")


def repeated(names: Iterable[str]) -> str | None:
    """The first name to come a second time."""
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def rescaled(rows: Floats, *, weights: bool = False) -> Floats:
    """Makes the last axis sum to 1 where it misses by rounding alone, or by anything if these are `weights`.

    Rows that are right to machine precision keep their bits. `Invalid.path` is the index of a faulty row.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        totals = rows.sum(axis=-1, keepdims=True)
    miss = np.abs(totals - 1)
    slack = min(0.05, 0.005 * rows.shape[-1]) + 1e-9
    right = (totals > 0) & np.isfinite(totals) if weights else miss <= slack
    if rows.min() < 0:
        raise Invalid("a probability is negative", *np.argwhere(rows < 0)[0, :-1].tolist())
    if not right.all():
        row = np.argwhere(~right)[0].tolist()
        raise Invalid(f"the probabilities sum to {totals[*row]:.6g}; make them sum to 1", *row[:-1])
    return rows if miss.max() < 1e-12 else rows / np.where(miss < 1e-12, 1, totals)


class Draft:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = ""
        self.states: dict[str, tuple[str, ...]] = {}
        self._nodes: dict[str, Node] = {}
        self._lines: dict[str, int] = {}
        self._budget = Budget()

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
        return tuple(len(self.states[member]) for member in family)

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
        row_lines: Floats | None = None,
        weights: bool = False,
        deterministic: bool = False,
    ) -> None:
        try:
            rows = rescaled(rows, weights=weights)
        except Invalid as error:
            at = line if row_lines is None else int(row_lines[tuple(map(int, error.path))])
            raise self.error(at, f"{self.row_name(name, parents, error.path)}: {error}") from None
        self.add(line, Table(name, self.states[name], tuple(parents), rows, deterministic))

    def add(self, line: int, node: Node) -> None:
        if node.name in self._nodes:
            raise self.error(line, f"{excerpt(node.name)} is given its probabilities twice")
        self._nodes[node.name] = node
        self._lines[node.name] = line

    def finish(self) -> Network:
        if not self.states:
            raise self.error(1, "the file declares no variable")
        for name in self.states:
            if name not in self._nodes:
                raise self.error(self._lines[name], f"{excerpt(name)} is given no probabilities")
        try:
            return Network([self._nodes[name] for name in self.states], self.name)
        except Invalid as error:
            line = self._lines.get(str(error.path[0]), 1) if error.path else 1
            raise self.error(line, str(error)) from None
