"""How an HMM's state moves: by rates or once a period, under conditions, and at events."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from tracker.base.conditions import States, parse_assignment
from tracker.base.documents import normalised
from tracker.errors import Invalid, require_known
from tracker.estimators.hmm.config import HiddenMarkovConfig, Rates
from tracker.estimators.hmm.periods import boundaries, propagate
from tracker.estimators.protocol import Step, Value
from tracker.numerics.log_tables import log
from tracker.numerics.markov_chain import FASTEST, advance, hold
from tracker.numerics.matrix_powers import MANY_STATES, Exponential, Powers, Recent
from tracker.numerics.types import Floats


class Dynamics:
    """The generator or transition matrix, the rows that conditions replace, and the jumps at readings."""

    def __init__(self, config: HiddenMarkovConfig) -> None:
        self._config, self._states, self.period = config, config.states, config.period
        self._read = self._stochastic if self.period else self._generator
        self.matrix = self._read(
            config.rates or config.transition or {}, "transition" if self.period else "rates"
        )
        """(from, to): probabilities with a period, and otherwise Q per second."""
        self._regimes: list[tuple[dict[str, str], list[int], Floats]] = []
        self.under = lru_cache(32)(self._replace_rows)
        self._exponentials, self._powers = Recent[Exponential](), Recent[Powers]()
        self.pulls_repeat = True
        """False if held findings can take any value, so that little comes of keeping a matrix for each."""
        self.jumps: list[tuple[tuple[str, str], dict[str, str], Floats]] = []
        """The reading that sets each off, its condition, and its log-probabilities."""

    def read_conditions(self, named: States, lasting: States) -> None:
        """Takes the values of the inputs that have named ones, and of those among them that stay in force."""

        def condition(key: str, among: States, *path: str) -> dict[str, str]:
            return {name: among[name][at] for name, at in parse_assignment(key, among, *path).items()}

        for key, rows in (self._config.when or {}).items():
            matrix, replaced = self._read(rows, "when", key), [self._states.index(state) for state in rows]
            self._regimes.append((condition(key, lasting, "when"), replaced, matrix[replaced]))
        for index, jump in enumerate(self._config.jumps or ()):
            try:
                on = list(condition(jump.on, named, "on").items())
                if len(on) != 1:
                    raise Invalid("name one input's value, as in door=open", "on")
                when = condition(jump.when, lasting, "when") if jump.when else {}
                self.jumps.append((on[0], when, log(self._stochastic(jump.transition, "transition"))))
            except Invalid as error:
                raise Invalid(str(error), "jumps", index, *error.path) from None

    def drift(self, logs: Floats, step: Step, pull: Floats | None, *, back: bool = False) -> float:
        """Moves the first (states,) log-weights through the elapsed time, and returns a log scale left out.

        `pull` is the held findings' log-likelihood per second. With `back` it applies the transpose, which
        takes the log-likelihoods of what follows the step to its beginning.
        """
        holding, size = self.holding(step.during), len(self.matrix)
        matrix, once = self.under(holding), not (pull is None or self.pulls_repeat)
        key = size > MANY_STATES and (holding, None if pull is None else pull.tobytes(), back)
        if not self.period:
            strongest = 0.0 if pull is None else hold(logs, matrix := matrix.copy(), pull)
            matrix = matrix.T.copy() if back else matrix
            if key:
                stochastic = not back and (pull is None or not pull.any())
                exponential = partial(Exponential, matrix, once=once, stochastic=stochastic)
                logs[:size] = self._exponentials.get(key, exponential).apply(logs[:size], float(step.elapsed))
            else:
                advance(logs, matrix, float(step.elapsed))
            if back and pull is not None:
                logs[:size][pull == -math.inf] = -math.inf
            return strongest * step.elapsed

        def held(seconds: float) -> Floats | float:
            return pull * seconds if pull is not None and seconds > 1e-5 else 0.0

        period = self.period
        count, tail = boundaries(step, period)
        head = step.elapsed - tail - (count - 1) * period
        if back:
            matrix, head, tail = matrix.T.copy(), tail, head
        if count:
            logs[:size] += held(head)
        if count and key:
            moves = self._powers.get((holding, None, back), lambda: Powers(log(matrix)))
            pulled = self._powers.get(key, lambda: Powers((log(matrix).T + held(period)).T, once=once))
            logs[:size] = pulled.apply(moves.apply(logs[:size], 1), count - 1)
        elif count:
            first = propagate(logs[:size], table := log(matrix))
            logs[:size] = propagate(first, (table.T + held(period)).T, count - 1)
        logs[:size] += held(tail if count else step.elapsed)
        return 0.0

    def absorbing(self, states: Sequence[int]) -> "Dynamics":
        """The same, but these states are never left."""
        other, staying = copy.copy(self), np.eye(len(self.matrix)) * bool(self.period)
        other.matrix = self.matrix.copy()
        other.matrix[list(states)] = staying[list(states)]
        other._regimes = [
            (condition, replaced, np.where(np.isin(replaced, states)[:, None], staying[replaced], rows))
            for condition, replaced, rows in self._regimes
        ]
        other.under = lru_cache(32)(other._replace_rows)
        other._exponentials, other._powers = Recent[Exponential](), Recent[Powers]()
        return other

    def held_generator(self, step: Step, pull: Floats | None) -> tuple[Floats, float]:
        """What `drift` advances by, and its log scale per second, for a `pull` that rules nothing out."""
        matrix = self.under(self.holding(step.during)).copy()
        return matrix, 0.0 if pull is None else hold(np.zeros(len(matrix)), matrix, pull)

    def sections(self, holding: tuple[bool, ...]) -> list[tuple[str, ...]]:
        """For each state, where the config gives its row while these of the conditions hold."""
        found: list[tuple[str, ...]] = [("transition" if self.period else "rates",)] * len(self.matrix)
        for holds, key, (_, replaced, _) in zip(holding, self._config.when or {}, self._regimes, strict=True):
            for state in replaced if holds else ():
                found[state] = ("when", key)
        return found

    def holding(self, in_force: Mapping[str, Value]) -> tuple[bool, ...]:
        """Which of the conditions in `when` are true. `under` gives the matrix for them."""
        held = in_force.items()
        return tuple([regime[0].items() <= held for regime in self._regimes])

    def _replace_rows(self, holding: tuple[bool, ...]) -> Floats:
        """The matrix while these of the conditions hold."""
        matrix = self.matrix.copy()
        for holds, (_, replaced, rows) in zip(holding, self._regimes, strict=True):
            if holds:
                matrix[replaced] = rows
        return matrix

    def jump(self, logs: Floats, reading: tuple[str, Value], in_force: Mapping[str, Value]) -> None:
        for on, condition, matrix in self.jumps:
            if on == reading and condition.items() <= in_force.items():
                logs[: len(matrix)] = propagate(logs[: len(matrix)], matrix)

    def _table(self, rows: Rates, *path: str) -> Floats:
        for source, row in rows.items():
            require_known("state", source, self._states, *path, source)
            for target in row:
                require_known("state", target, self._states, *path, source, target)
        return np.array([[rows.get(a, {}).get(b, 0.0) for b in self._states] for a in self._states])

    def _generator(self, rows: Rates, *path: str) -> Floats:
        rates = self._table(rows, *path)
        for source, row in rows.items():
            for target, rate in row.items():
                place = (*path, source, target)
                if target == source:
                    raise Invalid("give only the rates of leaving a state; staying follows from them", *place)
                if rate > FASTEST * self._config.rates_per:
                    raise Invalid(f"a rate may be at most {FASTEST:,.0f} a second", *place)
        generator: Floats = (rates - np.diag(rates.sum(axis=1))) / self._config.rates_per
        return generator

    def _stochastic(self, rows: Rates, *path: str) -> Floats:
        self._table(rows, *path)
        complete = {}
        for state in self._states:
            row = rows.get(state, {})
            complete[state] = normalised({state: max(0.0, 1 - sum(row.values()))} | row, *path, state)
        return self._table(complete)
