"""One variable elimination, laid out once and then run on many sets of numbers."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tracker.networks.exact.factors import Factor, Variable, sizes_of
from tracker.networks.exact.ordering import Ordering
from tracker.numerics.kernels import kernel
from tracker.numerics.logspace import add_term, normalise
from tracker.numerics.types import Floats


class Contraction:
    """Sums a product of factors of these shapes down to `keep`. It works on logarithms throughout."""

    def __init__(self, factors: Sequence[Factor], ordering: Ordering, keep: Sequence[Variable]) -> None:
        sizes = sizes_of(factors)
        *starts, end = accumulate((factor.logs.size for factor in factors), initial=0)
        waiting = {start: factor.scope for start, factor in zip(starts, factors, strict=True)}
        code: list[int] = []
        for variable, near in [*ordering.steps, (None, tuple(keep))]:
            used = [start for start, scope in waiting.items() if variable is None or variable in scope]
            shape = [sizes[other] for other in near]
            code += [end, math.prod(shape), sizes.get(variable, 1), len(near), len(used), *shape, *used]
            strides = [_strides(waiting.pop(start), sizes) for start in used]
            code += [each.get(axis, 0) for axis in (*near, variable) for each in strides]
            waiting[end], end = near, end + math.prod(shape)
        self.entries = ordering.entries + math.prod(shape)
        self._code, self._room = np.array(code, dtype=np.int64), end
        self._size = math.prod(shape)

    def __call__(self, numbers: Floats) -> tuple[Floats, float]:
        """`numbers` holds each factor's logarithms in turn, flattened.

        Returns the flat logarithms over `keep`, less the logarithm of their sum; and that, which may be -inf.
        """
        logs = np.empty(self._size)
        return logs, _contract(self._code, numbers, self._room, logs)


def _strides(scope: Sequence[Variable], sizes: Mapping[Variable, int]) -> dict[Variable, int]:
    return {variable: math.prod(sizes[v] for v in scope[at + 1 :]) for at, variable in enumerate(scope)}


@kernel(nogil=True)
def _contract(code: NDArray[np.int64], numbers: Floats, room: int, logs: Floats) -> float:
    """For each step, `code` holds: where its result starts, the result's size, the number of states summed
    over, the numbers of axes and of tables, the length of each axis, the start of each table, and then for
    each axis, and last for the summed variable, each table's stride.
    """
    work, places, counters = np.empty(room), np.empty(len(code), np.int64), np.empty(len(code), np.int64)
    for i in range(len(numbers)):
        work[i] = numbers[i]
    at = 0
    while at < len(code):
        result, size, states, axes, tables = code[at], code[at + 1], code[at + 2], code[at + 3], code[at + 4]
        shape, strides = at + 5, at + 5 + axes + tables
        for t in range(tables):
            places[t] = code[shape + axes + t]
        for axis in range(axes):
            counters[axis] = 0
        for i in range(size):
            peak, total = -np.inf, 0.0
            for state in range(states):
                term = 0.0
                for t in range(tables):
                    term += work[places[t] + state * code[strides + axes * tables + t]]
                peak, total = add_term(peak, total, term)
            work[result + i] = peak + np.log(total)
            for axis in range(axes - 1, -1, -1):
                move = 1 if counters[axis] + 1 < code[shape + axis] else -counters[axis]
                counters[axis] += move
                for t in range(tables):
                    places[t] += move * code[strides + axis * tables + t]
                if move == 1:
                    break
        at = strides + (axes + 1) * tables
    for i in range(len(logs)):
        logs[i] = work[room - len(logs) + i]
    return normalise(logs, len(logs))
