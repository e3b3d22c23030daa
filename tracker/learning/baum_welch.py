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

from tracker.estimators.emissions import Floats
from tracker.kernels import kernel
from tracker.learning.labelled import Feature, Indices

_TINY = 1e-10
_LEAST_VARIANCE = 1e-4
"""As a share of the input's own, or a state could close in on one repeated value."""


@dataclass(frozen=True)
class Estimate:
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
        self.scales = [
            (float(np.nanmean(f.values)), float(np.nanstd(f.values)) or 1.0) for f in self.features
        ]
        blocks = [_statistics(f, *scale) for f, scale in zip(features, self.scales, strict=True)]
        self._statistics = np.ascontiguousarray(np.hstack(blocks).T)
        self._splits = np.cumsum([block.shape[1] for block in blocks])[:-1]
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
        bucket = np.unique(keys, return_inverse=True)[1]
        self._lengths = np.bincount(bucket, gaps[continues]) / np.bincount(bucket)
        self._which = np.full(len(gaps), -1, dtype=np.intp)
        self._which[continues] = bucket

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
        for _ in range(iterations):
            total, shares, firsts, slopes = self._expect(estimate, statistics)
            gain = total + constant - estimate.log_likelihood
            dynamics = self._dynamics(estimate.dynamics, slopes)
            estimate = Estimate(_normalised(firsts), dynamics, statistics @ shares, total + constant)
            if gain < tolerance * len(shares):
                return estimate, True
        return estimate, False

    def parameters(self, estimate: Estimate) -> list[Floats]:
        """For each input, (choices, states) chances, (1, states) means, or means and standard deviations."""
        result = []
        blocks = np.split(estimate.moments, self._splits)
        for feature, block, (centre, spread) in zip(self.features, blocks, self.scales, strict=True):
            if feature.choices:
                result.append(_normalised(block.T).T)
            elif feature.sensor == "poisson":
                result.append((block[1:] + _TINY) / (block[0] + _TINY))
            else:
                mean = block[1] / (block[0] + _TINY)
                variance = np.maximum((block[2] + _TINY) / (block[0] + _TINY) - mean**2, _LEAST_VARIANCE)
                result.append(np.array([centre + spread * mean, spread * np.sqrt(variance)]))
        return result

    def _expect(self, estimate: Estimate, statistics: Floats) -> tuple[float, Floats, Floats, Floats]:
        natural: list[Floats] = []
        parts = zip(self.features, self.parameters(estimate), self.scales, strict=True)
        for feature, own, (centre, spread) in parts:
            if feature.choices:
                natural += list(np.log(own))
            elif feature.sensor == "poisson":
                natural += [-own[0], np.log(own[0])]
            else:
                mean, variance = (own[0] - centre) / spread, (own[1] / spread) ** 2
                peak = -0.5 * (mean**2 / variance + np.log(2 * math.pi * variance))
                natural += [peak, mean / variance, -0.5 / variance]
        likelihoods = np.array(natural).T @ statistics
        tops = likelihoods.max(axis=0)
        likelihoods -= tops
        np.exp(likelihoods, out=likelihoods)
        moves = np.maximum(self._carry(estimate.dynamics), 1e-100)
        shares, firsts, slopes = np.empty(likelihoods.shape[::-1]), np.zeros(len(likelihoods)), 0 * moves
        total = _sweep(estimate.prior, moves, self._which, likelihoods, shares, firsts, slopes)
        return total + float(tops.sum()), shares, firsts, slopes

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
    return np.asarray((counts + _TINY) / (counts + _TINY).sum(axis=-1, keepdims=True))


def _statistics(feature: Feature, centre: float, spread: float) -> Floats:
    """(rows, statistics), all 0 where the reading is missing."""
    if feature.choices:
        return np.asarray(feature.values[:, None] == np.arange(len(feature.choices)), dtype=np.float64)
    present = ~np.isnan(feature.values)
    if feature.sensor == "poisson":
        return np.column_stack((present, np.nan_to_num(feature.values)))
    standard = np.nan_to_num((feature.values - centre) / spread)
    return np.column_stack((present, standard, standard**2))


@kernel(fastmath={"reassoc", "contract"})
def _sweep(
    prior: Floats,
    moves: Floats,
    which: Indices,
    likelihoods: Floats,
    shares: Floats,
    firsts: Floats,
    slopes: Floats,
) -> float:
    """Forward and backward over `likelihoods` (states, rows), which it rescales. Returns their log sum.

    Fills the smoothed `shares` (rows, states), their sum over first rows, and the log sum's gradient in
    each of `moves`. `which` is each row's move, or −1 where a sequence starts.
    """
    size, rows = likelihoods.shape
    total, product = 0.0, 1.0
    for t in range(rows):
        move, mass = which[t], 0.0
        for j in range(size):
            ahead = prior[j]
            if move >= 0:
                ahead = 0.0
                for i in range(size):
                    ahead += shares[t - 1, i] * moves[move, i, j]
            shares[t, j] = ahead * likelihoods[j, t]
            mass += shares[t, j]
        inverse = 1 / mass
        for j in range(size):
            shares[t, j] *= inverse
            likelihoods[j, t] *= inverse
        product *= mass
        if product < 1e-150:
            total, product = total + math.log(product), 1.0
    later, weighed = np.ones(size), np.empty(size)
    for t in range(rows - 1, -1, -1):
        move = which[t]
        for j in range(size):
            shares[t, j] *= later[j]
            weighed[j] = later[j] * likelihoods[j, t]
        for i in range(size):
            back = 1.0
            if move < 0:
                firsts[i] += shares[t, i]
            else:
                back, before = 0.0, shares[t - 1, i]
                for j in range(size):
                    back += moves[move, i, j] * weighed[j]
                    slopes[move, i, j] += before * weighed[j]
            later[i] = back
    return total + math.log(product)
