"""The forward, backward and Viterbi recursions of a hidden Markov model (Rabiner 1989).

`evidence` is (rows, states): log P(reading | state). `matrices` is (kinds, from, to), and `moves`, (rows,),
names the one that leads on from each row, or is `END` at the last row of a sequence. Arrays are C-contiguous.

`forward` and `backward` run on scaled probabilities. `log_forward` and `log_backward` are several times
slower, and cannot underflow.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.logspace import log_product, normalise
from tracker.numerics.markov_chain import advance, advance_briefly, exponential, hold, scale_briefly
from tracker.numerics.simd import Size, exp_in_place
from tracker.numerics.types import Floats, Indices

END = -1

_SAFE = 1e-130
"""While every prediction is above this, whatever underflows is too small to count."""
_FADED = 1e-30
"""A row is scaled back to 1 only at this sum, so that rows do not wait for a division."""
_KEPT = 509
"""The matrices that `log_filter` keeps. It is prime, so that every bit of a key counts."""
_WORTH_A_MATRIX = 4
"""Until a gap and its pulls have come so often, a series on the vector is cheaper."""


def forward(
    prior: Floats, matrices: Floats, moves: Indices, evidence: Floats, scaled: Floats, beliefs: Floats
) -> float:
    """The log-likelihood. If that is not finite, underflow may have mattered, and `log_forward` is needed.

    Fills `beliefs` with P(state | readings so far), and `scaled` with the likelihoods over each reading's
    chance, for `backward`. Both are shaped as `evidence`. If they are one array, it gets the beliefs.
    """
    size = (0,) * len(prior)
    shift = _shift(size, evidence, scaled)
    exp_in_place(scaled.reshape(-1))
    return shift + _forward(size, prior, matrices.swapaxes(1, 2).copy(), moves, scaled, beliefs)


@in_place()
def _shift(size: Size, logs: Floats, shifted: Floats) -> float:
    """Subtracts each row's maximum, and returns their sum."""
    total = 0.0
    for t in range(len(logs)):
        top = logs[t, 0]
        for i in range(len(size)):
            top = logs[t, i] if logs[t, i] > top else top
        for i in range(len(size)):
            shifted[t, i] = logs[t, i] - top
        total += top
    return total


@in_place(forceinline=True, fastmath={"reassoc", "contract"})
def _multiply(size: Size, matrix: Floats, vector: Floats, product: Floats) -> None:
    for i in range(len(size)):
        total = 0.0
        for j in range(len(size)):
            total += matrix[i, j] * vector[j]
        product[i] = total


@kernel(fastmath={"reassoc", "contract"})
def _forward(
    size: Size, prior: Floats, transposed: Floats, moves: Indices, likelihoods: Floats, beliefs: Floats
) -> float:
    """αₜ ∝ (αₜ₋₁ A) ∘ Lₜ."""
    n, predicted, joint = len(size), prior.copy(), np.empty(len(size))
    total, mass, small = 0.0, 1.0, False
    for t in range(len(likelihoods)):
        before, mass = mass, 0.0
        for i in range(n):
            share = predicted[i] * likelihoods[t, i]
            joint[i] = share if share > 1e-305 else 0.0  # Subnormal products are slow.
            mass += share
        inverse = 1 / mass
        small |= not mass > _SAFE * before
        for i in range(n):
            likelihoods[t, i] *= before * inverse
            beliefs[t, i] = joint[i] * inverse
        if moves[t] == END:
            for i in range(n):
                predicted[i] = prior[i] * mass
        else:
            _multiply(size, transposed[np.uintp(moves[t])], joint, predicted)
            for i in range(n):
                small |= predicted[i] < _SAFE * mass
        if mass < _FADED:
            for i in range(n):
                predicted[i] *= inverse
            total, mass = total + math.log(mass), 1.0
    return math.nan if small else total + math.log(mass)


def backward(matrices: Floats, moves: Indices, scaled: Floats, beliefs: Floats) -> Floats:
    """Turns the `beliefs` of `forward` into P(state | all readings), in place.

    Returns the log-likelihood's gradient in `matrices`. Times a matrix, it is the expected transitions.
    """
    gradient = np.zeros(matrices.shape)
    _backward((0,) * beliefs.shape[1], matrices, moves, scaled, beliefs, gradient)
    return gradient


@kernel(fastmath={"reassoc", "contract"})
def _backward(
    size: Size, matrices: Floats, moves: Indices, scaled: Floats, beliefs: Floats, gradient: Floats
) -> None:
    """βₜ = A (Lₜ₊₁ ∘ βₜ₊₁), and γₜ = αₜ ∘ βₜ."""
    n, back, later = len(size), np.empty(len(size)), np.empty(len(size))
    for row in range(len(beliefs) - 1, -1, -1):
        t, move = np.uintp(row), np.uintp(moves[row])
        if moves[t] == END:
            for j in range(n):
                later[j] = scaled[t, j]
            continue
        _multiply(size, matrices[move], later, back)
        for i in range(n):
            share = beliefs[t, i]
            for j in range(n):
                gradient[move, i, j] += share * later[j]
        for i in range(n):
            beliefs[t, i] *= back[i]
            later[i] = scaled[t, i] * back[i]


@kernel()
def log_forward(
    log_prior: Floats, matrices: Floats, moves: Indices, logs: Floats, seconds: Floats | None
) -> float:
    """Turns evidence into log P(state | readings so far), in place, and returns the log-likelihood.

    `matrices` hold log-probabilities, or else generators, if `seconds` gives the time from each row on.
    """
    n, total = len(log_prior), 0.0
    predicted, work = log_prior.copy().reshape(1, n), np.empty((3, n))
    for t in range(len(logs)):
        for i in range(n):
            logs[t, i] += predicted[0, i]
        total += normalise(logs[t], n)
        for i in range(n):
            predicted[0, i] = log_prior[i] if moves[t] == END else logs[t, i]
        if moves[t] == END:
            continue
        if seconds is None:
            log_product(logs[t : t + 1], matrices[moves[t]], predicted)
        elif not advance_briefly(predicted[0], matrices[moves[t]], seconds[t], work):
            advance(predicted[0], matrices[moves[t]], seconds[t])
    return total


def log_filter(
    log_prior: Floats, generator: Floats, gaps: Floats, evidence: Floats, pulls: Floats | None = None
) -> Floats:
    """(rows, states) log P(state | readings so far).

    `gaps`, (rows,), is the seconds before each row, and is infinite at a sequence's start. `pulls`, (rows,
    states), is the log-likelihood per second that was in force during that gap, before the row's `evidence`:
    p ← p · expm((Q + diag(pull))·gap) ∘ exp(evidence), normalised. So a row's own finding pulls on the next.
    """
    logs = np.array(evidence, dtype=np.float64, order="C")
    pulls = np.empty((0, len(log_prior))) if pulls is None else pulls
    arrays = (np.ascontiguousarray(each, dtype=np.float64) for each in (log_prior, generator, gaps, pulls))
    _log_filter(logs, *arrays)
    return logs


@kernel(nogil=True)
def _log_filter(logs: Floats, log_prior: Floats, generator: Floats, gaps: Floats, pulls: Floats) -> None:
    """Gaps and pulls that recur have their matrices kept in a hash table. What may underflow goes by logs."""
    n, held = len(log_prior), len(pulls) > 0
    keys, matrices, uses = np.full((_KEPT, n + 1), np.nan), np.empty((_KEPT, n, n)), np.zeros(_KEPT, np.intp)
    pulled, spare, work = np.empty((n, n)), np.empty((n, n)), np.empty((3, n))
    pull, shares, moved, before = np.zeros(n), np.empty(n), np.empty(n), np.empty(n)
    for t in range(len(logs)):
        gap, reliable = gaps[t], False
        if t and 0 < gap < math.inf:
            mixed = gap
            for i in range(n if held else 0):
                pull[i] = pulls[t, i]
                mixed = 1.37 * mixed - pull[i]
            if math.isfinite(mixed):
                slot = int(abs(math.frexp(mixed)[0]) * 2.0**53) + math.frexp(mixed)[1]
                slot %= _KEPT
                known, reliable = keys[slot, n] == gap, True
                for i in range(n):
                    known &= keys[slot, i] == pull[i]
                    keys[slot, i] = pull[i]
                keys[slot, n], uses[slot] = gap, uses[slot] + 1 if known else 1
                if uses[slot] <= _WORTH_A_MATRIX:
                    for i in range(n):
                        work[0, i] = shares[i]
                        for j in range(n):
                            pulled[i, j] = generator[i, j]
                    hold(before, pulled, pull)
                    if uses[slot] == _WORTH_A_MATRIX or not scale_briefly(work, pulled, gap):
                        exponential(pulled, gap, matrices[slot], spare, work)
                        uses[slot] = _WORTH_A_MATRIX
                for j in range(n):
                    moved[j] = work[0, j] if uses[slot] < _WORTH_A_MATRIX else 0.0
                for i in range(0 if uses[slot] < _WORTH_A_MATRIX else n):
                    for j in range(n):
                        moved[j] += shares[i] * matrices[slot, i, j]
                for j in range(n):
                    reliable &= moved[j] > _SAFE
            if not reliable:
                for i in range(n):
                    before[i] = logs[t - 1, i]
                    for j in range(n):
                        pulled[i, j] = generator[i, j]
                hold(before, pulled, pull)
                advance(before, pulled, gap)
        else:
            for i in range(n):
                before[i] = logs[t - 1, i] if t and gap <= 0 else log_prior[i]
        plain, top, total = reliable, -math.inf, 0.0
        for i in range(n):
            plain &= logs[t, i] == 0
            logs[t, i] += math.log(moved[i]) if reliable else before[i]
            top = max(top, logs[t, i])
        for i in range(n):
            shares[i] = moved[i] if plain else math.exp(logs[t, i] - top)
            total += shares[i]
        top = math.log(total) + (0.0 if plain else top)
        for i in range(n):
            logs[t, i] -= top
            shares[i] /= total


@kernel()
def log_backward(transposed: Floats, moves: Indices, evidence: Floats, logs: Floats) -> None:
    """Smooths one sequence's `logs` from `log_forward` in place, given the transposes of its matrices."""
    n = logs.shape[1]
    back, later = np.zeros((1, n)), np.empty((1, n))
    for t in range(len(logs) - 2, -1, -1):
        for i in range(n):
            later[0, i] = back[0, i] + evidence[t + 1, i]
        normalise(later[0], n)
        log_product(later, transposed[moves[t]], back)
        for i in range(n):
            logs[t, i] += back[0, i]
        normalise(logs[t], n)


def viterbi(
    log_prior: Floats, log_matrices: Floats, moves: Indices, evidence: Floats
) -> tuple[Indices, float]:
    """One sequence's likeliest path, as (rows,) positions among the states, and log P(path, readings)."""
    path, decode = np.empty(len(evidence), np.intp), _by_pointers if len(log_prior) < 8 else _by_scores
    return path, decode((0,) * len(log_prior), log_prior + evidence[0], log_matrices, moves, evidence, path)


@kernel(fastmath={"nnan", "nsz"})
def _by_pointers(
    size: Size, scores: Floats, matrices: Floats, moves: Indices, evidence: Floats, path: Indices
) -> float:
    """δₜ(j) = maxᵢ(δₜ₋₁(i) + log Aᵢⱼ) + log Lₜ(j), from the first row's `scores`."""
    n, later, pointers = len(size), np.empty(len(size)), np.empty(evidence.shape, np.uint8)
    for t in range(len(evidence) - 1):
        matrix = matrices[np.uintp(moves[t])]
        for j in range(n):
            best, source = scores[0] + matrix[0, j], 0
            for i in range(1, n):
                through = scores[i] + matrix[i, j]
                source = i if through > best else source
                best = through if through > best else best
            later[j], pointers[t, j] = best + evidence[t + 1, j], source
        scores, later = later, scores
    path[-1] = state = np.uintp(scores.argmax())
    for t in range(len(evidence) - 2, -1, -1):
        path[np.uintp(t)] = state = np.uintp(pointers[np.uintp(t), state])
    return float(scores[path[-1]])


@kernel()
def _by_scores(
    size: Size, first: Floats, matrices: Floats, moves: Indices, evidence: Floats, path: Indices
) -> float:
    """Without pointers, a long inner loop vectorises. Only the path's own are found, from the scores."""
    n, best, scores = len(size), np.empty(len(size)), np.empty(evidence.shape)
    for j in range(n):
        scores[0, j] = first[j]
    for t in range(1, len(scores)):
        move, before = np.uintp(moves[t - 1]), np.uintp(t - 1)
        for j in range(n):
            best[j] = -math.inf
        for i in range(0, n, 2):  # Two states at a time halves the stores. The last may count twice.
            other = min(i + 1, n - 1)
            one, two = scores[before, i], scores[before, other]
            for j in range(n):
                left, right = one + matrices[move, i, j], two + matrices[move, other, j]
                through = right if right > left else left
                best[j] = through if through > best[j] else best[j]
        for j in range(n):
            scores[t, j] = best[j] + evidence[t, j]
    last, state = len(scores) - 1, 0
    for row in range(last, -1, -1):
        at, move = np.uintp(row), np.uintp(moves[row])
        top, choice = -math.inf, 0
        for i in range(n):
            through = scores[at, i] + (matrices[move, i, np.uintp(state)] if row < last else 0.0)
            choice = i if through > top else choice
            top = through if through > top else top
        path[at] = state = choice
    return float(scores[last, path[last]])


class FixedLagViterbi:
    """Viterbi in a stream: the likeliest path over the latest `lag` + 1 steps.

    Its memory is a flat array: rows of a stamp and a pointer back for each state, oldest first; then scores.
    """

    def __init__(self, states: Sequence[str], lag: int) -> None:
        self._states, self._size, self._lag = states, len(states), lag

    def start(self, logs: Floats) -> Floats:
        """The memory before any step, from the (states,) log prior."""
        return np.append(np.full((self._lag + 1) * (self._size + 1), np.nan), logs)

    def extend(self, memory: Floats, transfer: Floats, ts: float) -> None:
        """Adds a step in place, given its (from, to) log P(to, evidence | from)."""
        rows, scores = self._parts(memory)
        through = scores[:, None] + transfer
        if np.isnan(rows[-1, 0]):
            # A path begins at its first step, so what came before that is summed and not chosen.
            through = np.logaddexp.reduce(through, axis=0, keepdims=True)
        rows[:-1] = rows[1:]
        rows[-1, 0], rows[-1, 1:] = ts, through.argmax(axis=0)
        scores[:] = through.max(axis=0) - through.max()

    def path(self, memory: Floats, standing: Floats | float) -> list[dict[str, Any]]:
        """`standing` is the log-likelihood of evidence that bears on the latest state alone."""
        rows, scores = self._parts(memory)
        state, path = int((scores + standing).argmax()), []
        for ts, *pointers in rows[~np.isnan(rows[:, 0])][::-1].tolist():
            path.append({"ts": ts, "state": self._states[state]})
            state = int(pointers[state])
        return path[::-1]

    def _parts(self, memory: Floats) -> tuple[Floats, Floats]:
        return memory[: -self._size].reshape(self._lag + 1, -1), memory[-self._size :]
