"""Compiles numerical kernels with Numba."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from tracker.numerics.kernel_cache import KernelCache

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit` that keeps the function's type, compiles at first use and caches the result on disk.

    The cache is in `NUMBA_CACHE_DIR`, or else beside the source, or else in the user's cache folder.
    """

    def compile_(function: Function) -> Function:
        dispatcher = numba.njit(error_model="numpy", **options)(function)
        try:
            dispatcher._cache = KernelCache(function)
        except RuntimeError:
            # A shared folder such as /tmp is no way out, since a cache holds code that would be run.
            _warn_of_no_cache()
        return cast(Function, dispatcher)

    return compile_


def in_place(**options: Any) -> Callable[[Function], Function]:
    """`kernel` for a function that makes no array and returns none.

    It goes without reference counts, which cost more than small loops do, to compile and to run.
    """
    return kernel(_nrt=False, no_cfunc_wrapper=True, **options)


def jitable(function: Function) -> Function:
    """Leaves a function as it is for Python, and lets kernels compile it in."""
    return cast(Function, register_jitable(error_model="numpy")(function))


@cache
def _warn_of_no_cache() -> None:
    log.warning(
        "compiled code has nowhere to be kept, so each start is slow; set NUMBA_CACHE_DIR to a folder"
    )
