"""How the posterior of a continuous variable is reported: its mean, sd and three quantiles."""

from typing import Any

import numpy as np

from tracker.networks.nodes import Floats

LEVELS = (0.05, 0.5, 0.95)


def certain(value: float) -> dict[str, Any]:
    """For a variable that was observed."""
    return {"mean": value, "sd": 0.0, "quantiles": {str(level): value for level in LEVELS}}


def mixture(weights: Floats, means: Floats, sds: Floats, smoothed: Floats) -> dict[str, Any]:
    """For a mixture of normals. The quantiles use `smoothed`, which is positive, in place of `sds`."""
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    mean = float(weights @ means)
    sd = float(np.sqrt(weights @ (sds**2 + (means - mean) ** 2)))

    def excess(point: float, level: float) -> float:
        return float(weights @ ndtr((point - means) / smoothed)) - level

    quantiles = {}
    for level in LEVELS:
        each = means + smoothed * ndtri(level)
        low, high = float(each.min()), float(each.max())
        if excess(low, level) < 0 < excess(high, level):
            quantiles[str(level)] = float(brentq(excess, low, high, args=(level,), xtol=1e-12 * sd))
        else:  # The components agree, or one has all the weight.
            quantiles[str(level)] = float(each[weights.argmax()])
    return {"mean": mean, "sd": sd, "quantiles": quantiles}
