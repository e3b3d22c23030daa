"""Expressions against Python's own arithmetic, and their derivatives against differences."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.errors import Invalid
from tracker.models.expressions import tape
from tracker.models.expressions.graph import Graph
from tracker.models.expressions.parser import FUNCTIONS, ExpressionParser

PYTHON = vars(math) | {
    "abs": abs,
    "ln": math.log,
    "min": min,
    "max": max,
    "round": round,
    "clip": np.clip,
    "mod": np.mod,
    "sign": np.sign,
    "where": np.where,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "ramp": lambda x: np.interp(x, [0, 0.5, 2], [1, 3, -1]),
}
ARGUMENTS = dict.fromkeys(["atan2", "pow", "mod", "min", "max", "hypot"], "x, y * x") | {
    "clip": "x, y / 4, y",
    "where": "x > y, x * x, y * x",
}
TEXTS = [
    *(f"{name}({ARGUMENTS.get(name, 'x * y')})" for name in [*FUNCTIONS, "ramp"]),
    "-x ** 2 / (y + 1) - 2 ** -y + x % y",
    "x * y if 0 < x <= y != 2 and not y < 0 or x == 3 else +y",
    "hypot(x, y, 2) * min(x, y, 0.5) + ramp(9 * y) + ramp(-x) + pi",
]


def parsed(text):
    graph = Graph(2)
    curves = {"ramp": graph.curve([0, 0.5, 2], [1, 3, -1])}
    return graph, ExpressionParser(graph, {"x": partial(int, 0), "y": partial(int, 1)}, curves).parse(text)


def evaluated(text, x, y):
    """The value, and both derivatives."""
    graph, node = parsed(text)
    nodes = [node, *graph.derivatives([node], 0), *graph.derivatives([node], 1)]
    registers, code = graph.constants()[:, None].copy(), graph.code(graph.parts(nodes))
    registers[:2, 0] = x, y
    tape.run(code, 0, len(code), graph.curves, registers, 1)
    return registers[nodes, 0]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(("x", "y"), [(0.31, 0.83), (0.93, 0.71)])
def test_values_and_derivatives(text, x, y):
    def python(x, y):
        return float(eval(text, PYTHON | {"x": x, "y": y}))

    slopes = [(python(x + dx, y + dy) - python(x - dx, y - dy)) / 2e-6 for dx, dy in ((1e-6, 0), (0, 1e-6))]
    assert evaluated(text, x, y) == pytest.approx([python(x, y), *slopes], abs=1e-7)


def test_a_caret_is_a_power_that_binds_tightly():
    assert evaluated("2 * x^2 + −1", 3, 0)[0] == 17


def test_a_function_holds_its_last_value_beyond_its_domain():
    assert evaluated("sqrt(x) + x^0.5 + asin(y)", -1, 2)[0] == math.pi / 2


@pytest.mark.parametrize(
    "text",
    [
        "x.real",
        "x[0]",
        "(lambda: 1)()",
        "[x for x in y]",
        "'text'",
        "(x := 1)",
        "sin(x=1)",
        "sin(*x)",
        "exit()",
        "x; y",
        "x in y",
        "x is y",
        "1j",
        "1e999",
        "",
        "x # y",
        "(" * 900 + "x" + ")" * 900,
        "x+" * 5000 + "x",
    ],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(Invalid):
        parsed(text)


@settings(max_examples=300, deadline=None, database=None)
@given(st.text("xy01.e+-*/^%()<=!, \0\\'_if", max_size=12) | st.text(max_size=8))
def test_any_text_gives_a_node_or_a_message(text):
    try:
        assert parsed(text)[1] >= 0
    except Invalid as error:
        assert str(error)
