"""Whole arrays of probabilities as logarithms, where 0 is −inf and gives no NaN and no warning.

Unlike the kernels of `logspace`, these need no Numba, whose loading outlasts a small query.
"""

import numpy as np

from tracker.numerics.types import Floats


def log(values: Floats) -> Floats:
    """`np.log`, with no warning at 0."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def probabilities(logs: Floats) -> Floats:
    """`exp`, except that what is possible but too small for a float becomes the smallest normal float."""
    return np.where(logs > -np.inf, np.maximum(np.exp(logs), np.finfo(float).tiny), 0.0)


def log_sum(logs: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """log Σ exp(logs) over these axes, or over all."""
    peak = np.maximum(logs.max(axis=axis, keepdims=True), np.finfo(float).min)
    shifted = np.asarray(logs - peak)
    return np.asarray(log(np.exp(shifted, out=shifted).sum(axis=axis)) + peak.squeeze(axis))
