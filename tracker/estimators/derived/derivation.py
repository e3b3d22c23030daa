"""Computes derived values from readings, for a stream or for a whole table alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tracker.config.derived import DerivedConfig, Operation
from tracker.estimators.derived import windows
from tracker.estimators.derived.windows import HIGH, LOW, TX, WIDTH, WINDOW, WITHDRAWN, T, X
from tracker.estimators.protocol import Conversions, Value
from tracker.numerics.types import Floats, Indices

_Channel = tuple[str, int, bool]
"""A source; the position of the state that reads as 1, or −1; and whether other states are passed over."""


class Derivation:
    """Computes a model's `derived` section. A value that cannot be had yet is NaN.

    `states` has those of each source that is no number. Its reading is then a position among them.
    """

    def __init__(
        self, derived: Mapping[str, DerivedConfig], states: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.names = tuple(derived)
        self.sources = tuple(sorted({source for item in derived.values() for source in item.sources}))
        self._states = {name: list(own) for name, own in (states or {}).items()}
        self._channels = sorted({each for item in derived.values() for each in self._channels_of(item)})
        places = {channel: place for place, channel in enumerate(self._channels)}
        self._fed: dict[str, list[tuple[int, int, bool]]] = {}
        for (source, state, only), place in places.items():
            self._fed.setdefault(source, []).append((place, state, only))
        found: dict[tuple[int, float, float, int], int] = {}
        plan = []
        for item in derived.values():
            operation = get_args(Operation).index(item.operation)
            first, last = (places[self._channels_of(item)[end]] for end in (0, -1))
            if operation >= windows.COUNT:
                kind = operation if operation >= windows.SD else windows.MEAN
                window = (first, item.over or math.inf, item.fade or math.inf, kind)
                first = found.setdefault(window, len(found))
            plan.append((operation, first, last))
        self._plan = (
            np.array(plan, dtype=np.int64).reshape(-1, 3),
            np.array([item.over or math.inf for item in derived.values()]),
            np.array(list(found), dtype=np.float64).reshape(-1, 4),
        )
        self._unread = np.full(len(self._channels), np.nan)

    def _channels_of(self, item: DerivedConfig) -> list[_Channel]:
        if item.state is None:
            return [(source, -1, False) for source in item.sources]
        (source,) = item.sources
        return [(source, self._states[source].index(item.state), bool(item.since or item.count))]

    def start(self) -> Floats:
        memory = np.full((1 + len(self._channels), WIDTH), np.nan)
        memory[0, T] = 0.0
        return memory

    @staticmethod
    def clock(memory: Floats) -> float:
        """The seconds since its start."""
        return float(memory[0, T])

    def step(
        self, memory: Floats, elapsed: float, fresh: Iterable[tuple[str, Value]] = ()
    ) -> tuple[Floats, Floats]:
        """The next memory, and a value for each name. A source's readings stand together in `fresh`.

        None withdraws a source's last reading. Names that are no source's are passed over.
        """
        readings, previous = self._unread.copy(), None
        for name, value in fresh:
            if fed := self._fed.get(name):
                if name == previous:
                    memory, elapsed = windows.step(memory, float(elapsed), readings, *self._plan)[0], 0.0
                    readings[:] = np.nan
                previous = name
                if not isinstance(value, (float, int)):
                    named = self._states.get(name)
                    value = WITHDRAWN if value is None else named.index(value) if named else 0.0
                for place, state, only in fed:
                    if state < 0 or value == WITHDRAWN:
                        readings[place] = value
                    elif value == state or not only:
                        readings[place] = value == state
        return windows.step(memory, float(elapsed), readings, *self._plan)

    def convert(self, memory: Floats, conversions: Conversions) -> Floats:
        """The memory with some sources' values in new units, or forgotten."""
        memory, fixed = memory.copy(), 1 + len(self._channels)
        plan, _, table = self._plan
        held = memory[fixed:, WINDOW].astype(int)
        # A window that is only counted has no use for its values.
        valued = np.isin(held, plan[plan[:, 0] > windows.COUNT, 1])
        owners = np.append(np.arange(-1, fixed - 1), np.where(valued, table[held, windows.CHANNEL], -1))
        kinds = np.append(np.zeros(fixed), table[held, windows.KIND])
        for place, (name, _, _) in enumerate(self._channels):
            if name in conversions:
                rows, (factor, offset) = owners == place, conversions[name] or (math.nan, math.nan)
                own, offsets = memory[rows], np.where(kinds[rows] == windows.RATE, 0.0, offset)
                own[:, X] = own[:, X] * factor + offsets
                own[:, TX] *= np.where(kinds[rows] == windows.SD, factor**2, factor)
                ends = own[:, [LOW, HIGH]] * factor + offsets[:, None]
                own[:, [LOW, HIGH]] = ends[:, ::-1] if factor < 0 else ends
                memory[rows] = own
        # The time of a source's latest reading stays, but buckets without values cannot be pooled.
        return np.concatenate([memory[:fixed], memory[fixed:][~np.isnan(memory[fixed:, X])]])

    def table(
        self, columns: Mapping[str, Floats], times: Floats, entities: NDArray[Any]
    ) -> dict[str, Floats]:
        """What a stream would derive at each row, from rows in order of entity and then time.

        `columns` holds each source, with NaN where it was not read. Times are in seconds.
        """
        values = self.rows(columns, times, entities, np.arange(len(times)))
        return dict(zip(self.names, np.ascontiguousarray(values.T), strict=True))

    def rows(
        self, columns: Mapping[str, Floats], times: Floats, entities: NDArray[Any], wanted: Indices
    ) -> Floats:
        """The same as (wanted, names), for some ascending rows."""
        values = np.empty((len(wanted), len(self.names)))
        if not (self.names and len(wanted)):
            return values
        read = np.column_stack([columns[name] for name in self.sources]).astype(np.float64, copy=False)
        elapsed = np.diff(np.asarray(times, np.float64), prepend=0.0)
        elapsed[np.r_[True, entities[1:] != entities[:-1]]] = np.nan
        # The engine takes rows with one stamp as one moment: each source's distinct values, sorted.
        moment = np.cumsum(elapsed != 0) - 1
        starts = np.flatnonzero(elapsed != 0)
        ends = np.r_[starts[1:], len(moment)]
        if len(shared := np.flatnonzero((ends - starts > 1)[moment])):
            for column in read.T:
                own = column[shared][np.lexsort((column[shared], moment[shared]))]
                own[1:][(own[1:] == own[:-1]) & (np.diff(moment[shared]) == 0)] = np.nan
                column[shared] = own[np.lexsort((own, moment[shared]))]
        readings = np.ascontiguousarray(read[:, [self.sources.index(each[0]) for each in self._channels]])
        for column, (_, state, only) in zip(readings.T, self._channels, strict=True):
            if state >= 0:
                column[:] = np.where(column == state, 1.0, np.nan if only else 0.0 * column)
        last = (ends[moment[wanted]] - 1).astype(np.int64)
        windows.run(self.start(), elapsed, readings, last, values, *self._plan)
        return values
