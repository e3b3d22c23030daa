"""The probability of an and/or/not proposition, given another.

Each operator becomes a deterministic node of a copy of the network. So every method can answer,
and the cost does not grow with the number of ways in which a proposition can be true.
"""

from functools import cache

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput
from numpy.typing import ArrayLike

from tracker.errors import TrackerError, excerpt, suggest
from tracker.networks.dag import Dag
from tracker.networks.nodes import TableNode
from tracker.values import Choice

LONGEST = 20_000

GRAMMAR = r"""
start: any ("|" any)?
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term -> negation
     | "(" any ")"
     | NAME (RELATION STATE)? -> test
_OR.2: /or(?![^\s("'])/i
_AND.2: /and(?![^\s("'])/i
_NOT.2: /not(?![^\s("'])/i
RELATION: "!=" | "==" | "="
NAME: /"[^"]*"|'[^']*'|[^\s()|=!"']+/
STATE: /"[^"]*"|'[^']*'|[^\s()|"']+/
%ignore /\s+/
"""


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr")


class Gates:
    """The deterministic `nodes` that compute some propositions, and the variables `tested` by them."""

    def __init__(self, network: Dag) -> None:
        self.network = network
        self.nodes: list[TableNode] = []
        self.tested: set[str] = set()

    def add(self, text: str) -> list[str]:
        """The names of the nodes that are true when each side of the bar is."""
        if len(text) > LONGEST:
            raise TrackerError(f"a proposition may have at most {LONGEST:,} characters")
        try:
            sides = [side for side in _parser().parse(text).children if isinstance(side, Tree)]
        except UnexpectedInput as error:
            ended = getattr(getattr(error, "token", None), "type", "") == "$END"
            where = (
                "it ends too soon" if ended else f"{excerpt(text[error.pos_in_stream :], 20)} is unexpected"
            )
            raise TrackerError(
                f"cannot read {excerpt(text)}: {where}; write it like `A=yes and not (B=no or C=low) | D=yes`"
            ) from None
        gates: dict[int, str] = {}
        for side in sides:
            for tree in side.iter_subtrees():  # Operands come before their operator.
                gates[id(tree)] = self._build(tree, gates)
        return [gates[id(side)] for side in sides]

    def _build(self, tree: Tree[Token], gates: dict[int, str]) -> str:
        if tree.data == "test":
            return self._test(
                *(str(word).strip(word[0] if word[0] in "\"'" else "") for word in map(str, tree.children))
            )
        result, *others = (gates[id(child)] for child in tree.children)
        if tree.data == "negation":
            return self._gate((result,), [1, 0])
        for other in others:
            result = self._gate((result, other), [[0, 0], [0, 1]] if tree.data == "all" else [[0, 1], [1, 1]])
        return result

    def _test(self, name: str, relation: str = "=", spelling: str = "true") -> str:
        states = self.network.node(name).states
        if not states:
            raise TrackerError(f"{name} is continuous, and a proposition tests only named states")
        try:
            state = Choice(states)(spelling)
        except ValueError:
            state = None
        if state is None:
            raise TrackerError(f"{name} has no state {excerpt(spelling)}; {suggest(spelling, states)}")
        self.tested.add(name)
        return self._gate((name,), [(other == state) != (relation == "!=") for other in states])

    def _gate(self, parents: tuple[str, ...], truth: ArrayLike) -> str:
        name = f"(proposition {len(self.nodes)})"
        table = np.eye(2)[np.asarray(truth, dtype=int)]
        self.nodes.append(TableNode(name, ("false", "true"), parents, table, deterministic=True))
        return name
