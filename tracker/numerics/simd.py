"""Elementary functions in float32, for use inside kernels.

A call to the C library stops LLVM from vectorising a loop. These are branch-free series, good to
about 1e-6, that it inlines. Every constant is a float32, since one float64 widens a whole expression.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from tracker.numerics.kernels import kernel
from tracker.numerics.types import Singles

Scalar = Any
"""A machine number inside a kernel."""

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


@stage
def copy_columns(source: Singles, target: Singles, part: slice) -> None:
    """`target[:, part] = source[:, part]`, which Numba takes seconds to compile."""
    for row in range(len(source)):
        given, copied = source[row][part], target[row][part]
        for i in range(len(given)):
            copied[i] = given[i]
