"""Arithmetic written out by hand, because Numba would not vectorise it.

Each part stays since a row of `benchmarks/speed` falls below twice its peer without it:

- `exp`, `log` and `sincos` in single precision, for the particle filters. A call to the C library stops LLVM
  from vectorising a loop. These are branch-free series, good to about 1e-6, that it inlines. Every constant
  is a float32, since one float64 widens a whole expression.
- `exp_in_place` in double precision, for an HMM's likelihood. NumPy's is fast only with AVX-512.
- `dot` and `add_multiple` in LLVM's vector types, for the Kalman smoother. Numba unrolls such short loops
  into scalar code. These two are the package's only use of llvmlite.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats, Singles

Scalar = Any
"""A machine number inside a kernel."""
Size = tuple[int, ...]
"""`(0,) * n`. A tuple's length is a constant to the compiler, which unrolls a kernel's loops for each n."""

f32: Any = np.float32

_LOOSE = {"contract", "reassoc", "nsz", "arcp", "nnan"}

_kernel = partial(kernel, no_cfunc_wrapper=True)
"""No kernel is called through a pointer, and the wrapper for that takes time to compile."""

vectorised = _kernel(fastmath=_LOOSE, nogil=True)
"""Compiles a loop that Python calls. Its sums may be reordered, and it must never meet a NaN."""

stage = _kernel(fastmath=_LOOSE, forceinline=True, no_cpython_wrapper=True)
"""The same, for kernels to call. Left as a call, it would run one of several copies, each optimised with
another caller and so rounding differently, and which one would depend on what Numba found in its cache."""

inlined = _kernel(fastmath={"contract", "nnan", "nsz"}, forceinline=True)

strict = _kernel(fastmath=False, nogil=True)
"""Compiles code that rounds as written, whoever calls it."""


@inlined
def exp(x: Scalar) -> Scalar:
    """e**x for x up to 88. Below -60 it is e**-60, which keeps products clear of slow subnormals."""
    x = max(x, f32(-60))
    twos = np.floor(x * f32(1 / math.log(2)) + f32(0.5))
    r = x - twos * f32(math.log(2))
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    power = np.int32((np.int32(twos) + 127) << 23).view(np.float32)
    return power * (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail)))


@inlined
def log(x: Scalar) -> Scalar:
    """The logarithm of a positive normal number, as twos · log 2 + 2 artanh((m - 1) / (m + 1))."""
    bits = f32(x).view(np.int32)
    twos = np.int32(bits - 0x3F3504F3) >> 23  # The bits of √½, so that m lies between √½ and √2.
    m = np.int32(bits - (twos << 23)).view(np.float32)
    s = (m - f32(1)) / (m + f32(1))
    q = s * s
    series = f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7)))
    return f32(np.int32(twos)) * f32(math.log(2)) + s * series


@inlined
def wrap(angle: Scalar) -> Scalar:
    """The same direction, between -π and π."""
    return angle - f32(math.tau) * np.floor(angle * f32(1 / math.tau) + f32(0.5))


@inlined
def sincos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Sine and cosine, from the series of the half angle."""
    h = f32(0.5) * wrap(angle)
    q = h * h
    s = f32(-1 / 5040) + q * (f32(1 / 362880) + q * f32(-1 / 39916800))
    s = h * (f32(1) + q * (f32(-1 / 6) + q * (f32(1 / 120) + q * s)))
    c = f32(-1 / 720) + q * (f32(1 / 40320) + q * (f32(-1 / 3628800) + q * f32(1 / 479001600)))
    c = f32(1) + q * (f32(-0.5) + q * (f32(1 / 24) + q * c))
    return f32(2) * s * c, f32(1) - f32(2) * s * s


@stage
def largest(values: Singles) -> Scalar:
    """The maximum. LLVM vectorises that only for integers, so this compares bits, mirrored if negative."""
    bits, top = values.view(np.int32), np.int32(-(2**31))
    for i in range(len(bits)):
        top = max(top, np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)))
    return np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)


_LOG_2 = math.log(2)
_LOG_2_ERROR = 2.3190468138462996e-17
_LOG_2_HEAD = round(_LOG_2 * 2**32) / 2**32
"""Short enough for its multiples to be exact."""
_LOG_2_TAIL = _LOG_2 - _LOG_2_HEAD + _LOG_2_ERROR
_SERIES = np.array([1 / math.factorial(order) for order in range(14)])
_EXPONENT = 2.0**52 + 1023
"""Added to a whole number k, this leaves the exponent of 2ᵏ in the sum's lowest bits."""


@in_place(fastmath={"contract"})
def exp_in_place(logs: Floats) -> None:
    """For a flat array of numbers up to 0: eˣ = 2ᵏ eʳ. NaN, and what would be subnormal, give 0."""
    for i in range(len(logs)):
        k = np.floor(logs[i] * (1 / _LOG_2) + 0.5)
        r = logs[i] - k * _LOG_2_HEAD - k * _LOG_2_TAIL
        total = 0.0
        for order in range(len(_SERIES) - 1, -1, -1):
            total = total * r + _SERIES[order]
        power = np.int64(np.float64(k + _EXPONENT).view(np.int64) << 52).view(np.float64)
        logs[i] = total * power if logs[i] > -708 else 0.0


_LANES = 4
_FUSED = ("contract",)


def _sweep(
    context: Any, builder: Any, signature: Any, arguments: Any, visit: Callable[[int, Any, Any], None]
) -> None:
    """Visits the entries of (array, position, array, position, count): in vectors, and then singly."""
    arrays = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 2)]
    rows, count = [builder.gep(arrays[i], [arguments[2 * i + 1]]) for i in (0, 1)], arguments[4]
    whole = builder.and_(count, count.type(-_LANES))
    for lanes, first, last in ((_LANES, count.type(0), whole), (1, whole, count)):
        pointer = ir.VectorType(ir.DoubleType(), lanes).as_pointer()
        with cgutils.for_range_slice(builder, first, last, count.type(lanes)) as (at, _):
            visit(lanes, *(builder.bitcast(builder.gep(row, [at]), pointer) for row in rows))


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, left: Any, left_at: Any, right: Any, right_at: Any, count: Any) -> Any:
    """left · right, over `count` entries of C-contiguous float64 arrays from these flat positions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = {lanes: ir.VectorType(ir.DoubleType(), lanes)([0.0] * lanes) for lanes in (_LANES, 1)}
        sums = {lanes: cgutils.alloca_once_value(builder, zero) for lanes, zero in zeros.items()}

        def visit(lanes: int, left: Any, right: Any) -> None:
            product = builder.fmul(builder.load(left, align=8), builder.load(right, align=8), flags=_FUSED)
            builder.store(builder.fadd(builder.load(sums[lanes]), product, flags=_FUSED), sums[lanes])

        _sweep(context, builder, signature, arguments, visit)
        terms = [
            builder.extract_element(builder.load(sums[lanes]), ir.IntType(32)(lane))
            for lanes in sums
            for lane in range(lanes)
        ]
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(*terms[:2])]
        return terms[0]

    return types.float64(left, types.intp, right, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def add_multiple(_: Any, into: Any, into_at: Any, row: Any, row_at: Any, count: Any, factor: Any) -> Any:
    """into += factor · row, over entries as `dot` takes them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def visit(lanes: int, into: Any, row: Any) -> None:
            factors = ir.VectorType(ir.DoubleType(), lanes)(None)
            for lane in range(lanes):
                factors = builder.insert_element(factors, arguments[5], ir.IntType(32)(lane))
            product = builder.fmul(factors, builder.load(row, align=8), flags=_FUSED)
            builder.store(builder.fadd(builder.load(into, align=8), product, flags=_FUSED), into, align=8)

        _sweep(context, builder, signature, arguments, visit)

    return types.none(into, types.intp, row, types.intp, types.intp, types.float64), emit
