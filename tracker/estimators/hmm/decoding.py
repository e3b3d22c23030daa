"""Viterbi in a stream: the likeliest path over the latest steps, in a flat array of fixed size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.numerics.types import Floats


class Decoder:
    """Its memory is rows of a stamp and a pointer back for each state, oldest first; then the scores."""

    def __init__(self, states: Sequence[str], lag: int) -> None:
        self._states, self._size, self._lag = states, len(states), lag

    def start(self, logs: Floats) -> Floats:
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
