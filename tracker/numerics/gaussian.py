"""The normal distribution's density, tails and quantiles.

A `z` is a number of standard deviations from the mean. Kernels can call all but `mixture_quantile`.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tracker.numerics.kernels import jitable, kernel
from tracker.numerics.types import Floats

LOG_ROOT_TAU = 0.5 * math.log(math.tau)
STANDARD = NormalDist()


@jitable
def log_density(z: Any, sd: Any) -> Any:
    """Of a normal with this `sd`, at `z`. Takes numbers or arrays."""
    return -0.5 * z * z - np.log(sd) - LOG_ROOT_TAU


@jitable
def cdf(z: float) -> float:
    """P(Z < z), to full precision far into the lower tail."""
    return math.erfc(-z / math.sqrt(2.0)) / 2


@jitable
def upper_tail(z: float) -> tuple[float, float, float]:
    """log P(Z > z), and the mean and variance of Z given Z > z. Far out, these are asymptotic series."""
    if z > 30:
        mean = z + 1 / z - 2 / (z * z * z)
        return log_density(z, mean), mean, 1 / (z * z)
    chance = cdf(-z)
    mean = math.exp(log_density(z, 1.0)) / chance
    return math.log(chance), mean, 1 - mean * (mean - z)


@jitable
def normal_between(mean: float, sd: float, low: float, high: float) -> float:
    """P(low < X < high), which is above 0 unless `sd` is 0. A bound may be infinite."""
    if sd == 0:
        return 1.0 if low < mean < high else 0.0
    a, b = (low - mean) / sd, (high - mean) / sd
    # Mirrored into the lower tail, where a small probability is not lost in 1 − p.
    return max(cdf(-a) - cdf(-b) if a > -b else cdf(b) - cdf(a), 5e-324)


def mixture_quantile(parts: Floats, level: float) -> float:
    """Of a mixture of normals with rows of (weight, mean, sd)."""
    each = parts[:, 1] + parts[:, 2] * STANDARD.inv_cdf(level)
    low, high = float(each.min()), float(each.max())
    return quantile_within(parts, level, low, high) if low < high else low


@kernel()
def quantile_within(parts: Floats, level: float, low: float, high: float) -> float:
    """`mixture_quantile`, or the nearest point to it between two bounds.

    Newton's method, which halves the bounds instead wherever it would leave them or is slow.
    """
    point, stride = low + (high - low) / 2, high - low
    for _ in range(200):
        excess, density = -level, 0.0
        for k in range(len(parts)):
            sd = max(parts[k, 2], 1e-150)
            z = (point - parts[k, 1]) / sd
            excess += parts[k, 0] * cdf(z)
            density += parts[k, 0] * math.exp(log_density(z, 1.0)) / sd
        if abs(excess) < 1e-13:
            break
        low, high = (point, high) if excess < 0 else (low, point)
        better = point - excess / density
        if not (low < better < high and abs(better - point) < stride / 2):
            better = low + (high - low) / 2
        if better == point:
            break
        point, stride = better, abs(better - point)
    return point
