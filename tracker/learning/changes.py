"""Tells sensors that report only changes from those that sample, and pairs either kind with labels.

Arrays have an entry for each row, in order of entity and then time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import bdtr

from tracker.learning.labelled import Feature, Labelled
from tracker.numerics.types import Floats, Indices, Mask

_JITTER = 0.03
"""How far a heartbeat may be off its period, as a share of that."""
_SILENCE, _FEWEST_SILENCES = 10.0, 4
"""A silence lasts this many of the sensor's median gaps."""


def reports_changes(feature: Feature, times: Floats, entities: Indices) -> bool:
    """Whether a value stands until the next, because the sensor speaks when it changes.

    A sampler, however irregular, finds much the same value again at least as often as chance would have it.
    This kind does so only at a heartbeat, or by a rare repeat.
    """
    rows = np.flatnonzero(~np.isnan(feature.values))
    values, times, entities = feature.values[rows], times[rows], entities[rows]
    gaps = np.diff(times)
    pairs = (np.diff(entities) == 0) & (gaps > 0)
    if feature.texts or pairs.sum() < 3:
        return False
    prompted = pairs & ~_on_the_beat(times, entities, gaps[pairs])[1:]
    steps = np.abs(np.diff(values))
    # What a clock leaves unexplained must account for the changes, or it is only the clock's hiccups.
    if steps[prompted].sum() <= 0.3 * steps[pairs].sum():
        return False
    if feature.choices:
        shares = np.bincount(values[1:][prompted].astype(np.intp)) / prompted.sum()
        chance = min(0.5, float(shares @ shares))
        return _too_few(int((steps[prompted] == 0).sum()), int(prompted.sum()), chance, 0.07)
    return _has_dead_band(steps[prompted]) or _rests_in_silence(values[:-1][pairs], gaps[pairs])


def _on_the_beat(times: Floats, entities: Indices, gaps: Floats) -> Mask:
    """The readings that come one period after another. The period is the gap in which most time is spent."""
    period = gap_by_time(gaps, 0.5)
    if (np.abs(gaps - period) <= _JITTER * period).sum() < 3:
        return np.zeros(len(times), dtype=bool)
    clock = np.append(0.0, np.cumsum(np.where(np.diff(entities), 2 * period, np.diff(times))))
    first, last = (np.searchsorted(clock, clock - period * (1 + side * _JITTER)) for side in (1, -1))
    return np.asarray(last > first)


def gap_by_time(gaps: Floats, share: float) -> float:
    """The length up to which gaps fill this share of the time."""
    total = np.cumsum(ordered := np.sort(gaps))
    return float(ordered[np.searchsorted(total, share * total[-1])])


def _too_few(count: int, trials: int, chance: float, level: float) -> bool:
    return count < 0.5 * chance * trials and bool(bdtr(count, trials, chance) < level)


def _has_dead_band(steps: Floats) -> bool:
    """A sampler's steps are densest at 0. Even in whole units, a third of those up to some size are small."""
    size = np.quantile(steps, 0.4, method="higher") * (1 + 1e-6)
    small, within = int((steps < 0.49 * size).sum()), int((steps <= size).sum())
    return bool(size > 0) and _too_few(small, within, 0.3, 0.005)


def _rests_in_silence(values: Floats, gaps: Floats) -> bool:
    """As a plug does, which chatters under load: most time passes in silences, which one level brings on."""
    silent = gaps > _SILENCE * np.median(gaps)
    if silent.sum() < _FEWEST_SILENCES or gaps[silent].sum() < 0.5 * gaps.sum():
        return False
    low, high = np.quantile(values, (0.001, 0.95))
    resting = np.abs(values - np.median(values[silent])) <= 0.03 * (high - low)
    return bool(resting[silent].mean() >= 0.75 and silent[resting].mean() >= max(0.25, 2 * silent.mean()))


def any_present(columns: Iterable[Floats]) -> Mask:
    """The rows in which some column has a value."""
    return reduce(np.logical_or, (~np.isnan(each) for each in columns))


def latest_rows(present: Mask, entities: Indices) -> Indices:
    """For each row, the entity's latest that is `present` and not after it, or −1."""
    latest = np.maximum.accumulate(np.where(present, np.arange(len(present)), -1))
    return np.where(entities[latest] == entities, latest, -1)


def without_repeats(values: Floats, entities: Indices) -> Floats:
    """NaN for each value that is the same as the entity's last, as a held input takes no note of it."""
    rows, kept = np.flatnonzero(~np.isnan(values)), values.copy()
    kept[rows[1:][(np.diff(values[rows]) == 0) & (np.diff(entities[rows]) == 0)]] = np.nan
    return kept


def held(feature: Feature, entities: Indices) -> Feature:
    """With each value standing on the entity's later rows, until the next."""
    return _taken(feature, latest_rows(~np.isnan(feature.values), entities))


def in_force(
    inputs: Sequence[Feature], labels: Sequence[Feature], times: Floats, entities: Indices
) -> list[Feature]:
    """For a fit that takes each row as a case: the inputs, of which those that report changes are `held`.

    All are, if some column comes on rows of its own, for then no row would relate it to the others.
    """
    present = [~np.isnan(each.values) for each in (*inputs, *labels)]
    commonest = max(present, key=np.count_nonzero)
    apart = any((own & commonest).sum() < 0.5 * own.sum() for own in present)
    return [held(f, entities) if apart or reports_changes(f, times, entities) else f for f in inputs]


def at_labels(feature: Feature, data: Labelled) -> Feature:
    """With readings on the labelled rows that they speak for, to learn a sensor model from.

    A sample with no label moves to the next label, if it is the latest by then, and is no nearer to an
    earlier label that differs.
    """
    labelled, present = data.labels >= 0, ~np.isnan(feature.values)
    if labelled[present].all():
        return feature
    latest = latest_rows(present, data.entities)
    rows = np.flatnonzero(labelled & (latest >= 0) & ~labelled[latest])
    sources, firsts = np.unique(latest[rows], return_index=True)
    rows, before = rows[firsts], latest_rows(labelled, data.entities)[sources]
    nearer = data.times[rows] - data.times[sources] <= data.times[sources] - data.times[before]
    moves = (before < 0) | nearer | (data.labels[before] == data.labels[rows])
    taken = np.arange(len(present))
    taken[rows[moves]], taken[sources[moves]] = sources[moves], -1
    return _taken(feature, taken)


def _taken(feature: Feature, rows: Indices) -> Feature:
    texts = tuple(feature.texts[row] if row >= 0 else "" for row in rows.tolist()) if feature.texts else ()
    return replace(feature, values=np.where(rows >= 0, feature.values[rows], np.nan), texts=texts)
