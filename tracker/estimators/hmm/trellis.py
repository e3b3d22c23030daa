"""Likelihood, smoothing and the likeliest path of one whole sequence (Rabiner 1989).

Sums run on scaled probabilities. If a prediction gets small enough for underflow to matter, they are redone
in logarithms. The fast kernels compile once for each new number of states.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracker.errors import TrackerError
from tracker.estimators.discrete import MAX_STATES
from tracker.estimators.hmm.exponentials import exponentiate
from tracker.estimators.hmm.products import FADED, NARROW, Width, carry, maximise_narrow, shift
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.log_tables import log
from tracker.numerics.logspace import log_product, normalise
from tracker.numerics.types import Floats, Indices

Moves = NDArray[np.int32]

_SAFE = 1e-130
_BLOCK = 16_384
"""Entries of evidence that are exponentiated together, few enough to stay in the cache."""
_IMPOSSIBLE = "the sequence is impossible: the model gives it probability zero"


class Trellis:
    """A hidden Markov model laid over one sequence.

    `prior` is (states,), for the first row. `evidence` is (rows, states): log P(reading | state), and 0 where
    there is no reading. `transition` is (from, to), or (matrices, from, to) with `moves`, (rows − 1,), naming
    the matrix that leads to each later row.
    """

    def __init__(
        self, prior: ArrayLike, transition: ArrayLike, evidence: ArrayLike, moves: ArrayLike | None = None
    ) -> None:
        start = np.array(prior, dtype=np.float64)
        self._matrices = np.array(transition, dtype=np.float64, order="C", ndmin=3)
        self._evidence = np.ascontiguousarray(evidence, dtype=np.float64)
        size, rows = start.size, len(self._evidence)
        if start.ndim != 1 or not 1 <= size <= MAX_STATES:
            raise TrackerError(f"the prior must list the probabilities of 1 to {MAX_STATES} states")
        if self._matrices.shape[1:] != (size, size) or self._evidence.shape[1:] != (size,) or not rows:
            raise TrackerError(f"expected a transition of ({size}, {size}) and evidence of (rows, {size})")
        for name, array in (("the prior", start), ("each row of a transition", self._matrices)):
            if not _are_distributions(array.reshape(-1, size)):
                raise TrackerError(f"{name} must hold probabilities that sum to 1")
        if not _are_logs(self._evidence.reshape(-1)):
            raise TrackerError("the evidence holds NaN or +inf; give a row without a reading zeros")
        self._moves = np.zeros(rows, dtype=np.int32)
        """The matrix that leads on from each row. The last is arbitrary."""
        if moves is not None or len(self._matrices) > 1:
            given = np.asarray(moves)
            if given.shape != (rows - 1,) or not np.isin(given, range(len(self._matrices))).all():
                raise TrackerError(f"'moves' must give the position of a matrix for each of {rows - 1} gaps")
            self._moves[:-1] = given
        self._log_prior, self._width = log(start), (0,) * size

    def log_likelihood(self) -> float:
        """log P(all readings), which is −inf for an impossible sequence."""
        return self._forward(keep=False)[0]

    def filter(self) -> Floats:
        """(rows, states): P(state | readings so far)."""
        total, beliefs, scaled = self._forward(keep=True)
        if total == -math.inf:
            raise TrackerError(_IMPOSSIBLE)
        return beliefs if scaled else np.exp(beliefs)

    def smooth(self) -> Floats:
        """(rows, states): P(state | all readings)."""
        total, beliefs, scaled = self._forward(keep=True)
        if total == -math.inf:
            raise TrackerError(_IMPOSSIBLE)
        if scaled:
            reverse, work = self._matrices.swapaxes(1, 2).copy(), np.empty((2, len(self._width)))
            _backward(self._width, self._matrices, reverse, self._moves, beliefs, work)
            return beliefs
        _log_backward(self._log_matrices.swapaxes(1, 2).copy(), self._moves, self._evidence, beliefs)
        return np.exp(beliefs)

    def viterbi(self) -> tuple[Indices, float]:
        """The likeliest path as (rows,) positions among the states, and log P(path, readings)."""
        path, scores = np.empty(len(self._evidence), dtype=np.intp), self._log_prior + self._evidence[0]
        given = self._width, self._log_matrices, self._moves, self._evidence, scores, path
        if len(scores) <= NARROW:
            best = _viterbi_narrow(*given, np.empty(self._evidence.shape, np.uint8))
        else:
            best = _viterbi(*given)
        if best == -math.inf:
            raise TrackerError(_IMPOSSIBLE)
        return path, best

    @cached_property
    def _log_matrices(self) -> Floats:
        return log(self._matrices)

    def _forward(self, keep: bool) -> tuple[float, Floats, bool]:
        """The log-likelihood, the filtered beliefs if kept, and whether those are not logarithms."""
        rows, size = self._evidence.shape
        length = min(rows, _BLOCK // size)
        beliefs, ahead, total = np.empty((rows if keep else length, size)), np.ones(size), 0.0
        joint = np.empty(size)
        for first in range(0, rows, length):
            evidence = self._evidence[first : first + length]
            if not first:
                evidence = evidence.copy()
                evidence[0] += self._log_prior
            block = beliefs[first if keep else 0 :][: len(evidence)]
            total += shift(self._width, evidence, block)
            exponentiate(block.reshape(-1))
            total += _forward(self._width, self._matrices, self._moves[first:], block, ahead, joint, keep)
            if not math.isfinite(total):
                logs = self._evidence.copy()
                logs[0] += self._log_prior
                return _log_forward(self._log_matrices, self._moves, logs), logs, False
        return total, beliefs, True


@in_place()
def _are_distributions(rows: Floats) -> bool:
    sound = True
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            sound &= rows[i, j] >= 0
            total += rows[i, j]
        sound &= abs(total - 1) < 1e-6
    return sound


@in_place()
def _are_logs(values: Floats) -> bool:
    sound = True
    for i in range(len(values)):
        sound &= values[i] < math.inf
    return sound


@in_place(fastmath={"reassoc", "contract"})
def _forward(
    width: Width, matrices: Floats, moves: Moves, block: Floats, ahead: Floats, joint: Floats, keep: bool
) -> float:
    """Carries the prediction `ahead` through likelihoods, which become beliefs if kept. NaN if unsafe."""
    size = len(width)
    total, mass, small = 0.0, 1.0, False
    for t in range(len(block)):
        least, mass = _SAFE * mass, 0.0
        for i in range(size):
            small |= ahead[i] < least
        carry(width, ahead, block[t], matrices[np.uintp(moves[t])], joint)
        for i in range(size):
            mass += joint[i]
        if keep:
            scale = 1.0 / mass
            for i in range(size):
                block[t, i] = joint[i] * scale
        if mass < FADED or t == len(block) - 1:
            for i in range(size):
                ahead[i] /= mass
            total, mass = total + math.log(mass), 1.0
    return math.nan if small else total


@in_place(fastmath={"reassoc", "contract"})
def _backward(
    width: Width, matrices: Floats, reverse: Floats, moves: Moves, beliefs: Floats, work: Floats
) -> None:
    """γₜ = αₜ ∘ A · (γₜ₊₁ / (αₜ · A)), in place, with two rows of scratch."""
    size, row, joint = len(width), work[0], work[1]
    for later in range(len(beliefs) - 1, 0, -1):
        t = np.uintp(later - 1)
        move = np.uintp(moves[t])
        for i in range(size):
            row[i] = 1.0
        carry(width, row, beliefs[t], matrices[move], joint)
        for j in range(size):
            row[j] = 1.0 / row[j]
        carry(width, row, beliefs[np.uintp(later)], reverse[move], joint)
        for i in range(size):
            beliefs[t, i] *= row[i]


@kernel()
def _log_forward(matrices: Floats, moves: Moves, logs: Floats) -> float:
    size = logs.shape[1]
    total, predicted = 0.0, np.zeros((1, size))
    for t in range(len(logs)):
        for i in range(size):
            logs[t, i] += predicted[0, i]
        total += normalise(logs[t], size)
        log_product(logs[t : t + 1], matrices[moves[t]], predicted)
    return total


@kernel()
def _log_backward(reverse: Floats, moves: Moves, evidence: Floats, logs: Floats) -> None:
    size = logs.shape[1]
    back, later = np.zeros((1, size)), np.empty((1, size))
    for t in range(len(logs) - 2, -1, -1):
        for i in range(size):
            later[0, i] = back[0, i] + evidence[t + 1, i]
        normalise(later[0], size)
        log_product(later, reverse[moves[t]], back)
        for i in range(size):
            logs[t, i] += back[0, i]
        normalise(logs[t], size)


@in_place()
def _viterbi_narrow(
    width: Width,
    matrices: Floats,
    moves: Moves,
    evidence: Floats,
    scores: Floats,
    path: Indices,
    pointers: NDArray[np.uint8],
) -> float:
    later, flat = evidence[1:], pointers.reshape(pointers.size)
    for t in range(len(later)):
        maximise_narrow(width, scores, matrices[np.uintp(moves[t])], later[t], pointers[t])
    state = np.uintp(0)
    for i in range(len(width)):
        state = np.uintp(i) if scores[i] > scores[state] else state
    best, path[len(later)] = float(scores[state]), state
    for t in range(len(later) - 1, -1, -1):
        state = np.uintp(flat[np.uintp(t * len(width)) + state])
        path[np.uintp(t)] = state
    return best


@kernel()
def _viterbi(
    width: Width, matrices: Floats, moves: Moves, evidence: Floats, first: Floats, path: Indices
) -> float:
    """Keeps scores and no pointers, so the inner loop vectorises; only the path's own pointers are found."""
    size = len(width)
    best, scores = np.empty(size), np.empty((len(evidence), size))
    for j in range(size):
        scores[0, j] = first[j]
    for t in range(1, len(scores)):
        move, before = np.uintp(moves[t - 1]), np.uintp(t - 1)
        for j in range(size):
            best[j] = -math.inf
        for i in range(0, size, 2):  # Two states at a time halves the stores. The last may count twice.
            other = min(i + 1, size - 1)
            one, two = scores[before, i], scores[before, other]
            for j in range(size):
                left, right = one + matrices[move, i, j], two + matrices[move, other, j]
                through = right if right > left else left
                best[j] = through if through > best[j] else best[j]
        for j in range(size):
            scores[t, j] = best[j] + evidence[t, j]
    last, state = len(scores) - 1, 0
    for row in range(last, -1, -1):
        at, move = np.uintp(row), np.uintp(moves[row])
        top, choice = -math.inf, 0
        for i in range(size):
            through = scores[at, i] + (matrices[move, i, np.uintp(state)] if row < last else 0.0)
            choice = i if through > top else choice
            top = through if through > top else top
        path[at] = state = choice
    return float(scores[last, path[last]])
