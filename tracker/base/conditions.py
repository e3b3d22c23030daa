"""The ways in which users write a condition.

- A range of a number: the keys `above` and `below`.
- An assignment of states, which picks rows of a table: `rain=yes, wind=low`.
- A proposition: `rain=yes and not (wind=low or hail) | cloud=dark`.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import model_validator

from tracker.base.documents import Section
from tracker.errors import Invalid, TrackerError, excerpt, suggest

if TYPE_CHECKING:
    from lark import Lark

ELSE = "else"
"""In place of an assignment: whatever no other covers."""
LONGEST_PROPOSITION = 20_000

_QUOTED = r'"(?:[^"\\]|\\[\s\S])*+"'
_TERM = re.compile(rf'\s*+({_QUOTED}|[^=,"]++)\s*+(?:=\s*+({_QUOTED}|[^,"]++)\s*+)?(?:,|\Z)')
_GRAMMAR = r"""
start: any ("|" any)?
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term -> not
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

States = Mapping[str, tuple[str, ...]]
"""Variable → its states, of which a continuous one has none."""
Assignment = dict[str, int]
"""Variable → the position of its state."""
Built = TypeVar("Built")


class Bounds(Section):
    """The numbers strictly between two bounds, either of which may be left out."""

    above: float | None = None
    """The number lies above this."""
    below: float | None = None
    """The number lies below this. With `above`, it lies between the two."""

    @property
    def bounded(self) -> bool:
        """Whether either bound is given."""
        return self.above is not None or self.below is not None

    @property
    def interval(self) -> tuple[float, float]:
        """Both bounds, infinite where none is given."""
        return -math.inf if self.above is None else self.above, math.inf if self.below is None else self.below

    def contains(self, number: float) -> bool:
        """A bound itself is outside."""
        return (self.above is None or number > self.above) and (self.below is None or number < self.below)


class Range(Bounds):
    """Bounds that are refused if no number lies between them."""

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.interval[0] >= self.interval[1]:
            raise Invalid("the range lies between 'above' and 'below', so this must be larger", "below")
        return self


def format_assignment(terms: Iterable[tuple[str, str | None]]) -> str:
    """The text for some variables and their states. A continuous variable has the state None."""

    def quoted(name: str, reserved: str) -> str:
        plain = name and name == name.strip() and name != ELSE and not set(name) & set(reserved)
        return name if plain else json.dumps(name, ensure_ascii=False)

    return ", ".join(
        quoted(name, ',="') + ("" if state is None else "=" + quoted(state, ',"')) for name, state in terms
    )


def parse_assignment(key: str, states: States, *path: str, continuous: bool = False) -> Assignment:
    """Raises `Invalid` at `path` and the key. With `continuous`, such a variable's name is a term, at 0."""
    found: Assignment = {}
    end = 0
    while key != ELSE and (end < len(key) or not found):
        try:
            if not (match := _TERM.match(key, end)):
                raise ValueError
            name, state = (
                word and (json.loads(word) if word[0] == '"' else word.strip()) for word in match.groups()
            )
        except ValueError:
            raise Invalid("expected a key such as 'rain=yes, wind=low', or 'else'", *path, key) from None
        end = match.end()
        if name not in states:
            fix = suggest(name, states) if state else "write VARIABLE=STATE"
            raise Invalid(f"unknown variable {excerpt(name)}; {fix}", *path, key)
        if name in found:
            raise Invalid(f"{name} is named twice", *path, key)
        if not states[name]:
            if state is not None or not continuous:
                raise Invalid(f"{name} is continuous, and has no states to choose a row by", *path, key)
            found[name] = 0
        elif state is None:
            raise Invalid(f"name a state, as in {name}={states[name][-1]}", *path, key)
        elif state not in states[name]:
            raise Invalid(
                f"{excerpt(state)} is not a state of {name}; {suggest(state, states[name])}", *path, key
            )
        else:
            found[name] = states[name].index(state)
    return found


def build_proposition(
    text: str, test: Callable[[str, str, bool], Built], connect: Callable[[str, list[Built]], Built]
) -> list[Built]:
    """Builds a proposition from its parts up, and then what follows its bar, if it has one.

    `test` takes a variable, a state, and whether they must be equal. `connect` takes `not`, `all` or `any`,
    and what was built for its operands.
    """
    from lark import UnexpectedInput

    if len(text) > LONGEST_PROPOSITION:
        raise TrackerError(f"a proposition may have at most {LONGEST_PROPOSITION:,} characters")
    try:
        root = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        where = "it ends too soon" if ended else f"{excerpt(text[error.pos_in_stream :], 20)} is unexpected"
        raise TrackerError(
            f"cannot read {excerpt(text)}: {where}; write it like `A=yes and not (B=no or C=low) | D=yes`"
        ) from None
    built: dict[int, Built] = {}
    for tree in root.iter_subtrees():  # Operands come before their operator, with no recursion.
        if tree.data == "test":
            name, *rest = (word[1:-1] if word[0] in "\"'" else word for word in map(str, tree.children))
            relation, state = rest or ("=", "true")
            built[id(tree)] = test(name, state, relation != "!=")
        elif tree is not root:
            built[id(tree)] = connect(tree.data, [built[id(child)] for child in tree.children])
    return [built[id(side)] for side in root.children]


@cache
def _parser() -> "Lark":
    """Every config imports this module, and few need Lark, which is slow to load."""
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")
