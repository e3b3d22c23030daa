"""Rows of data on a network's variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tracker.errors import TrackerError
from tracker.networks import Network
from tracker.networks.nodes import Node
from tracker.numerics.types import Floats

States = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Cases:
    """A table of observations, with a column for each variable."""

    states: States
    """Of each variable; none if it is continuous."""
    columns: Mapping[str, Floats]
    """Shape (rows,): positions in the variable's states, or numbers; NaN where missing."""

    def __post_init__(self) -> None:
        lengths = {len(column) for column in self.columns.values()}
        if len(lengths) != 1 or 0 in lengths:
            raise TrackerError("learning needs at least one row, and columns of one length")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[Any]], like: Network | None = None) -> Self:
        """From columns of state names, or of numbers for the continuous nodes of `like`; None is missing.

        The states are those of `like`, or without it each column's sorted values.
        """
        states, coded = {}, {}
        for name, column in columns.items():
            texts = [None if value is None or value != value else str(value) for value in column]
            states[name] = like.node(name).states if like else tuple(sorted({t for t in texts if t}))
            positions = {state: float(at) for at, state in enumerate(states[name])}
            try:
                parse = positions.__getitem__ if positions else float
                coded[name] = np.array([parse(text) if text else np.nan for text in texts])
            except (KeyError, ValueError) as error:
                raise TrackerError(f"{name} has a value that it cannot take: {error}") from None
            if np.isinf(coded[name]).any():
                raise TrackerError(f"{name} has an infinite value")
        return cls(states, coded)

    def family(self, node: Node) -> list[Floats]:
        """The columns of a node's parents, and last its own."""
        return [self.columns[name] for name in (*node.parents, node.name)]

    def take(self, rows: Any) -> "Cases":
        """The rows that a mask, slice or array of indices picks."""
        return Cases(self.states, {name: column[rows] for name, column in self.columns.items()})

    def without(self, names: Iterable[str]) -> "Cases":
        """The same rows, with these variables never observed."""
        return Cases(self.states, {**self.columns, **dict.fromkeys(names, np.full(len(self), np.nan))})

    def on(self, network: Network) -> "Cases":
        """With a column for each of the network's variables, and no other."""
        states = {name: node.states for name, node in network.nodes.items()}
        for name in self.columns.keys() & states.keys():
            if self.states[name] != states[name]:
                raise TrackerError(f"the data and the network give {name} different states")
        columns = self.columns
        if absent := states.keys() - columns.keys():
            columns = self.without(absent).columns
        return Cases(states, {name: columns[name] for name in states})
