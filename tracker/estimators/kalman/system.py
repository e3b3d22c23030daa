"""Components as one stochastic differential equation, dx = F x dt + dw, solved exactly over any time.

The state x holds departures from the components' means, so the equation has no constant term.
"""

import math
from collections.abc import Mapping

import numpy as np

from tracker.estimators.kalman.config import Component
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats


class System:
    """The equation's matrices, over n elements: one for each component, and one for each slope."""

    def __init__(self, components: Mapping[str, Component]) -> None:
        self.names: list[str] = []
        """What each element of the state is."""
        for name, part in components.items():
            self.names += [name, f"{name} slope"] if part.type in ("trend", "oscillation") else [name]
        n = self.size = len(self.names)
        self.drift, self.diffusion = np.zeros((n, n)), np.zeros(n)
        """F, and the variance of each element of dw, both per second."""
        self.means, self.root = np.zeros(n), np.zeros((n, n))
        """The components' means, and a square root of the covariance at the start."""
        self.steady = np.zeros(n)
        """1 where noise does not depend on an entity's volatility."""
        for name, part in components.items():
            self._add(self.names.index(name), part)

    def _add(self, i: int, part: Component) -> None:
        rate = 1 / part.timescale if part.timescale else 0.0
        self.means[i], self.root[i, i] = part.mean, part.sd
        self.steady[i : i + 1 + bool(part.period)] = part.steady or part.type == "bias"
        if part.per:
            self.diffusion[i] = part.wander**2 / part.per
            if part.type == "trend":
                self.drift[i, i + 1], self.root[i + 1, i + 1] = 1 / part.per, part.slope_sd
                self.diffusion[i + 1] = part.slope_wander**2 / part.per
        elif part.period:
            # A damped spring that noise pushes. Its velocity is divided by ω, to have the position's spread.
            omega = 2 * math.pi / part.period
            self.drift[i : i + 2, i : i + 2] = [[0, omega], [-omega, -2 * rate]]
            self.root[i + 1, i + 1], self.diffusion[i + 1] = part.sd, 4 * rate * part.sd**2
        elif part.follows:
            source = self.row(part.follows)
            self.drift[i], self.means[i], self.root[i] = (
                rate * source,
                source @ self.means,
                source @ self.root,
            )
            self.drift[i, i] = -rate
        else:
            self.drift[i, i], self.diffusion[i] = -rate, 2 * rate * part.sd**2

    def row(self, terms: Mapping[str, float]) -> Floats:
        """The weights (n,) that give a sum of components from the state."""
        row = np.zeros(self.size)
        for name, weight in terms.items():
            row[self.names.index(name)] = weight
        return row

    def move(self, elapsed: float) -> Floats:
        """(3, n, n): the transition over this time, then roots of its volatile noise and its steady noise."""
        return _discretise(self.drift, self.diffusion, self.steady, float(elapsed))


@kernel(fastmath={"contract"})
def _product(left: Floats, right: Floats) -> Floats:
    n = len(left)
    result = np.zeros((n, n))
    for i in range(n):
        for k in range(n):
            if left[i, k] != 0.0:
                for j in range(n):
                    result[i, j] += left[i, k] * right[k, j]
    return result


@kernel()
def _discretise(F: Floats, diffusion: Floats, steady: Floats, elapsed: float) -> Floats:
    """Taylor series over a short time h, then doubling: A(2h) = A², Q(2h) = Q + A Q Aᵀ.

    Unlike Van Loan's block exponential this never forms exp(−F t), so years cannot overflow it.
    It carries D = A − I, since A rounds to 1 for a slow component beside a fast one.
    """
    n = len(F)
    norm = 0.0
    for i in range(n):
        for j in range(n):
            norm += abs(F[i, j])
    h, doublings = elapsed, 0
    while norm * h > 0.125 and doublings < 1100:
        h, doublings = h / 2, doublings + 1

    D, Q, power, term = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for i in range(n):
        power[i, i], term[i, i] = 1.0, diffusion[i] * h
    for k in range(1, 13):
        power, pushed = _product(F, power), _product(F, term)
        for i in range(n):
            for j in range(n):
                power[i, j] *= h / k
                D[i, j] += power[i, j]
                Q[i, j] += term[i, j]
                term[i, j] = (pushed[i, j] + pushed[j, i]) * h / (k + 1)
    for _ in range(doublings):
        DQ, DD = _product(D, Q), _product(D, D)
        DQD = _product(D, DQ.T.copy())
        for i in range(n):
            for j in range(n):
                Q[i, j] = 2 * Q[i, j] + (DQ[i, j] + DQ[j, i]) + (DQD[i, j] + DQD[j, i]) / 2
                D[i, j] = 2 * D[i, j] + DD[i, j]

    # A Cholesky factor that leaves out directions with no noise. Nothing follows a steady part,
    # so each column belongs wholly to the steady noise or to the volatile noise.
    move = np.zeros((3, n, n))
    for j in range(n):
        L = move[2 if steady[j] else 1]
        for i in range(n):
            move[0, i, j] = D[i, j] + (i == j)
        for i in range(j, n):
            rest = Q[i, j]
            for k in range(j):
                rest -= L[i, k] * L[j, k]
            if i == j and rest <= 1e-14 * Q[j, j]:
                break
            L[i, j] = math.sqrt(rest) if i == j else rest / L[j, j]
    return move
