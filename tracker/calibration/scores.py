"""Running scores with standard errors, in bounded memory.

Every score is a function of sums over pairs. The sums are kept apart for groups of entities, so leaving
out one group at a time gives an error that allows for any correlation within an entity: the
delete-a-group jackknife (Kott 2001). Where entities are too few, groups of days stand in.
"""

import math
import zlib
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.base.times import DAY
from tracker.calibration import cases
from tracker.numerics.types import Floats, Indices

GROUPS = 32
FEWEST_GROUPS = 5
_BATCH = 512
_COUNTED_DAYS = 512
"""Days this far apart share a place in the daily counts, which bounds them."""


def _number_of(entity: str) -> int:
    """Modulo `GROUPS`, it is the entity's group."""
    return zlib.crc32(entity.encode(errors="replace"))


def plain(values: Floats) -> list[float | None]:
    """The numbers for JSON, with None for any that is not finite."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


class Scores(ABC):
    """One variable's scores over all pairs, and over the last `recent` of them."""

    def __init__(self, width: int, recent: int, outcomes: Sequence[str | None] = (None,)) -> None:
        self._width, self._window, self._outcomes = width, recent, outcomes
        self.daily: Counter[tuple[int, int, int]] = Counter()
        """Labels by entity, day and outcome. It is kept while entities are too few to go by."""
        self._table: Floats | None = None
        """(2, GROUPS, width): sums by entity, and by day. The first sum is the count."""
        self._waiting: list[list[float]] = []
        """Pairs not yet summed, each as its weight, entity, day and row."""
        self._recent: OrderedDict[tuple[str, float], list[float]] = OrderedDict()
        self._report: dict[str, Any] | None = None

    @abstractmethod
    def row(self, belief: dict[str, Any], truth: Any) -> list[float]:
        """The numbers that a pair's scores depend on."""

    @abstractmethod
    def judge(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """For each row: what was said, whether it came true (0 or 1), and the squared error."""

    @abstractmethod
    def _terms(self, rows: Floats) -> list[tuple[Indices | int, Floats | float]]:
        """Which sums each row adds to, and what it adds. No two terms share a sum."""

    @abstractmethod
    def _measures(self, sums: Floats) -> dict[str, Floats]:
        """(samples, width) → each score (samples,). The first sample is all of the pairs."""

    @abstractmethod
    def _details(self, sums: Floats) -> dict[str, Any]:
        """The fields that are not single scores."""

    def _outcome(self, rows: Floats) -> Indices:
        """Which outcome each row had."""
        return np.zeros(len(rows), np.intp)

    def _by_outcome(self, sums: Floats) -> Floats:
        """(samples, width) → how many pairs had each outcome (samples, outcomes)."""
        return sums[:, :1]

    def add(self, entity: str, ts: float, belief: dict[str, Any], truth: Any, weight: int = 1) -> None:
        """A weight of -1 takes the pair back out."""
        pair = [weight, _number_of(entity), ts // DAY, *self.row(belief, truth)]
        self._waiting.append(pair)
        self._report = None
        if weight < 0:
            self._recent.pop((entity, ts), None)
        else:
            self._recent[entity, ts] = pair
            if len(self._recent) > self._window:
                self._recent.popitem(last=False)
        if len(self._waiting) >= _BATCH:
            self._settle()

    def report(self) -> dict[str, Any]:
        if self._report is None:
            self._settle()
            groups = np.zeros((0, self._width)) if self._table is None else self._table[0]
            whole = self._describe(self._table, (self._by_outcome(groups) > 0).sum(0).tolist(), self.daily)
            same = len(self._recent) == whole["count"]
            recent = whole if same else self.of_pairs(np.array(list(self._recent.values())))
            self._report = {**whole, "recent": recent}
        return self._report

    def of_pairs(self, pairs: Floats) -> dict[str, Any]:
        """The scores of these pairs alone: (n, 3 + row), as in `_waiting`."""
        if not len(pairs):
            return self._describe(None, [0] * len(self._outcomes), {})
        table, size = self._sum(None, pairs), len(self._outcomes)
        seen = np.unique(pairs[:, 1].astype(np.intp) * size + self._outcome(pairs[:, 3:]))
        entities = np.bincount(seen % size, minlength=size).tolist()
        return self._describe(table, entities, self._note(Counter(), table, pairs))

    def dump(self) -> list[Any]:
        self._settle()
        flat = np.zeros(0) if self._table is None else self._table.ravel()
        used = np.flatnonzero(flat)
        return [self._width, used, flat[used], list(self._recent.items())]

    def load(self, stored: list[Any]) -> None:
        self._width, used, values, recent = stored
        self._table, self._waiting, self._report = None, [], None
        if len(used):
            self._table = np.zeros((2, GROUPS, self._width))
            self._table.ravel()[used] = values
        kept = recent[max(0, len(recent) - self._window) :]
        self._recent = OrderedDict(
            ((entity, ts), [pair[0], _number_of(entity), ts // DAY, *pair[3:]]) for (entity, ts), pair in kept
        )
        self.daily = Counter() if self._table is None else self._guess_daily(self._table)

    def _guess_daily(self, table: Floats) -> Counter[tuple[int, int, int]]:
        """For scores that were stored without them. Sums by day mix the outcomes of all entities."""
        daily: Counter[tuple[int, int, int]] = Counter()
        groups = np.flatnonzero(table[0, :, 0] > 0).tolist()
        if len(groups) == 1 or (0 < len(groups) < cases.ENOUGH and len(self._outcomes) == 1):
            entity = next((_number_of(name) for name, _ in self._recent), groups[0])
            for (day, outcome), count in np.ndenumerate(self._by_outcome(table[1])):
                daily[entity, day, outcome] = round(count)
        elif self._recent:
            self._note(daily, table, np.array(list(self._recent.values())))
        return daily

    def _settle(self) -> None:
        if self._waiting:
            pairs, self._waiting = np.array(self._waiting), []
            self._table = self._sum(self._table, pairs)
            self._note(self.daily, self._table, pairs)

    def _note(self, daily: Counter[tuple[int, int, int]], table: Floats, pairs: Floats) -> cases.DailyCounts:
        """Enters in daily counts the pairs that were last added to `table`."""
        if (table[0, :, 0] > 0).sum() >= cases.ENOUGH:
            daily.clear()
            return daily
        columns = pairs[:, 0], pairs[:, 1], pairs[:, 2] % _COUNTED_DAYS, self._outcome(pairs[:, 3:])
        for weight, entity, day, outcome in np.column_stack(columns).astype(np.intp).tolist():
            daily[entity, day, outcome] += weight
        return daily

    def _sum(self, table: Floats | None, pairs: Floats) -> Floats:
        """Adds pairs one by one, so that rounding does not depend on when a report was asked for."""
        table = np.zeros((2, GROUPS, self._width)) if table is None else table
        starts = ((pairs[:, 1:3] % GROUPS).astype(np.intp) + np.array([0, GROUPS])).T * self._width
        with np.errstate(all="ignore"):
            for place, term in self._terms(pairs[:, 3:]):
                values = pairs[:, 0] * term
                np.add.at(table.ravel(), (starts + place).ravel(), np.concatenate((values, values)))
        return table

    def _describe(
        self, table: Floats | None, entities: list[int], daily: cases.DailyCounts
    ) -> dict[str, Any]:
        """`entities` says how many had each outcome."""
        counts = list(map(max, entities, cases.episodes(daily, len(entities))))
        scarcest = cases.scarcest(counts)
        sums, unit = np.zeros((1, self._width)), None
        if table is not None:
            sums = table[0].sum(0, keepdims=True)
            for name, groups in zip(("entity", "day"), table, strict=True):
                # Leaving out one group at a time cannot show how an outcome varies that hardly any group has.
                if min((used := groups[:, 0] > 0).sum(), counts[scarcest]) >= FEWEST_GROUPS:
                    sums, unit = np.vstack((sums, sums - groups[used])), name
                    break
        with np.errstate(all="ignore"):
            measures = self._measures(sums)
            values = np.array(list(measures.values())).T
            if not sums[0, 0]:
                values[:] = np.nan
            errors = dict(zip(measures, plain(self._error(values)), strict=True))
            if errors.get("auroc") == 0:
                errors["auroc"] = None  # The jackknife is blind where the outcomes do not overlap.
            return {
                "count": (count := round(sums[0, 0])),
                **dict(zip(measures, plain(values[0]), strict=True)),
                "cases": min(counts[scarcest], GROUPS),
                "warning": cases.warning(counts[scarcest], self._outcomes[scarcest]) if count else None,
                "errors": errors,
                "errors_by": unit,
                **self._details(sums),
            }

    @staticmethod
    def _error(values: Floats) -> Floats:
        """Standard errors (k,) from (1 + groups, k): the estimates, then those without each group."""
        groups = len(values) - 1
        if not groups:
            return np.full(values.shape[1], np.nan)
        return np.asarray(np.sqrt((groups - 1) * values[1:].var(0)))
