"""A table as fitting needs it: labels, inputs as arrays, and groups of rows to leave out whole."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from tracker.base.times import DAY
from tracker.errors import TrackerError, excerpt, suggest
from tracker.estimators.fitting import Request
from tracker.learning.screening.names import AMOUNTS, CODES, says, words
from tracker.models.emissions import Count
from tracker.numerics.types import Floats, Indices, Mask
from tracker.tables import DataTable
from tracker.values import Choice, Number, fold

MAX_CHOICES = 50
MOST_CODES = 12
"""More different whole numbers than this are taken for a quantity."""
SENSORS = ("categorical", "gaussian", "poisson", "words")
_TOP_GRADE = 5
_ROWS_A_CODE = 3
_FOLDS = 7
_FEWEST_GROUPS = 3
_YES_OR_NO = Choice(("no", "yes"))


@dataclass(frozen=True, eq=False)
class Feature:
    """One input's column, parsed."""

    name: str
    values: Floats
    """Numbers, or positions in `choices`; NaN where missing."""
    choices: tuple[str, ...] = ()
    sensor: str = "gaussian"
    """One of `SENSORS`, or `grades` for categories that are small whole numbers in order."""
    texts: tuple[str, ...] = ()
    """Each row's text, if the sensor is `words`; `values` is then 0 where there is one."""


@dataclass(frozen=True, eq=False)
class Labelled:
    """Every array has an entry for each row, in order of entity and then time."""

    table: DataTable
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
    """What the groups are: entities, days, stretches or rows."""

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


def label_table(table: DataTable, label: str, request: Request, *, cases: bool = False) -> Labelled:
    """Reads the true states from the column `label`.

    Unless the request says, the variable is named as that column, the states are its values (`no` and `yes`
    for 0 and 1), and the inputs are all other columns that could be readings.
    With `cases`, rows need no time, a row with no entity is its own, and inputs may be prose or grades.
    """
    label = table.column(label).name
    if not cases:
        require_times(table)
    order, times, entities = in_order(table)
    states, labels = read_labels(table, label, request.states)
    features = read_features(table, label, order, request, cases)
    groups, unit = fold_groups(times, entities, labels[order] >= 0)
    if table.times is None and unit != "entities":
        # Dealing out each state's rows in turn gives every fold its share of a rare one.
        dealt = np.lexsort((np.random.default_rng(request.seed).random(len(order)), labels[order]))
        groups, unit = np.argsort(dealt), "rows"
    if cases and table.entities is None:
        entities = np.arange(len(order))
    variable = request.variable or label
    return Labelled(table, label, variable, states, labels[order], features, times, entities, groups, unit)


def require_times(table: DataTable) -> None:
    """Raises `TrackerError` unless the table says when each row was measured."""
    if table.times is None:
        raise TrackerError(f"{table.path}: found no column of times; name it with --time")


def in_order(table: DataTable) -> tuple[Indices, Floats, Indices]:
    """The rows by entity and then time, with their times and entities. Rows with no time are 1 s apart."""
    times = np.arange(table.frame.height, dtype=np.float64) if table.times is None else table.times
    entities = np.unique(table.entities or [""] * len(times), return_inverse=True)[1]
    order = np.lexsort((times, entities))
    return order, times[order], entities[order]


def read_labels(
    table: DataTable, column: str, states: Sequence[str] | None
) -> tuple[tuple[str, ...], Indices]:
    """A label's states, and each row's position among them or −1. Every state must occur."""
    states = tuple(states or _choices(table.column(column)))
    if not 2 <= len(set(states)) == len(states) <= MAX_CHOICES:
        raise TrackerError(
            f"{table.path}: a label needs from 2 to {MAX_CHOICES} states, each named once, "
            f"and {column!r} has {len(set(states)):,}"
        )
    labels = np.nan_to_num(state_positions(table, column, states), nan=-1).astype(np.intp)
    for index, state in enumerate(states):
        if index not in labels:
            raise TrackerError(
                f"{table.path}: {column!r} is never {state!r}, so that state cannot be learned"
            )
    return states, labels


def read_features(
    table: DataTable,
    label: str | None,
    order: Indices,
    request: Request,
    cases: bool = False,
    most_codes: int = 0,
) -> tuple[Feature, ...]:
    """The inputs, with their rows in `order`. The request's `progress` is told of columns left out.

    Up to `most_codes` small whole numbers are states whatever their column's name.
    """
    inputs, notify = request.inputs, request.progress
    given = {table.column(name).name: sensor for name, sensor in (request.sensors or {}).items()}
    known = [sensor for sensor in SENSORS if cases or sensor != "words"]
    for name, sensor in given.items():
        if sensor not in known:
            raise TrackerError(
                f"--sensor: this fit cannot read {name!r} as {sensor!r}; {suggest(sensor, known)}"
            )
    roles = {label: "label", table.entity_column: "entity"} | dict.fromkeys(table.time_columns, "time")
    names = [table.column(name).name for name in inputs or ()] or [
        n for n in table.frame.columns if n not in roles
    ]
    usual = {name: given.get(name) or _usual_sensor(table.frame[name], cases, most_codes) for name in names}
    # Graded columns share one scale, so that a grade which one of them never had can still be read.
    top = max((int(np.nanmax(table.frame[n].to_numpy())) for n in names if usual[n] == "grades"), default=0)
    features = []
    for name, sensor in usual.items():
        if name in roles:
            raise TrackerError(f"{table.path}: {name!r} is the {roles[name]}, so it cannot be an input")
        column = table.frame[name]
        if problem := _why_no_input(column, sensor):
            if inputs or name in given:
                raise TrackerError(f"{table.path}: {name!r} cannot be an input: {problem}")
            notify(f"Leaving out {name!r}: {problem}")
        else:
            feature = _feature(table, column, sensor, top)
            if sensor == "categorical" and len(order) >= 10 * len(feature.choices):
                counts = Counter(feature.values.tolist())
                if lone := [excerpt(c) for index, c in enumerate(feature.choices) if counts[index] == 1]:
                    notify(f"Found only once in {name!r}, so perhaps mistyped: {', '.join(lone)}")
            texts = tuple(feature.texts[row] for row in order.tolist()) if feature.texts else ()
            features.append(replace(feature, values=feature.values[order], texts=texts))
    if not features:
        raise TrackerError(f"{table.path}: no column is left to be an input")
    return tuple(features)


def _feature(table: DataTable, column: pl.Series, sensor: str, top_grade: int) -> Feature:
    name = column.name
    if sensor == "words":
        texts = tuple(column.cast(pl.String).fill_null(""))
        return Feature(name, np.where(column.is_null().to_numpy(), np.nan, 0.0), (), sensor, texts)
    if sensor in ("categorical", "grades"):
        choices = tuple(map(str, range(top_grade + 1))) if sensor == "grades" else _choices(column)
        return Feature(name, state_positions(table, name, choices), choices, sensor)
    return Feature(
        name, parse_column(table, column, Count(0.0) if sensor == "poisson" else Number()), (), sensor
    )


def _usual_sensor(column: pl.Series, cases: bool, most_codes: int) -> str:
    values = column.drop_nulls()
    if values.is_empty() or column.dtype.is_nested() or column.dtype.is_temporal():
        return "categorical"
    distinct = values.n_unique()
    if _holds_codes(values, most_codes):
        return "categorical"
    if is_numeric(column):
        graded = values.cast(pl.Float64, strict=False).is_in([float(n) for n in range(_TOP_GRADE + 1)]).all()
        graded = graded and values.dtype.is_numeric() and 10 * distinct <= len(values)
        return "grades" if cases and graded else "gaussian"
    varied = distinct > min(MAX_CHOICES, len(values) / 2)
    spaced = column.dtype == pl.String and 2 * values.str.contains(r"\S\s+\S").sum() > len(values)
    return "words" if cases and varied and spaced else "categorical"


def _why_no_input(column: pl.Series, sensor: str) -> str | None:
    distinct = column.drop_nulls().n_unique()
    if column.name in ("ts", "id"):
        return "a reading keeps that key for itself"
    if distinct < 2:
        return "it never varies"
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return "it holds neither numbers nor names"
    if distinct > MAX_CHOICES and sensor == "categorical":
        return f"it holds over {MAX_CHOICES} different texts"
    return None


def _holds_codes(values: pl.Series, most: int) -> bool:
    """Whether its numbers name states. A later number that is none of them is refused, so a count is none."""
    if not values.dtype.is_numeric() or not (whole := values.cast(pl.Float64).unique().to_numpy()).size:
        return False
    if not all(map(float.is_integer, whole.tolist())) or _ROWS_A_CODE * len(whole) > len(values):
        return False
    named = not {*CODES, "id"}.isdisjoint(words(values.name)[-1:])
    most = max(most, MOST_CODES * named)
    small = -1 <= whole.min() <= 1 and whole.max() <= most
    # A quantity with so few values would have them side by side.
    scattered = np.ptp(whole) >= (2 if named else 10) * (len(whole) - 1)
    return len(whole) <= most and (small or scattered) and (named or not says(values.name, AMOUNTS))


def is_numeric(column: pl.Series) -> bool:
    """Text that is mostly numbers counts, so that a typo in it is reported. Zeros and ones are a flag."""
    numbers = column.drop_nulls().cast(pl.Float64, strict=False)
    return 2 * numbers.count() > len(numbers) and not numbers.is_in([0.0, 1.0]).all()


def _choices(column: pl.Series) -> tuple[str, ...]:
    """A column's distinct values, each spelled as it most often is."""
    values = column.drop_nulls().unique().sort().to_list()
    try:
        if {_YES_OR_NO(value) for value in values} == {"no", "yes"}:
            return _YES_OR_NO.states
    except ValueError:
        pass
    if column.dtype.is_numeric():
        return tuple(str(value).removesuffix(".0") for value in values)
    rarest_first = reversed(Counter(map(str, column.drop_nulls().sort())).most_common())
    spellings = {fold(name): name.strip() for name, _ in rarest_first}
    return tuple(spellings[folded] for folded in sorted(spellings))


def state_positions(table: DataTable, name: str, choices: tuple[str, ...]) -> Floats:
    """Each row's position among `choices`, or NaN. Any other value is an error that gives its line."""
    choose = Choice(choices)
    positions: dict[str | None, float] = {choice: index for index, choice in enumerate(choices)}
    return parse_column(table, table.written(name), lambda raw: positions.get(choose(raw)))


def parse_column(table: DataTable, column: pl.Series, parse: Callable[[object], float | None]) -> Floats:
    """Runs the stream's own parser once for each distinct value. Missing values become NaN."""
    distinct = column.drop_nulls().unique(maintain_order=True)
    parsed = []
    for raw in distinct:
        try:
            parsed.append(parse(raw))
        except ValueError as error:
            raise table.error((column == raw).arg_true()[0], f"{column.name}: {error}", column.name) from None
    known = pl.Series(parsed, dtype=pl.Float64)
    return (
        column.replace_strict(distinct, known, default=None).cast(pl.Float64).fill_null(math.nan).to_numpy()
    )


def fold_groups(times: Floats, entities: Indices, labelled: Mask) -> tuple[Indices, str]:
    """The largest unit that the labels cover enough of. Rows of unlabelled units join a neighbour."""
    rank: Indices = np.cumsum(labelled) - labelled
    stretches = rank * _FOLDS // labelled.sum()
    for unit, keys in (("entities", entities), ("days", times // DAY), ("stretches", stretches)):
        covered = np.unique(keys[labelled])
        if len(covered) >= _FEWEST_GROUPS or unit == "stretches":
            break
    return np.searchsorted(covered, keys).clip(max=len(covered) - 1), unit
