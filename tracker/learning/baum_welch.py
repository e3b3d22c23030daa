"""Baum-Welch (Rabiner 1989) for sequences with missing readings, gaps and irregular times.

Every sensor model here has a log-likelihood that is linear in a few statistics of the reading, so one
matrix product gives all likelihoods and another gives all that the next estimates need.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm
from scipy.special import gammaln

from tracker.learning.labelled import Feature
from tracker.numerics.forward_backward import END, backward, forward
from tracker.numerics.gaussian import log_density
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Indices

_NAMED, _COUNT, _NORMAL = range(3)
_TINY = 1e-10
_LEAST_VARIANCE = 1e-4
"""As a share of the input's own, or a state could close in on one repeated value."""


@dataclass(frozen=True)
class Estimate:
    """An HMM's parameters as one round of expectation-maximisation leaves them."""

    prior: Floats
    dynamics: Floats
    """(from, to): a matrix for each period, or a generator per typical gap if times are irregular."""
    moments: Floats
    """(statistics, states): each input's statistics, summed over the rows that a state accounts for."""
    log_likelihood: float = -math.inf


class Sequences:
    """Rows in order. `gaps` are in periods, or typical gaps, and infinite where a sequence starts."""

    def __init__(self, features: Sequence[Feature], gaps: Floats, regular: bool) -> None:
        self.features, self.regular = features, regular
        self.scales = [_scale(feature.values) for feature in features]
        blocks = [_statistics(f, *scale) for f, scale in zip(features, self.scales, strict=True)]
        self._statistics = np.vstack(blocks)
        self._edges = np.cumsum([0, *(len(block) for block in blocks)])
        kinds = (_NAMED if f.choices else _COUNT if f.sensor == "poisson" else _NORMAL for f in features)
        self._kinds = np.array(list(kinds))
        self._constants = np.zeros(len(gaps))
        for feature, (_, spread) in zip(features, self.scales, strict=True):
            if feature.sensor == "poisson":
                self._constants -= gammaln(np.nan_to_num(feature.values) + 1)
            elif not feature.choices:
                self._constants -= math.log(spread) * ~np.isnan(feature.values)
        self._constant = float(self._constants.sum())
        continues = np.isfinite(gaps)
        # Irregular gaps within 5% of each other share an exponential.
        keys = gaps[continues] if regular else np.round(20 * np.log(gaps[continues] + _TINY))
        bucket = np.unique(keys[np.diff(keys, prepend=np.nan) != 0]).searchsorted(keys)
        self._lengths = np.bincount(bucket, gaps[continues]) / np.bincount(bucket)
        self._starts, self._moves = np.flatnonzero(~continues), np.full(len(gaps), END, np.intp)
        self._moves[:-1][continues[1:]] = bucket
        self._single = regular and self._lengths.tolist() == [1]
        """Whether every gap is one period, so that nothing happens within gaps."""

    def guess(self, size: int, random: np.random.Generator, rows: Floats) -> Estimate:
        """A start in which each state leans to the readings near one row. `rows` is 1 where one counts."""
        anchors = random.choice(np.flatnonzero(rows), size, replace=rows.sum() < size)
        distance = np.zeros((len(rows), size))
        for feature, (_, spread) in zip(self.features, self.scales, strict=True):
            apart = feature.values[:, None] - feature.values[anchors]
            distance += np.nan_to_num(np.sign(apart) if feature.choices else apart / spread) ** 2
        shares = np.exp(-2 * (distance - distance.min(axis=1, keepdims=True))) + 0.02
        shares *= random.uniform(0.8, 1.2, shares.shape)
        shares *= (rows / shares.sum(axis=1))[:, None]
        matrix = 0.8 * np.eye(size) + 0.2 * random.dirichlet(np.full(size, 3.0), size)
        dynamics = matrix if self.regular else matrix - np.eye(size)
        return Estimate(np.full(size, 1 / size), dynamics, self._statistics @ shares)

    def improve(
        self, estimate: Estimate, iterations: int, rows: Floats | None = None, tolerance: float = 1e-8
    ) -> tuple[Estimate, bool]:
        """Iterates until the gain for each row is below `tolerance`, and says whether it got there.

        The log-likelihood is that before the last update. Readings where `rows` is 0 are hidden.
        """
        statistics = self._statistics if rows is None else self._statistics * rows
        constant = self._constant if rows is None else float(self._constants @ rows)
        shares, work = np.empty((2, statistics.shape[1], len(estimate.prior)))
        for _ in range(iterations):
            total, firsts, slopes = self._expect(estimate, statistics, shares, work)
            gain = total + constant - estimate.log_likelihood
            dynamics = self._dynamics(estimate.dynamics, slopes)
            estimate = Estimate(_normalised(firsts), dynamics, statistics @ shares, total + constant)
            if gain < tolerance * len(shares):
                return estimate, True
        return estimate, False

    def parameters(self, estimate: Estimate) -> list[Floats]:
        """For each input, (choices, states) chances, (1, states) means, or means and standard deviations."""
        result = []
        blocks = np.split(_maximise(estimate.moments, self._kinds, self._edges)[0], self._edges[1:-1])
        for kind, block, (centre, spread) in zip(self._kinds, blocks, self.scales, strict=True):
            if kind == _NORMAL:
                result.append(np.array([centre + spread * block[1], spread * np.sqrt(block[2])]))
            else:
                result.append(block if kind == _NAMED else block[1:])
        return result

    def _expect(
        self, estimate: Estimate, statistics: Floats, shares: Floats, likelihoods: Floats
    ) -> tuple[float, Floats, Floats]:
        """The log-likelihood, the shares' sum over first rows, and the gradient in each length's move.

        Fills the smoothed `shares`, (rows, states), with `likelihoods` as scratch.
        """
        np.matmul(statistics.T, _maximise(estimate.moments, self._kinds, self._edges)[1], out=shares)
        matrices = estimate.dynamics[None] if self._single else self._carry(estimate.dynamics)
        matrices = np.maximum(matrices, 1e-100)  # So that no prediction underflows.
        total = forward(estimate.prior, matrices, self._moves, shares, likelihoods, shares)
        slopes = backward(matrices, self._moves, likelihoods, shares)
        return total, np.add.reduce(shares.take(self._starts, axis=0)), slopes

    def _carry(self, matrices: Floats) -> Floats:
        """The power or exponential, (lengths, n, n), of one matrix or of one for each length of gap."""
        if not self.regular:
            return np.asarray(expm(matrices * self._lengths[:, None, None]))
        each = np.broadcast_to(matrices, (len(self._lengths), *matrices.shape[-2:]))
        return np.array(
            [np.linalg.matrix_power(m, round(n)) for m, n in zip(each, self._lengths, strict=True)]
        )

    def _dynamics(self, dynamics: Floats, slopes: Floats) -> Floats:
        """Expected jumps and stays within the gaps, from a block matrix (Van Loan 1978)."""
        if self._single:
            return _normalised(dynamics * slopes[0])
        size = len(dynamics)
        scale = slopes.max(axis=(1, 2), keepdims=True) + _TINY
        block = np.zeros((len(slopes), 2 * size, 2 * size))
        block[:, :size, :size] = block[:, size:, size:] = dynamics.T
        block[:, :size, size:] = slopes / scale
        within = (scale * self._carry(block)[:, :size, size:]).sum(axis=0)
        if self.regular:
            return _normalised(dynamics * within)
        rates = np.clip(dynamics * within / (np.diag(within)[:, None] + _TINY), _TINY, 10.0)
        np.fill_diagonal(rates, 0.0)
        return np.asarray(rates - np.diag(rates.sum(axis=1)))


def _normalised(counts: Floats) -> Floats:
    counts = counts + _TINY
    counts /= np.add.reduce(counts, axis=-1, keepdims=True)
    return counts


def _scale(values: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the readings that there are, or 1 if they never vary."""
    present = values[~np.isnan(values)]
    return float(present.mean()), float(present.std()) or 1.0


def _statistics(feature: Feature, centre: float, spread: float) -> Floats:
    """(statistics, rows), all 0 where the reading is missing."""
    if feature.choices:
        return np.asarray(feature.values == np.arange(len(feature.choices))[:, None], dtype=np.float64)
    present = ~np.isnan(feature.values)
    if feature.sensor == "poisson":
        return np.array((present, np.where(present, feature.values, 0.0)))
    standard = np.where(present, (feature.values - centre) / spread, 0.0)
    return np.array((present, standard, standard**2))


@kernel()
def _maximise(moments: Floats, kinds: Indices, edges: Indices) -> tuple[Floats, Floats]:
    """The likeliest sensor models, and the coefficients of their log-likelihoods, both shaped as `moments`.

    Each input's rows lie between two `edges`. Its model is its chances, or from its second row on its mean
    and variance.
    """
    own, natural = np.empty(moments.shape), np.empty(moments.shape)
    for index in range(len(kinds)):
        first, last = edges[index], edges[index + 1]
        for j in range(moments.shape[1]):
            count = moments[first, j] + _TINY
            if kinds[index] == _NAMED:
                for row in range(first + 1, last):
                    count += moments[row, j] + _TINY
                for row in range(first, last):
                    own[row, j] = (moments[row, j] + _TINY) / count
                    natural[row, j] = math.log(own[row, j])
            elif kinds[index] == _COUNT:
                own[first + 1, j] = mean = (moments[first + 1, j] + _TINY) / count
                natural[first, j], natural[first + 1, j] = -mean, math.log(mean)
            else:
                mean = moments[first + 1, j] / count
                variance = max((moments[first + 2, j] + _TINY) / count - mean * mean, _LEAST_VARIANCE)
                own[first + 1, j], own[first + 2, j] = mean, variance
                natural[first, j] = log_density(mean / math.sqrt(variance), math.sqrt(variance))
                natural[first + 1, j], natural[first + 2, j] = mean / variance, -0.5 / variance
    return own, natural
