"""What is believed of a variable where its formula gives no number."""

import numpy as np

from tracker.numerics.types import Floats
from tracker.values import LARGEST


def finite(values: Floats) -> Floats:
    """(count,) with `LARGEST` for infinity. What is undefined is as the others are, or else anything."""
    if (undefined := np.isnan(values)).any():
        values, others = values.copy(), [-LARGEST, LARGEST] if undefined.all() else values[~undefined]
        values[undefined] = np.resize(others, np.count_nonzero(undefined))
    return np.asarray(values.clip(-LARGEST, LARGEST))
