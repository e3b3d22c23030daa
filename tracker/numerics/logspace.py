"""Sums of probabilities that are held as logarithms (log-sum-exp), so that none underflows.

A probability of 0 is −inf throughout, and gives no NaN and no warning.
"""

import math

import numpy as np

from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.types import Floats

RELIABLE = 1e-280
"""A sum below this may have lost terms to underflow, and is redone in logarithms."""


@in_place()
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    high, low = max(a, b), min(a, b)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


@kernel(inline="always")
def add_term(peak: float, total: float, term: float) -> tuple[float, float]:
    """Adds exp(term) to the running sum total × exp(peak), which starts as (−inf, 0)."""
    if term > peak:
        return term, total * math.exp(peak - term) + 1.0 if total else 1.0
    return peak, total + math.exp(term - peak) if term > -np.inf else total


@in_place()
def normalise(logs: Floats, size: int) -> float:
    """Shifts the first `size` log-weights to log-probabilities, and returns the log of their sum."""
    top = -math.inf
    for i in range(size):
        top = max(top, logs[i])
    if top == -math.inf:
        return top
    total = 0.0
    for i in range(size):
        logs[i] -= top
        total += math.exp(logs[i])
    log_total = math.log(total)
    for i in range(size):
        logs[i] -= log_total
    return top + log_total


@kernel()
def log_product(left: Floats, right: Floats, out: Floats) -> None:
    """out = log(exp(left) @ exp(right)), for a square `right`."""
    size = len(right)
    tops, scaled, sums = np.empty(size), np.empty((size, size)), np.empty(size)
    for k in range(size):
        tops[k] = -1e300  # Finite, so that a row of zeros gives no NaN.
        for j in range(size):
            tops[k] = max(tops[k], right[k, j])
        for j in range(size):
            scaled[k, j] = math.exp(right[k, j] - tops[k])
    for i in range(len(left)):
        top = -math.inf
        for k in range(size):
            top = max(top, left[i, k] + tops[k])
            sums[k] = 0.0
        for k in range(size):
            share = math.exp(left[i, k] + tops[k] - top)
            for j in range(size):
                sums[j] += share * scaled[k, j]
        for j in range(size):
            if sums[j] > RELIABLE:
                out[i, j] = top + math.log(sums[j])
            else:
                out[i, j] = -math.inf
                for k in range(size):
                    out[i, j] = log_add(out[i, j], left[i, k] + right[k, j])
