"""Where to cut a numeric reading into bins."""

import math

import numpy as np
from numpy.typing import NDArray

_CANDIDATES = 64


def learn_edges(
    values: NDArray[np.float64], labels: NDArray[np.intp] | None = None, most: int = 5
) -> list[float]:
    """Ascending edges of at most `most` bins, each a short number that lies between two readings.

    Without labels the bins are about equally full. With them, the cut that says most about the label
    is added for as long as it pays its way by BIC; the first is always made. NaN values and negative
    labels are left out. A reading that never varies has no edges.
    """
    known = ~np.isnan(values) if labels is None else ~np.isnan(values) & (labels >= 0)
    values = values[known]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or most < 2:
        return []
    parts = most if labels is None else max(most, _CANDIDATES)
    cuts = np.arange(len(distinct) - 1)
    if len(distinct) > parts:
        below, wanted = np.cumsum(counts)[:-1], np.arange(1, parts) * len(values) / parts
        cuts = np.unique([np.abs(below - count).argmin() for count in wanted])
    edges = [_between(float(distinct[cut]), float(distinct[cut + 1])) for cut in cuts]
    if labels is None:
        return edges
    table = np.zeros((len(edges) + 2, int(labels[known].max()) + 1))
    np.add.at(table, (np.searchsorted(edges, values) + 1, labels[known]), 1)
    return [edges[cut - 1] for cut in _best_cuts(table.cumsum(axis=0), most)]


def _best_cuts(below: NDArray[np.float64], most: int) -> list[int]:
    """Rows of `below`, the (cuts + 2, states) counts under each cut, chosen greedily."""

    def fit(counts: NDArray[np.float64]) -> NDArray[np.float64]:
        shares = counts.clip(min=1) / counts.sum(axis=-1, keepdims=True).clip(min=1)
        return np.asarray((counts * np.log(shares)).sum(axis=-1))

    price = below.shape[1] * math.log(below[-1].sum()) / 2
    chosen = [0, len(below) - 1]
    while len(chosen) <= most and len(free := np.setdiff1d(np.arange(len(below)), chosen)):
        place = np.searchsorted(chosen, free)
        low, high = below[chosen][place - 1], below[chosen][place]
        gains = fit(below[free] - low) + fit(high - below[free]) - fit(high - low)
        if gains.max() < price and len(chosen) > 2:
            break
        chosen = sorted([*chosen, int(free[gains.argmax()])])
    return chosen[1:-1]


def _between(low: float, high: float) -> float:
    middle = (low + high) / 2
    shortened = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((edge for edge in shortened if abs(edge - middle) < (high - low) / 4), middle)
