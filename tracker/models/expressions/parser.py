"""Reads an expression into a graph. Python's parser splits it, and nothing in it is ever run as Python."""

import ast
import keyword
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from functools import reduce

from tracker.errors import Invalid, excerpt, suggest
from tracker.models.expressions import tape
from tracker.models.expressions.graph import Graph

MAX_LENGTH = 2000

_PRIMITIVES = {"sin": tape.SIN, "cos": tape.COS, "exp": tape.EXP, "log": tape.LOG, "sqrt": tape.SQRT}
_PRIMITIVES |= {"tanh": tape.TANH, "asin": tape.ASIN, "floor": tape.FLOOR}
_PRIMITIVES |= {"atan2": tape.ATAN2, "pow": tape.POWER, "where": tape.WHERE, "min": tape.MIN, "max": tape.MAX}
_DEFINED = {
    "abs": "where(a < 0, -a, a)",
    "acos": "pi / 2 - asin(a)",
    "atan": "atan2(a, 1)",
    "ceil": "-floor(-a)",
    "clip": "min(max(a, b), c)",
    "cosh": "(exp(a) + exp(-a)) / 2",
    "degrees": "a * (180 / pi)",
    "hypot": "sqrt(a * a + b * b)",
    "ln": "log(a)",
    "log10": "log(a) / log(10)",
    "log2": "log(a) / log(2)",
    "mod": "a - b * floor(a / b)",
    "radians": "a * (pi / 180)",
    "round": "floor(a + 0.5)",
    "sigmoid": "(1 + tanh(a / 2)) / 2",
    "sign": "(a > 0) - (a < 0)",
    "sinh": "(exp(a) - exp(-a)) / 2",
    "tan": "sin(a) / cos(a)",
}
"""Functions of a, b and c in terms of the others."""
_TAKES = {"atan2": 2, "pow": 2, "mod": 2, "where": 3, "clip": 3}
_OF_MANY = ("min", "max", "hypot")
FUNCTIONS = sorted([*_PRIMITIVES, *_DEFINED])

_ARITHMETIC = {ast.Add: tape.ADD, ast.Sub: tape.SUBTRACT, ast.Mult: tape.MULTIPLY, ast.Div: tape.DIVIDE}
_ARITHMETIC |= {ast.Pow: tape.POWER}
_GRAMMAR = {"if", "else", "and", "or", "not"}


def spelling(name: str) -> str:
    """A name as the parser gives it, or as it must be given one such as `lambda`."""
    name = unicodedata.normalize("NFKC", name)
    return f"{name}_" if keyword.iskeyword(name) and name not in _GRAMMAR else name


class ExpressionParser:
    """`names` gives the node of each name when it is first needed. `curves` have `Graph.curve`'s operands."""

    def __init__(
        self, graph: Graph, names: Mapping[str, Callable[[], int]], curves: Mapping[str, tuple[int, int]]
    ) -> None:
        self._graph = graph
        self._names = {"pi": lambda: graph.number(math.pi)} | {spelling(n): get for n, get in names.items()}
        self._curves = {spelling(name): ends for name, ends in curves.items()}

    def parse(self, text: str) -> int:
        """The expression's node. Raises `Invalid`."""
        if len(text) > MAX_LENGTH:
            raise Invalid(f"an expression has at most {MAX_LENGTH:,} characters; name its parts as variables")
        source = " ".join(text.replace("^", "**").replace("−", "-").split())
        source = re.sub(r"\b[A-Za-z]+\b", lambda word: spelling(word[0]), source)
        if "#" in source:
            raise Invalid(f"'#' has no meaning in {excerpt(text)}; a comment needs a space before it")
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._read(ast.parse(source, mode="eval").body)
        except SyntaxError as error:
            rest = source[max((error.offset or 0) - 1, 0) :] if error.offset else ""
            where = f"at {excerpt(rest, 20)}" if rest else "at its end"
            cause = error.msg.split(". ")[0]
            raise Invalid(f"{excerpt(text)} cannot be read {where}: {cause}") from None
        except (RecursionError, MemoryError):
            raise Invalid("this expression is nested too deeply; name its parts as variables") from None

    def _read(self, node: ast.expr) -> int:
        graph, do = self._graph, self._graph.apply
        match node:
            case ast.Constant(int() | float() as value):
                if not abs(value) < 1e300:
                    raise Invalid("a number in this expression is too large")
                return graph.number(float(value))
            case ast.Name(name):
                if name in self._names:
                    return self._names[name]()
                if name in self._curves or name in FUNCTIONS:
                    raise Invalid(f"{name!r} is a function, so write {name}(…)")
                raise Invalid(f"unknown name {name[:100]!r}; {suggest(name, self._names)}")
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._read(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return do(tape.SUBTRACT, graph.zero, self._read(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return do(tape.EQUAL, self._read(operand), graph.zero)
            case ast.BinOp(left, ast.Mod(), right):
                return self._call("mod", [self._read(left), self._read(right)])
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return do(_ARITHMETIC[type(operator)], self._read(left), self._read(right))
            case ast.BoolOp(operator, values):
                truths = [do(tape.WHERE, self._read(value), graph.one, graph.zero) for value in values]
                return self._call("min" if isinstance(operator, ast.And) else "max", truths)
            case ast.Compare(left, operators, rights):
                sides = [self._read(side) for side in (left, *rights)]
                truths = list(map(self._compare, operators, sides, sides[1:]))
                return reduce(lambda a, b: do(tape.MULTIPLY, a, b), truths)
            case ast.IfExp(test, body, otherwise):
                return do(tape.WHERE, self._read(test), self._read(body), self._read(otherwise))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, [self._read(argument) for argument in arguments])
            case ast.Call(ast.Attribute(_, name)) if name in FUNCTIONS:
                raise Invalid(f"write {name}(…) with no module before it")
        shown = excerpt(ast.unparse(node))
        raise Invalid(f"{shown} is not allowed: use numbers, names, + - * / ^ %, comparisons and functions")

    def _compare(self, operator: ast.cmpop, a: int, b: int) -> int:
        do = self._graph.apply
        if isinstance(operator, ast.Gt | ast.GtE):
            a, b = b, a
        if isinstance(operator, ast.Eq | ast.NotEq):
            equal = do(tape.EQUAL, a, b)
            return equal if isinstance(operator, ast.Eq) else do(tape.SUBTRACT, self._graph.one, equal)
        return do(tape.LESS if isinstance(operator, ast.Lt | ast.Gt) else tape.AT_MOST, a, b)

    def _call(self, name: str, given: list[int]) -> int:
        graph = self._graph
        if name not in self._curves and name not in FUNCTIONS:
            hint = (
                f"write {name} * (…)" if name in self._names else suggest(name, [*self._curves, *FUNCTIONS])
            )
            raise Invalid(f"unknown function {name[:100]!r}; {hint}")
        if name in _OF_MANY and name not in self._curves:
            if len(given) > 2:
                return reduce(lambda a, b: self._call(name, [a, b]), given)
            takes = 2
        else:
            takes = 1 if name in self._curves else _TAKES.get(name, 1)
        if len(given) != takes:
            raise Invalid(f"{name} takes {takes} argument{'s' * (takes > 1)}, and has {len(given)}")
        if name in self._curves:
            return graph.apply(tape.CURVE, given[0], *self._curves[name])
        if name in _PRIMITIVES:
            return graph.apply(_PRIMITIVES[name], *given)
        names = {letter: node.__int__ for letter, node in zip("abc", given, strict=False)}
        return ExpressionParser(graph, names, {}).parse(_DEFINED[name])
