"""Tests whether a filter's errors are independent in time, as its likelihood and its intervals assume."""

import math
from collections.abc import Sequence

import numpy as np

from tracker.estimators.tuning import FilterTrace
from tracker.numerics.types import Floats

_CLIP = 3.0


def standardised(traces: Sequence[FilterTrace], sensor: int) -> list[Floats]:
    """Each entity's errors in standard deviations, with outliers cut back."""
    series = [trace.errors[sensor] / trace.sds[sensor] for trace in traces]
    return [np.clip(own[np.isfinite(own)], -_CLIP, _CLIP) for own in series]


def variance_ratios(series: Sequence[Floats]) -> list[tuple[float, float]]:
    """For sums of 2, 4, 8… neighbours: their variance over that of independent ones, and its log's error.

    This is the test of Lo and MacKinlay (1988). It sees slow correlation that is faint at any one lag.
    """
    found, length = [], 2
    totals = [np.cumsum(np.append(0.0, own)) for own in series]
    while len(long := [own for own in totals if len(own) > length]):
        sums = np.concatenate([own[length:] - own[:-length] for own in long])
        squares = np.square(np.concatenate([np.diff(own) for own in long]))
        if len(sums) < 10 * length or not squares.any():
            break
        # Errors that come in bursts count as fewer.
        bursts = max(1.0, float(np.mean(squares[1:] * squares[:-1]) / squares.mean() ** 2))
        error = math.sqrt(2 * (2 * length - 1) * (length - 1) * bursts / (3 * length * len(sums)))
        found.append((max(float(np.mean(sums * sums) / (length * squares.mean())), 1e-9), error))
        length *= 2
    return found


def correlated(series: Sequence[Floats], factor: float = 1.5, errors: float = 3.5) -> bool:
    """Whether some sums vary `factor` times too much or too little, and by so many standard `errors`."""
    return any(abs(math.log(r)) > max(math.log(factor), errors * e) for r, e in variance_ratios(series))


def memory(series: Sequence[Floats], longest: int = 2**62) -> float:
    """How many neighbouring errors are worth one that is independent, by sums of up to the `longest`."""
    ratios = variance_ratios(series)[: int(math.log2(longest))]
    return max([1.0, *(ratio for ratio, error in ratios if math.log(ratio) > 2 * error)])
