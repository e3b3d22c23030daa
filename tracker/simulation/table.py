"""One model's simulated readings and truth, as the table that `replay`, `report` and `fit` read."""

import math
from collections.abc import Iterator, Mapping
from itertools import groupby, islice, takewhile
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators import Estimator
from tracker.simulation.sampled import SampledWorld
from tracker.simulation.worlds import Plan, World

if TYPE_CHECKING:
    import polars as pl

MAX_ROWS = 20_000_000
_CHUNK = 50_000
_TOO_LONG = f"a table has at most {MAX_ROWS:,} rows; lower --duration or --entities, or raise --every"


def simulate_table(
    folder: Path | str,
    *,
    start: float,
    seed: int = 0,
    entities: int | None = None,
    every: float | None = None,
    duration: float = math.inf,
    model: str | None = None,
    constants: Mapping[str, Any] | None = None,
    controls: Path | None = None,
) -> "pl.DataFrame":
    """What `simulate` draws for one model, entity by entity, with a row for each time and no network.

    It needs a `duration` or `controls`. Columns have the names that the model's `table` settings give, or
    else `ts`, `entity`, and those of the inputs and variables. A variable that has an input's name is
    `true_NAME`.
    """
    import polars as pl

    plan = Plan(start, seed, entities, every, duration, model, constants or {}, controls)
    tracked, worlds = plan.worlds(folder)
    names = [model] if model else sorted({name for world in worlds for name in world.models()})
    if len(names) > 1:
        raise TrackerError(f"a table is for one model; choose it with --model: {', '.join(names)}")
    if sum(plan.count(world) * _length(world, duration) for world in worlds) > MAX_ROWS:
        raise TrackerError(_TOO_LONG)
    estimator = tracked.models[names[0]]
    _require_own_columns(estimator, worlds[0])
    rows, chunks = _rows(plan, worlds, names[0], estimator), list[pl.DataFrame]()
    while chunk := list(islice(rows, _CHUNK)):
        for name in {name for row in chunk for name, value in row.items() if isinstance(value, list | dict)}:
            raise TrackerError(
                f"a reading of {name} does not fit in a cell; write a recording, such as out.jsonl"
            )
        if len(chunks) * _CHUNK >= MAX_ROWS:
            raise TrackerError(_TOO_LONG)
        chunks.append(pl.from_dicts(chunk, infer_schema_length=None))
    if not chunks:
        raise TrackerError("nothing is read in so short a time; raise --duration")
    frame, settings = pl.concat(chunks, how="diagonal_relaxed"), estimator.config.table
    truths = [_truth_column(estimator, name) for name in estimator.variables]
    order = dict.fromkeys([_time_column(estimator), settings.entity or "entity", *estimator.inputs, *truths])
    return frame.select(pl.col(name) for name in order if name in frame.columns)


def _length(world: World, duration: float) -> float:
    """About the most rows that an entity has."""
    if not isinstance(world, SampledWorld):
        return duration / world.tick
    schedule = world.schedule
    span = min(duration, max((rows[-1][0] for rows in schedule.series), default=math.inf))
    return span / schedule.every if schedule.every else max(map(len, schedule.series))


def _require_own_columns(estimator: Estimator[Any], world: World) -> None:
    """No two things may share a column, except that a file of controls may give the time as an input."""
    clock = _time_column(estimator)
    holds = {clock.casefold(): "the time"}
    columns = [(estimator.config.table.entity or "entity", "the entity")]
    for name in estimator.inputs:
        if not (name == clock and isinstance(world, SampledWorld) and world.schedule.gives_each_row(name)):
            columns.append((name, f"the input {name}"))
    columns += [(_truth_column(estimator, name), f"the truth of {name}") for name in estimator.variables]
    for column, what in columns:
        if (first := holds.setdefault(column.casefold(), what)) != what:
            raise TrackerError(
                f"the column {column} would hold both {first} and {what}; name another in the model's "
                "`table` settings, or write a recording, such as out.jsonl"
            )


def _truth_column(estimator: Estimator[Any], name: str) -> str:
    taken = name.casefold() in map(str.casefold, estimator.inputs)
    return estimator.config.table.labels.get(name, TRUE + name if taken else name)


def _time_column(estimator: Estimator[Any]) -> str:
    time = estimator.config.table.time
    return time if isinstance(time, str) else "ts"


def _rows(plan: Plan, worlds: list[World], model: str, estimator: Estimator[Any]) -> Iterator[dict[str, Any]]:
    from tracker.tables.dates import unit_of

    settings, clock = estimator.config.table, _time_column(estimator)
    unit = settings.time_unit or unit_of(clock) or 1.0
    truths, whose = (
        {name: _truth_column(estimator, name) for name in estimator.variables},
        settings.entity or "entity",
    )
    for world in worlds:
        for entity, reports in plan.stories(world):
            for time, together in groupby(
                takewhile(lambda r: r.time <= plan.duration, reports), attrgetter("time")
            ):
                row = {clock: round(plan.start + time, 6) / unit, whose: entity}
                for report in together:
                    if report.model == model and report.channel == "sensors":
                        row.update(report.values)
                    elif report.model == model:
                        for name, value in report.values.items():
                            row[truths.get(name, name)] = value
                if len(row) > 2:
                    yield row
