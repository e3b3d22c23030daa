"""How the posterior of a continuous variable is reported: its mean, sd and three quantiles."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tracker.networks.nodes import Floats
from tracker.numerics.kernels import kernel

LEVELS = (0.05, 0.5, 0.95)


def certain(value: float) -> dict[str, Any]:
    """For a variable that was observed."""
    return {"mean": value, "sd": 0.0, "quantiles": {str(level): value for level in LEVELS}}


def mixture(weights: Floats, means: Floats, sds: Floats, smoothed: Floats) -> dict[str, Any]:
    """For a mixture of normals. The quantiles use `smoothed`, which is positive, in place of `sds`."""
    mean = float(weights @ means)
    sd = float(np.sqrt(weights @ (sds**2 + (means - mean) ** 2)))
    parts, quantiles = np.column_stack((weights, means, smoothed)), {}
    for level in LEVELS:
        each = means + smoothed * NormalDist().inv_cdf(level)
        quantiles[str(level)] = quantile(parts, level, float(each.min()), float(each.max()))
    return {"mean": mean, "sd": sd, "quantiles": quantiles}


@kernel()
def quantile(parts: Floats, level: float, low: float, high: float) -> float:
    """Of a mixture of normals with rows of (weight, mean, sd), or the nearest point to it between two bounds.

    Newton's method, which halves the bounds instead wherever it would leave them or is slow.
    """
    point, stride = low + (high - low) / 2, high - low
    for _ in range(200):
        excess, density = -level, 0.0
        for k in range(len(parts)):
            sd = max(parts[k, 2], 1e-150)
            z = (point - parts[k, 1]) / sd
            excess += parts[k, 0] * math.erfc(-z / math.sqrt(2.0)) / 2
            density += parts[k, 0] * math.exp(-0.5 * z * z) / (sd * math.sqrt(2 * math.pi))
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
