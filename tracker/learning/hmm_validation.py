"""What labels say of a hidden Markov model, and how the filter then does on rows that were left out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tracker.base.times import MINUTE
from tracker.errors import TrackerError
from tracker.learning.changes import any_present, at_labels, held, latest_rows, reports_changes
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Feature, Labelled
from tracker.learning.rates import fit_rates
from tracker.learning.sensors import SensorFit, SensorShape, SwitchFit
from tracker.numerics.forward_backward import log_filter
from tracker.numerics.markov_chain import stationary
from tracker.numerics.types import Floats, Indices, Mask

_SCORED_ROWS, _SCORED_CELLS = 40_000, 400_000
"""Beyond about so many rows, or rows times states, settings are tried on a share of the left-out groups."""
_SHORTEST_LAPSE = 10
_SEARCH_LEAD, _FINAL_LEAD = 30, 3000
"""The rows before a left-out day that are filtered too, since the engine does not start afresh each day."""


@dataclass(frozen=True)
class InputSettings:
    """How one input's readings count."""

    shape: SensorShape = SensorShape()  # noqa: RUF009 (it is frozen)
    correlation_gaps: float = 1.0
    """The correlation time, in the input's `InputSource.gap`."""
    weight: float = 0.0
    switch: bool = False
    """Whether a held on/off input is read by how long it stays at each value."""
    patience: float = 1.0
    """When a held value expires, in the input's `InputSource.lapse`. It may be infinite."""


@dataclass(frozen=True)
class Hyperparameters:
    """What cross-validation chooses, since the labels' likelihood cannot."""

    inputs: tuple[InputSettings, ...]
    rate_multiplier: float = 1.0
    """A factor on all rates. It limits how sure a long run of readings can make the filter."""
    balanced: bool = False
    """Whether states are left sooner, so that the long run has the labels' shares. Recordings that end soon
    after some state begins never show it being left."""
    refresh: float | None = None
    """With held inputs, the seconds between predictions, which are all that shows a change's effect."""

    def with_input(self, index: int, own: InputSettings) -> "Hyperparameters":
        return replace(self, inputs=(*self.inputs[:index], own, *self.inputs[index + 1 :]))


class InputSource:
    """One input: whether it is held or sampled, and what that makes of its readings."""

    def __init__(self, feature: Feature, data: Labelled) -> None:
        self.feature, self._data = feature, data
        self.held = reports_changes(feature, data.times, data.entities)
        self.may_switch = self.held and feature.choices == ("no", "yes")
        self.paired = held(feature, data.entities) if self.held else at_labels(feature, data)
        """On each labelled row, the reading that speaks for it."""
        self.gap = min(data.typical_gap(), MINUTE) if self.held else data.typical_gap(feature)
        """The unit of its correlation time."""

    @cached_property
    def during(self) -> Floats:
        """A held input's value in the gap before each row."""
        return np.where(np.diff(self._data.entities, prepend=-1), np.nan, np.roll(self.paired.values, 1))

    @cached_property
    def waited(self) -> Floats:
        """The seconds at each row since the reading that gave `during`."""
        latest = latest_rows(~np.isnan(self.feature.values), self._data.entities)
        return self._data.times - self._data.times[np.roll(latest, 1)]

    @cached_property
    def lapse(self) -> float:
        """Twice the longest that its most fleeting value ever stood. Numbers have no such time.

        A cupboard that is left open would otherwise prove for days that someone is cooking.
        """
        stood = [self.waited[self.during == value] for value in range(len(self.feature.choices))]
        longest = min((float(each.max()) for each in stood if len(each)), default=math.inf)
        return max(2 * longest, _SHORTEST_LAPSE * self.gap)


class Parameters:
    """What the labels of some rows say."""

    def __init__(self, data: Labelled, sources: list[InputSource], rows: Mask) -> None:
        self._data, self._sources = data, sources
        self._labels = labels = np.where(rows, data.labels, -1)
        known = np.flatnonzero(labels >= 0)
        gaps = np.diff(data.times[known])
        same_entity = np.diff(data.entities[known]) == 0
        unbroken = np.diff(np.cumsum(~rows)[known]) == 0
        pairs = same_entity & unbroken & (gaps > 0)
        if not pairs.any():
            raise TrackerError(
                f"{data.table.path}: too few labelled rows follow one another in time to learn rates from"
            )
        size = len(data.states)
        self._generator = fit_rates(labels[known[:-1][pairs]], labels[known[1:][pairs]], gaps[pairs], size)
        self._spans = known[:-1][pairs], known[1:][pairs]
        self.sensors = [SensorFit(each.feature, labels, data.states, each.paired) for each in sources]
        self.switch = lru_cache(None)(self._fit_switch)
        prior = stationary(self._generator)
        assert prior is not None, "every fitted rate is positive"
        excess = prior / (np.bincount(labels[known], minlength=size) + 1)
        # A state that these rows never show is not left faster than rows could tell.
        fastest = np.maximum(1.0, -1 / (np.median(gaps[pairs]) * np.diag(self._generator)))
        self._balance = np.minimum(excess / excess.min(), fastest)[:, None]
        if data.unit == "entities":
            firsts = np.bincount(labels[known[np.append(True, ~same_entity)]], minlength=size)
            prior = (firsts + 2 * prior) / (firsts.sum() + 2)
        self.prior: Floats = prior

    def generator(self, settings: Hyperparameters) -> Floats:
        """(from, to) per second."""
        return self._generator * settings.rate_multiplier * (self._balance if settings.balanced else 1.0)

    def describe(self, index: int, own: InputSettings) -> dict[str, Any]:
        """The sensor model's part of an input's config."""
        return self.switch(index).describe() if own.switch else self.sensors[index].describe(own.shape)

    def _fit_switch(self, index: int) -> SwitchFit:
        source = self._sources[index]
        seconds = np.diff(self._data.times, prepend=0.0)
        return SwitchFit(source.during, source.paired.values, seconds, self._between, self._data.states)

    @cached_property
    def _between(self) -> Indices:
        """The state in the gap before each row: that of the next label, where labels follow closely."""
        first, last = self._spans
        lengths = self._data.times[last] - self._data.times[first]
        close = (lengths <= 3 * np.median(lengths)) | (self._labels[first] == self._labels[last])
        first, last, rows = first[close], last[close], np.arange(len(self._labels))
        span = np.searchsorted(last, rows).clip(max=len(last) - 1)
        return np.where((first[span] < rows) & (rows <= last[span]), self._labels[last[span]], -1)


class Validation:
    """Filters each fold with the parameters of the others."""

    def __init__(self, data: Labelled) -> None:
        self.data, self.sources = data, [InputSource(feature, data) for feature in data.features]
        self.holds = any(source.held for source in self.sources)
        self._fits = [Parameters(data, self.sources, data.folds != fold) for fold in range(data.fold_count)]
        stride = -(-len(data.labels) // min(_SCORED_ROWS, _SCORED_CELLS // len(data.states)))
        tried = (data.groups // data.fold_count) % stride == 0
        self._search = _Pass(data, self.sources, self._fits, tried, _SEARCH_LEAD * self.holds)
        self.loss = lru_cache(None)(self._search.loss)

    @property
    def work(self) -> int:
        """The rows times states that `loss` has filtered so far."""
        return self.loss.cache_info().misses * self._search.cells

    def score(self, settings: Hyperparameters) -> tuple[dict[str, Any], list[str]]:
        everything = np.ones(len(self.data.labels), dtype=bool)
        final = _Pass(self.data, self.sources, self._fits, everything, _FINAL_LEAD)
        return score_folds(self.data, final.scored_rows, np.exp(final.beliefs(settings)))


class _Pass:
    """Some rows of each fold, one fold after another. The filter starts afresh wherever they break off."""

    def __init__(
        self, data: Labelled, sources: list[InputSource], fits: list[Parameters], wanted: Mask, lead: int
    ) -> None:
        self._data, self._sources, self._fits = data, sources, fits
        own = [(data.folds == fold) & wanted for fold in range(data.fold_count)]
        self._parts = [_with_lead(rows, data.entities, lead) for rows in own]
        self._rows = rows = np.concatenate(self._parts)
        self.cells = len(rows) * len(data.states)
        self._ends = np.cumsum([len(part) for part in self._parts])[:-1]
        self._starts = (np.diff(rows, prepend=-2) != 1) | (np.diff(data.entities[rows], prepend=-1) != 0)
        self._starts[self._ends[self._ends < len(rows)]] = True
        self._seconds = np.maximum(np.diff(data.times, prepend=0.0), 1e-9)[rows]
        self._runs = np.cumsum(self._starts)
        left_out = np.concatenate([mask[part] for mask, part in zip(own, self._parts, strict=True)])
        self._scored = np.flatnonzero(left_out & (data.labels[rows] >= 0))
        self.scored_rows: Indices = rows[self._scored]
        self._truth = data.labels[self.scored_rows]
        self._weighed = lru_cache(8)(self._weigh)
        self._explained = lru_cache(4)(self._explain)
        self._gaps = lru_cache(4)(self._gaps_at)
        self._ages = lru_cache(4)(self._ages_of)
        self._summed = (InputSettings(),) * len(sources)
        self._totals = np.zeros((2, len(rows), len(data.states)))
        """The evidence at each row, and the pulls before it, of the settings in `_summed`."""

    def loss(self, settings: Hyperparameters) -> float:
        return -float(self.beliefs(settings)[np.arange(len(self._truth)), self._truth].mean())

    def beliefs(self, settings: Hyperparameters) -> Floats:
        """(scored rows, states) log-probabilities."""
        # Settings that are tried in turn differ in an input or two, so the sum is only amended.
        for index, (old, new) in enumerate(zip(self._summed, settings.inputs, strict=True)):
            for own, amend in ((old, np.subtract), (new, np.add)) if old != new else ():
                for total, part in zip(self._totals, self._weighed(index, own), strict=True):
                    if part is not None:
                        amend(total, part, out=total)
        self._summed = settings.inputs
        arrays = (np.split(each, self._ends) for each in (self._gaps(settings.refresh), *self._totals))
        logs = [
            log_filter(np.log(fit.prior), fit.generator(settings), gaps, evidence, pulls)
            for fit, gaps, evidence, pulls in zip(self._fits, *arrays, strict=True)
        ]
        return np.asarray(np.concatenate(logs).take(self._scored, axis=0))

    def _gaps_at(self, refresh: float | None) -> Floats:
        """A label in a silence meets the last prediction published, so its row moves back to that."""
        data, times = self._data, self._data.times
        if refresh:
            read = any_present(feature.values for feature in data.features)
            latest = latest_rows(read, data.entities)
            times = np.where(latest < 0, times, times - (times - times[latest]) % refresh)
        return np.where(self._starts, np.inf, np.diff(times[self._rows], prepend=0.0))

    def _ages_of(self, index: int) -> Floats:
        """The time since a sampled input's last reading, in its typical gaps."""
        source, ages = self._sources[index], np.full(len(self._rows), np.inf)
        read = np.flatnonzero(~np.isnan(source.feature.values[self._rows]))
        follows = np.diff(self._runs[read]) == 0
        ages[read[1:][follows]] = np.diff(self._data.times[self._rows[read]])[follows] / source.gap
        return ages

    def _weigh(self, index: int, own: InputSettings) -> tuple[Floats | None, Floats | None]:
        """An input's evidence at each row, and its pull in the gap before."""
        if not own.weight:
            return None, None
        source = self._sources[index]
        if not source.held:
            shares = np.minimum(1.0, self._ages(index) / own.correlation_gaps)
            return self._explained(index, own.shape) * (own.weight * shares)[:, None], None
        # A value that expires within a gap pulls for its share of that.
        overdue = source.waited - own.patience * source.lapse
        weights = own.weight * np.clip(1 - overdue[self._rows] / self._seconds, 0, 1)[:, None]
        if not own.switch:
            return None, self._explained(index, own.shape) * (weights / (own.correlation_gaps * source.gap))
        before = np.where(overdue > 0, np.nan, source.during)
        after = np.where(np.isnan(source.feature.values), before, source.feature.values)
        folds = [(fit.switch(index), rows) for fit, rows in zip(self._fits, self._parts, strict=True)]
        evidence = np.concatenate([fit.evidence(before[rows], after[rows]) for fit, rows in folds])
        return own.weight * evidence, weights * np.concatenate(
            [fit.pulls(source.during[r]) for fit, r in folds]
        )

    def _explain(self, index: int, shape: SensorShape) -> Floats:
        source = self._sources[index]
        values = source.during if source.held else source.feature.values
        parts = zip(self._fits, self._parts, strict=True)
        return np.concatenate([fit.sensors[index].explain(shape, values[rows]) for fit, rows in parts])


def _with_lead(rows: Mask, entities: Indices, lead: int) -> Indices:
    """These rows, and those of the same entity that are at most `lead` before one."""
    following = len(rows) - 1 - latest_rows(rows[::-1], entities[::-1])[::-1]
    return np.flatnonzero((following < len(rows)) & (following - np.arange(len(rows)) <= lead))
