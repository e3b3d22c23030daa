"""The kinds of array that annotations name."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
"""Single precision, in which particles are held."""
Ints = NDArray[np.int64]
Indices = NDArray[np.intp]
"""Positions in another array."""
Mask = NDArray[np.bool_]
