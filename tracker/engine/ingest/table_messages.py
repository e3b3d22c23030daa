"""Turns the rows of a table into the readings and labels that models would have been sent."""

import heapq
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from graphlib import TopologicalSorter
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracker.config.model import TRUE
from tracker.engine.ingest.chains import find_chains
from tracker.errors import TrackerError, suggest
from tracker.estimators.protocol import Estimator
from tracker.numerics.types import Floats, Indices
from tracker.values import Choice

if TYPE_CHECKING:
    from tracker.tables import DataTable

log = logging.getLogger(__name__)

Payload = dict[str, Any]
Notify = Callable[[str], None]

_CELLS_AT_ONCE = 200_000


class TableRow(NamedTuple):
    """What one row says to one model. Both payloads carry the row's `ts`, and leave out empty cells."""

    model: str
    entity: str
    reading: Payload
    label: Payload | None


class _Feed(NamedTuple):
    """The columns that a model reads, by the name of the input or variable."""

    model: str
    estimator: Estimator[Any]
    table: "DataTable"
    inputs: dict[str, str]
    labels: dict[str, str]


def table_stream(
    path: Path,
    models: Mapping[str, Estimator[Any]],
    model: str | None = None,
    *,
    by_time: bool = False,
    notify: Notify = log.warning,
) -> Iterator[TableRow]:
    """Each row for `model`, or else for every model that has an input among the columns.

    Rows keep the file's order where that could be the order of their arrival. Otherwise, and always with
    `by_time`, they are sorted. Without a time column, which only a model that ignores time can do without,
    they are one second apart. `notify` is told how the table was understood.
    """
    if model is not None and model not in models:
        raise TrackerError(f"unknown model {model!r}; {suggest(model, models)}")
    feeds = _feeds(path, models if model is None else {model: models[model]}, _once(notify))
    window, size = min(feed.estimator.config.window for feed in feeds), _CELLS_AT_ONCE // len(feeds)
    orders, streams, tell = dict[int, Indices](), [], _once(notify)
    for feed in feeds:
        # Models with the same options share their table's lines, and so its order.
        if (key := id(feed.table.lines)) not in orders:
            orders[key] = _order(feed.table, window, by_time, tell)
        rows = _rows(feed, orders[key], size)
        if len(feeds) == 1 and not feed.table.reshaped:
            return rows
        # The latest time so far never falls, and is the same for every model that reads this row.
        reached = np.maximum.accumulate(_times(feed.table)[orders[key]])
        keyed = zip(zip(map(float, reached), range(len(reached)), strict=True), rows, strict=True)
        streams.append(pair for pair in keyed if len(pair[1].reading) > 1 or pair[1].label)
    return map(itemgetter(1), heapq.merge(*streams, key=itemgetter(0)))


def table_rows(path: Path, estimator: Estimator[Any]) -> Iterator[tuple[str, Payload, Payload | None]]:
    """(entity, reading, label or None) for each row that `table_stream` gives one model."""
    return (row[1:] for row in table_stream(path, {"": estimator}))


def wanted_columns(estimator: Estimator[Any]) -> list[str]:
    """The names under which a model would read a column."""
    config, parts = estimator.config.table, list[str]()
    for name, source in estimator.inputs.items():
        for part, plain in getattr(source.parse, "columns", {}).items():
            parts += [f"{name}.{part}", *plain]
    given = [*(config.inputs or {}).values(), *config.labels.values()]
    return [*estimator.inputs, *parts, *estimator.variables, *given]


def _once(notify: Notify) -> Notify:
    said = set[str]()

    def tell(message: str) -> None:
        if message not in said:
            said.add(message)
            notify(message)

    return tell


def _feeds(path: Path, models: Mapping[str, Estimator[Any]], notify: Notify) -> list[_Feed]:
    """Sources come before the models that they feed. A file is read once for each set of options."""
    from tracker.tables import read_table

    chains = find_chains(models) if len(models) > 1 else {}
    sources = {name: [source for source, fed in chains if fed == name] for name in models}
    tables: dict[str, DataTable | TrackerError] = {}
    feeds: dict[str, _Feed] = {}
    wanted = [name for estimator in models.values() for name in wanted_columns(estimator)]
    for name in TopologicalSorter(sources).static_order():
        options = (estimator := models[name]).config.table.options()
        if (key := repr(options)) not in tables:
            try:
                tables[key] = read_table(path, **options, wanted=wanted)
            except TrackerError as error:  # The options may be those of a model that reads other files.
                tables[key] = error
        if isinstance(table := tables[key], TrackerError):
            continue
        for note in table.notes:
            notify(note)
        chained = [each for source in sources[name] if source in feeds for each in chains[source, name]]
        if feed := _feed(name, estimator, table, chained, notify):
            feeds[name] = feed
    errors = {name: tables[repr(it.config.table.options())] for name, it in models.items()}
    if not feeds:
        raise next((it for it in errors.values() if isinstance(it, TrackerError)), None) or _no_input(
            models, next(it for it in tables.values() if not isinstance(it, TrackerError))
        )
    for name, found in errors.items():
        if isinstance(found, TrackerError):
            notify(f"The table does not feed {name}: {found}")
    if idle := [name for name in models if name not in feeds and not isinstance(errors[name], TrackerError)]:
        notify(f"{path}: no column is named as an input of {_some(idle)}")
    return list(feeds.values())


def _feed(
    model: str, estimator: Estimator[Any], table: "DataTable", chained: Collection[str], notify: Notify
) -> _Feed | None:
    """None if the table has nothing for it. `chained` inputs get their values from another model."""
    from tracker.tables import for_model

    config, path = estimator.config.table, table.path
    table = for_model(table.with_names(config.inputs or {}), estimator, strict=False)
    table, parts = table.with_records(estimator.inputs)
    named = {name: column for name in estimator.inputs if (column := table.find(name))}
    inputs = {name: column for name, column in named.items() if name not in chained}
    if not inputs and not chained:
        return None
    if table.times is None and estimator.temporal:
        advice = table.timing.doubt or "name that column `time`, or set `table: {time: COLUMN}` in the model"
        raise TrackerError(f"{path}: this model needs each row's time; {advice}")
    # A network's variable may also be its input, and a belief is not scored against its own evidence.
    labels = {
        name: column
        for name in estimator.variables
        if (column := table.find(TRUE + name) or table.find(name)) and column not in {*named.values(), *parts}
    }
    spare = {*table.frame.columns} - {*named.values(), *parts, *labels.values(), *table.role_columns}
    for name, wanted in config.labels.items():
        if table.find(wanted) or get_close_matches(wanted.casefold(), [each.casefold() for each in spare]):
            labels[name] = table.column(wanted).name  # This refuses a misspelling.
        else:
            # A fitted model names its labels' column, and new data often has none.
            log.warning("%s: there is no column %r, which `table.labels` names for %s", path, wanted, name)
    absent = [name for name in estimator.inputs if name not in (*named, *chained)]
    if hint := _nearest(absent, spare - {*labels.values()}, config.inputs or {}):
        notify(f"{path}: {hint}")
    for name, wanted in (config.inputs or {}).items():
        if name in absent:
            notify(f"{path}: there is no column {wanted!r}, which `table.inputs` names for {name}")
    return _Feed(model, estimator, table, inputs, labels)


def _nearest(inputs: list[str], columns: Collection[str], wanted: Mapping[str, str]) -> str:
    """Advice for the first of these inputs that some column resembles."""
    from tracker.tables.names import nearest

    for name in inputs:
        if column := nearest(wanted.get(name, name), columns):
            return (
                f"the input {name} has no column; if it is {column!r}, "
                f"set `table: {{inputs: {{{name}: {column!r}}}}}` in the model"
            )
    return ""


def _no_input(models: Mapping[str, Estimator[Any]], table: "DataTable") -> TrackerError:
    from tracker.tables import column_names

    inputs = {name: source for each in models.values() for name, source in each.inputs.items()}
    wanted = {name: own for it in models.values() for name, own in (it.config.table.inputs or {}).items()}
    hint = _nearest(list(inputs), {*table.frame.columns} - {*table.role_columns}, wanted)
    return TrackerError(
        f"{table.path}: no column is named as an input of {'any' if len(models) > 1 else 'the'} model "
        f"({_some(column_names(inputs))}); the columns are {_some(table.frame.columns)}; "
        + (hint or "name an input's column with `table: {inputs: {INPUT: COLUMN}}` in the model")
    )


def _times(table: "DataTable") -> Floats:
    return np.arange(float(table.frame.height)) if table.times is None else table.times


def _order(table: "DataTable", window: int, by_time: bool, notify: Notify) -> Indices:
    from tracker.tables.order import first_misplaced

    times = _times(table)
    if not by_time and (row := first_misplaced(times, table.owners, window)) is not None:
        hint = "; if they are about several entities, name that column in the model's `table.entity`"
        cause = "the rows were sorted by time, since the file's order goes back"
        notify(str(table.error(row, cause + hint * (table.entities is None))))
        by_time = True
    return np.argsort(times, kind="stable") if by_time else np.arange(len(times))


def _rows(feed: _Feed, order: Indices, cells_at_once: int) -> Iterator[TableRow]:
    model, estimator, table, inputs, labels = feed
    times, entities = _times(table), table.entities or [estimator.config.table.sole_entity] * len(order)
    size = 1 + cells_at_once // max(1, len(inputs) + len(labels))
    # A state holds through an interval. A number, such as the energy used in it, is true of no one moment.
    ends = (
        table.ends if all(it.states for name, it in estimator.variables.items() if name in labels) else None
    )

    def rows(part: Indices) -> Iterator[TableRow]:
        readings: list[Payload] = [{"ts": ts} for ts in times[part].tolist()]
        for name, column in inputs.items():
            parse = estimator.inputs[name].parse
            for row, value in _cells(table, column, part, parse.states if isinstance(parse, Choice) else ()):
                readings[row][name] = value
        truths: list[Payload | None] = [None] * len(readings)
        for name, column in labels.items():
            variable = estimator.variables.get(name)
            for row, value in _cells(table, column, part, variable.states if variable else ()):
                truths[row] = (truths[row] or {"ts": readings[row]["ts"]}) | {name: value}
        for truth, end in zip(truths, ends[part].tolist(), strict=True) if ends is not None else ():
            if truth and end > truth["ts"]:
                truth["until"] = end
        return map(TableRow, [model] * len(part), map(entities.__getitem__, part.tolist()), readings, truths)

    return chain.from_iterable(rows(order[first : first + size]) for first in range(0, len(order), size))


def _cells(
    table: "DataTable", name: str, part: Indices, states: tuple[str, ...]
) -> Iterator[tuple[int, Any]]:
    """(row, value) for the cells that hold one. A word such as `none` is a value where it names a state."""
    column, written = table.column(name)[part], table.written(name)[part]
    present = column.is_not_null()
    if states and not written.dtype.is_numeric():
        named = written.cast(str).str.to_lowercase().is_in([state.lower() for state in states])
        column, present = written, present | named.fill_null(False)
    return zip(present.arg_true().to_list(), column.filter(present).to_list(), strict=True)


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
