"""Derives the features that trees choose among, from the pace of the readings and of the labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tracker.base.times import DAY
from tracker.config.derived import DerivedConfig
from tracker.config.derived import Feature as FeatureConfig
from tracker.estimators.learned.features import WindowFeatures
from tracker.learning.changes import any_present, latest_rows, without_repeats
from tracker.learning.labelled import Feature, Labelled
from tracker.learning.rounding import duration
from tracker.numerics.types import Floats, Indices, Mask

Spec = dict[str, Any]
"""A feature, as a config writes it."""

MOST_FEATURES = 400
_DENSE = 0.25
"""A sensor that is read at least this share as often as the most frequent has trends worth following."""
_CALENDAR = 1e8
"""Times below this count from some start of their own, and tell no time of day."""
_MOST_INDICATORS = 12


@dataclass(frozen=True)
class Candidate:
    """One feature, and what it is made of."""

    spec: Spec
    sources: tuple[str, ...]
    """Empty for a feature of time alone."""
    rank: int
    """0 for a present value, and then higher the sooner it is to be spared."""

    @property
    def is_clock(self) -> bool:
        return "clock" in self.spec


class FeatureRows:
    """The features of any of the table's rows."""

    def __init__(
        self, data: Labelled, sources: Sequence[Feature], held: set[str], derived: Iterable[DerivedConfig]
    ) -> None:
        self._data, self.sources, self.held = data, sources, held
        self.candidates = _derive(data, sources, held)
        for item in derived:
            if item.state is None and {each.name for each in sources}.issuperset(item.sources):
                spec = item.model_dump(exclude_none=True)
                self.candidates.append(Candidate(spec, tuple(item.sources), 1))
        self.states = {s.name: () if s.sensor == "grades" else s.choices for s in sources}
        specs = TypeAdapter(list[FeatureConfig]).validate_python([each.spec for each in self.candidates])
        self._features = WindowFeatures(specs, self.states)
        self._columns = {
            s.name: without_repeats(s.values, data.entities) if s.name in held else s.values for s in sources
        }
        self.read: Mask = any_present(each.values for each in sources)
        self.begun: Mask = latest_rows(self.read, data.entities) >= 0
        self.unread = self._features.step(None, 0.0, (), 0.0)[1][0]
        """Each feature's value while its source has never been read."""

    def features(self, rows: Indices) -> Floats:
        return self._features.rows(self._columns, self._data.times, self._data.entities, rows)[0]

    def columns(self, source: str) -> Indices:
        return np.flatnonzero([source in each.sources for each in self.candidates])


def _derive(data: Labelled, sources: Sequence[Feature], held: set[str]) -> list[Candidate]:
    """`held` names the sources that report changes. Rows with no time get present values only."""
    if data.table.times is None:
        return [Candidate(spec, (each.name,), 0) for each in sources for spec in _present(each)]
    fades = [duration(scale) for scale in _timescales(data, sources, held)]
    most = max(np.count_nonzero(~np.isnan(each.values)) for each in sources)
    found = []
    for source in sources:
        name, read = source.name, ~np.isnan(source.values)
        ranked = [(0, spec) for spec in _present(source)]
        varies = (np.diff(source.values[read]) != 0)[np.diff(data.entities[read]) == 0].any()
        if name in held:
            ranked += _of_changes(source, fades)
        elif varies and source.choices:
            ranked += _of_states(source, fades)
        elif varies:
            ranked += _of_numbers(name, fades, read.sum() / most)
        found += [Candidate(spec, (name,), rank) for rank, spec in ranked]
    if held:
        found.append(Candidate({"elapsed": "latest"}, (), 1))
    if data.unit == "entities":
        found.append(Candidate({"elapsed": "first"}, (), 1))
    days = len(np.unique(data.times // DAY)) if data.times.min() > _CALENDAR else 0
    for period, needed in (("1d", 5), ("7d", 28)):
        if days >= needed and data.typical_gap() < (DAY / 2 if period == "1d" else 2 * DAY):
            found.append(Candidate({"clock": period}, (), 1))
    room = max(MOST_FEATURES, sum(each.rank == 0 for each in found))
    return sorted(found, key=lambda each: each.rank)[:room]


def _timescales(data: Labelled, sources: Sequence[Feature], held: set[str]) -> list[float]:
    """From a few readings up to tens of them, or to a good part of the time that a state lasts."""
    known = np.flatnonzero(data.labels >= 0)
    labels = Feature("", np.where(data.labels >= 0, 0.0, np.nan))
    gap = min(data.typical_gap(each) for each in [s for s in sources if s.name not in held] or [labels])
    changes = known[1:][np.diff(data.labels[known]) != 0]
    stays = np.diff(data.times[changes])[np.diff(data.entities[changes]) == 0]
    longest = max(40 * gap, float(np.median(stays)) / 8 if len(stays) else 0.0)
    return [float(each) for each in np.geomspace(2.5 * gap, longest, 3)]


def _indicators(source: Feature) -> list[Spec]:
    """A number or a flag is one value. Any other input has one for each of its commonest states."""
    if len(source.choices) <= 2 or source.sensor == "grades":
        return [{}]
    counts = np.bincount(source.values[~np.isnan(source.values)].astype(np.intp))
    return [{"is": source.choices[place]} for place in np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]]


def _present(source: Feature) -> list[Spec]:
    each = _indicators(source)
    return [{"latest": source.name} | state for state in each + [{}] * (len(source.choices) > len(each) > 1)]


def _of_numbers(name: str, fades: list[str], share: float) -> Iterator[tuple[int, Spec]]:
    short, middle, long = ({"mean": name, "fade": fade} for fade in fades)
    if share < _DENSE:
        # That a sparse measurement was asked for, and when, often says as much as its value.
        yield 1, {"since": name}
        yield 2, {"difference": [{"latest": name}, long]}
        yield 3, {"count": name, "fade": fades[2]}
        return
    yield from ((2, middle), (3, {"difference": [short, long]}), (3, {"sd": name, "fade": fades[1]}))
    yield from ((4, {"slope": name, "fade": fades[2]}), (4, short), (5, long))
    yield 5, {"slope": name, "fade": fades[1]}
    if share < 0.95:
        yield 6, {"count": name, "fade": fades[1]}


def _of_states(source: Feature, fades: list[str]) -> Iterator[tuple[int, Spec]]:
    for state in _indicators(source):
        yield from (
            (2 + place, {"mean": source.name, "fade": fade} | state) for place, fade in enumerate(fades)
        )
    if len(source.choices) == 2:
        yield from ((3, {"since": source.name, "is": state}) for state in source.choices)


def _of_changes(source: Feature, fades: list[str]) -> Iterator[tuple[int, Spec]]:
    since = {"since": source.name}
    # The difference is 0 for the sensor that spoke last, and so gives the order of events.
    yield from ((1, since), (1, {"difference": [since, {"elapsed": "latest"}]}))
    for rank, fade in ((2, fades[0]), (4, fades[2])):
        yield from ((rank, {"time_mean": source.name, "fade": fade} | each) for each in _indicators(source))
        yield rank + 1, {"count": source.name, "fade": fade}
