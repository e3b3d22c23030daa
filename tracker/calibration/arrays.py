"""The scores of the calibration event, from arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import Z95, ContinuousScores
from tracker.calibration.scores import Scores
from tracker.numerics.types import Floats


def score_categorical(
    probs: ArrayLike,
    truth: ArrayLike,
    states: Sequence[str],
    entities: ArrayLike | None = None,
    bins: int = 10,
) -> dict[str, Any]:
    """`probs` is (rows, states) and `truth` (rows,), as indices or names of states.

    Rows with the same value in `entities` (rows,) may be correlated. Without it, all are independent.
    """
    given = np.asarray(truth)
    if given.dtype.kind in "UO":
        given = np.array([list(states).index(name) for name in given.tolist()])
    rows = np.column_stack((np.asarray(probs, float).reshape(len(given), len(states)), given))
    return _score(CategoricalScores(states, bins), rows, entities)


def score_continuous(
    mean: ArrayLike,
    sd: ArrayLike,
    quantiles: ArrayLike | None,
    truth: ArrayLike,
    entities: ArrayLike | None = None,
) -> dict[str, Any]:
    """All are (rows,) but `quantiles`: (rows, 3) at 5%, 50% and 95%, or None for normal beliefs."""
    centre, spread, actual = (np.asarray(column, float) for column in (mean, sd, truth))
    if quantiles is None:
        low, median, high = centre - Z95 * spread, centre, centre + Z95 * spread
    else:
        low, median, high = np.asarray(quantiles, float).reshape(len(actual), 3).T
    rows = np.column_stack((actual - centre, actual - median, median - low, high - median))
    return _score(ContinuousScores(), rows, entities)


def _score(scores: Scores, rows: Floats, entities: ArrayLike | None) -> dict[str, Any]:
    if not np.isfinite(rows).all():
        raise ValueError("beliefs and true values must be finite numbers")
    count = len(rows)
    owners = np.arange(count) if entities is None else np.unique(np.asarray(entities), return_inverse=True)[1]
    return scores.of_pairs(np.column_stack((np.ones(count), owners, np.zeros(count), rows)))
