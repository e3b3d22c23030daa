"""Compiles numerical kernels with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit` that keeps the function's type, compiles at first use and caches the result on disk."""

    def compile_(function: Function) -> Function:
        return cast(Function, numba.njit(cache=True, error_model="numpy", **options)(function))

    return compile_
