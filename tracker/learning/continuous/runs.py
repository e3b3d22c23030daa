"""A table as the steps that the engine would give a model, and what its readings show of their sensors."""

import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracker.base.refusals import Refusals, judge
from tracker.errors import TrackerError, excerpt
from tracker.estimators.derived import WithDerived
from tracker.estimators.protocol import Estimator, Step
from tracker.estimators.stepper import steps_of
from tracker.estimators.tuning import Tuning, label_input, sample_table
from tracker.learning.labelled import in_order, parse_column, require_times, state_positions
from tracker.models.axes import LINE, Axis
from tracker.models.observations import ABSURD_JUMP
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable, column_names
from tracker.values import Number

log = logging.getLogger(__name__)

_FEWEST = 20
"""The readings that it takes to say anything of a sensor's habits."""


@dataclass(frozen=True, eq=False)
class EntityRun:
    """One entity's steps from its start. None has two readings of one input."""

    steps: Sequence[Step]
    rows: Indices
    """The table's row that brought each step."""
    labels: Mapping[str, Floats] = field(default_factory=dict)
    """Variable → its true value or the index of its state at each step, or NaN."""

    def __len__(self) -> int:
        return len(self.steps)

    def part(self, start: int, stop: int) -> "EntityRun":
        """As if the entity had first been heard from at `start`."""
        steps = [replace(self.steps[start], elapsed=0.0, during={}), *self.steps[start + 1 : stop]]
        return EntityRun(
            steps, self.rows[start:stop], {name: own[start:stop] for name, own in self.labels.items()}
        )

    def with_labels_read(self, variables: Collection[str]) -> "EntityRun":
        """With these variables' labels as readings, each in a step of its own before the sensors'."""
        steps, last = [], []
        sources: list[int] = []
        for index, step in enumerate(self.steps):
            rest = step
            for name in variables:
                if not math.isnan(label := self.labels[name].item(index)):
                    steps.append(replace(rest, fresh=[(label_input(name), label)]))
                    rest = replace(rest, elapsed=0.0, during=step.after)
            steps.append(rest)
            sources += [index] * (len(steps) - len(sources))
            last.append(len(steps) - 1)
        labels = {name: np.full(len(steps), np.nan) for name in self.labels if name not in variables}
        for name, own in labels.items():
            own[last] = self.labels[name]
        return EntityRun(steps, self.rows[sources], labels)

    def thinned(self, sensors: Collection[str], every: int) -> "EntityRun":
        """With only one reading in `every` from each of these sensors."""
        counts, steps = dict.fromkeys(sensors, -1), []
        for step in self.steps:
            for name, _ in step.fresh:
                if name in counts:
                    counts[name] += 1
            steps.append(replace(step, fresh=[r for r in step.fresh if not counts.get(r[0], 0) % every]))
        return EntityRun(steps, self.rows, self.labels)


def undecorated(model: Estimator[Any]) -> Any:
    """The family's own estimator, which is the one that takes a run's steps."""
    return model.inner if isinstance(model, WithDerived) else model


def read_runs(
    model: Estimator[Any],
    table: DataTable,
    labels: Mapping[str, str] | None = None,
    entities: Collection[str] | None = None,
    held: bool = False,
) -> tuple[list[EntityRun], int]:
    """A run for each entity, and the number of cells that the model rejects. `labels` gives their columns.

    An entity needs a sample or, with `held`, any value.
    """
    require_times(table)
    labels = labels or {}
    names = [name for name in model.inputs if table.find(name) not in (None, *labels.values())]
    if not names:
        wanted = ", ".join(column_names(model.inputs))
        raise TrackerError(f"{table.path}: no column is named as an input ({wanted})")
    cells, rejected = {}, 0
    for name in names:
        cells[name], count = _usable(model, name, table.column(name).to_list())
        rejected += count
        if count and all(cell is None for cell in cells[name]):
            first = excerpt(table.column(name).drop_nulls()[0])
            log.warning("%s: all values of %s were refused, such as %s", table.path, name, first)
    if 2 * rejected > min(table.column(name).count() for name in names):
        _require_most_usable(model, table, cells)
    truths = {
        name: state_positions(table, column, states)
        if (states := model.variables[name].states)
        else parse_column(table, table.column(column), Number())
        for name, column in labels.items()
    }
    (order, times, owners), runs = in_order(table), []
    for own in np.split(np.arange(len(order)), np.flatnonzero(np.diff(owners)) + 1):
        if entities is None or (table.entities[order[own[0]]] if table.entities else "") in entities:
            runs.append(_run(model, order[own].tolist(), times[own].tolist(), cells, truths))
    return [run for run in runs if any(step.fresh or (held and step.after) for step in run.steps)], rejected


def _require_most_usable(model: Estimator[Any], table: DataTable, cells: Mapping[str, list[Any]]) -> None:
    """Fails if most rows that have values have none that the model takes."""
    rows, written = Refusals("rows"), {name: table.column(name).to_list() for name in cells}
    for row in range(table.frame.height):
        if any(own[row] is not None for own in cells.values()):
            rows.taken += 1
            continue
        for name, own in written.items():
            try:
                if own[row] is not None:
                    model.inputs[name].parse(own[row])
            except ValueError as error:
                rows.refuse("bad_value", f"{name}: {error}")
                break
    judge(table.path, [rows], [])


def _usable(model: Estimator[Any], name: str, cells: list[Any]) -> tuple[list[Any], int]:
    """The cells, with None for those that are missing or refused, and the number refused."""
    source, numbers, rejected = model.inputs[name], np.full(len(cells), np.nan), 0
    for row, raw in enumerate(cells):
        if raw is not None:
            try:
                cells[row] = json.loads(raw) if isinstance(raw, str) and raw.startswith(("[", "{")) else raw
                if (value := source.parse(cells[row])) is None:
                    cells[row] = None
                elif isinstance(value, float):
                    numbers[row] = value
            except ValueError:
                cells[row], rejected = None, rejected + 1
    if source.config.kind != "control" and len(known := numbers[~np.isnan(numbers)]) >= _FEWEST:
        # The engine tells an absurd number by the model's numbers, which are yet to be found.
        low, high = np.quantile(known, 0.02, method="higher"), np.quantile(known, 0.98, method="lower")
        reach = ABSURD_JUMP * (high - low) or math.inf
        low = low - reach if getattr(source.config, "min", None) is None else -math.inf
        high = high + reach if getattr(source.config, "max", None) is None else math.inf
        absurd = np.flatnonzero((numbers < low) | (numbers > high))
        if len(np.unique(numbers[absurd])) <= 3:  # Many different ones are real, as a rain gauge's are.
            for row in absurd.tolist():
                cells[row], rejected = None, rejected + 1
    return cells, rejected


def _run(
    model: Estimator[Any],
    rows: list[int],
    times: list[float],
    cells: Mapping[str, list[Any]],
    truths: Mapping[str, Floats],
) -> EntityRun:
    """Rows of one time make one step, and a repeat of a time and value counts once, as in the engine."""
    readings: list[tuple[float, dict[str, Any]]] = []
    places, first = [], 0
    for row, ts in zip(rows, times, strict=True):
        values = {name: column[row] for name, column in cells.items() if column[row] is not None}
        if not readings or ts != readings[-1][0]:
            first = len(readings)
            readings.append((ts, values))
        else:
            had = [earlier for _, earlier in readings[first:]]
            values = {name: v for name, v in values.items() if all(own.get(name) != v for own in had)}
            if values.keys() & had[-1].keys():
                readings.append((ts, values))
            else:
                had[-1].update(values)
        places.append(len(readings) - 1)
    groups = list(steps_of(model, readings))
    steps, sizes = [step for group in groups for step in group], np.array([len(group) for group in groups])
    sources = np.empty(len(groups), np.intp)
    sources[places] = rows
    labels = {name: np.full(len(steps), np.nan) for name in truths}
    for name, truth in truths.items():
        known = ~np.isnan(truth[rows])
        labels[name][(np.cumsum(sizes) - 1)[places][known]] = truth[rows][known]
    if isinstance(model, WithDerived):
        steps = list(model.inner_steps(model.start(), steps))
    return EntityRun(steps, np.repeat(sources, sizes), labels)


def label_noise(runs: Sequence[EntityRun], variable: str) -> float:
    """About how far a continuous variable's labels err, by their roughness. It is 0 if they never vary."""
    series = [own[~np.isnan(own)] for own in (run.labels[variable] for run in runs)]
    labels, bends = np.concatenate(series), np.concatenate([np.diff(own, 2) for own in series])
    spread = float(labels.std()) if len(labels) else 0.0
    # Sparse labels are rough because the truth moves between them.
    rough = float(np.median(np.abs(bends))) / (0.6745 * math.sqrt(6)) if len(bends) else spread
    return min(max(rough, 0.001 * spread), 0.03 * spread)


def at_most(runs: Sequence[EntityRun], steps: int) -> list[EntityRun]:
    """No more than so many steps: the beginnings of some entities, which are spread evenly among them."""
    if (total := sum(map(len, runs))) <= steps:
        return list(runs)
    count = min(len(runs), max(3, len(runs) * steps // total))
    chosen = sorted((runs[i * len(runs) // count] for i in range(count)), key=len)
    for index, run in enumerate(chosen):
        chosen[index] = run.part(0, max(1, steps // (count - index)))
        steps -= len(chosen[index])
    return chosen


@dataclass(frozen=True)
class Habits:
    """What a sensor's readings show, whatever the model."""

    mean: float
    spread: float
    """Their standard deviation."""
    resolution: float
    """The step to which they are rounded, or 0."""
    holds: bool
    """Whether it sends each measurement again until it has the next, as a GPS does in a faster log."""


def habits(runs: Sequence[EntityRun], tuning: Tuning[Any]) -> dict[str, Habits]:
    """Those of each sensor, on its axis."""
    tables = [sample_table(run.steps, tuning.sensors) for run in runs]
    return {
        name: _habits(
            [table[index][~np.isnan(table[index])] for table in tables], tuning.axes.get(name, LINE)
        )
        for index, name in enumerate(tuning.sensors)
    }


def _habits(series: Sequence[Floats], axis: Axis) -> Habits:
    values, changes = np.concatenate(series), np.concatenate([np.diff(own) for own in series])
    if not len(values):
        return Habits(0.0, 0.0, 0.0, False)
    points = axis.point(values)
    mean, spread = float(points.mean()), float(points.std())
    gaps = np.diff(np.unique(values))
    gaps = gaps[gaps > 1e-12 * np.abs(values).max()]  # A censored reading lies next to its limit.
    if len(values) < _FEWEST or not len(gaps):
        return Habits(mean, spread, 0.0, False)
    resolution, moved = float(gaps.min()), np.flatnonzero(changes)
    # Rounding makes repeats too, but then the changes between them are mostly of one step.
    holds = len(moved) >= _FEWEST and bool(
        np.mean(np.diff(moved) > 1) >= 0.4 and np.median(np.abs(changes[moved])) >= 2.5 * resolution
    )
    resolution *= math.exp(axis.log_slope(float(np.median(points))))
    return Habits(mean, spread, resolution, holds)
