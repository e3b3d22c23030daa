"""A frozen function of the features and the model's own belief, as plain data."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tracker.calibration.online.responses import Response
from tracker.numerics.types import Floats


class Ramps(msgspec.Struct):
    """Each follows one column from `low` to `high` and is level beyond, so that a wild value does little.

    They are standardised, and a missing value gives 0. All the arrays are (ramps,).
    """

    column: Any
    low: Any
    high: Any
    centre: Any
    scale: Any

    def __call__(self, columns: Floats) -> Floats:
        """(cases, columns) → (cases, ramps)."""
        held = np.minimum(np.maximum(columns[:, self.column], self.low), self.high)
        return np.where(np.isnan(held), 0.0, (held - self.centre) / self.scale)


class LearntRevision(msgspec.Struct):
    """effects = intercept + doubt × tilt + weights · (ramps, their products) + the words' weights."""

    id: str
    ramps: Ramps
    pairs: Any
    """(2, products): which ramps are multiplied."""
    weights: Any
    """(effects, ramps + products)."""
    intercept: Any
    doubt: float
    """The multiple of the response's `tilt`."""
    word_weights: Any
    """(effects, buckets), or None."""
    aged: Any
    """(2, samples): the columns of samples' values, and of their ages."""
    oldest: Any
    """(samples,): the age past which each value counts as missing."""

    def revise(self, response: Response, numbers: Any, words: Sequence[bytes], own: Floats) -> Floats:
        """Encoded beliefs for rows of features."""
        columns = columns_of(response, numbers, own, self.aged, self.oldest)
        ramps = self.ramps(columns)
        terms = np.concatenate((ramps, ramps[:, self.pairs[0]] * ramps[:, self.pairs[1]]), axis=1)
        effects = self.weights @ terms.T + self.intercept[:, None] + self.doubt * response.tilt(own)
        if self.word_weights is not None:
            for case, packed in enumerate(words):
                effects[:, case] += self.word_weights[:, buckets(packed, self.word_weights.shape[1])].sum(
                    axis=1
                )
        return response.revise(effects, own)


def columns_of(response: Response, numbers: Any, own: Floats, aged: Any, oldest: Floats) -> Floats:
    """The features, whether each is missing, and the model's own belief."""
    values = numbers.astype(float)
    if (lapsed := values[:, aged[1]] > oldest).any():
        values[:, aged[0]] = np.where(lapsed, np.nan, values[:, aged[0]])
    return np.concatenate((values, np.isnan(values), response.columns(own)), axis=1)


def buckets(words: bytes, count: int) -> Any:
    """Which of so many weights each packed word has."""
    return np.frombuffer(words, np.uint16) % count
