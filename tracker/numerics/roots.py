"""Square roots of covariances: P = L Lᵀ, which rounding cannot make indefinite."""

import math

import numpy as np

from tracker.numerics.kernels import in_place
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

NEGLIGIBLE = 1e-145
"""A standard deviation whose square is close to underflow."""


@in_place(forceinline=True, fastmath={"contract"})
def eliminate(wide: Floats, n: int, rows: int, width: int, root: Floats, least: float) -> None:
    """Reflects the columns of [`root` `wide`] so that its first n rows lie in `root` alone (Householder).

    The flat (rows, n) `root` is and stays lower triangular, with no negative pivot, so each reflection takes
    in just one of its columns. A row that adds no more than `least` is passed over. `wide` is (rows, width).
    """
    stride = wide.shape[1]
    for j in range(n):
        pivot = root[j * n + j]
        length = root[j * n + j] = math.sqrt(pivot * pivot + dot(wide, j * stride, wide, j * stride, width))
        if length > least:
            inverse, bend = 1 / length, -1 / (pivot + length)
            for i in range(j + 1, rows):
                before = root[np.uintp(i * n + j)]
                after = (pivot * before + dot(wide, i * stride, wide, j * stride, width)) * inverse
                root[np.uintp(i * n + j)] = after
                add_multiple(wide, i * stride, wide, j * stride, width, (before + after) * bend)


@in_place(forceinline=True)
def triangulate(wide: Floats, n: int, width: int, root: Floats) -> None:
    """Sets a flat `root` to the triangular root of W Wᵀ, for the first (n, width) of W, which it destroys."""
    for i in range(n * n):
        root[i] = 0.0
    eliminate(wide, n, n, width, root, NEGLIGIBLE)


@in_place()
def cholesky(covariance: Floats, root: Floats) -> None:
    """Sets `root` to the lower triangular root of an (n, n) covariance. A direction of no spread gets 0."""
    n = len(covariance)
    for j in range(n):
        for i in range(n):
            root[i, j] = 0.0
        for i in range(j, n):
            rest = covariance[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j and rest <= 1e-14 * covariance[j, j]:
                break
            root[i, j] = math.sqrt(rest) if i == j else rest / root[j, j]
