"""The fleet view: every entity, those that need attention first, searched and paged."""

import math
import re
import time
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity
from tracker.web.pacing import Work
from tracker.web.source import Missing, Source
from tracker.web.summary import (
    brief,
    describing,
    featured,
    in_conflict,
    present_estimate,
    published_beliefs,
    status_of,
)

PAGE_ROWS = 50
ROW_VARIABLES = 3
CHUNK = 2000
FRESH_FOR = 0.5

RANKS = {"urgent": 0, "warning": 1, "advisory": 2, "stale": 3, "suspect": 4, "learning": 5, "ok": 6}
GROUPS = {
    "all": slice(0, 7),
    "alarm": slice(0, 3),
    "stale": slice(3, 4),
    "suspect": slice(4, 5),
    "learning": slice(5, 6),
    "ok": slice(6, 7),
}

Member = tuple[str, ModelRuntime, str]
"""An entity's name, its model's runtime, and the key that it sorts by."""

_DIGITS = re.compile(r"[0-9]+")


def natural(name: str) -> str:
    """Sorts bed-2 before bed-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold())


def rank(entity: Entity) -> int:
    """How soon the entity needs attention, as a value of RANKS."""
    if entity.alarm_state and entity.alarm_state.alarms and (raised := entity.alarm_state.raised):
        return min(RANKS[severity] for severity in raised.values())
    if entity.stale:
        return RANKS["stale"]
    if entity.suspects or entity.error or in_conflict(entity):
        return RANKS["suspect"]
    return RANKS["learning" if entity.learning else "ok"]


class FleetView:
    """Nothing is noted as messages pass: the entities are walked when somebody looks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._names: dict[ModelRuntime, list[str]] = {}
        self._order: list[Member] = []
        self._ranked: list[list[Member]] = []
        self._ranked_at = -math.inf

    def page(self, model: str, search: str, group: str, number: int) -> Work[dict[str, Any]]:
        ranked = yield from self.select(model, search)
        counts = {name: sum(map(len, ranked[ranks])) for name, ranks in GROUPS.items()}
        pages = max(1, math.ceil(counts[group] / PAGE_ROWS))
        number = min(number, pages - 1)
        rows = []
        for name, runtime, _ in islice(
            chain(*ranked[GROUPS[group]]), number * PAGE_ROWS, (number + 1) * PAGE_ROWS
        ):
            if (entity := runtime.entities.get(name)) is not None:
                rows.append(_row(self._source, runtime, name, entity))
                yield None
        return {"counts": counts, "page": number, "pages": pages, "first": number * PAGE_ROWS, "rows": rows}

    def select(self, model: str, search: str) -> Work[list[list[Member]]]:
        """For each rank, the entities of a model (or of any) whose ids hold the text."""
        if time.monotonic() - self._ranked_at > FRESH_FOR:
            yield from self._sort()
            yield from self._rank()
        if not (model or search):
            return self._ranked
        search = search.casefold()
        found: list[list[Member]] = [[] for _ in RANKS]
        for members, kept in zip(self._ranked, found, strict=True):
            for start in range(0, len(members), CHUNK):
                kept += [
                    member
                    for member in members[start : start + CHUNK]
                    if model in ("", member[1].model) and search in member[0].casefold()
                ]
                yield None
        return found

    def _sort(self) -> Work[None]:
        runtimes = [runtime for engine in self._source.engines for runtime in engine.runtimes.values()]
        names = {runtime: list(runtime.entities) for runtime in runtimes}
        # Entities are mostly added at the end, and then only the newcomers need keys.
        grown = all(
            runtime in names and names[runtime][: len(old)] == old for runtime, old in self._names.items()
        )
        if grown and names == self._names:
            return
        order = self._order.copy() if grown else []
        for runtime, present in names.items():
            for start in range(len(self._names.get(runtime, ())) if grown else 0, len(present), CHUNK):
                order += [(name, runtime, natural(name)) for name in present[start : start + CHUNK]]
                yield None
        order.sort(key=itemgetter(2))
        self._names, self._order = names, order

    def _rank(self) -> Work[None]:
        ranked: list[list[Member]] = [[] for _ in RANKS]
        for start in range(0, len(self._order), CHUNK):
            for member in self._order[start : start + CHUNK]:
                if (entity := member[1].entities.get(member[0])) is not None:
                    ranked[rank(entity)].append(member)
            yield None
        self._ranked, self._ranked_at = ranked, time.monotonic()


def _row(source: Source, runtime: ModelRuntime, name: str, entity: Entity) -> dict[str, Any]:
    try:
        with describing(entity):
            beliefs = published_beliefs(runtime, present_estimate(runtime, entity))
    except Missing:
        return {**status_of(source, runtime, name, entity), "beliefs": [], "more": 0}
    shown = featured(runtime.estimator)
    return {
        **status_of(source, runtime, name, entity),
        "beliefs": [
            {"variable": variable, **brief(beliefs[variable], state, runtime.builder.units.get(variable))}
            for variable, state in islice(shown.items(), ROW_VARIABLES)
        ],
        "more": max(0, len(shown) - ROW_VARIABLES),
    }
