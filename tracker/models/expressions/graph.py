"""Expressions as one graph, in which equal parts are one node, with their derivatives."""

from collections.abc import Iterable, Sequence

import numpy as np

from tracker.errors import Invalid
from tracker.models.expressions import tape
from tracker.models.expressions.tape import ADD, DIVIDE, GIVEN, MULTIPLY, SUBTRACT, WHERE
from tracker.numerics.types import Floats

MAX_NODES = 20_000
_STEPS = (tape.LESS, tape.AT_MOST, tape.EQUAL, tape.FLOOR, tape.SLOPE)
_NO_CURVE = np.zeros((2, 0))


class Graph:
    """A node is a number, which is also its register. Symbols come first, and operands before their uses."""

    def __init__(self, symbols: int) -> None:
        self.nodes = [(GIVEN, symbol, 0, 0) for symbol in range(symbols)]
        """Each one's operation and operands."""
        self.reads = [1 << symbol for symbol in range(symbols)]
        """The symbols that each depends on, as bits."""
        self.curves = _NO_CURVE
        self._known: dict[tuple[int, int, int, int], int] = {}
        self._numbers: dict[float, int] = {}
        self.zero, self.one = self.number(0.0), self.number(1.0)

    def number(self, value: float) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._append((GIVEN, 0, 0, 0), 0)
        return self._numbers[value]

    def curve(self, xs: Sequence[float], ys: Sequence[float]) -> tuple[int, int]:
        """Stores a curve's points, and returns the operands that name them."""
        self.curves = np.hstack([self.curves, [xs, ys]])
        return self.curves.shape[1] - len(xs), self.curves.shape[1] - 1

    def apply(self, operation: int, a: int, b: int | None = None, c: int | None = None) -> int:
        """The node of an operation. Those with 0 and 1, of which derivatives are full, are left out."""
        zero, one = self.zero, self.one
        if (operation in (ADD, SUBTRACT) and b == zero) or (operation in (MULTIPLY, DIVIDE) and b == one):
            return a
        if (operation in (MULTIPLY, DIVIDE) and a == zero) or (operation == MULTIPLY and b == zero):
            return zero
        if b is not None and (
            (operation, a) in ((ADD, zero), (MULTIPLY, one)) or (operation == WHERE and b == c)
        ):
            return b
        if operation == tape.POWER and b in (one, self.number(2.0)):
            return a if b == one else self.apply(MULTIPLY, a, a)
        node = (operation, a, zero if b is None else b, zero if c is None else c)
        if node not in self._known:
            reads = 0
            for operand in _operands(node):
                reads |= self.reads[operand]
            self._known[node] = self._append(node, reads)
        return self._known[node]

    def _append(self, node: tuple[int, int, int, int], reads: int) -> int:
        if len(self.nodes) >= MAX_NODES:
            raise Invalid(f"the equations and their derivatives have more than {MAX_NODES:,} operations")
        self.nodes.append(node)
        self.reads.append(reads)
        return len(self.nodes) - 1

    def parts(self, nodes: Iterable[int]) -> list[int]:
        """The operations that these nodes need, in an order in which they can be run."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found and self.nodes[node][0] != GIVEN:
                found.add(node)
                pending += _operands(self.nodes[node])
        return sorted(found)

    def bends(self, nodes: Iterable[int], symbols: int) -> int:
        """Those among some symbols, as bits, in which these nodes are not linear."""
        bent = 0
        for node in self.parts(nodes):
            operation, a, b, _ = self.nodes[node]
            if operation in (ADD, SUBTRACT):
                continue
            scaled = operation in (MULTIPLY, WHERE) and not self.reads[a] & symbols
            if not (scaled or (operation in (MULTIPLY, DIVIDE) and not self.reads[b] & symbols)):
                bent |= self.reads[node] & symbols
        return bent

    def derivatives(self, nodes: Sequence[int], symbol: int) -> list[int]:
        """The nodes of their derivatives with respect to a symbol. That of a step is 0."""
        found = {symbol: self.one}
        for node in self.parts(nodes):
            if self.reads[node] >> symbol & 1:
                slopes = [found.get(operand, self.zero) for operand in _operands(self.nodes[node])]
                found[node] = self._chain(node, *slopes)
        return [found.get(node, self.zero) for node in nodes]

    def _chain(self, node: int, da: int, db: int = 0, dc: int = 0) -> int:
        """The chain rule, given the derivatives of the node's operands."""
        (operation, a, b, c), do, zero, one = self.nodes[node], self.apply, self.zero, self.one
        if operation in _STEPS:
            return zero
        match operation:
            case tape.ADD | tape.SUBTRACT:
                return do(operation, da, db)
            case tape.MULTIPLY:
                return do(ADD, do(MULTIPLY, da, b), do(MULTIPLY, a, db))
            case tape.DIVIDE:
                return do(DIVIDE, do(SUBTRACT, da, do(MULTIPLY, node, db)), b)
            case tape.MIN | tape.MAX:
                return do(WHERE, do(tape.EQUAL, node, a), da, db)
            case tape.WHERE:
                return do(WHERE, a, db, dc)
            case tape.POWER:
                lower = do(MULTIPLY, b, do(tape.POWER, a, do(SUBTRACT, b, one)))
                return do(ADD, do(MULTIPLY, lower, da), do(MULTIPLY, do(MULTIPLY, node, do(tape.LOG, a)), db))
            case tape.ATAN2:
                cross = do(SUBTRACT, do(MULTIPLY, b, da), do(MULTIPLY, a, db))
                return do(DIVIDE, cross, do(ADD, do(MULTIPLY, a, a), do(MULTIPLY, b, b)))
            case tape.LOG:
                return do(DIVIDE, da, a)
            case tape.SQRT:
                return do(DIVIDE, da, do(ADD, node, node))
            case tape.ASIN:
                return do(DIVIDE, da, do(tape.SQRT, do(SUBTRACT, one, do(MULTIPLY, a, a))))
            case tape.SIN:
                slope = do(tape.COS, a)
            case tape.COS:
                slope = do(SUBTRACT, zero, do(tape.SIN, a))
            case tape.TANH:
                slope = do(SUBTRACT, one, do(MULTIPLY, node, node))
            case tape.CURVE:
                slope = do(tape.SLOPE, a, b, c)
            case _:
                slope = node
        return do(MULTIPLY, slope, da)

    def code(self, operations: Sequence[int]) -> tape.Code:
        """The rows of a tape that runs these."""
        rows = [(self.nodes[node][0], node, *self.nodes[node][1:]) for node in operations]
        return np.array(rows, np.uint32).reshape(-1, 5)

    def constants(self) -> Floats:
        """(nodes,): the value of each node that depends on no symbol, and 0 for the others."""
        registers = np.zeros((len(self.nodes), 1))
        registers[list(self._numbers.values()), 0] = list(self._numbers)
        code = self.code(self.parts(node for node, reads in enumerate(self.reads) if not reads))
        tape.run(code, 0, len(code), self.curves, registers, 1)
        return registers[:, 0]


def _operands(node: tuple[int, int, int, int]) -> tuple[int, ...]:
    return node[1:2] if node[0] >= tape.CURVE else node[1:]
