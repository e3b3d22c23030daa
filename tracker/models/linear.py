"""The linear stochastic differential equation dx = (F x + b) dt + dw, solved exactly over any time.

`drift` is F, and `diffusion` the variance of each element of dw, both per second.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tracker.models.continuous import Controls, Transition
from tracker.numerics.kernels import in_place
from tracker.numerics.roots import cholesky
from tracker.numerics.simd import add_multiple
from tracker.numerics.types import Floats

CHANGE, PHI_1, PHI_2, PHI_3, HALFWAY, NOISE, ROOT, _POWER, _TERM, _SPARE, SQUARES = range(11)
"""What `discretise` fills, for a time h: exp(hF) − I; h φₖ(hF), of which the first is ∫exp(tF) dt; that first
for half the time; the covariance Q that dw adds; and Q's triangular root."""


class LinearTransition(Transition):
    """A linear process about its `means` (n,), which starts there with a covariance of `root` `root`ᵀ."""

    def __init__(
        self, names: Sequence[str], means: Floats, root: Floats, drift: Floats, diffusion: Floats
    ) -> None:
        self.names, self.means, self.root, self.drift, self.diffusion = names, means, root, drift, diffusion
        self.over = lru_cache(maxsize=512)(lambda elapsed: exact_step(drift, diffusion, elapsed))
        """`exact_step` for so many seconds."""

    def start(self, count: int, random: np.random.Generator) -> Floats:
        return self.means[:, None] + self.root @ random.standard_normal((len(self.means), count))

    def draw(self, points: Floats, elapsed: float, controls: Controls, random: np.random.Generator) -> Floats:
        (transition, _, root), means = self.over(elapsed), self.means[:, None]
        moved: Floats = means + transition @ (points - means) + root @ random.standard_normal(points.shape)
        return moved


def exact_step(drift: Floats, diffusion: Floats, elapsed: float) -> tuple[Floats, Floats, Floats]:
    """A, B and a root of Q, each (n, n), such that x becomes A x + B b, plus noise of covariance Q."""
    squares = np.empty((SQUARES, *drift.shape))
    discretise(drift, diffusion, float(elapsed), 1e-16, squares)
    return squares[CHANGE] + np.eye(len(drift)), squares[PHI_1], squares[ROOT]


@in_place(forceinline=True)
def add_product(into: Floats, left: Floats, right: Floats, columns: int, factor: float) -> None:
    """into += factor · left right, for a square `left` and the first `columns` of the others."""
    for i in range(len(left)):
        for k in range(len(left)):
            if left[i, k] != 0.0:
                add_multiple(into, i * into.shape[1], right, k * right.shape[1], columns, factor * left[i, k])


@in_place()
def _multiply(into: Floats, left: Floats, right: Floats) -> None:
    flat = into.flat
    for i in range(into.size):
        flat[i] = 0.0
    add_product(into, left, right, len(left), 1.0)


@in_place(fastmath={"contract"})
def discretise(F: Floats, diffusion: Floats, elapsed: float, precision: float, squares: Floats) -> None:
    """Fills `squares` (SQUARES, n, n) by Taylor series over a short time h, and then by doubling h.

    Unlike Van Loan's block exponential this never forms exp(−F t), so years cannot overflow it.
    It carries exp(hF) − I, since exp(hF) rounds to 1 for a slow element beside a fast one.
    """
    n, size = len(F), F.size
    power, term, spare = squares[_POWER], squares[_TERM], squares[_SPARE]
    # The norm of F² bounds the series more tightly than that of F, which a mere choice of units can swell.
    _multiply(spare, F, F)
    norm = 0.0
    for i in range(n):
        for j in range(n):
            norm += abs(spare[i, j])
    h, doublings = elapsed, 0
    while norm * h * h > 0.0625 and doublings < 1100:
        h, doublings = h / 2, doublings + 1

    flat = squares.flat
    for i in range(_SPARE * size):
        flat[i] = 0.0
    for i in range(n):
        power[i, i], term[i, i] = h, diffusion[i] * h
    halved = 0.5
    for k in range(1, 20):
        # Here `power` is h (hF)ᵏ⁻¹ / k!.
        next_factor = 1 / (k + 1)
        add_multiple(squares, PHI_1 * size, power, 0, size, 1.0)
        add_multiple(squares, PHI_2 * size, power, 0, size, next_factor)
        add_multiple(squares, PHI_3 * size, power, 0, size, next_factor / (k + 2))
        add_multiple(squares, HALFWAY * size, power, 0, size, halved)
        add_multiple(squares, NOISE * size, term, 0, size, 1.0)
        halved, factor, matters = halved / 2, h * next_factor, False
        _multiply(spare, F, power)
        add_multiple(squares, CHANGE * size, spare, 0, size, 1.0)
        for i in range(n):
            for j in range(n):
                power[i, j] = spare[i, j] * factor
                matters |= abs(spare[i, j]) > precision * abs(squares[CHANGE, i, j])
        _multiply(spare, F, term)
        for i in range(n):
            for j in range(n):
                term[i, j] = (spare[i, j] + spare[j, i]) * factor
                matters |= abs(term[i, j]) > precision * abs(squares[NOISE, i, j])
        if not matters:
            break
    for _ in range(doublings):
        _double(squares)
    cholesky(squares[NOISE], squares[ROOT])


@in_place(fastmath={"contract"})
def _double(squares: Floats) -> None:
    """From h to 2h: A = exp(hF) to A², Q to Q + A Q Aᵀ, and φₖ as in Skaflestad and Wright (2009)."""
    n, size = squares.shape[1], squares[0].size
    D, Q, product, turned = squares[CHANGE], squares[NOISE], squares[_SPARE], squares[_TERM]
    for i in range(n):
        for j in range(n):
            squares[HALFWAY, i, j] = squares[PHI_1, i, j]
    for which in range(PHI_3, CHANGE - 1, -1):
        _multiply(product, D, squares[which])
        if which >= PHI_2:
            add_multiple(product, 0, squares, (which - 1) * size, size, 1.0)
        if which == PHI_3:
            add_multiple(product, 0, squares, PHI_1 * size, size, 0.5)
        if which == CHANGE:
            # Q is doubled while A is still that of h.
            _multiply(squares[_POWER], D, Q)
            for i in range(n):
                for j in range(n):
                    turned[i, j] = squares[_POWER, j, i]
            both = squares[ROOT]
            _multiply(both, D, turned)
            for i in range(n):
                for j in range(n):
                    Q[i, j] = 2 * Q[i, j] + (turned[i, j] + turned[j, i]) + (both[i, j] + both[j, i]) / 2
        share = math.ldexp(1.0, min(PHI_1 - which, 0))
        for i in range(n):
            for j in range(n):
                squares[which, i, j] = share * (2 * squares[which, i, j] + product[i, j])
