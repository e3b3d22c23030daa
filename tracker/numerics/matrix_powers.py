"""p · Mⁿ and p · expm(A·t) for a chain of many states, where a product of matrices is too slow for each step.

The squares M, M², M⁴… are made once and kept, so a step is one product with a vector for each bit of n.
All terms are non-negative and held as logarithms, so the smallest probabilities are as accurate as the
largest. No result depends on what happens to be kept.
"""

import math
import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.log_tables import log, log_sum
from tracker.numerics.logspace import log_add
from tracker.numerics.types import Floats, Indices

MANY_STATES = 16
"""Up to this, a chain's matrices are multiplied afresh at each step."""
KEPT_BYTES = 2**27

_SMALLEST = -320.0
"""The logarithm below which a scaled factor is taken for 0, so that no product is subnormal, and slow."""
_RELIABLE = 1e-115
"""A scaled sum below this may have lost terms that matter, and is redone in logarithms."""
_NEGLIGIBLE = -42.0
"""The logarithm of a term's share in a sum, below which it changes no bit."""
_DENSE_TERMS = 20
_ENTRIES_A_STATE = 30
"""In a term of a series, a state's logarithms take as long as so many entries of the matrix."""
_SQUARINGS_SAVED = 6
"""A matrix that is used once is applied up to 2⁶ times, which is quicker than its last squarings."""


class _Matrix(NamedTuple):
    logs: Floats
    tops: Floats
    """Each row's largest logarithm."""
    scaled: Floats
    """exp(logs − tops)."""
    spans: Indices
    """(rows, 2): where each row's entries above 0 begin and end."""

    @classmethod
    def of(cls, logs: Floats) -> "_Matrix":
        tops, scaled = _scaled(logs := np.ascontiguousarray(logs))
        some = logs > -np.inf
        ends = (len(logs) - some[:, ::-1].argmax(axis=1)) * some.any(axis=1)
        return cls(logs, tops, scaled, np.column_stack((some.argmax(axis=1), ends)))

    def squared(self) -> Floats:
        tops, shares = _scaled(self.logs + self.tops)
        sums = shares @ self.scaled
        out: Floats = log(sums) + tops[:, None]
        for i in np.flatnonzero(sums.min(axis=1) <= _RELIABLE):
            _redo_small(self.logs[i], self.logs, self.spans, sums[i], out[i], np.empty(len(sums)))
        return out


class Powers:
    """Those of a (from, to) matrix of logarithms, which may be used only `once`.

    If it is `stochastic`, rounding is not left to build up in its rows' sums.
    """

    def __init__(self, logs: Floats, *, once: bool = False, stochastic: bool = False) -> None:
        self._squares, self._once, self._stochastic = {0: _Matrix.of(logs)}, once, stochastic

    @property
    def nbytes(self) -> int:
        return 2 * self._squares[0].logs.nbytes * len(self._squares)

    def apply(self, logs: Floats, count: int) -> Floats:
        """log(p · Mᶜᵒᵘⁿᵗ) from the logarithms of p, (states,)."""
        last = max(0, count.bit_length() - 1 - self._once * _SQUARINGS_SAVED)
        row, work = logs.copy(), np.empty((3, len(logs)))
        for level in range(last + 1):
            if level not in self._squares:
                square = self._squares[level - 1].squared()
                total = log_sum(square, 1)[:, None] if self._stochastic else 0.0
                self._squares[level] = _Matrix.of(square - total)
            for _ in range(count >> level if level == last else count >> level & 1):
                _multiply(row, *self._squares[level], work)
        return row


class Exponential:
    """expm(A·t) for any t, by uniformisation. A is (from, to) per second, and may be used only `once`."""

    def __init__(self, generator: Floats, *, once: bool = False, stochastic: bool = False) -> None:
        self._once, self._stochastic = once, stochastic
        self._shift = max(0.0, -float(generator.diagonal().min()))
        self._uniform = generator + self._shift * np.eye(len(generator))
        self._rates = _Matrix.of(log(self._uniform))
        fastest = max(self._shift, float(self._uniform.sum(axis=1).max()))
        # A power of two divides a time with no rounding.
        self._piece = math.ldexp(1.0, -2 - math.frexp(fastest)[1])
        size, entries = len(generator), int(np.ptp(self._rates.spans, axis=1).sum())
        # A series takes about a term for each four pieces, and a term is quick where the rates are sparse.
        saving = max(1.0, size**2 / (entries + _ENTRIES_A_STATE * size))
        terms = 8 * size * saving if once else _DENSE_TERMS * (saving - 1)
        self._longest_series = 4 * max(terms, 0.5) * self._piece

    @property
    def nbytes(self) -> int:
        return 3 * self._uniform.nbytes + (self._powers.nbytes if "_powers" in vars(self) else 0)

    def apply(self, logs: Floats, seconds: float) -> Floats:
        """log(p · expm(A·t)) from the logarithms of p, (states,)."""
        if seconds > self._longest_series:
            count, seconds = divmod(seconds, self._piece)
            logs = self._powers.apply(logs, int(count))
        return _series(logs, *self._rates, seconds) - self._shift * seconds

    @cached_property
    def _powers(self) -> Powers:
        logs = self._over_a_piece() - self._shift * self._piece
        return Powers(logs, once=self._once, stochastic=self._stochastic)

    def _over_a_piece(self) -> Floats:
        """The series for all rows together, or else, where states lie many jumps apart, for each alone."""
        term = total = identity = np.eye(len(self._uniform))
        for order in range(1, _DENSE_TERMS):
            term = term @ self._uniform * (self._piece / order)
            total = total + term
            if (term <= math.exp(_NEGLIGIBLE) * total).all():
                return log(total)
        return np.array([_series(row, *self._rates, self._piece) for row in log(identity)])


Kind = TypeVar("Kind", Powers, Exponential)


class Recent(Generic[Kind]):
    """Those that a model used last, within `KEPT_BYTES`. Threads may share it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Kind] = {}
        self._lock, self._counted = threading.Lock(), 0

    def get(self, key: Hashable, make: Callable[[], Kind]) -> Kind:
        with self._lock:
            # Each gains squares as it is used, so the one that was given out last may have grown.
            last = next(reversed(self._kept.values()), None)
            grown = last is not None and last.nbytes > self._counted
            if (found := self._kept.pop(key, None)) is None or grown:
                found, room = found or make(), KEPT_BYTES
                for older, each in reversed(list(self._kept.items())):
                    room -= max(each.nbytes, KEPT_BYTES // 256)
                    if room < 0:
                        del self._kept[older]
            self._kept[key], self._counted = found, found.nbytes
            return found


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    tops = np.maximum(logs.max(axis=1), -1e300)  # Finite, so that a row of zeros gives no NaN.
    scaled = logs - tops[:, None]
    kept = scaled > _SMALLEST
    np.exp(np.maximum(scaled, _SMALLEST, out=scaled), out=scaled)
    return tops, np.multiply(scaled, kept, out=scaled)


@kernel()
def _series(
    start: Floats, logs: Floats, tops: Floats, scaled: Floats, spans: Indices, seconds: float
) -> Floats:
    """log(p · expm(B·t)), for B ≥ 0.

    Where a term is negligible beside the state's sum so far, so is all that follows from it.
    """
    total, term, work = start.copy(), start.copy(), np.empty((3, len(start)))
    order, growing = 0, seconds > 0
    while growing:
        order, growing = order + 1, False
        _multiply(term, logs, tops, scaled, spans, work)
        part = math.log(seconds) - math.log(order)
        for j in range(len(term)):
            term[j] += part
            if term[j] - total[j] > _NEGLIGIBLE:
                total[j], growing = log_add(total[j], term[j]), True
            else:
                term[j] = -math.inf
    return total


@in_place(fastmath={"contract"})
def _multiply(row: Floats, logs: Floats, tops: Floats, scaled: Floats, spans: Indices, work: Floats) -> None:
    """row ← log(exp(row) @ exp(logs)), with (3, states) scratch."""
    before, sums, top = work[0], work[1], -1e300
    for k in range(len(row)):
        before[k], sums[k], top = row[k], 0.0, max(top, row[k] + tops[k])
    for k in range(len(row)):
        weight = before[k] + tops[k] - top
        if weight > _SMALLEST:
            share, start, end = math.exp(weight), spans[k, 0], spans[k, 1]
            into, entries = sums[start:end], scaled[k, start:end]
            for j in range(len(into)):
                into[j] += share * entries[j]
    for j in range(len(row)):
        if sums[j] > _RELIABLE:
            row[j] = top + math.log(sums[j])
    _redo_small(before, logs, spans, sums, row, work[2])


@in_place()
def _redo_small(row: Floats, logs: Floats, spans: Indices, sums: Floats, out: Floats, peaks: Floats) -> None:
    """Sets `out` to log(exp(row) @ exp(logs)) wherever the scaled `sums` are not reliable."""
    last = 0
    while last < len(row):
        first = last
        while last < len(row) and not sums[last] > _RELIABLE:
            peaks[last], out[last] = -math.inf, 0.0
            last += 1
        if last > first:
            _sum_columns(row, logs, spans, first, last, out, peaks)
        last += 1


@in_place(no_cpython_wrapper=True)
def _sum_columns(
    row: Floats, logs: Floats, spans: Indices, first: int, last: int, out: Floats, peaks: Floats
) -> None:
    """Log-sum-exp down the columns from `first` up to `last`. `out` starts at 0, and `peaks` at −inf."""
    for k in range(len(row)):
        start, end, weight = max(first, spans[k, 0]), min(last, spans[k, 1]), row[k]
        if start < end and weight > -math.inf:
            highest, entries = peaks[start:end], logs[k, start:end]
            for j in range(len(entries)):
                highest[j] = max(highest[j], weight + entries[j])
    for k in range(len(row)):
        start, end, weight = max(first, spans[k, 0]), min(last, spans[k, 1]), row[k]
        if start < end and weight > -math.inf:
            highest, entries, into = peaks[start:end], logs[k, start:end], out[start:end]
            for j in range(len(entries)):
                share = weight + entries[j] - highest[j]
                if share > _NEGLIGIBLE:
                    into[j] += math.exp(share)
    for j in range(first, last):
        out[j] = peaks[j] + math.log(out[j])
