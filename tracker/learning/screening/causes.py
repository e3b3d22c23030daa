"""Looks in a table for the reasons why its label could not be learnt."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy import fft

from tracker.estimators.fitting import Request
from tracker.learning.labelled import MAX_CHOICES, in_order
from tracker.learning.rounding import duration
from tracker.learning.screening.table import Screened
from tracker.numerics.types import Floats, Indices

_FEW_CASES, _FEWEST_PAIRS = 10, 100
_MOST_ROWS, _MOST_COLUMNS, _MOST_STATES = 100_000, 50, 4
"""What the search for a cause looks at."""
_RELATED = 0.3
"""The correlation at which an input plainly follows the label."""


class Inquiry:
    """Compares each column with the label, by rank correlation. Its findings are sentences for the user."""

    def __init__(self, screened: Screened, request: Request, label: pl.Series, states: bool) -> None:
        self._screened, self._states, table = screened, states, screened.table
        order, times, entities = in_order(table)
        order, self._times, self._entities = order[:_MOST_ROWS], times[:_MOST_ROWS], entities[:_MOST_ROWS]
        self._label, self._timed = label.gather(order), table.times is not None
        roles = (label.name, table.entity_column, *table.time_columns)
        others = [name for name in table.frame.columns if name not in roles]
        self._used = [table.column(name).name for name in request.inputs or others][:_MOST_COLUMNS]
        names = list(dict.fromkeys([*self._used, *others]))[:_MOST_COLUMNS]
        self._truths = _signals(self._label, states)
        self._signals = {name: _signals(table.frame[name].gather(order)) for name in names}
        self._pooled = {name: _related(own, self._truths) for name, own in self._signals.items()}
        self._best = max((self._pooled[name] for name in self._used), default=0.0)
        self._plain = max(_RELATED, 5 / math.sqrt(label.count()))
        self._better = max(self._plain, 1.5 * self._best)

    def causes(self) -> list[str]:
        """The likely ones, and at least one."""
        found = [*self.shift(), *self._entities_differ()]
        if self._states and (few := _few_cases(self._label, self._entities, self._timed)):
            found.append(few)
        if unused := [repr(name) for name, own in self._pooled.items() if own > self._better]:
            found.append(f"--inputs leaves out what does follow the label: {', '.join(unused)}.")
        if not found and self._best > self._plain:
            found.append(
                f"{max(self._used, key=self._pooled.__getitem__)!r} follows the label over the whole table, "
                "but not in rows that were held out. Both may merely drift, or the link changes, or this "
                "family cannot express it. Fit on more varied data."
            )
        found = found or ["The label is unrelated to each input alone. Check its column and its order."]
        codes = self._screened.codes
        if gone := [*self._screened.left_out, *(name for name in codes if codes[name])]:
            found.append(
                f"These were left out, or had values set aside as codes: {', '.join(map(repr, gone))}. "
                "--inputs and --missing overrule that."
            )
        return found

    def shift(self) -> Iterator[str]:
        """That the labels match an input far better at another time, if they do."""
        if self._timed and (found := _shift(self._signals, self._truths, self._times, self._entities)):
            yield found

    def _entities_differ(self) -> Iterator[str]:
        entities = self._entities
        if not (entities.any() and self._used):
            return
        centred = [_within(truth, entities) for truth in self._truths]
        within = {n: _related([_within(s, entities) for s in self._signals[n]], centred) for n in self._used}
        if within[name := max(within, key=within.__getitem__)] > max(_RELATED, self._best):
            yield (
                f"The entities differ: {name!r} follows the label within each, but what is learnt from some "
                "does not hold for the others. Fit each apart, or derive inputs that are relative to the "
                "entity's own level."
            )


def _signals(column: pl.Series, states: bool = False) -> list[Floats]:
    """A column as numbers to correlate, with NaN where it is missing: its ranks, or its commonest states."""
    if column.dtype.is_numeric() and not states:
        return [column.rank().cast(pl.Float64).to_numpy()]
    if column.dtype.is_nested() or column.n_unique() > MAX_CHOICES + 1:
        return []
    common = column.drop_nulls().rename("value").value_counts().sort("count", "value", descending=True)
    return [(column == value).cast(pl.Float64).to_numpy() for value in common["value"][:_MOST_STATES]]


def _standard(values: Floats) -> Floats:
    """With mean 0 and sd 1, and 0 where it is missing."""
    known = values[~np.isnan(values)]
    if not len(known) or known.std() < 1e-9:
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num((values - known.mean()) / known.std()))


def _within(values: Floats, entities: Indices) -> Floats:
    """Less its entity's mean."""
    sums, counts = np.bincount(entities, np.nan_to_num(values)), np.bincount(entities, ~np.isnan(values))
    return np.asarray(values - (sums / counts.clip(min=1))[entities])


def _related(signals: list[Floats], truths: list[Floats]) -> float:
    """The largest correlation, whatever its sign."""
    pairs = ((x, y, ~np.isnan(x + y)) for x in signals for y in truths)
    found = (
        abs(float(_standard(x[both]) @ _standard(y[both]))) / both.sum()
        for x, y, both in pairs
        if both.sum() > 9
    )
    return max(found, default=0.0)


def _shift(
    signals: Mapping[str, list[Floats]], truths: list[Floats], times: Floats, entities: Indices
) -> str | None:
    """Looks for the lag at which an input and the label agree, on an even grid of times."""
    gaps = np.diff(times, prepend=times[0]) * (np.diff(entities, prepend=-1) == 0)
    if not gaps.any():
        return None
    step = max(float(np.median(gaps[gaps > 0])), gaps.sum() / _MOST_ROWS)
    reach = int(gaps.sum() / step / (entities.max() + 1) / 4)
    # Entities lie end to end, too far apart for any lag to join them.
    cells = (gaps.cumsum() / step).round().astype(np.intp) + (reach + 1) * entities
    size, lags = fft.next_fast_len(int(cells[-1]) + reach + 1), np.arange(-reach, reach + 1)

    def spectra(values: Floats) -> list[Any]:
        return [fft.rfft(np.bincount(cells, own, size)) for own in (_standard(values), ~np.isnan(values))]

    best, now, labels = (0.0, "", 0), 0.0, [spectra(truth) for truth in truths]
    for name, own in signals.items():
        for signal in map(spectra, own):
            for truth in labels:
                sums, pairs = (
                    fft.irfft(y * x.conj(), size)[lags] for x, y in zip(signal, truth, strict=True)
                )
                agreement = np.abs(sums) / max(pairs.max(), _FEWEST_PAIRS)
                now = max(now, agreement.item(reach))
                # Slow series agree at some lag by chance, and then at many others nearly as well.
                if agreement.max() > 3 * np.median(agreement):
                    best = max(best, (float(agreement.max()), name, int(lags[agreement.argmax()])))
    agreement, name, lag = best
    if agreement <= max(2 * _RELATED, 1.3 * now):
        return None
    return (
        f"The labels seem shifted in time: they match the readings of {name!r} from "
        f"{duration(abs(lag) * step)} {'earlier' if lag > 0 else 'later'}. Check clocks and time zones."
    )


def _few_cases(label: pl.Series, entities: Indices, timed: bool) -> str | None:
    """Over time, a run of rows in one state is one case."""
    known = label.drop_nulls().rename("state")
    starts = (known != known.shift()).fill_null(True).to_numpy()
    starts = starts | (np.diff(entities[label.is_not_null().to_numpy()], prepend=-1) != 0)
    cases = known.filter(starts) if timed or entities.any() else known
    if cases.is_empty():
        return None
    state, count = cases.value_counts().sort("count", "state").row(0)
    if count >= _FEW_CASES:
        return None
    return f"Too few cases: {label.name!r} is {state!r} in only {count}, counting a spell as one."
