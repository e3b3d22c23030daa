"""A table as fitting needs it: labels, inputs as arrays, and groups of rows to leave out whole."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.estimators.emissions import Floats
from tracker.tables import Table
from tracker.times import DAY
from tracker.values import Choice, Number

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

MAX_CHOICES = 50
_FOLDS = 7
_FEWEST_GROUPS = 3
_YES_OR_NO = Choice(("no", "yes"))


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    values: Floats
    """Numbers, or positions in `choices`; NaN where missing."""
    choices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Labelled:
    """Every array has an entry for each row, in order of entity and then time."""

    table: Table
    label: str
    variable: str
    states: tuple[str, ...]
    labels: Indices
    """Positions in `states`; −1 where unknown."""
    features: tuple[Feature, ...]
    times: Floats
    entities: Indices
    groups: Indices
    """Neighbouring rows resemble each other, so validation never splits a group."""
    unit: str
    """What the groups are: entities, days or stretches."""

    @cached_property
    def fold_count(self) -> int:
        return min(_FOLDS, int(self.groups.max()) + 1)

    @property
    def folds(self) -> Indices:
        return self.groups % self.fold_count

    def gaps(self, feature: Feature | None = None) -> Floats:
        """Seconds since the entity's last row in the group, or last reading of `feature`; else infinity."""
        rows = np.arange(len(self.times)) if feature is None else np.flatnonzero(~np.isnan(feature.values))
        continues = (np.diff(self.entities[rows]) == 0) & (np.diff(self.groups[rows]) == 0)
        gaps = np.full(len(self.times), np.inf)
        gaps[rows[1:][continues]] = np.diff(self.times[rows])[continues]
        return gaps

    def typical_gap(self, feature: Feature | None = None) -> float:
        gaps = self.gaps(feature)
        gaps = gaps[(gaps > 0) & np.isfinite(gaps)]
        if len(gaps):
            return float(np.median(gaps))
        return self.typical_gap() if feature else 1.0


def label_table(
    table: Table,
    label: str,
    *,
    variable: str | None = None,
    states: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Labelled:
    """Reads the true states from the column `label`.

    By default the variable is named as that column, the states are its values (`no` and `yes` for 0 and
    1), and the inputs are all other columns that could be readings; `notify` is told of those left out.
    """
    label = table.column(label).name
    if table.times is None:
        raise TrackerError(f"{table.path}: found no column of times; name it with --time")
    entities = np.unique(table.entities or [""] * len(table.times), return_inverse=True)[1]
    order = np.lexsort((table.times, entities))
    times, entities = table.times[order], entities[order]

    states, labels = _labels(table, label, states)
    features = tuple(
        Feature(f.name, f.values[order], f.choices) for f in _features(table, label, inputs, notify)
    )
    groups, unit = _groups(times, entities, labels[order] >= 0)
    return Labelled(
        table, label, variable or label, states, labels[order], features, times, entities, groups, unit
    )


def _labels(table: Table, column: str, states: Sequence[str] | None) -> tuple[tuple[str, ...], Indices]:
    states = tuple(states or _choices(table.column(column)))
    if not 2 <= len(set(states)) == len(states) <= MAX_CHOICES:
        raise TrackerError(
            f"{table.path}: a label needs from 2 to {MAX_CHOICES} states, each named once, "
            f"and {column!r} has {len(set(states)):,}"
        )
    labels = np.nan_to_num(_positions(table, column, states), nan=-1).astype(np.intp)
    for index, state in enumerate(states):
        if index not in labels:
            raise TrackerError(
                f"{table.path}: {column!r} is never {state!r}, so that state cannot be learned"
            )
    return states, labels


def _features(
    table: Table, label: str, inputs: Sequence[str] | None, notify: Callable[[str], None]
) -> list[Feature]:
    roles = {label: "label", table.time_column: "time", table.entity_column: "entity"}
    names = [table.column(name).name for name in inputs or ()] or [
        n for n in table.frame.columns if n not in roles
    ]
    features = []
    for name in dict.fromkeys(names):
        if name in roles:
            raise TrackerError(f"{table.path}: {name!r} is the {roles[name]}, so it cannot be an input")
        column = table.frame[name]
        if problem := _why_no_input(column):
            if inputs:
                raise TrackerError(f"{table.path}: {name!r} cannot be an input: {problem}")
            notify(f"Leaving out {name!r}: {problem}")
        elif not inputs and _numbers_the_rows(column):
            notify(f"Leaving out {name!r}: it numbers the rows")
        elif _is_numeric(column):
            features.append(Feature(name, _parse(table, column, Number())))
        else:
            choices = _choices(column)
            features.append(Feature(name, _positions(table, name, choices), choices))
    if not features:
        raise TrackerError(f"{table.path}: no column is left to be an input")
    return features


def _why_no_input(column: pl.Series) -> str | None:
    distinct = column.drop_nulls().n_unique()
    if column.name in ("ts", "id"):
        return "a reading keeps that key for itself"
    if distinct < 2:
        return "it never varies"
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return "it holds neither numbers nor names"
    if distinct > MAX_CHOICES and not _is_numeric(column):
        return f"it holds over {MAX_CHOICES} different texts"
    return None


def _numbers_the_rows(column: pl.Series) -> bool:
    return column.dtype.is_integer() and not column.has_nulls() and bool((column.diff() == 1).all())


def _is_numeric(column: pl.Series) -> bool:
    """Text that is mostly numbers counts, so that a typo in it is reported. Zeros and ones are a flag."""
    numbers = column.drop_nulls().cast(pl.Float64, strict=False)
    return 2 * numbers.count() > len(numbers) and not numbers.is_in([0.0, 1.0]).all()


def _choices(column: pl.Series) -> tuple[str, ...]:
    """A column's distinct values, each in the letter case that it most often has."""
    values = column.drop_nulls().unique().sort().to_list()
    try:
        if {_YES_OR_NO(value) for value in values} == {"no", "yes"}:
            return _YES_OR_NO.states
    except ValueError:
        pass
    if column.dtype.is_numeric():
        return tuple(str(value).removesuffix(".0") for value in values)
    rarest_first = reversed(Counter(map(str, column.drop_nulls().sort())).most_common())
    spellings = {name.casefold(): name for name, _ in rarest_first}
    return tuple(spellings[folded] for folded in sorted(spellings))


def _positions(table: Table, name: str, choices: tuple[str, ...]) -> Floats:
    choose = Choice(choices)
    positions: dict[str | None, float] = {choice: index for index, choice in enumerate(choices)}
    return _parse(table, table.written(name), lambda raw: positions.get(choose(raw)))


def _parse(table: Table, column: pl.Series, parse: Callable[[object], float | None]) -> Floats:
    """Runs the stream's own parser once for each distinct value. Missing values become NaN."""
    distinct = column.drop_nulls().unique(maintain_order=True)
    parsed = []
    for raw in distinct:
        try:
            parsed.append(parse(raw))
        except ValueError as error:
            raise table.error((column == raw).arg_true()[0], f"{column.name}: {error}") from None
    known = pl.Series(parsed, dtype=pl.Float64)
    return (
        column.replace_strict(distinct, known, default=None).cast(pl.Float64).fill_null(math.nan).to_numpy()
    )


def _groups(times: Floats, entities: Indices, labelled: Mask) -> tuple[Indices, str]:
    """The largest unit that the labels cover enough of. Rows of unlabelled units join a neighbour."""
    rank: Indices = np.cumsum(labelled) - labelled
    stretches = rank * _FOLDS // labelled.sum()
    for unit, keys in (("entities", entities), ("days", times // DAY), ("stretches", stretches)):
        covered = np.unique(keys[labelled])
        if len(covered) >= _FEWEST_GROUPS or unit == "stretches":
            break
    return np.searchsorted(covered, keys).clip(max=len(covered) - 1), unit
