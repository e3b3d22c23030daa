"""A continuous-time Markov chain: p(t) = p(0) · expm(A·t).

A is (states, states) per second, with rates off its diagonal. Adding λ = max(−Aᵢᵢ) to the diagonal
makes every term of the exponential's series non-negative (uniformisation). Nothing cancels, so
the smallest probabilities are as accurate as the largest.
"""

import math

import numpy as np

from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.logspace import RELIABLE, log_product, normalise
from tracker.numerics.types import Floats

FASTEST = 1e4
"""Per second, the limit on rates and on a held finding's pull. Beyond it, rounding would bury slow rates."""
_LONGEST_SERIES = 32.0
"""The λ·t beyond which squaring a matrix replaces the series on a vector."""


def stationary(generator: Floats) -> Floats | None:
    """The long-run distribution, or None unless each state can reach every other.

    The state reduction of Grassmann, Taksar and Heyman, which subtracts nothing.
    """
    rates = generator.copy()
    for last in range(len(rates) - 1, 0, -1):
        if (leaving := rates[last, :last].sum()) == 0:
            return None
        rates[:last, last] /= leaving
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
    shares = np.ones(len(rates))
    for state in range(1, len(rates)):
        shares[state] = shares[:state] @ rates[:state, state]
    return shares / shares.sum() if shares.all() else None


@in_place()
def advance_briefly(logs: Floats, generator: Floats, seconds: float, work: Floats) -> bool:
    """`advance` by a series on the vector, with (3, states) scratch, unless that is slow or may underflow."""
    shift = _fastest(generator)
    if shift * seconds > _LONGEST_SERIES:
        return False
    for i in range(len(generator)):
        work[0, i] = math.exp(logs[i])
    _series(work, generator, shift, seconds)
    for j in range(len(generator)):
        if not work[0, j] > RELIABLE:
            # A state that is ruled out stays at exactly 0, unless one that is not leads to it.
            for i in range(len(generator)):
                if logs[j] != -math.inf or (generator[i, j] > 0 and work[0, i] > 0):
                    return False
    for i in range(len(generator)):
        logs[i] = math.log(work[0, i]) - shift * seconds
    return True


@in_place()
def scale_briefly(work: Floats, generator: Floats, seconds: float) -> bool:
    """Replaces `work[0]` by a multiple of work[0] · expm(A·t), unless that is slow. `work` is (3, states)."""
    shift = _fastest(generator)
    if shift * seconds > _LONGEST_SERIES:
        return False
    _series(work, generator, shift, seconds)
    return True


@kernel(nogil=True)
def advance(logs: Floats, generator: Floats, seconds: float) -> None:
    """Replaces the first (states,) log-probabilities by log(p · expm(A·t)), in time ∝ log t."""
    size = len(generator)
    work = np.empty((3, size))
    if advance_briefly(logs, generator, seconds, work):
        return

    shift = _fastest(generator)
    squarings = max(0, math.frexp(shift * seconds)[1])
    piece = math.ldexp(seconds, -squarings)
    matrix, product = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            work[0, j] = 1.0 if i == j else 0.0
        _series(work, generator, shift, piece)
        for j in range(size):
            matrix[i, j] = math.log(work[0, j]) - shift * piece
    for _ in range(squarings):
        log_product(matrix, matrix, product)
        matrix, product = product, matrix
    before = np.empty((1, size))
    for i in range(size):
        before[0, i] = logs[i]
    log_product(before, matrix, product)
    for i in range(size):
        logs[i] = product[0, i]


@kernel(nogil=True)
def hold(logs: Floats, generator: Floats, pull: Floats) -> float:
    """Adds diag(pull − max pull) to the generator, closes the states ruled out, and returns max pull."""
    strongest = -math.inf
    for i in range(len(pull)):
        strongest = max(strongest, pull[i])
    for i in range(len(pull)):
        if pull[i] == -math.inf:
            logs[i] = -math.inf
            for j in range(len(pull)):
                generator[j, i] = 0.0
        else:
            generator[i, i] += max(pull[i] - strongest, -FASTEST)
    return strongest


@in_place(fastmath={"contract", "reassoc"})
def exponential(generator: Floats, seconds: float, matrix: Floats, spare: Floats, work: Floats) -> None:
    """Fills `matrix` with a multiple of expm(A·t), whose largest entry is 1. Those under 1e-300 become 0.

    `spare` is (states, states) scratch, and `work` is (3, states).
    """
    size, shift = len(generator), _fastest(generator)
    squarings = max(0, math.frexp(8 * shift * seconds)[1])
    for i in range(size):
        for j in range(size):
            work[0, j] = 1.0 if i == j else 0.0
        _series(work, generator, shift, math.ldexp(seconds, -squarings))
        for j in range(size):
            spare[i, j] = work[0, j]
    for left in range(squarings, -1, -1):
        top = 0.0
        for i in range(size):
            for j in range(size):
                top = max(top, spare[i, j])
        for i in range(size):
            for j in range(size):
                matrix[i, j] = spare[i, j] / top if spare[i, j] > 1e-300 * top else 0.0
                spare[i, j] = 0.0
        if not left:
            return
        for i in range(size):
            for k in range(size):
                for j in range(size):
                    spare[i, j] += matrix[i, k] * matrix[k, j]


@kernel(nogil=True)
def cross(logs: Floats, generator: Floats, seconds: float, change: Floats) -> float:
    """`advance`, then `change`, a matrix of logarithms unless it is empty, and then `normalise`."""
    size = len(generator)
    if seconds > 0:
        advance(logs, generator, seconds)
    if len(change):
        log_product(logs[:size].copy().reshape(1, size), change, logs[:size].reshape(1, size))
    return normalise(logs, size)


@in_place(no_cpython_wrapper=True)
def _fastest(generator: Floats) -> float:
    fastest = 0.0
    for i in range(len(generator)):
        fastest = max(fastest, -generator[i, i])
    return fastest


@in_place(fastmath={"contract"}, no_cpython_wrapper=True)
def _series(work: Floats, generator: Floats, shift: float, seconds: float) -> None:
    """Multiplies `work[0]` by expm((A + λI)·t), with two more rows as scratch."""
    size = len(generator)
    for j in range(size):
        work[1, j] = work[0, j]
    order, growing = 0, True
    while growing:
        order += 1
        for j in range(size):
            work[2, j] = 0.0
        part = seconds / order
        for i in range(size):
            term = work[1, i] * part
            for j in range(size):
                work[2, j] += term * (generator[i, j] + (shift if i == j else 0.0))
        growing = False
        for j in range(size):
            work[1, j] = work[2, j]
            work[0, j] += work[2, j]
            growing |= work[2, j] > 1e-17 * work[0, j]
