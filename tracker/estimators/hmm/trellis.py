"""Likelihood, smoothing and the likeliest path of one whole sequence (Rabiner 1989).

Sums run on scaled probabilities. If a prediction gets small enough for underflow to matter, they are redone
in logarithms. The fast kernels compile once for each new number of states.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from tracker.errors import TrackerError
from tracker.estimators.discrete import MAX_STATES
from tracker.numerics.forward_backward import END, backward, forward, log_backward, log_forward, viterbi
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats, Indices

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
            if not (array.min(initial=0) >= 0 and abs(array.sum(axis=-1) - 1).max(initial=0) < 1e-6):
                raise TrackerError(f"{name} must hold probabilities that sum to 1")
        if not self._evidence.max() < math.inf:
            raise TrackerError("the evidence holds NaN or +inf; give a row without a reading zeros")
        self._moves = np.zeros(rows, np.intp)
        if moves is not None or len(self._matrices) != 1:
            given = np.asarray(moves)
            if given.shape != (rows - 1,) or not np.isin(given, range(len(self._matrices))).all():
                raise TrackerError(f"'moves' must give the position of a matrix for each of {rows - 1} gaps")
            self._moves[:-1] = given
        self._prior, self._moves[-1] = start, END

    def log_likelihood(self) -> float:
        """log P(all readings), which is −inf for an impossible sequence."""
        work = np.empty(self._evidence.shape)
        total = forward(self._prior, self._matrices, self._moves, self._evidence, work, work)
        return total if math.isfinite(total) else self._log_forward()[0]

    def filter(self) -> Floats:
        """(rows, states): P(state | readings so far)."""
        return self._beliefs(smoothed=False)

    def smooth(self) -> Floats:
        """(rows, states): P(state | all readings)."""
        return self._beliefs(smoothed=True)

    def viterbi(self) -> tuple[Indices, float]:
        """The likeliest path as (rows,) positions among the states, and log P(path, readings)."""
        path, best = viterbi(log(self._prior), log(self._matrices), self._moves, self._evidence)
        if best == -math.inf:
            raise TrackerError(_IMPOSSIBLE)
        return path, best

    def _beliefs(self, smoothed: bool) -> Floats:
        beliefs = np.empty(self._evidence.shape)
        scaled = np.empty(beliefs.shape) if smoothed else beliefs
        if math.isfinite(forward(self._prior, self._matrices, self._moves, self._evidence, scaled, beliefs)):
            if smoothed:
                backward(self._matrices, self._moves, scaled, beliefs)
            return beliefs
        total, logs = self._log_forward()
        if total == -math.inf:
            raise TrackerError(_IMPOSSIBLE)
        if smoothed:
            log_backward(log(self._matrices).swapaxes(1, 2).copy(), self._moves, self._evidence, logs)
        return np.exp(logs)

    def _log_forward(self) -> tuple[float, Floats]:
        logs = self._evidence.copy()
        return log_forward(log(self._prior), log(self._matrices), self._moves, logs, None), logs
