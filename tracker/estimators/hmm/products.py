"""A row times a small matrix, for the kernels that do that at every row of a sequence.

The number of states is the length of a tuple, `width`, which makes it a constant to the compiler. Numba
unrolls a short constant loop into scalar code, so up to `NARROW` states the products are spelt out in LLVM's
vectors, which it maps to whatever the processor has. All arrays are C-contiguous.
"""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from tracker.numerics.kernels import in_place
from tracker.numerics.types import Floats

Width = tuple[int, ...]

NARROW = 16
FADED = 1e-30
"""A forward pass scales its row back to 1 only at this sum, so that rows do not wait for a division."""


class _Lanes:
    """Emits loads and stores of vectors that have a lane for each state."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        width, *kinds = signature.args
        self.size, self._builder = min(len(width), NARROW), builder
        self.arrays = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(kinds, arguments[1:], strict=True)
        ]

    def _address(self, array: Any, row: int) -> Any:
        first = self._builder.gep(array, [ir.IntType(64)(row * self.size)])
        return self._builder.bitcast(first, ir.VectorType(array.type.pointee, self.size).as_pointer())

    def load(self, array: Any, row: int = 0) -> Any:
        return self._builder.load(self._address(array, row), align=1)

    def store(self, vector: Any, array: Any) -> None:
        self._builder.store(vector, self._address(array, 0), align=1)

    def all(self, bits: int, value: int) -> Any:
        return ir.VectorType(ir.IntType(bits), self.size)([value] * self.size)

    def spread(self, vector: Any, lane: int) -> Any:
        """One lane in all of them."""
        return self._builder.shuffle_vector(vector, vector, self.all(32, lane))


@intrinsic  # type: ignore[untyped-decorator]
def _carry_narrow(_: Any, width: Any, row: Any, factors: Any, matrix: Any, joint: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes, fused = _Lanes(context, builder, signature, arguments), ("contract",)
        row, factors, matrix, joint = lanes.arrays
        shares = builder.fmul(lanes.load(row), lanes.load(factors))
        terms = [
            builder.fmul(lanes.spread(shares, i), lanes.load(matrix, i), flags=fused)
            for i in range(lanes.size)
        ]
        while len(terms) > 1:  # In a tree, so that the sums do not wait for each other.
            terms = [*terms[2:], builder.fadd(*terms[:2], flags=fused)]
        lanes.store(shares, joint)
        lanes.store(terms[0], row)

    return types.none(width, row, factors, matrix, joint), emit


@intrinsic  # type: ignore[untyped-decorator]
def maximise_narrow(_: Any, width: Any, row: Any, matrix: Any, gains: Any, pointers: Any) -> Any:
    """rowⱼ ← maxᵢ(rowᵢ + matrixᵢⱼ) + gainsⱼ, with the first such i in `pointers`, which are bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _Lanes(context, builder, signature, arguments)
        row, matrix, gains, pointers = lanes.arrays
        old = lanes.load(row)

        def best(first: int, last: int) -> tuple[Any, Any]:
            if first == last:
                return builder.fadd(lanes.spread(old, first), lanes.load(matrix, first)), lanes.all(64, first)
            early, late = best(first, (first + last) // 2), best((first + last) // 2 + 1, last)
            better = builder.fcmp_ordered(">", late[0], early[0])
            return builder.select(better, late[0], early[0]), builder.select(better, late[1], early[1])

        scores, sources = best(0, lanes.size - 1)
        lanes.store(builder.trunc(sources, lanes.all(8, 0).type), pointers)
        lanes.store(builder.fadd(scores, lanes.load(gains)), row)

    return types.none(width, row, matrix, gains, pointers), emit


@intrinsic  # type: ignore[untyped-decorator]
def _shift_narrow(_: Any, width: Any, row: Any, out: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _Lanes(context, builder, signature, arguments)
        top = logs = lanes.load(lanes.arrays[0])
        for level in range((lanes.size - 1).bit_length()):
            turned = lanes.all(32, 0).type([(lane + 2**level) % lanes.size for lane in range(lanes.size)])
            other = builder.shuffle_vector(top, top, turned)
            top = builder.select(builder.fcmp_ordered(">", other, top), other, top)
        lanes.store(builder.fsub(logs, top), lanes.arrays[1])
        return builder.extract_element(top, ir.IntType(32)(0))

    return types.float64(width, row, out), emit


@in_place(forceinline=True, fastmath={"reassoc", "contract"})
def carry(width: Width, row: Floats, factors: Floats, matrix: Floats, joint: Floats) -> None:
    """joint ← row ∘ factors, and row ← joint · matrix."""
    size = len(width)
    if size <= NARROW:
        _carry_narrow(width, row, factors, matrix, joint)
        return
    for j in range(size):
        joint[j], row[j] = row[j] * factors[j], 0.0
    for i in range(size):
        share = joint[i]
        if share > 1e-305:  # Subnormal products are slow, and too small to count.
            for j in range(size):
                row[j] += share * matrix[i, j]


@in_place()
def shift(width: Width, logs: Floats, out: Floats) -> float:
    """Subtracts each row's maximum from (rows, states) logarithms, and returns their sum."""
    size, total = len(width), 0.0
    for t in range(len(logs)):
        if size <= NARROW:
            total += _shift_narrow(width, logs[t], out[t])
            continue
        top = logs[t, 0]
        for i in range(size):
            top = logs[t, i] if logs[t, i] > top else top
        for i in range(size):
            out[t, i] = logs[t, i] - top
        total += top
    return total
