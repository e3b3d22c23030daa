"""Scores of beliefs about numbers, as sums that pairs can be added to and taken out of."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tracker.calibration.scores import Scores, plain
from tracker.estimators.protocol import QUANTILES
from tracker.numerics.types import Floats, Indices

Z95 = NormalDist().inv_cdf(0.95)
_PIT_BINS = 10
_BANDS = 24
"""Errors are summed by magnitude, so that correcting a wild label gives back those that it dwarfed."""
_FIRST_BAND = 2 + _PIT_BINS
_HALF_CRPS = (math.sqrt(2) - 1) / (2 * math.sqrt(math.pi))
"""The integral of Φ² below 0."""


def deviation(truth: float, centre: float, turn: float) -> float:
    """The truth less a mean or a median; for an angle with such a whole `turn`, the short way round."""
    return math.remainder(truth - centre, turn) if turn else truth - centre


class ContinuousScores(Scores):
    """A belief is taken as two half normals that meet at its median and pass through its quantiles.

    A row holds the truth less the mean, the truth less the median, and the 90% interval's reach below and
    above the median.
    """

    def __init__(self, turn: float = 0.0, recent: int = 0) -> None:
        self._turn = turn
        super().__init__(_FIRST_BAND + 5 * _BANDS, recent)

    def row(self, belief: dict[str, Any], truth: float) -> list[float]:
        low, median, high = map(belief["quantiles"].__getitem__, QUANTILES)
        error, offset = (deviation(truth, centre, self._turn) for centre in (belief["mean"], median))
        return [error, offset, median - low, high - median]

    def judge(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """What is said is the width of the 90% interval, which comes true if it holds the truth."""
        error, offset, below, above = rows.T
        return below + above, ((-below <= offset) & (offset <= above)).astype(float), error**2

    def _terms(self, rows: Floats) -> list[tuple[Indices | int, Floats | float]]:
        error, offset, below, above = rows.T
        width, covered, squared = self.judge(rows)
        near, far = np.where(offset < 0, (below, above), (above, below)) / Z95
        z = (offset / np.maximum(near, 1e-300)).clip(-40, 40)
        erf = np.fromiter(map(math.erf, (z / math.sqrt(2)).tolist()), float, len(z))
        # The normal's CRPS (Gneiting and Raftery 2007), with the other half's share put right.
        crps = offset * erf + near * (math.sqrt(2) * np.exp(-z * z / 2) - 1) / math.sqrt(math.pi)
        crps += (far - near) * _HALF_CRPS
        pit = np.minimum(((1 + erf) / 2 * _PIT_BINS).astype(np.intp), _PIT_BINS - 1)
        magnitude = np.frexp(np.abs(rows).max(1))[1].astype(np.intp)
        band = _FIRST_BAND + 5 * (magnitude // 6 + _BANDS // 3).clip(0, _BANDS - 1)
        return [
            (0, 1.0),
            (1, covered),
            (2 + pit, 1.0),
            (band, 1.0),
            *((band + i, term) for i, term in enumerate((width, error, squared, crps), 1)),
        ]

    def _measures(self, sums: Floats) -> dict[str, Floats]:
        count, bands = sums[:, 0], sums[:, _FIRST_BAND:].reshape(len(sums), _BANDS, 5)
        _, width, error, squared, crps = np.where(bands[:, :, :1] > 0, bands, 0).sum(1).T / count
        return {
            "coverage": sums[:, 1] / count,
            "width": np.maximum(width, 0),
            "bias": -error,
            "rmse": np.sqrt(np.maximum(squared, 0)),
            "crps": np.maximum(crps, 0),
        }

    def _details(self, sums: Floats) -> dict[str, Any]:
        shares = sums[:, 2:_FIRST_BAND] / sums[:, :1]
        return {"level": 0.9, "pit": plain(shares[0]), "pit_errors": plain(self._error(shares))}
