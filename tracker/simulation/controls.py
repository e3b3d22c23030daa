"""The inputs that drive a model, which it does not draw: constants, or the rows of a table or recording."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from tracker.engine import Config
from tracker.engine.ingest.recorded_table import recorded_table
from tracker.engine.ingest.recordings import is_recording
from tracker.errors import TrackerError
from tracker.estimators import Estimator
from tracker.values import Choice

log = logging.getLogger(__name__)

Row = tuple[float, Mapping[str, Any]]
"""Seconds from an entity's start, and the values that it is given then."""


@dataclass(frozen=True)
class Schedule:
    """When a model's entities are read, and what they are given."""

    every: float | None
    """The time between readings, or None for one at each row."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    series: list[list[Row]] = field(default_factory=list)
    """The rows of each entity of a file. Simulated entities take them in turn."""

    @property
    def names(self) -> set[str]:
        """The inputs that are given."""
        return {*self.constants, *(name for rows in self.series for _, values in rows for name in values)}

    def gives_each_row(self, name: str) -> bool:
        """Whether every row has the file's own value of an input."""
        own = self.every is None and name not in self.constants
        return own and all(name in values for rows in self.series for _, values in rows)

    def rows(self, number: int) -> Iterator[Row]:
        """Those of the entity with this number, from 0. They end where the file's do."""
        if not self.series:
            return ((tick * (self.every or 1.0), self.constants) for tick in count())
        rows = self.series[number % len(self.series)]
        timed = rows if self.every is None else _on_grid(rows, self.every)
        return ((time, {**values, **self.constants}) for time, values in timed)


def _on_grid(rows: list[Row], every: float) -> Iterator[Row]:
    """At each tick, the latest of what has come since the last."""
    tick, waiting = 0, dict[str, Any]()
    for time, values in rows:
        while tick * every < time - 1e-6:
            yield tick * every, waiting
            tick, waiting = tick + 1, {}
        waiting |= values
    yield tick * every, waiting


def parse_constants(estimator: Estimator[Any], constants: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this model takes, as it reads them."""
    parsed = {}
    for name in (name for name in estimator.given_inputs() if name in constants):
        try:
            if (value := estimator.inputs[name].parse(constants[name])) is None:
                raise ValueError("it needs a value")
        except ValueError as error:
            raise TrackerError(f"--control {name}: {error}") from None
        parsed[name] = value
    return parsed


def read_series(path: Path, config: Config, model: str, every: float | None) -> list[list[Row]]:
    """Each entity's rows in a table or recording, or none if it has no column that this model is given."""
    from tracker.tables import for_model, read_table

    estimator = config.models[model]
    if not estimator.given_inputs():
        return []
    if not path.exists():
        raise TrackerError(f"--controls: there is no file {path}")
    if is_recording(path):
        table = recorded_table(path, model, config, log.info, labelled=False)[1]
    else:
        own = estimator.config.table
        table = read_table(path, **own.options(), wanted=[*estimator.inputs]).with_names(own.inputs or {})
    table = for_model(table, estimator)
    if not (names := [name for name in estimator.given_inputs() if table.find(name)]):
        return []
    rows: list[dict[str, Any]] = [{} for _ in range(table.frame.height)]
    for name in names:
        parse = estimator.input_parsers[name]
        for row, raw in enumerate(table.written(name) if isinstance(parse, Choice) else table.column(name)):
            try:
                if (value := parse(raw)) is not None:
                    rows[row][name] = value
            except ValueError as error:
                raise table.error(row, f"{name}: {error}") from None
    entities: dict[str, dict[float, dict[str, Any]]] = {}
    times = None if table.times is None else table.times.tolist()
    for row, (entity, values) in enumerate(zip(table.entities or [""] * len(rows), rows, strict=True)):
        timed = entities.setdefault(entity, {})
        timed.setdefault(times[row] if times else len(timed) * (every or 1.0), {}).update(values)
    starts = map(min, entities.values())
    return [
        [(time - first, timed[time]) for time in sorted(timed)]
        for timed, first in zip(entities.values(), starts, strict=True)
    ]
