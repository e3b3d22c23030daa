"""How the posterior of a continuous variable is reported: its mean, sd and three quantiles."""

from typing import Any

import numpy as np

from tracker.numerics.gaussian import mixture_quantile
from tracker.numerics.types import Floats

LEVELS = (0.05, 0.5, 0.95)


def certain(value: float) -> dict[str, Any]:
    """For a variable that was observed."""
    return {"mean": value, "sd": 0.0, "quantiles": {str(level): value for level in LEVELS}}


def mixture(weights: Floats, means: Floats, sds: Floats, smoothed: Floats) -> dict[str, Any]:
    """For a mixture of normals. The quantiles use `smoothed`, which is positive, in place of `sds`."""
    mean = float(weights @ means)
    sd = float(np.sqrt(weights @ (sds**2 + (means - mean) ** 2)))
    parts = np.column_stack((weights, means, smoothed))
    quantiles = {str(level): mixture_quantile(parts, level) for level in LEVELS}
    return {"mean": mean, "sd": sd, "quantiles": quantiles}
