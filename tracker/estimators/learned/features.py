"""The row of numbers that a learned sensor takes, for a stream or for a whole table alike."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tracker.config.derived import AnyFeature, DerivedConfig, Difference, Elapsed, TimeOfPeriod
from tracker.estimators.derived.derivation import Derivation
from tracker.estimators.protocol import Conversions, Value
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Indices, Ints

_ZERO, _AGE, _SILENCE, _TIME = range(-4, 0)
"""Places after the derived values."""


def operands(feature: AnyFeature) -> list[DerivedConfig]:
    """The derived values that a feature is made of."""
    parts = feature.difference if isinstance(feature, Difference) else (feature,)
    return [part for part in parts if isinstance(part, DerivedConfig)]


class WindowFeatures:
    """A memory is a `Derivation`'s, whose clock starts at the first reading; until then it is None."""

    def __init__(self, features: Sequence[AnyFeature], states: Mapping[str, Sequence[str]]) -> None:
        """`states` has each source, with its states if it is no number."""
        items = [DerivedConfig(since=source) for source in sorted(states)]
        items += [item for feature in features for item in operands(feature)]
        derived = {item.formula: item for item in items}
        self._derivation = Derivation(derived, states)
        self.formulas, self.sources = tuple(derived), self._derivation.sources
        places = {formula: place for place, formula in enumerate(derived)}

        def place(part: AnyFeature) -> int:
            if isinstance(part, DerivedConfig):
                return places[part.formula]
            return _TIME if not isinstance(part, Elapsed) else _AGE if part.elapsed == "first" else _SILENCE

        pairs = [
            [*map(place, f.difference)] if isinstance(f, Difference) else [place(f), _ZERO] for f in features
        ]
        self._pairs = np.array(pairs, np.int64).reshape(-1, 2)
        self._periods = np.array([each.clock if isinstance(each, TimeOfPeriod) else 0.0 for each in features])
        self.timed = any(
            not operands(each) or any(item.timed for item in operands(each)) for each in features
        )
        """Whether they change as time passes."""

    def step(
        self, memory: Floats | None, elapsed: float, fresh: Iterable[tuple[str, Value]], ts: float
    ) -> tuple[Floats | None, Floats, float]:
        """The next memory; (1, features); and the seconds since the latest reading, or NaN before any."""
        if memory is None:
            memory, elapsed = self._derivation.start(), 0.0
        memory, values = self._derivation.step(memory, elapsed, fresh)
        row, age = values.reshape(1, -1), self._derivation.clock(memory)
        rows, silences = _combine(row, len(self.sources), np.array([[age, ts]]), self._pairs, self._periods)
        silence = silences.item(0)
        return None if math.isnan(silence) else memory, rows, silence

    def convert(self, memory: Floats | None, conversions: Conversions) -> Floats | None:
        return None if memory is None else self._derivation.convert(memory, conversions)

    def rows(
        self, columns: Mapping[str, Floats], times: Floats, entities: Indices, wanted: Indices
    ) -> tuple[Floats, Floats]:
        """(wanted, features) and the silences, as `step` gives them. Takes what `Derivation.rows` does."""
        needed = np.flatnonzero(np.isin(entities, np.unique(entities[wanted]))[: wanted.max(initial=-1) + 1])
        columns = {name: columns[name][needed] for name in self.sources}
        times, entities, wanted = times[needed], entities[needed], np.searchsorted(needed, wanted)
        values = self._derivation.rows(columns, times, entities, wanted)
        read = ~np.isnan(list(columns.values())).all(axis=0)
        firsts = np.full(entities.max(initial=0) + 1, np.inf)
        np.minimum.at(firsts, entities[read], times[read])
        clocks = np.column_stack([times[wanted] - firsts[entities[wanted]], times[wanted]])
        return _combine(values, len(self.sources), clocks, self._pairs, self._periods)


@kernel(nogil=True)
def _combine(
    values: Floats, sources: int, clocks: Floats, pairs: Ints, periods: Floats
) -> tuple[Floats, Floats]:
    """`values` begins with the time since each source was read. `clocks` has rows of (age, time)."""
    rows, silences = np.empty((len(values), len(pairs))), np.empty(len(values))
    own = np.zeros(values.shape[1] + 4)
    for row in range(len(values)):
        silence = math.nan
        for column in range(values.shape[1]):
            own[column] = values[row, column]
            if column < sources and (math.isnan(silence) or own[column] < silence):
                silence = own[column]
        own[_AGE], own[_SILENCE], own[_TIME] = clocks[row, 0], silence, clocks[row, 1]
        for column in range(len(pairs)):
            value = own[pairs[column, 0]] - own[pairs[column, 1]]
            rows[row, column] = value % periods[column] if periods[column] else value
        silences[row] = silence
    return rows, silences
