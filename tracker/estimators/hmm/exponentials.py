"""A vectorised exp in double precision, which NumPy has only on processors with AVX-512."""

import math

import numpy as np

from tracker.numerics.kernels import in_place
from tracker.numerics.types import Floats

_LOG_2 = math.log(2)
_LOG_2_ERROR = 2.3190468138462996e-17
_LOG_2_HEAD = round(_LOG_2 * 2**32) / 2**32
"""Short enough for its multiples to be exact."""
_LOG_2_TAIL = _LOG_2 - _LOG_2_HEAD + _LOG_2_ERROR
_SERIES = np.array([1 / math.factorial(order) for order in range(14)])
_EXPONENT = 2.0**52 + 1023
"""Added to a whole number k, this leaves the exponent of 2ᵏ in the sum's lowest bits."""


@in_place(fastmath={"contract"})
def exponentiate(logs: Floats) -> None:
    """In place, for a flat array of numbers up to 0: eˣ = 2ᵏ eʳ. NaN, and what would be subnormal, give 0."""
    for i in range(len(logs)):
        k = np.floor(logs[i] * (1 / _LOG_2) + 0.5)
        r = logs[i] - k * _LOG_2_HEAD - k * _LOG_2_TAIL
        total = 0.0
        for order in range(len(_SERIES) - 1, -1, -1):
            total = total * r + _SERIES[order]
        power = np.int64(np.float64(k + _EXPONENT).view(np.int64) << 52).view(np.float64)
        logs[i] = total * power if logs[i] > -708 else 0.0
