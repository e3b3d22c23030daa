"""Runs expressions as a list of operations on registers, so that no model has code to compile.

A register is a row with a lane for each point. Each operation sweeps all the lanes in use.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.types import Floats

GIVEN, ADD, SUBTRACT, MULTIPLY, DIVIDE, MIN, MAX, LESS, AT_MOST, EQUAL, WHERE = range(11)
SIN, COS, EXP, LOG, SQRT, POWER, TANH, ASIN, ATAN2, FLOOR, CURVE, SLOPE = range(11, 23)
"""A `GIVEN` register holds a number or a symbol. A curve's operands are x, and the ends of its points."""

Code = NDArray[np.uint32]
"""Unsigned, so that no index is tested for being negative."""

_TINY = 2.3e-308


@in_place()
def run(code: Code, first: Any, last: Any, curves: Floats, registers: Floats, lanes: int) -> None:
    """Runs some rows of `code`: (operation, result, three operands). `curves` is (2, points): x, then y."""
    for row in range(first, last):
        operation = code[row, 0]
        out, a, b = registers[code[row, 1]], registers[code[row, 2]], code[row, 3]
        if operation == MULTIPLY:
            for i in range(lanes):
                out[i] = a[i] * registers[b, i]
        elif operation == ADD:
            for i in range(lanes):
                out[i] = a[i] + registers[b, i]
        elif operation == SUBTRACT:
            for i in range(lanes):
                out[i] = a[i] - registers[b, i]
        elif operation == DIVIDE:
            for i in range(lanes):
                out[i] = a[i] / registers[b, i]
        elif operation >= CURVE:
            for i in range(lanes):
                out[i] = _interpolate(curves, np.intp(b), np.intp(code[row, 4]), a[i], operation == SLOPE)
        else:
            for i in range(lanes):
                out[i] = _apply(operation, a[i], registers[b, i], registers[code[row, 4], i])


@jitable
def _apply(operation: int, a: float, b: float, c: float) -> float:
    """A function holds its last value beyond its domain, where some of a wide belief may lie."""
    if operation == SIN:
        return math.sin(a)
    if operation == COS:
        return math.cos(a)
    if operation == SQRT:
        return math.sqrt(max(a, 0.0))
    if operation == MIN:
        return min(a, b)
    if operation == MAX:
        return max(a, b)
    if operation == WHERE:
        return b if a else c
    if operation == LESS:
        return 1.0 if a < b else 0.0
    if operation == AT_MOST:
        return 1.0 if a <= b else 0.0
    if operation == EQUAL:
        return 1.0 if a == b else 0.0
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(max(a, _TINY))
    if operation == POWER:
        return math.pow(a if b == np.floor(b) else max(a, 0.0), b)
    if operation == TANH:
        return math.tanh(a)
    if operation == ASIN:
        return math.asin(min(max(a, -1.0), 1.0))
    return math.atan2(a, b) if operation == ATAN2 else float(np.floor(a))


@jitable
def _interpolate(curves: Floats, low: Any, high: Any, x: float, slope: bool) -> float:
    """The line through points `low` to `high`, or its slope. It is level beyond them."""
    if not curves[0, low] <= x <= curves[0, high]:
        return x if math.isnan(x) else 0.0 if slope else float(curves[1, low if x < curves[0, low] else high])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (low, middle) if x < curves[0, middle] else (middle, high)
    rise = float((curves[1, high] - curves[1, low]) / (curves[0, high] - curves[0, low]))
    return rise if slope else float(curves[1, low] + rise * (x - curves[0, low]))
